"""Make text safe to show: hide the secrets in it, and spell out what the eye would miss.

A setting's value, or a line of a file, is hidden whole when it is in doubt. Only running text,
such as a log or a traceback, is searched for passwords, because the rest of it must stay readable.
"""

import re
from typing import NamedTuple, TypeVar

MASK = "********"

_Problem = TypeVar("_Problem", bound=NamedTuple)  # `guc.Problem`, which is in a higher layer

_CONTROL_NAMES = {"\0": "<NUL>", "\t": "<TAB>", "\n": "<LF>", "\r": "<CR>", "\ufeff": "<BOM>"}

# The patterns are compiled on first use, since most runs of `check` need none of them.
_SECRET_WORD = (
    r"(?:pass(?:word|wd|phrase|code)|(?<![a-z])(?:pass|pw|keys?|auth|salt|pin|sig|dsn)(?![a-z])"
    r"|pwd|secret|token|credential|bearer|authorization|signature|jwt|(?:api|access|private)key)"
)
# PostgreSQL's own settings that only speak of a secret: password_encryption, ssl_key_file...
_HARMLESS_ENDS = ("file", "dir", "path", "encryption", "warnings", "threshold", "reload", "timeout")
_NOT_HARMLESS = "".join(f"(?<!{end})" for end in _HARMLESS_ENDS)
# Also matches misspellings, such as archive_comman and primary_conninf.
_COMMAND_NAME = r"_(?:co?m+a?n?d?s?|c?onn?_?in\w*)$"
# What stands before a secret: `KEY=`, `key:`, `--password `, `Bearer `, or the scheme of a URL
# that has a password or an escaped parameter name.
_SECRET_AHEAD = rf"""(?ix)
    {_SECRET_WORD} [\w.-]{{0,40}}? {_NOT_HARMLESS} ["']? (?:\s|\\[tnrf])* [=:]
    | (?<![\w-]) --? [\w-]{{0,40}}? {_SECRET_WORD} [\w-]{{0,40}} {_NOT_HARMLESS} \s
    | (?: \bpassword | \bbearer | \bsshpass ) \s
    | :// (?= [^/\s]*: [^?\s]*@ | [^/\s]*: [^/]*@ | [^?\s]*\?\S*%\w\w\w*= )
"""
_OPAQUE_WORD = r"(?<![A-Za-z0-9])(?![0-9]+[A-Za-z]{1,3}\b)(?=[A-Za-z]*[0-9])(?=[0-9]*[A-Za-z])\w{6}"
# An option, a variable, a URL, a pipe, or an argument that looks like a token.
_DOUBTFUL_COMMAND = r"[=:|<]|\s-(?![fed]\s)|(?=[A-Za-z]{0,15}[0-9])[A-Za-z0-9]{16}"
_LEADING_NAME = (
    r"""(?i)[\s#\ufeff-]*(?:alter\s+system\s+set\s+|c\s+)?["']?([^\s=:"']+)["']?"""
    r"""(?:\s*[=:]\s*|\s+to\s+|\s*)"""
)

# In running text a conninfo's quotes may stand as typed, doubled by a conf or by SQL, or escaped
# by a shell or by `repr`. Where a password's end is in doubt, too much is hidden.
_BLANKS = r"(?:\s|\\{1,4}[tnrf])*"
_KEYWORD = (
    r"(?:passw(?:or)?d|passphrase|secret(?:_access)?(?:_key)?|_token|scram_(?:client|server)_key)"
    rf"""["']?{_BLANKS}={_BLANKS}"""
)
# The quote that closes the text around a conninfo is no part of its last word.
_INNER_QUOTE = r"""['"»](?![)\]},;]{0,9}(?:\s|$))"""
_PASSWORD = rf"""(?imxa)
    (?P<uri> ://[^:/\s]*: ) (?!\d{{1,5}}/[^@\s]*(?:[?\s]|$)) (?:(?!://).)*? (?=@[^@\s]*(?:\s|$))
    | (?P<query> [?&]{_KEYWORD} ) (?:[^&'"\n]|''|{_INNER_QUOTE})*
    | (?P<sql> \bpassword\s+ )
      (?: E'(?:[^'\\]|''|\\[\s\S])*'? | (?:U&)?\\?'(?:[^']|'')*'?
        | (?P<tag>\$\w*\$) (?:[\s\S]*?(?P=tag)|.*) )
    | (?P<keyword> {_KEYWORD} | --password[ ]+ )
      (?: (?P<quote> '\\'' | '"'"' | '{{1,8}} | "{{1,8}} | \\{{1,8}}['"] )
          (?: [\s\S]{{0,1000}}?(?<!\\)(?P=quote) | (?:[\s\S]{{0,1000}}(?P=quote))?.* ) )?
      (?: [^\s'"»\\]+ | \\+[\s\S]? | '' | {_INNER_QUOTE} )*
"""
_QUOTED = r"""(?<=")[^"]+(?=")|(?<=')[^']+(?=')"""


def holds_secret(name: str, value: str) -> bool:
    """Whether a setting's name, or its value, says that there is a secret in the value."""
    if value.strip("'\" ").lower() in ("", "on", "off", "true", "false"):
        return False
    return _is_secret_name(name) or _secret_start(value) is not None


def _is_secret_name(name: str) -> bool:
    name = name.lower()
    return bool(re.search(_SECRET_WORD, name)) and not name.endswith(_HARMLESS_ENDS)


def mask_value(name: str, value: str) -> str:
    """A setting's value, or asterisks if it may hold a secret."""
    return MASK if holds_secret(name, value) or _is_doubtful(name, value) else value


def _is_doubtful(name: str, value: str) -> bool:
    if re.search(_COMMAND_NAME, name, re.IGNORECASE):
        # Any option or variable of a command may carry a secret, and any escape may hide one.
        is_conninfo = "onn" in name.lower()
        return bool(re.search(r"[\\%]" if is_conninfo else _DOUBTFUL_COMMAND, value))
    # Applications keep API keys in custom settings, under any name.
    return "." in name and bool(re.search(_OPAQUE_WORD, value))


def _secret_start(text: str) -> int | None:
    found = re.search(_SECRET_AHEAD, text) if re.search(r"[=:\s]", text) else None
    return found.end() if found and text[found.end() :].strip("'\" ") else None


def mask_line(line: str) -> str:
    """A line of a conf, TOML, YAML or SQL file, valid or not, cut off where a secret may begin.

    What is kept is a prefix of `line`, so columns within it stay true.
    """
    if head := re.match(_LEADING_NAME, line):
        value = line[head.end() :]
        if _is_secret_name(head[1]) or _is_doubtful(head[1], value):
            return head[0] + mask_value(head[1], value)
    start = _secret_start(line)
    # A comment is prose, in which no `=` or `:` need stand before a secret.
    comment = line[:start].partition("#" if "#" in line else "--")[2]
    if word := re.search(rf"(?i){_SECRET_WORD}\w{{0,40}}\s(?=\s*\S)", comment):
        start = len(line[:start]) - len(comment) + word.end()
    return line if start is None else line[:start] + MASK


def mask_passwords(text: str) -> str:
    """Running text, with each password of a conninfo, a URI or SQL replaced by asterisks."""
    lower = text.lower()
    if not any(word in lower for word in ("pass", "://", "secret", "_token", "scram_")):
        return text
    return re.sub(_PASSWORD, _mask_match, text)


def _mask_match(match: re.Match[str]) -> str:
    lead = match["uri"] or match["query"] or match["sql"] or match["keyword"]
    return lead if lead == match[0] else lead + MASK


def mask_problem(problem: _Problem) -> _Problem:
    """A `guc.Problem` with no secret, even where its message quotes just a piece of one."""
    fields = problem._asdict()
    line, name = fields["text"] or "", fields["name"] or ""
    masked = {key: mask_passwords(fields[key] or "") for key in ("name", "message", "hint")}
    masked["text"] = mask_line(line)
    hidden = line[len(masked["text"]) - len(MASK) :] if masked["text"] != line else ""
    # Without its line, a problem of a setting with a secret name may quote any of the value.
    hides_all = not line and _is_secret_name(name)
    if hidden or hides_all:
        secret, kept = _letters(hidden), _letters(masked["text"] or name)

        def mask_piece(piece: re.Match[str]) -> str:
            letters = _letters(piece[0].removesuffix("..."))
            words = (word for word in re.findall(r"\w{4,}", letters) if word not in kept)
            is_secret = hides_all or letters in secret or any(word in secret for word in words)
            return MASK if is_secret and letters not in kept else piece[0]

        for key, pieces in (("name", ".+"), ("message", _QUOTED), ("hint", _QUOTED)):
            masked[key] = re.sub(pieces, mask_piece, masked[key])
    return problem._replace(**{key: text for key, text in masked.items() if text})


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
