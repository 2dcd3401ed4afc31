from dataclasses import replace
from math import log
from types import SimpleNamespace

import pytest
import torch

from sourcefree.common.adaptation.methods.auxiliary_tasks import Jigsaw, Rotation
from sourcefree.common.adaptation.methods.neighbours import Aad, Bank, Nrc
from sourcefree.common.adaptation.methods.registry import find_method
from sourcefree.common.adaptation.methods.shot import Shot, assign_nearest_centroids
from sourcefree.common.adaptation.policy import PseudoLabels
from sourcefree.common.adaptation.stages.guided_mapu import GuidedShot
from sourcefree.common.config.recipes import Weights, get_recipe
from sourcefree.common.errors import InputError
from sourcefree.common.nn.member import Output
from sourcefree.common.training.objective import Batch

OUTPUT = Output(torch.tensor([[1.0, 0], [0, 1]]), torch.tensor([[0.9, 0.1], [0.5, 0.5]]).log())
BATCH = Batch(torch.full((2, 1, 8), 3.0), torch.tensor([2, 0]), 0.1)
ENTROPY = (-0.9 * log(0.9) - 0.1 * log(0.1) + log(2)) / 2
DIVERSITY = -0.7 * log(0.7) - 0.3 * log(0.3)
CROSS_ENTROPY = -(log(0.1) + log(0.5)) / 2
LABELS = torch.tensor([0, 0, 1])  # the batch's first window has label 1
SETTINGS = replace(
    get_recipe("paper", (3, 128)).target, shot=Weights(2, 3, 5), mapu=Weights(2, 3, 0), neighbours=1
)


def test_shot_by_hand():
    shot = Shot(lambda _: OUTPUT, SETTINGS)
    shot.pseudo_labels = LABELS
    assert shot(BATCH).item() == pytest.approx(2 * ENTROPY - 3 * DIVERSITY + 5 * CROSS_ENTROPY)


def test_guided_shot_pays_nothing_for_the_given_shares():
    guided = GuidedShot(lambda _: OUTPUT, SETTINGS, PseudoLabels(LABELS, torch.tensor([0.7, 0.3])))
    assert guided(BATCH).item() == pytest.approx(2 * ENTROPY + 5 * CROSS_ENTROPY)


def test_mapu_by_hand():
    member = SimpleNamespace(
        encoder=SimpleNamespace(encode_views=lambda *views: views),
        imputer=SimpleNamespace(compute_error=lambda a, b: torch.nn.functional.mse_loss(a + 1, b)),
        classify=lambda _: OUTPUT,
    )
    # Seven steps are off by 1, and the masked one by 2.
    expected = 2 * ENTROPY - 3 * DIVERSITY + 0.5 * (7 + 4) / 8
    assert find_method("mapu")(member, SETTINGS)(BATCH).item() == pytest.approx(expected)


def test_centroids_overrule_a_stray_prediction():
    features = torch.tensor([[9.0, 0], [8, 1], [9, 1], [0, 9], [1, 8]])
    first = torch.tensor([0.9, 0.9, 0.4, 0.1, 0.1])
    labels = assign_nearest_centroids(features, torch.stack([first, 1 - first], 1))
    assert labels.tolist() == [0, 0, 0, 1, 1]


def banked(kind):
    """Windows 2 and 1 are each other's nearest. Window 0's is 1 as well, but not mutually."""
    method = kind(lambda _: OUTPUT, SETTINGS)
    logits = torch.tensor([0.8, 0.2]).log().repeat(3, 1)
    method.bank = Bank(Output(torch.tensor([[5.0, 5], [3, 1], [5, 5]]), logits))
    return method


def test_nrc_by_hand():
    # p · neighbour is 0.74 and 0.5. The neighbour's neighbour is window 2; p · p is 0.82 and 0.5.
    first, second = 0.74 + 0.1 * 0.82 + 0.82, 0.1 * 0.5 + 0.1 * 0.5 + 0.5
    assert banked(Nrc)(BATCH).item() == pytest.approx(-(first + second) / 2 - DIVERSITY)


def test_aad_by_hand():
    assert banked(Aad)(BATCH).item() == pytest.approx(-(0.74 + 0.5) / 2 + 2**-5 * 0.5)


def test_a_search_among_a_million_windows_needs_no_table_of_all_pairs():
    angles = torch.linspace(0, 1, 10**6)
    angles[[5, 777_777]] = 3.0
    bank = Bank(Output(torch.stack([angles.cos(), angles.sin()], 1), torch.zeros(10**6, 2)))
    assert bank.nearest(torch.tensor([5]), 1).tolist() == [[777_777]]


@pytest.mark.parametrize(
    ("kind", "variants"),
    [
        (Rotation, [[1, 2, 3, 4], [-1, -2, -3, -4], [4, 3, 2, 1], [-4, -3, -2, -1]]),
        (Jigsaw, [[1, 2, 3, 4], [2, 1, 4, 3], [3, 4, 1, 2], [4, 3, 2, 1]]),
    ],
)
def test_a_guessing_task_is_scored_on_the_variant_that_it_showed(model, kind, variants):
    torch.manual_seed(0)
    task = kind(Shot(model.network().list_members()[0], SETTINGS))
    altered = task.alter(torch.arange(1.0, 5).expand(40, 1, 4))[:, 0].tolist()
    shown = [variants.index(each) for each in altered]
    assert set(shown) == {0, 1, 2, 3}
    guess = [0.1, 0.2, 0.3, 0.4]
    task.head.bias.data = torch.tensor(guess).log()
    silence = torch.zeros(6, 40, task.member.imputer.width)
    expected = -sum(log(guess[each]) for each in shown) / 40
    assert task.error(silence, silence).item() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("shot+dance", "no method 'shot\\+dance'"),
        ("jigsaw", "no method"),
        ("{}/no.py:A", "does not exist"),
        ("{}/plain.py:A", "subclass"),
        ("{}/broken.py:A", "ZeroDivisionError"),
    ],
)
def test_an_unknown_method_is_refused(tmp_path, name, cause):
    (tmp_path / "plain.py").write_text("class A: ...")
    (tmp_path / "broken.py").write_text("1 / 0")
    with pytest.raises(InputError, match=cause):
        find_method(name.format(tmp_path))
