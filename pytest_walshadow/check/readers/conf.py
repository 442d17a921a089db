"""Conf files: on disk, piped in, inside another file, or mounted into a container."""

import os
import posixpath
from collections.abc import Mapping
from typing import NamedTuple

from pytest_walshadow import guc
from pytest_walshadow.check.classifier import TEMPLATE_SUFFIXES, plain_name
from pytest_walshadow.check.configuration import Configuration, Reading
from pytest_walshadow.check.names import version_in
from pytest_walshadow.check.problems import located
from pytest_walshadow.check.source import (
    PLACEHOLDER,
    Files,
    has_placeholder,
    hide,
    hide_placeholders,
)
from pytest_walshadow.guc.problems import Undecided
from pytest_walshadow.guc.reader import AUTO_FILE, MAIN_FILE, Config
from pytest_walshadow.guc.text import decode, encode
from pytest_walshadow.majors import Version

# What envsubst, sed or configure fill in. The server's own $user and $libdir are lower case.
_IN_A_CONF = rf"{PLACEHOLDER}|\$[A-Z_][A-Z0-9_]*|(?<!\w)(@|__|%%?)[A-Z][A-Z0-9_]*\1|(?<!\w)@\w+@"


class InlineConf(NamedTuple):
    """Conf text that stands in a YAML file."""

    file: str
    line: int
    text: str
    is_literal: bool
    """Whether `text` is the file's own lines from `line` on, indentation and all."""

    @property
    def identity(self) -> str:
        return f"{os.path.realpath(self.file)}#{self.line}"


Mounts = Mapping[str, str | InlineConf]
"""For each path in a container, the local file, directory or text that is mounted there."""


def read_conf(path: str, reading: Reading) -> Configuration:
    """A conf with its includes and postgresql.auto.conf, and what its data directory says."""
    directory, name = os.path.split(path)
    version = data_version(directory)
    # What a search finds outside a data directory is deployed elsewhere, perhaps by a script.
    is_source = not reading.is_named and not version
    is_elsewhere = is_source and reading.root is None
    has_placeholders = is_source or name.endswith(TEMPLATE_SUFFIXES)
    source = _Template(reading.files, is_elsewhere) if has_placeholders else reading.files
    root = hide("/") if is_elsewhere else reading.root  # an absolute path is that host's to fill in
    configuration = Configuration(path, "conf", Config(source, root=root))
    config = configuration.config
    _read(configuration, path, auto=True)
    # A fragment whose parent was not found is not all that the server reads.
    is_fragment = is_source or name == AUTO_FILE or directory.endswith(".d")
    config.partial |= is_fragment and plain_name(path) != MAIN_FILE
    configuration.is_on_disk = reading.root is None and not config.undecided
    configuration.identity = os.path.realpath(path)
    configuration.reads.update(map(os.path.realpath, [path, *config.files]))
    if version:
        configuration.version, configuration.data_dir = version, directory or os.curdir
    elif is_source:
        paths = [e.value for e in config.entries if e.name in ("data_directory", "hba_file")]
        likely = version_in(" ".join([*paths, os.path.relpath(path)]))
        configuration.likely_versions = {likely} if likely else set()
    return configuration


def read_piped(path: str, content: bytes) -> Configuration:
    """A conf that comes alone, so that its includes are not checked."""
    mounts = {f"/{MAIN_FILE}": InlineConf(path, 1, decode(content), is_literal=True)}
    return read_mounted(path, "conf", mounts, f"/{MAIN_FILE}", Files())


def read_mounted(
    path: str, kind: str, mounts: Mounts, main: str | None, files: Files, name: str | None = None
) -> Configuration:
    """The conf that a server finds at `main`, if any. What is not mounted is not checked."""
    source = MountedFiles(files, mounts)
    configuration = Configuration(path, kind, Config(source, shown=source.shown), name=name)
    if main:
        local = source.resolve(main)
        is_data = isinstance(local, str) and data_version(os.path.dirname(local)) is not None
        _read(configuration, main, auto=is_data)
    for each in source.opened:
        if isinstance(each, str):
            configuration.reads.add(os.path.realpath(each))
        else:
            configuration.reads.add(each.identity)
            if not each.is_literal:
                configuration.pinned[f"{each.file}#{each.line}"] = (each.file, each.line)
    return configuration


def _read(configuration: Configuration, path: str, *, auto: bool) -> None:
    config = configuration.config
    try:
        config.read_path(path, auto=auto)
    except guc.LimitError as limit:
        configuration.failure = located(limit.problem)
    config.partial = bool(config.undecided)  # an include was not followed
    config.placeholders.update(entry for entry in config.entries if has_placeholder(entry.value))


def data_version(directory: str) -> Version | None:
    """The major in a data directory's PG_VERSION."""
    path = os.path.join(directory, "PG_VERSION")
    if not os.path.isfile(path):
        return None
    with open(path, "rb") as file:
        major = file.read(16).strip().partition(b".")[0]
    return Version(int(major)) if major.isdigit() else None


class _Template:
    """Files with placeholders. A path that has one is left open."""

    def __init__(self, files: Files, is_elsewhere: bool) -> None:
        self._files = files
        self._is_elsewhere = is_elsewhere

    def read(self, path: str, limit: int) -> bytes:
        if has_placeholder(path):
            raise Undecided
        return encode(hide_placeholders(decode(self._files.read(path, limit)), _IN_A_CONF))

    def conf_files(self, directory: str) -> list[str]:
        # Git keeps no empty directory, so the real host may well have one that is missing here.
        if has_placeholder(directory) or (self._is_elsewhere and not os.path.lexists(directory)):
            raise Undecided
        return self._files.conf_files(directory)


class MountedFiles:
    """A container's file system, as far as its mounts reveal it."""

    def __init__(self, files: Files, mounts: Mounts) -> None:
        self._files = files
        self._mounts = {posixpath.normpath(target): local for target, local in mounts.items()}
        self.opened: list[str | InlineConf] = []

    def resolve(self, path: str) -> str | InlineConf | None:
        """What the innermost mount puts at a path."""
        target = path = posixpath.normpath(path)
        while target not in self._mounts and posixpath.dirname(target) != target:
            target = posixpath.dirname(target)
        local = self._mounts.get(target)
        if isinstance(local, str):
            return os.path.normpath(os.path.join(local, posixpath.relpath(path, target)))
        return local if target == path else None

    def shown(self, path: str) -> str:
        local = self.resolve(path)
        if isinstance(local, InlineConf):
            return local.file if local.is_literal else f"{local.file}#{local.line}"
        return local or path

    def read(self, path: str, limit: int) -> bytes:
        if (local := self.resolve(path)) is None:
            raise Undecided
        self.opened.append(local)
        if isinstance(local, str):
            return self._files.read(local, limit)
        return encode("\n" * (local.line - 1) * local.is_literal + local.text)

    def conf_files(self, directory: str) -> list[str]:
        directory = posixpath.normpath(directory)
        inside = [posixpath.split(target) for target in self._mounts]
        names = {name for parent, name in inside if parent == directory and name[-5:] == ".conf"}
        if isinstance(local := self.resolve(directory), str):
            return list(names.union(self._files.conf_files(local)))
        if not names:
            raise Undecided
        return list(names)
