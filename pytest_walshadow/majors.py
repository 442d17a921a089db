"""The supported PostgreSQL majors: one directory each under versions/."""

import json
import os
import re
from functools import cache
from typing import NamedTuple

from pytest_walshadow.errors import SetupError

VERSIONS_DIR = os.path.realpath(os.path.join(os.path.dirname(__file__), "versions"))

MAJORS = tuple(sorted(int(name[4:]) for name in os.listdir(VERSIONS_DIR) if name[:4] == "REL_"))
"""Every supported major: what `all` means, and what may be asked for by number."""

DEFAULT_MAJORS = (16, 17, 18, 19)
"""What runs when none is asked for. Adding one here changes users' runs and baselines."""

_MAJOR = r"(?:REL_)?([0-9]{1,3})(?:_STABLE)?"


class Release(NamedTuple):
    """Where a major's server comes from."""

    image: str
    conda: str | None = None
    debian: tuple[str, ...] = ()
    prerelease_image: str | None = None
    """The official images have no tag for the bare major before its first release."""


class Version(NamedTuple):
    """A major, or one of its minor releases. With no minor, it means the newest that is known."""

    major: int
    minor: int | None = None

    def __str__(self) -> str:
        return str(self.major) if self.minor is None else f"{self.major}.{self.minor}"


def label(major: int) -> str:
    return f"REL_{major}"


def data_file(major: int, name: str) -> str:
    """The path of one of a major's files under versions/."""
    return os.path.join(VERSIONS_DIR, label(require_supported(major)), name)


@cache
def release(major: int) -> Release:
    with open(data_file(major, "release.json"), encoding="utf-8") as file:
        fields = json.load(file)
    return Release(**fields | {"debian": tuple(fields.get("debian", ()))})


def require_supported(major: int) -> int:
    if not isinstance(major, int) or major not in MAJORS:
        known = ", ".join(map(str, MAJORS))
        raise SetupError(f"PostgreSQL {major!r} is not supported; choose from {known}")
    return major


def parse_majors(text: str) -> tuple[int, ...]:
    """Read `18`, `16,18`, `16-19`, `REL_17`, `REL_17_STABLE` or `all`."""
    chosen: set[int] = set()
    for part in text.upper().split(","):
        part = part.strip()
        if part == "ALL":
            chosen.update(MAJORS)
            continue
        match = re.fullmatch(rf"{_MAJOR}(?: *- *{_MAJOR})?", part)
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise SetupError(
                f"cannot read {text!r} as PostgreSQL majors; "
                "write it like 18, 16,18, 16-19, REL_17, REL_17_STABLE or all"
            )
        first, last = (require_supported(int(end)) for end in (match[1], match[2] or match[1]))
        chosen.update(major for major in MAJORS if first <= major <= last)
    return tuple(sorted(chosen))


def parse_versions(text: str) -> tuple[Version, ...]:
    """Read what `parse_majors` does, and minor releases too: `17.4`, or `16.9,18-19`."""
    chosen: set[Version] = set()
    for part in text.split(","):
        if match := re.fullmatch(r"([0-9]{1,3})\.([0-9]{1,3})", part.strip()):
            chosen.add(Version(require_supported(int(match[1])), int(match[2])))
        else:
            chosen.update(map(Version, parse_majors(part)))
    return tuple(sorted(chosen, key=lambda each: (each.major, each.minor is None, each.minor)))
