"""The plugin's options. Each is a flag and an ini key, and the flag wins."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, NamedTuple

import pytest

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
    backend = _value(config, "backend") or "auto"
    if backend not in _BACKENDS:
        raise _bad("backend", f"choose from {', '.join(_BACKENDS)}, not {backend!r}")
    return Options(
        majors=_majors(_value(config, "pg")),
        backend=backend,
        config=_path(config, "config"),
        timeout=_seconds(_value(config, "timeout")),
        subject=_value(config, "subject") or None,
        baseline=_path(config, "baseline"),
        conformance=_value(config, "conformance") or bool(config.getoption("walshadow_subject")),
        keep=_value(config, "keep"),
        no_download=_value(config, "no_download"),
        no_junit_properties=_value(config, "no_junit_properties"),
        extensions=_extensions(config),
    )


def major_of(item: pytest.Item) -> int | None:
    """The major that this run of a test is for; None if it needs no server."""
    major = getattr(getattr(item, "callspec", None), "params", {}).get("shadow_version")
    return major if major in MAJORS else None


def _flag(name: str) -> str:
    return f"--walshadow-{name.replace('_', '-')}"


def _bad(name: str, reason: object) -> pytest.UsageError:
    return pytest.UsageError(f"{_flag(name)} (ini key walshadow_{name}): {reason}")


def _value(config: pytest.Config, name: str) -> Any:
    given = config.getoption(f"walshadow_{name}")
    try:
        return config.getini(f"walshadow_{name}") if given is None else given
    except (TypeError, ValueError) as error:
        raise _bad(name, error) from None


def _path(config: pytest.Config, name: str) -> str | None:
    path = _value(config, name)
    return str(_start(config, name) / os.path.expanduser(path)) if path else None


def _start(config: pytest.Config, name: str) -> Path:
    """A flag's path starts from the working directory; an ini key's, from the ini file."""
    if config.getoption(f"walshadow_{name}") is None and config.inipath:
        return config.inipath.parent
    return config.invocation_params.dir


def _majors(text: object) -> tuple[int, ...] | None:
    try:
        return parse_majors(str(text)) if text else None
    except SetupError as error:
        raise _bad("pg", error) from None


def _extensions(config: pytest.Config) -> tuple[str, ...]:
    if not (text := _value(config, "with")):
        return ()
    from pytest_walshadow.runtime.installs import parse_extensions

    try:
        return parse_extensions(text, _start(config, "with"))
    except SetupError as error:
        raise _bad("with", error) from None


def _seconds(text: object) -> float | None:
    if not text:
        return None
    from pytest_walshadow.durations import parse_seconds

    try:
        return parse_seconds(str(text))
    except SetupError as error:
        raise _bad("timeout", error) from None
