import json

import pytest

from pytest_walshadow import guc, strategies
from pytest_walshadow.cases import load_cases, save_cases
from pytest_walshadow.cli import main
from pytest_walshadow.conform import drawing
from pytest_walshadow.conform.fuzz.batches import BATCH_SIZE, Batch, FuzzServers, run_random
from pytest_walshadow.conform.fuzz.report import Tally
from pytest_walshadow.conform.reduction import reduced, simpler_trees
from pytest_walshadow.guc import lexer


def least(tree, text):
    def fails(candidate):
        return text in candidate["postgresql.conf"]

    return reduced(tree, lambda each: simpler_trees(each, guc.catalog(18)), fails)


def test_a_seed_repeats_its_inputs():
    first, again, other = (drawing.draw(strategies.text_values(), seed, 20) for seed in "aab")
    assert first == again != other


def test_hypothesis_shrinks_what_it_drew():
    batch = strategies.text_values(), "a", 60
    example = max((text for text in drawing.draw(*batch) if "'" in text), key=len)
    assert len(drawing.shrink_drawn(*batch, example, lambda text: "'" in text)) < 4 < len(example)


def test_every_problem_of_a_drawn_file_has_a_hint():
    results = [
        guc.evaluate(text, version=19)
        for text in drawing.draw(strategies.conf_files(version=19), "hints", 100)
    ]
    assert {result.ok for result in results} == {True, False}
    for result in results:
        assert result.ok == (not result.errors)
        assert all(problem.hint and problem.message.isprintable() for problem in result.problems)


def test_reduction_leaves_only_what_matters():
    tree = {"postgresql.conf": "a = 1\nx.y = 'abc\\777def' # c\n", "a.conf": "b = 2\n"}
    assert least(tree, "\\777") == {"postgresql.conf": "a.b = 'x\\777x'\n"}


def test_reduction_never_cuts_into_an_includes_path():
    tree = {"postgresql.conf": "a = 1\ninclude './a'\n"}
    assert least(tree, "/") == {"postgresql.conf": "include './a'\n"}


def test_an_input_counts_once():
    tally = Tally()
    tally.add(Batch(17, agreed=[1, 2, 2]))
    tally.add(Batch(18, agreed=[2, 3]))
    assert tally.distinct == 3


def test_the_model_passes_a_batch(postgres):
    with FuzzServers(lambda _: postgres) as servers:
        [batch] = run_random(postgres.major, "tests", servers)
    assert batch.findings == []
    assert len(batch.agreed) > 0.8 * BATCH_SIZE


def test_a_broken_rule_is_found_shrunk_and_replayed(one_postgres, monkeypatch, tmp_path, capsys):
    replay = ["fuzz", f"--pg={one_postgres.major}", "--replay", str(tmp_path / "found.json")]
    with monkeypatch.context() as patch, FuzzServers(lambda _: one_postgres) as servers:
        patch.setitem(lexer._CONTROL_BYTES, b"n", b"n")
        case = run_random(one_postgres.major, "tests", servers)[0].findings[0]
        assert "\\n" in case.conf
        assert len(case.conf) < 50
        save_cases(tmp_path / "found.json", [case])
        assert load_cases(tmp_path) == [case]
        assert main(replay) == 1
        assert case.id in capsys.readouterr().out
    assert main(replay) == 0


def test_the_command_reports_its_coverage_and_a_later_run_resumes(project, one_postgres):
    arguments = [f"--pg={one_postgres.major}", "--inputs=500", "--seed=1", "--jobs=2"]
    run = project.command("fuzz", *arguments, "--format=json")
    assert run.ret == 0
    assert run.outlines[0].startswith("seed 1: fuzzing")
    report = json.loads("\n".join(run.outlines[run.outlines.index("{") :]))
    assert (report["format"], report["inputs"], report["findings"]) == (1, 500, [])
    assert 300 < report["distinct_passed"] <= report["accepted"] + report["refused"]
    assert report["majors"][str(one_postgres.major)]["settings_reached"] > 50
    assert (project.workspaces(), list(project.path.iterdir())) == (
        [],
        [project.path / "fuzz-corpus"],
    )
    kept = len(list(project.path.glob("fuzz-corpus/model/*.json")))
    run = project.command("fuzz", arguments[0], "--inputs=1", "--jobs=1", "--format=json")
    report = json.loads("\n".join(run.outlines[run.outlines.index("{") :]))
    assert sum(report["kinds"]["corpus"].values()) == kept > 50


@pytest.mark.parametrize("argument", ["--time=soon", "--time=0", "--jobs=0", "--inputs=-1"])
def test_a_bad_argument_is_the_calls_fault(argument, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["fuzz", argument])
    assert argument.partition("=")[0] in capsys.readouterr().err
