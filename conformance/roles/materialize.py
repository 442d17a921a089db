"""materialize: the conf holds the defaults, [shadow] and the derived settings, each exactly once.

The protocol names no policy, so a table that only `strict` refuses may be refused or written.
"""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from hypothesis import strategies as st

from pytest_walshadow import guc, strategies
from pytest_walshadow.servers.oracle import Reading
from pytest_walshadow.subjects.display import quoted
from pytest_walshadow.subjects.findings import Case, Cause, Fault, Symptom

from .. import _spec
from . import awkward, layouts, reading, tables
from .base import Role, Trial
from .derived import Layout, Nested, derived, has_awkward_path
from .layouts import PLAIN_LAYOUT
from .names import PLAIN_NAME
from .texts import PLAIN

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
_ENTRIES: tuple[_spec.Table, ...] = (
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
_OWNED = (*_spec.OWNED, *_spec.RECOVERY, *_OWNED_EXAMPLES, "walshadow.x", "FSYNC", "Walshadow.x")
_BLOCKS_A_MB = 128


def _case(table: _spec.Table, layout: Layout = PLAIN_LAYOUT) -> Case:
    return {"shadow": table, "layout": layout}


class Materialize(Role):
    """A case may also list, under `except`, the settings whose faults are already known."""

    name = "materialize"
    examples = 50

    def __init__(self, major: int) -> None:
        super().__init__(major)
        self._culprits: dict[str, str] = {}
        # Each with a value that the server takes, so that only ownership can be held against it.
        defaults = {name: (found := self.catalog.find(name)) and found.default for name in _OWNED}
        self._owned = {name: value or PLAIN for name, value in defaults.items()}
        self._all_owned = {
            name: value
            for name, value in self._owned.items()
            if name == name.lower() and not name.startswith("include")
        }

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
        drawn = st.tuples(shadows, strategies.layouts())
        # JSON has no dates: an array stands in, which is refused alike.
        return drawn.map(
            lambda pair: _case(json.loads(json.dumps(pair[0], default=_array)), pair[1].to_json())
        )

    def judge(self, case: Case, trial: Trial) -> Fault | None:
        table, layout = case["shadow"], case["layout"]
        reply = trial.ask("materialize", shadow=table, layout=layout)
        if reason := _spec.why_always_refused(table, trial.oracle):
            return _accepted(reply, f"is never given it: {reason}")
        answer = _spec.ask_server(table, layout["floor"], trial.oracle)
        is_refused = "refused" in reply
        if answer.ok and not is_refused:
            return self._conf_fault(case, reply["conf"], trial)
        if answer.ok != is_refused or self._depends_on_the_host(table):
            return None
        if not answer.ok:
            return _accepted(reply, f"will not start: {answer.problems[0].message}")
        if _spec.why_not_strict(table) or has_awkward_path(layout):
            return None
        return Fault(Symptom.REFUSED, reading.refusal(reply), "starts with these settings")

    def _depends_on_the_host(self, table: _spec.Table) -> bool:
        return bool(guc.evaluate(_spec.conf(_spec.pairs(table)), version=self.major).undecided)

    def _conf_fault(self, case: Case, conf: str, trial: Trial) -> Fault | None:
        found = trial.oracle.read(conf)
        if not found.ok:
            lines = conf.split("\n")
            line = lines[min(found.problems[0].line or 1, len(lines)) - 1]
            return Fault(Symptom.NO_START, f"wrote {quoted(line)}", reading.summary(found))
        given = {self.catalog.key(name): text for name, text in _spec.pairs(case["shadow"])}
        wanted = {**_defaults(trial), **given, **derived(case["layout"])}
        for symptom, name, seen in self._differences(wanted, found, trial):
            if name not in case.get("except", ()):
                self._culprits[json.dumps(case)] = "" if name in given else name
                return Fault(symptom, _wrote(name, conf, found), f"reads {seen}")
        return None

    def _differences(
        self, wanted: Mapping[str, str | Nested], found: Reading, trial: Trial
    ) -> Iterator[tuple[Symptom, str, str]]:
        values = found.values
        for name, count in Counter(self.catalog.key(entry.name) for entry in found.entries).items():
            if count > 1:
                yield Symptom.REPEATED, name, f"{count} lines for {name}"
        for name, meant in wanted.items():
            if name not in values:
                yield Symptom.DROPPED, name, f"no {name}"
            elif isinstance(meant, Nested):
                if meant.decode(values[name]) != meant.meant:
                    seen = reading.assignment(name, values)
                    yield Symptom.CHANGED, name, f"{seen}, which does not mean {meant.meant!r}"
            elif not reading.same_meaning(name, meant, values[name], trial):
                yield (
                    Symptom.CHANGED,
                    name,
                    f"{reading.assignment(name, values)}, not {quoted(meant)}",
                )
        for name in values:
            if name not in wanted:
                yield Symptom.ADDED, name, reading.assignment(name, values)

    def simpler(self, case: Case) -> Iterator[Case]:
        table = case["shadow"]
        yield {**case, **_case({})}
        yield {**case, "shadow": {}}
        yield from ({**case, "layout": other} for other in layouts.simpler_layouts(case["layout"]))
        if table == self._all_owned:
            return
        flat = dict(_spec.leaves(table))
        if any(map(_spec.is_owned, flat)):  # a subject that guards no name has one fault
            yield {**case, "shadow": self._all_owned}
        if flat != table:
            yield {**case, "shadow": flat}
        yield from ({**case, "shadow": {name: value}} for name, value in table.items())
        if all(isinstance(value, str | int | float) for value in table.values()):
            texts = dict(_spec.pairs(table))
            simpler = tables.simpler_tables(texts, self.catalog) if texts == table else [texts]
            yield from ({**case, "shadow": other} for other in simpler)

    def cause(self, smallest: Case) -> Cause:
        table = smallest["shadow"]
        features = layouts.layout_features(smallest["layout"])
        if culprit := self._culprits.get(json.dumps(smallest)):
            features.add(f"setting-{culprit}")
        if table == self._all_owned:
            features.add("owned-names")
        elif table:
            features |= self._table_features(table)
        return Cause(frozenset(features))

    def _table_features(self, table: _spec.Table) -> set[str]:
        kinds = {_KINDS.get(type(value), "") for value in table.values()} - {""}
        texts = {
            name: value if isinstance(value, str) else PLAIN for name, value in _spec.leaves(table)
        }
        return kinds | tables.table_cause(texts, self.catalog).features or {"any-entry"}

    def without(self, case: Case, smallest: Case) -> Case | None:
        table, culprits = case["shadow"], smallest["shadow"]
        if name := self._culprits.get(json.dumps(smallest)):
            return {**case, "except": sorted({*case.get("except", ()), name})}
        if culprits == self._all_owned:
            table = {name: value for name, value in table.items() if not _spec.is_owned(name)}
        elif culprits and all(
            isinstance(value, str) for value in (*table.values(), *culprits.values())
        ):
            table = tables.table_without(table, culprits, self.catalog)
        elif culprits:
            table = {}
        layout = layouts.layout_without(case["layout"], smallest["layout"])
        return {**case, **_case(table, layout)}


_KINDS: dict[type, str] = {
    bool: "boolean-value",
    int: "integer-value",
    float: "float-value",
    list: "array-value",
    dict: "sub-table",
}


def _array(value: object) -> list[str]:
    return [str(value)]


def _accepted(reply: Mapping[str, Any], server: str) -> Fault | None:
    return None if "refused" in reply else Fault(Symptom.ACCEPTED, "wrote a conf", server)


def _defaults(trial: Trial) -> dict[str, str | Nested]:
    """The subject's memory limit is not known, so any size that it could lead to will do."""

    def size_class(text: str) -> str:
        blocks = trial.oracle.evaluate(_spec.conf([("shared_buffers", text)])).setting(name)
        megabytes = int(blocks or 0) / _BLOCKS_A_MB
        return allowed if megabytes.is_integer() and 256 <= megabytes <= 8192 else text

    name, allowed = "shared_buffers", "a whole number of MB from 256MB to 8GB"
    return {name: Nested(size_class, allowed), **_spec.DEFAULTS}


def _wrote(name: str, conf: str, found: Reading) -> str:
    entry = found.entry(name)
    if entry is None or not entry.line:
        return "wrote a conf without it"
    return "wrote " + quoted(conf.split("\n")[entry.line - 1])
