"""write: the server reads each setting once, with the value that was given, and nothing else."""

from collections.abc import Iterator

from hypothesis import strategies as st

from pytest_walshadow import strategies
from pytest_walshadow.cases import load_cases
from pytest_walshadow.conform import causes
from pytest_walshadow.conform.cached_oracle import settings_of_every_minor
from pytest_walshadow.conform.causes import PLAIN, PLAIN_NAME, TYPICAL
from pytest_walshadow.conform.display import quoted
from pytest_walshadow.conform.findings import Case, Cause, Defect, Symptom
from pytest_walshadow.conform.roles.base import (
    Reply,
    Role,
    among_valid,
    blame_quoting,
    is_utf8,
    refusal,
    unwritable,
)
from pytest_walshadow.conform.sweep import Product, Sweep, by_initial
from pytest_walshadow.strategies import vocabulary

# For each built-in string. A tool may have a rule of its own for lists, paths or commands.
_ANY_STRING = ("Zz,a, b", '/Zz y/it\'s \\ "%p" #$x/')
_SEVERAL = (
    {},
    {"a.b": "x", "a.c": "y"},
    {"a.c": "x", "a.b": "x"},
    {"a.b": "x", "a.bb": "y", "aa.b": "z", "c.b": "w", "a_b.c": "v", "a.b_c": "u"},
    {"a.bb": "x", "a.b": "y"},
    {"a.b": "a.c", "a.c": "a.b"},
    {"a.b": "a.c = 1", "a.c": "1"},
    {"é.b": "x", "É.b": "y", "e\u0301.b": "z"},
    {"a." + "b" * 70: "x", "a." + "b" * 71: "y"},
    {"work_mem": "8MB", "maintenance_work_mem": "8MB", "a.work_mem": "x", "enable_sort": "off"},
    *({f"a.b{number}": f"x{number}" for number in range(count)} for count in (3, 12, 70, 1100)),
    *(table for entry in vocabulary.UNWRITABLE for table in among_valid(*entry)),
)


def _case(name: str, value: str) -> Case:
    return {"settings": {name: value}}


def _among_others(name: str, value: str, neighbour: str | None, is_first: bool) -> Case:
    items = [(name, value), *([("a.c", neighbour)] * (neighbour is not None))]
    return {"settings": dict(items if is_first else items[::-1])}


PRODUCT = Product(
    {
        "value": list(vocabulary.VALUE_CLASSES.values()),
        "neighbour": [None, *list(vocabulary.VALUE_CLASSES.values())[1:]],
        "name": [PLAIN_NAME, TYPICAL["string"], "archive_command", "A.B", "a1.b2", "é.b"],
        "is_first": [True, False],
    },
    _among_others,
)


class Write(Role):
    name = "write"

    def minimal_case(self) -> Case:
        return _case(PLAIN_NAME, PLAIN)

    def sweep(self) -> Sweep:
        with_nul = ("x\0x", "\0", "x\0", "\0x", "'\0", "1\0")
        essential = list(vocabulary.essential_values())
        names = (*vocabulary.VALID_NAMES, *vocabulary.INVALID_NAMES)
        everyday = vocabulary.EVERYDAY_VALUES.items()
        return {
            "values": [_case(PLAIN_NAME, v) for v in (PLAIN, *vocabulary.text_values(), *with_nul)],
            # A tool that takes only built-in names must meet the awkward values too.
            "built-in string": [_case(TYPICAL["string"], v) for v in (*essential, "x\0x")],
            "names": [_case(name, PLAIN) for name in names],
            "everyday": [_case(name, value) for name, values in everyday for value in values],
            "several": [{"settings": table} for table in _SEVERAL],
            **by_initial("settings", self._each_setting()),
            "pairs": [*PRODUCT.singles(), *PRODUCT.pairs()],
            "mixtures": [
                *(_case(PLAIN_NAME, value) for value in vocabulary.mixed_values()),
                {"settings": {f"a.b{number}": value for number, value in enumerate(essential)}},
            ],
        }

    def _each_setting(self) -> Iterator[tuple[str, Case]]:
        for setting in settings_of_every_minor(self.major).values():
            values = [setting.default, *(_ANY_STRING if setting.type == "string" else ())]
            for value in values if setting.context != "internal" else ():
                if value is not None:
                    yield setting.name, _case(setting.name, value)

    def recorded(self) -> Iterator[Case]:
        for case in load_cases():
            answer = case.answers.get(self.major)
            if answer and answer.entries and "".join(map("".join, answer.entries)).isascii():
                yield {"settings": dict(answer.entries)}

    def strategy(self) -> st.SearchStrategy[Case]:
        names = strategies.setting_names(version=self.major, kinds=["custom"])
        custom = st.tuples(names, strategies.text_values())
        pairs = custom | strategies.assignments(version=self.major)
        return st.lists(pairs, min_size=1, max_size=4).map(lambda items: {"settings": dict(items)})

    def is_fair(self, case: Case) -> bool:
        table = case["settings"]
        return not self.is_ambiguous(list(table)) and is_utf8(*table, *table.values())

    def ask(self, case: Case) -> Reply:
        return self.request(settings=case["settings"])

    def judge(self, case: Case, reply: Reply) -> Iterator[Defect]:
        pairs = list(case["settings"].items())
        if "refused" in reply:
            if not self.server.why_unwritable(pairs) and self.server.starts_anywhere(pairs):
                yield refusal(reply, "reads and accepts these settings")
            return
        conf = reply["conf"]
        found, wrote = self.server.parse(conf), f"wrote {quoted(conf)}"
        fault = self.compare(case["settings"], found, wrote)
        for name, count in self.repeated(found).items() if not fault else ():
            fault = Defect(
                Symptom.REPEATED, wrote, f"reads {count} lines for {name}", found.entries
            )
        if fault is None:
            return
        if reason := self.server.why_unwritable(pairs):
            yield unwritable(reason, wrote, fault.outcome)
        elif not self.server.first_problem(pairs):  # an invalid value may be written in any way
            yield blame_quoting(fault, pairs, conf)

    def simpler(self, case: Case) -> Iterator[Case]:
        yield self.minimal_case()
        for table in causes.simpler_tables(case["settings"], self.catalog):
            yield {"settings": table}

    def cause(self, case: Case) -> Cause:
        return causes.table_cause(case["settings"], self.catalog)
