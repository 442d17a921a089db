"""What a failed test's report says about its servers."""

from __future__ import annotations

import contextlib
import shlex
from collections.abc import Iterator
from types import TracebackType
from typing import TYPE_CHECKING

import pytest

from pytest_walshadow.errors import WalshadowError
from pytest_walshadow.masking import mask_passwords

if TYPE_CHECKING:
    from pytest_walshadow.servers.node import Node
    from pytest_walshadow.servers.shadow import Shadow

_OUR_MODULES = tuple(
    f"pytest_walshadow.{name}." for name in ("guc", "harness", "lab", "servers", "settings")
)


class Failures:
    def __init__(self, *, keep: bool) -> None:
        self._keep = keep
        self.live_nodes: list[Node] = []
        # A factory's pair is gone before its test is reported. Under Hypothesis many pairs fail,
        # and the last one is the minimal example.
        self._failed_pair_sections: list[tuple[str, str]] = []
        self._held_nodes: list[Node] = []
        self._held = contextlib.ExitStack()

    def note_failed_pair(self, shadow: Shadow, teardown: contextlib.ExitStack) -> None:
        self.forget_failed_pair()
        self._failed_pair_sections = _describe([shadow.source, shadow])
        if self._keep:
            self._held_nodes, self._held = [shadow.source, shadow], teardown.pop_all()

    def forget_failed_pair(self) -> None:
        self._failed_pair_sections, self._held_nodes = [], []
        self._held.close()

    def explain(self, report: pytest.TestReport) -> list[str]:
        """Add confs and logs to a failure's report. Returns a note on each server that is kept."""
        report.sections += _describe(self.live_nodes) + self._failed_pair_sections
        text = report.longreprtext
        if mask_passwords(text) != text:
            # The short summary quotes the first line of a plain text.
            crash = getattr(report.longrepr, "reprcrash", None)
            headline = crash.message.partition("\n")[0] + "\n\n" if crash else ""
            report.longrepr = mask_passwords(headline + text)
        return [_keep(node) for node in self.live_nodes + self._held_nodes] if self._keep else []


def hide_our_frames(call: pytest.CallInfo[None]) -> None:
    """Our errors explain themselves; only the test's own lines help to place them."""
    if call.excinfo and isinstance(call.excinfo.value, WalshadowError):
        theirs = [entry for entry in _entries(call.excinfo.tb) if not _is_ours(entry)]
        theirs[-1].tb_next = None
        call.excinfo.traceback = call.excinfo.traceback[: len(list(_entries(call.excinfo.tb)))]


def _entries(entry: TracebackType | None) -> Iterator[TracebackType]:
    while entry:
        yield entry
        entry = entry.tb_next


def _is_ours(entry: TracebackType) -> bool:
    module = entry.tb_frame.f_globals.get("__name__", "")
    return module == "contextlib" or module.startswith(_OUR_MODULES)


def _describe(nodes: list[Node]) -> list[tuple[str, str]]:
    sections = []
    for node in reversed(nodes):
        role = type(node).__name__.lower()
        with contextlib.suppress(WalshadowError, OSError):  # never hide the failure itself
            sections.append((f"{role} postgresql.conf", mask_passwords(node.conf)))
            sections.append((f"{role} log (tail)", node._cluster.log_tail()))
    return sections


def _keep(node: Node) -> str:
    cluster = node._cluster
    state = f"psql {shlex.quote(node.dsn)}" if node.pid else "it is not running"
    return f"{cluster.title}, in {node.data_dir}\n  connect: {state}\n  remove:  {cluster.keep()}"
