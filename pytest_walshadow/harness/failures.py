"""What a failed test's report says about its nodes and daemons, and keeping nodes on request."""

from __future__ import annotations

import contextlib
import heapq
import re
import shlex
import sys
from collections.abc import Generator, Iterator
from functools import partial
from typing import NamedTuple, TypeVar

import pytest

from pytest_walshadow.harness import blocks
from pytest_walshadow.masking import mask_line, visible
from pytest_walshadow.nodes.daemons import Daemon
from pytest_walshadow.nodes.database import Database
from pytest_walshadow.nodes.node import Node, NodeGroup, describe, group_of
from pytest_walshadow.nodes.server import cluster_of

_Watched = TypeVar("_Watched", bound=Node | Database | Daemon)
_Kind = TypeVar("_Kind")

_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(\.\d+)?")


class _State(NamedTuple):
    summary: str
    conf: str | None
    log_tail: str


class Failures:
    def __init__(self, *, keep: bool) -> None:
        self.group = NodeGroup()
        """The current test's nodes."""
        self._keep = keep
        self._watched: list[Node | Database | Daemon] = []
        self._kept_notes: list[str] = []
        # A factory's nodes are gone before their test is reported, unless they are held for
        # keeping. Under Hypothesis many blocks fail, and the last one is the minimal example.
        self._last_error: BaseException | None = None
        self._states_at_error: dict[Node | Daemon, _State] = {}
        self._held = contextlib.ExitStack()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None, None, None]:
        """A fixture's daemon fails the test during which it died, and not a later one."""
        yield
        for daemon in self._all(Daemon):
            daemon.check()
        blocks.warn_of_unentered()

    def pytest_runtest_logfinish(self) -> None:
        self.group = NodeGroup()
        blocks.unentered.clear()

    @contextlib.contextmanager
    def watching(self, making: contextlib.AbstractContextManager[_Watched]) -> Iterator[_Watched]:
        """A failure's report describes what is made, even if the failure has ended this block."""
        with contextlib.ExitStack() as stack:
            self._watched.append(made := stack.enter_context(making))
            stack.callback(self._watched.remove, made)
            try:
                yield made
            except (Exception, pytest.fail.Exception) as error:
                if error is not self._last_error:  # else an inner block has seen more nodes
                    self.forget_failed_block()
                    self._last_error = error
                    self._states_at_error = {} if self._keep else self._states()
                if self._keep:
                    stack.push(self._held)  # inner blocks still end first
                    self._held = stack.pop_all()
                raise

    def lending(self, node: Node) -> contextlib.AbstractContextManager[Node]:
        """Watch a node, and close it."""
        return self.watching(contextlib.closing(node))

    def forget_failed_block(self) -> None:
        self._last_error, self._states_at_error = None, {}
        self._held.close()

    def _all(self, kind: type[_Kind]) -> list[_Kind]:
        return [one for one in self._watched if isinstance(one, kind)]

    def _living(self) -> list[Node]:
        nodes = [*self._all(Node), *(database.node for database in self._all(Database))]
        return [*{node: None for watched in nodes for node in group_of(watched).nodes}]

    def _states(self) -> dict[Node | Daemon, _State]:
        states = {}
        for one in self._living() + self._all(Daemon):
            # The test's mocks may still be active, and an error in a report hook ends the run.
            with contextlib.suppress(Exception):
                states[one] = _state(one)
        return states

    def explain(self, report: pytest.TestReport) -> None:
        """Add the topology, confs and logs to a report, and have its nodes kept if asked."""
        report.sections += _sections(self._states_at_error | self._states())
        for node in self._living() if self._keep else ():
            names = [db.name for db in self._all(Database) if group_of(db.node) is group_of(node)]
            urls = [node.url(dbname=name) for name in names] or [node.dsn]
            cluster_of(node).keeper = partial(self._note_kept, report.nodeid, node, urls)

    def _note_kept(self, test: str, node: Node, urls: list[str], removal: str) -> None:
        commands = "\n           ".join(f"psql {shlex.quote(url)}" for url in urls)
        state = commands if node.pid else "it is not running"
        self._kept_notes.append(
            f"{test}: {cluster_of(node).title}, in {node.data_dir}\n"
            f"  connect: {state}\n  remove:  {removal}"
        )

    def take_kept_notes(self) -> list[str]:
        notes, self._kept_notes = self._kept_notes, []
        return notes

    def close(self) -> None:
        """Name what an interrupted run kept after its last report."""
        self.forget_failed_block()
        for note in self.take_kept_notes():
            print(f"walshadow kept {note}", file=sys.stderr)


def _state(one: Node | Daemon) -> _State:
    if isinstance(one, Daemon):
        return _State(one.describe(), None, one.log_tail())
    conf = "\n".join(visible(mask_line(line.expandtabs())) for line in one.conf.split("\n"))
    return _State(describe(one), conf, cluster_of(one).log_tail())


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
