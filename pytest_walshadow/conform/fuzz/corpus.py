"""The inputs that a fuzzing run keeps for later ones: its findings, and what was new to it."""

import json
from collections.abc import Hashable, Iterable
from pathlib import Path

from pytest_walshadow.atomic import save_file
from pytest_walshadow.conform.findings import Case, digest
from pytest_walshadow.errors import SetupError

FORMAT = 1


class Corpus:
    """One file for each input, so that runs at the same time lose none."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._seen: set[Hashable] = set()

    def load(self) -> list[Case]:
        """The findings come first."""
        return [self._read(path) for path in sorted(self._directory.glob("*.json"))]

    def is_novel(self, features: Iterable[Hashable]) -> bool:
        """Whether no earlier input had one of them."""
        count = len(self._seen)
        self._seen.update(features)
        return len(self._seen) > count

    def save(self, case: Case, *, is_finding: bool = False) -> None:
        name = digest(case, 9).replace("/", "_").replace("+", "-")
        path = self._directory / f"{'found' if is_finding else 'kept'}-{name}.json"
        self._directory.mkdir(parents=True, exist_ok=True)
        save_file(path, json.dumps({"format": FORMAT, "input": case}).encode() + b"\n")

    def _read(self, path: Path) -> Case:
        try:
            document = json.loads(path.read_bytes())
            if document["format"] == FORMAT:
                return dict(document["input"])
        except (ValueError, KeyError, TypeError):
            pass
        raise SetupError(f"{path} is no input of a corpus of format {FORMAT}; remove it")
