"""Run batches on several processes, each with servers of its own."""

import multiprocessing
import signal
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, suppress
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

from pytest_walshadow.conform.fuzz.batches import Batch, FuzzServers
from pytest_walshadow.errors import ServerError, WaitTimeout, WalshadowError
from pytest_walshadow.runtime.pool import BackendChoice, ServerPool

Job = Callable[[FuzzServers], list[Batch]]
"""It travels to another process, so it must be a module's function or a `partial` of one."""

_BATCH_TIMEOUT = 600.0
_EXIT_TIMEOUT = 30.0


def run_jobs(
    jobs: Iterator[Job], *, workers: int, backend: BackendChoice
) -> Generator[Batch, None, None]:
    """Yield batches as they finish. A job is taken only when a worker is free for it."""
    with ExitStack() as stack:
        idle = [_start_worker(backend, stack) for _ in range(workers)]
        busy: list[Connection] = []
        while True:
            while idle and (job := next(jobs, None)):
                busy.append(idle.pop())
                busy[-1].send(job)
            if not busy:
                return
            ready = wait(busy, _BATCH_TIMEOUT)
            if not ready:
                raise WaitTimeout(f"waited {_BATCH_TIMEOUT:g} s for a batch of the fuzzer's inputs")
            idle.append(next(line for line in busy if line in ready))
            busy.remove(idle[-1])
            yield from _receive(idle[-1])


def _start_worker(backend: BackendChoice, stack: ExitStack) -> Connection:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_work, args=(theirs, backend))
    # Ctrl-C reaches a worker too, and must wait until that has loaded and can ignore it.
    resource_tracker.ensure_running()  # or `start` would, and unblock the signal
    with theirs, ExitStack() as blocked:
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        blocked.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
        process.start()
        stack.callback(_stop_worker, process, ours)
    return ours


def _stop_worker(process: BaseProcess, line: Connection) -> None:
    line.close()
    process.join(_EXIT_TIMEOUT)
    process.kill()  # if it hangs; its pool's reaper then ends its servers
    process.join()


def _receive(line: Connection) -> list[Batch]:
    try:
        reply: list[Batch] | Exception = line.recv()
    except (EOFError, ConnectionError):
        raise ServerError("a fuzzing process died; the system may be short of memory") from None
    if isinstance(reply, Exception):
        raise reply
    return reply


def _work(line: Connection, backend: BackendChoice) -> None:
    """Serve jobs until the other end closes, which it also does by dying."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    with (
        suppress(EOFError, ConnectionError),
        ServerPool(backend) as pool,
        FuzzServers(pool.get) as servers,
    ):
        while True:
            job: Job = line.recv()
            try:
                line.send(job(servers))
            except WalshadowError as error:
                line.send(ServerError(str(error)))
            except OSError as error:
                line.send(error)
