"""What a failing property reports."""

import pytest

from pytest_walshadow import strategies as pg
from pytest_walshadow.settings import Layout
from tests.strategies.drawing import minimal
from tests.strategies.features import FEATURES

PLAINEST_LAYOUT = {"socket_dir": "/a", "segment_dir": "/a"}


@pytest.mark.parametrize(
    ("strategy", "plainest"),
    [
        (pg.setting_names(), "work_mem"),
        (pg.setting_names(kinds=["custom"]), "a.a"),
        (pg.setting_names(kinds=["mixed-case"]), "Work_mem"),
        (pg.setting_names(kinds=["malformed"]), "a.b.c"),
        (pg.text_values(), ""),
        (pg.number_spellings(), "0"),
        (pg.unit_spellings(), "0MB"),
        (pg.unit_spellings(family="time"), "0s"),
        (pg.setting_values("work_mem"), "4096"),
        (pg.setting_values("fsync"), "on"),
        (pg.assignments(), ("work_mem", "4096")),
        (pg.shadow_tables(), {}),
        (pg.conf_files(), ""),
        (
            pg.include_trees(),
            {"postgresql.conf": "include 'a.conf'\n", "a.conf": "a.last = 'a.conf'\n"},
        ),
        (pg.paths(), "/a"),
        (pg.conninfos(), "host=a.invalid"),
        (pg.layouts(), Layout(**PLAINEST_LAYOUT)),
    ],
    ids=lambda value: "" if hasattr(value, "example") else repr(value)[:30],
)
def test_plainest_example(strategy, plainest):
    assert minimal(strategy) == plainest


SMALLEST = {
    "setting_names": {"old": "sort_mem"},
    "text_values": {"quote": "'"},
}


@pytest.mark.parametrize(
    ("name", "feature", "smallest"),
    [(name, *item) for name, features in SMALLEST.items() for item in features.items()],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_feature_shrinks_to_itself(name, feature, smallest):
    strategy, conditions = FEATURES[name]
    assert minimal(strategy, conditions[feature]) == smallest
