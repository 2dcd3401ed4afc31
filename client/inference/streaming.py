"""Predictions for samples as they arrive."""

import logging
from collections.abc import Iterable, Iterator
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from ...common.data.readers import Reading
from ...common.data.readers.arrays import as_array
from ...common.data.readers.assumptions import add_assumption_notes
from ...common.data.readers.channels import pick_channels
from ...common.data.readers.job import Job
from ...common.data.readers.live.sample_stream import ORIGIN, SampleStream
from ...common.data.readers.titles import Channel, parse_title
from ...common.data.windows import Windows
from ...common.device import Device
from ...common.errors import InputError
from ...common.model import Model
from ...common.serialization.files import StrPath
from .input_validation import check_scales
from .predictions import Predictions

_MAX_DEVIATIONS = 2**13  # from the vendor's mean; a value beyond is a logger's sentinel
_SCALE_WINDOWS = 16  # on which the scale is checked
_log = logging.getLogger(__name__)


class PredictionStream:
    """Takes samples in chunks of any size, and predicts each window as soon as it ends.

    The keywords are reading options, such as `rate`, `stride` and `channels`.
    """

    def __init__(
        self, model: Model | StrPath, *, device: Device = "auto", **reading: Unpack[Reading]
    ) -> None:
        self.model, self._device = Model.load(model), device
        self._job = job = Job(reading, self.model.config, labelled=False)
        job.files[None] = job.file
        self._samples = SampleStream(job)
        self._has_times: bool | None = None
        self._layout: tuple[list[Channel], list[int]] | None = None
        self._logged_notes: set[str] = set()
        self._first_windows: list[np.ndarray] | None = []
        scaling = self.model.get_shared_network().standardization
        self._limits = (scaling.mean.abs() + _MAX_DEVIATIONS * scaling.std).numpy()

    def push(self, samples: ArrayLike, times: ArrayLike | None = None) -> Predictions:
        """Return the predictions for the windows that `samples` completes, which may be none.

        `samples` is (steps, channels), or a data frame. `times` are in seconds.
        """
        values = self._select_channels(samples)
        seconds = None if times is None else np.atleast_1d(np.asarray(times))
        if seconds is not None and (
            seconds.shape != (len(values),) or seconds.dtype.kind not in "fiu"
        ):
            raise InputError(f"`times` must be {len(values)} numbers", "Give seconds for each step")
        if self._has_times not in (None, seconds is not None):
            raise InputError("Only some chunks have `times`", "Give them for all chunks, or none")
        if seconds is not None and len(seconds) and self._has_times is None:
            self._samples.timestamp = float(seconds[0]) if 0.9e9 < seconds[0] < 4.2e9 else None
        self._has_times = seconds is not None if len(values) else self._has_times
        return self._push_rows(values, None if seconds is None else seconds.astype(float))

    def close(self) -> Predictions:
        """End the recording, and return the windows that a filter was still holding back."""
        return self._predict_windows(self._samples.close(), is_final=True)

    def read_text(self, chunks: Iterable[bytes]) -> Iterator[Predictions]:
        """Yield predictions for CSV text, such as that of a pipe, and then `close`."""
        from ...common.data.readers.live.text_stream import read_rows

        for rows in read_rows(chunks, self._samples):
            yield self._push_rows(*rows)
        yield self.close()

    def _select_channels(self, samples: Any) -> np.ndarray:
        titles = [str(title) for title in getattr(samples, "columns", ())]
        array = as_array(samples, ORIGIN)
        if array.ndim == 1:  # one step, or the steps of one channel
            array = array[:, None] if len(self._limits) == 1 and not titles else array[None]
        if array.ndim != 2:
            raise InputError(f"`samples` has shape {array.shape}", "Give (steps, channels)")
        channels = [parse_title(title) for title in titles] or [Channel()] * array.shape[1]
        if self._layout is None:
            picks = pick_channels(channels, self._job, ORIGIN)
            self._layout = channels, [each.column for each in picks]
            self._samples.factors = [each.factor for each in picks]
        if channels != self._layout[0]:
            raise InputError(
                "The chunk has other channels than the first", "Give (steps, channels)"
            )
        try:
            return array[:, self._layout[1]].astype(np.float32)
        except ValueError, TypeError:
            raise InputError(
                "`samples` holds values that are no numbers", "Use NaN for none"
            ) from None

    def _push_rows(
        self, values: np.ndarray, times: np.ndarray | None, keys: np.ndarray | None = None
    ) -> Predictions:
        if (is_sentinel := np.abs(values) > self._limits / self._samples.factors).any():
            self._job.note("Values far beyond the range of the vendor's data count as missing")
            values = np.where(is_sentinel, np.float32("nan"), values)
        return self._predict_windows(self._samples.push(values, times, keys), is_final=False)

    def _predict_windows(self, windows: Windows, is_final: bool) -> Predictions:
        if self._first_windows is not None and (len(windows) or is_final):
            add_assumption_notes(self._job)
            self._first_windows += list(windows.samples[:_SCALE_WINDOWS])
            if self._first_windows and (is_final or len(self._first_windows) >= _SCALE_WINDOWS):
                check_scales(Windows(np.array(self._first_windows)), self.model)
                self._first_windows = None
        notes = (*self._job.file.notes, *(windows.notes if is_final else windows.report.notes))
        for note in (note for note in notes if note not in self._logged_notes):
            self._logged_notes.add(note)
            _log.warning("%s.", note)
        return Predictions.compute(self.model, windows, self._device)
