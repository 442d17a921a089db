"""What a setting is, and what a value of it means, on each major."""

from collections.abc import Iterable
from typing import NamedTuple

from pytest_walshadow import guc
from pytest_walshadow.errors import SetupError
from pytest_walshadow.guc import values
from pytest_walshadow.guc.evaluation import evaluate_value
from pytest_walshadow.guc.state import spell


class SettingFacts(NamedTuple):
    """What one major makes of a name, and of its value if one was given."""

    major: int
    setting: guc.Setting | None
    verdict: guc.Verdict | None
    automatic: str | None = None
    """What the server chooses for a value that leaves the choice to it."""


class Explanation(NamedTuple):
    name: str
    value: str | None
    facts: list[SettingFacts]

    @property
    def ok(self) -> bool:
        """Whether some major has the setting, and each that has it takes the value."""
        judged = [facts for facts in self.facts if facts.setting] or self.facts
        return all(facts.verdict is None or facts.verdict.ok for facts in judged)


def split_assignment(argument: str) -> tuple[str, str | None]:
    """The parts of `NAME=VALUE`. A line that was pasted from a conf means what it means there."""
    name, equals, value = argument.partition("=")
    if name != name.rstrip():
        value = value.strip()
    if not name.strip():
        raise SetupError("name a setting, such as shared_buffers or shared_buffers=4096")
    if value.startswith("'"):
        pasted = guc.Config.from_memory(f"pasted.value = {value}")
        if not pasted.faults and len(pasted.entries) == 1:
            value = pasted.entries[0].value
    return name.strip(), value if equals else None


def explain(argument: str, majors: Iterable[int]) -> Explanation:
    name, value = split_assignment(argument)
    facts = []
    for major in majors:
        known = guc.catalog(major).with_extensions()
        setting = known.find(name)
        if setting and value is None:
            facts.append(SettingFacts(major, setting, None))
            continue
        verdict = evaluate_value(name, value or "", known, None)
        if setting and verdict.ok and "." not in name:
            facts.append(_alone_in_a_conf(major, setting, value or "", verdict))
        else:
            facts.append(SettingFacts(major, setting, verdict))
    return Explanation(name, value, facts)


def _alone_in_a_conf(
    major: int, setting: guc.Setting, value: str, verdict: guc.Verdict
) -> SettingFacts:
    """Add what only the last phase of a start shows. A conflict is only a warning here,
    since other lines could resolve it.
    """
    result = guc.evaluate(guc.render({setting.name: value}), version=major)
    problems = [
        each._replace(severity="warning", message=f"by itself, {each.message}")
        if each.code == "conflict"
        else each
        for each in result.errors
    ]
    if errors := [problem for problem in problems if problem.severity == "error"]:
        return SettingFacts(major, setting, guc.Verdict(False, None, None, None, errors))
    verdict = verdict._replace(problems=(*verdict.problems, *problems))
    is_automatic = setting.type == "integer" and verdict.setting in ("-1", "0")
    chosen = result.show(setting.name) if is_automatic else None
    return SettingFacts(major, setting, verdict, chosen if chosen != verdict.show else None)


def default_of(setting: guc.Setting) -> str:
    if setting.varies:
        return f"depends on the {setting.varies}"
    return spell(setting.name.lower(), setting, values.default_of(setting))[1] or "''"


def range_of(setting: guc.Setting) -> str | None:
    """A number's bounds or the members of an enum that every build has."""
    if setting.min is not None and setting.max is not None:
        low, high = (spell(setting.name, setting, bound)[1] for bound in (setting.min, setting.max))
        return f"{low} to {high}"
    members = [member or "''" for member in setting.values if member not in setting.needs]
    return ", ".join(members) or None
