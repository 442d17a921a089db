"""Layouts of a shadow, whose paths and conninfo nest other grammars inside the conf's."""

from dataclasses import replace
from urllib.parse import quote

from hypothesis import strategies as st

from pytest_walshadow.settings import Bridge, Floor, Layout
from pytest_walshadow.strategies._choices import (
    cached,
    joined,
    mostly,
    strings_of,
    varied,
    weighted,
    words,
)

_PATH_PIECES = (
    *("a", " ", "'", "\\", "%", "$", '"', ",", ":", "\n", "é", "#", "%f", "%p", "%%", "$libdir"),
    *("\\n", "\t", "*", ";", "`", "&", "~", "-", "=", "(", "A", ",", " ", "'", "\\", "%", "$", '"'),
)
_CONNINFO_PIECES = ("a", " ", "'", "\\", "=", "#", '"', "é", "%", "@", "/", "\n")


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
    """Layouts with and without a walsender, a bridge and its library folder.

    An invalid one has one path that its setting cannot carry, such as a library folder with a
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
