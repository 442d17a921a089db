"""What a shadow runs with where its [shadow] table sets nothing."""

from collections.abc import Mapping
from types import MappingProxyType

from pytest_walshadow.errors import SetupError
from pytest_walshadow.settings import memory

_MB = 1024 * 1024
_BUFFERS_SHARE, _MIN_BUFFERS_MB, _MAX_BUFFERS_MB = 8, 256, 8192

LEGACY_DEFAULTS: Mapping[str, str] = MappingProxyType(
    {
        "shared_buffers": "256MB",
        "max_wal_size": "512MB",
        "min_wal_size": "128MB",
        "wal_init_zero": "on",
        "wal_recycle": "on",
    }
)


def default_settings(memory_limit: int | None = None) -> dict[str, str]:
    """The defaults under a limit in bytes, which is this process's own unless given."""
    if memory_limit is None:
        memory_limit = memory.memory_limit()
    if type(memory_limit) is not int or memory_limit <= 0:
        raise SetupError(f"memory_limit is a positive number of bytes, not {memory_limit!r}")
    share = memory_limit // _BUFFERS_SHARE // _MB
    return {
        "shared_buffers": f"{min(max(share, _MIN_BUFFERS_MB), _MAX_BUFFERS_MB)}MB",
        "max_wal_size": "8GB",
        "min_wal_size": "128MB",
        "wal_init_zero": "off",
        "wal_recycle": "on",
    }
