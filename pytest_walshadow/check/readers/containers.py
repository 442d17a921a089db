"""A container that runs postgres, in a pod or a service: its arguments and its mounted confs."""

import os
import posixpath
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from pytest_walshadow import guc
from pytest_walshadow.check import names
from pytest_walshadow.check.classifier import plain_name
from pytest_walshadow.check.configuration import NO_START, Configuration, Reading, Statement
from pytest_walshadow.check.problems import NOT_CHECKED
from pytest_walshadow.check.readers import images
from pytest_walshadow.check.readers.arguments import (
    Argument,
    parse_arguments,
    parse_initdb_arguments,
)
from pytest_walshadow.check.readers.commands import Word, split_as_shell, split_at_blanks
from pytest_walshadow.check.readers.conf import InlineConf, MountedFiles, read_mounted
from pytest_walshadow.check.readers.documents import YamlNode
from pytest_walshadow.check.source import has_placeholder, restore
from pytest_walshadow.guc.reader import MAIN_FILE
from pytest_walshadow.guc.traits import LINUX
from pytest_walshadow.majors import MAJORS, Version

_SHELLS = ("sh", "bash", "ash", "dash")
# What may stand before the program in a command that runs it.
_LAUNCHER = r"exec|env|[A-Z_]+=.*|.*entrypoint.*|(.*/)?(tini|dumb-init)|--|then|else"
# Programs with a -c of their own.
_OTHER_PROGRAM = r"initdb|psql|pg_\w+|pgbench|echo|docker"
# With one of these first, the program does something else than run a server.
_OTHER_MODES = ("--help", "-?", "--version", "-V", "--describe-config", "--single", "--boot")
# Variables from which an image's start script takes arguments, such as Bitnami's EXTRA_FLAGS.
_INITDB_VARIABLE = r"POSTGRES(QL)?_INITDB_ARGS"
_SERVER_VARIABLE = r"(POSTGRES(QL)?|PG)_(?!INITDB_ARGS)\w*(ARGS|FLAGS|OPTS|OPTIONS)"
_SAMPLES = "Debian's image reads it in /usr/share/postgresql, and Alpine's under /usr/local/share"
# By the first character of a stray word.
_HINTS = {
    "": "give -c and NAME=VALUE as two arguments, and quote a value that has blanks",
    "#": "move the comment out of the command: within a string, # starts none",
    **dict.fromkeys(" \n", "remove the backslashes that end the lines: no shell reads them"),
}
# What may stand before and after an argument that has its line to itself.
_ALONE = (r"[ \t]*(?:- +)?[\"']?(?:-c *|--)?[\"']?", r"[\"'}]*[ \t]*\\?(?:[ \t]+#.*)?", "")


class Container(NamedTuple):
    kind: str
    name: str
    image: str
    words: list[Word]
    """Those of its entrypoint, and then its arguments."""
    has_entrypoint: bool
    environment: dict[str, Word]
    mounts: dict[str, str | InlineConf]
    place: guc.Entry
    """The file and the line of its name."""
    is_changed: bool = False
    """Whether more is built on top of the image, or a part of its definition was not found."""
    has_more_variables: bool = False
    """Whether variables such as PGDATA may come from a file or another resource."""

    @property
    def is_official(self) -> bool:
        return images.is_official(self.image) and not self.is_changed

    @property
    def version(self) -> Version | None:
        is_ours = bool(re.search(r":[0-9.]+-(alpine|bookworm|trixie|bullseye)", self.image))
        return images.image_version(self.image, is_postgres=is_ours)

    def configuration(self) -> Configuration:
        """One with no settings, for a note about the whole container."""
        configuration = Configuration(self.place.file or "", self.kind, name=self.name)
        configuration.version = self.version
        return configuration


def server_commands(container: Container) -> list[list[Word]]:
    """The words after `postgres`, for each command that runs the server."""
    words = container.words
    texts = [word.text for word in words]
    if re.search(names.OTHER_PROGRAMS, container.image) and not images.is_server(container.image):
        return []
    for index, text in enumerate(texts[:-2]):
        if posixpath.basename(text) in _SHELLS and re.fullmatch("-[a-z]*c[a-z]*", texts[index + 1]):
            if not re.search(r"(?s)postgres|-c\s?.{1,200}=", texts[index + 2]):
                return []  # another program's script, which may be of any length
            commands = split_as_shell(words[index + 2], container.environment)
            found = (_server_words(each, is_implied=False) for each in commands)
            return [each for each in found if each is not None]
    has_variables = any(_variables(container, f"{_INITDB_VARIABLE}|POSTGRES(QL)?_EXTRA_FLAGS"))
    is_server = images.is_server(container.image) or (has_variables and not words)
    given = _server_words(words, is_implied=is_server)
    return [] if given is None else [given]


def _server_words(command: list[Word], *, is_implied: bool) -> list[Word] | None:
    """None if the command does not run the server. With `is_implied` it need not name it."""
    texts = [word.text for word in command]
    start = 0
    while start < len(texts):
        if texts[start] in ("gosu", "su-exec"):
            start += 2
        elif re.fullmatch(_LAUNCHER, texts[start]):
            start += 1
        else:
            break
    program = texts[start] if start < len(texts) else ""
    if posixpath.basename(program) == "postgres":
        return command[start + 1 :]
    # The official entrypoint puts `postgres` before arguments that start with a dash.
    if is_implied and (program[:1] in ("", "-") or has_placeholder(program[:1])):
        return command[start:]
    if any(re.fullmatch(_OTHER_PROGRAM, posixpath.basename(text)) for text in texts):
        return None
    # A script or an image of the user's own is taken to hand such arguments on.
    for index in range(len(texts)):
        if _starts_with_a_setting(" ".join(texts[index : index + 2])):
            return command[index:]
    return None


def _starts_with_a_setting(text: str) -> bool:
    match = re.match(r"\s*(-c\s*|--(?=\w+_))['\"]?([\w.-]+)=", text)
    name = match[2].lower().replace("-", "_") if match else ""
    is_short = match and match[1] != "--" and name != "port"
    return bool(names.meant_setting(name) if is_short else names.are_telling([name], ""))


def _variables(container: Container, pattern: str) -> Iterator[tuple[str, Word]]:
    """The variables with such names that give settings."""
    for name, word in container.environment.items():
        gives = re.search(r"(?:^|\s)(?:-c|--set)", word.text) or _starts_with_a_setting(word.text)
        if gives and re.fullmatch(pattern, name):
            yield name, word


def read_container(container: Container, reading: Reading) -> Iterator[Configuration]:
    """One configuration for each command that runs the server and gives it settings."""
    if refused := _without_a_program(container):
        yield refused
        return
    starts = [w for w in server_commands(container) if not (w and w[0].text in _OTHER_MODES)]
    for target, local in container.mounts.items() if starts else ():
        if isinstance(local, str):
            images.note_deployed(local, target, container.version, reading)
    cursors: dict[YamlNode, int] = {}
    for number, words in enumerate(starts, 1):
        name = f"{container.name}, command {number}" if len(starts) > 1 else container.name
        for found in _Start(container._replace(name=name), reading, cursors).read(words):
            found.version = container.version
            is_debian = container.is_official and not re.search("alpine|[^ -~]", container.image)
            found.traits = LINUX._replace(glibc=is_debian or None)
            yield found


def _without_a_program(container: Container) -> Configuration | None:
    """What keeps an official image from running postgres at all."""
    words = container.words
    first = words[0].text if words and container.is_official else ""
    if re.match(r"postgres\s+-", first):
        fault = "the whole command is taken for a program's name"
        hint = "make each word an item of its own"
    elif container.has_entrypoint and first.startswith("-"):
        fault = "an option stands where the program's name belongs"
        hint = f"move the options to {'args' if container.kind == 'kubernetes' else 'command'}"
    else:
        return None
    configuration, place = container.configuration(), words[0].file.place(words[0].node.start)
    message = f"{fault}; the container would not start"
    configuration.note(place, "argument", message, hint, severity="error")
    return configuration


class _Start:
    """One start of the server. `cursors` has the offset up to which each scalar has been read."""

    def __init__(
        self, container: Container, reading: Reading, cursors: dict[YamlNode, int]
    ) -> None:
        self._container = container
        self._reading = reading
        self._cursors = cursors
        self._mounts = {"/": reading.root, **container.mounts} if reading.root else container.mounts
        self._mounted = MountedFiles(reading.files, self._mounts)
        self._mounted_confs = [each for each in container.mounts if plain_name(each) == MAIN_FILE]

    def read(self, words: list[Word]) -> Iterator[Configuration]:
        container, files = self._container, self._reading.files
        variables = dict(_variables(container, _SERVER_VARIABLE))
        for word in () if words or container.is_official else variables.values():
            words = words + split_at_blanks(word)  # Bitnami's script removes no quotes
        arguments = parse_arguments([word.text for word in words])
        named = {argument.name.lower(): argument.value for argument in arguments}
        main = next(filter(self._exists, self._confs(named)), None)
        path = container.place.file or ""
        found = read_mounted(path, container.kind, self._mounts, main, files, container.name)
        found.config.partial |= not main and (not container.is_official or "config_file" in named)
        # With config_file the server never reads initdb's conf, but initdb must still take it.
        initdb = Configuration(path, container.kind, name=f"{container.name}, initdb")
        initdb.config.partial = True
        for _, word in _variables(container, _INITDB_VARIABLE):
            split = split_as_shell(word, container.environment)[0]
            target = initdb if "config_file" in named else found
            for argument in parse_initdb_arguments([each.text for each in split]):
                target.config.add(self._entries(target, argument, word))
        for _, word in _variables(container, "PGOPTIONS"):  # the image's own psql has them too
            for argument in parse_arguments(re.findall(r"(?:\\.|\S)+", word.text)):
                entries = self._entries(found, argument, word)
                found.statements += (Statement(entry, "a connection") for entry in entries)
        for argument in arguments:
            for entry in self._entries(found, argument, words[argument.word]):
                if argument.name.lower() == "config_file" and not main:
                    self._note_missing(found, entry)
                elif argument.name.lower() not in ("-d", "config_file"):
                    found.config.add_arguments([entry])
        if container.is_official:
            self._note_unread(found, variables, has_conf=bool(main) or found.config.partial)
        if main or found.notes or any(entry.name != "-D" for entry in found.positions):
            yield found
        if initdb.positions:
            yield initdb

    def _confs(self, named: Mapping[str, str]) -> Iterator[str]:
        """Where the server's conf may be, or the sample from which initdb makes it."""
        container, version = self._container, self._container.version
        if "config_file" in named:
            yield named["config_file"]
            return
        variable = container.environment.get("PGDATA")
        data = named.get("-d") or (variable and variable.text)
        for major in [version.major] if version else MAJORS:
            usual = f"{major}/docker" if major >= 18 else "data"
            yield posixpath.join(data or f"/var/lib/postgresql/{usual}", MAIN_FILE)
        yield f"/usr/{'local/' * ('alpine' in container.image)}share/postgresql/{MAIN_FILE}.sample"
        # Any other image may know where to look, and so may a PGDATA that is not seen here.
        if not container.is_official or has_placeholder(container.image):
            yield from self._mounted_confs
        elif container.has_more_variables:
            yield from (each for each in self._mounted_confs if each.endswith(".conf"))
        if version and "alpine" not in container.image:
            yield f"/usr/share/postgresql/{version.major}/{MAIN_FILE}.sample"

    def _exists(self, path: str) -> bool:
        if isinstance(local := self._mounted.resolve(path), str):
            return os.path.isfile(local) and os.access(local, os.R_OK)
        return local is not None

    def _note_missing(self, found: Configuration, entry: guc.Entry) -> None:
        local = self._mounted.resolve(entry.value)
        if isinstance(local, str) and not self._reading.root and os.path.isfile(found.path):
            message = f"config_file is mounted from {local}, which cannot be read"
            hint = "correct the path, unless that file is made before the server starts"
            found.note(entry, "include", message, hint, part="value")
        else:
            reason = "that file is not mounted from here; --root can say where it is"
            found.note(entry, NOT_CHECKED, reason, part="value")

    def _note_unread(
        self, found: Configuration, variables: dict[str, Word], has_conf: bool
    ) -> None:
        """Note what the official image is given in vain."""
        container = self._container
        command = restore("".join(word.node.text for word in container.words))
        for name, (_, file, node) in variables.items():
            if name not in command:
                place = file.place(node.start)._replace(name=name)
                found.note(place, "ignored", "the official image does not read it", "use a command")
        entry = container.place._replace(name="config_file")
        for conf in [] if has_conf else self._mounted_confs[:1]:
            message = f"{conf} is mounted, but the server does not read it"
            hint = f"add -c config_file={conf} to the command"
            if self._exists(conf):
                found.note(
                    entry, "ignored", message, _SAMPLES if conf.endswith(".sample") else hint
                )
            else:
                found.note(entry, NOT_CHECKED, f"the file for {conf} is not here")

    def _entries(self, found: Configuration, argument: Argument, word: Word) -> list[guc.Entry]:
        """An argument's entry, unless a note takes its place."""
        entry = self._entry(found, argument, word)
        if argument.fault:
            hint = _HINTS.get("" if argument.name else argument.typed[:1], _HINTS[""])
            found.note(entry, "argument", argument.fault + NO_START, hint, severity="error")
            if not argument.name:  # a stray word may be the rest of a password
                found.notes[-1] = found.notes[-1]._replace(text=None)
        elif has_placeholder(argument.name):
            found.config.partial = True
            found.note(entry, NOT_CHECKED, "a template fills in this argument")
        else:
            return [entry]
        return []

    def _entry(self, found: Configuration, argument: Argument, word: Word) -> guc.Entry:
        """Find an argument in its scalar's source, or in that of the variable that it came from."""
        _, typed, name, value, _ = argument
        pattern = re.compile(rf"(?:(?<![\w.])|(?<=-c)){re.escape(restore(typed).strip())}(?![\w.])")
        for _, file, node in (word, *list(self._container.environment.values())[:100]):
            if match := pattern.search(file.text, self._cursors.get(node, node.start), node.end):
                break
        else:
            _, file, node = word
        start, end = match.span() if match else (node.start, node.start + 1)
        self._cursors[node] = max(end, self._cursors.get(node, 0))
        value_range = None
        if match and value and not argument.fault:
            written = rf"(?:=[\"']??(?:\$\{{\w+:?-)??| *)({re.escape(restore(value))})"
            if typed_value := re.compile(written).match(file.text, end):
                value_range = typed_value.span(1)

        def spell(new: str) -> str | None:
            return new if re.fullmatch(r"[\w./-]+", new) else None

        return found.entry_at(
            file, name, value, (start, end), value_range, spell=spell, alone=_ALONE
        )
