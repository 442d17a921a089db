"""A report as text, JSON, JUnit XML or Markdown."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from xml.etree import ElementTree

from pytest_walshadow.conform.report import Report, coverage, deeds, fixed_message
from pytest_walshadow.subjects.display import block, describe, shown
from pytest_walshadow.subjects.findings import Finding, role_of

JSON_FORMAT = 1


def as_text(report: Report) -> str:
    lines = [f"Subject: {shown(report.name)} (seed {report.seed})", *_coverage_lines(report, "  ")]
    for finding in report.new:
        lines += ["", finding.id, *_detail_lines(report, finding, "  ")]
    if report.known or report.fixed:
        lines.append("")
    for finding in report.known:
        lines.append(f"{finding.id}: known. {report.reason(finding)}".rstrip())
    lines += [f"{shown(fixed.known.id)}: {fixed_message(fixed)}" for fixed in report.fixed]
    return "\n".join([*lines, "", report.verdict(), ""])


def _coverage_lines(report: Report, prefix: str) -> Iterator[str]:
    for outcome in report.outcomes:
        server = report.servers[outcome.major]
        yield f"{prefix}{outcome.role} on PostgreSQL {server}: {coverage(outcome)}"
    for reason in report.skipped:
        yield f"{prefix}skipped: {shown(reason)}"


def _headline(finding: Finding) -> str:
    return f"{finding.symptom.harm.value.capitalize()}: {finding.symptom.summary}."


def _detail_lines(report: Report, finding: Finding, indent: str = "") -> list[str]:
    rows = report.details(finding)
    width = max(len(label) for label, _ in rows)
    lines = [_headline(finding), *(f"{label:{width}}  {text}".rstrip() for label, text in rows)]
    return [indent + line for line in lines]


def as_json(report: Report) -> str:
    document = {
        "format": JSON_FORMAT,
        "subject": shown(report.name),
        "seed": report.seed,
        "passed": report.passed,
        "servers": report.servers,
        "skipped": [shown(reason) for reason in report.skipped],
        "runs": [
            {key: getattr(run, key) for key in ("role", "major", "asked", "unsupported", "stopped")}
            for run in report.outcomes
        ],
        "findings": [_finding_as_json(report, finding) for finding in report.findings],
        "fixed": [{"id": shown(fixed.known.id), "majors": fixed.majors} for fixed in report.fixed],
    }
    return json.dumps(document, indent=2) + "\n"


def _finding_as_json(report: Report, finding: Finding) -> dict[str, object]:
    example = finding.example
    return {
        "id": finding.id,
        "role": example.role,
        "harm": finding.symptom.harm.key,
        "summary": finding.symptom.summary,
        "status": "known" if report.baseline.covers(finding) else "new",
        "reason": report.reason(finding),
        "majors": finding.majors,
        "input": describe(example.case),
        "subject": shown(example.fault.subject),
        "stderr": "\n".join(block(example.fault.stderr)),
        "servers": dict(sorted(deeds(finding).items())),
        "replay": report.replay_command(finding),
    }


def as_junit(report: Report) -> str:
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", name=f"conformance of {shown(report.name)}")

    def add(role: str, name: str, result: str | None, message: str, text: str = "") -> None:
        case = ElementTree.SubElement(suite, "testcase", classname=role, name=name)
        if result:
            ElementTree.SubElement(case, result, message=message).text = text

    for run in report.outcomes:
        result = "failure" if run.stopped else None if run.is_conclusive else "skipped"
        add(run.role, f"search on PostgreSQL {run.major}", result, coverage(run))
    for reason in report.skipped:
        add("servers", shown(reason), "skipped", shown(reason))
    for finding in report.findings:
        text = "\n".join(_detail_lines(report, finding))
        if report.baseline.covers(finding):
            add(
                role_of(finding.id), finding.id, "skipped", f"known. {report.reason(finding)}", text
            )
        else:
            add(role_of(finding.id), finding.id, "failure", _headline(finding), text)
    for fixed in report.fixed:
        key = shown(fixed.known.id)
        add(role_of(key), key, "failure", fixed_message(fixed))
    for total, tag in (("tests", "testcase"), ("failures", "failure"), ("skipped", "skipped")):
        suite.set(total, str(len(list(suite.iter(tag)))))
    suite.set("errors", "0")
    ElementTree.indent(root)
    return ElementTree.tostring(root).decode() + "\n"


def as_markdown(report: Report) -> str:
    lines = [f"# Conformance of {_escaped(shown(report.name))}", ""]
    lines += [f"**{report.verdict()}** Seed {report.seed}.", ""]
    lines += [f"- {_escaped(line)}" for line in _coverage_lines(report, "")]
    for finding in report.new:
        lines += ["", f"## {_escaped(finding.id)}", "", *_fenced(_detail_lines(report, finding))]
    rows = [(finding.id, f"known. {report.reason(finding)}") for finding in report.known]
    rows += [(shown(fixed.known.id), fixed_message(fixed)) for fixed in report.fixed]
    if rows:
        lines += ["", "## Baseline", "", "| Finding | State |", "|---|---|"]
        lines += [f"| {_escaped(key)} | {_escaped(state)} |" for key, state in rows]
    return "\n".join([*lines, ""])


def _escaped(text: str) -> str:
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"[\\`*_\[\]|#~$@!]", r"\\\g<0>", text)


def _fenced(lines: list[str]) -> list[str]:
    fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", "\n".join(lines))))
    return [f"{fence}text", *lines, fence]


FORMATS: Mapping[str, Callable[[Report], str]] = {
    "text": as_text,
    "json": as_json,
    "junit": as_junit,
    "markdown": as_markdown,
}
