"""Copies of a data directory: base backups, WAL archives, and pg_rewind."""

import contextlib
import shlex
import threading
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import final

import psycopg

from pytest_walshadow.errors import ServerError, SetupError
from pytest_walshadow.nodes import conf, wal
from pytest_walshadow.nodes.sessions import Session, node_conninfo
from pytest_walshadow.runtime.base import run_checked
from pytest_walshadow.runtime.cluster import Cluster
from pytest_walshadow.runtime.factory import ClusterFactory
from pytest_walshadow.runtime.template import Snapshot
from pytest_walshadow.runtime.waits import wait_until

SIGNAL_FILES = STANDBY_SIGNAL, RECOVERY_SIGNAL = "standby.signal", "recovery.signal"

# A reader must never see half a file, even if several threads copy at once.
_COPY_EACH = """
to=$1 partial=$1/partial.$$; shift
for path; do cp "$path" "$partial" && mv "$partial" "$to/${path##*/}" || exit; done
"""
_HAS_RECOVERED = """
    select case when pg_is_in_recovery() then pg_get_wal_replay_pause_state() = 'paused'
           else true end
"""
_LEAVE_ONE_SEGMENT = {"wal_keep_size": "0", "wal_recycle": "off", "wal_init_zero": "off"}
_KEEP_EVERY_SEGMENT = {"wal_keep_size": "1TB"}


@final
class Backup:
    """A copy of a node's data directory. `Node.backup` makes one.

    It outlives its node, and is good until the pytest session ends. Pass it as `backup=` to
    `node_factory`, `shadow_factory` or the `shadow` marker.
    """

    def __init__(self, factory: ClusterFactory, original: Cluster, conf_text: str) -> None:
        """A running `original` is copied by pg_basebackup, and a stopped one file by file."""

        def fill(path: PurePosixPath) -> None:
            if original.find_running():
                _run_pg_basebackup(original, path)
            else:
                runtime.copy_tree(original.data_dir, path)
            for name in (*SIGNAL_FILES, "postmaster.pid"):
                runtime.remove(path / name)

        if outside := outside_tablespaces(original):
            raise SetupError(
                f"{original.title} has a tablespace in {outside[0]}, which the nodes from a backup "
                "would all share; set allow_in_place_tablespaces and use LOCATION ''"
            )
        runtime = factory.runtime
        self.version = original.major
        """The PostgreSQL major."""
        self.conf = conf_text
        """The settings that a node made from it inherits, as the text of a conf."""
        self.password = original.password
        self._factory = factory
        self._title = original.title
        self._is_on_disk = original.is_on_disk
        self._as_taken = factory.snapshot(fill, disk=self._is_on_disk)
        self._recovered: Snapshot | None = None
        self._lock = threading.Lock()

    def __repr__(self) -> str:
        return f"<Backup of {self._title}>"

    @property
    def path(self) -> PurePosixPath:
        """Its directory (inside the container, if there is one), for programs that only read."""
        return self._as_taken.path

    def snapshot(self, factory: ClusterFactory, *, is_recovered: bool) -> Snapshot:
        """For the plugin: the files as they were taken, or after recovery, which is done once."""
        if factory.major != self.version:
            raise SetupError(
                f"a backup of PostgreSQL {self.version} cannot start on {factory.major}; take it "
                "in a session fixture that uses node_factory, which runs once for each major"
            )
        if not is_recovered:
            return self._as_taken
        with self._lock:
            self._recovered = self._recovered or self._recover()
            return self._recovered

    def _recover(self) -> Snapshot:
        """End with a clean shutdown at the start of a segment: the quickest to start and stream."""
        factory, disk = self._factory, self._is_on_disk
        with factory.cluster("backup", snapshot=self._as_taken, disk=disk) as cluster:
            files = {conf.MAIN: conf.encoded(self.conf), conf.AUTO: b""}
            factory.runtime.write(cluster.data_dir, files)
            _run_single_user(cluster, _LEAVE_ONE_SEGMENT, "select pg_catalog.pg_switch_wal()\n")
            return factory.snapshot(
                lambda path: factory.runtime.copy_tree(cluster.data_dir, path), disk=disk
            )


def outside_tablespaces(cluster: Cluster) -> list[str]:
    """The locations of the tablespaces that are not in place."""
    directory = cluster.data_dir / "pg_tblspc"
    if not cluster.runtime.list_dir(directory):
        return []
    args = ["-c", 'for link in "$0"/*; do readlink "$link" || :; done', str(directory)]
    return run_checked(cluster.runtime, "sh", args, timeout=cluster.timeout).splitlines()


def copy_for_standby(upstream: Cluster, standby: Cluster) -> None:
    """Fill the standby's data directory, and give it tablespaces of its own."""
    options = ["--no-manifest"]
    for number, location in enumerate(outside_tablespaces(upstream)):
        ends = (location, f"{standby.directory}/tablespace{number}")
        options.append("--tablespace-mapping=" + "=".join(end.replace("=", r"\=") for end in ends))
    _run_pg_basebackup(upstream, standby.data_dir, options)
    standby.runtime.remove(standby.data_dir / RECOVERY_SIGNAL)


def _run_pg_basebackup(
    original: Cluster, target: PurePosixPath, options: Sequence[str] = ()
) -> None:
    args = ["--pgdata", str(target), "--dbname", node_conninfo(original.endpoint)]
    args += ["--checkpoint=fast", "--wal-method=fetch", "--no-sync", *options]
    run_checked(original.runtime, "pg_basebackup", args, timeout=original.timeout)


def _run_single_user(cluster: Cluster, settings: dict[str, str], statements: str = "") -> None:
    """Recover from a crash or a backup, run the statements, and shut down cleanly."""
    args = ["--single", "-F", "-D", str(cluster.data_dir)]
    args += [*(f"--{name}={value}" for name, value in settings.items()), "template1"]
    done = cluster.runtime.run(
        "postgres", args, timeout=cluster.timeout, cwd=cluster.data_dir, input=statements.encode()
    )
    if done.status:
        raise ServerError(f"{cluster.title} failed to recover:\n{done.output}")


def recover(cluster: Cluster) -> None:
    """Start, and wait until recovery from an archive has ended, paused or shut down at a target."""

    def has_finished() -> bool:
        if not cluster.find_running():
            raise ServerError(f"{cluster.title} ended during recovery\n{cluster.diagnosis()}")
        with (
            contextlib.suppress(psycopg.OperationalError),
            Session(cluster, control=True) as session,
        ):
            return bool(session.value(_HAS_RECOVERED))
        return False

    logged = cluster.log_size()
    try:
        cluster.start()
        what = f"{cluster.title} to finish its recovery"
        wait_until(has_finished, timeout=cluster.timeout, what=what, diagnose=cluster.diagnosis)
    except ServerError:
        if "shutdown at recovery target" not in cluster.log(logged):
            raise


def rewind(cluster: Cluster, upstream: Cluster) -> None:
    """Run pg_rewind on a stopped cluster, which keeps its own configuration files."""
    runtime = cluster.runtime
    if not wal.control_file(cluster).is_shut_down:
        # pg_rewind would do this itself, and might lose WAL that it then needs.
        runtime.remove(cluster.data_dir / STANDBY_SIGNAL)
        _run_single_user(cluster, _KEEP_EVERY_SEGMENT)
    names = (conf.MAIN, conf.AUTO, "pg_hba.conf", "pg_ident.conf")
    own_files = {name: conf.encoded(cluster.read(name)) for name in names}
    args = ["--target-pgdata", str(cluster.data_dir), "--no-sync"]
    args += ["--source-server", node_conninfo(upstream.endpoint)]
    try:
        run_checked(runtime, "pg_rewind", args, timeout=cluster.timeout)
    finally:
        runtime.write(cluster.data_dir, own_files)


def copy_wal(cluster: Cluster, paths: Sequence[PurePosixPath], directory: PurePosixPath) -> None:
    """Copy files into a directory from which a restore_command may be reading."""
    args = ["-c", _COPY_EACH, "sh", str(directory), *map(str, paths)]
    run_checked(cluster.runtime, "sh", args, timeout=cluster.timeout)


def archive_dir(cluster: Cluster) -> PurePosixPath:
    return cluster.directory / "archive"


def archive_settings(cluster: Cluster) -> dict[str, str]:
    """Each node has an archive of its own, so that no two overwrite each other's timeline."""
    cluster.runtime.make_dir(archive_dir(cluster))
    partial, directory = _word(cluster.directory / "archiving"), _word(archive_dir(cluster))
    return {
        "archive_mode": "on",
        "archive_command": f"cp %p {partial} && mv {partial} {directory}/%f",
    }


def restore_settings(
    cluster: Cluster, source: Cluster, archives: Sequence[PurePosixPath], *, is_primary: bool
) -> dict[str, str]:
    """Give `cluster` a copy of all the WAL that `source` has so far, archived or not."""
    runtime = cluster.runtime
    if wal.control_file(cluster).system_identifier != wal.control_file(source).system_identifier:
        raise SetupError(
            f"the backup was not taken from {source.title}, nor from a copy of it, so that node's "
            "WAL cannot be replayed on it: their system identifiers differ"
        )
    if is_primary and source.find_running():
        unarchived = wal.finish_segment(source)
        status = source.data_dir / "pg_wal" / "archive_status"
        wait_until(
            lambda: not {f"{name}.ready" for name in unarchived} & {*runtime.list_dir(status)},
            timeout=source.timeout,
            what=f"{source.title} to archive its WAL",
            diagnose=source.diagnosis,
        )
    else:
        unarchived = wal.wal_files(source)
    found = {name: source.data_dir / "pg_wal" / name for name in unarchived}
    for archive in archives:
        found |= {name: archive / name for name in runtime.list_dir(archive)}
    directory = restore_dir(cluster)
    runtime.make_dir(directory)
    copy_wal(cluster, [found[name] for name in found if wal.WAL_FILE.fullmatch(name)], directory)
    return {"restore_command": f"cp {_word(directory)}/%f %p"}


def restore_dir(cluster: Cluster) -> PurePosixPath:
    return cluster.directory / "restore"


def _word(path: PurePosixPath) -> str:
    """The server expands % first, and then hands the command to a shell."""
    return shlex.quote(str(path)).replace("%", "%%")
