"""Turn the model's remedies into edits of the user's files, and apply those that are certain."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from os.path import commonprefix
from typing import NamedTuple

from pytest_walshadow.check.configuration import Configuration
from pytest_walshadow.check.problems import Fix, ReportedProblem, TextEdit
from pytest_walshadow.check.report import Assessment
from pytest_walshadow.check.source import Files, has_placeholder
from pytest_walshadow.guc.problems import Change, Diagnostic
from pytest_walshadow.guc.reader import MAX_BYTES
from pytest_walshadow.guc.text import decode, encode
from pytest_walshadow.majors import Version
from pytest_walshadow.masking import mask_line, visible

MAX_PASSES = 20


def fix_for(found: Diagnostic, configuration: Configuration) -> Fix | None:
    """The remedy in the language of each file that it touches, if that can express it."""
    if not found.remedy:
        return None
    edits: list[TextEdit] = []
    for change in found.remedy.changes:
        if (more := _edits(change, configuration)) is None:
            return None
        edits += more
    # An overridden line may still take effect: on another node, or earlier in a script.
    is_layered = configuration.kind != "conf" or configuration.config.arguments
    is_certain = found.remedy.certain and not (found.problem.code == "overridden" and is_layered)
    return Fix(is_certain, tuple(edits))


def _edits(change: Change, configuration: Configuration) -> list[TextEdit] | None:
    entry = change.entry
    if entry in configuration.config.placeholders and change.value != entry.value:
        return None
    if change.text is None:
        return configuration.edits(entry, change.name, change.value)
    old, new = entry.text or "", change.text
    if (
        not entry.file
        or not entry.line
        or entry.file in configuration.pinned
        or has_placeholder(old)
    ):
        return None
    if configuration.kind != "conf":  # a block in YAML ends at a line that is indented less
        indent = old[: len(old) - len(old.lstrip(" "))]
        new = indent + (f"#{new[1:].lstrip(' ')}" if new.startswith("#") else new.lstrip(" "))
    same = len(commonprefix([old, new]))  # noqa: RUF071 (these are no paths)
    tail = len(commonprefix([old[same:][::-1], new[same:][::-1]]))  # noqa: RUF071
    text = new[same : len(new) - tail]
    return [TextEdit(entry.file, entry.line, same + 1, len(old) - tail + 1, text)]


def agreed_between_majors(
    found: dict[ReportedProblem, set[Version]], count: int
) -> list[ReportedProblem]:
    """Each problem with its majors. A fix is certain only if all `count` versions ask for it."""
    votes: dict[Fix | None, set[Version]] = {}
    for each, versions in found.items():
        votes.setdefault(each.fix, set()).update(versions)
    return [
        each._replace(
            majors=tuple(sorted({major for major, _ in versions})),
            fix=each.fix
            and Fix(each.fix.certain and len(votes[each.fix]) == count, each.fix.edits),
        )
        for each, versions in found.items()
    ]


class FixPlan(NamedTuple):
    """Contents are by real path: those that the fixes rest on, and the new ones."""

    before: dict[str, bytes]
    changed: dict[str, bytes]
    fixed: int
    diff: str


def _diff(name: str, old: bytes, new: bytes) -> Iterator[str]:
    """A unified diff without secrets, and so without lines of context, which may hold some."""
    yield f"--- {visible(name)}\n+++ {visible(name)}\n"
    pairs = list(zip(old.split(b"\n"), new.split(b"\n"), strict=True))  # no edit adds a line
    for number, (was, now) in enumerate(pairs, 1):
        end = "\n\\ No newline at end of file\n" if number == len(pairs) else "\n"
        if was != now:
            yield f"@@ -{number} +{number} @@\n-{_safe(decode(was))}{end}+{_safe(decode(now))}{end}"


def _safe(line: str) -> str:
    body = line.removesuffix("\r")
    return "\t".join(map(visible, mask_line(body).split("\t"))) + line[len(body) :]


def plan(assess: Callable[[Files], Sequence[Assessment]]) -> FixPlan:
    """Apply certain fixes in memory and check again, until none is left.

    One fix can uncover another, and of two on one line only the first is applied in a pass.
    """
    disk: dict[str, bytes] = {}
    changed: dict[str, bytes] = {}
    names: dict[str, str] = {}
    count, assessments = 0, assess(Files({}, disk))
    for _ in range(MAX_PASSES):
        if not (chosen := _choose(assessments)):
            break
        by_file: dict[str, list[TextEdit]] = {}
        for edit in (edit for fix in chosen for edit in fix.edits):
            names.setdefault(real := os.path.realpath(edit.file), edit.file)
            by_file.setdefault(real, []).append(edit)
        read = Files(changed, disk).read
        edited = {real: _edited(read(real, MAX_BYTES), edits) for real, edits in by_file.items()}
        before, assessments = assessments, assess(Files(changed | edited, disk))
        if _readable(assessments) < _readable(before):
            break
        changed, count = changed | edited, count + len(chosen)
    parts = {real for each in assessments for real in each.configuration.reads} | changed.keys()
    diff = "".join(
        line for real in changed for line in _diff(names[real], disk[real], changed[real])
    )
    return FixPlan({real: disk[real] for real in disk.keys() & parts}, changed, count, diff)


def _readable(assessments: Sequence[Assessment]) -> int:
    return sum(not each.configuration.failure for each in assessments)


def _choose(assessments: Sequence[Assessment]) -> list[Fix]:
    """Certain fixes that share no line, and that every reader of their files asks for."""
    readers = Counter(real for each in assessments for real in each.configuration.reads)
    votes: Counter[frozenset[TextEdit]] = Counter()
    fixes = {}
    for assessment in assessments:
        own = {_real(p.fix): p.fix for p in assessment.problems if p.fix and p.fix.certain}
        votes.update(own.keys())
        fixes.update(own)
    chosen, taken = [], set[tuple[str, int]]()
    for edits, fix in fixes.items():
        lines = {(edit.file, edit.line) for edit in edits}
        if all(votes[edits] >= readers[file] for file, _ in lines) and not lines & taken:
            chosen.append(fix)
            taken |= lines
    return chosen


def _real(fix: Fix) -> frozenset[TextEdit]:
    return frozenset(edit._replace(file=os.path.realpath(edit.file)) for edit in fix.edits)


def _edited(content: bytes, edits: list[TextEdit]) -> bytes:
    lines = decode(content).split("\n")
    for _, number, start, end, text in sorted(set(edits), key=lambda edit: -edit.column):
        line = lines[number - 1]
        lines[number - 1] = line[: start - 1] + text + line[end - 1 :]
    return encode("\n".join(lines))
