"""Values for a given setting, from its type, range, unit and grammar."""

from functools import cache

from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument

from pytest_walshadow import guc
from pytest_walshadow.strategies import _numbers
from pytest_walshadow.strategies._choices import any_case, mostly, varied, weighted, words
from pytest_walshadow.strategies._grammars import Grammar, Texts, grammars
from pytest_walshadow.strategies._majors import known, majors, old_names, starts
from pytest_walshadow.strategies._names import CUSTOM_NAMES
from pytest_walshadow.strategies._text import text_values

_BOOLEANS = Grammar(
    any_case(words("on off true false yes no 1 0") | words("t f y n of tr tru fa fal fals ye")),
    words("o O 2 01 +1 1.0 -0 onn offf truee yess none enabled yeſ")
    | st.sampled_from(["", " on", "on ", "1 ", "off\n", "'on'"]),
)
_WHOLE_FORMS = mostly(*_numbers.WHOLE_FORMS)
_REAL_FORMS = mostly(repr, "{:g}".format, "{:e}".format, float.hex, "{:+}".format, "0{}".format)
_MODEST = 4096


def setting_values(
    name: str, *, version: int | None = None, allow_invalid: bool = True
) -> st.SearchStrategy[str]:
    """Values for the setting `name`, which may be old, custom or in any case.

    They follow its type, range and unit, and the grammar of its check hook, in every spelling.
    Near misses lie just outside those. Examples shrink towards a plain value, often the default.
    """
    setting = guc.catalog(majors(version)[0]).find(name) if isinstance(name, str) else None
    if setting is None and isinstance(name, str) and "." in name and guc.is_valid_name(name):
        return text_values(allow_nul=allow_invalid)
    if setting is None or setting.name.lower() not in known(version):
        where = "every major" if version is None else f"PostgreSQL {version}"
        raise InvalidArgument(f"name={name!r} is not a setting of {where}, nor a custom name")
    likely, doubtful = grammar_of(name, version)
    if allow_invalid:
        return varied(weighted((3, likely), (2, doubtful)))
    if setting.context == "internal" or setting.name in _NEVER_CERTAIN:
        raise InvalidArgument(f"no value of {name} is valid on every host; use allow_invalid=True")
    values = weighted((4, likely), (1, st.just(setting.default or "")))
    return varied(values.filter(lambda value: starts(guc.render({name: value}), version)))


_NEVER_CERTAIN = ("data_directory", "hba_file", "hosts_file", "ident_file", "session_authorization")


@cache
def assignments(
    *, version: int | None = None, allow_invalid: bool = True
) -> st.SearchStrategy[tuple[str, str]]:
    """Pairs of a name and a value for it, over every built-in setting and custom names.

    Examples shrink towards `work_mem`.
    """
    settings = known(version)
    kinds = [
        [name for name, setting in settings.items() if setting.unit],
        [name for name in settings if name in grammars()],
        list(settings),
    ]
    built_in = st.one_of(*map(st.sampled_from, kinds))
    names = weighted((6, built_in), (1, CUSTOM_NAMES))
    if allow_invalid:
        return varied(_with_any_value(names, version))
    pairs = with_likely_value(names, version)
    return varied(pairs.filter(lambda pair: starts(guc.render(dict([pair])), version)))


_IS_DOUBTFUL = st.sampled_from([False, True, False])


@st.composite
def _with_any_value(draw: st.DrawFn, names: Texts, version: int | None) -> tuple[str, str]:
    name = draw(names)
    likely, doubtful = grammar_of(name, version)
    return name, draw(doubtful if draw(_IS_DOUBTFUL) else likely)


@st.composite
def with_likely_value(draw: st.DrawFn, names: Texts, version: int | None) -> tuple[str, str]:
    name = draw(names)
    return name, draw(grammar_of(name, version).likely)


def grammar_of(name: str, version: int | None) -> Grammar:
    if "." in name:
        return Grammar(text_values(), text_values())
    return _built_in_grammar(old_names(version).get(name.lower(), name.lower()), version)


@cache
def _built_in_grammar(name: str, version: int | None) -> Grammar:
    setting = known(version)[name]
    own = grammars().get(name)
    if setting.type == "string":
        if own:
            return own._replace(doubtful=weighted((4, own.doubtful), (1, text_values())))
        return Grammar(text_values(), text_values())
    if setting.type == "enum":
        return _enum_grammar(setting)
    if setting.type == "bool":
        return own if name == "default_with_oids" and own else _BOOLEANS
    general = _number_grammar(setting)
    return own._replace(doubtful=own.doubtful | general.doubtful) if own else general


def _enum_grammar(setting: guc.Setting) -> Grammar:
    everywhere = [
        spelling for spelling, member in setting.spellings.items() if member not in setting.needs
    ]
    members = st.sampled_from(sorted({*setting.spellings, *setting.needs}))
    spoilt = st.tuples(st.sampled_from(["{:.1}", "{:.3}", " {}", "{} ", "{}x", "{0},{0}"]), members)
    return Grammar(
        any_case(st.sampled_from(everywhere)),
        st.one_of(spoilt.map(lambda pair: pair[0].format(pair[1])), members, _BOOLEANS.likely),
    )


def _number_grammar(setting: guc.Setting) -> Grammar:
    assert setting.min is not None
    assert setting.max is not None
    low, high = setting.min, setting.max
    if setting.type == "integer":
        likely = _integers(setting, int(low), int(high))
        edges = [f"{int(end) + step}" for end, step in ((low, -1), (high, 1))]
        edges += [f"{end + step:.1f}" for end in (low, high) for step in (-0.5, 0.5, -0.6, 0.6)]
    else:
        likely = _reals(setting, low, high)
        edges = [repr(end + step) for end, step in ((low, -1e-3), (high, 1e-3), (high, high))]
    family = family_of(setting)
    units = _numbers.unit_spellings(family=family)
    doubtful = weighted(
        (3, _numbers.number_spellings()),
        (2, st.sampled_from(edges)),
        (4 if family else 1, units),
        (1, _numbers.unit_spellings(allow_invalid=False)),
    )
    return Grammar(likely, doubtful)


def family_of(setting: guc.Setting) -> _numbers.Family | None:
    if setting.unit is None:
        return None
    return "memory" if setting.unit.endswith("B") else "time"


def _integers(setting: guc.Setting, low: int, high: int) -> Texts:
    default = min(max(int(setting.default or low), low), high)
    amounts = st.one_of(
        st.sampled_from([default, low, high]),
        st.integers(max(low, default // 2), min(high, max(default, 0) * 2 + _MODEST)),
        st.integers(low, high),
    )
    bare = st.tuples(amounts, _WHOLE_FORMS, _numbers.PADDINGS).map(
        lambda parts: parts[2].format(parts[1](parts[0]))
    )
    return weighted((1, bare), (2, quantities(setting, amounts))) if setting.unit else bare


def _reals(setting: guc.Setting, low: float, high: float) -> Texts:
    span = min(high - low, 1000)
    amounts = st.one_of(
        st.sampled_from([float(setting.default or low), float(low), float(low + span)]),
        st.integers(0, 1000).map(lambda step: low + span * step / 1000),
        st.integers(1, 9).map(lambda digits: low + span / 3 / 10**digits),
    )
    bare = st.tuples(amounts, _REAL_FORMS).map(lambda p: p[1](p[0]) if p[0] >= 0 else repr(p[0]))
    return bare | quantities(setting, amounts) if setting.unit else bare


def quantities(setting: guc.Setting, amounts: st.SearchStrategy[float]) -> Texts:
    """Amounts in a setting's base unit, spelled with any unit of its family."""
    family = family_of(setting)
    assert family is not None
    units = st.sampled_from(list(_numbers.SIZES[family]))
    parts = st.tuples(amounts, units, st.sampled_from([2, 1, 4]), _WHOLE_FORMS, _numbers.GAPS)

    def spell(amount: float, unit: str, digits: int, form: object, gap: str) -> str:
        sizes = {**_numbers.SIZES[family], "8kB": 8192}
        per_unit = sizes[unit] / sizes[setting.unit or ""]
        rough = float(f"{amount / per_unit:.{digits}g}")
        if not _stays_in_range(setting, rough * per_unit, per_unit):
            unit = "kB" if setting.unit == "8kB" else setting.unit or ""
            rough = float(amount * sizes[setting.unit or ""] / sizes[unit])
        assert callable(form)
        number = form(int(rough)) if rough.is_integer() else repr(rough)
        return _numbers.with_unit(number, gap, unit)

    return parts.map(lambda drawn: spell(*drawn))


def _stays_in_range(setting: guc.Setting, amount: float, per_unit: float) -> bool:
    """Whether rounding to the next smaller unit, at worst a 24th of this one, keeps it valid."""
    assert setting.min is not None
    assert setting.max is not None
    slack = per_unit / (2048 if family_of(setting) == "memory" else 48)
    return amount > 0 and (setting.min <= max(amount - slack, 0)) and amount + slack <= setting.max
