"""Which files of a used copy serve again, and that the next copy is exact whatever happened."""

import mmap
import os
import stat
import sys

import pytest

from pytest_walshadow.runtime import copies

CONTENT = {
    "PG_VERSION": b"18\n",
    "base/a": b"a" * 8192,
    "base/b": b"b" * 8192,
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
def original(tmp_path):
    for name, content in CONTENT.items():
        path = tmp_path / "original" / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content)
        path.parent.chmod(0o700)
        path.chmod(0o600)
    return tmp_path / "original"


@pytest.fixture
def next_copy(original, tmp_path, monkeypatch):
    """`next_copy(use)` lends a copy to `use`. It returns the next one, and the files reused."""
    monkeypatch.setattr(copies, "_MIN_FREE_BYTES", 0)

    def after(use, reuse=True):
        lender = copies.Copies(reuse=reuse)
        used, new = tmp_path / "used/data", tmp_path / "new/data"
        used.parent.mkdir()
        new.parent.mkdir()
        assert lender.lend(original, used, tmp_path)
        # A descriptor of this kind is no use of the file, but keeps its inode number from others.
        pins = [os.open(used / name, os.O_PATH) for name in CONTENT if sys.platform == "linux"]
        use(used)
        lender.reclaim(used.parent)
        lender._worker.submit(int).result(timeout=60)  # lend() would not wait for the copy
        assert lender.lend(original, new, tmp_path)
        lender.close()
        inodes = {os.fstat(pin).st_ino for pin in pins}
        for pin in pins:
            os.close(pin)
        return new, {name for name in CONTENT if (new / name).stat().st_ino in inodes}

    return after


@pytest.mark.skipif(sys.platform != "linux", reason="files are reused only where inotify is")
def test_only_files_that_nobody_opened_are_reused(next_copy, original):
    new, reused = next_copy(lambda used: (used / "base/a").read_bytes())
    assert reused == {"base/b", "base/empty", "pg_wal/holes"}
    assert describe(new) == describe(original)


def test_reuse_can_be_turned_off(next_copy, original):
    new, reused = next_copy(lambda used: None, reuse=False)
    assert not reused
    assert describe(new) == describe(original)


def through_mmap(used):
    before = (used / "base/a").stat()
    with open(used / "base/a", "r+b") as file, mmap.mmap(file.fileno(), 0) as pages:
        pages[100] ^= 0xFF
    os.utime(used / "base/a", ns=(before.st_atime_ns, before.st_mtime_ns))


def through_a_link(used):
    os.link(used / "base/a", twin := used.parents[1] / "twin")
    twin.write_bytes(b"x" * 8192)
    twin.unlink()


def swap(used):
    for old, new in ("ac", "ba", "cb"):
        (used / "base" / old).rename(used / "base" / new)


def link_for_a_directory(used):
    (used / "base").rename(used.parents[1] / "precious")
    (used / "base").symlink_to(used.parents[1] / "precious")


def pipe_for_a_file(used):
    (used / "PG_VERSION").unlink()
    os.mkfifo(used / "PG_VERSION")


@pytest.mark.parametrize(
    "use",
    [
        *(through_mmap, through_a_link, swap, link_for_a_directory, pipe_for_a_file),
        pytest.param(lambda used: os.truncate(used / "base/a", 1), id="truncate"),
        pytest.param(lambda used: (used / "base/a").chmod(0o644), id="chmod"),
        pytest.param(lambda used: os.link(used / "base/a", used.parents[1] / "twin"), id="link"),
        pytest.param(lambda used: (used / "base/new").mkdir(), id="mkdir"),
    ],
)
def test_the_next_copy_is_exact(next_copy, original, tmp_path, use):
    new, _ = next_copy(use)
    assert describe(new) == describe(original)
    if use is link_for_a_directory:
        assert sorted(os.listdir(tmp_path / "precious")) == ["a", "b", "empty"]


def test_handles_that_were_left_open_reach_no_later_copy(next_copy, original):
    handles = []

    def leave_open(used):
        handles.extend([os.open(used / "base/a", os.O_WRONLY), os.open(used / "base", os.O_RDONLY)])

    new, _ = next_copy(leave_open)
    os.write(handles[0], b"late")
    with pytest.raises(FileNotFoundError):
        os.open("b", os.O_WRONLY, dir_fd=handles[1])
    for handle in handles:
        os.close(handle)
    assert describe(new) == describe(original)


def test_holes_are_not_found_by_seeking(original, monkeypatch):
    """macOS's SEEK_DATA can skip data."""
    monkeypatch.delattr(os, "SEEK_DATA")
    head, size = copies.load(original)["pg_wal"]["holes"]
    assert len(head) < 300_000
    assert head.ljust(size, b"\0") == CONTENT["pg_wal/holes"]
