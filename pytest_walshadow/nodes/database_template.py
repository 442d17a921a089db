"""The template of the tests' databases: copying it, and making a used copy equal to it again."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass, field

import psycopg
from psycopg.sql import Literal

from pytest_walshadow.errors import ServerError
from pytest_walshadow.nodes.node import Node
from pytest_walshadow.nodes.server import control_session
from pytest_walshadow.nodes.sessions import DATABASE, Session

Changes = dict[int, set[int]]
"""The blocks that were written, by the number of their file."""

FILE_COPY = "strategy file_copy"  # the default writes the whole database to the WAL
SERVER_SETTINGS = {"autovacuum": "off", "synchronize_seqscans": "off"}
"""Either would carry something over: a count of changed rows, or where the last scan stopped."""

_NAME = "walshadow_template"
# Beyond these, a new copy is quicker.
_MAX_CHANGED_BLOCKS = 64
_MAX_ENTRIES = 300_000  # of a table and its indexes, all of which VACUUM may read
# VACUUM gives back no less than a sixteenth of a table (should_attempt_truncation).
_MAX_BLOCKS_THAT_SHRINK = 16

_NO_TRIGGERS = "set session_replication_role = replica"  # nor rules, nor foreign keys
# With these, a row's text is the same in every database, and reads back as the same row.
_EXACT_TEXT = """
    set datestyle = iso; set intervalstyle = postgres; set timezone = 'UTC'; set lc_monetary = 'C';
    set extra_float_digits = 3; set bytea_output = hex; set array_nulls = on;
    set xmloption = content;
"""
# CREATE DATABASE copies none of this.
_COPY_PROPERTIES = """
    update pg_database set (datdba, datacl, datconnlimit) =
        (select datdba, datacl, datconnlimit from pg_database where oid = {original})
        where oid = {copy};
    insert into pg_db_role_setting select {copy}, setrole, setconfig
        from pg_db_role_setting where setdatabase = {original};
    insert into pg_shdescription select {copy}, classoid, description
        from pg_shdescription where (classoid, objoid) = ('pg_database'::regclass, {original});
    insert into pg_shdepend select dbid, classid, {copy}, objsubid, refclassid, refobjid, deptype
        from pg_shdepend where (dbid, classid, objid) = (0, 'pg_database'::regclass, {original})
"""
_SEQUENCES = """
    select pg_relation_filenode(oid), relpersistence = 'u', format(
        'select %1$s, setval(%1$s, last_value, is_called), is_called from %2$s', oid, oid::regclass)
    from pg_class where relkind = 'S' and relpersistence <> 't'
"""
# The tables that can be put back. VACUUM leaves other kinds of index in another shape, and gives
# a partial one other statistics. Some triggers and rules fire even on a replica.
_TABLES = f"""
    select oid, oid::regclass::text, relpersistence = 'u', pg_relation_size(oid) > 0, (
        select string_agg(quote_ident(attname), ', ') from pg_attribute
        where attrelid = t.oid and attnum > 0 and not attisdropped and attgenerated = '')
    from pg_class as t
    where relkind = 'r' and oid >= 16384 and relam = (select oid from pg_am where amname = 'heap')
    and (relpersistence = 'p' or relpersistence = 'u' and pg_relation_size(oid) = 0)
    and reltuples * (select count(*) + 1 from pg_index where indrelid = t.oid) <= {_MAX_ENTRIES}
    and oid not in (
        select indrelid from pg_index join pg_class on oid = indexrelid
            where relam <> (select oid from pg_am where amname = 'btree') or indpred is not null
        union all select tgrelid from pg_trigger where tgenabled in ('A', 'R')
        union all select ev_class from pg_rewrite where ev_enabled in ('A', 'R'))
"""
_UNLOGGED_TABLES = "select count(*) from pg_class where relpersistence = 'u' and relkind = 'r'"
_FILES = """
    with heaps (owner, oid) as (
        select oid, oid from pg_class union all select oid, reltoastrelid from pg_class)
    select owner, oid, relfilenode, relkind, pg_relation_size(oid),
        relpages, reltuples, relallvisible
    from (table heaps union all select owner, indexrelid from heaps join pg_index on indrelid = oid)
        as parts join pg_class using (oid)
    where owner >= 16384
"""
_SHAPES = """
    select oid, pg_relation_size(oid), relpages, reltuples, relallvisible
    from pg_class where oid = any('{{{}}}')
"""


@dataclass(eq=False)
class _Table:
    name: str
    columns: str
    file: int = 0
    blocks: int = 0
    parts: dict[int, _Part] = field(default_factory=dict)
    """By oid: itself, its TOAST table, and their indexes."""
    can_refill: bool = True


@dataclass
class _Part:
    table: _Table
    is_index: bool
    blocks: int
    statistics: list[object]

    def can_undo(self, blocks: set[int]) -> bool:
        """An index never shrinks, but the one block that its first entry adds changes no plan."""
        if self.is_index:
            return max(blocks) < max(self.blocks, 2)
        can_shrink = self.blocks <= _MAX_BLOCKS_THAT_SHRINK or max(blocks) < self.blocks
        return can_shrink and len(blocks) <= _MAX_CHANGED_BLOCKS

    def has_shape(self, blocks: int, statistics: list[object]) -> bool:
        """Whether the planner would see it as it sees the template's."""
        if self.is_index:
            return max(blocks, 2) == max(self.blocks, 2)
        return (blocks, statistics) == (self.blocks, self.statistics)


class Template:
    """A copy of a node's default database, to which nobody else can connect."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._sequences: dict[int, str] = {}
        self._parts: dict[int, _Part] = {}
        self._unlogged_sequences: set[int] = set()
        self._unlogged_tables: set[_Table] = set()
        with control_session(node, dbname="template1") as outside:
            try:
                outside.rows(f"create database {_NAME} template {DATABASE} {FILE_COPY}")
            except psycopg.Error as error:
                raise ServerError(f"cannot copy the database {DATABASE}: {error}") from None
            self._original, self.oid = _oid(outside, DATABASE), _oid(outside, _NAME)
            with control_session(node, dbname=_NAME) as self.session:
                self._block_size = int(self.session.value("show block_size"))
                self._settle_sequences()
                self._settle_tables()
                self._can_put_back = self._sees_every_change()
            # This login leaves the cache file that each copy's first would have to write.
            self.session = control_session(node, dbname=_NAME)
            """A database can be copied by its only session."""
            outside.rows(f"alter database {_NAME} allow_connections false")

    def _sees_every_change(self) -> bool:
        """An unlogged table writes no WAL, so a change shows only in one that began empty."""
        value = self.session.value
        is_set = all(value(f"show {name}") == off for name, off in SERVER_SETTINGS.items())
        return is_set and value(_UNLOGGED_TABLES) == len(self._unlogged_tables)

    def _settle_sequences(self) -> None:
        """After setval, the first nextval always writes WAL. Otherwise only one in 32 does."""
        for file, is_unlogged, query in self.session.rows(_SEQUENCES):
            [(oid, value, is_called)] = self.session.rows(query)
            self._sequences[file] = f"select setval({oid}, '{value}', {is_called})"
            if is_unlogged:
                self._unlogged_sequences.add(file)

    def _settle_tables(self) -> None:
        """Bring each table to the state that VACUUM leads back to, with no gap between its rows."""
        self.session.rows("vacuum (freeze)")
        tables = {}
        for oid, name, is_unlogged, has_rows, columns in self.session.rows(_TABLES):
            with contextlib.suppress(psycopg.Error):  # as when an index's function needs a schema
                if has_rows:
                    self.session.rows(f"vacuum (full) {name}")
                    self.session.rows(f"vacuum (freeze, skip_database_stats) {name}")
                tables[oid] = _Table(name, columns)
                if is_unlogged:
                    self._unlogged_tables.add(tables[oid])
        for owner, oid, file, kind, size, *statistics in self.session.rows(_FILES):
            if table := tables.get(owner):
                blocks = size // self._block_size
                self._parts[file] = table.parts[oid] = _Part(table, kind == "i", blocks, statistics)
                if oid == owner:
                    table.file, table.blocks = file, blocks

    def copy(self, name: str) -> int:
        """Make a new database, and return its oid."""
        self.session.rows(f"create database {name} template {_NAME} {FILE_COPY}")
        oid = _oid(self.session, name)
        self.session.rows(_COPY_PROPERTIES.format(original=self._original, copy=oid))
        return oid

    def put_back(self, name: str, changes: Changes) -> bool:
        """Undo the changes to a copy that has no session, and say whether it is surely equal."""
        sequences = self._unlogged_sequences | (changes.keys() & self._sequences.keys())
        tables = set()
        for file in changes.keys() - sequences:
            if not ((part := self._parts.get(file)) and part.can_undo(changes[file])):
                return False
            tables.add(part.table)
        if not (self._can_put_back and (tables or sequences or self._unlogged_tables)):
            return self._can_put_back
        with (
            control_session(self._node, dbname=name) as session,
            contextlib.suppress(psycopg.Error),
        ):
            tables |= self._written_unlogged_tables(session)
            script = [_NO_TRIGGERS, *(self._sequences[file] for file in sequences)]
            script += [f"delete from only {table.name}" for table in tables if not table.blocks]
            session.rows(";".join(script))
            return not tables or self._put_back_rows(session, tables, changes)
        return False

    def _written_unlogged_tables(self, session: Session) -> set[_Table]:
        heaps = {
            oid: table
            for table in self._unlogged_tables
            for oid, part in table.parts.items()
            if not part.is_index
        }
        query = "select oid from unnest(%s::oid[]) as oid where pg_relation_size(oid) > 0"
        return {heaps[oid] for (oid,) in session.rows(query, [[*heaps]])} if heaps else set()

    def _put_back_rows(self, session: Session, tables: set[_Table], changes: Changes) -> bool:
        """Each row must be where it is in the template, or a query could give another order."""
        missing = {}
        for table in tables:
            blocks = changes.get(table.file) if table.blocks else None
            if blocks and (rows := self._clear(session, table, blocks)):
                missing[table] = rows
        if not all(table.can_refill for table in missing):
            return False
        if missing:
            _vacuum(session, missing, "truncate false")
        for table, rows in missing.items():
            table.can_refill = False  # it would fail in the same way after the next test
            if _insert(session, table, rows) != rows:
                return False
            table.can_refill = True
        # From only a few blocks, VACUUM may estimate another number of rows.
        for option in ("truncate", "disable_page_skipping, truncate"):
            _vacuum(session, tables, option)
            if self._have_their_shapes(session, tables):
                return True
        return False

    def _clear(self, session: Session, table: _Table, blocks: set[int]) -> dict[str, str]:
        """Delete the new rows, and empty each block that lost a row. Return those blocks' rows."""
        query = _EXACT_TEXT + " union all ".join(
            f"select {block}, ctid::text, row(t.*)::text from only {table.name} as t"
            f" where ctid > '({block},0)' and ctid < '({block + 1},0)'"
            for block in sorted(blocks)
        )
        wanted, found = self.session.rows(query), set(session.rows(query))
        damaged = {block for block, *_ in set(wanted) - found}
        kept = {row for row in wanted if row[0] not in damaged}
        places = Literal([place for _, place, _ in found - kept]).as_string(session.connection)
        session.rows(f"delete from only {table.name} where ctid = any({places}::tid[])")
        return {place: text for block, place, text in wanted if block in damaged}

    def _have_their_shapes(self, session: Session, tables: set[_Table]) -> bool:
        parts = {oid: part for table in tables for oid, part in table.parts.items()}
        return all(
            parts[oid].has_shape(size // self._block_size, statistics)
            for oid, size, *statistics in session.rows(_SHAPES.format(",".join(map(str, parts))))
        )


def _oid(session: Session, database: str) -> int:
    return int(session.value("select oid from pg_database where datname = %s", [database]))


def _insert(session: Session, table: _Table, rows: dict[str, str]) -> dict[str, str]:
    """Insert rows in order, and return where each has landed and what it holds."""
    texts = Literal([*rows.values()]).as_string(session.connection)
    return dict(
        session.rows(
            f"insert into {table.name} as t ({table.columns}) overriding system value"
            f" select {table.columns} from unnest({texts}::text[]::{table.name}[])"
            " returning ctid::text, row(t.*)::text"
        )
    )


def _vacuum(session: Session, tables: Iterable[_Table], option: str) -> None:
    options = f"freeze, index_cleanup on, parallel 0, skip_database_stats, {option}"
    session.rows(f"vacuum ({options}) {', '.join(table.name for table in tables)}")
