"""Copies of a data directory: base backups and WAL archives."""

import contextlib
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import PurePosixPath
from typing import final

import psycopg

from pytest_walshadow.errors import ServerError, SetupError
from pytest_walshadow.nodes import control, passwords
from pytest_walshadow.nodes.history import NEVER, History
from pytest_walshadow.nodes.sessions import Session, node_conninfo
from pytest_walshadow.runtime.cluster import RECOVERY_SIGNAL, SIGNAL_FILES, Cluster
from pytest_walshadow.runtime.factory import ClusterFactory

_SERVERS_OWN = re.compile(
    r"base|global|pg_(?!log$)\w+|PG_VERSION|current_logfiles|postmaster\..*|.*\.signal"
    r"|(backup_label|backup_manifest|tablespace_map)(\.old)?"
)
# A reader must never see half a file, even if several threads copy at once.
_COPY_EACH = """
to=$1 copy=$1/copy.$$; shift
for path; do name=${path##*/}; cp "$path" "$copy" && mv "$copy" "$to/${name%.partial}" || exit; done
"""


@final
class Backup:
    """A copy of a node's data directory. `Node.backup` makes one.

    It outlives its node, and is good until the pytest session ends. Pass it as `backup=` to
    `node_factory`, `shadow_factory` or the `shadow` marker.
    """

    def __init__(self, factory: ClusterFactory, original: Cluster, conf_text: str) -> None:
        """A running `original` is copied by pg_basebackup, and a stopped one file by file."""

        def fill(path: PurePosixPath) -> None:
            if original.pid:
                _run_pg_basebackup(original, path)
            else:
                original.runtime.copy_tree(original.data_dir, path)
            strip_copy(original, path, History.of(original, NEVER).timeline)

        refuse_tablespaces(original, "a node from its backup")
        self.version = original.major
        """The PostgreSQL major."""
        self.conf = conf_text
        """The settings that a node made from it inherits, as the text of a conf."""
        self._password = original.password
        self._original, self._forebears = original, original.forebears
        self._has_left_its_timeline = (
            not original.pid
            and control.read(original).timeline < History.of(original, NEVER).timeline
        )
        self._snapshot = factory.snapshot(fill, disk=original.is_on_disk)

    def __repr__(self) -> str:
        return f"<Backup of {self._original.title}>"

    @property
    def path(self) -> PurePosixPath:
        """Its directory (inside the container, if there is one), for programs that only read."""
        return self._snapshot.path


@contextlib.contextmanager
def copy_of(
    backup: Backup, factory: ClusterFactory, role: str, *, tcp: bool, disk: bool
) -> Iterator[Cluster]:
    if factory.major != backup.version:
        raise SetupError(
            f"a backup of PostgreSQL {backup.version} cannot start on {factory.major}; take it "
            "in a session fixture that uses node_factory, which runs once for each major"
        )
    with factory.cluster(role, snapshot=backup._snapshot, tcp=tcp, disk=disk) as cluster:
        cluster.use_password(backup._password)
        cluster.forebears = [cluster, *backup._forebears]
        yield cluster


def needs_archive_recovery(backup: Backup) -> bool:
    """Crash recovery stays on the timeline of pg_control, which a crashed standby may have left."""
    return backup._has_left_its_timeline


def strip_copy(cluster: Cluster, data_dir: PurePosixPath, timeline: int) -> None:
    """Remove from a copy of a data directory what was true only of the original."""
    for name in {*SIGNAL_FILES, "postmaster.pid", "log"} & {*cluster.runtime.list_dir(data_dir)}:
        cluster.runtime.remove(data_dir / name)
    drop_later_timelines(cluster, data_dir, timeline)


def drop_later_timelines(cluster: Cluster, data_dir: PurePosixPath, timeline: int) -> None:
    """Recovery aims at the latest timeline that pg_wal has heard of, whoever's that was."""
    for name in cluster.runtime.list_dir(data_dir / "pg_wal"):
        if re.match("[0-9A-F]{8}", name) and int(name[:8], 16) > timeline:
            cluster.runtime.remove(data_dir / "pg_wal" / name)


def supply_forks(ours: History, theirs: History) -> None:
    """Give a standby that is several timelines behind the segments that it cannot be sent."""
    if names := {*theirs.missing_forks(ours.timeline).values()}:
        names |= {f"{n:08X}.history" for n, _ in theirs.timelines if n > ours.timeline}
        present = theirs.cluster.runtime.list_dir(theirs.directory)
        paths = [theirs.directory / name for name in present if name in names]
        copy_wal(ours.cluster, paths, ours.directory)


def own_files(cluster: Cluster) -> list[str]:
    """What the data directory holds besides the database: confs, certificates, logs."""
    names = cluster.runtime.list_dir(cluster.data_dir)
    return [name for name in names if not _SERVERS_OWN.fullmatch(name)]


def outside_tablespaces(cluster: Cluster) -> dict[str, str]:
    """The location of each tablespace that is not in place, by its OID."""
    directory = cluster.data_dir / "pg_tblspc"
    script = 'readlink "$0" || :'
    return {
        oid: location
        for oid in cluster.runtime.list_dir(directory)
        if (location := cluster.run("sh", ["-c", script, str(directory / oid)]).rstrip("\n"))
    }


def refuse_tablespaces(cluster: Cluster, copy: str, own: Mapping[str, str] = {}) -> None:
    """Refuse any tablespace for which `copy` has no directory of its `own`.

    The nodes share a file system, so both would write the same files.
    """
    for oid, location in outside_tablespaces(cluster).items():
        if own.get(oid, location) == location:
            raise SetupError(
                f"{cluster.title} has a tablespace in {location}, which {copy} would share with "
                "it; set allow_in_place_tablespaces and use LOCATION ''. Only standby() copies a "
                "tablespace, if it exists by then"
            )


@contextlib.contextmanager
def copy_for_standby(factory: ClusterFactory, upstream: Cluster, role: str) -> Iterator[Cluster]:
    """A base backup, with tablespaces of its own."""
    tcp, disk = upstream.endpoint.is_tcp, upstream.is_on_disk
    with factory.empty_cluster(role, tcp=tcp, disk=disk) as standby:
        options = ["--no-manifest"]
        for oid, location in outside_tablespaces(upstream).items():
            ends = (location, f"{standby.directory}/tablespace{oid}")
            options += ["-T", "=".join(end.replace("=", r"\=") for end in ends)]
        _run_pg_basebackup(upstream, standby.data_dir, options)
        strip_copy(standby, standby.data_dir, History.of(upstream, NEVER).timeline)
        standby.use_password(upstream.password)
        yield standby


def _run_pg_basebackup(
    original: Cluster, target: PurePosixPath, options: Sequence[str] = ()
) -> None:
    # Fetching is quicker, but takes whole segments, and so what lies past a recovery target.
    is_at_target = original.runtime.peek(original.data_dir / RECOVERY_SIGNAL) is not None
    args = ["--pgdata", str(target), "--dbname", node_conninfo(original.endpoint), *options]
    method = "stream" if is_at_target else "fetch"
    original.run("pg_basebackup", [*args, "--checkpoint=fast", "--no-sync", "-X", method])


def recover(cluster: Cluster) -> None:
    """Start, and wait until recovery from an archive has ended, paused or shut down at a target."""

    def has_finished() -> bool:
        if not cluster.pid:
            raise ServerError(f"{cluster.title} ended during recovery\n{cluster.diagnosis()}")
        # Recovery may also end between two questions.
        with contextlib.suppress(psycopg.Error), Session(cluster, control=True) as session:
            if not session.value("select pg_is_in_recovery()"):
                return True
            if session.value("select pg_get_wal_replay_pause_state()") == "paused":
                control.refuse_if_below_floor(cluster, session)
                passwords.look_up(cluster, session)
                return True
        return False

    logged = cluster.log_size()
    try:
        cluster.start()
        cluster.wait_until(has_finished, "finish its recovery")
    except ServerError:
        if "shutdown at recovery target" not in cluster.log(logged):
            raise


def copy_wal(cluster: Cluster, paths: Iterable[PurePosixPath], directory: PurePosixPath) -> None:
    """Copy files into a directory from which a restore_command may be reading."""
    cluster.run("sh", ["-c", _COPY_EACH, "sh", str(directory), *map(str, paths)])


def archive_dir(cluster: Cluster) -> PurePosixPath:
    return cluster.directory / "archive"


def archive_settings(cluster: Cluster) -> dict[str, str]:
    """Each node has an archive of its own, so that no two overwrite each other's timeline."""
    cluster.runtime.make_dir(archive_dir(cluster))
    partial = command_word(cluster.directory / "archiving")
    directory = command_word(archive_dir(cluster))
    return {
        "archive_mode": "on",
        "archive_command": f"cp %p {partial} && mv {partial} {directory}/%f",
    }


def command_word(path: PurePosixPath) -> str:
    """The server expands % first, and then hands the command to a shell."""
    return shlex.quote(str(path)).replace("%", "%%")
