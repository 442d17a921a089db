import importlib.util
import shlex
import shutil
import subprocess

import pytest

from pytest_walshadow.conform.mistakes import gather
from pytest_walshadow.conformance.adapters import scoreboard
from pytest_walshadow.subjects.subject import Subject
from tests.conform.conftest import ids
from tests.support import REPO

ADAPTERS = REPO / "conformance" / "adapters"


@pytest.mark.parametrize("tool", scoreboard.TOOLS)
def test_generated_inputs_rediscover_known_disagreements(tool, oracle):
    if not importlib.util.find_spec(tool.lower()):
        pytest.skip(f"{tool} is not installed; it is in the dev extra")
    _, outcomes = scoreboard.judge(tool, [oracle])
    assert all(outcome.is_conclusive for outcome in outcomes)
    found = [key for finding in gather(outcomes) for key in finding.ids]
    known = scoreboard.known_disagreements(tool)
    missed = [each.about for each in known if not each.evidence(found)]
    assert len(missed) <= 0.2 * len(known), missed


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
