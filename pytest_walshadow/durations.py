"""Lengths of time, as flags and ini keys take them."""

import re

from pytest_walshadow.errors import SetupError

_SECONDS = {"ms": 0.001, "": 1, "s": 1, "min": 60, "h": 3600, "d": 86400}
# Longer waits overflow the timeouts of poll(2) and of the server, which count 32-bit milliseconds.
_MAX_SECONDS = 24 * 86400


def parse_seconds(text: str) -> float:
    """The seconds in `90`, `0.5`, `10min` or `2h`. The units are PostgreSQL's."""
    match = re.fullmatch(r"\s*((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,2})?) *(ms|s|min|h|d|)\s*", text)
    seconds = float(match[1]) * _SECONDS[match[2]] if match else 0
    if not 0 < seconds <= _MAX_SECONDS:
        raise SetupError(
            f"give a positive number of seconds, or a time such as 10min (up to 24d), not {text!r}"
        )
    return seconds
