"""A program that follows a released manual keeps working.

0.2.0/names.json lists what that manual shows, which covers what the manual of 0.1.0 did. A name
leaves the list only with an upgrade step in the changelog.
"""

import importlib
import importlib.util
import json
import re
from importlib.metadata import entry_points, metadata

import psycopg
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import pytest_walshadow as walshadow
from pytest_walshadow import cases, check, guc, lab, strategies, subjects
from pytest_walshadow.cli import main
from pytest_walshadow.servers.oracle import disagreements
from tests.support import REPO, finish

NAMES = json.loads((REPO / "tests/released/0.2.0/names.json").read_bytes())
OPTIONS = """backend baseline config conformance keep no-download no-junit-properties pg subject
    timeout with"""
FIXTURES = """shadow shadow_source shadow_version shadow_factory node_factory guc_oracle write_cap
    slow_archiver wal_backpressure"""


def assert_has_its_members(**objects):
    """Each object is passed under the name of its class."""
    for kind, value in objects.items():
        members = NAMES["members"][kind].split()
        assert [f"{kind}.{name}" for name in members if name not in dir(value)] == []


@pytest.mark.parametrize("module", NAMES["modules"])
def test_imports(module):
    found = importlib.import_module(module)
    assert [name for name in NAMES["modules"][module].split() if not hasattr(found, name)] == []


def test_errors_are_caught_as_before():
    for name in ("ProgramError", "ServerError", "SettingsError", "SetupError", "WaitTimeout"):
        assert issubclass(getattr(walshadow, name), walshadow.WalshadowError)
    assert {walshadow.ServerError, psycopg.OperationalError} < {*walshadow.NodeUnreachable.__mro__}
    assert issubclass(guc.LimitError, guc.ConfError)


def test_the_model(tmp_path):
    path = tmp_path / "postgresql.conf"
    path.write_text(guc.render({"work_mem": "8MB", "port": 5433}))
    guc.edit(path, version=18, set={"app.note": "it's"}, unset=["port"])
    result = guc.evaluate_file(path, version=18)
    assert (result.ok, result.setting("work_mem"), result.show("port")) == (True, "8192", "5432")
    assert result.entry("app.note").text == "app.note = " + guc.quote("it's")

    config = guc.Config.from_memory("include 'a.conf'", {"a.conf": "work_mem = 1MB"})
    config.alter_system(guc.Entry("work_mem", "2MB"))
    config.add_arguments([guc.Entry("port", "5000")])
    layered = guc.evaluate_config(config, guc.catalog(17).at_minor(4), traits=guc.Traits(ssl=True))
    assert (layered.show("work_mem"), layered.show("port")) == ("2MB", "5000")

    verdict = guc.check_value("work_mem", "4gb", version=18)
    assert [problem.code for problem in verdict.problems] == ["invalid-value"]
    with pytest.raises(guc.ConfError) as refused:
        guc.render({"a b": 1})
    assert not guc.is_valid_name("a b")
    assert_has_its_members(
        Result=result,
        Config=config,
        Entry=result.entries[0],
        Verdict=verdict,
        Problem=verdict.problems[0],
        ConfError=refused.value,
        Catalog=guc.catalog(18),
        Setting=guc.catalog(18).find("work_mem"),
        Traits=guc.Traits(),
    )


def test_the_shadow_table():
    loaded = walshadow.load_settings({"work_mem": "8MB"}, version=18, memory_limit=8 << 30)
    floor, bridge = walshadow.Floor(max_connections=200), walshadow.Bridge("/run/b.sock")
    layout = walshadow.Layout(port=5544, floor=floor, bridge=bridge)
    result = guc.evaluate(walshadow.materialize(loaded, layout), version=18)
    shown = [result.show(name) for name in ("work_mem", "port", "max_connections")]
    assert shown == ["8MB", "5544", "200"]
    with pytest.raises(walshadow.SettingsError) as refused:
        walshadow.load_settings({"port": 1}, version=18, policy="postgres")
    assert [problem.code for problem in refused.value.problems] == ["owned"]
    assert_has_its_members(
        Settings=loaded, Layout=layout, Floor=floor, Bridge=bridge, SettingsError=refused.value
    )


def test_the_checker(tmp_path):
    path = tmp_path / "postgresql.conf"
    path.write_text("work_mem = 4gb\n")
    report = check.check_paths([path])
    (problem,) = report.problems
    assert (report.ok, problem.code, problem.line, problem.column) == (
        False,
        "invalid-value",
        1,
        12,
    )
    assert_has_its_members(
        CheckReport=report,
        CheckedInput=report.inputs[0],
        ReportedProblem=problem,
        Fix=problem.fix,
        TextEdit=problem.fix.edits[0],
    )


def test_cases_and_subjects():
    (case,) = (case for case in cases.load_cases(cases.SHIPPED) if case.id == "alias/001")
    assert (case.topic, case.answers[18].show) == ("alias", "8MB")
    assert_has_its_members(Case=case, Recorded=case.answers[18])
    roles = ("Checker", "Editor", "Materializer", "Reader", "Writer")
    assert_has_its_members(**{role: getattr(subjects, role) for role in roles})


@settings(max_examples=2, deadline=None, database=None, phases=[Phase.generate])
@given(st.data())
def test_strategies(data):
    for text in (
        strategies.conf_files(version=18, allow_invalid=False, allow_non_utf8=False),
        strategies.conninfos(),
        strategies.number_spellings(allow_invalid=False),
        strategies.paths(),
        strategies.setting_names(version=18),
        strategies.setting_values("work_mem", version=18, allow_invalid=False),
        strategies.text_values(max_size=9, allow_nul=False, allow_non_utf8=False),
        strategies.unit_spellings(family="memory", allow_invalid=False),
    ):
        assert isinstance(data.draw(text), str)
    assert len(data.draw(strategies.assignments(version=18, allow_invalid=False))) == 2
    assert "postgresql.conf" in data.draw(strategies.include_trees(version=18))
    assert isinstance(data.draw(strategies.layouts(allow_invalid=False)), walshadow.Layout)
    assert isinstance(data.draw(strategies.shadow_tables(version=18)), dict)


@pytest.mark.shadow(versions=[18])
def test_the_oracle(guc_oracle):
    text = "work_mem = '0.1GB'\n"
    answer, reading = guc_oracle.evaluate(text, files={}, start=False), guc_oracle.read(text)
    assert not disagreements(guc.evaluate(text, version=18), answer)
    assert disagreements(guc.evaluate("work_mem = 1MB\n", version=18), answer)
    (after,) = guc_oracle.reload(text, "shared_buffers = 64MB\n")
    assert after.pending_restart == {"shared_buffers"}
    assert_has_its_members(Oracle=guc_oracle, Answer=answer, Reading=reading, ReloadAnswer=after)


@pytest.mark.shadow(versions=[18], settings={"work_mem": "8MB"}, source={"wal_level": "logical"})
def test_nodes(shadow, node_factory, slow_archiver):
    source, link = shadow.source, shadow.source.link()
    source.sql("create table t as select 1 as n")
    shadow.catch_up(lsn=source.lsn())
    assert (shadow.sql("table t"), shadow.show("work_mem")) == ([(1,)], "8MB")
    backup = source.backup()
    with node_factory({"work_mem": "2MB"}, backup=backup) as copy:
        copy.sql("truncate t")
        subscription = copy.subscribe(source, tables=["t"], via=link)
        subscription.catch_up()
        assert copy.sql("table t") == [(1,)]
        assert_has_its_members(Node=copy, SlowArchiver=slow_archiver(copy, None))
    assert_has_its_members(Shadow=shadow, Link=link, Backup=backup, Subscription=subscription)
    assert_has_its_members(Decision=lab.Decision)


@pytest.mark.shadow(versions=[18])
def test_the_lab(shadow, shadow_source, write_cap, slow_archiver, wal_backpressure):
    cap = write_cap(shadow, "100MB/s")
    cap.lift()
    slow_archiver(shadow_source, None)
    controller = wal_backpressure(shadow_source, baseline="100MB/s", thresholds=(1, 2, 3))
    assert_has_its_members(WriteCap=cap, Backpressure=controller)


@pytest.mark.parametrize("command", NAMES["flags"])
def test_command_flags(command, capsys):
    with pytest.raises(SystemExit):
        main([*command.split(), "--help"])
    shown = re.findall(r"--?[\w-]+", capsys.readouterr().out)
    assert [flag for flag in NAMES["flags"][command].split() if flag not in shown] == []


def test_pytest_options_fixtures_and_marker(request, project):
    config = request.config
    for name in OPTIONS.split():
        config.getoption(f"--walshadow-{name}")  # each raises for an unknown name
        config.getini(f"walshadow_{name.replace('-', '_')}")
    (marker,) = (line for line in project.pytest("--markers").outlines if ".shadow(" in line)
    for argument in ("settings", "config", "policy", "source", "versions", "walsender", "bridge"):
        assert f"{argument}=" in marker


def test_fixtures(project):
    shown = project.pytest("--fixtures").stdout.str()
    assert [name for name in FIXTURES.split() if not re.search(rf"(?m)^{name} ", shown)] == []


def test_runnable_modules(project):
    done = finish(project.start("-m", "pytest_walshadow.versions.images", "--help"))
    assert "usage:" in done.stdout.str()
    adapters = "pytest_walshadow.conformance.adapters"
    assert callable(importlib.import_module(f"{adapters}.scoreboard").main)
    assert importlib.util.find_spec(f"{adapters}.patroni")  # it imports Patroni, which is optional


def test_packaging():
    (plugin,) = entry_points(group="pytest11", name="walshadow")
    (script,) = entry_points(group="console_scripts", name="walshadow-conf")
    assert (plugin.value, script.value) == ("pytest_walshadow.plugin", "pytest_walshadow.cli:main")
    assert {"charts", "dev"} <= set(metadata("pytest-walshadow").get_all("Provides-Extra"))
    hooks = re.findall(r"id: (\S+)", (REPO / ".pre-commit-hooks.yaml").read_text())
    assert {"walshadow-conf", "walshadow-conf-repository"} <= set(hooks)
