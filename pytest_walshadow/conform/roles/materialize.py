"""materialize: the conf holds the defaults, [shadow] and the derived settings, each exactly once.

The protocol names no policy, so a table that only `strict` refuses may be refused or written.
"""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from hypothesis import strategies as st

from pytest_walshadow import strategies
from pytest_walshadow.conform import spec
from pytest_walshadow.conform.roles import awkward, derived, layouts, reading, tables
from pytest_walshadow.conform.roles.base import Role, Trial
from pytest_walshadow.conform.roles.names import PLAIN_NAME
from pytest_walshadow.conform.roles.texts import PLAIN
from pytest_walshadow.settings import Layout
from pytest_walshadow.subjects.display import quoted
from pytest_walshadow.subjects.findings import Case, Cause, Fault, Symptom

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
    *({name: value} for name, value in OVERRIDES.items()),
    *({PLAIN_NAME: value} for value in (True, False, 0, -7, 2**53 + 1, 1.5, ["x"], "x\0x")),
    *({"seq_page_cost": value} for value in (0.00001, 1e21, 0.123456789)),
    *({"work_mem": value} for value in ("1.5MB", "1.2.3GB", "4gb", "0x400", "1kB", 4096)),
    *({name: PLAIN} for name in ("é.b", "A.b", "primary.b", "walshadow2.b", "includer.b")),
    *({name: PLAIN} for name in ("a.b.c", "a.1", "a b", "a.b\n", "", "a.b = 1\na.c", "unknown")),
    *({"a": {"b": PLAIN}}, {"a": {"b": {"c": PLAIN}}}, {"a": {"b": PLAIN}, "a.b": PLAIN}),
    *({"sort_mem": "8MB"}, {"sort_mem": "8MB", "work_mem": "9MB"}, {"a.b": "x", "A.b": "y"}),
    *({"WAL_RECYCLE": "off"}, {"shared_buffers": 4096}, {"max_wal_size": "16MB"}),
)
_OWNED_EXAMPLES = ("primary_conninfo", "primary_slot_name", "recovery_min_apply_delay")
_OWNED = (*spec.OWNED, *spec.RECOVERY, *_OWNED_EXAMPLES, "walshadow.x", "FSYNC", "Walshadow.x")
_KINDS: dict[type, str] = {
    bool: "boolean-value",
    int: "integer-value",
    float: "float-value",
    list: "array-value",
    dict: "sub-table",
}


def _case(table: spec.Table, departures: layouts.Departures | None = None) -> Case:
    return {"shadow": table, "layout": departures or {}}


def _drawn_case(table: spec.Table, layout: Layout) -> Case:
    # JSON has no dates. An array stands in, which is refused alike.
    as_json = json.loads(json.dumps(table, default=lambda date: [str(date)]))
    return _case(as_json, layouts.departures_of(layout.to_json()))


class Materialize(Role):
    """A case may also list, under `except`, the settings whose faults are already known."""

    name = "materialize"
    examples = 25

    def __init__(self, major: int) -> None:
        super().__init__(major)
        self._blamed: dict[str, str] = {}
        """For each faulty case, the derived setting or default that was wrong, if one was."""
        # Each has a value that the server takes, so that only ownership can be held against it.
        owned = (*_OWNED, *filter(spec.is_owned, self.catalog.settings))
        self._owned = {name: spec.harmless_value(name, major) for name in owned}
        self._all_owned = {name: self._owned[name] for name in (*spec.STANDBY, *spec.FLOOR)}

    def sweep(self) -> Iterator[Case]:
        for table in ({}, OVERRIDES):
            yield from (_case(table, layout) for layout in layouts.shapes())
        yield from (_case({}, layout) for layout in layouts.variations())
        yield from map(_case, _ENTRIES)
        yield from (_case({name: value}) for name, value in self._owned.items())
        for char in awkward.MARKS + "é":
            yield from (_case({PLAIN_NAME: text}) for text in (f"x{char}x", char))
        yield from (_case({PLAIN_NAME: text}) for text in ("", "a.b", "1e3", "'x'", "x" * 9000))

    def mixtures(self) -> Iterator[Case]:
        yield _case({f"a.b{n}": value for n, value in enumerate(awkward.essential_values())})

    def strategy(self) -> st.SearchStrategy[Case]:
        shadows = strategies.shadow_tables(version=self.major)
        return st.builds(_drawn_case, shadows, strategies.layouts())

    def judge(self, case: Case, trial: Trial) -> Fault | None:
        table, layout = case["shadow"], layouts.expanded(case["layout"])
        reply = trial.ask("materialize", shadow=table, layout=layout)
        if reason := spec.why_always_refused(table, trial.oracle):
            return _accepted(reply, f"must never be given it: {reason}")
        answer = spec.ask_server(table, layout["floor"], trial.oracle)
        if not answer.ok:
            is_certain = not spec.may_start_elsewhere(table, answer, trial.oracle)
            complaint = f"will not start: {answer.problems[0].message}"
            return _accepted(reply, complaint) if is_certain else None
        if "refused" not in reply:
            return self._conf_fault(case, reply["conf"], trial)
        if spec.why_not_strict(table) or derived.has_awkward_path(layout):
            return None
        if not reading.starts_anywhere(spec.conf(spec.pairs(table)), trial):
            return None
        return Fault(Symptom.REFUSED, reading.refusal(reply), "starts with these settings")

    def _conf_fault(self, case: Case, conf: str, trial: Trial) -> Fault | None:
        found, lines = trial.oracle.read(conf), conf.split("\n")

        def wrote(line: int | None) -> str:
            return f"wrote {quoted(lines[min(line, len(lines)) - 1] if line else conf)}"

        if not found.ok:
            return Fault(Symptom.NO_START, wrote(found.problems[0].line), reading.summary(found))
        given = derived.given(case["shadow"], self.catalog)
        layout = layouts.expanded(case["layout"])
        wanted = {**derived.defaults(trial.oracle), **given, **derived.derived(layout)}
        for symptom, name, seen in derived.differences(wanted, found, trial):
            if name not in case.get("except", ()):
                self._blamed[json.dumps(case)] = "" if name in given else name
                entry = found.entry(name)
                return Fault(
                    symptom, wrote(entry.line) if entry else "left it out", f"reads {seen}"
                )
        return None

    def simpler(self, case: Case) -> Iterator[Case]:
        yield {**case, **_case({})}
        yield {**case, "shadow": {}}
        yield from ({**case, "layout": other} for other in layouts.simpler_layouts(case["layout"]))
        yield from ({**case, "shadow": other} for other in self._simpler_tables(case["shadow"]))

    def _simpler_tables(self, table: spec.Table) -> Iterator[spec.Table]:
        if table == self._all_owned:
            return
        flat = dict(spec.leaves(table))
        if any(map(spec.is_owned, flat)):  # to guard no name is one fault, not one for each
            yield self._all_owned
        yield flat
        yield from ({name: value} for name, value in table.items())
        if _is_text(table):
            yield from tables.simpler_tables(table, self.catalog)
        elif all(isinstance(value, str | int | float) for value in table.values()):
            yield dict(spec.pairs(table))

    def cause(self, smallest: Case) -> Cause:
        table = smallest["shadow"]
        features = layouts.layout_features(smallest["layout"])
        if name := self._blamed.get(json.dumps(smallest)):
            features.add(f"setting-{name}")
        if table == self._all_owned:
            features.add("owned-names")
        elif table:
            features |= self._table_features(table) or {"any-entry"}
        return Cause(frozenset(features))

    def _table_features(self, table: spec.Table) -> set[str]:
        kinds = {_KINDS[type(value)] for value in table.values() if type(value) in _KINDS}
        texts = {
            name: value if isinstance(value, str) else PLAIN for name, value in spec.leaves(table)
        }
        return kinds | tables.table_cause(texts, self.catalog).features

    def without(self, case: Case, smallest: Case) -> Case | None:
        if name := self._blamed.get(json.dumps(smallest)):
            return {**case, "except": sorted({*case.get("except", ()), name})}
        table = self._table_without(case["shadow"], smallest["shadow"])
        return {**case, **_case(table, layouts.layout_without(case["layout"], smallest["layout"]))}

    def _table_without(self, table: spec.Table, smallest: spec.Table) -> spec.Table:
        if not smallest:
            return table
        if smallest == self._all_owned:
            return {name: value for name, value in table.items() if not spec.is_owned(name)}
        if not _is_text(smallest):
            blamed = set(map(type, smallest.values())) - {str}
            return {name: value for name, value in table.items() if type(value) not in blamed}
        texts = {name: value for name, value in table.items() if isinstance(value, str)}
        others = {name: value for name, value in table.items() if name not in {*texts, *smallest}}
        return {**others, **tables.table_without(texts, smallest, self.catalog)}


def _is_text(table: spec.Table) -> bool:
    return all(isinstance(value, str) for value in table.values())


def _accepted(reply: Mapping[str, Any], server: str) -> Fault | None:
    return None if "refused" in reply else Fault(Symptom.ACCEPTED, "wrote a conf", server)
