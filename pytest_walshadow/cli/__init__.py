"""The `walshadow-conf` command. Each subcommand is a module, imported only when it is called.

A subcommand's module has `add_arguments(parser)` and `run(args)`, which returns the exit status.
"""

import argparse
import codecs
import errno
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from pytest_walshadow.errors import ServerError, SetupError, WalshadowError

COMMANDS = {
    "check": "report what PostgreSQL would refuse or misread in a file or a repository",
    "diff": "say what changes between two files, a file and a server, or two majors",
    "show": "print the values in force, and where each comes from",
    "set": "change settings in a conf, and leave the rest of it as it is",
    "unset": "return settings in a conf to their defaults",
    "explain": "say what a setting, a value or a problem code means",
    "render": "print or write the shadow's postgresql.conf",
    "install": "fetch, list or remove cached servers",
    "run": "run a command with a server of each major in its environment",
    "conform": "judge a tool that writes, reads, checks or edits configuration",
    "fuzz": "search for inputs on which the model and a real server disagree",
    "bench": "measure what the shadow's settings do",
}
_MODULES = {"set": "edit", "unset": "edit"}
_REMEDIES: dict[int | None, str] = {
    errno.ENOSPC: "; make room (temporary files go where TMPDIR points)",
    errno.EMFILE: "; raise the limit with `ulimit -n`",
}

FINE, INPUT_AT_FAULT, SETUP_AT_FAULT, INTERRUPTED, BROKEN_PIPE = 0, 1, 2, 130, 141


def build_parser(command: str | None) -> argparse.ArgumentParser:
    """The parser of `command` alone, or if there is no such command one that lists them all."""
    parser = argparse.ArgumentParser(
        prog="walshadow-conf",
        description="Will PostgreSQL read this configuration the way you meant it?",
        epilog="Exit status: 0 fine, 1 the input or the subject is at fault, "
        "2 the call or the set-up is.",
    )
    if command not in COMMANDS:
        from importlib.metadata import version  # slow to import

        text = f"%(prog)s {version('pytest-walshadow')}"
        parser.add_argument("--version", action="version", version=text, help="print the version")
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name in [command] if command in COMMANDS else COMMANDS:
        subparser = subparsers.add_parser(name, help=COMMANDS[name], description=COMMANDS[name])
        if name == command:
            module = import_module(f"{__name__}.{_MODULES.get(name, name)}")
            module.add_arguments(subparser)
            subparser.set_defaults(run=module.run)
    return parser


def _spell_in_ascii(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    text = error.object[error.start : error.end].replace("×", "x")
    return text.encode("ascii", "backslashreplace").decode(), error.end


def _prepare_streams() -> None:
    codecs.register_error("walshadow", _spell_in_ascii)
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream is None:  # closed: print would send what is meant for stderr to stdout
            setattr(sys, name, open(os.devnull, "w", errors="walshadow"))  # noqa: SIM115
        elif isinstance(stream, io.TextIOWrapper):  # a conf may hold any bytes
            stream.reconfigure(errors="walshadow")


def _complaint(error: Exception) -> str:
    if not (isinstance(error, OSError) and error.strerror):
        return str(error)
    if not isinstance(error.filename, str | bytes | os.PathLike):
        return error.strerror + _REMEDIES.get(error.errno, "")
    remedy = _REMEDIES.get(error.errno, "; check the path and its permissions")
    return f"{os.fsdecode(error.filename)}: {error.strerror}{remedy}"


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    _prepare_streams()
    try:
        args = build_parser(arguments[0] if arguments else None).parse_args(arguments)
        status: int = args.run(args)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return BROKEN_PIPE
    except (WalshadowError, OSError) as error:
        print(f"walshadow-conf: {_complaint(error)}", file=sys.stderr)
        is_setup = isinstance(error, SetupError | ServerError | OSError)
        return SETUP_AT_FAULT if is_setup else INPUT_AT_FAULT
    except KeyboardInterrupt:
        print("walshadow-conf: interrupted", file=sys.stderr)
        return INTERRUPTED
    return status
