import os
import resource

import pytest

from pytest_walshadow import guc

MAIN, AUTO = "postgresql.conf", "postgresql.auto.conf"


def write(directory, files):
    for name, text in files.items():
        (directory / name).write_bytes(text.encode())


def read(directory):
    return {path.name: path.read_bytes().decode() for path in directory.iterdir()}


EDITS = {
    "in place": (
        {MAIN: "# top\n\tWork_Mem  4MB\t# why\nport = 1\n"},
        {MAIN: "# top\n\tWork_Mem  '9MB'\t# why\nport = 1\n"},
    ),
    "no final newline": ({MAIN: "port = 1 # x"}, {MAIN: "port = 1 # x\nwork_mem = '9MB'\n"}),
    "empty": ({MAIN: ""}, {MAIN: "work_mem = '9MB'\n"}),
    "CRLF": ({MAIN: "#work_mem = 1\r\n"}, {MAIN: "#work_mem = 1\r\nwork_mem = '9MB'\r\n"}),
    "duplicates and old names": (
        {MAIN: "WORK_MEM = junk\nsort_mem = 1MB"},
        {MAIN: "#WORK_MEM = junk\nsort_mem = '9MB'"},
    ),
    "a later include is overridden, not changed": (
        {MAIN: "work_mem = 1MB\ninclude a\n", "a": "work_mem = 2MB\n"},
        {MAIN: "#work_mem = 1MB\ninclude a\nwork_mem = '9MB'\n"},
    ),
    "an include that would still fail": (
        {MAIN: "include a\ninclude a\n", "a": "WORK_MEM = junk\n"},
        {"a": "WORK_MEM = '9MB'\n"},
    ),
    "auto.conf": (
        {MAIN: "work_mem = 1MB\n", AUTO: "work_mem = '2MB'\n"},
        {MAIN: "#work_mem = 1MB\n", AUTO: "work_mem = '9MB'\n"},
    ),
}


@pytest.mark.parametrize(("before", "changed"), EDITS.values(), ids=EDITS)
def test_a_setting_takes_effect_and_nothing_else_changes(guc_oracle, tmp_path, before, changed):
    write(tmp_path, before)
    guc.edit(tmp_path / MAIN, version=guc_oracle.version, set={"work_mem": "9MB"})
    assert read(tmp_path) == before | changed
    assert guc_oracle.evaluate_file(tmp_path).show("work_mem") == "9MB"


def test_unset_reaches_every_file(tmp_path):
    write(
        tmp_path, {MAIN: "sort_mem 1MB\ninclude a\n", "a": "Work_Mem=2MB", AUTO: "work_mem=3MB\n"}
    )
    guc.edit(tmp_path, version=18, unset=["work_mem", "port"])
    assert read(tmp_path) == {
        MAIN: "#sort_mem 1MB\ninclude a\n",
        "a": "#Work_Mem=2MB",
        AUTO: "#work_mem=3MB\n",
    }


@pytest.mark.parametrize(
    ("text", "request_", "words"),
    [
        ("", {"set": {"port": 1, "work_mem": "4gb"}}, 'did you mean "4GB"'),
        ("", {"set": {"include": "a"}}, "directive"),
        ("", {"set": {"work_mem": "1MB"}, "unset": ["sort_mem"]}, "twice"),
        ("\nport 1 2\n", {"set": {"port": 1}}, "postgresql.conf:2: syntax error"),
    ],
)
def test_a_refused_edit_changes_nothing(tmp_path, text, request_, words):
    write(tmp_path, {MAIN: text})
    with pytest.raises(guc.ConfError, match=words):
        guc.edit(tmp_path, version=18, **request_)
    assert read(tmp_path) == {MAIN: text}


def test_mode_owner_and_link_are_kept(tmp_path):
    target = tmp_path / "real"
    target.write_bytes(b"# \xff\n")
    target.chmod(0o640)
    if os.geteuid() == 0:
        os.chown(target, 1234, 4321)
    before = target.stat()
    (tmp_path / MAIN).symlink_to("real")
    guc.edit(tmp_path, version=18, set={"jit": False})
    after = target.stat()
    assert (after.st_mode, after.st_uid, after.st_gid) == (0o100640, before.st_uid, before.st_gid)
    assert after.st_ino != before.st_ino  # replaced, so that no reader sees half of it
    assert target.read_bytes() == b"# \xff\njit = 'off'\n"


def test_a_failed_write_leaves_every_file_as_it_was(tmp_path):
    files = {MAIN: "a.b = 1\n", AUTO: "a.b = 2\n"}
    write(tmp_path, files)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            guc.edit(tmp_path, version=18, set={"a.b": "x" * 2_000_000})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert read(tmp_path) == files
