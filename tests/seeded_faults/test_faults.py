"""The conformance suite can fail: it catches each seeded fault, whatever the seed."""

import contextlib
import importlib.util
import os
import re
import shutil
from pathlib import Path

import pytest

from pytest_walshadow.majors import label
from tests.seeded_faults.faults import FAULTS, Fault
from tests.seeded_faults.planting import plant, read_sources
from tests.support import REPO, Project, open_directory, sampled


class Copy:
    """A copy of the product that runs its own conformance suite on one major."""

    def __init__(self, directory, major):
        self.major = major
        env = {name: text for name, text in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
        self.project = Project(directory, env)
        for name in ("pytest_walshadow", "conformance", "versions"):
            ignore = shutil.ignore_patterns("__pycache__")
            shutil.copytree(REPO / name, self.project.path / name, symlinks=True, ignore=ignore)

    @contextlib.contextmanager
    def mutated(self, fault):
        sources = read_sources(self.project.path / "pytest_walshadow")
        path, text = plant(fault, sources)
        rewrite(path, text)
        try:
            yield
        finally:
            rewrite(path, sources[path])

    def run(self, *args):
        options = ("--walshadow-conformance", f"--walshadow-pg={self.major}", "--tb=short", "-v")
        this_major = f"{label(self.major)} and (not test_subject.py or materialize)"
        env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        return self.project.pytest(*options, "-k", this_major, *args, env=env)


def rewrite(path, source):
    path.write_text(source, encoding="utf-8")
    # Cached bytecode is told from stale by size and whole seconds, which two versions may share.
    for cached in Path(importlib.util.cache_from_source(path)).parent.glob(f"{path.stem}.*"):
        cached.unlink()


@pytest.fixture(scope="module")
def copy(one_postgres):
    with open_directory() as directory:
        yield Copy(directory, one_postgres.major)


def test_the_copy_passes_without_a_fault(copy):
    """The checkout's own run of the suite shows that the other tests pass too."""
    assert copy.run("conformance/test_standby.py").ret == pytest.ExitCode.OK


def test_the_catching_tests_are_part_of_the_default_run(copy):
    collected = copy.run("--collect-only", "-qq").stdout.str()
    assert [fault.test for fault in FAULTS.values() if f"{fault.test}[" not in collected] == []


@pytest.mark.parametrize("name", sampled(FAULTS))
def test_fault_is_caught(copy, name):
    fault = FAULTS[name]
    with copy.mutated(fault):
        result = copy.run("--exitfirst", f"conformance/{fault.test}")
    result.assert_outcomes(failed=1, passed=result.parseoutcomes().get("passed", 0))
    complaint = result.stdout.str().partition("= FAILURES =")[2]
    assert not re.search(r"^E +(?!AssertionError|Failed)[\w.]+Error\b", complaint, re.MULTILINE)
    assert re.search(fault.evidence, complaint)


def test_every_fault_applies_to_the_source():
    """The quick way to learn that a change to the product has removed the code of a fault."""
    sources = read_sources(REPO / "pytest_walshadow")
    for fault in FAULTS.values():
        path, text = plant(fault, sources)
        assert text != sources[path]
        compile(text, path, "exec")


def test_a_fault_follows_code_that_is_moved_renamed_and_laid_out_anew():
    fault = Fault("$n = round($n)", "$n = int($n)", "", "")
    assert (
        plant(fault, {"moved": "x  =round(\n    x\n)\ny = round(x)"})[1]
        == "x = int(x)\ny = round(x)"
    )
    with pytest.raises(LookupError, match="stands 0 times"):
        plant(fault, {"moved": "y = round(x)"})
