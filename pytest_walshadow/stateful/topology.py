"""A primary, its standbys, and the faults that they suffer.

Each operation ends on a condition, and each choice is read from the record that is kept here.
So the same operations lead to the same data, however the servers are scheduled.
"""

import contextlib
from collections.abc import Mapping
from typing import Literal

import psycopg

from pytest_walshadow.errors import WalshadowError
from pytest_walshadow.nodes import wal
from pytest_walshadow.nodes.links import Link
from pytest_walshadow.nodes.node import Node
from pytest_walshadow.nodes.server import cluster_of, control_session
from pytest_walshadow.runtime.waits import meanwhile

Fault = Literal["cut", "stall", "pause"]

# The receiver reports nothing until it gets past what the standby had at its start.
_HAS_RECEIVED = "select greatest(pg_last_wal_receive_lsn(), pg_last_wal_replay_lsn()) >= '{end}'"
_HAS_SENDERS = """
    select count(*) = {count} from pg_stat_replication where application_name = '{name}'
"""
_FAILOVER_SLOTS = """
    select slot_name, restart_lsn::text, catalog_xmin::text, confirmed_flush_lsn::text
    from pg_replication_slots where failover and not temporary and invalidation_reason is null
"""
# A copy stays temporary while its slot needs WAL or catalog rows that the standby may lack.
_IS_SYNCED = """
    select count(*) = 1 from pg_replication_slots
    where slot_name = %s and synced and (
        temporary and (restart_lsn > %s::pg_lsn or age(catalog_xmin) < age(%s::xid))
        or not temporary and confirmed_flush_lsn >= %s::pg_lsn)
"""
_END_BLOCKED_COMMITS = """
    select pg_terminate_backend(pid) from pg_stat_activity
    where wait_event = 'SyncRep' and clock_timestamp() - query_start > make_interval(secs => %s)
"""


class Topology:
    """A standby has one fault at a time. The nth of `standbys` uses the slot `standbyN`."""

    def __init__(self, primary: Node, stack: contextlib.ExitStack, *, has_links: bool) -> None:
        self._stack = stack
        self.primary = primary
        self.standbys: list[Node] = []
        self.faults: dict[Node, Fault] = {}
        self._has_links = has_links
        self._links: dict[tuple[Node, str], Link] = {}  # by primary, and the standby's name
        # Those that receive nothing, in the order in which that began, and what they replayed
        # before their link failed. A paused one has no such position: a start ends its fault.
        self._left_behind: dict[Node, str | None] = {}

    def add_standby(self, name: str, conf: Mapping[str, object]) -> None:
        slot = f"standby{len(self.standbys) + 1}"
        self.standbys.append(self.primary.standby(conf, name=name, slot=slot, via=self._link(name)))

    def limit_statements(self, seconds: float) -> None:
        """Another driver's blocked commit cannot raise our error, so it loses its connection."""

        def end_blocked_commits() -> None:
            with (
                contextlib.suppress(WalshadowError, psycopg.Error),
                control_session(self.primary) as own,
            ):
                own.rows(_END_BLOCKED_COMMITS, [2 * seconds])

        for node in (self.primary, *self.standbys):
            cluster_of(node).statement_timeout = seconds
        self._stack.enter_context(meanwhile(end_blocked_commits, every=seconds))

    def _link(self, name: str) -> Link | None:
        if not self._has_links:
            return None
        if (path := (self.primary, name)) not in self._links:
            self._links[path] = self.primary.link()
        return self._links[path]

    def catch_up(self) -> None:
        """Wait until all that can arrive has arrived, and is replayed unless replay is paused."""
        for standby in self._receiving():
            if standby in self.faults:
                end = wal.flush(cluster_of(self.primary), self.primary.timeout)
                _await(standby, _HAS_RECEIVED.format(end=end))
            else:
                standby.catch_up()
                self._await_slots(standby)

    def _receiving(self) -> list[Node]:
        return [standby for standby in self.standbys if standby not in self._left_behind]

    def _await_slots(self, standby: Node) -> None:
        if standby.version < 17 or "sync_replication_slots" not in standby.conf.lower():
            return
        with control_session(self.primary) as there, control_session(standby) as here:
            is_on = here.value("show sync_replication_slots") == "on"
            slots = there.rows(_FAILOVER_SLOTS) if is_on else []

            def are_synced() -> bool:
                here.rows("select pg_reload_conf()")  # wakes the worker from a nap of up to 30 s
                return all(here.value(_IS_SYNCED, slot) for slot in slots)

            cluster_of(standby).wait_until(are_synced, "synchronize the failover slots")

    def begin(self, fault: Fault, standby: Node) -> None:
        self.catch_up()
        self.faults[standby] = fault
        if fault == "pause":
            standby.pause()
            return
        self._left_behind[standby] = standby.lsn("replay")
        self._set_link(standby)
        if fault == "cut":
            self._await_senders(standby, 0)

    def heal(self, standby: Node) -> None:
        if self.faults.pop(standby) == "pause":
            standby.resume()
        self._left_behind.pop(standby, None)
        self._set_link(standby)
        self._await_streaming(standby)

    def _set_link(self, standby: Node) -> None:
        if link := self._link(standby.name):
            {"cut": link.cut, "stall": link.stall}.get(self.faults.get(standby, ""), link.heal)()

    def _await_streaming(self, standby: Node) -> None:
        standby.catch_up()
        self._await_senders(standby, 1)

    def _await_senders(self, standby: Node, count: int) -> None:
        _await(self.primary, _HAS_SENDERS.format(count=count, name=standby.name).strip())

    def start_again(self, node: Node, *, is_killed: bool) -> None:
        self.catch_up()
        if node is self.primary:
            self._disconnect()
        (node.kill if is_killed else node.stop)()
        node.start()
        if node is self.primary:
            self._reconnect()
        elif self.faults.get(node, "pause") == "pause":  # a start ends a pause
            self.faults.pop(node, None)
            self._left_behind.pop(node, None)
            self._await_streaming(node)
        else:
            node.catch_up(lsn=self._left_behind[node])

    def _disconnect(self) -> None:
        """What a stalled link holds is lost. A clean stop would wait for it to arrive."""
        for standby in self.standbys:
            if link := self._link(standby.name):
                link.cut()

    def _reconnect(self) -> None:
        """One at a time: among equals, the first to connect becomes the synchronous standby."""
        for standby in self.standbys:
            self._set_link(standby)
            if standby not in self.faults:
                self._await_streaming(standby)
            else:  # only replay asks for a new connection, so a paused one gets none
                self._left_behind.setdefault(standby, None)

    def fail_over(self) -> None:
        self.catch_up()
        old, new = self.primary, (self._receiving() or [*self._left_behind][::-1])[0]
        self._disconnect()
        old.kill()
        # pg_rewind drops the slots only if it has work to do.
        old.run("sh", "-c", "rm -rf pg_replslot/*")
        new.promote()
        self.primary, self.standbys[self.standbys.index(new)] = new, old
        self.faults.clear()
        self._left_behind.clear()
        for number, standby in enumerate(self.standbys, 1):
            self._set_link(standby)
            standby.follow(new, rewind=True, via=self._link(standby.name), slot=f"standby{number}")
        self.catch_up()


def _await(node: Node, condition: str) -> None:
    """In a session that the machine's `conf` cannot disable."""
    with control_session(node) as session:
        cluster_of(node).wait_until(
            lambda: session.value(condition), f"answer {condition!r} with True"
        )
