"""Name the cause of a syntax error."""

import re

from pytest_walshadow.guc.advice.characters import stray_character
from pytest_walshadow.guc.advice.values import repair
from pytest_walshadow.guc.lexer import INCLUDES, is_valid_name, mask_inner_quotes
from pytest_walshadow.guc.problems import Fault
from pytest_walshadow.guc.state import State
from pytest_walshadow.guc.text import decode, encode, excerpt, fold
from pytest_walshadow.guc.writer import quote

_LONGEST_STUDIED = 2000
_FORM = "write name = 'value', one to a line"
_FOREIGN_LINES = (
    (r"\[", "the file has no [sections]", "remove the line"),
    (r";|--|//|/\*", "a comment starts with #", "start the line with #"),
    (r"- |---", "it is YAML", _FORM),
    (r"<{7}|={7}|>{7}", "it is a merge conflict marker", "finish the merge"),
    (r"(?i)(alter\s+system|set)\s+\w", "it is SQL", _FORM),
    (r"(local|host\w*)\s+[^\s=]+\s+\S+\s+\S", "it is an access rule", "move it to pg_hba.conf"),
    (r"\{[{%#]|<%", "it is a template that was not rendered", "render the template first"),
)


def advise(fault: Fault, state: State) -> Fault:
    line = (fault.entry.text or "")[:_LONGEST_STUDIED].strip(" \t\r")
    match = re.match(r"([^ \t\r=']*)[ \t\r]*(=?)[ \t\r]*(.*)", line, re.DOTALL)
    assert match
    name, _, rest = match.groups()
    named = is_valid_name(name) or fold(name) in INCLUDES
    cause, hint = (
        _odd_bytes(line)
        or _foreign_line(line)
        or (_bad_value(name, rest, state) if named else _bad_name(name))
    )
    entry = fault.entry._replace(name=name if named else "")
    return Fault(fault.code, entry, f"syntax error: {cause}", hint)


def _outside_strings(line: str) -> str:
    masked = decode(mask_inner_quotes(encode(line)))
    return re.sub("'[^']*'", "''", masked).partition("#")[0]


def _odd_bytes(line: str) -> tuple[str, str] | None:
    code = _outside_strings(line)
    if stray := stray_character(code):
        return stray
    if "\r" in code.strip(" \t\r"):
        return "a lone CR does not end a line", "save the file with LF or CRLF line endings"
    if control := re.search(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]", code):
        return f"it has the control character {excerpt(control[0])}", "remove it"
    return None


def _foreign_line(line: str) -> tuple[str, str] | None:
    matches = ((cause, fix) for start, cause, fix in _FOREIGN_LINES if re.match(start, line))
    return next(matches, None)


def _bad_name(name: str) -> tuple[str, str]:
    if not name:
        return "the line does not start with a name", _FORM
    if name.endswith(":"):
        return "a colon does not assign", _FORM
    if is_valid_name(name.replace("-", "_")):
        return "a name cannot hold a hyphen", f"write {name.replace('-', '_')}"
    if name.count(".") > 1:
        return f"{excerpt(name)} has more than one dot", "a name has at most two parts"
    return f"{excerpt(name)} is not a name", f"{_FORM}, or start a comment with #"


def _bad_value(name: str, rest: str, state: State) -> tuple[str, str]:
    if rest.startswith("'"):
        return _bad_string(rest)
    double_quoted = re.match(r'"([^"]*)"[ \t;]*(?:#|$)', rest)
    value = double_quoted[1] if double_quoted else rest.partition("#")[0].rstrip(" \t\r")
    if double_quoted:
        cause = "double quotes do not quote a value"
    elif not value:
        return f"{name} has no value", "write '' for an empty one, or remove the line"
    elif value.endswith((";", ",")):
        mark = "semicolon" if value[-1] == ";" else "comma"
        return f"the line ends with a {mark}", f"remove the {mark}"
    elif re.search(r"\$[{(A-Z]|\{\{|<%|^<[\w -]+>$|^@\w+@$|%\(\w+\)s", value):
        return "a placeholder was not filled in", "PostgreSQL expands no variables or templates"
    elif value.startswith("="):
        return "there is more than one equals sign", _FORM
    else:
        cause = _why_quotes_are_needed(value)
    setting = state.catalog.find(name)
    value = (setting and repair(setting, value, state)) or value
    if "=" in value or "@" in value or not value.isprintable():  # it may hold a password
        return cause, "put the value in single quotes"
    return cause, f"write {name} = {quote(value)}"


def _bad_string(rest: str) -> tuple[str, str]:
    masked = decode(mask_inner_quotes(encode(rest)))
    end = masked.find("'", 1)
    if end < 0 and "\\'" in rest:
        return "a backslash escapes the closing quote", "double each backslash"
    if end < 0:
        return "the quote is not closed on its line", "close it; write a line break as \\n"
    after = masked[end + 1 :].partition("#")[0].strip(" \t\r")
    if after == ";":
        return "the line ends with a semicolon", "remove the semicolon"
    if after.startswith(","):
        return "a list is one string", "put one pair of quotes around the whole list"
    if after.startswith(("--", "//", ";")):
        return "a comment starts with #", "start the comment with #"
    if "'" in after:
        return "a quote inside the value ends it early", "double each inner quote ('')"
    return "text follows the closing quote", "move it inside the quotes, or behind a #"


def _why_quotes_are_needed(value: str) -> str:
    causes = (
        (r"[+-]?[0-9]{1,3}(,[0-9]{3})+ ?[A-Za-z]*$", "a number cannot hold commas"),
        (r"[+-]?[0-9]+,[0-9]+ ?[A-Za-z]*$", "a decimal comma is not a decimal point"),
        (r"[+-]?[0-9.]+[ \t]+[A-Za-z]+$", "a blank before the unit needs quotes"),
        (r"[+-]?[0-9]*\.[0-9]*[A-Za-z]+$", "a fraction with a unit needs quotes"),
        (r"[/~]|\.\.?/|[A-Za-z]:\\|\$libdir", "an unquoted path is not a value"),
        (r"[^\W\d]\w*\.[^\W\d]\w*$", "two words joined by a dot read as a name unless quoted"),
        (r".*,", "a list needs quotes"),
        (r".*[ \t]", "a value with a blank in it needs quotes"),
    )
    found = (cause for pattern, cause in causes if re.match(pattern, value))
    return next(found, "only a simple word or a number can go without quotes")
