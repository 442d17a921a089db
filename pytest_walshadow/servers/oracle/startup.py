"""A stopped cluster, on which each question is a new `postgres` process."""

import contextlib
import signal
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

from pytest_walshadow.errors import ServerError, WaitTimeout
from pytest_walshadow.guc.problems import Entry
from pytest_walshadow.guc.text import decode, fold
from pytest_walshadow.nodes.sessions import DATABASE, SUPERUSER, NodeUnreachable
from pytest_walshadow.runtime.base import Completed, run_checked
from pytest_walshadow.runtime.cluster import Cluster
from pytest_walshadow.runtime.waits import poll, wait_until
from pytest_walshadow.servers.oracle import guards
from pytest_walshadow.servers.oracle.answers import ReloadAnswer, ServerCatalog, Shown, refusals
from pytest_walshadow.servers.oracle.routes import ProbeLevel
from pytest_walshadow.servers.oracle.tree import ConfTree, ScratchCluster, conf_text
from pytest_walshadow.servers.oracle.wire import QueryFailed, ServerMessage, SessionLost, Wire

# The conf may have changed search_path. The second half is for what pg_settings leaves out.
_SNAPSHOT = b"""
    select name, setting, pg_catalog.current_setting(name), pending_restart
    from pg_catalog.pg_settings
    union all
    select name, null, pg_catalog.current_setting(name, true), false
    from pg_catalog.string_to_table($1, ' ') as name
"""
_HIDDEN = "default_with_oids is_superuser role seed session_authorization ssl_renegotiation_limit"
_BLOCKS_PER_MB = 128
_MAX_CACHED = 512
_NO_SESSION = (NodeUnreachable, QueryFailed, SessionLost)


class ProbeResult(NamedTuple):
    refusals: Sequence[ServerMessage] = ()
    too_large: str | None = None
    """The shared memory that the conf asks for, if that is more than a start is allowed."""
    values: Mapping[str, Shown] | None = None
    """What a session saw, after a real start."""
    overridden: Collection[str] = ()
    """The names whose `values` come from the oracle's command line, not from the conf."""


class StartupProbe:
    """In its methods, `keys` are all that a conf sets, and `held` those not to be acted on."""

    def __init__(self, scratch: ScratchCluster, catalog: ServerCatalog) -> None:
        self._scratch, self._catalog = scratch, catalog
        self._cached_result = lru_cache(_MAX_CACHED)(self._judge_text)

    def judge(
        self, tree: ConfTree, level: ProbeLevel, keys: Collection[str], held: Collection[str]
    ) -> ProbeResult:
        result = self._judge(tree, level, keys, held)
        self._cluster.signal(signal.SIGINT)  # only the next question waits for the shutdown
        return result

    def judge_lines(
        self, entries: Sequence[Entry], level: ProbeLevel, held: frozenset[str] = frozenset()
    ) -> ProbeResult:
        """The result for a file of just these lines, which is remembered."""
        keys = frozenset(self._catalog.key(entry.name) for entry in entries)
        return self._cached_result(conf_text(entries), level, keys, held)

    def _judge_text(
        self, text: bytes, level: ProbeLevel, keys: frozenset[str], held: frozenset[str]
    ) -> ProbeResult:
        return self.judge(ConfTree(text), level, keys, held)

    def printed(self, entries: Sequence[Entry], key: str, held: Collection[str]) -> str | None:
        """A value as `postgres -C` prints it: in base units, before anything acts on it."""
        self._put(ConfTree(conf_text(entries)))
        options = self._options(held)
        options.pop(key, None)
        done = self._print(key, options)
        return None if done.status else decode(done.stdout.removesuffix(b"\n"))

    def reloads(
        self, trees: Sequence[ConfTree], keys: Collection[str], held: Collection[str]
    ) -> tuple[ProbeResult, list[ReloadAnswer]]:
        """Start with the first tree, and reload each of the others while the server runs.

        A reload acts on no value that the command line overrides, so `held` guards it too.
        """
        started = self._judge(trees[0], ProbeLevel.START, keys, held)
        answers: list[ReloadAnswer] = []
        with self._closing_on_error():
            for tree in () if started.refusals else trees[1:]:
                answers.append(self._reload(tree, keys, started.overridden))
                if not answers[-1].is_running:
                    self._scratch.discard()  # the postmaster has not waited for its children
                    return started, answers
        self._cluster.signal(signal.SIGINT)
        return started, answers

    def _judge(
        self, tree: ConfTree, level: ProbeLevel, keys: Collection[str], held: Collection[str]
    ) -> ProbeResult:
        """After a real start, the server is left running."""
        self._put(tree)
        options = self._options(held)
        if level is ProbeLevel.PARSE:
            done = self._print("work_mem", options)  # it must print something
            return self._refusal(decode(done.stderr), tree) if done.status else ProbeResult()
        too_large = None
        sizes = {key for key in keys if self._may_be_a_size(key)}
        if level is ProbeLevel.CHECK or sizes:
            done = self._print("shared_memory_size", options)
            if done.status:
                return self._refusal(decode(done.stderr), tree)
            if not self._fits(int(done.stdout), options):
                too_large = f"{int(done.stdout):,} MB"
                options = self._options({*held, *guards.SIZES, *sizes})
        result = ProbeResult() if level is ProbeLevel.CHECK else self._start(options, tree, keys)
        return result._replace(too_large=too_large)

    def _may_be_a_size(self, key: str) -> bool:
        """Any integer that only a start sets may be one, unless it is known not to be."""
        setting = self._catalog.listed.get(key)
        is_fixed = setting and (setting.type, setting.context) == ("integer", "postmaster")
        return key in guards.SIZES or (bool(is_fixed) and key not in guards.NOT_SIZES)

    def _fits(self, megabytes: int, options: Mapping[str, str]) -> bool:
        if megabytes <= guards.MAX_OTHER_MEMORY_MB:
            return True
        buffers = int(self._print("shared_buffers", options).stdout) // _BLOCKS_PER_MB
        others = megabytes - buffers
        return buffers <= guards.MAX_BUFFERS_MB and others <= guards.MAX_OTHER_MEMORY_MB

    @property
    def _cluster(self) -> Cluster:
        return self._scratch.cluster

    @contextlib.contextmanager
    def _closing_on_error(self) -> Iterator[None]:
        """A cluster in an unknown state is not asked again."""
        try:
            yield
        except BaseException:
            self._scratch.discard()
            raise

    def _put(self, tree: ConfTree) -> None:
        with self._closing_on_error():
            self._cluster.stop()
        self._scratch.put(tree.files)

    def _options(self, held: Collection[str]) -> dict[str, str]:
        return {**guards.overrides(held, self._catalog), **self._scratch.own_options}

    def _print(self, key: str, options: Mapping[str, str]) -> Completed:
        cluster = self._cluster
        args = ["-C", key, "-D", str(cluster.data_dir)]
        args += [f"--{name}={value}" for name, value in options.items()]
        with self._closing_on_error():
            return cluster.runtime.run(
                "postgres", args, timeout=cluster.timeout, cwd=cluster.data_dir
            )

    def _refusal(self, log: str, tree: ConfTree) -> ProbeResult:
        return ProbeResult(refusals(tree.in_callers_terms(log, str(self._cluster.directory))))

    def _start(
        self, options: Mapping[str, str], tree: ConfTree, keys: Collection[str]
    ) -> ProbeResult:
        cluster = self._cluster
        with self._closing_on_error():
            cluster.spawn(options)
            try:
                cluster.await_ready()
            except WaitTimeout:
                raise
            except ServerError:
                cluster.halt()
                return self._refusal(cluster.log_since_start(), tree)
            try:
                return ProbeResult(values=self._snapshot(keys)[0], overridden=frozenset(options))
            except _NO_SESSION:
                # It started, but has locked sessions out in a way that no override foresaw.
                return ProbeResult(values={}, overridden=self._catalog.listed.keys())

    def _reload(
        self, tree: ConfTree, keys: Collection[str], overridden: Collection[str]
    ) -> ReloadAnswer:
        cluster = self._cluster
        log = partial(cluster.log, cluster.log_size())
        self._scratch.put(tree.files)
        cluster.signal(signal.SIGHUP)
        # The postmaster logs this first, and accepts no connection until it has finished.
        wait_until(
            lambda: "received SIGHUP" in log(),
            timeout=cluster.timeout,
            what=f"{cluster.title} to reload",
            diagnose=cluster.diagnosis,
        )
        try:
            values, pending = self._snapshot(keys)
        except _NO_SESSION:
            if "FATAL:" not in log() or not poll(lambda: cluster.pid is None, cluster.timeout):
                raise
            return ReloadAnswer(False, False, {}, frozenset(), log())
        values = {key: value for key, value in values.items() if key not in overridden}
        text = tree.in_callers_terms(log(), str(self._cluster.directory))
        is_applied = "contains errors; no changes were applied" not in text
        return ReloadAnswer(is_applied, True, values, pending.difference(overridden), text)

    def _snapshot(self, keys: Collection[str]) -> tuple[dict[str, Shown], frozenset[str]]:
        """What a new session shows, and which names are pending a restart."""
        custom = (key for key in keys if "." in key and key.isprintable())  # a query is UTF-8
        with contextlib.closing(self._connect()) as wire:
            rows = wire.rows(_SNAPSHOT, " ".join([_HIDDEN, *custom]).encode())
        values: dict[str, Shown] = {}
        for name, setting, shown, _ in rows:
            if shown is not None:
                values.setdefault(fold(str(name)), Shown(setting or shown, shown))
        if not self._cluster.endpoint.client["host"].startswith("/"):
            values |= self._over_a_socket([key for key in values if key.startswith("tcp_")])
        return values, frozenset(fold(str(row[0])) for row in rows if row[3] == "t")

    def _connect(self) -> Wire:
        try:
            return Wire(self._cluster, "UTF8")
        except NodeUnreachable:
            self._open_socket()
            return Wire(self._cluster, "UTF8")

    def _open_socket(self) -> None:
        """unix_socket_permissions may have shut even the socket's owner out."""
        cluster = self._cluster
        script = ["-c", 'chmod u+rw "$0"/.s.PGSQL.*', str(cluster.endpoint.socket_dir)]
        cluster.runtime.run("sh", script, timeout=cluster.timeout)

    def _over_a_socket(self, keys: Sequence[str]) -> dict[str, Shown]:
        """These settings describe the connection, so a container is asked over a socket too."""
        cluster = self._cluster
        self._open_socket()
        args = ["-XAt", "-h", str(cluster.endpoint.socket_dir), "-p", str(cluster.endpoint.port)]
        args += ["-U", SUPERUSER, "-d", DATABASE, *(f"--command=show {key}" for key in keys)]
        shown = run_checked(cluster.runtime, "psql", args, timeout=cluster.timeout).split()
        return {key: Shown(value, value) for key, value in zip(keys, shown, strict=True)}
