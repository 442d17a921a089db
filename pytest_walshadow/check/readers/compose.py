"""Services, as Compose puts them together from `include`, `extends`, overrides and `.env`."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import PurePosixPath
from typing import NamedTuple

from pytest_walshadow.check.classifier import COMPOSE_FILE, SAMPLE_BYTES
from pytest_walshadow.check.configuration import Configuration, Reading
from pytest_walshadow.check.readers.commands import Word, split_as_compose
from pytest_walshadow.check.readers.conf import InlineConf
from pytest_walshadow.check.readers.containers import Container, read_container, server_commands
from pytest_walshadow.check.readers.documents import (
    MAX_NODES,
    MISSING,
    YamlFile,
    YamlNode,
    read_neighbour,
)
from pytest_walshadow.check.readers.images import base_image
from pytest_walshadow.check.readers.interpolation import interpolate, read_variables
from pytest_walshadow.check.search import listed
from pytest_walshadow.check.source import VARIABLE, Unreadable, has_placeholder, hide_placeholders
from pytest_walshadow.guc.text import decode

MAX_EXTENDS = 20
MAX_INCLUDES = 100
_MAX_OVERRIDES = 50

_BASE_NAMES = ("compose.yaml", "compose.yml", "docker-compose.yml", "docker-compose.yaml")
_OVERRIDE_NAME = r"(docker-)?compose[._-].+\.ya?ml"
_AUTOMATIC_NAME = r"(docker-)?compose\.override\.ya?ml"
_OWN_IMAGE = ("image", "build", "extends")
_COMMAND = ("entrypoint", "command")
_USE_A_LIST = "quote the value, or write the command as a list"


class _Layer(NamedTuple):
    """What one file says of a service. A later layer overrides an earlier one."""

    file: YamlFile
    document: YamlNode
    key: YamlNode
    service: YamlNode
    directory: str | None = None
    """What its paths start from, if it is extended and so does not share the project's."""

    @property
    def has_command(self) -> bool:
        return any(self.service[key] for key in _COMMAND)


def is_compose(file: YamlFile, document: YamlNode) -> bool:
    services = [service for _, service in document["services"].pairs]
    if re.fullmatch(COMPOSE_FILE, os.path.basename(file.path)):
        return bool(services or document["include"].items)
    return any(service[key] for service in services for key in (*_OWN_IMAGE, "command"))


def read_compose(file: YamlFile, document: YamlNode, reading: Reading) -> Iterator[Configuration]:
    if is_compose(file, document):
        yield from _Project(file, reading, {"PWD": os.curdir}).read(document)


class _Project:
    """A Compose file, and those beside it that it overrides or that override it."""

    def __init__(self, file: YamlFile, reading: Reading, variables: Mapping[str, str]) -> None:
        self._file = file
        self._reading = reading
        self._directory, self._name = os.path.split(file.path)
        self._loaded: dict[str, YamlFile | None] = {os.path.normpath(file.path): file}
        self._variables = read_variables(self._text_of(".env"), variables)

    def read(self, document: YamlNode) -> Iterator[Configuration]:
        for key, service in document["services"].pairs:
            for layers in self._combinations(_Layer(self._file, document, key, service)):
                for found in self._service(layers):
                    found.identity = _identity(layers[-1])
                    yield found
        yield from self._included(self._file, document, {(os.path.normpath(self._file.path),)})

    def _included(
        self, file: YamlFile, document: YamlNode, seen: set[tuple[str, ...]]
    ) -> Iterator[Configuration]:
        """The services of each `include`: a file, or a list of files that override one another."""
        for item in document["include"].items:
            nodes = item["path"].items or [item["path"] or item]
            if len(seen) + len(nodes) > MAX_INCLUDES:
                raise Unreadable("limit", f"it has more than {MAX_INCLUDES} included files")
            parts = list(filter(None, (self._load(self._directory, self._text(n)) for n in nodes)))
            if len(parts) < len(nodes) or item["project_directory"] or item["env_file"]:
                self._reading.skip(file.place(item.start), "this include was not followed")
            elif (paths := tuple(os.path.normpath(part.path) for part in parts)) not in seen:
                seen.add(paths)
                project = _Project(parts[0], self._reading, self._variables)
                documents = [(part, each) for part in parts for each in part.documents]
                names = (key.text for _, each in documents for key, _ in each["services"].pairs)
                for name in dict.fromkeys(names):
                    layers = [layer for part in parts if (layer := _layer(part, name))]
                    for found in project._service(layers):
                        found.reads.update(map(_identity, layers))
                        yield found
                for part, each in documents:
                    yield from project._included(part, each, seen)

    def _combinations(self, own: _Layer) -> Iterator[list[_Layer]]:
        """The ways in which a service can be run."""
        name = own.key.text
        if self._name not in _BASE_NAMES:
            base = self._base if _is_override(self._file, self._base) else None
            yield [*filter(None, [_layer(base, name)]), own]
            return
        overrides = list(filter(None, (_layer(file, name) for file in self._overrides)))
        automatic = [each for each in overrides if _is_automatic(each.file)]
        # The base is judged alone too, unless it relies on an override: for a command, or for
        # what the automatic one adds to its own command, such as a mounted conf.
        if own.has_command:
            runs_alone = all(each.has_command for each in automatic)
        else:
            runs_alone = not automatic and not any(each.has_command for each in overrides)
        if runs_alone:
            yield [own]
        yield from ([own, each] for each in overrides)

    @cached_property
    def _base(self) -> YamlFile | None:
        names = sorted(_BASE_NAMES, key=lambda name: not self._name.startswith(name.split(".")[0]))
        return next(filter(None, (self._load(self._directory, name) for name in names)), None)

    @cached_property
    def _overrides(self) -> list[YamlFile]:
        paths = listed(self._directory, _OVERRIDE_NAME)[:_MAX_OVERRIDES]
        found = (self._load("", path) for path in paths)
        return [file for file in found if file and _is_override(file, self._file)]

    def _text(self, node: YamlNode) -> str:
        return interpolate(node.text, self._variables)

    def _text_of(self, name: str) -> str:
        """A file of the project, or nothing if it is not there."""
        path = os.path.join(self._directory, name)
        with suppress(OSError):
            if os.path.isfile(path) and os.path.isfile(self._file.path):
                return decode(self._reading.files.read(path, SAMPLE_BYTES))
        return ""

    def _load(self, directory: str, name: str) -> YamlFile | None:
        path = os.path.normpath(os.path.join(directory, name))
        if path not in self._loaded:
            is_piped = not os.path.isfile(self._file.path)
            self._loaded[path] = None if is_piped else read_neighbour(path, self._reading.files)
        return self._loaded[path]

    def _extended(self, layer: _Layer) -> list[_Layer]:
        """A layer, after those that it extends, as far as they can be found."""
        layers = [layer]
        while extends := layer.service["extends"]:
            if len(layers) > MAX_EXTENDS:
                raise Unreadable("limit", f"a service extends more than {MAX_EXTENDS} others")
            file: YamlFile | None = layer.file
            directory = layer.directory
            if extends["file"]:
                file = self._load(self._start(layer), self._text(extends["file"]))
                directory = os.path.dirname(file.path) if file else None
            if not (parent := _layer(file, extends.text or extends["service"].text)):
                break
            layers.insert(0, layer := parent._replace(directory=directory))
        return layers

    def _start(self, layer: _Layer) -> str:
        return self._directory if layer.directory is None else layer.directory

    def _service(self, own: list[_Layer]) -> list[Configuration]:
        chains = [self._extended(layer) for layer in own]
        layers = [layer for chain in chains for layer in chain]
        size = sum(layer.service.size for layer in layers)
        self._file.count("keys and values, once its services are merged", size, MAX_NODES)
        is_complete = not any(chain[0].service["extends"] for chain in chains)
        (entrypoint, _), (command, cut) = (self._words(*_last(layers, key)) for key in _COMMAND)
        build = _last(layers, "build")[1]
        container = Container(
            kind="compose",
            name=own[-1].key.text,
            image=self._built_on(build) or self._text(_last(layers, "image")[1]),
            words=entrypoint + command,
            has_entrypoint=bool(entrypoint),
            environment=dict(self._environment(layers)),
            mounts=dict(self._mounts(layers)),
            place=own[-1].file.place(own[-1].key.start),
            is_changed=bool(build) or not is_complete,
            has_more_variables=any(layer.service["env_file"] for layer in layers),
        )
        cut = cut if cut and server_commands(container) else None
        if cut and cut.text[0] in "()'\"`\\":
            found, place = [container.configuration()], cut.file.place(cut.node.start)
            message = f"Compose cannot split this command at {cut.text[0]}; it refuses the file"
            found[0].note(place, "argument", message, _USE_A_LIST, severity="error")
            return found
        found = list(read_container(container, self._reading))
        if cut and not re.fullmatch(r"([0-9]?>>?\s*[^\s-]\S*\s*)+|;\s*", cut.text):
            found, place = found or [container.configuration()], cut.file.place(cut.node.start)
            message = f"Compose drops the rest of this command from {cut.text[0]} on"
            found[0].note(place, "ignored", message, _USE_A_LIST)
        if not is_complete:
            self._reading.skip(container.place, "the service that this one extends was not found")
        return found

    def _built_on(self, build: YamlNode) -> str:
        context = self._text(build["context"] or build)
        path = os.path.join(context, self._text(build["dockerfile"]) or "Dockerfile")
        arguments = {name: word.text for name, word in self._pairs(self._file, build["args"])}
        return base_image(self._text_of(path), arguments) if build else ""

    def _words(self, file: YamlFile, command: YamlNode) -> tuple[list[Word], Word | None]:
        """A command's words, and what Compose leaves of a string without reading it."""
        if command.type != "str":
            return [Word(self._text(item), file, item) for item in command.items], None
        words, rest = split_as_compose(Word(self._text(command), file, command))
        return words, Word(rest, file, command) if rest else None

    def _environment(self, layers: list[_Layer]) -> Iterator[tuple[str, Word]]:
        for layer in _merged(layers, "environment"):
            yield from self._pairs(layer.file, layer.service["environment"])

    def _pairs(self, file: YamlFile, variables: YamlNode) -> Iterator[tuple[str, Word]]:
        for key, value in variables.pairs:
            yield key.text, Word(self._text(value), file, value)
        for item in variables.items:
            name, _, text = self._text(item).partition("=")
            yield name, Word(text, file, item)

    def _mounts(self, layers: list[_Layer]) -> Iterator[tuple[str, str | InlineConf]]:
        bound: dict[str, str | None] = {}
        for layer in _merged(layers, "volumes"):
            for volume in layer.service["volumes"].items:
                source, target = self._text(volume["source"]), self._text(volume["target"])
                if volume.kind == "scalar":
                    source, target, *_ = *self._text(volume).split(":"), ""
                is_named_volume = volume["type"].text != "bind" and source[:1] not in (".", "/")
                bound[target] = None if is_named_volume else _local(self._start(layer), source)
        yield from ((target, path) for target, path in bound.items() if target and path)
        for layer in _merged(layers, "configs"):
            for use in layer.service["configs"].items:
                name = use.text or use["source"].text
                target = use["target"].text or f"/{name}"
                for other in layers:
                    config = other.document["configs"][name]
                    if config["content"]:
                        conf = other.file.inline_conf(config["content"])
                        text = hide_placeholders(conf.text, rf"\$\$\w*|{VARIABLE}")
                        yield target, conf._replace(text=text)
                    elif path := _local(self._start(other), self._text(config["file"])):
                        yield target, path


def _identity(layer: _Layer) -> str:
    """Names a service, so that one which is included is not also judged without its parent."""
    return f"{os.path.realpath(layer.file.path)}#{layer.key.text}"


def _local(directory: str, source: str) -> str | None:
    """Where a mount's source is, unless it is a path of the host that runs the service."""
    if PurePosixPath(source).is_relative_to(os.path.abspath(directory)):
        source = os.path.relpath(source, directory or os.curdir)  # as `compose config` prints it
    if source[:1] in ("", "/", "~") or has_placeholder(source):
        return None
    return os.path.normpath(os.path.join(directory, source))


def _layer(file: YamlFile | None, name: str) -> _Layer | None:
    for document in file.documents if file else ():
        key, service = document["services"].pair(name)
        if file and key:
            return _Layer(file, document, key, service)
    return None


def _is_automatic(file: YamlFile) -> bool:
    """Whether Compose applies it to the base without being told to."""
    return bool(re.fullmatch(_AUTOMATIC_NAME, os.path.basename(file.path)))


def _is_override(file: YamlFile, base: YamlFile | None) -> bool:
    """Whether a file such as compose.prod.yaml goes on top of the base, and not in its place."""
    if not re.fullmatch(_OVERRIDE_NAME, os.path.basename(file.path)):
        return False
    services = (pair for each in file.documents for pair in each["services"].pairs)
    return _is_automatic(file) or any(
        _needs_base(service, _layer(base, key.text)) for key, service in services
    )


def _needs_base(service: YamlNode, base: _Layer | None) -> bool:
    """Whether a service has no image, or mounts a conf that only the base's command names."""
    if not any(service[key] for key in _OWN_IMAGE):
        return True
    if not base or any(service[key] for key in _COMMAND):
        return False
    nodes = (node for key in _COMMAND for node in (base.service[key], *base.service[key].items))
    confs = re.findall(r"config[_-]file=['\"]?([^\s'\"]+)", " ".join(node.text for node in nodes))
    targets = [
        volume["target"].text or "".join(volume.text.split(":")[1:2])
        for volume in service["volumes"].items
    ]
    return any(
        PurePosixPath(conf).is_relative_to(each) for conf in confs for each in targets if each
    )


def _last(layers: list[_Layer], key: str) -> tuple[YamlFile, YamlNode]:
    """The value of a key that each layer replaces whole."""
    layer = next((each for each in reversed(layers) if each.service[key]), layers[-1])
    return layer.file, MISSING if layer.service[key].own_tag == "!reset" else layer.service[key]


def _merged(layers: list[_Layer], key: str) -> list[_Layer]:
    """The layers that count for a key whose items are merged."""
    kept: list[_Layer] = []
    for layer in layers:
        tag = layer.service[key].own_tag
        kept = [] if tag == "!reset" else [layer] if tag == "!override" else [*kept, layer]
    return kept
