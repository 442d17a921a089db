"""Values that belong to no one setting: numbers, units and text."""

import sys

from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument

from pytest_walshadow.strategies import classes, spellings, vocabulary
from pytest_walshadow.strategies.common import (
    Texts,
    by_class,
    cached,
    evenly,
    joined,
    mostly,
    strings_of,
    unusual,
    varied,
    weighted,
    words,
)
from pytest_walshadow.strategies.vocabulary import (
    BLANKS,
    CONTROLS,
    ESCAPE_LIKE,
    MARKS,
    NON_ASCII,
    NOT_UTF8,
    UNITS,
    WHOLE_FORMS,
    WRONG_UNITS,
    Family,
    with_unit,
)

# Numbers and units

GAPS = mostly("", " ", " ", "\t", "  ")
PADDINGS = st.sampled_from(["{}", " {}", "{} ", "\t{}\n", "\v\f{}\r", *["{}"] * 15])

_DIGITS = st.integers(0, 12) | st.integers(0, 5000)
_PLAIN = _DIGITS.map(str)
_PREFIXED = st.tuples(_DIGITS, st.sampled_from(WHOLE_FORMS[1:3])).map(lambda p: p[1](p[0]))
_REFORMED = st.tuples(_DIGITS, st.sampled_from(WHOLE_FORMS[3:])).map(lambda p: p[1](p[0]))
# Halves and slivers are where the two roundings show.
_FRACTIONS = joined(
    words("0. 1. 2. 3. 12. 100. ."), words("5 1 7 25 01 001 0001 49 51 999 0015 4999999999999999")
)
_EXPONENTS = joined(words("1 2.5 1. .5 64"), words("e1 e3 E2 e+2 e-1 e-3"))
_NEGATIVES = words("-1 -0 -2 -0.5 -1.5 -1024 -0x1 -01")
_ODDITIES = unusual(by_class(spellings.NUMBERS).map(spellings.spelled))
_NUMBERS = st.one_of(_PLAIN, _FRACTIONS, _PREFIXED, _EXPONENTS, _NEGATIVES, _REFORMED | _ODDITIES)

_STRAY_DOTS = by_class(spellings.NEAR_NUMBERS[:1]).map(lambda form: spellings.spelled(form, 1))
_NEAR_NUMBERS = weighted(
    (6, st.builds(spellings.spelled, by_class(spellings.NEAR_NUMBERS), _DIGITS)),
    (1, _STRAY_DOTS),
    (1, strings_of("01.9e-+xp8f ", min_size=1, max_size=6)),
)


def _padded(texts: st.SearchStrategy[str]) -> st.SearchStrategy[str]:
    # Blanks before a leading dot would spoil it for an integer.
    return st.tuples(texts, PADDINGS).map(lambda p: p[0] if p[0][0] == "." else p[1].format(p[0]))


@cached
def number_spellings(*, allow_invalid: bool = True) -> st.SearchStrategy[str]:
    """Numbers without a unit: decimal, octal, hexadecimal, signed, with fractions and exponents.

    Valid ones are read by both an integer and a real setting, though perhaps as out of range.
    Near misses include `1.2.3`, `08`, `1_000`, `inf` and overflows. Examples shrink towards `0`.
    """
    valid = _padded(_NUMBERS)
    return varied(weighted((2, valid), (1, unusual(_NEAR_NUMBERS))) if allow_invalid else valid)


@cached
def unit_spellings(
    *, family: Family | None = None, allow_invalid: bool = True
) -> st.SearchStrategy[str]:
    """A number with a unit of `family`, or of either: `64MB`, `0x10 kB`, `1.5min`.

    Near misses include `4gb`, `1MiB` and `1.2.3GB`. Examples shrink towards `0MB` or `0s`.
    """
    if family is not None and family not in UNITS:
        raise InvalidArgument(f"family={family!r} must be None, 'memory' or 'time'")
    families = list(UNITS) if family is None else [family]
    units = st.sampled_from([unit for each in families for unit in UNITS[each]])
    valid = _padded(st.tuples(_NUMBERS, GAPS, units).map(lambda parts: with_unit(*parts)))
    if not allow_invalid:
        return varied(valid)
    wrong_units = st.sampled_from([unit for each in families for unit in WRONG_UNITS[each]])
    misplaced = st.tuples(
        st.sampled_from(["{}", "{}1", "1{0}{0}", "1{}1", "1{};", "1\xa0{}"]), units
    )
    near_misses = weighted(
        (5, joined(_PLAIN, GAPS, wrong_units)),
        (2, joined(_STRAY_DOTS, units)),
        (2, joined(_NEAR_NUMBERS, units)),
        (1, misplaced.map(lambda pair: pair[0].format(pair[1])) | joined(_PREFIXED, units)),
    )
    return varied(evenly(valid, unusual(near_misses)))


# Text

_PIECES = tuple(dict.fromkeys(("a", *"'\\\n 1A", *MARKS, *CONTROLS, *ESCAPE_LIKE)))
_COMMON = ("a", "n", "7", "\\'", *"'\\\n '\\\n") * 5
_BLANKS = st.sampled_from([*BLANKS, "  ", " ", " "])
_WORDS = strings_of(f"a{vocabulary.TOKEN_ALPHABET}.aZ", min_size=1, max_size=6)
_DECIMALS = joined(words("1 0 -1 007 +12"), st.sampled_from(["", ".0", ".10", "00", ".", "9" * 20]))
_QUOTINGS = st.sampled_from(["'{}'", '"{}"', "E'{}'", "'{}' # c", *["'{}'"] * 6])
_OTHER_LINES = st.sampled_from(
    ["\nwork_mem = 1MB", "'\nwork_mem = '1MB", "\r\na.b = 1", "\\'\na.b = 1 #", "\n# a.b = 1"]
)
# Past the sizes of the server's buffers, and of those that a tool is likely to have.
_LENGTHS = st.sampled_from([0, 1025, 2049, 4097, 8193, 20_000, 1100, 1500])
_MAX_TRIM = 24
_KEPT = st.sampled_from(range(_MAX_TRIM * 32))  # so that few draws are trimmed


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
    pieces = [*_PIECES, *_COMMON, *NON_ASCII]
    pieces += [*["\0"] * 12 * allow_nul, *NOT_UTF8 * 4 * allow_non_utf8]
    short = strings_of(pieces, max_size=2)
    awkward = weighted(
        (2, _any_text(allow_nul, allow_non_utf8)),
        (4, strings_of(pieces, min_size=1)),
        (2, joined(_BLANKS, short, _BLANKS) | joined(_BLANKS, short) | joined(short, _BLANKS)),
        (3, evenly(by_class([classes.DOTTED_WORD]), _WORDS | by_class([classes.KEYWORD]))),
        (2, by_class(classes.HABITS)),
        (2, evenly(_DECIMALS, by_class([classes.NUMBER]), number_spellings() | unit_spellings())),
        (2, st.tuples(_QUOTINGS, short).map(lambda pair: pair[0].format(pair[1]))),
        (2, joined(short, _OTHER_LINES)),
    )
    stretched = st.builds(_stretched, short, _LENGTHS)
    texts = varied(weighted((7, st.builds(_trimmed, awkward, _KEPT, _KEPT)), (1, stretched)))
    return texts if max_size is None else texts.map(lambda text: text[:max_size])


def _any_text(allow_nul: bool, allow_non_utf8: bool) -> Texts:
    """Not `st.text`, which builds Unicode tables and saves them in the working directory."""
    ranges = [(0 if allow_nul else 1, 0x7F), (0x80, 0xD7FF), (0xE000, sys.maxunicode)]
    characters = [st.integers(*ends).map(chr) for ends in ranges]
    characters += [st.sampled_from(NOT_UTF8)] * allow_non_utf8
    return st.lists(st.one_of(characters), max_size=40).map("".join)


def _trimmed(text: str, head: int, tail: int) -> str:
    """Lowering either number cuts that end, so that a ready-made phrase shrinks too."""
    return text[max(_MAX_TRIM - head, 0) : max(len(text) - max(_MAX_TRIM - tail, 0), 0)]


def _stretched(text: str, length: int) -> str:
    """With no length it stays as it is, so that a long text can shrink to a short one."""
    return ((text or "a") * length)[:length] or text
