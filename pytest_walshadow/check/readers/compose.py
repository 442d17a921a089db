"""Services, as Compose puts them together from `include`, `extends`, overrides and `.env`."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import PurePosixPath
from typing import NamedTuple

from pytest_walshadow import guc
from pytest_walshadow.check.configuration import FILLER, NOT_CHECKED, Configuration, Files, fill
from pytest_walshadow.check.readers.conf import COMPOSE_FILE, InlineConf
from pytest_walshadow.check.readers.containers import (
    VARIABLE,
    Container,
    Word,
    read_container,
    split_command,
)
from pytest_walshadow.check.readers.documents import (
    MAX_BYTES,
    MAX_NODES,
    MISSING,
    DocumentError,
    YamlFile,
    YamlNode,
    read_neighbour,
)
from pytest_walshadow.guc.text import decode

MAX_EXTENDS = 20
MAX_INCLUDES = 100
_MAX_OVERRIDES = 50

_BASE_NAMES = ("compose.yaml", "compose.yml", "docker-compose.yml", "docker-compose.yaml")
_OVERRIDE_NAME = r"(docker-)?compose[._-].+\.ya?ml"
_AUTOMATIC_NAME = r"(docker-)?compose\.override\.ya?ml"
_OWN_IMAGE = ("image", "build", "extends")
_COMMAND = ("entrypoint", "command")
_ASSIGNMENT = r"""(?m)^[ \t\ufeff]*(?:export[ \t]+)?(\w+)[ \t]*[=:][ \t]*["']?([^\s"']*)"""
_REFERENCE = r"\$(?:(\w+)|\{(\w+)(?:(:?[-?])([^{}]*))?\})"


class _Layer(NamedTuple):
    """What one file says of a service. A later layer overrides an earlier one."""

    file: YamlFile
    document: YamlNode
    key: YamlNode
    service: YamlNode


def is_compose(file: YamlFile, document: YamlNode) -> bool:
    services = [service for _, service in document["services"].pairs]
    if re.fullmatch(COMPOSE_FILE, os.path.basename(file.path)):
        return bool(services or document["include"].items)
    return any(service[key] for service in services for key in (*_OWN_IMAGE, "command"))


class ComposeProject:
    """A Compose file, and those beside it that it overrides or that override it."""

    def __init__(self, file: YamlFile, files: Files, root: str | None) -> None:
        self._file = file
        self._files = files
        self._root = root
        self._directory, self._name = os.path.split(file.path)
        self._loaded: dict[str, YamlFile | None] = {os.path.normpath(file.path): file}

    def read(self, document: YamlNode) -> Iterator[Configuration]:
        for key, service in document["services"].pairs:
            for layers in self._combinations(_Layer(self._file, document, key, service)):
                yield from self._service(layers)
        yield from self._included(self._file, document, {(os.path.normpath(self._file.path),)})

    def _included(
        self, file: YamlFile, document: YamlNode, seen: set[tuple[str, ...]]
    ) -> Iterator[Configuration]:
        """The services of each `include`: a file, or a list of files that override one another."""
        for item in document["include"].items:
            nodes = item["path"].items or [item["path"] or item]
            self._file.count("included files", len(nodes), MAX_INCLUDES)
            directory = os.path.dirname(file.path)
            loaded = [self._load(directory, self._interpolated(file, node)) for node in nodes]
            parts = list(filter(None, loaded))
            if len(parts) < len(nodes) or item["project_directory"] or item["env_file"]:
                unread = Configuration(file.path, "compose", name="include")
                place = guc.Entry("", "", file.path, file.place(item.start)[0])
                unread.note(place, NOT_CHECKED, "this include was not followed")
                yield unread
            elif (paths := tuple(os.path.normpath(part.path) for part in parts)) not in seen:
                seen.add(paths)
                project = ComposeProject(parts[0], self._files, self._root)
                documents = [(part, each) for part in parts for each in part.documents]
                names = (key.text for _, each in documents for key, _ in each["services"].pairs)
                for name in dict.fromkeys(names):
                    yield from project._service([x for part in parts if (x := _layer(part, name))])
                for part, each in documents:
                    yield from self._included(part, each, seen)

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
        if _has_command(own):
            runs_alone = all(map(_has_command, automatic))
        else:
            runs_alone = not automatic and not any(map(_has_command, overrides))
        if runs_alone:
            yield [own]
        yield from ([own, each] for each in overrides)

    @cached_property
    def _base(self) -> YamlFile | None:
        names = sorted(_BASE_NAMES, key=lambda name: not self._name.startswith(name.split(".")[0]))
        return next(filter(None, (self._load(self._directory, name) for name in names)), None)

    @cached_property
    def _overrides(self) -> list[YamlFile]:
        names = [n for n in os.listdir(self._directory or ".") if re.fullmatch(_OVERRIDE_NAME, n)]
        found = (self._load(self._directory, name) for name in sorted(names)[:_MAX_OVERRIDES])
        return [file for file in found if file and _is_override(file, self._file)]

    @cached_property
    def _variables(self) -> dict[str, str]:
        variables = {"PWD": os.curdir}
        path = os.path.join(self._directory, ".env")
        with suppress(OSError):
            if os.path.isfile(path) and os.path.isfile(self._file.path):
                variables.update(re.findall(_ASSIGNMENT, decode(self._files.read(path, MAX_BYTES))))
        return variables

    def _load(self, directory: str, name: str) -> YamlFile | None:
        path = os.path.normpath(os.path.join(directory, name))
        if path not in self._loaded:
            is_piped = not os.path.isfile(self._file.path)
            self._loaded[path] = None if is_piped else read_neighbour(path, self._files)
        return self._loaded[path]

    def _extended(self, layer: _Layer) -> list[_Layer]:
        """A layer, after those that it extends, as far as they can be found."""
        layers = [layer]
        while extends := layer.service["extends"]:
            if len(layers) > MAX_EXTENDS:
                raise DocumentError("limit", f"a service extends more than {MAX_EXTENDS} others")
            file: YamlFile | None = layer.file
            if extends["file"]:
                path = self._interpolated(layer.file, extends["file"])
                file = self._load(os.path.dirname(layer.file.path), path)
            if not (parent := _layer(file, extends.text or extends["service"].text)):
                break
            layers.insert(0, layer := parent)
        return layers

    def _service(self, own: list[_Layer]) -> list[Configuration]:
        chains = [self._extended(layer) for layer in own]
        layers = [layer for chain in chains for layer in chain]
        size = sum(layer.service.size for layer in layers)
        self._file.count("keys and values, once its services are merged", size, MAX_NODES)
        file, _, key, _ = own[-1]
        entrypoint, command = (_words(*_last(layers, name)) for name in _COMMAND)
        container = Container(
            kind="compose",
            name=key.text,
            image=self._interpolated(*_last(layers, "image")),
            entrypoint=entrypoint,
            arguments=command,
            environment=dict(
                pair for each in _merged(layers, "environment") for pair in _env(each)
            ),
            mounts=dict(self._mounts(layers)),
            place=guc.Entry("", "", file.path, file.place(key.start)[0]),
            is_complete=not any(chain[0].service["extends"] for chain in chains),
            has_more_variables=any(layer.service["env_file"] for layer in layers),
        )
        found = list(read_container(container, self._files, self._root))
        if not container.is_complete:
            found = found or [Configuration(file.path, "compose", name=key.text)]
            if found[0].is_readable:
                reason = "the service that this one extends was not found"
                found[0].note(container.place, NOT_CHECKED, reason)
        return found

    def _interpolated(self, file: YamlFile, node: YamlNode) -> str:
        """An image or a path, with what `.env` or a default gives for each variable."""

        def value(match: re.Match[str]) -> str:
            found = self._variables.get(match[1] or match[2])
            if (match[3] == "-" and found is None) or (match[3] == ":-" and not found):
                found = match[4]
            return FILLER if found is None or "$" in found else found

        # The node's text has its placeholders blotted out, so they are read from the source.
        if "$" not in (written := file.text[node.start : node.end]) or node.kind != "scalar":
            return node.text
        return fill(re.sub(_REFERENCE, value, re.sub(r"^&\S+\s+", "", written).strip("\"'")))

    def _mounts(self, layers: list[_Layer]) -> Iterator[tuple[str, str | InlineConf]]:
        bound: dict[str, str | None] = {}
        for file, _, _, service in _merged(layers, "volumes"):
            for volume in service["volumes"].items:
                source, target = self._interpolated(file, volume["source"]), volume["target"].text
                if volume.kind == "scalar":
                    source, target, *_ = *self._interpolated(file, volume).split(":"), ""
                is_named_volume = volume["type"].text != "bind" and source[:1] not in (".", "/")
                bound[target] = None if is_named_volume else _local(file, source)
        yield from ((target, path) for target, path in bound.items() if target and path)
        for layer in _merged(layers, "configs"):
            for use in layer.service["configs"].items:
                name = use.text or use["source"].text
                target = use["target"].text or f"/{name}"
                for file, document, _, _ in layers:
                    config = document["configs"][name]
                    if config["content"]:
                        conf = file.inline_conf(config["content"])
                        yield target, conf._replace(text=fill(conf.text, rf"\$\$\w*|{VARIABLE}"))
                    elif path := _local(file, self._interpolated(file, config["file"])):
                        yield target, path


def _local(file: YamlFile, source: str) -> str | None:
    """Where a mount's source is, unless it is a path of the host that runs the service."""
    directory = os.path.dirname(file.path)
    if PurePosixPath(source).is_relative_to(os.path.abspath(directory)):
        source = os.path.relpath(source, directory or os.curdir)  # as `compose config` prints it
    if source[:1] in ("", "/", "~") or FILLER in source:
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
    words = [word.text for key in _COMMAND for word in _words(base.file, base.service[key])]
    confs = [word.partition("file=")[2] for word in words if re.search("config[_-]file=", word)]
    targets = [
        volume["target"].text or "".join(volume.text.split(":")[1:2])
        for volume in service["volumes"].items
    ]
    return any(
        PurePosixPath(conf).is_relative_to(each) for conf in confs for each in targets if each
    )


def _has_command(layer: _Layer) -> bool:
    return any(layer.service[key] for key in _COMMAND)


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


def _env(layer: _Layer) -> Iterator[tuple[str, Word]]:
    variables = layer.service["environment"]
    for name, value in variables.pairs:
        yield name.text, Word(value.text, layer.file, value)
    for item in variables.items:
        variable, _, text = item.text.partition("=")
        yield variable, Word(text, layer.file, item)


def _words(file: YamlFile, command: YamlNode) -> list[Word]:
    def word(node: YamlNode) -> Word:
        return Word("$".join(fill(part, VARIABLE) for part in node.text.split("$$")), file, node)

    if command.type == "str":
        return split_command(word(command), is_shell=False)
    return list(map(word, command.items))
