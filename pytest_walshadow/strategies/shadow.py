"""What a shadow is configured with: a [shadow] table, as a TOML parser gives it, and a layout."""

import copy
import datetime
import re
from dataclasses import replace
from typing import Any
from urllib.parse import quote

from hypothesis import strategies as st

from pytest_walshadow import guc
from pytest_walshadow.settings import Bridge, Floor, Layout, SettingsError, load_settings
from pytest_walshadow.settings.owned import ownership
from pytest_walshadow.strategies import vocabulary
from pytest_walshadow.strategies.common import (
    IS_FLAWED,
    cached,
    evenly,
    joined,
    known,
    majors,
    mostly,
    recased,
    strings_of,
    varied,
    weighted,
    words,
)
from pytest_walshadow.strategies.names import everyday_names, setting_names
from pytest_walshadow.strategies.values import (
    RELATED_ASSIGNMENTS,
    assignments,
    quantities,
    with_value,
)

Table = dict[str, Any]
_Entry = tuple[str, Any]

# The settings that have a default or need a unit, with amounts in their base unit.
_SIZED = {
    "shared_buffers": (1024, 65536),
    "max_wal_size": (64, 65536),
    "min_wal_size": (64, 1024),
    "checkpoint_timeout": (60, 3600),
}
_NATIVE = re.compile(r"-?(0|[1-9][0-9]{0,9})(?P<fraction>\.[0-9]+|(\.[0-9]+)?e-[0-9]+)?")
_NOT_VALUES = st.sampled_from([["a", "b"], [], datetime.date(2000, 1, 1), "a\0b", "\0"])
_REPEATS: st.SearchStrategy[Table] = st.sampled_from(
    [
        {"work_mem": "1MB", "sort_mem": "2MB"},
        {"work_mem": "1MB", "WORK_MEM": "1MB"},
        {"vacuum_mem": "1MB", "Maintenance_Work_Mem": "2MB"},
        {"a.b": "x", "A.b": "y"},
        {"a.b": "x", "a": {"b": "y"}},
    ]
)


@cached
def shadow_tables(
    *, version: int | None = None, allow_invalid: bool = True
) -> st.SearchStrategy[dict[str, Any]]:
    """Tables of strings, Booleans and numbers that override defaults and set other names.

    A custom name comes as a dotted key or in a sub-table. A valid table passes both policies.
    An invalid one has one flaw: an owned, malformed, unknown, repeated or upper-case name, a bare
    number, a bad value, a NUL, an array or a date. Examples shrink towards the empty table.
    """
    entries = st.lists(_sound_entries(version), max_size=6)
    if allow_invalid:
        return varied(_tables(entries, _flaws(version), version))
    return varied(_tables(entries, None, version).filter(lambda table: _loads(table, version)))


def _sound_entries(version: int | None) -> st.SearchStrategy[_Entry]:
    names = everyday_names(version).filter(lambda name: not ownership(name))
    sized = [
        st.tuples(st.just(name), quantities(known(version)[name], st.integers(*amounts)))
        for name, amounts in _SIZED.items()
    ]
    switches = with_value(words("wal_init_zero wal_recycle"), version)
    others = with_value(names.filter(lambda name: name not in _SIZED), version)
    pairs = weighted((4, others), (2, st.one_of(sized)), (1, switches))
    return st.tuples(pairs, st.booleans()).map(lambda drawn: _typed(*drawn[0], native=drawn[1]))


def _typed(name: str, text: str, *, native: bool) -> _Entry:
    """TOML's own type for a value, where it has one."""
    if native and text.lower() in ("on", "off", "true", "false"):
        return name, text.lower() in ("on", "true")
    if native and (match := _NATIVE.fullmatch(text)):
        return name, float(text) if match["fraction"] else int(text)
    return name, text


def _flaws(version: int | None) -> st.SearchStrategy[Table]:
    owned = setting_names(version=version, kinds=["owned"])
    bad_names = setting_names(version=version, kinds=["malformed", "unknown"])
    capitals = with_value(recased(words("work_mem a.b wal_recycle sort_mem")), version)
    single: st.SearchStrategy[_Entry] = evenly(
        st.tuples(weighted((3, owned), (1, recased(owned))), words("on 1 100")),
        st.tuples(bad_names, st.just("1")),
        capitals,
        st.tuples(st.sampled_from(list(_SIZED)), mostly(4096, "4096", 300.0, "0x400", " 64 ")),
        assignments(version=version),
        st.tuples(words("a.b search_path"), _NOT_VALUES),
    )
    alone = single.map(lambda entry: dict([entry]))
    flaws = weighted((6, alone), (1, _REPEATS), (1, RELATED_ASSIGNMENTS.map(dict)))
    return flaws.map(copy.deepcopy)  # a test may change what it is given


@st.composite
def _tables(
    draw: st.DrawFn,
    sound: st.SearchStrategy[list[_Entry]],
    flaws: st.SearchStrategy[Table] | None,
    version: int | None,
) -> Table:
    catalog = guc.catalog(majors(version)[-1])
    entries = {catalog.key(name): (name, value) for name, value in draw(sound)}
    table: Table = {}
    nests = draw(mostly(False, True))
    for name, value in entries.values():
        prefix, dot, rest = name.partition(".")
        if nests and dot and not catalog.find(prefix):
            table.setdefault(prefix, {})[rest] = value
        else:
            table[name] = value
    if flaws is not None and draw(IS_FLAWED):
        table.update(draw(flaws))
    return table


def _loads(table: Table, version: int | None) -> bool:
    try:
        loaded = [load_settings(table, version=major, memory_limit=1) for major in majors(version)]
    except SettingsError:
        return False
    return not any(settings.undecided for settings in loaded)


# Layouts, whose paths and conninfo nest other grammars inside the conf's

_PATH_PIECES = ("a", *vocabulary.PATH_PIECES, *", '\\%$\"")
_CONNINFO_PIECES = ("a", *vocabulary.CONNINFO_PIECES)


def _names(without: str = "") -> st.SearchStrategy[str]:
    pieces = [piece for piece in _PATH_PIECES if piece not in without]
    return strings_of(pieces, min_size=1, max_size=5)


def _paths(without: str = "") -> st.SearchStrategy[str]:
    return st.lists(_names(without), min_size=1, max_size=2).map(lambda s: "/" + "/".join(s))


@cached
def paths() -> st.SearchStrategy[str]:
    """Absolute paths with blanks, quotes, backslashes, commas, `%`, `$` and other shell syntax.

    They are for parsing: create nothing there. Examples shrink towards `/a`.
    """
    return varied(_paths())


@cached
def conninfos() -> st.SearchStrategy[str]:
    """Connection strings that libpq can parse, as keywords or as a URI, with awkward values.

    They are for parsing: no host exists. Examples shrink towards `host=a.invalid`.
    """
    texts = strings_of(_CONNINFO_PIECES, min_size=1, max_size=6)
    keys = words("password user application_name dbname options")
    options = st.lists(st.tuples(keys, texts), max_size=3).map(dict)
    forms = st.sampled_from([_as_keywords, _as_escaped_keywords, _as_uri])
    return varied(st.tuples(options, forms).map(lambda drawn: drawn[1](drawn[0])))


def _as_keywords(options: dict[str, str]) -> str:
    escapes = str.maketrans({"'": "\\'", "\\": "\\\\"})
    pairs = (f" {key}='{value.translate(escapes)}'" for key, value in options.items())
    return "host=a.invalid" + "".join(pairs)


def _as_escaped_keywords(options: dict[str, str]) -> str:
    escapes = str.maketrans({char: f"\\{char}" for char in "'\\ \n"})
    pairs = (f"{key} = {value.translate(escapes)}\t" for key, value in options.items())
    return "".join(pairs) + "host=a.invalid port=5433"


def _as_uri(options: dict[str, str]) -> str:
    query = "&".join(f"{key}={quote(value, safe='')}" for key, value in options.items())
    return f"postgresql://a.invalid:5433/?{query}".removesuffix("?")


_FLOORS = st.just(Floor()) | st.builds(
    Floor,
    max_connections=st.integers(20, 500),
    max_worker_processes=st.integers(0, 64),
    max_wal_senders=st.integers(0, 32),
    max_prepared_transactions=st.integers(0, 50),
    max_locks_per_transaction=st.integers(10, 512),
)
_TIMEOUTS = st.integers(0, 100_000)
_BRIDGES = st.builds(
    Bridge,
    socket_path=_paths(),
    databases=st.lists(st.just("postgres") | _names(), min_size=1, max_size=3, unique=True),
    library_dir=st.none() | _paths(without=":"),
    io_timeout_ms=st.just(30000) | _TIMEOUTS,
    lock_timeout_ms=st.just(1000) | _TIMEOUTS,
    workers=st.integers(1, 4),
)
_WRITABLE = st.builds(
    Layout,
    socket_dir=_paths(without=",\n"),
    port=st.just(5432) | st.integers(1, 65535),
    segment_dir=_paths(),
    floor=_FLOORS,
    walsender=st.none() | conninfos(),
    bridge=weighted((1, st.none()), (2, _BRIDGES)),
)


@cached
def layouts(*, allow_invalid: bool = True) -> st.SearchStrategy[Layout]:
    """Layouts with and without a walsender, a bridge and its library directory.

    An invalid one has one path that its setting cannot carry, such as a library directory with a
    colon, or that no client could use. Never start a server with one: its paths are made up.
    Examples shrink towards the default floor, with no walsender and no bridge.
    """
    return varied(weighted((4, _WRITABLE), (1, _spoilt())) if allow_invalid else _WRITABLE)


@st.composite
def _spoilt(draw: st.DrawFn) -> Layout:
    layout = draw(_WRITABLE)
    field, flaws = draw(
        st.sampled_from(
            [
                ("socket_dir", (",", "\n", "a" * 108, "\0")),
                ("library_dir", (":", ":/")),
                ("segment_dir", ("\0",)),
            ]
        )
    )
    path = draw(joined(_paths(), mostly(*flaws), _names()))
    if field == "library_dir":
        return replace(layout, bridge=replace(layout.bridge or Bridge("/a"), library_dir=path))
    if field == "socket_dir":
        return replace(layout, socket_dir=path)
    return replace(layout, segment_dir=path)
