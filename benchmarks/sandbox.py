"""Where whole-process benchmarks run: fresh environments, used by an unprivileged account."""

import os
import statistics
import subprocess
import sys
import tempfile
import textwrap
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from pytest_walshadow.majors import MAJORS
from pytest_walshadow.runtime.account import server_account
from pytest_walshadow.runtime.installs import find_install
from pytest_walshadow.runtime.workspace import default_parent

MAJOR = 18
REPO = Path(__file__).parent.parent

_TIMEOUT = 900
_SYSTEM_PYTHON = "/usr/bin/python3"
_PACKAGES = {
    "walshadow": [str(REPO)],
    "walshadow's dependencies": [str(REPO)],
    "pytest": ["pytest"],
    "testgres": ["pytest", "testgres==1.17.1", "psycopg2-binary"],
    "pytest-postgresql": ["pytest", "pytest-postgresql==11.*", "psycopg[binary]"],
}


class Sandbox:
    """Both sides run as the server's account, since the peers refuse root.

    They also keep their clusters on one file system: the one that the plugin would choose.
    """

    def __init__(self, directory: Path) -> None:
        directory.chmod(0o755)
        self._directory = directory
        self._account = server_account()
        self.home = directory / "home"
        self.home.mkdir()
        self._account.give(self.home)
        self._scratch = tempfile.TemporaryDirectory(prefix="ws-bench-", dir=default_parent())
        self._account.give(Path(self._scratch.name))
        bindirs = {major: find_install(major, download=True).bindir for major in MAJORS}
        self.bindir = bindirs[MAJOR]
        self._env = {
            "HOME": str(self.home),
            "PATH": os.pathsep.join([str(self.bindir), os.defpath]),
            "TMPDIR": self._scratch.name,
            "PG_BIN": str(self.bindir),
            "PYTHONPYCACHEPREFIX": str(self.home / "bytecode"),  # the environments are read-only
            "LC_ALL": "C.UTF-8",
            **{f"WALSHADOW_PG{major}_BINDIR": str(path) for major, path in bindirs.items()},
        }

    def close(self) -> None:
        self._scratch.cleanup()

    def write(self, name: str, text: str) -> None:
        (self.home / name).parent.mkdir(exist_ok=True)
        (self.home / name).write_text(textwrap.dedent(text))

    def command(self, environment: str, program: str, *args: str) -> Callable[[], None]:
        """A call that runs a program of the named environment, which must succeed."""
        command = [str(self._environment(environment) / "bin" / program), *args]
        is_caller = self._account.is_caller

        def run() -> None:
            done = subprocess.run(
                command,
                cwd=self.home,
                env=self._env,
                capture_output=True,
                text=True,
                timeout=_TIMEOUT,
                user=None if is_caller else self._account.uid,
                group=None if is_caller else self._account.gid,
            )
            if done.returncode:
                sys.exit(f"{command} failed:\n{done.stdout}{done.stderr}")

        return run

    def _environment(self, name: str) -> Path:
        venv = self._directory / f"venv{list(_PACKAGES).index(name)}"
        if not venv.exists():
            is_reachable = self._account.can_reach(Path(sys.executable).resolve())
            _uv("venv", "--python", sys.executable if is_reachable else _SYSTEM_PYTHON, str(venv))
            install = ("install", "--reinstall-package", "pytest-walshadow")
            _uv("pip", *install, "--python", str(venv), *_PACKAGES[name])
            if name == "walshadow's dependencies":
                _uv("pip", "uninstall", "--python", str(venv), "pytest-walshadow")
        return venv


def _uv(*args: str) -> None:
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *args], check=True, timeout=_TIMEOUT)


def medians(calls: Sequence[Callable[[], object]], *, rounds: int) -> list[float]:
    """Each call's median seconds. The calls take turns, so that a busy spell hits them alike."""
    seconds: list[list[float]] = [[] for _ in calls]
    for _ in range(rounds):
        for call, taken in zip(calls, seconds, strict=True):
            started = time.perf_counter()
            call()
            taken.append(time.perf_counter() - started)
    return [statistics.median(taken) for taken in seconds]


def race(
    ours: Callable[[], object], peer: Callable[[], object], rounds: int
) -> tuple[float, float]:
    """The medians of both sides, after one run of each to warm the caches."""
    medians([ours, peer], rounds=1)
    our_seconds, peer_seconds = medians([ours, peer], rounds=rounds)
    return our_seconds, peer_seconds
