"""The server's command line, read as PostmasterMain reads it."""

import getopt
import re
from collections.abc import Sequence
from typing import NamedTuple

from pytest_walshadow.check.configuration import Configuration
from pytest_walshadow.check.source import SourceText, has_placeholder
from pytest_walshadow.errors import SetupError

COMMAND_LINE = "<command line>"

_OPTIONS = "B:bC:c:D:d:EeFf:h:ijk:lN:OPp:r:S:sTt:W:"
_NEEDS_THE_NEXT_WORD = "-[bEeFijlOPsT]*[BCcDdfhkNprStW]"
_TAKES_A_VALUE = {
    "-B": "shared_buffers",
    "-h": "listen_addresses",
    "-k": "unix_socket_directories",
    "-N": "max_connections",
    "-p": "port",
    "-S": "work_mem",
}
_SWITCHES = {"-F": ("fsync", "off"), "-i": ("listen_addresses", "*"), "-l": ("ssl", "on")}


class Argument(NamedTuple):
    """A setting on a command line, or with `fault` something that the server refuses there."""

    word: int
    """The index of the word that holds the value."""
    typed: str
    """The name as it was typed, or the option's letter."""
    name: str
    value: str
    fault: str | None = None


def parse_arguments(words: Sequence[str]) -> list[Argument]:
    """The settings among the words after `postgres`. `-D` comes out under the name "-D"."""
    found = []
    index = 0
    while index < len(words):
        word, index = words[index], index + 1
        if word.startswith("--") and word != "--":
            found.append(_assignment(index - 1, word[2:]))
        elif word.startswith("-") and len(word) > 1:
            given = [word]
            if re.fullmatch(_NEEDS_THE_NEXT_WORD, word) and index < len(words):
                given, index = [word, words[index]], index + 1
            try:
                options, _ = getopt.getopt(given, _OPTIONS)
            except getopt.GetoptError as error:
                found.append(Argument(index - 1, word[:2], "", "", error.msg))
                continue
            found += filter(None, (_option(index - 1, *option) for option in options))
        elif has_placeholder(word):
            found.append(Argument(index - 1, word, word, word))
        elif not found or found[-1].name or not found[-1].fault:  # once for a run of words
            found.append(Argument(index - 1, word, "", "", "this argument is not an option"))
    return found


def parse_initdb_arguments(words: Sequence[str]) -> list[Argument]:
    """What initdb's `-c` and `--set` write to postgresql.conf."""
    found = []
    for index, word in enumerate(words):
        if index and words[index - 1] in ("-c", "--set"):
            found.append(_assignment(index, word))
        elif match := re.fullmatch("(?s)(?:-c|--set=)(.+)", word):
            found.append(_assignment(index, match[1]))
    return found


def _option(word: int, option: str, value: str) -> Argument | None:
    if option == "-c":
        return _assignment(word, value)
    if option in _SWITCHES:
        return Argument(word, option, *_SWITCHES[option])
    if option in _TAKES_A_VALUE or option == "-D":
        return Argument(word, option, _TAKES_A_VALUE.get(option, option), value)
    return None


def _assignment(word: int, text: str) -> Argument:
    """ParseLongOption."""
    typed, equals, value = text.partition("=")
    fault = None
    if has_placeholder(typed):
        pass
    elif typed != typed.strip():
        fault = "a blank beside the name becomes part of it"
    elif not equals:
        fault = "it has no = and no value"
    return Argument(word, typed, typed.replace("-", "_"), value, fault)


def add_options(configuration: Configuration, options: Sequence[str]) -> None:
    """Add the checker's own `-c NAME=VALUE` options. Each counts as a line."""
    for number, text in enumerate(options, 1):
        _, _, name, value, fault = _assignment(0, text)
        if fault:
            raise SetupError(f"write each -c as NAME=VALUE; in number {number}, {fault}")
        source, start = SourceText(COMMAND_LINE, "\n" * (number - 1) + text), number - 1
        ranges = (start, start + len(name)), (start + len(name) + 1, start + len(text))
        configuration.config.add_arguments([configuration.entry_at(source, name, value, *ranges)])
