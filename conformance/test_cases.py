"""The recorded cases: the model gives the recorded answers, and so does each server."""

from collections.abc import Iterator, Mapping
from functools import cache
from weakref import WeakKeyDictionary

import pytest

from pytest_walshadow import guc
from pytest_walshadow.cases import SHIPPED, Case, Recorded, load_cases
from pytest_walshadow.conform.agreement import assert_none, compare, model_of
from pytest_walshadow.majors import MAJORS, label
from pytest_walshadow.servers.oracle import Answer, Oracle

_MAX_UNDECIDED = 0.10
_TOPICS = sorted(path.stem for path in SHIPPED.glob("*.json"))
_SHARED_STARTS = WeakKeyDictionary[Oracle, Mapping[tuple[str, str], tuple[str, str]]]()

each_topic = pytest.mark.parametrize("topic", _TOPICS)
each_major = pytest.mark.parametrize("major", MAJORS, ids=label)


@cache
def _cases(topic: str) -> list[Case]:
    return load_cases(SHIPPED / f"{topic}.json")


@cache
def _results(topic: str, major: int) -> list[tuple[Case, guc.Result]]:
    cases = _cases(topic)
    return [(case, guc.evaluate(case.conf, files=case.files, version=major)) for case in cases]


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
        for case, result in _results(topic, major)
        for fault in _model_faults(case, result, case.answers[major])
    )


@each_major
def test_model_decides_most_cases(major: int) -> None:
    results = [each for topic in _TOPICS for each in _results(topic, major)]
    undecided = [case.id for case, result in results if _is_undecided(case, result)]
    assert len(undecided) < _MAX_UNDECIDED * len(results), undecided


def _lone_line(case: Case, major: int) -> tuple[str, str] | None:
    """The case's name and value, if it is one valid assignment whose value is recorded."""
    recorded = case.answers[major]
    if recorded.ok and case.name and recorded.entries and len(recorded.entries) == 1:
        return recorded.entries[0] if recorded.entries[0][0] == case.name else None
    return None


def _shared_starts(oracle: Oracle) -> Mapping[tuple[str, str], tuple[str, str]]:
    if oracle not in _SHARED_STARTS:
        lines = (_lone_line(case, oracle.version) for topic in _TOPICS for case in _cases(topic))
        _SHARED_STARTS[oracle] = oracle.start_together(filter(None, lines))
    return _SHARED_STARTS[oracle]


def _is_confirmed_by_a_shared_start(case: Case, oracle: Oracle) -> bool:
    line, recorded = _lone_line(case, oracle.version), case.answers[oracle.version]
    if line is None or oracle.is_quick(line[0]):
        return False
    read = [entry[:2] for entry in oracle.read(case.conf, files=case.files).entries]
    return read == [line] and _shared_starts(oracle).get(line) == (recorded.setting, recorded.show)


def _is_expected_to_differ(case: Case, answer: Answer, oracle: Oracle) -> bool:
    """Whether the model gives another answer than the record, once it is fitted to this server."""
    model = model_of(oracle)
    result = model.evaluate(case.conf, case.files)
    return not model.knows(answer.entries) or any(
        _model_faults(case, result, case.answers[oracle.version])
    )


def _server_faults(case: Case, oracle: Oracle) -> Iterator[str]:
    """Where the record does not bind this server, the model must match the server instead."""
    if not case.depends:
        if _is_confirmed_by_a_shared_start(case, oracle):
            return
        answer = oracle.evaluate(case.conf, files=case.files)
        live, recorded = Recorded.of(answer, case.name), case.answers[oracle.version]
        if live._replace(error=None) == recorded._replace(error=None):
            return
        if not _is_expected_to_differ(case, answer, oracle):
            yield f"recorded {recorded!a}, but PostgreSQL {oracle.release} gives {live!a}"
            return
    yield from compare(oracle, case.conf, case.files, names=[case.name] if case.name else None)


@each_topic
def test_server_gives_the_recorded_answers(guc_oracle: Oracle, topic: str) -> None:
    assert_none(
        f"{case.id} {case.conf[:200]!a}: {fault}"
        for case in _cases(topic)
        for fault in _server_faults(case, guc_oracle)
    )
