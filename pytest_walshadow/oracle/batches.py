"""Many values in one file: pg_file_settings applies none, so each line is judged by itself."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from pytest_walshadow.guc import Entry, Problem
from pytest_walshadow.guc.text import decode, encode
from pytest_walshadow.oracle.complaints import as_problem, blame
from pytest_walshadow.oracle.judges import Judges
from pytest_walshadow.oracle.routes import Means, is_settled_live
from pytest_walshadow.oracle.tree import MAIN, Tree
from pytest_walshadow.oracle.wire import Message


def check_values(judges: Judges, entries: Sequence[Entry]) -> list[Sequence[Problem]]:
    """A name may stand once in a file, since only its last line is checked."""
    files: dict[int, list[int]] = defaultdict(list)
    seen = Counter[str]()
    for index, entry in enumerate(entries):
        # An unknown name or a NUL would keep the other lines from being checked.
        is_sociable = judges.live.facts.built_in(entry.name) and "\0" not in entry.value
        files[seen[entry.name] if is_sociable else -1 - index].append(index)
        seen[entry.name] += 1
    found: dict[int, Sequence[Problem]] = {}
    for indexes in files.values():
        verdicts = _check_together(judges, [entries[index] for index in indexes])
        found.update(zip(indexes, verdicts, strict=True))
    return [found[index] for index in range(len(entries))]


def _check_together(judges: Judges, entries: Sequence[Entry]) -> list[Sequence[Problem]]:
    live = judges.live
    tree = Tree.in_memory(Tree.of_lines(entries).files[MAIN], {}, live.lex)
    report = live.read(tree)
    meant = [(entry.name, decode(encode(entry.value))) for entry in entries]
    is_carried = not report.unreadable and [entry[:2] for entry in report.entries] == meant
    if len(entries) > 1 and not (is_carried and report.is_complete):
        half = len(entries) // 2
        return _check_together(judges, entries[:half]) + _check_together(judges, entries[half:])
    if not is_carried:
        message = Message("a configuration file cannot carry {!a} = {!a}".format(*meant[0]))
        return [[as_problem(message, entries[0], tree, "unwritable")]]
    refused = {problem.line: problem for problem in report.refused}

    def verdict(line: int, entry: Entry) -> Sequence[Problem]:
        key = live.facts.key(entry.name)
        if report.is_complete and is_settled_live(key, accepted=line not in refused):
            return [refused[line]._replace(file=None, line=None)] if line in refused else []
        return blame(judges.judge([entry], Means.PARSE, frozenset()).refusals, [entry], tree)

    return [verdict(line, entry) for line, entry in enumerate(entries, 1)]
