"""A server that lends copies of a template to one test after another, while it stays as it was."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field

import psycopg

from pytest_walshadow.errors import ServerError, SetupError
from pytest_walshadow.nodes.database_template import FILE_COPY, Changes, Template
from pytest_walshadow.nodes.node import Node, describe, group_of
from pytest_walshadow.nodes.server import close_connections, cluster_of
from pytest_walshadow.nodes.sessions import DATABASE, Rows, Session
from pytest_walshadow.nodes.wal import LSN
from pytest_walshadow.runtime.waits import wait_until

_CONTROL = "walshadow_control"
_VACUUM_EVERY = 256
_MUCH_WAL = 2**20  # it takes as long to read as it took to write, and is too much to undo
_names = (f"test_{number}" for number in itertools.count(1))

# A session that is still logging in shows only by its lock, so that is looked for first.
_PREPARE_SIGNAL_SESSIONS = """
    set plan_cache_mode = force_generic_plan; set jit = off;
    prepare signal_sessions (oid, boolean, int[]) as
    select count(pg_terminate_backend(pid)) from (
        select pid from pg_lock_status() where classid = 'pg_database'::regclass and objid = $1
        union all
        select pid from pg_stat_get_activity(null) where datid = $1
            or $2 and datid is not null and backend_type in ('client backend', 'walsender')
    ) as sessions where pid <> all($3)
"""
# A postmaster that is shutting down says so in its file, and one that is suspended in /proc.
_PROCESS_STATE = """
    select 0::oid, concat_ws(
        ' ', pg_conf_load_time(),
        case when pg_is_in_recovery() then pg_get_wal_replay_pause_state() end,
        current_setting('data_checksums'), current_setting('effective_wal_level', true),
        pg_read_file('/proc/' || split_part(pg_read_file('postmaster.pid'), chr(10), 1) || '/stat',
                     true) ~ '[)] T ',
        (pg_stat_get_wal_receiver()).pid, array(select slot_name from pg_get_replication_slots()),
        array(select gid from pg_prepared_xact()),
        array(select entry from pg_show_all_file_settings() as entry),
        array(select (name, case when name like any('{%.conf,%.pid}')
                            then sha256(pg_read_binary_file(name)) end)
              from pg_ls_dir('.') as name order by name))
"""
# Each row comes with the object that it is about, so that our own copies can be told apart.
# Only the counters show rows written to the unlogged tables of another database.
_SHARED_STATE = """
    select oid, concat_ws(
        ' ', datdba, datacl, datistemplate, datallowconn, datconnlimit, dattablespace,
        datcollversion, case when datname not like 'test\\_%' then datname end,
        case when oid = any(array{counted}) then pg_stat_get_db_tuples_inserted(oid)
            + pg_stat_get_db_tuples_updated(oid) + pg_stat_get_db_tuples_deleted(oid) end)
    from pg_database
    union all select setdatabase, xmin::text from pg_db_role_setting
    union all select objoid, xmin::text from pg_shdescription
    union all select objoid, xmin::text from pg_shseclabel
"""
# A row of pg_shdepend changes only along with the object that it is about.
_OTHER_SHARED_CATALOGS = """
    select 'select 0, xmin::text from ' || relname from pg_class
    where relisshared and relkind = 'r' and relname not in
    ('pg_database', 'pg_db_role_setting', 'pg_shdescription', 'pg_shseclabel', 'pg_shdepend')
"""
# Setting hint bits, pruning dead rows and locking a row change nothing that a query returns.
_PREPARE_CHANGED_BLOCKS = """
    prepare changed_blocks (pg_lsn, pg_lsn) as
    select reldatabase, relfilenode, relblocknumber, (max(start_lsn) - '0/0')::bigint
    from public.pg_get_wal_block_info($1, $2, false)
    where reldatabase <> 0 and relforknumber = 0
    and record_type not in ('FPI_FOR_HINT', 'PRUNE', 'PRUNE_ON_ACCESS', 'LOCK', 'LOCK_UPDATED')
    group by 1, 2, 3
"""
# pg_walinspect reads only what is flushed, and a commit flushes all that came before it.
_FLUSH = "select pg_logical_emit_message(true, 'walshadow', '')::text"
# Counters that any finished session in these databases has moved.
_VISITS = """
    array(select concat_ws(' ', pg_stat_get_db_xact_commit(oid), pg_stat_get_db_xact_rollback(oid),
                           pg_stat_get_db_stat_reset_time(oid)) from unnest(array{counted}) as oid)
"""


@dataclass(eq=False)
class Copy:
    """One copy of the template."""

    oid: int
    name: str
    clean_at: int = 0
    """The WAL position at which it was last equal to the template."""
    changes: Changes = field(default_factory=dict)
    has_unread_changes: bool = False
    uses_standby: bool = False


class _Watch(Session):
    """A lasting session on a node. It breaks if the server stops or crashes."""

    def __init__(self, node: Node, dbname: str, *spared: Session) -> None:
        super().__init__(cluster_of(node), control=True, dbname=dbname)
        self.node = node
        self._spared = [each.connection.info.backend_pid for each in (self, *spared)]
        self.rows(_PREPARE_SIGNAL_SESSIONS)

    def signalling(self, database: int, everywhere: bool = False) -> str:
        """The statement that tells a database's sessions to end, and counts them."""
        return f"execute signal_sessions({database}, {everywhere}, array{self._spared})"

    def end_sessions(self, database: int, everywhere: bool = False) -> None:
        query = self.signalling(database, everywhere)
        self.wait(lambda: not self.value(query), "end the last test's sessions")

    def wait(self, is_done: Callable[[], object], goal: str) -> None:
        wait_until(
            is_done,
            timeout=self._timeout,
            what=f"{self._title} to {goal}",
            diagnose=lambda: f"{describe(self.node)}\n{self._diagnose()}",
        )


class DatabaseServer:
    """Takes over a new primary. Its caller lets one thread in at a time."""

    def __init__(self, node: Node) -> None:
        self.node = node
        self.lent: set[Copy] = set()
        self.is_spoiled = False
        """Whether it may have changed outside the copies. It then lends no more."""
        self._returned: list[Copy] = []
        self._loans = 0
        self._standby: _Watch | None = None
        self._standby_state: Rows = []
        with ExitStack() as stack:
            stack.callback(node.close)
            self._template = template = Template(node)
            stack.enter_context(template.session)
            template.session.rows(f"create database {_CONTROL} template template0 {FILE_COPY}")
            self._primary = stack.enter_context(_Watch(node, _CONTROL, template.session))
            template.session.rows(f"alter database {_CONTROL} allow_connections false")
            self._prepare_checks()
            self._stack = stack.pop_all()

    def _prepare_checks(self) -> None:
        control = self._primary
        try:
            control.rows("create extension pg_walinspect schema public")
        except (psycopg.errors.FeatureNotSupported, psycopg.errors.UndefinedFile):
            raise SetupError(
                f"{cluster_of(self.node).title} lacks pg_walinspect, which shows what a test has "
                "changed; install PostgreSQL's contrib modules, or use shadow_source"
            ) from None
        self._primary.end_sessions(0, everywhere=True)
        others = control.rows(f"select oid from pg_database where datname <> '{_CONTROL}'")
        self._other_databases = {oid for (oid,) in others}
        counted = sorted(self._other_databases - {self._template.oid})
        facts = [_PROCESS_STATE, _SHARED_STATE.format(counted=counted)]
        facts += [query for (query,) in control.rows(_OTHER_SHARED_CATALOGS)]
        control.rows(
            f"{_PREPARE_CHANGED_BLOCKS};"
            f"prepare flush as {_FLUSH}, {_VISITS.format(counted=counted)};"
            "prepare state as select about, string_agg(fact, ' ' order by fact)"
            f" from ({' union all '.join(facts)}) as facts (about, fact) group by about"
        )
        self._state = self._read_state()
        [(self._read_up_to, self._visits)] = control.rows("execute flush")

    def _watches(self) -> list[_Watch]:
        return [self._primary, self._standby] if self._standby else [self._primary]

    def _read_state(self) -> dict[int, str]:
        return dict(self._primary.rows("execute state"))

    def lend(self) -> Copy | None:
        """A database that is equal to the template; None if the server has changed."""
        self.is_spoiled = True  # until the end, whatever interrupts this
        self._loans += 1
        try:
            last = self._returned[-1].oid if self._returned else 0
            for watch in self._watches():
                watch.end_sessions(last, everywhere=not self.lent)
            if not self._is_unchanged():
                return None
            copy = self._restored() or self._new_copy()
            if self._loans % _VACUUM_EVERY == 0:
                self._primary.rows("vacuum pg_database, pg_db_role_setting, pg_shdepend")
        except (psycopg.Error, ServerError):
            if self._loans == 1:  # no test is to blame
                raise
            return None
        for watch in () if self.lent else self._watches():
            close_connections(watch.node)
            cluster_of(watch.node).forget_log()  # or wait_for_log could find an earlier test's line
        self.lent.add(copy)
        self.is_spoiled = False
        return copy

    def _is_unchanged(self) -> bool:
        """Whether all is as it was outside the copies. What changed inside them is noted."""
        control, nodes = self._primary, [watch.node for watch in self._watches()]
        if nodes != group_of(self.node).nodes or any(
            cluster_of(node).has_leftovers for node in nodes
        ):
            return False
        if self._read_state() != self._state or not self._is_standby_unchanged():
            return False
        copies = {copy.oid: copy for copy in (*self.lent, *self._returned)}
        start, visits = self._read_up_to, self._visits
        [(self._read_up_to, self._visits)] = control.rows("execute flush")
        if LSN(self._read_up_to) - start > _MUCH_WAL and visits == self._visits and not self.lent:
            for returned in self._returned:
                returned.has_unread_changes = True
            return True
        blocks = control.rows(f"execute changed_blocks('{start}', '{self._read_up_to}')")
        for database, file, block, position in blocks:
            if (copy := copies.get(database)) and position >= copy.clean_at:
                copy.changes.setdefault(file, set()).add(block)
        return self._other_databases.isdisjoint(database for database, *_ in blocks)

    def _is_standby_unchanged(self) -> bool:
        return not self._standby or self._standby.rows(_PROCESS_STATE) == self._standby_state

    def _restored(self) -> Copy | None:
        if not self._returned:
            return None
        copy = self._returned.pop()
        is_equal = not copy.has_unread_changes and self._template.put_back(copy.name, copy.changes)
        clean_at = self._primary.value("select (pg_current_wal_insert_lsn() - '0/0')::bigint")
        self._primary.end_sessions(copy.oid)  # ours, which the test must not find
        if is_equal:
            return Copy(copy.oid, copy.name, clean_at)
        self._primary.rows(f"drop database {copy.name}")
        del self._state[copy.oid]
        return None

    def _new_copy(self) -> Copy:
        oid = self._template.copy(name := next(_names))
        self._state[oid] = self._read_state()[oid]
        return Copy(oid, name)

    def take_back(self, copy: Copy) -> None:
        """Shut a test out of its database. What it changed is looked at before the next loan."""
        self.lent.remove(copy)
        was_spoiled, self.is_spoiled = self.is_spoiled, True
        if cluster_of(self.node).keeper:
            return
        copy.name = next(_names)
        signal = self._primary.signalling(copy.oid, everywhere=not self.lent)
        with suppress(psycopg.Error, ServerError):
            # ALTER DATABASE RENAME wants the sessions gone first, and a pool would reconnect.
            rename = f"update pg_database set datname = '{copy.name}' where oid = {copy.oid}"
            self._primary.rows(f"begin; {signal}; {rename}; commit; {signal}")
            if copy.uses_standby and self._standby:
                if not self._is_standby_unchanged():
                    return
                signal = self._standby.signalling(copy.oid, everywhere=not self.lent)
                self._standby.rows(signal)  # they may hold up replay
                self._catch_up(self._standby)
                self._standby.rows(signal)
            self._returned.append(copy)
            self.is_spoiled = was_spoiled

    def standby_for(self, copy: Copy) -> Node:
        """The one standby, which starts when a test first needs it. It has caught up."""
        if not self._standby:
            watch = self._stack.enter_context(_Watch(self.node.standby(), DATABASE))
            self._standby, self._standby_state = watch, watch.rows(_PROCESS_STATE)
        copy.uses_standby = True
        with suppress(psycopg.OperationalError):  # the test may have restarted a node
            if self._is_standby_unchanged():
                self._catch_up(self._standby)
                return self._standby.node
        self._standby.node.catch_up()
        return self._standby.node

    def _catch_up(self, standby: _Watch) -> None:
        """Without the new sessions that `Node.catch_up` opens."""
        query = f"select pg_last_wal_replay_lsn() >= '{self._primary.value(_FLUSH)}'"
        standby.wait(lambda: standby.value(query), "catch up")

    def close(self) -> None:
        self._stack.close()
