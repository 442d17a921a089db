"""[shadow] tables, as a TOML parser would hand them over."""

import copy
import datetime
import re
from typing import Any

from hypothesis import strategies as st

from pytest_walshadow import guc
from pytest_walshadow.settings import SettingsError, load_settings
from pytest_walshadow.settings.owned import ownership
from pytest_walshadow.strategies._amounts import Scale, quantities
from pytest_walshadow.strategies._choices import (
    IS_FLAWED,
    cached,
    evenly,
    mostly,
    recased,
    varied,
    weighted,
    words,
)
from pytest_walshadow.strategies._everyday import RELATED_ASSIGNMENTS, everyday_names
from pytest_walshadow.strategies._majors import known, majors
from pytest_walshadow.strategies._names import setting_names
from pytest_walshadow.strategies._values import assignments, with_likely_value

Table = dict[str, Any]
_Entry = tuple[str, Any]

# The settings that have a default or need a unit, with amounts in their base unit.
_SIZED = {
    "shared_buffers": (1024, 65536),
    "max_wal_size": (64, 65536),
    "min_wal_size": (64, 1024),
    "checkpoint_timeout": (60, 3600),
}
_NATIVE = re.compile(r"-?(0|[1-9][0-9]{0,9})(?P<fraction>\.[0-9]+|(\.[0-9]+)?e-[0-9]+)?")
_NOT_VALUES = st.sampled_from([["a", "b"], [], datetime.date(2000, 1, 1), "a\0b", "\0"])
_REPEATS: st.SearchStrategy[Table] = st.sampled_from(
    [
        {"work_mem": "1MB", "sort_mem": "2MB"},
        {"work_mem": "1MB", "WORK_MEM": "1MB"},
        {"vacuum_mem": "1MB", "Maintenance_Work_Mem": "2MB"},
        {"a.b": "x", "A.b": "y"},
        {"a.b": "x", "a": {"b": "y"}},
    ]
)


@cached
def shadow_tables(
    *, version: int | None = None, allow_invalid: bool = True
) -> st.SearchStrategy[dict[str, Any]]:
    """Tables of strings, Booleans and numbers that override defaults and set other names.

    A custom name comes as a dotted key or in a sub-table. A valid table passes both policies.
    An invalid one has one flaw: an owned, malformed, unknown, repeated or upper-case name, a bare
    number, a bad value, a NUL, an array or a date. Examples shrink towards the empty table.
    """
    entries = st.lists(_sound_entries(version), max_size=6)
    if allow_invalid:
        return varied(_tables(entries, _flaws(version), version))
    return varied(_tables(entries, None, version).filter(lambda table: _loads(table, version)))


def _sound_entries(version: int | None) -> st.SearchStrategy[_Entry]:
    names = everyday_names(version).filter(lambda name: not ownership(name))
    sized = [
        st.tuples(st.just(name), quantities(Scale.of(known(version)[name]), st.integers(*amounts)))
        for name, amounts in _SIZED.items()
    ]
    switches = with_likely_value(words("wal_init_zero wal_recycle"), version)
    others = with_likely_value(names.filter(lambda name: name not in _SIZED), version)
    pairs = weighted((4, others), (2, st.one_of(sized)), (1, switches))
    return st.tuples(pairs, st.booleans()).map(lambda drawn: _typed(*drawn[0], native=drawn[1]))


def _typed(name: str, text: str, *, native: bool) -> _Entry:
    """TOML's own type for a value, where it has one."""
    if native and text.lower() in ("on", "off", "true", "false"):
        return name, text.lower() in ("on", "true")
    if native and (match := _NATIVE.fullmatch(text)):
        return name, float(text) if match["fraction"] else int(text)
    return name, text


def _flaws(version: int | None) -> st.SearchStrategy[Table]:
    owned = setting_names(version=version, kinds=["owned"])
    bad_names = setting_names(version=version, kinds=["malformed", "unknown"])
    capitals = with_likely_value(recased(words("work_mem a.b wal_recycle sort_mem")), version)
    single: st.SearchStrategy[_Entry] = evenly(
        st.tuples(weighted((3, owned), (1, recased(owned))), words("on 1 100")),
        st.tuples(bad_names, st.just("1")),
        capitals,
        st.tuples(st.sampled_from(list(_SIZED)), mostly(4096, "4096", 300.0, "0x400", " 64 ")),
        assignments(version=version),
        st.tuples(words("a.b search_path"), _NOT_VALUES),
    )
    alone = single.map(lambda entry: dict([entry]))
    flaws = weighted((6, alone), (1, _REPEATS), (1, RELATED_ASSIGNMENTS.map(dict)))
    return flaws.map(copy.deepcopy)  # a test may change what it is given


@st.composite
def _tables(
    draw: st.DrawFn,
    sound: st.SearchStrategy[list[_Entry]],
    flaws: st.SearchStrategy[Table] | None,
    version: int | None,
) -> Table:
    catalog = guc.catalog(majors(version)[-1])
    entries = {catalog.key(name): (name, value) for name, value in draw(sound)}
    table: Table = {}
    nests = draw(mostly(False, True))
    for name, value in entries.values():
        prefix, dot, rest = name.partition(".")
        if nests and dot and not catalog.find(prefix):
            table.setdefault(prefix, {})[rest] = value
        else:
            table[name] = value
    if flaws is not None and draw(IS_FLAWED):
        table.update(draw(flaws))
    return table


def _loads(table: Table, version: int | None) -> bool:
    try:
        loaded = [load_settings(table, version=major, memory_limit=1) for major in majors(version)]
    except SettingsError:
        return False
    return not any(settings.undecided for settings in loaded)
