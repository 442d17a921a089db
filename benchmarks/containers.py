"""A pair in containers, against a testcontainers container for each node.

Both sides use one image, and make a primary and a streaming standby, replay one row and tear
down. The peer is spared all that could be spared: Ryuk, a network of its own and slow polling.
"""

import contextlib
import secrets
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import psycopg
from testcontainers.core.config import testcontainers_config
from testcontainers.core.container import DockerContainer

from pytest_walshadow.runtime.container.engine import Engine
from pytest_walshadow.runtime.container.images import choose_image
from pytest_walshadow.runtime.factory import ClusterFactory
from pytest_walshadow.runtime.pool import ServerPool
from pytest_walshadow.runtime.waits import wait_until
from pytest_walshadow.shadow.pair import shadow_settings, start_shadow, start_source

MAJOR = 18
ROUNDS = 3
OUR_PAIRS_PER_ROUND = 5

_TIMEOUT = 120.0
_ALLOW_REPLICATION = b'echo "host replication all all scram-sha-256" >>"$PGDATA/pg_hba.conf"\n'
_STANDBY = 'pg_basebackup -D "$PGDATA" -R --checkpoint=fast --no-sync && exec postgres'


def measure() -> tuple[float, float]:
    """Our median seconds for a pair after the first, and the peer's, taken in turns."""
    ours, peer = [], []
    with ServerPool("container", download=False) as pool, _without_ryuk():
        postgres = pool.get(MAJOR)
        with contextlib.closing(Engine()) as engine:
            image = choose_image(engine, MAJOR, download=False).name
        our_pair(postgres)
        for _ in range(ROUNDS):
            ours += [_timed(lambda: our_pair(postgres)) for _ in range(OUR_PAIRS_PER_ROUND)]
            peer.append(_timed(lambda: peer_pair(image)))
    return statistics.median(ours), statistics.median(peer)


def our_pair(postgres: ClusterFactory) -> None:
    with (
        start_source(postgres) as source,
        start_shadow(postgres, source, shadow_settings(postgres)) as shadow,
    ):
        source.sql("create table t as select 1")
        shadow.catch_up()
        assert shadow.sql("table t") == [(1,)]


def peer_pair(image: str) -> None:
    password = secrets.token_hex(16)
    primary = _container(image).with_env("POSTGRES_PASSWORD", password)
    primary.with_copy_into_container(_ALLOW_REPLICATION, "/docker-entrypoint-initdb.d/hba.sh")
    with primary:
        _await_rows(primary, password, "select 1")
        address = primary.get_docker_client().bridge_ip(primary.get_container_id())
        standby = _container(image).with_envs(PGHOST=address, PGPASSWORD=password)
        with standby.with_kwargs(user="postgres").with_command(["sh", "-c", _STANDBY]):
            _await_rows(standby, password, "select 1 from pg_stat_wal_receiver")
            _await_rows(primary, password, "create table t as select 1")
            _await_rows(standby, password, "table t")


def _container(image: str) -> Any:
    container: Any = DockerContainer(image)
    container.image = image  # it has the registry's prefix already, if it needs one
    container.ports["5432"] = ("127.0.0.1", None)
    return container


def _await_rows(container: Any, password: str, query: str) -> None:
    dsn = f"postgresql://postgres:{password}@127.0.0.1:{container.get_exposed_port(5432)}"

    def touches_a_row() -> bool:
        with contextlib.suppress(psycopg.Error), psycopg.connect(dsn) as connection:
            return connection.execute(query.encode()).rowcount == 1
        return False

    wait_until(
        touches_a_row,
        timeout=_TIMEOUT,
        what=f"a row from {query!r}",
        diagnose=lambda: b"".join(container.get_logs()).decode(errors="replace"),
    )


@contextlib.contextmanager
def _without_ryuk() -> Iterator[None]:
    before, testcontainers_config.ryuk_disabled = testcontainers_config.ryuk_disabled, True
    try:
        yield
    finally:
        testcontainers_config.ryuk_disabled = before


def _timed(work: Callable[[], None]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


if __name__ == "__main__":
    our_seconds, peer_seconds = measure()
    print(f"ours {our_seconds:.3f} s, peer {peer_seconds:.2f} s: {peer_seconds / our_seconds:.1f}x")
