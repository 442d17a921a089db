"""The first phase of a start: gather the assignments from files, ALTER SYSTEM and arguments."""

import errno
import os
import posixpath
import stat
from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from typing import Protocol

from pytest_walshadow.errors import SetupError
from pytest_walshadow.guc.lexer import (
    INCLUDES,
    content_lines,
    is_valid_name,
    read_value,
    split_statement,
)
from pytest_walshadow.guc.problems import Entry, Fault, LimitError, Undecided, no_entry, problem_at
from pytest_walshadow.guc.text import decode, encode, excerpt, fold

MAIN_FILE = "postgresql.conf"
AUTO_FILE = "postgresql.auto.conf"
STANDBY_SIGNAL = "standby.signal"

# The server's own limits.
MAX_DEPTH = 10
MAX_SYNTAX_ERRORS = 100
_SAFE_PATH_BYTES = 900  # of 1,023, which the data directory's own path shares

# This library's limits, over the whole configuration. A file counts each time that it is included.
MAX_BYTES = 16 * 1024 * 1024
MAX_STATEMENT_BYTES = 4 * 1024 * 1024
MAX_STATEMENTS = 300_000
MAX_INCLUDES = 10_000
_TOO_MANY = {
    "statements": (MAX_STATEMENTS, "look for a file that is included many times"),
    "includes": (MAX_INCLUDES, "look for files that include each other many times"),
}


class NotAFile(Exception):
    """A device, pipe or socket: reading it might never end."""


class FileSystem(Protocol):
    """Both methods raise OSError as the file system would, or Undecided if they cannot know."""

    def read(self, path: str, limit: int) -> bytes:
        """The file's bytes; more than `limit` of them only if the file is longer than that."""

    def conf_files(self, directory: str) -> list[str]:
        """The names that `include_dir` takes, in any order: GetConfFilesInDir."""


def _is_conf(name: str) -> bool:
    return name.endswith(".conf") and not name.startswith(".")


def _os_error(number: int) -> OSError:
    return OSError(number, os.strerror(number))


class Disk:
    def read(self, path: str, limit: int) -> bytes:
        status = os.stat(encode(path))
        if not stat.S_ISREG(status.st_mode) and not stat.S_ISDIR(status.st_mode):
            if os.path.samestat(status, os.stat(os.devnull)):
                return b""
            raise NotAFile
        with open(encode(path), "rb") as file:
            data = file.read(min(status.st_size, limit) + 1)
            if status.st_size < len(data) <= limit:  # files under /proc claim to be empty
                data += file.read(limit + 1 - len(data))
        return data

    def conf_files(self, directory: str) -> list[str]:
        names = filter(_is_conf, map(decode, os.listdir(encode(directory))))
        modes = {name: os.stat(encode(posixpath.join(directory, name))).st_mode for name in names}
        return [name for name, mode in modes.items() if not stat.S_ISDIR(mode)]


class Memory:
    """A data directory's files by relative name. A name that ends in `/` is a directory."""

    def __init__(self, files: Mapping[str, str | bytes], *, complete: bool) -> None:
        self._complete = complete
        self._files: dict[str, bytes] = {}
        self._directories: dict[str, list[str]] = {".": []}
        for name, text in files.items():
            path = posixpath.normpath(name)
            directory = path if name.endswith("/") else posixpath.dirname(path) or "."
            names = self._directories.setdefault(directory, [])
            if not name.endswith("/"):
                self._files[path] = encode(text)
                names.append(posixpath.basename(path))
            while (directory := posixpath.dirname(directory)).strip("/"):
                self._directories.setdefault(directory, [])

    def read(self, path: str, limit: int) -> bytes:
        if path in self._files:
            return self._files[path]
        raise _os_error(errno.EISDIR) if path in self._directories else self._absence(path)

    def conf_files(self, directory: str) -> list[str]:
        if directory in self._directories:
            return list(filter(_is_conf, self._directories[directory]))
        raise _os_error(errno.ENOTDIR) if directory in self._files else self._absence(directory)

    def _absence(self, path: str) -> Exception:
        if self._complete and path.partition("/")[0] not in ("", ".."):
            return _os_error(errno.ENOENT)
        return Undecided()


class Config:
    """All that a server is given, read once and then evaluated on any major.

    The layers are the conf with its includes, then postgresql.auto.conf, then the command line,
    in whatever order they are added. Reading goes on after an error, so one pass finds them all.
    Absolute paths are looked for under `root`. `shown` gives the name under which a file's lines
    are reported.
    """

    def __init__(
        self,
        source: FileSystem | None = None,
        *,
        root: str | None = None,
        shown: Callable[[str], str] = str,
    ) -> None:
        self.shown = shown
        self.conf_entries: list[Entry] = []
        self.auto_entries: list[Entry] = []
        self.alterations: list[Entry | str | None] = []
        """ALTER SYSTEM statements: an entry to set, a name to reset, or None to reset all."""
        self.arguments: list[Entry] = []
        self.placeholders: set[Entry] = set()
        """Entries whose values a template has yet to fill in. Only their names are checked."""
        self.standby = False
        """Whether the server starts with standby.signal."""
        self.partial = False
        """Whether the server gets further settings that are not known here."""
        self.faults: list[Fault] = []
        self.undecided: dict[str, str] = {}
        self.files: dict[str, bytes] = {}
        self.skipped: list[tuple[Entry, OSError]] = []
        """Each `include_if_exists` whose file could not be opened."""
        self._source = source or Disk()
        self._root = root
        self._layer = self.conf_entries
        self._given: set[Entry] = set()
        self._statements: dict[str, list[Entry]] = {}
        self._bytes_left = MAX_BYTES
        self._counts = dict.fromkeys(_TOO_MANY, 0)

    @classmethod
    def from_memory(
        cls, text: str | bytes, files: Mapping[str, str | bytes] | None = None
    ) -> "Config":
        """A postgresql.conf, and the rest of its data directory if that is known."""
        config = cls(Memory({**(files or {}), MAIN_FILE: text}, complete=files is not None))
        config.read_tree(MAIN_FILE)
        config.standby = STANDBY_SIGNAL in (files or ())
        return config

    @property
    def entries(self) -> list[Entry]:
        """The assignments of the files, in the order in which the server meets them."""
        return self.conf_entries + self.auto_entries

    def read_path(self, path: str | os.PathLike[str], *, auto: bool = True) -> None:
        """Read a conf or a data directory. Without `auto`, read a conf and its includes alone."""
        is_directory = auto and os.path.isdir(path)
        main = os.path.join(path, MAIN_FILE) if is_directory else os.fspath(path)
        try:
            self.read_tree(main, auto=auto)
        except OSError as error:
            raise SetupError(f"cannot read {main}: {error.strerror}; check the path") from None
        if auto and os.path.exists(encode(self._in_data_directory(main, STANDBY_SIGNAL))):
            self.standby = True

    def read_tree(self, path: str, *, auto: bool = True) -> None:
        """As ProcessConfigFileInternal reads. Raises OSError for the main file alone."""
        self._take(self._load(path, no_entry(self.shown(path))), (path,))
        auto_file = self._in_data_directory(path, AUTO_FILE)
        if auto and auto_file != posixpath.normpath(path):
            self._layer = self.auto_entries
            self._include_file(auto_file, no_entry(self.shown(auto_file)), ())
            self._layer = self.conf_entries

    def read_text(self, text: str | bytes, file: str, first_line: int = 1, indent: int = 0) -> None:
        """Read conf text that stands in `file` from `first_line` on, each line indented alike."""
        data, cause = encode(text), no_entry(file, first_line)
        self._count_bytes(len(data), file, cause)
        lines = [(n + first_line - 1, b" " * indent + line) for n, line in self._lines(data, cause)]
        self._take(self._lex(file, lines), (file,))

    def add(self, entries: Iterable[Entry]) -> None:
        """Add assignments that a tool writes as further lines of postgresql.conf."""
        for entry in self._note_given(entries):
            if is_valid_name(entry.name) or fold(entry.name) in INCLUDES:
                self._take([entry], (entry.file or "",))
            else:
                self.faults.append(unwritable_name(entry))

    def alter_system(self, entry: Entry) -> None:
        """Add an ALTER SYSTEM SET, whose value is already flattened to one text."""
        self.alterations += self._note_given([entry])

    def alter_system_reset(self, name: str | None) -> None:
        """Add an ALTER SYSTEM RESET of one name, or of all for None."""
        self.alterations.append(name)

    def add_arguments(self, entries: Iterable[Entry]) -> None:
        """Add `-c name=value` options of the server's command line."""
        self.arguments += self._note_given(entries)

    def is_conf_line(self, entry: Entry) -> bool:
        """Whether the entry's `text` is in the grammar of a conf."""
        return entry.text is not None and entry not in self._given

    def _note_given(self, entries: Iterable[Entry]) -> list[Entry]:
        given = list(entries)
        if given:
            self._count("statements", len(given), given[0])
        self._given.update(given)
        return given

    def _in_data_directory(self, main: str, name: str) -> str:
        """SelectConfigFiles looks for data_directory in lower case only."""
        named = [entry.value for entry in self.conf_entries if entry.name == "data_directory"]
        directory = posixpath.join(posixpath.dirname(main), *map(self._under_root, named[-1:]))
        return posixpath.normpath(posixpath.join(directory, name))

    def _under_root(self, path: str) -> str:
        if self._root is None or not path.startswith("/"):
            return path
        return posixpath.normpath(f"{self._root}/{posixpath.normpath(path).lstrip('/')}")

    def _take(self, statements: list[Entry], chain: tuple[str, ...]) -> None:
        """Mirrors ParseConfigFp. `chain` holds the statements' file and those that led to it."""
        for entry in statements:
            directive = fold(entry.name)
            if not directive:
                self.faults.append(Fault("syntax", entry, "syntax error"))
            elif directive not in INCLUDES:
                self._layer.append(entry)
            elif entry in self.placeholders:
                self._not_followed(entry)
            else:
                self._include(directive, entry, chain)

    def _load(self, path: str, cause: Entry) -> list[Entry]:
        if path not in self.files:
            try:
                self.files[path] = self._source.read(path, self._bytes_left)
            except NotAFile:
                reason = f"{excerpt(path)} is a device, pipe or socket, which may never end"
                raise _limit(cause, reason, "name a regular file") from None
        self._count_bytes(len(self.files[path]), path, cause)
        if path in self._statements:
            self._count("statements", len(self._statements[path]), cause)
        else:
            lines = self._lines(self.files[path], cause)
            self._statements[path] = self._lex(self.shown(path), lines)
        return self._statements[path]

    def _count_bytes(self, count: int, path: str, cause: Entry) -> None:
        self._bytes_left -= count
        if self._bytes_left < 0:
            reason = f"{excerpt(path)} takes the configuration past {MAX_BYTES >> 20} MB"
            raise _limit(cause, reason, "check that it is the file you meant, and included once")

    def _count(self, what: str, count: int, cause: Entry) -> None:
        self._counts[what] += count
        most, hint = _TOO_MANY[what]
        if self._counts[what] > most:
            raise _limit(cause, f"the configuration has more than {most:,} {what}", hint)

    def _lines(self, data: bytes, cause: Entry) -> list[tuple[int, bytes]]:
        lines = list(islice(content_lines(data), MAX_STATEMENTS + 1))
        self._count("statements", len(lines), cause)
        return lines

    def _lex(self, path: str, lines: list[tuple[int, bytes]]) -> list[Entry]:
        """A file's statements. A line that does not parse is an entry with no name."""
        statements = []
        errors = 0
        for number, line in lines:
            if len(line) > MAX_STATEMENT_BYTES:
                reason = f"the line is longer than {MAX_STATEMENT_BYTES >> 20} MB"
                raise _limit(no_entry(path, number), reason, "check that this is a conf file")
            text = decode(line.rstrip(b"\r"))
            if statement := split_statement(line):
                name, token = statement
                if token.startswith(b"'\0"):
                    self.undecided[fold(name)] = (
                        "a NUL right after the opening quote makes the server write out of bounds"
                    )
                statements.append(Entry(name, decode(read_value(token)), path, number, text))
                continue
            statements.append(no_entry(path, number, text))
            errors += 1
            if errors == MAX_SYNTAX_ERRORS:
                message = f"{errors} syntax errors: the rest of this file is not read"
                self.faults.append(Fault("too-many-errors", no_entry(path, number), message))
                break
        return statements

    def _include(self, directive: str, entry: Entry, chain: tuple[str, ...]) -> None:
        """ParseConfigFile and ParseConfigDirectory, with paths as in AbsoluteConfigLocation."""
        if not entry.value.strip(" \t\r\n"):
            self._refuse(entry, f"{directive} names nothing", "give it a path, or remove the line")
            return
        path = self._under_root(entry.value)
        if not entry.value.startswith("/"):
            joined = posixpath.join(posixpath.dirname(chain[-1]), path)
            path = posixpath.normpath(joined)
            if len(encode(joined)) > _SAFE_PATH_BYTES >= len(encode(path)):
                self.undecided[directive] = "the server may cut so long a path before it tidies it"
                return
        for file in self._list(path, entry) if directive == "include_dir" else [path]:
            self._count("includes", 1, entry)
            if file in chain:  # the server fails a longer loop too, at its depth limit
                self._refuse(entry, f"{excerpt(file)} ends up including itself", "remove this line")
            elif len(chain) > MAX_DEPTH:
                message = f"{excerpt(file)} is nested more than {MAX_DEPTH} includes deep"
                self._refuse(entry, message, "include it from a file nearer the top")
            else:
                self._include_file(file, entry, chain)

    def _list(self, directory: str, entry: Entry) -> list[str]:
        self._count("includes", 1, entry)
        try:
            names = sorted(self._source.conf_files(directory), key=encode)
        except Undecided:
            self._not_followed(entry)
        except OSError as error:
            # The culprit may be a dangling link inside the directory.
            culprit = decode(encode(error.filename or directory))
            self._unreadable(entry, culprit, error, "create it, or remove this line")
        else:
            return [posixpath.normpath(posixpath.join(directory, name)) for name in names]
        return []

    def _include_file(self, path: str, entry: Entry, chain: tuple[str, ...]) -> None:
        try:
            self._take(self._load(path, entry), (*chain, path))
        except Undecided:
            if entry.name:
                self._not_followed(entry)
        except OSError as error:
            if isinstance(error, IsADirectoryError):
                self._unreadable(entry, path, error, "a directory needs include_dir")
            elif fold(entry.name) in ("include", "include_dir"):
                self._unreadable(entry, path, error, "correct the path, or use include_if_exists")
            else:  # its traceback would keep every caller's frame until the collector runs
                self.skipped.append((entry, error.with_traceback(None)))

    def _unreadable(self, entry: Entry, path: str, error: OSError, hint: str) -> None:
        message = f"cannot read {excerpt(self.shown(path))}: {error.strerror}"
        is_missing = isinstance(error, FileNotFoundError)
        self.faults.append(Fault("include", entry, message, hint, is_missing=is_missing))

    def _not_followed(self, entry: Entry) -> None:
        self.undecided[fold(entry.name)] = (
            f"{excerpt(entry.value)} was not given, so the rest is judged without it"
        )

    def _refuse(self, entry: Entry, message: str, hint: str) -> None:
        self.faults.append(Fault("include", entry, message, hint))


def unwritable_name(entry: Entry) -> Fault:
    message = f"syntax error: {excerpt(entry.name)} cannot be a name in a configuration file"
    return Fault("syntax", entry, message)


def _limit(cause: Entry, reason: str, hint: str) -> LimitError:
    message = f"not checked: {reason} (a limit of this checker, not of PostgreSQL)"
    return LimitError(problem_at(cause, "limit", message, hint))
