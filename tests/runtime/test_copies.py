"""A copy of a template is exact, and shares nothing with an earlier one."""

import os
import stat
from contextlib import closing

import pytest

from pytest_walshadow.runtime import copies
from tests.support import eventually

CONTENT = {
    "PG_VERSION": b"18\n",
    "base/a": b"a" * 8192,
    "base/empty": b"",
    "pg_wal/holes": b"first" + bytes(200_000) + b"last" + bytes(1_000_000),
}


def describe(top):
    return {
        str(path.relative_to(top)): (
            stat.filemode(path.lstat().st_mode),
            path.is_file() and (path.lstat().st_nlink, path.read_bytes()),
        )
        for path in top.rglob("*")
    }


@pytest.fixture
def template(tmp_path):
    for name, content in CONTENT.items():
        path = tmp_path / "template" / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content)
        path.parent.chmod(0o700)
        path.chmod(0o600)
    return tmp_path / "template"


@pytest.mark.parametrize(("needed", "ahead"), [(0, 1), (2**63, 0)], ids=["roomy", "cramped"])
def test_each_copy_is_exact_and_one_at_most_is_held(template, tmp_path, monkeypatch, needed, ahead):
    monkeypatch.setattr(copies, "_MIN_FREE_BYTES", needed)
    work = tmp_path / "work"
    work.mkdir()
    with closing(copies.Copies()) as maker:
        maker.templates[template] = copies.load(template)
        handle = os.open(os.devnull, os.O_WRONLY)
        for _ in range(3):
            maker.copy(template, work / "node", work)
            os.write(handle, b"late")
            os.close(handle)
            assert describe(work / "node") == describe(template)
            handle = os.open(work / "node/base/a", os.O_WRONLY)
            maker.discard(work / "node")
            assert not (work / "node").exists()
        os.close(handle)
        eventually(lambda: [name[:5] for name in os.listdir(work)] == [".next"] * ahead)


def test_trailing_zeros_are_not_held(template):
    head, size = copies.load(template)["pg_wal"]["holes"]
    assert len(head) < 300_000
    assert head.ljust(size, b"\0") == CONTENT["pg_wal/holes"]
