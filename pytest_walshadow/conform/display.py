"""Inputs and a subject's text in a report: no password, nothing invisible, and not too much."""

import base64
import json
import re
import zlib
from collections.abc import Iterator, Mapping

from pytest_walshadow.conform.findings import Case
from pytest_walshadow.errors import SetupError
from pytest_walshadow.masking import mask_passwords, visible
from pytest_walshadow.subjects.protocol import ROLES

_MAX_WIDTH = 600
_MAX_INPUT_LINES = 8
_MAX_BLOCK_LINES = 120
_MAX_PLAIN_WORD = 160
_MAX_CASE_BYTES = 16 << 20

PLACINGS = {
    "absolute-path": "each include names an absolute path",
    "symbolic-link": "each included file is a symbolic link",
    "linked-main": "postgresql.conf is a symbolic link",
    "mode-600": "the files have mode 0600",
    "mode-640": "the files have mode 0640",
    "mode-664": "the files have mode 0664",
    "other-owner": "the files belong to another user and group",
}
"""The ways to put an input's files on disk."""


def one_line(text: str) -> str:
    """A long run of one character is counted, and a long text loses its middle."""
    line = visible(re.sub(r"(?s)(.)\1{39,}", _count_run, mask_passwords(text)))
    if len(line) <= _MAX_WIDTH:
        return line
    half = _MAX_WIDTH // 2
    return f"{line[:half]}<{len(line) - _MAX_WIDTH} more>{line[-half:]}"


def _count_run(match: re.Match[str]) -> str:
    return f"<{match[1]} × {len(match[0])}>"


def block(text: str) -> list[str]:
    lines = mask_passwords(text).removesuffix("\n").split("\n") if text else []
    return _at_most(_MAX_BLOCK_LINES, lines)


def _at_most(count: int, lines: list[str]) -> list[str]:
    if len(lines) > count:
        lines = [*lines[: count - 1], f"and {len(lines) - count + 1} more"]
    return [one_line(line) for line in lines]


def quoted(text: str) -> str:
    """In marks that no conf uses, so that a value's own quotes and blanks stand out."""
    return f"«{text}»"


def describe(case: Case) -> list[str]:
    """An input in words, a line for each of its parts."""
    return _at_most(_MAX_INPUT_LINES, list(_parts(case)) or ["no settings"])


def _parts(case: Case) -> Iterator[str]:
    if previous := case.get("previous"):
        major = f" for PostgreSQL {previous['version']}" if "version" in previous else ""
        yield f"after a request{major} with {'; '.join(_parts(previous))}"
    if "name" in case:
        yield from _assignments("", {case["name"]: case["value"]})
    yield from (f"{path}: {quoted(text)}" for path, text in case.get("files", {}).items())
    if "placing" in case:
        yield PLACINGS[case["placing"]]
    if "earlier" in case:
        yield from (f"in an earlier edit, {part}" for part in _parts(case["earlier"]))
    if case.get("standby"):
        yield "the layout of a real standby"
    yield from _assignments("", case.get("settings", {}))
    yield from _assignments("set ", case.get("set", {}))
    yield from (f"unset {quoted(name)}" for name in case.get("unset", ()))
    yield from _assignments("[shadow] ", case.get("shadow", {}))
    layout = case.get("layout", {})
    for field, value in layout.items():
        if field != "bridge":
            yield f"layout {field} = {_value(value)}"
    if "bridge" in layout:
        yield "the layout has a bridge"


def _assignments(prefix: str, table: Mapping[str, object]) -> Iterator[str]:
    for name, value in table.items():
        label = name if re.fullmatch(r"[\w.]+", name) else quoted(name)
        yield f"{prefix}{label} = {_value(value)}"


def _value(value: object) -> str:
    return quoted(value) if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def to_word(role: str, case: Case) -> str:
    """An input for `--replay`: `ROLE:JSON`, packed if that is long or masking would alter it."""
    text = json.dumps(case, separators=(",", ":")).replace("'", "\\u0027")
    if len(text) > _MAX_PLAIN_WORD or mask_passwords(text) != text:
        text = base64.urlsafe_b64encode(zlib.compress(text.encode(), 9)).decode()
    return f"{role}:{text}"


def from_word(word: str) -> tuple[str, Case]:
    role, _, text = word.partition(":")
    try:
        if not text.startswith("{"):
            packed = base64.urlsafe_b64decode(text)
            text = zlib.decompressobj().decompress(packed, _MAX_CASE_BYTES).decode()
        case = json.loads(text)
    except (ValueError, RecursionError, zlib.error):
        case = None
    if role not in ROLES or not isinstance(case, dict):
        raise SetupError("that is not an input to replay; copy it whole from a report")
    case.pop("except", None)  # 0.1.0 listed there the settings whose faults it had already found
    return role, case
