"""A report as text, JSON, JUnit XML or Markdown."""

import html
import json
import re
from collections.abc import Callable, Container, Iterator, Mapping
from xml.etree import ElementTree

from pytest_walshadow.conform.display import block, describe, one_line
from pytest_walshadow.conform.findings import Finding, role_of
from pytest_walshadow.conform.report import ConformanceReport, coverage

JSON_FORMAT = 1
_MAX_OTHER_IDS = 3


def as_text(report: ConformanceReport, shown: Container[str] = ()) -> str:
    """`shown` holds the ids of findings that the reader has seen in full, on another major."""
    lines = [f"Subject: {one_line(report.name)} (seed {report.seed})"]
    lines += [f"  {line}" for line in _coverage_lines(report)]
    in_full, folded = ([f for f in some if f.id not in shown] for some in _by_prominence(report))
    for finding in in_full:
        lines += ["", finding.id, *(f"  {line}" for line in _detail_lines(report, finding))]
    if folded:
        lines += ["", "On exotic inputs only (a replay shows each in full):"]
    for finding in folded:
        details = filter(None, (finding.example.why, report.replay_command(finding)))
        lines += ["", finding.id, *(f"  {line}" for line in details)]
    if again := [finding.id for finding in report.new if finding.id in shown]:
        lines += ["", f"As shown for another major: {', '.join(again)}"]
    if rows := report.accounted_for:
        lines += ["", *(f"{key}: {state}".rstrip() for key, state in rows)]
    return "\n".join([*lines, "", report.verdict(), ""])


def _by_prominence(report: ConformanceReport) -> tuple[list[Finding], list[Finding]]:
    """Exotic findings are folded, unless there are no others."""
    ordinary = [finding for finding in report.new if not finding.example.is_exotic] or report.new
    return ordinary, report.new[len(ordinary) :]


def _coverage_lines(report: ConformanceReport) -> Iterator[str]:
    servers: dict[tuple[str, str], list[str]] = {}
    for run in report.runs:
        servers.setdefault((run.role, coverage(run)), []).append(report.servers[run.major])
    for (role, text), releases in servers.items():
        yield f"{role} on PostgreSQL {', '.join(releases)}: {text}"
    for reason in report.skipped:
        yield f"skipped: {one_line(reason)}"
    for note in report.notes:
        yield f"note: {note}"


def _headline(finding: Finding) -> str:
    return f"{finding.symptom.harm.value.capitalize()}: {finding.symptom.summary}."


def _detail_lines(report: ConformanceReport, finding: Finding) -> list[str]:
    example = finding.example
    rows = {"input": describe(example.case), "subject": [one_line(example.fault.subject)]}
    rows["stderr"] = block(example.fault.stderr)
    results = _server_results(finding)
    for result in results.values():
        majors = ", ".join(str(major) for major in results if results[major] == result)
        rows[f"PostgreSQL {majors}"] = [result]
    if example.why:
        rows["why"] = [example.why]
    if finding.input_count > 1:
        rows["seen on"] = [f"{finding.input_count} inputs{_other_ids(finding)}"]
    if finding.id in report.baseline.entries and any(finding is each for each in report.new):
        rows["baseline"] = ["lists this id, but not this outcome on this input"]
    rows["replay"] = [report.replay_command(finding)]
    width, lines = max(map(len, rows)), [_headline(finding)]
    for label, texts in rows.items():
        lines += (f"{'' if n else label:{width}}  {text}".rstrip() for n, text in enumerate(texts))
    return lines


def _other_ids(finding: Finding) -> str:
    others = [key.partition("/")[2] for key in finding.ids[1:]]
    if len(others) > _MAX_OTHER_IDS:
        others[_MAX_OTHER_IDS - 1 :] = [f"{len(others) - _MAX_OTHER_IDS + 1} more"]
    return f", also as {one_line(', '.join(others))}" if others else ""


def _server_results(finding: Finding) -> dict[int, str]:
    """What each major did."""
    done = dict.fromkeys(finding.clean_majors, "does not show this finding")
    for major, example in finding.examples.items():
        done[major] = one_line(example.fault.server) or "was given nothing to judge"
        if example.case != finding.example.case:
            done[major] += f" (with {'; '.join(describe(example.case))})"
    return dict(sorted(done.items()))


def as_json(report: ConformanceReport) -> str:
    document = {
        "format": JSON_FORMAT,
        "subject": one_line(report.name),
        "seed": report.seed,
        "passed": report.passed,
        "servers": report.servers,
        "skipped": [one_line(reason) for reason in report.skipped],
        "runs": [
            {key: getattr(run, key) for key in ("role", "major", "asked", "unsupported", "stopped")}
            for run in report.runs
        ],
        "notes": report.notes,
        "findings": [
            *(_finding_as_json(report, finding, "new") for finding in report.new),
            *(_finding_as_json(report, finding, "known") for finding in report.known),
        ],
        "fixed": [
            {"id": one_line(fixed.known.id), "majors": fixed.majors} for fixed in report.fixed
        ],
    }
    return json.dumps(document, indent=2) + "\n"


def _finding_as_json(report: ConformanceReport, finding: Finding, status: str) -> dict[str, object]:
    example = finding.example
    return {
        "id": finding.id,
        "role": finding.role,
        "harm": finding.symptom.harm.key,
        "summary": finding.symptom.summary,
        "status": status,
        "why": finding.example.why,
        "ids": finding.ids,
        "exotic": finding.example.is_exotic,
        "failing_inputs": finding.input_count,
        "reason": report.reason(finding),
        "majors": finding.majors,
        "input": describe(example.case),
        "subject": one_line(example.fault.subject),
        "conf": "\n".join(block(example.fault.conf)),
        "stderr": "\n".join(block(example.fault.stderr)),
        "servers": _server_results(finding),
        "replay": report.replay_command(finding),
    }


def as_junit(report: ConformanceReport) -> str:
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root, "testsuite", name=f"conformance of {one_line(report.name)}"
    )

    def add(role: str, name: str, result: str | None, message: str, text: str = "") -> None:
        case = ElementTree.SubElement(suite, "testcase", classname=role, name=name)
        if result:
            ElementTree.SubElement(case, result, message=message).text = text

    for run in report.runs:
        result = "failure" if run.stopped else None if run.is_conclusive else "skipped"
        add(run.role, f"search on PostgreSQL {run.major}", result, coverage(run))
    for reason in report.skipped:
        add("servers", one_line(reason), "skipped", one_line(reason))
    for finding in report.new:
        text = "\n".join(_detail_lines(report, finding))
        add(finding.role, finding.id, "failure", _headline(finding), text)
    for finding in report.known:
        text = "\n".join(_detail_lines(report, finding))
        add(finding.role, finding.id, "skipped", f"known. {report.reason(finding)}", text)
    for fixed in report.fixed:
        key = one_line(fixed.known.id)
        add(role_of(key), key, "failure", str(fixed))
    for total, tag in (("tests", "testcase"), ("failures", "failure"), ("skipped", "skipped")):
        suite.set(total, str(len(list(suite.iter(tag)))))
    suite.set("errors", "0")
    ElementTree.indent(root)
    return ElementTree.tostring(root).decode() + "\n"


def as_markdown(report: ConformanceReport) -> str:
    lines = [f"# Conformance of {_escaped(one_line(report.name))}", ""]
    lines += [f"**{report.verdict()}** Seed {report.seed}.", ""]
    lines += [f"- {_escaped(line)}" for line in _coverage_lines(report)]
    in_full, folded = _by_prominence(report)
    for finding in in_full:
        lines += ["", f"## {_escaped(finding.id)}", "", *_fenced(_detail_lines(report, finding))]
    if folded:
        lines += ["", "## On exotic inputs only"]
    for finding in folded:
        lines += ["", f"<details><summary>{html.escape(finding.id)}</summary>", ""]
        lines += [*_fenced(_detail_lines(report, finding)), "", "</details>"]
    if rows := report.accounted_for:
        lines += ["", "## Baseline", "", "| Finding | State |", "|---|---|"]
        lines += [f"| {_escaped(key)} | {_escaped(state)} |" for key, state in rows]
    return "\n".join([*lines, ""])


def _escaped(text: str) -> str:
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"[\\`*_\[\]|#~$@!]", r"\\\g<0>", text)


def _fenced(lines: list[str]) -> list[str]:
    fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", "\n".join(lines))))
    return [f"{fence}text", *lines, fence]


FORMATS: Mapping[str, Callable[[ConformanceReport], str]] = {
    "text": as_text,
    "json": as_json,
    "junit": as_junit,
    "markdown": as_markdown,
}
