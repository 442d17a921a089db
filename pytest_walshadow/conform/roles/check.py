"""check: the subject accepts a value exactly when the server does, and reads it the same."""

import itertools
import re
from collections.abc import Iterator

from hypothesis import strategies as st

from pytest_walshadow import guc, strategies
from pytest_walshadow.cases import load_cases
from pytest_walshadow.conform.roles import awkward, reading, spellings, tables
from pytest_walshadow.conform.roles.base import Role, Trial
from pytest_walshadow.conform.roles.names import (
    PLAIN_NAME,
    TYPICAL,
    name_features,
    simpler_names,
    typical_of,
)
from pytest_walshadow.conform.roles.texts import PLAIN, simpler_texts, text_cause
from pytest_walshadow.guc.text import fold
from pytest_walshadow.subjects.display import quoted
from pytest_walshadow.subjects.findings import Case, Cause, Fault, Symptom

_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]*)?([Ee][+-]?[0-9]+)?")
_TYPE_OF = {name: kind for kind, name in TYPICAL.items()}


def _case(name: str, value: str) -> Case:
    return {"name": name, "value": value}


# To check no value of a type is one fault, not one for each way to be invalid. Of the strings
# that have a grammar, this one's is among the plainest.
_UNCHECKED = {
    kind: _case(name, spellings.NONSENSE)
    for kind, name in {**TYPICAL, "string": "log_destination"}.items()
    if kind in ("bool", "enum", "integer", "real", "string")
}


class Check(Role):
    name = "check"

    def sweep(self) -> Iterator[Case]:
        yield _case(TYPICAL["bool"], "on")
        for kind, name in TYPICAL.items():
            yield from (_case(name, value) for value in spellings.of_type(kind))
        names = (PLAIN_NAME, "a", *awkward.VALID_NAMES, *awkward.INVALID_NAMES[:24])
        yield from (_case(name, PLAIN) for name in names)
        yield from (_case(name, "64MB") for name in ("WORK_MEM", "work-mem", "work_mem "))
        for name in (*self.catalog.settings, *self.catalog.old_names):
            setting = self.catalog.find(name)
            assert setting
            yield from (_case(name, value) for value in spellings.of_setting(setting))
        yield from (_case(*pair) for pair in spellings.of_other_majors(self.major))

    def fixed(self) -> Iterator[Case]:
        for case in load_cases():
            recorded = case.answers.get(self.major)
            if recorded and recorded.entries and len(recorded.entries) == 1:
                yield _case(*recorded.entries[0])

    def strategy(self) -> st.SearchStrategy[Case]:
        return strategies.assignments(version=self.major).map(lambda pair: _case(*pair))

    def judge(self, case: Case, trial: Trial) -> Fault | None:
        name, value = case["name"], case["value"]
        if tables.is_ambiguous([name], self.catalog) or not reading.is_utf8({name: value}):
            return None
        model = guc.check_value(name, value, version=self.major)
        if model.undecided:
            return None
        reply = trial.ask("check", name=name, value=value)
        line = tables.rendered({name: value})
        if "refused" in reply:
            # A rule between settings may be the reason, though a checker is not held to those.
            if line is None or not reading.starts_anywhere(line, trial):
                return None
            return Fault(Symptom.REFUSED, reading.refusal(reply), f"accepts {quoted(line)}")
        if line is None:
            return Fault(Symptom.ACCEPTED, "accepted it", "has no way to read this from a file")
        if problems := trial.oracle.check_value(name, value):
            return Fault(Symptom.ACCEPTED, "accepted it", f"will not start: {problems[0].message}")
        claimed = reply.get("setting")
        # Reading some settings back takes a server's start. Other tests hold the model to those.
        if claimed is None or (claimed == model.setting and not trial.oracle.is_quick(name)):
            return None
        return self._misreading(name, value, claimed, trial)

    def _misreading(self, name: str, value: str, claimed: str, trial: Trial) -> Fault | None:
        """511 is 0777, true is on, and -1 is whatever the server makes of it."""
        known = self.catalog.find(name)
        is_number = known is not None and known.type in ("integer", "real")
        is_plain = "\0" not in claimed and (not is_number or _NUMBER.fullmatch(claimed))
        if is_plain and claimed == value:
            return None
        line = guc.render({name: value})
        setting = reading.starts_anywhere(line, trial) and trial.oracle.evaluate(line).setting(name)
        if not isinstance(setting, str) or setting == claimed:
            return None
        if is_plain and trial.oracle.evaluate(guc.render({name: claimed})).setting(name) == setting:
            return None
        did = f"read it as {quoted(claimed)}"
        return Fault(Symptom.CHANGED, did, f"reads {name} as {quoted(setting)}")

    def simpler(self, case: Case) -> Iterator[Case]:
        """A subject that checks no range must not have its other faults put down to that."""
        if case in _UNCHECKED.values():
            return iter(())
        is_out = self._is_out_of_range(**case)
        return (other for other in self._steps(**case) if self._is_out_of_range(**other) == is_out)

    def _steps(self, name: str, value: str) -> Iterator[Case]:
        setting = self.catalog.find(name)
        if setting is None:
            yield _case(name, PLAIN)
            yield from (_case(other, value) for other in simpler_names(name, self.catalog))
            yield from (_case(name, text) for text in simpler_texts(value))
            return
        if "\0" not in value and setting.context != "internal":
            yield _UNCHECKED[setting.type]
        labels = spellings.labels(value, setting)
        if value != setting.default and setting.default is not None:
            yield _case(name, setting.default)
        for other in self._more_typical(name, setting):
            yield _case(other, value)
            yield from (_case(other, text) for text in self._alike(other, labels))
        # A value gives way only to one of the sweep, so that no seed adds a form.
        earlier = itertools.takewhile(lambda text: text != value, self._alike(name, labels))
        yield from (_case(name, text) for text in earlier)
        edges = spellings.of_setting(setting)
        if value not in edges and (name not in _TYPE_OF or self._is_out_of_range(name, value)):
            yield from (_case(name, text) for text in edges)

    def _more_typical(self, name: str, setting: guc.Setting) -> Iterator[str]:
        names = [typical_of(setting)]
        if setting.context == "internal":
            names = ["block_size"]
        elif setting.unit:
            names[:0] = [TYPICAL[setting.type], *([TYPICAL["memory"]] * ("B" in setting.unit))]
        return itertools.takewhile(lambda other: other != name, [*names, fold(name)])

    def _alike(self, name: str, labels: list[str]) -> Iterator[str]:
        known = (
            *spellings.of_setting(self._setting(name)),
            *spellings.of_type(_TYPE_OF.get(name, "")),
        )
        return (text for text in known if self._label(name, text) in labels)

    def _is_out_of_range(self, name: str, value: str) -> bool:
        problems = guc.check_value(name, value, version=self.major).problems
        return any(problem.code == "out-of-range" for problem in problems)

    def _setting(self, name: str) -> guc.Setting:
        return self.catalog.settings[self.catalog.key(name)]

    def _label(self, name: str, value: str) -> str:
        return spellings.labels(value, self._setting(name))[0]

    def cause(self, smallest: Case) -> Cause:
        name, value = smallest["name"], smallest["value"]
        features = frozenset(name_features(name, self.catalog))
        if not self.catalog.find(name):
            text = text_cause(value)
            return Cause(text.features | features, text.qualifier)
        features = frozenset({_TYPE_OF[name]}) if name in _TYPE_OF else features
        return Cause(features, self._label(name, value))

    def without(self, case: Case, smallest: Case) -> Case | None:
        name, culprit = case["name"], smallest["name"]
        setting = self.catalog.find(name)
        if not setting or culprit not in (name, *self._more_typical(name, setting)):
            return case
        is_alike = self._label(name, case["value"]) == self._label(culprit, smallest["value"])
        return None if is_alike else case
