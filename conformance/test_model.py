"""The model against the server, on generated input."""

from typing import Literal

from hypothesis import strategies as st

from pytest_walshadow import guc, strategies
from pytest_walshadow.conform.agreement import assert_none, compare
from pytest_walshadow.conform.properties import forall
from pytest_walshadow.oracle import Oracle

# Between them: each type of number in each base unit, with a wide range.
_UNITLESS = ("geqo_pool_size", "log_parameter_max_length", "extra_float_digits", "seq_page_cost")
_WITH_UNITS = {
    "memory": (
        "log_parameter_max_length",
        "temp_file_limit",
        "effective_cache_size",
        "wal_keep_size",
    ),
    "time": ("lock_timeout", "archive_timeout", "log_rotation_age", "vacuum_cost_delay"),
}
_ANY_TEXT = strategies.text_values(max_size=2000, allow_nul=True, allow_non_utf8=True)


def _assert_agree_bare_and_quoted(oracle: Oracle, names: tuple[str, ...], value: str) -> None:
    lines = (f"{name} = {spelling}\n" for name in names for spelling in (value, f"'{value}'"))
    assert_none(f"{line!a}: {fault}" for line in lines for fault in compare(oracle, line))


@forall(name=strategies.setting_names())
def test_names(guc_oracle: Oracle, name: str) -> None:
    assert_none(compare(guc_oracle, f"{name} = 'any text'\n"))


@forall(text=_ANY_TEXT)
def test_unescaped_text(guc_oracle: Oracle, text: str) -> None:
    _assert_agree_bare_and_quoted(guc_oracle, ("a.b",), text)


@forall(number=strategies.number_spellings())
def test_numbers(guc_oracle: Oracle, number: str) -> None:
    _assert_agree_bare_and_quoted(guc_oracle, _UNITLESS, number)


@forall(data=st.data(), family=st.sampled_from(["memory", "time"]))
def test_units(guc_oracle: Oracle, data: st.DataObject, family: Literal["memory", "time"]) -> None:
    amount = data.draw(strategies.unit_spellings(family=family))
    _assert_agree_bare_and_quoted(guc_oracle, _WITH_UNITS[family], amount)


@forall(data=st.data())
def test_values(guc_oracle: Oracle, data: st.DataObject) -> None:
    name, value = data.draw(strategies.assignments(version=guc_oracle.version))
    assert_none(compare(guc_oracle, f"{name} = {guc.quote(value)}\n"))


@forall(data=st.data(), scale=0.5)
def test_files(guc_oracle: Oracle, data: st.DataObject) -> None:
    assert_none(compare(guc_oracle, data.draw(strategies.conf_files(version=guc_oracle.version))))


@forall(data=st.data(), scale=0.5)
def test_include_trees(guc_oracle: Oracle, data: st.DataObject) -> None:
    files = dict(data.draw(strategies.include_trees(version=guc_oracle.version)))
    assert_none(compare(guc_oracle, files.pop("postgresql.conf"), files))
