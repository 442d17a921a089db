"""A configuration's files, and the scratch cluster in which a server reads a copy of them.

The caller reads them, so the server needs no access to the originals and sees nothing else. An
include line is rewritten only where the server would not find the copy by itself.
"""

import contextlib
import errno
import os
import posixpath
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import PurePosixPath

from pytest_walshadow.errors import SetupError
from pytest_walshadow.guc.problems import Entry, LimitError, Undecided, problem_at
from pytest_walshadow.guc.reader import (
    AUTO_FILE,
    MAIN_FILE,
    MAX_BYTES,
    MAX_DEPTH,
    MAX_INCLUDES,
    Disk,
    FileSystem,
    Memory,
    NotAFile,
)
from pytest_walshadow.guc.text import decode, encode, fold
from pytest_walshadow.runtime.cluster import Cluster
from pytest_walshadow.runtime.factory import ClusterFactory

# A place is the path of a copy, relative to the scratch cluster's directory.
_COPIES = "conf"
MAIN = f"{_COPIES}/given/{MAIN_FILE}"
AUTO = f"data/{AUTO_FILE}"
_GIVEN, _WORKING, _ROOT = (f"{_COPIES}/{name}/" for name in ("given", "working", "root"))
_UP = "%up"  # stands for `..`, so that no copy lies outside _COPIES
_KEEP = ".keep"  # makes an empty directory exist

_NAMES_A_PATH = re.compile(rb"^[ \t\r]*(?:include|data_directory)", re.IGNORECASE | re.MULTILINE)
_NEEDS_ESCAPE = re.compile(rb"[^ -&(-\[\]-~]")
_TOO_MUCH = f"it is over {MAX_BYTES >> 20} MB or {MAX_INCLUDES:,} includes"

Lexer = Callable[[bytes], Sequence[Entry]]


class ConfTree:
    """Each file's content by its place, and the name by which the caller knows it."""

    def __init__(self, text: bytes, name: str = MAIN_FILE) -> None:
        self.files = {MAIN: text}
        self.names = {MAIN: name}
        self.originals = {name: text}
        self.unreadable: dict[str, str] = {}
        """Why a file or directory could not be copied, by name."""
        self.is_on_disk = False

    @classmethod
    def in_memory(cls, text: bytes, files: Mapping[str, str | bytes], lex: Lexer) -> "ConfTree":
        tree = cls(text)
        if files or _NAMES_A_PATH.search(text):
            given = {**files, MAIN_FILE: text}
            copier = _Copier(tree, Memory(given, complete=True), _GIVEN, lex)
            for name, content in given.items():
                marked = name + _KEEP if name.endswith("/") else name
                tree.files[copier.place(marked)] = encode(content)
            copier.copy_all(MAIN_FILE)
        return tree

    @classmethod
    def on_disk(cls, path: str | os.PathLike[str], lex: Lexer) -> "ConfTree":
        main = os.path.join(path, MAIN_FILE) if os.path.isdir(path) else os.fspath(path)
        tree = cls(b"", main)
        tree.is_on_disk = True
        _Copier(tree, Disk(), _WORKING, lex).copy_all(main)
        if main in tree.unreadable:
            raise SetupError(f"cannot read {main}: {tree.unreadable[main]}; check the path")
        return tree

    def name_of(self, place: str) -> str:
        return self.names.get(place) or _callers_path(place)

    def in_callers_terms(self, message: str, directory: str) -> str:
        """Put the caller's names for the paths under a cluster's directory."""
        paths = re.escape(f"{directory}/") + r'([^"]*)'
        return re.sub(paths, lambda found: self.name_of(found[1]), message)

    def line(self, name: str | None, number: int | None) -> str | None:
        """A line as the caller wrote it."""
        if name not in self.originals or not number:
            return None
        lines = self.originals[name].split(b"\n", number)
        return decode(lines[number - 1].rstrip(b"\r")) if len(lines) >= number else None

    def why_unreadable(self, message: str, file: str | None) -> str | None:
        """To the server, whatever could not be copied is missing. This is the real reason."""
        for path, reason in self.unreadable.items():
            if path == file or f'"{path}":' in message:
                return f'could not read "{path}": {reason}'
        return None


class ScratchCluster:
    """A cluster whose configuration is whichever files were last put there. It is made on use."""

    def __init__(self, factory: ClusterFactory, role: str) -> None:
        self.runtime = factory.runtime
        self.files: Mapping[str, bytes] = {}
        """What was put last. A caller may overwrite the main file without telling."""
        self._factory, self._role = factory, role
        self._cluster: Cluster | None = None
        self._exit_stack = contextlib.ExitStack()
        self._is_closed = False

    @property
    def cluster(self) -> Cluster:
        if self._is_closed:
            raise SetupError("this oracle is closed; read an answer's values before closing it")
        if self._cluster is None:
            self._cluster = self._exit_stack.enter_context(self._factory.cluster(self._role))
        return self._cluster

    @property
    def main_file(self) -> PurePosixPath:
        return self.cluster.directory / MAIN

    @property
    def own_options(self) -> dict[str, str]:
        """For the command line: they keep the server in its own files and on its own socket."""
        endpoint, data_dir = self.cluster.endpoint, self.cluster.data_dir
        return {
            "config_file": str(self.main_file),
            "data_directory": str(data_dir),
            "hba_file": str(data_dir / "pg_hba.conf"),
            "ident_file": str(data_dir / "pg_ident.conf"),
            "listen_addresses": "",
            "port": str(endpoint.port),
            "unix_socket_directories": f'"{endpoint.socket_dir}"',
            **endpoint.server_options,
        }

    def put(self, files: Mapping[str, bytes]) -> None:
        old, self.files = self.files, {**self.files, **files}  # either may remain if a write fails
        if old.keys() - files.keys() - {AUTO}:
            self.runtime.remove(self.cluster.directory / _COPIES)
        self.runtime.write(self.cluster.directory, {AUTO: b"", **files} if AUTO in old else files)
        self.files = files

    def discard(self) -> None:
        """Remove the cluster. The next use makes another."""
        self._cluster, self.files = None, {}
        self._exit_stack.close()

    def close(self) -> None:
        self._is_closed = True
        self.discard()


def _callers_path(place: str) -> str:
    for prefix, meaning in ((_GIVEN, ""), (_WORKING, ""), (_ROOT, "/")):
        if f"{place}/".startswith(prefix):
            return meaning + place[len(prefix) :].replace(_UP, "..") or "."
    return place


def conf_text(entries: Iterable[Entry]) -> bytes:
    return b"".join(_line(entry.name, entry.value) + b"\n" for entry in entries)


def _line(name: str, value: str) -> bytes:
    escaped = _NEEDS_ESCAPE.sub(lambda found: b"\\%03o" % ord(found[0]), encode(value))
    return b"%s = '%s'" % (encode(name), escaped)


class _Copier:
    """Copies a file and its includes. Each use of a file counts against the limits."""

    def __init__(self, tree: ConfTree, source: FileSystem, base: str, lex: Lexer) -> None:
        self._tree = tree
        self._source = source
        self._base = base
        self._lex = lex
        self._path_lines: dict[str, Sequence[Entry]] = {}
        self._data_directory = ""
        self._bytes_left = MAX_BYTES
        self._includes_left = MAX_INCLUDES

    def place(self, path: str) -> str:
        parts = [_UP if part == ".." else part for part in posixpath.normpath(path).split("/")]
        return posixpath.normpath((_ROOT if path.startswith("/") else self._base) + "/".join(parts))

    def copy_all(self, main: str) -> None:
        self._visit(main, MAIN, 0)
        auto = posixpath.join(posixpath.dirname(main), self._data_directory, AUTO_FILE)
        if posixpath.normpath(auto) != posixpath.normpath(main):
            self._visit(posixpath.normpath(auto), AUTO, 0)

    def _visit(self, path: str, place: str, depth: int) -> None:
        if place not in self._path_lines:
            self._path_lines[place] = self._copy(path, place)
        self._spend(path, len(self._tree.files.get(place, b"")))
        for entry in self._path_lines[place]:
            if entry.name == "data_directory":
                self._data_directory = entry.value
            elif depth <= MAX_DEPTH and (target := _target(entry, path)):
                for file in self._list(target) if fold(entry.name) == "include_dir" else [target]:
                    if self.place(file) != place:
                        self._visit(file, self.place(file), depth + 1)

    def _spend(self, path: str, size: int) -> None:
        self._bytes_left -= size
        self._includes_left -= 1
        if self._bytes_left < 0 or self._includes_left < -1:
            raise _limit(path, _TOO_MUCH)

    def _copy(self, path: str, place: str) -> Sequence[Entry]:
        try:
            content = self._source_of(path).read(path, self._bytes_left)
        except NotAFile:
            raise _limit(path, "it is a device, pipe or socket, which may never end") from None
        except IsADirectoryError:
            self._tree.files[f"{place}/{_KEEP}"] = b""
            return ()
        except (OSError, Undecided) as error:
            self._note_unreadable(path, error)
            return ()
        self._tree.names[place] = path
        self._tree.files[place] = self._tree.originals[path] = content
        if len(content) > self._bytes_left or not _NAMES_A_PATH.search(content):
            return ()
        lines = content.split(b"\n")
        entries = self._find_path_lines(path, lines)
        for entry in entries:
            if entry.line and (target := _target(entry, path)):
                directory, copy = posixpath.dirname(place), self.place(target)
                if posixpath.normpath(posixpath.join(directory, entry.value)) != copy:
                    way = posixpath.relpath(f"/{copy}", f"/{directory}")
                    lines[entry.line - 1] = _line(entry.name, way)
        self._tree.files[place] = b"\n".join(lines)
        return entries

    def _find_path_lines(self, path: str, lines: Sequence[bytes]) -> Sequence[Entry]:
        """Have the server lex each line that names a path, with an `x` before it to disarm it."""
        numbers = [number for number, line in enumerate(lines, 1) if _NAMES_A_PATH.match(line)]
        if len(numbers) > MAX_INCLUDES:
            raise _limit(path, _TOO_MUCH)
        return [
            Entry(entry.name.removeprefix("x"), entry.value, path, number)
            for number in numbers
            for entry in self._lex(b"x" + lines[number - 1].lstrip(b" \t\r"))
        ]

    def _list(self, directory: str) -> list[str]:
        try:
            names = self._source_of(directory).conf_files(directory)
        except (OSError, Undecided) as error:
            self._note_unreadable(directory, error)
            return []
        self._spend(directory, 0)
        self._tree.files[f"{self.place(directory)}/{_KEEP}"] = b""
        paths = [posixpath.normpath(posixpath.join(directory, name)) for name in sorted(names)]
        for path in paths:  # one that cannot be read must still stop the server
            self._tree.files.setdefault(self.place(path), _line("include", f"{_UP}/unreadable"))
        return paths

    def _source_of(self, path: str) -> FileSystem:
        is_given = self.place(path) in self._tree.files and not self._tree.is_on_disk
        return Disk() if path.startswith("/") and not is_given else self._source

    def _note_unreadable(self, path: str, error: Exception) -> None:
        reason = getattr(error, "strerror", None) or os.strerror(errno.ENOENT)
        # The culprit may be one of a directory's files.
        culprit = decode(encode(getattr(error, "filename", None) or path))
        self._tree.unreadable[path] = reason if culprit == path else f"{culprit}: {reason}"


def _target(entry: Entry, including: str) -> str | None:
    """The path that an include line names."""
    is_include = fold(entry.name) in ("include", "include_if_exists", "include_dir")
    if not is_include or not entry.value.strip(" \t\r\n"):
        return None
    path = posixpath.join(posixpath.dirname(including), entry.value)
    return path if entry.value.startswith("/") else posixpath.normpath(path)


def _limit(path: str, reason: str) -> LimitError:
    message = f"not given to a server: {reason} (a limit of this checker, not of PostgreSQL)"
    hint = "check what the configuration includes"
    return LimitError(problem_at(Entry("", "", path), "limit", message, hint))
