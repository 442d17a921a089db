"""Reduce a text to the one form that stands for its cause, and name that form.

`x` is the letter that nothing minds. A text is padded with it wherever it still fails, so a side
left bare shows that the position matters. A character gives way only to a rare one of its class,
whose failure shows that the whole class fails: two causes must not meet in one form.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from functools import cache

from pytest_walshadow.guc.text import encode
from pytest_walshadow.subjects.findings import Cause

PLAIN = "x"

_LONG = 32
_MOST_PARTS = 4
_MOST_CLASSES = 40
_OWN_CLASS = {
    "\0": "nul",
    "\t": "tab",
    "\n": "newline",
    "\r": "carriage-return",
    " ": "space",
    "'": "quote",
    "\\": "backslash",
}
_NAMES = {
    **_OWN_CLASS,
    "\x01": "control",
    "\v": "white-space",
    "^": "punctuation",
    '"': "double-quote",
    ".": "dot",
    "-": "minus",
    "/": "slash",
    "_": "underscore",
    "#": "hash",
    "é": "non-ascii",
}
_CATEGORIES = {
    "C": "invisible",
    "M": "combining-mark",
    "N": "unicode-digit",
    "Z": "unicode-space",
    "P": "unicode-symbol",
    "S": "unicode-symbol",
    "L": "unicode-letter",
}
_BOOLEANS = ("on", "off", "true", "false", "yes", "no")


@cache
def kind(char: str) -> str:
    if char in _NAMES:
        return _NAMES[char]
    if "\udc80" <= char <= "\udcff":
        return "non-utf8"
    if not char.isascii():
        category = unicodedata.category(char)[0]
        return "astral" if char > "\uffff" and category != "C" else _CATEGORIES[category]
    if char.isalnum():
        return "digit" if char.isdigit() else "upper-case" if char.isupper() else "letter"
    name = unicodedata.name(char, f"control {ord(char):02x}")
    return name.lower().removesuffix(" sign").replace(" ", "-")


@cache
def stand_ins(char: str, at_edge: bool = False) -> str:
    """The characters that may stand for this one, the most general first."""
    if char in _OWN_CLASS:
        return "\v" if at_edge and char.isspace() else ""
    if not char.isascii():
        ladder = "é" + "\v" * char.isspace() + "日" * (char > "\xff")
    elif char.isalnum():
        ladder = "1" if char.isdigit() else "X" if char.isupper() else ""
    else:
        ladder = "^" if char.isprintable() else "\x01" + "\v" * char.isspace()
    return ladder.partition(char)[0]


def cuts(size: int) -> Iterator[tuple[int, int]]:
    """Spans to delete from a sequence, the widest first. Of a long one, only its ends get fine."""
    width = 1 << max(size - 1, 1).bit_length() - 1
    while width:
        is_cheap = size <= _LONG or size <= _MOST_PARTS * width
        starts = range(0, size, width) if is_cheap else (0, size - width)
        yield from ((start, start + width) for start in starts if width < size)
        width //= 2


def simpler_texts(text: str) -> Iterator[str]:
    if text != PLAIN:
        yield PLAIN
        yield from _simpler_long(text) if len(text) > _LONG else _simpler_short(text)


def _simpler_long(text: str) -> Iterator[str]:
    yield PLAIN * len(encode(text))
    yield from (text[:start] + text[end:] for start, end in cuts(len(text)))
    for start, end in cuts(len(text)):  # where an offset matters, no part can be cut
        yield text[:start] + PLAIN * len(encode(text[start:end])) + text[end:]
    for char in sorted(set(text) - {PLAIN})[:_MOST_CLASSES]:
        yield from (text.replace(char, other) for other in PLAIN + stand_ins(char))


def _simpler_short(text: str) -> Iterator[str]:
    core = text.strip(PLAIN)
    if not core:
        yield from (text[:length] for length in range(2, len(text)))
        return
    left, right = text[: text.index(core)], text[text.index(core) + len(core) :]
    for pads in (
        (PLAIN, PLAIN),
        (PLAIN, right),
        (left, PLAIN),
        (left[1:], right),
        (left, right[1:]),
    ):
        if all(new or not old for new, old in zip(pads, (left, right), strict=True)):
            yield pads[0] + core + pads[1]
    yield from (left + core[:start] + core[end:] + right for start, end in cuts(len(core)))
    yield PLAIN * len(encode(text))
    for char in dict.fromkeys(core.replace(PLAIN, "")):
        for other in PLAIN + stand_ins(char, not (left and right)):
            yield text.replace(char, other)
    for index, char in enumerate(core):
        if char != PLAIN and core.count(char) > 1:
            yield left + core[:index] + PLAIN + core[index + 1 :] + right


def unpadded(text: str) -> str:
    """Without the padding that only shows that its position does not matter."""
    return text[1:-1] if len(text) > 2 and text[0] == text[-1] == PLAIN else text


def length_feature(text: str) -> str:
    return f"length-{1 << len(encode(text)).bit_length() - 1}"


def text_cause(text: str) -> Cause:
    core = text.strip(PLAIN)
    if not text:
        return Cause(frozenset({"empty"}))
    counts = Counter(kind(char) for char in core if char != PLAIN)
    if len(text) > _LONG or (not core and text != PLAIN):
        return Cause(frozenset({*counts, length_feature(text)}))
    if re.fullmatch("[A-Za-z]{2,}", core):
        features = {"boolean" if core.lower() in _BOOLEANS else f"word-{core.lower()}"}
    else:
        plural = {name for name in counts if counts[name] > 1} - {"letter", "digit", "upper-case"}
        features = {f"{name}-twice" if name in plural else name for name in counts}
    if re.match("0[0-9]", text):
        features.add("leading-zero")
    return Cause(frozenset(features), _position(text))


def _position(text: str) -> str:
    padding = text.startswith(PLAIN), text.endswith(PLAIN)
    return {(False, False): "whole", (False, True): "first", (True, False): "last"}.get(padding, "")


def text_without(text: str, smallest: str) -> str:
    """`text`, rid of what makes `smallest` fail; as it is, if it has none of that."""
    if smallest == PLAIN:
        return text
    if not smallest:
        return text or PLAIN
    if len(smallest) > _LONG or not smallest.strip(PLAIN):
        return text[: len(smallest) // 8 + 1] if len(encode(text)) >= len(smallest) else text
    position = _position(smallest)
    wanted = {kind(char) for char in smallest if char != PLAIN}
    kinds = {char: wanted & _kinds(char, bool(position)) for char in set(text) - {PLAIN}}
    if set().union(*kinds.values()) != wanted:
        return text
    if not position:
        blamed = wanted - {"letter", "digit"} or wanted
        return text.translate({ord(char): PLAIN for char in kinds if kinds[char] & blamed})
    first, last = kinds.get(text[0]), kinds.get(text[-1])
    is_exposed = {"first": first, "last": last, "whole": first and last}[position]
    return PLAIN + text + PLAIN if is_exposed else text


@cache
def _kinds(char: str, at_edge: bool) -> frozenset[str]:
    return frozenset(map(kind, char + stand_ins(char, at_edge)))
