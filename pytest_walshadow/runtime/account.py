"""The account that runs local servers: the caller's own, unless that is root."""

import contextlib
import os
import pwd
import shutil
import signal
import stat
import subprocess
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path, PurePath
from typing import NamedTuple

from pytest_walshadow.errors import SetupError, WaitTimeout
from pytest_walshadow.runtime.base import NOT_INHERITED, Completed
from pytest_walshadow.runtime.unpatched import System

_ACCOUNTS_FOR_ROOT = ("postgres", "nobody")
_SETPRIV = "/usr/bin/setpriv"
_CAPTURED = (subprocess.DEVNULL, subprocess.PIPE, subprocess.PIPE)


class Account(NamedTuple):
    name: str
    uid: int
    gid: int
    is_caller: bool

    def can_reach(self, path: Path) -> bool:
        """Whether it may enter every directory on the way to `path`, of those that exist."""
        if self.is_caller:
            return True
        ways = {path.absolute(), Path(os.path.realpath(path))}
        return all(self._can_enter(directory) for way in ways for directory in (way, *way.parents))

    def _can_enter(self, directory: Path) -> bool:
        try:
            status = directory.stat()
        except OSError:
            return True
        if status.st_uid == self.uid:
            return bool(status.st_mode & stat.S_IXUSR)
        return bool(status.st_mode & (stat.S_IXGRP if status.st_gid == self.gid else stat.S_IXOTH))

    def give(self, path: PurePath | int) -> None:
        if not self.is_caller:
            System.chown(path, self.uid, self.gid, follow_symlinks=isinstance(path, int))

    def popen(
        self,
        command: Sequence[str],
        *,
        cwd: PurePath,
        stdio: Sequence[int] = _CAPTURED,
        env: Mapping[str, str] | None = None,
        umask: int = 0o077,
    ) -> "subprocess.Popen[bytes]":
        """Start a program in a session of its own, so that Ctrl-C reaches only the caller."""
        env = plain_environment(cwd) if env is None else env
        # To switch accounts itself, Python must fork, which takes far longer than vfork.
        prefix = _switch_to(self) if shutil.which(command[0], path=env.get("PATH")) else ()
        stays = self.is_caller or prefix
        return System.Popen(
            [*prefix, *command],
            cwd=cwd,
            env=env,
            stdin=stdio[0],
            stdout=stdio[1],
            stderr=stdio[2],
            start_new_session=True,
            umask=umask,
            user=None if stays else self.uid,
            group=None if stays else self.gid,
            extra_groups=None if stays else (),
        )


def caller() -> Account:
    return Account(f"uid {os.geteuid()}", os.geteuid(), os.getegid(), is_caller=True)


def plain_environment(home: PurePath, *bindirs: str) -> dict[str, str]:
    """The caller's environment, without what would change how PostgreSQL's programs behave."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(NOT_INHERITED)}
    # A restore_command needs `cp`, whatever the caller's PATH.
    path = ":".join(filter(None, [*bindirs, os.defpath, inherited.get("PATH")]))
    return inherited | {"LC_ALL": "C", "HOME": str(home), "PATH": path}


def _switch_to(account: Account) -> Sequence[str]:
    """The words that make a command run as this account, if there is a program for that."""
    if account.is_caller or not os.path.isfile(_SETPRIV) or os.path.islink(_SETPRIV):
        return ()  # a link is busybox's, which lacks these options
    return (_SETPRIV, f"--reuid={account.uid}", f"--regid={account.gid}", "--clear-groups", "--")


def finish(child: "subprocess.Popen[bytes]", *, what: str, timeout: float) -> Completed:
    """Collect a program's output. Whatever interrupts that ends the program."""
    with child:
        try:
            stdout, stderr = child.communicate(timeout=timeout)
        except subprocess.TimeoutExpired as expiry:
            said = Completed(0, expiry.stdout or b"", expiry.stderr or b"").output
            raise WaitTimeout(f"waited {timeout:g} s for {what} to finish\n{said}") from None
        finally:
            if child.poll() is None:
                with contextlib.suppress(OSError):
                    os.killpg(child.pid, signal.SIGKILL)
    return Completed(child.returncode, stdout, stderr)


@cache
def server_account() -> Account:
    if os.geteuid() != 0:
        return caller()
    chosen = os.environ.get("WALSHADOW_USER")
    names = (chosen,) if chosen else _ACCOUNTS_FOR_ROOT
    for name in names:
        try:
            entry = pwd.getpwnam(name)
        except KeyError:
            continue
        if entry.pw_uid != 0:
            return Account(name, entry.pw_uid, entry.pw_gid, is_caller=False)
    raise SetupError(
        f"PostgreSQL will not run as root, and there is no unprivileged account named "
        f"{' or '.join(names)}; name one in WALSHADOW_USER"
    )
