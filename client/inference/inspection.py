"""What is in a model file or a data file."""

import os
from pathlib import Path
from typing import Any, Unpack

from ...common.data.readers import (
    Data,
    NoLabelsError,
    Reading,
    is_data,
    read_labelled,
    read_windows,
)
from ...common.data.readers.windowing import NoWindowError
from ...common.errors import InputError
from ...common.serialization.files import StrPath
from ...common.serialization.model_file import ModelFile
from ...protocol.signing import verify
from ..home import Home

_UNSUPPORTED_DATA = ".zip", ".tar", ".gz", ".xlsx", ".xls", ".ods", ".json", ".h5", ".hdf5"


def inspect(
    path: Data, *, home: StrPath | None = None, **reading: Unpack[Reading]
) -> dict[str, Any]:
    """Describe a model or data. With a client's `home`, a model's signature is checked too."""
    if isinstance(path, str | os.PathLike) and not is_data(Path(path)):
        if given := [name for name, value in reading.items() if value is not None]:
            option = f"--{given[0].replace('_', '-')}"
            raise InputError(f"{option} is for data, and {path} is no data file", "Leave it out")
        if Path(path).suffix.lower() in _UNSUPPORTED_DATA:
            raise InputError(
                f"{path} is not a known kind of data file", "Unpack it, or save it as CSV"
            )
        return _describe_model(path, home)
    if home is not None:
        raise InputError("--home checks a model's signature, and this is data", "Leave it out")
    try:
        return _describe_data(path, reading)
    except NoWindowError:  # a recording, which is then described step by step
        if reading.get("stride") is not None:
            raise
        facts = _describe_data(path, reading | {"window": 1, "stride": 1, "rows": "steps"})
    steps = facts.pop("windows")
    del facts["window_length"], facts["dropped_windows"]
    seconds = facts["sample_rate"] and steps / facts["sample_rate"]
    return {"kind": "", "steps": steps, "seconds": seconds} | facts | {"kind": "recording"}


def _describe_model(path: StrPath, home: StrPath | None) -> dict[str, Any]:
    file = ModelFile.read(path)
    manifest, adaptation = file.manifest, file.manifest.adaptation
    checked = "digest only" + ("; pass --home to check the signature" if file.signed else "")
    if home is not None:
        signed = adaptation.parent if adaptation else file.signed
        trust = Home.open(home).trust
        retired = verify(signed, trust.signer, path, trust.retired) in trust.retired
        checked = "digest, and its parent's signature" if adaptation else "digest and signature"
        checked += ", by a key that the vendor has since replaced" * retired
    parts, statistics = file.count_values()
    covered = "the vendor's data alone" + ", not the client's data" * bool(adaptation)
    whose = "source_or_client" if adaptation else "source"
    return {
        "kind": "model",
        "name": manifest.name,
        "version": manifest.version,
        "format": manifest.format,
        "signed": file.signed is not None,
        "checked": checked,
        "adapted_with": adaptation.method if adaptation else None,
        "privacy": manifest.privacy and manifest.privacy.model_dump() | {"covers": covered},
        "withdrawn": None if home is None else Home.open(home).is_withdrawn(manifest),
        **manifest.config.summarize(),
        "intake": manifest.config.input_spec.model_dump(exclude_defaults=True),
        "generator": manifest.config.generator is not None,
        "weights": parts,
        f"statistics_of_{whose}_data": statistics,
        "digest": manifest.digest,
    }


def _describe_data(path: Data, reading: Reading) -> dict[str, Any]:
    try:
        labelled = read_labelled(path, **reading)
        windows = labelled.windows
        classes = dict(zip(labelled.classes, labelled.count_classes().tolist(), strict=True))
    except NoLabelsError:
        if reading.get("label_map"):
            raise
        windows, classes = read_windows(path, **reading), None
    channels, *size = windows.window_shape
    return {
        "kind": "data",
        "windows": len(windows),
        "channels": channels,
        "channel_names": windows.channels,
        "units": windows.input_spec.units or None,
        **({"window_length": size[0]} if len(size) == 1 else {"image_size": size}),
        "sample_rate": windows.rate,
        "groups": len(set(windows.metadata.subject) - {None}),
        "classes": classes,
        **({"columns": roles} if (roles := windows.report.column_roles) else {}),
        **windows.summarize_reading(),
    }
