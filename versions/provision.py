"""Put a major that conda-forge lacks into the server cache, from Debian's packages.

    python -m pytest_walshadow.versions.provision 19

Needs apt and Debian's archive keyring, but not root. The host's packages are left alone: the
server is unpacked together with its own C library, and its programs are patched to use that.
"""

import argparse
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from pytest_walshadow.errors import SetupError, WalshadowError
from pytest_walshadow.majors import MAJORS, release
from pytest_walshadow.runtime.installs import Install, add_to_cache, cache_entry, cached

KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
SUITES = ("sid", "experimental")
STEP_TIMEOUT = 900.0
UNNEEDED = ("usr/share/doc", "usr/share/man", "usr/share/locale", "usr/share/perl")

# Validity dates are not checked because a mirror may be a dated snapshot. Signatures are.
APT_CONF = """
Dir::Etc::SourceList "{state}/sources.list";
Dir::Etc::SourceParts "{state}/none";
Dir::Etc::Preferences "{state}/none/preferences";
Dir::Etc::PreferencesParts "{state}/none";
Dir::State "{state}";
Dir::State::status "{state}/status";
Dir::Cache "{state}";
Dir::Log "{state}";
Acquire::Check-Valid-Until "false";
Acquire::Languages "none";
APT::Install-Recommends "false";
APT::Update::Error-Mode "any";
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
"""


def provision(major: int) -> Install:
    packages = release(major).debian
    if not packages:
        raise SetupError(
            f"PostgreSQL {major} is on conda-forge; run `walshadow-conf install --pg {major}`"
        )
    bindir = f"usr/lib/postgresql/{major}/bin"

    def build(tree: Path) -> None:
        say(f"fetching PostgreSQL {major} and its libraries from Debian")
        archives = download([*packages, "patchelf"], tree.with_name("apt"))
        say(f"unpacking {len(archives)} packages into {cache_entry(major)}")
        for archive in archives:
            run("dpkg-deb", "--extract", archive, tree)
        use_own_libraries(tree, bindir, final=cache_entry(major))
        for name in UNNEEDED:
            shutil.rmtree(tree / name, ignore_errors=True)

    return cached(major) or add_to_cache(major, build, source="Debian", bindir=bindir)


def download(packages: Sequence[str], state: Path) -> list[Path]:
    """Fetch packages and all that they depend on, with an apt state of our own."""
    if not (shutil.which("apt-get") and KEYRING.exists()):
        raise SetupError(
            "this needs apt and the package debian-archive-keyring; elsewhere, install the "
            "server yourself and set WALSHADOW_PGnn_BINDIR, or use --walshadow-backend=container"
        )
    for folder in ("none", "lists/partial", "archives/partial"):
        (state / folder).mkdir(parents=True)
    (state / "status").touch()
    mirror = debian_mirror()
    (state / "sources.list").write_text(
        "".join(f"deb [signed-by={KEYRING}] {mirror} {suite} main\n" for suite in SUITES)
    )
    (state / "apt.conf").write_text(APT_CONF.format(state=state))
    apt = ("apt-get", "--config-file", state / "apt.conf", "--quiet", "--yes")
    run(*apt, "update")
    run(*apt, "install", "--download-only", *packages)
    return sorted((state / "archives").glob("*.deb"))


def debian_mirror() -> str:
    if chosen := os.environ.get("WALSHADOW_DEBIAN_MIRROR"):
        return chosen
    sources = run("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)")
    for address in sources.split():
        if address.rstrip("/").endswith("/debian"):
            return address
    raise SetupError("apt knows no Debian mirror here; name one in WALSHADOW_DEBIAN_MIRROR")


def use_own_libraries(tree: Path, bindir: str, *, final: Path) -> None:
    """Point each program at the loader and libraries of the tree, as it will lie at `final`."""
    libraries = next(tree.glob("usr/lib/*/libc.so.6")).parent
    loader = next(libraries.glob("ld*.so.*"))
    patchelf = (loader, "--library-path", libraries, tree / "usr/bin/patchelf")
    for program in (tree / bindir).iterdir():
        run(*patchelf, "--set-interpreter", final / loader.relative_to(tree), program)
        # Unlike a RUNPATH, an RPATH also serves the modules that the server loads.
        run(*patchelf, "--force-rpath", "--set-rpath", final / libraries.relative_to(tree), program)


def run(*command: str | Path) -> str:
    name = os.path.basename(command[0])
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=STEP_TIMEOUT,
        )
    except subprocess.TimeoutExpired:
        raise SetupError(f"waited {STEP_TIMEOUT:g} s for {name}; check the network") from None
    if done.returncode:
        raise SetupError(f"{name} failed:\n{done.stderr.strip()}")
    return done.stdout


def say(message: str) -> None:
    print(f"walshadow: {message}", file=sys.stderr, flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("major", type=int, choices=MAJORS)
    try:
        install = provision(parser.parse_args().major)
    except WalshadowError as error:
        say(str(error))
        return 2
    print(f"PostgreSQL {install.version} is in {install.bindir}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
