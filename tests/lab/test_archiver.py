import time

import pytest

from pytest_walshadow import SetupError
from tests.lab.support import MB, finish_segments
from tests.support import eventually


def test_segments_wait_then_leave_no_faster_than_the_rate(shadow, slow_archiver):
    source = shadow.source
    archiver = slow_archiver(source, None)
    finish_segments(source, 3)
    assert (archiver.backlog, archiver.archived) == (3, [])

    started = time.monotonic()
    archiver.set("64MB/s")
    eventually(lambda: len(archiver.archived) >= 2, timeout=30)
    assert time.monotonic() - started >= 2 * 16 / 64

    archiver.lift()
    eventually(lambda: archiver.backlog == 0)
    assert len(archiver.archived) == 3
    size = "select size from pg_stat_file(%s)"
    assert source.sql(size, [str(archiver.directory / archiver.archived[0])]) == [(16 * MB,)]
    assert source.sql("select failed_count from pg_stat_archiver") == [(0,)]
    shadow.catch_up()
    with pytest.raises(SetupError, match="goes on a source"):
        slow_archiver(shadow, "1MB")
