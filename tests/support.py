"""Helpers for tests that meet the product as its users do."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import psutil
import pytest

from pytest_walshadow.runtime.waits import poll

REPO = Path(__file__).parent.parent
IS_THOROUGH = os.environ.get("WALSHADOW_THOROUGH") == "1"
RUN_TIMEOUT = 3600 if IS_THOROUGH else 300


def _sample_of_this_commit():
    """Over a few commits, CI tries every case. WALSHADOW_SAMPLE repeats another commit's choice."""
    if chosen := os.environ.get("WALSHADOW_SAMPLE"):
        return int(chosen)
    command = ["sh", "-c", "git rev-parse HEAD || echo 0"]
    return int(subprocess.run(command, cwd=REPO, capture_output=True).stdout.split()[-1], 16) % 3


SAMPLE = _sample_of_this_commit()


def sampled(cases):
    """Of many slow cases of one kind, every third; or all, in a thorough run."""
    reason = f"not in WALSHADOW_SAMPLE={SAMPLE} of 0 to 2; WALSHADOW_THOROUGH=1 runs all"
    skip = pytest.mark.skipif(not IS_THOROUGH, reason=reason)
    return [
        pytest.param(case, marks=() if n % 3 == SAMPLE else skip) for n, case in enumerate(cases)
    ]


@contextlib.contextmanager
def open_directory():
    with tempfile.TemporaryDirectory(prefix="ws-test-", dir="/tmp") as name:
        Path(name).chmod(0o755)
        yield Path(name).resolve()


def eventually(condition, timeout=10):
    assert poll(condition, timeout), f"still false after {timeout} s"


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def default_sigint():
    """A background shell may have SIGINT ignored, and children inherit that."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


each_ending = pytest.mark.parametrize(
    ("number", "args"),
    [
        (signal.SIGINT, ()),
        (signal.SIGTERM, ()),
        (signal.SIGKILL, ()),
        (signal.SIGKILL, ("-n1", "--max-worker-restart=0")),
    ],
    ids=["ctrl-c", "sigterm", "kill-9", "crashed-worker"],
)


class Project:
    """A directory in which pytest and walshadow-conf run as processes of their own."""

    def __init__(self, directory, env):
        self.path = directory / "project"
        self.tmp = directory / "tmp"
        for made in (self.path, self.tmp):
            made.mkdir()
            made.chmod(0o755)
        self.env = {name: text for name, text in env.items() if not name.startswith("PYTEST_")}
        self.env |= {"TMPDIR": str(self.tmp), "COLUMNS": "200"}

    def write(self, name, text):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text), encoding="utf-8")
        return path

    def start(self, *args, env=None, **popen):
        """Start `python ARGS`, with both output streams on one pipe."""
        return subprocess.Popen(
            [sys.executable, *map(str, args)],
            cwd=self.path,
            env=self.env | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            **popen,
        )

    def start_pytest(self, *args, **keywords):
        return self.start("-m", "pytest", "-p", "walshadow", "-ra", *args, **keywords)

    def pytest(self, *args, **keywords):
        return finish(self.start_pytest(*args, **keywords))

    def command(self, *args, **keywords):
        """Run `walshadow-conf ARGS`."""
        main = "import sys; from pytest_walshadow.cli import main; sys.exit(main())"
        return finish(self.start("-c", main, *args, **keywords))

    def workspaces(self):
        return sorted(self.tmp.glob("walshadow-*"))

    def await_clean_up(self):
        """On a busy disk, removing a run's clusters can take 20 s."""
        eventually(lambda: not self.workspaces(), timeout=60)


def finish(process):
    """A started process's outcome: `.ret`, `.stdout.str()`, `.assert_outcomes()` and so on."""
    with process:
        try:
            output, _ = process.communicate(timeout=RUN_TIMEOUT)
        finally:
            process.kill()
    print(output)  # shown when the test fails
    return pytest.RunResult(process.returncode, output.splitlines(), [], 0)
