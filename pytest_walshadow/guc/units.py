"""Memory and time units: converting to a setting's base unit, and back for SHOW."""

import math
from functools import cache

MEMORY = {"TB": 1024**4, "GB": 1024**3, "MB": 1024**2, "kB": 1024, "B": 1}
TIME = {
    "d": 86_400_000_000,
    "h": 3_600_000_000,
    "min": 60_000_000,
    "s": 1_000_000,
    "ms": 1000,
    "us": 1,
}
_BLOCK = "8kB"
_WHOLE_ENOUGH = 1e-8


@cache
def factors(base: str) -> dict[str, float]:
    """How many of `base` each unit of its family holds, largest first."""
    family = TIME if base in TIME else MEMORY
    size = 8 * MEMORY["kB"] if base == _BLOCK else family[base]
    return {unit: unit_size / size for unit, unit_size in family.items()}


def rint(value: float) -> float:
    """Round half to even, as C does: infinities and the sign of zero survive."""
    return math.copysign(round(value), value) if math.isfinite(value) else value


def to_base(value: float, unit: str, base: str) -> float:
    """Mirrors convert_to_base_unit, which rounds to a whole number of the next smaller unit."""
    table = factors(base)
    converted = value * table[unit]
    smaller = next((factor for factor in table.values() if factor < table[unit]), None)
    return converted if smaller is None else rint(converted / smaller) * smaller


def with_unit(value: float, base: str) -> str:
    """A positive amount in the largest unit in which it is whole: convert_int_from_base_unit."""
    for unit, factor in factors(base).items():
        amount = value / factor
        if isinstance(value, int):
            if factor <= 1 or value % int(factor) == 0:
                return f"{round(amount)}{unit}"
        elif amount > 0 and abs(rint(amount) / amount - 1) <= _WHOLE_ENOUGH:
            break
    return f"{amount:g}{unit}"
