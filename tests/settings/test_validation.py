import datetime
import enum
import pickle

import pytest

from pytest_walshadow import SettingsError, SetupError, guc, load_settings
from pytest_walshadow.majors import MAJORS
from pytest_walshadow.settings import LEGACY_DEFAULTS
from tests.settings.helpers import faults, load, refusal

MB, GB = 2**20, 2**30
POLICIES = ["strict", "postgres"]
NEED_A_UNIT = ["shared_buffers", "max_wal_size", "min_wal_size", "checkpoint_timeout"]
OWNED = """
    hot_standby wal_level fsync full_page_writes autovacuum listen_addresses unix_socket_directories
    port restore_command wal_retrieve_retry_interval shared_preload_libraries dynamic_library_path
    max_connections max_worker_processes max_wal_senders max_prepared_transactions
    max_locks_per_transaction primary_conninfo primary_x.y recovery_prefetch walshadow.anything
    config_file data_directory hba_file ident_file include include_if_exists include_dir
"""


class Colour(str, enum.Enum):
    RED = "red"


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (" it's\n", " it's\n"),
        (True, "on"),
        (False, "off"),
        (-1, "-1"),
        (2**70, "1180591620717411303424"),
        (1.5, "1.5"),
        (1e-7, "0.0000001"),
        (1e22, "10000000000000000000000"),
        (Colour.RED, "red"),
    ],
)
def test_values_become_text(value, text):
    assert load({"app": {"x": value}}) == {"app.x": text}


@pytest.mark.parametrize(
    "value",
    [[], ["a"], {}, None, b"a", datetime.date.min, float("inf"), float("nan"), 10**5000],
    ids=lambda value: type(value).__name__,
)
def test_what_has_no_text_is_refused(value):
    assert faults({"app.x": value}) == [("value-type", "app.x")]


@pytest.mark.parametrize("policy", POLICIES)
def test_owned_names_are_refused_in_any_case(policy):
    names = OWNED.split() + OWNED.upper().split()
    table = dict.fromkeys(names, "1")
    assert faults(table, policy=policy, allow_unknown=True) == [("owned", name) for name in names]


def test_names_that_only_resemble_owned_ones_pass():
    table = {"hot_standby_feedback": "on", "autovacuum_naptime": "1min", "walshadow_x.y": "1"}
    assert load(table) == table


@pytest.mark.parametrize("name", ["a.b.c", "a.1", "a b", "", "a\n", "a.b$", "a\0", "\ud800", 7])
def test_names_that_a_conf_cannot_carry(name):
    assert faults({name: "1"}, allow_unknown=True) == [("name", str(name))]


@pytest.mark.parametrize("value", ["a\0b", "\ud800"])
def test_values_that_a_conf_cannot_carry(value):
    assert faults({"app.x": value}) == [("invalid-value", "app.x")]


def test_a_mapping_that_holds_itself_is_refused():
    table = {}
    table["a"] = table
    assert [code for code, _ in faults(table)] == ["value-type"]


def test_a_whole_document_is_not_taken_for_the_table():
    assert 'document["shadow"]' in str(refusal({"shadow": {"work_mem": "8MB"}}))
    assert load({"shadow.x": 1}) == {"shadow.x": "1"}


@pytest.mark.parametrize("other", ["WORK_MEM", "sort_mem"])
def test_two_keys_for_one_setting(other):
    assert faults({"work_mem": "1MB", other: "1MB"}, policy="postgres") == [("duplicate", other)]


def test_an_old_name_is_one_only_on_the_majors_that_renamed_it():
    assert list(load({"ssl_ecdh_curve": "x"}, version=17)) == ["ssl_ecdh_curve"]
    assert list(load({"ssl_ecdh_curve": "x"}, version=18)) == ["ssl_groups"]


def test_upper_case():
    assert 'did you mean "datestyle"?' in str(refusal({"DateStyle": "iso"}))
    assert list(load({"DateStyle": "iso"}, policy="postgres")) == ["datestyle"]
    assert list(load({"app.É": "1"})) == ["app.É"]  # the server folds ASCII only


@pytest.mark.parametrize("name", NEED_A_UNIT)
@pytest.mark.parametrize("value", [4096, "4096", " 0x1000 ", 4096.0, "4.096e3"])
def test_strict_wants_a_unit(name, value):
    assert faults({name: value}) == [("bare-number", name)]
    assert not load({name: value}, policy="postgres").warnings


def test_strict_says_what_a_bare_number_means():
    assert "4096 × 8kB = 32MB" in str(refusal({"shared_buffers": 4096}))
    [warning] = load({"work_mem": 4096, "lock_timeout": 0, "temp_file_limit": -1}).warnings
    assert (warning.name, warning.code) == ("work_mem", "bare-number")
    assert "4MB" in warning.message


@pytest.mark.parametrize("version", MAJORS)
def test_rules_between_settings_count_what_walshadow_writes(version):
    assert [name for _, name in faults({"min_wal_size": "2MB"}, version=version)] == [
        "min_wal_size"
    ]
    assert load({"archive_mode": "always", "reserved_connections": 5000}, version=version)
    [(_, name)] = faults({"reserved_connections": 262_140}, version=version)
    assert name == "reserved_connections"


def test_what_only_a_host_can_judge_passes():
    settings = load({"lc_time": "xx_XX", "work_mem": "8MB"})
    assert list(settings.undecided) == ["lc_time"]


def test_buffers_that_few_hosts_have_are_left_to_the_host():
    assert list(load({"shared_buffers": "1TB"}).undecided) == ["shared_memory_size"]


def test_what_a_hot_standby_cannot_serve_is_a_warning():
    [warning] = load({"default_transaction_isolation": "Serializable"}).warnings
    assert warning.code == "standby"


@pytest.mark.parametrize("version", MAJORS)
def test_strict_warns_of_a_bare_number_for_every_setting_with_a_unit(version):
    table = {
        name: int(max(setting.min, min(setting.max, 4096)))
        for name, setting in guc.catalog(version).settings.items()
        if setting.unit and setting.context != "internal"
        if name not in [*NEED_A_UNIT, *OWNED.split()] and not name.startswith("recovery_")
    }
    warnings = load(table, version=version).warnings
    assert {each.name for each in warnings if each.code == "bare-number"} == set(table)


def test_traits_settle_what_a_build_decides():
    assert load({"wal_compression": "lz4"})
    assert faults({"wal_compression": "lz4"}, traits=guc.Traits(lz4=False))


@pytest.mark.parametrize("allowed", [True, ["Fork_Size"], "fork_size", "fork_size".__eq__])
def test_unknown_names_can_be_let_through(allowed):
    settings = load({"fork_size": 1}, allow_unknown=allowed)
    assert settings.merged({"fork_size": 2}) == {"fork_size": "2"}
    assert faults({"work_mem": "junk"}, allow_unknown=allowed) == [("invalid-value", "work_mem")]


def test_only_the_listed_unknown_names_are():
    assert faults({"a": 1, "b": 1}, allow_unknown={"a"}) == [("unknown-setting", "b")]


@pytest.mark.parametrize(
    ("limit", "buffers"),
    [(1, 256), (2 * GB, 256), (2 * GB + 15 * MB, 257), (16 * GB, 2048), (1024 * GB, 8192)],
)
def test_defaults(limit, buffers):
    assert load_settings(version=16, memory_limit=limit) == {
        "shared_buffers": f"{buffers}MB",
        "max_wal_size": "8GB",
        "min_wal_size": "128MB",
        "wal_init_zero": "off",
        "wal_recycle": "on",
    }


def test_layers_and_their_origins():
    settings = load(
        {"jit": True, "max_wal_size": "1GB", "work_mem": "1MB"},
        overrides={"sort_mem": "2MB", "max_wal_size": None},
        defaults=LEGACY_DEFAULTS,
    )
    assert settings == {**LEGACY_DEFAULTS, "jit": "on", "work_mem": "2MB"}
    assert list(settings) == sorted(settings)
    origins = [settings.origin(name) for name in ("jit", "WORK_MEM", "max_wal_size")]
    assert origins == ["<mapping>", "<overrides>", "<defaults>"]


def test_own_defaults_are_validated():
    assert faults({}, defaults={"port": 1}) == [("owned", "port")]


def test_merged_validates_alike_and_leaves_the_original():
    settings = load_settings({"max_wal_size": "1GB"}, version=18)
    assert settings.merged({"max_wal_size": None})["max_wal_size"] == "8GB"
    with pytest.raises(SettingsError, match="needs a unit"):
        settings.merged({"max_wal_size": 1024})
    assert settings["max_wal_size"] == "1GB"


def test_settings_and_errors_can_cross_processes():
    assert pickle.loads(pickle.dumps(load({"jit": True}))) == {"jit": "on"}
    error = refusal({"port": 1})
    assert pickle.loads(pickle.dumps(error)).problems == error.problems


def test_repr_shows_no_password():
    assert "hunter" not in repr(load({"app.dsn": "password=hunter2", "app.password": "hunter3"}))


@pytest.mark.parametrize(
    "options",
    [{"version": 15}, {"policy": "lax"}, {"memory_limit": "1GB"}, {"source": ["a"]}],
    ids=str,
)
def test_a_wrong_call(options):
    with pytest.raises(SetupError):
        load_settings(**{"version": 18, **options})
