"""Files and their text: lines and columns, and the placeholders that a template fills in."""

import os
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Mapping
from functools import cached_property

from pytest_walshadow import guc
from pytest_walshadow.guc.reader import Disk

BRACES = r"\{\{(?:[^{\n]|\{(?!\{)){1,300}?\}\}"
# Each branch starts with a plain character, which lets `re` skip quickly through a long text.
PLACEHOLDER = (
    rf"\${BRACES}|{BRACES}|\$\{{[^{{}}\n]{{1,200}}\}}|\{{%[^%\n]{{1,200}}%\}}|<%=[^%\n]{{1,200}}%>"
    r"|__(?<!\w__)[A-Z][A-Z0-9_]{0,200}__\b"
)
VARIABLE = r"\$[A-Za-z_]\w*"

# Each character of a placeholder moves to the private use area, where every grammar takes it for
# a letter. The text around it then parses, and all offsets stay as they are.
_SHIFT = 0xE000
_HIDE = {code: _SHIFT + code for code in range(128)}
_HIDDEN = "[\ue000-\ue07f]"


class Unreadable(Exception):
    """A file does not parse, or with the code "limit" is more than will be read."""

    def __init__(self, code: str, reason: str, hint: str = "", offset: int | None = None) -> None:
        super().__init__(reason)
        self.code = code
        self.hint = hint
        self.offset = offset


def hide(text: str) -> str:
    return text.translate(_HIDE)


def hide_placeholders(text: str, pattern: str = PLACEHOLDER) -> str:
    return re.sub(pattern, lambda match: hide(match[0]), text)


def has_placeholder(text: str) -> bool:
    return not text.isascii() and bool(re.search(_HIDDEN, text))


def restore(text: str) -> str:
    """`text` as it was typed, also where a message has spelled the hidden characters out."""
    if text.isascii() and "<U+E0" not in text:
        return text
    pattern = rf"{_HIDDEN}|<U\+(E0[0-7][0-9A-F])>"
    return re.sub(pattern, lambda m: chr((int(m[1], 16) if m[1] else ord(m[0])) - _SHIFT), text)


class Files(Disk):
    """The disk, under the changes that `--fix` has not yet written, which are by real path.

    `seen` keeps each file as it was first read, so that a fix applies to the text that it is for.
    """

    def __init__(
        self, changed: Mapping[str, bytes] | None = None, seen: dict[str, bytes] | None = None
    ) -> None:
        self._changed = changed or {}
        self._seen = seen

    def read(self, path: str, limit: int) -> bytes:
        if self._seen is None:
            return super().read(path, limit)
        real = os.path.realpath(path)
        if real not in self._seen:
            if len(content := super().read(path, limit)) > limit:
                return content
            self._seen[real] = content
        return self._changed.get(real, self._seen[real])


class SourceText:
    """A file's text, with the line and column of each offset."""

    def __init__(self, path: str, text: str) -> None:
        self.path = path
        self.text = text
        self._used = Counter[str]()

    def count(self, what: str, amount: int, limit: int) -> None:
        """Add to a total of the whole file, which aliases and `extends` can multiply."""
        self._used[what] += amount
        if self._used[what] > limit:
            raise Unreadable("limit", f"it has more than {limit:,} {what}")

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *(match.end() for match in re.finditer("\n", self.text)), len(self.text) + 1]

    def line(self, offset: int) -> int:
        return bisect_right(self._starts, min(offset, len(self.text)))

    def place(self, offset: int) -> guc.Entry:
        """A line, as a place for a problem that is about no setting."""
        return guc.Entry("", "", self.path, self.line(offset))

    def bounds(self, line: int) -> tuple[int, int]:
        """The offsets of a line's start and of its end, before any CR or LF."""
        start, end = self._starts[line - 1], self._starts[line] - 1
        return start, end - self.text.endswith("\r", start, end)
