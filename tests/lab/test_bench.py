import json
import re
import sys
from pathlib import Path

import pytest

from pytest_walshadow.bench.report import print_report
from pytest_walshadow.cli import main
from pytest_walshadow.lab import WriteCap
from tests.lab.support import MB, limits


@pytest.fixture
def bench(disk_project, major, capsys, monkeypatch):
    """Runs `walshadow-conf bench`, and checks that it leaves no cluster behind."""
    monkeypatch.chdir(disk_project.path)

    def run(name, *args):
        try:
            status = main(["bench", name, f"--pg={major}", f"--scratch={disk_project.tmp}", *args])
        except SystemExit as refusal:
            status = refusal.code
        assert not list(disk_project.tmp.iterdir())
        return status, *capsys.readouterr()

    return run


def result_of(outcome):
    status, out, err = outcome
    assert status == 0, err
    result = json.loads(out)
    assert result["format"] == 1
    return result


def words_of_chart(path):
    """matplotlib draws an SVG's text as curves, each under a comment that quotes it."""
    return set(re.findall(r"<!-- (.*?) -->", Path(path).read_text(encoding="utf-8")))


def test_defaults_write_less_than_legacy(bench, disk_project, capsys):
    result = result_of(bench("replay", "--wal=48MB", "--rounds=1", "--format=json"))
    legacy, default = result["variants"]["legacy"], result["variants"]["default"]
    assert 48 * MB <= result["wal_bytes"] < 50 * MB
    # The WAL and the table, once each; and for legacy, the zeros of each new segment as well.
    assert default["written_per_wal_byte"]["mean"] > 1.8
    assert legacy["written_per_wal_byte"]["mean"] > 2.8
    assert default["by_process"]["walreceiver"]["ratio"] < 0.8
    shares = [figure["mean"] for figure in legacy["by_process"].values()]
    assert sum(shares) == pytest.approx(legacy["written_per_wal_byte"]["mean"])
    assert default["wal_restartpoints"]["mean"] == 0
    assert not list(disk_project.path.iterdir())

    print_report(result)
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    written = f"{legacy['written_per_wal_byte']['mean']:.2f}"
    assert ["written", "per", "WAL", "byte", "legacy", written, "█" * 16] in rows


def test_a_sweep_over_a_file_finds_restartpoints(bench, disk_project):
    pytest.importorskip("matplotlib")
    disk_project.write(
        "small.toml",
        """
        [shadow]
        shared_buffers = "16MB"
        min_wal_size = "32MB"
        log_checkpoints = false
        app.source = "host=x password=hunter2"
        """,
    )
    args = ["--sweep=max_wal_size=32MB,4GB", "--wal=180MB", "--rounds=1", "--cold-cache"]
    outcome = bench("replay", "small.toml", *args, "--format=json", "--chart=replay.svg")
    variants = result_of(outcome)["variants"]
    assert variants["max_wal_size=32MB"]["wal_restartpoints"]["mean"] >= 1
    assert variants["max_wal_size=4GB"]["wal_restartpoints"]["mean"] == 0
    assert variants["max_wal_size=4GB"]["settings"]["shared_buffers"] == "16MB"
    assert "hunter2" not in outcome[1] + outcome[2]
    assert "the chart is in replay.svg" in outcome[2]
    assert words_of_chart("replay.svg") >= {*variants, "walreceiver", "startup"}


def test_a_capped_disk_bounds_the_replay_rate(bench, throttler):
    args = ["default", "--workload=pgbench", "--wal=4MB", "--rounds=1", "--write-cap=4MB/s"]
    result = result_of(bench("replay", *args, "--format=json"))
    assert result["variants"]["default"]["replay_mb_per_second"]["mean"] < 6
    assert result["cgroup_version"] == throttler.version


def test_a_read_cap_holds_the_shadows_reads(bench, throttler, monkeypatch):
    seen = []

    def lift(cap, lift=WriteCap.lift):
        seen.append(limits(cap.cgroup))
        lift(cap)

    monkeypatch.setattr(WriteCap, "lift", lift)
    args = ["default", "--wal=1MB", "--rounds=1", "--read-cap=50MB/s", "--cold-cache"]
    result = result_of(bench("replay", *args, "--sweep=shared_buffers=16MB", "--format=json"))
    assert (result["read_cap"], result["write_cap"]) == (50 * MB, None)
    assert seen == [{"rbps": 50 * MB}, {}]


def test_startup_compares_sizes(bench, major):
    pytest.importorskip("matplotlib")
    args = ["--shared-buffers=16MB,64MB", "--rounds=2", "--connections=10", "--chart=startup.svg"]
    variants = result_of(bench("startup", *args, "--format=json"))["variants"]
    assert list(variants) == [f"{major}/16MB", f"{major}/64MB"]
    for variant in variants.values():
        for measure in ("ready_ms", "connections_per_second"):
            assert [value > 0 for value in variant[measure]["values"]] == [True, True]
    assert words_of_chart("startup.svg") >= set(variants)


def test_without_matplotlib_the_results_still_come(bench, disk_project, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    args = ["--shared-buffers=16MB", "--rounds=1", "--connections=2", "--chart=startup.png"]
    status, out, err = bench("startup", *args)
    assert status == 0
    assert "time to ready" in out
    assert "pip install matplotlib" in err
    assert not list(disk_project.path.iterdir())


def test_the_incident_climbs_every_tier_and_ends_uncapped(bench, throttler, capsys):
    pytest.importorskip("matplotlib")
    args = ["--thresholds=1,2,3", "--interval=0.1", "--baseline=2GB", "--archive-rate=1MB"]
    result = result_of(bench("backpressure", *args, "--format=json", "--chart=incident.svg"))
    tiers = [sample["tier"] for sample in result["samples"]]
    assert (tiers[0], max(tiers), tiers[-1]) == (0, 3, 0)
    assert all(sample["tier"] == min(sample["backlog"], 3) for sample in result["samples"][4:])
    assert result["tiers"]["3"]["cap"] == round(0.2 * 2048 * MB)
    assert result["tiers"]["0"]["tps"]["mean"] > 0
    assert words_of_chart("incident.svg") >= {"segments waiting", "tier", "transactions a second"}
    print_report(result)
    assert "3, cap 409.6MB/s" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("args", "status", "message"),
    [
        ("replay --wal=64", 2, "with a unit"),
        ("replay --wal=1kB", 2, "1MB or more"),
        ("replay --wal=900TB", 2, "not enough free disk space"),
        ("replay --rounds=0", 2, "whole number"),
        ("replay --pg=16,17", 2, "one major"),
        ("replay --write-cap=0MB", 2, "between 1kB/s and 1TB/s"),
        ("replay missing.toml", 2, "there is no file 'missing.toml'"),
        ("replay legacy legacy", 2, "given twice"),
        ("replay --sweep=work_mem", 2, "write it like"),
        ("replay --sweep=work_mem=1MB,1MB", 2, "repeated value"),
        ("replay --sweep=fsync=on,off", 1, "fsync"),
        ("replay --sweep=shared_buffers=64MB,7TB", 2, "does not fit"),
        ("replay --chart=chart.txt", 2, "must end in .png"),
        ("replay --chart=missing/chart.png", 2, "cannot write"),
        ("replay --scratch=missing", 2, "no such directory"),
        ("replay --scratch=/dev/shm", 2, "is on tmpfs"),
        ("startup --scratch=/dev/shm", 2, "point --scratch at"),
        ("replay --sweep=port=1,2", 1, "--sweep: port"),
        ("startup --shared-buffers=4096", 1, "32MB"),
        ("backpressure --thresholds=3,2,1", 2, "three rising counts"),
        ("backpressure --thresholds=1,2,999999999", 2, "not enough free disk space"),
        ("backpressure --interval=nan", 2, "--interval"),
    ],
)
def test_a_bad_call_is_refused_before_any_work(bench, args, status, message):
    outcome = bench(*args.split())
    assert outcome[:2] == (status, "")
    assert message in outcome[2]
    assert outcome[2].startswith(("usage:", "walshadow-conf:"))


@pytest.mark.parametrize("args", [["replay", "--write-cap=1MB"], ["backpressure"]])
def test_no_cgroup_is_an_error_before_any_work(bench, throttler, args, monkeypatch, tmp_path):
    monkeypatch.setenv("WALSHADOW_CGROUP", str(tmp_path))
    status, out, err = bench(*args)
    assert (status, out) == (2, "")
    assert err.startswith("walshadow-conf: cannot make a cgroup")
