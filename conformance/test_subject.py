"""Each role that the subject declares, judged by each major. By default, the built-in one."""

from typing import cast

import hypothesis
import pytest

from pytest_walshadow.conform.formats import as_text
from pytest_walshadow.conform.report import ConformanceReport, coverage
from pytest_walshadow.conform.search import SearchOptions, examine
from pytest_walshadow.harness import options, suite
from pytest_walshadow.harness.run import Run
from pytest_walshadow.servers.oracle import Oracle

_DEFAULT_EXAMPLES = 100
# The parts of each role's sweep that depend on a major's settings.
_FOR_EVERY_MAJOR = {
    "write": "settings: .*|everyday",
    "read": "shapes",
    "check": "settings: .*|base units|names",
    "edit": "names|several",
    "materialize": "settings: .*|values: .*|owned|shapes|overrides|standby",
}


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    metafunc.parametrize("role", suite.subject(metafunc.config).roles)


def _newest_major(session: pytest.Session) -> int:
    """Of those whose tests of the subject are run."""
    calls = [
        item.callspec
        for item in session.items
        if isinstance(item, pytest.Function) and item.function is test_subject
    ]
    return max(cast(int, call.params["shadow_version"]) for call in calls)


def test_subject(request: pytest.FixtureRequest, guc_oracle: Oracle, role: str) -> None:
    pytestconfig = request.config
    subject, baseline = suite.subject(pytestconfig), suite.baseline(pytestconfig)
    seed = int(pytestconfig.getoption("hypothesis_seed", None) or 0)
    spec = pytestconfig.stash[options.KEY].subject
    scale = hypothesis.settings().max_examples / _DEFAULT_EXAMPLES
    # test_cases.py holds the built-in implementation to the recorded cases. Its grammar is the
    # same code for every major, and test_model.py holds that to each, so one gets the whole sweep.
    is_whole = spec is not None or guc_oracle.version == _newest_major(request.session)
    run = examine(
        subject,
        guc_oracle,
        role,
        SearchOptions(seed, scale, spec is not None, ".*" if is_whole else _FOR_EVERY_MAJOR[role]),
        baseline=baseline,
        scratch=Run.of(pytestconfig).pool.supervisor.directory,
    )
    servers = {guc_oracle.version: guc_oracle.release}
    report = ConformanceReport(subject.name, spec, seed, servers, [run], baseline)
    if not report.passed:
        verdict = f"{report.verdict()}\n"  # first, for the short summary
        pytest.fail(verdict + as_text(report).removesuffix(verdict), pytrace=False)
    if not run.is_conclusive:
        pytest.skip(coverage(run))
    print(as_text(report))
