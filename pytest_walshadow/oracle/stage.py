"""A scratch cluster whose configuration is whichever tree was last put there."""

import contextlib
from collections.abc import Mapping

from pytest_walshadow.oracle.tree import AUTO, MAIN, STAGE
from pytest_walshadow.runtime.factory import ClusterFactory


class Stage:
    def __init__(self, postgres: ClusterFactory, role: str) -> None:
        self._exit_stack = contextlib.ExitStack()
        self.cluster = self._exit_stack.enter_context(postgres.cluster(role))
        self.runtime = postgres.runtime
        self.files: Mapping[str, bytes] = {}
        """What was put last. Only the main file may be changed behind its back."""
        self.main_file = self.cluster.folder / MAIN
        endpoint, data_dir = self.cluster.endpoint, self.cluster.data_dir
        self.own_options = {
            "config_file": str(self.main_file),
            "data_directory": str(data_dir),
            "hba_file": str(data_dir / "pg_hba.conf"),
            "ident_file": str(data_dir / "pg_ident.conf"),
            "listen_addresses": "",
            "port": str(endpoint.port),
            "unix_socket_directories": f'"{endpoint.socket_dir}"',
            **endpoint.server_options,
        }

    def put(self, files: Mapping[str, bytes]) -> None:
        old, self.files = self.files, {**self.files, **files}  # true even if the write fails
        if old.keys() - files.keys() - {AUTO}:
            self.runtime.remove(self.cluster.folder / STAGE)
        self.runtime.write(self.cluster.folder, {AUTO: b"", **files} if AUTO in old else files)
        self.files = files

    def close(self) -> None:
        self._exit_stack.close()
