"""The model of a reload against a real postmaster's, one reload after another.

After each, a new session shows every setting and whether it is pending a restart. The oracle's
command line overrides each command, library, address and path, so those are only parsed.
"""

import signal
from contextlib import ExitStack, closing

from hypothesis import given
from hypothesis import strategies as st

from pytest_walshadow import guc, strategies
from pytest_walshadow.conform.agreement import assert_none, compare_reloads, model_of
from pytest_walshadow.conformance.sizes import asks_a_server
from pytest_walshadow.guc.reload import evaluate_reload
from pytest_walshadow.runtime.waits import wait_until
from pytest_walshadow.servers.oracle import Oracle
from pytest_walshadow.servers.oracle.tree import MAIN, ScratchCluster
from pytest_walshadow.servers.oracle.wire import Wire

_FIRST = """
    work_mem = 8MB; wal_buffers = -1; max_connections = 50; hot_standby = on; DateStyle = 'sql, dmy'
    log_statement_stats = on; a.b = 1; max_stack_depth = 1MB; timezone_abbreviations = India
"""
# Each is the whole file at one reload. What one leaves behind matters to the next.
_THEN = (
    # Nothing is applied.
    "work_mem = 9MB; nonesuch = 1",
    "work_mem = 9MB; a b c",
    "work_mem = 9MB; include 'gone.conf'",
    # A refused line keeps the old value, and its neighbours take effect.
    _FIRST + "; work_mem = junk; lock_timeout = 1s; block_size = 8192; max_connections = 0",
    # Hooks see the values in force, and automatic sizes follow the running server.
    _FIRST.replace("'sql, dmy'", "iso").replace("log_s", "log_parser_stats = on; log_s")
    + "; log_statement_stats = off; shared_buffers = 1GB; min_wal_size = 2MB",
    # Removed lines: defaults come back, or wait for a restart even if nothing would change.
    "log_parser_stats = on; recovery_target_name = a; recovery_target_xid = 100; A.C = 2",
    # A mark is cleared by a line with the running value, and not by removing the line.
    "max_connections = 50; shared_buffers = 128MB; recovery_target_time = '2024-01-02 03:04 PST'",
    # Of two spellings both are applied, and of one only the last.
    "WORK_MEM = 7MB; sort_mem = junk; Max_Connections = 51; MAX_CONNECTIONS = junk",
    "work_mem = junk; work_mem = 6MB; wal_buffers = 4MB; log_disconnections = on; seed = 0.5",
    "transaction_isolation = serializable; default_transaction_read_only = on; role = none",
    "timezone = 'interval ''1 day'''; wal_consistency_checking = heap",
    "",
    "work_mem = 5MB; timezone = 'interval ''junk'''",  # the postmaster exits
)

# What sessions that were open before a reload may be doing.
_OPEN_SESSIONS = (
    "set debug_parallel_query = on",  # so that a parallel worker answers
    "begin read only; set local work_mem = 1024; savepoint a; set local work_mem = 2048",
    "begin read only",
    "begin read only, isolation level repeatable read; set debug_parallel_query = on; select",
)
_BEFORE = "work_mem = 8MB; lock_timeout = 1s; a.b = 1"
_AFTER = """
    a.b = 2; cpu_tuple_cost = 0.5; checkpoint_timeout = 1h; log_disconnections = on
    ignore_system_indexes = off; max_locks_per_transaction = 99; client_encoding = latin1
    transaction_read_only = off; transaction_deferrable = on
    transaction_isolation = 'read uncommitted'; TRANSACTION_ISOLATION = serializable
"""


def _conf(lines: str) -> str:
    return lines.replace("; ", "\n") + "\n"


def test_each_rule_of_a_reload(guc_oracle: Oracle) -> None:
    assert_none(compare_reloads(guc_oracle, _conf(_FIRST), *map(_conf, _THEN)))


def test_every_setting_added(guc_oracle: Oracle) -> None:
    values = model_of(guc_oracle).other_values()
    defaults = {
        name: setting.default
        for name, setting in model_of(guc_oracle).catalog.settings.items()
        if name in values and setting.default is not None
    }
    junk = dict.fromkeys(values, "\t,")
    included = {"postgresql.conf": "include_dir d\n", "d/a.conf": guc.render(values)}
    included["postgresql.auto.conf"] = "work_mem = 7MB\n"
    unreadable = included | {"postgresql.auto.conf": "work_mem =\n"}
    confs = (included, guc.render(junk), unreadable, guc.render(defaults), "")
    assert_none(compare_reloads(guc_oracle, "", *confs))


def test_every_setting_removed(guc_oracle: Oracle) -> None:
    text = guc.render(model_of(guc_oracle).other_values())
    assert_none(compare_reloads(guc_oracle, text, text, "", text))


def test_sessions_that_were_already_open(guc_oracle: Oracle) -> None:
    """Whatever it is doing, a session takes the changes whose effect is `reload`, and no others."""
    model = model_of(guc_oracle)
    reload = evaluate_reload(model.evaluate(_conf(_BEFORE)), model.evaluate(_conf(_AFTER)))
    # The transaction, SET and the client's own choice outrank the file.
    outranked = ("transaction_", "work_mem", "client_encoding")
    changes = [change for change in reload.changes if not change.name.startswith(outranked)]
    assert {change.effect for change in changes} == {"reload", "new-sessions", "restart"}
    columns = ", ".join(f"current_setting('{change.name}')" for change in changes)
    with ExitStack() as stack:
        scratch = stack.enter_context(closing(ScratchCluster(guc_oracle.factory, "scratch server")))
        cluster = scratch.cluster
        scratch.put({MAIN: _conf(_BEFORE).encode()})
        cluster.start(scratch.own_options)
        sessions = [stack.enter_context(closing(Wire(cluster, "UTF8"))) for _ in _OPEN_SESSIONS]
        for session, statements in zip(sessions, _OPEN_SESSIONS, strict=True):
            session.ask(statements.encode())
        scratch.put({MAIN: _conf(_AFTER).encode()})
        cluster.signal(signal.SIGHUP)
        wait_until(
            lambda: "received SIGHUP" in cluster.log(),
            timeout=cluster.timeout,
            what=f"{cluster.title} to reload",
            diagnose=cluster.diagnosis,
        )
        # The postmaster accepts this only after it has passed the signal on to the others.
        sessions.append(stack.enter_context(closing(Wire(cluster, "UTF8"))))
        *old, new = (session.rows(f"select {columns}".encode())[0] for session in sessions)
    assert old == [[each.new if each.effect == "reload" else each.old for each in changes]] * len(
        old
    )
    assert new == [each.old if each.effect == "restart" else each.new for each in changes]


@asks_a_server(0.02)
@given(data=st.data())
def test_generated_reloads(guc_oracle: Oracle, data: st.DataObject) -> None:
    """Each reload keeps some lines of the last, so that values are kept, changed and removed."""
    assignments = st.lists(
        strategies.assignments(version=guc_oracle.version), min_size=8, max_size=12
    )
    known = model_of(guc_oracle).catalog
    lines: list[str] = []
    confs = []
    for _ in range(4):
        added = (pair for pair in data.draw(assignments) if known.find(pair[0]))
        lines = [*lines[::2], *(f"{name} = {guc.quote(value)}\n" for name, value in added)]
        confs.append("".join(lines))
    assert_none(compare_reloads(guc_oracle, "", *confs))
