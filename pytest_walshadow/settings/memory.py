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
    for mount_point, inner, limit_file in _memory_cgroups(proc):
        for folder in (inner, *inner.parents):
            # v2 spells "no limit" as max, and v1 as a number above any host's memory.
            text = _read(mount_point / folder / limit_file).strip()
            if text.isdecimal():
                yield int(text)
        # v1 also tells the lowest limit of the ancestors that lie outside a container's mount.
        stat = _read(mount_point / inner / "memory.stat")
        yield from map(int, re.findall(r"^hierarchical_memory_limit (\d+)$", stat, re.MULTILINE))


def _memory_cgroups(proc: Path) -> Iterator[tuple[Path, PurePosixPath, str]]:
    """Each mounted hierarchy that can limit memory, with our cgroup's path inside the mount."""
    own = {
        controller: PurePosixPath(path)
        for controllers, path in re.findall(r"^\d+:([^:]*):(.*)$", _read(proc / "cgroup"), re.M)
        for controller in controllers.split(",")
    }
    mounts = r"^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) \S+ (\S+)$"
    for root, mount_point, kind, options in re.findall(mounts, _read(proc / "mountinfo"), re.M):
        if kind == "cgroup2":
            path, limit_file = own.get(""), "memory.max"
        elif "memory" in options.split(","):
            path, limit_file = own.get("memory"), "memory.limit_in_bytes"
        else:
            continue
        if path is not None and path.is_relative_to(_unescape(root)):
            yield Path(_unescape(mount_point)), path.relative_to(_unescape(root)), limit_file


def _unescape(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
