"""Conf files, enumerated: each choice that the grammar leaves open, and each way to break it."""

import itertools
from collections.abc import Iterator

from pytest_walshadow import guc
from pytest_walshadow.conform.roles import awkward
from pytest_walshadow.conform.roles.trees import MAIN, Tree

_GAPS = ("=", " ", "\t", "", " =", "= ", "  = ", " =  ", "\t= ", " =\t", "  ", "\r= ")
_INDENTS = (" ", "\t", "\r")
_ENDINGS = ("", " \n", "\t\n", "\r\n", "\r", " # x\n", "#x\n", "\t#\n", " # it's\n", " # 'x'\n")
_COMMENTS = ("#", "# x", "#a.b = 'y'", "#a.c = 'y'", "  # x = y", "# x\\", "#include 'f'", "", " ")
_BROKEN_LINES = (
    *("a.b", "a.b =", "= 'x'", "'x'", "a.b == 'x'", "a.b = 'x", "a.b = 'x' 'y'", "a.b = 'x' y"),
    *("a.b = 'x';", "a.b = 'x\nx'", "a.b = 'x\\\nx'", "a.b =\n'x'", "a.b = 'x' a.c = 'y'"),
    *("a.b: 'x'", "[x]", "; x", "-- x", "// x", "a.b = E'x'", "\fa.b = 'x'", "a.b = 'x'\v"),
    *("a.b = 'x'\xa0", "\ufeff# x", "a.b = 'x'\ra.c = 'y'"),
)
_ESCAPES = ("1", "12", "101", "1011", "303\\251", "501", "0", "000", "400", "8", "x41", "u0041")
_FOLDER_ENTRIES = (
    *(("a.conf", "b.conf"), ("b.conf", "a.conf"), ("a.conf", "B.conf"), ("9.conf", "10.conf")),
    *(("a.conf", "a-b.conf"), ("a_b.conf", "ab.conf")),
    *((".a.conf",), ("a.txt",), ("a.CONF",), ("a.conf.bak",), ("a.conf/a.conf",), ("a/a.conf",)),
)
_DIRECTIVES = (
    ("include", "f", "f"),
    ("include_if_exists", "f", "f"),
    ("include_dir", "d", "d/f.conf"),
)
_X, _Y = "a.b = 'x'\n", "a.b = 'y'\n"


def shapes() -> Iterator[Tree]:
    """The ways to lay out assignments to a.b, valid for the most part."""
    texts = [_X, "", _X + "a.c = 'y'\n", "a.c = 'y'\n", "a.c = 'y'", "a.c 'y'\n" + _X]
    texts += [f"a.b{gap}{value}\n" for gap in _GAPS for value in ("'x'", "1")]
    texts += [indent + _X for indent in _INDENTS]
    texts += [f"a.b = {value}{ending}" for ending in _ENDINGS for value in ("'x'", "x")]
    for comment in _COMMENTS:
        texts += [f"{comment}\n{_X}", f"{_X}{comment}\n", _X + comment, comment]
    for char in (*awkward.MARKS, "\x1c", "\x85", "\u2028", "é", "\udce9"):
        texts += [f"{_X}#x{char}a.c = 'y'\n", f"{_X}# a.c = {char}y\n"]
    for first, second in itertools.product(("a.b", "A.B"), repeat=2):
        texts += [f"{first} = 'x'\n{second} = {value}\n" for value in ("'x'", "'y'")]
    texts += ["A.B = 'x'\n", _X + "a.c = 'x'\n" + _Y, _X + _Y + _X]
    texts += [f"{name} = 'y'\n{_X}" for name in ("a.bb", "aa.b", "a_b.b", *awkward.VALID_NAMES)]
    texts += [f"a.c = {value}\n{_X}" for value in ("'a.b = y'", "'x#x'", "'x\\\\x'", "'x''x'")]
    texts += [f"a.c = {value}\n{_X}" for value in ("'x\rx'", "'x\fx'", "'\udce9'", "010", "on")]
    texts += [f"a.c = {value}\n{_X}" for value in ("'x #x'", "'x\tx'", "'x  x'", "' x '", "''")]
    yield from ({MAIN: text} for text in texts)
    yield from _includes()


def plain_includes() -> Iterator[Tree]:
    for directive, target, path in _DIRECTIVES:
        yield {MAIN: f"{directive} '{target}'\n", path: _X}


def _includes() -> Iterator[Tree]:
    for directive, target, path in _DIRECTIVES:
        line = f"{directive} '{target}'\n"
        spellings = (line, f" {line}", line.replace(" ", " = "), line.replace("'", ""), line[:-1])
        for main in (*spellings, line.replace(directive, directive.upper()), line * 2):
            yield {MAIN: main, path: _Y}
        for main in (_X + line, line + _X):
            yield from ({MAIN: main, path: text} for text in (_Y, f"#{_Y}", _Y[:-1], "", "a.b\n"))
        yield {MAIN: f"{line}a.c = 'x'\n", path: "a.c = 'y'\n"}
        yield {MAIN: f"a.c = 'x'\n{line}", path: "a.c = 'y'\n"}
        yield from ({MAIN: _X + line}, {MAIN: f"{directive} ''\n"})
        yield {MAIN: "include 'g'\n", "g": line * 2, path: _Y}
    for entries in _FOLDER_ENTRIES:
        files = {f"d/{name}": text for name, text in zip(entries, (_X, _Y), strict=False)}
        yield {MAIN: "include_dir 'd'\n", **files}
    yield {MAIN: f"{_X}include_dir 'd'\n", "d/": ""}
    yield {MAIN: "include 'd/f.conf'\n", "d/f.conf": "include 'g'\n", "d/g": _X, "g": _Y}
    yield {MAIN: "include 'd/f.conf'\n", "d/f.conf": "include '../g'\n", "g": _Y}
    yield {MAIN: f"include '{MAIN}'\n"}
    for depth in (2, 10, 11):
        chain = {f"f{level}": f"include 'f{level + 1}'\n" for level in range(1, depth)}
        yield {MAIN: "include 'f1'\n", **chain, f"f{depth}": _X}


def tokens() -> Iterator[Tree]:
    """Every awkward name and value, as it is and quoted, and lines that are no assignment."""
    lines = [*_BROKEN_LINES]
    lines += [f"{name} = 'x'" for name in (*awkward.INVALID_NAMES, "work_mem", "DateStyle")]
    lines += ["work_mem = 8MB", "WORK_MEM = 8MB", "enable_sort = off", "sort_mem = 8MB"]
    lines += [f"a.b = 'x\\{escape}x'" for escape in (*_ESCAPES, *awkward.MARKS, *"abfnrtv")]
    for value in awkward.essential_values():
        lines += [f"a.b = {value}", f"a.b = '{value}'", f"a.b = {guc.quote(value)}"]
        lines.append(f"log_line_prefix = {guc.quote(value)}")
    for value in (*awkward.lookalikes(), *awkward.short_tokens(2)):
        lines += [f"a.b = {value}", f"a.b = {guc.quote(value)}"]
    lines += [f"a.b = 'x{char}x'" for char in (*awkward.ASCII, *awkward.NON_ASCII)]
    lines += [f"a.b = '{'x' * 70_000}'", "\n".join(f"a.b{n} = {n}" for n in range(1100))]
    return ({MAIN: f"{line}\n"} for line in lines)
