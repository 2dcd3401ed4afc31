"""The client's home: the trust that it pinned, its identity, and the vendor's models."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from pydantic import TypeAdapter

from ..common.config.manifest import Manifest, Signed
from ..common.config.schema import split_reference
from ..common.errors import InputError, TrustError
from ..common.serialization.files import StrPath, write_atomically
from ..common.serialization.model_file import ModelFile, scan_model_file
from ..protocol.identity import Identity, key_from_pem, key_to_pem, new_key, to_pem
from ..protocol.invitation import Trust
from ..protocol.signing import verify

_WITHDRAWALS = TypeAdapter(dict[int, str])  # digests by version


class DigestMismatchError(TrustError):
    """A validly signed model has other weights than the vendor now serves as that version."""


@dataclass(frozen=True)
class Home:
    path: Path
    trust: Trust

    @classmethod
    def open(cls, path: StrPath) -> Home:
        pinned = Path(path, "trust.json")
        if not pinned.is_file():
            raise InputError(
                f"{path} has not joined a vendor", "Run `sourcefree client join` first"
            )
        try:
            return cls(Path(path), Trust.model_validate_json(pinned.read_bytes()))
        except ValueError as error:
            raise InputError(
                f"{pinned} is damaged, or from a later release",
                "Upgrade sourcefree, or remove the file and join again",
            ) from error

    @classmethod
    def joining(cls, path: StrPath, trust: Trust) -> Home:
        """A new home, or one that already belongs to the same vendor. Nothing is pinned yet."""
        if Path(path, "trust.json").exists():
            pinned = cls.open(path).trust
            if pinned.authority != trust.authority:
                raise TrustError(
                    f"{path} has joined another vendor", "Use a new home for each vendor"
                )
            if pinned.signer in trust.retired:  # an older invitation brings no key back
                pinned = pinned.with_signer(trust.signer)
            trust = pinned.model_copy(update={"address": trust.address})
        return cls(Path(path), trust)

    def pin(self) -> None:
        write_atomically(self.path / "trust.json", self.trust.model_dump_json(indent=2).encode())

    def key(self) -> ec.EllipticCurvePrivateKey:
        """The client's own key, stored before first use so that enrolling can be repeated."""
        path = self.path / "client.key"
        if not path.exists():
            write_atomically(path, key_to_pem(new_key()))
        return key_from_pem(path.read_bytes())

    def identity(self) -> Identity:
        path = self.path / "client.crt"
        if not path.exists():
            raise InputError(
                f"{self.path} has no certificate: it joined offline, or lost it",
                "Give --model a signed file from the vendor, or join again without --offline",
            )
        try:
            return Identity.from_pem((self.path / "client.key").read_bytes() + path.read_bytes())
        except (ValueError, FileNotFoundError) as error:
            raise TrustError(
                f"The key and certificate in {self.path} are damaged, or do not belong together",
                "Remove client.key, and join again with a new invitation",
            ) from error

    def keep_certificate(self, certificate: x509.Certificate) -> None:
        write_atomically(self.path / "client.crt", to_pem(certificate))

    def forget_identity(self) -> None:
        for name in ("client.crt", "client.key"):
            (self.path / name).unlink(missing_ok=True)

    def record_contact(self) -> None:
        """The time is the file's mtime, so that a poll needs no free space and no fsync."""
        with suppress(OSError):
            (self.path / "last-contact").touch(0o600)

    def read_last_contact(self) -> str | None:
        if not (path := self.path / "last-contact").exists():
            return None
        return datetime.fromtimestamp(path.stat().st_mtime, UTC).isoformat(timespec="seconds")

    def model_path(self, name: str, version: int) -> Path:
        return self.path / "models" / name / f"{version}.safetensors"

    def versions(self, name: str) -> list[int]:
        files = self.model_path(name, 0).parent.glob("*.safetensors")
        return sorted(int(file.stem) for file in files if file.stem.isdecimal())

    def find(self, model: StrPath) -> Path | None:
        """Return a carried file, or the home's file of `NAME` or `NAME@VERSION`, if it has one.

        `NAME` alone is the newest version that is not known to be withdrawn.
        """
        if is_carried(model):
            return Path(model)
        name, version = split_reference(str(model))
        held = set(self.versions(name))
        usable = held & {version} if version else held - self.read_withdrawals(name).keys()
        return self.model_path(name, max(usable)) if usable else None

    def is_withdrawn(self, manifest: Manifest) -> bool:
        """Whether a pull reported these weights, or those they were adapted from, as withdrawn."""
        if manifest.adaptation:
            manifest = Manifest.model_validate_json(manifest.adaptation.parent.manifest)
        return manifest.digest in self.read_withdrawals(manifest.name).values()

    def read_withdrawals(self, name: str) -> dict[int, str]:
        """Return the digest of each version of `name` that a pull reported as withdrawn."""
        path = self._get_withdrawals_path(name)
        try:
            return _WITHDRAWALS.validate_json(path.read_bytes())
        except FileNotFoundError:
            return {}
        except ValueError as error:
            raise InputError(f"{path} is damaged", f"Remove it, and pull {name} again") from error

    def write_withdrawals(self, name: str, digests: Mapping[int, str]) -> None:
        path = self._get_withdrawals_path(name)
        content = _WITHDRAWALS.dump_json(dict(sorted(digests.items())))
        if content != (path.read_bytes() if path.exists() else b"{}"):
            write_atomically(path, content)

    def _get_withdrawals_path(self, name: str) -> Path:
        return self.model_path(name, 0).with_name("withdrawn.json")

    def read_verified(self, path: Path) -> ModelFile:
        """The model at `path`, if the pinned vendor signed it."""
        file = ModelFile.read(path)
        held = path.parent.parent == self.path / "models" and path.stem.isdecimal()
        expected = (path.parent.name, int(path.stem)) if held else None
        self._check(path, file.manifest, file.signed, expected)
        return file

    def read_for_node(self, path: Path) -> ModelFile:
        """As `read_verified`, or a calibrated model whose parent the pinned vendor signed."""
        file = ModelFile.read(path)
        adaptation, is_held = file.manifest.adaptation, path.is_relative_to(self.path / "models")
        if is_held or file.signed or not (adaptation and file.manifest.config.is_calibrated):
            return self.read_verified(path)
        verify(adaptation.parent, self.trust.signer, path)
        return file

    def verify_signer(self, path: Path, expected: tuple[str, int], digest: str = "") -> str:
        """The checks of `verified`, in flat memory. It returns the key that signed.

        If `digest` is not empty, the model must have that digest.
        """
        manifest, signed = scan_model_file(path)
        signer = self._check(path, manifest, signed, expected)
        if digest and manifest.digest != digest:
            raise DigestMismatchError(
                f"{path} has digest {manifest.digest:.12}, and the vendor announced {digest:.12}",
                "Pull it again, or tell the vendor",
            )
        return signer

    def _check(
        self, path: Path, found: Manifest, signed: Signed | None, expected: tuple[str, int] | None
    ) -> str:
        held = expected and path == self.model_path(*expected)
        signer = verify(signed, self.trust.signer, path, self.trust.retired if held else ())
        if expected and (found.name, found.version) != expected:
            raise TrustError(
                "The model offered as {}@{} ".format(*expected)
                + f"is signed as {found.name}@{found.version}",
                "Pull it again, or tell the vendor",
            )
        return signer


def is_carried(model: StrPath) -> bool:
    """Whether `--model` names a file, and not a model at the vendor."""
    path = Path(model)
    return path.suffix == ".safetensors" or path.name != os.fspath(model) or path.is_file()
