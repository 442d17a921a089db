import copy
import json
import re

import pytest

from pytest_walshadow import SetupError, guc
from pytest_walshadow.guc import catalogs
from pytest_walshadow.majors import MAJORS, data_file
from pytest_walshadow.versions.probing import probe, words_in
from pytest_walshadow.versions.record_catalogs import (
    as_text,
    changes_back_to,
    differences,
    words_of,
)
from pytest_walshadow.versions.record_extensions import probe_contrib
from tests.guc.support import thorough


def recorded(major):
    with open(data_file(major, "catalog.json"), encoding="utf-8") as file:
        return json.load(file)


def test_the_catalog_agrees_with_its_server(postgres):
    """A minor that was not recorded may differ, which is news rather than a fault."""
    words = set().union(*(words_of(recorded(major)) for major in MAJORS))
    newest, live = recorded(postgres.major), probe(postgres, words)
    minor = catalogs.minor_of(live["release"])
    found = list(differences(catalogs.as_of_minor(newest, minor), live))
    if found and live["release"] != newest["release"] and str(minor) not in newest["older"]:
        pytest.skip(f"{live['release']} is not recorded, and differs: {'; '.join(found)}")
    assert found == [], f"run python -m versions.record_catalogs --pg {postgres.major}"


@thorough
def test_the_contrib_catalog_agrees_with_its_server(postgres):
    ours = catalogs.read_record(data_file(postgres.major, "contrib.json"))["extensions"]
    live = probe_contrib(postgres)["extensions"]
    assert {name: live[name] for name in ours} == ours


@pytest.mark.parametrize(
    ("version", "minor", "ok", "undecided"),
    [
        (17, 10, False, False),
        (17, 11, True, True),
        (17, 12, True, False),
        (17, 40, True, False),
        (18, 4, False, False),
        (16, 14, False, False),
        (16, 15, True, True),
        (16, None, True, True),
    ],
)
def test_a_setting_that_a_minor_added(version, minor, ok, undecided):
    text = "output_plugin_libraries = 'pgoutput'"
    result = guc.evaluate(text, version=version, minor=minor)
    assert (result.ok, bool(result.undecided)) == (ok, undecided)
    assert ok or version == 16 or "it arrived after" in result.errors[0].message


@pytest.mark.parametrize(
    ("name", "ok"),
    [
        ("made_up_later", True),
        ("shared_bufers", False),
        ("io_method", False),
        ("silent_mode", False),
    ],
)
def test_a_minor_past_the_record_may_have_new_names(name, ok):
    result = guc.evaluate(f"{name} = 1", version=17, minor=99)
    assert (result.ok, name in result.undecided) == (ok, ok)
    assert not guc.evaluate(f"{name} = 1", version=17).ok


@pytest.mark.parametrize(
    ("version", "minor", "ok", "undecided"),
    [(17, 11, True, True), (17, 12, False, False), (18, 6, True, False), (18, 99, True, True)],
)
def test_a_hook_that_a_minor_added(version, minor, ok, undecided):
    result = guc.evaluate("output_plugin_libraries = 'a b'", version=version, minor=minor)
    assert (result.ok, bool(result.undecided)) == (ok, undecided)


def test_an_older_minor_is_rebuilt_from_its_changes():
    newer, older = recorded(18), recorded(18) | {"release": "18.2", "rules": ["a"]}
    older["settings"]["work_mem"]["min"] = 1
    del older["settings"]["jit"]
    newer["older"] = {"2": changes_back_to(older, newer)}
    assert sorted(newer["older"]["2"]["settings"]) == ["jit", "work_mem"]
    assert catalogs.as_of_minor(newer, 2)["settings"] == older["settings"]
    assert catalogs.as_of_minor(newer, 1)["rules"] == ["a"]
    assert catalogs.as_of_minor(newer, 3) == newer


def test_macos_has_no_read_ahead_before_18():
    """From PostgreSQL's source (USE_PREFETCH): no macOS server was asked."""
    macos = guc.Traits(fsync_writethrough=True, windows=False)
    for line in (
        "effective_io_concurrency = 1",
        "maintenance_io_concurrency = 9",
        "recovery_prefetch = on",
    ):
        verdicts = [guc.evaluate(line, version=major, traits=macos).ok for major in (16, 17, 18)]
        assert verdicts == [False, False, True]
    assert guc.evaluate("effective_io_concurrency = 0", version=17, traits=macos).ok
    assert guc.evaluate("", version=17, traits=macos).show("maintenance_io_concurrency") == "0"


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("work_mem", {"min": 1}),
        ("work_mem", {"default": "1"}),
        ("work_mem", {"description": "Other words."}),
        ("wal_level", {"spellings": {"replica": "replica"}}),
        ("wal_compression", {"values": ["off"]}),
    ],
)
def test_a_changed_field_is_a_difference(name, change):
    live = recorded(18)
    live["settings"][name].update(change)
    [difference] = differences(recorded(18), live)
    assert difference.startswith(f"{name} {next(iter(change))}: ")


def test_a_setting_that_a_minor_adds_is_a_difference():
    older = recorded(18)
    del older["settings"]["jit"]
    assert list(differences(older, recorded(18))) == ["jit: only the server has it"]


def test_another_build_or_wording_is_no_difference():
    ours = recorded(19)
    live = copy.deepcopy(ours) | {"release": "19.99"}
    live["settings"]["work_mem"]["description"] = "Other words."
    live["settings"]["default_toast_compression"].update(
        default="pglz", values=["pglz"], spellings={"pglz": "pglz"}
    )
    assert list(differences(ours, live)) == []


@pytest.mark.parametrize("major", MAJORS)
def test_a_catalog_is_the_recorders_output_and_holds_no_path(major):
    with open(data_file(major, "catalog.json"), encoding="utf-8") as file:
        assert file.read() == as_text(recorded(major))
    defaults = [setting.default or "" for setting in guc.catalog(major).settings.values()]
    assert [default for default in defaults if re.search(r"(^|:)/", default)] == []


def test_words_that_the_linker_folded_are_found():
    assert words_in(b"\x01the geqo_seed\0Upper\x7f") == {"geqo_seed", "seed"}


def test_names_are_found_as_the_server_finds_them():
    catalog = guc.catalog(18)
    assert catalog.find("SORT_MEM").name == "work_mem"
    assert catalog.find("datestyle").name == "DateStyle"
    assert catalog.find("seed").hidden
    assert catalog.find("wor\u212a_mem") is None  # the Kelvin sign, which str.lower folds to k
    assert guc.canonical_name("É.Ab", version=18) == "É.ab"
    assert guc.canonical_name("ssl_ecdh_curve", version=17) == "ssl_ecdh_curve"
    assert guc.canonical_name("ssl_ecdh_curve", version=18) == "ssl_groups"


def test_an_unsupported_major_is_refused():
    with pytest.raises(SetupError, match="choose from 16"):
        guc.evaluate("", version=9)


def test_an_unknown_format_is_refused(tmp_path):
    (tmp_path / "catalog.json").write_text('{"format": 2}')
    with pytest.raises(SetupError, match="has format 2"):
        catalogs.read_record(tmp_path / "catalog.json")
