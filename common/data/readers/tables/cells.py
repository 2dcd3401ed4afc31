"""What one cell of delimited text holds."""

import re
import unicodedata

MISSING = ["", " ", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "?", "-"]

_MINUS_SIGNS = str.maketrans("−–‐", "---")
_NUMBER = re.compile(
    r"[+-]?((\d+([.,'’ ]\d{3})*([.,]\d*)?|[.,]\d+)(e[+-]?\d+)?|nan|inf(inity)?)",
    re.I,
)
# Such as `(0.5)` or `0.5 g`. Its column is refused, and not passed over as text.
_DECORATED_NUMBER = re.compile(r"[^\w\s]{0,2}\d+[.,]\d+\s*[^\s\d.,]\S{0,8}")
_DATE = re.compile(r"[\w ,./+-]{0,40}\d:\d\d\b.{0,60}|\d{1,4}([-/.])\d\d?\1\d{1,4}")
_GROUPED_DIGITS = {
    ".": re.compile(r"[+-]?[1-9]\d{0,2}([,'’ ]\d{3})+(\.\d*)?"),
    ",": re.compile(r"[+-]?[1-9]\d{0,2}([.'’ ]\d{3})+(,\d*)?"),
}


def _normalize_number(cell: str) -> str:
    return cell if cell.isascii() else unicodedata.normalize("NFKC", cell).translate(_MINUS_SIGNS)


def is_number(cell: str) -> bool:
    """In either decimal convention."""
    return len(cell) < 400 and bool(_NUMBER.fullmatch(_normalize_number(cell)))


def is_number_like(cell: str) -> bool:
    return is_number(cell) or (len(cell) < 40 and bool(_DECORATED_NUMBER.fullmatch(cell)))


def is_date(cell: str) -> bool:
    """Whether it looks like a date, a time of day, or both."""
    return bool(_DATE.fullmatch(cell))


def parse_number(cell: str, decimal: str) -> float | None:
    """Return None for anything but a number with that decimal mark."""
    cell = _normalize_number(cell)
    if decimal == "." or "." not in cell:
        try:
            return float(cell.replace(decimal, "."))
        except ValueError:
            pass
    if _GROUPED_DIGITS[decimal].fullmatch(cell):
        return float(re.sub(rf"[^\d+\-{decimal}]", "", cell).replace(",", "."))
    return None
