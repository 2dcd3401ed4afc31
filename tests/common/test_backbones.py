"""The contract that every registered backbone meets, and the one in the architecture page."""

import numpy as np
import pytest
import torch

from sourcefree import client
from sourcefree.common.config.recipes import get_recipe
from sourcefree.common.data.windows import Labelled, Windows
from sourcefree.common.errors import NewerFormatError
from sourcefree.common.nn.backbones import BACKBONES
from sourcefree.common.nn.network import Network
from sourcefree.vendor.training.source import fit_source

METHODS = ["auto", "mapu", "shot+rotation", "nrc+jigsaw", "aad"]


@pytest.fixture(params=[*BACKBONES, "shallow"])
def backbone_name(request, monkeypatch, load_example):
    if request.param == "shallow":
        monkeypatch.setitem(
            BACKBONES, "shallow", load_example("common/nn/backbones/shallow.py")["Shallow"]
        )
    return request.param


def test_a_backbone_trains_adapts_saves_and_exports(backbone_name, waves, tmp_path, monkeypatch):
    samples, labels = waves(length=16 if BACKBONES[backbone_name].window_rank == 2 else 64)
    if BACKBONES[backbone_name].window_rank == 3:
        samples = samples.reshape(-1, 3, 8, 8)
    methods = METHODS
    if backbone_name == "mlp":  # magnitude spectra, as a feature table
        samples = np.abs(np.fft.rfft(samples)).astype(np.float32).reshape(len(samples), -1, 1)
        methods = [method for method in METHODS if "+" not in method]
    overrides = {"members": 1, "filters": (8, 8, 8), "imputer.length": 2}
    recipe = get_recipe("default", samples.shape[1:]).with_overrides(overrides)
    recipe = recipe.with_overrides({"architecture.backbone": backbone_name})
    data = Labelled.from_labels(Windows(samples), labels)
    model = fit_source(data, recipe, name="a", epochs=100)
    assert client.evaluate(model, samples, labels).accuracy > 60

    encoder = model.network().list_members()[0].encoder
    assert type(encoder) is BACKBONES[backbone_name]
    batch = torch.from_numpy(samples)
    whole, first = encoder.encode_views(batch, batch.flip(0))[0], encoder(batch[:1])
    assert whole.shape[1:] == (48, 8)
    torch.testing.assert_close(whole[:, :1], first, atol=1e-4, rtol=1e-4)

    for method in methods:
        adapted = client.adapt(model, samples, method=method, epochs=1, out=tmp_path / "m").model
    expected = client.predict(adapted, samples).probabilities
    assert np.array_equal(client.predict(tmp_path / "m", samples).probabilities, expected)

    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    session = onnxruntime.InferenceSession(client.export(adapted, tmp_path / "m.onnx"))
    np.testing.assert_allclose(session.run(None, {"samples": samples})[0], expected, atol=1e-4)


def test_an_unknown_backbone_is_refused_as_newer(model):
    architecture = model.config.architecture.model_copy(update={"backbone": "future"})
    with pytest.raises(NewerFormatError, match=r"'future'\. Upgrade"):
        Network(model.config.model_copy(update={"architecture": architecture}))
