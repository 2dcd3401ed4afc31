"""What clients get after a withdrawal, a promotion or a restored backup."""

import pytest

from sourcefree import client, vendor
from sourcefree.client.home import Home
from sourcefree.client.source_model import load_source_model
from sourcefree.common.config.manifest import Adaptation
from sourcefree.common.errors import InputError, TrustError
from sourcefree.common.serialization.model_file import ModelFile
from sourcefree.vendor.service.home import Home as VendorHome
from sourcefree.vendor.service.registry import Release, insert_release


def pull_digest(own, reference="waves"):
    return ModelFile.read(client.pull(reference, home=own.client).path).manifest.digest


def test_repeating_a_withdrawal_changes_nothing_and_reinstating_undoes_it(own):
    good, bad = pull_digest(own), own.release(2).digest
    held = ModelFile.read(client.pull("waves", home=own.client).path).manifest
    assert vendor.withdraw("waves", home=own.vendor).replacement.version == 3
    releases = vendor.releases(own.vendor)
    for reference in ("waves", "waves@2"):
        repeated = vendor.withdraw(reference, home=own.vendor)
        assert (repeated.changed, repeated.served.version) == (False, 3)
    assert vendor.releases(own.vendor) == releases
    assert pull_digest(own) == good and Home.open(own.client).is_withdrawn(held)

    vendor.rotate(own.vendor)  # which does not sign a withdrawn version
    assert [vendor.reinstate("waves", home=own.vendor).changed for _ in range(2)] == [True, False]
    assert pull_digest(own) == bad and not Home.open(own.client).is_withdrawn(held)
    Home.open(own.client).model_path("waves", 2).unlink()
    assert pull_digest(own, "waves@2") == bad
    assert vendor.withdraw("waves", home=own.vendor).replacement.version == 5
    assert pull_digest(own) == good


def test_reinstating_an_old_version_leaves_the_newest_served(own):
    own.release(2)
    assert vendor.withdraw("waves@1", home=own.vendor).replacement is None
    done = vendor.reinstate("waves@1", home=own.vendor)
    assert (done.changed, done.replacement, done.served.version) == (True, None, 2)


def test_withdrawn_weights_are_not_published_again(own):
    own.release(2)
    vendor.withdraw("waves", home=own.vendor)
    with pytest.raises(InputError, match=r"withdrawn as waves@2.*vendor reinstate waves@2"):
        own.release(2)
    with pytest.raises(InputError, match="vendor reinstate waves@2"):
        vendor.promote("waves@2", home=own.vendor)
    assert len(vendor.releases(own.vendor)) == 3


def test_a_client_stops_choosing_the_only_version_once_it_is_withdrawn(own):
    parent, home = load_source_model("waves", own.client), Home.open(own.client)
    adaptation = Adaptation(method="shot", parent=parent.signed)
    adapted = parent.manifest.model_copy(update={"adaptation": adaptation, "digest": "0" * 64})
    vendor.withdraw("waves", home=own.vendor)
    assert not home.is_withdrawn(parent.manifest)
    with pytest.raises(InputError, match=r"waves@1 was withdrawn\. Pull the name alone"):
        client.pull("waves", home=own.client)
    assert home.find("waves") is None
    assert home.is_withdrawn(parent.manifest) and home.is_withdrawn(adapted)
    with pytest.raises(InputError, match=r"Every version of waves in .* was withdrawn"):
        load_source_model("waves", own.client)
    assert load_source_model("waves@1", own.client).manifest == parent.manifest
    vendor.reinstate("waves@1", home=own.vendor)
    assert load_source_model("waves", own.client).manifest == parent.manifest
    assert not home.is_withdrawn(adapted)


def test_a_withdrawal_is_recorded_if_the_download_fails_and_permits_no_rollback(own):
    restore_database = own.save_database()
    client.pull("waves", home=own.client)
    own.release(2)
    client.pull("waves", home=own.client)
    vendor.withdraw("waves", home=own.vendor)
    (own.vendor / "models/waves/3.safetensors").write_bytes(b"damaged")
    with pytest.raises(TrustError, match="damaged"):
        client.pull("waves", home=own.client)
    restore_database()
    with pytest.raises(TrustError, match="older than waves@2"):
        client.pull("waves", home=own.client)
    assert load_source_model("waves", own.client).manifest.version == 1


def test_a_long_list_of_withdrawals_fits_in_an_error(own):
    client.pull("waves", home=own.client)
    with VendorHome.open(own.vendor).transaction(write=True) as db:
        for version in range(2, 500):
            insert_release(db, Release("waves", version, f"{version:064}", "now", withdrawn="now"))
    vendor.withdraw("waves@1", home=own.vendor)
    with pytest.raises(InputError, match="waves@1 was withdrawn"):
        client.pull("waves@1", home=own.client)
    assert Home.open(own.client).find("waves") is None


@pytest.mark.parametrize("suffix", [".safetensors", ".part"])
def test_other_weights_under_a_held_version_are_pulled(own, suffix):
    restore_database = own.save_database()
    own.release(2)
    path = client.pull("waves", home=own.client).path
    path.rename(path.with_suffix(suffix))
    restore_database()
    release = own.release(3)
    assert (release.version, release.digest) == (2, pull_digest(own))


def test_a_staged_version_reaches_clients_only_once_it_is_promoted(own, tmp_path):
    staged = own.release(2, staged="requested")
    assert client.pull("waves", home=own.client).version == 1
    with pytest.raises(InputError, match="no model waves@2"):
        client.pull("waves@2", home=own.client)
    for reference, version in (("waves", 1), ("waves@2", 2)):
        assert vendor.export(reference, home=own.vendor, out=tmp_path / "m").version == version
    vendor.rotate(own.vendor)
    assert vendor.promote("waves@2", home=own.vendor).version == 2
    assert pull_digest(own) == staged.digest


def test_an_overtaken_staged_version_is_promoted_under_a_new_number(own):
    staged, later = own.release(2, staged="requested"), own.release(3)
    assert pull_digest(own) == later.digest
    assert [vendor.promote("waves@2", home=own.vendor).version for _ in range(2)] == [4, 4]
    assert pull_digest(own) == staged.digest
    vendor.withdraw("waves", home=own.vendor)
    assert pull_digest(own) == later.digest


def test_a_withdrawal_neither_serves_nor_reveals_a_staged_version(own):
    first = pull_digest(own)
    own.release(2, staged="requested")
    assert vendor.withdraw("waves", home=own.vendor).served.version == 1
    own.release(3, staged="requested")
    own.release(4)
    vendor.withdraw("waves", home=own.vendor)
    assert pull_digest(own) == first
    assert list(Home.open(own.client).read_withdrawals("waves")) == [4]
