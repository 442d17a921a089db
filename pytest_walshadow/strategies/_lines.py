"""Lines of a conf file in every spelling, and the ways in which one goes wrong."""

import re
from collections.abc import Callable

from hypothesis import strategies as st

from pytest_walshadow.strategies._choices import (
    cached,
    evenly,
    joined,
    mostly,
    strings_of,
    weighted,
)
from pytest_walshadow.strategies._everyday import RELATED_ASSIGNMENTS, everyday_names
from pytest_walshadow.strategies._names import setting_names
from pytest_walshadow.strategies._numbers import number_spellings, unit_spellings
from pytest_walshadow.strategies._text import NOT_UTF8, text_values
from pytest_walshadow.strategies._values import assignments, grammar_of

# A cautious part of what may stand without quotes; `doubtful_lines` explores the rest.
_BARE = re.compile(
    r"[A-Za-z_é][A-Za-z0-9_é:/-]*|[+-]?[0-9]+[A-Za-z]*|0x[0-9a-f]+|[+-]?[0-9]*\.[0-9]+", re.ASCII
)
_LONGEST_VALUE = 300
_DOUBLED = {"'": "''", "\\": "\\\\", "\n": "\\n"}
_BACKSLASHED = {**_DOUBLED, "'": "\\'", "\t": "\\t", "\r": "\\r", "\b": "\\b", "\f": "\\f"}


def quoted(value: str) -> str:
    return "'" + "".join(_DOUBLED.get(char, char) for char in value) + "'"


def _backslashed(value: str) -> str:
    return "'" + "".join(_BACKSLASHED.get(char, char) for char in value) + "'"


def _in_octal(value: str) -> str:
    data = value.encode("utf-8", "surrogateescape")
    return "'" + "".join(f"\\{byte:03o}" for byte in data) + "'"


def _bare(value: str) -> str:
    return value if _BARE.fullmatch(value) else quoted(value)


_SPELLINGS = st.sampled_from([_bare, quoted, _backslashed, _in_octal, _bare, _bare, quoted])
_CASES: st.SearchStrategy[Callable[[str], str]] = st.sampled_from(
    [str, lambda name: name.upper() if name.isascii() else name, str, str, str]
)
_SHAPES = mostly(
    "{} = {}",
    *("{}={}", "{} {}", "{} = {} # c", "{}\t=\t{}", "  {}  =  {}  ", "{} = {}# 'c", "\t{}\t{}"),
    *("{} ={}\t#", "{}\r=\r{}", "{} = {} # it's = 'x'"),
)
_ESCAPES = strings_of(
    [
        *("a", "\\t", "\\n", "\\b", "\\f", "\\r", "\\\\", "\\'", "''", "\\101", "\\7", "\\18", "#"),
        *("\\1011", "\\501", "\\303\\251", "\\x41", "\\u0041", "\\v", "\\q", "\\8", '\\"', "\\ "),
        *("\\0", "\\400", "\r", "\f", "\\N"),
    ],
    min_size=1,
    max_size=4,
)
_BARE_WORDS = st.sampled_from(
    ["a.b.c", "a.1", "a.", "en_US.UTF-8", "d/a.conf", "a:b", "1abc", "0XAF", "1.e3", ".", "-.e5"]
)
_TIGHT_LINES = st.sampled_from(["a.b'x'", "work_mem+8192", "a.b-.5", "work_mem'8MB'#"])
_REMARKS = (
    *("", "# a comment", "#work_mem = 2MB", "  ", "\t# it's", "# note = 'tis fine", "# a\\"),
    *("# c\rwork_mem = 2MB", "# é\u2028work_mem = 2MB", "#include 'a.conf'", "# \f\x85a.b = 1"),
)


@st.composite
def _spelled(draw: st.DrawFn, names: st.SearchStrategy[str], version: int | None) -> str:
    name = draw(names)
    value = draw(grammar_of(name, version).likely)[:_LONGEST_VALUE]
    return draw(_SHAPES).format(draw(_CASES)(name), draw(_SPELLINGS)(value))


@cached
def sound_lines(version: int | None, allow_non_utf8: bool) -> st.SearchStrategy[str]:
    """Lines that a server almost always accepts."""
    tricky = [_ESCAPES.map("a.b = '{}'".format), _BARE_WORDS.map("a.b = {}".format), _TIGHT_LINES]
    remarks = list(_REMARKS)
    if allow_non_utf8:
        tricky.append(st.sampled_from([*(f"a.b = '{text}'" for text in NOT_UTF8), "a.\udce9 = 1"]))
        remarks += [f"# {text}" for text in NOT_UTF8]
    return weighted(
        (5, _spelled(everyday_names(version), version)),
        (2, st.sampled_from(remarks)),
        (2, st.one_of(tricky)),
    )


_BROKEN_SHAPES = st.sampled_from(
    [
        *("{0} =", "{0}", "= {1}", "{0} == {1}", "{0} = {1};", "{0}: {1}", "{0} = {1} {1}"),
        *('{0} = "{1}"', "{0} = '{1}", "{0} = '{1}\\'", "{0} = '{1}' 'x'", "{0} = '{1}'x'"),
        *("{0} = '{1}\n'", "{0} = '{1}\\\n'", "{0} = \\\n{1}", "{0} = {1} -- c", "; {0} = {1}"),
        *("[{0}]", "set {0} = {1}", "{0} = {1}, {0} = {1}", "{0} = {1}\r{0} = {1}", "{0} = ‘{1}’"),
        *("\f{0} = {1}", "{0} =\v{1}", "{0} = {1}\xa0", "{0}\xa0= {1}", "{0} = {1}\0", "\x1a"),
        *("\ufeff{0} = {1}", "\ufeff# c", "{0} = '{1}\0'", "{0} = '{1}1\0x'"),
    ]
)
_PAIRS = st.sampled_from([("a.b", "x"), ("work_mem", "8192")])
_UNQUOTED = st.one_of(
    st.sampled_from(["x.y", "/tmp/x", "*", "a,b", "./a", "1.5GB", "2 MB", "1e3", "0X10", "12:30"]),
    strings_of("a1.e-+x0_:/éE", min_size=1, max_size=5),
    number_spellings() | unit_spellings(),
)
_TOKENS = ["a", ".", "b", " ", "=", "'", "\\", "1", "#", "\t", "\r", '"', "-", "é", "e", "0x", "\n"]


@cached
def doubtful_lines(version: int | None) -> st.SearchStrategy[str]:
    """A line or three at the edge of the grammar, of a setting's values or of a rule."""
    bad_names = setting_names(version=version, kinds=["malformed", "unknown"])
    # Only a later line that spells the name alike excuses a bad value.
    overridden = st.sampled_from(["work_mem", "WORK_MEM", "sort_mem"])
    # It would send a reader to another folder for postgresql.auto.conf.
    anything = assignments(version=version).filter(lambda pair: pair[0] != "data_directory")
    flaws = (
        st.tuples(_BROKEN_SHAPES, _PAIRS).map(lambda drawn: drawn[0].format(*drawn[1])),
        _UNQUOTED.map("a.b = {}".format),
        bad_names.map("{} = 1".format),
        anything.map(lambda pair: _plain_lines([pair])),
        RELATED_ASSIGNMENTS.map(_plain_lines),
        st.one_of(
            overridden.map("{} = junk\nwork_mem = 9MB".format),
            joined(mostly("a.b = ", "", "a.b"), strings_of(_TOKENS, min_size=1)),
            text_values(max_size=20).map("a.b = '{}'".format),
        ),
    )
    return evenly(*flaws)


def _plain_lines(pairs: list[tuple[str, str]]) -> str:
    return "\n".join(f"{name} = {quoted(value[:_LONGEST_VALUE])}" for name, value in pairs)
