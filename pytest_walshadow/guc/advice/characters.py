"""Characters that editors and web pages put in, and that the server takes for letters."""

import re

_STRAYS = (
    (
        "\ufeff",
        "it has a UTF-8 byte order mark (BOM), which PostgreSQL takes for part of a name",
        "save the file as UTF-8 without a BOM",
    ),
    (
        "[\u00a0\u2007\u202f]|\udca0",
        "it has a no-break space, which PostgreSQL takes for a letter",
        "replace it with an ordinary space",
    ),
    (
        "[\u2000-\u200d\u2060\u3000\u00ad]",
        "it has an invisible or unusual space character, which PostgreSQL takes for a letter",
        "retype the line",
    ),
    (
        "[\u2018\u2019\u201c\u201d\u201e\u00b4\udc91-\udc94]",
        "it has curly quotes, which PostgreSQL takes for letters",
        "use straight single quotes (')",
    ),
    (
        "[\u2010-\u2015\u2212]",
        "it has a typographic dash, which PostgreSQL takes for a letter",
        "use the ASCII minus sign (-)",
    ),
    (
        "[\uff01-\uff5e]",
        "it has full-width characters, which PostgreSQL takes for letters",
        "retype them in ASCII",
    ),
    (
        "[\x85\u2028\u2029]",
        "it has a Unicode line separator, and only a line feed ends a line",
        "save the file with LF or CRLF line endings",
    ),
)


def stray_character(text: str) -> tuple[str, str] | None:
    """The cause and the fix, if `text` holds such a character."""
    if text.isascii():
        return None
    return next(((cause, fix) for pattern, cause, fix in _STRAYS if re.search(pattern, text)), None)


def wide_encoding(data: bytes) -> str | None:
    """The encoding of a file that was saved with more than one byte to an ASCII character."""
    if re.match(rb"\xff\xfe\0\0|\0\0\xfe\xff|(?:[^\0]\0\0\0){2}|(?:\0\0\0[^\0]){2}", data):
        return "UTF-32"
    if re.match(rb"\xff\xfe|\xfe\xff|(?:[^\0]\0){3}|(?:\0[^\0]){3}", data):
        return "UTF-16"
    return None
