"""check: the subject accepts a value exactly when the server does, and reads it the same."""

import itertools
import re
from collections.abc import Iterator

from hypothesis import strategies as st

from pytest_walshadow import guc, strategies
from pytest_walshadow.cases import load_cases
from pytest_walshadow.subjects.display import quoted
from pytest_walshadow.subjects.findings import Case, Cause, Fault, Symptom

from . import awkward, reading, spellings, tables
from .base import Role, Trial
from .names import PLAIN_NAME, TYPICAL, name_features, simpler_names, typical_of
from .texts import PLAIN, simpler_texts, text_cause

_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]*)?([Ee][+-]?[0-9]+)?")
_TYPE_OF = {name: kind for kind, name in TYPICAL.items()}


def _case(name: str, value: str) -> Case:
    return {"name": name, "value": value}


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
        if guc.check_value(name, value, version=self.major).undecided:
            return None
        reply = trial.ask("check", name=name, value=value)
        line = tables.rendered({name: value})
        if "refused" in reply:
            # A rule between settings may be the reason, though a checker is not held to those.
            if line is None or trial.oracle.check_value(name, value):
                return None
            if not reading.starts_anywhere(line, trial):
                return None
            return Fault(Symptom.REFUSED, reading.refusal(reply), f"starts with {quoted(line)}")
        if line is None:
            return Fault(Symptom.ACCEPTED, "accepted it", "has no way to read this from a file")
        if problems := trial.oracle.check_value(name, value):
            return Fault(Symptom.ACCEPTED, "accepted it", f"will not start: {problems[0].message}")
        claimed = reply.get("setting")
        return None if claimed is None else self._misreading(name, value, claimed, trial)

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
        name, value = case["name"], case["value"]
        setting = self.catalog.find(name)
        if setting is None:
            yield _case(name, PLAIN)
            yield from (_case(other, value) for other in simpler_names(name, self.catalog))
            yield from (_case(name, text) for text in simpler_texts(value))
            return
        for other in self._more_typical(name, setting):
            yield _case(other.name.lower(), value)
            if label := spellings.of_setting(setting).get(value):
                alike = (text for text, its in spellings.of_setting(other).items() if its == label)
                yield from (_case(other.name.lower(), text) for text in alike)
        # A value gives way only to an earlier one of the sweep, so that no seed adds a form.
        known = [*spellings.of_type(_TYPE_OF.get(name, "")), *spellings.of_setting(setting)]
        label = self._label(name, value)
        earlier = itertools.takewhile(lambda text: text != value, known)
        yield from (_case(name, text) for text in earlier if self._label(name, text) == label)
        yield _case(name, setting.default or "") if value != setting.default else case

    def _more_typical(self, name: str, setting: guc.Setting) -> Iterator[guc.Setting]:
        names = [typical_of(setting), setting.name.lower()]
        if setting.context == "internal":
            names.insert(0, "block_size")
        elif setting.type == "integer":
            names[:0] = [
                TYPICAL["integer"],
                *([TYPICAL["memory"]] * (names[0] == TYPICAL["blocks"])),
            ]
        for other in itertools.takewhile(lambda other: other != name, names):
            if other != setting.name.lower() or name not in self.catalog.old_names:
                yield self.catalog.settings[other]

    def _label(self, name: str, value: str) -> str:
        setting = self.catalog.find(name)
        assert setting
        label = spellings.of_setting(setting).get(value)
        return label or spellings.label(value, setting)

    def cause(self, smallest: Case) -> Cause:
        name, value = smallest["name"], smallest["value"]
        setting = self.catalog.find(name)
        if setting is None:
            text = text_cause(value)
            return Cause(text.features | name_features(name, self.catalog), text.qualifier)
        subject = _TYPE_OF.get(name) or "+".join(sorted(name_features(name, self.catalog)))
        return Cause(frozenset({f"{subject}.{self._label(name, value)}"}))
