"""The source: a primary that a shadow replays."""

from collections.abc import Mapping
from typing import Any, final

from psycopg.conninfo import make_conninfo

from pytest_walshadow import guc
from pytest_walshadow.errors import SetupError
from pytest_walshadow.nodes.node import Node
from pytest_walshadow.nodes.sessions import SUPERUSER
from pytest_walshadow.runtime.cluster import Cluster

# The source keeps WAL so that a shadow which was stopped for a while can still catch up.
_DEFAULTS = {"fsync": "off", "wal_keep_size": "1GB"}
_RESERVED = frozenset(
    {"listen_addresses", "port", "unix_socket_directories"}
    | {"config_file", "data_directory", "hba_file", "ident_file"}
)


@final
class Source(Node):
    """A primary. Get one from the `shadow_source` fixture, or as `shadow.source`."""

    def __init__(self, cluster: Cluster, settings: Mapping[str, object]) -> None:
        super().__init__(cluster)
        self._is_customized = bool(settings)
        cluster.runtime.write(cluster.data_dir, {"postgresql.conf": self._render(settings)})

    def start(self) -> None:
        if not self._is_up():
            self._cluster.start()

    def _render(self, settings: Mapping[str, Any]) -> bytes:
        if not isinstance(settings, Mapping) or not all(isinstance(key, str) for key in settings):
            raise SetupError('source settings map names to values, like {"work_mem": "8MB"}')
        names = {guc.canonical_name(name, version=self.version) for name in settings}
        if reserved := sorted(names & _RESERVED):
            raise SetupError(
                f"source settings: {', '.join(reserved)} cannot be set, because the plugin decides "
                "where a source listens and keeps its files; use the source's dsn to reach it"
            )
        endpoint = self._cluster.endpoint
        quoted_dir = str(endpoint.socket_dir).replace('"', '""')
        conf = {
            **{name: value for name, value in _DEFAULTS.items() if name not in names},
            **settings,
            "listen_addresses": "",
            "unix_socket_directories": f'"{quoted_dir}"',
            "port": endpoint.port,
        }
        return guc.render(conf).encode(errors="surrogateescape")

    @property
    def _conninfo(self) -> str:
        """How a server on the same back end reaches this one."""
        endpoint = self._cluster.endpoint
        return make_conninfo(host=str(endpoint.socket_dir), port=endpoint.port, user=SUPERUSER)

    def _flush_wal(self, timeout: float) -> str:
        """Flush all WAL written so far, and return a record boundary at or past its end."""
        with self._control(timeout) as session:
            [(flushed, is_all)] = session.rows(
                "select flushed::text, flushed = pg_current_wal_insert_lsn()"
                " from pg_current_wal_flush_lsn() as flushed"
            )
            # Only a commit that wrote WAL forces a flush, and this one touches no table.
            message = "select pg_logical_emit_message(true, 'walshadow', '')::text"
            return str(flushed if is_all else session.value(message))
