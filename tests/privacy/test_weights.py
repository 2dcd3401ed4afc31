"""What weights reveal: the attacks, the test for copies, and differential privacy."""

import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sourcefree import client, vendor
from sourcefree.common.config.manifest import Privacy
from sourcefree.common.config.model_config import ModelConfig
from sourcefree.common.config.recipes import get_recipe
from sourcefree.common.data.readers import read_labelled
from sourcefree.common.errors import InputError
from sourcefree.common.nn.member import Member
from sourcefree.vendor.audit import membership
from sourcefree.vendor.privacy import dp_sgd, noise, statistics
from sourcefree.vendor.privacy.overlap_groups import find_runs
from sourcefree.vendor.training import source


@given(st.integers(0, 99), st.sampled_from([8, 16, 32, 48]), st.integers(1, 4))
def test_runs_share_no_sample(seed, stride, recordings):
    random = np.random.default_rng(seed)
    signals = random.normal(size=(recordings, 2, 2000)).astype(np.float32)
    places = random.permutation([(r, t) for r in range(recordings) for t in range(0, 1936, stride)])
    places = places[: round(0.8 * len(places))]
    runs = find_runs(np.stack([signals[r, :, t : t + 64] for r, t in places]))
    (recording, start), kept = places.T, runs >= 0
    overlap = (recording == recording[:, None]) & (np.abs(start - start[:, None]) < 64)
    assert not (overlap & (runs != runs[:, None]))[kept][:, kept].any()
    assert kept.mean() > 0.25
    assert len(np.unique(runs[kept])) >= 3


def test_a_model_that_memorises_fails_and_one_that_learns_passes(command, waves, monkeypatch):
    def small(*given):
        changes = {"members": 1, "crop": 1, "stretch": 0, "gain": 0, "imputer.length": 1}
        return get_recipe(*given).with_overrides(changes | {"perturbation": 0})

    monkeypatch.setattr(membership, "get_recipe", small)
    samples, labels = waves(128, channels=1, length=32, classes=(0, 1))
    honest = vendor.audit_model(samples, labels, epochs=20)
    static = np.random.default_rng(0).normal(size=samples.shape)
    memorised = vendor.audit_model(static, labels, epochs=40)
    assert (honest.passed, memorised.passed) == (True, False)
    for attack in (memorised.attacks[name] for name in ("loss", "reference")):
        assert 0.6 < attack.auc_interval[0] < attack.auc < attack.auc_interval[1]
    assert memorised.attacks["reference"].found > 0.05


def test_the_figures_of_an_attack_by_hand():
    # Of 2 × 2 pairs, three are in order; one member is above every non-member.
    guess, member = np.array([4, 2, 3, 1]), np.array([True, True, False, False])
    attack = membership.measure(guess, member, np.arange(4), np.random.default_rng(0))
    assert (attack.auc, attack.found) == (0.75, 0.5)


@pytest.mark.parametrize("images", [False, True])
def test_a_generator_that_copies_is_not_published(site, waves, monkeypatch, images):
    samples, labels = waves(150, channels=8)
    samples, name = samples[:, None] if images else samples, f"generous-{images}"
    options = {"home": site.vendor, "name": name, "with_generator": True, "epochs": 1}
    assert vendor.train(samples, labels, **options).release.version == 1
    fit = source.fit_generator

    def copying(generator, data, scaling):
        fit(generator, data, scaling)
        generator.means[0, 1] = generator.encode(scaling(torch.from_numpy(samples[:1])))[0]

    monkeypatch.setattr(source, "fit_generator", copying)
    with pytest.raises(InputError, match="near copies"):
        vendor.train(samples, labels, **options)
    assert [each.version for each in vendor.releases(site.vendor) if each.name == name] == [1]


def test_a_source_that_repeats_itself_gets_no_generator(site, waves):
    samples, labels = (np.repeat(each, 20, 0) for each in waves(12))
    samples += np.random.default_rng(0).normal(0, 1e-3, samples.shape)
    with pytest.raises(InputError, match="near copies"):
        vendor.train(samples, labels, home=site.vendor, name="a", with_generator=True, epochs=1)


@pytest.mark.parametrize("epsilon", [0.1, 1, 8, 100])
def test_the_plan_spends_the_budget_and_no_more(epsilon):
    history = dp_sgd.plan(Privacy(epsilon=epsilon, delta=1e-5), 0.1, 200)
    assert 0.97 * epsilon < dp_sgd.spent(history, 1e-5) <= epsilon
    assert [count for *_, count in history] == [statistics.RELEASES, 200]


def test_every_release_is_accounted_for_and_ignores_the_seed(waves, monkeypatch):
    draws, plans, plan = [], [], dp_sgd.plan

    def counted(shape, deviation):
        draws.append(deviation)
        return noise.gaussian(shape, deviation)

    for module in (statistics, dp_sgd):
        monkeypatch.setattr(module, "gaussian", counted)
    monkeypatch.setattr(dp_sgd, "plan", lambda *given: plans.append(plan(*given)) or plans[-1])
    data, recipe = (
        read_labelled(*waves(300)),
        get_recipe("default", (3, 64)),
    )
    first = source.fit_source(data, recipe, name="a", epochs=2, epsilon=2, seed=1)
    ((each, _, releases), (step, rate, steps)) = plans[0]
    member = first.network().list_members()[0]
    parameters = len([*member.encoder.parameters(), *member.classifier.parameters()])
    assert draws == [each * 3**0.5] * (releases - 1) + [each] + [step] * steps * parameters
    assert rate == 256 / 300
    second = source.fit_source(data, recipe, name="a", epochs=2, epsilon=2, seed=1)
    for name in ("class_prior", "standardization.mean", "members.0.classifier.weight"):
        assert not np.array_equal(first.tensors[name], second.tensors[name])
    assert not any("running" in name for name in first.tensors)


def test_private_scaling_needs_no_bounds_and_shrugs_off_one_window():
    samples = np.random.default_rng(0).normal([[0], [1000]], [[1e-3], [50]], (2000, 2, 32))
    samples[0] = 1e9
    centre, scale = statistics.estimate_private_scaling(samples.astype(np.float32), 5.0)
    assert np.all(np.abs(centre.numpy() - [0, 1000]) < [1e-3, 50])
    assert np.all(np.abs(np.log2(scale.numpy() / [1e-3, 50])) < 2)
    assert noise.gaussian([100_000], 3.0).std() == pytest.approx(3, rel=0.03)


def test_a_private_model_is_published_with_its_budget_and_adapts(command, site, waves, tmp_path):
    samples, labels = waves(600)
    np.savez(tmp_path / "d.npz", samples=samples, labels=labels)
    words = ["vendor", "train", tmp_path / "d.npz", "--home", site.vendor, "--name", "private"]
    done = command(*words, "--epsilon", 8, "--epochs", 20, "--json")
    assert (done.returncode, done.stderr) == (0, "")
    assert json.loads(done.stdout)["privacy"] == {"epsilon": 8, "delta": 1e-5}
    adapted = client.adapt("private", waves(seed=1)[0], home=site.client, method="mapu", epochs=2)
    assert client.evaluate(adapted.model, *waves(seed=2)).accuracy > 80
    with pytest.raises(InputError, match="outside the budget"):
        vendor.train(samples, labels, home=site.vendor, name="a", epsilon=8, with_generator=True)


@pytest.mark.parametrize("shape", [(1, 12, 12), (3, 12, 12), (3, 64), (1, 1200)])
def test_per_sample_gradients_equal_those_of_single_windows(shape):
    torch.manual_seed(0)
    config = ModelConfig(
        recipe="default",
        architecture=get_recipe("default", shape).source.architecture.model_copy(
            update={"norm": "group", "dropout": 0}
        ),
        channels=tuple("abc"[: shape[0]]),
        classes=(0, 1),
        window_length=shape[-1],
        image_height=shape[1] if len(shape) == 3 else None,
    )
    member, samples, labels = Member(config), torch.randn(4, *shape), torch.arange(4) % 2
    module = torch.nn.ModuleList([member.encoder, member.classifier])

    def compute_loss(rows):
        return torch.nn.functional.cross_entropy(member(samples[rows]).logits, labels[rows])

    expected = [torch.autograd.grad(compute_loss([i]), [*module.parameters()]) for i in range(4)]
    with dp_sgd.record_per_sample_gradients(module):
        compute_loss(slice(None)).backward()
        for index, parameter in enumerate(module.parameters()):
            single = torch.stack([gradients[index] for gradients in expected])
            torch.testing.assert_close(parameter.grad_sample, single, atol=1e-4, rtol=1e-3)
