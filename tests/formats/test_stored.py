"""What each release stored still opens. The files of a format's directory never change.

The models were trained on synthetic sine waves. The homes' private keys are left out.
"""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from pydantic import TypeAdapter

from sourcefree import client, vendor
from sourcefree.client.home import Home
from sourcefree.client.source_model import load_source_model
from sourcefree.common.config.manifest import FORMAT
from sourcefree.common.config.recipes import Recipe
from sourcefree.common.errors import SourcefreeError
from sourcefree.simulations.audit.model_format import flatten_manifest
from sourcefree.vendor.service import schema

SAMPLES = Path(__file__).parent
WINDOWS = np.sin(np.arange(16) * np.array([0.5, 1.0, 1.5])[:, None, None])


@pytest.fixture(params=range(1, FORMAT + 1))
def stored(request):
    return SAMPLES / str(request.param)


def test_models_verify_and_predict_as_they_did(stored):
    expected = json.loads((stored / "expected.json").read_text())
    signed, adapted = load_source_model("tiny", stored / "client"), stored / "adapted.safetensors"
    for name, model in (("signed", signed), ("adapted", adapted)):
        found = client.predict(model, WINDOWS, device="cpu").probabilities
        np.testing.assert_allclose(found, expected[name], atol=1e-4)
    assert "parent's signature" in client.inspect(adapted, home=stored / "client")["checked"]


@pytest.mark.parametrize("name", ["paper", "spectrum", "image", "private", "generator"])
def test_every_kind_of_format_1_model_predicts_adapts_and_keeps_its_recipe(name, tmp_path):
    expected = json.loads((SAMPLES / "1/variants/expected.json").read_text())[name]
    model = client.Model.load(SAMPLES / f"1/variants/{name}.safetensors")
    shape = model.config.window_shape
    frequencies = np.array([0.3, 0.6]).reshape(-1, *[1] * len(shape))
    samples = np.sin(np.arange(2 * np.prod(shape)).reshape(2, *shape) * frequencies)
    actual = client.predict(model, samples, device="cpu").probabilities
    np.testing.assert_allclose(actual, expected["probabilities"], atol=1e-4)

    # If a default changes, `get_recipe_values` must keep returning these values for format 1.
    recipe = flatten_manifest(TypeAdapter(Recipe).dump_python(model.recipe, mode="json"))
    assert recipe.items() >= flatten_manifest(expected["recipe"]).items()
    scaled = model.recipe.scale_to(10_000)
    lengths = [scaled.source.schedule.length, scaled.target.schedule.length]
    assert lengths == expected["steps_for_10000_windows"]
    assert model.recipe.policy == client.Model.load(SAMPLES / "2/adapted.safetensors").recipe.policy

    client.adapt(model, samples, method="mapu", epochs=1, out=tmp_path / "adapted")
    adapted = client.Model.load(tmp_path / "adapted")
    assert (adapted.manifest.format, adapted.recipe) == (FORMAT, model.recipe)


def test_a_format_1_model_is_signed_again_in_format_1():
    model = load_source_model("tiny", SAMPLES / "1/client")
    assert model.manifest.model_dump_json() == model.signed.manifest
    assert model.serialize() == (SAMPLES / "1/client/models/tiny/1.safetensors").read_bytes()


def test_a_run_that_0_1_0_left_unfinished_starts_again_and_says_so(tmp_path, caplog):
    shutil.copy(SAMPLES / "1/checkpoint", tmp_path / f".checkpoint-{'0' * 64}")
    model = load_source_model("tiny", SAMPLES / "1/client")
    resumed, fresh = (
        client.adapt(model, WINDOWS, method="shot", epochs=2, out=out).model.manifest.digest
        for out in (tmp_path / "adapted", None)
    )
    assert resumed == fresh
    assert "left unfinished starts again" in caplog.text
    assert [path.name for path in tmp_path.iterdir()] == ["adapted"]


def test_the_client_home_keeps_its_log(stored):
    calls = [each["call"] for each in client.log(stored / "client")]
    assert calls == ["Enrol", "Describe", "Download"]


def test_the_client_home_keeps_its_withdrawals(tmp_path):
    home = shutil.copytree(SAMPLES / "1/client", tmp_path / "client")
    manifest = load_source_model("tiny", home).manifest
    shutil.copy(SAMPLES / "2/withdrawn.json", home / "models/tiny")
    assert Home.open(home).is_withdrawn(manifest) and Home.open(home).find("tiny") is None


def restore_database(dump, home):
    with closing(sqlite3.connect(home / "vendor.sqlite")) as db:
        db.executescript(dump.read_text())


@pytest.mark.parametrize("number", range(1, schema.FORMAT + 1))
def test_the_vendor_home_keeps_its_records(number, tmp_path):
    restore_database(SAMPLES / f"{number}/vendor.sql", tmp_path)
    first = vendor.releases(tmp_path)[0]
    assert (first.reference, first.withdrawn, first.staged) == ("tiny@1", None, None)
    assert [each.client for each in vendor.log(tmp_path)] == ["clinic"]
    (clinic,) = vendor.list_clients(tmp_path)
    assert (clinic.state, clinic.versions) == (
        "enrolled",
        {"tiny": min(number, 2)},
    ) and clinic.last_contact
    with closing(sqlite3.connect(tmp_path / "vendor.sqlite")) as db:
        assert schema.read_format(db) == schema.FORMAT


@pytest.mark.parametrize("dump", ["1/vendor-withdrawn.sql", "2/vendor.sql"])
def test_a_stored_withdrawal_is_not_repeated_on_its_replacement(dump, tmp_path):
    restore_database(SAMPLES / dump, tmp_path)
    assert [each.copy_of for each in vendor.releases(tmp_path)[:3]] == [None, None, 1]
    done = vendor.withdraw("tiny", home=tmp_path)
    assert (done.withdrawn.version, done.changed, done.served.version) == (2, False, 3)


def test_format_2_keeps_a_staged_version_and_its_score(tmp_path):
    restore_database(SAMPLES / "2/vendor.sql", tmp_path)
    staged = vendor.releases(tmp_path)[-1]
    assert (staged.staged, staged.held_out) == ("staging was requested", "subjects")
    assert 0 < staged.macro_f1 <= 100


def test_a_failed_migration_leaves_format_1_intact(tmp_path, monkeypatch):
    restore_database(SAMPLES / "1/vendor.sql", tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(schema, "_MIGRATIONS", (*schema._MIGRATIONS, ("invalid statement",)))
        with pytest.raises(SourcefreeError, match="Cannot use"):
            vendor.releases(tmp_path)
    assert len(vendor.releases(tmp_path)) == 1
