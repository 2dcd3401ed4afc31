"""Physical units, through Pint."""

import re
import unicodedata
from functools import cache, lru_cache
from typing import Any

_QUANTITIES = {
    "acceleration": "m/s**2",
    "angular velocity": "rad/s",
    "voltage": "V",
    "current": "A",
    "magnetic field": "T",
    "pressure": "Pa",
    "speed": "m/s",
    "time": "s",
}
# What sensors mean by a symbol that Pint lacks or reads otherwise. `G` has two meanings.
_ALIASES = {
    "g": "g_0",
    "mg": "0.001 g_0",
    "G": "g_0|1e-4 T",
    "mG": "0.001 g_0|1e-7 T",
    "gauss": "1e-4 T",
    "mgauss": "1e-7 T",
    "milligauss": "1e-7 T",
    "dps": "deg/s",
    "mdps": "0.001 deg/s",
    "ms-2": "m/s**2",
    "millis": "ms",
    "micros": "us",
    "nanos": "ns",
    "mpa": "MPa",
    "a": "A",
}
# Names and small exponents, but no power of a power, which could take hours to evaluate.
_EXPRESSION = re.compile(r"(?!.*\d\W*(\^|\*\*))([a-zA-Zμ°_/() *^·.]|(?<=[a-zA-Z^*])-?[1-3])+")


@cache
def _get_registry() -> Any:
    import pint

    return pint.UnitRegistry()


@lru_cache(4096)
def measure_unit(unit: str | None) -> dict[str, float]:
    """Return the SI size of `unit` for each quantity that it can measure."""
    text = unicodedata.normalize("NFKC", (unit or "").replace("º", "°")).replace("−", "-").strip()
    if alias := _ALIASES.get(text) or _ALIASES.get(text.casefold()):
        return {k: v for each in alias.split("|") for k, v in _evaluate_expression(each).items()}
    # A single letter such as L, R or c usually names a side or an axis.
    if len(text) > 32 or not _EXPRESSION.fullmatch(text) or re.fullmatch("[^sSvVTh]", text):
        return {}
    text = re.sub(r"(?<=[a-zA-Z])(-?\d)", r"**\1", text)
    as_written = {} if text.isupper() and len(text) > 1 else _evaluate_expression(text)
    symbols = re.sub(r"(v|t|pa|a)$", lambda match: match[0].title(), text.casefold())
    return as_written or _evaluate_expression(text.casefold()) or _evaluate_expression(symbols)


def _evaluate_expression(expression: str) -> dict[str, float]:
    registry = _get_registry()
    try:
        value = registry.Quantity(expression).to_root_units()  # which keeps the radian
    except Exception:  # Pint's parser raises many types
        return {}
    bases = {name: registry.Quantity(base).to_root_units() for name, base in _QUANTITIES.items()}
    return {
        name: float(value.magnitude / base.magnitude)
        for name, base in bases.items()
        if base.units == value.units
    }


def compute_conversion_factor(unit: str, target_unit: str) -> float | None:
    """Return None unless both are known units of one quantity."""
    if unit == target_unit:
        return 1.0
    sizes, target_sizes = measure_unit(unit), measure_unit(target_unit)
    return next((sizes[name] / target_sizes[name] for name in sizes if name in target_sizes), None)
