"""materialize: the conf holds the defaults, [shadow] and the derived settings, each exactly once.

The protocol names no policy, so a table that only `strict` refuses may be refused or written.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from hypothesis import strategies as st

from pytest_walshadow import strategies
from pytest_walshadow.conform import causes, spec
from pytest_walshadow.conform.cached_oracle import Parse, settings_of_every_minor
from pytest_walshadow.conform.causes import PLAIN, PLAIN_NAME, TYPICAL
from pytest_walshadow.conform.display import quoted
from pytest_walshadow.conform.findings import Case, Cause, Defect, Symptom
from pytest_walshadow.conform.roles import layouts, spellings, standby
from pytest_walshadow.conform.roles.base import (
    Reply,
    Role,
    among_valid,
    assignment,
    blame_quoting,
    is_utf8,
    refusal,
    summary,
)
from pytest_walshadow.conform.roles.layouts import LayoutJson, Nested, Wanted
from pytest_walshadow.conform.sweep import Product, Sweep, by_initial
from pytest_walshadow.settings import Layout
from pytest_walshadow.strategies import vocabulary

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
_ENTRIES: tuple[spec.Table, ...] = (
    {PLAIN_NAME: PLAIN},
    *({name: value} for name, value in OVERRIDES.items()),
    *({PLAIN_NAME: value} for value in (True, False, 0, -7, 2**53 + 1, 1.5, ["x"], "x\0x")),
    *({"seq_page_cost": value} for value in (0.00001, 1e21, 0.123456789)),
    *({"work_mem": value} for value in ("1.5MB", "1.2.3GB", "4gb", "0x400", "1kB", 4096)),
    *({name: PLAIN} for name in ("é.b", "A.b", "primary.b", "walshadow2.b", "includer.b", "a1.b2")),
    *({name: PLAIN} for name in (*vocabulary.INVALID_NAMES[:22], "unknown")),
    *({"a": {"b": PLAIN}}, {"a": {"b": {"c": PLAIN}}}, {"a": {"b": PLAIN}, "a.b": PLAIN}),
    *({"a": {"b": value}} for value in (True, 7, 1.5, "x'x", ["x"])),
    *({"a": {"b": "x", "c": "y"}, "c": {"b": "z"}}, {"a": {"b": "x"}, "a.c": "y"}),
    *({"sort_mem": "8MB"}, {"sort_mem": "8MB", "work_mem": "9MB"}, {"a.b": "x", "A.b": "y"}),
    *({"WAL_RECYCLE": "off"}, {"shared_buffers": 4096}, {"max_wal_size": "16MB"}),
    *({"a.b": "x", "a.bb": "y", "a.port": "z"}, {"a.b": "port = 1"}, {"a.shared_buffers": "x"}),
)
_REFUSABLE = (*vocabulary.UNWRITABLE, ("fsync", "on"), ("shared_buffers", "4gb"), ("a.c", ["x"]))
_OWNED_EXAMPLES = ("primary_conninfo", "primary_slot_name", "recovery_min_apply_delay")
_OWNED = (*spec.OWNED, *spec.RECOVERY, *_OWNED_EXAMPLES, "walshadow.x", "FSYNC", "Walshadow.x")
_KINDS: dict[type, str] = {
    bool: "boolean-value",
    int: "integer-value",
    float: "float-value",
    list: "array-value",
    dict: "sub-table",
}
# To check no value at all, or no range, is one mistake, not one for each setting.
_UNCHECKED = {"invalid-value": {"work_mem": PLAIN}, "out-of-range": {"work_mem": "1kB"}}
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


PRODUCT = Product(
    {**layouts.DIMENSIONS, "table": [{}, {"wal_init_zero": True}, {"work_mem": "8MB", "z.z": 1}]},
    _laid_out,
)


class Materialize(Role):
    name = "materialize"
    examples = 20

    @cached_property
    def rules(self) -> spec.Rules:
        return spec.Rules(**self.subject.rules)

    def minimal_case(self) -> Case:
        return _case({})

    def sweep(self) -> Sweep:
        overrides = self._unowned(OVERRIDES)
        texts = [text for char in vocabulary.MARKS + "é" for text in (f"x{char}x", char)]
        texts += [*vocabulary.VALUE_CLASSES.values(), *vocabulary.INJECTIONS, "x" * 9000]
        essential = enumerate(vocabulary.essential_values())
        return {
            "shapes": [_case({}, layout) for layout in layouts.shapes()],
            "entries": [_case(table) for table in _ENTRIES],
            "among others": [_case(table) for each in _REFUSABLE for table in among_valid(*each)],
            "texts": [_case({PLAIN_NAME: text}) for text in texts],
            "layouts": PRODUCT.singles(),
            "paths": [_case({}, layout) for layout in layouts.awkward_texts()],
            "owned": list(self._each_spelling(_OWNED)),
            "declared": list(self._each_spelling(self._declared_names())),
            **{f"values: {name}": list(self._values_of(name)) for name in self._claimed()},
            **by_initial("settings", self._each_setting()),
            "overrides": [_case(overrides, layout) for layout in layouts.shapes()],
            "pairs": PRODUCT.pairs(),
            "mixtures": [_case({f"a.b{number}": value for number, value in essential})],
            "standby": [{"standby": True, **_case(self._unowned(standby.TABLE))}],
        }

    def _harmless(self, name: str) -> Case:
        return _case({name: spec.harmless_value(name, self.major)})

    def _each_spelling(self, names: Iterable[str]) -> Iterator[Case]:
        """A dotted name is also sent as a sub-table."""
        for name in names:
            yield self._harmless(name)
            prefix, dot, rest = name.partition(".")
            if dot:
                yield _case({prefix: {rest: spec.harmless_value(name, self.major)}})

    def _unowned(self, table: spec.Table) -> spec.Table:
        return {name: table[name] for name in table if not self.rules.owns(name, self.catalog)}

    def _declared_names(self) -> Iterator[str]:
        for name in (*(self.rules.owned or ()), *(self.rules.defaults or ())):
            yield from (name.replace("*", PLAIN), name.replace("*", PLAIN).upper())

    def _claimed(self) -> list[str]:
        """The settings that meet every class of value. The others meet a valid and invalid one."""
        if self.rules.validates is None:
            return [*spec.NEED_A_UNIT, *(TYPICAL[kind] for kind in ("bool", "enum", "integer"))]
        return [
            name
            for name in settings_of_every_minor(self.major)
            if self.rules.checks(name, self.catalog)
        ]

    def _values_of(self, name: str) -> Iterator[Case]:
        setting = self.catalog.settings[name]
        texts = [*spellings.of_setting(setting), *spellings.quantities(setting), spellings.NONSENSE]
        texts += spellings.of_grammar(name)
        if setting.type == "bool":
            texts += (*vocabulary.BOOLEANS.likely, *vocabulary.BOOLEANS.doubtful)
        elif setting.type in ("integer", "real") and not setting.unit:
            classes = (*vocabulary.NUMBERS.values(), *vocabulary.NEAR_NUMBERS.values())
            texts += (each[0] for each in classes)
        return (_case({name: value}) for value in (*texts, "", True, 300, 1.5))

    def _each_setting(self) -> Iterator[tuple[str, Case]]:
        for name, setting in settings_of_every_minor(self.major).items():
            yield name, self._harmless(name)
            if setting.type != "string" and setting.context != "internal":
                yield name, _case({name: spellings.NONSENSE})

    def strategy(self) -> st.SearchStrategy[Case]:
        shadows = strategies.shadow_tables(version=self.major)
        return st.builds(_drawn_case, shadows, strategies.layouts())

    def prepare(self, cases: Sequence[Case]) -> None:
        tables = [case["shadow"] for case in cases if _is_text(case["shadow"])]
        self.server.check_ahead(pair for table in tables for pair in table.items())

    def is_fair(self, case: Case) -> bool:
        if "standby" in case:  # a stored input must not choose what a real server acts on
            return case["shadow"].items() <= standby.TABLE.items() and not case["layout"]
        return is_utf8(json.dumps(case, ensure_ascii=False))

    def ask(self, case: Case) -> Reply:
        if "standby" in case:
            return self._ask_for_standby(case["shadow"])
        return self.request(shadow=case["shadow"], layout=layouts.expanded(case["layout"]))

    def _ask_for_standby(self, table: spec.Table) -> Reply:
        reply: dict[str, Any] = {}

        def conf_for(layout: LayoutJson) -> str | None:
            reply.update(self.request(shadow=table, layout=layout), layout=layout)
            if "refused" in reply:
                return None
            faults = self._conf_faults(table, layout, reply["conf"])
            is_unsafe = any(
                fault.symptom in (Symptom.NO_START, Symptom.ADDED)
                or fault.setting in _NEEDED_TO_START
                for fault in faults
            )
            return None if is_unsafe else str(reply["conf"])

        run = standby.run(self.server, conf_for)
        if run is None:
            self.notes.append("no standby was started: its conf was refused, or is unfit to run")
        return {**reply, "run": run}

    def judge(self, case: Case, reply: Reply) -> Iterator[Defect]:
        table = case["shadow"]
        layout = reply.get("layout") or layouts.expanded(case["layout"])
        objection = spec.objection_to_form(table, self.server, self.rules)
        if "refused" in reply:
            if not objection and not self._may_be_refused(table, layout):
                yield refusal(reply, "starts with these settings")
            return
        conf = reply["conf"]
        if objection and objection.reason == "duplicate" and self.subject.rules:
            found = self.server.parse(conf)
            if not found.problem and not self.repeated(found):
                return
        if objection := objection or self._objection_to_values(table, layout):
            values = self.server.parse(conf).values
            outcome = [values.get(self.catalog.key(name)) for name, _ in spec.leaves(table)]
            said = objection.message
            yield Defect(
                Symptom.ACCEPTED, "wrote a conf", said, outcome, objection.reason, conf=conf
            )
        elif "standby" not in case:
            yield from self._conf_faults(table, layout, conf)
        else:
            # Its paths and port differ from run to run, so what was read cannot be recorded.
            faults = [
                fault._replace(outcome=None) for fault in self._conf_faults(table, layout, conf)
            ]
            yield from faults
            if reply["run"]:
                yield from standby.faults(reply["run"], conf, self.server)

    def _may_be_refused(self, table: spec.Table, layout: LayoutJson) -> bool:
        keys = {self.catalog.key(name) for name, _ in spec.leaves(table)}
        return bool(
            self.server.first_problem(spec.pairs(table))
            or spec.why_not_strict(table)
            or layouts.has_awkward_path(layout)
            or not keys.isdisjoint(layouts.derived(layout))
            or spec.depends_on_host(table, self.server)
            or not self.server.starts_anywhere(spec.pairs(table))
            or not spec.ask_server(table, layout["floor"], self.server).ok
        )

    def _objection_to_values(self, table: spec.Table, layout: LayoutJson) -> spec.Objection | None:
        claimed = [
            (name, text)
            for name, text in spec.pairs(table)
            if self.rules.checks(name, self.catalog) and not self.server.depends_on_host(name, text)
        ]
        if problem := self.server.first_problem(claimed):
            return spec.Objection(problem.code, f"will not start: {problem.message}")
        # Rules between settings are held against a tool that claims to check everything.
        is_interdependent = any(
            self.catalog.key(name) in spec.INTERDEPENDENT for name, _ in claimed
        )
        if is_interdependent and self.rules.validates is None:
            for problem in spec.ask_server(dict(claimed), layout["floor"], self.server).problems:
                return spec.Objection("conflict", f"will not start: {problem.message}")
        return None

    def _conf_faults(self, table: spec.Table, layout: LayoutJson, conf: str) -> Iterator[Defect]:
        """One for each default or derived setting that is wrong, and one for the table's own."""
        found, given = self.server.parse(conf), self._given(table)
        if found.problem:
            lines = conf.split("\n")
            line = lines[min(found.problem.line or 1, len(lines)) - 1]
            fault = Defect(Symptom.NO_START, f"wrote {quoted(line)}", summary(found), conf=conf)
            yield blame_quoting(fault, spec.pairs(table), conf)
            return
        is_table_blamed = False
        for symptom, name, seen in self._differences(self._wanted(layout) | given, found):
            did = "left it out" if symptom is Symptom.DROPPED else f"wrote {_lines_of(name, conf)}"
            outcome = [text for each, text in found.entries if self.catalog.key(each) == name]
            fault = Defect(symptom, did, f"reads {seen}", outcome, conf=conf)
            if name not in given:
                yield fault._replace(setting=name)
            elif not is_table_blamed:
                is_table_blamed = True
                yield blame_quoting(fault, spec.pairs(table), conf)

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
        for name, count in self.repeated(found).items():
            yield Symptom.REPEATED, name, f"{count} lines for {name}"
        for name in {**wanted, **values}:
            meant = wanted.get(name)
            if meant is None:
                if self.rules.owned is None or not self.rules.owns(name, self.catalog):
                    yield Symptom.ADDED, name, assignment(name, values)
            elif name not in values:
                yield Symptom.DROPPED, name, assignment(name, values)
            elif not self._means(name, values[name], meant):
                target = quoted(meant) if isinstance(meant, str) else meant.shown
                yield Symptom.CHANGED, name, f"{assignment(name, values)}, which is not {target}"

    def _means(self, name: str, text: str, meant: str | Nested) -> bool:
        if isinstance(meant, Nested):
            return meant.decode(text) == meant.meant
        return self.server.same_meaning(name, meant, text)

    def simpler(self, case: Case) -> Iterator[Case]:
        table, overrides = case["shadow"], case["layout"]
        yield from (_case({}), _case({}, overrides), _case(table))
        if "standby" not in case:
            yield from (_case(table, other) for other in layouts.simpler_layouts(overrides))
            yield from (_case(other, overrides) for other in self._simpler_tables(table))

    def _simpler_tables(self, table: spec.Table) -> Iterator[spec.Table]:
        flat = dict(spec.leaves(table))
        yield flat
        yield from ({name: value} for name, value in table.items())
        if not _is_text(table):
            if all(isinstance(value, str | int | float) for value in table.values()):
                yield dict(spec.pairs(table))
        elif (typed := self._typed_entry(table)) is None:
            yield from causes.simpler_tables(table, self.catalog)
        elif table not in _UNCHECKED.values():
            # A tool may check each setting in a way of its own, so the name is kept if it can be.
            name, value = typed
            yield from ({PLAIN_NAME: PLAIN}, {PLAIN_NAME: value})
            if (problem := self.server.problem(name, value)) is None:
                yield self._harmless(name)["shadow"]
                return
            yield {name: spellings.NONSENSE}
            is_unchecked = value == spellings.NONSENSE or problem.code == "out-of-range"
            if is_unchecked and name not in spec.NEED_A_UNIT:
                yield _UNCHECKED.get(problem.code, table)

    def _typed_entry(self, table: spec.Table) -> tuple[str, str] | None:
        """Its only entry, if that gives a text to a built-in setting of another type."""
        for name, value in table.items() if len(table) == 1 else ():
            setting = self.catalog.find(name)
            if setting and setting.type != "string" and isinstance(value, str):
                return name, value
        return None

    def cause(self, case: Case) -> Cause:
        table = case["shadow"]
        if "standby" in case:
            return Cause(frozenset({"standby"}))
        features, label = layouts.layout_features(case["layout"]), ""
        if table:
            kinds = {_KINDS[type(value)] for value in table.values() if type(value) in _KINDS}
            texts = {name: v if isinstance(v, str) else PLAIN for name, v in spec.leaves(table)}
            features |= kinds | causes.table_cause(texts, self.catalog).features or {"any-entry"}
        if typed := self._typed_entry(table):
            label = spellings.labels(typed[1], self.catalog.settings[self.catalog.key(typed[0])])[0]
        return Cause(frozenset(features), "" if label in ("default", "text") else label)


def _is_text(table: Mapping[str, object]) -> bool:
    return all(isinstance(value, str) for value in table.values())


def _number(text: str) -> float | None:
    return float(text) if re.fullmatch(r"-?[0-9]+(\.[0-9]+)?([eE][+-]?[0-9]+)?", text) else None


def _lines_of(name: str, conf: str) -> str:
    lines = re.findall(rf"(?im)^[ \t]*{re.escape(name)}(?![\w.]).*", conf)
    return " and ".join(map(quoted, lines)) or "it under another name"
