"""Name the cause of a syntax error, and rewrite the line where its intent is plain."""

import re
from collections.abc import Iterable, Iterator

from pytest_walshadow.guc.advice.refusals import (
    accepts,
    repair,
    same_letters,
    stray_character,
    value_hint,
    without_strays,
)
from pytest_walshadow.guc.lexer import (
    INCLUDES,
    is_valid_name,
    mask_inner_quotes,
    read_value,
    split_statement,
)
from pytest_walshadow.guc.problems import Change, Entry, Fault, Remedy, no_entry, rename
from pytest_walshadow.guc.reader import Config
from pytest_walshadow.guc.state import State
from pytest_walshadow.guc.text import decode, encode, excerpt, fold
from pytest_walshadow.guc.writer import quote, rewrite_line

_Cause = tuple[str, str | None]

_MAX_LINE = 2000
_PLACEHOLDER = r"\$[{(A-Z]|\{\{|<%|^<[\w -]+>$|^@\w+@$|%\(\w+\)s"
_WIDE = rb"\xff\xfe|\0*\xfe\xff|\0{0,3}(?:[^\0]\0{1,3}){3}"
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
# These see a value without its comment, and each closed string as ''. No hint means: quote it.
_VALUES = (
    (r"$", "the name has no value", "write '' for an empty one, or remove the line"),
    (r"'(?!')", "the quote is not closed on its line", "close it; write a line break as \\n"),
    (r"''\s*,|\[.*'.*\]$", "a list is one string", "put the whole list in one pair of quotes"),
    (r"''\s*(--|//|;.)", "a comment starts with #", "start the comment with #"),
    (r"''.*'", "a quote inside the value ends it early", "double each inner quote ('')"),
    (r'"', "double quotes do not quote a value", None),
    (r".*;$", "the line ends with a semicolon", "remove the semicolon"),
    (r"''", "text follows the closing quote", "move it inside the quotes, or behind a #"),
    (r".*,$", "the line ends with a comma", "remove the comma"),
    (rf".*(?:{_PLACEHOLDER})", "a placeholder was not filled in", "a conf has no variables"),
    (r"=", "there is more than one equals sign", _FORM),
    (r"[+-]?[0-9]{1,3}(,[0-9]{3})+ ?[A-Za-z]*$", "a number cannot hold commas", None),
    (r"[+-]?[0-9]+,[0-9]+ ?[A-Za-z]*$", "a decimal comma is not a decimal point", None),
    (r"[+-]?[0-9.]+[ \t]+[A-Za-z]+$", "a blank before the unit needs quotes", None),
    (r"[+-]?[0-9]*\.[0-9]*[A-Za-z]+$", "a fraction with a unit needs quotes", None),
    (r"[/~]|\.\.?/|[A-Za-z]:\\|\$libdir", "an unquoted path is not a value", None),
    (r"[^\W\d]\w*\.[^\W\d]\w*$", "two words joined by a dot read as a name unless quoted", None),
    (r".*,", "a list needs quotes", None),
    (r".*[ \t]", "a value with a blank in it needs quotes", None),
    (r"", "only a simple word or a number can go without quotes", None),
)


def one_fault_for_each_wide_file(faults: list[Fault], config: Config) -> list[Fault]:
    """Every line of a UTF-16 file is a syntax error, and they all have one cause."""
    broken = {fault.entry.file for fault in faults if fault.code == "syntax"}
    for path, data in config.files.items() if broken else ():
        if (file := config.shown(path)) in broken and re.match(_WIDE, data):
            message = "syntax error: the file is UTF-16 or UTF-32, which PostgreSQL cannot read"
            hint = "save it as UTF-8 without a byte order mark"
            faults = [fault for fault in faults if fault.entry.file != file]
            faults.append(Fault("syntax", no_entry(file, 1), message, hint))
    return faults


def explain_syntax(fault: Fault, state: State) -> Fault:
    """The fault with its cause, a hint and perhaps a remedy."""
    if fault.hint:
        return fault
    if fault.entry.name:  # given by a tool, so there is no line to study
        return _explain_name(fault, state)
    text = fault.entry.text or ""
    line = text[:_MAX_LINE].strip(" \t\r")
    match = re.match(r"([^ \t\r=']*)[ \t\r]*(=?)[ \t\r]*(.*)", line, re.DOTALL)
    assert match
    name, _, rest = match.groups()
    named = is_valid_name(name) or fold(name) in INCLUDES
    entry = fault.entry._replace(name=name if named else "")
    remedies = (_rewrite(entry, *attempt, state) for attempt in _rewritten_lines(text, state))
    remedy = next(filter(None, remedies), None) if len(text) <= _MAX_LINE else None
    cause, hint = (
        _odd_bytes(line)
        or _first_cause(_FOREIGN_LINES, line)
        or (named and _bad_value(rest))
        or _bad_name(name, state)
    )
    hint = hint or _how_to_quote(name, rest, remedy, state)
    return Fault(fault.code, entry, f"syntax error: {cause}", hint, remedy)


def _explain_name(fault: Fault, state: State) -> Fault:
    if name := same_letters(fault.entry.name, state.catalog.with_extensions()):
        remedy = rename(fault.entry, name, certain=name not in state.origins)
        return fault._replace(hint=f"write {name}", remedy=remedy)
    return fault._replace(hint="a name is one word, or two joined by a dot")


def _without_hyphens(name: str, state: State) -> str:
    meant = "-" in name and same_letters(name, state.catalog.with_extensions())
    return meant or name.replace("-", "_")


def _rewritten_lines(text: str, state: State) -> Iterator[tuple[str, bool]]:
    """Lines that may have been meant, the likeliest first, and whether each would be certain."""
    if comment := re.fullmatch(r"(\s*)(?:;|--|//)(.*)", text):
        yield f"{comment[1]}#{comment[2]}", True
    # Whatever stands in straight quotes or in a comment is meant as it is.
    code = re.match("[^'#]*", text)
    assert code
    text = without_strays(code[0]) + text[code.end() :]
    yield text, True
    match = re.fullmatch(r"([ \t]*)([\w.-]+)(:[ \t]+|[ \t]*=[ \t]*|[ \t]+)(.*)", text)
    if not match:
        return
    indent, name, equals, rest = match.groups()
    start = indent + _without_hyphens(name, state) + (" = " if equals.startswith(":") else equals)
    # Without an equals sign, the line may as well be prose that has lost its #.
    is_assignment = bool(equals.strip())
    yield start + rest, is_assignment
    if ended := re.fullmatch(r"('.*'|[^\s'\"#;]+)[ \t]*;([ \t]*(?:#.*)?)", rest):
        yield start + ended[1] + ended[2], is_assignment
    if quoted := re.fullmatch(r'"([^"\0]*)";?([ \t]*(?:#.*)?)', rest):
        yield start + quote(quoted[1]) + quoted[2], is_assignment and "\\" not in quoted[1]
    if items := re.fullmatch(r"\[?((?:'[\w$/.-]+', *)*'[\w$/.-]+')\]?([ \t]*(?:#.*)?)", rest):
        setting = state.catalog.find(name)
        is_list = setting is not None and "LIST_INPUT" in setting.flags
        yield start + quote(items[1].replace("'", "")) + items[2], is_assignment and is_list
    value, mark, remark = rest.partition("#")
    bare = value.rstrip(" \t")
    if bare and bare.isprintable() and not re.search(f"'|{_PLACEHOLDER}", bare):
        is_whole = not re.search(r'[=;"\\]|\s(?:--|//)|,$', bare) and (not mark or bare != value)
        yield start + quote(bare) + value[len(bare) :] + mark + remark, is_assignment and is_whole


def _rewrite(entry: Entry, text: str, certain: bool, state: State) -> Remedy | None:
    """A remedy that makes the line `text`, provided that the server takes it."""
    if text.lstrip(" \t")[:1] in ("", "#"):
        return Remedy("rewrite", (Change(entry, None, None, text),), certain)
    if not (statement := split_statement(encode(text))):
        return None
    name, value = statement[0], decode(read_value(statement[1]))
    if setting := state.catalog.find(name):
        if better := repair(setting, value, state):
            value, certain = better.value, certain and better.certain
            text = rewrite_line(text, value=value)
        elif not accepts(setting, value, state):
            return None
    elif "." not in name and fold(name) not in INCLUDES:
        return None
    return Remedy("rewrite", (Change(entry, name, value, text),), certain)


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


def _first_cause(causes: Iterable[tuple[str, str, str | None]], text: str) -> _Cause | None:
    return next(((cause, fix) for start, cause, fix in causes if re.match(start, text)), None)


def _bad_name(name: str, state: State) -> tuple[str, str]:
    if not name:
        return "the line does not start with a name", _FORM
    if name.endswith(":"):
        return "a colon does not assign", _FORM
    if is_valid_name(name.replace("-", "_")):
        return "a name cannot hold a hyphen", f"write {_without_hyphens(name, state)}"
    if name.count(".") > 1:
        return f"{excerpt(name)} has more than one dot", "a name has at most two parts"
    return f"{excerpt(name)} is not a name", f"{_FORM}, or start a comment with #"


def _bad_value(rest: str) -> _Cause | None:
    code = _outside_strings(rest).strip(" \t\r")
    if re.match("'(?!')", code) and "\\'" in rest:
        return "a backslash escapes the closing quote", "double each backslash"
    return _first_cause(_VALUES, code)


def _how_to_quote(name: str, rest: str, remedy: Remedy | None, state: State) -> str:
    value = remedy.changes[0].value if remedy else None
    if value is not None and value.isprintable() and not re.search("[=@]", value):  # no password
        return f"write {name} = {quote(value)}"
    setting = None if remedy else state.catalog.find(name)
    hint = setting and value_hint(setting, rest.partition("#")[0].strip(' \t\r";'), state)
    return hint or "put the value in single quotes"
