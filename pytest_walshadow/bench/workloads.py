"""What writes the WAL."""

from pytest_walshadow.errors import SetupError
from pytest_walshadow.lab.sizes import KB, MB
from pytest_walshadow.nodes.node import Node
from pytest_walshadow.nodes.sessions import Session
from pytest_walshadow.runtime.base import run_checked
from pytest_walshadow.runtime.factory import ClusterFactory

# External storage keeps values uncompressed, so their content does not matter.
TOAST_TABLE = """
    create table documents (id bigserial primary key, body text);
    alter table documents alter body set storage external
"""


class Toast:
    """Inserts of 64 kB values."""

    base_size = 0
    """About how much `prepare` adds to the cluster."""
    _ROW, _BATCH = 64 * KB, 8 * MB

    def prepare(self, source: Node) -> None:
        source.sql(TOAST_TABLE)

    def write(self, source: Node, limit: int) -> None:
        """Write some WAL, and not much more than `limit` bytes of it."""
        rows = max(min(limit, self._BATCH) // self._ROW, 1)
        source.sql(f"{insert_document(self._ROW)} from generate_series(1, {rows})")


class Pgbench:
    """pgbench's own transaction, on tables large enough that much of the WAL is page images."""

    _SIZE_PER_SCALE, _MAX_SCALE = 16 * MB, 20
    _MAX_WAL_PER_TRANSACTION = 16 * KB

    def __init__(self, wal_size: int) -> None:
        self._scale = min(max(2 * wal_size // self._SIZE_PER_SCALE, 1), self._MAX_SCALE)
        self.base_size = self._scale * self._SIZE_PER_SCALE

    def prepare(self, source: Node) -> None:
        source.run("pgbench", "--initialize", "--quiet", f"--scale={self._scale}")

    def write(self, source: Node, limit: int) -> None:
        count = max(limit // self._MAX_WAL_PER_TRANSACTION, 100)
        source.run("pgbench", "--no-vacuum", "--protocol=prepared", f"--transactions={count}")


def insert_document(size: int) -> str:
    return f"insert into documents (body) select repeat(md5(random()::text), {size // 32})"


def script_arguments(node: Node, statement: str) -> list[str]:
    """The arguments that make pgbench run this one statement as its transaction."""
    node.write_file(script := node.shared_dir / "script.sql", statement)
    return ["--no-vacuum", f"--file={script}@1"]


def wal_position(session: Session) -> int:
    return int(session.value("select pg_current_wal_flush_lsn() - '0/0'"))


def require_pgbench(factory: ClusterFactory) -> None:
    try:
        run_checked(factory.runtime, "pgbench", ["--version"], timeout=factory.timeout)
    except SetupError as error:
        raise SetupError(f"{error}; install the pgbench of PostgreSQL {factory.major}") from None
