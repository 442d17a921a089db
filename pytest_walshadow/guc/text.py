"""The server works on bytes. Here they travel in `str`, with surrogates for what is not UTF-8."""

from pytest_walshadow.guc.problems import ConfError, Entry, problem_at
from pytest_walshadow.masking import visible

BLANKS = " \t\n\v\f\r"
NAME_BYTES = 63
_LONGEST_EXCERPT = 200


def encode(text: str | bytes) -> bytes:
    if not isinstance(text, str):
        return bytes(memoryview(text))
    try:
        return text.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError as error:
        message = f"the lone surrogate {text[error.start]!a} stands for no bytes"
        raise ConfError(problem_at(Entry("", ""), "unwritable", message, "remove it")) from None


def decode(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def fold(text: str) -> str:
    """Lower case as the server knows it: ASCII letters only."""
    if text.isascii():
        return text.lower()
    return text.encode("utf-8", "surrogatepass").lower().decode("utf-8", "surrogatepass")


class Names(frozenset[str]):
    """Lower-case names, among which any spelling is found: `"TimeZone" in names`."""

    def __contains__(self, name: object) -> bool:
        return super().__contains__(fold(name) if isinstance(name, str) else name)


def cut_to_name(text: str) -> str:
    """Keep the bytes that fit an identifier, even if that splits a character."""
    return decode(encode(text)[:NAME_BYTES])


def excerpt(text: str) -> str:
    """Quote a user's text for a message: on one line, bounded, with nothing invisible."""
    shown = visible(text[:_LONGEST_EXCERPT])
    return f'"{shown}..."' if len(text) > _LONGEST_EXCERPT else f'"{shown}"'
