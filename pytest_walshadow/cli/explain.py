"""`walshadow-conf explain`: what a setting, a value or a problem code means."""

import argparse
import textwrap
from collections.abc import Iterator
from typing import Any

from pytest_walshadow import guc
from pytest_walshadow.check.codes import CODES
from pytest_walshadow.check.explanation import (
    Explanation,
    SettingFacts,
    default_of,
    explain,
    range_of,
)
from pytest_walshadow.cli import FINE, INPUT_AT_FAULT, arguments
from pytest_walshadow.majors import DEFAULT_MAJORS
from pytest_walshadow.masking import mask_passwords, mask_problem, mask_value, visible
from pytest_walshadow.output import print_json, span, without_major
from pytest_walshadow.settings.owned import ownership

_TAKES_EFFECT = {
    "internal": "never: it is read-only",
    "postmaster": "after a restart",
    "sighup": "on reload, with no restart",
    "superuser-backend": "on reload, in new sessions, with no restart",
    "backend": "on reload, in new sessions, with no restart",
    "superuser": "on reload, with no restart; a superuser may SET it",
    "user": "on reload, with no restart; any session may SET it",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "setting",
        metavar="NAME[=VALUE]",
        help="such as shared_buffers=4096; or a code of `check`, such as bare-number",
    )
    arguments.add_pg(parser, default_help="all")
    arguments.add_format(parser)


def run(args: argparse.Namespace) -> int:
    if code := CODES.get(args.setting):
        if args.format == "json":
            print_json({"code": args.setting, **code._asdict()})
        else:
            print(f"{args.setting}: {code.summary}\n\n{textwrap.fill(code.explanation, 80)}")
        return FINE
    explanation = explain(args.setting, args.pg or DEFAULT_MAJORS)
    print_explanation(explanation, args.format)
    return FINE if explanation.ok else INPUT_AT_FAULT


def print_explanation(explanation: Explanation, style: str) -> None:
    name, value, _ = explanation
    if style == "json":
        print_json(
            {
                "name": mask_passwords(name),
                "value": _masked(name, value),
                "ok": explanation.ok,
                "majors": [_as_json(explanation, facts) for facts in explanation.facts],
            }
        )
        return
    alike: dict[tuple[tuple[str, str], ...], list[int]] = {}
    for facts in explanation.facts:
        alike.setdefault(tuple(_rows(explanation, facts)), []).append(facts.major)
    asked = mask_passwords(name)
    if value is not None:
        asked += f" = {guc.quote(mask_value(name, value))}"
    paragraphs = (
        [f"{asked} on PostgreSQL {span(majors)}"] + [f"  {label:<13}{text}" for label, text in rows]
        for rows, majors in alike.items()
    )
    print("\n\n".join("\n".join(map(visible, lines)) for lines in paragraphs))


def _masked(name: str, value: str | None) -> str | None:
    return value and mask_value(name, value)


def _problems(explanation: Explanation, verdict: guc.Verdict) -> list[guc.Problem]:
    line = f"{explanation.name} = {explanation.value}"
    return [mask_problem(problem._replace(text=line)) for problem in verdict.problems]


def _rows(explanation: Explanation, facts: SettingFacts) -> Iterator[tuple[str, str]]:
    _, setting, verdict, automatic = facts
    if setting:
        yield from _setting_rows(explanation.name, setting)
    elif verdict and verdict.ok and "." in explanation.name:
        yield "type", "custom: kept as text, which only the extension that owns it can check"
    if owner := ownership(guc.canonical_name(explanation.name, version=facts.major)):
        yield "in [shadow]", f"refused: {owner[0]}"
    if verdict is None:
        return
    if automatic:
        yield "means", f"the server chooses: {automatic} with the default shared_buffers"
    elif verdict.show is not None and explanation.value is not None:
        yield "means", _meaning(explanation.name, setting, verdict)
    if verdict.undecided:
        yield "not checked", mask_passwords(verdict.undecided)
    for problem in _problems(explanation, verdict):
        yield problem.severity, without_major(problem.message, facts.major)
        if problem.hint:
            yield "fix", problem.hint


def _setting_rows(asked: str, setting: guc.Setting) -> Iterator[tuple[str, str]]:
    if asked.lower() != setting.name.lower():
        yield "old name of", setting.name
    if setting.description:
        yield "purpose", setting.description
    yield "type", setting.type
    if setting.unit:
        yield "unit", setting.unit
    if limits := range_of(setting):
        yield "values" if setting.values else "range", limits
    if setting.needs:
        yield "some builds", f"also {', '.join(setting.needs)}"
    yield "default", default_of(setting)
    yield "takes effect", _TAKES_EFFECT[setting.context]


def _meaning(name: str, setting: guc.Setting | None, verdict: guc.Verdict) -> str:
    shown = _masked(name, verdict.show) or "an empty text"
    if setting and setting.unit and verdict.setting != verdict.show:
        return f"{shown} ({verdict.setting} in units of {setting.unit})"
    return shown


def _as_json(explanation: Explanation, facts: SettingFacts) -> dict[str, Any]:
    major, setting, verdict, _ = facts
    record: dict[str, Any] = {"major": major, "setting": None, "verdict": None}
    if setting:
        fields = ("name", "description", "type", "unit", "min", "max", "values", "default")
        record["setting"] = {field: getattr(setting, field) for field in (*fields, "context")}
        record["setting"]["needs_restart"] = setting.context == "postmaster"
    if verdict:
        record["verdict"] = {
            "ok": verdict.ok,
            "setting": _masked(explanation.name, verdict.setting),
            "show": _masked(explanation.name, verdict.show),
            "not_checked": verdict.undecided and mask_passwords(verdict.undecided),
            "problems": [
                {key: getattr(problem, key) for key in ("code", "severity", "message", "hint")}
                for problem in _problems(explanation, verdict)
            ],
        }
    return record
