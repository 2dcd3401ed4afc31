"""Each loss against a value worked by hand, on two windows a side with two features."""

from math import exp, log, tanh

import numpy as np
import pytest
import torch
from torch import nn

from sourcefree import client
from sourcefree.common.config.recipes import get_recipe
from sourcefree.common.data.loader import WindowLoader
from sourcefree.common.data.readers import read_labelled, read_windows
from sourcefree.common.data.windows import Windows
from sourcefree.common.errors import InputError
from sourcefree.common.nn.member import Output
from sourcefree.common.training.objective import Batch
from sourcefree.simulations.bench.baselines import distances
from sourcefree.simulations.bench.baselines.training import BASELINES, fit_baseline


def softplus(value):
    return log(1 + exp(value))


def kernel(square):
    """Among 0, 2, 1 and 1, the squared distances are 4, 1, 1, 1, 1 and 0, with a mean of 4/3."""
    return sum(exp(-square / (4 / 3 * scale)) for scale in (0.25, 0.5, 1, 2, 4))


MMD = (kernel(0) + kernel(4)) / 2 + kernel(0) - 2 * kernel(1)
CORAL = 2**2 / (4 * 2**2)  # the source has a variance of 2, and nothing else varies
# The critic sums what it sees: 0 and 2 for the source, and 1 for the target.
CRITIC = ((softplus(0) + softplus(-2)) / 2 + softplus(1)) / 2


class Sum(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(()))

    def forward(self, values):
        return self.scale * values.sum(1, keepdim=True)


def create_baseline(name, model):
    network, target = model.network(), Windows(np.zeros((2, 3, 64), np.float32))
    loader = WindowLoader(target, torch.device("cpu"), network.standardization)
    return BASELINES[name](network.list_members()[0], torch.tensor([0, 1]), loader)


def gap(name, model, progress=0.2):
    """The loss, and its gradients for the target's first feature and the head's scale."""
    method = create_baseline(name, model)
    method.head = Sum()
    source, target = torch.tensor([[[0.0, 0], [2, 0]], [[1, 0], [1, 0]]])
    target.requires_grad_()
    logits = torch.zeros(2, 2)
    loss = method.gap(Output(source, logits), Output(target, logits), progress)
    loss.backward()
    return loss.item(), target.grad[0, 0].item(), method.head.scale.grad


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("ddc", MMD),
        ("dcoral", 2.5 * CORAL),
        ("mmda", 0.6 * MMD + 0.07 * CORAL + 0.2 * log(2)),
        ("advskm", 0.5 * MMD),
        ("dann", CRITIC),
        ("codats", CRITIC),
        ("cdan", CRITIC + 0.14 * log(2)),
        ("adda", CRITIC + softplus(-1)),
    ],
)
def test_a_loss_by_hand(model, name, value):
    assert gap(name, model)[0] == pytest.approx(value, rel=1e-5)


def test_homm_by_hand(model):
    # −1, −1 and 2 have a third moment of 2, and −1, 0 and 1 have none. The tensor has 2³ entries.
    source, target = torch.tensor([[[0.0, 0], [0, 0], [3, 0]], [[4, 0], [5, 0], [6, 0]]])
    method = create_baseline("homm", model)
    assert method.gap(Output(source, None), Output(target, None), 0) == pytest.approx(70 * 4 / 8)


def test_the_encoder_works_against_its_critic(model):
    slope = 1 / (1 + exp(-1))  # of softplus at 1
    critics = (-2 / (1 + exp(2)) / 2 + slope) / 2
    assert gap("dann", model)[1:] == pytest.approx((-tanh(1) * slope / 4, critics))
    assert gap("adda", model)[1:] == pytest.approx((-(1 - slope) / 2, critics))


def test_advskm_raises_the_distance_that_the_encoder_lowers(model):
    method = create_baseline("advskm", model)
    features = torch.randn(8, method.width, requires_grad=True)
    wanted = features, next(method.head.parameters())
    loss = method.gap(*(Output(each, None) for each in features.chunk(2)), 0)
    plain = torch.autograd.grad(0.5 * distances.mmd(*method.head(features).chunk(2)), wanted)
    for found, each, sign in zip(torch.autograd.grad(loss, wanted), plain, (1, -1), strict=True):
        torch.testing.assert_close(found, sign * each, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("name", BASELINES)
def test_each_learns_and_no_client_can_ask_for_it(model, waves, name):
    recipe = get_recipe("default", (3, 64)).with_overrides({"schedule.length": 15})
    target = read_windows(waves(seed=1, gain=1.3)[0])
    fitted = fit_baseline(name, model, read_labelled(*waves()), target, recipe)
    assert fitted.manifest.digest != model.manifest.digest
    assert client.evaluate(fitted, *waves(seed=2, gain=1.3)).accuracy > 65
    with pytest.raises(InputError, match="no method"):
        client.adapt(model, target.samples, method=name)


@pytest.mark.parametrize("name", BASELINES)
def test_the_domain_loss_trains_the_encoder(model, waves, name):
    """The target reaches the weights through the domain loss alone: without it, these are equal."""
    recipe = get_recipe("default", (3, 64)).with_overrides({"schedule.length": 2})

    def train_encoder(target_classes):
        target = read_windows(waves(seed=1, classes=target_classes)[0])
        fitted = fit_baseline(name, model, read_labelled(*waves()), target, recipe, device="cpu")
        return next(fitted.network().list_members()[0].encoder.parameters())

    assert not torch.allclose(train_encoder((0, 1, 2)), train_encoder((0,)), atol=1e-6)


@pytest.mark.parametrize("name", ["ddc", "adda"])
def test_the_objective_adds_the_domain_loss(model, name):
    method, batch = create_baseline(name, model), Batch(torch.ones(2, 3, 64), torch.arange(2), 0)
    method.member.eval()
    method.gap = lambda *_: torch.tensor(0.0)
    source_loss = method(batch).item()
    method.gap = lambda *_: torch.tensor(7.0)
    assert method(batch).item() == pytest.approx(source_loss + 7)
