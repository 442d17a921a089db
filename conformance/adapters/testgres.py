"""testgres's `append_conf` and `set_auto_conf` as a subject."""

import tempfile
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path

from testgres import PostgresNode
from testgres.operations.local_ops import LocalOperations

from pytest_walshadow.subjects import Refused


class _DataDirectory(PostgresNode):  # type: ignore[misc]
    """A node that is only a data directory: a real one wants programs and a port."""

    data_dir = ""

    def __init__(self, path: Path) -> None:
        self.data_dir = str(path)
        self._os_ops = LocalOperations()


class Testgres:
    name = f"testgres {metadata.version('testgres')}"

    def write(self, settings: Mapping[str, str], *, version: int) -> str:
        with tempfile.TemporaryDirectory() as directory:
            _DataDirectory(Path(directory)).append_conf(**settings)
            return Path(directory, "postgresql.conf").read_bytes().decode()

    def edit(
        self, path: Path, *, set: Mapping[str, str], unset: Sequence[str], version: int
    ) -> None:
        try:
            _DataDirectory(path.parent).set_auto_conf(set, config=path.name, rm_options=unset)
        except (ValueError, AssertionError) as error:
            raise Refused(f"{type(error).__name__}: {error}") from None
