"""A recording as its readers give it: streams of channels, each on a clock of its own."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from .channels import pick_channels
from .hypnograms import Hypnogram, Span, annotate_segments
from .job import Job
from .synchronization import synchronize_streams
from .titles import Channel
from .windowing import Part, Segment, cut_segment


class Stream(NamedTuple):
    channels: Sequence[Channel]
    load: Callable[[Sequence[int]], list[Segment]]  # takes indices into `channels`


class Recording(NamedTuple):
    origin: str
    streams: Sequence[Stream]
    spans: Sequence[Span] = ()  # labels, in seconds from the start
    time_of_day: float | None = None  # of the start, in seconds
    subject: str | None = None


def cut_recording(recording: Recording, job: Job, hypnogram: Hypnogram | None) -> Iterator[Part]:
    """Pick the expected channels, put them on one clock, and cut them into windows."""
    origin, streams = recording.origin, recording.streams
    positions = [(n, i) for n, stream in enumerate(streams) for i in range(len(stream.channels))]
    picks = pick_channels([c for stream in streams for c in stream.channels], job, origin)
    picked = [positions[each.column] for each in picks]
    ordered = sorted(picked)
    loaded = [
        streams[number].load([index for n, index in ordered if n == number])
        for number in sorted({number for number, _ in picked})
    ]
    segments = synchronize_streams(loaded, job, origin) if len(loaded) > 1 else loaded[0]
    spans = recording.spans
    if hypnogram:
        duration = max(segment.start + segment.get_duration() for segment in segments)
        spans = hypnogram(segments[0].rates[0] and duration, recording.time_of_day)
    order = list(map(ordered.index, picked))
    for segment in annotate_segments(segments, spans):
        segment = replace(
            segment,
            signals=[segment.signals[index] for index in order],
            rates=[segment.rates[index] for index in order],
            group=segment.group or recording.subject,
        )
        yield cut_segment(segment, [each.factor for each in picks], job, origin)
