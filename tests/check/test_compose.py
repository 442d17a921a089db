"""Services that Compose puts together from several files."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from pytest_walshadow.check import check_paths
from pytest_walshadow.check.discovery import find_configurations

BASE = """\
services:
  db:
    image: postgres:17
    command: -c config_file=/etc/pg/a.conf -c jit=off
    volumes: ['./one:/etc/pg']
"""
CONFS = {
    "one/a.conf": "cluster_name = one",
    "two/a.conf": "cluster_name = two",
    "lib/one/a.conf": "cluster_name = lib",
}
MAIN, AUTOMATIC, PROD = "compose.yaml", "compose.override.yaml", "compose.prod.yaml"
ONE = {"cluster_name": "one", "jit": "off"}
TWO = {"cluster_name": "two", "jit": "off"}


def db(*lines):
    return "services:\n  db:\n" + "".join(f"    {line}\n" for line in lines)


def tagged(tag):
    return BASE.replace("postgres:17", f"'postgres:{tag}'")


# The files, and the major and the settings that the last of them gives the service.
PROJECTS = {
    "a command is replaced": ({MAIN: BASE, AUTOMATIC: db("command: -c jit=on")}, 17, {"jit": "on"}),
    "an image is replaced": ({MAIN: BASE, AUTOMATIC: db("image: postgres:18")}, 18, ONE),
    "a mount is replaced": ({MAIN: BASE, PROD: db("volumes: ['./two:/etc/pg']")}, 17, TWO),
    "a mount is replaced, in the long syntax": (
        {MAIN: BASE, PROD: db("volumes: [{type: bind, source: ./two, target: /etc/pg}]")},
        17,
        TWO,
    ),
    "a mount is added": ({MAIN: BASE, PROD: db("volumes: ['./two:/other']")}, 17, ONE),
    "an image and the base's conf": (
        {MAIN: BASE, PROD: db("image: postgres:18", "volumes: ['./two:/etc/pg']")},
        18,
        TWO,
    ),
    "variables are merged": (
        {
            MAIN: db("image: postgres:17", "environment: [PGDATA=/one]", "command: -c jit=off"),
            PROD: db("environment: {A: b}", "volumes: ['./two/a.conf:/one/postgresql.conf']"),
        },
        17,
        TWO,
    ),
    "include from another directory": (
        {"lib/base.yaml": BASE, MAIN: "include: [lib/base.yaml]"},
        17,
        {"cluster_name": "lib", "jit": "off"},
    ),
    "include with an override": (
        {
            "a.yaml": BASE,
            "b.yaml": db("volumes: ['./two:/etc/pg']"),
            MAIN: "include: [{path: [a.yaml, b.yaml]}]",
        },
        17,
        TWO,
    ),
    "include lets the parent's variables win": (
        {
            ".env": "PG=16",
            "lib/.env": "PG=17\nJIT=off",
            "lib/base.yaml": tagged("${PG:-18}").replace("=off", "=$JIT"),
            MAIN: "include: [lib/base.yaml]",
        },
        16,
        {"cluster_name": "lib", "jit": "off"},
    ),
    "include starts every path from its first file": (
        {
            "lib/base.yaml": BASE.replace("./one", "./gone"),
            "b.yaml": db("volumes: ['./one:/etc/pg']"),
            MAIN: "include: [{path: [lib/base.yaml, b.yaml]}]",
        },
        17,
        {"cluster_name": "lib", "jit": "off"},
    ),
    "include within an include": (
        {
            "a.yaml": BASE,
            "lib/b.yaml": "include: [{path: ../a.yaml}]",
            MAIN: "include: [lib/b.yaml]",
        },
        17,
        ONE,
    ),
    "extends in one file": (
        {MAIN: BASE.replace("db:", "base:") + "  db: {extends: base, image: 'postgres:16'}"},
        16,
        ONE,
    ),
    "extends from another directory": (
        {"lib/base.yaml": BASE, MAIN: db("extends: {file: lib/base.yaml, service: db}")},
        17,
        {"cluster_name": "lib", "jit": "off"},
    ),
    "a default": ({MAIN: tagged("${PG:-16}")}, 16, ONE),
    ".env": ({".env": "A=1\nexport PG='18' # new\n", MAIN: tagged("${PG:-16}-alpine")}, 18, ONE),
    "a bare variable": ({".env": "PG=18\r\n", MAIN: tagged("$PG")}, 18, ONE),
    "an empty variable": ({".env": "PG=\nA=", MAIN: tagged("${PG:-16}${A-.x}")}, 16, ONE),
    "a path from .env": ({".env": "D=./two", MAIN: BASE.replace("./one", "${D}")}, 17, TWO),
    "a config": (
        {
            MAIN: BASE + "configs: {a: {file: two/a.conf}}",
            PROD: db("configs: [{source: a, target: /etc/pg/a.conf}]"),
        },
        17,
        TWO,
    ),
    "$PWD": ({MAIN: BASE.replace("./one", "${PWD}/two")}, 17, TWO),
    "a path of the host": ({MAIN: BASE.replace("./one", "/one")}, 17, {"jit": "off"}),
    "!reset": (
        {MAIN: BASE, PROD: db("volumes: !reset []", "command: -c jit=off")},
        17,
        {"jit": "off"},
    ),
    "!override": (
        {MAIN: BASE, PROD: db("volumes: !override ['./two:/etc/pg/b']")},
        17,
        {"jit": "off"},
    ),
}


def write(cli, files):
    return [cli.write(name, text) for name, text in (CONFS | files).items()][-1]


def server_of(path):
    (service,) = (each for each in find_configurations([path]) if each.label.endswith("(db)"))
    return service.major, {each.name: each.value for each in service.evaluate(18).entries}


def compose(*arguments):
    """What the installed Compose prints."""
    for command in (["docker", "compose"], ["docker-compose"]):
        if shutil.which(command[0]):
            run = {"capture_output": True, "text": True, "timeout": 60}
            version = subprocess.run([*command, "version", "--short"], **run)
            if version.returncode == 0:
                environment = {name: os.environ[name] for name in ("PATH", "HOME")}
                environment["PWD"] = os.getcwd()
                done = subprocess.run([*command, *arguments], env=environment, check=True, **run)
                return done.stdout
    pytest.skip("Compose is not installed")


@pytest.mark.parametrize("project", PROJECTS)
def test_a_service_is_put_together(cli, project):
    files, major, settings = PROJECTS[project]
    assert server_of(write(cli, files)) == (major, settings)


@pytest.mark.parametrize("project", PROJECTS)
def test_compose_puts_it_together_in_the_same_way(cli, project):
    files, major, settings = PROJECTS[project]
    if project.startswith(("!", "include")) and compose("version", "--short").startswith("1."):
        pytest.skip("Compose 1 lacks this")
    write(cli, files)
    options = ["-f", MAIN, "-f", PROD] if PROD in files else []
    merged = json.dumps(yaml.safe_load(compose("-p", "test", *options, "config")))
    assert server_of(cli.write("merged.json", merged)) == (major, settings)


def summary(*paths):
    report = check_paths(paths)
    return sorted((each.label, each.majors, each.ok) for each in report.inputs)


def test_a_base_is_checked_alone_and_with_each_override(cli):
    write(cli, {MAIN: BASE, PROD: db("command: -c jit=x")})
    expected = [(f"{PROD} (db)", (17,), False), (f"{MAIN} (db)", (17,), True)]
    assert summary(MAIN) == expected
    assert [each for each in summary(".") if "(db)" in each[0]] == expected


def test_diff_compares_a_base_with_its_override(cli):
    write(cli, {MAIN: BASE, PROD: db("volumes: ['./two:/etc/pg']")})
    changes = cli.json("diff", MAIN, PROD).problems("name", "old", "new", section="changes")
    assert changes == [("cluster_name", "one", "two")]


def test_a_mounted_conf_that_is_missing(cli):
    report = check_paths(cli.write(MAIN, BASE))
    assert [(each.code, each.severity, each.line) for each in report.problems] == [
        ("include", "warning", 4)
    ]


def test_a_base_that_leaves_its_command_to_an_override_is_not_checked_alone(cli):
    cli.write("postgresql.conf", "jit = off")
    cli.write(MAIN, db("image: postgres:17", "volumes: ['./postgresql.conf:/postgresql.conf']"))
    cli.write(PROD, db("command: -c config_file=/postgresql.conf"))
    assert summary(".") == [(f"{PROD} (db)", (17,), True)]
    assert not check_paths(".").problems


def test_a_complete_file_is_no_override(cli):
    write(cli, {MAIN: BASE, PROD: db("image: postgres:13", "volumes: ['./two:/other']")})
    assert summary(MAIN, PROD) == [(PROD, (16, 17, 18, 19), True), (f"{MAIN} (db)", (17,), True)]


def test_a_named_conf_is_checked_with_the_service_that_mounts_it(cli):
    cli.write("one/a.conf", "wal_level = minimal\nio_method = sync")
    cli.write(MAIN, tagged(18).replace("jit=off", "max_wal_senders=0"))
    assert summary("one/a.conf") == [(f"{MAIN} (db)", (18,), True)]


@pytest.mark.parametrize("extends", ["gone", "{file: gone.yaml, service: db}"])
def test_a_missing_parent_is_not_checked(cli, extends):
    report = check_paths(cli.write(MAIN, db(f"extends: {extends}", "command: postgres -c jit=x")))
    assert [each.code for each in report.problems] == ["invalid-value"]
    assert [each.line for each in report.not_checked] == [None, 2]


def test_a_circle_of_extends_gets_no_verdict(cli):
    report = check_paths(cli.write(MAIN, db("extends: db")))
    assert [each.code for each in report.problems] == ["limit"]


@pytest.mark.parametrize("line", ["command: [postgres -c jit=on]", "entrypoint: -c jit=on"])
def test_a_command_that_runs_no_program(cli, line):
    report = check_paths(cli.write(MAIN, db("image: postgres:17", line)))
    assert [(each.code, each.line) for each in report.problems] == [("argument", 4)]


def test_a_variable_named_like_a_setting_is_not_checked(cli):
    text = db("image: postgres:17", "environment: {POSTGRES_WORK_MEM: 8MB, POSTGRES_DB: a}")
    report = check_paths(cli.write(MAIN, text))
    assert [each.name for each in report.not_checked] == ["work_mem"]


@pytest.mark.parametrize(
    "item", ["gone.yaml", "'oci://a/b'", "{path: a.yaml, project_directory: lib}"]
)
def test_an_include_that_is_not_followed_is_not_checked(cli, item):
    write(cli, {"a.yaml": BASE, MAIN: f"include:\n- {item}"})
    assert [(each.file, each.line) for each in check_paths(MAIN).not_checked] == [(MAIN, 2)]


def test_an_included_service_is_checked_once(cli):
    write(cli, {"a.yaml": f"include: [{MAIN}]\n{BASE}", MAIN: "include: [a.yaml, a.yaml]"})
    for path in (MAIN, "."):
        assert [each for each in summary(path) if "(db)" in each[0]] == [
            ("a.yaml (db)", (17,), True)
        ]


def test_each_server_command_of_a_script_is_checked(cli):
    script = ["if test -e /x; then", "postgres -c jit=x", "else", "postgres -c jit=on", "fi"]
    cli.write(MAIN, db("image: postgres:17", "entrypoint: [sh, -c]", "command:", "- |"))
    with open(MAIN, "a") as file:
        file.writelines(f"      {line}\n" for line in script)
    assert [each.ok for each in check_paths(MAIN).inputs] == [False, True]
    assert [each.line for each in check_paths(MAIN).problems] == [8]


ENV = "A=one two # a comment\nB=\"x $A\"\nC='$A'\nD=a#b\nEMPTY=\n"
# A command, and the value that it gives application_name. None if Compose refuses the file.
COMMANDS = {
    "-c application_name=%m|%u -c jit=x": "%m",
    "-c application_name=a > /var/log/pg.log": "a",
    "-c application_name=a 2>log": "a",
    "-c application_name=2(a,b)": None,
    "-c 'application_name=a": None,
    "-c application_name='2(a;b)\\t'": "2(a;b)\\t",
    '-c "application_name=a\\tb\\"\\z"': 'a\tb"z',
    "-capplication_name=a\\ b": "a b",
    "-c application_name=$$(a b)": "$(a b)",
    "-c application_name=${U:-${V:-d}}${A:+p}${EMPTY:+q}${EMPTY-r}${EMPTY:-s}": "dps",
    "-c 'application_name=$A,$B,$C,${D:?},$$A'": "one two,x one two,$A,a#b,$A",
}


@pytest.mark.parametrize("command", COMMANDS)
def test_a_string_is_filled_in_and_split(cli, command):
    write(cli, {".env": ENV, MAIN: db("image: postgres:17", f"command: {json.dumps(command)}")})
    assert check_paths(MAIN).ok == (COMMANDS[command] is not None)
    assert server_of(MAIN)[1].get("application_name") == COMMANDS[command]


def test_compose_fills_in_and_splits_in_the_same_way(cli):
    if compose("version", "--short").startswith("1."):
        pytest.skip("Compose 1 splits commands in another way")
    for command, expected in COMMANDS.items():
        write(cli, {".env": ENV, MAIN: db("image: postgres:17", f"command: {json.dumps(command)}")})
        try:
            last = yaml.safe_load(compose("-p", "test", "config"))["services"]["db"]["command"][-1]
        except subprocess.CalledProcessError:
            last = None
        assert (last and last.partition("=")[2].replace("$$", "$")) == expected


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["command: -c log_line_prefix=%m|%u -c max_connections=300"], ["ignored"]),
        (["command: -c max_connections=300 > /var/log/pg.log"], []),
        (["command: |", "  postgres \\", "    -c max_connections=300"], ["argument"]),
        (["command: >", "  postgres \\", "  -c max_connections=300"], ["argument"]),
        (["command: -cwork_mem=${SIZE:-8M}"], ["invalid-value"]),
        (["environment: {POSTGRES_INITDB_ARGS: --set work_mem=4gb}"], ["invalid-value"]),
        (["environment: {POSTGRES_INITDB_ARGS: -E UTF8 -c 'log_line_prefix=%m '}"], []),
        (["environment: {POSTGRESQL_EXTRA_FLAGS: -c jit=off}"], ["ignored"]),
        (["environment: [PG_ARGS=-S 1]", "command: sh -c 'postgres $$PG_ARGS'"], ["out-of-range"]),
        (["command: -c dynamic_shared_memory_type=windows"], ["invalid-value"]),
        (["command: -c lc_time=German_Germany.1252"], ["invalid-value"]),
        (["command: sh -c 'initdb -c work_mem=8MB --auth=trust; postgres -c jit=off'"], []),
    ],
)
def test_what_reaches_the_official_image(cli, lines, expected):
    cli.write(MAIN, db("image: postgres:17", *lines))
    assert [each.code for each in check_paths(".").problems] == expected


@pytest.mark.parametrize("tag", ["17", "17-alpine"])
@pytest.mark.parametrize("directory", ["", "local/"])
def test_each_image_has_one_place_for_the_sample(cli, tag, directory):
    mount = f"volumes: ['./one/a.conf:/usr/{directory}share/postgresql/postgresql.conf.sample']"
    write(cli, {MAIN: db(f"image: postgres:{tag}", mount)})
    is_read = bool(directory) == tag.endswith("alpine")
    assert [each.code for each in check_paths(MAIN).problems] == ([] if is_read else ["ignored"])


def test_a_default_is_fixed_in_its_place(cli):
    cli.write(MAIN, db("image: postgres:17", "command: -c work_mem=${A:-4gb}"))
    cli("check", "--fix", MAIN)
    assert "work_mem=${A:-4GB}" in Path(MAIN).read_text()


def test_an_included_file_is_not_also_judged_without_its_parent(cli):
    service = db("image: postgres:${PG:-16}", "command: -c io_method=sync")
    write(cli, {".env": "PG=18", "db/compose.yaml": service, MAIN: "include: [db/compose.yaml]"})
    assert [each for each in summary(".") if "(db)" in each[0]] == [
        ("db/compose.yaml (db)", (18,), True)
    ]


def test_the_report_says_once_what_it_leaves_to_the_images(cli):
    write(cli, {MAIN: BASE, "lib/compose.yaml": BASE})
    assert cli("check", ".").out.count("an image or an operator") == 1
