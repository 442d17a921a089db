"""The model against the server, on every setting of the catalog."""

from collections.abc import Iterator, Mapping, Sequence

import pytest

from pytest_walshadow import guc
from pytest_walshadow.conform.agreement import assert_none, compare
from pytest_walshadow.oracle import Oracle

_UNITS = ("B", "kB", "MB", "GB", "TB", "us", "ms", "s", "min", "h", "d")
_STRIDE = 16  # some sizes must be a multiple of this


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
    """The catalog's settings, less any that this server's older minor release lacks."""
    catalog = guc.catalog(oracle.version)

    def is_missing(name: str) -> bool:
        return any(problem.code == "unknown-setting" for problem in oracle.check_value(name, ""))

    return {
        name: setting
        for name, setting in catalog.settings.items()
        if kind in (None, setting.type)
        and (oracle.release == catalog.release or not is_missing(name))
    }


def _verdict_faults(
    oracle: Oracle, name: str, value: str, theirs: Sequence[guc.Problem]
) -> list[str]:
    ours = guc.check_value(name, value, version=oracle.version, traits=oracle.traits)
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
        if setting.context != "postmaster"  # each would cost a start; the fixed cases sample them
        for fault in compare(guc_oracle, guc.render({name: spelling.upper()}))
    )


def _other_values(setting: guc.Setting) -> list[str]:
    """Candidates for a value that is not the default, and modest enough to start with."""
    if setting.type in ("bool", "enum"):
        return [value for value in setting.values or ("on", "off") if value != setting.default]
    if setting.type == "string":
        return ["Other", setting.default or ""]
    default = float(setting.default or 0)
    steps = (_STRIDE, 1, -1) if setting.type == "integer" else (0.125, -0.125)
    return [f"{default + step:.10g}" for step in steps]


def test_every_setting_at_once(guc_oracle: Oracle) -> None:
    """The model picks a value for as many as it can vouch for, and one start reads them back."""
    major, traits = guc_oracle.version, guc_oracle.traits
    settings = _settings(guc_oracle)
    choices = {name: _other_values(setting) for name, setting in settings.items()}
    while True:
        text = guc.render({name: values[0] for name, values in choices.items() if values})
        result = guc.evaluate(text, version=major, traits=traits)
        doubted = {problem.name or "" for problem in result.errors} | result.undecided
        if not doubted:
            break
        for name in doubted:
            choices[name].pop(0)
    assert len(result.entries) > 0.85 * len(settings)
    assert_none(compare(guc_oracle, text, start=True))
