"""Hide the passwords in any text that may hold a conninfo: a value, a conf line, a log, a report.

The text's quoting is not known here. A conninfo's own quotes may stand as typed (`'a b'`), doubled
by a conf or by SQL (`''a b''`), or escaped by a conf or by a Python repr (`\\'a b\\'`). Where a
password's end is in doubt, too much is hidden rather than too little.
"""

import re

MASK = "********"

_CONTROL_NAMES = {"\0": "<NUL>", "\t": "<TAB>", "\n": "<LF>", "\r": "<CR>", "\ufeff": "<BOM>"}

_BLANK = r"(?:[ \t\f\v\r]|\\+[tnrf])"
# Also sslpassword and PGPASSWORD, but neither password_encryption nor passfile.
_KEYWORD = rf"(?:password|oauth_client_secret|scram_(?:client|server)_key){_BLANK}*={_BLANK}*"
_SECRET = re.compile(
    rf"""
    (?P<uri>postgres(?:ql)?(?:\+\w{{1,20}})?://[^:/@\s]*:) (?:(?!://)[^\n])*? (?=@[^@\s]*(?:\s|$))
    | (?P<query>[?&]{_KEYWORD}) (?:[^&\s']|'(?![\s)\],]|$))*
    | (?P<keyword>{_KEYWORD})
      (?: '' (?:\\\\(?:\\\\|''|\\'|.)|\\.|[^'\\\n]|'(?!'))* (?:''|\\?$)
        | \\+' (?:\\\\(?:\\\\|''|\\'|.)|\\[^'\n]|[^\\\n])* (?:\\'|\\?$)
        | ' (?:\\.|[^'\\\n])* (?:'|\\?$)
        | " (?:\\.|[^"\\\n])* "
      )? (?:\\+[^\\\n]?|''|[^\s'\\]|'(?![\s)\],]|$))*
    """,
    re.IGNORECASE | re.MULTILINE | re.VERBOSE | re.ASCII,
)


def mask_passwords(text: str) -> str:
    """`text` with each password of a keyword or URI conninfo replaced by asterisks."""
    return _SECRET.sub(_mask, text)


def _mask(match: re.Match[str]) -> str:
    lead = match["uri"] or match["query"] or match["keyword"]
    return lead if lead == match[0] else lead + MASK


def visible(text: str) -> str:
    """`text` on one line, with control and invisible characters and stray bytes spelled out."""
    return text if text.isprintable() else "".join(map(_spell, text))


def _spell(char: str) -> str:
    code = ord(char)
    if char.isprintable():
        return char
    if 0xDC80 <= code <= 0xDCFF:  # surrogateescape: a byte that is not UTF-8
        return f"<0x{code - 0xDC00:02X}>"
    return _CONTROL_NAMES.get(char, f"<U+{code:04X}>")
