"""Values for a numeric setting: amounts within its range, in every spelling and unit."""

from collections.abc import Callable
from typing import NamedTuple

from hypothesis import strategies as st

from pytest_walshadow import guc
from pytest_walshadow.strategies import _numbers
from pytest_walshadow.strategies._choices import mostly, weighted
from pytest_walshadow.strategies._grammars import Grammar, Texts

_WHOLE_FORMS = mostly(*_numbers.WHOLE_FORMS)
_REAL_FORMS = mostly(repr, "{:g}".format, "{:e}".format, float.hex, "{:+}".format, "0{}".format)
_SIGNIFICANT_DIGITS = st.sampled_from([2, 1, 4])
_SIZES = {**_numbers.SIZES["memory"], **_numbers.SIZES["time"], "8kB": 8192}
_MODEST = 4096


class Scale(NamedTuple):
    """A setting's range and default, in its base unit."""

    low: float
    high: float
    default: float
    unit: str

    @classmethod
    def of(cls, setting: guc.Setting) -> "Scale":
        low, high = setting.min or 0, setting.max or 0
        default = min(max(float(setting.default or low), low), high)
        return cls(low, high, default, setting.unit or "")

    @property
    def family(self) -> _numbers.Family:
        return "memory" if self.unit.endswith("B") else "time"


def number_grammar(setting: guc.Setting) -> Grammar:
    scale = Scale.of(setting)
    low, high = scale.low, scale.high
    if setting.type == "integer":
        likely = _integers(scale)
        edges = [f"{low - 1:.0f}", f"{high + 1:.0f}"]
        edges += [f"{end + step:.1f}" for end in (low, high) for step in (-0.5, 0.5, -0.6, 0.6)]
    else:
        likely = _reals(scale)
        edges = [repr(low - 1e-3), repr(high + 1e-3), repr(high * 2)]
    doubtful = weighted(
        (3, _numbers.number_spellings()),
        (2, st.sampled_from(edges)),
        (4 if scale.unit else 1, _numbers.unit_spellings(family=scale.family)),
        (1, _numbers.unit_spellings(allow_invalid=False)),
    )
    return Grammar(likely, doubtful)


def _integers(scale: Scale) -> Texts:
    low, high, default = int(scale.low), int(scale.high), int(scale.default)
    amounts = st.one_of(
        st.sampled_from([default, low, high]),
        st.integers(max(low, default // 2), min(high, max(default, 0) * 2 + _MODEST)),
        st.integers(low, high),
    )
    bare = st.tuples(amounts, _WHOLE_FORMS, _numbers.PADDINGS).map(
        lambda parts: parts[2].format(parts[1](parts[0]))
    )
    return weighted((1, bare), (2, quantities(scale, amounts))) if scale.unit else bare


def _reals(scale: Scale) -> Texts:
    low = float(scale.low)
    span = min(scale.high - low, 1000)
    amounts = st.one_of(
        st.sampled_from([float(scale.default), low, low + span]),
        st.integers(0, 1000).map(lambda step: low + span * step / 1000),
        st.integers(1, 9).map(lambda digits: low + span / 3 / 10**digits),
    )
    bare = st.tuples(amounts, _REAL_FORMS).map(lambda p: p[1](p[0]) if p[0] >= 0 else repr(p[0]))
    return bare | quantities(scale, amounts) if scale.unit else bare


def quantities(scale: Scale, amounts: st.SearchStrategy[float]) -> Texts:
    """Amounts in a setting's base unit, spelled roughly in any unit of its family."""
    units = st.sampled_from(list(_numbers.SIZES[scale.family]))
    parts = st.tuples(amounts, units, _SIGNIFICANT_DIGITS, _WHOLE_FORMS, _numbers.GAPS)
    return parts.map(lambda drawn: _quantity(scale, *drawn))


def _quantity(
    scale: Scale, amount: float, unit: str, digits: int, form: Callable[[int], str], gap: str
) -> str:
    per_unit = _SIZES[unit] / _SIZES[scale.unit]
    number = float(f"{amount / per_unit:.{digits}g}")
    # The server rounds to the next smaller unit, which may carry a rough amount out of range.
    slack = per_unit / (2048 if scale.family == "memory" else 48)
    if number <= 0 or not max(scale.low, 0) + slack <= number * per_unit <= scale.high - slack:
        unit = scale.unit.lstrip("8")
        number = float(amount * _SIZES[scale.unit] / _SIZES[unit])
    return _numbers.with_unit(form(int(number)) if number.is_integer() else repr(number), gap, unit)
