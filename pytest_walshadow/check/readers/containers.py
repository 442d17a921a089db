"""Compose services and Kubernetes pods that run postgres: their arguments and mounted confs."""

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
    find_setting,
)
from pytest_walshadow.check.readers.arguments import Argument, parse_arguments
from pytest_walshadow.check.readers.conf import InlineConf, MountedFiles, read_mounted
from pytest_walshadow.check.readers.documents import DocumentError, YamlFile, YamlNode
from pytest_walshadow.guc.reader import MAIN_FILE
from pytest_walshadow.majors import MAJORS, Version

MAX_COMMAND = 32_000

_SERVER_IMAGE = r"postgres(ql)?|postgis|pgvector(-rs)?|pgvecto-rs|timescaledb(-ha)?|paradedb"
# Images that start the server with initdb's conf and nothing more.
_PLAIN_IMAGE = r"((docker\.io/)?(library/)?postgres|postgis/postgis|pgvector/pgvector)([:@].*)?"
_SHELLS = ("sh", "bash", "ash", "dash")
# What may stand before the program in a command that runs it.
_LAUNCHER = r"exec|env|[A-Z_]+=.*|.*entrypoint.*|(.*/)?(tini|dumb-init)|--|then|else"
_VARIABLE = r"\$[A-Za-z_]\w*"
_QUOTE_OR_COMMENT = r"""('[^']*'|"(?:\\.|[^"\\])*"|\\.)|(?<!\S)#.*"""
_ALONE = (r"[ \t]*(?:- +)?[\"']?(?:-c +|--)?[\"']?", r"[\"']*[ \t]*\\?(?:[ \t]+#.*)?", "")

ConfigMaps = Callable[[str], Mapping[str, InlineConf]]


class _Word(NamedTuple):
    text: str
    node: YamlNode


class _Container(NamedTuple):
    kind: str
    name: str
    image: str
    words: list[_Word]
    environment: dict[str, _Word]
    mounts: dict[str, str | InlineConf]
    node: YamlNode


def image_version(image: str, *, is_postgres: bool = False) -> Version | None:
    """What a tag says: `postgres:17.4-alpine`, `postgis:17-3.5`, `timescaledb:2.17.2-pg16`."""
    repository, _, tag = image.partition("@")[0].rpartition("/")[2].partition(":")
    if match := re.search(r"(?<![a-z])pg(1[0-9]|[2-9][0-9])(?![0-9])", tag):
        return Version(int(match[1]))
    match = re.match(r"(9|[1-9][0-9])(?:\.([0-9]{1,2}))?(?![0-9])", tag)
    if match and (is_postgres or re.fullmatch("postgres(ql)?|postgis", repository)):
        return Version(int(match[1]), int(match[2]) if match[2] else None)
    return None


def read_compose(
    file: YamlFile, document: YamlNode, files: Files, root: str | None
) -> Iterator[Configuration]:
    for key, service in document["services"].pairs:
        variables = service["environment"]
        environment = {name.text: _Word(value.text, value) for name, value in variables.pairs}
        for item in variables.items:
            name, _, text = item.text.partition("=")
            environment[name] = _Word(text, item)
        words = [*_compose_words(service["entrypoint"]), *_compose_words(service["command"])]
        # The default of ${TAG:-17} is what runs unless someone says otherwise.
        written = file.text[service["image"].start : service["image"].end].strip("\"'")
        image = service["image"].text
        if FILLER in image:
            image = re.sub(r"\$\{\w+:?-([^{}]*)\}", r"\1", written)
        mounts = dict(_compose_mounts(file, document, service))
        container = _Container("compose", key.text, image, words, environment, mounts, key)
        if configuration := _read_container(file, container, files, root):
            yield configuration


def _compose_words(command: YamlNode) -> list[_Word]:
    def interpolated(text: str) -> str:
        return "$".join(fill(part, _VARIABLE) for part in text.split("$$"))

    if command.type == "str":
        return _split(_Word(interpolated(command.text), command), is_shell=False)
    return [_Word(interpolated(item.text), item) for item in command.items]


def _compose_mounts(
    file: YamlFile, document: YamlNode, service: YamlNode
) -> Iterator[tuple[str, str | InlineConf]]:
    def local(source: str) -> str:
        return os.path.normpath(os.path.join(os.path.dirname(file.path), source))

    for volume in service["volumes"].items:
        source, target = volume["source"].text, volume["target"].text
        if volume.kind == "scalar":
            source, target, *_ = *volume.text.split(":"), ""
        # Any other source is a named volume, or a path of the host that runs the service.
        is_bound = volume["type"].text == "bind" and not re.match(f"[/~$]|.*{FILLER}", source)
        if target and (is_bound or source.startswith(".")):
            yield target, local(source)
    for use in service["configs"].items:
        name = use.text or use["source"].text
        target, config = use["target"].text or f"/{name}", document["configs"][name]
        if config["content"]:
            yield target, file.inline_conf(config["content"])
        elif config["file"]:
            yield target, local(config["file"].text)


def read_workload(
    file: YamlFile, resource: YamlNode, config_maps: ConfigMaps, files: Files, root: str | None
) -> Iterator[Configuration]:
    """The postgres containers of a Pod, or of a resource that has a template for one."""
    pod = resource.at("spec.template.spec") or resource["spec"]
    volumes = {each["name"].text: each["configMap"] for each in pod["volumes"].items}
    for node in pod["containers"].items:
        items = [*node["command"].items, *node["args"].items]
        words = [_Word(fill(item.text, r"(?<!\$)\$\(\w+\)"), item) for item in items]
        values = {each["name"].text: each["value"] for each in node["env"].items}
        environment = {name: _Word(value.text, value) for name, value in values.items()}
        name = f"{resource.at('metadata.name').text}/{node['name'].text}"
        container = _Container("kubernetes", name, node["image"].text, words, environment, {}, node)
        if _server_words(container) is None:
            continue
        for mount in node["volumeMounts"].items:
            if volume := volumes.get(mount["name"].text):
                container.mounts.update(_projected(mount, volume, config_maps(volume["name"].text)))
        if configuration := _read_container(file, container, files, root):
            yield configuration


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


def _require_short(word: _Word) -> None:
    if len(word.text) > MAX_COMMAND:
        raise DocumentError("limit", f"a command is longer than {MAX_COMMAND:,} characters")


def _split(word: _Word, *, is_shell: bool) -> list[_Word]:
    """A command's words. Of a shell's script, each operator and line end comes out as ";"."""
    _require_short(word)
    text = word.text.replace("\\\n", "")
    if is_shell:
        text = re.sub(_QUOTE_OR_COMMENT, lambda match: match[1] or "", text)
        text = fill(text, rf"\$\([^\n)]{{0,500}}\)+|`[^`\n]*`|\$[@*]|{_VARIABLE}")
    lexer = shlex.shlex(text, posix=True, punctuation_chars=";&|<>\n" if is_shell else False)
    lexer.whitespace_split, lexer.commenters = True, ""
    if is_shell:
        lexer.whitespace = " \t\r"
    words = []
    try:
        for each in lexer:
            words.append(";" if is_shell and each and not each.strip(";&|<>\n") else each)
    except ValueError:  # an open quote: the rest cannot be told apart
        words.append(FILLER)
    return [_Word(each, word.node) for each in words]


def _server_words(container: _Container) -> list[_Word] | None:
    """The words after `postgres`, or None if the container does not run the server."""
    words = container.words
    if (flags := container.environment.get("POSTGRESQL_EXTRA_FLAGS")) and not words:
        # Bitnami's start script splits this at blanks, and removes no quotes.
        _require_short(flags)
        return [_Word(each, flags.node) for each in fill(flags.text, _VARIABLE).split()]
    repository = re.split("[:@]", container.image.rpartition("/")[2])[0]
    is_server = bool(re.fullmatch(_SERVER_IMAGE, repository)) or (
        "POSTGRES_PASSWORD" in container.environment
        and bool(re.match(r"-c [\w.-]+=", " ".join(word.text for word in words[:2])))
    )
    for index, word in enumerate(words[:-2]):
        if posixpath.basename(word.text) in _SHELLS and re.fullmatch(
            "-[a-z]*c[a-z]*", words[index + 1].text
        ):
            words = _split(words[index + 2], is_shell=True)
            break
    commands: list[list[_Word]] = [[]]
    for word in words:
        if word.text == ";":
            commands.append([])
        else:
            commands[-1].append(word)
    for command in reversed(commands):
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
            rest = command[start + 1 :]
            is_redirected = words is not container.words and texts[-1] == "2"  # of 2>&1
            return rest[:-1] if is_redirected else rest
        # The official entrypoint puts `postgres` before arguments that start with a dash.
        if is_server and words is container.words and program[:1] in ("", "-"):
            return command[start:]
        # A script of the user's own is taken to hand such arguments on.
        for index, pair in enumerate(pairwise(texts) if is_server else ()):
            name, equals, _ = pair[1].partition("=")
            if pair[0] == "-c" and equals and find_setting(name, MAJORS):
                return command[index:]
    return None


def _read_container(
    file: YamlFile, container: _Container, files: Files, root: str | None
) -> Configuration | None:
    if (words := _server_words(container)) is None:
        return None
    arguments = parse_arguments([word.text for word in words])
    named = {argument.name.lower(): argument.value for argument in arguments}
    mounts = {"/": root, **container.mounts} if root else container.mounts
    mounted = MountedFiles(files, mounts)
    version = image_version(container.image)
    is_plain = bool(re.fullmatch(_PLAIN_IMAGE, container.image))
    confs = [target for target in container.mounts if posixpath.basename(target) == MAIN_FILE]
    usual = [
        named.get("config_file"),
        *(posixpath.join(directory, MAIN_FILE) for directory in _data_dirs(container, named)),
        f"/usr/share/postgresql/{MAIN_FILE}.sample",
        f"/usr/local/share/postgresql/{MAIN_FILE}.sample",
        *([] if is_plain else confs),  # any other image may know where to look
    ]
    candidates = usual[:1] if usual[0] else filter(None, usual)
    main = next((path for path in candidates if path and _exists(mounted.resolve(path))), None)
    if not main and not confs and not any(each.name != "-D" for each in arguments):
        return None

    configuration = read_mounted(file.path, container.kind, mounts, main, files, container.name)
    configuration.version = version
    if not configuration.is_readable:
        return configuration
    configuration.config.partial = not main and (not is_plain or "config_file" in named)
    cursors: dict[int, int] = {}
    for argument in arguments:
        entry = _entry(configuration, file, argument, words[argument.word].node, cursors)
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
            if not main:
                reason = "that file is not mounted from here; --root can say where it is"
                configuration.note(entry, NOT_CHECKED, reason, part="value")
        elif argument.name != "-D":
            configuration.config.add_arguments([entry])
    if confs and not main and is_plain and not configuration.config.partial:
        entry = guc.Entry("config_file", "", file.path, file.place(container.node.start)[0])
        message = f"{confs[0]} is mounted, but the server does not read it"
        hint = f"add -c config_file={confs[0]} to the command"
        if _exists(mounted.resolve(confs[0])):
            configuration.note(entry, "ignored", message, hint)
        else:
            configuration.note(entry, NOT_CHECKED, f"the file for {confs[0]} is not here")
    return configuration


def _data_dirs(container: _Container, named: Mapping[str, str]) -> list[str]:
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
    configuration: Configuration,
    file: YamlFile,
    argument: Argument,
    node: YamlNode,
    cursors: dict[int, int],
) -> guc.Entry:
    """Find an argument in its scalar's source, which may be folded, quoted or escaped."""
    _, typed, name, value, _ = argument
    pattern = rf"(?<![\w.]){re.escape(typed.strip())}(?![\w.])"
    match = re.compile(pattern).search(file.text, cursors.get(node.start, node.start), node.end)
    start, end = match.span() if match else (node.start, node.start + 1)
    cursors[node.start] = max(end, cursors.get(node.start, 0))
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
