"""Waiting for a standby's replay, and telling at once when it can never get there."""

import contextlib

import psycopg
from psycopg.conninfo import conninfo_to_dict

from pytest_walshadow.errors import ServerError, WaitTimeout
from pytest_walshadow.nodes import conf, control, wal
from pytest_walshadow.nodes.history import NEVER, History
from pytest_walshadow.nodes.server import Server
from pytest_walshadow.nodes.sessions import Session
from pytest_walshadow.runtime.waits import now, poll

_FIRST_CHECK, _LONGEST_CHECK = 0.1, 2.0  # seconds between looks for an obstacle
_REPORTED = """
    select min(replay_lsn)::text from pg_stat_replication
    where application_name = %s and state = 'streaming'
"""
_STARTUP_WAIT = """
    select case when wait_event = 'RecoveryApplyDelay' then 'recovery_min_apply_delay'
        when wait_event_type = 'Lock' or wait_event ~ '^(RecoveryConflict|BufferPin|BufferCleanup)'
        then 'a transaction that is open on the ' || %s || ', so end that' end
    from pg_stat_activity where backend_type = 'startup'
"""


class Replay:
    """One wait for a standby to replay up to `target`.

    With `timeline`, it must also stream on that or a later one. With `by_report`, its upstream is
    asked and not the standby itself. Nothing after `horizon` counts as divergence.
    """

    def __init__(
        self,
        node: Server,
        target: int = 0,
        timeline: int = 0,
        *,
        by_report: bool = False,
        horizon: int = NEVER,
    ) -> None:
        self._node, self._target, self._timeline, self._horizon = node, target, timeline, horizon
        is_reported = by_report or not node._takes_connections()
        self._reporter = next(iter(node._chain()[1:]), None) if is_reported else None
        self._session: Session | None = None
        self._last_seen = "it never answered"
        self._replayed: int | None = None

    def wait(self, limit: float) -> int:
        """Return how far it has replayed."""
        deadline, interval, before = now() + limit, _FIRST_CHECK, None
        try:
            while not poll(lambda: self._has_arrived(limit), min(interval, deadline - now())):
                if before in (None, self._replayed):
                    self._refuse_if_stuck()
                if now() >= deadline:
                    raise WaitTimeout(f"waited {limit:g} s for {self._describe()}")
                interval, before = min(interval * 2, _LONGEST_CHECK), self._replayed
            return self._replayed or 0
        finally:
            self._disconnect()

    def _has_arrived(self, limit: float) -> bool:
        cluster, timeout = (self._reporter or self._node).cluster, max(limit, wal.MIN_QUERY_TIME)
        try:
            self._session = self._session or Session(cluster, control=True, timeout=timeout)
            if self._reporter:
                replayed = self._session.value(_REPORTED, [self._application_name()])
                self._last_seen = f"it has reported {replayed or 'nothing'} to {cluster.title}"
                is_streaming = True
            else:
                [(replayed, is_paused, receiver, timeline)] = self._session.rows(wal.REPLAY_STATE)
                self._last_seen = f"replay is at {replayed} and the WAL receiver is {receiver}"
                if is_paused:
                    self._last_seen += "; replay was paused on request, so call resume() first"
                is_streaming = receiver == "streaming" and (timeline or 0) >= self._timeline
        except psycopg.OperationalError as error:  # a recovery conflict, a crash or a stop
            self._disconnect()
            self._last_seen = str(error).partition("\n")[0]
            return False
        if not replayed:
            return False
        self._replayed = control.as_number(replayed)
        return self._replayed >= self._target and (is_streaming or not self._timeline)

    def _application_name(self) -> str:
        """As the server chooses it (WalReceiverMain), if the test has set its own conninfo."""
        values = conf.values(conf.read(self._node.cluster), self._node.version)
        given = conninfo_to_dict(values.get("primary_conninfo", "")).get("application_name")
        return str(given or values.get("cluster_name") or "walreceiver")

    def _refuse_if_stuck(self) -> None:
        """From the top down, since a node cannot get past what holds up its upstream."""
        cluster, chain = self._node.cluster, self._node._chain()
        require_running(self._node)
        with contextlib.suppress(psycopg.OperationalError):
            for node in reversed(chain[:-1] or chain):
                replayed = None
                if node._takes_connections():
                    with node.control() as session:
                        [(position, *_)] = session.rows(wal.REPLAY_STATE)
                        replayed = min(control.as_number(position or "0/0"), self._horizon)
                        if node is self._node:  # one that has paused still passes WAL on
                            control.refuse_if_below_floor(cluster, session)
                if node is not chain[-1]:
                    ours = History.of(node.cluster, replayed)
                    refuse_if_diverged(node, ours, chain[-1])
                    upstream = chain[chain.index(node) + 1]
                    # It may have received more than it has replayed, which costs more to learn.
                    if History.of(upstream.cluster, NEVER).has_dropped(ours.end):
                        refuse_if_wal_is_gone(node, History.of(node.cluster).end, upstream)

    def _describe(self) -> str:
        node, seen = self._node, self._last_seen
        with contextlib.suppress(psycopg.Error, ServerError, IndexError):
            if self._session and (obstacle := self._session.value(_STARTUP_WAIT, [node.name])):
                seen += f"; replay waits for {obstacle}"
        nodes = node._chain()
        goal = f"replay up to {control.as_text(self._target)}" if self._target else "stream"
        lines = [f"{node.cluster.title} to {goal}", seen, *(one.describe() for one in nodes)]
        return "\n".join(lines + [one.cluster.diagnosis() for one in nodes[:2]])

    def _disconnect(self) -> None:
        if self._session:
            self._session.connection.close()
            self._session = None


def require_running(node: Server) -> None:
    if not node.pid:
        raise ServerError(
            f"{node.cluster.title} is not running, so it cannot catch up; call start() first"
            f"\n{node.cluster.diagnosis()}"
        )


def refuse_if_diverged(node: Server, ours: History, top: Server) -> None:
    """Raise unless all of `ours` is what `top` has, or may yet get."""
    theirs = top._history()
    if not (theirs.includes(ours) or (top.is_standby and ours.includes(theirs))):
        raise ServerError(divergence(node, ours, top, theirs))


def divergence(node: Server, ours: History, other: Server, theirs: History) -> str:
    title, their_title = node.cluster.title, other.cluster.title
    if ours.system_identifier != theirs.system_identifier:
        return (
            f"{title} and {their_title} are unrelated clusters, with different system identifiers; "
            "use that node's standby(), or subscribe() for logical replication"
        )
    if ours.can_rewind_to(theirs):
        return (
            f"{title} has diverged from {their_title}: it is on timeline {ours.timeline}, not "
            f"{theirs.timeline}, with WAL that only it has; to discard that, "
            f"{'' if other.pid else 'start that node and '}follow() with rewind=True"
        )
    cause = f"each has its own WAL on timeline {min(ours.timeline, theirs.timeline)}"
    if ours.timeline != theirs.timeline and ours.agrees_with(theirs):
        cause = "its WAL from where they parted is gone"
    return (
        f"{title} has diverged from {their_title}: {cause}, which not even pg_rewind can mend; "
        "use that node's standby()"
    )


def refuse_if_wal_is_gone(node: Server, position: int, upstream: Server) -> None:
    theirs = History.of(upstream.cluster, NEVER)
    if theirs.has_dropped(position) and not node._may_restore(theirs.segment(position)):
        raise ServerError(
            f"{node.cluster.title} can never catch up: it needs the WAL from "
            f"{control.as_text(position)} on, which is gone from {upstream.cluster.title}, or is "
            "older than that node. Raise wal_keep_size there, or give the standby a slot=, before "
            "it falls this far behind; now it takes a new standby()"
        )
