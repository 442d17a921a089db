"""Names of settings, well formed and not."""

from collections.abc import Collection
from typing import Literal, get_args

from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument

from pytest_walshadow import guc
from pytest_walshadow.majors import DEFAULT_MAJORS
from pytest_walshadow.settings.owned import ownership
from pytest_walshadow.strategies import classes, vocabulary
from pytest_walshadow.strategies.common import (
    by_class,
    cached,
    evenly,
    joined,
    known,
    majors,
    old_names,
    recased,
    strings_of,
    unusual,
    varied,
    weighted,
    words,
)

Kind = Literal["known", "custom", "old", "owned", "mixed-case", "unknown", "malformed"]

_PLAIN_WORDS = st.sampled_from(vocabulary.PLAIN_WORDS)
_MISLEADING_WORDS = st.sampled_from(vocabulary.MISLEADING_WORDS)
_WIDE_WORDS = strings_of([*vocabulary.WIDE_LETTERS, "a"], min_size=1)
_LONG_WORDS = st.sampled_from([31, 64, 300]).map("a".__mul__)
_IDENTIFIERS = st.one_of(_PLAIN_WORDS, _MISLEADING_WORDS, _WIDE_WORDS | _LONG_WORDS)

PLAIN_CUSTOM_NAMES = joined(_PLAIN_WORDS, st.just("."), _PLAIN_WORDS)
CUSTOM_NAMES = joined(_PLAIN_WORDS | _MISLEADING_WORDS | _WIDE_WORDS, st.just("."), _IDENTIFIERS)

# Templates over a word. None is a name, whatever the word.
_BAD_DOTS = ("{0}.b.c", "{0}.", ".{0}", "{0}..b", "a.b.c.{0}")
_BAD_STARTS = ("{0}.1", "1{0}", "1{0}.b", "{0}.1b", "", "1")
_BAD_BLANKS = ("{0} b", "{0} b.c", " {0}.b", "{0}.b ", "{0}.b\n", "{0}.b\t", "{0}\n.b", "{0}.b\r")
_BAD_MARKS = (*(f"{{0}}.b{mark}c" for mark in "-$/:'\"#=\\,\0"), "{0}-b", "{0}.b$", '"{0}.b"')
_INVALID_NAMES = unusual(by_class([*classes.MALFORMED_NAMES, classes.ANY_MARK_IN_A_NAME]))
_MALFORMED_NAMES = st.tuples(
    st.one_of(*map(st.sampled_from, (_BAD_DOTS, _BAD_STARTS, _BAD_BLANKS, _BAD_MARKS))),
    _PLAIN_WORDS,
).map(lambda pair: pair[0].format(pair[1]))


def setting_names(
    *, version: int | None = None, kinds: Collection[Kind] | None = None
) -> st.SearchStrategy[str]:
    """Names of the given `kinds`, or of all of them.

    - `known`: built in and lower-case, the hidden and read-only ones too;
    - `custom`: two identifiers joined by a dot, which the server keeps unchecked;
    - `old`: a former name that still works, such as `sort_mem`;
    - `owned`: refused in [shadow], because walshadow writes it;
    - `mixed-case`: any of those, with ASCII capitals;
    - `unknown`: one identifier that names nothing;
    - `malformed`: what a file cannot carry as a name.

    Examples shrink towards `work_mem`, or the earliest of these kinds.
    """
    by_kind = _by_kind(version)
    if kinds is None:
        kinds = get_args(Kind)
    if isinstance(kinds, str) or not kinds or not set(kinds) <= by_kind.keys():
        raise InvalidArgument(f"kinds={kinds!r} must be a non-empty collection of {get_args(Kind)}")
    return varied(evenly(*(names for kind, names in by_kind.items() if kind in kinds)))


@cached
def _by_kind(version: int | None) -> dict[Kind, st.SearchStrategy[str]]:
    built_in = st.sampled_from(list(known(version)))
    old = st.sampled_from(list(old_names(version)))
    owned = st.sampled_from([name for name in known(version) if ownership(name)]) | st.one_of(
        st.sampled_from(vocabulary.DIRECTIVES),
        joined(words("walshadow. primary_ recovery_"), _PLAIN_WORDS),
    )
    foldable = evenly(built_in, PLAIN_CUSTOM_NAMES.map("a{}".format), old, owned)
    return {
        "known": built_in,
        "custom": CUSTOM_NAMES,
        "old": old,
        "owned": owned,
        "mixed-case": recased(foldable).filter(lambda name: name != name.lower()),
        "unknown": _unknown_names(version),
        "malformed": weighted((4, _MALFORMED_NAMES), (1, _INVALID_NAMES)),
    }


def _unknown_names(version: int | None) -> st.SearchStrategy[str]:
    catalogs = [guc.catalog(major) for major in {*DEFAULT_MAJORS, *majors(version)}]
    mine = catalogs if version is None else [guc.catalog(version)]

    def is_unknown(name: str) -> bool:
        return not ownership(name) and not any(catalog.find(name) for catalog in mine)

    elsewhere = {name for catalog in catalogs for name in catalog.settings if is_unknown(name)}
    misspelt = st.sampled_from(list(known(version))).map(lambda name: name[:-1])
    others = st.sampled_from([*classes.UNKNOWN_NAME.members, *sorted(elsewhere)])
    return st.one_of(_PLAIN_WORDS, misspelt, others).filter(is_unknown)


# So few that a file often sets one of them twice.
_FAMILIAR = "work_mem a.b statement_timeout enable_seqscan datestyle random_page_cost"
_HARMLESS_STRINGS = ("application_name", "cluster_name", "log_line_prefix", "search_path")
# Valid alone, or within their range, and yet likely to stop a start.
_TOUCHY = frozenset(
    """
    autovacuum_max_workers log_statement_stats max_stack_depth max_wal_size min_wal_size ssl ssl_sni
    ssl_renegotiation_limit standard_conforming_strings timing_clock_source
    """.split()  # noqa: SIM905
)


@cached
def everyday_names(version: int | None) -> st.SearchStrategy[str]:
    """The names that files and tables are built from: together, they almost always start."""
    tame = [
        name
        for name, setting in known(version).items()
        if name in _HARMLESS_STRINGS
        or not (
            setting.type == "string"
            or setting.context in ("internal", "postmaster")
            or name in _TOUCHY
            or setting.hidden
        )
    ]
    old = [name for name, current in old_names(version).items() if current in tame]
    return weighted(
        (3, words(_FAMILIAR)),
        (3, st.sampled_from(tame)),
        (2, CUSTOM_NAMES),
        (1, st.sampled_from(old)),
    )
