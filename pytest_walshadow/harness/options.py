"""The plugin's options. Each is a flag and an ini key, and the flag wins."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from pytest_walshadow.durations import parse_seconds
from pytest_walshadow.errors import SetupError
from pytest_walshadow.majors import MAJORS, parse_majors

WORKER_INPUT = "walshadow"

_BACKENDS = ("auto", "local", "container")
_VALUES = {
    "pg": ("MAJORS", "18, 16,18, 16-19, REL_17 or all (default: every one that is available)"),
    "backend": ("NAME", "auto (the default), local or container"),
    "config": ("FILE", "a ch-config.toml whose [shadow] table every shadow starts from"),
    "timeout": ("SECONDS", "the time limit of each wait and query (default: 60)"),
    "subject": ("COMMAND", "the implementation that the conformance suite judges"),
    "baseline": ("FILE", "the subject's known findings"),
    "with": ("NAMES", "extensions that the servers must have: pgvector, or a PGXS directory"),
}
_SWITCHES = {
    "conformance": "also run the shipped conformance suite",
    "keep": "leave a failed test's servers running, and print how to connect",
    "no_download": "never fetch a server or pull an image",
    "no_junit_properties": "leave each test's server out of JUnit XML, for strict schemas",
}


class Options(NamedTuple):
    """Plain data, so that it can be sent to xdist workers that have no copy of the ini file."""

    majors: tuple[int, ...] | None
    backend: Any
    config: str | None
    timeout: float | None
    subject: str | None
    baseline: str | None
    conformance: bool
    keep: bool
    no_download: bool
    no_junit_properties: bool
    extensions: tuple[str, ...]


KEY = pytest.StashKey[Options]()


def declare(parser: pytest.Parser) -> None:
    group = parser.getgroup("walshadow", "real PostgreSQL sources and shadows")
    for name, (metavar, summary) in _VALUES.items():
        group.addoption(_flag(name), metavar=metavar, help=summary)
        parser.addini(f"walshadow_{name}", summary)
    for name, summary in _SWITCHES.items():
        group.addoption(_flag(name), action="store_true", default=None, help=summary)
        parser.addini(f"walshadow_{name}", summary, type="bool")


def read(config: pytest.Config) -> Options:
    if sent := getattr(config, "workerinput", {}).get(WORKER_INPUT):
        return Options(**sent["options"])

    def value(name: str, parse: Callable[[str], Any] = str) -> Any:
        try:
            given = config.getoption(f"walshadow_{name}")
            given = config.getini(f"walshadow_{name}") if given is None else given
            return parse(str(given)) if given else None
        except (SetupError, TypeError, ValueError) as error:
            raise pytest.UsageError(f"{_flag(name)} (ini key walshadow_{name}): {error}") from None

    def start(name: str) -> Path:
        """A flag's path starts from the working directory; an ini key's, from the ini file."""
        if config.getoption(f"walshadow_{name}") is None and config.inipath:
            return config.inipath.parent
        return config.invocation_params.dir

    def path(name: str) -> Any:
        return value(name, lambda text: str(start(name) / os.path.expanduser(text)))

    return Options(
        majors=value("pg", parse_majors),
        backend=value("backend", _backend) or "auto",
        config=path("config"),
        timeout=value("timeout", parse_seconds),
        subject=value("subject"),
        baseline=path("baseline"),
        conformance=bool(value("conformance") or config.getoption("walshadow_subject")),
        keep=bool(value("keep")),
        no_download=bool(value("no_download")),
        no_junit_properties=bool(value("no_junit_properties")),
        extensions=value("with", lambda text: _extensions(text, start("with"))) or (),
    )


def major_of(item: pytest.Item) -> int | None:
    """The major that this run of a test is for; None if it needs no server."""
    major = getattr(getattr(item, "callspec", None), "params", {}).get("shadow_version")
    return major if major in MAJORS else None


def _flag(name: str) -> str:
    return f"--walshadow-{name.replace('_', '-')}"


def _backend(name: str) -> str:
    if name not in _BACKENDS:
        raise SetupError(f"choose from {', '.join(_BACKENDS)}, not {name!r}")
    return name


def _extensions(text: str, start: Path) -> tuple[str, ...]:
    from pytest_walshadow.runtime.installs import parse_extensions

    return parse_extensions(text, start)
