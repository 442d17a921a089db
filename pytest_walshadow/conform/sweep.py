"""A role's listed inputs, each with the classes that it was built from."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from pytest_walshadow.conform.findings import Case, digest
from pytest_walshadow.strategies.classes import InputClass

T = TypeVar("T")


@dataclass
class Input:
    case: Case
    classes: tuple[InputClass, ...] = ()
    """Empty for the plainest input, and for one that was drawn, recorded or stored."""
    setting: str = ""
    """The one setting that it is about, if any: the answer shows whether the subject claims it."""
    plainer: Callable[[], Iterable["Input"]] = field(default=tuple, repr=False)
    """For a combination of classes, the same with one class fewer."""
    shrink: Callable[[Case, Callable[[Case], bool]], Case] | None = field(default=None, repr=False)
    """For a drawn one, Hypothesis's way to a smaller case that still fails."""

    def __post_init__(self) -> None:
        self.key = digest(self.case)


Sweep = dict[str, list[Input]]
"""The inputs by part. A baseline can tell which parts a later release has changed."""


def built(items: Iterable[tuple[InputClass | None, T]], build: Callable[[T], Case]) -> list[Input]:
    return [Input(build(item), (each,) if each else ()) for each, item in items]


def of_class(each: InputClass | None, cases: Iterable[Case]) -> list[Input]:
    return [Input(case, (each,) if each else ()) for case in cases]


class Product(NamedTuple):
    dimensions: Mapping[str, Sequence[tuple[InputClass | None, Any]]]
    """The choices in each dimension, the plain one first."""
    build: Callable[..., Case]
    """Makes a case from one choice in each dimension, given by keyword."""

    def singles(self) -> list[Input]:
        """Each choice, with all else plain."""
        plain = dict.fromkeys(self.dimensions, 0)
        return [
            self._input(plain | {name: index})
            for name, choices in self.dimensions.items()
            for index in range(len(choices))
        ]

    def pairs(self) -> list[Input]:
        """Every pair of choices from two dimensions, in at least one input."""
        return [self._input(row) for row in self.rows()]

    def rows(self) -> Iterator[dict[str, int]]:
        """An orthogonal array, the rows nearest to plain first.

        With p prime, the columns j, i, i + j, i + 2j... (mod p) take every pair of values
        exactly once. A value beyond a dimension's last choice stands for its plain one.
        """
        sizes = [len(choices) for choices in self.dimensions.values()]
        p = next(filter(_is_prime, itertools.count(max(*sizes, len(sizes)))))
        rows = set()
        for i, j in itertools.product(range(p), repeat=2):
            columns = (j, *((i + k * j) % p for k in range(len(sizes) - 1)))
            rows.add(tuple(n if n < size else 0 for n, size in zip(columns, sizes, strict=True)))
        for row in sorted(rows, key=lambda row: (sum(map(bool, row)), row)):
            yield dict(zip(self.dimensions, row, strict=True))

    def _input(self, row: dict[str, int]) -> Input:
        chosen = {name: self.dimensions[name][index] for name, index in row.items()}
        case = self.build(**{name: value for name, (_, value) in chosen.items()})
        classes = dict.fromkeys(each for each, _ in chosen.values() if each)
        return Input(case, tuple(classes), plainer=functools.partial(self._plainer, row))

    def _plainer(self, row: dict[str, int]) -> Iterator[Input]:
        return (self._input(row | {name: 0}) for name in row if row[name])


def _is_prime(number: int) -> bool:
    return all(number % divisor for divisor in range(2, number))


def by_initial(title: str, inputs: Iterable[Input]) -> Sweep:
    """Inputs made from a catalog, split by name, so that a new setting changes a small part."""
    sweep: Sweep = {}
    for each in inputs:
        sweep.setdefault(f"{title}: {each.setting[0]}", []).append(each)
    return sweep
