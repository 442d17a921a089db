"""What a release wrote opens whole, and today's reports have every key that its reports had.

The files under each release's name were written by it, and are never written again. Paths of the
recording machine are replaced, and a cache entry's inventory is cut down to one file.
"""

import json
import re
import shlex
import shutil
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

import pytest

from pytest_walshadow import Layout, load_settings
from pytest_walshadow.cases import load_cases, save_cases
from pytest_walshadow.settings import write_shadow_files
from tests.support import IS_THOROUGH, REPO, sampled

HERE = REPO / "tests/released"
RELEASES = [HERE / "0.1.0", HERE / "0.2.0"]
SUBJECTS = shlex.join([sys.executable, str(HERE / "subjects.py")])
WRITER = shlex.quote(f"{SUBJECTS} write:forgets-backslash")
OFFLINE_REPORTS = {
    "check": "check postgresql.conf",
    "render": "render --pg 18 --memory-limit 16GB ch-config.toml",
    "explain": "explain shared_buffers=4096",
    "diff": "diff 16 17",
    "diff-files": "diff old.conf new.conf --pg 18",
    "diff-upgrade": "diff 16 17 postgresql.conf",
    "show": "show old.conf --pg 18",
    "set": "set old.conf work_mem=16MB --pg 18",
}
SERVER_REPORTS = {
    "install": "install --list --pg 18",
    "fuzz": "fuzz --pg 18 --inputs 1 --seed 1 --jobs 1",
    "fuzz-replay": f"fuzz --pg 18 --replay {shlex.quote(str(HERE / '0.2.0/cases.json'))}",
    "conform": f"conform --pg 18 --subject {WRITER}",
    "bench": "bench startup --pg 18 --rounds 1 --shared-buffers 16MB --connections 4",
}
# The keys of these objects are data.
MAPPINGS = {"kinds"}

each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def on_18(test):
    return pytest.mark.shadow(versions=[18])(pytest.mark.usefixtures("guc_oracle")(test))


def load(path):
    return json.loads(path.read_bytes())


def stored(pattern):
    """The files of this name, from each release that has one."""
    paths = sorted(HERE.glob(f"0.*/{pattern}"))
    assert paths
    return paths


def key_paths(value, path=""):
    if isinstance(value, list):
        return {found for item in value for found in key_paths(item, f"{path}[]")}
    if not isinstance(value, dict):
        return {path}
    is_data = path.rpartition(".")[2] in MAPPINGS
    paths = (key_paths(item, f"{path}.{'*' if is_data else key}") for key, item in value.items())
    return {path}.union(*paths)


def report(project, command):
    shutil.copytree(HERE / "inputs", project.path, dirs_exist_ok=True)
    output = project.command(*shlex.split(command), "--format", "json").stdout.str()
    return json.JSONDecoder().raw_decode(output, f"\n{output}".index("\n{"))[0]


@pytest.mark.parametrize("name", OFFLINE_REPORTS)
def test_json_report(project, name):
    now = report(project, OFFLINE_REPORTS[name])
    assert now["format"] == 1
    for path in stored(f"reports/{name}.json"):
        assert key_paths(load(path)) - key_paths(now) == set()


@on_18
@pytest.mark.parametrize("name", SERVER_REPORTS)
def test_json_report_that_needs_a_server(project, name):
    now = report(project, SERVER_REPORTS[name])
    assert now["format"] == 1
    for path in stored(f"reports/{name}.json"):
        assert key_paths(load(path)) - key_paths(now) == set()


def test_sarif(project):
    shutil.copytree(HERE / "inputs", project.path, dirs_exist_ok=True)
    now = json.loads(project.command("check", "--format=sarif", "postgresql.conf").stdout.str())
    assert key_paths(load(HERE / "0.2.0/reports/check.sarif")) - key_paths(now) == set()


@each_release
def test_github_annotations(project, release):
    shutil.copytree(HERE / "inputs", project.path, dirs_exist_ok=True)
    now = project.command("check", "--format", "github", "postgresql.conf").stdout.str()
    for line in (release / "reports/check.github.txt").read_text().splitlines():
        if line.startswith(("::error", "::warning")):
            assert line.partition(",title=")[0] in now


@on_18
def test_junit_report(project):
    project.command(*shlex.split(SERVER_REPORTS["conform"]), "--format=junit", "--output=now.xml")

    def shape(path):
        return {(node.tag, key) for node in ElementTree.parse(path).iter() for key in node.attrib}

    for path in stored("reports/conform.xml"):
        assert shape(path) <= shape(project.path / "now.xml")


@on_18
def test_replay_words(project):
    findings = (each for path in stored("reports/conform.json") for each in load(path)["findings"])
    for word in sorted({shlex.split(finding["replay"])[-1] for finding in findings}):
        done = project.command(*shlex.split(SERVER_REPORTS["conform"]), "--replay", word)
        assert done.ret == 1
        assert re.search("write/(changed|no-start)/", done.stdout.str())


def judge(project, path, *args, mistakes=""):
    subject = f"{SUBJECTS} {path.stem.replace('.', ':')}{mistakes}"
    return project.command("conform", "--pg=18", "--subject", subject, *args)


@on_18
@pytest.mark.parametrize(
    "path", sampled(stored("baselines/*")), ids=lambda p: f"{p.parts[-3]}-{p.stem}"
)
def test_baseline_matches_its_findings_and_keeps_its_reasons(project, path):
    if path.stem == "passthrough" and not IS_THOROUGH:
        pytest.skip("a second materializer runs only with WALSHADOW_THOROUGH=1")
    known = Path(shutil.copy(path, project.path))
    before = {entry["id"]: entry for entry in load(path)["findings"]}
    done = judge(project, path, "--baseline", known, "--format=json", "--output=report.json")
    findings = load(project.path / "report.json")["findings"]
    assert set(before) <= {finding["id"] for finding in findings if finding["status"] == "known"}
    assert done.ret == 0 or load(path)["format"] == 1  # format 1 met fewer inputs

    assert judge(project, path, "--write-baseline", known).ret == 0
    after = {entry["id"]: entry for entry in load(known)["findings"]}
    for name, entry in before.items():
        assert (after[name]["reason"], after[name]["majors"]) == (entry["reason"], entry["majors"])
        assert set(entry.get("regressions", ())) <= set(after[name]["regressions"])


@on_18
def test_baseline_still_fails_on_a_further_mistake(project):
    path = HERE / "0.2.0/baselines/read.refuses-hash.json"
    assert judge(project, path, "--baseline", path, mistakes="+refuses-empty").ret == 1


@each_release
def test_saved_cases(tmp_path, release):
    save_cases(tmp_path / "again.json", load_cases(release / "cases.json"))
    assert load(tmp_path / "again.json")["cases"] == load(release / "cases.json")["cases"]


@each_release
def test_case_ids(release):
    assert set((release / "case-ids.txt").read_text().split()) <= {c.id for c in load_cases()}


def test_layout_table_and_materialized_files(tmp_path):
    layout = Layout.from_json(load(HERE / "inputs/layout.json"))
    assert layout.to_json() == load(HERE / "inputs/layout.json")
    settings = load_settings(HERE / "inputs/ch-config.toml", version=18, memory_limit=16 << 30)
    write_shadow_files(tmp_path, settings, layout)

    def files(directory):
        return {path.name: path.read_bytes() for path in directory.iterdir()}

    assert files(tmp_path) == files(HERE / "0.1.0/data")  # 0.2.0 wrote the same


@on_18
@each_release
def test_server_cache(project, release):
    (server,) = report(project, SERVER_REPORTS["install"])["servers"]
    if server["state"] != "ready":
        pytest.skip("needs a local PostgreSQL 18 to put in the cache")
    shutil.copytree(release / "cache", project.tmp / "cache")
    (project.tmp / "cache/v1/server-REL_18/bin").symlink_to(server["bindir"])
    env = {"WALSHADOW_CACHE_DIR": str(project.tmp / "cache")}
    listed = project.command("install", "--list", "--pg=18", "--format=json", env=env)
    (found,) = json.loads(listed.stdout.str())["servers"]
    assert (found["state"], Path(found["bindir"]).parent.name) == ("ready", "server-REL_18")
    project.write("test_it.py", "def test(shadow_source): assert shadow_source.sql('select 1')")
    done = project.pytest("--walshadow-pg=18", "--walshadow-no-download", env=env)
    done.assert_outcomes(passed=1)


@on_18
def test_run_directories_are_swept_except_what_is_kept(project):
    work = Path(tempfile.mkdtemp(prefix="walshadow-run-", dir=project.tmp), "work")
    for name in ("source-18-1/KEPT", "shadow-18-2/server.log", "../pids/4194000"):
        (work / name).parent.mkdir(parents=True, exist_ok=True)
        (work / name).touch()
    project.write("test_it.py", "def test(shadow_source): assert shadow_source.sql('select 1')")
    project.pytest("--walshadow-pg=18").assert_outcomes(passed=1)
    assert [path.name for path in work.iterdir()] == ["source-18-1"]
