"""check: the subject accepts a value exactly when the server does, and reads it the same."""

import itertools
import re
from collections.abc import Iterator, Sequence

from hypothesis import strategies as st

from pytest_walshadow import guc, strategies
from pytest_walshadow.cases import load_cases
from pytest_walshadow.conform.cached_oracle import STAND_INS, settings_of_every_minor
from pytest_walshadow.conform.causes import (
    PLAIN,
    PLAIN_NAME,
    TYPICAL,
    name_features,
    simpler_names,
    simpler_texts,
    text_cause,
    typical_of,
)
from pytest_walshadow.conform.display import quoted
from pytest_walshadow.conform.findings import Case, Cause, Defect, Symptom
from pytest_walshadow.conform.roles import spellings
from pytest_walshadow.conform.roles.base import Reply, Role, is_utf8, refusal, unwritable
from pytest_walshadow.conform.sweep import Product, Sweep, by_initial
from pytest_walshadow.guc.text import fold
from pytest_walshadow.majors import DEFAULT_MAJORS
from pytest_walshadow.strategies import vocabulary

_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]*)?([Ee][+-]?[0-9]+)?")
_TYPE_OF = {name: kind for kind, name in TYPICAL.items()}
_KINDS_BY_FAMILY = {"memory": ("memory", "blocks"), "time": ("time", "real-time")}


def _case(name: str, value: str) -> Case:
    return {"name": name, "value": value}


def _quantity(name: str, amount: str, gap: str, unit: str) -> Case:
    return _case(name, amount + gap + unit)


PRODUCTS = [
    Product(
        {
            "name": [TYPICAL[kind]],
            "amount": "100 1 3 70000 0.7 1.3 0.0013 0x40 0100 1e2 -1".split(),  # noqa: SIM905
            "unit": list(units),
            "gap": ["", *vocabulary.BLANKS[:3], "\xa0"],
        },
        _quantity,
    )
    for family, units in vocabulary.UNITS.items()
    for kind in _KINDS_BY_FAMILY[family]
]
# To check no value of a type is one mistake, not one for each way to be invalid. Of the strings
# that have a grammar, this one's is among the plainest.
_UNCHECKED = {
    kind: _case(name, spellings.NONSENSE)
    for kind, name in {**TYPICAL, "string": "log_destination"}.items()
    if kind in ("bool", "enum", "integer", "real", "string")
}


class Check(Role):
    name = "check"

    def minimal_case(self) -> Case:
        return _case(TYPICAL["bool"], "on")

    def sweep(self) -> Sweep:
        custom = (PLAIN_NAME, "a", *vocabulary.VALID_NAMES, *vocabulary.INVALID_NAMES[:24])
        misspelt = ("WORK_MEM", "work-mem", "work_mem ", *vocabulary.UNKNOWN_NAMES)
        wrong_units = (
            _case(TYPICAL[family], f"100{unit}")
            for family, units in vocabulary.WRONG_UNITS.items()
            for unit in units
        )
        return {
            "types": [
                self.minimal_case(),
                *(
                    _case(name, v)
                    for kind, name in TYPICAL.items()
                    for v in spellings.of_type(kind)
                ),
            ],
            "units": [
                *(case for product in PRODUCTS for case in product.singles()),
                *wrong_units,
                *(
                    _case(n, v)
                    for n in TYPICAL.values()
                    for v in spellings.quantities(self._setting(n))
                ),
                *(case for product in PRODUCTS for case in product.pairs()),
            ],
            "base units": list(self._each_base_unit()),
            "names": [
                *(_case(name, PLAIN) for name in custom),
                *(_case(name, "64MB") for name in misspelt),
            ],
            **by_initial("settings", self._each_setting()),
        }

    def _each_base_unit(self) -> Iterator[Case]:
        """Every conversion from one unit to another, also of amounts that must be rounded."""
        for name in (name for (_, unit), name in STAND_INS.items() if unit):
            units = vocabulary.UNITS[spellings.family_of(self._setting(name))]
            for amount, unit in itertools.product(("3", "1900", "1.5", "0", "-1"), units):
                yield _case(name, amount + unit)

    def _each_setting(self) -> Iterator[tuple[str, Case]]:
        """Each setting at its limits, and each that only other majors have at its default."""
        for name in (*settings_of_every_minor(self.major), *self.catalog.old_names):
            values = (*spellings.of_setting(self._setting(name)), *spellings.of_grammar(name))
            yield from ((name, _case(name, value)) for value in values)
        for major in DEFAULT_MAJORS:
            for name, setting in settings_of_every_minor(major).items():
                if not self.catalog.find(name):
                    yield name, _case(name, setting.default or PLAIN)

    def recorded(self) -> Iterator[Case]:
        for case in load_cases():
            answer = case.answers.get(self.major)
            if answer and answer.entries and len(answer.entries) == 1:
                yield _case(*answer.entries[0])

    def strategy(self) -> st.SearchStrategy[Case]:
        return strategies.assignments(version=self.major).map(lambda pair: _case(*pair))

    def prepare(self, cases: Sequence[Case]) -> None:
        self.server.check_ahead(
            (case["name"], case["value"]) for case in cases if self.is_fair(case)
        )

    def is_fair(self, case: Case) -> bool:
        name, value = case["name"], case["value"]
        return not (
            self.is_ambiguous([name])
            or not is_utf8(name, value)
            or self.server.depends_on_host(name, value)
        )

    def ask(self, case: Case) -> Reply:
        return self.request(name=case["name"], value=case["value"])

    def judge(self, case: Case, reply: Reply) -> Iterator[Defect]:
        name, value = case["name"], case["value"]
        reason = self.server.why_unwritable([(name, value)])
        if "refused" in reply:
            # A rule between settings may be the reason, though a checker is not held to those.
            if not reason and self.server.starts_anywhere([(name, value)]):
                yield refusal(reply, "accepts it")
        elif reason:
            yield unwritable(reason, "accepted it")
        elif problem := self.server.problem(name, value):
            said = f"will not start: {problem.message}"
            yield Defect(Symptom.ACCEPTED, "accepted it", said, reason=problem.code)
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
        setting = self.server.setting(name, value)
        if setting == claimed or (is_plain and self.server.setting(name, claimed) == setting):
            return None
        return setting

    def reductions(self, case: Case) -> Iterator[Case]:
        return self.simpler(case)

    def simpler(self, case: Case) -> Iterator[Case]:
        name, value = case["name"], case["value"]
        if case in _UNCHECKED.values():
            return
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
        # Only values of the sweep stand in, so that no seed leads to a form of its own.
        earlier = itertools.takewhile(lambda text: text != value, self._alike(name, labels))
        yield from (_case(name, text) for text in earlier)
        edges = spellings.of_setting(setting)
        problem = self.server.problem(name, value)
        is_out_of_range = problem and problem.code == "out-of-range"
        if value not in edges and (name not in _TYPE_OF or is_out_of_range):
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
            *spellings.quantities(self._setting(name)),
        )
        return (text for text in known if self._label(name, text) in labels)

    def _setting(self, name: str) -> guc.Setting:
        return self.catalog.settings[self.catalog.key(name)]

    def _label(self, name: str, value: str) -> str:
        return spellings.labels(value, self._setting(name))[0]

    def cause(self, case: Case) -> Cause:
        name, value = case["name"], case["value"]
        features = name_features(name, self.catalog)
        if not self.catalog.find(name):
            text = text_cause(value)
            return Cause(text.features | features, text.qualifier)
        features = frozenset({_TYPE_OF[name]}) if name in _TYPE_OF else features
        return Cause(features, self._label(name, value))
