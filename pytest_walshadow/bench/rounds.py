"""Interleaved rounds, and their statistics."""

import statistics
from collections.abc import Iterator, Mapping, Sequence

from pytest_walshadow.bench.site import Document

Trial = Mapping[str, float]


def interleave(names: Sequence[str], rounds: int) -> Iterator[tuple[str, str]]:
    """Each variant once a round, with a label for progress. The variants take turns to go first."""
    for number in range(rounds):
        for place in range(len(names)):
            name = names[(number + place) % len(names)]
            done = number * len(names) + place + 1
            yield name, f"[{done}/{rounds * len(names)}] round {number + 1}, {name}"


def summarize(trials: Mapping[str, Sequence[Trial]]) -> dict[str, Document]:
    """For each variant and measure: mean, deviation, values, and ratio to the first variant.

    A measure that a trial lacks was zero in it.
    """
    measures = dict.fromkeys(key for runs in trials.values() for run in runs for key in run)
    summary: dict[str, Document] = {name: {} for name in trials}
    for measure in measures:
        series = {name: [run.get(measure, 0) for run in runs] for name, runs in trials.items()}
        reference = statistics.fmean(next(iter(series.values())))
        for name, values in series.items():
            mean = statistics.fmean(values)
            summary[name][measure] = {
                "mean": mean,
                "stdev": statistics.stdev(values) if len(values) > 1 else None,
                "ratio": mean / reference if reference else None,
                "values": values,
            }
    return summary
