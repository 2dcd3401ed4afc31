"""Clients of a vendor whose home is backed up, lost and restored."""

import json
import shutil
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from sourcefree import client, vendor
from sourcefree.common.errors import InputError, TrustError
from sourcefree.vendor.service import backup


def test_no_version_number_is_reused_after_a_restoration(command, own, tmp_path):
    archive = tmp_path / "backup.zip"
    own.invite("former")
    vendor.revoke("former", home=own.vendor)
    assert command("vendor", "backup", "--home", own.vendor, "--out", archive).returncode == 0
    assert archive.stat().st_mode & 0o077 == 0
    own.release(2)
    client.pull("waves", home=own.client)
    shutil.rmtree(own.vendor)
    done = command("vendor", "restore", archive, "--home", own.vendor, "--json")
    restored = json.loads(done.stdout)
    assert (restored["clients"], restored["served"]) == (["clinic"], ["waves@1"])
    with pytest.raises(TrustError, match="older than waves@2"):
        client.pull("waves", home=own.client)
    promoted = vendor.promote("waves", home=own.vendor)
    assert promoted.digest == vendor.releases(own.vendor)[0].digest
    assert vendor.promote("waves@1", home=own.vendor) == promoted
    assert client.pull("waves", home=own.client).version == restored["next_version"] > 2
    assert own.release(3).version == restored["next_version"] + 1


def test_a_later_restoration_of_the_same_backup_has_higher_numbers(own, tmp_path, monkeypatch):
    archive = vendor.create_backup(home=own.vendor, out=tmp_path / "backup.zip").path
    first = vendor.restore_backup(archive, home=tmp_path / "first")
    monkeypatch.setattr(backup, "_VERSION_EPOCH", backup._VERSION_EPOCH - 10**8)
    assert (
        vendor.restore_backup(archive, home=tmp_path / "second").next_version > first.next_version
    )


def test_a_backup_under_load_is_consistent(own, tmp_path):
    def publish_and_pull():
        for number in range(2, 10):
            own.release(number)
            client.pull("waves", home=own.client)
            vendor.rotate(own.vendor)

    with ThreadPoolExecutor() as pool:
        load = pool.submit(publish_and_pull)
        for index in range(8):
            archive = vendor.create_backup(home=own.vendor, out=tmp_path / "backup.zip").path
            vendor.restore_backup(archive, home=tmp_path / str(index))
            assert vendor.check_home(tmp_path / str(index)).healthy
            assert all(each.size for each in vendor.releases(tmp_path / str(index)))
        load.result()


def test_nothing_intact_is_overwritten(own, tmp_path):
    archive = vendor.create_backup(home=own.vendor, out=tmp_path / "backup.zip").path
    content = archive.read_bytes()
    with pytest.raises(InputError, match=r"vendor\.sqlite already exists"):
        vendor.restore_backup(archive, home=own.vendor)

    vendor.init(other := tmp_path / "other")
    (other / "vendor.sqlite").unlink()
    with pytest.raises(InputError, match="already exists"):
        vendor.restore_backup(archive, home=other)
    assert not (other / "models").exists()

    with zipfile.ZipFile(tmp_path / "photos.zip", "w") as photos:
        photos.writestr("a.txt", "a")
    with pytest.raises(InputError, match="is not a backup"):
        vendor.create_backup(home=own.vendor, out=tmp_path / "photos.zip")

    (own.vendor / "models/waves/1.safetensors").write_bytes(b"damaged")
    with pytest.raises(InputError, match="damaged"):
        vendor.create_backup(home=own.vendor, out=archive)
    assert archive.read_bytes() == content


def test_an_interrupted_restoration_is_repeated(own, tmp_path):
    archive = vendor.create_backup(home=own.vendor, out=tmp_path / "backup.zip").path
    vendor.restore_backup(archive, home=tmp_path / "new")
    (tmp_path / "new/vendor.sqlite").unlink()
    assert vendor.restore_backup(archive, home=tmp_path / "new").served == ["waves@1"]


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-100], lambda data: data[:-2000] + bytes(8) + data[-1992:]]
)
def test_a_damaged_backup_writes_nothing(own, tmp_path, damage):
    archive = vendor.create_backup(home=own.vendor, out=tmp_path / "backup.zip").path
    archive.write_bytes(damage(archive.read_bytes()))
    with pytest.raises(InputError, match="damaged or truncated"):
        vendor.restore_backup(archive, home=tmp_path / "new")
    assert not (tmp_path / "new").exists()
