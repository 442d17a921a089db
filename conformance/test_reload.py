"""The model of a reload against a real postmaster's, one reload after another.

After each, a new session shows every setting and whether it is pending a restart. The oracle's
command line overrides each command, library, address and path, so those are only parsed.
"""

from hypothesis import strategies as st

from pytest_walshadow import guc, strategies
from pytest_walshadow.conform.agreement import assert_none, compare_reloads, model_of
from pytest_walshadow.conform.properties import forall
from pytest_walshadow.oracle import Oracle

_FIRST = """
    work_mem = 8MB; wal_buffers = -1; max_connections = 50; hot_standby = on; DateStyle = 'sql, dmy'
    log_statement_stats = on; a.b = 1; max_stack_depth = 1MB; timezone_abbreviations = India
"""
# Each is the whole file at one reload. What one leaves behind matters to the next.
_THEN = (
    # Nothing is applied.
    "work_mem = 9MB; nonesuch = 1",
    "work_mem = 9MB; a b c",
    "work_mem = 9MB; include 'gone.conf'",
    # A refused line keeps the old value, and its neighbours take effect.
    _FIRST + "; work_mem = junk; lock_timeout = 1s; block_size = 8192; max_connections = 0",
    # Hooks see the values in force, and automatic sizes follow the running server.
    _FIRST.replace("'sql, dmy'", "iso").replace("log_s", "log_parser_stats = on; log_s")
    + "; log_statement_stats = off; shared_buffers = 1GB; min_wal_size = 2MB",
    # Removed lines: defaults come back, or wait for a restart even if nothing would change.
    "log_parser_stats = on; recovery_target_name = a; recovery_target_xid = 100; A.C = 2",
    # A mark is cleared by a line with the running value, and not by removing the line.
    "max_connections = 50; shared_buffers = 128MB; recovery_target_time = '2024-01-02 03:04 PST'",
    # Of two spellings both are applied, and of one only the last.
    "WORK_MEM = 7MB; sort_mem = junk; Max_Connections = 51; MAX_CONNECTIONS = junk",
    "work_mem = junk; work_mem = 6MB; wal_buffers = 4MB; log_disconnections = on; seed = 0.5",
    "transaction_isolation = serializable; default_transaction_read_only = on; role = none",
    "timezone = 'interval ''1 day'''; wal_consistency_checking = heap",
    "",
    "work_mem = 5MB; timezone = 'interval ''junk'''",  # the postmaster exits
)


def _conf(lines: str) -> str:
    return lines.replace("; ", "\n") + "\n"


def test_each_rule_of_a_reload(guc_oracle: Oracle) -> None:
    assert_none(compare_reloads(guc_oracle, _conf(_FIRST), *map(_conf, _THEN)))


def test_every_setting_added(guc_oracle: Oracle) -> None:
    values = model_of(guc_oracle).other_values()
    defaults = {
        name: setting.default
        for name, setting in model_of(guc_oracle).catalog.settings.items()
        if name in values and setting.default is not None
    }
    junk = dict.fromkeys(values, "\t,")
    included = {"postgresql.conf": "include_dir d\n", "d/a.conf": guc.render(values)}
    included["postgresql.auto.conf"] = "work_mem = 7MB\n"
    unreadable = included | {"postgresql.auto.conf": "work_mem =\n"}
    confs = (included, guc.render(junk), unreadable, guc.render(defaults), "")
    assert_none(compare_reloads(guc_oracle, "", *confs))


def test_every_setting_removed(guc_oracle: Oracle) -> None:
    text = guc.render(model_of(guc_oracle).other_values())
    assert_none(compare_reloads(guc_oracle, text, text, "", text))


@forall(data=st.data(), scale=0.02)
def test_generated_reloads(guc_oracle: Oracle, data: st.DataObject) -> None:
    """Each reload keeps some lines of the last, so that values are kept, changed and removed."""
    assignments = st.lists(
        strategies.assignments(version=guc_oracle.version), min_size=8, max_size=12
    )
    known = model_of(guc_oracle).catalog
    lines: list[str] = []
    confs = []
    for _ in range(4):
        added = (pair for pair in data.draw(assignments) if known.find(pair[0]))
        lines = [*lines[::2], *(f"{name} = {guc.quote(value)}\n" for name, value in added)]
        confs.append("".join(lines))
    assert_none(compare_reloads(guc_oracle, "", *confs))
