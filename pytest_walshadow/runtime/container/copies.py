"""Templates in a container, and their used copies, restored so that the next node need not copy.

Copies carry the template's modification times, so any write shows in a listing. That takes GNU
find and cp. With other utilities nothing is restored, and every node is copied anew.
"""

import itertools
import os
import threading
from pathlib import PurePosixPath
from typing import NamedTuple

from pytest_walshadow.runtime.container.shell import Shell, command

_MOST_SPARES = 2  # one pair
_MOST_CHANGES = 500  # beyond that, a new copy is as quick


class _Entry(NamedTuple):
    kind: str
    status: str
    name: str


class Copies:
    """The copies of one template."""

    def __init__(self, shell: Shell, template: PurePosixPath) -> None:
        self._shell = shell
        self._template = template
        self._lock = threading.Lock()
        self._serial = itertools.count(1)
        self._spares: list[PurePosixPath] = []
        self._in_use: set[PurePosixPath] = set()
        shell.ask(command("punch_holes", template))
        self._originals = self._list(template)

    def take(self, target: PurePosixPath) -> bool:
        """Put a spare at `target`. If there is none, the caller makes a copy there."""
        with self._lock:
            self._in_use.add(target)
            return bool(self._spares) and self._succeeds("mv", "-T", self._spares.pop(), target)

    def reclaim(self, doomed: PurePosixPath) -> None:
        """Save a copy in a folder that is about to be removed. Its server has ended."""
        with self._lock:
            for used in [copy for copy in self._in_use if copy.is_relative_to(doomed)]:
                self._in_use.remove(used)
                spare = self._template.with_suffix(f".spare{next(self._serial)}")
                is_wanted = self._originals and len(self._spares) < _MOST_SPARES
                if is_wanted and self._restore(used) and self._succeeds("mv", "-T", used, spare):
                    self._spares.append(spare)

    def _restore(self, used: PurePosixPath) -> bool:
        if self._succeeds("is_occupied", used):  # that program may write to the next test
            return False
        present = self._list(used)
        stale, missing = present - self._originals, self._originals - present
        if len(stale) + len(missing) > _MOST_CHANGES or any(one.kind != "f" for one in missing):
            return False
        if stale and not self._succeeds("rm", "-rf", *(used / one.name for one in stale)):
            return False
        names = [one.name for one in missing]
        return not names or self._succeeds("copy_files", self._template, used, *names)

    def _list(self, folder: PurePosixPath) -> set[_Entry]:
        reply = self._shell.ask(command("list_tree", folder))
        lines = [] if reply.status else os.fsdecode(reply.output).split("\0")[:-1]
        return {_Entry(*line.split(" ", 2)) for line in lines}

    def _succeeds(self, *words: object) -> bool:
        return self._shell.ask(command(*words)).status == 0
