"""Print a report as text, as JSON or as GitHub's workflow annotations."""

import os
import sys
from collections import Counter
from collections.abc import Iterator

from pytest_walshadow.check.report import NOT_CHECKED, Finding, Report, Verdict, level
from pytest_walshadow.cli.output import counted, print_json, span
from pytest_walshadow.guc import Problem
from pytest_walshadow.masking import visible

_WIDEST = 400
_COLOURS = {"error": "1;31", "warning": "1;33", "not checked": "1;36"}
_ANNOTATIONS = {"error": "error", "warning": "warning", "not checked": "notice"}


def print_report(report: Report, style: str) -> None:
    findings = report.findings()
    if style == "json":
        print_json(_as_json(report, findings))
        return
    describe = _annotation if style == "github" else _paragraph
    sys.stdout.writelines(f"{describe(finding)}\n" for finding in findings)
    sys.stdout.writelines(f"{line}\n" for line in _summary(report, findings))


def _paragraph(finding: Finding) -> str:
    problem = finding.problem
    where = ":".join(visible(str(part)) for part in (problem.file, problem.line) if part)
    label = level(problem)
    if sys.stdout.isatty() and not os.environ.get("NO_COLOR"):
        label = f"\x1b[{_COLOURS[label]}m{label}\x1b[0m"
    code = "" if problem.code == NOT_CHECKED else f" [{problem.code}]"
    lines = [f"{where}: {label}: {_headline(problem)}{code} (PostgreSQL {span(finding.majors)})"]
    return "\n".join(lines + [f"    {detail}" for detail in _details(problem)])


def _annotation(finding: Finding) -> str:
    problem = finding.problem
    title = f"{problem.code} (PostgreSQL {span(finding.majors)})"
    properties = ",".join(
        f"{key}={_escape(str(value)).replace(':', '%3A').replace(',', '%2C')}"
        for key, value in (("file", problem.file), ("line", problem.line), ("title", title))
        if value
    )
    message = _escape("\n".join([_headline(problem), *_details(problem)]))
    return f"::{_ANNOTATIONS[level(problem)]} {properties}::{message}"


def _escape(text: str) -> str:
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")


def _headline(problem: Problem) -> str:
    name, message = problem.name or "", problem.message
    is_named = not name or f" {name} " in f" {message}" or f'"{name}"' in message
    return _clipped(message if is_named else f"{name}: {message}")


def _details(problem: Problem) -> Iterator[str]:
    if problem.text and problem.text.strip():
        yield f"| {_clipped(problem.text.expandtabs().strip(' '))}"
    if problem.hint:
        yield f"fix: {_clipped(problem.hint)}"


def _clipped(text: str) -> str:
    if len(text) > _WIDEST:
        text = f"{text[: _WIDEST // 2]} ... {text[-_WIDEST // 2 :]}"
    return visible(text)


def _summary(report: Report, findings: list[Finding]) -> Iterator[str]:
    # A line that began with a file's name could pass for a workflow command.
    for verdict in report.verdicts:
        yield f"Checked {visible(verdict.input.path)}: {_outcome(verdict)}"
    if report.servers:
        yield f"Asked real servers: {', '.join(report.servers)}"
    if findings:
        levels = Counter(level(finding.problem) for finding in findings)
        counts = [counted(levels[name], name) for name in ("error", "warning")]
        if levels["not checked"]:
            counts.append(f"{levels['not checked']} not checked")
        yield ", ".join(counts)


def _outcome(verdict: Verdict) -> str:
    if "limit" in verdict.codes:
        return "no verdict, as it is past a limit"
    fine = [major for major in verdict.majors if major not in verdict.refused_on]
    if not verdict.refused_on:
        caveat = ", as far as it could be checked" if NOT_CHECKED in verdict.codes else ""
        return f"ok on PostgreSQL {span(fine)}{caveat}"
    refused = f"refused on PostgreSQL {span(verdict.refused_on)}"
    return f"{refused} but not on {span(fine)} (choose majors with --pg)" if fine else refused


def _as_json(report: Report, findings: list[Finding]) -> dict[str, object]:
    return {
        "ok": report.ok,
        "inputs": [
            {"path": source.path, "kind": source.kind, "majors": majors, "refused_on": refused}
            for source, majors, refused, _ in report.verdicts
        ],
        "servers": report.servers,
        "problems": [
            {**problem._asdict(), "majors": majors}
            for problem, majors in findings
            if problem.code != NOT_CHECKED
        ],
        "not_checked": [
            {
                "file": problem.file,
                "line": problem.line,
                "name": problem.name,
                "reason": problem.message,
                "majors": majors,
            }
            for problem, majors in findings
            if problem.code == NOT_CHECKED
        ],
    }
