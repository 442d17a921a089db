"""What initdb chooses anew for each cluster, and giving that to a copy of a template."""

import base64
import hashlib
import hmac
import itertools
import re
import sys
from os import urandom
from pathlib import PurePosixPath
from time import CLOCK_REALTIME
from typing import NamedTuple

from pytest_walshadow.errors import SetupError
from pytest_walshadow.runtime.base import Runtime
from pytest_walshadow.runtime.unpatched import System

_CONTROL_FILE = "global/pg_control"
_ROLES_FILE = "global/1260"  # pg_authid, which initdb leaves one page long
_IDENTIFIER_IN_SEGMENT = 24  # XLogLongPageHeaderData.xlp_sysid, which no checksum covers
_MAX_CONTROL_BYTES = 512  # PG_CONTROL_MAX_SAFE_SIZE
_PAGE_CHECKSUM = slice(8, 10)  # PageHeaderData.pd_checksum
# The starting values of a page checksum's 32 lanes, which are part of the on-disk format.
_LANES = """
    5B1F36E9 B8525960 02AB50AA 1DE66D2A 79FF467A 9BB9F8A3 217E7CD2 83E13D2C
    F8D4474F E39EB970 42C6AE16 993216FA 7B093B5D 98DAFF3C F718902A 0B1C9CDB
    E58F764B 187636BC 5D7B3BB1 E73DE7DE 92BEC979 CCA6C0B2 304A0979 85AA43D4
    783125BB 6CA8EAA2 E407EAC6 4B5CFC3E 9FBF8C76 15CA20BE F2CA9FD3 959BD756
"""
_FNV_PRIME = 16777619

_serial = itertools.count(int.from_bytes(urandom(4), sys.byteorder))


def _scram_secret(salt: bytes, stored_key: bytes, server_key: bytes) -> str:
    """With one iteration: the password is random, and 4096 would cost each login 5 ms."""
    parts = (base64.b64encode(part).decode() for part in (salt, stored_key, server_key))
    return "SCRAM-SHA-256$1:{}${}:{}".format(*parts)


NO_PASSWORD = _scram_secret(bytes(16), bytes(32), bytes(32))
"""The superuser's secret in a template. No password matches it."""


def new_password() -> str:
    return urandom(16).hex()


def secret_of(password: str) -> str:
    """What pg_authid holds for this password (RFC 5802). It is the same at each call."""
    salt = hashlib.sha256(password.encode()).digest()[:16]
    salted = hashlib.pbkdf2_hmac("sha256", password.encode(), salt, 1)
    stored_key = hashlib.sha256(hmac.digest(salted, b"Client Key", "sha256")).digest()
    return _scram_secret(salt, stored_key, hmac.digest(salted, b"Server Key", "sha256"))


class Identity(NamedTuple):
    system_identifier: int
    password: str

    @classmethod
    def new(cls) -> "Identity":
        """As in BootStrapXLOG, the upper half of the identifier is the time."""
        seconds = int(System.clock_gettime(CLOCK_REALTIME)) % 2**31
        return cls(seconds << 32 | next(_serial) % 2**32, new_password())


class IdentityWriter:
    """Changes copies of one template, as if initdb had been run again for each."""

    def __init__(self, runtime: Runtime, first_copy: PurePosixPath) -> None:
        self._runtime = runtime
        self.wal_files = runtime.list_dir(first_copy / "pg_wal")
        control_file = runtime.read(first_copy / _CONTROL_FILE, 0, _MAX_CONTROL_BYTES)
        self._control_data = _before_crc(control_file or b"")
        self._roles = runtime.read(first_copy / _ROLES_FILE) or b""
        if NO_PASSWORD.encode() not in self._roles or _checksummed(self._roles) != self._roles:
            raise SetupError("the pg_authid that initdb wrote is not one page of PostgreSQL's")

    def write(self, copy: PurePosixPath, identity: Identity) -> None:
        patch = self._runtime.patch
        identifier = identity.system_identifier.to_bytes(8, sys.byteorder)
        data = identifier + self._control_data[len(identifier) :]
        patch(copy / _CONTROL_FILE, 0, data + _running_crc32c(data)[-1])
        for name in self.wal_files:
            if re.fullmatch("[0-9A-F]{24}", name):
                patch(copy / "pg_wal" / name, _IDENTIFIER_IN_SEGMENT, identifier)
        roles = self._roles.replace(NO_PASSWORD.encode(), secret_of(identity.password).encode())
        patch(copy / _ROLES_FILE, 0, _checksummed(roles))


def _checksummed(page: bytes) -> bytes:
    """A relation's first page with its right checksum, if it had one at all."""
    if not any(page[_PAGE_CHECKSUM]):
        return page
    result = bytearray(page)
    result[_PAGE_CHECKSUM] = bytes(2)
    words, lanes, folded = memoryview(result).cast("I"), _LANES.split(), 0
    for number, start in enumerate(lanes):
        lane = int(start, 16)
        for word in (*words[number :: len(lanes)], 0, 0):
            lane ^= word
            lane = (lane * _FNV_PRIME ^ lane >> 17) & 0xFFFFFFFF
        folded ^= lane
    result[_PAGE_CHECKSUM] = (folded % 65535 + 1).to_bytes(2, sys.byteorder)
    return bytes(result)


def _before_crc(control_file: bytes) -> bytes:
    """ControlFileData up to its last field, the CRC, whose place depends on the major."""
    for end, crc in enumerate(_running_crc32c(control_file), 1):
        if control_file[end : end + len(crc)] == crc:
            return control_file[:end]
    raise SetupError("the pg_control that initdb wrote has no valid CRC-32C")


def _running_crc32c(data: bytes) -> list[bytes]:
    """The CRC-32C of each prefix, as pg_control stores it. zlib has another polynomial."""
    crc, results = 0xFFFFFFFF, []
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
        results.append((crc ^ 0xFFFFFFFF).to_bytes(4, sys.byteorder))
    return results
