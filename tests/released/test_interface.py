"""A program written against a release keeps working. The interface may only grow."""

import importlib
import json
import re
from importlib.metadata import entry_points, metadata

import psycopg
import pytest

from pytest_walshadow import ServerError, SetupError
from pytest_walshadow.conform.findings import Symptom
from tests.released import surface
from tests.support import REPO

RELEASED = json.loads((REPO / "tests/released/0.1.0/surface.json").read_bytes())
VALUE_OPTIONS = ["pg", "backend", "config", "timeout", "subject", "baseline"]
SWITCHES = ["conformance", "keep", "no_download"]
FIXTURES = [
    *("shadow_version", "shadow_factory", "guc_oracle", "shadow_source", "shadow"),
    *("write_cap", "slow_archiver", "wal_backpressure"),
]
SUITE = "cases materializer model model_settings oracle standby subject validator"
VARIABLES = "CACHE_DIR NO_DOWNLOAD CONDA_CHANNEL DEBIAN_MIRROR USER CGROUP"
CODES = """syntax too-many-errors include unknown-setting read-only invalid-value out-of-range
    conflict bare-number octal rounded-to-zero escape truncated overridden one-long-comment
    stray-character no-effect quoted-list skipped-include invalid-name unwritable duplicate limit
    start crash floor live owned name value-type table toml encoding file layout upper-case
    no-table skipped standby"""
SYMPTOMS = """changed dropped added repeated no-start refused accepted crash hang flood bad-reply
    unsupported"""
PATHS = [
    *("conformance/adapters/rust/src/main.rs", "conformance/adapters/writer.mjs"),
    *("conformance/cases/include.json", "pytest_walshadow/py.typed", "versions/build-images"),
    *("versions/record_catalogs.py", "versions/record_cases.py", "benchmarks/__main__.py"),
    *(f"versions/REL_{n}/{name}.json" for n in range(16, 20) for name in ("release", "catalog")),
]


def assert_takes_the_same_calls(now, released):
    positional = [p for p in released if p[1].startswith("POSITIONAL")]
    assert now[: len(positional)] == positional
    defaults = {name: default for name, _, default in now}
    assert [p for p in released if defaults.get(p[0], "gone") != p[2]] == []
    old_names = {name for name, _, _ in released}
    added = [p for p in now if p[0] not in old_names and not p[1].startswith("VAR_")]
    assert [name for name, _, default in added if default is None] == []


@pytest.mark.parametrize(("path", "released"), RELEASED["names"].items(), ids=RELEASED["names"])
def test_importable_name(path, released):
    module, name = path.split(":")
    now = surface.describe(getattr(importlib.import_module(module), name))
    if "parameters" in released:
        assert_takes_the_same_calls(now["parameters"], released["parameters"])
    for member, parameters in released.get("members", {}).items():
        assert member in now["members"]
        if parameters is not None:
            assert_takes_the_same_calls(now["members"][member], parameters)
    assert now.get("fields") == released.get("fields")  # a longer tuple no longer unpacks
    assert set(released.get("bases", ())) <= set(now.get("bases", ()))


def test_exported_names_stay_exported():
    assert set(RELEASED["names"]) <= set(surface.importable_names())


@pytest.mark.parametrize(
    ("path", "bases"),
    [
        ("errors:UnavailableError", [SetupError]),
        ("servers.sessions:NodeUnreachable", [ServerError, psycopg.OperationalError]),
        ("servers.container.shell:ContainerLost", [ServerError]),
    ],
)
def test_errors_that_users_catch(path, bases):
    module, name = path.split(":")
    error = getattr(importlib.import_module(f"pytest_walshadow.{module}"), name)
    assert set(bases) <= set(error.__mro__)


def test_command_flags():
    now = surface.command_flags()
    assert set(RELEASED["flags"]) <= set(now)
    narrowed = [f for f, old in RELEASED["flags"].items() if now[f] and set(old) - set(now[f])]
    assert narrowed == []


def test_pytest_options_fixtures_and_marker(project):
    shown = project.pytest("--help").stdout.str()
    for name in VALUE_OPTIONS + SWITCHES:
        assert f"--walshadow-{name.replace('_', '-')}" in shown
        assert f"walshadow_{name} (" in shown
    shown = project.pytest("--fixtures").stdout.str()
    assert [name for name in FIXTURES if not re.search(rf"(?m)^{name} ", shown)] == []
    marker = re.search(r"@pytest.mark.shadow\(.*", project.pytest("--markers").stdout.str())[0]
    for argument in ("settings", "config", "policy", "source", "versions", "walsender", "bridge"):
        assert f"{argument}=" in marker


def test_ids_of_the_shipped_suite(project):
    shown = project.pytest("--walshadow-conformance", "--collect-only", "-q").stdout.str()
    assert [name for name in SUITE.split() if f"conformance/test_{name}.py::" not in shown] == []
    assert set(re.findall(r"REL_\d+", shown)) == {"REL_16", "REL_17", "REL_18", "REL_19"}


@pytest.mark.parametrize("module", ["versions.provision", "versions.images"])
def test_runnable_module(project, module):
    with project.start("-m", f"pytest_walshadow.{module}", "--help") as process:
        assert "usage:" in process.communicate(timeout=60)[0]


@pytest.mark.parametrize("module", ["scoreboard", "patroni", "pgtoolkit", "testgres"])
def test_adapter_module(module):
    assert importlib.util.find_spec(f"pytest_walshadow.conformance.adapters.{module}")


def test_packaging():
    (plugin,) = entry_points(group="pytest11", name="walshadow")
    (script,) = entry_points(group="console_scripts", name="walshadow-conf")
    assert (plugin.value, script.value) == ("pytest_walshadow.plugin", "pytest_walshadow.cli:main")
    assert {"charts", "dev"} <= set(metadata("pytest-walshadow").get_all("Provides-Extra"))
    assert "id: walshadow-conf" in (REPO / ".pre-commit-hooks.yaml").read_text()
    assert [path for path in PATHS if not (REPO / path).exists()] == []


def test_variables_and_problem_codes_keep_their_names():
    """What each one does is tested with its feature; this catches a rename of both together."""
    files = [*REPO.glob("pytest_walshadow/**/*.py"), *REPO.glob("versions/*.py")]
    source = "".join(file.read_text(encoding="utf-8") for file in files)
    assert [name for name in VARIABLES.split() if f'"WALSHADOW_{name}"' not in source] == []
    assert {"BINDIR", "IMAGE"} <= set(re.findall(r"WALSHADOW_PG\{\w*\}_(\w+)", source))
    assert [code for code in CODES.split() if f'"{code}"' not in source] == []


def test_symptoms():
    assert set(SYMPTOMS.split()) <= {symptom.key for symptom in Symptom}
