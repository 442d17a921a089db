"""A major's data is rebuilt from nothing, in a copy of the project, by the documented command."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

from pytest_walshadow.cases import load_cases, save_cases
from pytest_walshadow.errors import UnavailableError
from pytest_walshadow.guc.catalogs import as_of_minor, minor_of
from pytest_walshadow.runtime.installs import find_install
from pytest_walshadow.versions.record_catalogs import differences
from tests.guc.support import thorough
from tests.support import REPO


@pytest.fixture
def copy(reachable_dir):
    for name in ("pytest_walshadow", "versions", "conformance"):
        ignored = shutil.ignore_patterns("__pycache__", "target", "node_modules")
        shutil.copytree(REPO / name, reachable_dir / name, symlinks=True, ignore=ignored)
    return reachable_dir


def add_major(copy, *args):
    command = [sys.executable, "-m", "versions.add_major", *map(str, args)]
    environment = {**os.environ, "PYTHONPATH": str(copy)}
    return subprocess.run(
        command, cwd=copy, env=environment, capture_output=True, text=True, timeout=3000
    )


@thorough
def test_a_major_is_rebuilt_from_nothing(copy, one_postgres):
    major = one_postgres.major
    try:
        bindir = find_install(major, download=False).bindir
    except UnavailableError as error:
        pytest.skip(str(error))
    shutil.rmtree(copy / f"versions/REL_{major}")
    for path in (copy / "conformance/cases").glob("*.json"):
        save_cases(path, [replace(case, answers={}) for case in load_cases(path)[::10]])

    done = add_major(copy, major, "--bindir", bindir)
    assert done.returncode == 0, done.stderr

    def both(name):
        return [json.loads((root / name).read_bytes()) for root in (REPO, copy)]

    shipped, rebuilt = both(f"versions/REL_{major}/catalog.json")
    assert list(differences(as_of_minor(shipped, minor_of(rebuilt["release"])), rebuilt)) == []
    shipped, rebuilt = both(f"versions/REL_{major}/contrib.json")
    assert shipped["extensions"].items() <= rebuilt["extensions"].items()
    answers = {case.id: case.answers[major][:3] for case in load_cases()}
    for case in load_cases(copy / "conformance/cases"):
        assert case.depends or case.answers[major][:3] == answers[case.id]


def test_a_failure_leaves_no_half_added_major(copy):
    done = add_major(copy, 99, "--bindir", copy / "nowhere")
    assert done.returncode == 1
    assert "no program named postgres" in done.stderr
    assert not (copy / "versions/REL_99").exists()
