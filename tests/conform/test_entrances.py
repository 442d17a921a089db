"""The command and the pytest option, as a maintainer meets them."""

import json
import re
import shlex

import pytest

from pytest_walshadow.cli import main
from tests.conform.conftest import scripted

ONE_FAULT = scripted("hello=raw-newline")
TWO_FAULTS = scripted("hello=raw-newline", "hello=raw-backslash")


@pytest.fixture
def conform(oracle, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def conform(*args):
        status = main(["conform", "--pg", str(oracle.version), *args])
        return status, "".join(capsys.readouterr())

    return conform


def test_both_entrances_find_the_same_and_the_replay_works(project, oracle, conform):
    status, text = conform("--subject", TWO_FAULTS, "--format", "json")
    findings = json.JSONDecoder().raw_decode(text)[0]["findings"]  # progress may follow
    assert status == 1
    assert findings[0]["harm"] == "wrong-value"

    options = f"--walshadow-subject={TWO_FAULTS}", f"--walshadow-pg={oracle.version}"
    result = project.pytest(*options)
    result.assert_outcomes(failed=1)
    report = result.stdout.str().partition("short test summary")[0]  # in CI, that repeats it
    assert re.findall(r"(?m)^write/\S+", report) == [each["id"] for each in findings]
    assert not list(project.path.glob(".hypothesis"))

    replay = shlex.split(findings[-1]["replay"])[2:]
    status, text = conform(*replay)
    assert status == 1
    assert findings[-1]["id"] in text
    assert conform(*replay, "--subject", scripted())[0] == 0


def test_from_a_first_run_to_a_green_job(conform, project, oracle, tmp_path):
    sweep_only = "--scale", "0", "--no-fixed-cases"
    assert conform("--subject", ONE_FAULT, "--write-baseline", "known.json", *sweep_only)[0] == 0
    known = "--baseline", "known.json", *sweep_only

    status, text = conform(
        "--subject", TWO_FAULTS, *known, "--format", "junit", "--output", "r.xml"
    )
    assert status == 1
    assert "write/no-start/newline: known" in text
    assert 'name="write/changed/backslash"' in (tmp_path / "r.xml").read_text()

    status, text = conform("--subject", scripted(), *known)
    assert status == 1
    assert "write/no-start/newline: fixed" in text

    project.pytest(
        "--walshadow-conformance",
        f"--walshadow-subject={ONE_FAULT}",
        f"--walshadow-baseline={tmp_path / 'known.json'}",
        f"--walshadow-pg={oracle.version}",
        "--hypothesis-seed=7",
    ).assert_outcomes(passed=1)


@pytest.mark.parametrize("command", ["conform", "fuzz"])
def test_a_subject_that_breaks_for_good_ends_the_run_with_the_cause(
    oracle, capsys, tmp_path, monkeypatch, command
):
    monkeypatch.chdir(tmp_path)
    subject = scripted("300=mark", "marked-write=crash")
    arguments = "--pg", str(oracle.version), "--subject", subject, "--write-baseline", "known.json"
    assert main([command, *arguments]) == 1
    assert re.search(
        r"29\d requests judged; stopped: .*broken down.*last words", capsys.readouterr().out
    )
    assert not (tmp_path / "known.json").exists()


def test_pytest_says_once_that_the_subject_cannot_start(project):
    result = project.pytest("--walshadow-subject=./nothing")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert result.stdout.str().count("cannot start the subject") == 1


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["--subject", "./nothing"], "cannot start the subject"),
        (["--subject", scripted(), "--roles", "read"], "declares write, and not read"),
        (["--baseline", "absent.json"], "create it with --write-baseline"),
        (["--output", "absent/report"], "a directory that exists"),
        (["--replay", "write:{"], "not an input to replay"),
        (
            [
                "--replay",
                'materialize:{"standby":true,"shadow":{"archive_command":"x"},"layout":{}}',
            ],
            "never sent",
        ),
        (["--replay", 'write:{"settings":7}'], "does not fit its role"),
        (["--replay", 'read:{"files":{"postgresql.conf":"","../x":""}}'], "inside their directory"),
    ],
)
def test_a_bad_call_is_explained(conform, args, words):
    status, text = conform(*args)
    assert status == 2
    assert words in text
