"""A node's postgresql.conf: composing it, changing it, and making a change live by a reload."""

import os
import re
import signal
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from datetime import datetime
from typing import Any

import psycopg

from pytest_walshadow import guc
from pytest_walshadow.errors import ServerError, SetupError
from pytest_walshadow.guc.lexer import match_statement, read_value
from pytest_walshadow.masking import mask_passwords
from pytest_walshadow.nodes.sessions import Session
from pytest_walshadow.runtime.cluster import Cluster
from pytest_walshadow.settings import Floor

MAIN, AUTO = "postgresql.conf", "postgresql.auto.conf"
KEPT_WAL = "1280MB"  # a gigabyte of writes, and what comes with them

_RESERVED = frozenset(
    {"listen_addresses", "port", "unix_socket_directories"}
    | {"config_file", "data_directory", "hba_file", "ident_file"}
)
# What says where one node finds and leaves its WAL. A copy of the node must not inherit it.
_OWN_WAL = re.compile(
    r"primary_\w+|recovery_target\w*|recovery_min_apply_delay|restore_command"
    r"|archive_(mode|command|library)"
)
# What voids a reload of each file. A conf's other errors spoil only their own line.
_FATAL_ERRORS = """
    select concat_ws(': ', sourcefile || ':' || sourceline, name, error) from pg_file_settings
    where error !~ 'could not be applied|cannot be changed without restarting'
    union all select format('%s:%s: %s', file_name, line_number, error) from pg_hba_file_rules
    where type is null
    union all select format('%s:%s: %s', file_name, line_number, error) from pg_ident_file_mappings
    where map_name is null
"""
_AFTER_RELOAD = """
    select name, reset_val, source = 'client' or context = 'postmaster', pending_restart
        or context = 'postmaster' and exists (
            select from pg_file_settings as f where f.name ilike s.name and error is not null)
    from pg_settings as s where lower(name) = any(%s)
"""


def checked(
    settings: Mapping[str, Any] | None, version: int, *, url: str = "url()", tcp: str = "tcp=True"
) -> dict[str, Any]:
    """A caller's settings, refused if they cannot be written or would move the node.

    `url` and `tcp` are the caller's words for the remedy.
    """
    if settings is None:
        return {}
    if not isinstance(settings, Mapping) or not all(isinstance(key, str) for key in settings):
        raise SetupError(f'settings map names to values, like {{"work_mem": "8MB"}}: {settings!r}')
    names = {guc.canonical_name(name, version=version) for name in settings}
    if reserved := sorted(names & _RESERVED):
        raise SetupError(
            f"{', '.join(reserved)} cannot be set, because the plugin decides where a node listens "
            f"and keeps its files; reach it by its {url}, and pass {tcp} if you need a port"
        )
    plain = {
        name: str(value) if isinstance(value, datetime | os.PathLike) else value
        for name, value in settings.items()
    }
    guc.render({name: value for name, value in plain.items() if value is not None})
    return plain


def primary_defaults(cluster: Cluster) -> dict[str, str]:
    defaults = {"fsync": "off", "wal_keep_size": KEPT_WAL}
    if not cluster.is_on_disk:  # or as much again would wait in memory to be reused
        defaults["max_wal_size"] = "256MB"
    if cluster.major < 17:  # or the flush that catch_up asks for would wait for wal_writer_delay
        defaults["wal_writer_flush_after"] = "0"
    return defaults


def changes_pg_control(settings: Mapping[str, object], version: int) -> bool:
    """Whether a standby that starts from before these settings might not get past them."""
    given = {guc.canonical_name(name, version=version): value for name, value in settings.items()}
    is_minimal = str(given.get("wal_level")).lower() == "minimal"
    return is_minimal or not given.keys().isdisjoint(asdict(Floor()))


def shortfall(cluster: Cluster, floor: Floor) -> dict[str, int]:
    """The values of the floor that are above those of the node's conf."""
    own, catalog = values(read(cluster), cluster.major), guc.catalog(cluster.major).settings
    return {
        name: least
        for name, least in asdict(floor).items()
        if own.get(name, str(catalog[name].default)) != str(least)
        and int(_value_at_start(cluster, name)) < least
    }


def address(cluster: Cluster) -> dict[str, object]:
    endpoint = cluster.endpoint
    quoted = str(endpoint.socket_dir).replace('"', '""')
    return {
        "listen_addresses": endpoint.server_options.get("listen_addresses", ""),
        "unix_socket_directories": f'"{quoted}"',
        "port": endpoint.port,
    }


def changed(text: str, changes: Mapping[str, Any], version: int) -> str:
    """The conf with each of `changes` in place of the lines that set it. None only removes."""
    last = {guc.canonical_name(name, version=version): name for name in changes}
    kept = "".join(line for name, _, line in _lines(text, version) if name not in last)
    added = {name: changes[name] for name in last.values() if changes[name] is not None}
    return kept + guc.render(added)


def inheritable(text: str, version: int) -> str:
    """The conf without what belongs to one node alone."""
    own = (name for name in values(text, version) if name in _RESERVED or _OWN_WAL.fullmatch(name))
    return changed(text, dict.fromkeys(own), version)


def values(text: str, version: int) -> dict[str, str]:
    """The text that wins for each name."""
    return {name: value for name, value, _ in _lines(text, version) if name}


def _lines(text: str, version: int) -> Iterator[tuple[str, str, str]]:
    """Each line after the name and the value that it sets, if any."""
    for line in text.removesuffix("\n").split("\n") if text else []:
        name = value = ""
        if match := match_statement(raw := encoded(line)):
            name = guc.canonical_name(match["name"].decode(errors="replace"), version=version)
            value = read_value(raw[slice(*match.span("value"))]).decode(errors="surrogateescape")
        yield name, value, line + "\n"


def read(cluster: Cluster) -> str:
    """postgresql.conf, then what ALTER SYSTEM wrote, as the server reads them."""
    parts = [cluster.read(MAIN), re.sub(r"(?m)^#.*\n", "", cluster.read(AUTO))]
    return "".join(part.removesuffix("\n") + "\n" for part in parts if part)


def write(cluster: Cluster, files: Mapping[str, str]) -> None:
    cluster.runtime.write(cluster.data_dir, {name: encoded(text) for name, text in files.items()})


def primary_conninfo(cluster: Cluster) -> str:
    """What the node's own two files say. This is asked often, so only those lines are parsed."""
    files = (cluster.runtime.peek(cluster.data_dir / name) or b"" for name in (MAIN, AUTO))
    lines = re.findall(rb"(?im)^[ \t]*primary_conninfo\b.*", b"\n".join(files))
    return "".join(values(b"".join(lines[-1:]).decode(errors="replace"), cluster.major).values())


def encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def try_reload(cluster: Cluster, old_conf: str) -> bool:
    """Reload the conf now on disk. False means that only a restart can make it live."""
    old, new = (values(text, cluster.major).items() for text in (old_conf, read(cluster)))
    if not reload(cluster):
        return False
    with Session(cluster, control=True) as session:
        live = session.rows(_AFTER_RELOAD, [[name for name, _ in old ^ new]])
    # A reload judges each line against the running values, and so may skip one that a start takes.
    return not any(is_pending for *_, is_pending in live) and all(
        "." in name or is_hidden or value == _value_at_start(cluster, name)
        for name, value, is_hidden, _ in live
    )


def reload(cluster: Cluster) -> bool:
    """Signal the postmaster, and wait until new sessions have the new values.

    False if it has set a file aside, as when SSL files are missing.
    """

    def load_time() -> object:
        with Session(cluster, control=True) as session:
            return session.value("select extract(epoch from pg_conf_load_time())")

    before, logged = load_time(), cluster.log_size()
    with Session(cluster, control=True) as session:
        try:
            errors = [error for (error,) in session.rows(_FATAL_ERRORS)]
        except psycopg.DatabaseError as error:  # a file cannot be opened
            errors = [str(error)]
    cluster.signal(signal.SIGHUP)
    if errors:
        raise ServerError("\n".join([f"{cluster.title} refuses its conf:", *errors]))
    cluster.wait_until(lambda: load_time() != before, "reload its conf")
    return "not reloaded" not in cluster.log(logged)


def _value_at_start(cluster: Cluster, name: str) -> str:
    args = ["-C", name, "-D", str(cluster.data_dir)]
    answer = cluster.runtime.run("postgres", args, timeout=cluster.timeout)
    if answer.status:
        raise ServerError(f"{cluster.title} refuses the conf:\n{mask_passwords(answer.output)}")
    return answer.stdout.decode(errors="replace").removesuffix("\n")


def confirm_accepted(cluster: Cluster) -> None:
    """Sessions must still open, and no loaded module may have set its own value aside."""
    with Session(cluster, control=True) as session:
        refused = session.rows(
            "select name from pg_file_settings where error is not null and name like '%.%'"
        )
    if refused:
        names = ", ".join(name for (name,) in refused)
        raise ServerError(f"{cluster.title} refuses the value of {names}\n{cluster.diagnosis()}")
