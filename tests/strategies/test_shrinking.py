"""What a failing property reports."""

import pytest

from pytest_walshadow import strategies as pg
from pytest_walshadow.settings import Layout
from tests.strategies.drawing import minimal
from tests.strategies.features import FEATURES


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
        (pg.shadow_tables(), {}),
        (pg.conf_files(), ""),
        (
            pg.include_trees(),
            {"postgresql.conf": "include 'a.conf'\n", "a.conf": "a.last = 'a.conf'\n"},
        ),
        (pg.paths(), "/a"),
        (pg.conninfos(), "host=a.invalid"),
        (pg.layouts(), Layout(socket_dir="/a", segment_dir="/a")),
    ],
    ids=lambda value: "" if hasattr(value, "example") else repr(value)[:30],
)
def test_plainest_example(strategy, plainest):
    assert minimal(strategy) == plainest


def test_where_two_examples_are_as_plain_either_will_do():
    assert minimal(pg.assignments()) in [("backtrace_functions", ""), ("work_mem", "4096")]
    tables, conditions = FEATURES["shadow_tables"]
    assert minimal(tables, conditions["sub-table"]) in [{"a": {"a": ""}}, {"a": {"b": ""}}]


SMALLEST = {
    "setting_names": {"old": "sort_mem", "mixed case": "Work_mem", "malformed": "a.b.c"},
    "text_values": {
        "quote": "'",
        "backslash": "\\",
        "newline": "\n",
        "non-ASCII": "µ",
        "leading blank": " ",
        "very long": "a" * 1025,
        "like a quoted string": "''",
    },
    "text_values with more": {"NUL": "\0"},
    "number_spellings": {"sign": "-1", "blank at an edge": " 0"},
    "unit_spellings": {"gap": "0 MB", "wrong case": "0mb", "two dots": "1.2.3MB"},
    "conf_files": {"CRLF": "\r\n", "flaw": "a.b\n"},
    "include_trees": {"include_dir": {"postgresql.conf": "include_dir 'conf.d'\n", "conf.d/": ""}},
    "layouts": {"' ' in a path": Layout(socket_dir="/a", segment_dir="/ ")},
}


@pytest.mark.parametrize(
    ("name", "feature", "smallest"),
    [(name, *item) for name, features in SMALLEST.items() for item in features.items()],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_feature_shrinks_to_itself(name, feature, smallest):
    strategy, conditions = FEATURES[name]
    assert minimal(strategy, conditions[feature]) == smallest


@pytest.mark.parametrize("name", ["setting_names", "text_values", "unit_spellings", "conf_files"])
def test_every_other_feature_shrinks_to_a_line_or_two(name):
    strategy, conditions = FEATURES[name]
    for feature in conditions.keys() - SMALLEST[name].keys():
        assert len(minimal(strategy, conditions[feature])) <= 50, feature
