"""The oracle asks a running server first, and a new process only about what that cannot judge."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, cached_property

from pytest_walshadow.errors import SetupError
from pytest_walshadow.guc.problems import Entry, Problem
from pytest_walshadow.guc.reader import MAIN_FILE
from pytest_walshadow.guc.text import decode, encode
from pytest_walshadow.guc.traits import Traits
from pytest_walshadow.masking import mask_problem
from pytest_walshadow.runtime.factory import ClusterFactory
from pytest_walshadow.servers.oracle import guards
from pytest_walshadow.servers.oracle.answers import (
    Answer,
    Reading,
    ReloadAnswer,
    ServerCatalog,
    ServerSetting,
    Shown,
    as_problem,
    blame,
)
from pytest_walshadow.servers.oracle.readback import LazyValues
from pytest_walshadow.servers.oracle.routes import ProbeLevel, Routes
from pytest_walshadow.servers.oracle.running import FileSettings, RunningProbe
from pytest_walshadow.servers.oracle.startup import ProbeResult, StartupProbe
from pytest_walshadow.servers.oracle.tree import ConfTree, ScratchCluster, conf_text
from pytest_walshadow.servers.oracle.wire import ServerMessage

Files = Mapping[str, str | bytes]
Pair = tuple[str, str]

_UNKNOWN_RESOURCE = re.compile(r'"wal_consistency_checking".*Unrecognized key word', re.DOTALL)
_MIN_SHARING = 6  # a start costs about as much as this many runs of `postgres -C`


class Oracle:
    """A real server's verdicts. It starts nothing until asked, and serves one thread at a time."""

    def __init__(self, factory: ClusterFactory) -> None:
        self.version = factory.major
        """The major, such as 18."""
        self.release = factory.version
        """The release, such as `18.6`."""
        self.factory = factory
        self._running = RunningProbe(factory)
        self._scratch = ScratchCluster(factory, "scratch server")

    def close(self) -> None:
        """Stop the oracle's servers."""
        self._running.close()
        self._scratch.close()

    def evaluate(
        self, text: str | bytes, *, files: Files | None = None, start: bool = False
    ) -> Answer:
        """What the server does when started with `text` as its postgresql.conf.

        `files` holds the rest of the data directory by relative name. With `start`, the verdict
        and the values come from a real start even where a quicker probe would do.
        """
        return self._answer(self._in_memory(text, files), start)

    def evaluate_file(self, path: str | os.PathLike[str], *, start: bool = False) -> Answer:
        """Evaluate a copy of a file or a data directory's, with its includes and auto.conf."""
        return self._answer(ConfTree.on_disk(path, self._running.lex), start)

    def read(self, text: str | bytes, *, files: Files | None = None) -> Reading:
        """What the server's lexer reads. Nothing is applied, so this is always quick."""
        found = self._running.read(self._in_memory(text, files))
        return Reading(found.entries, found.unreadable, self._catalog)

    def check_value(self, name: str, value: str) -> Sequence[Problem]:
        """The server's objections to one value, rules between settings aside. Empty if none."""
        return self.check_values([(name, value)])[0]

    def check_values(self, pairs: Iterable[tuple[str, str]]) -> list[Sequence[Problem]]:
        """`check_value` for each name and value. Those with different names share a round trip."""
        entries = [Entry(name, value) for name, value in pairs]
        batches: dict[int, list[int]] = defaultdict(list)
        seen = Counter[str]()  # only the last line of a name is checked
        for index, entry in enumerate(entries):
            # An unknown name or a NUL would keep the other lines from being checked.
            can_batch = self._catalog.built_in(entry.name) and "\0" not in entry.value
            batches[seen[entry.name] if can_batch else -1 - index].append(index)
            seen[entry.name] += 1
        found: dict[int, Sequence[Problem]] = {}
        for indexes in batches.values():
            verdicts = self._check_together([entries[index] for index in indexes])
            found.update(zip(indexes, verdicts, strict=True))
        return [found[index] for index in range(len(entries))]

    def start_together(self, pairs: Iterable[Pair]) -> dict[Pair, Shown]:
        """Read back many valid one-line configurations with a few starts.

        Settings share a start only where neither bears on the other. The result has the `setting`
        and `show` of each pair that was settled so. Ask `evaluate` about the rest: those that are
        quick anyway, held back, left without company, or in a start that failed.
        """
        queues: dict[frozenset[str], list[Pair]] = defaultdict(list)
        for name, value in dict.fromkeys(pairs):
            key = self._catalog.built_in(name)
            if key and not self._routes.is_quick(key) and (family := self._routes.family(key)):
                queues[family].append((name, value))
        found: dict[Pair, Shown] = {}
        while len(batch := [queue.pop(0) for queue in queues.values() if queue]) >= _MIN_SHARING:
            result = self._startup.judge_lines([Entry(*pair) for pair in batch], ProbeLevel.START)
            for pair in batch:
                key = self._catalog.key(pair[0])
                if result.values and key in result.values and key not in result.overridden:
                    found[pair] = result.values[key]
        return found

    def reload(self, first: str | bytes | Files, *then: str | bytes | Files) -> list[ReloadAnswer]:
        """Start a server with `first`, and have it reload each of `then` in turn.

        Each is the text of postgresql.conf, or a mapping of it and other files by relative name.
        There is an answer for each reload, up to one that stops the server.
        """
        confs = (
            each if isinstance(each, Mapping) else {MAIN_FILE: each} for each in (first, *then)
        )
        trees = [self._in_memory(files.get(MAIN_FILE, ""), files) for files in confs]
        readings = [self._running.read(tree) for tree in trees]
        if any(problem.code == "crash" for each in readings for problem in each.unreadable):
            raise SetupError("reading one of these configurations crashes the server")
        problems = readings[0].unreadable  # no start is given a line that has not been seen
        if not problems:
            keys = {self._catalog.key(entry.name) for each in readings for entry in each.entries}
            held = guards.held_back(keys, self._catalog, is_on_disk=False)
            started, answers = self._startup.reloads(trees, keys, held)
            if not (problems := blame(started.refusals, readings[0].entries, trees[0])):
                return answers
        raise SetupError(
            f"no server starts with the first configuration: {mask_problem(problems[0])}"
        )

    def is_quick(self, name: str) -> bool:
        """Whether a lone line of this name is judged and read back with no new process."""
        key = self._catalog.built_in(name)
        return key is None or self._routes.is_quick(key)

    def has_file(self, path: str) -> bool:
        """Whether the server sees a file there. The path may begin with `$libdir`."""
        return self._running.has_file(path)

    @property
    def settings(self) -> Mapping[str, ServerSetting]:
        """The built-in settings that this server's pg_settings lists, by name in lower case."""
        return self._catalog.listed

    @cached_property
    def traits(self) -> Traits:
        """The facts of this build, for `guc.evaluate`."""
        return Traits.probe(self._running.accepts, time_zones=self._running.time_zones())

    @property
    def _catalog(self) -> ServerCatalog:
        return self._running.catalog

    @property
    def _routes(self) -> Routes:
        return self._running.routes

    @cached_property
    def _startup(self) -> StartupProbe:
        return StartupProbe(self._scratch, self._catalog)

    def _in_memory(self, text: str | bytes, files: Files | None) -> ConfTree:
        return ConfTree.in_memory(encode(text), files or {}, self._running.lex)

    def _answer(self, tree: ConfTree, start: bool) -> Answer:
        catalog = self._catalog
        found = self._running.read(tree)
        reading = Reading(found.entries, found.unreadable, catalog)
        keys = [catalog.key(entry.name) for entry in found.entries]
        reasons = guards.held_back(keys, catalog, is_on_disk=tree.is_on_disk)
        held = frozenset(reasons)
        problems = found.unreadable or self._certain(found.refused, keys, held)
        result, started = ProbeResult(), None
        if start:
            # A file with lines that have not been seen could hold anything, so it is only parsed.
            level = ProbeLevel.PARSE if found.unreadable else ProbeLevel.START
            result = started = self._startup.judge(tree, level, keys, held)
            logged = blame(result.refusals, reading.entries, tree)
            # A log names no line for a bad value, but goes on after a syntax error.
            if len(logged) > len(problems) or not (logged or found.unreadable):
                problems = logged
        elif not problems:
            result, entries = self._second_opinion(found, keys, held)
            problems = blame(result.refusals, entries, tree)
            started = result if result.values and len(entries) == len(keys) else None
        if result.too_large:
            reason = f"the server was not started with the {result.too_large} that it asks for"
            reasons["shared_memory_size"] = reason
        values = LazyValues(self._running, self._startup, reading, held, started)
        return Answer(self.version, reading, catalog, problems, reasons, cache(values.get))

    def _certain(
        self, refused: Sequence[Problem], keys: Sequence[str], held: frozenset[str]
    ) -> list[Problem]:
        """Of the running probe's refusals, those that a start would make too."""
        doubtful = self._routes.misjudged(keys) if refused else set()
        if "wal_consistency_checking" in held:  # a start waits for the libraries' own words
            refused = [each for each in refused if not _UNKNOWN_RESOURCE.search(each.message)]
        return [each for each in refused if self._catalog.key(each.name or "") not in doubtful]

    def _second_opinion(
        self, found: FileSettings, keys: Sequence[str], held: frozenset[str]
    ) -> tuple[ProbeResult, Sequence[Entry]]:
        """Only the lines in question are passed on, so that many files share one answer."""
        level, needed = self._routes.second_opinion([key for key in keys if key not in held])
        if not found.is_complete:
            level = max(level, ProbeLevel.PARSE)
            return self._startup.judge_lines(found.entries, level, held), found.entries
        if level is ProbeLevel.RUNNING:
            return ProbeResult(), ()
        entries = [entry for entry, key in zip(found.entries, keys, strict=True) if key in needed]
        return self._startup.judge_lines(entries, level), entries

    def _check_together(self, entries: Sequence[Entry]) -> list[Sequence[Problem]]:
        """pg_file_settings applies no line, so it judges each by itself."""
        tree = self._in_memory(conf_text(entries), None)
        found = self._running.read(tree)
        meant = [(entry.name, decode(encode(entry.value))) for entry in entries]
        is_intact = not found.unreadable and [entry[:2] for entry in found.entries] == meant
        if len(entries) > 1 and not (is_intact and found.is_complete):
            half = len(entries) // 2
            return self._check_together(entries[:half]) + self._check_together(entries[half:])
        if not is_intact:
            text = "a configuration file cannot carry {!a} = {!a}".format(*meant[0])
            return [[as_problem(ServerMessage(text), entries[0], tree, "unwritable")]]
        refused = {problem.line: problem for problem in found.refused}

        def verdict(line: int, entry: Entry) -> Sequence[Problem]:
            key = self._catalog.key(entry.name)
            if found.is_complete and self._routes.is_final(key, accepted=line not in refused):
                return [refused[line]._replace(file=None, line=None)] if line in refused else []
            return blame(
                self._startup.judge_lines([entry], ProbeLevel.PARSE).refusals, [entry], tree
            )

        return [verdict(line, entry) for line, entry in enumerate(entries, 1)]
