"""The first phase of a start: turn a tree of files into one list of assignments."""

import posixpath
from itertools import islice

from pytest_walshadow.guc.lexer import INCLUDES, content_lines, match_statement, read_value
from pytest_walshadow.guc.problems import Entry, Fault, LimitError, Undecided, problem_at
from pytest_walshadow.guc.sources import NotAFile, Source
from pytest_walshadow.guc.text import decode, encode, excerpt, fold

MAIN_FILE = "postgresql.conf"
AUTO_FILE = "postgresql.auto.conf"

# The server's own limits.
MAX_DEPTH = 10
MAX_SYNTAX_ERRORS = 100
_SAFE_PATH_BYTES = 900  # of 1,023, which the data directory's own path shares

# Ours, over the whole tree. A file counts each time that it is included.
MAX_BYTES = 16 * 1024 * 1024
MAX_STATEMENT_BYTES = 4 * 1024 * 1024
MAX_STATEMENTS = 300_000
MAX_INCLUDES = 10_000


class Reader:
    """Reads on after an error, so that one pass finds them all."""

    def __init__(self, source: Source) -> None:
        self.entries: list[Entry] = []
        self.faults: list[Fault] = []
        self.undecided: dict[str, str] = {}
        self.files: dict[str, bytes] = {}
        self.skipped: list[tuple[Entry, OSError]] = []
        """Each `include_if_exists` whose file could not be opened."""
        self.auto_start = 0
        """Where the entries of postgresql.auto.conf begin."""
        self._source = source
        self._statements: dict[str, list[Entry]] = {}
        self._bytes_left = MAX_BYTES
        self._statements_left = MAX_STATEMENTS
        self._includes_left = MAX_INCLUDES

    def read_tree(self, path: str) -> None:
        """Read the main file, then postgresql.auto.conf. Raises OSError for the main file alone."""
        self._read(path, Entry("", "", path), ())
        self.auto_start = len(self.entries)
        folder = posixpath.dirname(path)
        for entry in self.entries:
            if entry.name == "data_directory":
                folder = posixpath.join(posixpath.dirname(path), entry.value)
        auto = posixpath.normpath(posixpath.join(folder, AUTO_FILE))
        if auto != posixpath.normpath(path):
            self._include_file(auto, Entry("", "", auto), ())

    def garbled_names(self) -> list[str]:
        """The first word of each line that did not parse."""
        lines = (fault.entry.text or "" for fault in self.faults if fault.code == "syntax")
        return [word for line in lines for word in line.replace("=", " ").split(maxsplit=1)[:1]]

    def _read(self, path: str, cause: Entry, chain: tuple[str, ...]) -> None:
        """`chain` holds the files through which this one was reached."""
        for entry in self._load(path, cause):
            directive = fold(entry.name)
            if not directive:
                self.faults.append(Fault("syntax", entry, "syntax error"))
            elif directive in INCLUDES:
                self._include(directive, entry, (*chain, path))
            else:
                self.entries.append(entry)

    def _load(self, path: str, cause: Entry) -> list[Entry]:
        if path not in self.files:
            try:
                self.files[path] = self._source.read(path, self._bytes_left)
            except NotAFile:
                reason = f"{excerpt(path)} is a device, pipe or socket, which may never end"
                raise _limit(cause, reason, "name a regular file") from None
        self._bytes_left -= len(self.files[path])
        if self._bytes_left < 0:
            reason = f"{excerpt(path)} takes the configuration past {MAX_BYTES >> 20} MB"
            raise _limit(cause, reason, "check that it is the file you meant, and included once")
        if path not in self._statements:
            lines = list(islice(content_lines(self.files[path]), self._statements_left + 1))
            self._require_room_for(len(lines), cause)
            self._statements[path] = self._lex(path, lines)
        statements = self._statements[path]
        self._require_room_for(len(statements), cause)
        self._statements_left -= len(statements)
        return statements

    def _require_room_for(self, statements: int, cause: Entry) -> None:
        if statements > self._statements_left:
            reason = f"the configuration has more than {MAX_STATEMENTS:,} statements"
            raise _limit(cause, reason, "look for a file that is included many times")

    def _lex(self, path: str, lines: list[tuple[int, bytes]]) -> list[Entry]:
        """A file's statements. A line that does not parse is an entry with no name."""
        statements = []
        errors = 0
        for number, line in lines:
            if len(line) > MAX_STATEMENT_BYTES:
                reason = f"the line is longer than {MAX_STATEMENT_BYTES >> 20} MB"
                raise _limit(Entry("", "", path, number), reason, "check that this is a conf file")
            text = decode(line.rstrip(b"\r"))
            if match := match_statement(line):
                token = line[match.start("value") : match.end("value")]
                name = decode(match["name"])
                if token.startswith(b"'\0"):
                    self.undecided[fold(name)] = (
                        "a NUL right after the opening quote makes the server write out of bounds"
                    )
                statements.append(Entry(name, decode(read_value(token)), path, number, text))
                continue
            statements.append(Entry("", "", path, number, text))
            errors += 1
            if errors == MAX_SYNTAX_ERRORS:
                message = f"{errors} syntax errors: the rest of this file is not read"
                self.faults.append(Fault("too-many-errors", Entry("", "", path, number), message))
                break
        return statements

    def _include(self, directive: str, entry: Entry, chain: tuple[str, ...]) -> None:
        if not entry.value.strip(" \t\r\n"):
            self._refuse(entry, f"{directive} names nothing", "give it a path, or remove the line")
            return
        path = entry.value
        if not path.startswith("/"):
            joined = posixpath.join(posixpath.dirname(chain[-1]), path)
            path = posixpath.normpath(joined)
            if len(encode(joined)) > _SAFE_PATH_BYTES >= len(encode(path)):
                self.undecided[directive] = "the server may cut so long a path before it tidies it"
                return
        for file in self._list(path, entry) if directive == "include_dir" else [path]:
            self._count_includes(1, entry)
            if file in chain:  # the server goes round a longer loop until it is too deep
                self._refuse(entry, f"{excerpt(file)} ends up including itself", "remove this line")
            elif len(chain) > MAX_DEPTH:
                message = f"{excerpt(file)} is nested more than {MAX_DEPTH} includes deep"
                self._refuse(entry, message, "include it from a file nearer the top")
            else:
                self._include_file(file, entry, chain)

    def _count_includes(self, count: int, entry: Entry) -> None:
        self._includes_left -= count
        if self._includes_left < 0:
            reason = f"the configuration has more than {MAX_INCLUDES:,} includes"
            raise _limit(entry, reason, "look for files that include each other many times")

    def _list(self, folder: str, entry: Entry) -> list[str]:
        self._count_includes(1, entry)
        try:
            names = sorted(self._source.conf_files(folder), key=encode)
        except Undecided:
            self._not_followed(entry)
        except OSError as error:
            culprit = decode(encode(error.filename or folder))  # it may be a dangling link inside
            message = f"cannot read {excerpt(culprit)}: {error.strerror}"
            self._refuse(entry, message, "create it, or remove this line")
        else:
            return [posixpath.normpath(posixpath.join(folder, name)) for name in names]
        return []

    def _include_file(self, path: str, entry: Entry, chain: tuple[str, ...]) -> None:
        try:
            self._read(path, entry, chain)
        except Undecided:
            if entry.name:
                self._not_followed(entry)
        except OSError as error:
            message = f"cannot read {excerpt(path)}: {error.strerror}"
            if isinstance(error, IsADirectoryError):
                self._refuse(entry, message, "a folder needs include_dir")
            elif fold(entry.name) in ("include", "include_dir"):
                self._refuse(entry, message, "correct the path, or use include_if_exists")
            else:
                self.skipped.append((entry, error))

    def _not_followed(self, entry: Entry) -> None:
        self.undecided[fold(entry.name)] = (
            f"{excerpt(entry.value)} was not given, so the rest is judged without it"
        )

    def _refuse(self, entry: Entry, message: str, hint: str) -> None:
        self.faults.append(Fault("include", entry, message, hint))


def _limit(cause: Entry, reason: str, hint: str) -> LimitError:
    message = f"not checked: {reason} (a limit of this checker, not of PostgreSQL)"
    return LimitError(problem_at(cause, "limit", message, hint))
