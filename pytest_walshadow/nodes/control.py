"""What pg_control says."""

import re
from dataclasses import asdict
from typing import NamedTuple

from pytest_walshadow.errors import ServerError
from pytest_walshadow.nodes.sessions import Session
from pytest_walshadow.runtime.cluster import Cluster
from pytest_walshadow.settings import Floor

_FLOOR_LABELS = {
    "max_connections": "max_connections setting",
    "max_worker_processes": "max_worker_processes setting",
    "max_wal_senders": "max_wal_senders setting",
    "max_prepared_transactions": "max_prepared_xacts setting",
    "max_locks_per_transaction": "max_locks_per_xact setting",
}


class ControlFile(NamedTuple):
    state: str
    checkpoint: int
    end: int
    """The data files may hold changes up to this position."""
    timeline: int
    floor: Floor
    logs_hint_bits: bool

    @property
    def is_shut_down(self) -> bool:
        return self.state.startswith("shut down")


def as_number(position: str) -> int:
    high, low = position.split("/")
    return int(high, 16) << 32 | int(low, 16)


def as_text(position: int) -> str:
    return f"{position >> 32:X}/{position % 2**32:X}"


def read(cluster: Cluster) -> ControlFile:
    done = cluster.runtime.run("pg_controldata", [str(cluster.data_dir)], timeout=cluster.timeout)
    found = dict(re.findall(r"(?m)^(.+?): *(.+)$", done.output))
    timelines = ("Latest checkpoint's TimeLineID", "Min recovery ending loc's timeline")
    try:
        checkpoint = as_number(found["Latest checkpoint location"])
        return ControlFile(
            state=found["Database cluster state"],
            checkpoint=checkpoint,
            end=max(checkpoint + 1, as_number(found["Minimum recovery ending location"])),
            timeline=max(int(found[label]) for label in timelines),
            floor=Floor(**{name: int(found[label]) for name, label in _FLOOR_LABELS.items()}),
            logs_hint_bits=found["wal_log_hints setting"] == "on"
            or found["Data page checksum version"] != "0",
        )
    except KeyError:
        raise ServerError(f"cannot read pg_control in {cluster.data_dir}: {done.output}") from None


def refuse_if_below_floor(cluster: Cluster, session: Session) -> None:
    """Replay pauses at a higher setting than it runs with, and quits if it is told to go on."""
    if session.value("select pg_get_wal_replay_pause_state()") == "not paused":
        return
    floor = asdict(read(cluster).floor).items()
    setting = "select current_setting(%s)::int"
    if low := {name: least for name, least in floor if session.value(setting, [name]) < least}:
        raise ServerError(
            f"{cluster.title} has paused, as its primary now has a higher setting than it has; "
            f"raise that here too, with apply({low})\n{cluster.diagnosis()}"
        )
