"""What an image's name says, and which files a Dockerfile gives to such an image."""

import os
import re
from contextlib import suppress

from pytest_walshadow.check.configuration import Reading
from pytest_walshadow.check.search import upwards
from pytest_walshadow.majors import MAJORS, Version, release

_SERVER = (
    r"postgres(ql)?|postgis|pgvector(-rs)?|pgvecto-rs|timescaledb(-ha)?|paradedb|pgautoupgrade"
    r"|pgrouting|citus"
)
# Images that start the server with initdb's conf and nothing more.
_OFFICIAL = r"((docker\.io/)?(library/)?postgres|postgis/postgis|pgvector/pgvector)([:@].*)?"
_LATEST = r"(docker\.io/)?(library/)?postgres(:(latest|alpine[0-9.]*|trixie|bookworm))?"
_NUMBER = r"(9(?=\.)|[1-9][0-9])(?:\.([0-9]{1,2}))?(?![0-9])"
# Where an image looks for its conf, its fragments or the scripts that it runs at first.
_FOR_THE_SERVER = r"initdb\.d|conf|postgresql"


def _parts(image: str) -> tuple[str, str]:
    name, _, tag = image.partition("@")[0].rpartition("/")[2].lower().partition(":")
    return name, tag


def is_server(image: str) -> bool:
    return bool(re.fullmatch(_SERVER, _parts(image)[0]))


def is_official(image: str) -> bool:
    return bool(re.fullmatch(_OFFICIAL, image))


def image_version(image: str, *, is_postgres: bool = False) -> Version | None:
    """What a name says: `postgres:17.4-alpine`, `spilo-16:3.3`, `timescaledb:2.17.2-pg16`."""
    if re.fullmatch(_LATEST, image):
        return Version(max(major for major in MAJORS if not release(major).prerelease_image))
    name, tag = _parts(image)
    marked = rf"(?<![a-z])(?:pg|postgres(?:ql)?|spilo(?:-cdp)?)[-_]?{_NUMBER}"
    match = re.search(marked, f"{tag} {name}")
    if not match and (is_postgres or re.search("postg(res|is)|pg(autoupgrade|routing)", name)):
        match = re.match(rf"(?:ubi[0-9]+-|v)?{_NUMBER}", tag)
    if not match or (int(match[1]) > MAJORS[-1] + 2 and not is_postgres):  # perhaps a year
        return None
    return Version(int(match[1]), int(match[2]) if match[2] else None)


def note_deployed(local: str, target: str, version: Version | None, reading: Reading) -> None:
    if re.search(_FOR_THE_SERVER, target):
        reading.deployed.setdefault(os.path.realpath(local), set()).add(version)


def base_image(dockerfile: str, arguments: dict[str, str]) -> str:
    """The image of the last stage that is built on PostgreSQL's, with each ARG filled in."""
    values = dict(re.findall(r"""(?im)^ARG\s+(\w+)=["']?([^\s"']+)""", dockerfile)) | arguments
    stages = re.findall(r"(?im)^FROM\s+(?:--\S+\s+)*(\S+)", dockerfile)
    images = (re.sub(r"\$\{?(\w+)\}?", lambda m: values.get(m[1], m[0]), each) for each in stages)
    return next((each for each in reversed(list(images)) if is_server(each)), "")


def note_copies(path: str, dockerfile: str, reading: Reading) -> None:
    """Note what COPY takes from the build's context, which is the file's directory or one above."""
    if not (image := base_image(dockerfile, {})):
        return
    from glob import glob  # noqa: PLC0415 (slow)

    for line in re.findall(r"(?im)^(?:COPY|ADD)\s+(?!--from)(.*)", dockerfile)[:100]:
        with suppress(ValueError):
            *sources, target = (
                word for word in re.findall(r'[^\s\[\]",]+', line) if word[0] != "-"
            )
            for source in (each for each in sources[:20] if "*" not in os.path.dirname(each)):
                contexts = upwards(os.path.dirname(path), 3)
                matches = (glob(os.path.join(each, source.lstrip("/"))) for each in contexts)
                for local in next(filter(None, matches), ()):
                    note_deployed(local, f"{source} {target}", image_version(image), reading)
