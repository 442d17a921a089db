"""Where included files come from: the disk, or a tree held in memory."""

import errno
import os
import posixpath
import stat
from collections.abc import Mapping
from typing import Protocol

from pytest_walshadow.guc.problems import Undecided
from pytest_walshadow.guc.text import decode, encode


class NotAFile(Exception):
    """A device, pipe or socket: reading it might never end."""


class Source(Protocol):
    """Both methods raise OSError as the file system would, or Undecided if they cannot know."""

    def read(self, path: str, most: int) -> bytes:
        """The file's bytes; more than `most` of them only if the file is longer than that."""

    def conf_files(self, folder: str) -> list[str]:
        """The names that `include_dir` takes from a folder, in any order."""


def _is_conf(name: str) -> bool:
    return name.endswith(".conf") and not name.startswith(".")


def _os_error(number: int) -> OSError:
    return OSError(number, os.strerror(number))


class Disk:
    def read(self, path: str, most: int) -> bytes:
        status = os.stat(encode(path))
        if not stat.S_ISREG(status.st_mode) and not stat.S_ISDIR(status.st_mode):
            if os.path.samestat(status, os.stat(os.devnull)):
                return b""
            raise NotAFile
        with open(encode(path), "rb") as file:
            data = file.read(min(status.st_size, most) + 1)
            if status.st_size < len(data) <= most:  # files under /proc claim to be empty
                data += file.read(most + 1 - len(data))
        return data

    def conf_files(self, folder: str) -> list[str]:
        names = filter(_is_conf, map(decode, os.listdir(encode(folder))))
        modes = {name: os.stat(encode(posixpath.join(folder, name))).st_mode for name in names}
        return [name for name, mode in modes.items() if not stat.S_ISDIR(mode)]


class Memory:
    """A data directory's files by relative name. A name that ends in `/` is an empty folder."""

    def __init__(self, files: Mapping[str, str | bytes], *, complete: bool) -> None:
        self._complete = complete
        self._files: dict[str, bytes] = {}
        self._folders: dict[str, list[str]] = {".": []}
        for name, text in files.items():
            path = posixpath.normpath(name)
            folder = path if name.endswith("/") else posixpath.dirname(path) or "."
            names = self._folders.setdefault(folder, [])
            if not name.endswith("/"):
                self._files[path] = encode(text)
                names.append(posixpath.basename(path))
            while (folder := posixpath.dirname(folder)).strip("/"):
                self._folders.setdefault(folder, [])

    def read(self, path: str, most: int) -> bytes:
        if path in self._files:
            return self._files[path]
        raise _os_error(errno.EISDIR) if path in self._folders else self._absence(path)

    def conf_files(self, folder: str) -> list[str]:
        if folder in self._folders:
            return list(filter(_is_conf, self._folders[folder]))
        raise _os_error(errno.ENOTDIR) if folder in self._files else self._absence(folder)

    def _absence(self, path: str) -> Exception:
        if self._complete and path.partition("/")[0] not in ("", ".."):
            return _os_error(errno.ENOENT)
        return Undecided()
