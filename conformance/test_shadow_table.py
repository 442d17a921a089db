"""A [shadow] table is accepted exactly when it is valid, and each setting is written exactly once.

Hypothesis asks, `conf_subject` answers, and a real server (`guc_oracle`) is the judge. The subject
is the built-in materializer, or yours: `pytest --walshadow-subject=COMMAND`. Copy this file to
start properties of your own.
"""

from collections import Counter

import pytest
from hypothesis import HealthCheck, Phase, assume, event, given, settings
from hypothesis import strategies as st

from pytest_walshadow import Layout, Oracle, strategies
from pytest_walshadow.conformance.expectations import PLAIN_LAYOUT, Expectations, Table
from pytest_walshadow.subjects import Refused, Subject, Unsupported

# A server may be slow to answer, and a narrow tool leaves many examples unsupported.
asks_a_server = settings(
    deadline=None,
    suppress_health_check=list(HealthCheck),
    phases=set(settings().phases) - {Phase.explain},  # it traces this process, not the subject
)


@pytest.fixture(scope="session")
def expected(conf_subject: Subject, guc_oracle: Oracle) -> Expectations:
    """The server's verdict on a table, under the `rules` that the subject declares."""
    if "materialize" not in conf_subject.roles:
        pytest.skip(f"{conf_subject.name} does not declare the role materialize")
    return Expectations(conf_subject, guc_oracle)


def ask(expected: Expectations, table: Table, layout: Layout) -> str | Refused | Unsupported:
    try:
        return expected.subject.materialize(table, layout, version=expected.version)
    except (Refused, Unsupported) as why:
        return why


def judge(
    expected: Expectations, tables: list[Table], layout: Layout = PLAIN_LAYOUT
) -> list[list[str]]:
    """Hold the subject to the server. For each conf that it wrote, the setting on each line."""
    confs, verdicts = [], 0
    for table in tables:
        match ask(expected, table, layout):
            case Unsupported() as why:
                assert expected.still_answers(), f"it has stopped answering: {why}"
                continue
            case Refused() as why:
                event("refused")
                is_fair = expected.may_refuse(table, layout)
                assert is_fair, f"it refuses {table!a}, which is valid: {why}"
            case conf:
                event("accepted")
                reason = expected.why_invalid(table, layout)
                assert not reason, f"it accepts {table!a}, but {reason}"
                confs.append(read_back(expected, table, conf))
        verdicts += 1
    assume(verdicts)  # Hypothesis fails a test that is left with no example
    return confs


def read_back(expected: Expectations, table: Table, conf: str) -> list[str]:
    """The server reads each entry of the table on one line, and as it was meant."""
    reading = expected.oracle.read(conf)
    assert reading.ok, f"PostgreSQL cannot read its conf for {table!a}: {reading.problems[0]}"
    lines = [(expected.key(entry.name), entry.value) for entry in reading.entries]
    for setting, meant in expected.meant(table).items():
        found = [text for name, text in lines if name == setting]
        is_meant = len(found) == 1 and expected.means(setting, found[0], meant)
        assert is_meant, f"given {table!a}, PostgreSQL reads {setting} as {found!a}"
    return [name for name, _ in lines]


@asks_a_server
@given(data=st.data())
def test_setting_names(expected: Expectations, data: st.DataObject) -> None:
    """Known, custom, old, owned, unknown and malformed names, in any case."""
    any_name = strategies.setting_names(version=expected.version) | expected.own_names
    names = data.draw(expected.several(any_name))
    judge(expected, [{name: expected.plain_value(name)} for name in names])


@asks_a_server
@given(data=st.data())
def test_quoted_values(expected: Expectations, data: st.DataObject) -> None:
    """Text with ' and \\, line breaks, a NUL, blanks at its edges, or the look of another line."""
    name = data.draw(expected.text_settings)
    texts = data.draw(expected.several(strategies.text_values(allow_nul=True)))
    judge(expected, [{name: text} for text in texts])


@asks_a_server
@given(data=st.data())
def test_unit_spellings(expected: Expectations, data: st.DataObject) -> None:
    """`1.5GB`, `0x10 kB`, `4gb` and each limit, on the settings that the subject validates."""
    name = data.draw(expected.checked_settings)
    spellings = strategies.setting_values(name, version=expected.version)
    values = data.draw(expected.every_spelling(name) | expected.several(spellings))
    judge(expected, [{name: value} for value in values])


@asks_a_server
@given(table=strategies.shadow_tables(), layout=st.just(PLAIN_LAYOUT) | strategies.layouts())
def test_each_setting_is_written_exactly_once(
    expected: Expectations, table: Table, layout: Layout
) -> None:
    """Whether it is a default, an entry of the table, or follows from the layout."""
    claimed = {name: value for name, value in table.items() if expected.answers_for(name)}
    for written in judge(expected, [claimed], layout):
        assert Counter(written) == dict.fromkeys([*written, *expected.required(layout)], 1)
