"""An integer as SHOW and as pg_settings spell it. Each follows from the other without loss.

This is apart from the model's own code on purpose: a fault there must not reach its judge.
"""

import string

_MEMORY = {"TB": 2**40, "GB": 2**30, "MB": 2**20, "kB": 2**10, "B": 1}
_TIME = {"d": 86_400_000, "h": 3_600_000, "min": 60_000, "s": 1000, "ms": 1}


def with_unit(setting: str, unit: str) -> str:
    if int(setting) <= 0:
        return setting
    amount = int(setting) * _size(unit)
    family = _TIME if unit in _TIME else _MEMORY
    return next(f"{amount // size}{name}" for name, size in family.items() if amount % size == 0)


def without_unit(shown: str, unit: str) -> str:
    return shown if shown[-1].isdigit() else str(_size(shown) // _size(unit))


def _size(amount: str) -> int:
    """Of `kB`, `8kB` or `90s`, in bytes or milliseconds."""
    unit = amount.lstrip(string.digits)
    return int(amount.removesuffix(unit) or 1) * (_TIME.get(unit) or _MEMORY[unit])
