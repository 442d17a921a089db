"""Settings from tools, ALTER SYSTEM and the command line, layered as a real server layers them."""

import psycopg
import pytest
from psycopg import sql

from pytest_walshadow import guc
from pytest_walshadow.versions.probing import running
from tests.guc.support import codes


def given(*assignments):
    pairs = (each.split("=", 1) for each in assignments)
    return [guc.Entry(*pair, "x.yaml", n, "  - yaml\\") for n, pair in enumerate(pairs, 1)]


def evaluate(config, major=18):
    return guc.evaluate_config(config, guc.catalog(major))


@pytest.fixture(scope="module")
def server(postgres):
    with running(postgres) as server:
        yield server


@pytest.mark.parametrize(
    ("conf", "arguments", "name"),
    [
        ("port = 1", ["port=2"], "port"),
        ("port = 0", ["port=2"], "port"),
        ("", ["port=0", "port=2"], "port"),
        ("sort_mem = 100", ["WORK-MEM=200"], "work_mem"),
        ("DateStyle = 'sql, dmy'", ["datestyle=postgres"], "DateStyle"),
        ("log_parser_stats = on", ["log_statement_stats=on"], "port"),
        ("recovery_target_name = a", ["recovery_target=immediate"], "port"),
        ("a.b = 1", ["a.b=it's"], "a.b"),
        ("", ["a.b.c$=1"], "a.b.c$"),
        ("", ["a.1=1"], "port"),
        ("", ["a.=1"], "port"),
        ("", ["include=a"], "port"),
        ("", ["block_size=8192"], "port"),
    ],
)
def test_arguments(postgres, server, conf, arguments, name):
    directory = server.cluster.data_dir / "arguments"
    postgres.runtime.write(directory, {"postgresql.conf": conf.encode()})
    options = ["-C", name, "-D", str(directory), *(f"--{each}" for each in arguments)]
    done = postgres.runtime.run("postgres", options, timeout=60)
    config = guc.Config.from_memory(conf)
    config.add_arguments(given(*arguments))
    result = evaluate(config, postgres.major)
    assert result.setting(name) == (None if done.status else done.stdout.decode().strip())


def run_statement(session, statement):
    name, is_set, value = statement.partition("=")
    target = sql.Identifier(name) if name else sql.SQL("all")
    query = "alter system set {} = {}" if is_set else "alter system reset {}"
    try:
        session.execute(sql.SQL(query).format(target, value))
    except psycopg.DatabaseError:
        return False
    return True


@pytest.mark.parametrize(
    "script",
    [
        ["work_mem=1MB", "jit=off", "WORK_MEM=2MB"],
        ["work_mem=junk", "work_mem=2MB"],
        ["work_mem=1MB", "sort_mem=2MB", "Work_Mem"],
        ["work_mem=1MB", "", "jit=off"],
        ["data_directory=x", "config_file=x", "block_size=1", "nonesuch=1", "work-mem=1MB"],
        ["cluster_name=a\nb", "seed=0"],
        ["recovery_target_time=2024-01-02T03:04:05Z"],
    ],
)
def test_alter_system(postgres, server, script):
    session, config = server.session, guc.Config()
    session.execute("alter system reset all")
    failed = [n for n, each in enumerate(script) if not run_statement(session, each)]
    for n, statement in enumerate(script):
        if "=" in statement:
            config.alter_system(guc.Entry(*statement.split("=", 1), "x.sql", n))
        else:
            config.alter_system_reset(statement or None)
    result = evaluate(config, postgres.major)
    [(auto,)] = session.execute("select pg_read_file('postgresql.auto.conf')")
    written = guc.evaluate(auto, version=postgres.major).entries
    assert [entry[:2] for entry in result.entries] == [entry[:2] for entry in written]
    assert [p.line for p in result.errors if p.message.endswith("would fail")] == failed
    stops = any(p.message.endswith("would not start") for p in result.errors)
    assert stops == (server.read_back(auto, "port") is None)


def test_alter_system_of_an_unknown_custom_name(postgres, server):
    config = guc.Config()
    config.alter_system(guc.Entry("my.own", "1"))
    is_warned = codes(evaluate(config, postgres.major)) == ["alter-system"]
    assert is_warned != run_statement(server.session, "my.own=1")


def test_alter_system_replaces_a_line_of_the_auto_file():
    config = guc.Config.from_memory("port = 1", {"postgresql.auto.conf": "PORT = 2\njit = off"})
    config.alter_system_reset("port")
    result = evaluate(config)
    assert (result.show("port"), result.show("jit"), codes(result)) == ("1", "off", [])


def test_a_tools_entries_come_back_with_their_remedies():
    config, entries = guc.Config(), given("workMem=8MB", "wal-level=logical", "jit=True")
    config.add(entries)
    found = evaluate(config).diagnostics
    assert [(each.entry, each.part, each.span) for each in found] == [
        (entries[0], "name", None),
        (entries[1], "name", None),
    ]
    assert [each.remedy.changes[0][1:] for each in found] == [
        ("work_mem", "8MB", None),
        ("wal_level", "logical", None),
    ]


def test_conf_text_inside_another_file_keeps_its_place():
    config = guc.Config()
    config.read_text("# é\nwork_mem = 4gb # é\n", "x.yaml", first_line=7, indent=4)
    [found] = evaluate(config).diagnostics
    assert (found.problem.file, found.problem.line, found.span) == ("x.yaml", 8, (16, 19))
    assert found.remedy.changes[0].text == "    work_mem = '4GB' # é"


def test_absolute_includes_are_looked_for_under_the_root(tmp_path):
    (tmp_path / "root/etc").mkdir(parents=True)
    (tmp_path / "root/etc/a.conf").write_text("include 'b.conf'\n")
    (tmp_path / "root/etc/b.conf").write_text("port = 0\n")
    (tmp_path / "postgresql.conf").write_text("include '/../etc/a.conf'\n")
    config = guc.Config(root=str(tmp_path / "root"))
    config.read_path(tmp_path)
    [problem] = evaluate(config).problems
    assert (problem.code, problem.file) == ("out-of-range", str(tmp_path / "root/etc/b.conf"))


def test_a_placeholder_has_only_its_name_checked():
    config = guc.Config()
    entries = given("max_wal_senders=${N}", "wrok_mem=${M}", "wal_level=minimal")
    config.add(entries)
    config.placeholders.update(entries[:2])
    result = evaluate(config)
    assert (codes(result), result.undecided) == (["unknown-setting"], {"max_wal_senders"})


def test_a_partial_configuration_is_not_blamed_for_what_it_leaves_out():
    config = guc.Config()
    config.add(given("wal_level=minimal", "pg_stat_statements.max=200", "log_destination=csvlog"))
    assert codes(evaluate(config)) == ["conflict", "not-preloaded", "no-collector"]
    config.partial = True
    result = evaluate(config)
    assert (result.ok, codes(result)) == (True, ["conflict"])
