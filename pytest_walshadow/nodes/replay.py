"""Waiting for a standby's replay, and telling at once when it can never get there."""

import contextlib
import itertools
from collections.abc import Callable, Sequence

import psycopg
from psycopg.conninfo import conninfo_to_dict

from pytest_walshadow.errors import ServerError, WaitTimeout
from pytest_walshadow.nodes import conf, control, wal
from pytest_walshadow.nodes.history import NEVER, History
from pytest_walshadow.nodes.sessions import Session
from pytest_walshadow.runtime.cluster import Cluster
from pytest_walshadow.runtime.waits import now, poll

_FIRST_CHECK, _LONGEST_CHECK = 0.1, 2.0  # seconds between looks for an obstacle
_REPORTED = """
    select min(replay_lsn)::text from pg_stat_replication
    where application_name = %s and state = 'streaming'
"""
_STARTUP_WAIT = """
    select case when wait_event = 'RecoveryApplyDelay' then 'recovery_min_apply_delay'
        when wait_event_type = 'Lock' or wait_event ~ '^(RecoveryConflict|BufferPin|BufferCleanup)'
        then 'a transaction that is open on ' || %s || ', so end that' end
    from pg_stat_activity where backend_type = 'startup'
"""


class Replay:
    """One wait for the first of a `chain` of standbys and upstreams to replay up to `target`.

    With `timeline`, it must also stream on that or a later one. With `by_report`, its upstream is
    asked and not the standby itself. Nothing after `horizon` counts as divergence.
    """

    def __init__(
        self,
        chain: Sequence[Cluster],
        target: int = 0,
        timeline: int = 0,
        *,
        by_report: bool = False,
        horizon: int = NEVER,
    ) -> None:
        self._cluster, self._chain = chain[0], chain
        self._target, self._timeline, self._horizon = target, timeline, horizon
        self._is_reported = len(chain) > 1 and (by_report or not chain[0].takes_connections)
        self._session: Session | None = None
        self._last_seen = "it never answered"
        self._replayed: int | None = None

    def wait(self, limit: float, describe: Callable[[], str] = str) -> int:
        """Return how far it has replayed."""
        deadline, interval, before = now() + limit, _FIRST_CHECK, None
        try:
            while not poll(lambda: self._has_arrived(limit), min(interval, deadline - now())):
                if before in (None, self._replayed):
                    self._refuse_if_stuck()
                if now() >= deadline:
                    logs = (cluster.diagnosis() for cluster in self._chain[:2])
                    raise WaitTimeout("\n".join([self._describe(limit), describe(), *logs]))
                interval, before = min(interval * 2, _LONGEST_CHECK), self._replayed
            return self._replayed or 0
        finally:
            self._disconnect()

    def _has_arrived(self, limit: float) -> bool:
        cluster, timeout = self._chain[self._is_reported], max(limit, wal.MIN_QUERY_TIME)
        try:
            self._session = self._session or Session(cluster, control=True, timeout=timeout)
            if self._is_reported:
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
        values = conf.values(conf.read(self._cluster), self._cluster.major)
        given = conninfo_to_dict(values.get("primary_conninfo", "")).get("application_name")
        return str(given or values.get("cluster_name") or "walreceiver")

    def _refuse_if_stuck(self) -> None:
        """From the top down, since a node cannot get past what holds up its upstream."""
        require_running(self._cluster)
        with contextlib.suppress(psycopg.OperationalError):
            for cluster, upstream in reversed([*itertools.pairwise(self._chain)]):
                replayed = receiver = None
                if cluster.pid and cluster.takes_connections:
                    with Session(cluster, control=True) as session:
                        [(position, _, receiver, _)] = session.rows(wal.REPLAY_STATE)
                    replayed = min(control.as_number(position or "0/0"), self._horizon)
                ours = History.of(cluster, replayed)
                refuse_if_diverged(cluster, ours, self._chain[-1])
                theirs = History.of(upstream, NEVER)
                # It may have received more than it has replayed, which costs more to learn.
                if receiver != "streaming" and theirs.has_dropped(ours.end):
                    refuse_if_wal_is_gone(cluster, History.of(cluster).end, upstream)
                _refuse_if_fork_is_missing(ours, theirs)
            if self._session and not self._is_reported:
                control.refuse_if_below_floor(self._cluster, self._session)

    def _describe(self, limit: float) -> str:
        seen, title = self._last_seen, self._cluster.title
        with contextlib.suppress(psycopg.Error, ServerError, IndexError):
            if self._session and (obstacle := self._session.value(_STARTUP_WAIT, [title])):
                seen += f"; replay waits for {obstacle}"
        goal = f"replay up to {control.as_text(self._target)}" if self._target else "stream"
        return f"waited {limit:g} s for {title} to {goal}\n{seen}"

    def _disconnect(self) -> None:
        if self._session:
            self._session.connection.close()
            self._session = None


def require_running(cluster: Cluster) -> None:
    if not cluster.pid:
        raise ServerError(
            f"{cluster.title} is not running, so it cannot catch up; call start() first"
            f"\n{cluster.diagnosis()}"
        )


def refuse_if_diverged(cluster: Cluster, ours: History, top: Cluster) -> None:
    """Raise unless all of `ours` is what `top` has, or may yet get."""
    theirs = wal.history(top)
    if not (theirs.includes(ours) or (top.is_standby and ours.includes(theirs))):
        raise ServerError(divergence(cluster, ours, theirs))


def refuse_if_it_lacks(ours: History, given: History, top: Cluster) -> None:
    """Raise unless `ours` holds all of `given`.

    A copy has no WAL from before it was made, so the node at the `top` of its chain is asked too.
    """
    is_contradicted = False
    if top is not given.cluster:
        longer = History.of(top, NEVER)
        is_contradicted = longer.includes(ours) and not longer.agrees_with(given)
    if is_contradicted or not ours.includes(given):
        raise ServerError(
            f"{ours.cluster.title} has diverged from {given.cluster.title}, and will never have "
            f"what that node had written up to {control.as_text(given.end)}"
        )


def divergence(cluster: Cluster, ours: History, theirs: History) -> str:
    title, their_title = cluster.title, theirs.cluster.title
    if ours.system_identifier != theirs.system_identifier:
        return (
            f"{title} and {their_title} are unrelated clusters, with different system identifiers; "
            "use that node's standby(), or subscribe() for logical replication"
        )
    how = rewind_obstacle(cluster, ours, theirs) or (
        f"it is on timeline {ours.timeline}, not {theirs.timeline}, with WAL that only it has; to "
        f"discard that, {'' if theirs.cluster.pid else 'start that node and '}follow() with "
        "rewind=True"
    )
    return f"{title} has diverged from {their_title}: {how}"


def rewind_obstacle(cluster: Cluster, ours: History, theirs: History) -> str | None:
    """Why pg_rewind cannot mend a divergence, and what to do instead."""
    if not ours.can_rewind_to(theirs):
        cause = f"each has its own WAL on timeline {min(ours.timeline, theirs.timeline)}"
        if ours.timeline != theirs.timeline and ours.agrees_with(theirs):
            cause = "its WAL from where they parted is gone"
        return f"{cause}, which not even pg_rewind can mend; use that node's standby()"
    if not control.read(cluster).logs_hint_bits:
        return "pg_rewind needs data checksums or wal_log_hints on it; use that node's standby()"
    if not (source := theirs.cluster).pid:
        return None
    needs = "pg_rewind needs {} on that node; apply() it there, and follow() with rewind=True"
    if not source.takes_connections:
        return needs.format("hot_standby")
    with Session(source, control=True) as session:
        is_on = session.value("show full_page_writes") == "on"
    return None if is_on else needs.format("full_page_writes")


def refuse_if_wal_is_gone(cluster: Cluster, position: int, upstream: Cluster) -> None:
    theirs = History.of(upstream, NEVER)
    if theirs.has_dropped(position) and not _may_restore(cluster, theirs.segment(position)):
        raise ServerError(
            f"{cluster.title} can never catch up: it needs the WAL from "
            f"{control.as_text(position)} on, which is gone from {upstream.title}, or is older "
            "than that node. Raise wal_keep_size there, or give the standby a slot=, before it "
            "falls this far behind; now it takes a new standby()"
        )


def _refuse_if_fork_is_missing(ours: History, theirs: History) -> None:
    for name in theirs.missing_forks(ours.timeline):
        if f"{name} has already been" in ours.cluster.diagnosis():
            raise ServerError(
                f"{ours.cluster.title} cannot catch up: it needs the segment {name}, which "
                f"{theirs.cluster.title} renamed when it was promoted; follow() that node again"
            )


def _may_restore(cluster: Cluster, segment: str) -> bool:
    if cluster.restore_dir:
        return segment in cluster.runtime.list_dir(cluster.restore_dir)
    # The server asks its upstream for a segment only after restore_command has failed.
    command = conf.values(conf.read(cluster), cluster.major).get("restore_command")
    return bool(command) and f"{segment} has already been removed" not in cluster.log_tail()
