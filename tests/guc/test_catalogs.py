import copy
import json
import re

import pytest

from pytest_walshadow import SetupError, guc
from pytest_walshadow.guc import catalogs
from pytest_walshadow.majors import MAJORS, data_file
from pytest_walshadow.versions.probing import probe, words_in
from pytest_walshadow.versions.record_catalogs import as_text, differences


def recorded(major):
    with open(data_file(major, "catalog.json"), encoding="utf-8") as file:
        return json.load(file)


def words_of_every_catalog():
    words = set()
    for catalog in map(guc.catalog, MAJORS):
        words.update(catalog.settings, catalog.old_names, catalog.encodings, catalog.process_types)
        words.update(*(setting.spellings for setting in catalog.settings.values()))
    return words - {""}


def test_the_catalog_agrees_with_its_server(postgres):
    ours, live = recorded(postgres.major), probe(postgres, words_of_every_catalog())
    found = list(differences(ours, live))
    assert not found, "\n".join(
        [
            f"The catalog was recorded from {ours['release']}; this server is {live['release']}.",
            *found,
            f"To take this server's: python -m versions.record_catalogs --pg {postgres.major}",
        ]
    )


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


def test_an_unknown_format_is_refused(tmp_path, monkeypatch):
    (tmp_path / "catalog.json").write_text('{"format": 2}')
    monkeypatch.setattr(catalogs, "data_file", lambda major, name: tmp_path / name)
    with pytest.raises(SetupError, match="has format 2"):
        catalogs._load.__wrapped__(18)
