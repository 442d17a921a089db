"""The one node type, which plays primary and standby alike, as in PostgreSQL's Cluster.pm."""

from __future__ import annotations

import contextlib
import itertools
import re
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import PurePosixPath
from typing import TypeVar

import psycopg
from psycopg.conninfo import make_conninfo
from psycopg.sql import SQL

from pytest_walshadow.errors import ServerError, SetupError
from pytest_walshadow.nodes import (
    backups,
    conf,
    control,
    replay,
    restores,
    rewinds,
    sessions,
    subscriptions,
    wal,
)
from pytest_walshadow.nodes.backups import Backup
from pytest_walshadow.nodes.history import NEVER, History
from pytest_walshadow.nodes.links import Link, listens_at, state_of
from pytest_walshadow.nodes.replay import Replay
from pytest_walshadow.nodes.server import Server, control_session
from pytest_walshadow.nodes.sessions import DATABASE, Session
from pytest_walshadow.nodes.subscriptions import Subscription
from pytest_walshadow.nodes.wal import LSN
from pytest_walshadow.runtime.cluster import RECOVERY_SIGNAL, STANDBY_SIGNAL, Cluster
from pytest_walshadow.runtime.factory import ClusterFactory
from pytest_walshadow.runtime.waits import time_limit
from pytest_walshadow.settings import Floor

NodeT = TypeVar("NodeT", bound="Node")

# By default a standby would wait 5 s after each lost connection.
_STANDBY_DEFAULTS = {"wal_retrieve_retry_interval": "100ms"}
_LOGIN_FILES = ("pg_hba.conf", "pg_ident.conf", "pg_hosts.conf")  # the last from 19 on


class NodeGroup:
    """The living nodes of one test. Their shared directory goes with the last of them."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.backups: weakref.WeakKeyDictionary[Backup, History] = weakref.WeakKeyDictionary()
        self._lock = threading.Lock()
        self._numbers: dict[str, Iterator[int]] = {}
        self._shared_dirs: dict[ClusterFactory, PurePosixPath] = {}
        self._stack = contextlib.ExitStack()

    def free_name(self, stem: str) -> str:
        taken = {node.name for node in self.nodes}
        with self._lock:
            numbers = self._numbers.setdefault(stem, itertools.count(1))
            return next(name for n in numbers if (name := f"{stem}{n}") not in taken)

    def shared_dir(self, factory: ClusterFactory) -> PurePosixPath:
        with self._lock:
            if factory not in self._shared_dirs:
                self._shared_dirs[factory] = self._stack.enter_context(factory.directory("shared"))
            return self._shared_dirs[factory]

    def remove(self, node: Node) -> None:
        with self._lock:
            self.nodes.remove(node)
            if not self.nodes:
                self._shared_dirs.clear()
                self._stack.close()


class Node(Server):
    """A PostgreSQL server, primary or standby, that belongs to one test.

    `node_factory` and `standby` make nodes, and a `Source` and a `Shadow` are nodes too.
    """

    _WAL_LEVEL_REMEDY = 'give it {"wal_level": "logical"}'

    def __init__(
        self,
        factory: ClusterFactory,
        making: contextlib.AbstractContextManager[Cluster],
        name: str,
        group: NodeGroup,
    ) -> None:
        super().__init__(making, name)
        self._group = group
        self._factory = factory
        self._upstream: Node | None = None
        self._via: Link | None = None
        self._slot: str | None = None
        self._links: list[Link] = []
        self._is_archiving = False
        self._first_pid: int | None = None  # of a primary that started with its origin's floor
        self._reached: History | None = None  # what it last caught up with, and by way of whom
        self._reached_by: list[tuple[Cluster, int | None]] = []
        self._cluster.other_passwords = lambda: {
            one.password for node in group.nodes for one in node._cluster.forebears
        }
        group.nodes.append(self)
        self._close_callbacks.callback(group.remove, self)

    @property
    def upstream(self) -> Node | None:
        """The node that it follows, or None."""
        if not self.is_standby:
            return None
        # A test or a daemon may have pointed it elsewhere without follow().
        if found := self._find(conf.primary_conninfo(self._cluster)):
            self._upstream, self._via = found
        return self._upstream

    def _find(self, conninfo: str) -> tuple[Node, Link | None] | None:
        """The node of this group that a conninfo leads to, and the link on the way."""
        if wanted := sessions.host_and_port(conninfo):
            for node in self._group.nodes:
                if wanted in ((node.host, node.port), sessions.host_and_port(node.conninfo)):
                    return node, None
                for link in node._links:
                    if listens_at(link, *wanted):
                        return node, link
        return None

    def lsn(self, kind: str = "flush") -> LSN:
        """A WAL position: `insert`, `write` or `flush`; on a standby also `receive` or `replay`."""
        return wal.marked_position(self._cluster, kind)

    @property
    def shared_dir(self) -> PurePosixPath:
        """A directory that the test's nodes can all write (inside their container, if any)."""
        self._cluster.require_open()
        self._cluster.has_leftovers = True
        return self._group.shared_dir(self._factory)

    @property
    def archive_dir(self) -> PurePosixPath | None:
        """Where it archives its WAL, if it has `archive=True` or inherited that."""
        return backups.archive_dir(self._cluster) if self._is_archiving else None

    # Backups

    def backup(self, *, cold: bool = False) -> Backup:
        """A base backup. A `cold` one stops a running server for the copy, and starts it again."""
        is_up = self._is_up()
        if not (is_up or cold):
            raise ServerError(
                f"{self._cluster.title} is not running; call start() first, or pass cold=True"
            )
        with contextlib.ExitStack() as stack:
            if is_up and cold:
                self.stop()
                stack.callback(self.start)
            backup = Backup(self._factory, self._cluster, self._inheritable_conf())
        self._group.backups[backup] = History.of(self._cluster, NEVER)
        return backup

    def _inheritable_conf(self) -> str:
        return conf.inheritable(conf.read(self._cluster), self.version)

    # Physical replication

    def standby(
        self,
        settings: Mapping[str, object] | None = None,
        *,
        name: str | None = None,
        slot: str | None = None,
        via: Link | None = None,
    ) -> Node:
        """A new node that streams from this one, inherits its conf, and ends with it.

        `name` is its `application_name`. `slot` is a physical slot, which is created here if need
        be. `via` is one of this node's links.
        """
        changes = conf.checked(settings, self.version)
        name = self._group.free_name("standby") if name is None else name
        if not (isinstance(name, str) and re.fullmatch(r"[ -~]{1,63}", name)):
            raise SetupError(f"a standby's name is 1 to 63 printable ASCII characters: {name!r}")
        self._require_followable(via)
        self._create_slot(slot, must_be_free=True)
        # A twin replays its upstream's whole history, which these settings would hold up.
        allows_twin = not any(key.lower().startswith("recovery_") for key in changes)
        making = self._copy_for_standby("standby", allows_twin=allows_twin)
        node = Node(self._factory, making, name, self._group)
        with node._closed_on_failure():
            node._cluster.title = self._factory.title(f"standby {name!r}")
            node._slot, node._is_archiving = slot, self._is_archiving
            node._attach(self, via)
            own = {**conf.address(node._cluster), **node._streaming_settings(via or self)}
            own |= backups.archive_settings(node._cluster) if self._is_archiving else {}
            text = node._with_standby_defaults(self._inheritable_conf())
            files = {conf.MAIN: conf.changed(text, own | changes, self.version), conf.AUTO: ""}
            files |= {
                name: self._cluster.read(name) for name in {*_LOGIN_FILES} & {*self.list_dir()}
            }
            node._write(files | {STANDBY_SIGNAL: ""})
            node._cluster.spawn()
            target = wal.history(self._cluster).end if node._cluster.origin else 0
            node._cluster.await_ready()
            node._await_streaming(target)
        self._stack.callback(node.close)
        return node

    def _copy_for_standby(
        self, role: str, *, allows_twin: bool = True
    ) -> contextlib.AbstractContextManager[Cluster]:
        """The files of a new standby: a base backup, or a twin, which is far quicker to get.

        A twin is another copy of the template or backup that this node was made from. It is as
        good as a base backup while the node differs from that by nothing but a little WAL, all of
        which it still has, and the files that a standby is given anyway.
        """
        cluster, top, list_dir = self._cluster, self._chain()[-1], self._cluster.runtime.list_dir
        origin, tcp, disk = cluster.origin, cluster.endpoint.is_tcp, cluster.is_on_disk
        if (
            allows_twin
            and origin
            and (origin, cluster.identity) == (top._cluster.origin, top._cluster.identity)
            and top._first_pid
            and top._first_pid == top.pid
            and list_dir(cluster.data_dir / "pg_wal")[0] == origin.wal_files[0]
            and len(list_dir(cluster.data_dir / "pg_wal")) <= len(origin.wal_files) + 1
            and {*backups.own_files(cluster)} <= {conf.MAIN, conf.AUTO, *_LOGIN_FILES}
            and not list_dir(cluster.data_dir / "pg_tblspc")
            and not (cluster.identity is None and list_dir(origin.path / "pg_replslot"))
        ):
            return self._factory.cluster(role, like=cluster, tcp=tcp, disk=disk)
        return backups.copy_for_standby(self._factory, cluster, role)

    def _attach(self, upstream: Node, via: Link | None) -> None:
        self._upstream, self._via, self._reached, self._reached_by = upstream, via, None, []
        self._cluster.descend_from(upstream._cluster)

    def _require_followable(self, via: Link | None) -> None:
        self._cluster.require_open()
        if via is not None and via not in self._links:
            raise SetupError(
                f"via must be a link to {self._cluster.title}, from its link(): {via!r}"
            )
        if not self._cluster.pid:
            raise ServerError(f"{self._cluster.title} is not running; call its start() first")

    def _create_slot(self, slot: str | None, *, must_be_free: bool = False) -> None:
        if slot is None:
            return
        with control_session(self) as session:
            found = session.rows(
                "select active from pg_replication_slots where slot_name = %s", [slot]
            )
            if must_be_free and found == [(True,)]:
                title = self._cluster.title
                raise SetupError(f"the slot {slot!r} on {title} is in use; name another")
            if not found:
                session.rows("select pg_create_physical_replication_slot(%s, true)", [slot])

    def _streaming_settings(self, path: Node | Link) -> dict[str, object]:
        return {
            "primary_conninfo": make_conninfo(path.conninfo, application_name=self.name),
            "primary_slot_name": self._slot,
        }

    def _with_standby_defaults(self, text: str) -> str:
        present = conf.values(text, self.version)
        missing = {name: value for name, value in _STANDBY_DEFAULTS.items() if name not in present}
        return conf.changed(text, missing, self.version)

    def follow(
        self,
        upstream: Node,
        *,
        rewind: bool = False,
        via: Link | None = None,
        slot: str | None = None,
    ) -> None:
        """Restart as a standby of `upstream`, and wait until it streams.

        With `rewind`, pg_rewind first discards what only this node has, as after a failover. A
        node that is refused stays as it was. `slot` replaces the one that it had, if any.
        """
        self._cluster.require_open()
        if not isinstance(upstream, Node):
            raise SetupError(f"follow() takes a node, and a link only as via=, not {upstream!r}")
        upstream._require_followable(via)
        if self in upstream._chain():
            reason = "is itself" if upstream is self else "follows it; promote that node first"
            raise SetupError(
                f"{self._cluster.title} cannot follow {upstream._cluster.title}, which {reason}"
            )
        above = upstream._clusters()
        if self.pid:
            # A primary's clean stop would write WAL, and wait for standbys that may be cut off.
            is_abrupt = rewinds.plan(self._cluster, above, rewind)[1] or not self.is_standby
            self.stop("immediate" if is_abrupt else "fast")
        ours, source = rewinds.plan(self._cluster, above, rewind)
        upstream._create_slot(slot or self._slot)
        self._slot = slot or self._slot
        self._attach(upstream, via)
        self._owes_password = False
        self._cluster.use_password(upstream._cluster.password)
        self._cluster.runtime.remove(self.data_dir / RECOVERY_SIGNAL)
        self._become_standby(via or upstream, control.read(upstream._cluster).floor)
        if source:
            rewinds.rewind(ours, source)
        else:
            backups.drop_later_timelines(self._cluster, self.data_dir, ours.timeline)
            backups.supply_forks(ours, History.of(upstream._cluster, NEVER))
        # After a rewind, the node opens only once it has all that its upstream had inserted.
        timeline = wal.history(upstream._cluster).timeline
        self.start()
        self._await_streaming(0, timeline)
        self._tidy_up_after_following(upstream, ours)

    def _tidy_up_after_following(self, upstream: Node, ours: History) -> None:
        nodes = [*self._group.nodes]
        for node in nodes:
            if node._slot and node._upstream is self and node.is_standby:
                self._create_slot(node._slot)  # pg_rewind drops every slot
        histories = [*self._group.backups.values()]
        for node in nodes:
            with contextlib.suppress(ServerError):  # it has no files yet, or no longer
                histories.append(History.of(node._cluster, NEVER))
        family = [one for one in histories if one.system_identifier == ours.system_identifier]
        for node in (self, upstream):
            History.of(node._cluster, NEVER).remove_copies(min(one.timeline for one in family))

    def _become_standby(self, path: Node | Link, floor: Floor) -> None:
        present = conf.values(conf.read(self._cluster), self.version)
        stale = [name for name in present if name.startswith("recovery_target")]
        if present.get("restore_command") == restores.command(self._cluster):
            stale.append("restore_command")
        changes = conf.shortfall(self._cluster, floor) | self._streaming_settings(path)
        write, _ = self._plan_change(dict.fromkeys(stale) | changes)
        write()
        self._write({conf.MAIN: self._with_standby_defaults(self.conf), STANDBY_SIGNAL: ""})

    def _await_streaming(self, target: int, timeline: int = 0) -> None:
        """Wait until both ends agree that WAL flows, so that a test finds them so."""
        chain = self._clusters()
        for step in (Replay(chain, target, timeline), Replay(chain, by_report=True)):
            step.wait(self.timeout, self._describe_chain)

    def catch_up(self, timeout: float | None = None, *, lsn: str | None = None) -> None:
        """Wait until all that the primary has written so far, or up to `lsn`, is replayed here.

        In a cascade that is the primary at its top. If a node on the way was stopped cleanly, it
        is all that this node had. A standby with another history never counts as caught up.
        """
        limit = time_limit(timeout, self.timeout)
        self._require_standby()
        replay.require_running(self._cluster)
        chain = self._chain()
        top, position = chain[-1]._cluster, None if lsn is None else int(LSN(lsn))
        if position is None and top is self._cluster:
            raise SetupError(f"{top.title} follows no node; pass the lsn= to wait for")
        top.require_open()
        if position is None and not (top.pid or control.read(top).is_shut_down):
            raise sessions.NodeUnreachable(
                f"cannot connect to {top.title}: it is not running\nAfter a crash not all of its "
                f"WAL may have left it; start() it, or give catch_up() an lsn=\n{top.diagnosis()}"
            )
        # Flushing also lets an `lsn` arrive that was only inserted.
        theirs = wal.history(top, max(limit, wal.MIN_QUERY_TIME))
        streams = [node._fetch_wal() for node in reversed(chain[:-1])]
        clusters = [node._cluster for node in chain]
        if position is None:
            wanted = Replay(
                clusters, theirs.end, theirs.timeline if all(streams) and top.pid else 0
            )
        else:
            wanted = Replay(clusters, position, horizon=position)
        replayed = wanted.wait(limit, self._describe_chain)
        self._refuse_shared_tablespaces()
        if position is None:
            self._confirm_history(clusters, replayed, theirs)
        elif given := wal.history_behind(lsn):
            replay.refuse_if_it_lacks(History.of(self._cluster, replayed), given, top)
        else:
            replay.refuse_if_diverged(self._cluster, History.of(self._cluster, position), top)

    def _confirm_history(self, chain: list[Cluster], replayed: int, theirs: History) -> None:
        """While the same servers run, histories can only grow, and are not compared again."""
        cluster, top = chain[0], chain[-1]
        if (route := [(one, one.pid) for one in chain]) != self._reached_by:
            # Streaming overwrites pg_wal, so what it had reached before is a witness too.
            for ours in filter(None, (History.of(cluster, replayed), self._reached)):
                replay.refuse_if_diverged(cluster, ours, top)
        self._reached, self._reached_by = theirs, route
        if cluster.password != top.password:
            cluster.use_password(top.password)

    def _fetch_wal(self) -> bool:
        """Have WAL brought here, unless it is streamed. Returns whether it is."""
        return True

    def _refuse_shared_tablespaces(self, *, replays_on: bool = False) -> None:
        """With `replays_on`, also one that it has yet to hear of."""
        own = backups.outside_tablespaces(self._cluster)
        if self._upstream and (own or replays_on):
            upstream = self._upstream._cluster
            unheard = () if replays_on else backups.outside_tablespaces(upstream)
            backups.refuse_tablespaces(upstream, self._title, dict.fromkeys(unheard, "") | own)

    def _chain(self) -> list[Node]:
        """This node, its upstream, and so on, as far as one that is stopped or follows none."""
        chain = [self]
        while chain[-1].pid and (upstream := chain[-1].upstream) and upstream not in chain:
            chain.append(upstream)
        return chain

    def _clusters(self) -> list[Cluster]:
        return [node._cluster for node in self._chain()]

    def _describe_chain(self) -> str:
        return "\n".join(describe(node) for node in self._chain())

    def pause(self) -> None:
        """Pause replay, and wait until it has paused. A restart ends the pause."""
        self._require_standby()
        is_paused = "select pg_get_wal_replay_pause_state() = 'paused'"
        self._command("pg_wal_replay_pause()", lambda session: session.value(is_paused))
        self._refuse_shared_tablespaces()

    def resume(self) -> None:
        """Resume replay."""
        self._require_standby()
        self._refuse_shared_tablespaces(replays_on=True)
        with control_session(self) as session:
            control.refuse_if_below_floor(self._cluster, session)
            session.rows("select pg_wal_replay_resume()")

    def promote(self) -> None:
        """End recovery and wait until writes are accepted. It stays a primary from then on."""
        self._require_standby()
        if self._cluster.takes_connections:
            with control_session(self) as session:
                control.refuse_if_below_floor(self._cluster, session)
            self._command("pg_promote(wait => false)", self._has_left_recovery)
        else:
            self.run("pg_ctl", "promote")  # which waits for pg_control, and not for the postmaster
            self._cluster.wait_until(lambda: self._cluster.takes_connections, "accept connections")
        self._settle_password()
        self._refuse_shared_tablespaces()

    def _has_left_recovery(self, session: Session) -> bool:
        """Replay first finishes the WAL that it has, in which the primary may raise a limit."""
        try:
            control.refuse_if_below_floor(self._cluster, session)
        except psycopg.errors.ObjectNotInPrerequisiteState:  # "recovery is not in progress"
            return True
        return False

    def _require_standby(self) -> None:
        # If all of its files are gone, the call's own failure says more.
        if not self.is_standby and self._cluster.runtime.peek(self.data_dir / "PG_VERSION"):
            history = "was promoted, and is now" if self._upstream else "is"
            raise ServerError(
                f"{self._cluster.title} {history} a primary, and this call needs a standby; "
                "standby() makes a new one, and follow() turns this node into one"
            )

    def _command(self, call: str, has_effect: Callable[[Session], object]) -> None:
        cluster = self._cluster
        with control_session(self) as session:
            try:
                session.rows(f"select {call}")
                cluster.wait_until(lambda: has_effect(session), f"act on {call}")
            except psycopg.OperationalError as error:
                raise sessions.NodeUnreachable(
                    f"{call} failed on {cluster.title}: {error}\n{cluster.diagnosis()}"
                ) from None

    # Links and logical replication

    def link(self) -> Link:
        """A new path to this node, which a test can cut, stall or delay."""
        self._cluster.require_open()
        self._cluster.has_leftovers = True
        self._links.append(Link(self._factory, self._cluster, self._stack))
        return self._links[-1]

    def create_logical_slot(self, name: str, plugin: str, *, dbname: str = DATABASE) -> None:
        """Create a slot for logical decoding.

        On a standby the SQL function alone would wait until the primary next logs a snapshot.
        """
        self._prepare_to_decode()
        statement = SQL("select pg_create_logical_replication_slot({}, {})").format(name, plugin)
        subscriptions.create_slot(self._cluster, statement, dbname, self._clusters())

    def _prepare_to_decode(self) -> None:
        for node in dict.fromkeys([self._chain()[-1], self]):
            remedy = node._WAL_LEVEL_REMEDY
            subscriptions.require_logical_wal(node._cluster, remedy, has_the_slot=node is self)
        if self.upstream:
            self.catch_up()

    def subscribe(
        self,
        publisher: Node,
        *,
        tables: Iterable[str] | None = None,
        dbname: str = DATABASE,
        via: Link | None = None,
        **options: object,
    ) -> Subscription:
        """Replicate `tables` from `publisher` logically; by default, all that both nodes have.

        The publisher needs `wal_level = logical`, and may be a standby. `options` are those of
        CREATE SUBSCRIPTION, like `failover=True`.
        """
        if not isinstance(publisher, Node):
            raise SetupError(f"subscribe() takes the node that publishes, not {publisher!r}")
        publisher._require_followable(via)
        cluster, chain = self._cluster, publisher._clusters()
        subscriptions.require_able_to_subscribe(cluster, chain)
        publisher._prepare_to_decode()
        tables = [tables] if isinstance(tables, str) else tables
        name = subscriptions.publish(chain[-1], cluster, self.name, tables, dbname)
        if publisher.upstream:  # with no publication there yet, the subscription would be empty
            publisher.catch_up()
        subscriptions.create(cluster, chain, name, (via or publisher).conninfo, dbname, options)

        def find_publisher(conninfo: str) -> list[Cluster]:
            """After a failover, ALTER SUBSCRIPTION may have named another node."""
            found, _ = publisher._find(conninfo) or (publisher, None)
            return found._clusters()

        return Subscription(name, cluster, dbname, find_publisher)


def group_of(node: Node) -> NodeGroup:
    return node._group


def describe(node: Node) -> str:
    """One line with its role, its upstream and its WAL position."""
    role = "standby" if node.is_standby else "primary"
    if upstream := node.upstream:
        role += f" of {upstream.name}"
        role += f" via a link ({state_of(node._via)})" if node._via else ""
    try:
        return f"{node.name}: {role}, {wal.describe(node._cluster)}"
    except (ServerError, psycopg.Error) as error:
        reason = str(error).partition("\n")[0]
        return f"{node.name}: {role}, not answering ({reason})"


def create_primary(
    kind: type[NodeT],
    factory: ClusterFactory,
    settings: Mapping[str, object] | None = None,
    *,
    name: str | None = None,
    group: NodeGroup | None = None,
    backup: Backup | None = None,
    restore_from: Node | None = None,
    initdb: Sequence[str] = (),
    archive: bool = False,
    tcp: bool = False,
    disk: bool = False,
    start: bool = True,
) -> NodeT:
    """What `node_factory` does. The caller closes the node."""
    changes = conf.checked(settings, factory.major)
    _check_origin(backup, restore_from, initdb)
    targets = [key for key in changes if key.lower().startswith("recovery_target")]
    if targets and backup and start and not restore_from:
        raise SetupError(
            f"the server would ignore {targets[0]}, as it has no WAL to recover from; pass "
            "restore_from=, or start=False and write recovery.signal yourself"
        )
    group = group or NodeGroup()
    role, name = name or "node", name or group.free_name("node")
    making: contextlib.AbstractContextManager[Cluster]
    if backup:
        making = backups.copy_of(backup, factory, role, tcp=tcp, disk=disk)
    else:
        making = factory.cluster(role, initdb=initdb, tcp=tcp, disk=disk)
    node = kind(factory, making, name, group)
    with node._closed_on_failure():
        cluster, node._is_archiving = node._cluster, archive
        cluster.title = factory.title(role if role == name else f"node {name!r}")
        own = backups.archive_settings(cluster) if archive else {}
        if backup:
            # Only a URL for TCP shows the password, and only a port is ever used again.
            node._owes_password = cluster.endpoint.is_tcp
            if restore_from or (start and backups.needs_archive_recovery(backup)):
                own["restore_command"] = restores.command(cluster)
        else:
            own |= conf.primary_defaults(cluster)
        text = backup.conf if backup else node.conf
        text = conf.changed(text, own | changes | conf.address(cluster), factory.major)
        node._write({conf.MAIN: text, conf.AUTO: ""})
        if "restore_command" in own:
            cluster.descend_from(*(restore_from._clusters() if restore_from else ()))
            restores.restore(cluster, (restore_from or node)._cluster, changes, start=start)
            node._settle_password()
        elif start:
            is_as_copied = not node._owes_password
            node.start()
            if is_as_copied and not conf.changes_pg_control(changes, factory.major):
                node._first_pid = node.pid
    return node


def _check_origin(backup: object, restore_from: object, initdb: object) -> None:
    if not isinstance(backup, Backup | None):
        raise SetupError(f"backup must be what a node's backup() returned, not {backup!r}")
    if not isinstance(initdb, list | tuple) or not all(isinstance(arg, str) for arg in initdb):
        raise SetupError(f'initdb is a list of arguments, like ["--wal-segsize=1"], not {initdb!r}')
    if backup and initdb:
        raise SetupError("a node from a backup is not made by initdb; pass initdb= to its original")
    if restore_from is None:
        return
    if not (isinstance(restore_from, Node) and backup):
        raise SetupError("restore_from takes a node, whose WAL is replayed on a backup= of it")
    restore_from._cluster.require_open()
    if not restore_from.archive_dir:
        raise SetupError(
            f"{restore_from._cluster.title} has no archive to restore from; give it archive=True"
        )
