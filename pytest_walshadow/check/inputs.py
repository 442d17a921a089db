"""TEMPORARY ALIAS"""

from collections.abc import Iterable

from pytest_walshadow.check.configuration import Configuration as Input
from pytest_walshadow.check.discovery import find_configurations
from pytest_walshadow.check.primary import read_primary

__all__ = ["Input", "find_conf", "find_inputs"]
Input.claim = lambda self, problem: problem._replace(file=problem.file or self.path)  # type: ignore


def find_inputs(paths: Iterable[str], kind: str | None = None) -> list[Input]:
    return find_configurations(paths, kind=kind)


def find_conf(path: str) -> Input:
    return read_primary(path).conf or Input(path, "conf")
