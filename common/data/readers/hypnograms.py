"""Labels that cover spans of time, and which annotations are sleep stages."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .windowing import Annotations, Segment


class Span(NamedTuple):
    start: float  # in seconds from the start of the recording
    end: float  # equal to `start` for an instant
    text: str


# Takes a recording's duration and its start as a time of day, in seconds, where they are known.
type Hypnogram = Callable[[float | None, float | None], Sequence[Span]]

EPOCH = 30.0  # seconds

_PREFIX = r"(sleep[\W_]*)?(stage[\W_]*)?"
_STAGE = re.compile(
    r"sleep[\W_]*stage(?!s?$).+|stage[\W_]*\d|(light|deep)([\W_]*sleep)?"
    rf"|{_PREFIX}(w|wk|a?wake|r|rem|nrem|sws|n(rem)?[\W_]*[1-4]|s[0-4])",
    re.I,
)
_CERTAIN_STAGE = re.compile(r"sleep.*|stage.*|a?wake|n?rem.*|n[1-4]", re.I)
_UNSCORED = re.compile(rf"{_PREFIX}(\?|movement( time)?|mt|unscored|not scored|unknown)", re.I)


def is_stage(text: str) -> bool:
    return bool(_STAGE.fullmatch(text) or _UNSCORED.fullmatch(text))


def remove_unscored(spans: Sequence[Span]) -> list[Span]:
    return [span for span in spans if span.text and not _UNSCORED.fullmatch(span.text)]


def select_labels(annotations: Sequence[Span]) -> list[Span]:
    """Sleep stages overrule other events. Without stages, the annotations that last are labels."""
    lasting = [each for each in annotations if each.end > each.start]
    stages = sorted(each for each in annotations if is_stage(each.text))
    if not _are_stages(stages, len(lasting)):
        return [each for each in lasting if each.text.casefold() != "movement time"]
    # A stage under an unknown name shows by filling whole epochs that no other stage covers.
    starts = np.array([each.start for each in stages])
    for each in (each for each in lasting if not is_stage(each.text)):
        before = stages[max(0, int(np.searchsorted(starts, each.end - 1e-3)) - 1)]
        is_free = before.start >= each.end - 1e-3 or before.start < before.end <= each.start + 1e-3
        if is_free and _is_on_grid(each.start - starts[0]) and _is_on_grid(each.end - each.start):
            stages.append(each)
    if all(each.end == each.start for each in stages):  # `W` and `R` may stand beside digits
        digits = [each for each in annotations if each.text in ("1", "2", "3", "4")]
        stages += [d for d in digits if _is_on_grid(d.start - starts[0]) and d.start not in starts]
    stages.sort()
    ends = [*(each.start for each in stages[1:]), math.inf]
    pairs = zip(stages, ends, strict=True)
    return remove_unscored([s if s.end > s.start else s._replace(end=end) for s, end in pairs])


def _is_on_grid(seconds: float) -> bool:
    return abs(math.remainder(seconds, EPOCH)) < 1e-2


def _are_stages(stages: Sequence[Span], lasting_count: int) -> bool:
    """`R`, `W` and `S1` also name sides, words and stimuli, but not on a grid of epochs."""
    names = {each.text.casefold() for each in stages}
    if any(map(_CERTAIN_STAGE.fullmatch, names)):
        return len(names) > 1 or 2 * len(stages) > lasting_count
    offsets = [each.start - stages[0].start for each in stages]
    return len(names) > 1 and all(_is_on_grid(each) or _is_on_grid(1.5 * each) for each in offsets)


def annotate_segments(segments: Sequence[Segment], spans: Sequence[Span]) -> Iterator[Segment]:
    indices = {text: index for index, text in enumerate(dict.fromkeys(s.text for s in spans))}
    for segment in segments:
        if spans:
            count = len(segment.signals[0])
            times = np.array([span[:2] for span in spans]) - segment.start
            bounds = np.rint(times * count / segment.get_duration()).clip(0, count).astype(int)
            codes = np.full(count, -1, np.int32)
            for index in map(int, np.flatnonzero(bounds[:, 1] > bounds[:, 0])):
                codes[slice(*bounds[index])] = indices[spans[index].text]
            segment = replace(segment, annotations=Annotations(codes, list(indices)))
        yield segment
