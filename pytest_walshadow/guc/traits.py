"""What the text and the major do not settle: facts of one build and its host."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

# Enum members that only some builds have, and the trait that says so.
OPTIONAL_MEMBERS = {
    "default_toast_compression": {"lz4": "lz4"},
    "dynamic_shared_memory_type": {"windows": "windows"},
    "file_copy_method": {"clone": "clone"},
    "file_extend_method": {"posix_fallocate": "posix_fallocate"},
    "io_method": {"io_uring": "io_uring"},
    "recovery_init_sync_method": {"syncfs": "syncfs"},
    "shared_memory_type": {"windows": "windows"},
    "timing_clock_source": {"tsc": "tsc"},
    "wal_compression": {"lz4": "lz4", "zstd": "zstd"},
    "wal_sync_method": {"fsync_writethrough": "fsync_writethrough"},
}

# Settings that exist only where PostgreSQL was compiled with a debugging switch.
DEVELOPER_SETTINGS = frozenset(
    """
    debug_copy_parse_plan_trees debug_deadlocks debug_raw_expression_coverage_test
    debug_write_read_parse_plan_trees log_btree_build_stats optimize_bounded_sort
    trace_lock_oidmin trace_lock_table trace_locks trace_lwlocks trace_syncscan trace_userlocks
    wal_debug
    """.split()  # noqa: SIM905
)

# Settings that Debian patches in, with the last major that has each. The official images have them.
DEBIAN_SETTINGS = {"extension_destdir": 17}

# For each trait, lines of which the server accepts at least one exactly when it has the trait.
_PROBES = {
    **{
        trait: [f"{name} = {member}"]
        for name, members in OPTIONAL_MEMBERS.items()
        for member, trait in members.items()
    },
    "binary_prefix": ["geqo_pool_size = '0b1'"],
    "exact_denormals": ["seq_page_cost = '0x1p-1074'"],
    "ssl": ["ssl = on"],
    "bonjour": ["bonjour = on"],
    "huge_page_size": ["huge_page_size = 2MB"],
    "developer": [
        "debug_discard_caches = 1",
        *(f"{name} = 0" for name in sorted(DEVELOPER_SETTINGS)),
    ],
}


class Traits(NamedTuple):
    """Facts of one server. None means unknown, and leaves what depends on it undecided."""

    binary_prefix: bool | None = None
    """Its C library reads `0b101` as 5, as glibc does from 2.38."""
    exact_denormals: bool | None = None
    """Its C library reads `0x1p-1074` without reporting an underflow."""
    lz4: bool | None = None
    zstd: bool | None = None
    ssl: bool | None = None
    bonjour: bool | None = None
    io_uring: bool | None = None
    clone: bool | None = None
    posix_fallocate: bool | None = None
    syncfs: bool | None = None
    fsync_writethrough: bool | None = None
    huge_page_size: bool | None = None
    tsc: bool | None = None
    windows: bool | None = None
    developer: bool | None = None
    """It was compiled with assertions or another debugging switch."""
    time_zones: frozenset[str] | None = None
    """The names in its time zone database, as pg_timezone_names spells them."""
    glibc: bool | None = None
    """Its C library is glibc, which refuses a locale that is not installed. musl takes any name."""

    @classmethod
    def probe(
        cls, accepts: Callable[[str], bool], *, time_zones: Iterable[str] | None = None
    ) -> "Traits":
        """Learn a server's traits from `accepts`, its `postgres -C` verdict on a conf's text."""
        found = {
            trait: any(accepts(line + "\n") for line in lines) for trait, lines in _PROBES.items()
        }
        return cls(**found, time_zones=None if time_zones is None else frozenset(time_zones))


LINUX = Traits(windows=False, fsync_writethrough=False)


def is_macos(traits: Traits) -> bool:
    """Of the Unix builds, only those for macOS have wal_sync_method = fsync_writethrough."""
    return bool(traits.fsync_writethrough and not traits.windows)


def lacks_prefetch(traits: Traits, major: int) -> bool:
    """Before 18, read-ahead settings must be off without posix_fadvise (USE_PREFETCH)."""
    return major < 18 and (is_macos(traits) or bool(traits.windows))
