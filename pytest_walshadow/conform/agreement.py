"""Asking the model and a server the same question."""

from collections.abc import Iterable, Mapping

from pytest_walshadow import guc
from pytest_walshadow.oracle import Answer, Oracle, disagreements


def is_for_another_release(oracle: Oracle, answer: Answer) -> bool:
    """Whether the server lacks a setting that a later minor release added to the catalog."""
    catalog = guc.catalog(oracle.version)
    return oracle.release != catalog.release and any(
        problem.code == "unknown-setting" and catalog.find(problem.name or "")
        for problem in answer.problems
    )


def compare(
    oracle: Oracle,
    text: str,
    files: Mapping[str, str] | None = None,
    *,
    names: Iterable[str] | None = None,
    start: bool = False,
) -> list[str]:
    """Where the model, told this build's traits, is wrong about a configuration."""
    answer = oracle.evaluate(text, files=files, start=start)
    if is_for_another_release(oracle, answer):
        return []
    result = guc.evaluate(text, files=files or {}, version=oracle.version, traits=oracle.traits)
    return disagreements(result, answer, names)


def assert_none(found: Iterable[str]) -> None:
    """Fail with a line for each finding, since one fault often has many."""
    __tracebackhide__ = True
    if lines := list(found):
        raise AssertionError("\n".join(lines))
