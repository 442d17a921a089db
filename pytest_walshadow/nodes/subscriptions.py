"""Logical replication from one node to another."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import final

from psycopg.conninfo import make_conninfo
from psycopg.sql import SQL, Composable, Identifier, Literal

from pytest_walshadow.errors import ServerError, SetupError, UnavailableError
from pytest_walshadow.nodes import wal
from pytest_walshadow.nodes.sessions import Session
from pytest_walshadow.runtime.cluster import Cluster
from pytest_walshadow.runtime.waits import meanwhile, time_limit, wait_until

_SNAPSHOT_INTERVAL = 0.02
# Each table's full name, as SQL takes it, and those of the partitions that hold its rows.
_TABLES = """
    select oid::regclass::text, array(select relid::text from pg_partition_tree(oid) where isleaf)
    from pg_class where relkind in ('r', 'p') and pg_relation_is_publishable(oid)
"""
_SUBSCRIBER_STATE = """
    select subenabled, subconninfo, array_remove(array_agg(srrelid::regclass::text), null),
        array_agg(srrelid::regclass::text) filter (where srsubstate not in ('s', 'r'))
    from pg_subscription left join pg_subscription_rel on srsubid = oid
    where subname = %s group by 1, 2
"""
_PARTITIONS = """
    select relid::regclass::text from pg_publication, pg_get_publication_tables(pubname::text)
    join pg_class on pg_class.oid = relid where pubname = %s and relispartition
"""
# The apply worker reports a position as written once it has applied it (send_feedback).
_APPLIED = "select max(write_lsn)::text from pg_stat_replication where application_name = %s"


@final
class Subscription:
    """What `Node.subscribe` returns. Its publication and its slot have the same `name`."""

    def __init__(
        self,
        name: str,
        subscriber: Cluster,
        dbname: str,
        find_publisher: Callable[[str], Sequence[Cluster]],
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
        connect = functools.partial(Session, control=True, timeout=query_time, dbname=self._dbname)
        last_seen = ""

        def has_arrived() -> bool:
            nonlocal last_seen
            if copying := self._state(here)[2]:
                last_seen = f"the first copy of {', '.join(copying)} has not finished"
                if publisher is not primary:
                    _log_snapshot(primary)
                return False
            applied = there.value(_APPLIED, [self.name])
            last_seen = f"it has applied up to {applied}" if applied else "it is not connected"
            return bool(applied and target <= applied)

        with connect(subscriber) as here:
            conninfo, tables, _ = self._state(here)
            chain = self._find_publisher(conninfo)
            publisher, primary = chain[0], chain[-1]
            if not publisher.pid:
                raise ServerError(
                    f"{publisher.title} is not running, and only it knows what the subscription "
                    f"{self.name} has applied; call catch_up() before you stop it, or start() it"
                )
            target = wal.flush(primary, query_time)
            with connect(publisher) as there:
                wait_until(
                    has_arrived,
                    timeout=limit,
                    what=f"the subscription {self.name} to apply up to {target}",
                    diagnose=lambda: "\n".join(
                        [last_seen, subscriber.diagnosis(), publisher.diagnosis()]
                    ),
                )
                partitions = {name for (name,) in there.rows(_PARTITIONS, [self.name])}
        if new := partitions - {*tables}:
            raise ServerError(
                f"the subscription {self.name} skips the rows of the new partition {min(new)}; "
                f"run ALTER SUBSCRIPTION {self.name} REFRESH PUBLICATION on {subscriber.title}"
            )

    def _state(self, session: Session) -> tuple[str, list[str], list[str] | None]:
        """Its conninfo, its tables, and those that are still being copied."""
        rows = session.rows(_SUBSCRIBER_STATE, [self.name])
        if not rows or not rows[0][0]:
            raise ServerError(
                f"the subscription {self.name} is {'disabled' if rows else 'dropped'}, so it "
                f"cannot catch up\n{self._subscriber.diagnosis()}"
            )
        return rows[0][1], rows[0][2], rows[0][3]


def require_logical_wal(cluster: Cluster, remedy: str, *, has_the_slot: bool) -> None:
    """From 19 on, a slot raises the level from `replica` by itself, but only on a primary."""
    with Session(cluster, control=True) as session:
        level = session.value("show wal_level")
        if cluster.major >= 19 and level == "replica":
            level = "logical" if has_the_slot else session.value("show effective_wal_level")
    if level != "logical":
        raise SetupError(f"{cluster.title} cannot decode WAL with wal_level = {level}; {remedy}")


def require_able_to_subscribe(subscriber: Cluster, chain: Sequence[Cluster]) -> None:
    """Here and below, `chain` leads from the publisher up to its primary."""
    ours, theirs = subscriber.runtime, chain[0].runtime
    if ours is not theirs and "container" in (ours.kind, theirs.kind):
        raise UnavailableError(
            "two majors can reach each other only as local servers, not from a container"
        )
    if subscriber.is_standby or subscriber in chain:
        raise SetupError(
            f"{subscriber.title} cannot subscribe to {chain[0].title}: a subscriber is a primary "
            "with data of its own, such as node_factory makes"
        )


def create(
    subscriber: Cluster,
    chain: Sequence[Cluster],
    name: str,
    conninfo: str,
    dbname: str,
    options: Mapping[str, object],
) -> None:
    statement = SQL("create subscription {0} connection {1} publication {0}").format(
        Identifier(name), Literal(make_conninfo(conninfo, dbname=dbname))
    )
    if options:
        pairs = (SQL("{} = {}").format(Identifier(k), Literal(v)) for k, v in options.items())
        statement += SQL(" with ({})").format(SQL(", ").join(pairs))
    create_slot(subscriber, statement, dbname, chain)


def publish(
    primary: Cluster, subscriber: Cluster, label: str, tables: Iterable[str] | None, dbname: str
) -> str:
    """Create a publication whose name, made from `label`, is free on both sides."""
    with (
        Session(primary, control=True, dbname=dbname) as there,
        Session(subscriber, control=True, dbname=dbname) as here,
    ):
        theirs, ours = ({row[0]: row[1] for row in one.rows(_TABLES)} for one in (there, here))
        if tables is None:
            chosen = sorted(theirs.keys() & ours.keys())
        else:
            with Session(primary, dbname=dbname) as as_user:  # whose search_path finds them
                oids = [as_user.value("select %s::regclass::oid", [table]) for table in tables]
            chosen = [there.value("select %s::oid::regclass::text", [oid]) for oid in oids]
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
        listed = ", ".join(table if tables else f"only {table}" for table in chosen)
        # Only where it must be, since a TRUNCATE of one partition is then left out.
        via_root = any(leaf not in ours for table in chosen for leaf in theirs.get(table, ()))
        there.rows(
            f'create publication "{name}" for table {listed}'
            f" with (publish_via_partition_root = {via_root})"
        )
    return name


def create_slot(
    cluster: Cluster, statement: Composable, dbname: str, chain: Sequence[Cluster]
) -> None:
    """Run a statement that creates a logical slot on the first of `chain`."""
    with contextlib.ExitStack() as stack:
        if len(chain) > 1:
            log_snapshot = functools.partial(_log_snapshot, chain[-1])
            stack.enter_context(meanwhile(log_snapshot, every=_SNAPSHOT_INTERVAL))
        stack.enter_context(Session(cluster, control=True, dbname=dbname)).rows(statement)


def _log_snapshot(primary: Cluster) -> None:
    """A new slot on a standby waits for this record, which an idle primary seldom writes."""
    with Session(primary, control=True) as session:
        session.rows("select pg_log_standby_snapshot()")
    wal.flush(primary, primary.timeout)
