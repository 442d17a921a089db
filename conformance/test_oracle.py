"""The oracle's quick paths against a real start."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_walshadow import guc, strategies
from pytest_walshadow.conform.agreement import model_of
from pytest_walshadow.conformance.sizes import asks_a_server
from pytest_walshadow.servers.oracle import Answer, Oracle


def _observed(answer: Answer) -> object:
    names = [entry.name for entry in answer.entries]
    return answer.ok, {name: (answer.setting(name), answer.show(name)) for name in names}


def _assert_paths_agree(oracle: Oracle, text: str, files: dict[str, str] | None = None) -> None:
    quick = oracle.evaluate(text, files=files)
    assert _observed(quick) == _observed(oracle.evaluate(text, files=files, start=True))


@asks_a_server(0.04)
@given(data=st.data())
def test_quick_paths_agree_with_a_start_on_values(guc_oracle: Oracle, data: st.DataObject) -> None:
    valid = strategies.assignments(version=guc_oracle.version, allow_invalid=False)
    pairs = data.draw(st.lists(valid, max_size=6))
    pairs.append(data.draw(strategies.assignments(version=guc_oracle.version)))
    _assert_paths_agree(guc_oracle, "".join(f"{n} = {guc.quote(value)}\n" for n, value in pairs))


@asks_a_server(0.04)
@given(data=st.data())
def test_quick_paths_agree_with_a_start_on_trees(guc_oracle: Oracle, data: st.DataObject) -> None:
    files = dict(data.draw(strategies.include_trees(version=guc_oracle.version)))
    _assert_paths_agree(guc_oracle, files.pop("postgresql.conf"), files)


@pytest.mark.parametrize(
    "text",
    [
        pytest.param("a b c\n" * 101, id="too-many-errors"),
        pytest.param("a b c\nwork_mem = 8MB\n[x] y", id="errors-up-to-the-end"),
        pytest.param("wal_consistency_checking = 'heap, nonesuch'\n", id="unknown-resource"),
        pytest.param(
            "data_directory = a\ndata_directory = b\nwork_mem = junk\n", id="data-directory"
        ),
    ],
)
def test_refusals_that_a_start_reaches_in_its_own_way(guc_oracle: Oracle, text: str) -> None:
    """A session stops at a file's first syntax error, and has no first pass and no late check."""
    quick, started = guc_oracle.evaluate(text), guc_oracle.evaluate(text, start=True)
    result = model_of(guc_oracle).evaluate(text)
    assert (quick.ok, started.ok, result.ok) == (False, False, False)
    assert len(result.errors) == len(started.errors)
