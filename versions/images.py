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
import sys
import tarfile
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timezone
from pathlib import Path

from pytest_walshadow.errors import SetupError, WalshadowError
from pytest_walshadow.majors import parse_majors
from pytest_walshadow.runtime.container.engine import Engine, explained
from pytest_walshadow.runtime.container.images import built_image
from pytest_walshadow.versions.image_layers import HOME, base_layer, prefix, server_layer
from pytest_walshadow.versions.provision import run, say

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


def write_archive(path: Path, base: Path, servers: Mapping[int, Path]) -> None:
    """Write the images as `docker save` would."""
    with tarfile.open(path, "w") as archive:
        base_digest = _add_layer(archive, base)
        manifest = []
        for major, layer in servers.items():
            digests = [base_digest, _add_layer(archive, layer)]
            _add_json(archive, f"{major}.json", _image_config(major, digests))
            manifest.append(
                {"Config": f"{major}.json", "RepoTags": [built_image(major)], "Layers": digests}
            )
        _add_json(archive, "manifest.json", manifest)


def _image_config(major: int, digests: Sequence[str]) -> dict[str, object]:
    is_versioned = major >= _FIRST_WITH_VERSIONED_PGDATA
    data_dir = HOME / (f"{major}/docker" if is_versioned else "data")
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


def _ensure(majors: Sequence[int], *, rebuild: bool) -> None:
    with contextlib.closing(Engine()) as engine:
        missing = [major for major in majors if rebuild or not engine.find(built_image(major))]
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
    parser.add_argument("--rebuild", action="store_true", help="also replace images that exist")
    args = parser.parse_args()
    try:
        _ensure(parse_majors(",".join(args.majors) or "all"), rebuild=args.rebuild)
    except WalshadowError as error:
        say(str(error))
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
