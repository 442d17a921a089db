"""Write a report as text, as JSON, as GitHub's workflow annotations or as SARIF."""

import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from functools import lru_cache

from pytest_walshadow.check.checker import OWN_RULES
from pytest_walshadow.check.codes import CODES
from pytest_walshadow.check.problems import NOT_CHECKED, Fix, ReportedProblem
from pytest_walshadow.check.report import CheckReport, in_order
from pytest_walshadow.masking import visible
from pytest_walshadow.output import JSON_FORMAT, as_json, counted, shown, span

WIDTH = 100
MAX_LISTED_INPUTS = 10
_MAX_MESSAGE = 400
_COLOURS = {"error": "1;31", "warning": "1;33", "not checked": "1;36", "place": "1", "bar": "1;34"}


def format_report(
    report: CheckReport, style: str, *, show_unchecked: bool = False, colour: bool = False
) -> Iterator[str]:
    """The report piece by piece, so that a long one is never whole in memory."""
    problems = in_order(report.problems + report.not_checked) if show_unchecked else report.problems
    if style in ("json", "sarif"):
        yield from _streamed(_json(report) if style == "json" else _sarif(report, problems))
        yield "\n"
        return
    checked = {major for each in report.inputs for major in each.majors}
    for each in problems:
        lines = [_annotation(each)] if style == "github" else _paragraph(each, checked, colour)
        yield from (f"{line}\n" for line in lines)
    yield from (f"{line}\n" for line in _summary(report, show_unchecked))


def _streamed(document: Mapping[str, object], margin: str = "\n") -> Iterator[str]:
    """JSON in which each item of a long list, which is an iterator, has a line of its own."""
    if not any(isinstance(value, Iterator) for value in document.values()):
        yield as_json(document, indent=None)
        return
    for index, (key, value) in enumerate(document.items()):
        yield "," if index else "{"
        if not isinstance(value, Iterator):
            yield as_json({key: value})[1:-2].replace("\n", margin)
            continue
        yield f'{margin}  "{key}": ['
        for number, item in enumerate(value):
            yield f"{',' * bool(number)}{margin}    "
            yield from _streamed(item, f"{margin}    ")
        yield "]"
    yield f"{margin}}}"


def _level(problem: ReportedProblem, unchecked: str) -> str:
    """`unchecked` is the format's word for what is neither an error nor a warning."""
    return unchecked if problem.code == NOT_CHECKED else problem.severity


def _headline(problem: ReportedProblem) -> str:
    name, message = problem.name or "", problem.message
    is_named = not name or f" {name.lower()} " in f" {message.lower()}" or f'"{name}"' in message
    return _clipped(message if is_named else f"{name}: {message}")


def _clipped(text: str) -> str:
    if len(text) > _MAX_MESSAGE:
        text = f"{text[: _MAX_MESSAGE // 2]} ... {text[-_MAX_MESSAGE // 2 :]}"
    return visible(text)


def _paragraph(problem: ReportedProblem, checked: set[int], colour: bool) -> Iterator[str]:
    def paint(text: str, role: str) -> str:
        return f"\x1b[{_COLOURS[role]}m{text}\x1b[0m" if colour else text

    level = _level(problem, "not checked")
    parts = (problem.file, problem.line, problem.line and problem.column)
    place = ":".join(visible(str(part)) for part in parts if part)
    code = "" if problem.code == NOT_CHECKED else f" [{problem.code}]"
    is_general = not problem.majors or set(problem.majors) == checked
    majors = "" if is_general else f" (PostgreSQL\xa0{span(problem.majors)})"
    head = f"{place}: {level}:{code} "
    first, *rest = _wrapped(_headline(problem) + majors, min(len(head), WIDTH - 30))
    yield f"{paint(place + ':', 'place')} {paint(level + ':', level)}{code} {first}"
    yield from (f"    {line}" for line in rest)
    if problem.text and problem.text.strip():
        number = str(problem.line or "").rjust(3)
        text, before, width = _excerpt(problem, WIDTH - len(number) - 3)
        yield f"{paint(number + ' |', 'bar')} {text}"
        if width:
            bar = paint(" " * len(number) + " |", "bar")
            yield f"{bar} {' ' * before}{paint('^' * width, level)}"
    if problem.hint:
        automatic = " (--fix\xa0does\xa0this)" if problem.fix and problem.fix.certain else ""
        lines = _wrapped(f"fix: {_clipped(problem.hint)}{automatic}", 4)
        yield from (f"    {line}" for line in lines)
    yield ""


def _wrapped(text: str, used: int) -> list[str]:
    """Lines for a text of which the first starts at column `used`, and the others at 4."""
    lines = [text]
    if used + len(text) > WIDTH:
        # Slow to import, and a run that finds nothing wraps no text.
        import textwrap  # noqa: PLC0415

        indents = " " * used, " " * 4
        wrapper = textwrap.TextWrapper(WIDTH, *indents, break_on_hyphens=False)
        lines = [line.lstrip(" ") for line in wrapper.wrap(text)]
    # A line that began with two colons could pass for a workflow command.
    lines = [f"...{line}" if line.startswith("::") else line for line in lines]
    return [line.replace("\xa0", " ") for line in lines]


def _excerpt(problem: ReportedProblem, room: int) -> tuple[str, int, int]:
    """The part of the line that fits, how many cells precede the fault, and how many it fills."""
    text = problem.text or ""
    start = end = 0
    if problem.column and problem.end_column:
        start, end = problem.column - problem.text_column, problem.end_column - problem.text_column
        start = min(max(start, 0), len(text))
    head, fault, tail = (
        visible(part.replace("\t", "    "))
        for part in (text[:start][-room:], text[start:end][:room], text[max(start, end) :][:room])
    )
    head = head.lstrip(" ")
    if len(head + fault + tail) > room and len(head) > room // 2:
        head = f"...{head[3 - room // 2 :]}"
    line = head + fault + tail if head or fault else tail.lstrip(" ")
    if len(line) > room:
        line = f"{line[: room - 3]}..."
    width = max(_cells(line[len(head) : len(head) + len(fault)]), 1) if problem.column else 0
    return line, _cells(head), width


def _cells(text: str) -> int:
    wide = sum(unicodedata.east_asian_width(char) in "WF" for char in text)
    return len(text) + wide - sum(bool(unicodedata.combining(char)) for char in text)


def _summary(report: CheckReport, show_unchecked: bool) -> Iterator[str]:
    # A line that began with a file's name could pass for a workflow command.
    listed = report.inputs
    if len(listed) > MAX_LISTED_INPUTS:
        listed = [each for each in listed if not each.ok]
    for each in listed:
        yield f"Checked {shown(each.label)}: {each.outcome}"
    if others := len(report.inputs) - len(listed):
        yield f"Checked {counted(others, 'other configuration' if listed else 'configuration')}: ok"
    passed_over: dict[tuple[str | None, str], list[str]] = defaultdict(list)
    for problem in () if show_unchecked else report.not_checked:
        if not problem.majors:
            passed_over[problem.file, problem.message].append(str(problem.line or ""))
    for (file, reason), lines in passed_over.items():
        place = f"{file}:{','.join(filter(None, lines))}".removesuffix(":")
        yield f"Not checked: {reason if reason == OWN_RULES else shown(f'{place}: {reason}')}"
    if not report.inputs:
        yield "Nothing to check: no PostgreSQL configuration that can be judged was found"
    else:
        yield f"The rules are those of PostgreSQL {', '.join(report.releases)}"
    if report.servers:
        yield f"Asked real servers: {', '.join(report.servers)}"
    if report.fixed:
        yield f"Fixed {counted(report.fixed, 'problem')}"
    if problems := report.problems:
        levels = Counter(each.severity for each in problems)
        counts = f"{counted(levels['error'], 'error')}, {counted(levels['warning'], 'warning')}"
        fixable = sum(bool(each.fix and each.fix.certain) for each in problems)
        yield counts + (f"; --fix puts {fixable} right" if fixable and not report.fixed else "")
    if report.ignored:
        yield f"{report.ignored} ignored"
    if unchecked := sum(each.message != OWN_RULES for each in report.not_checked):
        yield f"{unchecked} not checked" + ("" if show_unchecked else " (see --show-unchecked)")


def _annotation(problem: ReportedProblem) -> str:
    def escape(text: str) -> str:
        return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")

    fields = {
        "file": problem.file,
        "line": problem.line,
        "title": problem.code + (f" (PostgreSQL {span(problem.majors)})" if problem.majors else ""),
        "col": problem.column,
        "endColumn": problem.end_column,
    }
    properties = ",".join(
        f"{key}={escape(str(value)).replace(':', '%3A').replace(',', '%2C')}"
        for key, value in fields.items()
        if value
    )
    lines = [_headline(problem)]
    if problem.text and problem.text.strip():
        lines.append(f"| {_clipped(problem.text.expandtabs().strip(' '))}")
    if problem.hint:
        lines.append(f"fix: {_clipped(problem.hint)}")
    message = escape("\n".join(lines))
    return f"::{_level(problem, 'notice')} {properties}::{message}"


def _json(report: CheckReport) -> dict[str, object]:
    def fix(found: Fix | None) -> object:
        return found and {"certain": found.certain, "edits": [e._asdict() for e in found.edits]}

    def unchecked(each: ReportedProblem) -> dict[str, object]:
        place = {"file": each.file, "line": each.line, "name": each.name}
        return {**place, "reason": each.message, "majors": each.majors, "column": each.column}

    input_keys = ("path", "kind", "majors", "refused_on", "label", "ok")
    return {
        "format": JSON_FORMAT,
        "ok": report.ok,
        "inputs": [{key: getattr(each, key) for key in input_keys} for each in report.inputs],
        "servers": report.servers,
        "problems": ({**each._asdict(), "fix": fix(each.fix)} for each in report.problems),
        "not_checked": map(unchecked, report.not_checked),
        "releases": report.releases,
        "unreadable": report.unreadable,
        "ignored": report.ignored,
        "fixed": report.fixed,
        "diff": report.diff,
    }


def _sarif(report: CheckReport, problems: list[ReportedProblem]) -> dict[str, object]:
    codes = sorted({each.code for each in problems})
    rules = [
        {
            "id": code,
            "shortDescription": {"text": CODES[code].summary},
            "fullDescription": {"text": CODES[code].explanation},
            "help": {"text": CODES[code].explanation},
        }
        for code in codes
    ]
    notices = [{"level": "error", "message": {"text": text}} for text in report.unreadable]
    run = {
        "tool": {"driver": {"name": "walshadow-conf", "rules": rules}},
        "invocations": [
            {"executionSuccessful": not notices, "toolExecutionNotifications": notices}
        ],
        "columnKind": "unicodeCodePoints",
        "results": (_sarif_result(each, codes.index(each.code)) for each in problems),
        "properties": {"releases": report.releases, "notChecked": len(report.not_checked)},
    }
    schema = "https://json.schemastore.org/sarif-2.1.0.json"
    return {"$schema": schema, "version": "2.1.0", "runs": iter([run])}


@lru_cache(maxsize=16)
def _artifact(path: str, directory: str) -> dict[str, str]:
    # Slow to import, and no other format needs it.
    from urllib.parse import quote  # noqa: PLC0415

    relative = os.path.relpath(path, directory)
    if relative.startswith(os.pardir):
        return {"uri": f"file://{quote(os.fsencode(os.path.abspath(path)))}"}
    return {"uri": quote(os.fsencode(relative))}


def _sarif_result(problem: ReportedProblem, rule: int) -> dict[str, object]:
    def region(line: int, column: int | None, end_column: int | None) -> dict[str, int]:
        fields = {"startLine": line, "startColumn": column, "endColumn": end_column}
        return {key: value for key, value in fields.items() if value}

    text = _headline(problem) + (f"\nfix: {_clipped(problem.hint)}" if problem.hint else "")
    place: dict[str, object] = {
        "artifactLocation": _artifact(problem.file or "", os.getcwd()),
        "region": region(problem.line or 1, problem.column, problem.end_column),
    }
    if problem.line and problem.text and problem.text_column == 1:
        snippet = {"text": _clipped(problem.text)}
        place["contextRegion"] = {"startLine": problem.line, "snippet": snippet}
    result: dict[str, object] = {
        "ruleId": problem.code,
        "ruleIndex": rule,
        "level": _level(problem, "note"),
        "message": {"text": text},
        "locations": [{"physicalLocation": place}],
        "properties": {"majors": problem.majors},
    }
    if problem.fix and problem.fix.edits:
        replacements: dict[str, list[object]] = {}
        for file, line, column, end_column, new in problem.fix.edits:
            deleted = region(line, column, end_column)
            replacement = {"deletedRegion": deleted, "insertedContent": {"text": new}}
            replacements.setdefault(file, []).append(replacement)
        changes = [
            {"artifactLocation": _artifact(file, os.getcwd()), "replacements": each}
            for file, each in replacements.items()
        ]
        description = {"text": _clipped(problem.hint or problem.code)}
        certainty = {"certain": problem.fix.certain}
        fix = {"description": description, "artifactChanges": changes, "properties": certainty}
        result["fixes"] = [fix]
    return result
