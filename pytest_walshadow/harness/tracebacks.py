"""Tidying a failure's traceback: no frames of ours, and no passwords."""

from __future__ import annotations

import re
from types import TracebackType

import pytest

from pytest_walshadow.errors import WalshadowError
from pytest_walshadow.masking import mask_passwords

_STRING_LITERAL = r"""(["'])(?:\\.|(?!\1).)*\1"""
_NODES = "pytest_walshadow.nodes."
_OUR_MODULES = tuple(
    f"pytest_walshadow.{name}."
    for name in (
        "guc",
        "harness",
        "lab",
        "nodes",
        "runtime",
        "servers",
        "settings",
        "shadow",
        "stateful",
    )
)


def hide_our_frames(call: pytest.CallInfo[None]) -> None:
    """Our errors and the server's explain themselves; only the test's lines help to place them."""
    if not call.excinfo:
        return
    error, entries = call.excinfo.value, [call.excinfo.tb]
    while entries[-1].tb_next:
        entries.append(entries[-1].tb_next)
    modules = [str(entry.tb_frame.f_globals.get("__name__", "")) for entry in entries]
    if type(error).__module__ == "psycopg.errors":
        # What follows a call of `sql` or `show` is psycopg's.
        calls = (at for at, name in enumerate(modules) if name.startswith(_NODES))
        del modules[next(calls, len(modules)) :]
    elif not isinstance(error, WalshadowError):
        return
    while modules[-1] in ("contextlib", "functools") or modules[-1].startswith(_OUR_MODULES):
        modules.pop()
    # A copy: `__tracebackhide__` could not hide psycopg's frames, and the error keeps its own.
    shown = None
    for entry in reversed(entries[: len(modules)]):
        shown = TracebackType(shown, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    assert shown
    call.excinfo = pytest.ExceptionInfo.from_exc_info((type(error), error, shown))


def mask_report(report: pytest.TestReport, call: pytest.CallInfo[None]) -> None:
    """A report that shows a password becomes plain text, led by the line for the short summary."""
    shown = report.longreprtext
    masked = "\n".join(map(_mask_line, shown.split("\n")))
    if masked == shown:
        return
    if call.excinfo and not isinstance(report.longrepr, str):
        error = mask_passwords(call.excinfo.exconly(tryshort=True)).partition("\n")[0]
        masked = f"{error}\n\n{masked}"
    report.longrepr = masked


def _mask_line(line: str) -> str:
    """In source code only a string can be a conninfo: `password=name` is an argument."""
    if line[:1] in " >":
        return re.sub(_STRING_LITERAL, lambda literal: mask_passwords(literal[0]), line)
    return mask_passwords(line)
