"""The values of SET: gram.y's var_list, and the text that flatten_set_variable_args makes of it."""

import re
from contextlib import suppress
from itertools import pairwise

from pytest_walshadow import guc
from pytest_walshadow.check.names import find_setting
from pytest_walshadow.check.readers.psql import WORD, Token
from pytest_walshadow.check.source import SourceText, has_placeholder, hide
from pytest_walshadow.guc.text import cut_to_name, decode, encode, fold

_DIGITS = r"[0-9]+(?:_[0-9]+)*"
_INTEGER = rf"{_DIGITS}|0[xX](?:_?[0-9a-fA-F])+|0[oO](?:_?[0-7])+|0[bB](?:_?[01])+"
_NUMBER = rf"{_INTEGER}|(?:{_DIGITS}(?:\.(?:{_DIGITS})?)?|\.{_DIGITS})(?:[eE][-+]?{_DIGITS})?"
_ESCAPE = r"''|\\(?:([0-7]{1,3})|x([0-9a-fA-F]{1,2})|u([0-9a-fA-F]{4})|U([0-9a-fA-F]{8})|(.))"
_CONTROLS = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t"}
# pg_get_keywords(): those that cannot be a bare value, and those that quote_identifier also quotes.
_RESERVED = (
    "all|analyse|analyze|and|any|array|as|asc|asymmetric|both|case|cast|check|collate|column"
    "|constraint|create|current_catalog|current_date|current_role|current_time|current_timestamp"
    "|current_user|default|deferrable|desc|distinct|do|else|end|except|false|fetch|for|foreign"
    "|from|grant|group|having|in|initially|intersect|into|lateral|leading|limit|localtime"
    "|localtimestamp|not|null|offset|on|only|or|order|placing|primary|references|returning"
    "|select|session_user|some|symmetric|system_user|table|then|to|trailing|true|union|unique"
    "|user|using|variadic|when|where|window|with"
)
_ALSO_QUOTED = (
    "authorization|between|bigint|binary|bit|boolean|char|character|coalesce|collation"
    "|concurrently|cross|current_schema|dec|decimal|exists|extract|float|freeze|full|greatest"
    "|grouping|ilike|inner|inout|int|integer|interval|is|isnull|join|json_array|json_arrayagg"
    "|json_object|json_objectagg|least|left|like|national|natural|nchar|none|normalize|notnull"
    "|nullif|numeric|out|outer|overlaps|overlay|position|precision|real|right|row|setof|similar"
    "|smallint|substring|tablesample|time|timestamp|treat|trim|values|varchar|verbose"
    "|xmlattributes|xmlconcat|xmlelement|xmlexists|xmlforest|xmlnamespaces|xmlparse|xmlpi|xmlroot"
    "|xmlserialize|xmltable"
)


class BadStatement(Exception):
    """The server's parser refuses the statement. The arguments are a message and a hint."""


def spelled(name: str, value: str) -> str | None:
    """A value as SQL. The server quotes the items of some lists for itself."""
    items = [value]
    if _is_quoted_list(name):
        found = re.findall(r'"((?:[^"]|"")*)"|([^,\s][^,]*)', value)
        items = [quoted.replace('""', '"') or bare.strip() for quoted, bare in found]
    literals = ", ".join("'" + item.replace("'", "''") + "'" for item in items)
    return literals if literals and literals.isprintable() else None


def _is_quoted_list(name: str) -> bool:
    setting = find_setting(name)
    return setting is not None and "LIST_QUOTE" in setting.flags


def flatten(source: SourceText, name: str, tokens: list[Token]) -> str:
    """The text that the server makes of the values after `=` or TO. Raises BadStatement."""
    items: list[list[Token]] = [[]]
    for token in tokens:
        if token.text == ",":
            items.append([])
        else:
            items[-1].append(token)
    # A variable of psql's, of a shell's or of a driver's.
    is_variable = any(item[0].text in (":", "$", "?", "%", "@") for item in items if item)
    if is_variable or any(has_placeholder(token.text) for token in tokens):
        return hide(source.text[tokens[0].start : tokens[-1].end])
    values = [_item(source, item) for item in items]
    setting = find_setting(name)
    takes_a_list = "LIST_INPUT" in setting.flags if setting else "." not in name
    if len(values) > 1 and not takes_a_list:  # an unknown name has an error of its own
        raise BadStatement(f"{name} takes only one argument", "put it all in one string")
    quote = _is_quoted_list(name)
    return ", ".join(_quoted(text) if quote and is_text else text for text, is_text in values)


def _item(source: SourceText, tokens: list[Token]) -> tuple[str, bool]:
    """One value of the list, and whether it is a string and not a number."""
    if not tokens:
        raise BadStatement("syntax error: the list has an empty item", "remove the comma")
    typed = source.text[tokens[0].start : tokens[-1].end]
    if match := re.fullmatch(rf"(?:(-)|\+)?\s*({_NUMBER})", typed):
        sign, digits = match[1] or "", match[2]
        if re.fullmatch(_INTEGER, digits) and len(digits) < 100:
            number = int(digits, 0 if digits[1:2].isalpha() else 10)
            if number < 2**31:
                return str(-number if sign else number), False
        return sign + digits, False
    if tokens[0].is_string:
        # A string goes on in the next one if a line ends between them.
        gaps = (source.text[a.end : b.start] for a, b in pairwise(tokens))
        if all(each.text[0] == "'" for each in tokens[1:]) and all("\n" in gap for gap in gaps):
            return _string(tokens), True
    elif word := identifier(typed):
        is_reserved = re.fullmatch(_RESERVED, word) and word not in ("on", "true", "false")
        if typed[0] == '"' or not is_reserved:
            return word, True
    if any(token.text.lower() == "alter" for token in tokens[1:]):
        raise BadStatement("syntax error: the statement has no end", "add a semicolon")
    raise BadStatement("syntax error in the value", "put the value in single quotes")


def _string(tokens: list[Token]) -> str:
    first = tokens[0]
    if first.text[0] == "$":
        length = first.text.index("$", 1) + 1
        return first.text[length:-length]
    body = "".join(token.text[token.text.index("'") + 1 : -1] for token in tokens)
    with suppress(ValueError, guc.ConfError):  # a code point that stands for no character
        if first.text[0] in "Ee":
            return decode(encode(re.sub(_ESCAPE, _unescape, body, flags=re.DOTALL)))
        if first.text[0] in "Uu":
            body = re.sub(r"\\(?:\\|([0-9a-fA-F]{4})|\+([0-9a-fA-F]{6}))", _code_point, body)
        return body.replace("''", "'")
    raise BadStatement("the string has an invalid Unicode escape", "correct the escape")


def _unescape(match: re.Match[str]) -> str:
    octal, hexadecimal, short, long, other = match.groups()
    if octal or hexadecimal:
        return decode(bytes([int(octal, 8) & 0xFF if octal else int(hexadecimal, 16)]))
    if short or long:
        return chr(int(short or long, 16))
    return "'" if other is None else _CONTROLS.get(other, other)


def _code_point(match: re.Match[str]) -> str:
    return chr(int(match[1] or match[2], 16)) if match[1] or match[2] else "\\"


def identifier(typed: str) -> str | None:
    if re.fullmatch(r'"(?:[^"]|"")+"', typed):
        return cut_to_name(typed[1:-1].replace('""', '"'))
    return cut_to_name(fold(typed)) if re.fullmatch(WORD, typed) else None


def _quoted(text: str) -> str:
    if re.fullmatch("[a-z_][a-z0-9_]*", text) and not re.fullmatch(
        f"{_RESERVED}|{_ALSO_QUOTED}", text
    ):
        return text
    return '"' + text.replace('"', '""') + '"'
