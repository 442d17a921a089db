import os
import shlex
import shutil
import subprocess

import pytest

from pytest_walshadow.conformance.adapters import scoreboard
from pytest_walshadow.subjects.subject import Subject
from tests.conform.conftest import ids
from tests.support import IS_THOROUGH, REPO

ADAPTERS = REPO / "conformance" / "adapters"


@pytest.fixture(autouse=True)
def _umask_restored():
    """Importing Patroni changes it."""
    os.umask(usual := os.umask(0))
    yield
    os.umask(usual)


@pytest.mark.parametrize("tool", scoreboard.TOOLS)
def test_generated_inputs_find_every_known_disagreement(tool, oracle):
    if tool != "testgres" and not IS_THOROUGH:
        pytest.skip("only one tool without WALSHADOW_THOROUGH=1")
    if reason := scoreboard.why_missing(tool):
        pytest.skip(reason)
    if oracle.version != scoreboard.SCORED_MAJOR:
        pytest.skip(f"the disagreements were listed for PostgreSQL {scoreboard.SCORED_MAJOR}")
    _, runs = scoreboard.judge(tool, oracle)
    assert all(run.is_conclusive and run.failures for run in runs)
    known = [each for each in scoreboard.known_disagreements(tool) if each.major == oracle.version]
    assert [each.about for each in known if not each.is_found(runs)] == []


def assert_passes(examine, *command):
    outcome = examine(Subject.start(shlex.join(map(str, command))), "write", scale=1)
    assert ids(outcome) == set()
    assert outcome.is_conclusive


@pytest.mark.skipif(not shutil.which("node"), reason="node is not installed")
def test_the_javascript_adapter_passes(examine):
    assert_passes(examine, "node", ADAPTERS / "writer.mjs")


@pytest.mark.skipif(not shutil.which("cargo"), reason="cargo is not installed")
def test_the_rust_adapter_passes(examine, tmp_path):
    crate = shutil.copytree(ADAPTERS / "rust", tmp_path / "rust")

    def cargo(*args):
        return subprocess.run(
            ["cargo", *args], cwd=crate, capture_output=True, text=True, timeout=300
        )

    if cargo("fetch", "--offline").returncode and (fetch := cargo("fetch")).returncode:
        pytest.skip(f"cargo cannot fetch serde_json: {fetch.stderr[-200:]}")
    build = cargo("build", "--offline", "--target-dir", "target")
    assert build.returncode == 0, build.stderr
    assert_passes(examine, crate / "target" / "debug" / "conf-subject")
