"""WAV and FLAC, through libsndfile. Whole numbers are scaled to the range from -1 to 1."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import soundfile

from .job import Job, check_size
from .streams import Recording, Stream
from .titles import Channel
from .windowing import Segment


def read(path: Path, job: Job) -> Iterator[Recording]:
    with path.open("rb") as raw, soundfile.SoundFile(raw) as file:
        check_size(4 * file.frames * file.channels, path)
        samples, rate = file.read(dtype="float32", always_2d=True).T, float(file.samplerate)

    def load_segments(indices: Sequence[int]) -> list[Segment]:
        return [Segment([samples[index] for index in indices], [rate] * len(indices))]

    yield Recording(str(path), [Stream([Channel()] * len(samples), load_segments)])
