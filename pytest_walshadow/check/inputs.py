"""Tell what each argument is: a conf, a data directory, a ch-config.toml or standard input."""

import os
import re
import stat
import sys
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pytest_walshadow import guc
from pytest_walshadow.cli.output import shown
from pytest_walshadow.errors import SetupError
from pytest_walshadow.guc.reader import MAIN_FILE, MAX_BYTES
from pytest_walshadow.majors import MAJORS

STDIN = "<stdin>"
_DESCRIPTORS = ("/dev/fd/", "/proc/self/fd/")

# A conf with a stray [section] must stay a conf, so only the shadow's own table counts.
_LOOKS_LIKE_TOML = (
    rb"""(?im)^[\x80-\xff \t]*(?:\[[\[ \t"']*shadow|shadow(?:\.[\w.]+)?[ \t]*=[ \t]*["{])"""
)


class Input(NamedTuple):
    path: str
    kind: str  # "conf" or "toml"
    content: bytes | None = None  # of standard input or another pipe
    own_major: int | None = None  # a data directory's

    def evaluate(self, major: int) -> guc.Result:
        """What the model makes of a conf."""
        if self.content is None:
            return guc.evaluate_file(self.path, version=major)
        return guc.evaluate(self.content, version=major)

    def claim(self, problem: guc.Problem) -> guc.Problem:
        """`problem` under this input's name, if it has no file of its own on disk."""
        return (
            problem if problem.file and self.content is None else problem._replace(file=self.path)
        )


def find_inputs(arguments: Iterable[str], kind: str | None = None) -> list[Input]:
    """The inputs, each once. `kind` overrules what a file's name and content suggest."""
    found = (item for argument in dict.fromkeys(arguments) for item in _inputs(argument, kind))
    return list(dict.fromkeys(found))


def find_conf(argument: str) -> Input:
    """The conf that a path names, directly or as a data directory."""
    if argument.lower().endswith(".toml"):
        raise SetupError(f"{shown(argument)} is not a conf; name the primary's {MAIN_FILE}")
    conf = next(_inputs(argument, "conf"))
    if conf.kind != "conf":
        raise SetupError(f"{shown(argument)} holds no {MAIN_FILE}")
    return conf


def _inputs(path: str, kind: str | None) -> Iterator[Input]:
    if path in ("-", "/dev/stdin"):
        content = _read_stdin()
        yield Input(STDIN, kind or _sniff(content), content)
    elif path.startswith(_DESCRIPTORS) and _is_pipe(path):  # a shell's <(command)
        with open(path, "rb") as pipe:
            content = pipe.read(MAX_BYTES + 1)
        yield Input(path, kind or _sniff(content), content)
    elif os.path.isdir(path):
        yield from _folder_inputs(path)
    elif kind == "toml" or (kind is None and path.lower().endswith(".toml")):
        yield _toml_input(path)
    elif not os.path.exists(path):
        raise SetupError(f"{shown(path)}: there is no such file or folder")
    elif kind is None and not path.endswith(".conf") and os.path.isfile(path):
        with open(path, "rb") as file:
            yield Input(path, _sniff(file.read(MAX_BYTES)))
    else:
        yield Input(path, "conf")


def _folder_inputs(folder: str) -> Iterator[Input]:
    conf = os.path.join(folder, MAIN_FILE)
    if os.path.lexists(conf):
        yield Input(conf, "conf", own_major=_data_major(folder))
        return
    from pytest_walshadow.settings import toml_files  # a conf alone does without TOML

    base, fragments = toml_files.locate(folder)
    # Without a base file, any other *.d is more likely a conf.d than a folder of fragments.
    is_ours = os.path.lexists(base) or os.path.basename(fragments) == "ch-config.d"
    if not is_ours or not toml_files.exists(folder):
        raise SetupError(
            f"{shown(folder)} holds neither a postgresql.conf nor a ch-config.toml; "
            "name the main file (Debian and Ubuntu keep a cluster's under /etc/postgresql)"
        )
    yield Input(base, "toml")


def _toml_input(path: str) -> Input:
    from pytest_walshadow.settings import toml_files

    if not toml_files.exists(path):
        raise SetupError(f"{shown(path)}: there is no such file")
    return Input(toml_files.base_of(path), "toml")


def _data_major(folder: str) -> int | None:
    path = os.path.join(folder, "PG_VERSION")
    if not os.path.isfile(path):
        return None
    with open(path, "rb") as file:
        text = file.read(16).strip()
    return int(text) if text.isdigit() and int(text) in MAJORS else None


def _is_pipe(path: str) -> bool:
    return os.path.exists(path) and stat.S_ISFIFO(os.stat(path).st_mode)


def _read_stdin() -> bytes:
    if sys.stdin is None:
        raise SetupError("standard input is closed")
    return sys.stdin.buffer.read(MAX_BYTES + 1)  # one byte more than any reader takes


def _sniff(content: bytes) -> str:
    text = content.replace(b"\0", b"")  # without its NULs, UTF-16 is as easy to tell
    return "toml" if re.search(_LOOKS_LIKE_TOML, text) else "conf"
