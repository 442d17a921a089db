"""Name the cause when TOML refuses a file, in the words of the person who saved it."""

import codecs
import re

_PAIR = r"^\s*[^=\s][^=]*=\s*"
_PLAIN_VALUE = rf"{_PAIR}([^\s\"'\[{{#][^#]*)"

# The first pattern that matches the refused line names the cause. \1 is the value.
_CAUSES = [
    (r"\r", "lines end in a bare carriage return (CR)", "save it with LF or CRLF line endings"),
    (r"\ufeff", "a byte order mark (BOM) stands in the middle of the file", "remove it"),
    (r"[\x00-\x08\x0b-\x1f\x7f]", "the line holds a control character", "remove it"),
    (
        r"^[^\"'#]*[‘’‚“”„«»]|^[^#=]*=\s*[\"'][^\"']*[‘’“”]\s*$",
        "curly quotes are not quotes in TOML",
        'type straight ones: "',
    ),
    (
        r"""^(?:[^"'#]|"[^"]*"|'[^']*')*?[\xa0\u2000-\u200f\u202f\u2060\u3000]""",
        "the line holds a no-break or invisible space",
        "type a plain space",
    ),
    (r"^\s*(?:```|~~~)", "this is a Markdown code fence", "remove the line"),
    (r"^(?:<{7}|={7}|>{7})", "this is a merge conflict marker", "finish the merge"),
    (r"^\s*(?:;|//|--)", "a comment in TOML starts with #", "write # instead"),
    (rf"{_PAIR}(?:#|$)", "the key has no value", 'give it one, or write "" for an empty text'),
    (
        rf"{_PAIR}[-+]?[1-9]\d{{0,2}}(?:,\d{{3}})+(?!\d)",
        "neither a thousands separator nor a decimal comma is TOML",
        "leave the comma out, or write a point if a fraction is meant",
    ),
    (rf"{_PAIR}([-+]?\d+),(\d+)\s*(?:#|$)", "a decimal comma is not TOML", r"write \1.\2"),
    (
        rf"{_PAIR}([-+]?\d+),(\d+ ?[A-Za-z]+)\s*(?:#|$)",
        "a decimal comma is not TOML, and a number with a unit needs quotes",
        r'write "\1.\2"',
    ),
    (r"""["'\d]\s*([;,])\s*$""", r'a line of TOML does not end with "\1"', "remove it"),
    (rf"{_PAIR}[-+]?0\d+\s*(?:#|$)", "a number in TOML has no leading zero", "put it in quotes"),
    (
        rf"{_PAIR}\"[^\"]*\\[^btnfr\"\\]",
        "a backslash in double quotes starts an escape",
        "use single quotes, in which a backslash stands for itself",
    ),
    (
        rf"{_PAIR}'[^']*''",
        "TOML has no doubled quote",
        "put a text that holds ' in double quotes",
    ),
    (r"^\s*[\w.]+(?:\s*:|\s+[^\s=])[^=]*$", "TOML needs = after a key", "write key = value"),
]


def encoding_cause(content: bytes) -> tuple[int | None, str, str] | None:
    """The line, the cause and the fix, if `content` is not UTF-8."""
    fix = "save the file as UTF-8"
    if content.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return None, "the file is UTF-32, and TOML must be UTF-8", fix
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or re.match(
        rb"\0?(?:[^\0]\0){2}", content
    ):
        return None, "the file is UTF-16, and TOML must be UTF-8", fix
    try:
        content.decode()
    except UnicodeDecodeError as error:
        message = (
            f"byte 0x{content[error.start]:02X} is not UTF-8; is this Latin-1 or Windows-1252?"
        )
        return content.count(b"\n", 0, error.start) + 1, message, fix
    return None


def syntax_cause(line: str, complaint: str) -> tuple[str, str, str]:
    """The code, the cause and the fix for a line of which tomli made this complaint."""
    if re.search("overwrite|twice|Duplicate", complaint):
        return "duplicate", "TOML allows a key or a table only once in a file", "keep one of them"
    line = line[:1000]  # enough to tell, and it keeps the patterns quick
    for pattern, message, hint in _CAUSES:
        if match := re.search(pattern, line):
            return "toml", match.expand(message), match.expand(hint)
    if match := re.search(_PLAIN_VALUE, line):
        message = "an unquoted value in TOML must be a plain number, true or false"
        value = match[1].rstrip()
        is_simple = re.fullmatch(r"[\w .,%/+*-]+", value)
        return "toml", message, f'put it in quotes: "{value}"' if is_simple else "put it in quotes"
    return "toml", f"this is not valid TOML: {complaint}", "check its quotes and brackets"
