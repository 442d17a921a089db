"""The model against the server, on generated input and on a few fixed values."""

import re
from collections.abc import Iterator
from contextlib import closing
from typing import Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_walshadow import guc, strategies
from pytest_walshadow.conform.agreement import assert_none, compare, model_of
from pytest_walshadow.conformance.sizes import asks_a_server
from pytest_walshadow.guc.hooks.lists import split_paths
from pytest_walshadow.guc.problems import InvalidValue
from pytest_walshadow.servers.oracle import Oracle
from pytest_walshadow.servers.oracle.tree import ScratchCluster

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
# PL/pgSQL is the only library that these can load.
_LISTS_OF_PATHS = (
    *(" ", ' plpgsql , "plpgsql" ,\tNo Such  ', '"no""such, "'),
    *('"nonesuch', '"nonesuch" x', "nonesuch,,x", "nonesuch,", "n" * 1100),
)
_MAX_PATH = 1023
_ARGUMENT_NAMES = ("work-mem", "a.b1$.\xe9-c", "nonesuch", "a..b", "a.b.", "a.1", "a.b!")


def _assert_agree_bare_and_quoted(oracle: Oracle, names: tuple[str, ...], value: str) -> None:
    lines = (f"{name} = {spelling}\n" for name in names for spelling in (value, f"'{value}'"))
    assert_none(f"{line!a}: {fault}" for line in lines for fault in compare(oracle, line))


@asks_a_server(0.3)
@given(name=strategies.setting_names())
def test_names(guc_oracle: Oracle, name: str) -> None:
    assert_none(compare(guc_oracle, f"{name} = 'any text'\n"))


@asks_a_server(0.3)
@given(text=_ANY_TEXT)
def test_unescaped_text(guc_oracle: Oracle, text: str) -> None:
    _assert_agree_bare_and_quoted(guc_oracle, ("a.b",), text)


@asks_a_server(0.3)
@given(number=strategies.number_spellings())
def test_numbers(guc_oracle: Oracle, number: str) -> None:
    _assert_agree_bare_and_quoted(guc_oracle, _UNITLESS, number)


@asks_a_server(0.3)
@given(data=st.data(), family=st.sampled_from(["memory", "time"]))
def test_units(guc_oracle: Oracle, data: st.DataObject, family: Literal["memory", "time"]) -> None:
    amount = data.draw(strategies.unit_spellings(family=family))
    _assert_agree_bare_and_quoted(guc_oracle, _WITH_UNITS[family], amount)


@asks_a_server(0.3)
@given(data=st.data())
def test_values(guc_oracle: Oracle, data: st.DataObject) -> None:
    name, value = data.draw(strategies.assignments(version=guc_oracle.version))
    assert_none(compare(guc_oracle, f"{name} = {guc.quote(value)}\n"))


@asks_a_server(0.15)
@given(data=st.data())
def test_files(guc_oracle: Oracle, data: st.DataObject) -> None:
    assert_none(compare(guc_oracle, data.draw(strategies.conf_files(version=guc_oracle.version))))


@asks_a_server(0.15)
@given(data=st.data())
def test_include_trees(guc_oracle: Oracle, data: st.DataObject) -> None:
    files = dict(data.draw(strategies.include_trees(version=guc_oracle.version)))
    assert_none(compare(guc_oracle, files.pop("postgresql.conf"), files))


def _run_until_allocation(scratch: ScratchCluster, *options: str) -> tuple[bool, str]:
    """Whether `postgres -C shared_memory_size` gets through, and what it logs."""
    cluster = scratch.cluster
    args = ["-C", "shared_memory_size", "-D", str(cluster.data_dir), "--lc_messages=C", *options]
    done = scratch.runtime.run("postgres", args, timeout=cluster.timeout)
    return done.status == 0, done.output


@pytest.fixture(scope="module")
def scratch(guc_oracle: Oracle) -> Iterator[ScratchCluster]:
    """For fixed values that the oracle would hold back, or that no file can carry."""
    with closing(ScratchCluster(guc_oracle.factory, "scratch server")) as scratch:
        yield scratch


def test_lists_of_paths(guc_oracle: Oracle, scratch: ScratchCluster) -> None:
    """No hook splits such a list, so the server must load it. It names the first missing item."""

    def fault(text: str) -> Iterator[str]:
        try:
            items = split_paths(text, model_of(guc_oracle).evaluate("").state)
        except InvalidValue:
            items = []  # the server logs that, and loads nothing
        missing = [item for item in items if item != "plpgsql"]
        is_ok, log = _run_until_allocation(scratch, f"--shared_preload_libraries={text}")
        named = re.findall(r'could not access file "(?:.*/)?(.*)": ', log)
        if (is_ok, named) != (not missing, [item[:_MAX_PATH] for item in missing[:1]]):
            yield f"{text[:80]!a}: the model reads {items!a:.200}, the server logs {log!a:.300}"

    assert_none(each for text in _LISTS_OF_PATHS for each in fault(text))


def test_names_on_the_command_line(guc_oracle: Oracle, scratch: ScratchCluster) -> None:
    """A file's grammar lets few odd names through to valid_custom_variable_name."""
    model = model_of(guc_oracle)

    def fault(name: str) -> Iterator[str]:
        config = guc.Config.from_memory("")
        config.add_arguments([guc.Entry(name, "64")])
        result = guc.evaluate_config(config, model.catalog, model.traits)
        is_ok, log = _run_until_allocation(scratch, "-c", f"{name}=64")
        if result.ok != is_ok:
            yield f"{name!a}: the model says {result}, the server {log!a}"

    assert_none(each for name in _ARGUMENT_NAMES for each in fault(name))
