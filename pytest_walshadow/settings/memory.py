"""How much memory this process may use: the lower of the host's and its cgroups' limits."""

import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath


def memory_limit(proc: Path = Path("/proc/self")) -> int:
    """The limit in bytes. Without `proc`, as on macOS, it is the host's memory."""
    host = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([host, *_cgroup_limits(proc)])


def _cgroup_limits(proc: Path) -> Iterator[int]:
    for mount_point, inner, is_v2 in own_cgroups("memory", proc):
        limit_file = "memory.max" if is_v2 else "memory.limit_in_bytes"
        for directory in (inner, *inner.parents):
            # v2 spells "no limit" as max, and v1 as a number above any host's memory.
            text = _read(mount_point / directory / limit_file).strip()
            if text.isdecimal():
                yield int(text)
        # v1 also tells the lowest limit of the ancestors that lie outside a container's mount.
        stat = _read(mount_point / inner / "memory.stat")
        yield from map(int, re.findall(r"^hierarchical_memory_limit (\d+)$", stat, re.MULTILINE))


def own_cgroups(
    controller: str, proc: Path = Path("/proc/self")
) -> Iterator[tuple[Path, PurePosixPath, bool]]:
    """For each mount of v2 or of v1's `controller`: where, our path in it, and whether it is v2."""
    own = {
        name: PurePosixPath(path)
        for names, path in re.findall(r"^\d+:([^:]*):(.*)$", _read(proc / "cgroup"), re.M)
        for name in names.split(",")
    }
    mounts = r"^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) \S+ (\S+)$"
    for root, mount_point, kind, options in re.findall(mounts, _read(proc / "mountinfo"), re.M):
        is_v2 = kind == "cgroup2"
        path = own.get("" if is_v2 else controller)
        is_ours = is_v2 or controller in options.split(",")
        if is_ours and path is not None and path.is_relative_to(_unescape(root)):
            yield Path(_unescape(mount_point)), path.relative_to(_unescape(root)), is_v2


def _unescape(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
