"""The data directories that clusters are copies of, and the system identifiers that they get."""

import itertools
import os
import pwd
import re
import sys
import zlib
from collections.abc import Sequence
from pathlib import PurePosixPath
from time import CLOCK_REALTIME

from pytest_walshadow.errors import ServerError, SetupError
from pytest_walshadow.runtime.base import Runtime, run_checked
from pytest_walshadow.runtime.unpatched import System

_RECIPE = "cluster-3"  # a new recipe needs a new name: caches keep the old one
_INITDB_TIMEOUT = 300.0
_INITDB_ARGS = (
    *("--no-sync", "--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C"),
    "--set=scram_iterations=1",  # the password is random, and 4096 cost each login 5 ms
)
_NO_CHECKSUMS = "--no-data-checksums"  # initdb knows it from 18 on
_RESERVED_OPTION = re.compile(
    r"-[AcDgTUWX]|--(auth|set|pgdata|allow-group-access|text-search-config|username|pw|waldir)"
)
_SOCKET_ONLY_HBA = b"local all all trust\nlocal replication all trust\n"

_CONTROL_FILE = "global/pg_control"
_IDENTIFIER_IN_SEGMENT = 24  # XLogLongPageHeaderData.xlp_sysid, which no checksum covers
_MAX_CONTROL_BYTES = 512  # PG_CONTROL_MAX_SAFE_SIZE

_serial = itertools.count(int.from_bytes(System.urandom(4), sys.byteorder))


def name(initdb: Sequence[str]) -> str:
    """What to call the template that these arguments of initdb give."""
    if isinstance(initdb, str) or not all(isinstance(arg, str) for arg in initdb):
        raise SetupError(f'initdb is a list of arguments, like ["--wal-segsize=1"], not {initdb!r}')
    for arg in filter(_RESERVED_OPTION.match, initdb):
        raise SetupError(
            f"initdb cannot be given {arg}: the plugin chooses the directories, their modes and "
            "the superuser, and replaces the conf files; use the node's settings, or write_file"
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
    runtime.write(data_dir.parent, {password_file.name: runtime.password.encode()})
    try:
        args = [*args, f"--pwfile={password_file}", f"--pgdata={data_dir}"]
        run_checked(runtime, "initdb", args, timeout=_INITDB_TIMEOUT)
    except ServerError:
        if runtime.kind == "local":
            _require_passwd_entry()
        raise
    finally:
        runtime.remove(password_file)
    runtime.write(data_dir, {"postgresql.conf": b"", "pg_hba.conf": _SOCKET_ONLY_HBA})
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

    def __init__(self, runtime: Runtime, major: int, path: PurePosixPath) -> None:
        self.runtime = runtime
        self.major = major
        self.path = path
        self.wal_files = runtime.list_dir(path / "pg_wal")
        self._control_data = b""

    def copy_to(self, target: PurePosixPath, identifier: int | None) -> None:
        """With `identifier`, the copy is a cluster of its own, as if initdb had been run again."""
        self.runtime.clone(self.path, target)
        if identifier is None:
            return
        if not self._control_data:  # from the copy, since the cache may be emptied at any time
            self.wal_files = self.runtime.list_dir(target / "pg_wal")
            content = self.runtime.read(target / _CONTROL_FILE, 0, _MAX_CONTROL_BYTES)
            self._control_data = _before_crc(content or b"")
        raw = identifier.to_bytes(8, sys.byteorder)
        data = raw + self._control_data[len(raw) :]
        self.runtime.patch(target / _CONTROL_FILE, 0, data + _running_crc32c(data)[-1])
        for name in self.wal_files:
            if re.fullmatch("[0-9A-F]{24}", name):
                self.runtime.patch(target / "pg_wal" / name, _IDENTIFIER_IN_SEGMENT, raw)


def new_identifier() -> int:
    """As in BootStrapXLOG, the upper half is the time."""
    return int(System.clock_gettime(CLOCK_REALTIME)) % 2**31 << 32 | next(_serial) % 2**32


def _before_crc(control_file: bytes) -> bytes:
    """ControlFileData up to its last field, the CRC, whose place depends on the major."""
    for end, crc in enumerate(_running_crc32c(control_file), 1):
        if control_file[end : end + len(crc)] == crc:
            return control_file[:end]
    raise SetupError("the pg_control that initdb wrote has no valid CRC-32C")


def _crc_of_byte(crc: int) -> int:
    for _ in range(8):
        crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return crc


_CRC_TABLE = list(map(_crc_of_byte, range(256)))


def _running_crc32c(data: bytes) -> list[bytes]:
    """The CRC-32C of each prefix, as pg_control stores it. zlib has another polynomial."""
    crc, results = 0xFFFFFFFF, []
    for byte in data:
        crc = _CRC_TABLE[(crc ^ byte) & 0xFF] ^ crc >> 8
        results.append((crc ^ 0xFFFFFFFF).to_bytes(4, sys.byteorder))
    return results
