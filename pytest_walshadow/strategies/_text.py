"""Text that a conf must carry unchanged."""

from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument

from pytest_walshadow.strategies._choices import (
    cached,
    evenly,
    joined,
    strings_of,
    varied,
    weighted,
    words,
)
from pytest_walshadow.strategies._numbers import number_spellings, unit_spellings

_SPECIAL = ("'", "\\", "\n", " ")
_MARKS = ("#", '"', "=", ",", "%", "$", ";", ".", "{", "`")
_CONTROLS = ("\t", "\r", "\b", "\f", "\v", "\x01", "\x1a", "\x1b", "\x7f")
_WIDE = ("é", "日", "😀", "\xa0", "\x85", "\u2028", "\ufeff", "’", "e\u0301", "ß")
# Text that reads as an escape, if a writer or a reader is one layer off.
_ESCAPE_LIKE = ("''", "\\\\", "\\'", "\\n", "\\t", "\\101", "\\0", "\\x41", "\r\n", "%s", "${a}")
_PIECES = ("a", *_SPECIAL, "1", "A", *_MARKS, *_CONTROLS, *_WIDE, *_ESCAPE_LIKE)
_COMMON = ("a", "n", "7", *_SPECIAL, "'", "\\", "\n") * 3
# No run of these bytes is UTF-8, so a text with them decodes to itself.
NOT_UTF8 = ("\udce9", "\udcff", "\udcc3")
_AWKWARD_SHARES = 9

_BLANKS = st.sampled_from([" ", "\t", "\n", "\r", "  ", "\xa0", " ", " "])
# Whether these may stand without quotes turns on one character.
_WORDS = strings_of("a1.aZ_-:/.e0x", min_size=1, max_size=6)
_NAME_LIKE = words("a.b server.crt example.com pg_catalog.english C.utf8 conf.d é.b _._")
_KEYWORDS = words("on off yes no true False t default null None include work_mem * /tmp a,b a.b.c")
_NUMBER_LIKE = words("1.10 007 1e3 1e-05 60min 1024kB 1.5GB 0X10 1h30min 127.0.0.1 12:30 -0 +1 1٣")
_DECIMALS = joined(words("1 0 -1 007 +12"), st.sampled_from(["", ".0", ".10", "00", ".", "9" * 20]))
_QUOTINGS = st.sampled_from(["'{}'", '"{}"', "E'{}'", "'{}' # c", *["'{}'"] * 6])
_OTHER_LINES = st.sampled_from(
    ["\nwork_mem = 1MB", "'\nwork_mem = '1MB", "\r\na.b = 1", "\\'\na.b = 1 #", "\n# a.b = 1"]
)
# Past the sizes of the server's buffers, and of those that a tool is likely to have.
_LENGTHS = st.sampled_from([1025, 2049, 4097, 8193, 20_000, 1100, 1500])


@cached
def text_values(
    *, max_size: int | None = None, allow_nul: bool = False, allow_non_utf8: bool = False
) -> st.SearchStrategy[str]:
    """Values that are hard to write and to read back.

    They hold quotes, backslashes, control and non-ASCII characters, or blanks at the edges; are
    empty or very long; or look like a number, a name, a quoted string or another line.
    No file can carry a NUL. Bytes that are not UTF-8 come as `surrogateescape` gives them.
    Examples shrink towards the empty string.
    """
    if max_size is not None and (not isinstance(max_size, int) or max_size < 0):
        raise InvalidArgument(f"max_size={max_size!r} must be None or a number of characters")
    pieces = [*_PIECES, *_COMMON, *["\0"] * 6 * allow_nul, *NOT_UTF8 * 2 * allow_non_utf8]
    short = strings_of(pieces, max_size=2)
    awkward = weighted(
        (4, strings_of(pieces, min_size=1)),
        (2, joined(_BLANKS, short, _BLANKS) | joined(_BLANKS, short) | joined(short, _BLANKS)),
        (3, evenly(_NAME_LIKE, _WORDS | _KEYWORDS)),
        (2, evenly(_DECIMALS, _NUMBER_LIKE, number_spellings() | unit_spellings())),
        (2, st.tuples(_QUOTINGS, short).map(lambda pair: pair[0].format(pair[1]))),
        (2, joined(short, _OTHER_LINES)),
        (2, st.tuples(short, _LENGTHS).map(lambda pair: _stretched(*pair))),
    )
    # From any later branch of a `one_of`, the shrinker can move a value to `text`, and there drop
    # its characters one by one. The copies keep that branch's share small.
    copies = (varied(awkward) for _ in range(_AWKWARD_SHARES))
    texts = st.one_of(_any_text(allow_nul, allow_non_utf8), *copies)
    return texts if max_size is None else texts.map(lambda text: text[:max_size])


def _any_text(allow_nul: bool, allow_non_utf8: bool) -> st.SearchStrategy[str]:
    characters = st.characters(
        min_codepoint=0 if allow_nul else 1,
        exclude_categories=["Cs"],
        include_characters=NOT_UTF8 if allow_non_utf8 else None,
    )
    return st.text(characters, max_size=40)


def _stretched(text: str, length: int) -> str:
    return ((text or "a") * length)[:length]
