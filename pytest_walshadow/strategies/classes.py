"""The classes of text and of names, each with the rule of PostgreSQL that it tests.

The sweep lists their members, and the strategies draw and combine them. Nothing here is computed by
the model, so a mistake in the model is not also a gap in the inputs that test it.
"""

import itertools
import re
import string
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache

from pytest_walshadow.strategies.vocabulary import ASCII, MARKS, NON_ASCII, TOKEN_ALPHABET, split


@dataclass(frozen=True)
class InputClass:
    """A kind of input. A finding takes its id and its explanation from the class that shows it."""

    id: str
    why: str = ""
    """The rule, if one sentence is right for every member. One rule makes one finding."""
    members: Sequence[str] = field(default=(), compare=False, repr=False)
    """The plainest comes first."""
    pattern: str = field(default="", compare=False, repr=False)
    """It matches in any text that holds this class among others, as a drawn one does."""
    is_exotic: bool = field(default=False, compare=False)
    is_broad: bool = field(default=False, compare=False)
    """Whether it only sums up narrower classes, as `punctuation` does."""
    is_plain: bool = field(default=False, compare=False)
    """Whether a tool that fails on it may fail on anything."""


Labelled = tuple[InputClass | None, str]


def members_of(classes: Iterable[InputClass]) -> Iterator[Labelled]:
    return ((each, member) for each in classes for member in each.members)


def matching(classes: Iterable[InputClass], text: str) -> set[InputClass]:
    return {each for each in classes if each.pattern and re.search(each.pattern, text)}


# Characters

_QUOTES = "Between quotes, a quote is written '' or \\', and is kept."
_BACKSLASHES = "Between quotes a backslash starts an escape (\\n, \\101), so one is written \\\\."
_NEWLINES = "A value cannot span lines: a newline is written \\n."
_BLANKS = "Between quotes, every blank is kept as it is."
_HASHES = "Between quotes, # starts no comment."
_ONE_PASS = "Escapes are made and undone in one pass: what one yields never starts another."
_CONTROLS = "A control character stands as it is, or as a three-digit octal escape."
_UNICODE = "Bytes beyond ASCII are kept as they are: never folded, normalized or recoded."
_RETYPED = "A value is text: what looks like a number, an amount or a keyword is kept as it is."
_UNLIMITED = "The server sets no limit on the length of a value, a name or a file."
LINE_ENDS = "Only a newline ends a line. A carriage return is a blank, and elsewhere plain text."
NO_NUL = "No file can carry a NUL: the server cuts the value there."

_PUNCTUATION = InputClass(
    "punctuation", "Between quotes, only ' and \\ are special.", pattern=".", is_broad=True
)
_CONTROL = InputClass("control", _CONTROLS, pattern=".", is_exotic=True, is_broad=True)
_WIDE = InputClass("non-ascii", _UNICODE, pattern=".", is_broad=True)
NOT_UTF8 = InputClass(
    "non-utf8", "The server reads bytes, which need not be UTF-8.", (), "[\udc80-\udcff]", True
)
_CHARACTERS = {
    "\0": ("nul", NO_NUL),
    "\t": ("tab", _BLANKS),
    "\n": ("newline", _NEWLINES),
    "\r": ("carriage-return", LINE_ENDS),
    " ": ("space", _BLANKS),
    "'": ("quote", _QUOTES),
    "\\": ("backslash", _BACKSLASHES),
    "#": ("hash", _HASHES),
    '"': ("double-quote", "A double quote is plain text: it neither quotes nor is dropped."),
}
_SHORT_NAMES = {".": "dot", "-": "minus", "/": "slash", "_": "underscore"}
_CATEGORIES = {"C": "invisible", "M": "combining-mark", "N": "unicode-digit", "Z": "unicode-space"}


@cache
def character(char: str) -> tuple[InputClass, ...]:
    """Its own class, then the broad one. `^`, `\\x01` and `é` stand for the broad ones."""
    if char.isascii() and char.isalnum():
        name = "digit" if char.isdigit() else "upper-case"
        return () if char.islower() else (InputClass(name, _RETYPED, pattern="."),)
    if "\udc80" <= char <= "\udcff":
        return (NOT_UTF8,)
    broad = _WIDE if not char.isascii() else _PUNCTUATION if char.isprintable() else _CONTROL
    if char in "^\x01é":
        return (broad,)
    if char in _CHARACTERS:
        own = InputClass(*_CHARACTERS[char], pattern=".", is_exotic=char in "\0\r")
        return (own,) if char.isspace() or char == "\0" else (own, broad)
    if broad is _WIDE:
        other = "astral" if char > "\uffff" else "unicode-character"
        name, why = _CATEGORIES.get(unicodedata.category(char)[0], other), _UNICODE
    elif broad is _CONTROL:
        name, why = f"control-{ord(char):02x}", _CONTROLS
    else:
        name = _SHORT_NAMES.get(char) or unicodedata.name(char).lower().removesuffix(" sign")
        why = f"Between quotes, {char} is plain text."
    is_exotic = broad is not _PUNCTUATION
    return InputClass(name.replace(" ", "-"), why, pattern=".", is_exotic=is_exotic), broad


@cache
def _placed(char: str, place: str) -> InputClass:
    """A character that comes `first`, `last` or `twice`."""
    own = character(char)[0]
    why = _BLANKS if char.isspace() and place != "twice" else own.why
    return InputClass(f"{own.id}.{place}", why, (), ".", own.is_exotic, is_broad=True)


def _pair(first: str, second: str) -> InputClass:
    if first == second:
        return _placed(first, "twice")
    chars = {first, second}
    why = _ONE_PASS if chars <= set("'\\\n") else _HASHES if "#" in chars else ""
    name = "+".join(sorted(character(char)[0].id for char in chars))
    return InputClass(name, LINE_ENDS if chars == {"\r", "\n"} else why, is_exotic="\r" in chars)


def in_each_place(chars: Iterable[str]) -> Iterator[Labelled]:
    for char in chars:
        yield from ((character(char)[0], f"x{char}x"), (_placed(char, "first"), f"{char}x"))
        yield from ((_placed(char, "last"), f"x{char}"), (character(char)[0], char))
        yield _placed(char, "twice"), f"x{char}{char}x"


# Whole texts

EMPTY = InputClass("empty", "An empty value is a value, written ''.", [""], r"\A\Z")
KEYWORD = InputClass(
    "keyword",
    _RETYPED,
    split("""
        on off true false yes no t f y n ON Off TRUE False Yes NO none None NONE null NULL Null nil
        undefined default DEFAULT auto all nan NaN inf Infinity -inf include include_dir MixedCase
        <nil> N/A unset disabled
    """),
    r"(?i)\A\s*(on|off|true|false|yes|no|none|null|nil|default|nan|inf|infinity)\s*\Z",
)
DOTTED_WORD = InputClass(
    "dotted-word",
    _RETYPED,
    split("work_mem a.b a.b.c a1.b2 _._ A.B é.b x.é pg_catalog.english en_US.UTF-8 www.a.invalid"),
)
NUMBER = InputClass(
    "number",
    _RETYPED,
    split("""
        007 0640 0.0 1.0 1.50 -1.5 +1.5 0.00001 1E3 1e+3 1e-7 1.e3 1.5e3 1.5e 1e999 0x1F 0X1F 0x1G
        0x1p4 0x1.8 0b101 0o17 1_000 1,000 1,5 1.2.3 10.0.0.1 12:30 1x1 1000000 2026-01-02 7٣ 1² 1é
        1_ 50% 0/16B3748 2026-01-02T03:04:05Z 10.0.0.0/8 ::1 9e107d9d372bb6826bd81d3542a419d6
        123e4567-e89b-12d3-a456-426614174000 -0 -0.0 08 0089
    """),
    r"\A\s*[+-]?\.?\d",
)
# Just past what a float, an int, a double and a long hold.
_PRECISE = InputClass(
    "precise-number",
    _RETYPED,
    [
        *(str(2**bits + 1) for bits in (24, 31, 32, 53, 64, 100)),
        *split("0.1 0.123456789 1234567.5 3.14159265358979323846 1.5e39 1.5e-46"),
    ],
)
_AMOUNT = InputClass(
    "amount",
    _RETYPED,
    split("""
        8MB 8mb 8KB 1024kB 1000kB 1GB 1TB 8Mi 8MiB 8M 8k 1.5GB .5GB 1.GB -1.5s 1e3kB 0x10MB 010MB
        120s 1000ms 90min 5m 24h 1d 1h30min 8MB1 500µs PT5M 1500ms 1536kB 61s
    """),
)
ESCAPE = InputClass(
    "escape",
    _ONE_PASS,
    [
        *(f"\\{text}" for text in (*'ntrbf0"', "101", "000", "x41", "x00", "u0041", "u0000")),
        *map("".join, itertools.product("'\\n", repeat=3)),
        *("\\\\\\\\", "''''", "\\\n", "C:\\x\\new", "\\\\host\\x", "x'x'x'x'x", "x\\x\\x\\x\\x"),
    ],
    r"\\[\\'0-7bfnrt]",
)
VARIABLE = InputClass(
    "variable",
    "The server expands nothing in a value: no variable, placeholder or home directory.",
    split("""
        $HOME ${HOME} $PATH ${PATH} ${x} ${x:-y} $x $$ $$x$$ $1 $& $` $(x) `x` $libdir ~ ~/x ~root
        %s %d %% %(x)s %(name)s %m[%p] %PATH% {} {0} {x} {{x}} {name} {value} {port} {%x%} #{x}
        <%=x%> @x@ __x__ \\1 \\g<0>
    """),
    r"\$[A-Z0-9{(&`]|%[sd(]|\{.*\}|\A~",
)
_MARKUP = InputClass(
    "markup",
    "The server decodes no other format in a value: no HTML, URL, JSON or terminal code.",
    split("&amp; &#39; <x> %20 %00 x+x AAAA [x] [] (x) /*x*/ --x \x1b[1mx\x1b[0m x@y.z"),
)
_PATH = InputClass(
    "path",
    "A path or a list is kept as it is written: not tidied, sorted or matched against files.",
    [*split("/x /x/ x//x ./x x/./x x/../x *.* x,x z,a x,,x"), "x, x", "x , x", '"x", "y"'],
)
_QUOTED = InputClass("quoted", _QUOTES, split("""'x' "x" '' "" E'x' 'x'x'"""), r"\A'.*'\Z")
_BLANK_RUN = InputClass(
    "blanks",
    _BLANKS,
    ["x  x", "x   x", "x x x", "x\tx\tx", "8 MB", "on ", "1 ", "8MB ", "1.5 ", "\xa0x", "x\u3000"],
)
_LINES = InputClass(
    "lines",
    _NEWLINES,
    [
        *("x\n\nx", "x\nx\nx\nx\nx", "x\n x", "x \nx", "x\n#x", "x\\\nx", "on\n", "1\n", "8MB\n"),
        *("1.5\n", "x\r\nx", "x\na.c = 1", "x'\na.c = 'x", "x\\'\na.c = 1 #"),
    ],
)
_LINE_LIKE = InputClass(
    "line-like",
    "Between quotes, nothing starts a comment, a directive or another setting.",
    ["include 'x'", "a.b = 'x'", "x' # x", *(f"x {m} x" for m in (*"#;=:!%&|", "//", "--", "&&"))],
)
_SECRET = InputClass(
    "password",
    "A password or a command is part of the value, and must reach the server whole.",
    [
        *("host=h password=secret", "host='h h' password='s\\'s'", "postgresql://u:secret@h/d?x=1"),
        "cp \"%p\" '/a b/%f' && true",
    ],
)
UNICODE_FORM = InputClass(
    "unicode-form",
    _UNICODE,
    # Composed, decomposed, compatible, changed by case, outside Latin-1, and outside 16 bits.
    ["é", "e\u0301", "ﬁ²＇\u212b", "ßİΣ", "日’", "😀", "\ufeffx\u200b", "x\u2028\x85\xa0x"],
    is_exotic=True,
)
LENGTH = InputClass(
    "length",
    _UNLIMITED,
    [*("x" * (size + 1) for size in (64, 256, 1024, 8192, 70_000)), "é" * 600],
    r"(?s)\A.{48}|[^\0-\x7f]{12}",
    is_exotic=True,
)
MANY = InputClass("many-settings", _UNLIMITED, is_exotic=True)
HABITS = (
    *(KEYWORD, DOTTED_WORD, NUMBER, _PRECISE, _AMOUNT, ESCAPE, VARIABLE, _MARKUP, _PATH, _QUOTED),
    *(_BLANK_RUN, _LINES, _LINE_LIKE, _SECRET, UNICODE_FORM),
)
"""Texts that a language or a library is in the habit of interpreting. Every role meets them."""
TOKEN = InputClass(
    "token",
    _RETYPED,
    ["".join(chars) for n in (1, 2, 3) for chars in itertools.product(TOKEN_ALPHABET, repeat=n)],
)
"""Every short text over the characters that decide whether a value needs quotes."""

ONE_OF_EACH: Sequence[Labelled] = (
    (None, "z"),
    (EMPTY, ""),
    *((character(text[1])[0], text) for text in ("z z", "z'z", "z\\z", "z\nz", "z=z")),
    *((_placed(" ", "first"), " z "), (_placed("\\", "last"), "z\\"), (_pair(" ", "#"), "z #z")),
    *((_QUOTED, "'z'"), (_PATH, '"z", "y"'), (_PATH, "/z/z"), (character("*")[0], "*")),
    *((VARIABLE, "\\1$1&"), (VARIABLE, "%s %m"), (DOTTED_WORD, "z.z")),
    *((NUMBER, text) for text in split("7 0 -7 0640 1.50 1e-05 127.0.0.1")),
    *((KEYWORD, "true"), (_AMOUNT, "8MB"), (_AMOUNT, "1.5GB")),
    *((_WIDE, "é日"), (LENGTH, "z" * 1100)),
)
"""The values that are tried in pairs with other things."""


def essential_texts() -> Iterator[Labelled]:
    """What every tool must get right, whatever the setting."""
    yield EMPTY, ""
    yield from in_each_place((" ", "^", *MARKS, "é", "😀", "\x01", "\x7f", "X", "1"))


def all_texts() -> Iterator[Labelled]:
    """Each character in each place, pairs of marks, every habit, and lengths around buffers."""
    yield from essential_texts()
    for pair in itertools.product(MARKS[:9], repeat=2):
        forms = ("x{}{}x", "{}{}")
        yield from ((_pair(*pair), form.format(*pair)) for form in forms)
    for char in (*ASCII, *NON_ASCII):
        if char not in string.ascii_letters + string.digits:
            yield from in_each_place(char)
            yield from ((NUMBER, f"1{char}1"), (None, f"x{char}7"))
    yield from members_of((*HABITS, TOKEN, LENGTH))
    yield from ((_BLANK_RUN, f"{amount} ") for amount in _AMOUNT.members)
    yield from ((_LINE_LIKE, f"x {mark} x") for mark in string.punctuation)
    yield from ((ESCAPE, "".join(chars)) for chars in itertools.product("'\\n", repeat=4))
    yield from ((ESCAPE, f"\\{char}") for char in string.ascii_lowercase + "178NU")
    for size in (64, 256, 1024, 4096, 65536):
        yield from ((LENGTH, "x" * length) for length in (size - 1, size, size + 1))
    yield from ((LENGTH, "x" * 140_000), (LENGTH, "1" * 5000))


def mixed_texts() -> Iterator[str]:
    """Long values, each of which tries many things at once. The first two hold every character."""
    yield from (f"x{ASCII}x", f"x{'x'.join(NON_ASCII)}x")
    for piece, lead in itertools.product(("'", "\\", "\n", "é", "😀", "x ", "x,"), ("", "x")):
        yield from (lead + piece * count for count in (20, 300, 3000, 9000))
    yield from ("x" + first.join(ASCII) + "x" for first in (*ASCII, *NON_ASCII))
    plane = [chr(code) for code in range(0x80, 0x10000) if not 0xD800 <= code < 0xE000]
    yield from ("".join(plane[start : start + 4096]) for start in range(0, len(plane), 4096))


@lru_cache(maxsize=4096)
def in_text(text: str) -> frozenset[InputClass]:
    """The classes that a value holds."""
    found = matching((EMPTY, LENGTH, *HABITS), text)
    for char in set(text):
        found.update(character(char))
        if not (char.isascii() and char.isalnum()):
            places = {"first": text[0] == char, "last": text[-1] == char}
            places["twice"] = text.count(char) > 1
            found.update(_placed(char, place) for place in places if places[place])
    return frozenset(found)


# Names

PLAIN_NAME = "a.b"
_NAME_LETTERS = "A name may hold digits, underscores and any character beyond ASCII."
MALFORMED = "A name is one identifier, or two joined by a dot; anything else is a syntax error."
NAME_CASE = InputClass(
    "name-upper-case", "The server ignores the case of ASCII in a name.", ("A.B", "a.B"), "[A-Z]"
)
NAME_DIGIT = InputClass("name-digit", _NAME_LETTERS, ["a1.b2"], "[0-9]")
WIDE_NAME = InputClass(
    "name-non-ascii",
    _NAME_LETTERS,
    ("é.b", "a.é", "É.b", "日.b", "a.\xa0", "e\u0301.b", "ﬁ.\u212a"),
    r"[^\0-\x7f]",
)
VALID_NAMES = (
    *(NAME_CASE, NAME_DIGIT, WIDE_NAME),
    InputClass("name-underscore", _NAME_LETTERS, split("_._ a_a.b_b a__a._b"), "_"),
    InputClass(
        "name-like-a-directive",
        "Only the whole names include, include_dir and include_if_exists are directives.",
        split("include.b includer.b include_dir.b a.include"),
        r"(?i)include(?!(_dir|_if_exists)?\Z)",
    ),
    InputClass(
        "name-with-a-word",
        "A dotted name is a setting of its own, whatever words it is made of.",
        split("a.password a.b_command on.off primary.b walshadow2.b a.shared_buffers"),
    ),
    InputClass(
        "name-length",
        _UNLIMITED,
        ("a." + "b" * 62, "a" * 64 + ".b", "a." + "b" * 300),
        r"(?s)\A.{48}",
        is_exotic=True,
    ),
)
MALFORMED_NAMES = (
    InputClass(
        "name-blank",
        MALFORMED,
        ("a b", " a.b", "a.b ", "a.b\n", "\na.b", "a.b = 1\na.c"),
        r"[ \t-\r]",
    ),
    InputClass(
        "name-dots", MALFORMED, ("a.b.c", "", ".", ".b", "a.", "a..b"), r"\..*\.|\A\.|\.\Z|\A\Z"
    ),
    InputClass("name-digit-first", MALFORMED, ("a.1", "1.b", "1a.b", "1"), r"(\A|\.)[0-9]"),
    InputClass(
        "name-punctuation",
        MALFORMED,
        ("#a.b", "a.b#", "a.b\0", "'a.b'", '"a.b"', "a-b"),
        r"(?a)[^\w.\s\x80-\U0010ffff]",
    ),
)
ANY_MARK_IN_A_NAME = InputClass(
    "name-punctuation",
    MALFORMED,
    [
        *(f"a{char}a.b" for char in ASCII if not char.isalnum() and char != "_"),
        *(f"a.b{char}b" for char in "$-:/"),
    ],
)
# U+212A and U+017F turn into ASCII letters under Unicode's rules of case.
UNKNOWN_NAME = InputClass(
    "name-unknown",
    "This major has no such setting, and only a dotted name may be new.",
    ("workmem", "wor\u212a_mem", "\u017fsl", "\ufeffwork_mem", "work_mem\xa0"),
    r"\A[^.]+\Z",
)
OLD_NAME = InputClass(
    "name-old", "An old name stands for the current one.", (), "(?i)^(sort|vacuum)_mem$|_ecdh_"
)


@lru_cache(maxsize=4096)
def in_name(name: str) -> set[InputClass]:
    """The classes of a name that is not built in."""
    return matching((*VALID_NAMES, *MALFORMED_NAMES, UNKNOWN_NAME), name)
