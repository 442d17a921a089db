"""A node's postgresql.conf: composing it, changing it, and making a change live by a reload."""

import functools
import os
import re
import signal
from collections.abc import Mapping
from dataclasses import fields
from datetime import datetime
from typing import Any

from pytest_walshadow import guc
from pytest_walshadow.errors import ServerError, SetupError
from pytest_walshadow.masking import mask_passwords
from pytest_walshadow.nodes.sessions import Session
from pytest_walshadow.runtime.cluster import Cluster
from pytest_walshadow.runtime.waits import wait_until
from pytest_walshadow.settings import Floor

MAIN, AUTO = "postgresql.conf", "postgresql.auto.conf"

_RESERVED = frozenset(
    {"listen_addresses", "port", "unix_socket_directories"}
    | {"config_file", "data_directory", "hba_file", "ident_file"}
)
# What says where one node finds and leaves its WAL. A copy of the node must not inherit it.
_OWN_WAL = re.compile(
    r"primary_\w+|recovery_target\w*|recovery_min_apply_delay|restore_command"
    r"|archive_(mode|command|library)"
)
_LEADING_NAME = re.compile(r"[ \t\r]*([^\s=#']*)")
# pg_file_settings' errors, but for those that spoil only their own line (ProcessConfigFileInternal)
_FATAL_ERRORS = """
    select concat_ws(': ', sourcefile || ':' || sourceline, name, error) from pg_file_settings
    where error !~ 'could not be applied|cannot be changed without restarting'
"""


def checked(settings: Mapping[str, Any] | None, version: int) -> dict[str, Any]:
    """A caller's settings, refused if they cannot be written or would move the node."""
    if settings is None:
        return {}
    if not isinstance(settings, Mapping) or not all(isinstance(key, str) for key in settings):
        raise SetupError(f'settings map names to values, like {{"work_mem": "8MB"}}: {settings!r}')
    names = {guc.canonical_name(name, version=version) for name in settings}
    if reserved := sorted(names & _RESERVED):
        raise SetupError(
            f"{', '.join(reserved)} cannot be set, because the plugin decides where a node listens "
            "and keeps its files; reach it by its url(), and pass tcp=True if you need a port"
        )
    plain = {
        name: str(value) if isinstance(value, datetime | os.PathLike) else value
        for name, value in settings.items()
    }
    guc.render({name: value for name, value in plain.items() if value is not None})
    return plain


def primary_defaults(cluster: Cluster) -> str:
    """WAL is kept so that a standby can be stopped for a while; in memory, less of it."""
    kept = "1GB" if cluster.is_on_disk else "256MB"
    defaults = {"fsync": "off", "wal_keep_size": kept, "max_wal_size": kept}
    if cluster.major < 17:  # or the flush that catch_up asks for would wait for wal_writer_delay
        defaults["wal_writer_flush_after"] = "0"
    return guc.render(defaults)


def changes_pg_control(settings: Mapping[str, object], version: int) -> bool:
    """Whether a standby that starts from before these settings might not get past them."""
    given = {guc.canonical_name(name, version=version): value for name, value in settings.items()}
    is_minimal = str(given.get("wal_level")).lower() == "minimal"
    return is_minimal or not given.keys().isdisjoint(field.name for field in fields(Floor))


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
    kept = "".join(line for name, line in _lines(text, version) if name not in last)
    added = {name: changes[name] for name in last.values() if changes[name] is not None}
    return kept + guc.render(added)


def inheritable(text: str, version: int) -> str:
    """The conf without what belongs to one node alone."""
    return "".join(
        line
        for name, line in _lines(text, version)
        if name not in _RESERVED and not _OWN_WAL.fullmatch(name)
    )


def names(text: str, version: int) -> set[str]:
    return {name for name, _ in _lines(text, version)}


def values(text: str, version: int) -> dict[str, str]:
    """The text that wins for each name."""
    return _Conf(text, version).values


def _lines(text: str, version: int) -> list[tuple[str, str]]:
    """Each line with the name that it sets, or "". An entry cannot span lines (guc-file.l)."""
    lines = text.removesuffix("\n").split("\n") if text else []
    leading = (match[1] if (match := _LEADING_NAME.match(line)) else "" for line in lines)
    return [
        (guc.canonical_name(name, version=version), line + "\n")
        for name, line in zip(leading, lines, strict=True)
    ]


def read(cluster: Cluster) -> str:
    """postgresql.conf, then what ALTER SYSTEM wrote, as the server reads them."""
    parts = [cluster.read(MAIN), re.sub(r"(?m)^#.*\n", "", cluster.read(AUTO))]
    return "".join(part.removesuffix("\n") + "\n" for part in parts if part)


def primary_conninfo(cluster: Cluster) -> str:
    """What the node's own two files say. This is asked often, so only those lines are parsed."""
    files = (cluster.runtime.peek(cluster.data_dir / name) or b"" for name in (MAIN, AUTO))
    lines = re.findall(rb"(?im)^[ \t]*primary_conninfo\b.*", b"\n".join(files))
    return _value_of(lines[-1], cluster.major) if lines else ""


@functools.lru_cache(maxsize=64)
def _value_of(line: bytes, version: int) -> str:
    return "".join(values(line.decode(errors="surrogateescape"), version).values())


def encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


class _Conf:
    def __init__(self, text: str, version: int) -> None:
        self._result = guc.evaluate(text, version=version)
        self.values = {
            guc.canonical_name(entry.name, version=version): entry.value
            for entry in self._result.entries
        }

    def effect(self, name: str) -> str | None:
        """What a value comes to, so that 1GB equals 1024MB; its text where only a host can say."""
        setting = self._result.setting(name)
        return self.values.get(name) if setting is None else setting

    def differences(self, other: "_Conf") -> list[str]:
        return sorted({name for name, _ in self.values.items() ^ other.values.items()})


def needs_restart(old_conf: str, new_conf: str, *, version: int) -> set[str]:
    """The settings that the server would mark pending_restart on reloading `new_conf`."""
    old, new = _Conf(old_conf, version), _Conf(new_conf, version)
    return {
        name
        for name in old.differences(new)
        if (setting := guc.catalog(version).find(name))
        and setting.context == "postmaster"
        # The server flags a removed line even if it held the default.
        and (name not in new.values or old.effect(name) != new.effect(name))
    }


def try_reload(cluster: Cluster, old_conf: str) -> bool:
    """Reload the conf now on disk. False means that only a restart can make it live."""
    new_conf = read(cluster)
    if needs_restart(old_conf, new_conf, version=cluster.major):
        return False
    differing = _Conf(old_conf, cluster.major).differences(_Conf(new_conf, cluster.major))
    logged = cluster.log_size()
    reload(cluster)
    if "not reloaded" in cluster.log(logged):  # as when SSL files are missing
        return False
    with Session(cluster, control=True) as session:
        live = session.rows(
            "select name, reset_val, pending_restart, source = 'client' or context = 'postmaster'"
            " from pg_settings where lower(name) = any(%s)",
            [differing],
        )
    # A reload judges each line against the running values, and so may skip one that a start takes.
    return not any(
        is_pending or not ("." in name or is_hidden or value == _value_at_start(cluster, name))
        for name, value, is_pending, is_hidden in live
    )


def reload(cluster: Cluster) -> None:
    """Signal the postmaster, and wait until new sessions have the new values."""

    def load_time() -> object:
        with Session(cluster, control=True) as session:
            return session.value("select extract(epoch from pg_conf_load_time())")

    before = load_time()
    with Session(cluster, control=True) as session:
        errors = [error for (error,) in session.rows(_FATAL_ERRORS)]
    cluster.signal(signal.SIGHUP)
    if errors:
        raise ServerError("\n".join([f"{cluster.title} refuses its conf:", *errors]))
    wait_until(
        lambda: load_time() != before,
        timeout=cluster.timeout,
        what=f"{cluster.title} to reload its conf",
        diagnose=cluster.diagnosis,
    )


def _value_at_start(cluster: Cluster, name: str) -> str:
    args = ["-C", name, "-D", str(cluster.data_dir)]
    answer = cluster.runtime.run("postgres", args, timeout=cluster.timeout)
    if answer.status:
        raise ServerError(f"{cluster.title} refuses the new conf:\n{mask_passwords(answer.output)}")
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
