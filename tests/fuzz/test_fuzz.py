import json
from collections import Counter
from random import Random

import pytest

from pytest_walshadow import guc
from pytest_walshadow.cases import load_cases, save_cases
from pytest_walshadow.cli import main
from pytest_walshadow.conform.fuzz.batches import (
    BATCH_SIZE,
    Batch,
    FuzzServers,
    run_random,
    smaller,
)
from pytest_walshadow.conform.fuzz.inputs import Input, InputGenerator
from pytest_walshadow.conform.fuzz.report import Tally
from pytest_walshadow.conform.shrinking import shrink
from pytest_walshadow.guc import lexer


def draws(seed, count):
    generator = InputGenerator(guc.catalog(19), Random(seed), lambda name: True)
    return [generator.draw() for _ in range(count)]


def test_a_seed_repeats_its_inputs():
    assert draws("a", 50) == draws("a", 50) != draws("b", 50)


def test_each_kind_is_both_accepted_and_refused_and_every_problem_has_a_hint():
    verdicts = Counter()
    for drawn in draws("kinds", 3000):
        result = guc.evaluate(drawn.conf, version=19, files=drawn.siblings)
        verdicts[drawn.kind, result.ok] += 1
        assert result.ok == (not result.errors)
        assert all(problem.hint and problem.message.isprintable() for problem in result.problems)
    assert len(verdicts) >= 15  # of eight kinds, one is rare and seldom valid


def test_shrinking_leaves_only_what_matters():
    found = Input("test", {"postgresql.conf": "a = 1\nx.y = 'abc\\777def'\n", "a.conf": "b = 2\n"})
    least = shrink(found, smaller, lambda candidate: "\\777" in candidate.conf)
    assert least.files == {"postgresql.conf": "\\777"}


def test_shrinking_never_cuts_into_an_includes_path():
    found = Input("test", {"postgresql.conf": "a = 1\ninclude './a'\n"})
    assert shrink(found, smaller, lambda candidate: "/" in candidate.conf).conf == "include './a'\n"


def test_an_input_counts_once():
    tally = Tally()
    tally.add(Batch(17, agreed=[1, 2, 2]))
    tally.add(Batch(18, agreed=[2, 3]))
    assert tally.distinct == 3


def test_the_model_passes_a_batch(postgres):
    with FuzzServers(lambda _: postgres) as servers:
        [batch] = run_random(postgres.major, "tests", servers)
    assert batch.findings == []
    assert len(batch.agreed) > 0.9 * BATCH_SIZE


def test_a_broken_rule_is_found_shrunk_and_replayed(one_postgres, monkeypatch, tmp_path, capsys):
    replay = ["fuzz", f"--pg={one_postgres.major}", "--replay", str(tmp_path / "found.json")]
    with monkeypatch.context() as patch, FuzzServers(lambda _: one_postgres) as servers:
        patch.setitem(lexer._CONTROL_BYTES, b"n", b"n")
        case = run_random(one_postgres.major, "tests", servers)[0].findings[0].case
        assert "\\n" in case.conf
        assert len(case.conf) < 50
        save_cases(tmp_path / "found.json", [case])
        assert load_cases(tmp_path) == [case]
        assert main(replay) == 1
        assert case.id in capsys.readouterr().out
    assert main(replay) == 0


def test_the_command_reports_its_coverage_and_leaves_nothing(project, one_postgres):
    arguments = [f"--pg={one_postgres.major}", "--inputs=500", "--seed=1", "--jobs=2"]
    run = project.command("fuzz", *arguments, "--format=json")
    assert run.ret == 0
    assert run.outlines[0].startswith("seed 1: fuzzing")
    report = json.loads("\n".join(run.outlines[run.outlines.index("{") :]))
    assert (report["format"], report["inputs"], report["findings"]) == (1, 500, [])
    assert 450 < report["distinct_passed"] <= report["accepted"] + report["refused"]
    assert report["majors"][str(one_postgres.major)]["settings_reached"] > 50
    assert (project.workspaces(), list(project.path.iterdir())) == ([], [])


@pytest.mark.parametrize("argument", ["--time=soon", "--time=0", "--jobs=0", "--inputs=-1"])
def test_a_bad_argument_is_the_calls_fault(argument, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["fuzz", argument])
    assert argument.partition("=")[0] in capsys.readouterr().err
