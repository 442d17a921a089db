"""Augeas's Postgresql lens as a subject. It needs libaugeas and its lenses."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import augeas

from pytest_walshadow.subjects import Refused, Unsupported

_LENS = "Postgresql.lns"


class Augeas:
    def __init__(self) -> None:
        self._tree = augeas.Augeas(flags=augeas.Augeas.NO_MODL_AUTOLOAD)
        self.name = f"Augeas {self._tree.get('/augeas/version')}"

    def read(self, path: Path, *, version: int) -> Mapping[str, str]:
        with self._opened(path) as nodes:
            return {self._tree.label(node): self._tree.get(node) or "" for node in nodes}

    def edit(
        self, path: Path, *, set: Mapping[str, str], unset: Sequence[str], version: int
    ) -> None:
        if any("\0" in text for pair in set.items() for text in pair):
            raise Refused("a C string cannot hold a NUL")
        with self._opened(path):
            for name, value in set.items():
                self._tree.set(f"$file/{self._escape(name)}[last()]", value)
            for name in unset:
                self._tree.remove(f"$file/{self._escape(name)}")
            self._tree.save()

    def _escape(self, name: str) -> str:
        return "".join(char if char.isalnum() else f"\\{char}" for char in name)

    @contextlib.contextmanager
    def _opened(self, path: Path) -> Iterator[list[str]]:
        """Load the file as `$file`, and give the paths of its settings."""
        tree = self._tree
        try:
            for stale in ("/augeas/load/*", "/augeas/files/*", "/files/*"):
                tree.remove(stale)
            tree.add_transform(_LENS, str(path))
            tree.load()
            if errors := tree.match("/augeas/files//error/message"):
                raise Refused(tree.get(errors[0]))
            tree.defvar("file", f"/files{path}")
            nodes = tree.match("$file/*[label() != '#comment']")
            if any(tree.label(node).lower().startswith("include") for node in nodes):
                raise Unsupported("a lens describes one file, so it follows no include")
            yield nodes
        except (ValueError, OSError, RuntimeError) as error:
            raise Refused(f"{type(error).__name__}: {error}") from None
