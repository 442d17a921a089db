"""Finding a major's programs on this machine, or fetching them into the cache."""

import contextlib
import json
import os
import re
import shutil
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pytest_walshadow.errors import SetupError, UnavailableError
from pytest_walshadow.majors import label, release
from pytest_walshadow.runtime import cache, fetch
from pytest_walshadow.runtime.account import finish, server_account
from pytest_walshadow.runtime.base import confirm_major

EXTENSIONS = {"pgvector": "vector.control"}
"""What can be added to a server: the name of each one's packages, and its control file."""

_PACKAGED_BINDIRS = (
    "/usr/lib/postgresql/{major}/bin",  # Debian and Ubuntu
    "/usr/pgsql-{major}/bin",  # Red Hat
    "/usr/libexec/postgresql{major}",  # Alpine
    "/opt/homebrew/opt/postgresql@{major}/bin",
    "/usr/local/opt/postgresql@{major}/bin",
    "/home/linuxbrew/.linuxbrew/opt/postgresql@{major}/bin",
    "/Applications/Postgres.app/Contents/Versions/{major}/bin",
)
_NEEDED_PROGRAMS = ("postgres", "initdb", "pg_controldata", "pg_basebackup", "pg_resetwal")
_MAKEFILES = ("GNUmakefile", "makefile", "Makefile")
_MANIFEST = "walshadow-install.json"
# Directories that no server reads. They hold two thirds of the files, and are not checked.
_NOT_CHECKED = {"conda-meta", "doc", "gconv", "i18n", "include", "man", "systemd", "terminfo"}
_VERSION_TIMEOUT = 30.0
_RETRY_AFTER = 24 * 3600.0


class Install(NamedTuple):
    major: int
    version: str
    bindir: Path
    origin: str
    fingerprint: tuple[str, int, int]
    """Changes whenever the programs do. A copy has its original's, and so its templates."""
    source: str = ""
    """If it is in the cache, where it was fetched from."""
    private_dir: Path | None = None
    """If this is a run's own copy, the scratch directory that holds it."""

    @property
    def if_damaged(self) -> str:
        """What to add to the message when one of its programs fails."""
        if not self.source:
            return ""
        return (
            f"if the cached server in {cache_entry(self.major)} is damaged, {_remedy(self.major)}"
        )


def parse_extensions(text: str, start: Path = Path()) -> tuple[str, ...]:
    """Read names of EXTENSIONS, and directories, which become absolute paths from `start`.

    Commas and white space separate them, except within the name of a directory that exists.
    """

    def find(word: str) -> Path:
        return Path(os.path.realpath(start / os.path.expanduser(word)))

    def read(piece: str, separators: Sequence[str]) -> Iterator[str]:
        if piece.lower() in EXTENSIONS:
            yield piece.lower()
        elif os.path.isdir(directory := find(piece)):
            if not any(os.path.isfile(directory / name) for name in _MAKEFILES):
                raise SetupError(f"{directory} has no Makefile; name a PGXS extension's directory")
            yield str(directory)
        elif separators:
            for part in filter(None, map(str.strip, re.split(separators[0], piece))):
                yield from read(part, separators[1:])
        else:
            raise SetupError(
                f"cannot fetch the extension {piece!r}; choose from {', '.join(EXTENSIONS)}, or "
                f"name a PGXS extension's directory ({directory} is none). The contrib modules "
                "come with every server"
            )

    return tuple(dict.fromkeys(read(text, ("\n", ",", r"\s")))) if text else ()


def find_install(major: int, *, download: bool, extensions: Sequence[str] = ()) -> Install:
    """The directory that the user named, else an installed server, else the cache or a download."""
    variable = f"WALSHADOW_PG{major}_BINDIR"
    if chosen := os.environ.get(variable):
        try:
            found = _inspect(major, Path(chosen).expanduser().absolute(), variable)
            if missing := missing_extensions(found, extensions):
                raise SetupError(f"the server in {found.bindir} lacks {missing[0]}")
        except SetupError as error:
            raise SetupError(
                f"{variable}: {error}; point it at PostgreSQL {major}'s bin directory, or unset it"
            ) from None
        return found

    system = installed(major)
    if system and not missing_extensions(system, extensions) and not _is_extended(major):
        return system
    install = cached(major)
    if install is None or missing_extensions(install, extensions):
        command = " --with ".join([f"walshadow-conf install --pg {major}", *extensions])
        what = " with ".join([f"PostgreSQL {major}", *extensions])
        if not download:
            raise UnavailableError(
                f"{what} is not installed, and downloads are off; "
                f"run `{command}`, or set {variable}"
            )
        try:
            install = install or _fetch_server(major)
            for name in missing_extensions(install, extensions):
                _add_extension(install, name)
        except UnavailableError as error:
            raise UnavailableError(
                f"{what} is not available: {error}. To try again, run `{command}`; "
                f"to use a server of your own, set {variable}"
            ) from None
    return install


def installed(major: int) -> Install | None:
    bindirs = [Path(pattern.format(major=major)) for pattern in _PACKAGED_BINDIRS]
    bindirs += [Path(os.path.realpath(Path(one, "postgres"))).parent for one in os.get_exec_path()]
    for bindir in dict.fromkeys(bindirs):
        with contextlib.suppress(SetupError):  # another major, or only its client programs
            return _inspect(major, bindir, "installed")
    return None


def missing_extensions(install: Install, names: Sequence[str]) -> list[str]:
    if not names:
        return []
    try:
        share = Path(fetch.run(install.bindir / "pg_config", "--sharedir").strip())
    except (OSError, UnavailableError):  # some systems package pg_config with the headers
        share = Path(f"/usr/share/postgresql/{install.major}")
    return [name for name in names if not (share / "extension" / EXTENSIONS[name]).exists()]


def _inspect(major: int, bindir: Path, origin: str, source: str = "") -> Install:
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
    version, file = confirm_major(answer, major, source=str(postgres)), postgres.stat()
    fingerprint = str(bindir), file.st_size, file.st_mtime_ns
    return Install(major, version, bindir, origin, fingerprint, source)


# The cache


def cache_entry(major: int, kind: str = "server") -> Path:
    return cache.cache_dir() / f"{kind}-{label(major)}"


def cached(major: int) -> Install | None:
    """Raises SetupError if the entry, or an extension that was added to it, is damaged."""
    entry = cache_entry(major)
    if not cache.has(entry) and not os.path.lexists(entry):
        return None
    cache.tidy(entry)
    try:
        manifest = _verified_manifest(entry)
        for extension in _extension_entries(major):
            _verify_links(entry, list(_verified_manifest(extension)["files"]))
        source = manifest["source"]
        return _inspect(major, entry / manifest["bindir"], f"cached from {source}", source)
    except (SetupError, OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise SetupError(
            f"the cached server in {entry} is damaged: {error}; {_remedy(major)}"
        ) from None


def add_to_cache(entry: Path, build: Callable[[Path], dict[str, str]]) -> None:
    """`build` creates the tree at the path given, and returns the fields of its manifest."""

    def build_with_manifest(tree: Path) -> None:
        manifest = {"format": 1, **build(tree), "files": _inventory(tree)}
        (tree / _MANIFEST).write_text(json.dumps(manifest))

    try:
        cache.publish(entry, build_with_manifest)
    except OSError as error:
        raise UnavailableError(
            f"cannot write to {entry}: {error}; make room, or {cache.REMEDY}"
        ) from None


def remove_cached(major: int) -> bool:
    """Remove the server, its extensions and its templates. Returns whether there were any."""
    forget_failures(major)
    paths = [
        path for path in cache.cache_dir().glob(f"*-{label(major)}*") if path.suffix != ".lock"
    ]
    for path in paths:
        if path.is_symlink() or not path.is_dir():
            path.unlink()
        else:
            cache.discard(path.with_suffix(""))  # also what a killed run left half built
    return bool(paths)


def forget_failures(major: int) -> None:
    for path in cache.cache_dir().glob(f"*-{label(major)}.failed"):
        path.unlink(missing_ok=True)


def _remedy(major: int) -> str:
    return f"run `walshadow-conf install --remove --pg {major}`"


def _fetch_server(major: int) -> Install:
    entry = cache_entry(major)

    def build(tree: Path) -> dict[str, str]:
        def from_conda(spec: str) -> tuple[str, Path]:
            return "conda-forge", fetch.conda_server(spec, tree, prefix=entry)

        def from_debian(packages: Sequence[str]) -> tuple[str, Path]:
            shutil.rmtree(tree, ignore_errors=True)  # what a failed download left
            return "Debian", fetch.debian_server(major, tree, extra=packages, prefix=entry)

        # A major that conda-forge is known to have can only have failed by accident.
        with _once_a_day(entry, fetch.NoSuchPackage if release(major).conda else UnavailableError):
            source, bindir = fetch.from_either(major, from_conda, from_debian)
        fetch.refuse_installs(tree)
        return {"source": source, "bindir": str(bindir.relative_to(tree))}

    add_to_cache(entry, build)
    install = cached(major)
    assert install
    return install._replace(origin=f"fetched from {install.source}")


def _add_extension(install: Install, name: str) -> None:
    """An extension is an entry of its own, to whose files the cached server gets links."""
    server, entry = cache_entry(install.major), cache_entry(install.major, name)

    def build(tree: Path) -> dict[str, str]:
        with _once_a_day(entry, fetch.NoSuchPackage):
            if install.source == "Debian":
                with fetch.open_apt(tree, f"postgresql-{install.major}") as apt:
                    apt.unpack([f"postgresql-{install.major}-{name}"], tree, dependencies=False)
            else:
                specs = [f"postgresql {install.major}.*", name]
                fetch.unpack_conda(specs, tree, prefix=server, only=name)
        return {}

    add_to_cache(entry, build)
    files = [path for path in entry.rglob("*") if path.is_file() and path != entry / _MANIFEST]
    try:
        # The control file comes last, since it is what makes the extension count as present.
        for path in sorted(files, key=lambda path: path.name == EXTENSIONS[name]):
            link = server / path.relative_to(entry)
            cache.make_parents(link)
            with contextlib.suppress(FileExistsError):
                link.symlink_to(os.path.relpath(path, link.parent))
    except OSError as error:
        raise UnavailableError(f"cannot write to {server}: {error}; {cache.REMEDY}") from None


def _extension_entries(major: int) -> list[Path]:
    return [entry for name in EXTENSIONS if cache.has(entry := cache_entry(major, name))]


def _is_extended(major: int) -> bool:
    """Whether the user added an extension to the cached server, which then outranks others."""
    with contextlib.suppress(SetupError):  # an installed server needs no cache
        return bool(_extension_entries(major)) and cache.has(cache_entry(major))
    return False


@contextlib.contextmanager
def _once_a_day(entry: Path, failure: type[UnavailableError]) -> Iterator[None]:
    """Remember a failure of this type, so that not every run spends time on repeating it."""
    note = entry.with_suffix(".failed")
    with contextlib.suppress(OSError):
        if 0 <= time.time() - note.stat().st_mtime < _RETRY_AFTER:
            raise UnavailableError(note.read_text(encoding="utf-8", errors="replace"))
    try:
        yield
    except failure as error:
        note.write_text(str(error), encoding="utf-8", errors="replace")
        note.chmod(0o644)
        raise


def _inventory(tree: Path) -> dict[str, list[int]]:
    """The size, modification time and checksum of each file that a server may need."""
    files = {}
    for directory, subdirectories, names in os.walk(tree):
        subdirectories[:] = set(subdirectories) - _NOT_CHECKED
        for path in (Path(directory, name) for name in names):
            if path.is_file() and path.resolve().is_relative_to(tree.resolve()):
                status = path.stat()
                checksum = zlib.crc32(path.read_bytes())
                files[str(path.relative_to(tree))] = [status.st_size, status.st_mtime_ns, checksum]
    return files


def _verify_links(server: Path, names: Sequence[str]) -> None:
    """An extension whose control file is linked must have all of its other files linked too."""
    missing = [name for name in names if not (server / name).exists()]
    if missing and not any(name.endswith(".control") for name in missing):
        raise ValueError(f"{server / missing[0]} is missing")


def _verified_manifest(entry: Path) -> dict[str, Any]:
    manifest: dict[str, Any] = json.loads((entry / _MANIFEST).read_bytes())
    for name, (size, mtime, checksum) in manifest.get("files", {}).items():  # 0.1.0 listed none
        status = os.stat(f"{entry}/{name}")
        # A CI cache may be restored with other times, so a new time alone proves nothing.
        is_touched = status.st_mtime_ns != mtime
        if status.st_size != size or (
            is_touched and zlib.crc32((entry / name).read_bytes()) != checksum
        ):
            raise ValueError(f"{entry / name} has changed")
    return manifest
