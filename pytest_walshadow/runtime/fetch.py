"""Unpacking conda-forge's and Debian's packages into a private directory. Nothing needs root.

`tree` is always the directory to create, and `prefix` is where its programs will be run from, if
the caller is going to move it. Scratch space is taken beside `tree`.
"""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path, PurePath
from typing import TypeVar

from pytest_walshadow.errors import UnavailableError
from pytest_walshadow.majors import release

T = TypeVar("T")

NO_SUCH_PACKAGE = 3
"""The exit status of conda.py when the channel answered, but lacks what was asked for."""

PRIVATE_MARK = ".walshadow-private"
"""A file in the bin directory of a run's own copy of a server, into which PGXS may install."""

STEP_TIMEOUT = 900.0
DEBIAN_KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
# A major enters experimental, moves to sid on its release, and then to testing and stable.
DEBIAN_SUITES = ("sid", "experimental", "testing", "stable")
DEBIAN_UNNEEDED = ("usr/share/doc", "usr/share/man", "usr/share/locale", "usr/share/perl")

# Validity dates are not checked because a mirror may be a dated snapshot. Signatures are.
_APT_CONF = """
Dir::Etc::SourceList "{state}/sources.list";
Dir::Etc::SourceParts "{state}/none";
Dir::Etc::Preferences "{state}/preferences";
Dir::Etc::PreferencesParts "{state}/none";
Dir::State "{state}";
Dir::State::status "{state}/status";
Dir::Cache "{state}";
Dir::Cache::pkgcache "pkgcache.bin";
Dir::Log "{state}";
Acquire::Check-Valid-Until "false";
Acquire::Languages "none";
Acquire::Retries "3";
APT::Install-Recommends "false";
APT::Update::Error-Mode "any";
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
"""
_REFUSE_INSTALL = f"""
ifeq ($(DESTDIR)$(wildcard $(bindir)/{PRIVATE_MARK}),)
ifneq ($(filter install% uninstall%,$(filter-out installcheck%,$(MAKECMDGOALS))),)
$(error every project shares this cached server; give the extension's directory to \\
pytest --walshadow-with=DIR, or run make through walshadow-conf run)
endif
endif
"""
_WARNING = re.compile(r" -W(?!all\b|[alp],)\S+")
_PREFER_EXPERIMENTAL = "Package: src:{source}\nPin: release a=experimental\nPin-Priority: 990\n"


class NoSuchPackage(UnavailableError):
    """The channel or mirror answered, and has no such package."""


def conda_server(spec: str, tree: Path, *, prefix: PurePath | None = None) -> Path:
    """Unpack conda-forge's server, such as `postgresql 16.1.*`. Returns its bin directory."""
    unpack_conda([spec], tree, prefix=prefix)
    _use_host_compiler(tree)
    return tree / "bin"


def debian_server(
    major: int,
    tree: Path,
    *,
    extra: Sequence[str] = (),
    suites: Sequence[str] = DEBIAN_SUITES,
    prefix: PurePath | None = None,
) -> Path:
    """Unpack Debian's server, its headers and `extra` packages. Returns its bin directory.

    It comes with its own C library, so it runs on any Linux of the same architecture.
    """
    bindir = tree / f"usr/lib/postgresql/{major}/bin"
    with open_apt(tree, f"postgresql-{major}", suites) as apt:
        apt.unpack([f"postgresql-{major}", *extra, "patchelf"], tree)
        # The headers' packages depend on a whole compiler.
        apt.unpack([f"postgresql-server-dev-{major}", "libpq-dev"], tree, dependencies=False)
    programs = [*bindir.iterdir(), *test_programs(bindir.with_name("lib"))]
    use_own_libraries(tree, programs, prefix or tree.absolute())
    _use_host_compiler(tree)
    for name in DEBIAN_UNNEEDED:
        shutil.rmtree(tree / name, ignore_errors=True)
    return bindir


def from_either(
    major: int, from_conda: Callable[[str], T], from_debian: Callable[[Sequence[str]], T]
) -> T:
    """Try conda-forge, and then Debian if the major's release.json names packages there."""
    try:
        return from_conda(release(major).conda or f"postgresql {major}.*")
    except UnavailableError as no_conda:
        if not release(major).debian:
            raise
        try:
            return from_debian(release(major).debian)
        except UnavailableError as no_debian:
            raise UnavailableError(f"{no_conda}; {no_debian}") from None


def unpack_conda(
    specs: Sequence[str], tree: Path, *, prefix: PurePath | None = None, only: str | None = None
) -> None:
    """Unpack these packages and their dependencies; or of all those, `only` the one so named."""
    channel = os.environ.get("WALSHADOW_CONDA_CHANNEL") or "conda-forge"
    if os.sep in channel and os.path.isdir(channel):
        channel = os.path.abspath(channel)
    wanted, tree = " with ".join(specs), tree.absolute()
    say(f"looking for {wanted} on conda-forge")
    job = [channel, specs, only, str(tree), str(prefix or tree)]  # conda.unpack's arguments
    with (
        tempfile.TemporaryDirectory(dir=tree.parent) as scratch,
        tempfile.TemporaryFile("w+", errors="replace") as output,
        subprocess.Popen(
            [sys.executable, "-m", f"{__package__}.conda", json.dumps([*job, scratch])],
            cwd="/",
            stdin=subprocess.PIPE,
            stdout=output,
            start_new_session=True,
        ) as child,
    ):
        try:
            child.wait(STEP_TIMEOUT)
            output.seek(0)
            reason = " ".join(output.read().split()) or f"exit status {child.returncode}"
        except subprocess.TimeoutExpired:
            reason = f"no end after {STEP_TIMEOUT:g} s"
        finally:
            child.kill()
    if child.returncode == NO_SUCH_PACKAGE:
        raise NoSuchPackage(f"conda-forge has no {wanted} for this machine")
    if child.returncode:
        reason = re.sub(r"://[^/\s]*@", "://", reason)  # a mirror's address may hold a password
        raise UnavailableError(
            f"{wanted} could not be fetched from conda-forge ({reason}); "
            "check the network and the free space, and run again"
        )


class Apt:
    """apt with a state of its own, which leaves the host's packages alone."""

    def __init__(self, state: Path) -> None:
        if not (shutil.which("apt-get") and DEBIAN_KEYRING.exists()):
            raise NoSuchPackage("Debian's packages need apt and debian-archive-keyring")
        self._state = state
        self._mirror = _debian_mirror()
        for name in ("none", "lists/partial", "archives/partial"):
            (state / name).mkdir(parents=True)
        (state / "status").touch()
        (state / "apt.conf").write_text(_APT_CONF.format(state=state))

    def use_suite(self, suite: str, source: str) -> None:
        """experimental is not complete: only `source` is taken from it, and the rest from sid."""
        is_partial = suite == "experimental"
        (self._state / "sources.list").write_text(
            "".join(
                f"deb [signed-by={DEBIAN_KEYRING}] {self._mirror} {name} main\n"
                for name in (["sid", suite] if is_partial else [suite])
            )
        )
        pin = _PREFER_EXPERIMENTAL.format(source=source) if is_partial else ""
        (self._state / "preferences").write_text(pin)
        self._run("apt-get", "update")

    def has(self, package: str) -> bool:
        return package in self._run("apt-cache", "pkgnames", package).split()

    def unpack(self, packages: Sequence[str], tree: Path, *, dependencies: bool = True) -> None:
        if missing := [name for name in packages if not self.has(name)]:
            raise NoSuchPackage(f"Debian has no {', '.join(missing)}")
        action = ("install", "--download-only") if dependencies else ("download",)
        self._run("apt-get", "--yes", *action, *packages)
        archives = sorted((self._state / "archives").glob("*.deb"))
        say(f"unpacking {len(archives)} of Debian's packages")
        for archive in archives:
            run("dpkg-deb", "--extract", archive, tree)
            archive.unlink()

    def _run(self, program: str, *args: str) -> str:
        options = ("--config-file", self._state / "apt.conf", "--quiet")
        return run(program, *options, *args, cwd=self._state / "archives")


@contextlib.contextmanager
def open_apt(tree: Path, package: str, suites: Sequence[str] = DEBIAN_SUITES) -> Iterator[Apt]:
    """apt, set to the first of the suites that has `package`."""
    with tempfile.TemporaryDirectory(dir=tree.absolute().parent) as state:
        apt = Apt(Path(state))
        for suite in suites:
            say(f"looking for {package} in Debian {suite}")
            apt.use_suite(suite, package)
            if apt.has(package):
                yield apt
                return
    raise NoSuchPackage(f"Debian has no {package} in {', '.join(suites)}")


def _debian_mirror() -> str:
    if chosen := os.environ.get("WALSHADOW_DEBIAN_MIRROR"):
        return chosen
    sources = run("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)")
    for address in sources.split():
        if address.rstrip("/").endswith("/debian"):
            return address
    raise NoSuchPackage("apt knows no Debian mirror here, and WALSHADOW_DEBIAN_MIRROR names none")


def find_loader(tree: Path) -> Path:
    """The dynamic loader of an unpacked C library. The libraries are in the same directory."""
    return next(next(tree.glob("usr/lib/*/libc.so.6")).parent.glob("ld*.so.*"))


def test_programs(pkglibdir: Path) -> list[Path]:
    """pg_regress and the isolation tester, which `make installcheck` runs."""
    return [path for path in pkglibdir.glob("pgxs/src/test/*/*") if path.is_file()]


def use_own_libraries(tree: Path, programs: Iterable[Path], prefix: PurePath) -> None:
    """Have Debian's programs run on the C library in `tree`, which may be newer than the host's."""
    loader = find_loader(tree)
    final = prefix / loader.relative_to(tree)
    # PostGIS needs the last three. Debian finds two of them by links that only its installer makes.
    rpath = ":".join(str(final.parent / name) for name in ("", "..", "blas", "lapack"))
    patchelf = (loader, "--library-path", loader.parent, tree / "usr/bin/patchelf")
    for program in programs:
        with program.open("rb") as file:
            if file.read(4) != b"\x7fELF":
                continue
        run(*patchelf, "--set-interpreter", final, program)
        # Unlike a RUNPATH, an RPATH also serves the modules that the server loads.
        run(*patchelf, "--force-rpath", "--set-rpath", rpath, program)


def _use_host_compiler(tree: Path) -> None:
    """PGXS describes the packager's machine. Let it build extensions with this one's tools."""
    tools = {"CC": "cc", "CXX": "c++", "CPP": "cc -E", "AR": "ar", "STRIP": "strip"}
    tools |= {"BISON": "bison", "FLEX": "flex", "PERL": "perl", "PROVE": "prove", "with_llvm": "no"}
    for makefile in tree.glob("**/pgxs/src/Makefile.global"):
        _substitute(makefile, rf"^({'|'.join(tools)})\s*=.*", lambda m: f"{m[1]} = {tools[m[1]]}")
        # An older compiler refuses warning options that it does not know.
        _substitute(makefile, r"^C(XX)?FLAGS =.*", lambda m: _WARNING.sub("", m[0]))
    if sys.platform == "linux":  # conda-forge builds on glibc 2.17; 2.26 dropped xlocale.h
        for header in tree.glob("include/**/pg_config.h"):
            _substitute(header, r"^#define HAVE_XLOCALE_H .*", lambda _: "")


def refuse_installs(tree: Path) -> None:
    """Have PGXS stop a `make install` into this tree, and say what to do instead."""
    for makefile in tree.glob("**/pgxs/src/Makefile.global"):
        _substitute(makefile, r"\Z", lambda _: _REFUSE_INSTALL)


def _substitute(path: Path, pattern: str, replace: Callable[[re.Match[str]], str]) -> None:
    text = re.sub(pattern, replace, path.read_text("latin-1"), flags=re.MULTILINE)
    path.write_text(text, "latin-1")


def run(*command: str | PurePath, cwd: Path | None = None) -> str:
    name = os.path.basename(command[0])
    try:
        done = subprocess.run(
            command,
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=STEP_TIMEOUT,
        )
    except subprocess.TimeoutExpired:
        raise UnavailableError(f"waited {STEP_TIMEOUT:g} s for {name}; check the network") from None
    if done.returncode:
        errors = [line for line in done.stderr.splitlines() if not line.startswith("W: ")]
        raise UnavailableError(f"{name} failed ({' '.join(errors)})")
    return done.stdout


def say(message: str) -> None:
    print(f"walshadow: {message}", file=sys.stderr, flush=True)
