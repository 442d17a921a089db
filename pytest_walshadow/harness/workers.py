"""What passes between xdist's controller and its workers, which may be on another machine."""

from __future__ import annotations

import os
import platform
import tempfile
from pathlib import Path
from typing import Any

import pytest

from pytest_walshadow.harness import options

_MAX_FILE_BYTES = 16 * 1024**2  # a larger one is refused by whatever reads it


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    chosen = node.config.stash[options.KEY]
    paths = (chosen.config, chosen.baseline)
    node.workerinput[options.WORKER_INPUT] = {
        "options": chosen._asdict(),
        "files": {path: _read_with_fragments(path) for path in paths if path},
        "controller": [platform.node(), os.getpid()],
    }


def _received(config: pytest.Config) -> dict[str, Any]:
    return dict(getattr(config, "workerinput", {}).get(options.WORKER_INPUT, {}))


def is_child_of_controller(config: pytest.Config) -> bool:
    return _received(config).get("controller") == [platform.node(), os.getppid()]


def local_path(config: pytest.Config, path: str | None) -> str | None:
    """`path` itself, or on a worker that does not see the controller's file there, a copy."""
    sent = _received(config).get("files", {}).get(path)
    if path is None or not sent or sent == _read_with_fragments(path):
        return path
    directory = tempfile.TemporaryDirectory(prefix="walshadow-files-")
    config.add_cleanup(directory.cleanup)
    for name, content in sent.items():
        copy = Path(directory.name, name)
        copy.parent.mkdir(exist_ok=True)
        copy.write_bytes(content)
    return str(Path(directory.name, Path(path).name))


def _read_with_fragments(path: str) -> dict[str, bytes]:
    """Nothing if any part is unfit: the worker then meets the fault itself, and explains it."""
    base = Path(path)
    try:
        files = [base] * base.exists() + sorted(base.with_suffix(".d").glob("*.toml"))
        if all(file.is_file() and file.stat().st_size <= _MAX_FILE_BYTES for file in files):
            return {str(file.relative_to(base.parent)): file.read_bytes() for file in files}
    except (OSError, ValueError):
        pass
    return {}
