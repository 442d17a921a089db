"""The entrance: ask a running server first, and a new process only about what it cannot judge."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from pytest_walshadow.guc import Entry, Problem, Traits
from pytest_walshadow.guc.text import encode
from pytest_walshadow.oracle import guards, routes
from pytest_walshadow.oracle.answer import Answer
from pytest_walshadow.oracle.batches import check_values
from pytest_walshadow.oracle.complaints import blame
from pytest_walshadow.oracle.judges import Judges
from pytest_walshadow.oracle.live import Report
from pytest_walshadow.oracle.reading import Reading
from pytest_walshadow.oracle.routes import Means
from pytest_walshadow.oracle.starter import Outcome
from pytest_walshadow.oracle.tree import Tree
from pytest_walshadow.oracle.values import LazyValues
from pytest_walshadow.runtime.factory import ClusterFactory

Files = Mapping[str, str | bytes]

_UNKNOWN_RESOURCE = re.compile(r'"wal_consistency_checking".*Unrecognized key word', re.DOTALL)


class Oracle:
    """Starts nothing until asked. Use it from one thread at a time."""

    def __init__(self, postgres: ClusterFactory) -> None:
        self.version = postgres.major
        self.release = postgres.version
        self._judges = Judges(postgres)

    def close(self) -> None:
        self._judges.close()

    def evaluate(
        self, text: str | bytes, *, files: Files | None = None, start: bool = False
    ) -> Answer:
        """What the server does when started with `text` as its postgresql.conf.

        `files` holds the rest of the data directory by relative name. With `start`, the verdict
        and the values come from a real start even where a quicker means would do.
        """
        return self._answer(self._in_memory(text, files), start)

    def evaluate_file(self, path: str | os.PathLike[str], *, start: bool = False) -> Answer:
        """Evaluate a copy of a file or a data directory's, with its includes and auto.conf."""
        return self._answer(Tree.on_disk(path, self._judges.live.lex), start)

    def check_value(self, name: str, value: str) -> Sequence[Problem]:
        """What the server has against one value, rules between settings aside. Empty if nothing."""
        return self.check_values([(name, value)])[0]

    def check_values(self, pairs: Iterable[tuple[str, str]]) -> list[Sequence[Problem]]:
        """`check_value` for each name and value. Those with different names share a round trip."""
        return check_values(self._judges, [Entry(name, value) for name, value in pairs])

    def is_quick(self, name: str) -> bool:
        """Whether a lone line of this name is judged and read back with no new process."""
        facts = self._judges.live.facts
        key = facts.built_in(name)
        if key is None:
            return True
        means, _ = routes.second_opinion([key], facts)
        return means is Means.LIVE and routes.is_readable_live(key, facts)

    def read(self, text: str | bytes, *, files: Files | None = None) -> Reading:
        """What the server's lexer reads. Nothing is applied, so this is always quick."""
        return self._reading(self._judges.live.read(self._in_memory(text, files)))

    @cached_property
    def traits(self) -> Traits:
        """The facts of this build, for `guc.evaluate`."""
        live = self._judges.live

        def accepts(text: str) -> bool:
            return not live.read(Tree(encode(text))).refused

        return Traits.probe(accepts, time_zones=live.time_zones())

    def _in_memory(self, text: str | bytes, files: Files | None) -> Tree:
        return Tree.in_memory(encode(text), files or {}, self._judges.live.lex)

    def _reading(self, report: Report) -> Reading:
        return Reading(report.entries, report.unreadable, self._judges.live.facts)

    def _answer(self, tree: Tree, start: bool) -> Answer:
        facts = self._judges.live.facts
        report = self._judges.live.read(tree)
        reading = self._reading(report)
        keys = [facts.key(entry.name) for entry in report.entries]
        reasons = guards.held_back(keys, facts, is_on_disk=tree.is_on_disk)
        held = frozenset(reasons)
        problems = report.unreadable or self._certain(report.refused, keys, held)
        outcome = Outcome()
        if start:
            outcome = self._start(tree, keys, held, is_known=not report.unreadable)
            logged = blame(outcome.refusals, reading.entries, tree)
            # A log names no line for a bad value, but goes on after a syntax error.
            if len(logged) > len(problems) or not (logged or report.unreadable):
                problems = logged
        elif not problems:
            outcome, entries = self._second_opinion(report, keys, held)
            problems = blame(outcome.refusals, entries, tree)
        if outcome.too_large:
            reason = f"the server was not started with the {outcome.too_large} that it asks for"
            reasons["shared_memory_size"] = reason
        values = LazyValues(self._judges, reading, held, outcome if start else None)
        return Answer(self.version, reading, problems, reasons, None if problems else values)

    def _certain(
        self, refused: Sequence[Problem], keys: Sequence[str], held: frozenset[str]
    ) -> list[Problem]:
        """Of a running server's refusals, those that a start would make too."""
        doubtful = routes.misjudged_live(keys) if refused else set()
        if "wal_consistency_checking" in held:  # a start waits for the libraries' own words
            refused = [each for each in refused if not _UNKNOWN_RESOURCE.search(each.message)]
        key = self._judges.live.facts.key
        return [problem for problem in refused if key(problem.name or "") not in doubtful]

    def _start(
        self, tree: Tree, keys: Sequence[str], held: frozenset[str], *, is_known: bool
    ) -> Outcome:
        """Unless its every line is known, a file goes no further than the start's first phases."""
        return self._judges.starter.judge(
            tree, Means.START if is_known else Means.PARSE, keys, held
        )

    def _second_opinion(
        self, report: Report, keys: Sequence[str], held: frozenset[str]
    ) -> tuple[Outcome, Sequence[Entry]]:
        """Only the lines in question are passed on, so that many files share one answer."""
        means, needed = routes.second_opinion(
            [key for key in keys if key not in held], self._judges.live.facts
        )
        if not report.is_complete:
            return self._judges.judge(report.entries, max(means, Means.PARSE), held), report.entries
        if means is Means.LIVE:
            return Outcome(), ()
        entries = [entry for entry, key in zip(report.entries, keys, strict=True) if key in needed]
        return self._judges.judge(entries, means, frozenset()), entries
