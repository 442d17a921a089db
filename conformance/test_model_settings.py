"""The model against the server, on every setting of the catalog."""

from collections.abc import Iterator, Mapping, Sequence

import pytest

from pytest_walshadow import guc
from pytest_walshadow.conform.agreement import assert_none, compare, model_of
from pytest_walshadow.servers.oracle import Oracle, disagreements
from pytest_walshadow.servers.oracle.guards import MUTED

_UNITS = ("B", "kB", "MB", "GB", "TB", "us", "ms", "s", "min", "h", "d")


def _edge_values(setting: guc.Setting) -> Iterator[str]:
    yield from ("", "junk", "0", "1", "-1")
    if setting.default is not None:
        yield setting.default
    if setting.type == "bool":
        yield from ("ON", "of", "o", "tRu", "n", "2")
    elif setting.type == "enum":
        yield from (*setting.spellings, *setting.needs, *map(str.upper, setting.values), "t")
    elif setting.min is not None and setting.max is not None:
        for bound in (setting.min, setting.max):
            yield from (repr(bound + step) for step in (-1, -0.5, 0, 0.5, 1))
        yield from (f"1.5{unit}" for unit in (_UNITS if setting.unit else ("kB", "s")))
    else:
        yield from ("a, B", "a b", '"', "é" * 40)


def _settings(oracle: Oracle, kind: str | None = None) -> Mapping[str, guc.Setting]:
    settings = model_of(oracle).settings
    return {name: setting for name, setting in settings.items() if kind in (None, setting.type)}


def test_the_catalog_describes_this_server(
    guc_oracle: Oracle, request: pytest.FixtureRequest
) -> None:
    """The other tests follow the server where it differs, so only this one holds the catalog."""
    differences = model_of(guc_oracle).differences
    title = f"PostgreSQL {guc_oracle.release} here differs from the recorded catalog"
    if expected := [f"  {key}: {text}" for key, text, is_expected in differences if is_expected]:
        note = "\n".join([f"{title}, and the suite follows the server:", *expected])
        request.node.add_report_section("call", "walshadow note", note)
    assert_none(
        f"{title}, and neither its build nor its minor explains it: {key}: {text}"
        for key, text, is_expected in differences
        if not is_expected
    )


def _verdict_faults(
    oracle: Oracle, name: str, value: str, theirs: Sequence[guc.Problem]
) -> list[str]:
    ours = model_of(oracle).check_value(name, value)
    if ours.undecided or ours.ok != bool(theirs):
        return []
    if ours.ok:  # the model may know the refusal as a rule of the start
        return compare(oracle, guc.render({name: value}))
    return [f"the server accepts it, the model says: {ours.problems[0]}"]


@pytest.mark.parametrize("kind", ["bool", "integer", "real", "enum", "string"])
def test_verdicts_at_the_edges(guc_oracle: Oracle, kind: str) -> None:
    pairs = [
        (name, value)
        for name, setting in _settings(guc_oracle, kind).items()
        for value in dict.fromkeys(_edge_values(setting))
    ]
    assert_none(
        f"{name} = {value!a}: {fault}"
        for (name, value), theirs in zip(pairs, guc_oracle.check_values(pairs), strict=True)
        for fault in _verdict_faults(guc_oracle, name, value, theirs)
    )


def test_defaults(guc_oracle: Oracle) -> None:
    assert_none(compare(guc_oracle, "", names=_settings(guc_oracle), start=True))


def test_every_spelling_of_an_enum(guc_oracle: Oracle) -> None:
    assert_none(
        f"{name} = {spelling!a}: {fault}"
        for name, setting in _settings(guc_oracle, "enum").items()
        for spelling in setting.spellings
        if setting.context
        != "postmaster"  # each would cost a start; the recorded cases sample them
        for fault in compare(guc_oracle, guc.render({name: spelling.upper()}))
    )


def test_every_setting_at_once(guc_oracle: Oracle) -> None:
    """The model picks a value for as many as it can vouch for, and one start reads them back."""
    values = model_of(guc_oracle).other_values()
    assert len(values) > 0.85 * len(_settings(guc_oracle))
    text = guc.render(values)
    answer = guc_oracle.evaluate(text, start=True)
    # That start shows no value that the oracle overrides. A session reads most of those sooner.
    alone = [name for name in (*answer.undecided, *MUTED) if name in values]
    alone = list(filter(guc_oracle.is_quick, alone))
    result = model_of(guc_oracle).evaluate(text)
    assert_none(disagreements(result, answer, [name for name in values if name not in alone]))
    assert_none(
        fault for name in alone for fault in compare(guc_oracle, guc.render({name: values[name]}))
    )
