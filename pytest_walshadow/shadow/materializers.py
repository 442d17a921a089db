"""`materializer=`: another daemon judges the [shadow] table, and writes the shadow's conf."""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any, final

from pytest_walshadow import guc
from pytest_walshadow.errors import SetupError
from pytest_walshadow.settings import Layout, SettingsError
from pytest_walshadow.settings.table import Origin
from pytest_walshadow.settings.toml_files import read_config
from pytest_walshadow.subjects import ProtocolError, Refused, Unsupported, open_subject

ConfWriter = Callable[[Mapping[str, Any], Layout], str]


class TableRefused(SettingsError, SetupError):
    """The daemon has refused its table."""


@final
class DaemonTable(Mapping[str, Any]):
    """A [shadow] table as it was given, unjudged, with dotted names for sub-tables."""

    def __init__(self, version: int, entries: Mapping[str, Any] | None = None) -> None:
        self.version = version
        self._entries = entries or {}

    @classmethod
    def load(
        cls,
        version: int,
        config: str | os.PathLike[str] | None,
        overrides: Mapping[str, object] | None,
    ) -> "DaemonTable":
        table = cls(version)
        for file in read_config(os.fsdecode(config)) if config else ():
            if errors := [problem for problem in file.problems if problem.severity == "error"]:
                raise SettingsError(errors)
            table = table.merged({entry.key: entry.value for entry in file.entries})
        return table.merged({} if overrides is None else overrides)

    def __getitem__(self, name: str) -> Any:
        return self._entries[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def merged(self, overrides: Mapping[str, object]) -> "DaemonTable":
        """An override replaces every spelling of its setting. None removes an entry."""
        if not isinstance(overrides, Mapping):
            kind = type(overrides).__name__
            raise SetupError(f"settings are a mapping of names to values, not {kind}")
        given = dict(_dotted(overrides))
        replaced = set(map(self._setting, given))
        kept = {name: value for name, value in self.items() if self._setting(name) not in replaced}
        added = {name: value for name, value in given.items() if value is not None}
        return DaemonTable(self.version, kept | added)

    def _setting(self, name: str) -> str:
        return guc.canonical_name(name, version=self.version)


def _dotted(table: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in table.items():
        if isinstance(value, Mapping) and value:
            yield from _dotted(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


@contextlib.contextmanager
def subject_as_materializer(tool: object, major: int) -> Iterator[ConfWriter]:
    """`tool` is a command, `module:object`, or an object with a `materialize` method."""
    if not isinstance(tool, str) and not hasattr(tool, "materialize"):
        raise SetupError(
            "materializer is a command, module:object, or an object with a materialize method, "
            f"not {tool!r}"
        )

    def write_conf(table: Mapping[str, Any], layout: Layout) -> str:
        try:
            return subject.materialize(table, layout, version=major)
        except Refused as why:
            message = f"the materializer {subject.name} refuses: {why}"
            raise TableRefused([Origin("[shadow]").error("refused", None, message, None)]) from None
        except (ProtocolError, Unsupported) as error:
            raise SetupError(f"the materializer {subject.name} gave no conf: {error}") from None

    with open_subject(tool) as subject:
        if "materialize" not in subject.roles:
            raise SetupError(f"the subject {subject.name} does not declare the role materialize")
        yield write_conf
