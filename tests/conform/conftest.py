import shlex
import sys
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from pytest_walshadow import SettingsError
from pytest_walshadow.conform import search
from pytest_walshadow.conform.baseline import Baseline
from pytest_walshadow.conform.report import ConformanceReport
from pytest_walshadow.guc import ConfError
from pytest_walshadow.servers.oracle import Oracle
from pytest_walshadow.subjects import Refused
from pytest_walshadow.subjects.subject import Subject
from tests.released import subjects
from tests.support import IS_THOROUGH


@pytest.fixture(scope="session")
def oracle(one_postgres):
    with closing(Oracle(one_postgres)) as oracle:
        yield oracle


@pytest.fixture(scope="session")
def examine(oracle):
    """By default without drawn inputs, which shows that no verdict rests on luck."""

    def examine(tool, role, parts=".*", *, seed=0, scale=0, baseline=None, **options):
        subject = tool if isinstance(tool, Subject) else Subject.in_process(tool)
        options = search.SearchOptions(
            seed, scale, **{"fixed_cases": False, "parts": parts, **options}
        )
        with closing(subject):
            return search.examine(subject, oracle, role, options, baseline)

    return examine


def quick(parts):
    """Some parts of the sweep; or all, in a thorough run."""
    return ".*" if IS_THOROUGH else parts


def ids(run):
    return {failure.id for failure in run.failures}


def report(*runs, baseline=None, name="tool"):
    servers = {run.major: f"{run.major}.1" for run in runs}
    return ConformanceReport(name, name, 0, servers, runs, baseline or Baseline())


def released(spec):
    """A subject of tests/released/subjects.py, without a process of its own."""
    role, _, mistakes = spec.partition(":")

    def answer(**request):
        try:
            return getattr(subjects, role)(request, mistakes.split("+")).get("conf")
        except (subjects.Refused, ConfError, SettingsError) as why:
            raise Refused(str(why)) from None

    if role == "edit":
        return SimpleNamespace(edit=lambda path, **request: answer(path=path, **request))
    return SimpleNamespace(
        materialize=lambda shadow, layout, version: answer(
            shadow=shadow, layout=layout, version=version
        )
    )


def scripted(*rules):
    """The command that runs scripted.py."""
    return shlex.join([sys.executable, "-S", str(Path(__file__).with_name("scripted.py")), *rules])
