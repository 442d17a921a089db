"""Make text safe to show: hide the passwords in it, and spell out what the eye would miss.

The text may be a value, a conf line, a log or a report, so its quoting is not known. A conninfo's
own quotes may stand as typed, doubled by a conf or by SQL, or escaped by a shell or by `repr`.
Where a password's end is in doubt, too much is hidden rather than too little.
"""

import re
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pytest_walshadow.guc import Problem

MASK = "********"

_CONTROL_NAMES = {"\0": "<NUL>", "\t": "<TAB>", "\n": "<LF>", "\r": "<CR>", "\ufeff": "<BOM>"}

_BLANKS = r"(?:\s|\\{1,4}[tnrf])*"
# Also sslpassword and PGPASSWORD, but neither password_encryption nor passfile.
_KEYWORD = rf"""(?:password|client_secret|scram_(?:client|server)_key)["']?{_BLANKS}={_BLANKS}"""
# The quote that closes the text around a conninfo is no part of its last word.
_INNER_QUOTE = r"""['"»](?![)\]},;]{0,9}(?:\s|$))"""
_SECRET = rf"""(?imxa)
    (?P<uri> ://[^:/\s]*: ) (?!\d{{1,5}}/) (?:(?!://).)*? (?=@[^@\s]*(?:\s|$))
    | (?P<query> [?&]{_KEYWORD} ) (?:[^&'"\n]|''|{_INNER_QUOTE})*
    | (?P<keyword> {_KEYWORD} )
      (?: (?P<quote> '\\'' | '"'"' | '{{1,8}} | "{{1,8}} | \\{{1,8}}['"] )
          (?: [\s\S]{{0,1000}}?(?<!\\)(?P=quote) | (?:[\s\S]{{0,1000}}(?P=quote))?.* ) )?
      (?: [^\s'"»\\]+ | \\+[\s\S]? | '' | {_INNER_QUOTE} )*
"""
_QUOTED = r"""(?<=")[^"]+(?=")|(?<=')[^']+(?=')"""


def mask_passwords(text: str) -> str:
    """`text` with each password of a keyword or URI conninfo replaced by asterisks."""
    return re.sub(_SECRET, _mask, text) if _may_hold_a_secret(text) else text


def mask_value(name: str, value: str) -> str:
    """A setting's value without passwords: all of it is one if the name says so."""
    is_password = name.lower().endswith("password") and value
    return MASK if is_password else mask_passwords(value)


def _may_hold_a_secret(text: str) -> bool:
    lower = text.lower()
    return "password" in lower or "://" in lower or "client_secret" in lower or "scram_" in lower


def _mask(match: re.Match[str]) -> str:
    lead = match["uri"] or match["query"] or match["keyword"]
    return lead if lead == match[0] else lead + MASK


def mask_problem(problem: "Problem") -> "Problem":
    """`problem` with no password, even where its message quotes just a piece of one."""
    fields = problem._asdict()
    masked = {key: mask_passwords(fields[key] or "") for key in ("name", "message", "hint", "text")}
    if masked["text"] != (fields["text"] or ""):
        line, safe_line = _letters(fields["text"]), _letters(masked["text"])

        def mask_piece(piece: re.Match[str]) -> str:
            letters = _letters(piece[0].removesuffix("..."))
            return MASK if letters in line and letters not in safe_line else piece[0]

        for key, pieces in (("name", ".+"), ("message", _QUOTED), ("hint", _QUOTED)):
            masked[key] = re.sub(pieces, mask_piece, masked[key])
    changes: dict[str, Any] = {key: text for key, text in masked.items() if text}
    return problem._replace(**changes)


def _letters(text: str) -> str:
    """What is left of `text` however it is quoted, folded or tidied as a path."""
    return re.sub(r"""['"\\/]""", "", text).lower()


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
