"""A command as words, split as Compose or a shell splits it."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from pytest_walshadow.check.readers.documents import YamlFile, YamlNode
from pytest_walshadow.check.source import Unreadable, hide

MAX_COMMAND = 32_000
MAX_ALL_COMMANDS = 1_000_000

_QUOTED = r"""'[^']*'|"(?:\\.|[^"\\])*"|\\."""
_WORD = rf"""(?:{_QUOTED}|`[^`]*`|\$\([^)]{{0,500}}\)|[^ \t\r\n'"\\`;&|<>()])+"""
_EXPANSION = (
    r"\$\([^\n)]{0,500}\)+|`[^`\n]*`|\$[@*]|\$([A-Za-z_]\w*)|\$\{(\w+)\}|\$\{[^}\n]{1,200}\}"
)


class Word(NamedTuple):
    """A word of a command or a variable's value, and the scalar that it stands in."""

    text: str
    file: YamlFile
    node: YamlNode


def _counted(word: Word) -> str:
    if len(word.text) > MAX_COMMAND:
        raise Unreadable("limit", f"a command is longer than {MAX_COMMAND:,} characters")
    word.file.count("characters of commands", len(word.text), MAX_ALL_COMMANDS)
    return word.text


def split_at_blanks(word: Word) -> list[Word]:
    return [word._replace(text=each) for each in _counted(word).split()]


def split_as_compose(word: Word) -> tuple[list[Word], str]:
    """The words that go-shellwords finds, and the rest, from the sign at which it stops."""

    def unquoted(match: re.Match[str]) -> str:
        text = match[0] if match[0][0] == "\\" else match[0][1:-1]
        escape = {"t": "\t", "n": "\n"}
        is_raw = match[0][0] == "'"
        return text if is_raw else re.sub(r"(?s)\\(.)", lambda m: escape.get(m[1], m[1]), text)

    words: list[Word] = []
    for match in re.finditer(rf"(?s)[0-9]+>|({_WORD})|[^ \t\r\n]", _counted(word)):
        if not match[1]:
            return words, word.text[match.start() :]
        words.append(word._replace(text=re.sub(f"(?s){_QUOTED}", unquoted, match[1])))
    return words, ""


def split_as_shell(word: Word, environment: Mapping[str, Word]) -> list[list[Word]]:
    """The commands of a script. A variable that is not known here becomes a placeholder."""

    def expanded(match: re.Match[str]) -> str:
        variable = environment.get(match[1] or match[2])
        is_plain = variable and re.fullmatch(r"[^'\"\\`;&|<>()#$]+", variable.text)
        return " ".join(variable.text.split()) if variable and is_plain else hide(match[0])

    def unquoted(match: re.Match[str]) -> str:
        if match[0][0] == '"':
            return re.sub(r"""\\([\\"$`])""", r"\1", match[0][1:-1])
        return match[0][1:-1] if match[0][0] == "'" else match[0][1]

    script = re.sub(_EXPANSION, expanded, word.text[: MAX_COMMAND + 1].replace("\\\n", ""))
    text = _counted(word._replace(text=script) if len(word.text) <= MAX_COMMAND else word)
    commands: list[list[Word]] = [[]]
    for match in re.finditer(rf"(?s)(#[^\n]*)|[0-9]?[<>]|({_WORD})|[^ \t\r]", text):
        if match[2]:
            commands[-1].append(word._replace(text=re.sub(f"(?s){_QUOTED}", unquoted, match[2])))
        elif match[0] in "'\"`":  # it is never closed, so the rest cannot be told apart
            commands[-1].append(word._replace(text=hide("...")))
            break
        elif not match[1]:
            commands.append([])
    return commands
