"""Each fault, taken by hand as a pasted report does."""

import psycopg
import pytest

from pytest_walshadow import SetupError, WaitTimeout
from pytest_walshadow.stateful import ClusterMachine
from tests.stateful.anomalies import Ledger, LostWrite, NoLostWrite, count


class Three(Ledger):
    standby_count = 2


def counts(state):
    return {node.name: count(node) for node in (state.primary, *state.standbys)}


def test_a_failover_promotes_the_standby_that_has_received_the_most(run_machine):
    state = Three()
    state.create()
    state.cut(node="node2")
    state.write()
    state.stall(node="node3")
    state.write()
    state.restart(node="node1")
    state.kill(node="node3")
    assert counts(state) == {"node1": 2, "node2": 0, "node3": 1}
    state.failover()
    assert state.primary.name == "node3"
    assert counts(state) == {"node1": 1, "node2": 1, "node3": 1}
    state.pause(node="node2")
    state.cut(node="node1")
    state.write()
    state.failover()
    assert state.primary.name == "node2"
    assert counts(state) == {"node1": 2, "node2": 2, "node3": 2}
    slots = state.primary.sql("select slot_name, active from pg_replication_slots order by 1")
    assert slots == [("standby1", True), ("standby2", True)]
    state.teardown()


def test_a_paused_standby_receives_nothing_once_its_primary_has_restarted(run_machine):
    state = Three()
    state.create()
    state.pause(node="node2")
    state.kill(node="node1")
    state.write()
    state.cut(node="node3")
    state.failover()
    assert (state.primary.name, count(state.primary)) == ("node3", 1)
    with pytest.raises(SetupError, match="cannot heal 'node2' here, but only: no node"):
        state.heal(node="node2")


def test_a_blocked_commit_ends_for_every_kind_of_client(run_machine):
    class Quick(NoLostWrite):
        faults = {"stall"}
        step_timeout = 0.7

    state = Quick()
    state.create()
    state.stall(node="node2")
    insert = "insert into t default values"
    with pytest.raises(WaitTimeout, match=r"waited 0\.7 s"):
        state.primary.sql(insert)
    with pytest.raises(WaitTimeout, match=r"waited 0\.7 s"), state.primary.connect() as ours:
        ours.execute(insert)
    with pytest.raises(psycopg.OperationalError), psycopg.connect(state.primary.url()) as theirs:
        theirs.execute(insert)
    state.unknown = 3
    state.teardown()


def test_neither_the_conf_nor_a_method_of_the_subclass_disables_a_wait(run_machine):
    class Strict(ClusterMachine):
        conf = {"default_transaction_isolation": "serializable"}
        faults = {"pause"}

        def catch_up(self):
            raise AssertionError("this one is the application's")

    state = Strict()
    state.pause(node="node2")
    ClusterMachine.catch_up(state)
    state.teardown()


def test_pasted_steps_fail_as_the_search_did(run_machine):
    state = LostWrite()
    state.create()
    state.cut(node="node2")
    state.write()
    state.failover()
    with pytest.raises(AssertionError):
        state.teardown()
    assert state.primary.pid is None


def test_catching_up_includes_slots_that_the_server_synchronizes(run_machine, shadow_version):
    if shadow_version < 17:
        pytest.skip("slots are synchronized from PostgreSQL 17 on")

    class Synchronized(Ledger):
        conf = {"wal_level": "logical", "hot_standby_feedback": 1, "sync_replication_slots": 1}

    state = Synchronized()
    # Before any write, or the standby's feedback may give the slot a horizon that it has passed.
    state.primary.sql(
        "select pg_create_logical_replication_slot('c', 'test_decoding', failover => true)",
        timeout=60,
    )
    state.catch_up()
    state.create()
    state.write()
    state.failover()
    changes = state.primary.sql("select data from pg_logical_slot_get_changes('c', null, null)")
    assert ("table public.t: INSERT: n[integer]:1",) in changes
