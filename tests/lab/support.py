"""What the kernel says, read without the lab's help."""

import re
from pathlib import Path

MB = 1024 * 1024


def is_in(cgroup, pid):
    return f"/{cgroup.name}\n" in Path(f"/proc/{pid}/cgroup").read_text()


def limits(cgroup):
    """Every limit that the cgroup sets, by its v2 name."""
    if (cgroup / "io.max").exists():
        pairs = (word.split("=") for word in (cgroup / "io.max").read_text().split()[1:])
        return {name: int(value) for name, value in pairs if value != "max"}
    files = {"wbps": "write_bps", "rbps": "read_bps", "wiops": "write_iops", "riops": "read_iops"}
    lines = {name: (cgroup / f"blkio.throttle.{f}_device").read_text() for name, f in files.items()}
    return {name: int(line.split()[1]) for name, line in lines.items() if line}


def charged(cgroup):
    """The bytes of writes that have passed through the cgroup's limit."""
    if (cgroup / "io.stat").exists():
        counts = re.findall(r"wbytes=(\d+)", (cgroup / "io.stat").read_text())
    else:
        counts = re.findall(
            r"Write (\d+)", (cgroup / "blkio.throttle.io_service_bytes").read_text()
        )
    return sum(map(int, counts))


def write_wal(connection, size):
    """Commit this many bytes of WAL."""
    query = "select pg_logical_emit_message(true, 'test', repeat('x', %s))"
    connection.execute(query, [size])
    connection.commit()


def finish_segments(source, count):
    for _ in range(count):
        source.sql("select pg_logical_emit_message(false, 'test', ''); select pg_switch_wal()")
