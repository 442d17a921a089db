"""The server's messages, as problems."""

import re
from collections.abc import Sequence

from pytest_walshadow.guc import Entry, Problem
from pytest_walshadow.guc.problems import problem_at
from pytest_walshadow.guc.text import fold
from pytest_walshadow.oracle.tree import MAIN, Tree
from pytest_walshadow.oracle.wire import Message

_CODES = {
    "syntax": re.compile(r"(too many )?syntax error"),
    "unknown-setting": re.compile(r"unrecognized configuration parameter"),
    "read-only": re.compile(r'parameter "\w+" cannot be changed$'),
    "out-of-range": re.compile(r"\S+( \w+)? is outside the valid range"),
    "invalid-value": re.compile(r'invalid value for parameter|parameter "\w+" requires'),
}
_PLACE = re.compile(r' (?:in|at) file "(.*?)" line (\d+)')
_LOG_ENTRY = re.compile(r"^(?:([A-Z]+):  |(postgres): )", re.MULTILINE)
_SUMMARY = re.compile(r'configuration file ".*" contains errors', re.DOTALL)


def as_problem(message: Message, entry: Entry, tree: Tree, otherwise: str) -> Problem:
    code = next((code for code, start in _CODES.items() if start.match(message.text)), otherwise)
    text = _PLACE.sub("", message.text, count=1)
    if message.detail:
        text += f": {message.detail}"
    entry = entry._replace(text=tree.line(entry.file, entry.line))
    if code == "include":
        text = tree.why_unreadable(text, entry.file) or text
    return problem_at(entry, code, text, message.hint)


def blame(messages: Sequence[Message], entries: Sequence[Entry], tree: Tree) -> list[Problem]:
    """A log's messages as problems. Few of them say which line is meant."""
    return [
        as_problem(message, _culprit(message, entries, tree.names[MAIN]), tree, "start")
        for message in messages
    ]


def _culprit(message: Message, entries: Sequence[Entry], file: str) -> Entry:
    """The line that the message places, else the last that it names, else the only one."""
    if place := _PLACE.search(message.text):
        at = (place[1], int(place[2]))
        return next((entry for entry in entries if entry[2:4] == at), Entry("", "", *at))
    words = set(re.findall(r"\w+", fold(f"{message.text} {message.detail or ''}")))
    named = [entry for entry in entries if fold(entry.name) in words]
    if named or len(entries) == 1:
        return (named or entries)[-1]
    return Entry("", "", file)


def refusals(log: str) -> list[Message]:
    """Why a server gave up, from its log. There is always a reason."""
    parts = _LOG_ENTRY.split(log)[1:]
    notes: list[Message] = []
    fatal: list[Message] = []
    last: list[Message] = []
    for level, text in zip(parts[::3], map(str.rstrip, parts[2::3]), strict=True):
        if level == "DETAIL" and last:
            last[-1] = last[-1]._replace(detail=text)
        elif level == "HINT" and last:
            last[-1] = last[-1]._replace(hint=text)
        elif not text.startswith("skipping missing configuration file"):
            last = notes if level in ("LOG", "WARNING") else fatal
            last.append(Message(text))
    if fatal and _SUMMARY.fullmatch(fatal[0].text):
        return notes or fatal
    return fatal or [Message(f"the server ended without giving a reason: {log.strip()[-500:]}")]
