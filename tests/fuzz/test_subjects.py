"""`fuzz --subject` finds in any tool what the sweep of `conform` does not try."""

import json

import pytest

from pytest_walshadow.cli import main
from pytest_walshadow.conform import search
from tests.fuzz.tools import LosesTabs, RightWriter, TakesOneBadNumber


@pytest.fixture
def run(one_postgres, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for role in search.ROLE_TYPES.values():  # a whole sweep takes seconds
        monkeypatch.setattr(role, "sweep", lambda self: {})
        monkeypatch.setattr(role, "follow_claims", lambda self: {})
        monkeypatch.setattr(role, "recorded", lambda self: ())

    def run(command, tool, *arguments):
        subject = f"--subject={tool.__module__}:{tool.__name__}"
        status = main([command, subject, f"--pg={one_postgres.major}", "--format=json", *arguments])
        return status, json.loads(capsys.readouterr().out)

    return run


def test_a_mistake_beyond_the_sweep_is_found_and_joins_the_baseline(run):
    status, report = run("fuzz", LosesTabs, "--inputs=1", "--seed=1", "--write-baseline=b.json")
    assert (status, {finding["role"] for finding in report["findings"]}) == (0, {"write"})
    assert run("fuzz", LosesTabs, "--inputs=1", "--seed=2", "--baseline=b.json")[0] == 0
    status, report = run("conform", LosesTabs, "--scale=0", "--no-fixed-cases", "--baseline=b.json")
    assert (status, {finding["status"] for finding in report["findings"]}) == (0, {"known"})


def test_a_later_run_starts_with_what_an_earlier_one_found(
    run, monkeypatch, tmp_path, one_postgres
):
    pg = f"--pg={one_postgres.major}"
    status, first = run("fuzz", LosesTabs, "--inputs=1", "--seed=1")
    assert (status, len(list(tmp_path.glob("fuzz-corpus/write/found-*")))) == (1, 1)
    monkeypatch.setattr(search.Search, "draw", lambda *_, **__: [])
    status, later = run("fuzz", LosesTabs, "--inputs=1")
    assert (status, len(later["findings"])) == (1, len(first["findings"]))
    assert run("fuzz", LosesTabs, "--inputs=1", "--corpus=other")[0] == 0
    next(tmp_path.glob("fuzz-corpus/write/found-*")).write_text("[")
    assert main(["fuzz", "--subject=tests.fuzz.tools:LosesTabs", pg, "--inputs=1"]) == 2


def test_a_tool_gets_the_exhaustive_inputs(run):
    status, report = run("fuzz", TakesOneBadNumber, "--exhaustive=2", "--shard=7/12")
    assert (status, len(report["findings"])) == (1, 1)
    assert "5e" in json.dumps(report["findings"])


def test_an_interrupted_run_neither_passes_nor_writes_a_baseline(run, monkeypatch, tmp_path):
    def interrupt(self):
        raise KeyboardInterrupt

    monkeypatch.setattr(search.Search, "conform", interrupt)
    status, report = run("fuzz", RightWriter, "--write-baseline=b.json")
    assert (status, report["passed"], list(tmp_path.iterdir())) == (130, False, [])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--baseline=b.json"], "--baseline needs --subject"),
        (["--subject=x", "--jobs=2"], "--jobs has no meaning with --subject"),
        (
            ["--subject=tests.fuzz.tools:LosesTabs", "--exhaustive=1"],
            "only for the roles read",
        ),
    ],
)
def test_options_that_do_not_go_together_are_refused(one_postgres, capsys, arguments, message):
    assert main(["fuzz", f"--pg={one_postgres.major}", *arguments]) == 2
    assert message in capsys.readouterr().err
