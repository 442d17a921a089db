"""tmp_path is private to the caller, so as root these prove that the server needs no access."""

import os

import pytest

from pytest_walshadow import guc
from pytest_walshadow.errors import SetupError


def write(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def test_includes_are_followed_and_named_as_the_user_names_them(oracle, tmp_path, start):
    write(
        tmp_path,
        {
            "etc/main.conf": f"include '../up.conf'\ninclude_dir '{tmp_path}/it''s é'\n",
            "up.conf": "a.up = 1\ninclude_if_exists 'gone.conf'\n",
            "it's é/1.conf": "\na.dir = 2\n",
            "it's é/2.txt": "junk",
            "etc/postgresql.auto.conf": "include 'last.conf'\n",
            "etc/last.conf": "work_mem = 9MB\n",
        },
    )
    answer = oracle.evaluate_file(tmp_path / "etc/main.conf", start=start)
    assert [(entry.name, entry.file, entry.line) for entry in answer.entries] == [
        ("a.up", f"{tmp_path}/up.conf", 1),
        ("a.dir", f"{tmp_path}/it's é/1.conf", 2),
        ("work_mem", f"{tmp_path}/etc/last.conf", 1),
    ]
    write(tmp_path, {"etc/last.conf": "work_mem = 1MB\n"})
    assert answer.show("work_mem") == "9MB"


def test_problems_use_relative_names(oracle, tmp_path, monkeypatch, start):
    write(tmp_path, {"a/postgresql.conf": "include '../b.conf'\n", "b.conf": "\ninclude 'c'\n"})
    monkeypatch.chdir(tmp_path / "a")
    (problem,) = oracle.evaluate_file("postgresql.conf", start=start).problems
    assert (problem.file, problem.line, problem.text) == ("../b.conf", 2, "include 'c'")
    assert '"../c"' in problem.message


def test_a_rewritten_line_is_quoted_as_the_user_wrote_it(oracle, tmp_path):
    write(tmp_path, {"postgresql.conf": "INCLUDE = gone # why\n"})
    (problem,) = oracle.evaluate_file(tmp_path).problems
    assert problem.text == "INCLUDE = gone # why"
    assert f'"{tmp_path}/gone"' in problem.message


def test_auto_conf_is_read_from_the_data_directory(oracle, tmp_path, start):
    write(
        tmp_path,
        {
            "etc/postgresql.conf": f"data_directory = '{tmp_path}/data'\nssl = on\n",
            "data/postgresql.auto.conf": "work_mem = 9MB\n",
        },
    )
    answer = oracle.evaluate_file(tmp_path / "etc", start=start)
    assert answer.show("work_mem") == "9MB"
    assert answer.undecided == {"data_directory", "ssl"}
    assert os.listdir(tmp_path / "data") == ["postgresql.auto.conf"]


def test_a_dangling_link_in_a_directory_is_refused(oracle, tmp_path):
    write(tmp_path, {"postgresql.conf": "include_dir d\n", "d/a.conf": ""})
    assert oracle.evaluate_file(tmp_path).ok
    (tmp_path / "d/b.conf").symlink_to("gone")
    (problem,) = oracle.evaluate_file(tmp_path).problems
    assert "d/b.conf: No such file" in problem.message


def test_a_text_may_include_an_absolute_path(oracle, tmp_path):
    write(tmp_path, {"a.conf": "a.b = 1\n"})
    assert oracle.read(f"include '{tmp_path}/a.conf'").values == {"a.b": "1"}


@pytest.mark.parametrize("path", ["../../data/PG_VERSION", "../given/a", "../" * 30 + "dev/null"])
def test_a_text_cannot_reach_the_scratch_cluster(oracle, path):
    (problem,) = oracle.read(f"include '{path}'", files={"a": ""}).problems
    assert "No such file" in problem.message


def test_given_files_do_not_replace_the_clusters_own(oracle):
    files = {"standby.signal": "", "pg_hba.conf": "junk", "../../data/PG_VERSION": "1"}
    assert oracle.evaluate("", files=files, start=True).show("in_hot_standby") == "off"


def test_a_missing_main_file_is_the_callers_fault(oracle, tmp_path):
    with pytest.raises(SetupError, match=r"cannot read .*postgresql\.conf: No such file"):
        oracle.evaluate_file(tmp_path)


@pytest.mark.parametrize("first", ["", "include a b\n"], ids=["alone", "after-an-error"])
def test_a_pipe_is_not_opened(oracle, tmp_path, first):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(guc.LimitError, match="pipe"):
        oracle.evaluate(f"{first}include '{tmp_path}/pipe'", start=True)


def test_includes_that_multiply_are_not_given_to_a_server(oracle):
    files = {f"f{n}": f"include f{n + 1}\n" * 10 for n in range(9)} | {"f9": "a.b = 1"}
    with pytest.raises(guc.LimitError, match="10,000 includes"):
        oracle.evaluate("include f0", files=files)
