"""What the search needs of a role: its inputs, its judge, and how to reduce an input."""

import contextlib
import itertools
import json
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from hypothesis.strategies import SearchStrategy, sampled_from

from pytest_walshadow import guc
from pytest_walshadow.conform.cached_oracle import CachedOracle, Pair, settings_of_every_minor
from pytest_walshadow.conform.findings import Case, Defect
from pytest_walshadow.conform.roles import judging
from pytest_walshadow.conform.spec import NEED_A_UNIT
from pytest_walshadow.conform.sweep import Input, Sweep, of_class
from pytest_walshadow.guc.text import fold
from pytest_walshadow.strategies import classes, setting_values, spellings, vocabulary
from pytest_walshadow.strategies.classes import PLAIN_NAME, InputClass, Labelled
from pytest_walshadow.strategies.common import weighted
from pytest_walshadow.subjects.protocol import Unsupported
from pytest_walshadow.subjects.subject import Subject

Reply = Mapping[str, Any]

# A tool that claims up to so many settings meets every value on each, or some of each class.
_FEW_CLAIMS, _SOME_CLAIMS = 16, 120

SECOND_REQUEST = InputClass(
    "second-request", "An answer must not depend on what was asked before.", pattern="(?!)"
)
SEVERAL = InputClass("several-settings", "Each setting is independent of the others.", (), "(?!)")
_BY_TYPE = "The server reads this value by its setting's type and unit."
EVERYDAY = InputClass("built-in", _BY_TYPE, pattern=".", is_broad=True)


class Role(ABC):
    """One role of one subject, on one major."""

    name: str
    examples = 100
    """How many cases a default run draws from `strategy`."""
    minimal_setting = PLAIN_NAME
    knows_types = False
    """Whether the role reads a value by its setting's type, and not as text."""
    kinds_in_full: Sequence[str] = ()
    """Of each, one setting meets every value even if the tool claims them all."""

    def __init__(self, subject: Subject, server: CachedOracle) -> None:
        self.subject = subject
        self.server = server
        self.catalog = server.catalog
        self.major = server.major
        self.timeout: float | None = None
        """For the next request, if not the subject's own."""
        self.notes: list[str] = []
        """What could not be judged here."""
        self.claims: dict[str, bool] = defaultdict(bool)
        """For each setting that was asked about, whether the subject has answered for it."""

    # Inputs

    @abstractmethod
    def assign(self, name: str, value: str) -> Case:
        """The plainest input that gives a setting a value."""

    def minimal_case(self) -> Case:
        """A valid input with nothing awkward in it."""
        return self.assign(PLAIN_NAME, "x")

    @abstractmethod
    def sweep(self) -> Sweep:
        """The systematic inputs. Those that try one thing come before those that try several."""

    @abstractmethod
    def strategy(self) -> SearchStrategy[Case]:
        """Inputs for Hypothesis to draw."""

    def recorded(self) -> Iterable[Case]:
        """Inputs made from the recorded cases."""
        return ()

    def values_for(self, name: str, values: Iterable[Labelled]) -> list[Input]:
        setting = self.catalog.find(name)
        own = spellings.setting_classes(setting)[:1] if setting else []
        return [
            Input(self.assign(name, text), (*own, *([each] if each else ())), fold(name))
            for each, text in values
        ]

    def survey(self) -> list[Input]:
        """A valid value for each setting, to learn which of them the subject answers for."""
        return [
            each
            for name, setting in settings_of_every_minor(self.major).items()
            for each in self.values_for(name, itertools.islice(spellings.edges(setting), 1))
        ]

    def second_survey(self) -> Sweep:
        """An `unsupported` may have been about the value, so each such setting gets valid ones."""
        inputs = []
        for name, setting in settings_of_every_minor(self.major).items():
            if not self.claims.get(name, True):
                valid = itertools.islice(spellings.edges(setting), 1)
                inputs += self.values_for(name, [*valid, *spellings.in_each_unit(setting)])
        return {"settings: again": inputs}

    def follow_claims(self, replayed: Case | None = None) -> Sweep:
        """More values for the settings that the subject claims: the fewer, the more for each."""
        claimed = self.claimed()
        if replayed is not None:
            claimed = {
                name: claimed[name] for name in claimed if name in fold(json.dumps(replayed))
            }
        preferred = [*spellings.TYPICAL.values(), *NEED_A_UNIT, *claimed]
        kinds: dict[object, str] = {}
        for name in (name for name in preferred if name in claimed):
            kinds.setdefault(spellings.kind_of(claimed[name]), name)
            kinds.setdefault((claimed[name].type, claimed[name].unit), name)
        if len(claimed) <= _SOME_CLAIMS:
            names = list(claimed)
            in_full = set(claimed if len(claimed) <= _FEW_CLAIMS else kinds.values())
        else:
            names = self.among_many(claimed, list(dict.fromkeys(kinds.values())))
            in_full = {kinds[kind] for kind in self.kinds_in_full if kind in kinds}
        return {
            f"values: {name}": self.all_values(claimed[name], in_full=name in in_full)
            for name in names
        }

    def drawn(self) -> SearchStrategy[Case]:
        """Its strategy. For a tool with few claims, most draws are values for those settings."""
        if not 0 < len(claimed := self.claimed()) <= _SOME_CLAIMS:
            return self.strategy()

        def cases_for(name: str) -> SearchStrategy[Case]:
            return setting_values(name, version=self.major).map(partial(self.assign, name))

        return weighted((2, sampled_from(list(claimed)).flatmap(cases_for)), (1, self.strategy()))

    def claimed(self) -> dict[str, guc.Setting]:
        """Those that it has answered for. Without an `unsupported`, that is taken to be all."""
        is_narrow = not all(self.claims.values())
        return {
            name: setting
            for name, setting in settings_of_every_minor(self.major).items()
            if setting.context != "internal" and self.claims.get(name, not is_narrow)
        }

    def among_many(self, claimed: Mapping[str, guc.Setting], of_each_unit: list[str]) -> list[str]:
        """The settings to follow in a tool that claims too many to follow them all."""
        return of_each_unit if self.knows_types or not self.claims.get(PLAIN_NAME, True) else []

    def all_values(self, setting: guc.Setting, *, in_full: bool) -> list[Input]:
        return self.values_for(fold(setting.name), spellings.values_of(setting, in_full=in_full))

    def is_claimed(self, case: Case) -> bool:
        """False if the subject's declared rules excuse it from checking the input."""
        return True

    def second_requests(self) -> list[Input]:
        """Two requests in a row, alike enough for a cache or a reused buffer to mix them up."""
        long, memory, time = "x" * 300, "work_mem", "statement_timeout"
        pairs = [((PLAIN_NAME, text), (PLAIN_NAME, "z")) for text in ("z", "yy", "Z", "z ", "z\0")]
        pairs += [((name, "z"), (PLAIN_NAME, "z")) for name in ("a.cc", "a c")]
        pairs.append(((PLAIN_NAME, f"{long}yy{long}"), (PLAIN_NAME, f"{long}z{long}")))
        pairs += [((memory, "96MB"), second) for second in ((memory, "96mb"), (memory, "128MB"))]
        pairs += [((memory, "96mb"), (memory, "96MB")), ((time, "96MB"), (memory, "96MB"))]
        cases = ({**self.assign(*then), "previous": self.assign(*first)} for first, then in pairs)
        return of_class(SECOND_REQUEST, cases)

    # Asking and judging

    def may_send(self, case: Case) -> bool:
        return self.is_fair(case) and ("previous" not in case or self.is_fair(case["previous"]))

    def put(self, case: Case) -> Reply:
        """Ask, after the request that the input has come before it."""
        if previous := case.get("previous"):
            major, self.major = self.major, previous.get("version", self.major)
            try:
                with contextlib.suppress(Unsupported):
                    self.ask(previous)
            finally:
                self.major = major
        return self.ask(case)

    def prepare(self, cases: Sequence[Case]) -> None:
        """Put to the server, in a batch, the questions that these inputs will raise."""
        return

    def is_fair(self, case: Case) -> bool:
        """Whether the protocol can carry the input, and gives it one right answer."""
        return True

    @abstractmethod
    def ask(self, case: Case) -> Reply:
        """Raises Unsupported or ProtocolError."""

    def look_ahead(self, answers: Sequence[tuple[Case, Reply]]) -> None:
        """Likewise, the questions that these answers will raise."""
        self.server.parse_ahead(reply["conf"] for _, reply in answers if "conf" in reply)

    @abstractmethod
    def judge(self, case: Case, reply: Reply) -> Iterable[Defect]:
        """Nothing for a right answer, and for one that the host or the build would decide."""

    # Reducing

    @abstractmethod
    def simpler(self, case: Case) -> Iterable[Case]:
        """Simpler inputs to try when reducing this one, the largest cuts first."""

    @abstractmethod
    def classes_in(self, case: Case) -> set[InputClass]:
        """The classes that can be seen in any input, however it was made."""

    def simpler_cases(self, case: Case) -> Iterable[Case]:
        if "previous" in case:
            return [{key: value for key, value in case.items() if key != "previous"}]
        return itertools.chain([self.minimal_case()], self.simpler(case))

    def classes_held(self, case: Case) -> set[InputClass]:
        before = {SECOND_REQUEST, *self.classes_in(case["previous"])} if "previous" in case else ()
        return self.classes_in(case).union(before)

    def in_assignments(self, pairs: Iterable[Pair]) -> set[InputClass]:
        found: set[InputClass] = set()
        names = set()
        for name, text in pairs:
            names.add(fold(name))
            if setting := self.catalog.find(name):
                found.update(
                    spellings.setting_classes(setting), [EVERYDAY] * (not self.knows_types)
                )
                of_names = (classes.NAME_CASE, classes.NAME_DIGIT, classes.OLD_NAME)
                found |= classes.matching(of_names, name)
            else:
                found |= classes.in_name(name)
            is_typed = setting and self.knows_types
            found |= (
                spellings.in_value(setting, text) if setting and is_typed else classes.in_text(text)
            )
        return found | {SEVERAL} if len(names) > 1 else found

    # For the judges

    def request(self, **fields: object) -> dict[str, Any]:
        reply = self.subject.ask({"op": self.name, "version": self.major, **fields}, self.timeout)
        if "refused" not in reply and self.name in ("write", "materialize"):
            judging.require_modest(reply["conf"])
            return {"conf": reply["conf"]}
        reply.pop("conf", None)
        return reply

    def is_ambiguous(self, names: Sequence[str]) -> bool:
        """Two keys for one setting may be merged or refused; a directive may be meant as one."""
        keys = set(map(self.catalog.key, names))
        return len(keys) < len(names) or not keys.isdisjoint(vocabulary.DIRECTIVES)


def among_valid(name: str, value: Any) -> Iterator[dict[str, Any]]:
    """One entry first, last and between two valid ones: a tool must check every entry."""
    yield from ({name: value, "z.z": "z"}, {"a.b": "z", name: value})
    yield {"a.b": "z", name: value, "z.z": "z"}
