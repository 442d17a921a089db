"""This repository's workflows, and the recipes in the docs."""

import re
import shutil
import subprocess

import pytest

from pytest_walshadow.majors import MAJORS
from tests.support import REPO
from tests.test_docs import FENCE

WORKFLOWS = {path.name: path.read_text() for path in sorted(REPO.glob(".github/workflows/*.yml"))}
[WORKFLOWS["recipe"]] = [
    text
    for kind, _, text in FENCE.findall(
        (REPO / "docs/how-to/version-matrix.md").read_text(encoding="utf-8")
    )
    if kind == "yaml"
]
WHERE_IT_RUNS = """
    import pathlib

    def test_it(shadow_source):
        assert shadow_source.sql("select 1") == [(1,)]
        pathlib.Path(__file__).with_name("ran").touch()
"""
each_workflow = pytest.mark.parametrize("text", WORKFLOWS.values(), ids=WORKFLOWS)


@pytest.mark.parametrize("name", ["tests.yml", "recipe"])
def test_every_major_is_in_the_matrix(name):
    text = WORKFLOWS[name]
    assert re.findall(r"^ +major: (.*)", text, re.MULTILINE) == [str(list(MAJORS))]


@each_workflow
@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not on PATH")
def test_actionlint_finds_nothing(text):
    done = subprocess.run(
        ["actionlint", "-"], input=text, capture_output=True, text=True, timeout=60
    )
    assert (done.returncode, done.stdout + done.stderr) == (0, "")


def test_workers_with_checkouts_of_their_own(project, one_postgres):
    for checkout in ("controller", "one", "two"):
        project.write(f"{checkout}/pytest.ini", "[pytest]\ntestpaths = tests")
        project.write(f"{checkout}/tests/test_it.py", WHERE_IT_RUNS)
    workers = [f"--tx=popen//chdir={project.path / name}" for name in ("one", "two")]
    project.path /= "controller"
    result = project.pytest(f"--walshadow-pg={one_postgres.major}", "--dist=each", *workers)
    result.assert_outcomes(passed=2)
    result.stdout.no_fnmatch_line("*deprecated*")
    assert sorted(path.parts[-3] for path in project.path.parent.glob("*/tests/ran")) == [
        "one",
        "two",
    ]
