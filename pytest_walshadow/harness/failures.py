"""What a failed test's report says about its nodes and daemons, and keeping nodes on request."""

from __future__ import annotations

import contextlib
import heapq
import re
import shlex
import sys
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple, TypeVar

import pytest

from pytest_walshadow.masking import mask_line, visible
from pytest_walshadow.nodes.daemons import Daemon
from pytest_walshadow.nodes.database import Database
from pytest_walshadow.nodes.node import Node, NodeGroup

NodeT = TypeVar("NodeT", bound=Node)

_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(\.\d+)?")


class _State(NamedTuple):
    summary: str
    conf: str | None
    log_tail: str


class Failures:
    def __init__(self, *, keep: bool) -> None:
        self.group = NodeGroup()
        """The current test's nodes."""
        self.daemons: list[Daemon] = []
        """Those whose `with` blocks are open."""
        self.databases: list[Database] = []
        """Likewise."""
        self._keep = keep
        self._watched: list[Node] = []
        self._kept_notes: list[str] = []
        # A factory's nodes are gone before their test is reported, unless they are held for
        # keeping. Under Hypothesis many blocks fail, and the last one is the minimal example.
        self._last_error: BaseException | None = None
        self._states_at_error: dict[Node | Daemon, _State] = {}
        self._held = contextlib.ExitStack()

    def pytest_runtest_logfinish(self) -> None:
        self.group = NodeGroup()

    @contextlib.contextmanager
    def watching(self, making: contextlib.AbstractContextManager[NodeT]) -> Iterator[NodeT]:
        """While the node lives, a failure's report describes it and its group."""
        with making as node:
            self._watched.append(node)
            try:
                yield node
            finally:
                self._watched.remove(node)

    @contextlib.contextmanager
    def block(self) -> Iterator[contextlib.ExitStack]:
        """A factory's `with` block. If it fails, the report still describes the nodes in it."""
        with contextlib.ExitStack() as stack:
            try:
                yield stack
            except (Exception, pytest.fail.Exception) as error:
                if error is not self._last_error:  # else an inner block has seen more nodes
                    self.forget_failed_pair()
                    self._last_error = error
                    self._states_at_error = {} if self._keep else self._states()
                if self._keep:
                    self._held.enter_context(stack.pop_all())
                raise

    @contextlib.contextmanager
    def lending(self, node: NodeT) -> Iterator[NodeT]:
        """A `block` that watches a node, and closes it."""
        with self.block() as stack:
            yield stack.enter_context(self.watching(contextlib.closing(node)))

    def forget_failed_pair(self) -> None:
        self._last_error, self._states_at_error = None, {}
        self._held.close()

    def _living(self) -> list[Node]:
        return [*{node: None for watched in self._watched for node in watched.group.nodes}]

    def _states(self) -> dict[Node | Daemon, _State]:
        states = {}
        everything: list[Node | Daemon] = [*self._living(), *self.daemons]
        for one in everything:
            # The test's mocks may still be active, and an error in a report hook ends the run.
            with contextlib.suppress(Exception):
                states[one] = _state(one)
        return states

    def explain(self, report: pytest.TestReport) -> None:
        """Add the topology, confs and logs to a report, and have its nodes kept if asked."""
        report.sections += _sections(self._states_at_error | self._states())
        for node in self._living() if self._keep else ():
            names = [db.name for db in self.databases if db.node.group is node.group]
            urls = [node.url(dbname=name) for name in names] or [node.dsn]
            node.cluster.keeper = partial(self._note_kept, report.nodeid, node, urls)

    def _note_kept(self, test: str, node: Node, urls: list[str], removal: str) -> None:
        commands = "\n           ".join(f"psql {shlex.quote(url)}" for url in urls)
        state = commands if node.pid else "it is not running"
        self._kept_notes.append(
            f"{test}: {node.cluster.title}, in {node.data_dir}\n"
            f"  connect: {state}\n  remove:  {removal}"
        )

    def take_kept_notes(self) -> list[str]:
        notes, self._kept_notes = self._kept_notes, []
        return notes

    def close(self) -> None:
        """Name what an interrupted run kept after its last report."""
        self.forget_failed_pair()
        for note in self.take_kept_notes():
            print(f"walshadow kept {note}", file=sys.stderr)


def _state(one: Node | Daemon) -> _State:
    if isinstance(one, Daemon):
        return _State(one.describe(), None, one.log_tail())
    conf = "\n".join(visible(mask_line(line.expandtabs())) for line in one.conf.split("\n"))
    return _State(one.describe(), conf, one.cluster.log_tail())


def _sections(states: dict[Node | Daemon, _State]) -> list[tuple[str, str]]:
    if not states:
        return []
    labels: list[str] = []
    for count, node in enumerate(states, 1):  # two pairs have the same names
        labels.append(f"{node.name}#{count}" if node.name in labels else node.name)
    labelled = list(zip(labels, states, states.values(), strict=True))
    width = max(map(len, labels))
    topology = (label + state.summary.removeprefix(node.name) for label, node, state in labelled)
    logs = (_timed(state.log_tail, label.ljust(width)) for label, _, state in labelled)
    merged = heapq.merge(*logs, key=lambda entry: entry[0])
    return [
        ("topology", "\n".join(topology)),
        *(
            (f"{label} postgresql.conf", state.conf)
            for label, _, state in labelled
            if state.conf is not None
        ),
        ("logs (tails, in time order)", "\n".join(line for _, line in merged)),
    ]


def _timed(log: str, label: str) -> Iterator[tuple[str, str]]:
    """Each line with its time. One that has none stays with the line before it."""
    time = ""
    for line in log.split("\n"):
        time = found[0] if (found := _TIMESTAMP.match(line)) else time
        yield time, f"{label} | {line}"
