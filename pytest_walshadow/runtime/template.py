"""The data directories that clusters are copies of."""

import os
import pwd
import re
import zlib
from collections.abc import Sequence
from pathlib import PurePosixPath

from pytest_walshadow.errors import ServerError, SetupError
from pytest_walshadow.runtime.base import Runtime, run_checked
from pytest_walshadow.runtime.identity import NO_PASSWORD, Identity, IdentityWriter

_RECIPE = "cluster-5"  # a new recipe needs a new name: caches keep the old one
_INITDB_TIMEOUT = 300.0
_INITDB_ARGS = ("--no-sync", "--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C")
_NO_CHECKSUMS = "--no-data-checksums"  # initdb knows it from 18 on
_RESERVED_OPTION = re.compile(
    r"-[AcDgUWX]|--(auth|set|pgdata|allow-group-access|username|pw|waldir)"
)
# The lines of initdb's conf without their comments, but for where a packager has it listen.
_CHOSEN = re.compile(rb"(?m)^(?!listen_addresses|port|unix_socket)\w+ = (?:'.*?'|\S+)(?=\s)")
_SOCKET_ONLY_HBA = b"local all all trust\nlocal replication all trust\n"


def name(initdb: Sequence[str]) -> str:
    """What to call the template that these arguments of initdb give."""
    if isinstance(initdb, str) or not all(isinstance(arg, str) for arg in initdb):
        raise SetupError(f'initdb is a list of arguments, like ["--wal-segsize=1"], not {initdb!r}')
    for arg in filter(_RESERVED_OPTION.match, initdb):
        raise SetupError(
            f"initdb cannot be given {arg}: the plugin chooses the directories, their modes and "
            "the superuser, and replaces pg_hba.conf; use the node's settings, or write_file"
        )
    return "-".join([_RECIPE, *(f"{zlib.crc32(ascii(arg).encode()):08x}" for arg in initdb)])


def build(runtime: Runtime, data_dir: PurePosixPath, initdb: Sequence[str]) -> None:
    """Make a cleanly stopped cluster. It has checksums on every major, for pg_rewind."""
    args = [*_INITDB_ARGS, *initdb]
    if _NO_CHECKSUMS not in args:
        args.append("--data-checksums")
    elif runtime.version.startswith(("16", "17")):
        args = [arg for arg in args if arg != _NO_CHECKSUMS]
    password_file = data_dir.with_name(f"{data_dir.name}.password")
    runtime.write(data_dir.parent, {password_file.name: NO_PASSWORD.encode()})
    try:
        args = [*args, f"--pwfile={password_file}", f"--pgdata={data_dir}"]
        run_checked(runtime, "initdb", args, timeout=_INITDB_TIMEOUT)
    except ServerError:
        if runtime.kind == "local":
            _require_passwd_entry()
        raise
    finally:
        runtime.remove(password_file)
    chosen = b"\n".join([*_CHOSEN.findall(runtime.read(data_dir / "postgresql.conf") or b""), b""])
    runtime.write(data_dir, {"postgresql.conf": chosen, "pg_hba.conf": _SOCKET_ONLY_HBA})
    # initdb's 8 MB of WAL would be copied for every node and streamed to every standby. After the
    # reset, one start puts the default wal_level and limits back into pg_control.
    run_checked(runtime, "pg_resetwal", [str(data_dir)], timeout=_INITDB_TIMEOUT)
    single_user = ["--single", "-F", "-D", str(data_dir), "postgres"]
    run_checked(runtime, "postgres", single_user, timeout=_INITDB_TIMEOUT)


def _require_passwd_entry() -> None:
    try:
        pwd.getpwuid(os.geteuid())
    except KeyError:
        raise SetupError(
            f"initdb refuses to run as uid {os.geteuid()}, which has no entry in /etc/passwd; add "
            "one (for `docker run --user`, mount /etc/passwd), preload nss_wrapper, or run as root"
        ) from None


class Snapshot:
    """A data directory that no server runs in and nobody changes, to make clusters from."""

    def __init__(self, runtime: Runtime, path: PurePosixPath) -> None:
        self.runtime = runtime
        self.path = path
        self.wal_files = runtime.list_dir(path / "pg_wal")
        self._writer: IdentityWriter | None = None

    def copy_to(self, target: PurePosixPath, identity: Identity | None) -> None:
        """With `identity`, a copy of a template is a cluster of its own."""
        self.runtime.copy_tree(self.path, target)
        if identity is None:
            return
        if not self._writer:  # from the copy, since the cache may be emptied at any time
            self._writer = IdentityWriter(self.runtime, target)
            self.wal_files = self._writer.wal_files
        self._writer.write(target, identity)
