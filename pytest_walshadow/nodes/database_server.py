"""A server that lends copies of a template to one test after another, while it stays as it was."""

from __future__ import annotations

import contextlib
import itertools
from dataclasses import dataclass, field
from typing import Any

import psycopg

from pytest_walshadow.errors import ServerError, SetupError
from pytest_walshadow.nodes.database_template import Changes, Template
from pytest_walshadow.nodes.node import Node
from pytest_walshadow.nodes.sessions import Session
from pytest_walshadow.runtime.waits import wait_until

_CONTROL = "walshadow"
_VACUUM_EVERY = 256
_names = (f"test_{number}" for number in itertools.count(1))

# A session that is still logging in shows only by its lock, so that is looked for first.
_PREPARE_END_SESSIONS = """
    prepare end_sessions (oid, boolean, int[]) as
    select count(pg_terminate_backend(pid)) from (
        select pid from pg_lock_status() where classid = 'pg_database'::regclass and objid = $1
        union all
        select pid from pg_stat_get_activity(null) where datid = $1
            or $2 and datid is not null and backend_type in ('client backend', 'walsender')
    ) as sessions where pid <> all($3)
"""
_PROCESS_STATE = """
    select 0::oid, concat_ws(
        ' ', pg_conf_load_time(),
        case when pg_is_in_recovery() then pg_get_wal_replay_pause_state() end,
        current_setting('data_checksums'), current_setting('effective_wal_level', true),
        array(select slot_name from pg_get_replication_slots()),
        array(select gid from pg_prepared_xact()),
        array(select entry from pg_show_all_file_settings() as entry),
        array(select (name, case when name like '%.conf' then sha256(pg_read_binary_file(name)) end)
              from pg_ls_dir('.') as name order by name))
"""
# Each row comes with the object that it is about, so that our own copies can be told apart.
# Only the counters show rows written to the unlogged tables of another database.
_SHARED_STATE = """
    select oid, concat_ws(
        ' ', datdba, datacl, datistemplate, datallowconn, datconnlimit, dattablespace,
        datcollversion, case when datname not like 'test\\_%' then datname end,
        case when oid = any($1) then pg_stat_get_db_tuples_inserted(oid)
            + pg_stat_get_db_tuples_updated(oid) + pg_stat_get_db_tuples_deleted(oid) end)
    from pg_database
    union all select setdatabase, xmin::text from pg_db_role_setting
    union all select objoid, xmin::text from pg_shdescription
    union all select objoid, xmin::text from pg_shseclabel
"""
# A row of pg_shdepend changes only along with the object that it is about.
_OTHER_SHARED_CATALOGS = """
    select relname from pg_class where relisshared and relkind = 'r' and relname not in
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


@dataclass(eq=False)
class Copy:
    """One copy of the template."""

    oid: int
    name: str
    clean_at: int = 0
    """The WAL position at which it was last equal to the template."""
    changes: Changes = field(default_factory=dict)
    uses_standby: bool = False


class _Watch:
    """A lasting session on a node. It breaks if the server stops or crashes."""

    def __init__(self, session: Session, *own: Session) -> None:
        self.session = session
        self._own = [each.connection.info.backend_pid for each in (session, *own)]
        session.rows(_PREPARE_END_SESSIONS)

    def signal_sessions(self, database: int, *, everywhere: bool = False) -> bool:
        """Tell a database's sessions to end, and say whether there were any."""
        call = f"execute end_sessions({database}, {everywhere}, array{self._own})"
        return bool(self.session.value(call))

    def end_sessions(self, database: int, node: Node, *, everywhere: bool = False) -> None:
        wait_until(
            lambda: not self.signal_sessions(database, everywhere=everywhere),
            timeout=node.timeout,
            what=f"the last test's sessions on {node.cluster.title} to end",
            diagnose=node.cluster.diagnosis,
        )


class DatabaseServer:
    """Takes over a new primary. Its caller lets one thread in at a time."""

    def __init__(self, node: Node) -> None:
        self.node = node
        self.lent: set[Copy] = set()
        self.is_spoiled = False
        """Whether it may have changed outside the copies. It then lends no more."""
        self._returned: list[Copy] = []
        self._loans = itertools.count(1)
        self._standby: tuple[Node, _Watch, object] | None = None
        with contextlib.ExitStack() as self._stack:
            self._stack.callback(node.close)
            self._set_up()
            self._stack = self._stack.pop_all()

    def _connect(self, node: Node, dbname: str) -> Session:
        return self._stack.enter_context(Session(node.cluster, control=True, dbname=dbname))

    def _set_up(self) -> None:
        node = self.node
        self._template = self._stack.enter_context(contextlib.closing(Template(node)))
        self._template.session.rows(
            f"create database {_CONTROL} template template0 strategy file_copy"
        )
        self._control = control = self._connect(node, _CONTROL)
        self._template.session.rows(f"alter database {_CONTROL} allow_connections false")
        try:
            control.rows("create extension pg_walinspect schema public")
        except (psycopg.errors.FeatureNotSupported, psycopg.errors.UndefinedFile):
            raise SetupError(
                f"{node.cluster.title} lacks pg_walinspect, which shows what a test has changed; "
                "install PostgreSQL's contrib modules, or use shadow_source"
            ) from None
        self._watch = _Watch(control, self._template.session)
        self._watch.end_sessions(0, node, everywhere=True)
        others = control.rows(f"select oid from pg_database where datname <> '{_CONTROL}'")
        self._other_databases = {oid for (oid,) in others}
        self._counted = sorted(self._other_databases - {self._template.oid})
        parts = [_PROCESS_STATE, _SHARED_STATE]
        parts += [
            f"select 0, xmin::text from {name}" for (name,) in control.rows(_OTHER_SHARED_CATALOGS)
        ]
        control.rows(
            f"{_PREPARE_CHANGED_BLOCKS}; set plan_cache_mode = force_generic_plan; set jit = off;"
            " prepare state (oid[]) as select about, string_agg(fact, ' ' order by fact)"
            f" from ({' union all '.join(parts)}) as facts (about, fact) group by about"
        )
        self._state = self._read_state()
        self._read_up_to = control.value(_FLUSH)

    def _read_state(self) -> dict[int, Any]:
        return dict(self._control.rows(f"execute state(array{self._counted})"))

    def lend(self) -> Copy | None:
        """A database that is equal to the template; None if the server has changed."""
        is_new = not (self.lent or self._returned)
        self.is_spoiled = True  # until the end, whatever interrupts this
        copy = self._returned.pop() if self._returned else None
        try:
            self._end_sessions(copy.oid if copy else 0)
            if not self._is_unchanged(copy):
                return None
            copy = self._restored(copy) or self._new_copy()
            if next(self._loans) % _VACUUM_EVERY == 0:
                self._control.rows("vacuum pg_database, pg_db_role_setting, pg_shdepend")
        except (psycopg.Error, ServerError):
            if is_new:
                raise
            return None
        self.lent.add(copy)
        self.is_spoiled = False
        return copy

    def _end_sessions(self, database: int) -> None:
        self._watch.end_sessions(database, self.node, everywhere=not self.lent)
        if self._standby:
            node, watch, _ = self._standby
            watch.end_sessions(database, node, everywhere=not self.lent)

    def _is_unchanged(self, next_copy: Copy | None) -> bool:
        """Whether all is as it was outside the copies. What changed inside them is noted."""
        if self._read_state() != self._state or not self._is_standby_unchanged():
            return False
        copies = {copy.oid: copy for copy in (*self.lent, *self._returned, next_copy) if copy}
        start, self._read_up_to = self._read_up_to, self._control.value(_FLUSH)
        blocks = self._control.rows(f"execute changed_blocks('{start}', '{self._read_up_to}')")
        for database, file, block, position in blocks:
            if (copy := copies.get(database)) and position >= copy.clean_at:
                copy.changes.setdefault(file, set()).add(block)
        return self._other_databases.isdisjoint(database for database, *_ in blocks)

    def _is_standby_unchanged(self) -> bool:
        if not self._standby:
            return self.node.group.nodes == [self.node]
        node, watch, state = self._standby
        is_alone = self.node.group.nodes == [self.node, node]
        return is_alone and watch.session.rows(_PROCESS_STATE) == state

    def _restored(self, copy: Copy | None) -> Copy | None:
        if not copy:
            return None
        clean_at = self._template.put_back(copy.name, copy.changes)
        self._watch.end_sessions(copy.oid, self.node)
        if clean_at is not None:
            return Copy(copy.oid, copy.name, max(clean_at, copy.clean_at))
        self._control.rows(f"drop database {copy.name}")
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
        old_name, copy.name = copy.name, next(_names)
        with contextlib.suppress(psycopg.Error, ServerError):
            # ALTER DATABASE RENAME wants the sessions gone first, and a pool would reconnect.
            is_renamed = self._control.rows(
                f"update pg_database set datname = '{copy.name}'"
                f" where oid = {copy.oid} and datname = '{old_name}' returning true"
            )
            self._watch.signal_sessions(copy.oid, everywhere=not self.lent)
            if is_renamed and (not copy.uses_standby or self._shut_standby(copy)):
                self._returned.append(copy)
                self.is_spoiled = was_spoiled

    def _shut_standby(self, copy: Copy) -> bool:
        assert self._standby
        node, watch, _ = self._standby
        watch.signal_sessions(copy.oid, everywhere=not self.lent)  # they may hold up replay
        if not self._is_standby_unchanged():
            return False
        node.catch_up()
        watch.signal_sessions(copy.oid)
        return True

    def standby_for(self, copy: Copy) -> Node:
        """The one standby, which is started when a test first needs it."""
        if not self._standby:
            node = self.node.standby()
            watch = _Watch(self._connect(node, "postgres"))
            self._standby = node, watch, watch.session.rows(_PROCESS_STATE)
        copy.uses_standby = True
        return self._standby[0]

    def close(self) -> None:
        self._stack.close()
