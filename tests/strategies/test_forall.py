"""Shipped properties are repeatable, yet users can resize and reseed them."""

import json

import pytest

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
