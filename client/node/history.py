"""A sample of each of a node's newest files, since one long file may hold few classes."""

from collections.abc import Callable, Mapping, Sequence

from ...common.adaptation.adapter import AUTO_CAPACITY
from ...common.data.windows import Windows

type FileKey = tuple[str, str]  # a file's name and stamp
type History = Mapping[FileKey, Windows]  # newest first

HISTORY_FILES = 16

_SAMPLE_SIZE = AUTO_CAPACITY // HISTORY_FILES


def update_history(
    history: History, keys: Sequence[FileKey], read_file: Callable[[str], Windows | None]
) -> History:
    """Return the samples of `keys`. Only the files that `history` lacks are read."""
    samples = {}
    for key in keys:
        if key in history:
            samples[key] = history[key]
        elif windows := read_file(key[0]):
            samples[key] = windows.shuffle_by_content(_SAMPLE_SIZE)
    return samples


def combine_samples(pool: Mapping[str, Windows], history: History) -> list[Windows]:
    """Return the newest files in `pool`, reduced so that the earlier ones count too."""
    if not (earlier := [windows for (name, _), windows in history.items() if name not in pool]):
        return list(pool.values())
    count = max(AUTO_CAPACITY // len(pool), _SAMPLE_SIZE)
    return [*(windows.shuffle_by_content(count) for windows in pool.values()), *earlier]
