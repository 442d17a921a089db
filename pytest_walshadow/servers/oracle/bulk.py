"""The server's verdict on tens of thousands of short inputs at once, each judged by itself.

Lines can share a file because no token of guc-file.l holds a line feed, and ParseConfigFp() goes
on at the next line after a syntax error. Each way in which one input could still hide another is
ruled out below, and checked on every call.
"""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import PurePosixPath
from typing import NamedTuple

from pytest_walshadow.errors import ServerError
from pytest_walshadow.guc.reader import MAIN_FILE
from pytest_walshadow.guc.text import decode
from pytest_walshadow.runtime.factory import ClusterFactory
from pytest_walshadow.runtime.waits import wait_until
from pytest_walshadow.servers.oracle.routes import UNKNOWN_NAME
from pytest_walshadow.servers.oracle.tree import ScratchCluster
from pytest_walshadow.servers.oracle.wire import Wire

# ParseConfigFp() abandons a file at its 100th syntax error.
MAX_LINES = 99
# ProcessConfigFileInternal() takes quadratic time over the lines that set one setting.
_MAX_VALUES = 256

# DeescapeQuotedString() writes out of bounds on a string that starts with a NUL.
_UNDEFINED = re.compile(rb"^[ \t\r]*[A-Za-z_\x80-\xff][\w.\x80-\xff]*[ \t\r=]*'\0.*'", re.MULTILINE)
_SYNTAX_ERROR = re.compile(
    rb'^LOG:  syntax error in file "[^"\n]*/(\d+)" line (\d+),', re.MULTILINE
)
_NEEDS_ESCAPE = re.compile(rb"['\\\n]")

_PLAIN_LOG = ("--log_line_prefix=", "--lc_messages=C")
_ENTRIES = b"select sourceline, name, setting, error from pg_file_settings"
_VALUES = b"""
    select sourceline, case when applied then set_config(name, setting, true) end
    from pg_file_settings where error is distinct from 'setting could not be applied'
"""


class TextBatch:
    """Texts that each end in a line feed, laid end to end. Lines are numbered from 0 throughout."""

    def __init__(self, texts: Sequence[bytes]) -> None:
        if not all(text.endswith(b"\n") for text in texts):
            raise ValueError("a batch takes only whole lines")
        self.undefined = {
            index for index, text in enumerate(texts) if b"'\0" in text and _UNDEFINED.search(text)
        }
        """The texts that could corrupt the server's memory. Blank lines stand in for them."""
        self.texts = list(texts)
        self._heights = [text.count(b"\n") for text in texts]
        for index in self.undefined:
            self.texts[index] = b"\n" * self._heights[index]
        self.owners = [index for index, height in enumerate(self._heights) for _ in range(height)]
        """For each line, the index of its text."""
        self.files: dict[str, bytes] = {}
        """A postgresql.conf and the files that it includes, whose names count from 0."""
        self.starts: list[int] = []
        """The first line of each included file."""
        line = first = 0
        while line < len(self.owners):
            end = self.owners[line + MAX_LINES] if line + MAX_LINES < len(self.owners) else None
            content = b"".join(self.texts[first:end])
            if not content or b"include" in content.lower():
                raise ValueError("a batch takes only short texts, with no include")
            self.files[str(len(self.starts))] = content
            self.starts.append(line)
            line, first = line + content.count(b"\n"), end or 0
        self.files[MAIN_FILE] = "".join(f"include {name}\n" for name in self.files).encode()

    def without(self, indexes: set[int]) -> bytes:
        """All the texts as one file, with blank lines in place of these."""
        return b"".join(
            b"\n" * self._heights[index] if index in indexes else text
            for index, text in enumerate(self.texts)
        )


class BatchReading(NamedTuple):
    """What a lexer made of a `TextBatch`, by line."""

    syntax_errors: set[int]
    entries: dict[int, tuple[str, str]]
    """The names and values in those texts that have no syntax error."""
    unknown_names: set[int]


class BulkProbe:
    """A running server of its own, whose postmaster never reads what is asked."""

    def __init__(self, postgres: ClusterFactory) -> None:
        self._scratch = ScratchCluster(postgres, "bulk probe")
        self._cluster = self._scratch.cluster
        self._runtime = postgres.runtime

    def close(self) -> None:
        if "_wire" in vars(self):
            self._wire.close()
        self._scratch.close()

    def read(self, batch: TextBatch) -> BatchReading:
        """Lex each text and look its names up. No value is checked or applied."""
        syntax_errors = self._syntax_errors(batch)
        sound = batch.without({batch.owners[line] for line in syntax_errors})
        *rows, last = self._ask(_ENTRIES, sound + f"{UNKNOWN_NAME} = 1\n".encode())
        # A session stops at the first syntax error, so this proves that the log left none out.
        self._require(last[:2] == [str(len(batch.owners) + 1), UNKNOWN_NAME], last)
        return BatchReading(
            syntax_errors,
            {int(str(line)) - 1: (str(name), str(value)) for line, name, value, _ in rows},
            {int(str(line)) - 1 for line, _, _, error in rows if error},
        )

    def show(self, name: str, values: Sequence[bytes]) -> list[str | None]:
        """What SHOW gives when a file sets each value, or None where the server refuses it.

        The setting must be one that a session may set, with no check hook and no effect on it.
        """
        # A line is skipped only if a later one spells its name alike, so each gets its own case.
        names = list(itertools.islice(_letter_cases(name), _MAX_VALUES))
        shown: list[str | None] = [None] * len(values)
        for start in range(0, len(values), len(names)):
            part = values[start : start + len(names)]
            if _NEEDS_ESCAPE.search(b"".join(part)):
                part = [_NEEDS_ESCAPE.sub(lambda m: b"\\%03o" % ord(m[0]), text) for text in part]
            content = b"".join([b"%b '%b'\n" % pair for pair in zip(names, part, strict=False)])
            for line, text in self._ask(_VALUES, content):
                self._require(text is not None, f"line {line} was not checked")
                shown[start + int(str(line)) - 1] = text
        return shown

    def _syntax_errors(self, batch: TextBatch) -> set[int]:
        """From the log of `postgres -C`, since only a postmaster reads on after a syntax error."""
        directory = self._cluster.directory / "batch"
        # An error on the last line shows that all was read, and keeps anything from being applied.
        files = {**batch.files, MAIN_FILE: batch.files[MAIN_FILE] + b"the end !\n"}
        self._put(directory, files)
        log = self._log_of(["-C", "work_mem", "-D", str(directory), *_PLAIN_LOG])
        found = _SYNTAX_ERROR.findall(log)
        # Besides those, it holds that last error and the summary, and no word of a skipped file.
        *_, last_error, _summary, _ = [b"", b"", *log.rsplit(b"\n", 3)]
        is_whole = log.count(b"\n") == len(found) + 2 and last_error.endswith(b'"!"')
        self._require(is_whole, decode(log[-500:]))
        return {batch.starts[int(file)] + int(line) - 1 for file, line in found}

    def _log_of(self, args: Sequence[str]) -> bytes:
        """Through a file, since a pipe would wake this process for each message."""
        log = self._cluster.directory / "batch.log"
        process = self._runtime.spawn("postgres", args, log=log, cwd=log.parent)
        try:
            wait_until(
                lambda: process.poll() is not None,
                timeout=self._cluster.timeout,
                what=f"{self._cluster.title} to read a batch",
                diagnose=lambda: decode(self._runtime.read(log) or b"")[-500:],
            )
            return self._runtime.read(log) or b""
        finally:
            if process.poll() is None:
                process.kill_tree()
            self._runtime.remove(log)

    def _put(self, directory: PurePosixPath, files: Mapping[str, bytes]) -> None:
        overwrite = self._runtime.try_overwrite
        rest = {name: text for name, text in files.items() if not overwrite(directory / name, text)}
        self._runtime.write(directory, rest)

    def _ask(self, query: bytes, content: bytes) -> list[list[str | None]]:
        wire, file = self._wire, self._scratch.main_file
        self._put(file.parent, {file.name: content})
        return wire.rows(query)

    @cached_property
    def _wire(self) -> Wire:
        file = self._scratch.main_file
        self._put(file.parent, {file.name: b""})
        self._cluster.start({**self._scratch.own_options, "shared_buffers": "1MB", "jit": "off"})
        return Wire(self._cluster, "UTF8")  # the database's own, so that any byte comes back as is

    def _require(self, is_sound: bool, evidence: object) -> None:
        if not is_sound:
            raise ServerError(f"{self._cluster.title} did not judge a whole batch: {evidence!a}")


def _letter_cases(name: str) -> Iterator[bytes]:
    choices = (dict.fromkeys((letter.lower(), letter.upper())) for letter in name)
    return ("".join(letters).encode() for letters in itertools.product(*choices))
