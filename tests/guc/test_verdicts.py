"""The model against real starts, where the quick paths of the suite and the fuzzer do not reach."""

import os

import pytest

from pytest_walshadow import guc
from pytest_walshadow.servers.oracle import disagreements

DERIVED = (
    *("wal_buffers", "transaction_buffers", "commit_timestamp_buffers", "io_max_concurrency"),
    *("effective_wal_level", "transaction_isolation", "transaction_read_only", "archive_command"),
)


def assert_agree(result, answer, names=None):
    assert not result.undecided
    assert disagreements(result, answer, names) == []


@pytest.mark.parametrize(
    "text",
    [
        "shared_buffers = 9983\nwal_level = logical",
        "shared_buffers = 9984\ndefault_transaction_read_only = on",
        "shared_buffers = 200MB\narchive_mode = on",
        "WAL_BUFFERS = 100\nwal_buffers = -1\nshared_buffers = 1MB",
        "transaction_isolation = serializable\nmax_connections = 4",
        "max_connections = 10\nreserved_connections = 7",
        "wal_level = minimal\nmax_wal_senders = 0\nsync_replication_slots = on",
        "WAL_CONSISTENCY_CHECKING = junk\nwal_consistency_checking = heap",
        "wal_consistency_checking = junk",
        "timezone = ':abc5'",
        "synchronous_standby_names = 'a\v'",
        "recovery_target_time = 'jan 1 03:04 12.34567'",
        "timezone = 'UTC+3'\nrecovery_target_time = '2024-01-01 UTC'",
    ],
)
def test_start_up_rules_and_derived_values(guc_oracle, text):
    result = guc.evaluate(text, version=guc_oracle.version, traits=guc_oracle.traits)
    names = [name for name in DERIVED if guc.catalog(result.version).find(name)]
    assert_agree(result, guc_oracle.evaluate(text, start=True), names)


def chain(depth, last):
    files = {f"{n}.conf": f"include '{n + 1}.conf'\n" for n in range(1, depth)}
    return {"postgresql.conf": "include '1.conf'\n", **files, f"{depth}.conf": last}


TREES = {
    "ten deep": chain(10, "work_mem = 9MB\n"),
    "eleven deep": chain(11, "work_mem = 9MB\n"),
    "missing at eleven": chain(10, "include_if_exists 'missing'\n"),
    "itself": {"postgresql.conf": "include 'postgresql.conf'\n"},
    "a loop": {"postgresql.conf": "include a\n", "a": "include_if_exists 'postgresql.conf'\n"},
    "a directory as a file": {"postgresql.conf": "include_if_exists 'd'\n", "d/a.conf": ""},
    "blank": {"postgresql.conf": "include_if_exists ' '\n"},
    "byte order": {
        "postgresql.conf": "INCLUDE_DIR = d\n",
        **{f"d/{name}.conf": f"a.b = '{name}'\n" for name in ("10", "9", "B", "_", "a", "é")},
        **dict.fromkeys(("d/.hidden.conf", "d/x.CONF", "d/sub.conf/a.conf"), "?"),
    },
    "auto.conf last": {
        "postgresql.conf": "work_mem = junk\n",
        "postgresql.auto.conf": "include 'missing/../d/a.conf'\n",
        "d/a.conf": "work_mem = 7MB",
    },
}


@pytest.mark.parametrize("tree", TREES.values(), ids=TREES)
def test_include_trees_on_disk_and_in_memory(guc_oracle, tmp_path, tree):
    for name, text in tree.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text, encoding="utf-8")
    files = dict(tree)
    text = files.pop("postgresql.conf")
    answer = guc_oracle.evaluate(text, files=files)
    assert_agree(guc.evaluate(text, version=answer.version, files=files), answer)
    answer = guc_oracle.evaluate_file(tmp_path)
    assert_agree(guc.evaluate_file(tmp_path, version=answer.version), answer)


def test_a_path_that_the_server_cuts_is_not_guessed(guc_oracle):
    text, files = f"include '{'./' * 600}a'\n", {"a": "jit = off\n"}
    assert not guc_oracle.evaluate(text, files=files).ok
    assert guc.evaluate(text, version=guc_oracle.version, files=files).undecided == {"include"}


def test_a_dangling_link_fails_include_dir(tmp_path):
    (tmp_path / "d").mkdir()
    (tmp_path / "postgresql.conf").write_text("include_dir d\n")
    os.symlink("nowhere", tmp_path / "d/a.conf")
    [problem] = guc.evaluate_file(tmp_path, version=18).problems
    assert (problem.code, problem.line) == ("include", 1)
    assert "a.conf" in problem.message


def test_auto_conf_is_read_from_the_data_directory(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/postgresql.auto.conf").write_text("port = 7\n")
    (tmp_path / "main.conf").write_text(guc.render({"data_directory": str(tmp_path / "data")}))
    assert guc.evaluate_file(tmp_path / "main.conf", version=18).show("port") == "7"


def test_every_byte_that_is_rendered_reads_back(guc_oracle):
    every_byte = bytes(range(1, 256)).decode(errors="surrogateescape")
    settings = {"a.all": every_byte, "a.end": "\\", "a.escape": "\\n''", "a.empty": ""}
    assert guc_oracle.read(guc.render(settings)).values == settings


def test_scalars_are_rendered_as_text():
    assert guc.render({"a.b": True, "a.c": 5, "a.d": 0.5}) == "a.b = 'on'\na.c = '5'\na.d = '0.5'\n"


@pytest.mark.parametrize(
    ("settings", "code"),
    [
        *(
            ({name: "1"}, "invalid-name")
            for name in ("", "a.b.c", "a b", "a\n", "Include", "\ud800")
        ),
        *(({"a.b": value}, "unwritable") for value in ("\0", "\ud800", None, ["x"])),
        ({"a.b": "1", "A.B": "2"}, "duplicate"),
    ],
)
def test_what_a_file_cannot_carry_is_refused(settings, code):
    with pytest.raises(guc.ConfError) as caught:
        guc.render(settings)
    assert caught.value.problem.code == code
