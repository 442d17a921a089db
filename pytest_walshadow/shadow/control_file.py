"""What a cluster's pg_control demands of a standby."""

import re

from pytest_walshadow.errors import ServerError
from pytest_walshadow.runtime.cluster import Cluster
from pytest_walshadow.settings import Floor

_LABELS = {
    "max_connections": "max_connections",
    "max_worker_processes": "max_worker_processes",
    "max_wal_senders": "max_wal_senders",
    "max_prepared_transactions": "max_prepared_xacts",
    "max_locks_per_transaction": "max_locks_per_xact",
}


# Most shadows start from the template's pg_control, so the first answer for a major is kept.
_first_seen: dict[int, tuple[bytes | None, Floor]] = {}


def read_floor(cluster: Cluster) -> Floor:
    if cluster.pid:  # the file may change under us
        return _ask_pg_controldata(cluster)
    content = cluster.runtime.read(cluster.data_dir / "global" / "pg_control")
    if cluster.major not in _first_seen:
        _first_seen[cluster.major] = content, _ask_pg_controldata(cluster)
    known_content, floor = _first_seen[cluster.major]
    return floor if content == known_content else _ask_pg_controldata(cluster)


def _ask_pg_controldata(cluster: Cluster) -> Floor:
    report = cluster.runtime.run("pg_controldata", [str(cluster.data_dir)], timeout=cluster.timeout)
    found = dict(re.findall(r"^(\w+) setting: +([0-9]+)$", report.output, re.MULTILINE))
    if not found.keys() >= set(_LABELS.values()):
        raise ServerError(f"cannot read the pg_control of {cluster.title}: {report.output}")
    return Floor(**{name: int(found[label]) for name, label in _LABELS.items()})
