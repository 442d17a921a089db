"""The oracle's quick paths against a real start."""

from hypothesis import strategies as st

from pytest_walshadow import guc, strategies
from pytest_walshadow.conform.properties import forall
from pytest_walshadow.oracle import Answer, Oracle


def _observed(answer: Answer) -> object:
    names = [entry.name for entry in answer.entries]
    return answer.ok, {name: (answer.setting(name), answer.show(name)) for name in names}


def _assert_paths_agree(oracle: Oracle, text: str, files: dict[str, str] | None = None) -> None:
    quick = oracle.evaluate(text, files=files)
    assert _observed(quick) == _observed(oracle.evaluate(text, files=files, start=True))


@forall(data=st.data(), scale=0.06)
def test_quick_paths_agree_with_a_start_on_values(guc_oracle: Oracle, data: st.DataObject) -> None:
    valid = strategies.assignments(version=guc_oracle.version, allow_invalid=False)
    pairs = data.draw(st.lists(valid, max_size=6))
    pairs.append(data.draw(strategies.assignments(version=guc_oracle.version)))
    _assert_paths_agree(guc_oracle, "".join(f"{n} = {guc.quote(value)}\n" for n, value in pairs))


@forall(data=st.data(), scale=0.06)
def test_quick_paths_agree_with_a_start_on_trees(guc_oracle: Oracle, data: st.DataObject) -> None:
    files = dict(data.draw(strategies.include_trees(version=guc_oracle.version)))
    _assert_paths_agree(guc_oracle, files.pop("postgresql.conf"), files)
