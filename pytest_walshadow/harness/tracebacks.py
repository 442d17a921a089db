"""Tidying a failure's traceback: no frames of ours, and no passwords."""

from __future__ import annotations

import re
from itertools import dropwhile, takewhile
from traceback import walk_tb
from types import FrameType

import pytest

from pytest_walshadow.errors import WalshadowError
from pytest_walshadow.masking import mask_passwords

_STRING_LITERAL = r"""(["'])(?:\\.|(?!\1).)*\1"""
_OURS = r"(contextlib|functools)$|pytest_walshadow\.(?!conformance)"


def hide_our_frames(error: BaseException) -> None:
    """Our errors and the server's explain themselves; only the test's lines help to place them.

    The frames are marked here, as those of psycopg and contextlib cannot mark themselves.
    """
    frames = [frame for frame, _ in walk_tb(error.__traceback__)]
    if isinstance(error, WalshadowError):
        hidden = [*takewhile(lambda frame: _is_in(_OURS, frame), reversed(frames))]
    elif type(error).__module__ == "psycopg.errors":  # what follows a call of `sql` or `show`
        hidden = [*dropwhile(lambda frame: not _is_in(r"pytest_walshadow\.nodes", frame), frames)]
    else:
        return
    for frame in hidden:
        frame.f_locals["__tracebackhide__"] = True


def _is_in(modules: str, frame: FrameType) -> bool:
    return bool(re.match(modules, str(frame.f_globals.get("__name__"))))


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
