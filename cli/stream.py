"""Rows on stdin, and their predictions on stdout."""

import sys
from functools import partial
from typing import Any

from ..common.errors import InputError

_CHUNK_BYTES = 2**16


def print_stream(stream: Any, probabilities: bool) -> None:
    from ..client.inference.predictions import format_predictions

    stdin: Any = sys.stdin.buffer
    has_titles = False
    for predictions in stream.read_text(iter(partial(stdin.read1, _CHUNK_BYTES), b"")):
        if len(predictions.windows):
            sys.stdout.buffer.write(format_predictions(predictions, probabilities, not has_titles))
            sys.stdout.buffer.flush()
            has_titles = True
    if not has_titles:
        raise InputError("The stream held no whole window", "Give more rows, or check their times")
