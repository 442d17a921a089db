"""The server works on bytes. Here they travel in `str`, with surrogates for what is not UTF-8."""

from collections.abc import Iterable
from functools import lru_cache

from pytest_walshadow.guc.problems import ConfError, no_entry, problem_at
from pytest_walshadow.masking import visible

BLANKS = " \t\n\v\f\r"
NAME_BYTES = 63
_MAX_EXCERPT = 200
_MAX_COMPARED = 80


def encode(text: str | bytes) -> bytes:
    if not isinstance(text, str):
        return bytes(memoryview(text))
    try:
        return text.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError as error:
        message = f"the lone surrogate {text[error.start]!a} stands for no bytes"
        raise ConfError(problem_at(no_entry(), "unwritable", message, "remove it")) from None


def decode(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def fold(text: str) -> str:
    """Lower case for ASCII letters only, as in guc_name_compare."""
    if text.isascii():
        return text.lower()
    return text.encode("utf-8", "surrogatepass").lower().decode("utf-8", "surrogatepass")


class Names(frozenset[str]):
    """Lower-case names, among which any spelling is found: `"TimeZone" in names`."""

    def __contains__(self, name: object) -> bool:
        return super().__contains__(fold(name) if isinstance(name, str) else name)


def cut_to_name(text: str) -> str:
    """truncate_identifier before an encoding is known, so it may split a character."""
    return decode(encode(text)[:NAME_BYTES])


def excerpt(text: str) -> str:
    """Quote a user's text for a message: on one line, bounded, with nothing invisible."""
    shown = visible(text[:_MAX_EXCERPT])
    return f'"{shown}..."' if len(text) > _MAX_EXCERPT else f'"{shown}"'


def nearest(word: str, known: Iterable[str], cutoff: float = 0.7) -> str | None:
    """The known word that is most like `word`, if any is alike enough."""
    return next(iter(close_matches(word, known, 1, cutoff)), None)


def close_matches(word: str, known: Iterable[str], count: int, cutoff: float = 0.6) -> list[str]:
    from difflib import get_close_matches  # noqa: PLC0415 (slow, and a valid conf needs none)

    word = word[:_MAX_COMPARED]
    letters = _letters(word)
    # Words can be no more alike than their letters are. difflib knows that too, but counts slowly.
    share = cutoff / 2 - 1e-9  # so that no rounding loses a word
    candidates = [w for w in known if len(letters & _letters(w)) >= share * (len(word) + len(w))]
    return get_close_matches(word, candidates, count, cutoff)


@lru_cache(4096)
def _letters(word: str) -> frozenset[str]:
    """As a set that counts repeats: `noon` has n, o, oo and nn."""
    return frozenset(letter * n for letter in set(word) for n in range(1, word.count(letter) + 1))


def misspelt(word: str, known: Iterable[str]) -> str | None:
    """The known word from which `word` differs by a slip or two. Stricter than `nearest`."""
    alike = (each for each in known if each[:1] == word[:1] and abs(len(each) - len(word)) <= 2)
    return nearest(word, alike, 0.85)
