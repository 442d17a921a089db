"""From paths to configurations: tell what each file is, search directories, find parents.

The readers of TOML, YAML and SQL are imported only when such a file is met: each of them takes
longer to import than a conf takes to check.
"""

import os
import re
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress

from pytest_walshadow import guc
from pytest_walshadow.check.configuration import (
    Configuration,
    Files,
    NotAConfiguration,
    UnknownLayout,
    not_checked,
)
from pytest_walshadow.check.project import Project, Projects
from pytest_walshadow.check.readers.conf import (
    COMPOSE_FILE,
    TEMPLATE_SUFFIXES,
    count_settings,
    first_words,
    looks_like_conf,
    mentions_settings,
    read_conf,
    read_piped,
)
from pytest_walshadow.errors import SetupError
from pytest_walshadow.guc.lexer import content_lines, match_statement
from pytest_walshadow.guc.reader import AUTO_FILE, MAIN_FILE, MAX_BYTES
from pytest_walshadow.guc.text import decode
from pytest_walshadow.majors import MAJORS
from pytest_walshadow.output import shown

STDIN = "<stdin>"
KINDS = ("conf", "toml", "yaml", "sql")
MAX_FILES = 1_000_000

_SHADOW_FILE = "ch-config.toml"
_DESCRIPTORS = ("/dev/fd/", "/proc/self/fd/")
_SAMPLE_BYTES = 256 * 1024
_PARENT_LEVELS = 3
_NOT_SEARCHED = frozenset(
    (".git", ".hg", ".svn", ".terraform", ".tox", "__pycache__", "node_modules", "site-packages")
)
_KIND_BY_SUFFIX = {
    ".toml": "toml",
    **dict.fromkeys((".yaml", ".yml", ".json"), "yaml"),
    **dict.fromkeys((".sql", ".psql", ".pgsql"), "sql"),
}
_TEMPLATE = "is a Jinja or other template, not a configuration; check what it renders"
_OTHER_BY_NAME = {
    r".*\.(j2|jinja2?|erb|epp|mustache|hbs)": _TEMPLATE,
    r".*\.(tf|tfvars|hcl)": "is Terraform, not a PostgreSQL configuration",
    r".*pg_hba.*\.conf.*": "holds rules for client authentication, not the server's settings",
    r".*pg_ident.*\.conf.*": "holds maps of user names, not the server's settings",
    r".*\.(sh|bash|py|rb|go|js|ts|nix|pp|md|rst|xml)|(docker|container|make)file": (
        "is not a PostgreSQL configuration"
    ),
}
# Names that the pre-commit hook picks, but that other programs use too.
_AMBIGUOUS = r"\.d/[^/]+\.conf$|(patroni|compose)[^/]*\.ya?ml$"
_HBA_WORDS = ("local", "host", "hostssl", "hostnossl", "hostgssenc", "hostnogssenc")
# A conf with a stray [section] must stay a conf, so only the shadow's own table counts.
_LOOKS_LIKE_TOML = (
    r"""(?im)^[^\x00-\x7f]*[ \t]*(?:\[[\[ \t"']*shadow|shadow(?:\.[\w.]+)?[ \t]*=[ \t]*["{])"""
)
_LOOKS_LIKE_SQL = r"(?im)^(?:[^#\n]{0,200};)?[ \t\ufeff]*alter\s+system\s"
_LOOKS_LIKE_YAML = r"(?m)\A\s*\{\s*\"|^(?:---|[\w.-]+:)[ \t\r]*$|^apiVersion:"
_LOOKS_LIKE_JINJA = r"(?m)^[ \t]*(?:\{[%{]|[\w.]+[ \t=]+'?\{\{)"
# Bytes that a YAML file must have to be worth parsing in a search.
_SERVER_WORDS = (b"postgres", b"POSTGRES", b"postgis", b"timescale", b"pgvect", b"paradedb")
_SETTING_WORDS = rb"parameters|scope:|\.conf\b|[\s\"'\[](?:-[cBNSF]\b|--[\w.-]+=)|_preload_"
_SURELY_OURS = (
    rb"postgresql\.cnpg\.io/|acid\.zalan\.do/|crunchydata\.com/|(?m:^(?:bootstrap|scope|services):)"
)
# Files that no reader takes, but in which people keep settings.
_MAY_HOLD_SETTINGS = (
    r".*\.(sh|bash|tf|tfvars|nix|cnf|j2|jinja2?|erb|tmpl|tpl|template)|.*(docker|container)file.*"
    r"|.*postgres.*\.conf\b.*"
)


def find_configurations(
    paths: Iterable[str], *, at: str | None = None, root: str | None = None, kind: str | None = None
) -> list[Configuration]:
    """The configurations in these files and directories. Raises SetupError for any other file."""
    finder = Finder(Files(), Projects(), at=at, root=root, kind=kind)
    found = finder.find(paths)
    if finder.refusals:
        raise NotAConfiguration("\n".join(finder.refusals))
    return found


class Finder:
    """`kind` overrules what a named file looks like.

    With `lenient`, a named file that is another program's is passed over. With `in_service`, a
    named conf is checked as a part of the Compose services that mount it.
    """

    def __init__(
        self,
        files: Files,
        projects: Projects,
        *,
        at: str | None = None,
        root: str | None = None,
        kind: str | None = None,
        lenient: bool = False,
        in_service: bool = False,
    ) -> None:
        if root is not None and not os.path.isdir(root):
            raise SetupError(f"--root {shown(root)}: there is no such directory")
        self.refusals: list[str] = []
        """One line for each named path that is no configuration."""
        self.skipped: list[guc.Problem] = []
        """What a search passed over, although it may hold settings."""
        self._files = files
        self._projects = projects
        self._at = at
        self._root = root
        self._kind = kind
        self._lenient = lenient
        self._in_service = in_service
        self._services: dict[str, list[Configuration]] = {}
        self._confs: dict[str, Configuration] = {}
        self._includers: dict[str, list[Configuration]] = {}

    def find(self, paths: Iterable[str]) -> list[Configuration]:
        found: list[Configuration] = []
        for path in dict.fromkeys(paths):
            try:
                found += self._named(path)
            except NotAConfiguration as error:
                self.refusals.append(f"{shown(path)} {shown(str(error))}")
        return _outermost(found)

    def _named(self, path: str) -> list[Configuration]:
        if path in ("-", "/dev/stdin"):
            if sys.stdin is None:
                raise SetupError("standard input is closed")
            return self._piped(STDIN, sys.stdin.buffer.read(MAX_BYTES + 1))
        if path.startswith(_DESCRIPTORS) and _is_pipe(path):  # a shell's <(command)
            with open(path, "rb") as pipe:
                return self._piped(path, pipe.read(MAX_BYTES + 1))
        if os.path.isdir(path):
            return self._directory(path)
        if self._kind == "toml" or (not self._kind and path.lower().endswith(".toml")):
            return [_shadow(path)]
        if not os.path.exists(path):
            raise SetupError(f"{shown(path)}: there is no such file or directory")
        if not os.path.isfile(path):
            return [self._conf(path)]  # its reader refuses a device or a pipe without opening it
        if self._lenient and not self._kind and not self._at and re.search(_AMBIGUOUS, path):
            return [each for found in self._searched(path) for each in self._mounting(found)]
        sample = self._files.read(path, _SAMPLE_BYTES)
        kind = self._kind or self._kind_of(os.path.basename(path), sample)
        if kind == "toml":
            return [_shadow(path)]
        if kind == "conf":
            confs = self._parents(path) or [self._conf(path)]
            return [each for conf in confs for each in self._mounting(conf)]
        return self._parsed(path, kind, self._files.read(path, MAX_BYTES))

    def _piped(self, path: str, content: bytes) -> list[Configuration]:
        kind = self._kind or self._kind_of("", content[:_SAMPLE_BYTES])
        if kind == "conf":
            return [read_piped(path, content)]
        found = [Configuration(path, kind)] if kind == "toml" else self._parsed(path, kind, content)
        for configuration in found:
            configuration.content = content
        return found

    def _parsed(self, path: str, kind: str, content: bytes) -> list[Configuration]:
        if kind == "yaml":
            return self._yaml(path, content, self._at) or [Configuration(path, "empty")]
        if not (configuration := _sql(path, content)):
            raise NotAConfiguration("is SQL, but has no ALTER SYSTEM statement")
        return [configuration]

    def _yaml(self, path: str, content: bytes, at: str | None) -> list[Configuration]:
        from pytest_walshadow.check.readers.yaml_files import read_yaml  # noqa: PLC0415 (slow)

        return read_yaml(path, content, self._files, self.skipped, at=at, root=self._root_for(path))

    def _kind_of(self, name: str, sample: bytes) -> str:
        """Raises NotAConfiguration for a file that is plainly something else."""
        name = name.lower()
        if name == MAIN_FILE and b"{{" not in sample and b"{%" not in sample:
            return "conf"  # the commonest case, which is spared the compiling of patterns
        for pattern, reason in _OTHER_BY_NAME.items():
            if re.fullmatch(pattern, name):
                raise (UnknownLayout if reason == _TEMPLATE else NotAConfiguration)(reason)
        stem = os.path.splitext(name)[0] if name.endswith(TEMPLATE_SUFFIXES) else name
        if kind := _KIND_BY_SUFFIX.get(os.path.splitext(stem)[1]):
            return kind
        text = decode(sample.replace(b"\0", b""))  # without its NULs, UTF-16 is as easy to tell
        if not stem.endswith(".conf"):
            if re.search(_LOOKS_LIKE_TOML, text):
                return "toml"
            if re.search(_LOOKS_LIKE_SQL, text):
                return "sql"
            if self._at or re.search(_LOOKS_LIKE_YAML, text):
                return "yaml"
        words = first_words(text)
        if re.search(_LOOKS_LIKE_JINJA, text) and (stem == name or "{%" in text):
            raise UnknownLayout(_TEMPLATE)
        if 2 * sum(word in _HBA_WORDS for word in words) > len(words):
            raise NotAConfiguration(_OTHER_BY_NAME[r".*pg_hba.*\.conf.*"])
        if stem not in (MAIN_FILE, AUTO_FILE) and _is_foreign(words, sample):
            raise NotAConfiguration("is not a PostgreSQL configuration; --type conf overrules that")
        return "conf"

    def _root_for(self, path: str) -> str | None:
        return self._root or self._projects.of(path).root

    def _conf(self, path: str) -> Configuration:
        key = os.path.abspath(path)
        if key not in self._confs:
            self._confs[key] = read_conf(path, self._files, self._root_for(path))
        return self._confs[key]

    def _parents(self, path: str) -> list[Configuration]:
        """The confs that read a fragment, in its own directory or in one just above."""
        directory, name = os.path.split(path)
        if name == MAIN_FILE:
            return []
        real = os.path.realpath(path)
        for above in _upwards(directory):
            candidates = self._includers_in(above)
            if parents := [c for c in candidates if real in c.reads and c.identity != real]:
                mains = [each for each in parents if os.path.basename(each.path) == MAIN_FILE]
                return (mains if name == AUTO_FILE else None) or parents
        return []

    def _mounting(self, conf: Configuration) -> list[Configuration]:
        """The services that read a conf, which know its major and its arguments, or else itself."""
        if not self._in_service or conf.kind != "conf" or conf.data_dir:
            return [conf]
        nearby = (
            s for each in _upwards(os.path.dirname(conf.path)) for s in self._services_in(each)
        )
        services = [each for each in nearby if _reads_all_of(each, conf)]
        return (
            services if services and all(s.major in (None, *MAJORS) for s in services) else [conf]
        )

    def _services_in(self, directory: str) -> list[Configuration]:
        key = os.path.abspath(directory)
        if key not in self._services:
            self._services[key], count = [], len(self.skipped)
            for name in sorted(os.listdir(key)) if os.access(key, os.R_OK) else []:
                if "compose" in name and re.fullmatch(COMPOSE_FILE, name):
                    with suppress(OSError, SetupError):
                        path = os.path.normpath(os.path.join(directory, name))
                        self._services[key] += self._searched(path)
            del self.skipped[count:]  # nobody asked about these files
        return self._services[key]

    def _includers_in(self, directory: str) -> list[Configuration]:
        key = os.path.abspath(directory)
        if key not in self._includers:
            self._includers[key] = []
            names = sorted(os.listdir(key)) if os.access(key, os.R_OK) else []
            for name in names:
                if not name.endswith(".conf"):
                    continue
                path = os.path.normpath(os.path.join(directory, name))
                with suppress(OSError, SetupError):  # nobody asked for this file to be checked
                    sample = self._files.read(path, _SAMPLE_BYTES) if os.path.isfile(path) else None
                    if sample is not None and _may_include(name, decode(sample)):
                        self._includers[key].append(self._conf(path))
        return self._includers[key]

    def _directory(self, directory: str) -> list[Configuration]:
        main = os.path.join(directory, MAIN_FILE)
        if not os.path.lexists(main) and (shadow := _shadow_in(directory)):
            return [shadow]
        count = len(self.skipped)
        found = list(self._search(directory, self._projects.of(directory)))
        if not found:
            hint = next(
                (f"{each.file}: {each.message}" for each in self.skipped[count:]),
                "Debian and Ubuntu keep a cluster's under /etc/postgresql",
            )
            raise NotAConfiguration(
                f"holds no PostgreSQL configuration that can be checked ({hint})"
            )
        return found

    def _search(self, top: str, project: Project) -> Iterator[Configuration]:
        def unreadable(error: OSError) -> None:
            self._skip(error.filename, f"cannot be read: {error.strerror}")

        count = 0
        for directory, subdirectories, names in os.walk(top, onerror=unreadable):
            count += len(names) + 1
            if count > MAX_FILES:
                raise SetupError(f"{shown(top)} holds over {MAX_FILES:,} files; name a part of it")
            paths = {name: os.path.normpath(os.path.join(directory, name)) for name in names}
            if "PG_VERSION" in names or "pyvenv.cfg" in names:
                paths = {name: path for name, path in paths.items() if name == MAIN_FILE}
                subdirectories.clear()
            if _SHADOW_FILE in paths or "ch-config.d" in subdirectories:
                base = os.path.normpath(os.path.join(directory, _SHADOW_FILE))
                yield from [] if project.excludes(base) else [_shadow(base)]
            subdirectories[:] = sorted(
                name
                for name in subdirectories
                if name not in _NOT_SEARCHED and not project.excludes(os.path.join(directory, name))
            )
            for _, path in sorted(paths.items()):
                try:
                    yield from [] if project.excludes(path) else self._searched(path)
                except OSError as error:
                    unreadable(error)

    def _searched(self, path: str) -> Iterator[Configuration]:
        """A file's configurations, if it is PostgreSQL's at all."""
        name = os.path.basename(path)
        stem, suffix = os.path.splitext(name.lower())
        kind = _KIND_BY_SUFFIX.get(suffix)
        is_template = suffix in TEMPLATE_SUFFIXES and bool(re.fullmatch(r"postgres.*\.conf", stem))
        is_read = kind in ("yaml", "sql") or suffix == ".conf" or is_template
        if not is_read and not re.fullmatch(_MAY_HOLD_SETTINGS, name.lower()):
            return
        if not os.path.isfile(path):
            if name == MAIN_FILE:
                yield self._conf(path)
            return
        content = self._files.read(path, MAX_BYTES if kind else _SAMPLE_BYTES)
        try:
            if kind == "sql":
                yield from self._searched_sql(path, content)
            elif kind == "yaml":
                yield from self._searched_yaml(path, content)
            elif suffix == ".conf":
                yield from self._searched_conf(path, content)
            elif is_template and self._kind_of(name, content) == "conf":
                yield self._conf(path)
            elif mentions_settings(content) or _has_alter_system(content):
                self._skip(path, "this file names settings, but a search does not read its kind")
        except UnknownLayout as error:
            if kind is None or mentions_settings(content) or re.search(_SURELY_OURS, content):
                self._skip(path, f"this file {error}")
        except NotAConfiguration:
            return

    def _searched_conf(self, path: str, sample: bytes) -> list[Configuration]:
        name = os.path.basename(path)
        is_ours = looks_like_conf(name, decode(sample.replace(b"\0", b"")))
        may_be_included = is_ours or os.path.dirname(path).endswith(".d")
        if may_be_included and (parents := self._parents(path)):
            return parents
        if not is_ours and mentions_settings(re.sub(rb"#.*", b"", sample)):
            self._skip(path, "this file names settings, but seems to be another program's")
        return [self._conf(path)] if is_ours and self._kind_of(name, sample) else []

    def _searched_sql(self, path: str, content: bytes) -> list[Configuration]:
        if _has_alter_system(content.replace(b"\0", b"")):
            return list(filter(None, [_sql(path, content)]))
        if len(content) > MAX_BYTES:
            self._skip(path, f"only its first {MAX_BYTES >> 20} MB were searched for ALTER SYSTEM")
        return []

    def _searched_yaml(self, path: str, content: bytes) -> list[Configuration]:
        found = None
        if self._at and os.fsencode(self._at.rpartition(".")[2]) in content:
            with suppress(NotAConfiguration):
                found = self._yaml(path, content, self._at)
        text = content.replace(b"\0", b"")  # without its NULs, UTF-16 is as easy to tell
        names_the_server = any(word in text for word in _SERVER_WORDS)
        is_likely = (
            mentions_settings(text)
            or (names_the_server and re.search(_SETTING_WORDS, text))
            or _has_alter_system(text)
        )
        if found is None:
            # A service may take its image from another file.
            is_service = b"services" in text and re.fullmatch(COMPOSE_FILE, os.path.basename(path))
            found = self._yaml(path, content, None) if is_likely or is_service else []
        if found and not found[0].is_readable and found[0].kind == "yaml":
            problem = found[0].notes[-1].problem
            ours = rb"(?m)^(bootstrap|services):" if problem.code == "limit" else _SURELY_OURS
            if not (is_likely and re.search(ours, text)):
                if is_likely or ".override." in path:
                    self._skip(path, problem.message.removeprefix("not checked: "))
                return []
        return found

    def _skip(self, path: str, reason: str) -> None:
        self.skipped.append(not_checked(path, None, None, reason))


def _outermost(found: list[Configuration]) -> list[Configuration]:
    """Each configuration once, and no conf that is checked as a part of another."""
    seen: dict[object, Configuration] = {}
    for each in found:
        name = each.label[len(each.path) :]
        place = (
            os.path.abspath(each.path),
            name,
            each.version,
            frozenset(each.reads),
            *each.positions,
        )
        seen.setdefault(place, each)
    covered: set[str] = set()
    kept: set[Configuration] = set()
    for each in sorted(seen.values(), key=lambda each: (bool(each.identity), -len(each.reads))):
        is_main = each.kind == "conf" and os.path.basename(each.path) == MAIN_FILE
        if each.identity not in covered or (is_main and not _is_mounted(each, kept)):
            kept.add(each)
            covered |= each.reads
    return [each for each in seen.values() if each in kept]


def _upwards(directory: str) -> Iterator[str]:
    """A directory and the few above it, within its repository."""
    for _ in range(_PARENT_LEVELS + 1):
        yield directory
        if os.path.lexists(os.path.join(directory, ".git")):
            return
        directory = os.path.normpath(os.path.join(directory, os.pardir))


def _reads_all_of(service: Configuration, conf: Configuration) -> bool:
    """Whether a service reads a conf, and every file that the conf reads on this host."""
    return service.is_readable and conf.reads <= service.reads


def _is_mounted(conf: Configuration, others: Iterable[Configuration]) -> bool:
    return any(other.kind != "conf" and conf.identity in other.reads for other in others)


def _has_alter_system(content: bytes) -> bool:
    return bool(re.search(rb"alter\s+system\s", content.lower()))


def _may_include(name: str, text: str) -> bool:
    if name == MAIN_FILE:
        return True
    words = first_words(text) if "include" in text.lower() else []
    only_includes = all(word.startswith("include") for word in words) and ";" not in text
    has_include = bool(re.search(r"(?im)^[ \t]*include", text))
    return has_include and (only_includes or looks_like_conf(name, text))


def _is_foreign(words: list[str], sample: bytes) -> bool:
    """Whether a text is in another language or for another program, and not just a bad conf."""
    plain = [word for word in words if "." not in word]
    if len(plain) < 3 or 4 * count_settings(plain) >= len(plain):
        return False
    lines = [line for _, line in content_lines(sample)][: len(words)]
    return len(plain) >= 10 or 2 * sum(not match_statement(line) for line in lines) > len(lines)


def _sql(path: str, content: bytes) -> Configuration | None:
    from pytest_walshadow.check.readers.sql import read_sql  # noqa: PLC0415 (slow)

    return read_sql(path, content)


def _shadow(path: str) -> Configuration:
    from pytest_walshadow.settings import toml_files  # noqa: PLC0415 (slow)

    if not toml_files.exists(path):
        raise SetupError(f"{shown(path)}: there is no such file")
    return Configuration(toml_files.base_of(path), "toml")


def _shadow_in(directory: str) -> Configuration | None:
    """The ch-config.toml that a directory holds, or whose fragments it holds."""
    directory = directory.rstrip(os.sep) or os.sep
    base = os.path.join(directory, _SHADOW_FILE)
    if directory.endswith(".d"):
        base = f"{directory[:-2]}.toml"
    has_fragments = os.path.basename(base) == _SHADOW_FILE and os.path.lexists(f"{base[:-5]}.d")
    return Configuration(base, "toml") if has_fragments or os.path.lexists(base) else None


def _is_pipe(path: str) -> bool:
    return os.path.exists(path) and stat.S_ISFIFO(os.stat(path).st_mode)
