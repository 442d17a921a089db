"""The end of a server's or a daemon's log, for a message."""

from collections.abc import Callable

from pytest_walshadow.masking import mask_passwords, visible

_MAX_BYTES = 256 * 1024
_MAX_LINE_LENGTH = 1000


def log_tail(read: Callable[[int], bytes], span: range, lines: int = 20) -> str:
    """The last lines in a span of bytes, safe to show. However long it is, little of it is read."""
    start = max(span.start, span.stop - _MAX_BYTES)
    text = read(start).decode(errors="replace")
    if start > span.start:  # the cut may have parted a password from the word that marks it
        text = text.partition("\n")[2] or "(the last line is too long to show)"
    tail = mask_passwords(text).rstrip("\n").split("\n")[-lines:]
    shown = "\n".join(visible(line[:_MAX_LINE_LENGTH].expandtabs()) for line in tail)
    return shown or "(the log is empty)"
