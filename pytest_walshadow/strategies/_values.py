"""Values for a given setting, from its type, range, unit and grammar."""

from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument

from pytest_walshadow import guc
from pytest_walshadow.strategies._amounts import number_grammar
from pytest_walshadow.strategies._choices import (
    IS_FLAWED,
    any_case,
    cached,
    varied,
    weighted,
    words,
)
from pytest_walshadow.strategies._grammars import Grammar, Texts, grammars
from pytest_walshadow.strategies._majors import known, majors, old_names, starts
from pytest_walshadow.strategies._names import CUSTOM_NAMES
from pytest_walshadow.strategies._text import text_values

_BOOLEANS = Grammar(
    any_case(words("on off true false yes no 1 0") | words("t f y n of tr tru fa fal fals ye")),
    words("o O 2 01 +1 1.0 -0 onn offf truee yess none enabled yeſ")
    | st.sampled_from(["", " on", "on ", "1 ", "off\n", "'on'"]),
)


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

    def is_valid(value: str) -> bool:
        return starts(guc.render({name: value}), version)

    plain = (setting.default, *setting.values, "off", "C", "UTC", "UTF8", "", "0", "1MB")
    fallback = next((value for value in plain if value is not None and is_valid(value)), None)
    if fallback is None:
        raise InvalidArgument(f"no value of {name} is valid on every host; use allow_invalid=True")
    return varied(weighted((2, likely), (1, st.just(fallback))).filter(is_valid))


@cached
def assignments(
    *, version: int | None = None, allow_invalid: bool = True
) -> st.SearchStrategy[tuple[str, str]]:
    """Pairs of a name and a value for it, over every built-in setting and custom names.

    Examples shrink towards a built-in name with its plainest value.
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


@st.composite
def _with_any_value(draw: st.DrawFn, names: Texts, version: int | None) -> tuple[str, str]:
    name = draw(names)
    likely, doubtful = grammar_of(name, version)
    return name, draw(doubtful if draw(IS_FLAWED) else likely)


@st.composite
def with_likely_value(draw: st.DrawFn, names: Texts, version: int | None) -> tuple[str, str]:
    name = draw(names)
    return name, draw(grammar_of(name, version).likely)


def grammar_of(name: str, version: int | None) -> Grammar:
    if "." in name:
        return Grammar(text_values(), text_values())
    return _built_in_grammar(old_names(version).get(name.lower(), name.lower()), version)


@cached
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
        return _BOOLEANS
    general = number_grammar(setting)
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
