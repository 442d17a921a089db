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


def as_json(document: Mapping[str, object], indent: int | None = 2) -> str:
    """JSON in ASCII. A byte that is not UTF-8 is spelled out, as strict parsers refuse it."""

    def escape(match: re.Match[str]) -> str:
        return visible(match[0]) if "\ud800" <= match[0] <= "\udfff" else json.dumps(match[0])[1:-1]

    return re.sub(r"[^\x00-~]", escape, json.dumps(document, indent=indent, ensure_ascii=False))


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
