"""Find a ch-config.toml's fragments, and read them all within limits."""

import os
import stat
from itertools import islice

from pytest_walshadow.guc import Problem
from pytest_walshadow.settings.table import Origin, SettingsError, Table
from pytest_walshadow.settings.toml_document import read_document

BASE_NAME = "ch-config.toml"
MAX_BYTES = 4 * 1024 * 1024  # of the base file and its fragments together
MAX_FRAGMENTS = 1000


def read_config(path: str) -> list[Table]:
    """One table for the base file and one for each fragment, in the order in which they merge.

    A file that cannot be read gives a table with a problem; a limit raises `SettingsError`.
    """
    base, directory = locate(path)
    if not exists(path):
        message = f"there is no such file, and no directory {directory} of fragments"
        message = message if base.endswith(".toml") else "there is no such file"
        return [Table(problems=(Origin(base).error("file", None, message, "check the path"),))]
    fragments, problems = _list_fragments(directory) if os.path.lexists(directory) else ([], [])
    contents, room = {}, MAX_BYTES
    for file in [base] * os.path.lexists(base) + fragments:
        try:
            contents[file] = _read_regular_file(file, room + 1)
        except OSError as error:
            problems.append(_unreadable(file, error))
        room -= len(contents.get(file, b""))
        if room < 0:
            break
    if not contents and not problems:
        message = (
            f"there is no such file, and no fragment in {directory}, so only the defaults apply"
        )
        problems.append(Origin(base).warning("no-table", None, message, "check the path"))
    return [Table(problems=tuple(problems)), *read_contents(contents)]


def read_contents(contents: dict[str, bytes]) -> list[Table]:
    """The tables of files that have been read, by name. Having no [shadow] at all is a warning."""
    if sum(map(len, contents.values())) > MAX_BYTES:
        message = f"the configuration and its fragments exceed the limit of {MAX_BYTES >> 20} MB"
        origin = Origin(max(contents, key=lambda file: len(contents[file])))
        raise SettingsError([origin.error("limit", None, message, "is this the right file?")])
    tables = [read_document(content, file) for file, content in contents.items()]
    if contents and not any(tables):
        message = "there is no [shadow] table here or in a fragment, so only the defaults apply"
        hint = "check the path and the table's name; an empty [shadow] says that this is meant"
        problem = Origin(next(iter(contents))).warning("no-table", None, message, hint)
        return [Table(problems=(problem,))]
    return [table for table in tables if table]


def locate(path: str) -> tuple[str, str]:
    """The base file and its directory of fragments, from either of them or from their parent."""
    if os.path.isdir(path):
        directory = path.rstrip(os.sep)
        path = (
            f"{directory[:-2]}.toml" if directory.endswith(".d") else os.path.join(path, BASE_NAME)
        )
    return path, f"{os.path.splitext(path)[0]}.d"


def base_of(path: str) -> str:
    """The base file that would bring `path` as a fragment, or else `path` itself."""
    directory, name = os.path.split(path)
    if not directory.endswith(".d") or not _is_fragment_name(name):
        return path
    base = locate(directory)[0]
    return base if os.path.basename(base) == BASE_NAME or os.path.lexists(base) else path


def _is_fragment_name(name: str) -> bool:
    return name.endswith(".toml") and not name.startswith(".")


def exists(path: str) -> bool:
    """Whether there is anything to load. A base file may be absent, but not misnamed."""
    base, directory = locate(path)
    return os.path.lexists(base) or (base.endswith(".toml") and os.path.lexists(directory))


def _list_fragments(directory: str) -> tuple[list[str], list[Problem]]:
    try:
        with os.scandir(directory) as listing:
            found = (item.path for item in listing if item.name.lower().endswith(".toml"))
            paths = list(islice(found, MAX_FRAGMENTS + 1))
    except OSError as error:
        return [], [_unreadable(directory, error)]
    if len(paths) > MAX_FRAGMENTS:
        message = f"it holds more than the limit of {MAX_FRAGMENTS} fragments"
        raise SettingsError([Origin(directory).error("limit", None, message, "merge some")])
    fragments, problems = [], []
    for path in sorted(paths, key=os.fsencode):
        if _is_fragment_name(os.path.basename(path)) and not os.path.isdir(path):
            fragments.append(path)
        else:
            message = "skipped: a fragment is a file named *.toml, with no leading dot"
            problems.append(Origin(path).warning("skipped", None, message, "rename or remove it"))
    return fragments, problems


def _read_regular_file(path: str, most: int) -> bytes:
    # Merely opening a FIFO waits for a writer, and opening a device can act on it.
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise OSError(None, "it is a device, a pipe or a directory, not a regular file")
    with open(path, "rb") as file:
        return file.read(most)


def _unreadable(path: str, error: OSError) -> Problem:
    hint = "check its kind and permissions, and where it leads if it is a link"
    return Origin(path).error("file", None, f"cannot be read: {error.strerror}", hint)
