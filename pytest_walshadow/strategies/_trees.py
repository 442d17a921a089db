"""Trees of conf files that include one another."""

import posixpath
from collections.abc import Callable

from hypothesis import strategies as st

from pytest_walshadow.strategies._choices import IS_FLAWED, cached, mostly, varied
from pytest_walshadow.strategies._files import ENDINGS, as_text, insert
from pytest_walshadow.strategies._lines import doubtful_lines, quoted, sound_lines
from pytest_walshadow.strategies._majors import starts

MAIN = "postgresql.conf"
_DEEPEST = 10

_FILE_NAMES = st.sampled_from(["a.conf", "b", "sub/a.conf", "it's é.conf", "sub/deep/c.conf"])
# The server reads a folder's *.conf files in byte order, but for those that start with a dot.
_FOLDER_ENTRIES = st.lists(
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
_SHAPES = mostly("{} {}", "{} = {}", "  {}\t{} # c", "{}={}")
_FOLDERS = mostly("conf.d", "sub/d")
_CASES = st.sampled_from([str.lower, str.upper, str.lower, str.lower])
_DETOURS = mostly("{}", "./{}", "missing/../{}")
_BAD_DIRECTIVES = st.sampled_from(
    [
        *("include 'missing.conf'", "include_dir 'missing'", "include ''", "include_dir ' '"),
        *("include_if_exists ''", "include a.conf", "include_dir conf.d", "include '*.conf'"),
        *("include '.'", "include_if_exists '.'", "include"),
    ]
)


class _Tree:
    """A tree under construction. Each file sets `a.last`, so the order of reading shows."""

    def __init__(self, draw: st.DrawFn, lines: st.SearchStrategy[list[str]]) -> None:
        self.draw, self._lines = draw, lines
        self.files: dict[str, list[str]] = {MAIN: draw(lines)}
        self.empty_folders: list[str] = []
        self.parents = [MAIN]

    def add(self, path: str, lines: list[str] | None = None) -> None:
        own = self.draw(self._lines) if lines is None else lines
        self.files[path] = [f"a.last = {quoted(path)}", *own]

    def pick_parent(self) -> str:
        return self.parents[self.draw(st.integers(0, 5)) % len(self.parents)]

    def link(self, parent: str, directive: str, target: str) -> None:
        relative = posixpath.relpath(f"/{target}", posixpath.dirname(f"/{parent}"))
        argument = quoted(self.draw(_DETOURS).format(relative))
        line = self.draw(_SHAPES).format(self.draw(_CASES)(directive), argument)
        insert(self.draw, self.files[parent], line)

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

    def include_folder(self) -> None:
        folder = self.draw(_FOLDERS)
        self.empty_folders.append(f"{folder}/")
        for entry in self.draw(_FOLDER_ENTRIES):
            self.add(f"{folder}/{entry}", [])
        self.link(self.pick_parent(), "include_dir", folder)

    def include_absent(self) -> None:
        self.link(self.pick_parent(), "include_if_exists", "absent.conf")

    def add_auto_conf(self) -> None:
        self.add("postgresql.auto.conf")

    def nest(self, depth: int = _DEEPEST) -> None:
        for level in range(1, depth + 1):
            line = f"{self.draw(_FILE_DIRECTIVES)} '{level + 1}.conf'"
            self.add(f"{level}.conf", [line] if level < depth else [])
        self.link(MAIN, "include", "1.conf")

    def nest_too_deep(self) -> None:
        self.nest(_DEEPEST + 1)

    def loop(self) -> None:
        parent = self.pick_parent()
        self.link(parent, "include", self.draw(st.sampled_from([parent, MAIN])))

    def finish(self) -> dict[str, str]:
        ending = self.draw(ENDINGS)
        texts = {path: as_text(lines, ending) for path, lines in self.files.items()}
        empty = [f for f in self.empty_folders if not any(path.startswith(f) for path in texts)]
        return texts | dict.fromkeys(empty, "")


_Step = Callable[[_Tree], None]
_STEPS: st.SearchStrategy[list[_Step]] = st.lists(
    st.sampled_from(
        [
            *(_Tree.include_file, _Tree.include_folder, _Tree.add_auto_conf, _Tree.include_absent),
            *(_Tree.include_twice, _Tree.nest, *[_Tree.include_file] * 4, _Tree.include_folder),
        ]
    ),
    min_size=1,
    max_size=4,
)


@cached
def include_trees(
    *, version: int | None = None, allow_invalid: bool = True, allow_non_utf8: bool = True
) -> st.SearchStrategy[dict[str, str]]:
    """The files of a data directory, as texts by relative name; `"conf.d/": ""` is an empty folder.

    `postgresql.conf` is always there, and reaches others through all three directives, nested as
    deep as the server allows. `postgresql.auto.conf` may be there too. An invalid tree has one
    flaw: a loop, one level too many, a missing file or a bad line. No path leads out of the tree.
    Examples shrink towards one file that includes another.
    """
    lines = st.lists(sound_lines(version, allow_non_utf8), max_size=2)
    if allow_invalid:
        return varied(_trees(lines, _BAD_DIRECTIVES | doubtful_lines(version)))
    return varied(_trees(lines, None).filter(lambda tree: starts(tree[MAIN], version, tree)))


@st.composite
def _trees(
    draw: st.DrawFn, lines: st.SearchStrategy[list[str]], flaws: st.SearchStrategy[str] | None
) -> dict[str, str]:
    tree = _Tree(draw, lines)
    for step in draw(_STEPS):
        step(tree)
    if flaws is not None and draw(IS_FLAWED):
        if draw(st.booleans()):
            draw(st.sampled_from([_Tree.loop, _Tree.nest_too_deep]))(tree)
        else:
            insert(draw, tree.files[tree.pick_parent()], draw(flaws))
    return tree.finish()
