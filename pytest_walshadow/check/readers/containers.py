"""A container that runs postgres, in a pod or a service: its arguments and its mounted confs."""

import os
import posixpath
import re
import shlex
from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

from pytest_walshadow import guc
from pytest_walshadow.check.configuration import (
    FILLER,
    NOT_CHECKED,
    Configuration,
    Files,
    fill,
)
from pytest_walshadow.check.readers.arguments import Argument, parse_arguments
from pytest_walshadow.check.readers.conf import (
    InlineConf,
    MountedFiles,
    count_settings,
    read_mounted,
)
from pytest_walshadow.check.readers.documents import MAX_SETTINGS, DocumentError, YamlFile, YamlNode
from pytest_walshadow.guc.reader import MAIN_FILE
from pytest_walshadow.majors import Version

MAX_COMMAND = 32_000
MAX_ALL_COMMANDS = 1_000_000
VARIABLE = r"\$[A-Za-z_]\w*"

_SERVER_IMAGE = r"postgres(ql)?|postgis|pgvector(-rs)?|pgvecto-rs|timescaledb(-ha)?|paradedb"
# Images that start the server with initdb's conf and nothing more.
_PLAIN_IMAGE = r"((docker\.io/)?(library/)?postgres|postgis/postgis|pgvector/pgvector)([:@].*)?"
_SHELLS = ("sh", "bash", "ash", "dash")
# What may stand before the program in a command that runs it.
_LAUNCHER = r"exec|env|[A-Z_]+=.*|.*entrypoint.*|(.*/)?(tini|dumb-init)|--|then|else"
# Group 1 is quoted text, which stays. A comment goes, and so does the 2 of `2>log`.
_QUOTED_OR_DROPPED = r"""('[^']*'|"(?:\\.|[^"\\])*"|\\.)|(?<!\S)(?:#.*|[0-9](?=[<>]))"""
_OPERATORS = ";&|<>()\n"
# With one of these first, the program does something else than run a server.
_OTHER_MODES = ("--help", "-?", "--version", "-V", "--describe-config", "--single", "--boot")
# What may stand before and after an argument that has its line to itself.
_ALONE = (r"[ \t]*(?:- +)?[\"']?(?:-c +|--)?[\"']?", r"[\"']*[ \t]*\\?(?:[ \t]+#.*)?", "")

ConfigMaps = Callable[[str], Mapping[str, InlineConf]]


class Word(NamedTuple):
    """A word of a command or a variable's value, and the scalar that it stands in."""

    text: str
    file: YamlFile
    node: YamlNode


class Container(NamedTuple):
    kind: str
    name: str
    image: str
    entrypoint: list[Word]
    """Empty if the image's own is used."""
    arguments: list[Word]
    environment: dict[str, Word]
    mounts: dict[str, str | InlineConf]
    place: guc.Entry
    """The file and the line of its name."""
    is_complete: bool = True
    """False if a part of its definition was not found."""
    has_more_variables: bool = False
    """Whether variables such as PGDATA may come from a file or another resource."""


def image_version(image: str, *, is_postgres: bool = False) -> Version | None:
    """What a tag says: `postgres:17.4-alpine`, `postgis:17-3.5`, `timescaledb:2.17.2-pg16`."""
    repository, _, tag = image.partition("@")[0].rpartition("/")[2].partition(":")
    if match := re.search(r"(?<![a-z])pg(1[0-9]|[2-9][0-9])(?![0-9])", tag):
        return Version(int(match[1]))
    match = re.match(r"(9|[1-9][0-9])(?:\.([0-9]{1,2}))?(?![0-9])", tag)
    if match and (is_postgres or re.fullmatch("postgres(ql)?|postgis", repository)):
        return Version(int(match[1]), int(match[2]) if match[2] else None)
    return None


def read_workload(
    file: YamlFile, resource: YamlNode, config_maps: ConfigMaps, files: Files, root: str | None
) -> Iterator[Configuration]:
    """The postgres containers of a Pod, or of a resource that has a template for one."""
    spec = resource.at("spec.jobTemplate.spec") or resource["spec"]
    pod = spec.at("template.spec") or spec
    volumes = {
        volume["name"].text: [each["configMap"] for each in volume.at("projected.sources").items]
        or [volume["configMap"]]
        for volume in pod["volumes"].items
    }

    def word(item: YamlNode) -> Word:
        return Word(fill(item.text, r"(?<!\$)\$\(\w+\)"), file, item)

    for node in (*pod["initContainers"].items, *pod["containers"].items):
        container = Container(
            kind="kubernetes",
            name=f"{resource.at('metadata.name').text}/{node['name'].text}",
            image=node["image"].text,
            entrypoint=list(map(word, node["command"].items)),
            arguments=list(map(word, node["args"].items)),
            environment={each["name"].text: word(each["value"]) for each in node["env"].items},
            mounts={},
            place=guc.Entry("", "", file.path, file.place(node.start)[0]),
            has_more_variables=bool(node["envFrom"]),
        )
        if not _server_commands(container):
            continue
        for mount in node["volumeMounts"].items:
            for volume in filter(None, volumes.get(mount["name"].text, ())):
                container.mounts.update(_projected(mount, volume, config_maps(volume["name"].text)))
        yield from read_container(container, files, root)


def _projected(
    mount: YamlNode, volume: YamlNode, data: Mapping[str, InlineConf]
) -> Iterator[tuple[str, InlineConf]]:
    paths = {item["key"].text: item["path"].text for item in volume["items"].items}
    target, only = mount["mountPath"].text, mount["subPath"].text
    for key, conf in data.items():
        path = paths.get(key) if paths else key
        if path and not only:
            yield posixpath.join(target, path), conf
        elif path == only:
            yield target, conf


def _require_short(word: Word) -> None:
    if len(word.text) > MAX_COMMAND:
        raise DocumentError("limit", f"a command is longer than {MAX_COMMAND:,} characters")
    word.file.count("characters of commands", len(word.text), MAX_ALL_COMMANDS)


def split_command(word: Word, *, is_shell: bool) -> list[Word]:
    """A command's words. Of a shell's script, each operator and line end comes out as ";"."""
    _require_short(word)
    text = word.text.replace("\\\n", "")
    if is_shell:
        text = re.sub(_QUOTED_OR_DROPPED, lambda match: match[1] or "", text)
        text = fill(text, rf"\$\([^\n)]{{0,500}}\)+|`[^`\n]*`|\$[@*]|{VARIABLE}")
    lexer = shlex.shlex(text, posix=True, punctuation_chars=_OPERATORS if is_shell else False)
    lexer.whitespace_split, lexer.commenters = True, ""
    if is_shell:
        lexer.whitespace = " \t\r"
    words = []
    try:
        for each in lexer:
            words.append(";" if is_shell and each and not each.strip(_OPERATORS) else each)
    except ValueError:  # an open quote: the rest cannot be told apart
        words.append(FILLER)
    return [word._replace(text=each) for each in words]


def _server_commands(container: Container) -> list[list[Word]]:
    """The words after `postgres`, for each command that runs the server."""
    words = given = [*container.entrypoint, *container.arguments]
    if (flags := container.environment.get("POSTGRESQL_EXTRA_FLAGS")) and not words:
        # Bitnami's start script splits this at blanks, and removes no quotes.
        _require_short(flags)
        return [[flags._replace(text=each) for each in fill(flags.text, VARIABLE).split()]]
    repository = re.split("[:@]", container.image.rpartition("/")[2])[0]
    is_server = bool(re.fullmatch(_SERVER_IMAGE, repository)) or (
        "POSTGRES_PASSWORD" in container.environment
        and bool(re.match(r"-c [\w.-]+=", " ".join(word.text for word in words[:2])))
    )
    for index, word in enumerate(words[:-2]):
        if posixpath.basename(word.text) in _SHELLS and re.fullmatch(
            "-[a-z]*c[a-z]*", words[index + 1].text
        ):
            if not re.search(r"(?s)postgres|-c\s.{1,200}=", words[index + 2].text):
                return []  # another program's script, which may be of any length
            words = split_command(words[index + 2], is_shell=True)
            break
    commands: list[list[Word]] = [[]]
    for word in words:
        if word.text == ";":
            commands.append([])
        else:
            commands[-1].append(word)
    found = (_server_words(each, is_implied=is_server and words is given) for each in commands)
    return [each for each in found if each is not None]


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
    if is_implied and program[:1] in ("", "-", FILLER):
        return command[start:]
    # A script or an image of the user's own is taken to hand such arguments on.
    for index, pair in enumerate(pairwise(texts)):
        name, equals, _ = pair[1].partition("=")
        if pair[0] == "-c" and equals and count_settings([name.lower()]):
            return command[index:]
    return None


def _why_no_program(container: Container) -> tuple[str, str] | None:
    """What keeps an official image from running postgres at all, and the remedy."""
    words = container.entrypoint or container.arguments
    first = words[0].text if words and re.fullmatch(_PLAIN_IMAGE, container.image) else ""
    if re.match(r"postgres\s+-", first):
        return (
            "the whole command is taken for a program's name",
            "make each word an item of its own",
        )
    if container.entrypoint and first.startswith("-"):
        key = "command" if container.kind == "compose" else "args"
        return "an option stands where the program's name belongs", f"move the options to {key}"
    return None


def read_container(container: Container, files: Files, root: str | None) -> Iterator[Configuration]:
    """One configuration for each command that runs the server and gives it settings."""
    path = container.place.file or ""
    if fault := _why_no_program(container):
        configuration = Configuration(path, container.kind, name=container.name)
        configuration.version = image_version(container.image)
        _, file, node = (container.entrypoint or container.arguments)[0]
        place = guc.Entry("", "", file.path, file.place(node.start)[0])
        message = f"{fault[0]}; the container would not start"
        configuration.note(place, "argument", message, fault[1], severity="error")
        yield configuration
        return
    starts = [
        words
        for words in _server_commands(container)
        if not (words and words[0].text in _OTHER_MODES)
    ]
    cursors: dict[YamlNode, int] = {}
    for number, words in enumerate(starts, 1):
        name = f"{container.name}, command {number}" if len(starts) > 1 else container.name
        if found := _read_start(container._replace(name=name), words, cursors, files, root):
            yield found


def _read_start(
    container: Container,
    words: list[Word],
    cursors: dict[YamlNode, int],
    files: Files,
    root: str | None,
) -> Configuration | None:
    path = container.place.file or ""
    arguments = parse_arguments([word.text for word in words])
    named = {argument.name.lower(): argument.value for argument in arguments}
    mounts = {"/": root, **container.mounts} if root else container.mounts
    mounted = MountedFiles(files, mounts)
    version = image_version(container.image)
    is_plain = container.is_complete and bool(re.fullmatch(_PLAIN_IMAGE, container.image))
    confs = [target for target in container.mounts if posixpath.basename(target) == MAIN_FILE]
    usual = [
        named.get("config_file"),
        *(posixpath.join(directory, MAIN_FILE) for directory in _data_dirs(container, named)),
        f"/usr/share/postgresql/{MAIN_FILE}.sample",
        f"/usr/local/share/postgresql/{MAIN_FILE}.sample",
        # Any other image may know where to look, and so may a PGDATA that is not seen here.
        *([] if is_plain and not container.has_more_variables else confs),
    ]
    candidates = usual[:1] if usual[0] else filter(None, usual)
    main = next((path for path in candidates if path and _exists(mounted.resolve(path))), None)
    variables = [name for name in container.environment if _names_a_setting(name)]
    if not (main or confs or variables or any(each.name != "-D" for each in arguments)):
        return None

    configuration = read_mounted(path, container.kind, mounts, main, files, container.name)
    configuration.version = version
    if not configuration.is_readable:
        return configuration
    configuration.config.partial = not main and (not is_plain or "config_file" in named)
    for name in variables:
        _, file, node = container.environment[name]
        place = guc.Entry(name, "", file.path, file.place(node.start)[0])
        reason = "the official image ignores it" if is_plain else "its meaning is up to the image"
        configuration.note(place, NOT_CHECKED, f"this is a variable and not a setting; {reason}")
    for argument in arguments:
        entry = _entry(configuration, argument, words[argument.word], cursors)
        if argument.fault:
            message = f"{argument.fault}; the server would not start"
            hint = "give -c and NAME=VALUE as two arguments, and quote a value that has blanks"
            if argument.typed.startswith("#"):
                hint = "move the comment out of the command: within a string, # starts none"
            configuration.note(entry, "argument", message, hint, severity="error")
            if not argument.name:  # a stray word may be the rest of a password
                note = configuration.notes.pop()
                configuration.notes.append(note._replace(problem=note.problem._replace(text=None)))
        elif FILLER in argument.name:
            configuration.config.partial = True
            configuration.note(entry, NOT_CHECKED, "a template fills in this argument")
        elif argument.name.lower() == "config_file":
            local = mounted.resolve(argument.value)
            if not main and isinstance(local, str) and not root and os.path.isfile(path):
                message = f"config_file is mounted from {local}, which cannot be read"
                hint = "correct the path, unless that file is made before the server starts"
                configuration.note(entry, "include", message, hint, part="value")
            elif not main:
                reason = "that file is not mounted from here; --root can say where it is"
                configuration.note(entry, NOT_CHECKED, reason, part="value")
        elif argument.name != "-D":
            configuration.config.add_arguments([entry])
    if confs and not main and is_plain and not configuration.config.partial:
        entry = container.place._replace(name="config_file")
        message = f"{confs[0]} is mounted, but the server does not read it"
        hint = f"add -c config_file={confs[0]} to the command"
        if _exists(mounted.resolve(confs[0])):
            configuration.note(entry, "ignored", message, hint)
        else:
            configuration.note(entry, NOT_CHECKED, f"the file for {confs[0]} is not here")
    return configuration


def _names_a_setting(variable: str) -> bool:
    prefix, _, name = variable.lower().partition("_")
    return prefix in ("postgres", "postgresql") and count_settings([name]) > 0


def _data_dirs(container: Container, named: Mapping[str, str]) -> list[str]:
    variable = container.environment.get("PGDATA")
    if given := named.get("-d") or (variable and variable.text):
        return [given]
    version = image_version(container.image)
    versioned = [f"/var/lib/postgresql/{version.major}/docker"] if version else []
    return versioned if version and version.major >= 18 else ["/var/lib/postgresql/data"]


def _exists(local: str | InlineConf | None) -> bool:
    if isinstance(local, str):
        return os.path.isfile(local) and os.access(local, os.R_OK)
    return local is not None


def _entry(
    configuration: Configuration, argument: Argument, word: Word, cursors: dict[YamlNode, int]
) -> guc.Entry:
    """Find an argument in its scalar's source, which may be folded, quoted or escaped."""
    _, typed, name, value, _ = argument
    _, file, node = word
    file.count("settings", 1, MAX_SETTINGS)
    pattern = rf"(?<![\w.]){re.escape(typed.strip())}(?![\w.])"
    match = re.compile(pattern).search(file.text, cursors.get(node, node.start), node.end)
    start, end = match.span() if match else (node.start, node.start + 1)
    cursors[node] = max(end, cursors.get(node, 0))
    value_range = None
    if match and not argument.fault:
        written = rf"(?:=[\"']??| *)({re.escape(value)})"
        if value and (found := re.compile(written).match(file.text, end)):
            value_range = found.span(1)

    def spell(new: str) -> str | None:
        return new if re.fullmatch(r"[\w./-]+", new) else None

    return configuration.entry_at(
        file, name, value, (start, end), value_range, spell=spell, alone=_ALONE
    )
