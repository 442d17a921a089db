"""A default-sized run meets every awkward feature, and is not spent on first errors."""

import pytest

from pytest_walshadow import guc
from pytest_walshadow import strategies as pg
from pytest_walshadow.settings import SettingsError, load_settings, materialize
from tests.strategies.drawing import default_run
from tests.strategies.features import FEATURES, evaluate_tree

# One run is one sample, and another release of Hypothesis draws another.
SEEDS = range(5)


@pytest.mark.parametrize(
    ("strategy", "has_feature"),
    [
        pytest.param(strategy, condition, id=f"{name}: {feature}")
        for name, (strategy, features) in FEATURES.items()
        for feature, condition in features.items()
    ],
)
def test_feature_is_reached(strategy, has_feature):
    reached = [any(map(has_feature, default_run(strategy, seed))) for seed in SEEDS]
    assert sum(reached) > len(SEEDS) / 2


def passes(action):
    def attempt(example):
        try:
            action(example)
        except SettingsError:
            return False
        return True

    return attempt


VERDICTS = {
    "setting_values": (
        pg.setting_values("work_mem", version=18),
        lambda value: guc.check_value("work_mem", value, version=18).ok,
    ),
    "assignments": (pg.assignments(version=18), lambda pair: guc.check_value(*pair, version=18).ok),
    "conf_files": (pg.conf_files(version=18), lambda text: guc.evaluate(text, version=18).ok),
    "include_trees": (pg.include_trees(version=18), lambda tree: evaluate_tree(tree).ok),
    "shadow_tables": (
        pg.shadow_tables(version=18),
        passes(lambda table: load_settings(table, version=18)),
    ),
    "layouts": (pg.layouts(), passes(lambda it: materialize(load_settings(version=18), it))),
}


@pytest.mark.parametrize(("strategy", "is_valid"), VERDICTS.values(), ids=VERDICTS)
def test_most_draws_are_valid_but_not_all(strategy, is_valid):
    examples = [example for seed in SEEDS for example in default_run(strategy, seed)]
    assert 0.55 < sum(map(is_valid, examples)) / len(examples) < 0.95
