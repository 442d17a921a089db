"""check: the subject accepts a value exactly when the server does, and reads it the same."""

import re
from collections.abc import Iterator, Sequence

from hypothesis import strategies as st

from pytest_walshadow import strategies
from pytest_walshadow.cases import load_cases
from pytest_walshadow.conform.cached_oracle import settings_of_every_minor
from pytest_walshadow.conform.display import quoted
from pytest_walshadow.conform.findings import Case, Defect, Symptom
from pytest_walshadow.conform.reduction import simpler_tables
from pytest_walshadow.conform.roles import judging
from pytest_walshadow.conform.roles.base import SECOND_REQUEST, Reply, Role
from pytest_walshadow.conform.sweep import Input, Sweep, built, by_initial, of_class
from pytest_walshadow.majors import DEFAULT_MAJORS
from pytest_walshadow.strategies import classes, spellings
from pytest_walshadow.strategies.classes import PLAIN_NAME, InputClass

_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]*)?([Ee][+-]?[0-9]+)?")


class Check(Role):
    name = "check"
    minimal_setting = spellings.TYPICAL["bool"]
    knows_types = True
    kinds_in_full = tuple(spellings.TYPICAL)

    def assign(self, name: str, value: str) -> Case:
        return {"name": name, "value": value}

    def minimal_case(self) -> Case:
        return self.assign(self.minimal_setting, "on")

    def sweep(self) -> Sweep:
        custom = classes.members_of((*classes.VALID_NAMES, *classes.MALFORMED_NAMES))
        misspelt = [(classes.NAME_CASE, "WORK_MEM"), *classes.members_of([classes.UNKNOWN_NAME])]
        others = {
            name: (major, self.assign(name, setting.default or "x"))
            for major in DEFAULT_MAJORS
            for name, setting in settings_of_every_minor(major).items()
            if not self.catalog.find(name)
        }
        # A tool may keep what it has learnt of one major for the next.
        across = [
            {**case, "previous": {**case, "version": major}}
            for major, case in list(others.values())[:2]
        ]
        return {
            "names": [
                *self.values_for(PLAIN_NAME, [*classes.ONE_OF_EACH, (None, "x\0x")]),
                *built(custom, lambda name: self.assign(name, "x")),
                *built([*misspelt, (None, "work-mem")], lambda name: self.assign(name, "64MB")),
            ],
            "second requests": [*self.second_requests(), *of_class(SECOND_REQUEST, across)],
            "other majors": of_class(classes.UNKNOWN_NAME, (case for _, case in others.values())),
            **by_initial("settings", self._each_setting()),
        }

    def _each_setting(self) -> Iterator[Input]:
        for name in (*settings_of_every_minor(self.major), *self.catalog.old_names):
            setting = self.catalog.settings[self.catalog.key(name)]
            yield from self.values_for(name, spellings.edges(setting))

    def recorded(self) -> Iterator[Case]:
        for case in load_cases():
            answer = case.answers.get(self.major)
            if answer and answer.entries and len(answer.entries) == 1:
                yield self.assign(*answer.entries[0])

    def strategy(self) -> st.SearchStrategy[Case]:
        return strategies.assignments(version=self.major).map(lambda pair: self.assign(*pair))

    def look_ahead(self, answers: Sequence[tuple[Case, Reply]]) -> None:
        self.server.check_ahead((case["name"], case["value"]) for case, _ in answers)

    def is_fair(self, case: Case) -> bool:
        name, value = case["name"], case["value"]
        is_clear = judging.is_utf8(name, value) and not self.is_ambiguous([name])
        return is_clear and not self.server.depends_on_host(name, value)

    def ask(self, case: Case) -> Reply:
        return self.request(name=case["name"], value=case["value"])

    def judge(self, case: Case, reply: Reply) -> Iterator[Defect]:
        name, value = case["name"], case["value"]
        objection = self.server.why_unwritable([(name, value)])
        if "refused" in reply:
            # A rule between settings may be the reason, though a checker is not held to those.
            if not objection and self.server.starts_anywhere([(name, value)]):
                yield judging.refusal(reply, "accepts it")
        elif objection := objection or self.server.why_invalid([(name, value)]):
            yield judging.acceptance(objection, "accepted it")
        elif (claimed := reply.get("setting")) is not None and (
            setting := self._other_reading(name, value, claimed)
        ) is not None:
            did, said = f"read it as {quoted(claimed)}", f"reads {name} as {quoted(setting)}"
            yield Defect(Symptom.CHANGED, did, said, claimed)

    def _other_reading(self, name: str, value: str, claimed: str) -> str | None:
        """The server's, unless the claim means the same: 511 is 0777, and true is on."""
        known = self.catalog.find(name)
        is_number = known is not None and known.type in ("integer", "real")
        is_plain = "\0" not in claimed and (not is_number or _NUMBER.fullmatch(claimed))
        if (is_plain and claimed == value) or claimed == self.server.parsed_value(name, value):
            return None
        setting = self.server.setting(name, self.server.plainly(name, value))
        if setting == claimed or (is_plain and self.server.setting(name, claimed) == setting):
            return None
        return setting

    def simpler(self, case: Case) -> Iterator[Case]:
        for table in simpler_tables({case["name"]: case["value"]}, self.catalog):
            yield from (self.assign(*pair) for pair in table.items())

    def classes_in(self, case: Case) -> set[InputClass]:
        return self.in_assignments([(case["name"], case["value"])])
