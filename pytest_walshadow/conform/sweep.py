"""The systematic inputs of a role, stated as products of dimensions."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pytest_walshadow.conform.findings import Case

Sweep = dict[str, list[Case]]
"""The inputs by part. A baseline can tell which parts a later release has changed."""


class Product(NamedTuple):
    dimensions: Mapping[str, Sequence[Any]]
    """The classes of each dimension, the plain one first."""
    build: Callable[..., Case]
    """Makes an input from one class of each dimension, given by keyword."""

    def singles(self) -> list[Case]:
        """Each class, with all else plain."""
        plain = {name: classes[0] for name, classes in self.dimensions.items()}
        return [
            self.build(**plain | {name: one})
            for name, classes in self.dimensions.items()
            for one in classes
        ]

    def pairs(self) -> list[Case]:
        """Every pair of classes from two dimensions, in at least one input."""
        return [self.build(**row) for row in self.rows()]

    def rows(self) -> Iterator[dict[str, Any]]:
        """An orthogonal array, the rows nearest to plain first.

        With p prime, the columns j, i, i + j, i + 2j... (mod p) take every pair of values
        exactly once. A value beyond a dimension's last class stands for its plain one.
        """
        sizes = [len(classes) for classes in self.dimensions.values()]
        p = next(filter(_is_prime, itertools.count(max(*sizes, len(sizes)))))
        rows = set()
        for i, j in itertools.product(range(p), repeat=2):
            columns = (j, *((i + k * j) % p for k in range(len(sizes) - 1)))
            rows.add(tuple(n if n < size else 0 for n, size in zip(columns, sizes, strict=True)))
        for row in sorted(rows, key=lambda row: (sum(map(bool, row)), row)):
            chosen = zip(self.dimensions.items(), row, strict=True)
            yield {name: classes[index] for (name, classes), index in chosen}


def _is_prime(number: int) -> bool:
    return all(number % divisor for divisor in range(2, number))


def by_initial(title: str, cases: Iterable[tuple[str, Case]]) -> Sweep:
    """Inputs made from a catalog, split by name, so that a new setting changes a small part."""
    sweep: Sweep = {}
    for name, case in cases:
        sweep.setdefault(f"{title}: {name[0].lower()}", []).append(case)
    return sweep
