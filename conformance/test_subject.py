"""Each role that the subject declares, judged by each major. By default, the built-in one."""

from typing import cast

import hypothesis
import pytest

from pytest_walshadow.conform.formats import as_text
from pytest_walshadow.conform.report import ConformanceReport, coverage
from pytest_walshadow.conform.search import SearchOptions, examine
from pytest_walshadow.harness import options, suite
from pytest_walshadow.servers.oracle import Oracle

_DEFAULT_EXAMPLES = 100
_SHOWN = pytest.StashKey[set[str]]()
# The parts of each role's sweep that depend on a major's settings.
_FOR_EVERY_MAJOR = {
    "write": "settings: .*|everyday",
    "read": "shapes",
    "check": "settings: .*|other majors|names",
    "edit": "names|several",
    "materialize": "settings: .*|values: .*|owned|shapes|overrides|standby",
}


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    config = metafunc.config
    metafunc.parametrize("role", suite.baseline(config).roles_for(suite.subject(config).roles))


def _majors(session: pytest.Session) -> set[int]:
    """Those whose tests of the subject are run."""
    calls = [
        item.callspec
        for item in session.items
        if isinstance(item, pytest.Function) and item.function is test_subject
    ]
    return {cast(int, call.params["shadow_version"]) for call in calls}


def test_subject(request: pytest.FixtureRequest, guc_oracle: Oracle, role: str) -> None:
    pytestconfig = request.config
    subject, baseline = suite.subject(pytestconfig), suite.baseline(pytestconfig)
    seed = int(pytestconfig.getoption("hypothesis_seed", None) or 0)
    spec = pytestconfig.stash[options.KEY].subject
    scale = hypothesis.settings().max_examples / _DEFAULT_EXAMPLES
    # test_cases.py holds the built-in implementation to the recorded cases. Its grammar is the
    # same code for every major, and test_model.py holds that to each, so one gets the whole sweep.
    majors = sorted(_majors(request.session))
    is_whole = spec is not None or guc_oracle.version == majors[-1]
    parts = ".*" if is_whole else _FOR_EVERY_MAJOR[role]
    chosen = SearchOptions(seed, scale, spec is not None, parts, majors)
    run = examine(subject, guc_oracle, role, chosen, baseline)
    servers = {guc_oracle.version: guc_oracle.release}
    report = ConformanceReport(subject.name, spec, seed, servers, [run], baseline)
    if not report.passed:
        verdict = f"{report.verdict()}\n"  # first, for the short summary
        shown = pytestconfig.stash.setdefault(_SHOWN, set())
        text = as_text(report, shown).removesuffix(verdict)
        shown.update(finding.id for finding in report.new)
        pytest.fail(verdict + text, pytrace=False)
    if not run.is_conclusive:
        pytest.skip(coverage(run))
    print(as_text(report))
