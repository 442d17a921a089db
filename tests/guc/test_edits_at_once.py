"""Edits that are made at the same time take turns, and each is in the files afterwards."""

import os
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from pytest_walshadow import SetupError, atomic, guc


@pytest.fixture
def tree(tmp_path):
    """Two confs that include one file from a third directory, and a link to the first."""
    for name in ("a", "b", "common"):
        (tmp_path / name).mkdir()
    (tmp_path / "common/all.conf").write_text("".join(f"app.n{n} = old\n" for n in range(24)))
    for name in ("a", "b"):
        (tmp_path / name / "postgresql.conf").write_text("include '../common/all.conf'\n")
    (tmp_path / "b/link.conf").symlink_to("../a/postgresql.conf")
    return tmp_path


def test_no_edit_is_lost_through_links_and_includes(tree):
    paths = [tree / "a", tree / "b/link.conf", tree / "b/postgresql.conf"]
    files = set(tree.rglob("*"))

    def change(n):
        guc.edit(paths[n % 3], version=18, set={f"new.n{n}": n}, unset=[f"app.n{n}"])

    with ThreadPoolExecutor(12) as pool:
        list(pool.map(change, range(24)))
    for n in range(24):
        result = guc.evaluate_file(paths[n % 3], version=18)
        assert (result.setting(f"new.n{n}"), result.entry(f"app.n{n}")) == (str(n), None)
    assert set(tree.rglob("*")) == files


def test_the_wait_for_another_writer_ends_and_says_why(tree, monkeypatch):
    monkeypatch.setattr(atomic, "LOCK_TIMEOUT", 0.05)
    with atomic.locked([tree / "common/all.conf"]), pytest.raises(SetupError, match="common for"):
        guc.edit(tree / "a", version=18, set={"work_mem": "8MB"})
    assert guc.evaluate_file(tree / "a", version=18).entry("work_mem") is None


def test_a_writer_that_takes_no_lock_is_not_overwritten(tmp_path, monkeypatch):
    monkeypatch.setattr(atomic, "LOCK_TIMEOUT", 0.05)
    path = tmp_path / "file"
    path.touch()

    def plan():
        update = SimpleNamespace(before={str(path): path.read_bytes()}, changed={str(path): b"!"})
        path.write_bytes(os.urandom(8))
        return update

    with pytest.raises(SetupError, match="kept changing"):
        atomic.update_files(plan)
    assert len(path.read_bytes()) == 8
