"""What a release wrote opens whole, and today's reports have every key that its reports had.

The files under 0.1.0/ were written by that release. They are never written again.
"""

import json
import shlex
import shutil
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from pytest_walshadow import Layout, load_settings
from pytest_walshadow.cases import load_cases, save_cases
from pytest_walshadow.errors import UnavailableError
from pytest_walshadow.settings import write_shadow_files
from tests.support import REPO

STORED = REPO / "tests/released/0.1.0"
SUBJECTS = shlex.join([sys.executable, str(STORED.parent / "subjects.py")])
WRITER = shlex.quote(f"{SUBJECTS} write:forgets-backslash")
OFFLINE_REPORTS = {
    "check": "check postgresql.conf",
    "render": "render --pg 18 --memory-limit 16GB ch-config.toml",
    "explain": "explain shared_buffers=4096",
    "diff": "diff 16 17",
}
SERVER_REPORTS = {
    "install": "install --list --pg 18",
    "fuzz": "fuzz --pg 18 --inputs 1 --seed 1 --jobs 1",
    "fuzz-replay": f"fuzz --pg 18 --replay {shlex.quote(str(STORED / 'cases.json'))}",
    "conform": f"conform --pg 18 --subject {WRITER}",
    "bench": "bench startup --pg 18 --rounds 1 --shared-buffers 16MB --connections 4",
}
# The keys of these objects are data.
MAPPINGS = {"kinds"}


@pytest.fixture
def server_18(_walshadow_run):
    try:
        _walshadow_run.pool.get(18)
    except UnavailableError as error:
        pytest.skip(str(error))


on_18 = pytest.mark.usefixtures("server_18")


def stored(name):
    return json.loads((STORED / name).read_bytes())


def key_paths(value, path=""):
    if isinstance(value, list):
        return {found for item in value for found in key_paths(item, f"{path}[]")}
    if not isinstance(value, dict):
        return {path}
    is_data = path.rpartition(".")[2] in MAPPINGS
    paths = (key_paths(item, f"{path}.{'*' if is_data else key}") for key, item in value.items())
    return {path}.union(*paths)


def report(project, command):
    shutil.copytree(STORED / "inputs", project.path, dirs_exist_ok=True)
    output = project.command(*shlex.split(command), "--format", "json").stdout.str()
    return json.JSONDecoder().raw_decode(output, f"\n{output}".index("\n{"))[0]


@pytest.mark.parametrize("name", OFFLINE_REPORTS)
def test_json_report(project, name):
    now = report(project, OFFLINE_REPORTS[name])
    assert now["format"] == 1
    assert key_paths(stored(f"reports/{name}.json")) <= key_paths(now)


@on_18
@pytest.mark.parametrize("name", SERVER_REPORTS)
def test_json_report_that_needs_a_server(project, name):
    now = report(project, SERVER_REPORTS[name])
    assert now["format"] == 1
    assert key_paths(stored(f"reports/{name}.json")) <= key_paths(now)


def test_github_annotations(project):
    shutil.copytree(STORED / "inputs", project.path, dirs_exist_ok=True)
    now = project.command("check", "--format", "github", "postgresql.conf").stdout.str()
    for line in (STORED / "reports/check.github.txt").read_text().splitlines():
        if line.startswith(("::error", "::warning")):
            assert line.partition(",title=")[0] in now


@on_18
def test_junit_report(project):
    project.command(*shlex.split(SERVER_REPORTS["conform"]), "--format=junit", "--output=now.xml")

    def shape(path):
        return {(node.tag, key) for node in ElementTree.parse(path).iter() for key in node.attrib}

    assert shape(STORED / "reports/conform.xml") <= shape(project.path / "now.xml")


@on_18
def test_replay_words(project):
    for finding in stored("reports/conform.json")["findings"]:
        word = shlex.split(finding["replay"])[-1]
        done = project.command(*shlex.split(SERVER_REPORTS["conform"]), "--replay", word)
        assert done.ret == 1
        assert finding["id"] in done.stdout.str()


@on_18
@pytest.mark.parametrize("path", sorted(STORED.glob("baselines/*")), ids=lambda path: path.stem)
def test_baseline_matches_its_findings_and_keeps_its_reasons(project, path):
    known = Path(shutil.copy(path, project.path))
    call = ["conform", "--pg=18", "--subject", f"{SUBJECTS} {path.stem.replace('.', ':')}"]
    project.command(*call, "--baseline", known, "--format=json", "--output=report.json")
    findings = json.loads((project.path / "report.json").read_bytes())["findings"]
    ids = {entry["id"] for entry in json.loads(path.read_bytes())["findings"]}
    assert ids <= {finding["id"] for finding in findings if finding["status"] == "known"}

    assert project.command(*call, "--write-baseline", known).ret == 0
    reasons = {entry["id"]: entry["reason"] for entry in json.loads(known.read_bytes())["findings"]}
    assert {reasons[name] for name in ids} == {"Tracked upstream."}


def test_saved_cases(tmp_path):
    save_cases(tmp_path / "again.json", load_cases(STORED / "cases.json"))
    again = json.loads((tmp_path / "again.json").read_bytes())
    assert again["cases"] == stored("cases.json")["cases"]


def test_case_ids():
    assert set((STORED / "case-ids.txt").read_text().split()) <= {c.id for c in load_cases()}


def test_layout_table_and_materialized_files(tmp_path):
    layout = Layout.from_json(stored("inputs/layout.json"))
    assert layout.to_json() == stored("inputs/layout.json")
    settings = load_settings(STORED / "inputs/ch-config.toml", version=18, memory_limit=16 << 30)
    write_shadow_files(tmp_path, settings, layout)

    def files(directory):
        return {path.name: path.read_bytes() for path in directory.iterdir()}

    assert files(tmp_path) == files(STORED / "data")


@on_18
def test_server_cache(project):
    (server,) = report(project, SERVER_REPORTS["install"])["servers"]
    if server["state"] != "ready":
        pytest.skip("needs a local PostgreSQL 18 to put in the cache")
    entry = project.tmp / "cache/v1/server-REL_18"
    entry.mkdir(parents=True)
    (entry / "bin").symlink_to(server["bindir"])
    shutil.copy(STORED / "walshadow-install.json", entry)
    env = {"WALSHADOW_CACHE_DIR": str(project.tmp / "cache")}
    assert project.command("install", "--list", "--pg=18", env=env).ret == 0
    project.write("test_it.py", "def test(shadow_source): assert shadow_source.sql('select 1')")
    done = project.pytest("--walshadow-pg=18", "--walshadow-no-download", env=env)
    done.assert_outcomes(passed=1)


@on_18
def test_run_directories_are_swept_except_what_is_kept(project):
    work = project.tmp / "walshadow-run-old/work"
    for name in ("source-18-1/KEPT", "shadow-18-2/server.log", "../pids/4194000"):
        (work / name).parent.mkdir(parents=True, exist_ok=True)
        (work / name).touch()
    project.write("test_it.py", "def test(shadow_source): assert shadow_source.sql('select 1')")
    project.pytest("--walshadow-pg=18").assert_outcomes(passed=1)
    assert [path.name for path in work.iterdir()] == ["source-18-1"]
