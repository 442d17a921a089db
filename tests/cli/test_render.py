import json
import os
from pathlib import Path

import pytest

from pytest_walshadow import Bridge, Layout, guc, load_settings, materialize

WALSENDER = "host=a password='hunter 2' user=b"


@pytest.fixture
def config(cli):
    cli.write("ch-config.d/a.toml", '[shadow]\n\nwork_mem = "8MB"')
    return cli.write("ch-config.toml", '[shadow]\nwork_mem = "1MB"\napp.note = "it\'s é"')


def test_prints_what_the_library_materializes(cli, config):
    settings = load_settings(config, version=16, memory_limit=16 * 2**30)
    outcome = cli("render", config, "--pg=16", "--memory-limit=16GB")
    assert outcome == (0, materialize(settings), "")


def test_origins(cli, config):
    assert "# ch-config.d/a.toml:3\n" in cli("render", config, "--origins").out
    origins = dict(cli.json("render", config).problems("name", "origin", section="settings"))
    assert origins["app.note"] == "ch-config.toml:3"
    assert (origins["wal_recycle"], origins["port"]) == ("<defaults>", "<walshadow>")


def test_flags_lie_over_the_layout_file(cli, config):
    layout = cli.write("layout.json", json.dumps(Layout("/s", 1, bridge=Bridge("/b")).to_json()))
    primary = cli.write("primary.conf", "max_worker_processes = 20")
    conf = cli("render", config, "--layout", layout, "--port=2", "--primary", primary).out
    result = guc.evaluate(conf, version=18)
    names = ("unix_socket_directories", "port", "max_worker_processes")
    assert [result.entry(name).value for name in names] == ["/s", "2", "21"]


@pytest.mark.parametrize("style", ["text", "json"])
def test_a_terminal_gets_a_masked_password_and_a_note(cli, config, style, monkeypatch):
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    outcome = cli("render", config, "--walsender", WALSENDER, "--format", style)
    assert "primary_conninfo = '********'" in outcome.out
    assert "hunter" not in outcome.out
    assert "--output writes the real one" in outcome.err


@pytest.mark.parametrize("target", [(), ("--format=json",), ("-o", "-"), ("-o", "/dev/stdout")])
def test_a_pipe_gets_the_real_password_or_nothing(cli, config, target):
    status, out, err = cli("render", config, "--walsender", WALSENDER, *target)
    assert (status, out) == (2, "")
    assert "secret in primary_conninfo" in err
    assert "hunter" not in err
    shown = cli("render", config, "--walsender", WALSENDER, "--show-secrets", *target)
    assert (shown.status, "hunter 2" in shown.out) == (0, True)


def test_a_pipe_gets_commands_and_paths_that_hold_no_secret(cli):
    config = cli.write("ch-config.toml", '[shadow]\narchive_command = "pgbackrest --stanza=a %p"')
    outcome = cli("render", config, "--walsender", "host=a passfile=/pgpass")
    assert (outcome.status, "********" in outcome.out) == (0, False)


def test_a_file_gets_the_password(cli, config):
    assert cli("render", config, "--walsender", WALSENDER, "-o", "out.conf") == (0, "", "")
    assert guc.evaluate_file("out.conf", version=18).show("primary_conninfo") == WALSENDER
    assert os.stat("out.conf").st_mode & 0o777 == 0o600


def test_a_data_directory_must_not_be_a_primary(cli, config):
    cli.write("data/PG_VERSION", "18")
    assert cli("render", config, "--data-dir=data").status == 2
    assert os.listdir("data") == ["PG_VERSION"]
    cli.write("data/standby.signal", "")
    assert cli("render", config, "--data-dir=data").status == 0
    assert "work_mem = '8MB'" in Path("data/postgresql.conf").read_text()


def test_a_refusal_leaves_the_old_file(cli):
    target = cli.write("out.conf", "old")
    outcome = cli("render", "-", "-o", target, stdin="[shadow]\nport = 1")
    assert (outcome.status, Path(target).read_text()) == (1, "old")
    assert "<stdin>:2: port: " in outcome.err


def test_warnings_stay_out_of_the_conf(cli):
    outcome = cli("render", "-", stdin="[shadow]\nwork_mem = 4096")
    assert "4MB" in outcome.err
    assert "warning" not in outcome.out


@pytest.mark.parametrize(
    "flag",
    [
        "--pg=16-17",
        "--memory-limit=1gb",
        "--layout=ch-config.toml",
        "-och-config.toml",
        "-ono/a",
        "-o.",
        "-o/dev/stderr",
        "--data-dir=gone",
    ],
)
def test_a_wrong_call(cli, config, flag):
    assert cli("render", config, flag)[:2] == (2, "")
