"""The one node type, which plays primary and standby alike, as in PostgreSQL's Cluster.pm."""

from __future__ import annotations

import contextlib
import itertools
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import PurePosixPath
from typing import TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.sql import SQL

from pytest_walshadow.errors import ServerError, SetupError, UnavailableError
from pytest_walshadow.nodes import backups, conf, sessions, subscriptions, wal
from pytest_walshadow.nodes.backups import RECOVERY_SIGNAL, STANDBY_SIGNAL, Backup
from pytest_walshadow.nodes.links import Link
from pytest_walshadow.nodes.server import Server
from pytest_walshadow.nodes.sessions import DATABASE, Rows
from pytest_walshadow.nodes.subscriptions import Subscription
from pytest_walshadow.nodes.wal import LSN, ReplayTarget
from pytest_walshadow.runtime.cluster import Cluster
from pytest_walshadow.runtime.factory import ClusterFactory
from pytest_walshadow.runtime.waits import time_limit, wait_until

NodeT = TypeVar("NodeT", bound="Node")

# Not the default of 5 s, which a standby would wait after each lost connection.
_STANDBY_DEFAULTS = {"wal_retrieve_retry_interval": "100ms"}
_HAS_REPORTED = """
    select count(*) > 0 from pg_stat_replication
    where application_name = %s and state = 'streaming' and replay_lsn >= %s::pg_lsn
"""
_HAS_DIVERGED = re.compile(
    r"forked off current database system timeline|of the primary is behind recovery timeline"
    r"|is not a child of|is not in this server's history"
)
_ANYWHERE = LSN("0/0")


class NodeGroup:
    """The living nodes of one test. Their shared directory goes with the last of them."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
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
        self.group = group
        """For the plugin: the nodes that were made by the same test."""
        self._factory = factory
        self._upstream: Node | None = None
        self._via: Link | None = None
        self._slot: str | None = None
        self._links: list[Link] = []
        self._archives: list[PurePosixPath] = []  # its own last, after those of its past
        group.nodes.append(self)
        self._close_callbacks.callback(group.remove, self)

    @property
    def upstream(self) -> Node | None:
        """The node that it follows, or None."""
        if not self.is_standby:
            return None
        # A test or a daemon may have pointed it elsewhere without follow().
        if found := self._find(conf.primary_conninfo(self.cluster)):
            self._upstream, self._via = found
        return self._upstream

    def _find(self, conninfo: str) -> tuple[Node, Link | None] | None:
        """The node of this group that a conninfo leads to, and the link on the way."""
        if wanted := sessions.host_and_port(conninfo):
            for node in self.group.nodes:
                if wanted in ((node.host, node.port), sessions.host_and_port(node.conninfo)):
                    return node, None
                for link in node._links:
                    if link.listens_at(*wanted):
                        return node, link
        return None

    def lsn(self, kind: str = "flush") -> LSN:
        """A WAL position: `insert`, `write` or `flush`; on a standby also `receive` or `replay`."""
        return wal.position(self.cluster, kind)

    def describe(self) -> str:
        """One line with its role, its upstream and its WAL position."""
        is_standby = self.is_standby
        role = "standby" if is_standby else "primary"
        if upstream := self.upstream:
            role += f" of {upstream.name}"
            role += f" via a link ({self._via.state})" if self._via else ""
        try:
            return f"{self.name}: {role}, {wal.describe(self.cluster, is_standby=is_standby)}"
        except (ServerError, psycopg.Error) as error:
            reason = str(error).partition("\n")[0]
            return f"{self.name}: {role}, not answering ({reason})"

    @property
    def shared_dir(self) -> PurePosixPath:
        """A directory that the test's nodes can all write (inside their container, if any)."""
        self.cluster.require_open()
        return self.group.shared_dir(self._factory)

    @property
    def archive_dir(self) -> PurePosixPath | None:
        """Where it archives its WAL, if it has `archive=True` or inherited that."""
        own = backups.archive_dir(self.cluster)
        return own if own in self._archives else None

    # Backups

    def backup(self, *, cold: bool = False) -> Backup:
        """A base backup. A `cold` one stops a running server for the copy, and starts it again."""
        is_up = self._is_up()
        if not (is_up or cold):
            raise ServerError(
                f"{self.cluster.title} is not running; call start() first, or pass cold=True"
            )
        with contextlib.ExitStack() as stack:
            if is_up and cold:
                self.stop()
                stack.callback(self.start)
            return Backup(self._factory, self.cluster, self._inheritable_conf())

    def _inheritable_conf(self) -> str:
        return conf.inheritable(conf.read(self.cluster), self.version)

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
        name = self.group.free_name("standby") if name is None else name
        if not (isinstance(name, str) and re.fullmatch(r"[ -~]{1,63}", name)):
            raise SetupError(f"a standby's name is 1 to 63 printable ASCII characters: {name!r}")
        self._require_followable(via)
        if slot is not None and (slot,) in self._active_slots():
            raise SetupError(f"the slot {slot!r} on {self.cluster.title} is in use; name another")
        self._create_slot(slot)
        # A twin replays its upstream's whole history, which these settings would hold up.
        allows_twin = not any(key.lower().startswith("recovery_") for key in changes)
        making, is_twin = self._copy_for_standby(self, "standby", allows_twin=allows_twin)
        node = Node(self._factory, making, name, self.group)
        with node._closed_on_failure():
            node.cluster.title = node.cluster.title.replace("standby", f"standby {name!r}", 1)
            node._upstream, node._via, node._slot = self, via, slot
            own = {**conf.address(node.cluster), **node._streaming_settings(via or self)}
            if self.archive_dir:
                own |= backups.archive_settings(node.cluster)
                node._archives = [*self._archives, backups.archive_dir(node.cluster)]
            text = node._with_standby_defaults(self._inheritable_conf())
            text = conf.changed(text, own | changes, self.version)
            node._write({conf.MAIN: text, conf.AUTO: "", STANDBY_SIGNAL: ""})
            node.cluster.spawn()
            target = self._own_end() if is_twin else ReplayTarget(_ANYWHERE)
            node.cluster.await_ready()
            node._await_streaming(target)
            node._pristine_pid = node.pid if is_twin else None
        self._stack.callback(node.close)
        return node

    @staticmethod
    def _copy_for_standby(
        upstream: Node, role: str, *, allows_twin: bool = True
    ) -> tuple[contextlib.AbstractContextManager[Cluster], bool]:
        """The files of a new standby, and whether they are a twin's.

        A twin is a copy of the template or backup that `upstream` was made from. While `upstream`
        still has all the WAL since then, it serves as a base backup, and is far quicker to get.
        """
        factory, original = upstream._factory, upstream.cluster
        tcp, disk = original.endpoint.is_tcp, original.is_on_disk

        @contextlib.contextmanager
        def backed_up() -> Iterator[Cluster]:
            with factory.empty_cluster(role, tcp=tcp, disk=disk) as cluster:
                backups.copy_for_standby(original, cluster)
                cluster.use_password(original.password)
                yield cluster

        if allows_twin and upstream._can_have_twin():
            return factory.cluster(role, like=original, tcp=tcp, disk=disk), True
        return backed_up(), False

    def _can_have_twin(self) -> bool:
        is_pristine = self._pristine_pid is not None and self._pristine_pid == self.pid
        has_hardly_moved = is_pristine and wal.has_first_wal_files(self.cluster)
        return has_hardly_moved and not backups.outside_tablespaces(self.cluster)

    def _require_followable(self, via: Link | None) -> None:
        self.cluster.require_open()
        if via is not None and via not in self._links:
            raise SetupError(
                f"via must be a link to {self.cluster.title}, from its link(): {via!r}"
            )
        if not self.cluster.find_running():
            raise ServerError(f"{self.cluster.title} is not running; call its start() first")

    def _active_slots(self) -> Rows:
        with self.control() as session:
            return session.rows("select slot_name from pg_replication_slots where active")

    def _create_slot(self, slot: str | None) -> None:
        if slot is not None:
            with self.control() as session:
                session.rows(
                    "select pg_create_physical_replication_slot(%(slot)s, true) where not exists"
                    " (select from pg_replication_slots where slot_name = %(slot)s)",
                    {"slot": slot},
                )

    def _streaming_settings(self, path: Node | Link) -> dict[str, object]:
        return {
            "primary_conninfo": make_conninfo(path.conninfo, application_name=self.name),
            "primary_slot_name": self._slot,
        }

    def _with_standby_defaults(self, text: str) -> str:
        present = conf.names(text, self.version)
        missing = {name: value for name, value in _STANDBY_DEFAULTS.items() if name not in present}
        return conf.changed(text, missing, self.version)

    def follow(self, upstream: Node, *, rewind: bool = False, via: Link | None = None) -> None:
        """Restart as a standby of `upstream`, and wait until it streams.

        With `rewind`, pg_rewind first discards what only this node has, as after a failover.
        """
        self._require_able_to_follow(upstream, via)
        # A clean stop would wait for standbys that may be cut off, and pg_rewind needs none.
        self.stop("immediate" if rewind and not self.is_standby else "fast")
        if rewind:
            backups.rewind(self.cluster, upstream.cluster)
        upstream._create_slot(self._slot)
        self._upstream, self._via = upstream, via
        self._owes_password = False
        self.cluster.use_password(upstream.cluster.password)
        self._archives = [*upstream._archives, *self._archives]
        self.cluster.runtime.remove(self.data_dir / RECOVERY_SIGNAL)
        self._become_standby(via or upstream)
        # After a rewind, the node opens only once it has all that its upstream had inserted.
        timeline = upstream._chain_end(self.timeout).timeline
        logged = self.cluster.log_size()
        try:
            self.start()
            self._await_streaming(ReplayTarget(_ANYWHERE, timeline), logged)
        except ServerError:
            self._refuse_if_diverged(logged)
            raise

    def _require_able_to_follow(self, upstream: Node, via: Link | None) -> None:
        self.cluster.require_open()
        if not isinstance(upstream, Node):
            raise SetupError(f"follow() takes a node, and a link only as via=, not {upstream!r}")
        upstream._require_followable(via)
        cannot = f"{self.cluster.title} cannot follow {upstream.cluster.title}"
        chain = upstream._chain()
        if self in chain:
            reason = "is itself" if upstream is self else "follows it; promote that node first"
            raise SetupError(f"{cannot}, which {reason}")
        ours, theirs = wal.control_file(self.cluster), wal.control_file(upstream.cluster)
        if ours.system_identifier != theirs.system_identifier:
            raise SetupError(
                f"{cannot}: they are unrelated clusters, with different system identifiers; "
                "use that node's standby(), or subscribe() for logical replication"
            )
        has_been_primary = not self.is_standby and self.cluster.log_size()
        if has_been_primary and ours.timeline == upstream._chain_end(self.timeout).timeline:
            raise SetupError(
                f"{cannot}: each has written its own WAL on timeline {ours.timeline}, which not "
                "even pg_rewind can mend; use that node's standby()"
            )

    def _become_standby(self, path: Node | Link) -> None:
        present = conf.names(conf.read(self.cluster), self.version)
        targets = [name for name in present if name.startswith("recovery_target")]
        write, _ = self._plan_change(dict.fromkeys(targets) | self._streaming_settings(path))
        write()
        self._write({conf.MAIN: self._with_standby_defaults(self.conf), STANDBY_SIGNAL: ""})

    def _refuse_if_diverged(self, logged: int | None) -> None:
        if logged is not None and _HAS_DIVERGED.search(self.cluster.log(logged)):
            assert self._upstream
            raise ServerError(
                f"{self.cluster.title} has diverged from {self._upstream.cluster.title}; "
                f"pass rewind=True to discard what only it has\n{self.cluster.diagnosis()}"
            ) from None

    def _await_streaming(self, target: ReplayTarget, logged: int | None = None) -> None:
        """Wait until both ends agree that WAL flows, so that a test finds them so."""
        if self._takes_connections():
            self._await_replay(target, self.timeout, lambda: self._refuse_if_diverged(logged))
        self._await_feedback(_ANYWHERE, self.timeout)

    def _await_feedback(self, lsn: LSN, limit: float) -> None:
        """Wait until the upstream has heard that this node has replayed up to `lsn`."""
        upstream, name = self._upstream, self._application_name()
        assert upstream
        with upstream.control() as session:
            wait_until(
                lambda: session.value(_HAS_REPORTED, [name, str(lsn)]),
                timeout=limit,
                what=f"{self.cluster.title} to report its replay to {upstream.cluster.title}",
                diagnose=self._diagnosis,
            )

    def _application_name(self) -> str:
        """As the server chooses it (WalReceiverMain), if the test has set its own conninfo."""
        given = conninfo_to_dict(conf.primary_conninfo(self.cluster)).get("application_name")
        return str(
            given or conf.values(self.conf, self.version).get("cluster_name") or "walreceiver"
        )

    def catch_up(self, timeout: float | None = None, *, lsn: str | None = None) -> None:
        """Wait until all that the primary has written so far, or up to `lsn`, is replayed here.

        In a cascade that is the primary at its top. If a node on the way was stopped cleanly, it
        is all that this node had.
        """
        limit = time_limit(timeout, self.timeout)
        self._require_standby()
        upstream = self.upstream or self._upstream
        target = None if lsn is None else ReplayTarget(LSN(lsn))
        if upstream and (target is None or upstream._chain()[-1].pid):
            # Flushing also lets an `lsn` arrive that was only inserted.
            end = upstream._chain_end(max(limit, wal.MIN_QUERY_TIME))
            target = target or end
        if target is None:
            raise SetupError(f"{self.cluster.title} follows no node; pass the lsn= to wait for")
        if upstream and not self._takes_connections():
            self._await_feedback(target.lsn, limit)
        else:
            self._await_replay(self._deliver(target), limit)
            if upstream and lsn is None and target.timeline is None:
                top = upstream._chain()[-1]
                if not top.pid:
                    wal.require_same_history(self.cluster, top.cluster)

    def _deliver(self, target: ReplayTarget) -> ReplayTarget:
        """Have the WAL brought to each node on the way that does not stream it."""
        for node in self._chain():
            target = node._fetch_wal(target)
        return target

    def _fetch_wal(self, target: ReplayTarget) -> ReplayTarget:
        return target

    def _chain(self) -> list[Node]:
        """This node, its upstream, and so on, as far as one that is stopped or follows none."""
        chain = [self]
        while chain[-1].pid and (upstream := chain[-1].upstream) and upstream not in chain:
            chain.append(upstream)
        return chain

    def _chain_end(self, timeout: float) -> ReplayTarget:
        """The end of the WAL that can reach this node's standbys."""
        top = self._chain()[-1]
        top.cluster.require_open()
        if top.pid:
            return top._own_end(timeout)
        if stopped_at := wal.end_after_shutdown(top.cluster):
            return stopped_at
        raise sessions.NodeUnreachable(
            f"cannot connect to {top.cluster.title}: it is not running\nAfter a crash the end of "
            f"its WAL is unknown; start() it, or give catch_up() an lsn=\n{top.cluster.diagnosis()}"
        )

    def _own_end(self, timeout: float | None = None) -> ReplayTarget:
        if self.is_standby:
            return ReplayTarget(wal.position(self.cluster, "replay", timeout))
        return wal.flush(self.cluster, timeout or self.timeout)

    def _await_replay(
        self, target: ReplayTarget, limit: float, check: Callable[[], None] = lambda: None
    ) -> None:
        watch = wal.ReplayWatch(self.cluster, target, limit, self._pass_floor, self._revive)

        def has_arrived() -> bool:
            check()
            return watch.has_arrived()

        goal = f"replay up to {target.lsn}" if target.lsn != _ANYWHERE else "start streaming"
        with contextlib.closing(watch):
            wait_until(
                has_arrived,
                timeout=limit,
                what=f"{self.cluster.title} to {goal}",
                diagnose=lambda: f"{watch.describe(self.name)}\n{self._diagnosis()}",
            )

    def _diagnosis(self) -> str:
        nodes = [self, *(self._upstream._chain() if self._upstream else ())]
        lines = [node.describe() for node in nodes]
        return "\n".join(lines + [node.cluster.diagnosis() for node in nodes[:2]])

    def _pass_floor(self) -> bool:
        raise ServerError(
            f"{self.cluster.title} has paused, as its primary now has a higher setting than it "
            f"has; raise that here too, with apply()\n{self.cluster.diagnosis()}"
        )

    def _revive(self) -> bool:
        return False

    def pause(self) -> None:
        """Pause replay, and wait until it has paused. A restart ends the pause."""
        self._require_standby()
        self._command("pg_wal_replay_pause()", "pg_get_wal_replay_pause_state() = 'paused'")

    def resume(self) -> None:
        """Resume replay."""
        self._require_standby()
        with self.control() as session:
            session.rows("select pg_wal_replay_resume()")

    def promote(self) -> None:
        """End recovery and wait until writes are accepted. It stays a primary from then on."""
        self._require_standby()
        if self._takes_connections():
            self._command("pg_promote(wait => false)", "not pg_is_in_recovery()")
        else:
            self.run("pg_ctl", "promote")
        self._settle_password()

    def _require_standby(self) -> None:
        # If all of its files are gone, the call's own failure says more.
        if not self.is_standby and self.cluster.runtime.peek(self.data_dir / "PG_VERSION"):
            history = "was promoted, and is now" if self._upstream else "is"
            raise ServerError(
                f"{self.cluster.title} {history} a primary, and this call needs a standby; "
                "standby() makes a new one, and follow() turns this node into one"
            )

    def _command(self, call: str, effect: str) -> None:
        with self.control() as session:
            session.rows(f"select {call}")
            wait_until(
                lambda: session.value(f"select {effect}"),
                timeout=self.timeout,
                what=f"{call} to take effect on {self.cluster.title}",
                diagnose=self.cluster.diagnosis,
            )

    # Links and logical replication

    def link(self) -> Link:
        """A new path to this node, which a test can cut, stall or delay."""
        self.cluster.require_open()
        self._links.append(Link(self._factory, self.cluster, self._stack))
        return self._links[-1]

    def create_logical_slot(self, name: str, plugin: str, *, dbname: str = DATABASE) -> None:
        """Create a slot for logical decoding.

        On a standby the SQL function alone would wait until the primary next logs a snapshot.
        """
        primary = self._chain()[-1]
        self._require_logical_wal()
        statement = SQL("select pg_create_logical_replication_slot({}, {})").format(name, plugin)
        standby_of = None if primary is self else primary.cluster
        subscriptions.create_slot(self.cluster, statement, dbname, standby_of)

    def _require_logical_wal(self) -> None:
        for node in dict.fromkeys([self._chain()[-1], self]):
            subscriptions.require_logical_wal(node.cluster, node._WAL_LEVEL_REMEDY)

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
        ours, theirs = self.cluster.runtime, publisher.cluster.runtime
        if ours is not theirs and "container" in (ours.kind, theirs.kind):
            raise UnavailableError(
                "two majors can reach each other only as local servers, not from a container"
            )
        primary = publisher._chain()[-1]
        if self.is_standby or primary is self:
            raise SetupError(
                f"{self.cluster.title} cannot subscribe to {publisher.cluster.title}: a subscriber "
                "is a primary with data of its own, such as node_factory makes"
            )
        publisher._require_logical_wal()
        name = subscriptions.publish(primary.cluster, self.cluster, self.name, tables, dbname)
        standby_of = None if primary is publisher else primary.cluster
        if standby_of:
            publisher.catch_up()
        path = (via or publisher).conninfo
        subscriptions.create(self.cluster, name, path, dbname, options, standby_of)

        def find_publisher(conninfo: str) -> tuple[Cluster, Cluster]:
            """After a failover, ALTER SUBSCRIPTION may have named another node."""
            found, _ = publisher._find(conninfo) or (publisher, None)
            return found.cluster, found._chain()[-1].cluster

        return Subscription(name, self.cluster, dbname, find_publisher)

    # Making a primary

    @classmethod
    def create(
        cls: type[NodeT],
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
        """For the plugin: what `node_factory` does. The caller closes the node."""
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
        is_plain_start = start and not restore_from
        snapshot = backup and backup.snapshot(factory, is_recovered=is_plain_start)
        making = factory.cluster(role, snapshot=snapshot, initdb=initdb, tcp=tcp, disk=disk)
        node = cls(factory, making, name, group)
        with node._closed_on_failure():
            if role != name:
                node.cluster.title = node.cluster.title.replace(role, f"node {name!r}", 1)
            if backup:
                node.cluster.use_password(backup.password)
                # Only a URL for TCP shows the password, and only a port is ever used again.
                node._owes_password = node.cluster.endpoint.is_tcp
            is_unchanged = not node._owes_password
            own = node._set_up_archives(restore_from, archive)
            text = backup.conf if backup else conf.primary_defaults(node.cluster)
            text = conf.changed(text, own | changes | conf.address(node.cluster), factory.major)
            node._write({conf.MAIN: text, conf.AUTO: ""})
            if start:
                node.start()
            if (
                is_plain_start
                and is_unchanged
                and not conf.changes_pg_control(changes, factory.major)
            ):
                node._pristine_pid = node.pid
        return node

    def _set_up_archives(self, restore_from: Node | None, archive: bool) -> dict[str, str]:
        settings = {}
        if source := restore_from:
            settings = backups.restore_settings(
                self.cluster, source.cluster, source._archives, is_primary=not source.is_standby
            )
            self._archives.append(backups.restore_dir(self.cluster))
            self._write({RECOVERY_SIGNAL: ""})
        if archive:
            settings |= backups.archive_settings(self.cluster)
            self._archives.append(backups.archive_dir(self.cluster))
        return settings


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
    restore_from.cluster.require_open()
    if not restore_from.archive_dir:
        raise SetupError(
            f"{restore_from.cluster.title} has no archive to restore from; give it archive=True"
        )
