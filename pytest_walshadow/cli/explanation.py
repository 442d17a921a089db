"""The facts behind `walshadow-conf explain`, and how they are printed."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from pytest_walshadow import guc
from pytest_walshadow.cli.describing import default_of, range_of
from pytest_walshadow.errors import SetupError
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


class Facts(NamedTuple):
    """What one major makes of a name, and of its value if one was given."""

    major: int
    setting: guc.Setting | None
    verdict: guc.Verdict | None
    automatic: str | None = None
    """What the server chooses for a value that leaves the choice to it."""


class Explanation(NamedTuple):
    name: str
    value: str | None
    facts: list[Facts]

    @property
    def ok(self) -> bool:
        """Whether some major has the setting, and each that has it takes the value."""
        judged = [facts for facts in self.facts if facts.setting] or self.facts
        return all(facts.verdict is None or facts.verdict.ok for facts in judged)


def explain(argument: str, majors: Iterable[int]) -> Explanation:
    name, equals, value = argument.partition("=")
    if name != name.rstrip():  # spaced like a line of a conf
        value = value.strip()
    name = name.strip()
    if not name:
        raise SetupError("name a setting, such as shared_buffers or shared_buffers=4096")
    facts = []
    for major in majors:
        value_meant = _unquoted(value, major)
        setting = guc.catalog(major).find(name)
        verdict = (
            None if setting and not equals else guc.check_value(name, value_meant, version=major)
        )
        if setting and verdict and verdict.ok:
            facts.append(_alone_in_a_conf(major, setting, value_meant, verdict))
        else:
            facts.append(Facts(major, setting, verdict))
    return Explanation(name, value_meant if equals else None, facts)


def _alone_in_a_conf(major: int, setting: guc.Setting, value: str, verdict: guc.Verdict) -> Facts:
    """Add what only the last phase of a start shows. Other lines could mend a conflict."""
    result = guc.evaluate(guc.render({setting.name: value}), version=major)
    problems = [
        each._replace(severity="warning", message=f"by itself, {each.message}")
        if each.code == "conflict"
        else each
        for each in result.errors
    ]
    if errors := [problem for problem in problems if problem.severity == "error"]:
        return Facts(major, setting, guc.Verdict(False, None, None, None, errors))
    verdict = verdict._replace(problems=(*verdict.problems, *problems))
    is_automatic = setting.type == "integer" and verdict.setting in ("-1", "0")
    chosen = result.show(setting.name) if is_automatic else None
    return Facts(major, setting, verdict, chosen if chosen != verdict.show else None)


def _unquoted(value: str, major: int) -> str:
    """A value that was pasted from a conf, quotes and all, means what it would mean there."""
    if value.startswith("'"):
        result = guc.evaluate(f"pasted.value = {value}", version=major)
        if result.ok and len(result.entries) == 1:
            return result.entries[0].value
    return value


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


def _rows(explanation: Explanation, facts: Facts) -> Iterator[tuple[str, str]]:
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


def _as_json(explanation: Explanation, facts: Facts) -> dict[str, Any]:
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
