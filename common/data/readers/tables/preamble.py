"""The sample rate and start time that a file states above its rows."""

import re
from collections.abc import Sequence

from .cells import is_date, parse_number

_SEPARATOR = r"[\s:=,;|\"(\[]*"
_RATE = re.compile(
    r"(?:sampl\w*[\W_]*(?:rate|freq\w*)|(?:data|update|output)[\W_]*rate|\b(?:fs|srate|sfreq|odr)"
    r"|measurement frequency|(?:sampled|recorded|date format \S+) at(?= [\d.]+ ?k?hz)"
    r"|^\W*(?:rate|frequency))(?:[\W_]*?(?P<before>k?hz)\b[)\]]?)?"
    rf"{_SEPARATOR}(?P<value>\d+(?:[.,]\d+)?(?:e\+?\d+)?)(?![\d.]){_SEPARATOR}(?P<after>k(?:hz|s))?",
    re.I,
)
_PERIOD = re.compile(
    r"sampl\w*[\W_]*(?:interval|period)(?:[\W_]*?(?P<before>[mu]?s)\b[)\]]?)?"
    rf"{_SEPARATOR}(?P<value>\d+(?:[.,]\d+)?(?:e-\d+)?){_SEPARATOR}(?P<after>[mu]?s)?",
    re.I,
)
_SCALES = {"khz": 1e3, "ks": 1e3, "s": 1.0, "ms": 1e-3, "us": 1e-6}


def find_stated_rates(rows: Sequence[Sequence[str]]) -> set[float]:
    rates = set()
    for line in ("|".join(cells)[:500] for cells in rows):
        for match in (*_RATE.finditer(line), *_PERIOD.finditer(line)):
            unit = (match["after"] or match["before"] or "").casefold()
            text = re.sub(r"(?<=^[1-9]),(?=\d00$)|(?<=^[1-9]\d),(?=\d00$)", "", match["value"])
            value = float((match["value"] if unit in _SCALES else text).replace(",", "."))
            value *= _SCALES.get(unit, 1)
            if value and (match.re is _RATE or unit):
                rates.add(float(f"{value if match.re is _RATE else 1 / value:.6g}"))
    return rates


def parse_rate_row(row: Sequence[str]) -> set[float]:
    """Return the rates of a row that has one, such as `1259.26 Hz`, under each title."""
    matches = [re.fullmatch(r"([1-9]\d*(?:[.,]\d+)?) ?Hz", cell) for cell in row if cell]
    return {float(m[1].replace(",", ".")) for m in matches if m} if all(matches) else set()


def parse_start_rows(
    rows: Sequence[Sequence[str]], decimal: str
) -> tuple[int, float | None, float | None]:
    """Some wristbands write the start time, and then the rate, across all columns.

    Returns the number of such rows, the Unix time and the rate.
    """
    if len(rows) < 4 or len(set(rows[0])) != 1:
        return 0, None, None
    start, rate, sample = (parse_number(row[0], decimal) if row else None for row in rows[:3])
    has_start = 0.9e9 < start < 4.2e9 if start else is_date(rows[0][0])
    if not has_start or sample is None or abs(sample) > 1e8:
        return 0, None, None
    if len(set(rows[1])) == 1 and rate and 0 < rate < 1e6:
        return 2, start, rate
    return 1, start, None
