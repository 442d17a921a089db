"""A result as a picture. The only module that needs matplotlib."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pytest_walshadow.bench.experiment import Document
from pytest_walshadow.bench.report import MEASURES, caption, writers
from pytest_walshadow.masking import visible

_STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "text.parse_math": False,  # a variant's name may hold a $
}
_WIDTH = 9
_NEUTRAL = "#7d8fa3"


def save_chart(result: Document, path: Path) -> None:
    draw = {"replay": _replay, "startup": _startup, "backpressure": _backpressure}[result["bench"]]
    with rc_context(_STYLE):
        figure = Figure(layout="constrained")
        figure.suptitle("\n".join(caption(result)), fontsize=9)
        draw(figure, result)
        figure.savefig(path, dpi=100)


def _replay(figure: Figure, result: Document) -> None:
    variants = result["variants"]
    figure.set_size_inches(_WIDTH, 2.6 + 0.7 * len(variants))
    written, *others = figure.subplots(2, 2, sharey=True, squeeze=False).flat
    _stacked_writes(written, variants)
    for axes, key in zip(
        others, ("replay_mb_per_second", "wal_restartpoints", "read_latency_p99_ms"), strict=True
    ):
        _bars(axes, variants, key, _NEUTRAL)
    written.invert_yaxis()
    figure.legend(loc="outside lower center", ncols=6, frameon=False)


def _stacked_writes(axes: Axes, variants: Mapping[str, Document]) -> None:
    left = [0.0] * len(variants)
    for role in writers(variants):
        widths = [variant["by_process"][role]["mean"] for variant in variants.values()]
        axes.barh(range(len(variants)), widths, left=left, label=role, zorder=2)
        left = [start + width for start, width in zip(left, widths, strict=True)]
    _bars(axes, variants, "written_per_wal_byte", "none")


def _bars(axes: Axes, variants: Mapping[str, Document], key: str, color: str | list[str]) -> None:
    figures = [variant[key] for variant in variants.values()]
    means = [figure["mean"] for figure in figures]
    errors = [figure["stdev"] or 0 for figure in figures]
    bars = axes.barh(range(len(variants)), means, xerr=errors, color=color, error_kw={"zorder": 3})
    axes.bar_label(
        bars, [f"{mean:.0f}" if mean >= 100 else f"{mean:.3g}" for mean in means], padding=3
    )
    axes.set_yticks(range(len(variants)), map(visible, variants))
    axes.set_xlim(0, 1.15 * max(map(sum, zip(means, errors, strict=True))) or 1)
    axes.set_title(MEASURES[key], loc="left")


def _startup(figure: Figure, result: Document) -> None:
    variants = result["variants"]
    figure.set_size_inches(_WIDTH, 1.4 + 0.26 * len(variants))
    ready, connections = figure.subplots(1, 2, sharey=True, squeeze=False).flat
    colors = [f"C{variant['major'] % 4}" for variant in variants.values()]
    _bars(ready, variants, "ready_ms", colors)
    _bars(connections, variants, "connections_per_second", colors)
    ready.set_ylabel("major/shared_buffers")
    ready.invert_yaxis()


def _backpressure(figure: Figure, result: Document) -> None:
    samples = result["samples"]
    figure.set_size_inches(_WIDTH, 5.5)
    panels = figure.subplots(3, 1, sharex=True, height_ratios=[3, 2, 3], squeeze=False)
    backlog, tier, tps = panels.flat
    edges = [0, *(sample["seconds"] for sample in samples)]
    backlog.plot(edges[:-1], [sample["backlog"] for sample in samples], marker=".")
    backlog.hlines(result["thresholds"], 0, edges[-1], _NEUTRAL, "dotted", label="thresholds")
    backlog.set_ylabel("segments waiting")
    backlog.yaxis.set_major_locator(MaxNLocator(integer=True))
    tier.stairs([sample["tier"] for sample in samples], edges, baseline=None, color="C3", lw=1.5)
    tier.set_yticks(range(4), ["no cap", "1: 80%", "2: 50%", "3: 20%"])
    tier.set_ylabel("tier")
    tps.stairs([sample["tps"] for sample in samples], edges, baseline=None, color="C2", lw=1.5)
    tps.set(xlabel="seconds", ylabel=MEASURES["tps"], xlim=(0, edges[-1]), ylim=(0, None))
    slow = [place for place, sample in enumerate(samples) if sample["phase"] == "slow"]
    for axes in panels.flat:
        axes.axvspan(
            edges[slow[0]], edges[slow[-1] + 1], color="0.93", zorder=0, label="slow archive"
        )
    backlog.legend(loc="upper left", framealpha=1)
