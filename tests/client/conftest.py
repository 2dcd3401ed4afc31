import sqlite3
from types import SimpleNamespace

import pytest

from sourcefree import client, vendor
from sourcefree.common.model import Model
from sourcefree.common.serialization.model_file import compute_digest
from sourcefree.vendor.service import publishing
from sourcefree.vendor.service.home import Home as VendorHome


@pytest.fixture
def own(model, tmp_path):
    """A vendor of this test's own, with a client."""
    home = tmp_path / "vendor"
    vendor.init(home)

    def release(number, **options):
        tensors = {
            **model.tensors,
            "standardization.mean": model.tensors["standardization.mean"] + number,
        }
        manifest = model.manifest.model_copy(update={"digest": compute_digest(tensors)})
        return publishing.publish(Model(manifest, tensors), VendorHome.open(home), **options)

    def save_database():
        """Return a function that restores the database, under its lock since the server runs."""
        with VendorHome(home).transaction() as db:
            db.backup(saved := sqlite3.connect(":memory:"))

        def restore_database():
            with VendorHome(home).transaction() as db:
                saved.backup(db)
            saved.close()

        return restore_database

    with vendor.serving(home, "127.0.0.1:0") as address:

        def invite(name="clinic", **options):
            vendor.invite(name, home=home, address=address, out=tmp_path / "i", **options)
            return tmp_path / "i"

        release(1)
        client.join(invite(), home=tmp_path / "client")
        yield SimpleNamespace(
            vendor=home,
            client=tmp_path / "client",
            release=release,
            invite=invite,
            save_database=save_database,
        )
