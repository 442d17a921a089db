"""Whatever happens to a shadow, each setting stands once, and the server shows what was meant.

These servers act on their settings, so only those that are safe to run with are changed.
"""

from collections import Counter
from contextlib import ExitStack
from dataclasses import asdict
from functools import cache

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from pytest_walshadow import Floor, Oracle, SettingsError, ShadowFactory, guc, strategies
from pytest_walshadow.conform.cached_oracle import conf
from pytest_walshadow.conformance.sizes import asks_a_server

Change = dict[str, str | None]
"""None removes an entry."""

NEED_A_RESTART = {
    "shared_buffers": st.sampled_from(["32MB", "32768kB", "0.25GB"]),
    "max_files_per_process": st.sampled_from(["1000", "0x100", "256"]),
    "track_commit_timestamp": st.sampled_from(["f", "yes"]),
    "cluster_name": st.sampled_from(["it's", "C:\\temp"]),
}
VALUES = {
    **{
        name: strategies.setting_values(name, allow_invalid=False)
        for name in ("work_mem", "checkpoint_timeout", "wal_recycle", "random_page_cost")
    },
    "app.note": strategies.text_values(max_size=200),
    **NEED_A_RESTART,
}
_NAMES = st.sampled_from([*VALUES, "sort_mem", "Work_Mem", "SHARED_BUFFERS"])
_OLD_NAMES = {"sort_mem": "work_mem"}


def _setting(name: str) -> str:
    return _OLD_NAMES.get(name, name.lower())


def _entry(name: str) -> st.SearchStrategy[tuple[str, str | None]]:
    return st.tuples(st.just(name), VALUES[_setting(name)] | st.none())


changes = st.lists(
    _NAMES.flatmap(_entry), min_size=1, max_size=3, unique_by=lambda entry: _setting(entry[0])
).map(dict)


@cache
def _shown(oracle: Oracle, setting: str, value: str) -> str | None:
    return value if "." in setting else oracle.evaluate(conf([(setting, value)])).show(setting)


class LifeCycle(RuleBasedStateMachine):
    def __init__(self, shadow_factory: ShadowFactory, oracle: Oracle) -> None:
        super().__init__()
        self.oracle, self.stack = oracle, ExitStack()
        self.shadow = self.stack.enter_context(shadow_factory(policy="postgres"))
        self.source = self.shadow.source
        self.defaults = self.shown()
        # What SHOW should give: after the next start, for ALTER SYSTEM's lines, and now.
        self.table, self.running = dict(self.defaults), dict(self.defaults)
        self.altered: Change = {}
        self.rows = 0
        self.source.sql("create table t ()")

    def teardown(self) -> None:
        self.stack.close()

    def shown(self) -> Change:
        query = "select n, coalesce(current_setting(n, true), '') from unnest(%s::text[]) n"
        return dict(self.shadow.sql(query, [list(VALUES)]))

    def note_change(self, change: Change) -> None:
        for name, value in change.items():
            key = _setting(name)
            self.table[key] = (
                self.defaults[key] if value is None else _shown(self.oracle, key, value)
            )

    def note_rewrite(self) -> None:
        self.running, self.altered = dict(self.table), {}

    @rule(change=changes)
    def apply(self, change: Change) -> None:
        pid, did = self.shadow.pid, self.shadow.apply(change)
        assert did == ("reload" if self.shadow.pid == pid else "restart")
        self.note_change(change)
        self.note_rewrite()

    @rule(change=changes, flaw=st.sampled_from([{"fsync": "off"}, {"max_wal_size": "4gb"}]))
    def apply_an_invalid_table(self, change: Change, flaw: Change) -> None:
        with pytest.raises(SettingsError):
            self.shadow.apply(change | flaw)

    @rule(change=changes)
    def adopt(self, change: Change) -> None:
        self.shadow.adopt(change)
        self.note_change(change)

    @rule(entry=st.sampled_from([("work_mem", "3MB"), ("shared_buffers", "48MB")]))
    def alter_system(self, entry: tuple[str, str]) -> None:
        name, value = entry
        self.shadow.sql(f"alter system set {name} = {guc.quote(value)}")
        self.altered[name] = value

    @rule()
    def reload(self) -> None:
        self.shadow.reload()
        self.running |= {n: text for n, text in self.altered.items() if n not in NEED_A_RESTART}

    @rule(crash=st.booleans())
    def restart(self, crash: bool) -> None:
        (self.shadow.kill if crash else self.shadow.stop)()
        self.shadow.start()
        self.note_rewrite()

    @rule(name=st.sampled_from(list(asdict(Floor()))))
    def raise_the_floor(self, name: str) -> None:
        raised = int(self.source.show(name)) + 1
        self.source.apply({name: raised})
        self.shadow.catch_up()
        assert self.shadow.show(name) == str(raised)
        self.note_rewrite()

    @rule(crash=st.booleans())
    def write(self, crash: bool) -> None:
        self.source.sql("insert into t default values")
        self.rows += 1
        if crash:
            self.source.kill()
            self.source.start()
        self.shadow.catch_up()
        assert self.shadow.sql("select count(*) from t") == [(self.rows,)]

    @invariant()
    def the_server_shows_what_was_meant(self) -> None:
        assert self.shown() == self.running

    @invariant()
    def each_setting_stands_once(self) -> None:
        query = "select name from pg_file_settings where sourcefile like '%/postgresql.conf'"
        lines = Counter(_setting(name) for (name,) in self.shadow.sql(query))
        assert lines == dict.fromkeys([*lines, "shared_buffers", *asdict(Floor())], 1)


def test_any_history(shadow_factory: ShadowFactory, guc_oracle: Oracle) -> None:
    class History(LifeCycle):
        def __init__(self) -> None:
            super().__init__(shadow_factory, guc_oracle)

    run_state_machine_as_test(
        History, settings=settings(asks_a_server(0.03), stateful_step_count=10)
    )
