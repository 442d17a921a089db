"""pgtoolkit.conf as a subject."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path

from pgtoolkit import conf

from pytest_walshadow.subjects import Refused


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError, RuntimeError) as error:
        raise Refused(f"{type(error).__name__}: {error}") from None


def _as_text(value: conf.Value) -> str:
    """It guesses a type for what it reads; this is its own way back to text."""
    return value if isinstance(value, str) else conf.serialize_value(value).strip("'")


class Pgtoolkit:
    name = f"pgtoolkit {metadata.version('pgtoolkit')}"

    def write(self, settings: Mapping[str, str], *, version: int) -> str:
        configuration = conf.Configuration()
        with _refusing():
            for name, value in settings.items():
                configuration[name] = value
        return "".join(configuration.lines)

    def read(self, path: Path, *, version: int) -> Mapping[str, str]:
        with _refusing():
            return {name: _as_text(value) for name, value in conf.parse(path).as_dict().items()}

    def edit(
        self, path: Path, *, set: Mapping[str, str], unset: Sequence[str], version: int
    ) -> None:
        with _refusing():
            configuration = conf.parse(path)
            for name, value in set.items():
                configuration[name] = value
            with configuration.edit() as entries:
                for name in unset:
                    entries.pop(name, None)
            configuration.save()
