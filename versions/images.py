"""Build the walshadow-postgres images from Debian's and conda-forge's packages.

    python -m pytest_walshadow.versions.images

They stand in for the official images where those cannot be pulled. Needs apt and Debian's
archive keyring, but not root. The layers are put together here and handed to the engine whole,
which is far quicker than a Dockerfile and needs no image to start from.
"""

import argparse
import contextlib
import hashlib
import io
import json
import re
import shutil
import sys
import tarfile
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timezone
from pathlib import Path, PurePosixPath

from pytest_walshadow.errors import SetupError, WalshadowError
from pytest_walshadow.majors import parse_majors
from pytest_walshadow.runtime import fetch
from pytest_walshadow.runtime.container.engine import Engine, explained
from pytest_walshadow.runtime.container.images import EXTENSIONS_LABEL, built_image
from pytest_walshadow.runtime.fetch import run, say
from pytest_walshadow.runtime.installs import EXTENSIONS

# Raise the number when the images' content changes: an image with another one is built again.
_RECIPE_LABEL, _RECIPE = "pytest-walshadow.recipe", "2"
POSTGRES_ID = 999
HOME = PurePosixPath("/var/lib/postgresql")

_BASE_PACKAGES = (
    *("base-files", "bash", "busybox", "coreutils", "dash", "findutils", "gosu", "grep", "gzip"),
    *("libc-bin", "locales", "perl-base", "sed", "tar", "tzdata"),
)
_ACCOUNT_FILES = {
    "etc/passwd": (
        "root:x:0:0:root:/root:/bin/bash\n"
        f"postgres:x:{POSTGRES_ID}:{POSTGRES_ID}::{HOME}:/bin/bash\n"
    ),
    "etc/group": f"root:x:0:\npostgres:x:{POSTGRES_ID}:\n",
}
_POSTGRES_DIRECTORIES = {
    "var/lib/postgresql": 0o1777,
    "var/lib/postgresql/data": 0o1777,
    "run/postgresql": 0o3777,
}
# Debian's server also depends on Perl, systemd and the like, for its packaging alone.
_DEBIAN_SERVER_PARTS = ("usr/lib/*-linux-*", "usr/lib/postgresql", "usr/share/postgresql")
_CONDA_UNNEEDED = ("conda-meta", "include", "man", "share/doc", "share/man", "share/terminfo")
_SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_FIRST_WITH_VERSIONED_PGDATA = 18
_GO_ARCHITECTURES = {"ppc64el": "ppc64le"}


def build(engine: Engine, majors: Sequence[int]) -> None:
    say(f"building {', '.join(map(built_image, majors))}")
    with tempfile.TemporaryDirectory(prefix="walshadow-images-") as name:
        work = Path(name)
        for part in ("base", *map(str, majors)):
            (work / part).mkdir()
        with ThreadPoolExecutor() as pool:
            base = pool.submit(base_layer, work / "base")
            servers = pool.map(lambda major: server_layer(major, work / str(major)), majors)
            layers = dict(zip(majors, servers, strict=True))
        write_archive(work / "images.tar", base.result(), layers)
        say("loading the images into the engine")
        with open(work / "images.tar", "rb") as archive, explained("cannot load the images"):
            engine.docker.images.load(archive)


def prefix(major: int) -> PurePosixPath:
    return PurePosixPath(f"/usr/lib/postgresql/{major}")


def base_layer(work: Path) -> Path:
    tree = work / "tree"
    with fetch.open_apt(tree, "base-files") as apt:
        apt.unpack(_BASE_PACKAGES, tree)
    _compile_locale(tree)
    run(tree / "usr/sbin/ldconfig", "-r", tree)  # it is linked statically
    for name in (*fetch.DEBIAN_UNNEEDED, "usr/share/i18n"):
        shutil.rmtree(tree / name, ignore_errors=True)
    for name, text in _ACCOUNT_FILES.items():
        (tree / name).write_text(text)
    # tzdata links to this, and leaves making it to a script that is not run.
    (tree / "etc/localtime").symlink_to("/usr/share/zoneinfo/Etc/UTC")
    for name in (*_POSTGRES_DIRECTORIES, "docker-entrypoint-initdb.d", "usr/local/bin"):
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
    """The server, with those of the extensions for which there is a build."""
    tree = work / "tree"

    def from_conda(spec: str) -> Sequence[str]:
        place = tree / prefix(major).relative_to("/")
        place.parent.mkdir(parents=True)
        try:
            fetch.unpack_conda([spec, *EXTENSIONS], place, prefix=prefix(major))
        except fetch.NoSuchPackage:
            fetch.unpack_conda([spec], place, prefix=prefix(major))
        for name in _CONDA_UNNEEDED:
            shutil.rmtree(place / name, ignore_errors=True)
        return ["*"]

    def from_debian(packages: Sequence[str]) -> Sequence[str]:
        shutil.rmtree(tree)
        with fetch.open_apt(tree, packages[0]) as apt:
            extensions = filter(apt.has, (f"postgresql-{major}-{name}" for name in EXTENSIONS))
            apt.unpack([*packages, *extensions], tree)
        return _DEBIAN_SERVER_PARTS

    parts = fetch.from_either(major, from_conda, from_debian)
    for sample in tree.rglob("postgresql.conf.sample"):
        text = re.sub(r"(?m)^#listen_addresses = \S+", "listen_addresses = '*'", sample.read_text())
        sample.write_text(text)
    return _pack(tree, parts)


def _compile_locale(tree: Path) -> None:
    """Run the tree's localedef on the tree's C library, whose format the result must have."""
    loader = fetch.find_loader(tree)
    localedef = (tree / "usr/bin/localedef", "-i", "en_US", "-f", "UTF-8")
    sources = f"I18NPATH={tree / 'usr/share/i18n'}"
    locale = tree / "usr/lib/locale/en_US.utf8"
    run("env", sources, loader, "--library-path", loader.parent, *localedef, locale)


def _pack(tree: Path, patterns: Sequence[str]) -> Path:
    layer = tree.with_name("layer.tar")
    with tarfile.open(layer, "w") as archive:
        for part in sorted(path for pattern in patterns for path in tree.glob(pattern)):
            archive.add(part, str(part.relative_to(tree)), filter=_set_owner_and_mode)
    return layer


def _set_owner_and_mode(member: tarfile.TarInfo) -> tarfile.TarInfo:
    """Neither the builder's account nor its umask may show in the image."""
    member.uid = member.gid = POSTGRES_ID if member.name in _POSTGRES_DIRECTORIES else 0
    member.uname = member.gname = ""
    usual = 0o755 if member.mode & 0o100 else 0o644
    member.mode = {**_POSTGRES_DIRECTORIES, "tmp": 0o1777, "var/tmp": 0o1777}.get(
        member.name, usual
    )
    return member


def write_archive(path: Path, base: Path, servers: Mapping[int, Path]) -> None:
    """Write the images as `docker save` would."""
    with tarfile.open(path, "w") as archive:
        base_digest = _add_layer(archive, base)
        manifest = []
        for major, layer in servers.items():
            digests = [base_digest, _add_layer(archive, layer)]
            _add_json(archive, f"{major}.json", _image_config(major, digests, layer))
            manifest.append(
                {"Config": f"{major}.json", "RepoTags": [built_image(major)], "Layers": digests}
            )
        _add_json(archive, "manifest.json", manifest)


def _image_config(major: int, digests: Sequence[str], layer: Path) -> dict[str, object]:
    is_versioned = major >= _FIRST_WITH_VERSIONED_PGDATA
    data_dir = HOME / (f"{major}/docker" if is_versioned else "data")
    controls = {path.name for path in layer.with_name("tree").rglob("*.control")}
    extensions = [name for name, control in EXTENSIONS.items() if control in controls]
    architecture = run("dpkg", "--print-architecture").strip()
    return {
        "os": "linux",
        "architecture": _GO_ARCHITECTURES.get(architecture, architecture),
        "created": datetime.now(timezone.utc).isoformat(),
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest}" for digest in digests]},
        "config": {
            "Env": [
                f"PATH={_SYSTEM_PATH}:{prefix(major)}/bin",
                "LANG=en_US.utf8",
                f"PG_MAJOR={major}",
                f"PGDATA={data_dir}",
            ],
            "Labels": {_RECIPE_LABEL: _RECIPE, EXTENSIONS_LABEL: " ".join(extensions)},
            "Volumes": {str(HOME if is_versioned else data_dir): {}},
            "ExposedPorts": {"5432/tcp": {}},
            "Entrypoint": ["docker-entrypoint.sh"],
            "Cmd": ["postgres"],
            "StopSignal": "SIGINT",
        },
    }


def _add_layer(archive: tarfile.TarFile, layer: Path) -> str:
    """Returns its digest, which is also its name in the archive."""
    digest = hashlib.sha256(layer.read_bytes()).hexdigest()
    archive.add(layer, digest)
    return digest


def _add_json(archive: tarfile.TarFile, name: str, content: object) -> None:
    data = json.dumps(content).encode()
    member = tarfile.TarInfo(name)
    member.size = len(data)
    archive.addfile(member, io.BytesIO(data))


def _is_current(engine: Engine, major: int) -> bool:
    image = engine.find(built_image(major))
    return image is not None and image.labels.get(_RECIPE_LABEL) == _RECIPE


def _ensure(majors: Sequence[int], *, rebuild: bool) -> None:
    if sys.platform != "linux":  # conda-forge's packages would be this system's, not Linux's
        raise SetupError("the images can only be built on Linux; use the official ones")
    with contextlib.closing(Engine()) as engine:
        missing = [major for major in majors if rebuild or not _is_current(engine, major)]
        try:
            if missing:
                build(engine, missing)
        except OSError as error:
            raise SetupError(f"{error}; the build needs 3 GB in TMPDIR, and apt") from None
    for major in majors:
        print(built_image(major), "was built" if major in missing else "exists")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("majors", nargs="*", help="such as 18, 16-19 or REL_17 (default: all)")
    parser.add_argument(
        "--rebuild", action="store_true", help="also replace images that are current"
    )
    args = parser.parse_args()
    try:
        _ensure(parse_majors(",".join(args.majors) or "all"), rebuild=args.rebuild)
    except WalshadowError as error:
        say(str(error))
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
