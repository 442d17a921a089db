"""`load_settings` accepts what the server accepts, less what the specification keeps from it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_walshadow import guc, strategies
from pytest_walshadow.conform import spec
from pytest_walshadow.conform.cached_oracle import CachedOracle, conf
from pytest_walshadow.conformance.sizes import asks_a_server
from pytest_walshadow.servers.oracle import Oracle
from pytest_walshadow.settings import Layout, Settings, SettingsError, load_settings, materialize

_LAYOUT = Layout()
_FLOOR = _LAYOUT.to_json()["floor"]


def _load(table: spec.Table, policy: str, version: int) -> Settings | SettingsError:
    try:
        settings = load_settings(table, version=version, policy=policy, memory_limit=2**30)
        if spec.meets_the_floor(table):
            materialize(settings, _LAYOUT)
    except SettingsError as error:
        return error
    return settings


def _why_refused(table: spec.Table, oracle: Oracle) -> tuple[str | None, bool]:
    """What both policies should hold against a table, and whether that holds on every host."""
    server = CachedOracle(oracle)
    if objection := spec.Rules(server).objection_to_form(table):
        return objection.message, True
    answer = spec.ask_server(table, _FLOOR, server)
    if answer.ok:
        return None, False
    return answer.problems[0].message, not spec.depends_on_host(table, server)


def check_table(table: spec.Table, oracle: Oracle) -> None:
    """Under each policy: refused exactly when it must be, and otherwise read back as meant."""
    reason, is_certain = _why_refused(table, oracle)
    checked = []
    for policy in ("postgres", "strict"):
        if policy == "strict" and not is_certain and (laxity := spec.why_not_strict(table)):
            reason, is_certain = laxity, True
        loaded = _load(table, policy, oracle.version)
        if isinstance(loaded, SettingsError):
            assert reason, f"{policy} refuses {table!a}, which is valid: {loaded}"
            continue
        assert not is_certain, f"{policy} accepts {table!a}, but {reason}"
        if loaded not in checked:
            checked.append(loaded)
            _check_written(table, loaded, oracle)


def _check_written(table: spec.Table, settings: Settings, oracle: Oracle) -> None:
    meant = oracle.read(conf(spec.pairs(table))).values
    written = oracle.read(materialize(settings, _LAYOUT))
    assert written.ok, f"the server cannot read the conf of {table!a}"
    values = written.values
    assert {name: values.get(name) for name in meant} == meant, "a value does not read back"
    assert len(written.entries) == len(values), f"a setting stands twice, given {table!a}"


@asks_a_server(0.2)
@given(data=st.data())
def test_tables(guc_oracle: Oracle, data: st.DataObject) -> None:
    check_table(data.draw(strategies.shadow_tables(version=guc_oracle.version)), guc_oracle)


def test_awkward_entries(guc_oracle: Oracle) -> None:
    """test_shadow_table.py draws such entries, but allows a subject either policy."""
    entries = {
        "app.note": ("it's", "C:\\temp", "a\nb", " a ", "a\0b", "\udcff"),
        "work_mem": ("1.5MB", "0x400 kB", "1.2.3GB", "4gb", "1kB"),
        **dict.fromkeys(("Work_Mem", "sort_mem", "work_mme", "a.b.c", "max_wal_size"), ("64MB",)),
    }
    for name, values in entries.items():
        for value in values:
            check_table({name: value}, guc_oracle)


def test_each_type_of_toml_value(guc_oracle: Oracle) -> None:
    for value in (True, False, 0, -1, 2**63 - 1, 0.5, 1e-7, 1e21, "", [1]):
        for name in ("app.note", "enable_sort", "seq_page_cost"):
            check_table({name: value}, guc_oracle)


def test_owned_names_and_no_others_are_refused(guc_oracle: Oracle) -> None:
    names = [*guc.catalog(guc_oracle.version).settings, *spec.OWNED]
    names += ["walshadow.x", "primary_x.y", "recovery_x.y", "primary.x", "walshadow_x.y", "a.port"]
    for spell in (str.lower, str.upper):
        table = {spell(name): spec.harmless_value(name, guc_oracle.version) for name in names}
        with pytest.raises(SettingsError) as refusal:
            load_settings(table, version=guc_oracle.version, policy="postgres")
        owned = {problem.name for problem in refusal.value.problems if problem.code == "owned"}
        assert owned == set(filter(spec.is_owned, table))


def test_only_strict_wants_a_unit_and_only_for_four_settings(guc_oracle: Oracle) -> None:
    for name in (*spec.NEED_A_UNIT, "work_mem", "wal_keep_size", "archive_timeout"):
        for value in (300, "0x12d", " 300.0 ", "300MB", "300s"):
            check_table({name: value}, guc_oracle)


def test_one_setting_is_named_once(guc_oracle: Oracle) -> None:
    spellings = ("work_mem", "Work_Mem", "sort_mem", "SORT_MEM", "a.b", "A.b", "é.b", "É.b")
    for index, first in enumerate(spellings):
        for second in spellings[index + 1 :]:
            check_table({first: "1MB", second: "2MB"}, guc_oracle)
    check_table({"a.b": 1, "a": {"b": 2}}, guc_oracle)
