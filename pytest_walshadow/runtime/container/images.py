"""The choice of an image for a major."""

import os
import shlex
import sys
from collections.abc import Sequence
from typing import NamedTuple

from docker.models.images import Image
from testcontainers.core.config import testcontainers_config

from pytest_walshadow.errors import SetupError, UnavailableError
from pytest_walshadow.majors import release
from pytest_walshadow.runtime.container.engine import Engine

EXTENSIONS_LABEL = "pytest-walshadow.extensions"

_VARIABLE = "WALSHADOW_PG{}_IMAGE"
_EXTENSION_IMAGES = {"pgvector": "pgvector/pgvector:pg{}"}  # the official image, with it added


class Choice(NamedTuple):
    major: int
    image: Image
    name: str
    origin: str


def built_image(major: int) -> str:
    return f"walshadow-postgres:{major}"


def choose_image(
    engine: Engine, major: int, *, download: bool, extensions: Sequence[str] = ()
) -> Choice:
    """The image that the user named, else the public one, else the one built here."""
    variable = _VARIABLE.format(major)
    if named := os.environ.get(variable):
        try:
            return Choice(major, engine.obtain(named, download), named, f"{variable}, {named}")
        except SetupError as error:
            raise unfit(major, error) from None

    public = [release(major).image, release(major).prerelease_image]
    tags = [_EXTENSION_IMAGES[extensions[0]].format(major)] if extensions else filter(None, public)
    names, reasons = [testcontainers_config.hub_image_name_prefix + tag for tag in tags], []
    for name in names:
        try:
            return Choice(major, engine.obtain(name, download), name, name)
        except SetupError as error:
            reasons.append(str(error))

    built, failure = built_image(major), "; ".join(reasons)
    if not (stand_in := engine.find(built)):
        command = f"{shlex.quote(sys.executable)} -m pytest_walshadow.versions.images {major}"
        raise UnavailableError(
            f"{failure}; build {built} with versions/build-images (`{command}`), or set {variable}"
        )
    present = stand_in.labels.get(EXTENSIONS_LABEL, "").split()
    if missing := [name for name in extensions if name not in present]:
        raise UnavailableError(
            f"{failure}, and {built} lacks {missing[0]}; set {variable} to an image with it"
        )
    return Choice(major, stand_in, built, f"{built}, in place of {names[0]}")


def unfit(major: int, problem: object) -> SetupError:
    """An image that nobody asked for only makes its major unavailable."""
    variable = _VARIABLE.format(major)
    message = f"{problem}; point {variable} at an image of PostgreSQL {major}"
    if os.environ.get(variable):
        return SetupError(f"{message}, or unset it")
    return UnavailableError(message)
