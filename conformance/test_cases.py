"""The fixed cases: the model gives the recorded answers, and so does each server."""

from collections.abc import Iterator
from functools import cache

import pytest

from pytest_walshadow import guc
from pytest_walshadow.cases import SHIPPED, Case, Recorded, load_cases
from pytest_walshadow.conform.agreement import assert_none, compare, is_for_another_release
from pytest_walshadow.majors import MAJORS, label
from pytest_walshadow.oracle import Oracle

_MOST_UNDECIDED = 0.10

each_topic = pytest.mark.parametrize("topic", sorted(path.stem for path in SHIPPED.glob("*.json")))
each_major = pytest.mark.parametrize("major", MAJORS, ids=label)


@cache
def _cases(topic: str) -> list[Case]:
    return load_cases(SHIPPED / f"{topic}.json")


def _model_faults(case: Case, result: guc.Result, recorded: Recorded) -> Iterator[str]:
    if result.ok != recorded.ok and not (result.ok and result.undecided):
        yield f"the model says {result}, the server {recorded.error or 'started'}"
    entries = tuple((entry.name, entry.value) for entry in result.entries)
    if recorded.entries is not None and entries != recorded.entries:
        yield f"the model reads {entries!a}, the server {recorded.entries!a}"
    if case.name and recorded.ok and result.show(case.name) is not None:
        values = (result.setting(case.name), result.show(case.name))
        if values != (recorded.setting, recorded.show):
            yield f"the model gives {values!a}, the server {recorded[1:3]!a}"


def _is_undecided(case: Case, result: guc.Result) -> bool:
    lacks_value = case.name and case.answers[result.version].show and not result.show(case.name)
    return bool(result.ok and (result.undecided or lacks_value))


@each_major
@each_topic
def test_model_gives_the_recorded_answers(topic: str, major: int) -> None:
    assert_none(
        f"{case.id} {case.conf[:200]!a}: {fault}"
        for case in _cases(topic)
        for fault in _model_faults(
            case, guc.evaluate(case.conf, files=case.files, version=major), case.answers[major]
        )
    )


@each_major
def test_model_decides_most_cases(major: int) -> None:
    cases = load_cases()
    undecided = [
        case.id
        for case in cases
        if _is_undecided(case, guc.evaluate(case.conf, files=case.files, version=major))
    ]
    assert len(undecided) < _MOST_UNDECIDED * len(cases), undecided


def _server_faults(case: Case, oracle: Oracle) -> Iterator[str]:
    """Where the build or host has a say, no record binds: the model must match this server."""
    if case.depends:
        yield from compare(oracle, case.conf, case.files, names=[case.name] if case.name else None)
        return
    answer = oracle.evaluate(case.conf, files=case.files)
    live, recorded = Recorded.of(answer, case.name), case.answers[oracle.version]
    differs = live._replace(error=None) != recorded._replace(error=None)
    if differs and not is_for_another_release(oracle, answer):
        yield f"recorded {recorded!a}, but PostgreSQL {oracle.release} gives {live!a}"


@each_topic
def test_server_gives_the_recorded_answers(guc_oracle: Oracle, topic: str) -> None:
    assert_none(
        f"{case.id} {case.conf[:200]!a}: {fault}"
        for case in _cases(topic)
        for fault in _server_faults(case, guc_oracle)
    )
