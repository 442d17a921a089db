"""What a failed test's report says about its servers."""

from __future__ import annotations

import contextlib
import shlex
import sys
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, TypeVar

import pytest

from pytest_walshadow.errors import WalshadowError
from pytest_walshadow.masking import mask_passwords

if TYPE_CHECKING:
    from pytest_walshadow.nodes.node import Node
    from pytest_walshadow.shadow.shadow import Shadow

NodeT = TypeVar("NodeT", bound="Node")


class Failures:
    def __init__(self, *, keep: bool) -> None:
        self._keep = keep
        self._live_nodes: list[Node] = []
        self._kept_notes: list[str] = []
        # A factory's pair is gone before its test is reported, unless it is held for keeping.
        # Under Hypothesis many pairs fail, and the last one is the minimal example.
        self._failed_pair_sections: list[tuple[str, str]] = []
        self._held = contextlib.ExitStack()

    @contextlib.contextmanager
    def watching(self, making: contextlib.AbstractContextManager[NodeT]) -> Iterator[NodeT]:
        """While the node lives, a failure's report describes it."""
        with making as node:
            self._live_nodes.append(node)
            try:
                yield node
            finally:
                self._live_nodes.remove(node)

    def note_failed_pair(self, shadow: Shadow, teardown: contextlib.ExitStack) -> None:
        self.forget_failed_pair()
        if self._keep:
            self._held = teardown.pop_all()
        else:
            self._failed_pair_sections = _describe([shadow.source, shadow])

    def forget_failed_pair(self) -> None:
        self._failed_pair_sections = []
        self._held.close()

    def explain(self, report: pytest.TestReport) -> None:
        """Add confs and logs to a failure's report, and have its nodes kept if that was asked."""
        report.sections += _describe(self._live_nodes) + self._failed_pair_sections
        for node in self._live_nodes if self._keep else ():
            node._cluster.keeper = partial(self._note_kept, report.nodeid, node)

    def _note_kept(self, test: str, node: Node, removal: str) -> None:
        cluster = node._cluster
        state = f"psql {shlex.quote(node.dsn)}" if cluster.find_running() else "it is not running"
        self._kept_notes.append(
            f"{test}: {cluster.title}, in {node.data_dir}\n  connect: {state}\n  remove:  {removal}"
        )

    def take_kept_notes(self) -> list[str]:
        notes, self._kept_notes = self._kept_notes, []
        return notes

    def close(self) -> None:
        """Name what an interrupted run kept after its last report."""
        self.forget_failed_pair()
        for note in self.take_kept_notes():
            print(f"walshadow kept {note}", file=sys.stderr)


def _describe(nodes: list[Node]) -> list[tuple[str, str]]:
    sections = []
    for node in reversed(nodes):
        role = type(node).__name__.lower()
        with contextlib.suppress(WalshadowError, OSError):  # never hide the failure itself
            sections.append((f"{role} postgresql.conf", mask_passwords(node.conf)))
            sections.append((f"{role} log (tail)", node._cluster.log_tail()))
    return sections
