"""ALTER SYSTEM, SET, and ALTER ROLE or ALTER DATABASE with SET, in a script for psql."""

import os
import re
from functools import partial

from pytest_walshadow import guc
from pytest_walshadow.check import names
from pytest_walshadow.check.configuration import (
    NO_START,
    Configuration,
    NotAConfiguration,
    Reading,
    Statement,
    without_verdict,
)
from pytest_walshadow.check.problems import NOT_CHECKED, Fix
from pytest_walshadow.check.readers.psql import Sent, Session, Token, tokens_of
from pytest_walshadow.check.readers.sql_values import BadStatement, flatten, identifier, spelled
from pytest_walshadow.check.source import SourceText, Unreadable, has_placeholder, hide_placeholders
from pytest_walshadow.guc.problems import Diagnostic, problem_at
from pytest_walshadow.guc.text import decode
from pytest_walshadow.majors import MAJORS

MAX_BYTES = 16 * 1024 * 1024
_SAMPLED = 32 * 1024

_SET = r"set(?:\s+(?:local\s+|session\s+)?\"?|_config ?\( ?')(?!null\b|not\b|default\b)([\w.]+)"
_ALTERS = (
    r"alter(?:(?:\s|--.{0,200}\n|/\*[^*]{0,200}\*/){1,200}system\b"
    r"|\s+(?:role|user|database)\s[^;]{1,200}?\sset\s+\"?[\w.]+\"?\s*(?:=|to\s))"
)
_BARE = r"[\w.]+(?: ?[A-Za-z]{1,3})?"
_CATCHES = r"(?i)exception\s+when"
# The first words of the statements that are read, up to SET or RESET.
_VERBS = {
    "ALTER SYSTEM": r"alter system(?= |$)",
    "ALTER ROLE": r"alter (role|user) (: )?\S+( in database (: )?\S+)?(?= set )",
    "ALTER DATABASE": r"alter database (: )?\S+(?= set )",
    "SET": r"(?=set )",
}
# What a session may set depends on its roles and its transaction, which are not known.
NOT_JUDGED = r"@|tablespace|role|session_authorization|transaction_(isolation|read_only|deferrable)"
_OTHER_DIALECT = (
    r"(?im)^go\s*$|\bscope\s*=\s*(spfile|both|memory)|\)\s*engine\s*=|sysdba|varchar2|alter session"
    r"|^/\*!\d|^use\s|oracle|set\s+(nocount|ansi_nulls|default_(role|warehouse))\b"
)
_ALONE = (
    r"(?i)[ \t]*(?:alter\s[\w\s\"]{1,200}\s)?(?:re)?set\s+\"?",
    r"[ \t]*;[ \t]*(?:--.*)?",
    "-- ",
)
_ITEMS = "give each item as a value of its own, as in 'a', 'b'"


def read_sql(
    path: str, content: bytes, reading: Reading, name: str | None = None
) -> list[Configuration]:
    """A script's settings. Raises NotAConfiguration for one that is not meant for a server."""
    is_sure = reading.is_named or bool(reading.versions_for(path))
    lower = content.replace(b"\0", b"").lower().decode("latin-1")
    alters = list(re.finditer(_ALTERS, lower))
    sets = [each for each in re.finditer(_SET, lower) if is_sure or names.meant_setting(each[1])]
    if not alters and not sets and len(content) <= MAX_BYTES:
        return []
    has_alter = any(each[0].endswith("system") or "." in each[0] for each in alters)
    if not is_sure and len(content) <= MAX_BYTES:
        _require_ours(path, lower[:_SAMPLED], {each[1] for each in sets}, has_alter=has_alter)
    source = SourceText(path, decode(content))
    script = _Script(Configuration(path, "sql", name=name), source, reading, is_sure=is_sure)
    try:
        if len(content) > MAX_BYTES:
            raise Unreadable("limit", f"it is larger than {MAX_BYTES >> 20} MB")
        if b"\0" in content:
            raise Unreadable("encoding", "the file is not UTF-8", "save it as UTF-8")
        last = len(decode(content[: max(each.start() for each in (*alters[-1:], *sets[-1:]))]))
        for sent in Session(hide_placeholders(source.text), last).statements():
            script.read(sent)
    except Unreadable as error:
        if reading.is_named or (alters and error.code != "limit"):
            return [without_verdict(source, "sql", error)]
        reading.skip(path, f"this file cannot be read to its end: {error}")
    return [script.found] if script.found.positions or script.found.notes else []


def _require_ours(path: str, text: str, words: set[str], *, has_alter: bool) -> None:
    directory, name = os.path.split(path)
    if os.path.exists(os.path.join(directory, "..", "expected", f"{name[:-4]}.out")):
        raise NotAConfiguration("is a regression test, whose statements may be meant to fail")
    known = list(filter(names.is_setting, words))
    is_marked = known or has_alter or re.search(names.POSTGRES, path + text)
    if not any(map(names.is_telling, known)) and (re.search(_OTHER_DIALECT, text) or not is_marked):
        raise NotAConfiguration("seems to be for another database")


def _runs_alter_system(tokens: list[Token]) -> Token | None:
    """Where ALTER SYSTEM stands outside a string, or in one that PL/pgSQL executes."""
    for index, token in enumerate(tokens):
        if token.text.lower() in ("alter", "execute"):
            text = _joined(tokens[index : index + 4]).lower()
            if re.match(r"(execute (format )?\(? ?e?'\s*)?alter\s+system\b", text):
                return token
    return None


def _in_sql_terms(found: Diagnostic) -> guc.Problem:
    is_list = found.problem.code == "quoted-list"
    return found.problem._replace(hint=_ITEMS) if is_list else found.problem


class _Script:
    """Unless `is_sure`, a SET of a name that is nothing like a setting's is another dialect's."""

    def __init__(
        self, found: Configuration, source: SourceText, reading: Reading, *, is_sure: bool
    ) -> None:
        self.found = found
        self._source = source
        self._reading = reading
        self._is_sure = is_sure
        self._in_this_run: set[str] = set()
        """The names that ALTER SYSTEM has set since the last statement of another kind."""
        found.config.partial, found.reword = True, _in_sql_terms

    def read(self, sent: Sent) -> None:
        words = " ".join(re.sub(r"\s", "_", token.text[:70].lower()) for token in sent.tokens[:12])
        for verb, pattern in _VERBS.items():
            if match := re.match(pattern, words):
                self._statement(sent, verb, sent.tokens[len(match[0].split()) :])
                break
        else:
            self._note_hidden(sent.tokens)
        if not words.startswith("alter system"):
            self._in_this_run.clear()

    def _note_hidden(self, tokens: list[Token]) -> None:
        """Note a setting within another statement: in a string, or after a missing semicolon."""
        first = tokens[0].text.lower()
        if first in ("grant", "revoke", "comment"):
            return
        for token in tokens if first == "do" else ():
            if token.text[0] == "$" and token.is_string and not re.search(_CATCHES, token.text):
                margin = token.text.index("$", 1) + 1
                body = tokens_of(self._source.text, token.start + margin, token.end - margin)
                if _runs_alter_system([each for _, each in body]):
                    hint = "make it a statement of its own; psql's \\gexec can compute one"
                    self._fail(token, "cannot be executed from a function", hint)
                    return
        if token_found := _runs_alter_system(tokens):
            hint = "end the statement before it with a semicolon, and write comments with --"
            self._fail(token_found, "does not start a statement here", hint)
            return
        text = _joined(tokens).lower()
        is_told = any(map(names.is_telling, filter(names.is_setting, re.findall(_SET, text))))
        if re.search(_ALTERS, text) or (is_told and first not in ("update", "with")):
            reason = "this sets something from within another statement"
            self._reading.skip(self._source.place(tokens[0].start), reason)

    def _fail(self, token: Token, fault: str, hint: str) -> None:
        message = f"ALTER SYSTEM {fault}, so it would fail"
        place = self._source.place(token.start)
        self.found.note(place, "alter-system", message, hint, severity="error")

    def _statement(self, sent: Sent, verb: str, tokens: list[Token]) -> None:
        action, rest = tokens[0].text.lower() if tokens else "", tokens[1:]
        if verb == "SET" and re.match(r"(?i)(local|session) [^.]", _joined(rest[:2])):
            rest = rest[1:]
        count = 1
        while _joined(rest[count : count + 1]) == ".":
            count += 2
        parts, values = rest[:count], rest[count + 1 :]
        name = ".".join(identifier(token.text) or token.text for token in parts[::2])
        form = f"{action} {_joined(rest[count : count + 3]).lower()}".replace("set to", "set =", 1)
        if verb != "ALTER SYSTEM" and not self._is_about_a_setting(verb, name, form):
            return
        quote = len(parts) == 1 and parts[0].text.startswith('"')
        first, last = (parts[0], parts[-1]) if parts else (sent.tokens[0], sent.tokens[1])
        entry_for = partial(
            self.found.entry_at,
            self._source,
            name,
            name_range=(first.start + quote, last.end - quote),
            value_range=(values[0].start, values[-1].end) if values else None,
            spell=partial(spelled, name),
            alone=_ALONE,
        )
        typed = self._source.text[values[0].start : values[-1].end] if values else ""
        if has_placeholder(name) or name[:1] in (":", "$", "%"):
            self.found.note(entry_for(""), NOT_CHECKED, "a template fills in this name")
        elif sent.in_transaction and verb == "ALTER SYSTEM":
            message = "ALTER SYSTEM cannot run inside a transaction block"
            self._refuse(entry_for(""), verb, message, "COMMIT first, and keep AUTOCOMMIT on")
        elif form == "reset " and name == "all":
            self.found.config.alter_system_reset(None)
        elif not parts or not all(identifier(token.text) for token in parts[::2]):
            self._refuse(entry_for(""), verb, "syntax error: a name must follow SET or RESET", None)
        elif form in ("reset ", "set = default"):
            self._reset(entry_for(""), verb, sent)
        elif form == "set = null":
            self._set_null(entry_for(""), verb, sent)
        elif not form.startswith("set = "):
            self._refuse(entry_for(""), verb, "syntax error", "write SET name = 'value';")
        else:
            try:
                self._set(entry_for(flatten(self._source, name, values)), verb, sent)
            except BadStatement as error:
                if self._is_sure or verb != "SET" or re.fullmatch(_BARE, typed):
                    self._refuse(entry_for(""), verb, *error.args, typed=typed)
                else:  # it may be a snippet, or some tool's template
                    self._reading.skip(self._source.place(first.start), "this SET cannot be read")

    def _is_about_a_setting(self, verb: str, name: str, form: str) -> bool:
        """SET has other forms, such as SET TIME ZONE, and other databases have other names."""
        if form == "set from current" or (form == "set = default" and verb != "SET"):
            return False
        is_generic = form.startswith("set =") or (self._is_sure and names.find_setting(name))
        is_ours = self._is_sure or verb != "SET" or names.meant_setting(name.lower())
        return bool(is_generic and is_ours and not re.fullmatch(NOT_JUDGED, name))

    def _set(self, entry: guc.Entry, verb: str, sent: Sent) -> None:
        if verb != "ALTER SYSTEM" or sent.is_conditional:
            self.found.statements.append(Statement(entry, verb, sent.is_conditional))
            return
        if entry.name not in self._in_this_run:  # what ran in between may have used the old value
            self.found.config.alter_system_reset(entry.name)
        self._in_this_run.add(entry.name)
        self.found.config.alter_system(entry)
        if entry.name == "unix_socket_directories" and re.match('"[^"]*, ?/', entry.value):
            message = f"{entry.value} is the name of one directory, comma and all{NO_START}"
            self.found.note(entry, "quoted-list", message, _ITEMS, severity="error", part="value")

    def _set_null(self, entry: guc.Entry, verb: str, sent: Sent) -> None:
        setting = names.find_setting(entry.name)
        is_list = setting is not None and "LIST_INPUT" in setting.flags
        refusing = tuple(m for m in MAJORS if not is_list or (m < 19 and not sent.is_conditional))
        if refusing:
            message = "NULL is a value only for a list, and only from PostgreSQL 19 on"
            self._refuse(entry, verb, message, "write DEFAULT", majors=refusing)
        if is_list:
            self._set(entry, verb, sent)

    def _reset(self, entry: guc.Entry, verb: str, sent: Sent) -> None:
        if verb == "ALTER SYSTEM" and ("." in entry.name or names.find_setting(entry.name)):
            self.found.config.alter_system_reset(entry.name)
        else:  # the server checks the name as it does for SET
            self.found.config.placeholders.add(entry)
            self._set(entry, verb, sent)

    def _refuse(
        self,
        entry: guc.Entry,
        verb: str,
        message: str,
        hint: str | None,
        *,
        typed: str = "",
        majors: tuple[int, ...] = (),
    ) -> None:
        """Offer quotes around what was `typed`, if they are all that it lacks."""
        setting, fix = names.find_setting(entry.name), None
        is_bare = setting and setting.type != "string" and re.fullmatch(_BARE, typed)
        if is_bare and guc.check_value(entry.name, typed, version=MAJORS[-1]).ok:
            edits = self.found.edits(entry, entry.name, typed)
            fix, hint = Fix(True, tuple(edits)) if edits else None, f"write '{typed}'"
        code = "alter-system" if verb == "ALTER SYSTEM" else "set"
        problem = problem_at(entry, code, f"{message}; the statement would fail", hint)
        placed = self.found.locate(problem, entry, "value")
        self.found.notes.append(placed._replace(fix=fix, majors=majors))


def _joined(tokens: list[Token]) -> str:
    return " ".join(token.text for token in tokens)
