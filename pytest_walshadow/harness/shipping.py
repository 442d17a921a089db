"""Sending the files that options name to xdist workers, which may be on another machine."""

from __future__ import annotations

import tempfile
from pathlib import Path

import pytest

from pytest_walshadow.harness.options import WORKER_INPUT, Options

_LARGEST_FILE = 16 * 1024**2  # a larger one is refused by whatever reads it


def pack(chosen: Options) -> dict[str, dict[str, bytes]]:
    return {path: _read_with_fragments(path) for path in (chosen.config, chosen.baseline) if path}


def local_path(config: pytest.Config, path: str | None) -> str | None:
    """`path` itself, or on a worker that does not see the controller's file there, a copy."""
    sent = getattr(config, "workerinput", {}).get(WORKER_INPUT, {}).get("files", {}).get(path)
    if path is None or not sent or sent == _read_with_fragments(path):
        return path
    folder = tempfile.TemporaryDirectory(prefix="walshadow-files-")
    config.add_cleanup(folder.cleanup)
    for name, content in sent.items():
        copy = Path(folder.name, name)
        copy.parent.mkdir(exist_ok=True)
        copy.write_bytes(content)
    return str(Path(folder.name, Path(path).name))


def _read_with_fragments(path: str) -> dict[str, bytes]:
    """Nothing if any part is unfit: the worker then meets the fault itself, and explains it."""
    base = Path(path)
    try:
        files = [base] * base.exists() + sorted(base.with_suffix(".d").glob("*.toml"))
        if all(file.is_file() and file.stat().st_size <= _LARGEST_FILE for file in files):
            return {str(file.relative_to(base.parent)): file.read_bytes() for file in files}
    except (OSError, ValueError):
        pass
    return {}
