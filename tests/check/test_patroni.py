"""The reader of Patroni's files, held to Patroni itself."""

import textwrap
from types import SimpleNamespace

import pytest

from pytest_walshadow import guc
from pytest_walshadow.check import check_paths
from pytest_walshadow.check.discovery import find_configurations

MAJOR = 17
PARAMETERS = """
    archive_mode: on
    jit: no
    jit: t
    jit: maybe
    huge_pages: off
    huge_pages: "1"
    wal_compression: on
    client_min_messages: info
    log_statement: DDL
    log_statement: off
    log_file_mode: 0640
    unix_socket_permissions: '0770'
    work_mem: 8MB
    work_mem: 8mb
    work_mem: 1
    work_mem: 0x400
    work_mem: 10_000
    WORK_MEM: 9MB
    sort_mem: 9MB
    wrk_mem: 9MB
    work_mem:
    statement_timeout: 1:30
    random_page_cost: 1.10
    random_page_cost: 1.0e+1
    cpu_tuple_cost: 1e-2
    application_name: 2026-01-02
    application_name: "it's \\\\ me"
    log_line_prefix: '%m [%p] '
    search_path: '"$user", public'
    app.flag: yes
    block_size: 8192
    include: other.conf
    max_connections: 140
    max_connections: 24
    max_connections: '25'
    max_connections: lots
    max_wal_senders: 2
    max_replication_slots: 3
    max_worker_processes: 1
    max_locks_per_transaction: 31
    max_prepared_transactions: 5
    wal_level: minimal
    wal_level: logical
    wal_level: archive
    wal_level: Logical
    hot_standby: off
    wal_log_hints: off
    track_commit_timestamp: on
    wal_keep_size: 8MB
    wal_keep_size: 1GB
    wal_keep_segments: 20
    port: 6000
    listen_addresses: '*'
    cluster_name: other
    restore_command: 'false'
    recovery_min_apply_delay: 1h
"""
LOCAL = """\
scope: demo
name: n1
bootstrap:
  dcs:
    postgresql:
      parameters:
        {dynamic}
postgresql:
  data_dir: data
  listen: localhost:5432
  parameters:
    {local}
"""


def patroni_writes(path, major):
    """The parameters that Patroni's own code would put in postgresql.conf."""
    from patroni.collections import CaseInsensitiveSet
    from patroni.config import Config
    from patroni.postgresql.config import ConfigHandler
    from patroni.postgresql.validator import transform_postgresql_parameter_value as transform

    config = Config(path, validator=None)
    config.set_dynamic_configuration(config["bootstrap"]["dcs"])
    number = major * 10_000
    mpp = SimpleNamespace(adjust_postgres_gucs=lambda _: None)
    handler = SimpleNamespace(
        _postgresql=SimpleNamespace(scope="demo", major_version=number, mpp_handler=mpp),
        CMDLINE_OPTIONS=ConfigHandler.CMDLINE_OPTIONS,
    )
    settings = guc.catalog(major).settings.values()
    known = CaseInsensitiveSet([each.name for each in settings if each.context != "internal"])
    parameters = ConfigHandler.get_server_parameters(handler, config["postgresql"])
    written = {name: transform(number, name, value, known) for name, value in parameters.items()}
    return {name.lower(): str(value) for name, value in written.items() if value is not None}


@pytest.mark.parametrize("section", ["dynamic", "local"])
@pytest.mark.parametrize("line", textwrap.dedent(PARAMETERS).strip().splitlines())
def test_the_reader_agrees_with_patroni(cli, section, line):
    pytest.importorskip("patroni")
    path = cli.write("a.yml", LOCAL.format(**{"dynamic": "", "local": "", section: line}))
    written = patroni_writes(path, MAJOR)
    baseline = patroni_writes(cli.write("b.yml", LOCAL.format(dynamic="", local="")), MAJOR)
    name = line.partition(":")[0].lower().replace("keep_segments", "keep_size")
    problems = check_paths(path, pg=MAJOR).problems
    entry = find_configurations([path])[0].evaluate(MAJOR).entry(name)
    if any("would drop" in each.message or each.code == "ignored" for each in problems):
        assert written == baseline
    elif any("nearest limit" in each.message for each in problems):
        assert written[name] != entry.value
        assert guc.check_value(name, written[name], version=MAJOR).ok
    else:
        assert not any(each.severity == "error" for each in problems)
        assert (entry and entry.value) == written.get(name)


def test_a_value_that_patroni_passes_on_stops_the_server(cli):
    path = cli.write("a.yml", LOCAL.format(dynamic="", local="log_destination: printer"))
    (problem,) = check_paths(path).problems
    assert (problem.line, problem.column, problem.end_column) == (12, 22, 29)
    assert problem.message.endswith("the server would not start")


@pytest.mark.parametrize(
    ("dynamic", "local", "codes"),
    [
        ("max_connections: 200", "max_connections: 200", []),
        ("max_connections: 200", "max_connections: 300", ["ignored"]),
        ("work_mem: 8MB", "work_mem: 8MB", []),
        ("work_mem: 8MB", "work_mem: 9MB", ["overridden"]),
        ("work_mem: 8mb", "work_mem: 9MB", ["invalid-value", "overridden"]),
        ("", "shared_preload_libraries: [a, b]", ["value-type"]),
        ("work_mem: {{ work_mem }}", "max_connections: ${N}", ["ignored"]),
        ("wrk_mem: '{{ work_mem }}'", "", ["unknown-setting"]),
    ],
)
def test_the_two_sections(cli, dynamic, local, codes):
    path = cli.write("a.yml", LOCAL.format(dynamic=dynamic, local=local))
    assert sorted(problem.code for problem in check_paths(path, pg=MAJOR).problems) == codes


@pytest.mark.parametrize(
    "text", ["postgresql:\n  work_mem: 8MB", "bootstrap:\n  dcs:\n    parameters: {work_mem: 8MB}"]
)
def test_a_setting_at_the_wrong_level(cli, text):
    (problem,) = check_paths(cli.write("a.yml", f"scope: a\n{text}")).problems
    assert (problem.code, problem.line) == ("ignored", text.count("\n") + 2)


def test_a_dynamic_configuration_and_the_major_in_bin_dir(cli):
    cli.write("a.yml", "ttl: 30\npostgresql:\n  parameters:\n    max_connections: 200\n")
    cli.write("b.yml", "scope: a\npostgresql:\n  bin_dir: /usr/lib/postgresql/16/bin\n")
    report = check_paths(["a.yml", "b.yml"], strict=True)
    assert report.ok
    assert report.inputs[1].majors == (16,)


@pytest.mark.parametrize("line", ["wal_level: replica", "synchronous_standby_names: a"])
def test_citus_takes_over_more_settings(cli, line):
    text = LOCAL.format(dynamic=line, local="")
    assert check_paths(cli.write("a.yml", text)).problems == []
    text += "citus: {group: 0, database: app}"
    assert [each.code for each in check_paths(cli.write("a.yml", text)).problems] == ["ignored"]
