"""A feature table, which has one example in each row, from training to extrapolation."""

from unittest.mock import Mock

import numpy as np
import pytest
import torch

from sourcefree import client, vendor
from sourcefree.client.drift.snapshots import find_scale_jump
from sourcefree.client.inference.input_validation import check_scales
from sourcefree.common.adaptation.adapter import Adapter
from sourcefree.common.adaptation.policy import Candidate
from sourcefree.common.adaptation.stages.relabelling import relabel_with_agreement
from sourcefree.common.config.recipes import get_recipe
from sourcefree.common.data.windows import Labelled, Windows
from sourcefree.common.errors import InputError
from sourcefree.simulations.audit.model_format import build_expected_layout, parse_model
from sourcefree.vendor.audit.membership import audit_model
from sourcefree.vendor.training.source import fit_source

SCALES = np.geomspace(1e-2, 1e3, 8)
CENTRES = 10 + 6 * np.eye(3, 8)
LAYOUT = {"layout": "channels-first"}


def create_table(seed=0, row_count=180, offset=0.0):
    """Return rows of three classes. `offset` moves the first feature, in standard deviations."""
    labels = np.arange(row_count) % 3
    rows = CENTRES[labels] + np.random.default_rng(seed).normal(size=(row_count, 8))
    rows[:, 0] += offset
    return (rows * SCALES).astype(np.float32)[:, :, None], labels


def train_model(**options):
    samples, labels = create_table(row_count=600)
    data = Labelled.from_labels(Windows(samples), labels)
    return fit_source(data, get_recipe("default", (8, 1)), name="table", **options)


def compute_accuracy(model, samples, labels):
    return np.mean(model.compute_probabilities(Windows(samples)).argmax(1) == labels)


@pytest.fixture(scope="module")
def table_model():
    return train_model(with_generator=True)


def test_training_cross_validates_and_writes_the_specified_tensors(site, tmp_path):
    samples, labels = create_table()
    path = tmp_path / "table.npz"
    np.savez(path, samples=samples, labels=labels, groups=np.arange(180) // 90)
    result = vendor.train(path, home=site.vendor, name="feature-table", **LAYOUT)
    assert result.validation.cross_validation.adapted > 90
    result.model.save(tmp_path / "m.safetensors")
    parsed = parse_model(tmp_path / "m.safetensors")
    sizes = parsed.manifest["blueprint"]["architecture"]
    assert parsed.get_layout() == build_expected_layout(sizes, 8, 1, 3)


@pytest.mark.parametrize(
    "options", [{"recipe": "paper"}, {"band": "1-2"}, {"notch": 50}, {"vectors": "0,1,2"}]
)
def test_options_for_series_are_refused(site, options):
    with pytest.raises(InputError, match="feature table"):
        vendor.train(*create_table(), home=site.vendor, name="refused-table", **options, **LAYOUT)


def test_short_windows_are_refused(site, waves):
    with pytest.raises(InputError, match="--window 1"):
        vendor.train(*waves(length=5), home=site.vendor, name="refused-table", **LAYOUT)


def test_status_separates_familiar_distant_and_dead_rows(table_model):
    samples, _ = create_table(1)
    samples[0], samples[1], samples[2] = 0, -999, 10 * samples[2]
    status = client.predict(table_model, samples, **LAYOUT).status
    assert list(status[:3]) == ["no signal", "no signal", "unfamiliar"]
    assert np.mean(status[3:] == "ok") > 0.95
    assert Adapter(table_model).add_windows(Windows(samples)).window_count == len(samples) - 2


@pytest.mark.parametrize("method", ["auto", "mapu", "shot", "nrc+imputation", "aad"])
def test_each_method_adapts(table_model, method):
    samples, labels = create_table(1, offset=3)
    adapted = client.adapt(table_model, samples, method=method, **LAYOUT).model
    assert compute_accuracy(adapted, samples, labels) > 0.9


def test_auto_does_not_split_a_single_class(table_model):
    samples, labels = create_table(1)
    adapted = client.adapt(table_model, samples[labels == 1], **LAYOUT).model
    assert compute_accuracy(adapted, samples, labels) > 0.95


def test_one_row_keeps_the_model(table_model):
    adapter = Adapter(table_model, method="shot").add_windows(Windows(create_table()[0][:1]))
    assert adapter.adapt().model is table_model


def test_methods_and_transformers_for_series_are_refused(table_model):
    samples, _ = create_table()
    for method in ("shot+rotation", "nrc+jigsaw"):
        with pytest.raises(InputError, match="feature table"):
            client.adapt(table_model, samples, method=method, **LAYOUT)
    with pytest.raises(InputError, match="feature table"):
        client.extrapolate(table_model, [samples] * 2, steps=1, transformer="dotra", **LAYOUT)


def test_reports_and_calibration(table_model, tmp_path):
    samples, labels = create_table(1, offset=2)
    client.evaluate(table_model, samples, labels, report=tmp_path / "e.html", **LAYOUT)
    rows = client.suggest(table_model, samples, count=2, report=tmp_path / "s.html", **LAYOUT)
    answers = {int(row): int(labels[row]) for row in rows.windows}
    calibrated = client.calibrate(table_model, samples, labels=answers, **LAYOUT).model
    assert compute_accuracy(calibrated, samples, labels) > 0.9
    baseline = client.calibrate(table_model, samples[labels == 0], all_of=0, **LAYOUT).model
    is_ok = client.predict(baseline, samples, **LAYOUT).status == "ok"
    assert is_ok[labels == 0].all()
    assert is_ok[labels != 0].mean() < 0.2


def test_extrapolation_ignores_noise(table_model):
    snapshots = [create_table(seed, 90)[0] for seed in (1, 2)]
    forecast = client.extrapolate(table_model, snapshots, steps=1, **LAYOUT)
    assert forecast.verdict == "steady"
    assert forecast.models[1] is forecast.models[0]


def test_extrapolation_requires_a_back_test(table_model, tmp_path):
    snapshots = [create_table(step + 1, offset=3 * step)[0] for step in range(3)]
    forecast = client.extrapolate(table_model, snapshots[:2], steps=1, **LAYOUT)
    assert forecast.verdict == "unconfirmed"
    assert forecast.trusted_until == 1
    assert compute_accuracy(forecast.models[1], *create_table(4)) > 0.9
    forecast = client.extrapolate(table_model, snapshots, steps=1, out=tmp_path, **LAYOUT)
    assert forecast.verdict == "drift"
    assert compute_accuracy(forecast.models[1], *create_table(4, offset=9)) > 0.9


def test_scale_checks_ignore_outliers_and_find_other_units(table_model):
    samples, _ = create_table(1)
    with_outlier, in_other_units = samples.copy(), samples.copy()
    with_outlier[0] *= 1e4
    in_other_units[:, 2] /= 1000
    for changed, expected in ((with_outlier, False), (in_other_units, True), (samples * 10, True)):
        assert bool(check_scales(Windows(changed), table_model).notes) == expected
        jump = find_scale_jump([Windows(samples), Windows(changed)], table_model.config)
        assert bool(jump) == expected


def test_scale_checks_ignore_a_sparse_feature():
    samples, labels = create_table()
    samples[1:, 7] = 0
    data = Labelled.from_labels(Windows(samples), labels)
    model = fit_source(data, get_recipe("default", (8, 1)), name="sparse", epochs=1)
    assert not check_scales(Windows(samples[1:]), model).notes
    assert find_scale_jump([Windows(samples), Windows(samples[1:])], model.config) is None


@pytest.mark.parametrize(
    ("confidence", "renormalized_class", "expected_class"), [(0.4, 1, 1), (0.6, 1, 0), (0.4, 2, 0)]
)
def test_a_group_moves_only_with_agreement(confidence, renormalized_class, expected_class):
    probabilities = torch.tensor([confidence, *[(1 - confidence) / 2] * 2]).repeat(40, 1)
    evidence = Mock(
        declared_classes=None,
        log_probabilities=probabilities.log(),
        renormalized=torch.eye(3)[renormalized_class].repeat(40, 1),
    )
    evidence.propagate_labels.return_value = torch.ones(40, dtype=torch.long)
    target = Mock(windows=range(40), class_names="abc", allowed_classes=torch.ones(3))
    target.get_evidence.return_value = evidence
    pseudo_labels = relabel_with_agreement(Candidate(Mock(), ""), target).pseudo_labels
    assert pseudo_labels is not None
    assert (pseudo_labels.labels == expected_class).all()


def test_the_generator_draws_rows_of_each_class(table_model):
    labels = torch.arange(90) % 3
    samples = table_model.network().generate(labels).numpy()
    assert compute_accuracy(table_model, samples, labels.numpy()) > 0.9


def test_private_training():
    assert compute_accuracy(train_model(epsilon=8), *create_table(1)) > 0.6


@pytest.mark.parametrize(("row_count", "expected"), [(180, False), (900, True)])
def test_the_membership_audit_fails_on_few_rows(monkeypatch, row_count, expected):
    monkeypatch.setattr("sourcefree.vendor.audit.membership._RESAMPLES", 20)
    assert audit_model(*create_table(row_count=row_count), epochs=1, **LAYOUT).passed == expected
