"""From paths to configurations: hand each file to its reader, and put the parts together.

The readers of TOML, YAML and SQL are imported only when such a file is met: each of them takes
longer to import than a conf takes to check.
"""

import os
import re
import stat
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

from pytest_walshadow.check import classifier
from pytest_walshadow.check.classifier import COMPOSE_FILE, DOCKERFILE, SAMPLE_BYTES
from pytest_walshadow.check.configuration import Configuration, NotAConfiguration, Reading
from pytest_walshadow.check.names import seems_to_hold_settings
from pytest_walshadow.check.project import Projects
from pytest_walshadow.check.readers.conf import read_conf, read_piped
from pytest_walshadow.check.readers.images import note_copies
from pytest_walshadow.check.search import SHADOW_FILE, is_data_directory, listed, search, upwards
from pytest_walshadow.check.source import Files
from pytest_walshadow.errors import SetupError
from pytest_walshadow.guc.reader import AUTO_FILE, MAIN_FILE, MAX_BYTES
from pytest_walshadow.guc.text import decode
from pytest_walshadow.guc.traits import LINUX
from pytest_walshadow.majors import MAJORS
from pytest_walshadow.output import shown

STDIN = "<stdin>"
_GIVERS = f"{COMPOSE_FILE}|{DOCKERFILE}"
_OURS = f"{COMPOSE_FILE}|{re.escape(MAIN_FILE)}"
_LEVELS = 3
"""How far above a file to look for the conf that includes it, or the service that mounts it."""


def find_configurations(
    paths: Iterable[str], *, at: str | None = None, root: str | None = None, kind: str | None = None
) -> list[Configuration]:
    """The configurations in these files and directories. Raises SetupError if there are none."""
    paths = list(paths)
    finder = Finder(Reading(Files(), root, at, False, [], {}), Projects(), kind, is_alone=True)
    found = finder.find(paths)
    if finder.refusals or not found:
        nothing = f"{shown(', '.join(paths))} holds no PostgreSQL configuration that can be read"
        raise NotAConfiguration("\n".join(finder.refusals) or nothing)
    return found


class Finder:
    """`kind` overrules what a named file looks like.

    With `is_alone`, a named conf is not checked as a part of the services that mount it. With
    `is_lenient`, a named conf or YAML file counts as found, since a pattern has picked it.
    """

    def __init__(
        self,
        reading: Reading,
        projects: Projects,
        kind: str | None,
        *,
        is_alone: bool = False,
        is_lenient: bool = False,
    ) -> None:
        if reading.root is not None and not os.path.isdir(reading.root):
            raise SetupError(f"--root {shown(reading.root)}: there is no such directory")
        self.refusals: list[str] = []
        """One line for each named path that is no configuration."""
        self._reading = reading
        self._projects = projects
        self._kind = kind
        self._is_alone = is_alone
        self._is_lenient = is_lenient and not kind and not reading.at
        self._needed: set[str] = set()  # a run that cannot read one of these must not pass
        self._neighbours: dict[object, list[Configuration]] = {}

    def find(self, paths: Iterable[str]) -> list[Configuration]:
        files: dict[str, bool] = {}  # whether each was named
        given = set()
        for path in paths:
            if single := self._stands_for(path) if os.path.isdir(path) and path != "-" else path:
                is_picked = self._is_lenient and classifier.kind_by_name(path) in ("conf", "yaml")
                files[single] = not is_picked
                given.add(single)
            else:
                self._needed.add(os.path.normpath(path))
                searched = search(path, self._projects.of(path), self._unreadable)
                files |= {each: False for each in searched if each not in files}
        self._needed |= {
            os.path.normpath(path) for path in files if re.fullmatch(_OURS, os.path.basename(path))
        }
        # A conf or a script is read last, when it is known which images are given it.
        order = sorted(files, key=lambda path: classifier.kind_by_name(path) in ("conf", "sql"))
        read = {
            path: self._file(path, is_named=files[path], is_given=path in given) for path in order
        }
        found = _outermost([each for path in files for each in read[path]])
        covered = set[str]().union(*(each.reads for each in found))
        skipped = self._reading.skipped
        skipped[:] = (p for p in skipped if p.line or os.path.realpath(p.file or "") not in covered)
        return found

    def _stands_for(self, directory: str) -> str | None:
        """The one file that is meant by a directory which is not to be searched."""
        directory = directory.rstrip(os.sep) or os.sep
        main, base = (os.path.join(directory, name) for name in (MAIN_FILE, SHADOW_FILE))
        if is_data_directory(directory):
            if not os.path.lexists(main):
                hint = "Debian and Ubuntu keep a cluster's under /etc/postgresql"
                raise SetupError(f"{shown(directory)} holds no {MAIN_FILE} ({hint})")
            return os.path.normpath(main)
        if directory.endswith(".d"):
            base = f"{directory[:-2]}.toml"
        elif not self._is_alone or os.path.lexists(main):
            return None
        has_fragments = base.endswith(SHADOW_FILE) and os.path.lexists(f"{base[:-5]}.d")
        return base if has_fragments or os.path.lexists(base) else None

    def _unreadable(self, error: OSError) -> None:
        path, reason = os.fsdecode(error.filename or ""), f"cannot be read: {error.strerror}"
        if os.path.normpath(path) in self._needed:
            self.refusals.append(f"{shown(path)} {reason}; check its permissions")
        else:
            self._reading.skip(path, reason)

    def _file(self, path: str, *, is_named: bool, is_given: bool = False) -> list[Configuration]:
        """A file that has no configuration is refused if it was named, and else may be listed."""
        content, found = b"", []
        reading = self._reading._replace(is_named=is_named)
        try:
            if is_given and (piped := _read_pipe(path)):
                path, content = piped
                found = self._read(path, content, reading, is_piped=True)
            elif self._is_toml(path) if is_given else os.path.basename(path) == SHADOW_FILE:
                found = [_shadow(path)]
            elif os.path.isfile(path):
                is_parsed = is_named or classifier.kind_by_name(path) in ("yaml", "sql")
                content = reading.files.read(path, MAX_BYTES if is_parsed else SAMPLE_BYTES)
                reading = reading._replace(root=reading.root or self._projects.of(path).root)
                found = self._in_context(path, content, reading, is_given=is_given)
            elif is_given and not os.path.exists(path):
                raise SetupError(f"{shown(path)}: there is no such file or directory")
            elif is_given:  # the model refuses a device or a pipe without opening it
                found = [read_conf(path, reading)]
        except NotAConfiguration as error:
            if is_named:
                self.refusals.append(f"{shown(path)} {shown(str(error))}")
            elif seems_to_hold_settings(path, content):
                reading.skip(path, f"this file {error}")
        except OSError as error:
            if is_given:
                raise
            self._unreadable(error)
        for each in found:
            each.is_named |= is_named
        return found

    def _is_toml(self, path: str) -> bool:
        return self._kind == "toml" or (not self._kind and path.lower().endswith(".toml"))

    def _in_context(
        self, path: str, content: bytes, reading: Reading, *, is_given: bool
    ) -> list[Configuration]:
        """A conf is checked through the confs that include it, and the services that mount it."""
        kind = classifier.kind_by_name(path)
        if not reading.is_named and re.fullmatch(DOCKERFILE, os.path.basename(path)):
            note_copies(path, decode(content), reading)
        asks = is_given and kind != "yaml" and not self._is_alone
        services = self._near(path, _GIVERS, partial(self._file, is_named=False)) if asks else []
        found = []
        is_part = is_given or (kind == "conf" and os.path.dirname(path).endswith(".d"))
        if is_part and kind in ("conf", None) and os.path.basename(path) != MAIN_FILE:
            real, includer = os.path.realpath(path), partial(self._includer, reading)
            confs = self._near(path, r".*\.conf", includer, reading.is_named)
            found = [conf for conf in confs if real in conf.reads and conf.identity != real]
            mains = [conf for conf in found if os.path.basename(conf.path) == MAIN_FILE]
            found = mains if mains and path.endswith(AUTO_FILE) else found
        found = found or self._read(path, content, reading, is_piped=False)
        for each in found:
            if each.kind in ("conf", "sql") and (versions := reading.versions_for(each.path)):
                each.likely_versions, each.traits = set(filter(None, versions)), LINUX
        return [outer for each in found for outer in _mounting(each, services)]

    def _read(
        self, path: str, content: bytes, reading: Reading, *, is_piped: bool
    ) -> list[Configuration]:
        kind = (self._kind if reading.is_named else None) or classifier.classify(
            path,
            content,
            is_named=reading.is_named,
            has_at=bool(reading.at),
            is_deployed=bool(reading.versions_for(path)),
        )
        if kind == "conf":
            found = [read_piped(path, content) if is_piped else read_conf(path, reading)]
        elif kind == "toml":
            found = [Configuration(path, kind) if is_piped else _shadow(path)]
        elif kind == "yaml":
            from pytest_walshadow.check.readers.yaml_files import read_yaml  # noqa: PLC0415 (slow)

            found = read_yaml(path, content, reading)
        else:
            from pytest_walshadow.check.readers.sql import read_sql  # noqa: PLC0415 (slow)

            found = read_sql(path, content, reading)
        if not found and reading.is_named:
            found = [Configuration(path, "empty")]
        for each in found if is_piped else ():
            each.content = content
        return found

    def _near(
        self, path: str, pattern: str, read: Callable[[str], list[Configuration]], *key: object
    ) -> list[Configuration]:
        """The configurations of the files beside and above one, about which nobody asked."""
        found, count = [], len(self._reading.skipped)
        for directory in upwards(os.path.dirname(path), _LEVELS):
            place = (os.path.abspath(directory), pattern, *key)
            if place not in self._neighbours:
                self._neighbours[place] = []
                for other in listed(directory, pattern):
                    with suppress(OSError, SetupError):
                        self._neighbours[place] += read(other)
            found += self._neighbours[place]
        del self._reading.skipped[count:]
        return found

    def _includer(self, reading: Reading, path: str) -> list[Configuration]:
        may_include = classifier.may_include(path, reading.files.read(path, SAMPLE_BYTES))
        return [read_conf(path, reading)] if may_include else []


def _mounting(conf: Configuration, nearby: list[Configuration]) -> list[Configuration]:
    """The services that read a conf, which know its major and its arguments, or else itself."""
    services = [each for each in nearby if not each.failure and conf.reads <= each.reads]
    is_supported = all(each.major in (None, *MAJORS) for each in services)
    is_mounted = conf.kind == "conf" and not conf.data_dir and services
    return services if is_mounted and is_supported else [conf]


def _outermost(found: list[Configuration]) -> list[Configuration]:
    """Each configuration once, and none that is checked in full as a part of another."""
    seen: dict[object, Configuration] = {}
    for each in sorted(found, key=lambda each: not each.is_named):
        name = each.label[len(each.path) :]
        place = os.path.abspath(each.path), name, each.version, frozenset(each.reads)
        seen.setdefault((*place, *each.positions), each)
    mounted: set[str] = set()
    covered: set[str] = set()
    kept: set[Configuration] = set()
    for each in sorted(seen.values(), key=_from_the_outside):
        is_main = each.kind == "conf" and os.path.basename(each.path) == MAIN_FILE
        if {each.identity, *each.reads} <= (mounted if is_main else covered):
            continue
        each.config.partial |= each.identity in mounted  # the service adds its arguments
        kept.add(each)
        covered |= each.reads
        mounted |= each.reads if each.kind != "conf" else set()
    return [each for each in dict.fromkeys(found) if each in kept]


def _from_the_outside(configuration: Configuration) -> tuple[bool, bool, int]:
    """What cannot be a part comes first, then a service, then the conf that reads the most."""
    return bool(configuration.identity), configuration.kind != "compose", -len(configuration.reads)


def _shadow(path: str) -> Configuration:
    from pytest_walshadow.settings import toml_files  # noqa: PLC0415 (slow)

    if not toml_files.exists(path):
        raise SetupError(f"{shown(path)}: there is no such file")
    return Configuration(toml_files.base_of(path), "toml")


def _read_pipe(path: str) -> tuple[str, bytes] | None:
    """The name and the content of standard input, or of a shell's <(command)."""
    if path in ("-", "/dev/stdin"):
        if sys.stdin is None:
            raise SetupError("standard input is closed")
        return STDIN, sys.stdin.buffer.read(MAX_BYTES + 1)
    is_descriptor = path.startswith(("/dev/fd/", "/proc/self/fd/")) and os.path.exists(path)
    if not is_descriptor or not stat.S_ISFIFO(os.stat(path).st_mode):
        return None
    with open(path, "rb") as pipe:
        return path, pipe.read(MAX_BYTES + 1)
