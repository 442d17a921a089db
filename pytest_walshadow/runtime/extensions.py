"""A run's private copy of a server's programs, and the project's own extensions built into it.

PostgreSQL finds its libraries and its share directory from the real path of its executable. So a
few copied programs, among links to everything else, are a whole installation that needs no setting.
"""

import os
import re
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from pytest_walshadow.errors import SetupError, UnavailableError
from pytest_walshadow.runtime import cache, fetch
from pytest_walshadow.runtime.installs import Install
from pytest_walshadow.runtime.supervisor import Supervisor

_BUILD_TIMEOUT = 1800.0
_SHOWN_LINES = 30
_MAX_CONDA_PREFIX = 255
# These look for other files, or for `postgres`, beside themselves.
_COPIED_PROGRAMS = (
    *("postgres", "initdb", "pg_config", "pg_ctl"),
    *("pg_createsubscriber", "pg_rewind", "pg_upgrade"),
)
# Where pgxs.mk installs, below the directories that pg_config names.
_DESTINATIONS = {
    "--bindir": (),
    "--pkglibdir": ("bitcode", "pgxs"),
    "--sharedir": ("extension", "contrib", "tsearch_data"),
    "--includedir-server": ("extension", "contrib"),
    "--docdir": ("extension", "contrib"),
}


def private_install(install: Install, supervisor: Supervisor, sources: Sequence[Path]) -> Install:
    """A copy that lasts as long as the supervisor, with the extension in each source directory."""
    if not (install.bindir / "pg_config").exists():
        raise UnavailableError(
            f"{install.bindir} has no pg_config; install PostgreSQL {install.major}'s "
            "development package"
        )
    top = Path(tempfile.mkdtemp(prefix="programs-", dir=supervisor.call("root", "disk")))
    tree = top / "install"
    try:
        bindir = _mirror(install, tree)
        for source in sources:
            with tempfile.TemporaryDirectory(dir=top) as scratch:
                staged = _build(source, bindir, Path(scratch), supervisor, install.version)
                _move_files(staged / tree.relative_to("/"), tree, source)
        cache.share_read_only(top)
    except OSError as error:
        raise SetupError(f"cannot make a private copy of {install.bindir}: {error}") from None
    origin = " with ".join([install.origin, *(source.name for source in sources)])
    return install._replace(bindir=bindir, origin=origin, private_dir=top)


def _directories(bindir: Path) -> list[Path]:
    return [*map(Path, fetch.run(bindir / "pg_config", *_DESTINATIONS).splitlines())]


def _mirror(install: Install, tree: Path) -> Path:
    """Make `tree` stand for the server's prefix, and return its bin directory."""
    shared = _directories(install.bindir)
    prefix = Path(os.path.commonpath(shared[:3]))
    tree.symlink_to(prefix)
    for directory, names in zip(shared, _DESTINATIONS.values(), strict=True):
        below = [Path(one) for name in names for one, _, _ in os.walk(directory / name)]
        for path in (directory, *below):
            if path.is_relative_to(prefix):
                _make_writable(tree, path.relative_to(prefix))
    bindir, pkglibdir = (tree / path.relative_to(prefix) for path in shared[:2])
    test_programs = fetch.test_programs(pkglibdir)
    for program in (*(bindir / name for name in _COPIED_PROGRAMS), *test_programs):
        if program.exists():
            original = program.readlink()
            program.unlink()
            shutil.copy(original, program)
            if (prefix / "conda-meta").is_dir():
                _replace_prefix(program, os.fsencode(prefix), os.fsencode(tree))
    if install.source == "Debian":  # in the cache of 0.2.0, these want a newer C library
        fetch.use_own_libraries(prefix.parent, test_programs, prefix.parent)
    (bindir / fetch.PRIVATE_MARK).touch()
    try:
        is_moved = all(path.is_relative_to(tree) for path in _directories(bindir)[:3])
    except PermissionError:
        raise UnavailableError(
            f"no program can run in {tree}; point TMPDIR where they can"
        ) from None
    if not is_moved:
        raise UnavailableError(
            f"the server in {install.bindir} cannot be moved, so it can have no private copy; "
            f"point WALSHADOW_PG{install.major}_BINDIR at an ordinary build"
        )
    return bindir


def _replace_prefix(program: Path, old: bytes, new: bytes) -> None:
    """conda's builds cannot find their own place, but leave room for any prefix in each string.

    The compiler has fixed the length of conda's placeholder in make_relative_path.
    """

    def replace(string: re.Match[bytes]) -> bytes:
        return string[0].rstrip(b"\0").replace(old, new).ljust(len(string[0]), b"\0")

    before = program.read_bytes()
    after = re.sub(re.escape(old) + rb"[^\0]*\0+", replace, before)
    if len(new) <= _MAX_CONDA_PREFIX and len(after) == len(before):
        program.write_bytes(after)
        if sys.platform == "darwin":
            fetch.run("codesign", "--force", "--sign", "-", program)


def _make_writable(tree: Path, directory: Path) -> None:
    """Turn each link on the way into a directory of links, so that no write passes through."""
    for path in (tree / part for part in (*reversed(directory.parents), directory)):
        if path.is_symlink():
            original = path.readlink()
            path.unlink()
            path.mkdir()
            for name in os.listdir(original):
                (path / name).symlink_to(original / name)
        elif not path.exists():
            path.mkdir()


def _is_source(path: Path) -> bool:
    """A project's root also holds virtual environments and caches, which can be huge."""
    if not path.is_dir():
        return path.is_file()
    return not (
        path.name in (".git", "node_modules")
        or path.name.startswith("walshadow-run-")
        or any(os.path.exists(path / mark) for mark in ("pyvenv.cfg", "CACHEDIR.TAG", "conda-meta"))
        or path.parent.resolve().is_relative_to(path.resolve())  # a link that leads in a circle
    )


def _not_source(directory: str, names: list[str]) -> list[str]:
    return [name for name in names if not _is_source(Path(directory, name))]


def _build(source: Path, bindir: Path, scratch: Path, supervisor: Supervisor, version: str) -> Path:
    """Build in a copy, since majors and workers cannot share object files. Returns the DESTDIR."""
    copy, staged = scratch / "source", scratch / "staged"
    shutil.copytree(source, copy, ignore=_not_source)
    for directory, _, _ in os.walk(copy):
        os.chmod(directory, 0o700)  # the original may be read-only
    env = {**os.environ, "PATH": os.pathsep.join([str(bindir), *os.get_exec_path()])}
    variables = [f"PG_CONFIG={bindir}/pg_config", "USE_PGXS=1", "with_llvm=no", f"DESTDIR={staged}"]
    for target in ("clean", "all", "install"):
        with tempfile.TemporaryFile("w+", errors="replace") as log, open(os.devnull) as null:
            stdio = [null.fileno(), log.fileno(), log.fileno()]
            try:
                command = ["make", "--silent", target, *variables]
                make = supervisor.start(command, stdio=stdio, cwd=copy, env=env)
            except FileNotFoundError:
                raise SetupError(f"building {source} needs make; install it") from None
            if (status := make.wait(_BUILD_TIMEOUT)) != 0:
                log.seek(0)
                outcome = f"took over {_BUILD_TIMEOUT:g} s" if status is None else "failed"
                raise SetupError(
                    f"the extension in {source} does not build for PostgreSQL {version}: in a copy "
                    f"of that directory, `make {target}` {outcome}\n"
                    + "".join(log.readlines()[-_SHOWN_LINES:]).rstrip()
                )
    return staged


def _move_files(staged: Path, tree: Path, source: Path) -> None:
    files = [path for path in staged.rglob("*") if not path.is_dir()]
    if not files:
        raise SetupError(
            f"`make install` in {source} installs nothing below DESTDIR; "
            "its Makefile must include PGXS, and name MODULES, MODULE_big or EXTENSION"
        )
    for path in files:
        _make_writable(tree, path.parent.relative_to(staged))
        path.replace(tree / path.relative_to(staged))
