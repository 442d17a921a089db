"""Conf files: on disk, piped in, inside another file, or mounted into a container."""

import os
import posixpath
import re
from collections.abc import Mapping
from functools import cache, lru_cache
from itertools import islice
from typing import NamedTuple

from pytest_walshadow import guc
from pytest_walshadow.check.configuration import (
    FILLER,
    Configuration,
    Files,
    LocatedProblem,
    fill,
)
from pytest_walshadow.guc.lexer import INCLUDES, content_lines, match_statement
from pytest_walshadow.guc.problems import Undecided
from pytest_walshadow.guc.reader import AUTO_FILE, MAIN_FILE, Config
from pytest_walshadow.guc.text import decode, encode
from pytest_walshadow.majors import MAJORS, Version

TEMPLATE_SUFFIXES = (".template", ".tmpl", ".tpl", ".in", ".envsubst")
COMPOSE_FILE = r"(?i).*compose.*\.ya?ml"

_SAMPLED_LINES = 200
_COMMON_WORDS = ("port", "ssl", "timezone", "role", "seed", *INCLUDES)
# Names that other programs have too, and settings that clients make for their own sessions.
_NOT_TELLING = (
    r"[a-z]+|max_connections|(config|data|log)_(file|directory)|log_filename|ssl_.*|tcp_.*|lc_.*"
    r"|(application|cluster)_name|(client|server)_.*|search_path|(lock|statement)_timeout|block_size"
)
_WORDS_ALONE = bytes(
    byte if chr(byte) in "_abcdefghijklmnopqrstuvwxyz" else 32 for byte in range(256)
)


class InlineConf(NamedTuple):
    """Conf text that stands in a YAML file."""

    file: str
    line: int
    text: str
    is_literal: bool
    """Whether `text` is the file's own lines from `line` on, indentation and all."""

    @property
    def identity(self) -> str:
        return f"{os.path.realpath(self.file)}#{self.line}"


Mounts = Mapping[str, str | InlineConf]
"""For each path in a container, the local file, directory or text that is mounted there."""


def read_conf(path: str, files: Files, root: str | None) -> Configuration:
    """A conf with its includes and postgresql.auto.conf, and what its data directory says."""
    directory, name = os.path.split(path)
    source = _Template(files) if name.endswith(TEMPLATE_SUFFIXES) else files
    configuration = Configuration(path, "conf", Config(source=source, root=root))
    # A fragment whose parent was not found is not all that the server reads.
    configuration.config.partial = name == AUTO_FILE or (
        name != MAIN_FILE and directory.endswith(".d")
    )
    _read(configuration, path, auto=True)
    configuration.is_on_disk = root is None
    configuration.identity = os.path.realpath(path)
    configuration.reads.update(map(os.path.realpath, [path, *configuration.config.files]))
    if version := data_version(directory):
        configuration.version, configuration.data_dir = version, directory or os.curdir
    return configuration


def read_piped(path: str, content: bytes) -> Configuration:
    """A conf that comes alone, so that its includes are not checked."""
    conf = InlineConf(path, 1, decode(content), is_literal=True)
    configuration = read_mounted(path, "conf", {f"/{MAIN_FILE}": conf}, f"/{MAIN_FILE}", Files())
    configuration.content = content
    return configuration


def read_mounted(
    path: str, kind: str, mounts: Mounts, main: str | None, files: Files, name: str | None = None
) -> Configuration:
    """The conf that a server finds at `main`, if any. What is not mounted is not checked."""
    source = MountedFiles(files, mounts)
    configuration = Configuration(path, kind, Config(source, shown=source.shown), name=name)
    if main:
        _read(configuration, main, auto=False)
    for each in source.opened:
        if isinstance(each, str):
            configuration.reads.add(os.path.realpath(each))
        else:
            configuration.reads.add(each.identity)
            if not each.is_literal:
                configuration.pinned[f"{each.file}#{each.line}"] = (each.file, each.line)
    return configuration


def _read(configuration: Configuration, path: str, *, auto: bool) -> None:
    config = configuration.config
    try:
        config.read_path(path, auto=auto)
    except guc.LimitError as limit:
        configuration.notes.append(LocatedProblem(limit.problem))
    config.placeholders.update(entry for entry in config.entries if FILLER in entry.value)


def data_version(directory: str) -> Version | None:
    """The major in a data directory's PG_VERSION."""
    path = os.path.join(directory, "PG_VERSION")
    if not os.path.isfile(path):
        return None
    with open(path, "rb") as file:
        major = file.read(16).strip().partition(b".")[0]
    return Version(int(major)) if major.isdigit() else None


class _Template:
    def __init__(self, files: Files) -> None:
        self._files = files
        self.conf_files = files.conf_files

    def read(self, path: str, limit: int) -> bytes:
        data = self._files.read(path, limit)
        # envsubst also fills in a bare $NAME. The server's own $user and $libdir are lower case.
        return encode(fill(fill(decode(data)), r"\$[A-Z_][A-Z0-9_]*|(?<!\w)@\w+@"))


class MountedFiles:
    """A container's file system, as far as its mounts reveal it."""

    def __init__(self, files: Files, mounts: Mounts) -> None:
        self._files = files
        self._mounts = {posixpath.normpath(target): local for target, local in mounts.items()}
        self.opened: list[str | InlineConf] = []

    def resolve(self, path: str) -> str | InlineConf | None:
        """What the innermost mount puts at a path."""
        target = path = posixpath.normpath(path)
        while target not in self._mounts and posixpath.dirname(target) != target:
            target = posixpath.dirname(target)
        local = self._mounts.get(target)
        if isinstance(local, str):
            return os.path.normpath(os.path.join(local, posixpath.relpath(path, target)))
        return local if target == path else None

    def shown(self, path: str) -> str:
        local = self.resolve(path)
        if isinstance(local, InlineConf):
            return local.file if local.is_literal else f"{local.file}#{local.line}"
        return local or path

    def read(self, path: str, limit: int) -> bytes:
        if (local := self.resolve(path)) is None:
            raise Undecided
        self.opened.append(local)
        if isinstance(local, str):
            return self._files.read(local, limit)
        return encode("\n" * (local.line - 1) * local.is_literal + local.text)

    def conf_files(self, directory: str) -> list[str]:
        directory = posixpath.normpath(directory)
        inside = [posixpath.split(target) for target in self._mounts]
        names = {name for parent, name in inside if parent == directory and name[-5:] == ".conf"}
        if isinstance(local := self.resolve(directory), str):
            return list(names.union(self._files.conf_files(local)))
        if not names:
            raise Undecided
        return list(names)


def first_words(text: str) -> list[str]:
    """The first word of each of a text's first statements, in lower case."""
    lines = re.finditer(r"(?m)^[ \t\ufeff]*([^\s#{][\w.]*)", text)
    return [match[1].lower() for match in islice(lines, _SAMPLED_LINES)]


def count_settings(words: list[str]) -> int:
    """How many words are settings that other programs hardly have, allowing for one typo each."""
    return sum(_is_setting(word) for word in words if word not in _COMMON_WORDS and len(word) < 64)


@lru_cache(maxsize=4096)
def _is_setting(word: str) -> bool:
    if word in guc.catalog(MAJORS[-1]).settings:
        return True
    if "." in word:
        return word in guc.catalog(MAJORS[-1]).with_extensions().settings
    return len(word) > 6 and "_" in word and not _typos().isdisjoint(_cuts(word))


def mentions_settings(content: bytes) -> bool:
    """Whether any text names a setting that only PostgreSQL is likely to have."""
    return not _telling_names().isdisjoint(content.translate(_WORDS_ALONE).split())


@cache
def _telling_names() -> frozenset[bytes]:
    names = guc.catalog(MAJORS[-1]).settings
    return frozenset(name.encode() for name in names if not re.fullmatch(_NOT_TELLING, name))


@cache
def _typos() -> frozenset[str]:
    return frozenset(cut for name in guc.catalog(MAJORS[-1]).settings for cut in _cuts(name))


def _cuts(word: str) -> list[str]:
    """A word, and what is left of it without any one letter. Near misses have one in common."""
    return [word[:index] + word[index + 1 :] for index in range(len(word) + 1)]


def looks_like_conf(name: str, text: str) -> bool:
    """Whether a file that nobody named is PostgreSQL's, and not that of some other program."""
    if name in (MAIN_FILE, AUTO_FILE):
        return True
    words = [word for word in first_words(text) if word not in _COMMON_WORDS]
    words = [word for word in words if "." not in word or count_settings([word])]
    known = count_settings(words)
    if 3 * known > len(words):
        return known > 1 or "max_connections" not in words
    if not name.startswith("postgres") or "[" in "".join(words):  # a section of supervisord's
        return False
    lines = [line for _, line in islice(content_lines(encode(text)), _SAMPLED_LINES)]
    assignments = sum(b"=" in line and bool(match_statement(line)) for line in lines)
    return 2 * assignments > len(lines)
