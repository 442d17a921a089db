import os

import pytest

from pytest_walshadow.runtime import workspace


def delete_the_files(spare):
    for path in spare.iterdir():
        os.remove(path)


def add_a_file(spare):
    (spare / "late").touch()


def rename_it(spare):
    spare.rename(spare.with_suffix(".ready"))


def fill(spare):
    spare.mkdir()
    for name in "abc":
        (spare / name).touch()
    return spare


@pytest.mark.parametrize("change", [delete_the_files, add_a_file, rename_it])
def test_a_folder_that_changes_during_its_removal_still_goes(reachable_dir, monkeypatch, change):
    """An interrupted run does not wait for the threads that restore its spare clusters."""
    run = workspace.Workspace(reachable_dir)
    spare = fill(run.work / "spare")
    pending, unlink = [change], os.unlink

    def unlink_then_change(*args, **kwargs):
        unlink(*args, **kwargs)
        if pending:
            pending.pop()(spare)

    monkeypatch.setattr(os, "unlink", unlink_then_change)
    run.close()
    assert not pending
    assert not run.folder.exists()


def test_a_folder_that_never_stops_changing_is_an_error(tmp_path, monkeypatch):
    spare, rmdir = fill(tmp_path / "spare"), os.rmdir

    def refill_then_rmdir(*args, **kwargs):
        add_a_file(spare)
        rmdir(*args, **kwargs)

    monkeypatch.setattr(os, "rmdir", refill_then_rmdir)
    monkeypatch.setattr(workspace, "_CLEAN_UP_TIMEOUT", 0.1)
    with pytest.raises(OSError, match=r"still being written to after 0\.1 s.*spare"):
        workspace.remove(spare)
