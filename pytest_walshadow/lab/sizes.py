"""Sizes and rates, in PostgreSQL's units: a MB is 1024 × 1024 bytes."""

import re

from pytest_walshadow.errors import SetupError
from pytest_walshadow.guc.units import MEMORY

KB, MB, GB = MEMORY["kB"], MEMORY["MB"], MEMORY["GB"]

Rate = int | str
"""Bytes a second, or text such as `4MB` or `4MB/s`."""

_FACTORS = {unit.lower(): factor for unit, factor in MEMORY.items()}


def parse_size(text: str) -> int:
    found = re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]{1,15})?) *([a-z]+)", text.strip().lower())
    if not found or found[2] not in _FACTORS:
        raise SetupError(f"cannot read {text!r} as a size; write it with a unit, like 64MB or 1GB")
    return round(float(found[1]) * _FACTORS[found[2]])


def parse_rate(rate: object) -> int:
    """Bytes a second. The floor catches a bare number that was meant as MB."""
    if not isinstance(rate, int | str) or isinstance(rate, bool):
        raise SetupError(f"a rate is text like '4MB/s' or a whole number of bytes, not {rate!r}")
    per_second = parse_size(rate.removesuffix("/s")) if isinstance(rate, str) else rate
    if not KB <= per_second <= MEMORY["TB"]:
        raise SetupError(f"a rate lies between 1kB/s and 1TB/s, and {rate!r} is {per_second} B/s")
    return per_second


def format_size(size: float) -> str:
    unit = next((unit for unit, factor in MEMORY.items() if size >= factor), "B")
    return f"{round(size / MEMORY[unit], 1):g}{unit}"
