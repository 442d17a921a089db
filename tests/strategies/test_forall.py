"""Shipped properties are repeatable, yet users can resize and reseed them."""

import ast
import json

import hypothesis
import pytest
from hypothesis import strategies as st
from hypothesis.errors import Unsatisfiable

from pytest_walshadow import strategies
from pytest_walshadow.conform.properties import draw_examples, forall
from tests.support import REPO

PROPERTY = """
    import json

    from pytest_walshadow import strategies
    from pytest_walshadow.conform.properties import forall

    drawn = []

    @forall(text=strategies.text_values(), scale=0.3)
    def test_draw(text):
        drawn.append(text)

    def test_report():
        print("DRAWN", json.dumps(drawn))
"""
PROFILE = """
    from hypothesis import settings

    settings.register_profile("big", max_examples=200)
"""


@pytest.fixture
def draw(project):
    project.write("test_property.py", PROPERTY)
    project.write("conftest.py", PROFILE)

    def run(*args, **env):
        result = project.pytest("-s", "-W", "error", *args, env={"PYTHONPATH": str(REPO), **env})
        result.assert_outcomes(passed=2)
        assert not (project.path / ".hypothesis").exists()
        return json.loads(result.stdout.str().partition("DRAWN ")[2].partition("\n")[0])

    return run


def test_examples_depend_on_the_seed_and_the_profile_alone(draw, project):
    first = draw()
    assert len(first) == 30
    project.write("conftest.py", f"{PROFILE}    LITERALS = {[f'text {n}' for n in range(50)]}\n")
    assert draw(CI="true", PYTHONHASHSEED="1") == first
    reseeded = draw("--hypothesis-seed=1", "--hypothesis-profile=big", CI="true")
    assert len(reseeded) == 60
    assert reseeded[:10] != first[:10]


def test_a_larger_count_only_adds_examples():
    tables = strategies.shadow_tables(allow_invalid=False)
    few, many = draw_examples(tables, "a", 5), draw_examples(tables, "a", 20)
    assert (few, len(many)) == (many[:5], 20)
    assert draw_examples(tables, "b", 5) != few


def test_a_property_that_never_runs_does_not_pass():
    with pytest.raises(Unsatisfiable):
        draw_examples(st.integers().filter(lambda number: str(number) == "x"), "a", 1)


def test_explicit_examples_come_first(pytestconfig):
    seen = []

    @forall(number=st.integers(0, 9), examples=[{"number": -1}], scale=0.02)
    def collect(number):
        seen.append(number)

    collect(pytestconfig=pytestconfig)
    assert seen[0] == -1 < min(seen[1:])


def test_a_failure_is_shrunk(pytestconfig):
    @forall(text=strategies.text_values())
    def has_no_quote(text):
        assert "'" not in text, f"found <{text}>"

    with pytest.raises(AssertionError, match="found <'>"):
        has_no_quote(pytestconfig=pytestconfig)


def test_a_failure_that_does_not_recur_still_fails(pytestconfig, capsys):
    calls = []

    @forall(number=st.integers(), scale=0.1)
    def fails_once(number):
        calls.append(number)
        assert len(calls) > 1

    with pytest.raises(AssertionError):
        fails_once(pytestconfig=pytestconfig)
    assert str(calls[0]) in capsys.readouterr().out


def test_only_the_documented_modules_of_hypothesis_ship():
    imported = set()
    for path in (*REPO.glob("pytest_walshadow/**/*.py"), *REPO.glob("conformance/**/*.py")):
        text = path.read_text(encoding="utf-8")
        for node in ast.walk(ast.parse(text)) if "hypothesis" in text else ():
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                imported |= {prefix + alias.name for alias in node.names}
    parts = {name.split(".")[1] for name in imported if name.startswith("hypothesis.")}
    assert "strategies" in parts
    assert parts <= {*hypothesis.__all__, "strategies", "errors", "database"}
