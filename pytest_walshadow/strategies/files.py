"""Lines in every spelling and with every flaw, and the files and trees that they make."""

import posixpath
from collections.abc import Callable, Sequence

from hypothesis import strategies as st

from pytest_walshadow.strategies import vocabulary
from pytest_walshadow.strategies.common import (
    IS_FLAWED,
    cached,
    evenly,
    joined,
    mostly,
    starts,
    strings_of,
    unusual,
    varied,
    weighted,
)
from pytest_walshadow.strategies.names import everyday_names, setting_names
from pytest_walshadow.strategies.texts import number_spellings, text_values, unit_spellings
from pytest_walshadow.strategies.values import RELATED_ASSIGNMENTS, assignments, grammar_of
from pytest_walshadow.strategies.vocabulary import NOT_UTF8, bare, quoted

# Lines

_MAX_VALUE_LENGTH = 300
_SPELLINGS = st.sampled_from([*vocabulary.SPELLINGS, bare, bare, quoted])
_CASES: st.SearchStrategy[Callable[[str], str]] = st.sampled_from(
    [str, lambda name: name.upper() if name.isascii() else name, str, str, str]
)
_FORMS = st.sampled_from(list(vocabulary.LINE_FORMS.values())) | mostly(
    "{} = {}",
    *("{} {}", "{} = {} # c", "  {}  =  {}  ", "{} = {}# 'c", "\t{}\t{}", "{} ={}\t#"),
    *("{}\r=\r{}", "{} = {} # it's = 'x'"),
)
_ESCAPES = strings_of(
    ["a", *(text for text in vocabulary.ESCAPES if text != "\\\n"), "\\7", *"#\r\f"],
    min_size=1,
    max_size=4,
)
_BARE_WORDS = st.sampled_from(vocabulary.BARE_WORDS)
_TIGHT_LINES = st.sampled_from(["a.b'x'", "work_mem+8192", "a.b-.5", "work_mem'8MB'#"])


@st.composite
def _spelled(draw: st.DrawFn, names: st.SearchStrategy[str], version: int | None) -> str:
    name = draw(names)
    value = draw(grammar_of(name, version).likely)[:_MAX_VALUE_LENGTH]
    return draw(_FORMS).format(draw(_CASES)(name), draw(_SPELLINGS)(value))


@cached
def _sound_lines(version: int | None, allow_non_utf8: bool) -> st.SearchStrategy[str]:
    """Lines that a server almost always accepts."""
    tricky = [_ESCAPES.map("a.b = '{}'".format), _BARE_WORDS.map("a.b = {}".format), _TIGHT_LINES]
    remarks = ["", *vocabulary.COMMENTS, "#work_mem = 2MB", "# c\rwork_mem = 2MB"]
    if allow_non_utf8:
        tricky.append(st.sampled_from([*(f"a.b = '{text}'" for text in NOT_UTF8), "a.\udce9 = 1"]))
        remarks += [f"# {text}" for text in NOT_UTF8]
    return weighted(
        (2, st.sampled_from(remarks)),
        (5, _spelled(everyday_names(version), version)),
        (2, st.one_of(tricky)),
    )


_BROKEN_FORMS = st.sampled_from([*vocabulary.BROKEN_LINES, *vocabulary.DOUBTFUL_LINES])
_PAIRS = st.sampled_from([("a.b", "x"), ("work_mem", "8192")])
_UNQUOTED = st.one_of(
    st.sampled_from(vocabulary.NOT_BARE),
    strings_of("a1.e-+x0_:/éE", min_size=1, max_size=5),
    number_spellings() | unit_spellings(),
)
_TOKENS = ["a", ".", "b", " ", "=", "'", "\\", "1", "#", "\t", "\r", '"', "-", "é", "e", "0x", "\n"]


@cached
def _doubtful_lines(version: int | None) -> st.SearchStrategy[str]:
    """A line or three at the edge of the grammar, of a setting's values or of a rule."""
    bad_names = setting_names(version=version, kinds=["malformed", "unknown"])
    # Only a later line that spells the name alike excuses a bad value.
    overridden = st.sampled_from(["work_mem", "WORK_MEM", "sort_mem"])
    # It would send a reader to another directory for postgresql.auto.conf.
    anything = assignments(version=version).filter(lambda pair: pair[0] != "data_directory")
    flaws = (
        st.tuples(_BROKEN_FORMS, _PAIRS).map(lambda drawn: drawn[0].format(*drawn[1])),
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
    return unusual(evenly(*flaws))


def _plain_lines(pairs: list[tuple[str, str]]) -> str:
    return "\n".join(f"{name} = {quoted(value[:_MAX_VALUE_LENGTH])}" for name, value in pairs)


# Files

# What separates lines, and what follows the last.
_ENDINGS = st.sampled_from(
    [("\n", "\n"), ("\n", ""), ("\r\n", "\r\n"), ("\n", "\n"), ("\n", ""), ("\n", "\n")]
)


@cached
def conf_files(
    *, version: int | None = None, allow_invalid: bool = True, allow_non_utf8: bool = True
) -> st.SearchStrategy[str]:
    """The text of a postgresql.conf that includes no other file.

    It has comments, duplicates, old and custom names in any case, bare, quoted and escaped values,
    CRLF, or no final newline. An invalid file has one flaw, so that no error hides another.
    Write it with `encode("utf-8", "surrogateescape")`. Examples shrink towards the empty file.
    """
    lines = st.lists(_sound_lines(version, allow_non_utf8), max_size=12)
    if allow_invalid:
        return varied(_files(lines, _doubtful_lines(version)))
    return varied(_files(lines, None).filter(lambda text: starts(text, version)))


@st.composite
def _files(
    draw: st.DrawFn, sound: st.SearchStrategy[list[str]], flaws: st.SearchStrategy[str] | None
) -> str:
    lines = draw(sound)
    if flaws is not None and draw(IS_FLAWED):
        _insert(draw, lines, draw(flaws))
    return _as_text(lines, draw(_ENDINGS))


def _insert(draw: st.DrawFn, lines: list[str], line: str) -> None:
    # A range that does not depend on the lines lets the shrinker delete any of them.
    lines.insert(draw(_POSITIONS) % (len(lines) + 1), line)


_POSITIONS = st.integers(0, 11)


def _as_text(lines: Sequence[str], ending: tuple[str, str]) -> str:
    between, last = ending
    return between.join(lines) + last if lines else ""


# Trees of files that include one another

_MAIN = "postgresql.conf"
_MAX_DEPTH = 10

_FILE_NAMES = st.sampled_from(["a.conf", "b", "sub/a.conf", "it's é.conf", "sub/deep/c.conf"])
# The server reads a directory's *.conf files in byte order, and skips any that starts with a dot.
_DIRECTORY_ENTRIES = st.lists(
    st.sampled_from(
        [
            *("a.conf", "B.conf", "10.conf", "9.conf", "_.conf", "é.conf"),
            *(".a.conf", "z.CONF", "z.conf.bak", "z.conf/a.conf"),
        ]
    ),
    max_size=4,
    unique=True,
)
_FILE_DIRECTIVES = mostly("include", "include_if_exists")
_DIRECTIVE_FORMS = mostly("{} {}", "{} = {}", "  {}\t{} # c", "{}={}")
_DIRECTORIES = mostly("conf.d", "sub/d")
_DIRECTIVE_CASES = st.sampled_from([str.lower, str.upper, str.lower, str.lower])
_DETOURS = mostly("{}", "./{}", "missing/../{}")
_BAD_DIRECTIVES = st.sampled_from(
    [
        *("include 'missing.conf'", "include_dir 'missing'", "include ''", "include_dir ' '"),
        *("include_if_exists ''", "include a.conf", "include_dir conf.d", "include '*.conf'"),
        *("include '.'", "include_if_exists '.'", "include"),
    ]
)


class _TreeBuilder:
    """A tree under construction. Each file sets `a.last`, so the order of reading shows."""

    def __init__(self, draw: st.DrawFn, lines: st.SearchStrategy[list[str]]) -> None:
        self.draw, self._lines = draw, lines
        self.files: dict[str, list[str]] = {_MAIN: draw(lines)}
        self.empty_directories: list[str] = []
        self.parents = [_MAIN]

    def add(self, path: str, lines: list[str] | None = None) -> None:
        own = self.draw(self._lines) if lines is None else lines
        self.files[path] = [f"a.last = {quoted(path)}", *own]

    def pick_parent(self) -> str:
        return self.parents[self.draw(st.integers(0, 5)) % len(self.parents)]

    def link(self, parent: str, directive: str, target: str) -> None:
        relative = posixpath.relpath(f"/{target}", posixpath.dirname(f"/{parent}"))
        argument = quoted(self.draw(_DETOURS).format(relative))
        line = self.draw(_DIRECTIVE_FORMS).format(self.draw(_DIRECTIVE_CASES)(directive), argument)
        _insert(self.draw, self.files[parent], line)

    def include_file(self) -> None:
        parent, path = self.pick_parent(), self.draw(_FILE_NAMES)
        if path not in self.files:
            self.add(path)
            self.parents.append(path)
        if self.parents.index(path) > self.parents.index(parent):  # so that there is no loop
            self.link(parent, self.draw(_FILE_DIRECTIVES), path)

    def include_twice(self) -> None:
        parent = self.pick_parent()
        self.add("twice.conf", [])
        for _ in range(2):
            self.link(parent, "include", "twice.conf")

    def include_directory(self) -> None:
        directory = self.draw(_DIRECTORIES)
        self.empty_directories.append(f"{directory}/")
        for entry in self.draw(_DIRECTORY_ENTRIES):
            self.add(f"{directory}/{entry}", [])
        self.link(self.pick_parent(), "include_dir", directory)

    def include_absent(self) -> None:
        self.link(self.pick_parent(), "include_if_exists", "absent.conf")

    def add_auto_conf(self) -> None:
        self.add("postgresql.auto.conf")

    def nest(self, depth: int = _MAX_DEPTH) -> None:
        for level in range(1, depth + 1):
            line = f"{self.draw(_FILE_DIRECTIVES)} '{level + 1}.conf'"
            self.add(f"{level}.conf", [line] if level < depth else [])
        self.link(_MAIN, "include", "1.conf")

    def nest_too_deep(self) -> None:
        self.nest(_MAX_DEPTH + 1)

    def loop(self) -> None:
        parent = self.pick_parent()
        self.link(parent, "include", self.draw(st.sampled_from([parent, _MAIN])))

    def finish(self) -> dict[str, str]:
        ending = self.draw(_ENDINGS)
        texts = {path: _as_text(lines, ending) for path, lines in self.files.items()}
        empty = [f for f in self.empty_directories if not any(path.startswith(f) for path in texts)]
        return texts | dict.fromkeys(empty, "")


_Step = Callable[[_TreeBuilder], None]
_STEPS: st.SearchStrategy[list[_Step]] = st.lists(
    st.sampled_from(
        [
            *[_TreeBuilder.include_file] * 5,
            *[_TreeBuilder.include_directory] * 2,
            *(_TreeBuilder.add_auto_conf, _TreeBuilder.include_absent),
            *(_TreeBuilder.include_twice, _TreeBuilder.nest),
        ]
    ),
    min_size=1,
    max_size=4,
)


@cached
def include_trees(
    *, version: int | None = None, allow_invalid: bool = True, allow_non_utf8: bool = True
) -> st.SearchStrategy[dict[str, str]]:
    """The files of a data directory, as texts by relative name.

    `postgresql.conf` is always there, and reaches others through all three directives, nested as
    deep as the server allows. `postgresql.auto.conf` may be there too. An invalid tree has one
    flaw: a loop, one level too many, a missing file or a bad line. No path leads out of the tree.
    `"conf.d/": ""` is an empty directory. Examples shrink towards one file that includes another.
    """
    lines = st.lists(_sound_lines(version, allow_non_utf8), max_size=2)
    if allow_invalid:
        return varied(_trees(lines, _BAD_DIRECTIVES | _doubtful_lines(version)))
    return varied(_trees(lines, None).filter(lambda tree: starts(tree[_MAIN], version, tree)))


@st.composite
def _trees(
    draw: st.DrawFn, lines: st.SearchStrategy[list[str]], flaws: st.SearchStrategy[str] | None
) -> dict[str, str]:
    tree = _TreeBuilder(draw, lines)
    for step in draw(_STEPS):
        step(tree)
    if flaws is not None and draw(IS_FLAWED):
        if draw(st.booleans()):
            draw(st.sampled_from([_TreeBuilder.loop, _TreeBuilder.nest_too_deep]))(tree)
        else:
            _insert(draw, tree.files[tree.pick_parent()], draw(flaws))
    return tree.finish()
