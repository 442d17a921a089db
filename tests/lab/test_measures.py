import os

import psutil
import pytest

from pytest_walshadow.bench.experiment import interleave, summarize
from pytest_walshadow.lab import disks
from pytest_walshadow.lab.processes import WriteMeter
from pytest_walshadow.shadow.pair import start_source
from tests.lab.support import MB
from tests.support import eventually


def test_a_process_that_ends_is_counted_once_and_only_since_the_start(disk_postgres):
    with start_source(disk_postgres) as source:
        ending, staying = source.connect(autocommit=True), source.connect(autocommit=True)

        def write(connection, name, size):
            connection.execute(f"copy (select repeat('x', {size})) to '{source.data_dir}/{name}'")

        write(ending, "before", 16 * MB)
        meter = WriteMeter(source)
        write(ending, "after", 4 * MB)
        write(staying, "kept", 8 * MB)
        write(staying, "cancelled", 8 * MB)
        write(staying, "cancelled", 1)
        pid = ending.info.backend_pid
        ending.close()
        eventually(lambda: not psutil.pid_exists(pid))
        written = meter.read()
    assert written["ended"] == pytest.approx(4 * MB, abs=MB)
    assert written["postmaster"] == pytest.approx(0, abs=MB)
    # The kernel cancels nothing that it happens to have written back already.
    assert 8 * MB <= written["client backend"] <= 17 * MB


def test_eviction_drops_the_files_of_a_directory_and_no_others(disk_project):
    def bytes_read_from_disk(path):
        before = psutil.Process().io_counters().read_bytes
        path.read_bytes()
        return psutil.Process().io_counters().read_bytes - before

    ours, other = disk_project.path / "ours", disk_project.tmp / "other"
    for path in (ours, other):
        path.write_bytes(os.urandom(MB))
    disks.evict(disk_project.path)
    assert bytes_read_from_disk(ours) >= MB > bytes_read_from_disk(other)


def test_variants_take_turns_to_go_first():
    assert "".join(name for name, _ in interleave("abc", 3)) == "abcbcacab"


def test_summary_has_mean_deviation_and_ratio_to_the_first():
    summary = summarize({"a": [{"x": 1}, {"x": 2}, {"x": 3}], "b": [{"x": 5, "y": 1}]})
    assert summary["a"]["x"] == {"mean": 2, "stdev": 1, "ratio": 1, "values": [1, 2, 3]}
    assert summary["b"]["x"] == {"mean": 5, "stdev": None, "ratio": 2.5, "values": [5]}
    assert summary["a"]["y"]["mean"] == 0
    assert summary["b"]["y"]["ratio"] is None
