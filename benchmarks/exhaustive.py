"""The time for an input of `fuzz --exhaustive 5`, against one of the random fuzzer.

The two take turns on one major, so that a busy spell hits both alike. The exhaustive run is
sampled evenly over all its chunks.
"""

import sys
import time
from functools import partial

from benchmarks.sandbox import MAJOR
from pytest_walshadow.conform.fuzz.batches import FuzzServers, run_random
from pytest_walshadow.conform.fuzz.exhaustive import run_chunk
from pytest_walshadow.conform.fuzz.spaces import chunks
from pytest_walshadow.runtime.pool import ServerPool

_LENGTH = 5
_SHARDS = 20


def measure() -> tuple[float, float]:
    seconds, inputs = [0.0, 0.0], [0, 0]
    with ServerPool("local") as pool, FuzzServers(pool.get) as servers:
        for number, chunk in enumerate(chunks(_LENGTH, 1, _SHARDS)):
            jobs = partial(run_chunk, [MAJOR], chunk), partial(run_random, MAJOR, str(number))
            for side, job in enumerate(jobs):
                before = time.perf_counter()
                [batch] = job(servers)
                if batch.findings:
                    sys.exit(f"the model and the server disagree: {batch.findings[0].about}")
                if number:  # the first round starts the servers
                    seconds[side] += time.perf_counter() - before
                    inputs[side] += batch.outcomes.total()
    return seconds[0] / inputs[0], seconds[1] / inputs[1]


if __name__ == "__main__":
    ours, theirs = measure()
    print(f"{1 / ours:,.0f} inputs a second against {1 / theirs:,.0f}: {theirs / ours:.0f}x")
