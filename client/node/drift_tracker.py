"""Follows a steady drift through a node's files, each of which is one snapshot."""

import logging
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from pydantic import ValidationError

from ...common.config.schema import Record
from ...common.data.windows import Windows
from ...common.device import resolve_device, seed_generators
from ...common.errors import InputError
from ...common.model import Model
from ..drift.following import UNCHANGED, Change, Follower, Snapshot
from ..drift.forecast import FEWEST
from ..drift.retraining import find_rare_classes, label_windows
from .history import FileKey, History
from .job import Job
from .output_store import OutputStore

_STATE_NAME, _MODEL_NAME = "drift/state.json", "drift/model.safetensors"
_MAX_MISSES = 3  # consecutive files that no operator fits, after which the drift is given up
_log = logging.getLogger(__name__)


class _State(Record):
    parent_digest: str
    model_digest: str
    followed: tuple[FileKey, ...]  # the last two files
    seen: FileKey
    miss_count: int


class FollowedFile(NamedTuple):
    model: Model | None  # None if the drift does not explain the file
    forecast: str  # `within` or `left`


class DriftTracker:
    """It starts once the newest three files pass a back-test, and resumes from `--out`."""

    def __init__(self, job: Job, store: OutputStore, parent: Model) -> None:
        self._job, self._store, self._parent = job, store, parent
        self._follower: Follower | None = None
        self._followed: list[FileKey] = []
        self._seen: FileKey | None = None
        self._miss_count = 0

    def follow_files(self, history: History) -> dict[str, FollowedFile]:
        """`history` samples the newest files, newest first. Returns the new ones, by name."""
        files = {key: each for key, each in reversed([*history.items()]) if len(each) >= FEWEST}
        keys, results = list(files), {}
        with seed_generators(self._job.seed, resolve_device(self._job.device)):
            if self._seen is None:
                self._resume(files)
            if not keys or self._seen == keys[-1]:
                return {}
            new = keys[keys.index(self._seen) + 1 :] if self._seen in keys else keys
            if self._follower is None:
                new = keys if self._has_steady_drift([*files.values()][-3:]) else []
            for key in new:
                if result := self._follow_file(key, files[key]):
                    results[key[0]] = result
        self._seen = keys[-1]
        self._save()
        return results

    def _create_follower(self, model: Model, windows: Windows) -> Follower:
        recipe = self._parent.recipe.scale_to(len(windows))
        return Follower(model, recipe, "auto", self._job.seed, self._job.device)

    def _measure_changes(self, model: Model, snapshots: list[Windows]) -> Follower:
        """Return a follower that has measured each change, and has trained nothing."""
        follower = self._create_follower(model, snapshots[0])
        for windows in snapshots:
            time = _get_time(follower, windows)
            if follower.snapshots:
                follower.changes.append(follower.measure_change(windows, time))
            data = label_windows(model, windows, self._job.device)
            follower.snapshots.append(Snapshot(data, time, model))
        return follower

    def _has_steady_drift(self, snapshots: list[Windows]) -> bool:
        """Most files show no drift, which the last change alone tells."""
        if len(snapshots) < 3:
            return False
        for count in (2, 3):
            change = self._measure_changes(self._parent, snapshots[-count:]).changes[-1]
            if change.step.verdict != "drift":
                return False
        return change.is_confirmed

    def _follow_file(self, key: FileKey, windows: Windows) -> FollowedFile | None:
        follower = self._follower = self._follower or self._create_follower(self._parent, windows)
        before = follower.model, [*follower.snapshots], [*follower.changes]
        follower.add_snapshot(windows, _get_time(follower, windows))
        model, snapshots, changes = follower.model, follower.snapshots, follower.changes
        is_explained = len(snapshots) == 1 or changes[-1].step.verdict != "no fit"
        if not is_explained or find_rare_classes(self._parent, snapshots[-1].data.targets):
            follower.model, follower.snapshots, follower.changes = before
        else:
            follower.snapshots, follower.changes = snapshots[-2:], changes[-1:]
            self._followed = [*self._followed[-1:], key]
        self._miss_count = 0 if is_explained else self._miss_count + 1
        if self._miss_count >= _MAX_MISSES or not (is_explained or before[2]):
            self._follower, self._followed, self._miss_count = None, [], 0
        if not before[2]:  # there was no forecast yet
            return FollowedFile(model, "within") if is_explained and changes else None
        is_within = _is_as_forecast(changes[-1], before[2][-1])
        if not is_within:
            _log.warning("%r has left the forecast: the verdict is %r", key[0], changes[-1].verdict)
        return FollowedFile(model if is_explained else None, "within" if is_within else "left")

    def _save(self) -> None:
        if not (self._follower and self._followed and self._seen):
            for name in (_STATE_NAME, _MODEL_NAME):
                self._store.remove(name)
            return
        model = self._follower.model
        state = _State(
            parent_digest=self._parent.manifest.digest,
            model_digest=model.manifest.digest,
            followed=tuple(self._followed),
            seen=self._seen,
            miss_count=self._miss_count,
        )
        self._store.write(_MODEL_NAME, model.serialize(), replace=True)
        self._store.write(_STATE_NAME, state.model_dump_json().encode(), replace=True)

    def _resume(self, files: History) -> None:
        """Without a usable state, the drift is found again from the files."""
        with suppress(OSError, InputError, ValidationError):
            state = _State.model_validate_json((self._store.root / _STATE_NAME).read_bytes())
            model = Model.load(self._store.root / _MODEL_NAME)
            digests = self._parent.manifest.digest, model.manifest.digest
            followed = [key for key in state.followed if key in files]
            if followed and digests == (state.parent_digest, state.model_digest):
                self._follower = self._measure_changes(model, [files[key] for key in followed])
                self._followed, self._seen, self._miss_count = (
                    followed,
                    state.seen,
                    state.miss_count,
                )


def _get_time(follower: Follower, windows: Windows) -> float:
    """Return the windows' date. Files that have none, or are out of order, are evenly spaced."""
    timestamps, snapshots = windows.metadata.timestamp, follower.snapshots
    date = 0.0 if np.isnan(timestamps).all() else float(np.nanmedian(timestamps))
    if not snapshots or date > snapshots[-1].time > 1e6:
        return date
    return snapshots[-1].time + (follower.changes[-1].interval if follower.changes else 1)


def _is_as_forecast(change: Change, earlier: Change) -> bool:
    if change.verdict in UNCHANGED:
        # A short interval may hold too little of the drift to show.
        return earlier.verdict in UNCHANGED or change.interval < earlier.interval / 2
    return change.is_confirmed
