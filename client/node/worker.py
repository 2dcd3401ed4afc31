"""The half of a node that opens data. It has no connection, and changes no data file."""

import logging
import time
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Literal

import numpy as np

from ...common.adaptation.adapter import AUTO_CAPACITY, Adapter
from ...common.data.readers import iterate_data_files, read_windows
from ...common.data.windows import Windows
from ...common.errors import InputError, SourcefreeError, explain_system_error
from ...common.model import Model
from ...common.nn.ood import OK
from ...common.training.checkpoints import open_checkpoints
from ..adaptation.class_shares import describe_share_change
from ..home import Home
from ..inference.api import predict_windows
from ..inference.input_validation import find_mismatched_files
from ..inference.predictions import format_predictions
from .drift_tracker import DriftTracker, FollowedFile
from .history import HISTORY_FILES, History, combine_samples, update_history
from .job import Job
from .ledger import FileRecord, Ledger, get_stamp
from .output_store import (
    OutputStore,
    get_rejection_name,
    get_result_name,
    get_verdict_name,
    hash_file,
)
from .verdicts import format_verdict

_MAX_CRASHES = 3  # while a file is being processed; after that it is rejected
_UNKNOWN_OPTIONS = "unknown"  # the terms of a result from a format 1 ledger
_RETRY_SECONDS = 600  # after a transient failure
_log = logging.getLogger(__name__)


class Worker:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.ledger = Ledger(job.out / "ledger.sqlite")
        self.store = OutputStore(job.out, self.ledger)
        self._options = ascii(sorted(item for item in job.reading.items() if item[1] is not None))
        self._stamps: dict[str, tuple[str, float]] = {}  # each file's stamp, and its first sighting
        self._is_in_scale: dict[str, tuple[str, bool]] = {}  # with the file's stamp
        self._history: History = {}
        self._tracker: DriftTracker | None = None
        self._parent: Model | None = None
        self._parent_key: object = None
        self._is_adapted = False  # from the current parent
        self._recover_records()

    @property
    def parent(self) -> Model:
        assert self._parent
        return self._parent

    @property
    def label(self) -> str:
        return f"{self.parent.manifest.name}@{self.parent.manifest.version}"

    def process_files(self) -> list[str]:
        """Process the files that have stopped changing, and return those that are still due."""
        ready = self._scan_data()
        if not self._load_parent():
            return list(self._stamps)
        due = [name for name in ready if self._is_due(name) and not self._reuse_result(name)]
        if due or not self._is_adapted:
            self.store.prune(self.job.keep_mb)
            for name in [name for name in due if self._count_crashes(name) >= _MAX_CRASHES - 1]:
                self._predict_file(name, None, self.parent)  # alone, to isolate the cause
            pool = self._read_pool(ready, True) or self._read_pool(ready, False)
            samples = self._add_history(pool, ready) if pool else []
            followed = self._follow_drift() if pool else {}
            adapt_model = cache(lambda: self._adapt_model(samples) if pool else self.parent)
            if not followed:
                adapt_model()
            for count, name in enumerate(reversed(due), 1):
                own, forecast = followed.get(name, (None, None))
                model = self._store_model(own) if own else adapt_model()
                self._predict_file(name, pool.get(name), model, forecast)
                if count % 100 == 0:
                    self.store.prune(self.job.keep_mb)
            self._is_adapted = True
            self.store.prune(self.job.keep_mb)
        return [name for name in self._stamps if self._is_due(name)]

    def _recover_records(self) -> None:
        crashed = self.job.crash_marker.exists()
        for name, record in list(self.ledger.files.items()):
            if record.state == "begun":
                _log.info("%r was left unfinished, and starts again", name)
                crash_count = record.crash_count + crashed
                self.ledger.put_file(name, FileRecord(record.stamp, "pending", "", crash_count))
            elif record.state == "done" and not record.terms:
                self.store.register(get_result_name(name), self._options)
                # The options of that run are unknown, so `_reuse_result` checks the result.
                terms = self._options if self._options == "[]" else _UNKNOWN_OPTIONS
                self.ledger.put_file(name, record._replace(terms=terms))
            elif record.state in ("rejected", "unread"):
                self.store.register(get_rejection_name(name))
        self.job.crash_marker.touch(0o600)

    def _scan_data(self) -> list[str]:
        """Return the files that have stopped changing, newest first."""
        now, stamps = time.monotonic(), {}
        for path in iterate_data_files(self.job.data):
            with suppress(OSError):
                name, stamp = str(path.relative_to(self.job.data)), get_stamp(path)
                known = self._stamps.get(name)
                stamps[name] = known if known and known[0] == stamp else (stamp, now)
        self._stamps = stamps
        self._is_in_scale = {k: v for k, v in self._is_in_scale.items() if k in stamps}
        if stamps:  # an empty directory may be a share that is not mounted
            self.ledger.retain_files(stamps.keys())
        ready = [name for name, (_, since) in stamps.items() if now - since >= self.job.settle]
        return sorted(ready, key=lambda name: (stamps[name][0], name), reverse=True)

    def _load_parent(self) -> bool:
        home = Home.open(self.job.home)
        if (path := home.find(self.job.model)) is None:
            return False
        if (key := (path, path.exists() and get_stamp(path))) != self._parent_key:
            self._parent, self._parent_key = Model.load(home.read_for_node(path)), key
            self._is_in_scale, self._history, self._is_adapted = {}, {}, False
            self._tracker = None
        return True

    def _is_due(self, name: str) -> bool:
        record = self.ledger.files.get(name)
        if not record or record.stamp != self._stamps[name][0]:
            return True
        return record.terms != self._get_terms(name, record.state)

    def _get_terms(self, name: str, state: str) -> str | None:
        """Return the conditions that a final `state` depends on, and None for any other state."""
        match state:
            case "done":
                return self._options
            case "rejected":  # a new owner or mode changes the ctime
                path = self.job.data / name
                return ascii([self.label, self._options, path.exists() and path.stat().st_ctime_ns])
            case "unread":
                return str(int(time.time() // _RETRY_SECONDS))
        return None

    def _set_state(self, name: str, state: Literal["done", "rejected", "unread"]) -> None:
        terms = self._get_terms(name, state) or ""
        self.ledger.put_file(name, FileRecord(self._stamps[name][0], state, terms))

    def _count_crashes(self, name: str) -> int:
        record = self.ledger.files.get(name)
        return record.crash_count if record and record.stamp == self._stamps[name][0] else 0

    def _measure_growth(self, name: str) -> int | None:
        """Return the bytes appended since the file's result, or None if anything else changed."""
        result, path = self.ledger.outputs.get(get_result_name(name)), self.job.data / name
        with suppress(OSError):
            is_same = result and result.options == self._options
            if result and is_same and hash_file(path, result.input_size) == result.input_digest:
                return path.stat().st_size - result.input_size
        return None

    def _reuse_result(self, name: str) -> bool:
        """Keep the result of a file whose content is unchanged, and return whether there is one."""
        record, path = self.ledger.files.get(name), self.job.out / get_result_name(name)
        if record and record[:3] == (self._stamps[name][0], "done", _UNKNOWN_OPTIONS):
            if path.exists():  # it stands if the present options give as many windows
                windows = self._read_file(name)
                if not windows or path.read_bytes().count(b"\r\n") != 1 + len(windows):
                    return False
        # After a stop, the ledger may have a result's record before the result is written.
        elif (
            (record and record.state == "pending")
            or not path.exists()
            or self._measure_growth(name) != 0
        ):
            return False
        self.store.remove(get_rejection_name(name))
        self._set_state(name, "done")
        return True

    def _read_pool(self, ready: list[str], is_in_scale: bool) -> dict[str, Windows]:
        """Return the newest files that are in scale, or are not, until they fill the adapter."""
        pool, window_count = {}, 0
        for name in ready:
            if window_count >= AUTO_CAPACITY:
                break
            expected = self._stamps[name][0], is_in_scale
            known = self._is_in_scale.get(name, expected)
            is_usable = self._is_due(name) or self.ledger.files[name].state == "done"
            is_candidate = is_usable and (known == expected or known[0] != expected[0])
            windows = self._read_file(name) if is_candidate else None
            if windows and self._is_in_scale[name] == expected:
                pool[name] = windows
                window_count += len(windows)
        return pool

    def _add_history(self, pool: dict[str, Windows], ready: list[str]) -> list[Windows]:
        keys = [
            (name, self._stamps[name][0])
            for name in ready[:HISTORY_FILES]
            if name in pool or (not self._is_due(name) and self.ledger.files[name].state == "done")
        ]
        self._history = update_history(
            self._history, keys, lambda name: pool.get(name) or self._read_file(name)
        )
        return combine_samples(pool, self._select_history(self._is_in_scale[next(iter(pool))][1]))

    def _select_history(self, is_in_scale: bool) -> History:
        return {k: v for k, v in self._history.items() if self._is_in_scale[k[0]][1] == is_in_scale}

    def _follow_drift(self) -> dict[str, FollowedFile]:
        if self.job.method != "auto" or self.parent.config.is_calibrated:
            return {}
        self._tracker = self._tracker or DriftTracker(self.job, self.store, self.parent)
        try:
            return self._tracker.follow_files(self._select_history(is_in_scale=True))
        except SourcefreeError as error:
            _log.warning("The drift was not followed: %r", error.cause)
            return {}

    def _read_file(self, name: str) -> Windows | None:
        """Return None if the file was rejected, or changed while it was read."""
        path, stamp, is_due = self.job.data / name, self._stamps[name][0], self._is_due(name)
        crash_count = self._count_crashes(name)
        if is_due:
            self.ledger.put_file(name, FileRecord(stamp, "begun", "", crash_count))
        try:
            if crash_count >= _MAX_CRASHES:
                raise InputError(f"It crashed the worker {crash_count} times", "Check its size")
            windows = read_windows(
                path, self.parent.config, allow_unused_options=True, **self.job.reading
            )
            if self._is_in_scale.get(name, ("",))[0] != stamp:
                self._is_in_scale[name] = stamp, self._assess_file(name, windows)
        except Exception as error:  # no file may stop the node
            if is_due and path.exists() and get_stamp(path) == stamp:
                self._reject_file(name, error)
            return None
        return windows if path.exists() and get_stamp(path) == stamp else None

    def _assess_file(self, name: str, windows: Windows) -> bool:
        """Log what is unusual about a file, and return whether it is at the vendor's scale."""
        # This raises on data that overflows, before it can enter the pool.
        share = np.mean(self.parent.compute_outputs(windows, self.job.device).status_codes != OK)
        if share > 0.5:
            _log.warning("%.0f%% of %r is unlike anything %s knows", 100 * share, name, self.label)
        if mismatches := find_mismatched_files(windows, self.parent):
            _log.warning("%r is at another scale, so it does not affect other files", name)
        return not mismatches

    def _reject_file(self, name: str, error: Exception) -> None:
        known_error = error if isinstance(error, SourcefreeError) else explain_system_error(error)
        cause = str(known_error or repr(error))
        _log.warning("Set %r aside: %r", name, cause)
        content = f"{cause}\n".encode(errors="backslashreplace")
        self.store.write(get_rejection_name(name), content, replace=True)
        # Any other error, such as a failure of the disk or the GPU, may be transient.
        is_final = isinstance(error, InputError) and not isinstance(error.__cause__, OSError)
        result = self.ledger.outputs.get(get_result_name(name))
        # An earlier result stays in place unless it is known to describe other data.
        is_known = result and (result.input_digest or result.options != self._options)
        if is_final and is_known and self._measure_growth(name) is None:
            self.store.archive(get_result_name(name))
            self.store.remove(get_verdict_name(name))
        self._set_state(name, "rejected" if is_final else "unread")

    def _adapt_model(self, pool: list[Windows]) -> Model:
        if self.parent.config.is_calibrated:
            return self.parent
        job = self.job
        adapter = Adapter(
            self.parent, None, AUTO_CAPACITY, method=job.method, seed=job.seed, device=job.device
        )
        for windows in pool:
            adapter.add_windows(windows)
        try:
            with open_checkpoints(job.home) as checkpoints:
                output = adapter.adapt(checkpoints)
            model, reason = output.model, output.reason
        except SourcefreeError as error:
            model, reason = self.parent, error.cause
        verb = "Kept" if model is self.parent else "Adapted"
        _log.info("%s %s on %d windows: %r", verb, self.label, adapter.window_count, reason)
        return self._store_model(model)

    def _store_model(self, model: Model) -> Model:
        if model is not self.parent:
            name = f"{Path('models', self._get_tag(model))}.safetensors"
            self.store.write(name, model.serialize(), replace=True)
        return model

    def _predict_file(
        self, name: str, windows: Windows | None, model: Model, forecast: str | None = None
    ) -> None:
        if not self._is_due(name) or not (windows := windows or self._read_file(name)):
            return
        path = self.job.data / name
        try:
            predictions = predict_windows(model, windows, self.job.device)
            source = path.stat().st_size, hash_file(path), self._options
            if get_stamp(path) != self._stamps[name][0]:
                return
        except InputError as error:
            self._reject_file(name, error)
            return
        except FileNotFoundError:
            return
        if model is not self.parent and self.job.method != "auto":
            probabilities = self.parent.compute_probabilities(windows, self.job.device)
            before = replace(predictions, probabilities=probabilities)
            for note in describe_share_change(self.job.method, before, predictions):
                _log.warning("%r: %s.", name, note)
        tag = "" if model is self.parent else self._get_tag(model)
        columns = {"model": self.label, "adapted": tag}
        if Home.open(self.job.home).is_withdrawn(self.parent.manifest):
            _log.warning("The result of %r is from %s, which was withdrawn", name, self.label)
            columns["withdrawn"] = "true"
        content = format_predictions(predictions, **columns)
        facts = {"file": name, "model": self.label} | ({"forecast": forecast} if forecast else {})
        verdict = format_verdict(predictions, model, **facts)
        self.store.write(get_verdict_name(name), verdict, replace=True)
        has_grown = self._measure_growth(name) is not None
        self.store.write(get_result_name(name), content, replace=has_grown, source=source)
        self.store.remove(get_rejection_name(name))
        self._set_state(name, "done")
        _log.info("Predicted %r with %s", name, self.label)

    def _get_tag(self, model: Model) -> str:
        return f"{self.label}-{model.manifest.digest[:12]}"
