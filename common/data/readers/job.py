"""One reading: what the user and the model ask for, and what has been settled and seen so far."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from ...config.model_config import InputSpec, ModelConfig, make_channel_names
from ...config.schema import MAX_CHANNELS, MAX_LENGTH
from ...errors import InputError
from .options import Reading, validate_options
from .selection import get_selection
from .titles import parse_title

MAX_BYTES = 8 * 2**30


def check_size(size: float, what: object) -> None:
    if size > MAX_BYTES:
        raise InputError(
            f"{what} would take {size / 2**30:,.1f} GiB, over the limit of {MAX_BYTES >> 30} GiB",
            "Give less data at a time",
        )


def check_channels(count: int, what: object) -> None:
    if count > MAX_CHANNELS:
        raise InputError(
            f"{what} has {count:,} channels, over the limit of {MAX_CHANNELS:,}",
            "Choose some with --channels; or pass --rows windows if each row is a window",
        )


@dataclass
class FileState:
    """What the readers recorded about one file or in-memory object."""

    directory: str | None = None  # the name that is its class if it has no labels
    notes: dict[str, None] = field(default_factory=dict)  # an ordered set
    units: tuple[str, ...] = ()  # of the channels that were taken; empty where unstated
    lacks_rate: bool = False
    fields: Mapping[str, str] = field(default_factory=dict)  # from a pattern or a listing
    rate: float | None = None  # from those fields
    sensor: str = ""  # in a joined session, the prefix of the current file's channel names
    clock_span: tuple[float, float] | None = None  # its first and last time, on its own clock

    def add_note(self, text: str) -> None:
        self.notes[text] = None


class Job:
    """Whatever no model fixes, the first file does, and later files are brought to match."""

    def __init__(self, options: Reading, config: ModelConfig | None, labelled: bool) -> None:
        self.options = validate_options(options)
        self.used_options: set[str] = set()  # a reader adds each option that it obeys
        self.labelled = labelled
        self.for_model = config is not None
        self.input_spec = config.input_spec if config else InputSpec()
        self.shape = config.window_shape if config else None
        self.count = self.shape[0] if self.shape else None
        self.names = config.channels if config else None
        if self.names == make_channel_names(self.count or 0):
            self.names = None
        self.selection = get_selection(self.input_spec, self.count or 0)
        self.units = self.input_spec.units
        if self.names and any(name.endswith((")", "]")) for name in self.names):
            # A model may have a unit in a channel's name, if its release did not know that unit.
            titles = [parse_title(name) for name in self.names]
            units = zip(titles, self.units or [""] * len(titles), strict=True)
            if len({title.name for title in titles}) == len(titles):
                self.names = tuple(title.name or "" for title in titles)
                self.units = tuple(unit or title.unit or "" for title, unit in units)
        self.label_map = dict(self.input_spec.label_map) | dict(self.options.get("label_map") or {})
        self.merged_labels: dict[str, str] = {}
        self.column_roles: dict[str, str] = {}  # by title, as in the first table that has it
        self.given_rate = options.get("rate")
        self.rate = (config.sample_rate if config else None) or self.given_rate
        self.stride = self.input_spec.stride
        self.columns = {"label": self.input_spec.label, "time": self.input_spec.time}
        self.columns["group"] = self.input_spec.group
        self.tally: Counter[str] = Counter()
        self.notes: list[str] = []  # about the data as a whole
        self.file = FileState()
        self.files: dict[str | None, FileState] = {}  # by path; None for data in memory
        self.picture_paths: list[Path] = []
        self.classes = config.classes if config else ()
        self.label_candidates: list[str] = []  # unread arrays or files that may hold labels
        # For each unread text column, the directories in which each of its values occurs.
        self.directories_by_text: dict[str, dict[str, set[str]]] = defaultdict(dict)

    @property
    def is_table(self) -> bool:
        """Whether each row is one example, and each column a feature."""
        if self.options.get("rows") == "steps":
            return False
        return self.shape[1:] == (1,) if self.shape else str(self.options.get("window")) == "1"

    def get_window_length(self, rate: float | None = None) -> int | None:
        """Return None where it is unset, or depends on a sample rate that is not yet known."""
        if self.shape:
            return self.shape[-1]
        rate = self.rate or rate
        is_known = rate or str(self.options.get("window")).isdecimal()
        return self.steps("window", rate) if is_known else None

    def list_expected_names(self) -> list[str]:
        """Return the channels that a file must have, if they have names."""
        names = self.options.get("channels") or self.names or ()
        return [str(name) for name in names]

    def list_requested_indices(self, names: Iterable[str | None]) -> list[int]:
        """Return --channels as indices, or nothing if it holds names, such as one of `names`."""
        requested, known = [str(each) for each in self.options.get("channels") or ()], set(names)
        is_numeric = all(each.isdecimal() and each not in known for each in requested)
        return [int(each) for each in requested if is_numeric]

    def list_channel_names(self) -> list[str]:
        """Return each name under which a channel may be expected."""
        pairs = (self.options.get("channel_map") or {}).items()
        mapped = (name for pair in pairs for name in pair)
        return [*self.list_expected_names(), *(self.names or ()), *mapped]

    def note(self, text: str) -> None:
        """Record an assumption about the file that is being read."""
        self.file.add_note(text)

    def reserve(self, values: int) -> None:
        """Count float32 values that are about to be made."""
        self.tally["bytes"] += 4 * values
        check_size(self.tally["bytes"], "The windows")

    def steps(self, option: Literal["window", "stride"], rate: float | None) -> int | None:
        """An option such as `128` or `2.56s`, in steps."""
        if (given := self.options.get(option)) is None:
            return None
        self.used_options.add(option)
        match = re.fullmatch(r"(\d{1,9})|(\d{0,9}\.?\d+) ?(ms|s|min)", str(given).strip())
        steps = int(match[1] or 0) if match else 0
        if match and match[3]:
            if not rate:
                raise InputError(
                    f"--{option} {given} is a time, and the data states no sample rate",
                    "Pass --rate, or give a number of steps",
                )
            steps = round(float(match[2]) * {"ms": 1e-3, "s": 1, "min": 60}[match[3]] * rate)
        if not 1 <= steps <= MAX_LENGTH:
            raise InputError(
                f"--{option} {given} is not 1 to {MAX_LENGTH:,} steps",
                "Write steps or seconds, as in 128 or 2.56s",
            )
        return steps
