"""The memory and disk of one pair that has replayed a row."""

from pathlib import Path

import psutil

from benchmarks.sandbox import MAJOR
from pytest_walshadow.runtime.pool import ServerPool
from pytest_walshadow.shadow.pair import shadow_settings, start_shadow, start_source


def measure() -> tuple[int, int]:
    """Bytes of memory (proportional set size, so shared pages count once) and of files."""
    with ServerPool("local") as pool:
        postgres = pool.get(MAJOR)
        with (
            start_source(postgres) as source,
            start_shadow(postgres, source, shadow_settings(postgres)) as shadow,
        ):
            with source.connect(autocommit=True) as writer, shadow.connect() as reader:
                writer.execute("create table t as select 1 as n")
                shadow.catch_up()
                reader.execute("select n from t")
                postmasters = [psutil.Process(node.pid) for node in (source, shadow)]
                memory = sum(map(_memory, postmasters))
            files = Path(postgres.runtime.root).rglob("*")
            return memory, sum(file.lstat().st_blocks * 512 for file in files)


def _memory(process: psutil.Process) -> int:
    try:
        return int(process.memory_full_info().pss) + sum(map(_memory, process.children()))
    except psutil.NoSuchProcess:
        return 0
