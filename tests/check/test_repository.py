"""Searches, parents, majors, waivers and data directories."""

import os

import pytest

from pytest_walshadow.check import check_paths
from pytest_walshadow.check.primary import FLOOR_NAMES

HBA = "local all all trust\nhost all all ::1/128 md5\n"
STRANGERS = {
    "pg_hba.conf": HBA,
    "access.conf": HBA,
    "main.tf": 'resource "a" "b" {\n  name = "work_mem"\n}\n',
    "postgresql.conf.j2": "work_mem = {{ size }}\n",
    "tuned.conf": "{% if big %}\nwork_mem = 1GB\n{% endif %}\n",
    "nginx.conf": "user nginx;\nevents {\n}\nhttp {\n  include conf.d/*.conf;\n}\n",
    "pgbouncer.ini": "[databases]\n* = host=db\n[pgbouncer]\nlisten_addr = *\n",
    "package.json": '{"name": "postgres", "parameters": 1}',
    "chart.yaml": "{{- if .Values.on }}\nkind: postgres\nparameters: 1\n{{- end }}\n",
}


def write(cli, files):
    for name, text in files.items():
        cli.write(name, text)


def labels(*paths, **options):
    return [each.label for each in check_paths(paths, **options).inputs]


@pytest.mark.parametrize("name", STRANGERS)
def test_anything_else_gets_one_line(cli, name):
    outcome = cli("check", cli.write(name, STRANGERS[name]))
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (2, "", 1)
    assert outcome.err.startswith(f"walshadow-conf: {name} ")


def test_the_other_files_are_still_checked(cli):
    outcome = cli.json("check", cli.write("pg_hba.conf", HBA), cli.write("a.conf", "jit = x"))
    assert (outcome.status, outcome.problems("code")) == (2, [("invalid-value",)])


@pytest.mark.parametrize("name", ["Dockerfile", "init.sh", "postgresql.conf.dev", "vars.yaml"])
def test_a_search_lists_a_file_that_has_settings_and_no_reader(cli, name):
    write(cli, {"postgresql.conf": "", name: "work_mem: 1x", f"other/{name}": "timezone: UTC"})
    assert [each.file for each in check_paths(".").not_checked] == [name]
    assert f"Not checked: {name}" in cli("check", ".").out


def test_a_search(cli):
    write(cli, {f"other/{name}": text for name, text in STRANGERS.items()})
    write(cli, {"other/sysctl.conf": "vm.swappiness = 1", "other/redis.conf": "port 6379\nsave 1"})
    assert check_paths(".").inputs == []
    files = {
        "a/postgresql.conf": "include_dir 'conf.d'",
        "a/conf.d/1.conf": "work_mem = 8MB",
        "a/postgresql.auto.conf": "jit = off",
        "b/typo.conf": "shared_bufers = 1GB",
        "c/postgresql.conf.template": "work_mem = ${SIZE}\njit = $JIT",
        "d/init.sql": "alter system set jit = off;",
        "e/ch-config.toml": "[shadow]",
        "f/loop1.conf": "work_mem = 8MB\ninclude 'loop2.conf'",
        "node_modules/postgresql.conf": "",
        "old/postgresql.conf": "",
    }
    write(cli, files | {"f/loop2.conf": "jit = off\ninclude 'loop1.conf'"})
    cli.write("pyproject.toml", "[tool.walshadow]\nexclude = ['old/']")
    os.mkfifo("b/pipe.conf")
    os.symlink("..", "b/up")
    report = check_paths(".")
    assert [(each.path[0], each.ok) for each in report.inputs] == list(
        zip("abcdef", [True, False, True, True, True, False], strict=True)
    )
    assert {each.file for each in report.not_checked} == {
        "c/postgresql.conf.template",
        "other/main.tf",
        "other/postgresql.conf.j2",
        "other/tuned.conf",
    }


@pytest.mark.parametrize("part", ["conf.d/wal.conf", "postgresql.auto.conf", "a/b/wal.conf"])
def test_a_part_is_checked_through_its_parent(cli, monkeypatch, part):
    main = (
        "max_wal_senders = 0\ninclude_if_exists 'conf.d/wal.conf'\ninclude_if_exists 'a/b/wal.conf'"
    )
    write(cli, {"db/postgresql.conf": main, f"db/{part}": "wal_level = minimal"})
    assert labels(f"db/{part}", "db/postgresql.conf", "db") == ["db/postgresql.conf"]
    assert check_paths(f"db/{part}", strict=True).ok
    cli.write("db/postgresql.conf", main.replace("= 0", "= 1"))
    monkeypatch.chdir(os.path.dirname(f"db/{part}"))
    assert not check_paths(os.path.basename(part)).ok


def test_a_fragment_with_two_parents(cli):
    write(cli, dict.fromkeys(["a.conf", "b.conf"], "include 'base.conf'") | {"base.conf": ""})
    assert labels("base.conf") == ["a.conf", "b.conf"]


@pytest.mark.parametrize(
    "files",
    [
        {"PG_VERSION": "14\n", "postgresql.conf": "stats_temp_directory = a"},
        {"compose.yaml": "services: {db: {image: 'postgres:14', command: -c jit=x}}"},
    ],
)
def test_an_unsupported_major_gets_no_verdict(cli, files):
    write(cli, files)
    for path in (".", list(files)[-1]):
        outcome = cli("check", path)
        assert (outcome.status, outcome.err) == (0, "")
        assert "PostgreSQL 14, which is not supported" in outcome.out
    assert cli("check", ".", "--pg=18").status == 1


def test_a_minor(cli):
    path = cli.write("a.conf", "output_plugin_libraries = ''")
    old, new = (cli.json("check", path, "--pg", minor) for minor in ("17.4", "17.11"))
    assert (old.status, old.json["releases"], new.status) == (1, ["17.4"], 0)
    future = cli.json("check", cli.write("b.conf", "arrives_much_later = 1"), "--pg=17.99")
    assert (future.status, len(future.json["not_checked"])) == (0, 1)


def test_an_include_of_the_deployed_host(cli):
    path = cli.write("postgresql.conf", "include '/etc/walshadow-test/a.conf'")
    cli.write("host/etc/walshadow-test/a.conf", "jit = x")
    assert cli.json("check", path).problems("code") == [("include",)]
    assert cli("check", path, "--ignore=include").status == 0
    expected = [("invalid-value", "host/etc/walshadow-test/a.conf")]
    assert cli.json("check", path, "--root=host").problems("code", "file") == expected
    cli.write("walshadow.toml", "root = 'host'")
    assert cli.json("check", path).problems("code", "file") == expected
    assert labels(expected[0][1], ".") == [path]


@pytest.mark.parametrize(
    ("comment", "options", "arguments", "status"),
    [
        ("", "", [], 0),
        ("", "", ["--strict"], 1),
        ("", "strict = true", [], 1),
        ("", "", ["--strict", "--ignore=octal,bare-number"], 0),
        ("", "ignore = ['bare-number']", ["--strict"], 0),
        ("# walshadow: ignore[octal, bare-number] as agreed", "", ["--strict"], 0),
        ("# walshadow: ignore[octal]", "", ["--strict"], 1),
        ("\n# walshadow: ignore[bare-number]", "", ["--strict"], 1),
        ("\nio_method = sync", "pg = 18", [], 0),
        ("", "", ["--ignore=bare-numbers"], 2),
        ("", "ignore = 'octal'", [], 2),
        ("", "stict = true", [], 2),
        ("", "strict = yes", [], 2),
    ],
)
def test_strict_and_ignore(cli, comment, options, arguments, status):
    cli.write("pyproject.toml", f"[tool.walshadow]\n{options}")
    path = cli.write("db/a.conf", f"lc_time = xx\nstatement_timeout = 30 {comment}")
    assert cli("check", path, *arguments).status == status


def test_arguments_of_the_check(cli):
    path = cli.write("a.conf", "wal_level = minimal")
    assert cli("check", path, "-c", "max-wal-senders=0").status == 0
    outcome = cli.json("check", "-c", "jit=off", "-c", "work_mem=4gb")
    assert outcome.problems("file", "line", "column") == [("<command line>", 2, 10)]
    assert cli("check", "-c", "jit").status == 2


@pytest.mark.parametrize("name", ["recovery.conf", "recovery.signal"])
def test_a_file_that_stops_the_server(cli, name):
    write(cli, {"PG_VERSION": "18\n", "postgresql.conf": "", name: ""})
    assert cli.json("check", ".").problems("code", "file") == [("data-directory", name)]


@pytest.mark.shadow(source=dict(zip(FLOOR_NAMES, range(111, 116), strict=True)))
def test_the_floor_comes_from_pg_control(cli, shadow_source):
    [(control,)] = shadow_source.sql("select pg_read_binary_file('global/pg_control')")
    version = f"{shadow_source.version}\n"
    write(cli, {"p/global/pg_control": control, "p/postgresql.conf": "", "p/PG_VERSION": version})
    floor = {name: int(shadow_source.show(name)) for name in FLOOR_NAMES}

    def standby(less):
        return "".join(f"{name} = {value - less}\n" for name, value in floor.items())

    assert check_paths(cli.write("s.conf", standby(0)), primary="p").ok
    problems = check_paths(cli.write("s.conf", standby(1)), primary="p").problems
    assert [each.name for each in problems if each.severity == "error"] == list(floor)

    cli.write("p/postgresql.conf", standby(-1))
    report = check_paths(cli.write("s.conf", standby(0)), primary="p")
    assert (report.ok, len(report.problems)) == (True, 5)

    write(cli, {"p/postgresql.conf": standby(1), "p/standby.signal": ""})
    assert [each.name for each in check_paths("p").problems if each.code == "floor"] == list(floor)
