"""All that a client asks of its vendor. No connection outlives the call that opened it."""

import logging
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import grpc
from cryptography import x509

from ...common.config.schema import split_reference
from ...common.errors import InputError, LinkError, NewerFormatError, TrustError
from ...common.serialization.files import (
    StrPath,
    copy_atomically,
    create_private_directory,
    lock_directory,
    remove_stale_files,
    rename_durably,
)
from ...common.serialization.model_file import MAX_BYTES
from ...common.serialization.outputs import OutputKind, validate_output_file
from ...protocol import transfer
from ...protocol import vendor_pb2 as pb
from ...protocol.identity import name_of, needs_renewal, to_point
from ...protocol.invitation import Invitation
from ...protocol.vendor_pb2_grpc import VendorStub
from ...protocol.withdrawals import decode_withdrawals
from ..home import DigestMismatchError, Home
from .grpc_channel import open_channel

_CALL_SECONDS = 10
_STREAM_SECONDS = 60  # a slow download carries on in a new call
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class JoinResult:
    client: str
    address: str
    enrolled: bool


@dataclass(frozen=True)
class PullResult:
    name: str
    version: int
    path: Path


def join(invitation: StrPath, *, home: StrPath, offline: bool = False) -> JoinResult:
    """Pin the vendor's trust and, unless `offline`, have a key of this home's own certified."""
    invited = Invitation.read(invitation)
    Path(home).mkdir(mode=0o700, parents=True, exist_ok=True)
    with lock_directory(Path(home)):
        joining = Home.joining(home, invited.trust)
        if not offline:
            with open_channel(joining, invited.identity) as vendor:
                try:
                    _enrol(vendor, joining)
                except grpc.RpcError as error:
                    if error.code() != grpc.StatusCode.FAILED_PRECONDITION:
                        raise
                    joining.forget_identity()  # its key was revoked
                    _enrol(vendor, joining)
        joining.pin()
    return JoinResult(name_of(invited.identity.certificate), invited.trust.address, not offline)


def pull(model: str, *, home: StrPath, out: StrPath | None = None) -> PullResult:
    """Bring the newest `NAME`, or `NAME@VERSION`, into the home; with `out`, copy it there too."""
    name, asked = split_reference(model)
    copy = validate_output_file(out, OutputKind.MODEL) if out else None
    with lock_directory(Home.open(home).path):
        opened = Home.open(home)  # as the last holder of the lock left it
        identity = opened.identity()
        remove_stale_files(opened.path)
        with open_channel(opened, identity) as vendor:
            if needs_renewal(identity.certificate):
                _enrol(vendor, opened)
            offer = _describe_model(vendor, opened, name, asked)
            # Withdrawn versions count too, or a withdrawal would permit a rollback.
            version, seen = asked or int(offer.version), max(opened.versions(name), default=0)
            if version < seen and not asked:
                raise TrustError(
                    f"The vendor offers {name}@{version}, which is older than {name}@{seen}",
                    f"Tell the vendor. To go back on purpose, ask for {name}@{version}",
                )
            opened.write_withdrawals(name, _index_by_version(offer.withdrawn))
            if not _has_model(opened, name, version, offer.digest):
                _download(vendor, opened, name, version, offer)
        opened.record_contact()
    path = opened.model_path(name, version)
    if copy:
        copy_atomically(path, copy)
    return PullResult(name, version, copy or path)


def _describe_model(
    vendor: VendorStub, home: Home, name: str, version: int | None
) -> pb.DescribeReply:
    """Request a version's description. If it was withdrawn, record that before raising."""
    request = pb.DescribeRequest(name=name, version=version)
    try:
        return transfer.call_with_retries(lambda: vendor.Describe(request, timeout=_CALL_SECONDS))
    except grpc.RpcError as error:
        if withdrawn := _index_by_version(decode_withdrawals(error)):  # the list may be truncated
            home.write_withdrawals(name, home.read_withdrawals(name) | withdrawn)
        raise


def _index_by_version(withdrawn: Iterable[pb.WithdrawnVersion]) -> dict[int, str]:
    return {each.version: each.digest for each in withdrawn}


def _has_model(home: Home, name: str, version: int, digest: str) -> bool:
    try:
        home.verify_signer(home.model_path(name, version), (name, version), digest)
    except DigestMismatchError:
        _log.warning("The vendor now serves other weights as %s@%d; replacing them.", name, version)
        return False
    except InputError:
        return False
    return True


def _download(
    vendor: VendorStub, home: Home, name: str, version: int, offer: pb.DescribeReply
) -> None:
    """What has arrived outlasts the process, so that the next pull carries on from there."""
    if offer.size > MAX_BYTES:
        raise LinkError(f"{name}@{version} is over the 1 GiB limit for a model", "Tell the vendor")

    def chunks_from(offset: int) -> Iterator[pb.Chunk]:
        request = pb.DownloadRequest(name=name, version=version, offset=offset)
        return vendor.Download(request, timeout=_STREAM_SECONDS)

    path = home.model_path(name, version)
    part = path.with_suffix(".part")
    create_private_directory(path.parent)
    for stale in set(path.parent.glob("*.part")) - {part}:
        stale.unlink()
    resumed = part.exists()
    try:
        with open(str(part), "ab", opener=partial(os.open, mode=0o600)) as file:
            transfer.receive(chunks_from, offer.size, file)
            file.flush()
            os.fsync(file.fileno())
        signer = home.verify_signer(part, (name, version), offer.digest)
    except (InputError, LinkError) as error:
        part.unlink()
        cause = error.cause.replace(str(part), f"{name}@{version}")
        if isinstance(error, NewerFormatError):
            raise NewerFormatError(cause) from error
        if resumed:  # what was kept may have rotted, or been signed anew since
            return _download(vendor, home, name, version, offer)
        raise TrustError(cause, "Nothing was kept. Tell the vendor") from error
    if signer != home.trust.signer:
        replace(home, trust=home.trust.with_signer(signer)).pin()
    return rename_durably(part, path)


def _enrol(vendor: VendorStub, home: Home) -> None:
    request = pb.EnrolRequest(public_key=to_point(home.key().public_key()))
    reply = transfer.call_with_retries(lambda: vendor.Enrol(request, timeout=_CALL_SECONDS))
    home.keep_certificate(x509.load_pem_x509_certificate(reply.certificate))
