"""What the commands and reports share in printing text and JSON."""

import json
import re
from collections.abc import Iterable, Mapping

from pytest_walshadow.masking import mask_passwords, visible

JSON_FORMAT = 1


def shown(text: str) -> str:
    """A user's text on one line, with no password and nothing invisible."""
    return visible(mask_passwords(text))


def print_json(document: Mapping[str, object]) -> None:
    print(as_json({"format": JSON_FORMAT, **document}))


def as_json(document: Mapping[str, object]) -> str:
    return json.dumps(_well_formed(document), indent=2)


def _well_formed(value: object) -> object:
    """`value` without bytes that are not UTF-8, which strict JSON parsers refuse."""
    if isinstance(value, str):
        return value if value.isascii() else re.sub("[\ud800-\udfff]", _spell, value)
    if isinstance(value, Mapping):
        return {key: _well_formed(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_well_formed(item) for item in value]
    return value


def _spell(match: re.Match[str]) -> str:
    return visible(match[0])


def span(majors: Iterable[int]) -> str:
    """Majors as `--pg` takes them: `18`, `16-19` or `16,18-19`."""
    runs: list[list[int]] = []
    for major in sorted(majors):
        if runs and runs[-1][-1] == major - 1:
            runs[-1][1:] = [major]
        else:
            runs.append([major])
    return ",".join("-".join(map(str, run)) for run in runs)


def without_major(message: str, major: int) -> str:
    """A message that several majors can share, for a report that lists them beside it."""
    return message.replace(f"PostgreSQL {major} has no", "there is no", 1)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
