import re
from collections import Counter

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    rule,
    run_state_machine_as_test,
)

from pytest_walshadow import guc, materialize
from pytest_walshadow.nodes import conf
from tests.nodes.support import any_major
from tests.support import eventually

SEEDED = settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)

# Each spelling with what SHOW gives for it; None removes the entry.
SPELLINGS = {
    "shared_buffers": {None: "256MB", "32MB": "32MB", "32768kB": "32MB", "0.25GB": "256MB"},
    "max_files_per_process": {None: "1000", "1000": "1000", "0x100": "256", "256": "256"},
    "track_commit_timestamp": {None: "off", "f": "off", "yes": "on"},
    "cluster_name": {None: "", "it's": "it's", "C:\\temp": "C:\\temp"},
    "work_mem": {None: "4MB", "1.5MB": "1536kB", "1GB": "1GB"},
    "checkpoint_timeout": {None: "5min", "900s": "15min"},
    "log_line_prefix": {None: "%m [%p] ", "'\n# ": "'\n# "},
}
changes = st.lists(
    st.sampled_from([(name, value) for name in SPELLINGS for value in SPELLINGS[name]]),
    min_size=1,
    max_size=3,
).map(dict)
# These would flood the log, or delay or end the sessions that read the answer.
DISRUPTIVE = re.compile(
    r"^(debug_|trace_|log_.*_stats$|ssl$|db_user_namespace$)"
    r"|_auth_delay$|(statement|session|transaction)_timeout$"
)


def pending_after_reload(shadow, text):
    """What the server itself says must wait for a restart."""
    cluster = shadow.cluster
    cluster.runtime.write(cluster.data_dir, {"postgresql.conf": text.encode()})
    shadow.reload()
    pending = shadow.sql("select lower(name) from pg_settings where pending_restart")
    # A line that the command line overrides is pending for ever.
    return {name for (name,) in pending} - set(cluster.endpoint.server_options)


def test_the_restart_prediction_matches_pending_restart(shadow, shadow_version):
    @settings(SEEDED, max_examples=12)
    @given(before=changes, after=changes)
    def check(before, after):
        shadow.adopt(dict.fromkeys(SPELLINGS) | before)
        shadow.restart()
        old, new = shadow.conf, materialize(shadow.settings.merged(after), shadow.layout)
        predicted = conf.needs_restart(old, new, version=shadow_version)
        assert predicted == pending_after_reload(shadow, new)

    check()


def test_the_prediction_holds_for_every_number_and_switch(shadow, shadow_version):
    """One reload that moves them all, so that any change of context in a server is noticed."""
    old = shadow.conf
    taken = {entry.name for entry in guc.evaluate(old, version=shadow_version).entries}
    taken -= set(shadow.settings)
    rows = shadow.sql(
        "select lower(name), case when vartype = 'bool' then (not reset_val::bool)::text"
        " else (reset_val::bigint + case when reset_val = max_val then -16 else 16 end)::text end"
        " from pg_settings where vartype in ('bool', 'integer') and context <> 'internal'"
    )
    moved = {
        name: value for name, value in rows if name not in taken and not DISRUPTIVE.search(name)
    }
    result = guc.evaluate(guc.render(moved), version=shadow_version)
    refused = {problem.name for problem in result.problems if problem.severity == "error"}
    moved = {name: moved[name] for name in moved.keys() - refused - result.undecided}
    new = "".join(line for line in old.splitlines(True) if line.split(" ")[0] not in moved)
    new += guc.render(moved)
    predicted = conf.needs_restart(old, new, version=shadow_version)
    assert len(moved) > 150
    assert "shared_buffers" in predicted
    assert predicted == pending_after_reload(shadow, new)


class LifeCycle(RuleBasedStateMachine):
    def __init__(self, making):
        super().__init__()
        self.making = making
        self.shadow = making.__enter__()
        self.shadow.source.sql("create table t (n int)")
        self.shown = {name: values[None] for name, values in SPELLINGS.items()}
        self.altered = {}
        self.committed = []

    def teardown(self):
        self.making.__exit__(None, None, None)

    @rule(change=changes)
    def apply(self, change):
        pid = self.shadow.pid
        did = self.shadow.apply(change)
        assert did == ("reload" if self.shadow.pid == pid else "restart")
        self.shown |= {name: SPELLINGS[name][value] for name, value in change.items()}
        self.altered = {}

    @rule(crash=st.booleans())
    def restart_shadow(self, crash):
        self.shadow.kill() if crash else self.shadow.stop()
        self.shadow.start()
        self.altered = {}

    @rule()
    def crash_source(self):
        self.shadow.source.kill()
        self.shadow.source.start()

    @rule(value=st.sampled_from(["2MB", "3MB"]))
    def alter_system(self, value):
        self.shadow.sql(f"alter system set work_mem = '{value}'")
        self.shadow.sql("select pg_reload_conf()")
        eventually(lambda: self.shadow.show("work_mem") == value)
        self.altered = {"work_mem": value}

    @rule()
    def write(self):
        self.committed.append((len(self.committed),))
        self.shadow.source.sql("insert into t values (%s)", self.committed[-1])

    @invariant()
    def show_matches_the_settings(self):
        query = "select name, current_setting(name) from unnest(%s::text[]) as name"
        assert dict(self.shadow.sql(query, [list(SPELLINGS)])) == self.shown | self.altered

    @invariant()
    def each_setting_stands_once(self):
        query = "select lower(name) from pg_file_settings where sourcefile like '%/postgresql.conf'"
        assert set(Counter(self.shadow.sql(query)).values()) == {1}

    @invariant()
    def no_committed_row_is_lost(self):
        self.shadow.catch_up()
        assert self.shadow.sql("select n from t order by n") == self.committed


@any_major
def test_any_history_keeps_settings_and_rows(shadow_factory):
    run_state_machine_as_test(
        lambda: LifeCycle(shadow_factory()),
        settings=settings(SEEDED, max_examples=3, stateful_step_count=12),
    )
