"""materialize: the conf holds the defaults, [shadow] and the derived settings, each exactly once.

The protocol names no policy, so a table that only `strict` refuses may be refused or written.
"""

import itertools
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from hypothesis import strategies as st

from pytest_walshadow import guc, strategies
from pytest_walshadow.conform import spec
from pytest_walshadow.conform.cached_oracle import CachedOracle, Parse, settings_of_every_minor
from pytest_walshadow.conform.display import quoted
from pytest_walshadow.conform.findings import Case, Defect, Symptom
from pytest_walshadow.conform.reduction import simpler_tables
from pytest_walshadow.conform.roles import judging, layouts, standby
from pytest_walshadow.conform.roles.base import SECOND_REQUEST, SEVERAL, Reply, Role, among_valid
from pytest_walshadow.conform.roles.layouts import LayoutJson, Nested, Wanted
from pytest_walshadow.conform.sweep import Input, Product, Sweep, built, by_initial, of_class
from pytest_walshadow.settings import Layout
from pytest_walshadow.strategies import classes, spellings, vocabulary
from pytest_walshadow.strategies.classes import PLAIN_NAME, InputClass

OVERRIDES = {
    "shared_buffers": "64MB",
    "max_wal_size": "1GB",
    "min_wal_size": "64MB",
    "wal_init_zero": True,
    "wal_recycle": False,
    "checkpoint_timeout": "15min",
    "maintenance_io_concurrency": 64,
    "app.note": "it's C:\\temp\n",
}
_AS_TEXT = "A Boolean is written as on or off, and a number as its decimal text, in full."
_KINDS: dict[type, InputClass] = {
    bool: InputClass("boolean-value", _AS_TEXT, pattern="(?!)"),
    int: InputClass("integer-value", _AS_TEXT, pattern="(?!)"),
    float: InputClass("float-value", _AS_TEXT, pattern="(?!)"),
    list: InputClass("array-value", pattern="(?!)"),
    dict: InputClass("sub-table", "A sub-table is a way to write dotted names.", pattern="(?!)"),
}
_ENTRY = InputClass("any-entry", is_plain=True)
_STANDBY = InputClass("standby", "A real standby must start, replay and show what the conf says.")
_SCALARS = (True, False, 0, 1, -7, 2**24 + 1, 2**31, 2**53 + 1, 1.5, 1.0, 0.1, 2.0**24 + 1, ["x"])
_SIZES = ("1.5MB", "1.2.3GB", "4gb", "0x400", "1kB", 4096)
_ENTRIES: Sequence[tuple[InputClass | None, spec.Table]] = (
    (_ENTRY, {PLAIN_NAME: "x"}),
    *((None, {name: value}) for name, value in OVERRIDES.items()),
    *((None, {name: value}) for name in ("work_mem", "shared_buffers") for value in _SIZES),
    *((_KINDS[type(value)], {PLAIN_NAME: value}) for value in _SCALARS),
    *(
        (_KINDS[float], {"seq_page_cost": value})
        for value in (1e-5, 1e21, 0.123456789, 1e39, 1e-46)
    ),
    *((each, {name: "x"}) for each, name in classes.members_of(classes.VALID_NAMES)),
    *((each, {name: "x"}) for each, name in classes.members_of(classes.MALFORMED_NAMES)),
    *(
        (_KINDS[dict], {"a": {"b": value}})
        for value in ("x", {"c": "x"}, True, 7, 1.5, "x'x", ["x"])
    ),
    (_KINDS[dict], {"a": {"b": "x", "c": "y"}, "c": {"b": "z"}}),
    *((_KINDS[dict], {"a": {"b": "x"}, name: "y"}) for name in ("a.b", "a.c")),
    *((classes.OLD_NAME, {"sort_mem": "8MB", **more}) for more in ({}, {"work_mem": "9MB"})),
    *((classes.NAME_CASE, table) for table in ({"WAL_RECYCLE": "off"}, {"a.b": "x", "A.b": "y"})),
    *((classes.UNKNOWN_NAME, {"unknown": "x"}), (None, {"max_wal_size": "16MB"})),
    *((SEVERAL, {"a.b": "x", "a.bb": "y", "a.port": "z"}), (None, {PLAIN_NAME: "port = 1"})),
    (
        SEVERAL,
        {"é.b": "x", "É.b": "y", "e\u0301.b": "z", f"a.{'b' * 70}": "x", f"a.{'b' * 71}": "y"},
    ),
)
_REFUSABLE = (*vocabulary.UNWRITABLE, ("fsync", "on"), ("shared_buffers", "4gb"), ("a.c", ["x"]))
_OWNED_EXAMPLES = ("primary_conninfo", "primary_slot_name", "recovery_min_apply_delay")
_OWNED = (*spec.OWNED, *spec.RECOVERY, *_OWNED_EXAMPLES, "walshadow.x", "FSYNC", "Walshadow.x")
_DEFAULTS = 'The conf holds the specification\'s defaults, or those that hello declares in "rules".'
_BY_SYMPTOM = {
    Symptom.REPEATED: "Each setting must stand exactly once, whatever its case or old name.",
    Symptom.ADDED: "The conf holds only defaults, [shadow] and what follows from the layout.",
}
_ANY_DEFAULT_SIZE = "a whole number of MB from 256MB to 8GB"
_BLOCKS_A_MB = 128
# A standby is started only if these are right: it would act on them, or be sure to fail.
_NEEDED_TO_START = (
    *("listen_addresses", "unix_socket_directories", "port", "restore_command"),
    *("hot_standby", *spec.FLOOR),
)


def _case(table: spec.Table, overrides: layouts.Overrides | None = None) -> Case:
    return {"shadow": table, "layout": overrides or {}}


def _laid_out(table: spec.Table, **fields: Any) -> Case:
    return _case(table, layouts.changed({}, fields))


def _drawn_case(table: spec.Table, layout: Layout) -> Case:
    # JSON has no dates. An array stands in, which is refused alike.
    as_json = json.loads(json.dumps(table, default=lambda date: [str(date)]))
    return _case(as_json, layouts.overrides_of(layout.to_json()))


_TABLES: Sequence[spec.Table] = ({}, {"wal_init_zero": True}, {"work_mem": "8MB", "z.z": 1})
PRODUCT = Product({**layouts.DIMENSIONS, "table": [(None, each) for each in _TABLES]}, _laid_out)


def _habits() -> Iterator[Input]:
    """Eight values at a time, since a request is costly."""
    groups = [(each, each.members) for each in classes.HABITS]
    for each, texts in (*groups, (None, [text for _, text in classes.essential_texts()])):
        for start in range(0, len(texts), 8):
            table = zip("bcdefghi", texts[start : start + 8], strict=False)
            yield from of_class(each, [_case({f"a.{letter}": text for letter, text in table})])


class Materialize(Role):
    name = "materialize"
    examples = 20
    minimal_setting = ""
    knows_types = True

    @cached_property
    def rules(self) -> spec.Rules:
        return spec.Rules(self.server, self.subject.rules)

    def assign(self, name: str, value: object) -> Case:
        return _case({name: value})

    def minimal_case(self) -> Case:
        return _case({})

    def sweep(self) -> Sweep:
        overrides, shapes = self._unowned(OVERRIDES), list(layouts.shapes())
        texts = [
            *((classes.character(char)[0], f"x{char}x") for char in f"{vocabulary.MARKS}^é\0"),
            *classes.ONE_OF_EACH,
            *classes.members_of([classes.LENGTH]),
            *((None, text) for text in itertools.islice(classes.mixed_texts(), 2)),
        ]
        many = _case({f"a.b{number}": "x" for number in range(300)})
        safe = {"standby": True, **_case(self._unowned(standby.TABLE))}
        return {
            "shapes": [Input(_case({}, layout)) for layout in shapes],
            "entries": built(_ENTRIES, _case),
            "among others": [Input(_case(t)) for each in _REFUSABLE for t in among_valid(*each)],
            "texts": [
                *self.values_for(PLAIN_NAME, texts),
                *_habits(),
                Input(many, (classes.MANY,)),
            ],
            "layouts": PRODUCT.singles(),
            "paths": [Input(_case({}, layout), own) for own, layout in layouts.awkward_texts()],
            "owned": list(self._each_spelling(_OWNED)),
            "declared": list(self._each_spelling(self._declared_names())),
            "second requests": self.second_requests(),
            **self._each_setting(),
            "overrides": [Input(_case(overrides, layout)) for layout in shapes],
            "pairs": PRODUCT.pairs(),
            "standby": [Input(safe, (_STANDBY,))],
        }

    def second_requests(self) -> list[Input]:
        """Nothing may be left of an earlier table or layout."""
        whole = _case(self._unowned(OVERRIDES), list(layouts.shapes())[-1])
        after = [{**_case({}), "previous": whole}]
        after.append({**self.assign(PLAIN_NAME, 1), "previous": self.assign(PLAIN_NAME, True)})
        return [*super().second_requests(), *of_class(SECOND_REQUEST, after)]

    def _each_spelling(self, names: Iterable[str]) -> Iterator[Input]:
        """A dotted name is also sent as a sub-table."""
        for name in names:
            value = spec.harmless_value(name, self.major)
            [item] = self.values_for(name, [(None, value)])
            yield Input(item.case, item.classes)  # a refusal of this name shows no claim
            prefix, dot, rest = name.partition(".")
            if dot:
                yield Input(self.assign(prefix, {rest: value}))

    def _unowned(self, table: spec.Table) -> spec.Table:
        return {name: table[name] for name in table if not self.rules.owns(name)}

    def _declared_names(self) -> Iterator[str]:
        for name in (*(self.rules.owned or ()), *(self.rules.defaults or ())):
            yield from (name.replace("*", "x"), name.replace("*", "x").upper())

    def _each_setting(self) -> Sweep:
        """An invalid value for each, which shows what is claimed, and valid ones in groups."""
        invalid, alone, together = [], [], []
        for each in self.survey():
            [(name, text)] = each.case["shadow"].items()
            setting = self.catalog.settings[each.setting]
            is_typed = setting.type != "string" and setting.context != "internal"
            if is_typed:
                invalid += self.values_for(name, classes.members_of([spellings.NONSENSE]))
            is_refusable = self.rules.owns(name) or name in spec.INTERDEPENDENT
            is_sure = is_typed and not is_refusable and not self.server.depends_on_host(name, text)
            if is_sure and setting.context != "postmaster" and not setting.hidden:
                together.append((name, text))
            else:
                alone.append(each)
        count = len(together) // 8 + 1
        tables = [Input(_case(dict(together[start::count]))) for start in range(count)]
        return {
            **by_initial("settings: invalid", invalid),
            **by_initial("settings", alone),
            "settings: together": tables,
        }

    def claimed(self) -> dict[str, guc.Setting]:
        """Those that it says it validates, or else those that it answers for, if they are few."""
        answered = super().claimed()
        if self.rules.validates is not None:
            every = settings_of_every_minor(self.major)
            settable = (name for name in every if every[name].context != "internal")
            answered |= {name: every[name] for name in settable if self.rules.checks(name)}
        allowed = {name: answered[name] for name in answered if not self.rules.owns(name)}
        checked = {name: allowed[name] for name in allowed if self.rules.checks(name)}
        return checked or ({} if all(self.claims.values()) else allowed)

    def among_many(self, claimed: Mapping[str, guc.Setting], of_each_unit: list[str]) -> list[str]:
        typical = (spellings.TYPICAL[kind] for kind in ("bool", "enum", "integer", "real"))
        return [name for name in (*spec.NEED_A_UNIT, *typical) if name in claimed] or of_each_unit

    def all_values(self, setting: guc.Setting, *, in_full: bool) -> list[Input]:
        """Also in TOML's own types."""
        name, own = setting.name.lower(), spellings.setting_classes(setting)[0]
        low, high = setting.min or 0, setting.max or 0
        natives = (True, 300, 1.5, *((low, high, low - 1, high + 1, 0, 300.0) if in_full else ()))
        typed = (Input(self.assign(name, value), (own, _KINDS[type(value)])) for value in natives)
        return [*super().all_values(setting, in_full=in_full), *typed]

    def is_claimed(self, case: Case) -> bool:
        return all(self.rules.checks(name) for name in case["shadow"] if "." not in name)

    def strategy(self) -> st.SearchStrategy[Case]:
        shadows = strategies.shadow_tables(version=self.major)
        return st.builds(_drawn_case, shadows, strategies.layouts())

    def look_ahead(self, answers: Sequence[tuple[Case, Reply]]) -> None:
        super().look_ahead(answers)
        pairs = (pair for case, _ in answers for pair in case["shadow"].items())
        self.server.check_ahead(pair for pair in pairs if isinstance(pair[1], str))

    def is_fair(self, case: Case) -> bool:
        if "standby" in case:  # a stored input must not choose what a real server acts on
            return case["shadow"].items() <= standby.TABLE.items() and not case["layout"]
        return judging.is_utf8(json.dumps(case, ensure_ascii=False))

    def ask(self, case: Case) -> Reply:
        if "standby" in case:
            return self._ask_for_standby(case["shadow"])
        return self.request(shadow=case["shadow"], layout=layouts.expanded(case["layout"]))

    def _ask_for_standby(self, table: spec.Table) -> Reply:
        reply: dict[str, Any] = {}

        def conf_for(layout: LayoutJson) -> str:
            reply.update(self.request(shadow=table, layout=layout), layout=layout)
            if "refused" in reply or any(
                fault.symptom in (Symptom.NO_START, Symptom.ADDED)
                or fault.setting in _NEEDED_TO_START
                for fault in self._conf_faults(table, layout, reply["conf"])
            ):
                raise standby.Unfit
            return str(reply["conf"])

        try:
            reply["running"] = standby.faults(self.server, conf_for)
        except standby.Unfit:
            self.notes.append("no standby was started: its conf was refused, or is unfit to run")
        return reply

    def judge(self, case: Case, reply: Reply) -> Iterator[Defect]:
        table = case["shadow"]
        layout = reply.get("layout") or layouts.expanded(case["layout"])
        objection = self.rules.objection_to_form(table)
        if "refused" in reply:
            if not objection and not may_be_refused(table, layout, self.server):
                yield judging.refusal(reply, "starts with these settings")
            return
        conf = reply["conf"]
        if objection and objection.reason == "duplicate" and self.subject.rules:
            found = self.server.parse(conf)
            if not found.problem and not judging.repeated(found, self.server):
                return
        if objection := objection or self.rules.objection_to_values(table, layout["floor"]):
            values = self.server.parse(conf).values
            outcome = [values.get(self.catalog.key(name)) for name, _ in spec.leaves(table)]
            keys = [name for name, _ in spec.leaves(table) if self.catalog.key(name) in values]
            did = f"wrote {', '.join(_lines_of(name, conf) for name in keys) or 'a conf'}"
            yield judging.acceptance(objection, did, outcome)._replace(conf=conf)
        elif "standby" not in case:
            yield from self._conf_faults(table, layout, conf)
        else:
            # Its paths and port differ from run to run, so what was read cannot be recorded.
            yield from (f._replace(outcome=None) for f in self._conf_faults(table, layout, conf))
            yield from (fault._replace(conf=conf) for fault in reply.get("running", ()))

    def _conf_faults(self, table: spec.Table, layout: LayoutJson, conf: str) -> Iterator[Defect]:
        """One for each default or derived setting that is wrong, and one for the table's own."""
        found, given = self.server.parse(conf), self._given(table)
        if found.problem:
            lines = conf.split("\n")
            line = lines[min(found.problem.line or 1, len(lines)) - 1]
            fault = Defect(
                Symptom.NO_START, f"wrote {quoted(line)}", judging.summary(found), conf=conf
            )
            yield judging.blame_quoting(fault, spec.pairs(table), conf)
            return
        is_table_blamed = False
        for symptom, name, seen in self._differences(self._wanted(layout) | given, found):
            did = "left it out" if symptom is Symptom.DROPPED else f"wrote {_lines_of(name, conf)}"
            outcome = [text for each, text in found.entries if self.catalog.key(each) == name]
            fault = Defect(symptom, did, f"reads {seen}", outcome, conf=conf)
            fault = fault._replace(why=_BY_SYMPTOM.get(symptom, ""))
            if name not in given:
                rule = layouts.rule_of(name) if name in layouts.derived(layout) else _DEFAULTS
                yield fault._replace(setting=name, fallback=rule)
            elif not is_table_blamed:
                is_table_blamed = True
                yield judging.blame_quoting(fault, spec.pairs(table), conf)

    def _wanted(self, layout: LayoutJson) -> Wanted:
        derived = layouts.derived(layout)
        if self.rules.defaults is None:
            # The subject's memory limit is not known, so any size that it could lead to will do.
            buffers = Nested(self._is_default_size, True, _ANY_DEFAULT_SIZE)
            return {"shared_buffers": buffers, **spec.DEFAULTS, **derived}
        defaults = self._given(self.rules.defaults)
        constants = {*spec.STANDBY, *spec.RECOVERY} & defaults.keys()
        return defaults | derived | {name: defaults[name] for name in constants}

    def _is_default_size(self, text: str) -> bool:
        megabytes = int(self.server.parsed_value("shared_buffers", text) or 0) / _BLOCKS_A_MB
        return megabytes.is_integer() and 256 <= megabytes <= 8192

    def _given(self, table: spec.Table) -> Wanted:
        """Languages differ on the decimal text of a float: 1.0 may be written `1`."""
        return {
            self.catalog.key(name): Nested(_number, value, spec.as_text(value))
            if isinstance(value, float)
            else spec.as_text(value)
            for name, value in spec.leaves(table)
        }

    def _differences(self, wanted: Wanted, found: Parse) -> Iterator[tuple[Symptom, str, str]]:
        """Each way in which a conf is wrong: the symptom, the setting, what the server reads."""
        values = found.values
        for name, count in judging.repeated(found, self.server).items():
            yield Symptom.REPEATED, name, f"{count} lines for {name}"
        for name in {**wanted, **values}:
            meant = wanted.get(name)
            if meant is None:
                if self.rules.owned is None or not self.rules.owns(name):
                    yield Symptom.ADDED, name, judging.assignment(name, values)
            elif name not in values:
                yield Symptom.DROPPED, name, judging.assignment(name, values)
            elif not self._means(name, values[name], meant):
                target = quoted(meant) if isinstance(meant, str) else meant.shown
                yield (
                    Symptom.CHANGED,
                    name,
                    f"{judging.assignment(name, values)}, which is not {target}",
                )

    def _means(self, name: str, text: str, meant: str | Nested) -> bool:
        if isinstance(meant, Nested):
            return meant.decode(text) == meant.meant
        return self.server.same_meaning(name, meant, text)

    def simpler(self, case: Case) -> Iterator[Case]:
        table, overrides = case["shadow"], case["layout"]
        yield from (_case({}, overrides), _case(table))
        if "standby" not in case:
            yield from (_case(table, other) for other in layouts.simpler_layouts(overrides))
            yield _case(dict(spec.leaves(table)), overrides)
            yield from (_case(other, overrides) for other in simpler_tables(table, self.catalog))

    def classes_in(self, case: Case) -> set[InputClass]:
        entries = list(spec.leaves(case["shadow"]))
        values = (*case["shadow"].values(), *(value for _, value in entries))
        found = {_KINDS[type(value)] for value in values if type(value) in _KINDS}
        found |= self.in_assignments((n, v if isinstance(v, str) else "x") for n, v in entries)
        return found | layouts.classes_in(case["layout"])


def _number(text: str) -> float | None:
    return float(text) if re.fullmatch(r"-?[0-9]+(\.[0-9]+)?([eE][+-]?[0-9]+)?", text) else None


def _lines_of(name: str, conf: str) -> str:
    lines = re.findall(rf"(?im)^[ \t]*{re.escape(name)}(?![\w.]).*", conf)
    return " and ".join(map(quoted, lines)) or "it under another name"


def may_be_refused(table: spec.Table, layout: LayoutJson, server: CachedOracle) -> bool:
    """Whether a value is invalid or the host's to judge, or a policy or a path forbids it."""
    keys = {server.catalog.key(name) for name, _ in spec.leaves(table)}
    return bool(
        spec.why_not_strict(table)
        or layouts.has_awkward_path(layout)
        or not keys.isdisjoint(layouts.derived(layout))
        or spec.depends_on_host(table, server)
        or not server.starts_anywhere(spec.pairs(table))
        or not spec.ask_server(table, layout["floor"], server).ok
    )
