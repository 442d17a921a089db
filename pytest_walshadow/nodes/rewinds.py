"""Telling whether a node has diverged from another, and pg_rewind."""

from collections.abc import Sequence

from pytest_walshadow.errors import ServerError, SetupError
from pytest_walshadow.nodes import backups, control, replay, wal
from pytest_walshadow.nodes.history import History
from pytest_walshadow.nodes.sessions import Session, node_conninfo
from pytest_walshadow.runtime.cluster import STANDBY_SIGNAL, Cluster

_MOVE_EACH = 'from=$1 to=$2; shift 2; for name; do rm -rf "$to/$name"; mv "$from/$name" "$to"; done'
# A standby that replays its own pg_wal, at any limits, drops none of it, and logs when it is done.
_IN_ISOLATION = {
    **dict.fromkeys(["primary_conninfo", "restore_command"], ""),
    **dict.fromkeys(["hot_standby", "logging_collector"], "off"),
    "recovery_min_apply_delay": "0",
    "wal_keep_size": "1TB",
    "wal_retrieve_retry_interval": "5s",
    "log_destination": "stderr",
    "log_min_messages": "warning",
}


def plan(
    cluster: Cluster, above: Sequence[Cluster], may_rewind: bool
) -> tuple[History, Cluster | None]:
    """The history of a cluster that is to follow these, and the one to rewind it to, if any."""
    ours, upstream = History.of(cluster), above[0]
    source, needed = None, ours.end
    for other in above:
        if not other.pid or (theirs := wal.history(other)).includes(ours):
            break
        if not (other.is_standby and ours.includes(theirs)):  # or a node further up can tell
            source, needed = other, ours.fork(theirs)
            if (obstacle := replay.rewind_obstacle(cluster, ours, theirs)) or not may_rewind:
                error = SetupError if obstacle else ServerError
                raise error(replay.divergence(cluster, ours, theirs))
            break
    if cluster.pid and not (may_rewind or cluster.is_standby):
        raise ServerError(
            f"{cluster.title} has diverged from {upstream.title}, as it still runs as a primary; "
            "pass rewind=True to discard what only it has"
        )
    backups.refuse_tablespaces(upstream, cluster.title, backups.outside_tablespaces(cluster))
    replay.refuse_if_wal_is_gone(cluster, needed, upstream)
    return ours, source


def rewind(history: History, source: Cluster) -> None:
    """Rewind a stopped cluster that has standby.signal. It keeps its own files."""
    cluster, fork = history.cluster, history.fork(theirs := wal.history(source))
    if source.is_standby:
        replay.Replay([source], fork + 1).wait(source.timeout)
    # pg_rewind copies from the files, which may lack changes from before the fork. On a standby,
    # only a checkpoint that has nothing to do brings pg_control up to date.
    with Session(source, control=True) as session:
        session.rows("checkpoint; checkpoint" if source.is_standby else "checkpoint")
    # pg_rewind needs a clean stop, and sees only the WAL that pg_control has heard of. A stop
    # records the last replayed position only if it has no restartpoint to make, as a second has.
    if control.read(cluster).state != "shut down":
        _replay_own_wal(history)
    if control.read(cluster).end <= fork:
        _replay_own_wal(history)
    names = backups.own_files(cluster)
    places = [str(cluster.data_dir), str(cluster.directory / "own")]
    cluster.runtime.make_dir(cluster.directory / "own")
    cluster.run("sh", ["-ec", _MOVE_EACH, "sh", *places, *names])
    try:
        args = ["--target-pgdata", str(cluster.data_dir), "--no-sync"]
        cluster.run("pg_rewind", [*args, "--source-server", node_conninfo(source.endpoint)])
        backups.strip_copy(cluster, cluster.data_dir, theirs.timeline)
    finally:
        cluster.run("sh", ["-ec", _MOVE_EACH, "sh", *reversed(places), *names])
        cluster.runtime.write(cluster.data_dir, {STANDBY_SIGNAL: b""})


def _replay_own_wal(history: History) -> None:
    cluster = history.cluster

    def has_replayed() -> bool:
        if not cluster.pid:
            raise ServerError(f"{cluster.title} failed to recover\n{cluster.diagnosis()}")
        return "waiting for WAL to become available" in cluster.log_since_start()

    cluster.spawn({**_IN_ISOLATION, "recovery_target_timeline": str(history.timeline)})
    try:
        cluster.wait_until(has_replayed, "replay its own WAL")
    finally:
        cluster.stop()
