"""What the title of a column or variable says: its name, its unit and its likely role."""

import re
from typing import NamedTuple

from .units import measure_unit

# The titles that are taken for each role where none is named, the likeliest first.
ROLES = {
    "time": "timestamp time datetime t seconds secondselapsed elapsed elapsedtime sampletime "
    "unixtime epoch date",
    "label": "label labels class activity stage target fault annotation category gesture "
    "sleepstage classlabel activitylabel",
    "group": "subject subjects user participant patient person machine group groups",
}
# Words that suggest a role. The column's values must agree.
_HINTS = {
    "time": r"\w*(time|stamp|zeit)\w*|t|ts|secs?|\w*seconds?|[mun]s|millis|micros|nanos|clock|utc"
    r"|elapsed|epoch|date|temps|tiempo",
    "counter": r"frame|packet|block|count|counter|seq|sequence|index|idx|sample|ticks?|row|unnamed",
    "identifier": r"id|trial|run|session|series|recording|record|rep|repetition|take|segment|batch"
    r"|case|experiment|epoch|file|no|nr|num|number",
    "measurement": r"temp|temperature?|hr|heart|heartrate|pulse|bpm|rr|spo|rpm|speed|light|lux"
    r"|pressure|humidity|altitude|angle|force|displacement|eda|gsr",
    "marker": r"markers?|events?|triggers?|flags?",
    "sensor": r"sensor|channel|stream|modality|axis|variable",
    "source": r"type|source|signal|device|name|tag|location|position|placement|id|imu|node",
}
_RATE = r"(fs|sr|sfreq|srate|rate|(sample|sampling)(rate|frequency|freq))(hz)?"


class Channel(NamedTuple):
    name: str | None = None
    unit: str | None = None


def parse_title(title: str) -> Channel:
    """Split `acc_x (g)` into a name and a unit. Brackets around anything else stay in the name."""
    text = title.strip().translate(str.maketrans("（）", "()"))
    match = re.fullmatch(r"(.+?)\s*[(\[]((?:[^()\[\]]|\([^()]*\))+)[)\]]", text[:999])
    return Channel(*match.groups()) if match and measure_unit(match[2]) else Channel(title.strip())


def normalize_name(name: str) -> str:
    """Remove case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


def split_words(name: str | None) -> list[str]:
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name or "").casefold())


def get_title_role(name: str) -> str | None:
    """Return the key of ROLES that the title alone decides."""
    whole = normalize_name(name)
    stem = re.sub(r"(?<=.)(id|seconds|s|sec|ms|us|ns|millis|utc)$", "", whole)
    return next((role for role, words in ROLES.items() if {whole, stem} & {*words.split()}), None)


def has_hint(name: str | None, hint: str) -> bool:
    return any(re.fullmatch(_HINTS[hint], word) for word in split_words(name))


def is_numbered_title(name: str | None) -> bool:
    """A title such as `sensor_1` or `NO2` names one of several channels."""
    return (name or "")[-1:].isdigit()


def is_identifier_title(name: str | None) -> bool:
    is_device = split_words(name)[-1:] in (["sensor"], ["device"])
    return (is_device or has_hint(name, "identifier")) and not is_numbered_title(name)


def is_time_title(channel: Channel) -> bool:
    """`T1` and `T_core` name electrodes and temperatures."""
    if "time" in measure_unit(channel.unit):
        return True
    return has_hint(re.sub(r"^T(?=[\W_\d])", "", channel.name or ""), "time")


def is_label_like(name: str) -> bool:
    """Whether an array called `name` probably holds labels."""
    return get_title_role(name) == "label" or bool(re.search(r"(?i)^y(_|$)|label|^classes$", name))


def is_rate_title(name: str) -> bool:
    return bool(re.fullmatch(_RATE, normalize_name(name)))
