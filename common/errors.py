"""The errors that a user can act on. Each names its cause and a remedy."""

import errno
import re


class SourcefreeError(Exception):
    """A failure that the commands print in a line or two, with no traceback."""

    exit_code = 1

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.cause}. {self.remedy}."


class InputError(SourcefreeError, ValueError):
    """A file, array or option cannot be used as it was given."""

    exit_code = 2


class NewerFormatError(InputError):
    """A file was written by a later release."""

    def __init__(self, cause: str, remedy: str = "Upgrade sourcefree") -> None:
        super().__init__(cause, remedy)


class NoTableError(InputError):
    """A text file has no rows of numbers."""


class TrustError(InputError):
    """A model or an identity is not one that the pinned vendor stands behind."""


class LinkError(SourcefreeError):
    """The vendor cannot be reached, or cannot listen."""


def explain_system_error(error: Exception) -> SourcefreeError | None:
    """Return the cause and remedy of an exhausted or failed resource, and None for other errors."""
    text = str(error) if isinstance(error, RuntimeError) else ""  # torch has no type for the CPU
    if re.search(r"CUDA (error: )?out of memory|_STATUS_ALLOC_FAILED", text):
        return SourcefreeError(
            "The GPU ran out of memory", "Stop other jobs on it, or pass --device cpu"
        )
    if (
        isinstance(error, MemoryError)
        or (isinstance(error, OSError) and error.errno == errno.ENOMEM)
        or re.search(r"can't allocate memory|not enough memory|std::bad_alloc", text)
    ):
        return SourcefreeError(
            "The machine ran out of memory",
            "Give fewer files at a time or a larger --stride, or allow the process more memory",
        )
    if isinstance(error, OSError):
        return SourcefreeError(str(error), "Check the path, its permissions and the free space")
    return None
