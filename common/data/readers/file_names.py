"""What `--pattern` finds in the names of files and their directories."""

import re
from collections.abc import Iterable
from pathlib import Path

from ...errors import InputError

FIELDS = "subject", "label", "rate", "sensor", "session"

_RATE = r"\d+(?:[.,]\d+)?[kK]?"


class Pattern:
    """It matches the end of a path. `*` and each field match within one name."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._tokens = re.split(r"(\{[^{}]*\}|\*+|\?)", text.replace("\\", "/"))
        self.fields = {token[1:-1] for token in self._tokens[1::2] if token[0] == "{"}
        if unknown := self.fields - set(FIELDS):
            raise InputError(
                f"--pattern has the unknown field {{{min(unknown)}}}",
                f"Use {', '.join(f'{{{field}}}' for field in FIELDS)}, and * for anything else",
            )
        if len(self._tokens) > 25:
            raise InputError("--pattern has over 12 fields and wildcards", "Use fewer")
        self._shortest, self._longest = self._compile("?"), self._compile("")

    def _compile(self, laziness: str) -> re.Pattern[str]:
        parts, seen = [], set()
        for index, token in enumerate(self._tokens):
            if not index % 2:
                parts.append(re.escape(token))
            elif token[0] != "{":
                parts.append("([^/])" if token == "?" else f"([^/]*{laziness})")
            elif (field := token[1:-1]) in seen:
                parts.append(f"(?P={field})")
            else:
                parts.append(f"(?P<{field}>{_RATE if field == 'rate' else f'[^/]+{laziness}'})")
                seen.add(field)
        # The pattern may leave out the suffix, and a file may be compressed.
        suffix = r"(?:\.\w+)??" if Path(self.text).suffix[1:].isalnum() else r"(?:\.\w+){1,2}?"
        return re.compile("".join(parts) + suffix, re.I)

    def _get_end(self, path: Path) -> str:
        return "/".join(path.absolute().parts[-1 - "".join(self._tokens).count("/") :])

    def match_fields(self, path: Path) -> dict[str, str] | None:
        """With `{sensor}`, all else that varies in the name makes up the session."""
        if not (match := self._shortest.fullmatch(self._get_end(path))):
            return None
        fields = match.groupdict()
        if "sensor" in fields:
            index = self._shortest.groupindex["sensor"] - 1
            root = path.absolute().parents["".join(self._tokens).count("/")]
            fields["session"] = repr((root, match.groups()[:index], match.groups()[index + 1 :]))
        return fields

    def validate_matches(self, paths: Iterable[Path]) -> list[str]:
        """Refuse if only some names can be split in two ways. Returns a note if all can."""
        readings = {}
        for path in paths:
            end = self._get_end(path)
            first, second = (each.fullmatch(end) for each in (self._shortest, self._longest))
            assert first and second
            fields = [field for field in sorted(self.fields) if first[field] != second[field]]
            readings[path] = fields and (fields[0], first[fields[0]], second[fields[0]])
        if not (ambiguous := [path for path, reading in readings.items() if reading]):
            return []
        field, short, long = readings[ambiguous[0]]
        if len(ambiguous) == len(readings):
            return [f"--pattern takes the shortest {field} that fits, such as {short!r}"]
        raise InputError(
            f"By --pattern, the {field} of {ambiguous[0]} could be {short!r} or {long!r}",
            "Spell out the text that follows each field, as in '{label}_take*.csv'",
        )


def parse_rate(text: str, origin: object) -> float:
    """Read `50`, `12.8k` or `50 Hz`."""
    match = re.fullmatch(r"(\d+(?:[.,]\d+)?) ?(k?)(?:hz)?", text, re.I)
    if not match or not (rate := float(match[1].replace(",", ".")) * (1000 if match[2] else 1)):
        raise InputError(f"{origin} has the sample rate {text!r:.40}", "Give one above 0, in Hz")
    return rate
