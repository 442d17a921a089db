"""The inputs of an exhaustive run: every short text over one byte of each class."""

import itertools
import string
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pytest_walshadow.guc import quote
from pytest_walshadow.guc.text import decode
from pytest_walshadow.strategies.vocabulary import UNITS

MAX_LENGTH = 8

_DIGITS = string.digits.encode()
_ASCII_LETTERS = string.ascii_letters.encode()
_LETTERS = _ASCII_LETTERS + b"_" + bytes(range(0x80, 0x100))
_C_SPACES = b" \t\n\v\f\r"


def _each(text: bytes) -> list[bytes]:
    return [bytes([byte]) for byte in text]


def _any_case(letters: bytes) -> list[bytes]:
    return [letter + letter.upper() for letter in _each(letters)]


# Every set of bytes that a rule of guc-file.l names. NUL ends the C string that holds a token.
LEXER_SETS = (
    *(b" \t\r", b"+-", _DIGITS, string.hexdigits.encode(), _ASCII_LETTERS, b"eE", _LETTERS),
    *(_LETTERS + _DIGITS + b"-._:/", *_each(b"\n#=.'\\0x\0")),
)
# Those of the STRING rule and DeescapeQuotedString(), and what may follow a closing quote.
STRING_SETS = (b" \t\r", b"01234567", *_each(b"\n#'\\0bfnrt\0"))
# Those of strtol() and strtod(): bases 2, 8, 10 and 16, exponents, `inf` and `nan`.
NUMBER_SETS = (
    *(_C_SPACES, b"01", b"01234567", _DIGITS, string.hexdigits.encode()),
    *(*_each(b"+-.0"), *_any_case(b"bxepinfa")),
)
# The byte that stands for a class is its first here. A 5 makes halves, where rounding is in doubt.
_PREFERRED = b"aex 158z!" + _ASCII_LETTERS + bytes(range(0x100))


def byte_classes(sets: Sequence[bytes]) -> list[bytes]:
    """Group the 256 bytes by which of the sets they are in. A class starts with its stand-in."""
    classes: dict[tuple[bool, ...], bytearray] = {}
    for byte in dict.fromkeys(_PREFERRED):
        classes.setdefault(tuple(byte in each for each in sets), bytearray()).append(byte)
    return [bytes(members) for members in classes.values()]


def _alphabet(sets: Sequence[bytes]) -> bytes:
    return bytes(members[0] for members in byte_classes(sets))


class Space(NamedTuple):
    """Each text over `alphabet`, in the place of each frame's `%b`."""

    kind: str
    frames: Sequence[bytes]
    alphabet: bytes
    setting: str | None = None
    """If there is one, the inputs are its values. Otherwise they are lines of a file."""
    max_length: int = MAX_LENGTH

    def conf(self, text: bytes) -> str:
        """One input as a whole file."""
        return f"{self.setting} = {quote(decode(text))}\n" if self.setting else decode(text)

    def size(self, length: int) -> int:
        """How many inputs have a text of up to this length."""
        texts = sum(len(self.alphabet) ** each for each in range(min(length, self.max_length) + 1))
        return len(self.frames) * texts


def _frames(words: str, around: bytes = b"%b") -> list[bytes]:
    """In each word, `?` marks the place of the text."""
    return [around % word.encode().replace(b"?", b"%b") for word in words.split()]


def _values(words: str) -> list[bytes]:
    return _frames(words, b"x.y = %b\n")


# Between them, the frames of a list tell any two of its classes apart.
LEXER_FRAMES = (
    *_frames("?x.y=1 x?.y=1 x.?y=1 x.y?z=1 x.y?1", b"%b\n"),
    *_values("? ?1 1? a? a?a a.a? ?x1 0?a1 0x?1 1.? 1.?1 1.e?1 1?! ?a' '?' 'a?' 'a?a' '?''"),
)
STRING_FRAMES = _values(r"'a?a' '\?' 'a\?a' '\1?a' 'a\0?a' 'a\10?' 'a'? 'a'?! '?''")
NUMBER_FRAMES = _frames("? ?1 1? 0? 1?1 0?1 0b? 0x? ?x1 0x1.?1 1e?1 ?nf i?f in? n?n 1?B 1k? 1?s")

_ALL_BYTES = bytes(range(0x100))
_AMOUNT = b" -015.ex"  # enough of a number to put every kind of it before a unit
_MEMORY, _TIME = (bytes(dict.fromkeys("".join(units).encode())) for units in UNITS.values())

# These settings have wide ranges and no check hook, and do nothing to the session that sets them.
SPACES = (
    Space("each byte", (*LEXER_FRAMES, *STRING_FRAMES), _ALL_BYTES, max_length=1),
    Space("value", _values("?"), _alphabet(LEXER_SETS)),
    Space("line", [b"%b\n"], _alphabet(LEXER_SETS)),
    Space("quoted value", _values("'?'"), _alphabet(STRING_SETS)),
    *(
        Space("each byte", NUMBER_FRAMES, _ALL_BYTES[1:], setting, max_length=1)
        for setting in ("log_parameter_max_length_on_error", "vacuum_cost_delay")
    ),
    Space("integer", [b"%b"], _alphabet(NUMBER_SETS).replace(b"\0", b""), "geqo_generations"),
    Space("real", [b"%b"], _alphabet(NUMBER_SETS).replace(b"\0", b""), "jit_above_cost"),
    Space("memory unit", [b"%b"], _AMOUNT + _MEMORY + b"b", "log_temp_files"),
    Space("memory unit", [b"%b"], _AMOUNT + _MEMORY + b"b", "min_parallel_table_scan_size"),
    Space("time unit", [b"%b"], _AMOUNT + _TIME, "log_min_duration_sample"),
    Space("time unit", [b"%b"], _AMOUNT + _TIME, "vacuum_cost_delay"),
)

_TAIL_LENGTH = 3
_CHUNK_INPUTS = 40_000


class Chunk(NamedTuple):
    """The inputs of a space whose texts are one of `heads`, then any `tail_length` characters."""

    space: Space
    heads: Sequence[bytes]
    tail_length: int

    @property
    def size(self) -> int:
        shorter = 0 if self.heads[0] else self.space.size(self.tail_length - 1)
        tails = len(self.space.frames) * len(self.space.alphabet) ** self.tail_length
        return int(shorter + len(self.heads) * tails)

    def inputs(self) -> list[bytes]:
        """The chunk with the empty head also has the texts that are shorter than a tail."""
        alphabet = self.space.alphabet
        tails = list(_texts(alphabet, [self.tail_length]))
        texts = [] if self.heads[0] else list(_texts(alphabet, range(self.tail_length)))
        texts += [head + tail for head in self.heads for tail in tails]
        return [frame % text for frame in self.space.frames for text in texts]


def chunks(length: int, shard: int = 1, shards: int = 1) -> Iterator[Chunk]:
    """Between them, the shards have each input with a text of up to this length exactly once."""
    return itertools.islice(_all_chunks(length), shard - 1, None, shards)


def _all_chunks(length: int) -> Iterator[Chunk]:
    for space in SPACES:
        longest = min(length, space.max_length)
        tail_length = min(longest, _TAIL_LENGTH)
        heads = _texts(space.alphabet, range(longest - tail_length + 1))
        count = max(1, _CHUNK_INPUTS // space.size(tail_length))
        while some := list(itertools.islice(heads, count)):
            yield Chunk(space, some, tail_length)


def _texts(alphabet: bytes, lengths: Sequence[int]) -> Iterator[bytes]:
    for length in lengths:
        yield from map(bytes, itertools.product(alphabet, repeat=length))
