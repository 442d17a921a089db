"""This package's own implementation, as one subject among others."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from pytest_walshadow import guc, settings
from pytest_walshadow.settings.memory import memory_limit
from pytest_walshadow.subjects.protocol import Refused, Unsupported

_memory_limit = cache(memory_limit)  # reading it takes a fifth of a request


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except (guc.ConfError, settings.SettingsError) as error:
        raise Refused(str(error)) from None


class Builtin:
    name = "pytest-walshadow"

    def write(self, settings: Mapping[str, str], *, version: int) -> str:
        with _refusing():
            return guc.render(settings)

    def read(self, path: Path, *, version: int) -> Mapping[str, str]:
        with _refusing():
            result = guc.evaluate_file(path, version=version)
        if not result.ok:
            raise Refused(result.errors[0].message)
        key = guc.catalog(version).key
        return {key(entry.name): entry.value for entry in result.entries}

    def check(self, name: str, value: str, *, version: int) -> str | None:
        verdict = guc.check_value(name, value, version=version)
        if not verdict.ok:
            raise Refused(verdict.problems[0].message)
        if verdict.undecided:
            raise Unsupported(verdict.undecided)
        return verdict.setting

    def edit(
        self, path: Path, *, set: Mapping[str, str], unset: Sequence[str], version: int
    ) -> None:
        with _refusing():
            guc.edit(path, set=set, unset=unset, version=version)

    def materialize(
        self, shadow: Mapping[str, Any], layout: Mapping[str, Any], *, version: int
    ) -> str:
        with _refusing():
            loaded = settings.load_settings(shadow, version=version, memory_limit=_memory_limit())
            return settings.materialize(loaded, settings.Layout.from_json(layout))
