"""Readers, checkers and editors: the built-in ones, each spoiled in one way or restyled."""

import re
from pathlib import Path
from types import SimpleNamespace

import pytest

from pytest_walshadow import guc
from pytest_walshadow.subjects import Refused, Unsupported
from pytest_walshadow.subjects.builtin import Builtin
from tests.conform.conftest import ids
from tests.support import sampled

RIGHT = Builtin()


def rewrite(path, change):
    path.write_bytes(change(path.read_bytes()))


def reader(before=bytes, after=lambda settings, entries: settings):
    def read(path, *, version):
        rewrite(path, before)
        settings = RIGHT.read(path, version=version)
        return after(settings, guc.evaluate_file(path, version=version).entries)

    return SimpleNamespace(read=read)


def checker(before=lambda name, value: (name, value), after=lambda setting: setting):
    def check(name, value, *, version):
        return after(RIGHT.check(*before(name, value), version=version))

    return SimpleNamespace(check=check)


def editor(before=bytes, after=bytes, unsets=list):
    def edit(path, *, set, unset, version):
        rewrite(path, before)
        RIGHT.edit(path, set=set, unset=unsets(unset), version=version)
        rewrite(path, after)

    return SimpleNamespace(edit=edit)


def appender(glue):
    def edit(path, *, set, unset, version):
        RIGHT.edit(path, set={}, unset=unset, version=version)
        lines = RIGHT.write(set, version=version).encode()
        rewrite(path, lambda data: data + glue + lines)

    return SimpleNamespace(edit=edit)


def refuse_fractions(name, value):
    if re.fullmatch(r"[0-9]+\.[0-9]+[kMGT]B", value):
        raise Refused("not a whole number")
    return name, value


FAULTY = {
    "first-duplicate-wins": (
        reader(after=lambda _, entries: {e.name.lower(): e.value for e in reversed(entries)}),
        "read/changed/duplicate",
    ),
    "names-keep-their-case": (
        reader(after=lambda _, entries: {entry.name: entry.value for entry in entries}),
        "read/changed/duplicate+name-upper-case",
    ),
    "hash-in-quotes": (reader(lambda data: re.sub(rb"#.*", b"", data)), "read/refused/hash"),
    "no-include-dir": (
        reader(lambda data: re.sub(rb"(?im)^ *include_dir.*", b"", data)),
        "read/dropped/include-dir",
    ),
    "semicolon-allowed": (reader(lambda data: data.replace(b"';\n", b"'\n")), "read/accepted/bare"),
    "units-in-any-case": (
        checker(lambda name, value: (name, value.replace("KB", "kB"))),
        "check/accepted/memory.unknown-unit",
    ),
    "no-fractions": (checker(refuse_fractions), "check/refused/memory.fraction-with-unit"),
    "octal-as-decimal": (
        checker(lambda name, value: (name, re.sub(r"\A0+(?=[0-7]+\Z)", "", value))),
        "check/changed/integer.leading-zero",
    ),
    "one-wrong-limit": (
        checker(
            lambda name, value: (name, "13" if (name, value) == ("geqo_effort", "10") else value)
        ),
        "check/refused/name-geqo_effort.maximum",
    ),
    "glues-lines": (appender(b""), "edit/no-start/no-final-newline"),
    "ignores-unset": (editor(unsets=lambda names: []), "edit/added/unset"),
    "uncomments": (
        editor(before=lambda data: data.replace(b"#a.c", b"a.c")),
        "edit/added/comment",
    ),
}
CORRECT = {
    "read": reader(
        after=lambda found, _: {n.upper() if n.isascii() else n: found[n] for n in found}
    ),
    "check": checker(after=lambda setting: {"on": "true"}.get(setting)),
    "edit": appender(b"\n"),
}


@pytest.mark.parametrize("name", sampled(FAULTY))
def test_one_fault_is_found_and_named(examine, name):
    tool, start = FAULTY[name]
    found = ids(examine(tool, start.partition("/")[0]))
    assert any(key.startswith(start) for key in found), found


def test_a_whole_kind_of_check_left_out_is_one_finding(examine):
    def check(name, value, *, version):
        if name in ("constraint_exclusion", "DateStyle", "datestyle", "log_destination"):
            return None
        if name not in ("work_mem", "wal_sender_timeout"):
            raise Unsupported("to save time")
        if value.endswith(("B", "ms")):
            raise Refused("no units")
        return RIGHT.check(name, value, version=version)

    assert ids(examine(SimpleNamespace(check=check), "check")) == {
        "check/accepted/enum.nonsense",
        "check/accepted/name-log_destination.nonsense",
        "check/refused/memory.unit",
        "check/refused/name-wal_sender_timeout.unit",
    }


@pytest.mark.parametrize(
    ("strict", "cause"),
    [
        ({"wal_level"}, "name-wal_level"),
        ({"wal_level", "log_statement", "constraint_exclusion"}, "enum"),
    ],
    ids=["one", "all"],
)
def test_an_enums_own_words_may_come_in_any_case(examine, strict, cause):
    def check(name, value, *, version):
        if name not in ("wal_level", "log_statement", "constraint_exclusion"):
            raise Unsupported("to save time")
        setting = RIGHT.check(name, value, version=version)
        if name in strict and setting == value.lower() != value and setting not in ("on", "off"):
            raise Refused("not a member")
        return setting

    found = ids(examine(SimpleNamespace(check=check), "check"))
    assert found == {f"check/refused/{cause}.member-case"}


def test_bad_lines_links_and_absolute_paths_are_one_finding_each(examine):
    def read(path, *, version):
        if len(data := path.read_bytes()) > 12 and not re.match(rb"include\w* '.*\n\Z", data):
            raise Unsupported("to save time")
        for link in filter(Path.is_symlink, list(path.parent.glob("d/*"))):
            link.unlink()
        rewrite(path, lambda data: data.replace(b"include '/", b"include './"))
        try:
            return RIGHT.read(path, version=version)
        except Refused as why:
            if "include" in path.read_text(errors="replace") or "syntax" not in str(why):
                raise
            return {}

    assert ids(examine(SimpleNamespace(read=read), "read")) == {
        "read/accepted/any-line",
        "read/dropped/include-dir+symbolic-link",
        "read/refused/absolute-path+include",
    }


def test_a_bystanders_value_must_survive_an_edit(examine):
    def edit(path, *, set, unset, version):
        if unset or b"a.c" not in path.read_bytes():
            raise Unsupported("to save time")
        appender(b"\n").edit(path, set=set, unset=unset, version=version)
        rewrite(path, lambda data: data.replace(b"\t", b" ").replace(b"x #x", b"x"))

    found = ids(examine(SimpleNamespace(edit=edit), "edit"))
    assert found == {"edit/changed/tab", "edit/changed/hash+space"}


@pytest.mark.parametrize("role", CORRECT)
def test_another_style_passes(examine, role):
    assert ids(examine(CORRECT[role], role)) == set()
