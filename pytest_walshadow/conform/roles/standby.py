"""The last step of `materialize`: a real standby runs with the subject's conf.

Only the values written here, and the standby's own paths, ever reach a server that acts on them.
"""

from collections.abc import Callable, Mapping
from typing import Any

from pytest_walshadow.conform.cached_oracle import CachedOracle
from pytest_walshadow.conform.display import quoted
from pytest_walshadow.conform.findings import Defect, Symptom
from pytest_walshadow.conform.roles.layouts import LayoutJson
from pytest_walshadow.errors import ServerError
from pytest_walshadow.settings import Layout
from pytest_walshadow.shadow.pair import shadow_settings, start_shadow, start_source

TABLE: Mapping[str, Any] = {
    "shared_buffers": "64MB",
    "max_wal_size": "1GB",
    "wal_init_zero": True,
    "checkpoint_timeout": "15min",
    "work_mem": "1536kB",
    "from_collapse_limit": 12,
    "app.note": "a note",
}

_READ_BACK = """
    select f.name, f.setting, coalesce(s.reset_val, current_setting(f.name, true)), s.source
    from pg_file_settings f left join pg_settings s on lower(s.name) = lower(f.name)
    order by f.seqno
"""


class Unfit(Exception):
    """There is no conf that is safe to start with."""


def faults(server: CachedOracle, conf_for: Callable[[LayoutJson], str]) -> list[Defect]:
    """It has no walsender, so that its WAL has to come through the conf's restore_command."""
    factory = server.oracle.factory

    def materializer(_table: object, layout: Layout) -> str:
        return conf_for(layout.to_json())

    with start_source(factory) as source:
        settings = shadow_settings(factory)
        source.sql("create table replayed as select 1 as n")
        try:
            with start_shadow(
                factory, source, settings, walsender=False, materializer=materializer
            ) as shadow:
                source.sql("insert into replayed values (2)")
                shadow.catch_up()
                rows = shadow.sql(_READ_BACK)
        except ServerError as error:
            said = f"does not start, or does not replay: {error}"
            return [Defect(Symptom.NO_START, "wrote a conf", said, reason="standby")]
    # In a container, the command line decides where a server listens.
    shown = {name: (text, value) for name, text, value, origin in rows if origin != "command line"}
    found = []
    for name, (text, value) in shown.items():
        if value is None or not _is_in_force(name, text, value, server):
            did, said = f"set {name} to {quoted(text)}", f"runs with {quoted(str(value))}"
            key = server.catalog.key(name)
            found.append(Defect(Symptom.CHANGED, did, said, reason="standby", setting=key))
    return found


def _is_in_force(name: str, text: str, value: str, server: CachedOracle) -> bool:
    """A start works out some values for itself, as it does for wal_buffers = -1."""
    return value in (text, server.parsed_value(name, text)) or value == server.setting(name, text)
