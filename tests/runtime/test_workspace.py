"""Removing trees, and sweeping what dead runs have left."""

import os
import stat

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


@pytest.mark.parametrize(
    "file",
    [
        "pids/<MagicMock name='mock().pid'>",
        *("pids/-1", "pids/1", f"pids/{10**30}", f"pids/{os.getpid()}"),
        *("pids", "work", "outside", "outside/no-link", "work/a/data/postmaster.pid/in"),
        "work/a/data/postmaster.pid",
    ],
    ids=range(11),
)
def test_a_damaged_leftover_is_swept(reachable_dir, file):
    path = reachable_dir / "walshadow-run-old" / file
    path.parent.mkdir(parents=True)
    path.write_bytes(b"\xff junk")
    workspace.sweep(reachable_dir)
    assert not list(reachable_dir.iterdir())


def test_the_sweep_follows_no_link(reachable_dir):
    precious = fill(reachable_dir / "precious")
    (reachable_dir / "walshadow-run-link").symlink_to(precious)
    (reachable_dir / "walshadow-run-old").mkdir()
    (reachable_dir / "walshadow-run-old/work").symlink_to(precious)
    workspace.sweep(reachable_dir)
    assert sorted(os.listdir(precious)) == ["a", "b", "c"]
    assert not (reachable_dir / "walshadow-run-old").exists()
