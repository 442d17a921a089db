"""The file trees of the walshadow-postgres images: a Debian base, and one major on top of it."""

import re
import shutil
import tarfile
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from pytest_walshadow.majors import release
from pytest_walshadow.runtime.conda import unpack
from pytest_walshadow.versions.provision import UNNEEDED, download, run

POSTGRES_ID = 999
HOME = PurePosixPath("/var/lib/postgresql")

_BASE_PACKAGES = (
    *("base-files", "bash", "busybox", "coreutils", "dash", "findutils", "gosu", "grep", "gzip"),
    *("libc-bin", "locales", "sed", "tar", "tzdata"),
)
_ACCOUNT_FILES = {
    "etc/passwd": (
        "root:x:0:0:root:/root:/bin/bash\n"
        f"postgres:x:{POSTGRES_ID}:{POSTGRES_ID}::{HOME}:/bin/bash\n"
    ),
    "etc/group": f"root:x:0:\npostgres:x:{POSTGRES_ID}:\n",
}
_POSTGRES_FOLDERS = {
    "var/lib/postgresql": 0o1777,
    "var/lib/postgresql/data": 0o1777,
    "run/postgresql": 0o3777,
}
# Debian's server also depends on Perl, systemd and the like, for its packaging alone.
_DEBIAN_SERVER_PARTS = ("usr/lib/*-linux-*", "usr/lib/postgresql", "usr/share/postgresql")
_CONDA_UNNEEDED = ("conda-meta", "include", "man", "share/doc", "share/man")


def prefix(major: int) -> PurePosixPath:
    return PurePosixPath(f"/usr/lib/postgresql/{major}")


def base_layer(work: Path) -> Path:
    tree = _unpack_debian(_BASE_PACKAGES, work)
    _compile_locale(tree)
    run(tree / "usr/sbin/ldconfig", "-r", tree)  # it is linked statically
    for name in (*UNNEEDED, "usr/share/i18n"):
        shutil.rmtree(tree / name, ignore_errors=True)
    for name, text in _ACCOUNT_FILES.items():
        (tree / name).write_text(text)
    # tzdata links to this, and leaves making it to a script that is not run.
    (tree / "etc/localtime").symlink_to("/usr/share/zoneinfo/Etc/UTC")
    for name in (*_POSTGRES_FOLDERS, "docker-entrypoint-initdb.d", "usr/local/bin"):
        (tree / name).mkdir(parents=True, exist_ok=True)
    if not (tree / "var/run").is_symlink():
        shutil.rmtree(tree / "var/run", ignore_errors=True)
        (tree / "var/run").symlink_to("../run")
    entry_point = shutil.copy(
        Path(__file__).with_name("docker-entrypoint.sh"), tree / "usr/local/bin"
    )
    Path(entry_point).chmod(0o755)
    return _pack(tree, ["*"])


def server_layer(major: int, work: Path) -> Path:
    if release(major).conda:
        tree, parts = _unpack_conda(major, work), ["*"]
    else:
        tree, parts = _unpack_debian(release(major).debian, work), [*_DEBIAN_SERVER_PARTS]
    for sample in tree.rglob("postgresql.conf.sample"):
        text = re.sub(r"(?m)^#listen_addresses = \S+", "listen_addresses = '*'", sample.read_text())
        sample.write_text(text)
    return _pack(tree, parts)


def _unpack_debian(packages: Sequence[str], work: Path) -> Path:
    tree = work / "tree"
    for archive in download(packages, work / "apt"):
        run("dpkg-deb", "--extract", archive, tree)
    return tree


def _unpack_conda(major: int, work: Path) -> Path:
    unpack(major, work / "server", prefix=prefix(major))
    for name in _CONDA_UNNEEDED:
        shutil.rmtree(work / "server" / name, ignore_errors=True)
    place = work / "tree" / prefix(major).relative_to("/")
    place.parent.mkdir(parents=True)
    (work / "server").rename(place)
    return work / "tree"


def _compile_locale(tree: Path) -> None:
    """Run the tree's localedef on the tree's C library, whose format the result must have."""
    libraries = next(tree.glob("usr/lib/*/libc.so.6")).parent
    loader = (next(libraries.glob("ld*.so.*")), "--library-path", libraries)
    localedef = (tree / "usr/bin/localedef", "-i", "en_US", "-f", "UTF-8")
    sources = f"I18NPATH={tree / 'usr/share/i18n'}"
    run("env", sources, *loader, *localedef, tree / "usr/lib/locale/en_US.utf8")


def _pack(tree: Path, patterns: Sequence[str]) -> Path:
    layer = tree.with_name("layer.tar")
    with tarfile.open(layer, "w") as archive:
        for part in sorted(path for pattern in patterns for path in tree.glob(pattern)):
            archive.add(part, str(part.relative_to(tree)), filter=_set_owner_and_mode)
    return layer


def _set_owner_and_mode(member: tarfile.TarInfo) -> tarfile.TarInfo:
    """Neither the builder's account nor its umask may show in the image."""
    member.uid = member.gid = POSTGRES_ID if member.name in _POSTGRES_FOLDERS else 0
    member.uname = member.gname = ""
    usual = 0o755 if member.mode & 0o100 else 0o644
    member.mode = {**_POSTGRES_FOLDERS, "tmp": 0o1777, "var/tmp": 0o1777}.get(member.name, usual)
    return member
