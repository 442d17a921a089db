"""Logical replication from one node to another."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import final

from psycopg.conninfo import make_conninfo
from psycopg.sql import SQL, Composable, Identifier, Literal

from pytest_walshadow.errors import ServerError, SetupError
from pytest_walshadow.nodes import wal
from pytest_walshadow.nodes.sessions import Session
from pytest_walshadow.runtime.cluster import Cluster
from pytest_walshadow.runtime.waits import meanwhile, time_limit, wait_until

_SNAPSHOT_INTERVAL = 0.02
_TABLES = """
    select nspname::text, relname::text from pg_class join pg_namespace n on n.oid = relnamespace
"""
_PUBLISHABLE = f"{_TABLES} where relkind = 'r' and pg_relation_is_publishable(pg_class.oid)"
_SUBSCRIBER_STATE = """
    select subenabled, subconninfo, array(
        select srrelid::regclass::text from pg_subscription_rel
        where srsubid = pg_subscription.oid and srsubstate not in ('s', 'r'))
    from pg_subscription where subname = %s
"""
# The apply worker reports a position as written once it has applied it (send_feedback).
_APPLIED = "select max(write_lsn)::text from pg_stat_replication where application_name = %s"


@final
class Subscription:
    """What `Node.subscribe` returns. The publication, the subscription and the slot share `name`.

    `find_publisher` gives the publisher that a conninfo leads to, and that one's primary.
    """

    def __init__(
        self,
        name: str,
        subscriber: Cluster,
        dbname: str,
        find_publisher: Callable[[str], tuple[Cluster, Cluster]],
    ) -> None:
        self.name = name
        self._subscriber = subscriber
        self._dbname = dbname
        self._find_publisher = find_publisher

    def __repr__(self) -> str:
        return f"<Subscription {self.name} on {self._subscriber.title}>"

    def catch_up(self, timeout: float | None = None) -> None:
        """Wait until the tables are copied, and all that the publisher has written is applied."""
        subscriber = self._subscriber
        limit = time_limit(timeout, subscriber.timeout)
        query_time = max(limit, wal.MIN_QUERY_TIME)
        last_seen = ""

        def has_arrived() -> bool:
            nonlocal last_seen
            if copying := self._state(here)[1]:
                last_seen = f"the first copy of {', '.join(copying)} has not finished"
                if publisher is not primary:
                    _log_snapshot(primary)
                return False
            applied = there.value(_APPLIED, [self.name])
            last_seen = f"it has applied up to {applied}" if applied else "it is not connected"
            return bool(applied and target <= applied)

        with Session(subscriber, control=True, timeout=query_time, dbname=self._dbname) as here:
            publisher, primary = self._find_publisher(self._state(here)[0])
            if not publisher.find_running():
                raise ServerError(
                    f"{publisher.title} is not running, and only it knows what the subscription "
                    f"{self.name} has applied; call catch_up() before you stop it, or start() it"
                )
            target = wal.flush(primary, query_time).lsn
            with Session(publisher, control=True, timeout=query_time) as there:
                wait_until(
                    has_arrived,
                    timeout=limit,
                    what=f"the subscription {self.name} to apply up to {target}",
                    diagnose=lambda: "\n".join(
                        [last_seen, subscriber.diagnosis(), publisher.diagnosis()]
                    ),
                )

    def _state(self, session: Session) -> tuple[str, list[str]]:
        """Its conninfo, and the tables that are still being copied."""
        rows = session.rows(_SUBSCRIBER_STATE, [self.name])
        if not rows or not rows[0][0]:
            raise ServerError(
                f"the subscription {self.name} is {'disabled' if rows else 'dropped'}, so it "
                f"cannot catch up\n{self._subscriber.diagnosis()}"
            )
        return rows[0][1], rows[0][2]


def require_logical_wal(cluster: Cluster, remedy: str) -> None:
    """From 19 on, the first logical slot raises the level from `replica` by itself."""
    with Session(cluster, control=True) as session:
        level = session.value("show wal_level")
    if level != "logical" and (cluster.major < 19 or level == "minimal"):
        raise SetupError(f"{cluster.title} cannot decode WAL with wal_level = {level}; {remedy}")


def publish(
    primary: Cluster, subscriber: Cluster, label: str, tables: Iterable[str] | None, dbname: str
) -> str:
    """Create a publication whose name, made from `label`, is free on both sides."""
    with (
        Session(primary, control=True, dbname=dbname) as there,
        Session(subscriber, control=True, dbname=dbname) as here,
    ):
        if tables is None:
            chosen = sorted(set(there.rows(_PUBLISHABLE)) & set(here.rows(_PUBLISHABLE)))
        else:
            chosen = _look_up(primary, [tables] if isinstance(tables, str) else [*tables], dbname)
        if not chosen:
            raise SetupError(
                f"{primary.title} and {subscriber.title} have no table in common; logical "
                "replication does not copy the schema, so create the tables on both first"
            )
        taken = there.rows(
            "select pubname from pg_publication union select slot_name from pg_replication_slots"
        ) + here.rows("select subname from pg_subscription")
        stem = re.sub(r"[^a-z0-9]", "_", label.lower())[:50]  # as a slot's name must be
        candidates = (f"{stem}_sub{number}" for number in range(1, len(taken) + 2))
        name = next(name for name in candidates if (name,) not in taken)
        listed = SQL(", ").join(Identifier(*table) for table in chosen)
        there.rows(SQL("create publication {} for table {}").format(Identifier(name), listed))
    return name


def _look_up(primary: Cluster, tables: Sequence[str], dbname: str) -> list[tuple[str, ...]]:
    """Each table's schema and name, as a user's session would resolve them."""
    with Session(primary, dbname=dbname) as session:
        query = f"{_TABLES} where pg_class.oid = %s::regclass"
        return [session.rows(query, [table])[0] for table in tables]


def create(
    subscriber: Cluster,
    name: str,
    conninfo: str,
    dbname: str,
    options: Mapping[str, object],
    standby_of: Cluster | None,
) -> None:
    """Create the subscription. `standby_of` is the primary of a publisher that is a standby."""
    statement = SQL("create subscription {0} connection {1} publication {0}").format(
        Identifier(name), Literal(make_conninfo(conninfo, dbname=dbname))
    )
    if options:
        pairs = (SQL("{} = {}").format(Identifier(k), Literal(v)) for k, v in options.items())
        statement += SQL(" with ({})").format(SQL(", ").join(pairs))
    create_slot(subscriber, statement, dbname, standby_of)


def create_slot(
    cluster: Cluster, statement: Composable, dbname: str, standby_of: Cluster | None
) -> None:
    """Run a statement that creates a logical slot, perhaps on a standby of `standby_of`."""
    with contextlib.ExitStack() as stack:
        session = stack.enter_context(Session(cluster, control=True, dbname=dbname))
        if standby_of:
            log_snapshot = functools.partial(_log_snapshot, standby_of)
            stack.enter_context(meanwhile(log_snapshot, every=_SNAPSHOT_INTERVAL))
        session.rows(statement)


def _log_snapshot(primary: Cluster) -> None:
    """A new slot on a standby waits for this record, which an idle primary seldom writes."""
    with Session(primary, control=True) as session:
        session.rows("select pg_log_standby_snapshot()")
    wal.flush(primary, primary.timeout)
