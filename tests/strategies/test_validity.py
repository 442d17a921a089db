"""What a strategy calls valid, a real server accepts."""

import contextlib
import posixpath

import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument
from psycopg.conninfo import conninfo_to_dict

from pytest_walshadow import guc
from pytest_walshadow import strategies as pg
from pytest_walshadow.conform import spec
from pytest_walshadow.conform.cached_oracle import CachedOracle
from pytest_walshadow.conformance.sizes import asks_a_server
from pytest_walshadow.majors import MAJORS
from pytest_walshadow.servers.oracle import Oracle
from pytest_walshadow.settings import load_settings, materialize
from tests.strategies.drawing import default_run


@pytest.fixture(scope="module")
def oracle(one_postgres):
    with contextlib.closing(Oracle(one_postgres)) as oracle:
        yield oracle


def accepts(oracle, name, value):
    return oracle.evaluate(spec.conf([(name, value)])).ok


def is_carried(oracle, name):
    return [entry.name for entry in oracle.read(f"{name} = 1\n").entries] == [name]


def is_known(oracle, name):
    return "unknown-setting" not in {problem.code for problem in oracle.check_value(name, "")}


NAME_KINDS = {
    "known": lambda oracle, name: is_known(oracle, name) and "." not in name,
    "custom": lambda oracle, name: "." in name and accepts(oracle, name, "any text"),
    "old": lambda oracle, name: name not in oracle.read(f"{name} = 1").values,
    "owned": lambda oracle, name: spec.is_owned(name),
    "mixed-case": lambda oracle, name: spec.fold(name) != name and spec.fold(name).islower(),
    "unknown": lambda oracle, name: is_carried(oracle, name) and not is_known(oracle, name),
    "malformed": lambda oracle, name: not is_carried(oracle, name),
}


@pytest.mark.parametrize("kind", NAME_KINDS)
def test_names_are_of_their_kind(oracle, kind):
    names = default_run(pg.setting_names(version=oracle.version, kinds=[kind]))
    assert [name for name in names if not NAME_KINDS[kind](oracle, name)] == []


@asks_a_server()
@given(value=pg.text_values())
def test_text_values_can_be_carried(oracle, value):
    value.encode("utf-8")
    assert oracle.read(spec.conf([("a.b", value)])).values == {"a.b": value}


@asks_a_server(0.5)
@given(value=pg.text_values(max_size=3))
def test_text_values_keep_to_a_size(value):
    assert len(value) <= 3


@pytest.mark.parametrize(
    ("name", "spellings"),
    [
        ("geqo_pool_size", pg.number_spellings(allow_invalid=False)),
        ("seq_page_cost", pg.number_spellings(allow_invalid=False)),
        ("temp_file_limit", pg.unit_spellings(family="memory", allow_invalid=False)),
        ("log_rotation_age", pg.unit_spellings(family="time", allow_invalid=False)),
    ],
    ids=["integer", "real", "memory", "time"],
)
def test_valid_spellings_are_at_worst_out_of_range(oracle, name, spellings):
    for value in default_run(spellings):
        for problem in oracle.check_value(name, value):
            assert "range" in f"{problem.message} {problem.hint}", value


@asks_a_server(0.5)
@given(pair=pg.assignments(allow_invalid=False))
def test_valid_assignments(oracle, pair):
    assert accepts(oracle, *pair)


@pytest.mark.parametrize(
    "name", ["SORT_MEM", "vacuum_cost_delay", "wal_compression", "DateStyle", "lc_time", "a.b"]
)
@asks_a_server(0.2)
@given(data=st.data())
def test_valid_setting_values(oracle, name, data):
    assert accepts(oracle, name, data.draw(pg.setting_values(name, allow_invalid=False)))


@pytest.mark.parametrize("version", [MAJORS[0], MAJORS[-1]])
def test_every_setting_has_values(version):
    for name in guc.catalog(version).settings:
        assert not pg.setting_values(name, version=version).is_empty


@asks_a_server(0.5)
@given(text=pg.conf_files(allow_invalid=False, allow_non_utf8=False))
def test_valid_files(oracle, text):
    assert oracle.evaluate(text.encode("utf-8")).ok


@asks_a_server(0.5)
@given(tree=pg.include_trees(allow_invalid=False))
def test_valid_trees(oracle, tree):
    files = dict(tree)
    assert oracle.evaluate(files.pop("postgresql.conf"), files=files).ok


def test_no_tree_names_a_path_outside_it():
    for tree in default_run(pg.include_trees(version=18)):
        for path, text in tree.items():
            targets = [line.split("'")[1] for line in text.split("\n") if is_directive(line)]
            for target in (posixpath.basename(path), *targets):
                joined = posixpath.join(posixpath.dirname(path), target)
                assert not posixpath.normpath(joined).startswith(("/", ".."))


def is_directive(line):
    return line.lstrip().lower().startswith("include") and "'" in line


@asks_a_server(0.3)
@given(table=pg.shadow_tables(allow_invalid=False))
def test_valid_tables(oracle, table):
    assert spec.Rules(CachedOracle(oracle)).objection_to_form(table) is None
    assert spec.why_not_strict(table) is None
    assert oracle.evaluate(spec.conf(spec.pairs(table))).ok


@asks_a_server(0.3)
@given(layout=pg.layouts(allow_invalid=False))
def test_valid_layouts(oracle, layout):
    assert oracle.evaluate(materialize(load_settings(version=oracle.version), layout)).ok


def test_libpq_parses_conninfos_and_no_host_exists():
    assert {conninfo_to_dict(text)["host"] for text in default_run(pg.conninfos())} == {"a.invalid"}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pg.setting_names(version=9), "version=9"),
        (lambda: pg.conf_files(version="18"), "version='18'"),
        (lambda: pg.setting_names(kinds=[]), "kinds="),
        (lambda: pg.setting_names(kinds="known"), "kinds="),
        (lambda: pg.setting_names(kinds=["new"]), "kinds="),
        (lambda: pg.text_values(max_size=-1), "max_size=-1"),
        (lambda: pg.unit_spellings(family="length"), "family='length'"),
        (lambda: pg.setting_values("work_memory"), "not a setting of every major"),
        (lambda: pg.setting_values("io_method", version=17), "not a setting of PostgreSQL 17"),
        (lambda: pg.setting_values("block_size", allow_invalid=False), "no value of block_size"),
    ],
)
def test_a_request_that_nothing_satisfies_is_an_error(call, message):
    with pytest.raises(InvalidArgument, match=message):
        call()
