"""Tidying a failure's traceback: no frames of ours, and no passwords."""

from __future__ import annotations

import re
from collections.abc import Iterator
from types import TracebackType
from typing import Any

import pytest

from pytest_walshadow.errors import WalshadowError
from pytest_walshadow.masking import mask_passwords

_STRING_LITERAL = r"""(["'])(?:\\.|(?!\1).)*\1"""
_OUR_MODULES = tuple(
    f"pytest_walshadow.{name}."
    for name in ("guc", "harness", "lab", "nodes", "oracle", "runtime", "settings", "shadow")
)


def hide_our_frames(call: pytest.CallInfo[None]) -> None:
    """Our errors and the server's explain themselves; only the test's lines help to place them."""
    if not call.excinfo:
        return
    entries = list(_entries(call.excinfo.tb))
    if type(call.excinfo.value).__module__ == "psycopg.errors":
        entries = entries[: next((at for at, one in enumerate(entries) if _is_node(one)), None)]
    elif not isinstance(call.excinfo.value, WalshadowError):
        return
    theirs = [entry for entry in entries if not _is_ours(entry)]
    theirs[-1].tb_next = None
    call.excinfo.traceback = call.excinfo.traceback[: len(list(_entries(call.excinfo.tb)))]


def _entries(entry: TracebackType | None) -> Iterator[TracebackType]:
    while entry:
        yield entry
        entry = entry.tb_next


def _module(entry: TracebackType) -> str:
    return str(entry.tb_frame.f_globals.get("__name__", ""))


def _is_ours(entry: TracebackType) -> bool:
    return _module(entry) == "contextlib" or _module(entry).startswith(_OUR_MODULES)


def _is_node(entry: TracebackType) -> bool:
    """A call of `sql` or `show`."""
    return _module(entry).startswith("pytest_walshadow.nodes.")


def mask_report(report: pytest.TestReport) -> None:
    if isinstance(report.longrepr, str):
        report.longrepr = mask_passwords(report.longrepr)
    for traceback, crash, _ in getattr(report.longrepr, "chain", ()):
        if crash:
            crash.message = mask_passwords(crash.message)
        for entry in traceback.reprentries:
            _mask_entry(entry)


def _mask_entry(entry: Any) -> None:
    entry.lines = [_mask_line(line) for line in entry.lines]
    if arguments := getattr(entry, "reprfuncargs", None):
        arguments.args = [(name, mask_passwords(str(shown))) for name, shown in arguments.args]
    if variables := getattr(entry, "reprlocals", None):
        variables.lines = list(map(mask_passwords, variables.lines))


def _mask_line(line: str) -> str:
    """In source code only a string can be a conninfo: `password=name` is an argument."""
    if line[:1] in " >":
        return re.sub(_STRING_LITERAL, lambda literal: mask_passwords(literal[0]), line)
    return mask_passwords(line)
