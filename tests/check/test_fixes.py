import os
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_walshadow import guc
from pytest_walshadow.check import check_paths, fixes
from pytest_walshadow.strategies import conf_files
from tests.check.test_yaml import CNPG, COMPOSE
from tests.support import IS_THOROUGH

quick = settings(max_examples=1000 if IS_THOROUGH else 40, deadline=None, derandomize=True)

CONFIG_MAP = "apiVersion: v1\nkind: ConfigMap\ndata:\n  postgresql.conf: |\n"
# A line as it was meant, and mistakes that leave no doubt of that.
MISTAKES = {
    "work_mem = 8MB": ["work_mem = 8mb", "work_mem = 8 MB", 'work_mem = "8MB"', "workMem = 8MB"],
    "shared_buffers = 32MB": ["shared_buffers = 32MB;", "shared_buffers = '32Mb'"],
    "log_line_prefix = '%m '": ['log_line_prefix = "%m "'],
    "ssl_cert_file = 'a.crt'": ["ssl_cert_file = a.crt"],
    "wal_keep_size = 1GB": ["wal_keep_segments = 64"],
    "debug_parallel_query = on": ["force_parallel_mode = on"],
    "synchronous_standby_names = '\"a-b\"'": ["synchronous_standby_names = 'a-b'"],
    "": ["stats_temp_directory = 'a'", "block_size = 8192"],
}


@st.composite
def mistaken_confs(draw):
    meant, typed = [], []
    for line in draw(st.lists(st.sampled_from(list(MISTAKES)), min_size=1, unique=True)):
        indent, comment = draw(st.sampled_from([("", ""), ("\t", "  # why"), ("  ", "\t#é")]))
        meant.append(line)
        typed += [indent + draw(st.sampled_from([line, *MISTAKES[line]])) + comment, "# note", ""]
    return "\n".join(meant), draw(st.sampled_from(["\n", "\r\n"])).join(typed)


def fixed(text, major):
    """The text after `--fix`, and the report. A second run must change nothing."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "postgresql.conf")
        path.write_bytes(text.encode("utf-8", "surrogateescape"))
        report = check_paths(path, pg=major, fix=True)
        once = path.read_bytes()
        assert check_paths(path, pg=major, fix=True).fixed == 0
        assert (path.read_bytes(), os.listdir(directory)) == (once, [path.name])
    return once.decode("utf-8", "surrogateescape"), report


@quick
@given(mistaken_confs())
def test_after_a_fix_the_server_starts_as_was_meant(guc_oracle, confs):
    meant, typed = confs
    text, report = fixed(typed, guc_oracle.version)
    answer, expected = guc_oracle.evaluate(text), guc_oracle.evaluate(meant)
    assert report.ok
    assert answer.ok
    names = [entry.name for entry in expected.entries]
    assert [entry.name for entry in answer.entries] == names
    assert list(map(answer.setting, names)) == list(map(expected.setting, names))
    for before, after in zip(typed.split("\n"), text.split("\n"), strict=True):
        assert after.endswith("".join(before.partition("#")[1:]) or "\r" * before.endswith("\r"))
        assert before == after or any(each in before for some in MISTAKES.values() for each in some)


@quick
@given(st.data())
def test_a_fix_of_any_conf_changes_only_lines_at_fault(guc_oracle, data):
    major = guc_oracle.version
    before = data.draw(conf_files(version=major))
    after, report = fixed(before, major)
    if after == before:
        return
    was, now = guc_oracle.evaluate(before), guc_oracle.evaluate(after)
    assert now.ok or not report.ok or report.not_checked
    assert now.ok or not was.ok
    pairs = zip(before.split("\n"), after.split("\n"), strict=True)
    same = {number for number, (old, new) in enumerate(pairs, 1) if old == new}
    kept = [(each.name, each.value) for each in was.entries if each.line in same]
    assert set(kept) <= {(each.name, each.value) for each in now.entries}


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("a.conf", "log_file_mode = 416", None),
        ("a.conf", "shared_bufers = 1GB\nstatement_timeout = 30", None),
        ("a.conf", "work_mem = 4gb # walshadow: ignore[invalid-value]", None),
        (
            "a.sql",
            "alter system set fsync = off;\ncall load();\nalter system set fsync = on;",
            None,
        ),
        ("a.conf", "old_snapshot_threshold = -1", None),
        ("a.conf", "pg_stat_statements_track = all", "pg_stat_statements.track = all"),
        (
            "a.conf",
            "shared_preload_libraries = 'auto_explain'\nshared_preload_libraries = 'pg_prewarm'",
            "#shared_preload_libraries = 'auto_explain'\n"
            "shared_preload_libraries = 'auto_explain,pg_prewarm'",
        ),
        ("a.yaml", CNPG % "work_mem: '4gb' # a", CNPG % "work_mem: '4GB' # a"),
        ("a.yaml", CNPG % "workMem: 4GB\r", CNPG % "work_mem: 4GB\r"),
        ("a.yaml", CNPG % "log_temp_files: 010", CNPG % 'log_temp_files: "010"'),
        ("a.yaml", CNPG % "stats_temp_directory: a", None),
        ("a.yaml", CNPG % "block_size: '8192'", CNPG % "# block_size: '8192'"),
        ("a.yaml", CNPG % "work_mem: &shared 4gb", None),
        (
            "a.yaml",
            COMPOSE % "command: -c work_mem=4gb --temp-buffers=8mb -c block_size=1",
            COMPOSE % "command: -c work_mem=4GB --temp-buffers=8MB -c block_size=1",
        ),
        (
            "a.yaml",
            CONFIG_MAP + "    block_size = 1\n    work_mem = 8 MB\n",
            CONFIG_MAP + "    #block_size = 1\n    work_mem = '8 MB'\n",
        ),
        (
            "a.sql",
            "alter system set work_mem = 4GB; -- a\nALTER SYSTEM SET temp_buffers TO '8mb';",
            "alter system set work_mem = '4GB'; -- a\nALTER SYSTEM SET temp_buffers TO '8MB';",
        ),
        (
            "a.sql",
            "alter system set shared_preload_libraries = 'auto_explain,pg_prewarm';",
            "alter system set shared_preload_libraries = 'auto_explain', 'pg_prewarm';",
        ),
        (
            "a.sql",
            "alter system set log_file_mode = 0640;",
            "alter system set log_file_mode = '0640';",
        ),
    ],
)
def test_each_language_keeps_its_layout(cli, name, before, after):
    cli("check", "--fix", cli.write(name, before))
    assert Path(name).read_bytes().decode() == (after or before)


def test_a_fix_for_one_parent_is_not_made_in_a_shared_file(cli):
    cli.write("base.conf", "shared_preload_libraries = 'auto_explain'\n")
    cli.write("a.conf", "include 'base.conf'\nshared_preload_libraries = 'pg_prewarm'\n")
    cli.write("b.conf", "include 'base.conf'\njit = off\n")
    for path in (".", "a.conf"):
        cli("check", "--fix", path)
        assert Path("base.conf").read_text() == "shared_preload_libraries = 'auto_explain'\n"


def test_a_diff_is_a_patch_and_writes_nothing(cli):
    text = "work_mem = 4gb\napp.password = 'hunter2'\r\ntemp_buffers = 8mb"
    outcome = cli("check", "--diff", cli.write("db/a.conf", text))
    assert (outcome.status, Path("db/a.conf").read_bytes()) == (1, text.encode())
    assert "hunter" not in outcome.out
    apply = ["git", "apply", "--unidiff-zero", "-p0"]
    subprocess.run(apply, input=outcome.out.encode(), check=True, timeout=60)
    assert cli("check", "--diff", "db/a.conf") == (0, "", "")


def test_a_fix_keeps_the_mode_and_the_link(cli):
    os.chmod(cli.write("real.conf", "work_mem = 4gb"), 0o640)
    os.symlink("real.conf", "link.conf")
    outcome = cli("check", "--fix", "link.conf")
    assert (outcome.status, outcome.out.splitlines()[-1]) == (0, "Fixed 1 problem")
    assert (os.path.islink("link.conf"), os.stat("real.conf").st_mode & 0o777) == (True, 0o640)
    assert cli("check", "--fix", stdin="work_mem = 4gb").status == 2


def test_an_edit_that_lands_while_the_fixes_are_worked_out_is_kept(cli, monkeypatch):
    path, plan, edits = cli.write("a.conf", "work_mem = 4gb\n"), fixes.plan, [{"jit": "off"}]

    def interrupted(assess):
        made = plan(assess)
        if edits:
            guc.edit(path, version=18, set=edits.pop())
        return made

    monkeypatch.setattr(fixes, "plan", interrupted)
    assert check_paths(path, fix=True).fixed == 1
    result = guc.evaluate_file(path, version=18)
    assert (result.show("work_mem"), result.show("jit")) == ("4GB", "off")
