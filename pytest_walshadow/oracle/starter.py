"""A stopped cluster, on which each question is a new `postgres` process."""

import contextlib
import signal
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from pytest_walshadow.errors import ServerError, WaitTimeout
from pytest_walshadow.guc.text import decode, fold
from pytest_walshadow.nodes.sessions import DATABASE, SUPERUSER, NodeUnreachable
from pytest_walshadow.oracle import guards
from pytest_walshadow.oracle.complaints import refusals
from pytest_walshadow.oracle.facts import Facts, Value
from pytest_walshadow.oracle.routes import Means
from pytest_walshadow.oracle.stage import Stage
from pytest_walshadow.oracle.tree import Tree
from pytest_walshadow.oracle.wire import Message, QueryFailed, SessionLost, Wire
from pytest_walshadow.runtime.base import Completed, run_checked
from pytest_walshadow.runtime.cluster import Cluster
from pytest_walshadow.runtime.factory import ClusterFactory

# The conf may have changed search_path. The second half is for what pg_settings leaves out.
_SNAPSHOT = b"""
    select name, setting, pg_catalog.current_setting(name) from pg_catalog.pg_settings
    union all
    select name, null, pg_catalog.current_setting(name, true)
    from pg_catalog.string_to_table($1, ' ') as name
"""
_HIDDEN = "default_with_oids is_superuser role seed session_authorization ssl_renegotiation_limit"
_BLOCKS_A_MB = 128


class Outcome(NamedTuple):
    refusals: Sequence[Message] = ()
    too_large: str | None = None
    """The shared memory that it asks for, if that is more than a start is allowed."""
    values: Mapping[str, Value] | None = None
    """What a session saw, after a real start."""
    overridden: Collection[str] = ()
    """The names whose `values` are the oracle's own."""


class Starter:
    def __init__(self, postgres: ClusterFactory, facts: Facts) -> None:
        self._postgres = postgres
        self._facts = facts
        self._stage: Stage | None = None
        self._last_print: tuple[object, Completed] | None = None

    def close(self) -> None:
        if self._stage:
            self._stage.close()
            self._stage = None

    def judge(
        self, tree: Tree, means: Means, keys: Collection[str], held: Collection[str]
    ) -> Outcome:
        """`keys` are all the names that the tree sets, and `held` those not to be acted on."""
        self._put(tree)
        options = self._options(held)
        if means is Means.PARSE:
            return self._outcome(self._print(self._next_wanted(keys, options), options), tree)
        too_large = None
        if means is Means.CHECK or self._needs_weighing(keys):
            done = self._print("shared_memory_size", options)
            if done.status:
                return self._outcome(done, tree)
            if not self._fits(int(done.stdout), options):
                too_large = f"{int(done.stdout):,} MB"
                options = self._options({*held, *guards.SIZES, *filter(self._is_unreviewed, keys)})
        outcome = Outcome() if means is Means.CHECK else self._start(options, tree, keys)
        return outcome._replace(too_large=too_large)

    def printed(self, tree: Tree, key: str, held: Collection[str]) -> str | None:
        """A value as `postgres -C` prints it: in base units, before anything acts on it."""
        self._put(tree)
        options = self._options(held)
        options.pop(key, None)
        done = self._print(key, options)
        return None if done.status else decode(done.stdout.removesuffix(b"\n"))

    def _next_wanted(self, keys: Collection[str], options: Mapping[str, str]) -> str:
        """A verdict must print some value. That of a lone setting is often the next question."""
        fact = self._facts.listed.get(key := min(keys, default=""))
        is_printable = fact and fact.context != "internal" and key not in options
        return key if len(keys) == 1 and is_printable else "work_mem"

    def _needs_weighing(self, keys: Collection[str]) -> bool:
        return any(key in guards.SIZES or self._is_unreviewed(key) for key in keys)

    def _is_unreviewed(self, key: str) -> bool:
        """A number that only a restart changes may be a size, whatever the release."""
        fact = self._facts.listed.get(key)
        is_fixed_number = fact and (fact.type, fact.context) == ("integer", "postmaster")
        return bool(is_fixed_number) and key not in guards.NOT_SIZES

    def _fits(self, megabytes: int, options: Mapping[str, str]) -> bool:
        if megabytes <= guards.MOST_OTHER_MEMORY_MB:
            return True
        buffers = int(self._print("shared_buffers", options).stdout) // _BLOCKS_A_MB
        others = megabytes - buffers
        return buffers <= guards.MOST_BUFFERS_MB and others <= guards.MOST_OTHER_MEMORY_MB

    def _staged(self) -> Stage:
        if self._stage is None:
            self._stage = Stage(self._postgres, "scratch server")
        return self._stage

    @contextlib.contextmanager
    def _closing_on_error(self) -> Iterator[None]:
        """A cluster in an unknown state is not asked again."""
        try:
            yield
        except BaseException:
            self.close()
            raise

    def _put(self, tree: Tree) -> None:
        with self._closing_on_error():
            self._staged().cluster.stop()
        if self._staged().files is not tree.files:
            self._staged().put(tree.files)

    def _options(self, held: Collection[str]) -> dict[str, str]:
        return {**guards.overrides(held, self._facts), **self._staged().own_options}

    def _print(self, key: str, options: Mapping[str, str]) -> Completed:
        cluster = self._staged().cluster
        args = ["-C", key, "-D", str(cluster.data_dir)]
        args += [f"--{name}={value}" for name, value in options.items()]
        question = args, self._staged().files
        if self._last_print and self._last_print[0] == question:
            return self._last_print[1]
        with self._closing_on_error():
            done = cluster.runtime.run(
                "postgres", args, timeout=cluster.timeout, cwd=cluster.data_dir
            )
        self._last_print = question, done
        return done

    def _outcome(self, done: Completed, tree: Tree) -> Outcome:
        return self._refusal(decode(done.stderr), tree) if done.status else Outcome()

    def _refusal(self, log: str, tree: Tree) -> Outcome:
        return Outcome(refusals(tree.in_callers_terms(log, str(self._staged().cluster.folder))))

    def _start(self, options: Mapping[str, str], tree: Tree, keys: Collection[str]) -> Outcome:
        cluster = self._staged().cluster
        with self._closing_on_error():
            cluster.spawn(options)
            if not _becomes_ready(cluster):
                return self._refusal(cluster.log_since_start(), tree)
            try:
                outcome = Outcome(values=self._snapshot(keys), overridden=frozenset(options))
            except (NodeUnreachable, QueryFailed, SessionLost):
                # It started, but has locked sessions out in a way that no override foresaw.
                outcome = Outcome(values={}, overridden=self._facts.listed.keys())
            cluster.signal(signal.SIGINT)  # only the next question waits for the shutdown
        return outcome

    def _snapshot(self, keys: Collection[str]) -> dict[str, Value]:
        custom = (key for key in keys if "." in key and key.isprintable())  # a query is UTF-8
        values: dict[str, Value] = {}
        with contextlib.closing(self._connect()) as wire:
            for name, setting, shown in wire.rows(_SNAPSHOT, " ".join([_HIDDEN, *custom]).encode()):
                if shown is not None:
                    values.setdefault(fold(str(name)), Value(setting or shown, shown))
        if not self._staged().cluster.endpoint.client["host"].startswith("/"):
            values |= self._over_a_socket([key for key in values if key.startswith("tcp_")])
        return values

    def _connect(self) -> Wire:
        cluster = self._staged().cluster
        try:
            return Wire(cluster, "UTF8")
        except NodeUnreachable:
            self._open_socket()
            return Wire(cluster, "UTF8")

    def _open_socket(self) -> None:
        """unix_socket_permissions may have shut even its owner out."""
        cluster = self._staged().cluster
        script = ["-c", 'chmod u+rw "$0"/.s.PGSQL.*', str(cluster.endpoint.socket_dir)]
        cluster.runtime.run("sh", script, timeout=cluster.timeout)

    def _over_a_socket(self, keys: Sequence[str]) -> dict[str, Value]:
        """These describe the connection, so every back end must ask over the same kind."""
        cluster = self._staged().cluster
        self._open_socket()
        args = ["-XAt", "-h", str(cluster.endpoint.socket_dir), "-p", str(cluster.endpoint.port)]
        args += ["-U", SUPERUSER, "-d", DATABASE, *(f"--command=show {key}" for key in keys)]
        shown = run_checked(cluster.runtime, "psql", args, timeout=cluster.timeout).split()
        return {key: Value(value, value) for key, value in zip(keys, shown, strict=True)}


def _becomes_ready(cluster: Cluster) -> bool:
    try:
        cluster.await_ready()
    except WaitTimeout:
        raise
    except ServerError:
        cluster.halt()
        return False
    return True
