"""Removing trees, and clearing what dead runs have left."""

import os
import stat
import subprocess
import sys
import time

import pytest

from pytest_walshadow.runtime import trees, workspace
from pytest_walshadow.runtime.account import server_account
from tests.plugin.forks import in_a_fork


def delete_the_files(tree):
    for path in tree.iterdir():
        os.remove(path)


def add_a_file(tree):
    (tree / "late").touch()


def fill(tree):
    tree.mkdir()
    for name in "abc":
        (tree / name).touch()
    return tree


@pytest.mark.parametrize("change", [delete_the_files, add_a_file])
def test_a_directory_that_changes_during_its_removal_still_goes(tmp_path, monkeypatch, change):
    tree = fill(tmp_path / "tree")
    pending, unlink = [change], os.unlink

    def unlink_then_change(*args, **kwargs):
        unlink(*args, **kwargs)
        if pending:
            pending.pop()(tree)

    monkeypatch.setattr(os, "unlink", unlink_then_change)
    trees.remove(tree)
    assert not pending
    assert not tree.exists()


def test_a_directory_that_never_stops_changing_is_an_error(tmp_path, monkeypatch):
    tree, rmdir = fill(tmp_path / "tree"), os.rmdir

    def refill_then_rmdir(*args, **kwargs):
        add_a_file(tree)
        rmdir(*args, **kwargs)

    monkeypatch.setattr(os, "rmdir", refill_then_rmdir)
    monkeypatch.setattr(trees, "_REMOVAL_TIMEOUT", 0.1)
    with pytest.raises(OSError, match=r"still being written to after 0\.1 s.*tree"):
        trees.remove(tree)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_an_ordinary_user_removes_directories_that_a_test_locked(reachable_dir):
    account = server_account()
    account.give(reachable_dir)

    def lock_and_remove():
        os.setuid(account.uid)
        inner = reachable_dir / "data" / "pg_wal" / "archive_status"
        inner.mkdir(parents=True)
        (inner / "outside").symlink_to(reachable_dir)
        inner.chmod(0o500)
        inner.parent.chmod(0)
        trees.remove(reachable_dir / "data")
        return os.listdir(reachable_dir), oct(stat.S_IMODE(reachable_dir.stat().st_mode))

    assert in_a_fork(lock_and_remove) == "([], '0o755')"


def dead_run(parent, name="walshadow-run-old_1234", mode=0o711):
    (parent / name).mkdir()
    (parent / name).chmod(mode)
    return parent / name


@pytest.mark.parametrize(
    "file",
    [
        "pids/<MagicMock name='mock().pid'>",
        *("pids/-1", "pids/1", f"pids/{10**30}", f"pids/{os.getpid()}"),
        *("pids", "work", "outside", "outside/no-link", "work/a/data/postmaster.pid/in"),
        *("work/a/data/postmaster.pid", "servers", "servers/junk", "servers/1-2-3-4"),
    ],
    ids=range(14),
)
def test_a_damaged_leftover_is_cleared(reachable_dir, file):
    path = dead_run(reachable_dir) / file
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"\xff junk")
    workspace.clear_dead_runs(reachable_dir)
    assert not list(reachable_dir.iterdir())


def test_so_is_one_in_which_the_caller_has_put_files(reachable_dir):
    directory = dead_run(reachable_dir)
    (directory / "work").mkdir(mode=0o700)
    fill(directory / "subject")
    workspace.clear_dead_runs(reachable_dir)
    assert not directory.exists()


def test_no_link_is_followed(reachable_dir):
    precious = fill(reachable_dir / "precious")
    (reachable_dir / "walshadow-run-link1234").symlink_to(precious)
    (dead_run(reachable_dir) / "work").symlink_to(precious)
    node = dead_run(reachable_dir, "walshadow-run-old_5678") / "work/node"
    node.mkdir(parents=True)
    (node / "data").symlink_to(precious)
    (precious / "postmaster.pid").touch()
    workspace.clear_dead_runs(reachable_dir)
    assert sorted(os.listdir(precious)) == ["a", "b", "c", "postmaster.pid"]
    assert sorted(os.listdir(reachable_dir)) == ["precious", "walshadow-run-link1234"]


@pytest.mark.parametrize(
    ("name", "mode", "entry"),
    [
        ("walshadow-run-logs", 0o700, "work"),
        ("walshadow-run-20270102", 0o755, "work"),
        ("walshadow-run-20270102", 0o700, "notes"),
    ],
)
def test_a_users_directory_with_a_name_like_ours_stays(reachable_dir, name, mode, entry):
    tree = fill(dead_run(reachable_dir, name, mode) / entry)
    workspace.clear_dead_runs(reachable_dir)
    command = [sys.executable, "-m", workspace.__name__, tree / "a"]
    assert b"is not the directory of a kept" in subprocess.run(command, capture_output=True).stderr
    assert sorted(os.listdir(tree)) == ["a", "b", "c"]


@pytest.mark.parametrize(("age", "status"), [(0, -9), (60, None)], ids=["same", "reused"])
def test_a_process_that_0_1_0_recorded_is_ended_unless_its_id_was_reused(
    reachable_dir, age, status
):
    records = dead_run(reachable_dir) / "pids"
    records.mkdir()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, cwd=records) as process:
        (record := records / str(process.pid)).touch()
        os.utime(record, (time.time() - age,) * 2)
        workspace.clear_dead_runs(reachable_dir)
        assert process.poll() == status
