"""ALTER SYSTEM statements in a script for psql. Every other statement is passed over.

sqlglot splits the script into tokens. The grammar is gram.y's generic_set, and the text that a
statement stores is flatten_set_variable_args's.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from typing import ClassVar, NamedTuple

from sqlglot import TokenType
from sqlglot.dialects.postgres import Postgres
from sqlglot.errors import TokenError

from pytest_walshadow import guc
from pytest_walshadow.check.configuration import (
    FILLER,
    NOT_CHECKED,
    Configuration,
    Fix,
    SourceText,
    fill,
    find_setting,
    past_limit,
    unreadable,
)
from pytest_walshadow.guc.text import cut_to_name, decode, encode, fold
from pytest_walshadow.majors import MAJORS

MAX_BYTES = 16 * 1024 * 1024
MAX_SCANNED = 192 * 1024
"""Characters up to the last ALTER SYSTEM, not counting COPY's data."""
_MAX_STATEMENT = 32 * 1024

_ALTER_SYSTEM = re.compile(r"(?i)\balter(?:\s|--.{0,200}\n|/\*[^*]{0,200}\*/){1,200}system\b")
_COPY = re.compile(r"(?im)^copy\b[^;]{0,2000}\bfrom\s+stdin\b[^;]{0,200};.*\n")
_RUN_BY_A_BLOCK = r"(?im)(?:^|\bbegin|\bthen|\bexecute\s{1,9}(?:format\()?')[ \t]*alter\s+system\b"
_META_COMMAND = r"(?m)^[ \t]*\\[a-z!].*|(?<=[ \t;')])\\g(?:exec|set|x)?\b.*"
_ALONE = (r"(?i)[ \t]*alter\s+system\s+(?:re)?set\s+\"?", r"[ \t]*;[ \t]*(?:--.*)?", "-- ")

_WORD = r"[A-Za-z_\x80-\U0010ffff][\w$\x80-\U0010ffff]*"
_DIGITS = r"[0-9]+(?:_[0-9]+)*"
_INTEGER = rf"{_DIGITS}|0[xX](?:_?[0-9a-fA-F])+|0[oO](?:_?[0-7])+|0[bB](?:_?[01])+"
_NUMBER = rf"{_INTEGER}|(?:{_DIGITS}(?:\.(?:{_DIGITS})?)?|\.{_DIGITS})(?:[eE][-+]?{_DIGITS})?"
_ESCAPE = r"''|\\(?:([0-7]{1,3})|x([0-9a-fA-F]{1,2})|u([0-9a-fA-F]{4})|U([0-9a-fA-F]{8})|(.))"
_CONTROLS = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t"}
_STRINGS = {
    TokenType.STRING,
    TokenType.BYTE_STRING,
    TokenType.HEREDOC_STRING,
    TokenType.UNICODE_STRING,
}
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


class _Scanner(Postgres.Tokenizer):
    # sqlglot would take all that follows RESET as one token.
    COMMANDS: ClassVar[set[TokenType]] = set()


class _Token(NamedTuple):
    kind: TokenType
    text: str
    start: int
    end: int


class _BadStatement(Exception):
    """The server's parser refuses the statement. The arguments are a message and a hint."""


def read_sql(path: str, content: bytes, name: str | None = None) -> Configuration | None:
    """A script's statements, or None if it has no ALTER SYSTEM."""
    if len(content) > MAX_BYTES:
        return past_limit(path, "sql", f"it is larger than {MAX_BYTES >> 20} MB")
    if b"\0" in content:
        return unreadable(path, "sql", "encoding", "the file is not UTF-8", "save it as UTF-8")
    source = SourceText(path, decode(content))
    last = max((match.end() for match in _ALTER_SYSTEM.finditer(source.text)), default=0)
    if not last:
        return None
    parts = list(_between_copies(source.text[: last + _MAX_STATEMENT]))
    if sum(len(text) for _, text in parts) > MAX_SCANNED + _MAX_STATEMENT:
        return past_limit(path, "sql", f"over {MAX_SCANNED >> 10} kB precede an ALTER SYSTEM")
    configuration = Configuration(path, "sql", name=name)
    configuration.config.partial = True
    configuration.reword = _in_sql_terms
    is_found = in_transaction = False
    for offset, text in parts:
        tokens, stopped_at = _tokens(text, offset)
        statements = _statements(tokens)
        if stopped_at is not None:
            unfinished = statements.pop()
            if (unfinished[0].start if unfinished else stopped_at) < last:
                message = "a quote or a comment that starts here is never closed"
                return unreadable(path, "sql", "sql", message, "close it", source.place(stopped_at))
        for statement in statements:
            words = [token.text.lower() for token in statement[:3]]
            if words[:2] == ["alter", "system"]:
                is_found = True
                _read_statement(configuration, source, statement, in_transaction)
            elif words[:1] in (["begin"], ["start"], ["commit"], ["end"], ["rollback"], ["abort"]):
                opens = words[0] in ("begin", "start")
                in_transaction = opens or (in_transaction and "to" in words)
            else:
                is_found |= _note_hidden(configuration, source, statement)
    return configuration if is_found else None


def _in_sql_terms(problem: guc.Problem) -> guc.Problem:
    if problem.code != "quoted-list":
        return problem
    return problem._replace(hint="give each item as a value of its own, as in 'a', 'b'")


def _between_copies(text: str) -> Iterator[tuple[int, str]]:
    """The stretches of SQL around COPY's data, with their offsets."""
    position = 0
    while match := _COPY.search(text, position):
        yield position, text[position : match.end()]
        end = text.find("\n\\.", match.end() - 1)
        position = end + 3 if end >= 0 else len(text)
    yield position, text[position:]


def _tokens(text: str, offset: int) -> tuple[list[_Token], int | None]:
    """The tokens, and the offset of the open quote or comment if one stopped the scan."""

    def blank(match: re.Match[str]) -> str:
        sends = match[0].lstrip().startswith("\\g")
        return ";" * sends + " " * (len(match[0]) - sends)

    text = re.sub(_META_COMMAND, blank, fill(text).replace("\ufeff", " ", text[:1] == "\ufeff"))
    scanner, stopped_at = _Scanner(dialect="postgres"), None
    try:
        scanner.tokenize(text)
    except TokenError:
        done = scanner.tokens[-1].end + 1 if scanner.tokens else 0
        stopped_at = offset + len(text) - len(text[done:].lstrip())
    tokens = [
        _Token(each.token_type, text[each.start : each.end + 1], offset + each.start, 0)
        for each in scanner.tokens
    ]
    return [each._replace(end=each.start + len(each.text)) for each in tokens], stopped_at


def _statements(tokens: list[_Token]) -> list[list[_Token]]:
    statements: list[list[_Token]] = [[]]
    for token in tokens:
        if token.kind is TokenType.SEMICOLON:
            statements.append([])
        else:
            statements[-1].append(token)
    return statements


def _note_hidden(configuration: Configuration, source: SourceText, tokens: list[_Token]) -> bool:
    """Note an ALTER SYSTEM within another statement: in a string, or after a missing semicolon."""
    for token, following in zip(tokens, [*tokens[1:], None], strict=False):
        place = guc.Entry("", "", source.path, source.place(token.start)[0])
        is_block = token.kind in _STRINGS and tokens[0].text.lower() == "do"
        if is_block and re.search(_RUN_BY_A_BLOCK, token.text):
            message = "ALTER SYSTEM cannot be executed from a function, so this block would fail"
            hint = "make it a statement of its own; psql's \\gexec can compute one"
            configuration.note(place, "alter-system", message, hint, severity="error")
            return True
        if token.kind in _STRINGS and _ALTER_SYSTEM.search(token.text):
            configuration.note(place, NOT_CHECKED, "this ALTER SYSTEM is inside a string")
            return True
        is_pair = following and (token.text.lower(), following.text.lower()) == ("alter", "system")
        if is_pair and tokens[0].text.lower() not in ("grant", "revoke"):
            message = "ALTER SYSTEM does not start a statement here, so it would fail"
            hint = "end the statement before it with a semicolon, and write comments with --"
            configuration.note(place, "alter-system", message, hint, severity="error")
            return True
    return False


def _read_statement(
    configuration: Configuration, source: SourceText, tokens: list[_Token], in_transaction: bool
) -> None:
    verb, rest = tokens[2].text.lower() if tokens[2:] else "", tokens[3:]
    count = 1
    while [token.text for token in rest[count : count + 1]] == ["."]:
        count += 2
    names, operator, values = rest[:count], rest[count : count + 1], rest[count + 1 :]
    name = ".".join(_identifier(token.text) or token.text for token in names[::2])

    def entry_for(value: str) -> guc.Entry:
        quote = len(names) == 1 and names[0].text.startswith('"')
        start, end = (names[0].start, names[-1].end) if names else (tokens[0].start, tokens[1].end)
        value_range = (values[0].start, values[-1].end) if values else None
        spell = _literals if _is_quoted_list(name) else _literal
        return configuration.entry_at(
            source,
            name,
            value,
            (start + quote, end - quote),
            value_range,
            spell=spell,
            alone=_ALONE,
        )

    try:
        if FILLER in name or name.startswith(":"):
            configuration.note(entry_for(""), NOT_CHECKED, "a template fills in this name")
        elif in_transaction:
            message = "ALTER SYSTEM cannot run inside a transaction block"
            raise _BadStatement(message, "move it out from between BEGIN and COMMIT")
        elif verb == "reset" and [token.text.lower() for token in rest] == ["all"]:
            configuration.config.alter_system_reset(None)
        elif not names or not all(_identifier(token.text) for token in names[::2]):
            raise _BadStatement("syntax error: a setting's name must follow SET or RESET", None)
        elif verb == "reset" and not operator:
            _reset(configuration, entry_for(""))
        elif verb != "set" or not values or operator[0].text.lower() not in ("=", "to"):
            raise _BadStatement("syntax error", "write ALTER SYSTEM SET name = 'value';")
        elif [token.text.lower() for token in values] == ["default"]:
            _reset(configuration, entry_for(""))
        else:
            configuration.config.alter_system(entry_for(_flatten(source, name, values)))
    except _BadStatement as error:
        message, hint = error.args
        entry, fix = entry_for(""), None
        typed = source.text[values[0].start : values[-1].end] if values else ""
        if not in_transaction and (meant := _meant(name, typed)):
            edits = configuration.edits(entry, entry.name, meant)
            fix, hint = Fix(True, tuple(edits)) if edits else None, f"write {_literal(meant)}"
        message += "; the statement would fail"
        configuration.note(
            entry, "alter-system", message, hint, severity="error", part="value", fix=fix
        )


def _reset(configuration: Configuration, entry: guc.Entry) -> None:
    if "." in entry.name or find_setting(entry.name, MAJORS):
        configuration.config.alter_system_reset(entry.name)
    else:  # the server checks the name as it does for SET
        configuration.config.alter_system(entry)


def _meant(name: str, typed: str) -> str | None:
    """What was typed, if all that it lacks is the quotes around it."""
    setting = find_setting(name, MAJORS)
    if setting and re.fullmatch(r"[\w.]+(?: ?[A-Za-z]{1,3})?", typed) and setting.type != "string":
        return typed if guc.check_value(name, typed, version=MAJORS[-1]).ok else None
    return None


def _literal(value: str) -> str | None:
    return "'" + value.replace("'", "''") + "'" if value.isprintable() else None


def _literals(value: str) -> str | None:
    """A list whose items the server will quote for itself."""
    items = re.findall(r'"((?:[^"]|"")*)"|([^,\s][^,]*)', value)
    literals = [_literal(quoted.replace('""', '"') or bare.strip()) for quoted, bare in items]
    return ", ".join(filter(None, literals)) if literals and all(literals) else None


def _is_quoted_list(name: str) -> bool:
    setting = find_setting(name, MAJORS)
    return setting is not None and "LIST_QUOTE" in setting.flags


def _flatten(source: SourceText, name: str, tokens: list[_Token]) -> str:
    items: list[list[_Token]] = [[]]
    for token in tokens:
        if token.text == ",":
            items.append([])
        else:
            items[-1].append(token)
    is_variable = any(item[0].text in (":", "$") for item in items if item)  # psql's, or a shell's
    if is_variable or any(FILLER in token.text for token in tokens):
        return FILLER
    values = [_item(source, item) for item in items]
    setting = find_setting(name, MAJORS)
    takes_a_list = "LIST_INPUT" in setting.flags if setting else "." not in name
    if len(values) > 1 and not takes_a_list:  # an unknown name has an error of its own
        raise _BadStatement(f"{name} takes only one argument", "put it all in one string")
    quote = _is_quoted_list(name)
    return ", ".join(
        _quote_identifier(text) if quote and is_text else text for text, is_text in values
    )


def _item(source: SourceText, tokens: list[_Token]) -> tuple[str, bool]:
    """One value of the list, and whether it is a string and not a number."""
    if not tokens:
        raise _BadStatement("syntax error: the list has an empty item", "remove the comma")
    typed = source.text[tokens[0].start : tokens[-1].end]
    if match := re.fullmatch(rf"(?:(-)|\+)?\s*({_NUMBER})", typed):
        sign, digits = match[1] or "", match[2]
        if re.fullmatch(_INTEGER, digits) and len(digits) < 100:
            number = int(digits, 0 if digits[1:2].isalpha() else 10)
            if number < 2**31:
                return str(-number if sign else number), False
        return sign + digits, False
    if tokens[0].kind in _STRINGS:
        # A string goes on in the next one if a line ends between them.
        gaps = (source.text[a.end : b.start] for a, b in pairwise(tokens))
        if all(each.kind is TokenType.STRING for each in tokens[1:]) and all(
            "\n" in g for g in gaps
        ):
            return _string(tokens), True
    elif word := _identifier(typed):
        is_reserved = re.fullmatch(_RESERVED, word) and word not in ("on", "true", "false")
        if typed[0] == '"' or not is_reserved:
            return word, True
    if any(token.text.lower() == "alter" for token in tokens[1:]):
        raise _BadStatement("syntax error: the statement has no end", "add a semicolon")
    raise _BadStatement("syntax error in the value", "put the value in single quotes")


def _string(tokens: list[_Token]) -> str:
    first = tokens[0]
    if first.kind is TokenType.HEREDOC_STRING:
        length = first.text.index("$", 1) + 1
        return first.text[length:-length]
    body = "".join(token.text[token.text.index("'") + 1 : -1] for token in tokens)
    with suppress(ValueError, guc.ConfError):  # a code point that stands for no character
        if first.kind is TokenType.BYTE_STRING:
            return decode(encode(re.sub(_ESCAPE, _unescape, body, flags=re.DOTALL)))
        if first.kind is TokenType.UNICODE_STRING:
            body = re.sub(r"\\(?:\\|([0-9a-fA-F]{4})|\+([0-9a-fA-F]{6}))", _code_point, body)
        return body.replace("''", "'")
    raise _BadStatement("the string has an invalid Unicode escape", "correct the escape")


def _unescape(match: re.Match[str]) -> str:
    octal, hexadecimal, short, long, other = match.groups()
    if octal or hexadecimal:
        return decode(bytes([int(octal, 8) & 0xFF if octal else int(hexadecimal, 16)]))
    if short or long:
        return chr(int(short or long, 16))
    return "'" if other is None else _CONTROLS.get(other, other)


def _code_point(match: re.Match[str]) -> str:
    return chr(int(match[1] or match[2], 16)) if match[1] or match[2] else "\\"


def _identifier(typed: str) -> str | None:
    if re.fullmatch(r'"(?:[^"]|"")+"', typed):
        return cut_to_name(typed[1:-1].replace('""', '"'))
    return cut_to_name(fold(typed)) if re.fullmatch(_WORD, typed) else None


def _quote_identifier(text: str) -> str:
    if re.fullmatch("[a-z_][a-z0-9_]*", text) and not re.fullmatch(
        f"{_RESERVED}|{_ALSO_QUOTED}", text
    ):
        return text
    return '"' + text.replace('"', '""') + '"'
