import json
import os
import stat
from pathlib import Path

import pytest

from pytest_walshadow import Bridge, Floor, Layout, SettingsError, SetupError, guc, materialize
from pytest_walshadow.atomic import replace_file
from pytest_walshadow.settings import LEGACY_DEFAULTS, shadow_files, write_shadow_files
from tests.settings.helpers import load

FULL = Layout(
    "/run/shadow",
    5433,
    "/wal",
    Floor(200, 16, 12, 3, 99),
    "host=/run/ws password=hunter2",
    Bridge("/run/bridge", ["a", 'B"c'], "/opt/lib", workers=3),
)


def written(conf):
    return [(entry.name, entry.value) for entry in guc.evaluate(conf, version=18).entries]


def test_the_whole_conf_in_order():
    settings = load({"wal_recycle": False, "sort_mem": "8MB"}, defaults=LEGACY_DEFAULTS)
    assert written(materialize(settings, FULL)) == [
        ("max_wal_size", "512MB"),
        ("min_wal_size", "128MB"),
        ("shared_buffers", "256MB"),
        ("wal_init_zero", "on"),
        ("wal_recycle", "off"),
        ("work_mem", "8MB"),
        ("hot_standby", "on"),
        ("wal_level", "replica"),
        ("autovacuum", "off"),
        ("fsync", "on"),
        ("full_page_writes", "on"),
        ("listen_addresses", ""),
        ("unix_socket_directories", "/run/shadow"),
        ("port", "5433"),
        ("max_connections", "200"),
        ("max_worker_processes", "22"),
        ("max_wal_senders", "12"),
        ("max_prepared_transactions", "3"),
        ("max_locks_per_transaction", "99"),
        ("restore_command", "cp /wal/%f %p"),
        ("recovery_target_timeline", "latest"),
        ("wal_retrieve_retry_interval", "100ms"),
        ("primary_conninfo", "host=/run/ws password=hunter2"),
        ("dynamic_library_path", "/opt/lib:$libdir"),
        ("shared_preload_libraries", "walshadow"),
        ("walshadow.socket_path", "/run/bridge"),
        ("walshadow.databases", '"a","B""c"'),
        ("walshadow.io_timeout_ms", "30000"),
        ("walshadow.lock_timeout_ms", "1000"),
        ("walshadow.bridge_workers", "3"),
    ]


def test_origins_are_only_comments(tmp_path):
    path = tmp_path / "a\nfsync = off.toml"
    path.write_text("[shadow]\njit = true")
    conf = materialize(load(path), origins=True)
    assert "a<LF>fsync = off.toml:2" in conf
    assert written(conf) == written(materialize(load(path)))


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"socket_dir": ""}, "socket_dir"),
        ({"socket_dir": "/a,b"}, "socket_dir"),
        ({"socket_dir": "/a\nb"}, "socket_dir"),
        ({"socket_dir": "@abstract"}, "socket_dir"),
        ({"socket_dir": "/" + "é" * 50}, "socket_dir"),
        ({"segment_dir": "/a\0"}, "segment_dir"),
        ({"walsender": "host=" + "a" * 1024}, "walsender"),
        ({"port": 0}, "port"),
        ({"floor": Floor(max_locks_per_transaction=1)}, "max_locks_per_transaction"),
        ({"bridge": Bridge("/s", library_dir="/a:b")}, "bridge.library_dir"),
        ({"bridge": Bridge("/s", library_dir="$libdir")}, "bridge.library_dir"),
        ({"bridge": Bridge("/s", ["a" * 64])}, "bridge.databases"),
        ({"bridge": Bridge("/s", ["a", "a"])}, "bridge.databases"),
        ({"bridge": Bridge("/s", workers=0)}, "bridge.workers"),
    ],
)
def test_what_cannot_work_is_refused_by_name(fields, name):
    with pytest.raises(SettingsError) as caught:
        materialize(load({}), Layout(**fields))
    assert [problem.name for problem in caught.value.problems] == [name]


def test_a_floor_that_makes_a_start_impossible():
    settings = load({"reserved_connections": 97})
    assert materialize(settings, Layout(floor=Floor(max_connections=101)))
    with pytest.raises(SettingsError, match=r"(?s)max_connections \(100\) must exceed.*the source"):
        materialize(settings, Layout(floor=Floor(max_connections=100)))


@pytest.mark.parametrize("layout", [Layout(), FULL])
def test_a_layout_survives_json(layout):
    assert json.loads(json.dumps(layout.to_json())) == layout.to_json()
    assert Layout.from_json({**layout.to_json(), "added_later": 1}) == layout


@pytest.mark.parametrize(
    "data",
    [
        [],
        {"port": "1"},
        {"floor": None},
        {"bridge": {}},
        {"bridge": {"socket_path": "s", "databases": "a"}},
    ],
    ids=str,
)
def test_a_malformed_layout(data):
    with pytest.raises(SetupError, match="must be"):
        Layout.from_json(data)


def test_a_layout_takes_paths_and_shows_no_password():
    assert Layout(Path("/a")).socket_dir == "/a"
    assert "hunter2" not in repr(FULL)


def test_files_are_replaced_not_rewritten(tmp_path):
    for name in ("postgresql.conf", "postgresql.auto.conf"):
        (tmp_path / name).write_text("old")
    umask = os.umask(0o277)
    try:
        with open(tmp_path / "postgresql.conf") as reader:
            write_shadow_files(tmp_path, load({}), FULL)
            assert reader.read() == "old"
    finally:
        os.umask(umask)
    files = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    assert files == shadow_files(load({}), FULL)
    assert {name for name in files if not files[name]} == {
        "postgresql.auto.conf",
        "pg_ident.conf",
        "standby.signal",
    }
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()} == {0o600}


def test_a_refusal_writes_nothing(tmp_path):
    with pytest.raises(SettingsError):
        write_shadow_files(tmp_path, load({}), Layout(port=0))
    assert not list(tmp_path.iterdir())


def test_a_failed_write_names_the_target_and_leaves_no_litter(tmp_path):
    (tmp_path / "conf").mkdir()
    with pytest.raises(IsADirectoryError, match=r"conf'$"):
        replace_file(tmp_path / "conf", b"new")
    assert [path.name for path in tmp_path.iterdir()] == ["conf"]
