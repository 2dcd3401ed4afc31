"""Trust over time: revoking, limits, recalls, a new signing key, and altered files."""

import json
import shutil
from contextlib import suppress
from datetime import timedelta

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from hypothesis import given, settings
from hypothesis import strategies as st

from sourcefree import client, vendor
from sourcefree.client.home import Home
from sourcefree.client.source_model import load_source_model
from sourcefree.common.errors import InputError, LinkError, TrustError
from sourcefree.common.serialization.model_file import ModelFile, compute_digest
from sourcefree.protocol import identity
from sourcefree.protocol.invitation import Invitation
from sourcefree.protocol.signing import hand_over, sign
from sourcefree.vendor.service import publishing
from sourcefree.vendor.service.home import Home as VendorHome


def test_each_refusal_names_its_cause(own, site, tmp_path, monkeypatch):
    unused = own.invite()
    vendor.revoke("clinic", home=own.vendor)
    with pytest.raises(TrustError, match="clinic has been revoked"):
        client.pull("waves", home=own.client)
    with pytest.raises(TrustError, match="invitation has been revoked"):
        client.join(unused, home=tmp_path / "a")
    with pytest.raises(InputError, match="no client typo"):
        vendor.revoke("typo", home=own.vendor)
    for name in ("client.key", "client.crt"):
        shutil.copy(site.client / name, own.client)
    with pytest.raises(TrustError, match="another vendor's"):
        client.pull("waves", home=own.client)
    monkeypatch.setitem(identity.LIFETIME, identity.Role.INVITATION, timedelta(hours=-1))
    with pytest.raises(TrustError, match="invitation certificate expired"):
        client.join(own.invite(), home=tmp_path / "b")


def test_the_latest_invitation_limits_the_models(own):
    client.join(own.invite(models=["other"]), home=own.client)
    with pytest.raises(TrustError, match="may not pull 'waves'"):
        client.pull("waves", home=own.client)
    client.join(own.invite(models=["other", "waves"]), home=own.client)
    assert client.pull("waves", home=own.client).version == 1


def test_a_recall_moves_forward_and_both_logs_show_it(own, command):
    own.release(2)
    own.release(3)
    client.pull("waves", home=own.client)
    for reference, version, weights_of in (("waves", 4, 2), ("waves@4", 5, 1)):
        assert vendor.withdraw(reference, home=own.vendor).replacement.version == version
        pulled = ModelFile.read(client.pull("waves", home=own.client).path).manifest
        assert pulled.digest == vendor.releases(own.vendor)[weights_of - 1].digest
    with pytest.raises(InputError, match="waves@2 was withdrawn"):
        client.pull("waves@2", home=own.client)
    assert vendor.withdraw("waves@5", home=own.vendor).replacement is None
    pulls = json.loads(command("vendor", "log", "--home", own.vendor, "--json").stdout)["pulls"]
    assert [(each["client"], each["version"]) for each in pulls] == [
        ("clinic", v) for v in (3, 4, 5)
    ]
    sent = command("client", "log", "--home", own.client).stdout
    assert [sent.count(call) for call in ("Enrol", "Describe", "Download")] == [1, 4, 3]


def test_an_older_version_is_taken_only_when_asked_for(own):
    restore_database = own.save_database()
    own.release(2)
    client.pull("waves", home=own.client)
    restore_database()
    with pytest.raises(TrustError, match="older than waves@2"):
        client.pull("waves", home=own.client)
    assert client.pull("waves@1", home=own.client).version == 1


def test_the_fleet_follows_a_new_signing_key_and_drops_the_old(own, tmp_path):
    stolen, early = publishing.signing_key(VendorHome.open(own.vendor)), own.invite("late")
    held = ModelFile.read(client.pull("waves", home=own.client, out=tmp_path / "old").path)
    shutil.copy(early, tmp_path / "early")
    own.release(2)
    vendor.rotate(own.vendor)
    signer = vendor.rotate(own.vendor)
    assert client.pull("waves", home=own.client).version == 2
    assert Home.open(own.client).trust.signer == signer
    assert load_source_model("waves@1", own.client).manifest.version == 1
    client.join(early, home=tmp_path / "late")
    assert client.pull("waves@1", home=tmp_path / "late").version == 1

    client.join(own.invite("late"), home=tmp_path / "later")
    shutil.copy(tmp_path / "early", early)
    client.join(early, home=tmp_path / "later", offline=True)
    assert Home.open(tmp_path / "later").trust.signer == signer

    thief = Ed25519PrivateKey.generate()
    manifest = held.manifest.model_copy(update={"handovers": (hand_over(stolen, thief),)})
    ModelFile(manifest, held.tensors, sign(manifest, thief)).write(tmp_path / "forged")
    for name in ("old", "forged"):
        with pytest.raises(TrustError, match="fails its signature"):
            load_source_model(tmp_path / name, own.client)


def test_a_damaged_or_oversized_model_is_refused_with_its_cause(own, model):
    served = own.vendor / "models/waves/1.safetensors"
    content = served.read_bytes()
    for damaged, cause in ((content[:-9] + b"x" * 9, "altered"), (content[:-9], "truncated")):
        served.write_bytes(damaged)
        with pytest.raises(TrustError, match=cause):
            client.pull("waves", home=own.client)
    with served.open("ab") as file:
        file.truncate(2**30 + 1)
    with pytest.raises(LinkError, match="over the 1 GiB limit"):
        client.pull("waves", home=own.client)
    sizes = model.config.architecture.model_copy(update={"filters": (4096,) * 3})
    config = model.config.model_copy(update={"architecture": sizes})
    manifest = model.manifest.model_copy(update={"config": config})
    key = publishing.signing_key(VendorHome.open(own.vendor))
    ModelFile(manifest, model.tensors, sign(manifest, key)).write(served)
    with pytest.raises(TrustError, match="declares a network over"):
        client.pull("waves", home=own.client)
    assert Home.open(own.client).versions("waves") == []


def test_a_download_carries_on_from_an_earlier_run_unless_that_part_has_rotted(own):
    content = (own.vendor / "models/waves/1.safetensors").read_bytes()
    path = Home.open(own.client).model_path("waves", 1)
    path.parent.mkdir(parents=True)
    for kept in (content[:9000], bytes(9000)):
        path.with_suffix(".part").write_bytes(kept)
        assert client.pull("waves", home=own.client).path.read_bytes() == content
        path.unlink()
    assert [each.offset for each in vendor.log(own.vendor)] == [9000, 9000, 0]


EDITS = st.lists(
    st.tuples(st.floats(0, 1), st.integers(0, 3), st.binary(max_size=3) | st.just(b"7")),
    min_size=1,
    max_size=3,
)


def mutated(content, edits, within):
    for share, removed, inserted in edits:
        place = int(share * within)
        content = content[:place] + inserted + content[place + removed :]
    return content


@settings(max_examples=300)
@given(EDITS, st.sampled_from([16, 900, 9000, 400_000]), st.booleans())
def test_a_mutated_model_is_refused_or_the_same(site, model, edits, within, in_place):
    edits = [(at, len(new) if in_place else gone, new) for at, gone, new in edits]
    path = site.file.with_name("mutated.safetensors")
    path.touch(0o600)
    path.write_bytes(mutated(site.file.read_bytes(), edits, within))
    with suppress(InputError):
        found = load_source_model(path, site.client)
        assert (found.manifest, compute_digest(found.tensors)) == (
            model.manifest,
            model.manifest.digest,
        )
    with suppress(InputError):
        Home.open(site.client).verify_signer(path, ("waves", 1))
        assert compute_digest(ModelFile.read(path).tensors) == model.manifest.digest


@pytest.fixture(scope="module")
def invitation(site):
    return site.invite()


@settings(max_examples=300)
@given(edits=EDITS)
def test_a_mutated_invitation_is_refused_or_the_same(invitation, edits):
    content, path = invitation.read_bytes(), invitation.with_name("mutated")
    path.write_bytes(mutated(content, edits, len(content)))
    with suppress(InputError):
        found, original = Invitation.read(path), Invitation.read(invitation)
        assert (found.trust, found.pass_pem) == (original.trust, original.pass_pem)
