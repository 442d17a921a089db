"""The account that runs local servers: the caller's own, unless that is root."""

import os
import pwd
import shutil
import stat
import subprocess
from collections.abc import Sequence
from functools import cache
from pathlib import Path, PurePath
from typing import IO, NamedTuple

from pytest_walshadow.errors import SetupError, WaitTimeout
from pytest_walshadow.runtime.base import Completed

_ACCOUNTS_FOR_ROOT = ("postgres", "nobody")
_SETPRIV = "/usr/bin/setpriv"
_NOT_INHERITED = ("PG", "LC_", "LANG", "TZ", "TMPDIR")


class Account(NamedTuple):
    name: str
    uid: int
    gid: int

    @property
    def is_caller(self) -> bool:
        return self.uid == os.geteuid()

    def can_reach(self, path: Path) -> bool:
        """Whether it may enter every folder on the way to `path`, of those that exist."""
        if self.is_caller:
            return True
        ways = {path.absolute(), Path(os.path.realpath(path))}
        return all(self._can_enter(folder) for way in ways for folder in (way, *way.parents))

    def _can_enter(self, folder: Path) -> bool:
        try:
            status = folder.stat()
        except OSError:
            return True
        if status.st_uid == self.uid:
            return bool(status.st_mode & stat.S_IXUSR)
        return bool(status.st_mode & (stat.S_IXGRP if status.st_gid == self.gid else stat.S_IXOTH))

    def give(self, path: PurePath | int) -> None:
        if not self.is_caller:
            os.chown(path, self.uid, self.gid, follow_symlinks=isinstance(path, int))

    def popen(
        self, command: Sequence[str], *, cwd: PurePath, output: IO[bytes] | None = None
    ) -> "subprocess.Popen[bytes]":
        """Start a program in a session of its own, so that Ctrl-C reaches only the caller."""
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(_NOT_INHERITED)}
        # The shadow's restore_command needs `cp`, whatever the caller's PATH.
        path = os.pathsep.join([os.defpath, *os.get_exec_path()])
        # To switch accounts itself, Python must fork, which takes 20 ms in a large test run.
        prefix = _switch_to(self) if shutil.which(command[0], path=path) else ()
        stays = self.is_caller or prefix
        return subprocess.Popen(
            [*prefix, *command],
            cwd=cwd,
            env=inherited | {"LC_ALL": "C", "HOME": str(cwd), "PATH": path},
            stdin=subprocess.DEVNULL,
            stdout=output or subprocess.PIPE,
            stderr=output or subprocess.PIPE,
            start_new_session=True,
            umask=0o077,
            user=None if stays else self.uid,
            group=None if stays else self.gid,
            extra_groups=None if stays else (),
        )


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
                from pytest_walshadow.runtime.processes import end_family

                end_family(child.pid)
    return Completed(child.returncode, stdout, stderr)


@cache
def server_account() -> Account:
    if os.geteuid() != 0:
        return Account(f"uid {os.geteuid()}", os.geteuid(), os.getegid())
    chosen = os.environ.get("WALSHADOW_USER")
    names = (chosen,) if chosen else _ACCOUNTS_FOR_ROOT
    for name in names:
        try:
            entry = pwd.getpwnam(name)
        except KeyError:
            continue
        if entry.pw_uid != 0:
            return Account(name, entry.pw_uid, entry.pw_gid)
    raise SetupError(
        f"PostgreSQL will not run as root, and there is no unprivileged account named "
        f"{' or '.join(names)}; name one in WALSHADOW_USER"
    )
