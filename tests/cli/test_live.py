import socket

import pytest

from pytest_walshadow.errors import UnavailableError
from pytest_walshadow.runtime import pool


@pytest.fixture
def live(cli, one_postgres):
    options = [f"--pg={one_postgres.major}", f"--backend={one_postgres.runtime.kind}"]
    return lambda *args, **keywords: cli.json("check", "--live", *options, *args, **keywords)


@pytest.mark.parametrize("header", ["#", "[shadow]"])
def test_a_server_settles_what_the_model_cannot(cli, live, one_postgres, header):
    path = cli.write("file", f"{header}\ntimezone = 'Europe/Oslo'\nlock_timeout = 3")
    assert cli.json("check", path).json["not_checked"]
    outcome = live(path)
    assert (outcome.status, outcome.json["not_checked"]) == (0, [])
    assert outcome.problems("code") == [("bare-number",)]
    assert outcome.json["servers"] == [one_postgres.version]

    outcome = live(cli.write("file", f"{header}\nlc_time = 'xx_XX'"))
    assert (outcome.status, outcome.json["not_checked"]) == (1, [])
    assert outcome.problems("code", "file", "line") == [("live", "file", 2)]


def test_a_fault_that_both_find_is_reported_once(live):
    outcome = live("-", stdin="work_mem = 4gb\nlc_time = xx_XX")
    assert outcome.problems("code", "file", "line") == [
        ("invalid-value", "<stdin>", 1),
        ("live", "<stdin>", 2),
    ]


@pytest.mark.parametrize("first", ["nothing = 1", "work_mem = 4 MB"])
def test_a_fault_of_an_earlier_phase_hides_no_value(live, first):
    text = f"{first}\nlc_time = xx_XX\ntimezone = 'Europe/Oslo'\nhuge_pages = on"
    outcome = live("-", stdin=text)
    assert outcome.problems("code", "line", "hint")[1:] == [
        ("live", 2, 'the locale "xx_XX" must be installed on the host')
    ]
    assert outcome.problems("name", section="not_checked") == [("huge_pages",)]


def test_the_server_acts_on_nothing_that_the_file_names(cli, live, reachable_dir):
    reachable_dir.chmod(0o777)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        text = f"""
            listen_addresses = '127.0.0.1'
            port = {taken.getsockname()[1]}
            unix_socket_directories = '{reachable_dir}'
            external_pid_file = '{reachable_dir}/pid'
            logging_collector = on
            log_directory = '{reachable_dir}/log'
            archive_mode = on
            archive_timeout = 1s
            archive_command = 'touch {reachable_dir}/archived'
            shared_preload_libraries = 'auto_explain'
            absent.size = 1
        """
        before = reachable_dir.stat().st_mtime_ns
        outcome = live(cli.write("postgresql.conf", text))
    assert outcome.status == 0
    assert reachable_dir.stat().st_mtime_ns == before
    unchecked = {name for (name,) in outcome.problems("name", section="not_checked")}
    assert "log_directory" in unchecked


@pytest.mark.parametrize(
    ("line", "missing"),
    [
        ("shared_preload_libraries = 'auto_explain, $libdir/pg_stat_statements'", []),
        ("shared_preload_libraries = 'auto_explain,pg_stat_statement'", ["pg_stat_statement"]),
        ("shared_preload_libraries = 'pg_prewarm auto_explain'", ["pg_prewarm auto_explain"]),
        ("session_preload_libraries = 'absent'", ["absent"]),
        ("local_preload_libraries = 'auto_explain'", ["auto_explain"]),
        ("shared_preload_libraries = plpgsql\ndynamic_library_path = '/absent'", ["plpgsql"]),
    ],
)
def test_a_missing_library_is_settled(live, line, missing):
    outcome = live("-", stdin=line)
    assert (outcome.status, outcome.json["not_checked"]) == (bool(missing), [])
    found = outcome.problems("code", "line", "message")
    assert [(code, line, text.split('"')[1]) for code, line, text in found] == [
        ("live", 1, library) for library in missing
    ]


def test_settings_in_yaml_are_put_to_the_server(cli, live):
    text = "scope: a\npostgresql:\n  parameters:\n    timezone: Europe/Oslo\n    lc_time: xx_XX\n"
    outcome = live(cli.write("patroni.yml", text))
    assert outcome.problems("code", "line", "column") == [("live", 5, 14)]
    assert outcome.json["not_checked"] == []


def test_with_no_server_available_the_set_up_is_at_fault(cli, monkeypatch):
    def none_installed(major, **_):
        raise UnavailableError(f"{major} is not installed")

    monkeypatch.setattr(pool, "find_install", none_installed)
    outcome = cli("check", "--live", "--backend=local", cli.write("a.conf", ""))
    assert (outcome.status, outcome.out) == (2, "")
    assert "16 is not installed" in outcome.err
