"""A result as text: tables, with bars for a chart."""

from collections.abc import Iterator, Mapping

from rich.console import Console, JustifyMethod
from rich.table import Table
from rich.text import Text

from pytest_walshadow.bench.experiment import Document
from pytest_walshadow.lab.sizes import format_size
from pytest_walshadow.masking import visible

MEASURES = {
    "replay_mb_per_second": "replay, MB/s",
    "written_per_wal_byte": "written per WAL byte",
    "disk_written_per_wal_byte": "the same, by the disk's count",
    "wal_restartpoints": "WAL-triggered restartpoints",
    "read_latency_ms": "read latency, mean, ms",
    "read_latency_p99_ms": "read latency, p99, ms",
    "ready_ms": "time to ready, ms",
    "connections_per_second": "new connections a second",
    "tps": "transactions a second",
    "wal_mb_per_second": "WAL written, MB/s",
}

_BAR_WIDTH = 16
_PIPE_WIDTH = 1000  # a pipe has no width, and a wrapped table is of no use to one


def print_report(result: Document) -> None:
    console = Console(highlight=False, markup=False, emoji=False)
    if not console.is_terminal:
        console.width = _PIPE_WIDTH
    block = "#" if console.options.ascii_only else "█"
    print(*caption(result), sep="\n")
    for table in _tables(result, block):
        with console.capture() as captured:
            console.print(table)
        print("", *(line.rstrip() for line in captured.get().splitlines()), sep="\n")


def caption(result: Document) -> list[str]:
    """What was run, and where."""
    facts = [f"PostgreSQL {result['postgres']}"]
    if "wal_bytes" in result:
        facts.append(f"{format_size(result['wal_bytes'])} of {result['workload']} WAL")
    for key, words in [
        ("write_cap", "writes capped at"),
        ("read_cap", "reads capped at"),
        ("archive_rate", "archiver held to"),
        ("baseline", "baseline"),
    ]:
        if result.get(key):
            facts.append(f"{words} {format_size(result[key])}/s")
    facts += [key.replace("_", " ") for key in ("cold_cache", "async_commit") if result.get(key)]
    facts += [f"{key}: {result[key]}" for key in ("clients", "rounds") if key in result]
    machine = result["machine"]
    where = [
        f"{machine['cpus']} CPUs",
        format_size(machine["memory_bytes"]),
        machine["file_system"],
    ]
    if result.get("cgroup_version"):
        where.append(f"cgroup v{result['cgroup_version']}")
    where.append(f"load {machine['load_before']} before the run")
    return [f"{result['bench']}: {', '.join(facts)}", ", ".join(where)]


def writers(variants: Mapping[str, Document]) -> list[str]:
    """The processes whose writes show at two decimals."""
    return sorted(
        {
            role
            for variant in variants.values()
            for role, figure in variant["by_process"].items()
            if abs(figure["mean"]) >= 0.005
        }
    )


def _tables(result: Document, block: str) -> Iterator[Table]:
    if "tiers" in result:
        yield _timeline(result, block)
        tiers = {_tier_name(name, tier["cap"]): tier for name, tier in result["tiers"].items()}
        yield _comparison(tiers, MEASURES, ("", "tier"), block)
        return
    variants = result["variants"]
    yield _comparison(variants, MEASURES, ("", "variant"), block)
    if result["bench"] == "replay":
        shares = {name: variant["by_process"] for name, variant in variants.items()}
        roles = {role: role for role in writers(variants)}
        largest = max(figure["mean"] for share in shares.values() for figure in share.values())
        yield _comparison(shares, roles, ("written per WAL byte by", "variant"), block, largest)


def _comparison(
    rows: Mapping[str, Document],
    titles: Mapping[str, str],
    heads: tuple[str, str],
    block: str,
    full_bar: float | None = None,
) -> Table:
    table = _table(*heads, ">mean", "± dev", ">ratio", "")
    for key, title in titles.items():
        figures = {name: row[key] for name, row in rows.items() if key in row}
        most = max((figure["mean"] for figure in figures.values()), default=0)
        for place, (name, figure) in enumerate(figures.items()):
            digits = 0 if most >= 100 else 1 if most >= 10 else 2
            table.add_row(
                "" if place else title,
                Text(visible(name)),
                f"{figure['mean']:.{digits}f}",
                "" if figure["stdev"] is None else f"± {figure['stdev']:.{digits}f}",
                "" if figure["ratio"] is None or not place else f"{figure['ratio']:.2f}×",
                _bar(figure["mean"], full_bar or most, block),
            )
    return table


def _timeline(result: Document, block: str) -> Table:
    table = _table(">seconds", "archive", ">backlog", "", ">tier", ">TPS", "")
    samples = result["samples"]
    most = {key: max(sample[key] for sample in samples) for key in ("backlog", "tps")}
    for sample in samples:
        table.add_row(
            f"{sample['seconds']:.1f}",
            sample["phase"],
            str(sample["backlog"]),
            _bar(sample["backlog"], most["backlog"], block),
            str(sample["tier"]),
            f"{sample['tps']:.0f}",
            _bar(sample["tps"], most["tps"], block),
        )
    return table


def _table(*heads: str) -> Table:
    """A head that starts with > is that of a column of numbers."""
    table = Table(box=None, pad_edge=False)
    for head in heads:
        justify: JustifyMethod = "right" if head.startswith(">") else "left"
        table.add_column(head.lstrip(">"), justify=justify, overflow="fold")
    return table


def _tier_name(name: str, cap: int | None) -> str:
    return f"{name}, cap {format_size(cap)}/s" if cap else f"{name}, no cap"


def _bar(value: float, most: float, block: str) -> str:
    return block * round(_BAR_WIDTH * value / most) if most > 0 else ""
