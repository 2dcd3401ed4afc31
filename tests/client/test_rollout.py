"""A version that reaches some clients before the others."""

import random

import pytest

from sourcefree import client, vendor
from sourcefree.client.home import Home
from sourcefree.common.errors import InputError
from sourcefree.common.serialization.model_file import ModelFile

NAMES = "a", "b", "c"


@pytest.fixture
def pull_digests(own, tmp_path):
    """Return a function that pulls at three sites, and returns the digest that each then has."""
    for name in NAMES:
        client.join(own.invite(name), home=tmp_path / name)

    def pull_all():
        paths = [client.pull("waves", home=tmp_path / name).path for name in NAMES]
        return [ModelFile.read(path).manifest.digest for path in paths]

    return pull_all


def test_a_version_goes_to_one_site_then_to_all_and_back(command, own, pull_digests, tmp_path):
    old, new = vendor.releases(own.vendor)[0].digest, own.release(2, staged="requested").digest
    assert pull_digests() == [old] * 3
    done = command("vendor", "promote", "waves@2", "--home", own.vendor, "--clients", "b")
    assert "The clients b now get it as waves@2" in done.stdout
    assert pull_digests() == [old, new, old]
    assert vendor.check_home(own.vendor).served == ["waves@1", "waves@2"]
    with pytest.raises(InputError, match="no model waves@2"):
        client.pull("waves@2", home=tmp_path / "a")
    assert vendor.promote("waves@2", home=own.vendor).version == 2
    assert pull_digests() == [new] * 3
    assert vendor.promote("waves@1", home=own.vendor, clients=["a"]).clients == ("a",)
    assert pull_digests() == [old, new, new]
    assert vendor.promote("waves@1", home=own.vendor).version == 3
    assert pull_digests() == [old] * 3


def test_a_withdrawn_trial_is_replaced_at_its_site(own, pull_digests, tmp_path):
    old, trial = vendor.releases(own.vendor)[0], own.release(2, staged="requested")
    vendor.promote("waves@2", home=own.vendor, clients="b")
    pull_digests()
    vendor.withdraw("waves", home=own.vendor)
    assert pull_digests() == [old.digest] * 3
    assert Home.open(tmp_path / "b").read_withdrawals("waves") == {2: trial.digest}


@pytest.mark.parametrize("seed", range(2))
def test_each_site_has_the_version_last_promoted_to_it(own, pull_digests, seed):
    generator = random.Random(seed)
    releases = [*vendor.releases(own.vendor), *(own.release(n, staged="trial") for n in (2, 3))]
    expected = dict.fromkeys(NAMES, releases[0].digest)
    for _ in range(12):
        release, names = generator.choice(releases), generator.sample(NAMES, generator.randrange(3))
        vendor.promote(release.reference, home=own.vendor, clients=names or None)
        expected |= dict.fromkeys(names or NAMES, release.digest)
        assert pull_digests() == list(expected.values())


@pytest.mark.parametrize("clients", [[], ["clinic", "clinik"], ["other"]])
def test_an_unknown_client_is_refused(own, clients):
    own.invite("other", models=["sleep"])
    own.release(2, staged="requested")
    with pytest.raises(InputError, match="no client"):
        vendor.promote("waves@2", home=own.vendor, clients=clients)
    assert client.pull("waves", home=own.client).version == 1
