"""One server's two clusters, made when first needed, and a memory of the slow answers."""

from collections.abc import Sequence
from functools import lru_cache

from pytest_walshadow.errors import SetupError
from pytest_walshadow.guc import Entry
from pytest_walshadow.oracle.live import Live
from pytest_walshadow.oracle.routes import Means
from pytest_walshadow.oracle.starter import Outcome, Starter
from pytest_walshadow.oracle.tree import Tree
from pytest_walshadow.runtime.factory import ClusterFactory

_REMEMBERED = 512

_Lines = tuple[tuple[str, str], ...]


class Judges:
    def __init__(self, postgres: ClusterFactory) -> None:
        self._postgres = postgres
        self._live: Live | None = None
        self._starter: Starter | None = None
        self._is_closed = False
        self._outcome = lru_cache(_REMEMBERED)(self._judge)
        self._printed = lru_cache(_REMEMBERED)(self._print)

    @property
    def live(self) -> Live:
        if self._is_closed:
            raise SetupError("this oracle is closed; read an answer's values before closing it")
        self._live = self._live or Live(self._postgres)
        return self._live

    @property
    def starter(self) -> Starter:
        facts = self.live.facts
        self._starter = self._starter or Starter(self._postgres, facts)
        return self._starter

    def close(self) -> None:
        self._is_closed = True
        for judge in (self._live, self._starter):
            if judge:
                judge.close()

    def judge(self, entries: Sequence[Entry], means: Means, held: frozenset[str]) -> Outcome:
        """The outcome for a file of just these lines."""
        return self._outcome(_lines(entries), means, held)

    def printed(self, entries: Sequence[Entry], key: str, held: frozenset[str]) -> str | None:
        return self._printed(_lines(entries), key, held)

    def _judge(self, lines: _Lines, means: Means, held: frozenset[str]) -> Outcome:
        keys = {self.live.facts.key(name) for name, _ in lines}
        return self.starter.judge(_tree(lines), means, keys, held)

    def _print(self, lines: _Lines, key: str, held: frozenset[str]) -> str | None:
        return self.starter.printed(_tree(lines), key, held)


def _lines(entries: Sequence[Entry]) -> _Lines:
    return tuple((entry.name, entry.value) for entry in entries)


def _tree(lines: _Lines) -> Tree:
    return Tree.of_lines(Entry(*line) for line in lines)
