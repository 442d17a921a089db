"""What a language's habits do to a value is caught in every role, by the listed inputs alone."""

import functools
import os
import re
import string
import struct
import unicodedata
from collections import defaultdict
from types import SimpleNamespace

import pytest

from pytest_walshadow.conform.findings import gather
from pytest_walshadow.subjects.builtin import Builtin
from pytest_walshadow.subjects.subject import Subject
from tests.conform.conftest import ids, quick
from tests.conform.file_tools import Editor, Reader, unquote
from tests.conform.materializers import Daemon
from tests.conform.writers import Accumulating, altering, quote
from tests.support import sampled

RIGHT = Builtin()


def single_precision(text):
    if not re.fullmatch(r"[0-9]{1,9}\.[0-9]{6,}", text):
        return text
    return repr(struct.unpack("f", struct.pack("f", float(text)))[0])


def through_a_placeholder(text):
    return text.replace("\\", "\ue000").replace("\ue000", "\\")


HABITS = {
    "two passes": lambda text: (
        quote(text)[1:-1].replace("\\n", "\n").replace("\\\\", "\\").replace("''", "'")
    ),
    "placeholder": through_a_placeholder,
    "environment": os.path.expandvars,
    "home": os.path.expanduser,
    "template": lambda text: re.sub(r"\{\{\w+\}\}", "", text),
    "dollars": lambda text: string.Template(text).safe_substitute(),
    "single precision": single_precision,
    "powers of ten": lambda text: re.sub(r"\A([0-9]+)GB\Z", r"\g<1>000MB", text),
    "composed": functools.partial(unicodedata.normalize, "NFC"),
    "decomposed": functools.partial(unicodedata.normalize, "NFD"),
    "255 characters": lambda text: text[:255],
    "4096 bytes": lambda text: text[:4096],
}


def altered(value, habit):
    return habit(value) if isinstance(value, str) else value


def tool_with(habit, role):
    def check(name, value, *, version):
        setting = RIGHT.check(name, value, version=version)
        return habit(setting) if name == "log_line_prefix" else None

    def materialize(shadow, layout, *, version):
        shadow = {name: altered(value, habit) for name, value in shadow.items()}
        return Daemon().materialize(shadow, layout, version=version)

    return {
        "write": altering(habit),
        "read": Reader(unquote=lambda token: habit(unquote(token))),
        "check": SimpleNamespace(check=check),
        "edit": Editor(spell=lambda value: quote(habit(value))),
        "materialize": SimpleNamespace(materialize=materialize, rules=Daemon().rules),
    }[role]


PARTS = {
    "write": "values",
    "read": "lines",
    "check": "values: log_line_prefix",
    "edit": "values",
    "materialize": "texts",
}


@pytest.mark.parametrize("role", PARTS)
@pytest.mark.parametrize("name", sampled(HABITS))
def test_a_habit_is_caught(examine, monkeypatch, name, role):
    monkeypatch.setenv("HOME", "/home/x")
    findings = gather([examine(tool_with(HABITS[name], role), role, PARTS[role])])
    assert 1 <= len(findings) <= 3, [each.id for each in findings]


@pytest.mark.parametrize("first", ["\\\\", "\\'", "''"])
def test_a_reader_that_undoes_one_escape_before_the_others(examine, first):
    def in_two_passes(token):
        inner = token[1:-1].replace(first, first[-1])
        return unquote(f"'{inner}'") if token[0] == "'" else token

    assert ids(examine(Reader(unquote=in_two_passes), "read", quick("lines")))


def remembering(method, key):
    answers = {}

    def call(*args, **keywords):
        if (found := key(*args, **keywords)) not in answers:
            answers[found] = method(*args, **keywords)
        return answers[found]

    return call


class KeepsItsLines(Editor):
    def walk(self, path, files, depth=0):
        kept = vars(self).setdefault("kept", defaultdict(dict))[path]
        files.update(kept)
        yield from super().walk(path, files, depth)
        kept.update(files)


STATEFUL = {
    "write": Accumulating,
    "read": lambda: SimpleNamespace(read=remembering(Reader().read, lambda path, **_: path)),
    "check": lambda: SimpleNamespace(
        check=remembering(RIGHT.check, lambda name, value, **_: (name, value))
    ),
    "edit": KeepsItsLines,
    "materialize": lambda: SimpleNamespace(
        materialize=remembering(RIGHT.materialize, lambda table, *_, **__: str(list(table)))
    ),
}


@pytest.mark.parametrize("role", STATEFUL)
def test_state_kept_between_requests_is_caught(examine, role):
    assert ids(examine(STATEFUL[role](), role, "second .*"))


def test_state_is_named_as_the_reason_if_a_new_process_has_none(examine):
    subject = Subject.start("tests.conform.writers:Accumulating")
    [finding] = gather([examine(subject, "write", "names|second .*")])
    assert "asked before" in finding.example.why
