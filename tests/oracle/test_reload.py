"""conformance/test_reload.py holds the values to a server. This is the rest of a reload."""

from contextlib import closing

import pytest

from pytest_walshadow import guc
from pytest_walshadow.conform.agreement import model_of, reload_disagreements
from pytest_walshadow.errors import SetupError
from pytest_walshadow.guc.reload import evaluate_reload
from pytest_walshadow.nodes.node import Node, create_primary


def evaluate(lines, arguments=(), version=18):
    config = guc.Config.from_memory(lines.replace("; ", "\n"), {})
    config.add_arguments(guc.Entry(*pair) for pair in arguments)
    return guc.evaluate_config(config, guc.catalog(version))


def changes(old, new, **options):
    reload = evaluate_reload(evaluate(old, **options), evaluate(new, **options))
    return [change[:4] for change in reload.changes]


STATEMENTS = "shared_preload_libraries = pg_stat_statements"


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("work_mem = 1GB; port = 5432", "sort_mem = 1024MB", []),
        ("work_mem = 8MB", "", [("work_mem", "reload", "8MB", "4MB")]),
        ("", "lock_timeout = junk", [("lock_timeout", "refused", "0", "junk")]),
        ("", "port = 0", [("port", "refused", "5432", "0")]),
        ("", "port = 5433", [("port", "restart", "5432", "5433")]),
        ("", "log_disconnections = 1", [("log_disconnections", "new-sessions", "off", "on")]),
        ("a.b = 1", "a.c = 2", [("a.b", "reload", "1", ""), ("a.c", "reload", None, "2")]),
        ("wal_compression = lz4", "wal_compression = lz4", []),
        (
            "DateStyle = 'sql, dmy'",
            "DateStyle = iso",
            [
                ("DateStyle", "reload", "SQL, DMY", "ISO, DMY"),
                ("DateStyle", "restart", "ISO, DMY", "ISO, MDY"),
            ],
        ),
        (
            "",
            f"{STATEMENTS}; pg_stat_statements.track = all",
            [
                ("pg_stat_statements.track", "restart", None, "all"),
                ("shared_preload_libraries", "restart", "", "pg_stat_statements"),
            ],
        ),
    ],
)
def test_what_changes(old, new, expected):
    assert changes(old, new) == expected


def test_an_automatic_size_follows_the_buffers():
    assert changes("", "shared_buffers = 1GB", version=16) == [
        ("shared_buffers", "restart", "128MB", "1GB"),
        ("wal_buffers", "restart", "4MB", "16MB"),
    ]


def test_the_command_line_outranks_a_reload():
    assert changes("work_mem = 8MB", "work_mem = 9MB", arguments=[("work-mem", "1MB")]) == []


@pytest.mark.parametrize(
    ("line", "words"),
    [("a b c", "syntax"), ("nonesuch = 1", "nonesuch"), ("timezone = 'interval ''x'''", "shuts")],
)
def test_a_void_reload_says_why(line, words):
    reload = evaluate_reload(evaluate(""), evaluate(f"work_mem = 8MB; {line}"))
    assert (reload.is_applied, reload.changes) == (False, ())
    assert [words in problem.message for problem in reload.errors] == [True]


def test_what_cannot_reload_is_named(oracle):
    with pytest.raises(SetupError, match=r"old configuration.*port"):
        evaluate_reload(evaluate("port = 0"), evaluate(""))
    with pytest.raises(SetupError, match="one major"):
        evaluate_reload(evaluate("", version=17), evaluate(""))
    for text in ("port = 0", "a b c"):
        with pytest.raises(SetupError, match=r"first configuration: postgresql\.conf:1"):
            oracle.reload(text, "")


def test_a_loaded_extension_on_a_real_server(one_postgres):
    """The oracle loads no library, so this takes a node."""
    first = {"shared_preload_libraries": "pg_stat_statements", "pg_stat_statements.save": "off"}
    then = {"pg_stat_statements.max": "200", "pg_stat_statements.track": "ALL"}
    then |= {"pg_stat_statements.track_utility": "junk"}
    with closing(create_primary(Node, one_postgres, first)) as node:
        old = node.read_file("postgresql.conf")
        new = old.replace("pg_stat_statements.save", "#") + guc.render(then)
        node.write_file("postgresql.conf", new)
        node.sql("select pg_reload_conf()")
        node.wait_for_log("unaffected changes were applied")
        with node.connect() as session:
            query = "select name, setting, pending_restart from pg_settings where name like '%.%'"
            rows = session.execute(query).fetchall()
    reload = evaluate_reload(*(evaluate(text, version=node.version) for text in (old, new)))
    assert len(rows) >= 5
    assert rows == [
        (name, reload.setting(name), name in reload.pending_restart) for name, *_ in rows
    ]


def test_the_comparison_notices(oracle):
    model = model_of(oracle)
    (answer,) = oracle.reload("", "work_mem = 8MB\nhot_standby = off\n")

    def found(text):
        reload = evaluate_reload(model.evaluate(""), model.evaluate(text.replace("; ", "\n")))
        return "\n".join(reload_disagreements(reload, answer))

    assert found("work_mem = 8MB; hot_standby = off") == ""
    assert "work_mem: the model's setting" in found("work_mem = 9MB; hot_standby = off")
    assert "hot_standby: only the server" in found("work_mem = 8MB")
    assert "wal_log_hints: only the model" in found("work_mem = 8MB; wal_log_hints = on")
    assert "nothing applied" in found("nonesuch = 1")
