"""The suite on minors and builds other than those that the catalogs were recorded from."""

import sys

import pytest

from pytest_walshadow import guc
from pytest_walshadow.conform.agreement import ServerModel
from pytest_walshadow.errors import UnavailableError
from pytest_walshadow.guc.catalogs import Catalog, minor_of, read_record
from pytest_walshadow.majors import data_file
from pytest_walshadow.runtime import fetch
from tests.support import IS_THOROUGH


@pytest.fixture
def fitted(oracle, monkeypatch):
    """The model for the real server, made from a catalog with some settings' fields changed."""

    def fit(changes, *, is_newer=False):
        minor = minor_of(oracle.release)
        recorded = read_record(data_file(oracle.version, "catalog.json"))
        rows = {
            key: each._asdict()
            for key, each in guc.catalog(oracle.version).at_minor(minor).settings.items()
        }
        rows |= {key: fields and {**rows.get(key, {}), **fields} for key, fields in changes.items()}
        recorded |= {"settings": {key: row for key, row in rows.items() if row}, "older": {}}
        recorded["release"] = f"{oracle.version}beta0" if is_newer else oracle.release
        catalog = Catalog(oracle.version, recorded, minor)
        monkeypatch.setattr(Catalog, "at_minor", lambda *_: catalog)
        return ServerModel(oracle)

    return fit


CHANGES = {
    "geqo": None,
    "gone": {"name": "gone", "type": "bool", "context": "user", "default": "on"},
    "work_mem": {"min": 1},
    "random_page_cost": {"default": "5"},
    "xmloption": {"values": ["content"], "spellings": {"content": "content"}},
}


@pytest.mark.parametrize("is_newer", [False, True], ids=["recorded", "newer"])
def test_a_wrong_catalog_is_excused_only_on_a_newer_release(fitted, is_newer):
    model = fitted(CHANGES, is_newer=is_newer)
    found = {each.key: each.is_expected for each in model.differences if each.key in CHANGES}
    assert found == dict.fromkeys(CHANGES, is_newer)
    assert not model.evaluate("gone = on").ok
    assert not model.check_value("work_mem", "1").ok
    assert model.check_value("xmloption", "DOCUMENT").show == "document"
    assert model.evaluate("").show("random_page_cost") == "4"
    assert not model.knows([guc.Entry("GEQO", "on")])


def test_a_build_may_choose_its_port(fitted):
    differences = fitted({"port": {"default": "6000"}}).differences
    assert ("port", "its default is '5432', not '6000'", True) in differences


OTHER_SERVERS = {
    "16.1": (16, lambda tree: fetch.conda_server("postgresql 16.1.*", tree)),
    "17.0": (17, lambda tree: fetch.conda_server("postgresql 17.0.*", tree)),
    "18.0": (18, lambda tree: fetch.conda_server("postgresql 18.0.*", tree)),
    "debian-13": (17, lambda tree: fetch.debian_server(17, tree, suites=("trixie",))),
}


@pytest.mark.skipif(not IS_THOROUGH, reason="it downloads a server; set WALSHADOW_THOROUGH=1")
@pytest.mark.skipif(sys.platform != "linux", reason="these builds are for Linux")
@pytest.mark.parametrize(("major", "download"), OTHER_SERVERS.values(), ids=OTHER_SERVERS)
def test_the_suite_is_green(project, reachable_dir, major, download):
    try:
        bindir = download(reachable_dir / "server")
    except UnavailableError as error:
        pytest.skip(str(error))
    env = {f"WALSHADOW_PG{major}_BINDIR": str(bindir)}
    env["WALSHADOW_CACHE_DIR"] = str(reachable_dir / "cache")
    run = project.pytest("--walshadow-conformance", f"--walshadow-pg={major}", env=env)
    assert run.ret == 0
    run.stdout.fnmatch_lines([f"walshadow REL_{major}: *{bindir}*"])
