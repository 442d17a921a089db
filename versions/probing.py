"""Ask a real server for everything that a catalog holds.

pg_settings leaves out hidden settings, old names, hidden enum spellings and encoding aliases.
Those are found by offering the server candidate words and keeping the ones that it takes.
"""

import contextlib
import re
import sys
from collections.abc import Collection, Iterator, Mapping
from pathlib import PurePosixPath
from typing import Any

import psycopg
from psycopg import sql

from pytest_walshadow.guc.catalogs import FORMAT
from pytest_walshadow.guc.text import NAME_BYTES
from pytest_walshadow.guc.traits import DEBIAN_SETTINGS, OPTIONAL_MEMBERS
from pytest_walshadow.guc.writer import render
from pytest_walshadow.nodes import sessions
from pytest_walshadow.runtime.cluster import Cluster
from pytest_walshadow.runtime.factory import ClusterFactory

Json = dict[str, Any]

# One server cannot show what differs on another, so this list is written by hand.
DEFAULT_VARIES = {
    "build": """
        debug_assertions debug_exec_backend krb_server_keyfile server_version server_version_num
        ssl_library unix_socket_directories
    """,
    "host": """
        client_encoding config_file data_checksums data_directory data_directory_mode hba_file
        hosts_file huge_pages_status ident_file in_hot_standby is_superuser num_os_semaphores
        server_encoding session_authorization shared_memory_size shared_memory_size_in_huge_pages
        timing_clock_source
    """,
}

# Rules that changed between releases, each as a conf that is refused only where the rule holds.
RULE_PROBES = {
    "vertical_tab_is_text": r"search_path = 'a \013'",
    "recovery_numbers_are_checked": "recovery_target_timeline = junk",
    "strings_always_conform": "standard_conforming_strings = off",
    "conflict_slot_is_reserved": "primary_slot_name = pg_conflict_detection",
    "processes_are_summed_by_line": "max_connections = 262143",
    "slot_lists_are_checked": "synchronized_standby_slots = 'a-b'",
    "plugin_lists_are_checked": "output_plugin_libraries = 'a b'",
    "zone_abbreviations_are_fixed": "timezone = abc5\nrecovery_target_time = '2024-1-2 3:04 abc'",
}

ABBREVIATION_SETS = ("Default", "Australia", "India")
MAX_SPELLING = 12
TIMEOUT = 60.0


def words_in(program: bytes) -> set[str]:
    """Every word that ends a C string, and its tails: a linker folds `seed` into `geqo_seed`."""
    words: set[str] = set()
    for ending in set(re.findall(rb"(?<![a-z0-9_])[a-z0-9_]+(?=\0)", program)):
        parts = ending.decode().split("_")
        words.update("_".join(parts[start:]) for start in range(len(parts)))
    return words - {""}


def probe(factory: ClusterFactory, words: Collection[str] | None = None) -> Json:
    """A server's catalog. Without `words`, every word in its program is tried, which is slow."""
    with running(factory) as server:
        if words is None:
            words = words_in(server.read("BINDIR", "postgres"))
        return Prober(server, words).catalog()


@contextlib.contextmanager
def running(
    factory: ClusterFactory, conf: str = "", *, files: Mapping[str, bytes] | None = None
) -> Iterator["ProbedServer"]:
    """A bare server. A node would validate its settings against the catalog to be recorded."""
    with factory.cluster("probe") as cluster:
        settings = {
            "listen_addresses": "",
            "unix_socket_directories": str(cluster.endpoint.socket_dir),
            "port": str(cluster.endpoint.port),
            "fsync": "off",
            "log_min_messages": "fatal",
        }
        text = render(settings) + conf
        factory.runtime.write(cluster.data_dir, {**(files or {}), "postgresql.conf": text.encode()})
        cluster.start()
        with contextlib.closing((server := ProbedServer(cluster)).session):
            yield server


class ProbedServer:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self._runtime = cluster.runtime
        self.session = self.connect()

    def connect(self) -> psycopg.Connection[Any]:
        return sessions.connect(self.cluster, autocommit=True)

    def read_back(self, conf: str, name: str) -> str | None:
        """What `postgres -C` prints for a name, or None if it refuses the conf."""
        directory = self.cluster.data_dir / "probe"
        self._runtime.write(directory, {"postgresql.conf": conf.encode()})
        done = self._runtime.run("postgres", ["-C", name, "-D", str(directory)], timeout=TIMEOUT)
        return None if done.status else done.stdout.decode().removesuffix("\n")

    def list_dir(self, directory: str, name: str = ".") -> list[str]:
        """`directory` is a name of pg_config's, such as PKGLIBDIR."""
        return self._runtime.list_dir(self._path(directory, name))

    def read(self, directory: str, name: str) -> bytes:
        return self._runtime.read(self._path(directory, name)) or b""

    def _path(self, directory: str, name: str) -> PurePosixPath:
        [(path,)] = self.session.execute(
            "select setting from pg_config where name = %s", [directory]
        )
        return PurePosixPath(path, name)


class Prober:
    def __init__(self, server: ProbedServer, words: Collection[str]) -> None:
        self._connection = server.session
        self._read_back = server.read_back
        # A linker folds `alt` into `salt` too, but those are too many to try on every enum.
        self._words = sorted({word[start:] for word in words for start in range(len(word))})
        self._short_words = sorted(word for word in words if len(word) <= MAX_SPELLING)

    def custom_settings(self) -> Json:
        """The settings of the libraries that the session has loaded."""
        settings = self._listed_settings(custom=True)
        for name, setting in settings.items():
            del setting["category"]
            if setting["type"] == "enum":
                setting["spellings"] = self._spellings(name, setting["values"])
            elif setting["type"] == "string":
                self._complete_custom_string(name, setting)
        return dict(sorted(settings.items()))

    def _complete_custom_string(self, name: str, setting: Json) -> None:
        """A hook that takes a list of keywords is recorded. Of any other, only that it exists."""
        flags = self._list_flags(name)
        if any(self._alter(name, text) for text in ("junk", '"%junk', "j" * 1100)):
            words = [w for w in self._words if w[:1].isalpha()]
            is_keyword_list = "LIST_INPUT" in flags and self._alter(name, "junk")
            taken = [word for word in words if is_keyword_list and not self._alter(name, word)]
            taken += [f"-{word}" for word in taken if not self._alter(name, f"-{word}")]
            if taken:
                setting["values"] = taken
            else:
                flags.append("UNMODELLED_HOOK")
        self._connection.execute("alter system reset all")
        if flags:
            setting["flags"] = flags

    def catalog(self) -> Json:
        settings = self._listed_settings()
        unlisted = self._column(
            "select w from unnest(%s::text[]) w where pg_settings_get_flags(w) is not null",
            [word for word in self._words if word not in settings and word not in DEBIAN_SETTINGS],
        )
        old_names = {}
        for name in unlisted:
            (current_name,) = self._column_names(name)
            if current_name.lower() == name:
                settings[name] = self._hidden_setting(name)
            else:
                old_names[name] = current_name.lower()
        for name, setting in settings.items():
            self._complete(name, setting)
        least_memory = self._read_back("autovacuum_work_mem = 0\n", "autovacuum_work_mem")
        rules = [
            rule
            for rule, conf in RULE_PROBES.items()
            if conf.split()[0] in settings and not self._accepts(conf)
        ]
        if self._alter("probe.unknown", "1"):
            rules.append("alter_system_needs_known_names")
        return {
            "format": FORMAT,
            "release": self._column("show server_version")[0].split()[0],
            "rules": rules,
            "least_autovacuum_work_mem": int(least_memory or 0),
            "process_types": self._process_types(),
            "old_names": old_names,
            "encodings": self._encodings(),
            "abbreviations": {name: self._abbreviations(name) for name in ABBREVIATION_SETS},
            "time_zones": self._time_zones(),
            "settings": dict(sorted(settings.items())),
        }

    def _column(self, query: str, *parameters: object) -> list[Any]:
        return [row[0] for row in self._connection.execute(query, parameters or None)]

    def _column_names(self, name: str) -> list[str]:
        cursor = self._connection.execute(sql.SQL("show {}").format(sql.Identifier(name)))
        return [column.name for column in cursor.description or ()]

    def _accepts(self, conf: str) -> bool:
        return self._read_back(conf + "\n", "port") is not None

    def _value_of(self, name: str, value: str) -> str | None:
        """A session answers far sooner, where it may set the value at all."""
        try:
            return str(self._column("select set_config(%s, %s, true)", name, value)[0])
        except psycopg.DatabaseError:
            return self._read_back(f"{name} = '{value}'\n", name)

    def _listed_settings(self, *, custom: bool = False) -> dict[str, Json]:
        rows = self._column(
            """select json_strip_nulls(json_build_object(
                   'name', name, 'type', vartype, 'context', context, 'unit', unit,
                   'min', min_val, 'max', max_val, 'default', boot_val, 'values', enumvals,
                   'description', short_desc, 'category', category))
               from pg_settings where (strpos(name, '.') > 0) = %s""",
            custom,
        )
        for row in rows:
            for bound in {"min", "max"} & row.keys():
                row[bound] = _number(row["type"], row[bound])
        return {row["name"].lower(): row for row in rows if row["name"] not in DEBIAN_SETTINGS}

    def _hidden_setting(self, name: str) -> Json:
        """Work out a setting's shape from the errors that it gives."""
        shown = self._column("select current_setting(%s)", name)[0]
        error = self._error("select set_config(%s, '-99999', false)", name)
        context = "internal" if "cannot be changed" in error else "user"
        setting: Json = {"name": name, "type": "string", "context": context}
        if bounds := re.search(r"\((\S+) \.\. (\S+)\)", error):
            fraction = self._error("select set_config(%s, '-99999.5', false)", name)
            kind = "real" if "-99999.5" in fraction else "integer"
            setting.update(type=kind, min=_number(kind, bounds[1]), max=_number(kind, bounds[2]))
        elif shown in ("on", "off"):
            setting["type"] = "bool"
        return {**setting, "default": self._read_back("", name)}

    def _error(self, query: str | sql.Composed, *parameters: object) -> str:
        try:
            self._connection.execute(query, parameters or None)
        except psycopg.DatabaseError as error:
            if error.sqlstate is None:
                raise
            return str(error)
        return ""

    def _complete(self, name: str, setting: Json) -> None:
        flags = self._column("select pg_settings_get_flags(%s)", name)[0]
        if setting["type"] == "string" and self._is_cut(name):
            flags.append("IS_NAME")
        if setting["type"] == "string":
            flags += self._list_flags(name)
        reset = sql.SQL("alter system reset {}").format(sql.Identifier(name))
        if setting["context"] != "internal" and self._error(reset):
            flags.append("DISALLOW_IN_AUTO_FILE")
        if flags:
            setting["flags"] = flags
        if setting["type"] == "enum":
            setting["spellings"] = self._spellings(name, setting["values"])
        if name in OPTIONAL_MEMBERS:
            setting["needs"] = OPTIONAL_MEMBERS[name]
        for cause, names in DEFAULT_VARIES.items():
            if name in names.split():
                setting["varies"] = cause
                setting.pop("default", None)

    def _alter(self, name: str, *values: str) -> str:
        """The error of an ALTER SYSTEM, or "". The server never reloads, so it changes nothing."""
        listed = sql.SQL(", ").join(map(sql.Literal, values))
        return self._error(sql.SQL("alter system set {} = {}").format(sql.Identifier(name), listed))

    def _list_flags(self, name: str) -> list[str]:
        """How flatten_set_variable_args treats several values, and one that needs quotes."""
        said = self._alter(name, "A b", "c")
        if "takes only one argument" in said:
            return []
        said += self._column("select pg_read_file('postgresql.auto.conf')")[0]
        self._connection.execute("alter system reset all")
        return ["LIST_INPUT", "LIST_QUOTE"] if '"A b", c' in said else ["LIST_INPUT"]

    def _time_zones(self) -> str:
        names = self._column("select name from pg_timezone_names where name ~ '^[A-Z]'")
        return " ".join(sorted(names))

    def _is_cut(self, name: str) -> bool:
        return self._value_of(name, "a" * (NAME_BYTES + 7)) == "a" * NAME_BYTES

    def _spellings(self, name: str, listed: list[str]) -> dict[str, str]:
        """Each spelling that the setting takes, and the one that it then shows."""
        shown = [member.lower() for member in listed]
        hidden = [w for w in self._short_words if w not in shown and not self._alter(name, w)]
        self._connection.execute("alter system reset all")
        spellings = {member.lower(): member for member in listed}
        if hidden:  # a listed member can be another's synonym too, as wal_compression's `on` is
            for spelling in (*spellings, *hidden):
                spellings[spelling] = self._value_of(name, spelling) or spelling
        return spellings

    def _process_types(self) -> list[str]:
        """The words that log_min_messages takes before a colon."""
        query = "select set_config('log_min_messages', 'fatal, ' || %s || ':fatal', true)"
        if self._error(query, "backend"):
            return []
        return [word for word in self._words if word.isalpha() and not self._error(query, word)]

    def _encodings(self) -> Json:
        rows = self._connection.execute(
            """select w, pg_encoding_to_char(pg_char_to_encoding(w)) from unnest(%s::text[]) w
               where w ~ '^[a-z0-9]+$' and pg_char_to_encoding(w) >= 0""",
            [self._words],
        )
        return dict(sorted(rows))

    def _abbreviations(self, name: str) -> str:
        self._connection.execute("select set_config('timezone_abbreviations', %s, false)", [name])
        self._connection.execute("set timezone = 'GMT'")  # 18 adds the zone's own abbreviations
        return " ".join(sorted(self._column("select lower(abbrev) from pg_timezone_abbrevs")))


def _number(kind: str, text: str) -> float:
    if kind == "integer":
        return int(text)
    # Bounds print with six digits, which loses nothing but the largest double's.
    return sys.float_info.max if text == f"{sys.float_info.max:g}" else float(text)
