"""Each role that the subject declares, judged by each major. By default, the built-in one."""

import hypothesis
import pytest

from pytest_walshadow.conform.engine import examine
from pytest_walshadow.conform.formats import as_text
from pytest_walshadow.conform.report import Report, coverage
from pytest_walshadow.harness import options, suite
from pytest_walshadow.harness.run import Run
from pytest_walshadow.oracle import Oracle

_DEFAULT_EXAMPLES = 100


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    metafunc.parametrize("role", suite.subject(metafunc.config).roles)


def test_subject(pytestconfig: pytest.Config, guc_oracle: Oracle, role: str) -> None:
    subject, baseline = suite.subject(pytestconfig), suite.baseline(pytestconfig)
    seed = int(pytestconfig.getoption("hypothesis_seed", None) or 0)
    outcome = examine(
        subject,
        guc_oracle,
        role,
        seed=seed,
        scale=hypothesis.settings().max_examples / _DEFAULT_EXAMPLES,
        known=baseline.examples(role),
        scratch=Run.of(pytestconfig).pool.workspace.folder,
    )
    spec = pytestconfig.stash[options.KEY].subject
    servers = {guc_oracle.version: guc_oracle.release}
    report = Report(subject.name, spec, seed, servers, [outcome], baseline)
    if not report.passed:
        verdict = f"{report.verdict()}\n"  # first, for the short summary
        pytest.fail(verdict + as_text(report).removesuffix(verdict), pytrace=False)
    if not outcome.is_conclusive:
        pytest.skip(coverage(outcome))
    print(as_text(report))
