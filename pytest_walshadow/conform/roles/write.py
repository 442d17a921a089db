"""write: the server reads each setting once, with the value that was given, and nothing else."""

from collections.abc import Iterator, Mapping

from hypothesis import strategies as st

from pytest_walshadow import strategies
from pytest_walshadow.cases import load_cases
from pytest_walshadow.conform.cached_oracle import settings_of_every_minor
from pytest_walshadow.conform.display import quoted
from pytest_walshadow.conform.findings import Case, Defect, Symptom
from pytest_walshadow.conform.reduction import simpler_tables
from pytest_walshadow.conform.roles import judging
from pytest_walshadow.conform.roles.base import EVERYDAY, SEVERAL, Reply, Role, among_valid
from pytest_walshadow.conform.sweep import Input, Product, Sweep, built, by_initial, of_class
from pytest_walshadow.strategies import classes, spellings, vocabulary
from pytest_walshadow.strategies.classes import PLAIN_NAME, InputClass

_STRING = spellings.TYPICAL["string"]
# For each built-in string. A tool may have a rule of its own for lists, paths or commands.
_ANY_STRING = ((None, "Zz,a, b"), (None, '/Zz y/it\'s \\ "%p" #$x/'))
_SEVERAL = (
    {"a.b": "x", "a.c": "y"},
    {"a.c": "x", "a.b": "x"},
    {"a.b": "x", "a.bb": "y", "aa.b": "z", "c.b": "w", "a_b.c": "v", "a.b_c": "u"},
    {"a.bb": "x", "a.b": "y"},
    {"a.b": "a.c", "a.c": "a.b"},
    {"a.b": "a.c = 1", "a.c": "1"},
    {"é.b": "x", "É.b": "y", "e\u0301.b": "z"},
    {"a." + "b" * 70: "x", "a." + "b" * 71: "y"},
    {"work_mem": "8MB", "maintenance_work_mem": "8MB", "a.work_mem": "x", "enable_sort": "off"},
    *(table for entry in vocabulary.UNWRITABLE for table in among_valid(*entry)),
)


def _case(table: Mapping[str, str]) -> Case:
    return {"settings": table}


def _among_others(name: str, value: str, neighbour: str | None, is_first: bool) -> Case:
    items = [(name, value), *([("a.c", neighbour)] * (neighbour is not None))]
    return {"settings": dict(items if is_first else items[::-1])}


PRODUCT = Product(
    {
        "value": classes.ONE_OF_EACH,
        "neighbour": [(None, None), *classes.ONE_OF_EACH[1:]],
        "name": [
            *((None, name) for name in (PLAIN_NAME, _STRING, "archive_command")),
            *((each, each.members[0]) for each in classes.VALID_NAMES[:3]),
        ],
        "is_first": [(None, True), (None, False)],
    },
    _among_others,
)


class Write(Role):
    name = "write"

    def assign(self, name: str, value: str) -> Case:
        return _case({name: value})

    def sweep(self) -> Sweep:
        with_nul = [*classes.in_each_place("\0"), (None, "'\0"), (None, "1\0")]
        names = (*classes.VALID_NAMES, *classes.MALFORMED_NAMES, classes.ANY_MARK_IN_A_NAME)
        essential = [text for _, text in classes.essential_texts()]
        tables = ({f"a.b{n}": f"x{n}" for n in range(count)} for count in (3, 12, 70, 1100))
        return {
            "values": self.values_for(PLAIN_NAME, [*classes.all_texts(), *with_nul]),
            # A tool that takes only built-in names must meet the awkward values too.
            "built-in string": self.values_for(_STRING, [*classes.essential_texts(), with_nul[0]]),
            "names": built(classes.members_of(names), lambda name: _case({name: "x"})),
            "everyday": [
                each
                for name, values in vocabulary.EVERYDAY_VALUES.items()
                for each in self.values_for(name, ((EVERYDAY, value) for value in values))
            ],
            "several": [
                *of_class(InputClass("no-settings"), [_case({})]),
                *of_class(SEVERAL, map(_case, _SEVERAL)),
                *of_class(classes.MANY, map(_case, tables)),
            ],
            "second requests": self.second_requests(),
            **by_initial("settings", self._each_setting()),
            "pairs": [*PRODUCT.singles(), *PRODUCT.pairs()],
            "mixtures": [
                *self.values_for(PLAIN_NAME, ((None, text) for text in classes.mixed_texts())),
                Input(_case({f"a.b{number}": text for number, text in enumerate(essential)})),
            ],
        }

    def _each_setting(self) -> Iterator[Input]:
        for setting in settings_of_every_minor(self.major).values():
            if setting.context != "internal":
                default = [] if setting.default is None else [(spellings.DEFAULT, setting.default)]
                strings = _ANY_STRING if setting.type == "string" else ()
                yield from self.values_for(setting.name, [*default, *strings])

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
        return not self.is_ambiguous(list(table)) and judging.is_utf8(*table, *table.values())

    def ask(self, case: Case) -> Reply:
        return self.request(settings=case["settings"])

    def judge(self, case: Case, reply: Reply) -> Iterator[Defect]:
        pairs = list(case["settings"].items())
        if "refused" in reply:
            if not self.server.why_unwritable(pairs) and self.server.starts_anywhere(pairs):
                yield judging.refusal(reply, "reads and accepts these settings")
            return
        conf = reply["conf"]
        found, wrote = self.server.parse(conf), f"wrote {quoted(conf)}"
        fault = judging.compare(case["settings"], found, wrote, self.server)
        for name, count in judging.repeated(found, self.server).items() if not fault else ():
            said = f"reads {count} lines for {name}"
            fault = Defect(Symptom.REPEATED, wrote, said, found.entries)
        if fault is None:
            return
        if objection := self.server.why_unwritable(pairs):
            yield judging.acceptance(objection, wrote, fault.outcome)
        elif not self.server.why_invalid(pairs):  # an invalid value may be written in any way
            yield judging.blame_quoting(fault, pairs, conf)

    def simpler(self, case: Case) -> Iterator[Case]:
        return map(_case, simpler_tables(case["settings"], self.catalog))

    def classes_in(self, case: Case) -> set[InputClass]:
        return self.in_assignments(case["settings"].items())
