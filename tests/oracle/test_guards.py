"""Every path, socket and port that these configurations name is the test's own."""

import os
import socket

import psutil
import pytest

from pytest_walshadow import guc
from pytest_walshadow.nodes.sessions import Session
from pytest_walshadow.servers.oracle import guards
from pytest_walshadow.servers.oracle.startup import StartupProbe
from tests.support import eventually, is_alive


@pytest.fixture
def bait(reachable_dir):
    """A directory that the server could write to."""
    reachable_dir.chmod(0o777)
    return reachable_dir


@pytest.fixture
def while_running(monkeypatch):
    """Calls the functions put in this list with each cluster that a question has started."""
    checks, snapshot = [], StartupProbe._snapshot

    def checked_snapshot(probe, *args):
        for check in checks:
            check(probe._cluster)
        return snapshot(probe, *args)

    monkeypatch.setattr(StartupProbe, "_snapshot", checked_snapshot)
    return checks


def test_nothing_named_is_run_loaded_or_written(guc_oracle, bait, while_running):
    settings = guc_oracle.settings
    ends = ("_command", "_library", "_libraries", "_provider", "_path", "_file", "_keyfile", "_dir")
    named = {
        name: f"touch {bait}/{name}" if name.endswith("_command") else f"{bait}/{name}"
        for name, setting in settings.items()
        if name.endswith((*ends, "_directory", "_directories", "_filename"))
        and setting.type == "string"
        and name not in ("search_path", "ssl_library")
    }
    switches = {"archive_mode": "on", "logging_collector": "on", "ssl": "on"}
    seen = []

    def look(cluster):
        with Session(cluster) as session:
            session.rows("create table t (); drop table t; select pg_switch_wal()")
            seen.extend(session.rows("select name, setting from pg_settings"))

    while_running.append(look)
    answer = guc_oracle.evaluate(guc.render(named | switches), start=True)
    assert answer.ok
    assert answer.undecided == {*named, "logging_collector", "ssl"}
    assert seen
    assert [name for name, setting in seen if str(bait) in setting] == []
    for name in ("archive_command", "shared_preload_libraries", "external_pid_file"):
        assert answer.show(name) == named[name]
    assert os.listdir(bait) == []


def test_a_reload_acts_on_nothing_named(oracle, bait):
    named = {
        "archive_command": f"touch {bait}/archived",
        "log_directory": str(bait),
        "session_preload_libraries": f"{bait}/library",
        "ssl": "on",
        "ssl_passphrase_command": f"touch {bait}/asked",
    }
    (answer,) = oracle.reload("archive_mode = on\n", guc.render(named | {"work_mem": "8MB"}))
    assert answer.values["work_mem"].show == "8MB"
    assert answer.values.keys().isdisjoint(named)
    assert [line for line in answer.log.splitlines() if "changed to" in line] == [
        'LOG:  parameter "work_mem" changed to "8MB"'
    ]
    assert os.listdir(bait) == []


def test_nothing_named_is_listened_on_or_dialled(oracle, bait, while_running):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        taken.setblocking(False)
        port = taken.getsockname()[1]
        named = {
            "listen_addresses": "127.0.0.1",
            "port": str(port),
            "unix_socket_directories": str(bait),
            "primary_conninfo": f"host=127.0.0.1 port={port}",
        }
        while_running.append(lambda _: pytest.fail("a socket") if os.listdir(bait) else None)
        answer = oracle.evaluate(guc.render(named), files={"standby.signal": ""}, start=True)
        with pytest.raises(BlockingIOError):
            taken.accept()
    assert {name: answer.show(name) for name in answer.undecided} == named


def test_held_back_values_are_still_checked(oracle, start):
    assert not oracle.evaluate("port = 65536", start=start).ok
    assert not oracle.evaluate("log_destination = junk", start=start).ok
    assert oracle.evaluate("log_directory = 'a//b/'", start=start).show("log_directory") == "a/b"


def test_a_library_may_add_to_the_resource_managers(oracle, start):
    text = "wal_consistency_checking = mine\n"
    assert not oracle.evaluate(text, start=start).ok
    answer = oracle.evaluate(f"{text}shared_preload_libraries = mine", start=start)
    assert answer.ok
    assert "wal_consistency_checking" in answer.undecided


@pytest.mark.parametrize(
    ("name", "value"),
    [("shared_buffers", "1TB"), ("max_connections", "200000"), ("max_replication_slots", "262143")],
)
def test_a_huge_size_is_weighed_and_not_allocated(oracle, name, value):
    text = f"{name} = {value}\nmax_locks_per_transaction = 1000\nwal_buffers = 1GB\n"
    answer = oracle.evaluate(text, start=True)
    assert answer.ok
    assert "MB" in answer.reasons["shared_memory_size"]
    assert answer.show(name) == value
    assert answer.show("shared_memory_size") is None


def test_the_rules_still_hold_for_a_huge_size(oracle, start):
    assert not oracle.evaluate("shared_buffers = 1TB\nwal_level = minimal\n", start=start).ok
    answer = oracle.evaluate("shared_buffers = 1TB\nwal_level = minimal\nmax_wal_senders = 0\n")
    assert answer.ok
    assert answer.show("wal_buffers") is None


LOCK_OUTS = {
    "idle_session_timeout": "1ms",
    "statement_timeout": "1ms",
    "transaction_timeout": "1ms",
    "post_auth_delay": "30min",
    "pre_auth_delay": "1min",
    "session_preload_libraries": "nonesuch",
    "unix_socket_permissions": "0000",
    "temp_file_limit": "0",
    "work_mem": "64kB",
    "debug_parallel_query": "on",
    "default_table_access_method": "nonesuch",
    "exit_on_error": "on",
    "search_path": "nonesuch",
    "log_min_messages": "panic",
    "client_encoding": "SJIS",
}


def test_a_conf_that_locks_sessions_out_is_read_back(oracle, start):
    known = {n: v for n, v in LOCK_OUTS.items() if guc.catalog(oracle.version).find(n)}
    answer = oracle.evaluate(guc.render(known), start=start)
    assert {name: answer.show(name) for name in known} == known


def test_an_unforeseen_lock_out_still_has_an_answer(oracle, monkeypatch):
    monkeypatch.delitem(guards.MUTED, "debug_parallel_query")
    text = "debug_parallel_query = on\ndefault_table_access_method = nonesuch\nwork_mem = 2048\n"
    answer = oracle.evaluate(text, start=True)
    assert (answer.ok, answer.show("work_mem"), answer.show("wal_buffers")) == (True, "2MB", None)


@pytest.mark.parametrize("victim", ["session", "postmaster"])
def test_a_killed_server_is_replaced(oracle, one_postgres, victim):
    if one_postgres.runtime.kind != "local":
        pytest.skip("the server's processes are in a container")
    answer = oracle.evaluate("work_mem = 8MB\n")
    session = psutil.Process(oracle._running._connected().pid)
    postmaster = session.parent()
    family = [postmaster, *postmaster.children()]
    (session if victim == "session" else postmaster).kill()
    eventually(lambda: not is_alive(session.pid))
    assert answer.show("work_mem") == "8MB"
    assert not oracle.evaluate(f"work_mem = {victim}\n").ok
    eventually(lambda: not any(is_alive(process.pid) for process in family))


def test_an_interrupted_start_leaves_no_server(oracle, while_running):
    clusters = []

    def interrupt(cluster):
        clusters.append(cluster)
        raise KeyboardInterrupt

    while_running.append(interrupt)
    with pytest.raises(KeyboardInterrupt):
        oracle.evaluate("", start=True)
    while_running.clear()
    assert [cluster.pid for cluster in clusters] == [None]
    assert oracle.evaluate("work_mem = 8MB", start=True).show("work_mem") == "8MB"


def test_memory_that_the_lexer_overwrote_is_not_used_again(oracle):
    before = oracle._running._connected().pid
    oracle.read("not.remembered = '\0'\n")
    assert oracle._running._connected().pid != before
