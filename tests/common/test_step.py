"""A capturable step issues the same work on every call, and its replay equals eager execution."""

import math

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from sourcefree import client
from sourcefree.client.drift.learned import training as dotra_training
from sourcefree.common.adaptation.methods.registry import find_method
from sourcefree.common.adaptation.methods.shot import Shot, assign_nearest_centroids
from sourcefree.common.config.recipes import get_recipe
from sourcefree.common.data.readers import read_labelled
from sourcefree.common.data.windows import Windows
from sourcefree.common.training import checkpoints, loop, step
from sourcefree.common.training.supervised import train_network
from sourcefree.simulations.bench.baselines.training import BASELINES, fit_baseline
from sourcefree.vendor.training.source import fit_source

META = torch.device("meta")  # reading a meta tensor on the host raises an error
METHODS = ["mapu", "shot", "nrc+rotation", "aad+jigsaw"]
requires_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


@pytest.fixture(autouse=True)
def enable_replay(monkeypatch):
    monkeypatch.setenv("SOURCEFREE_CUDA_GRAPHS", "1")


class Trace(TorchDispatchMode):
    """Records what a CUDA graph freezes: operations, scalars, shapes and input storages."""

    def __init__(self):
        super().__init__()
        self.operations, self.inputs, self.temporaries = [], [], {}

    def describe_argument(self, value):
        if not isinstance(value, torch.Tensor):
            return value
        storage = value.untyped_storage()
        if id(storage) in self.temporaries:
            return value.shape
        self.inputs.append(storage)  # keeps its id from being reused
        return value.shape, id(storage)

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        arguments = [self.describe_argument(each) for each in tree_leaves((args, kwargs))]
        self.operations.append((function, arguments))
        if function is torch.ops.aten._fused_adam_.tensor_lr:  # it has no meta kernel
            return None
        result = function(*args, **kwargs or {})
        if not any(each.alias_info for each in function._schema.returns):
            storages = [t.untyped_storage() for t in tree_leaves(result) if torch.is_tensor(t)]
            self.temporaries |= {id(storage): storage for storage in storages}
        return result


class TracedStep(step.StaticStep):
    def __init__(self, objective, optimiser, loader):
        assert objective.capturable
        super().__init__(objective, optimiser, loader)
        self.traces = {}

    def launch(self, batch_size):
        with Trace() as trace:
            loss = super().launch(batch_size)
        first_trace = self.traces.setdefault(batch_size, trace)
        assert trace.operations == first_trace.operations, "the step cannot be replayed"
        return loss


@pytest.fixture
def traced(model, waves, monkeypatch):
    monkeypatch.setattr(loop, "create_step", TracedStep)
    network = model.network(META)
    network.members = network.members[:1]
    return network, read_labelled(*waves(32)), get_recipe("default", (3, 64)).with_epochs(2)


def test_source_training_is_static(traced):
    network, data, recipe = traced
    settings = recipe.with_overrides({"colour": 0.1, "imputer.length": 2}).source
    train_network(network, data, settings, META, [(0, 1, 2)])
    train_network(network, data, get_recipe("paper", (3, 64)).with_epochs(2).source, META)


@pytest.mark.parametrize("method", METHODS)
def test_adaptation_is_static(traced, adapt_on_meta, method):
    network, data, recipe = traced
    adapt_on_meta(network, data.windows, find_method(method), recipe)


def test_state_that_is_rebound_between_epochs_is_detected(traced, adapt_on_meta):
    class Rebinding(Shot):
        def begin_epoch(self, loader):
            self.pseudo_labels = assign_nearest_centroids(*self.survey(loader))

    network, data, recipe = traced
    with pytest.raises(AssertionError, match="cannot be replayed"):
        adapt_on_meta(network, data.windows, Rebinding, recipe)


@pytest.fixture
def compare_with_eager(monkeypatch):
    """Asserts that concurrent replay gives the bits of eager steps on a single stream."""

    def compare(job):
        replays, replay = [], torch.cuda.CUDAGraph.replay
        with monkeypatch.context() as patch:
            patch.setattr(torch.cuda.CUDAGraph, "replay", lambda g: replays.append(replay(g)))
            replayed = job()
        assert replays
        stream, initialize = torch.cuda.Stream(), step.GraphStep.__init__

        def share_stream(self, *arguments):
            initialize(self, *arguments)
            self._stream = stream

        with monkeypatch.context() as patch:
            patch.setattr(step, "WARMUP_STEPS", math.inf)
            patch.setattr(step.GraphStep, "__init__", share_stream)
            np.testing.assert_equal(job(), replayed)

    return compare


@requires_cuda
@pytest.mark.gpu
@pytest.mark.parametrize("recipe_name", ["default", "paper"])
@pytest.mark.parametrize("shape", [(3, 128), (1, 3000), (1, 16, 16)])
def test_replay_equals_eager_in_source_training(compare_with_eager, recipe_name, shape):
    samples = np.random.default_rng(0).standard_normal((80, *shape), np.float32)
    data = read_labelled(samples, np.arange(80) % 3, layout="channels-first")
    recipe = get_recipe(recipe_name, shape).with_epochs(5).with_overrides({"members": 4})
    compare_with_eager(lambda: fit_source(data, recipe, name="a", device="cuda").tensors)


@requires_cuda
@pytest.mark.gpu
@pytest.mark.parametrize("method", [*METHODS, *BASELINES])
def test_replay_equals_eager_in_adaptation(compare_with_eager, model, waves, method):
    source, target = read_labelled(*waves(80)), waves(80, gain=0.6)[0]
    recipe = get_recipe("default", (3, 64)).with_epochs(4)

    def adapt():
        if method in BASELINES:
            return fit_baseline(method, model, source, Windows(target), recipe, device="cuda")
        return client.adapt(model, target, method=method, epochs=4, device="cuda").model

    compare_with_eager(lambda: adapt().tensors)


@requires_cuda
@pytest.mark.gpu
@pytest.mark.parametrize("train", [dotra_training.train_paper_dotra, dotra_training.train_cyclegan])
def test_replay_equals_eager_in_dotra(compare_with_eager, waves, monkeypatch, train):
    schedule = get_recipe("default", (3, 64)).with_epochs(3).source.schedule
    sizes = dotra_training.Sizes(8, (32, 32), 3, *[schedule] * 4)
    monkeypatch.setattr(dotra_training, "compute_sizes", lambda *_: sizes)
    old, new = Windows(waves(96)[0]), Windows(waves(96, gain=2)[0])

    def transform():
        torch.manual_seed(0)
        carry = train(old, new, "compact", torch.device("cuda"))
        return carry(torch.from_numpy(old.samples)).numpy()

    compare_with_eager(transform)


@requires_cuda
@pytest.mark.gpu
def test_replay_resumes_from_a_checkpoint(model, waves, tmp_path, monkeypatch):
    def adapt():
        options = {"method": "mapu", "epochs": 6, "device": "cuda", "out": tmp_path / "model"}
        return client.adapt(model, waves(64, gain=0.6)[0], **options).model.tensors

    def interrupt_midway(self, rows, rate_factor, progress):
        if progress > 0.5:
            raise KeyboardInterrupt
        return step.StaticStep.run(self, rows, rate_factor, progress)

    expected = adapt()
    monkeypatch.setattr(checkpoints, "INTERVAL_SECONDS", 0)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(step.GraphStep, "run", interrupt_midway)
        adapt()
    assert list(tmp_path.glob(".checkpoint-*"))
    np.testing.assert_equal(adapt(), expected)
