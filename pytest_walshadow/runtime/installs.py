"""Finding a major's programs on this machine, or getting them."""

import json
import os
import shlex
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from pytest_walshadow.errors import SetupError, UnavailableError
from pytest_walshadow.majors import label, release
from pytest_walshadow.runtime import cache
from pytest_walshadow.runtime.account import finish, server_account
from pytest_walshadow.runtime.base import confirm_major

_PACKAGED_BINDIRS = (
    "/usr/lib/postgresql/{major}/bin",  # Debian and Ubuntu
    "/usr/pgsql-{major}/bin",  # Red Hat
    "/usr/libexec/postgresql{major}",  # Alpine
    "/opt/homebrew/opt/postgresql@{major}/bin",
    "/usr/local/opt/postgresql@{major}/bin",
    "/home/linuxbrew/.linuxbrew/opt/postgresql@{major}/bin",
)
_NEEDED_PROGRAMS = ("postgres", "initdb", "pg_controldata", "pg_basebackup", "pg_resetwal")
_MANIFEST = "walshadow-install.json"
_VERSION_TIMEOUT = 30.0


class Install(NamedTuple):
    major: int
    version: str
    bindir: Path
    origin: str


def find_install(major: int, *, download: bool) -> Install:
    """An explicit folder, else an installed server, else a cached one, else a download."""
    variable = f"WALSHADOW_PG{major}_BINDIR"
    if chosen := os.environ.get(variable):
        try:
            return _inspect(major, Path(chosen).expanduser().absolute(), variable)
        except SetupError as error:
            raise SetupError(
                f"{variable}: {error}; point it at PostgreSQL {major}'s bin folder, or unset it"
            ) from None
    found = installed(major) or cached(major)
    if found:
        return found
    if not release(major).conda:
        raise UnavailableError(
            f"PostgreSQL {major} is not installed, and not on conda-forge yet; "
            f"get it from Debian with `{provision_command(major)}`, or set {variable}"
        )
    if not download:
        raise UnavailableError(
            f"PostgreSQL {major} is not installed, and downloads are off; "
            f"run `walshadow-conf install --pg {major}`, or set {variable}"
        )

    from pytest_walshadow.runtime.conda import fetch

    return fetch(major)


def provision_command(major: int) -> str:
    return f"{shlex.quote(sys.executable)} -m pytest_walshadow.versions.provision {major}"


def installed(major: int) -> Install | None:
    for bindir in _candidates(major):
        try:
            return _inspect(major, bindir, "installed")
        except SetupError:
            continue  # another major, or only its client programs
    return None


def _candidates(major: int) -> Iterator[Path]:
    for pattern in _PACKAGED_BINDIRS:
        yield Path(pattern.format(major=major))
    on_path = (os.path.realpath(os.path.join(folder, "postgres")) for folder in os.get_exec_path())
    for program in dict.fromkeys(on_path):
        yield Path(program).parent


def cache_entry(major: int) -> Path:
    return cache.cache_dir() / f"server-{label(major)}"


def cached(major: int) -> Install | None:
    entry = cache_entry(major)
    if not cache.has(entry):
        return None
    cache.tidy(entry)
    try:
        manifest = json.loads((entry / _MANIFEST).read_bytes())
        return _inspect(major, entry / manifest["bindir"], f"cached from {manifest['source']}")
    except (SetupError, OSError, ValueError, KeyError) as error:
        raise SetupError(
            f"the cached server in {entry} is damaged: {error}; "
            f"run `walshadow-conf install --remove --pg {major}`"
        ) from None


def add_to_cache(major: int, build: Callable[[Path], None], *, source: str, bindir: str) -> Install:
    """Cache the tree that `build` creates; its programs must work from `cache_entry(major)`."""

    def build_with_manifest(tree: Path) -> None:
        build(tree)
        (tree / _MANIFEST).write_text(json.dumps({"source": source, "bindir": bindir}))

    entry = cache_entry(major)
    try:
        cache.publish(entry, build_with_manifest)
    except OSError as error:
        raise UnavailableError(
            f"cannot write PostgreSQL {major} to {entry}: {error}; make room, or {cache.REMEDY}"
        ) from None
    return _inspect(major, entry / bindir, f"fetched from {source}")


def _inspect(major: int, bindir: Path, origin: str) -> Install:
    missing = [name for name in _NEEDED_PROGRAMS if not os.path.isfile(bindir / name)]
    if missing:
        raise SetupError(f"{bindir} has no program named {missing[0]}")
    account, postgres = server_account(), bindir / "postgres"
    if not account.can_reach(bindir):
        raise SetupError(f"servers run as {account.name}, and that account cannot reach {bindir}")
    try:
        child = account.popen([str(postgres), "--version"], cwd=Path("/"))
    except OSError as error:
        raise SetupError(f"{postgres} does not run: {error.strerror}") from None
    answer = finish(child, what=f"{postgres} --version", timeout=_VERSION_TIMEOUT)
    return Install(major, confirm_major(answer, major, source=str(postgres)), bindir, origin)
