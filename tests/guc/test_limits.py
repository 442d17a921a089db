import os
import resource
import subprocess
import sys

import pytest

from pytest_walshadow import SetupError, guc
from pytest_walshadow.guc import reader


def refusal(path):
    with pytest.raises(guc.LimitError, match="not of PostgreSQL") as caught:
        guc.evaluate_file(path, version=18)
    assert caught.value.problem.code == "limit"
    return str(caught.value)


def test_a_huge_file_is_refused(tmp_path):
    conf = tmp_path / "postgresql.conf"
    conf.touch()
    os.truncate(conf, 4 << 30)
    assert "past 16 MB" in refusal(conf)


@pytest.mark.parametrize("directive", ["include", "include_if_exists"])
def test_an_included_pipe_or_device_is_refused_unopened(tmp_path, directive):
    os.mkfifo(tmp_path / "pipe")
    for target in ("pipe", "/dev/zero"):
        (tmp_path / "postgresql.conf").write_text(f"\n{directive} '{target}'\n")
        message = refusal(tmp_path)
        assert "postgresql.conf:2: " in message
        assert "device, pipe or socket" in message


def test_the_null_device_is_an_empty_file(tmp_path):
    (tmp_path / "postgresql.conf").write_text(f"include '{os.devnull}'\n")
    assert guc.evaluate_file(tmp_path, version=18).ok


@pytest.mark.parametrize(
    ("leaf", "limit"), [("", "includes"), ("a.b=1\n" * 99, "statements"), ("#" * 9999, "16 MB")]
)
def test_includes_that_multiply_are_refused(tmp_path, leaf, limit):
    for depth in range(9):
        (tmp_path / str(depth)).write_text(f"include '{depth + 1}'\n" * 10)
    (tmp_path / "9").write_text(leaf)
    assert limit in refusal(tmp_path / "0")


def test_a_loop_that_multiplies_gets_the_servers_verdict():
    result = guc.evaluate(
        "include a\n" * 9, version=18, files={"a": "include a/../b\n" * 9, "b": "include a\n"}
    )
    [problem] = result.problems
    assert (problem.code, problem.file) == ("include", "b")


def test_too_many_statements_are_refused():
    with pytest.raises(guc.LimitError, match="statements"):
        guc.evaluate("a\n" * (reader.MAX_STATEMENTS + 1), version=18)


def test_too_long_a_line_is_refused():
    with pytest.raises(guc.LimitError, match=r"conf:2: .*longer than 4 MB"):
        guc.evaluate(f"\na.b = {'a' * reader.MAX_STATEMENT_BYTES}", version=18)


def test_a_file_is_given_up_after_a_hundred_syntax_errors():
    codes = [problem.code for problem in guc.evaluate("?\n" * 500, version=18).problems]
    assert sorted(codes) == ["syntax"] * 100 + ["too-many-errors"]


def test_a_missing_main_file_is_the_callers_fault(tmp_path):
    with pytest.raises(SetupError, match=r"postgresql\.conf: No such file"):
        guc.evaluate_file(tmp_path, version=18)


FILLERS = ["a", " ", "1", "0", "''", "\\\\", "a.", "a,", '"', "\r", "a/", "a-", ";"]
LONG_LINES = """
import sys
from pytest_walshadow import guc

names = ["work_mem", "seq_page_cost", "search_path", "timezone", "recovery_target_time"]
names += ["synchronous_standby_names", "shared_preload_libraries", "log_directory", "pgaudit.log"]
for filler in sys.argv[1:]:
    run = filler * 50_000
    lines = [f"{run}!", f"a.b{run}!", f"a.b = {run}!", f"a.b = 0x{run}!", f"a.b = '{run}"]
    lines += [f"{name} = '{run}!'" for name in names]
    found = guc.evaluate("\\n".join(lines), version=18).diagnostics
    assert {each.problem.line for each in found} >= {1, 2, 3, 4, 5, 6, 7}, filler
"""


def test_long_lines_are_read_in_linear_time():
    """This takes seconds. A regex that backtracks takes many minutes, and cannot be interrupted."""

    def limit_cpu():
        resource.setrlimit(resource.RLIMIT_CPU, (60, 60))

    subprocess.run([sys.executable, "-c", LONG_LINES, *FILLERS], preexec_fn=limit_cpu, check=True)
