"""Cut a finding down to the least that still shows it."""

from collections.abc import Callable, Iterator

from pytest_walshadow.conform.fuzz.inputs import Input
from pytest_walshadow.guc.reader import MAIN_FILE
from pytest_walshadow.guc.text import decode, encode

_MOST_ATTEMPTS = 400


def shrink(found: Input, still_fails: Callable[[Input], bool]) -> Input:
    candidates = _smaller(found)
    for _ in range(_MOST_ATTEMPTS):
        candidate = next(candidates, None)
        if candidate is None:
            break
        if still_fails(candidate):
            found, candidates = candidate, _smaller(candidate)
    return found


def _smaller(found: Input) -> Iterator[Input]:
    """Inputs with one file, line or run of characters less, the larger cuts first."""
    for name in found.siblings:
        yield found._replace(files={n: text for n, text in found.files.items() if n != name})
    for name, text in found.files.items():
        lines = text.split("\n")
        for index in range(len(lines) - 1):
            rest = "\n".join(lines[:index] + lines[index + 1 :])
            yield found._replace(files={**found.files, name: rest})
    if found.siblings or "include" in found.conf.lower():  # a cut path could lead anywhere
        return
    for size in (8, 3, 1):
        for start in reversed(range(0, len(found.conf.rstrip("\n")), size)):
            rest = found.conf[:start] + found.conf[start + size :]
            yield found._replace(files={MAIN_FILE: decode(encode(rest))})
