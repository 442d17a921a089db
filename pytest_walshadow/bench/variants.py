"""The settings that an experiment compares."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pytest_walshadow.bench.site import Document, require_memory
from pytest_walshadow.errors import SetupError
from pytest_walshadow.masking import mask_value
from pytest_walshadow.settings import LEGACY_DEFAULTS, Settings, load_settings

_BUILT_IN = {"legacy": LEGACY_DEFAULTS, "default": None}


class Sweep(NamedTuple):
    name: str
    values: tuple[str, ...]


def load_variants(
    given: Sequence[str], sweep: Sweep | None, *, version: int, policy: str, allow_unknown: bool
) -> dict[str, Settings]:
    """By name. Each of `given` is `legacy`, `default` or the path of a ch-config.toml."""
    given = given or (["default"] if sweep else list(_BUILT_IN))
    variants = {}
    for name, text in zip(_names(given), given, strict=True):
        base = load_settings(
            None if text in _BUILT_IN else _existing(text),
            version=version,
            policy=policy,
            allow_unknown=allow_unknown,
            defaults=_BUILT_IN.get(text),
        )
        if sweep is None:
            variants[name] = base
            continue
        for value in sweep.values:
            step = f"{sweep.name}={mask_value(sweep.name, value)}"
            variants[f"{name} {step}" if given[1:] else step] = base.merged({sweep.name: value})
    for name, settings in variants.items():
        require_memory(name, settings)
    return variants


def describe(settings: Settings) -> Document:
    return {"settings": {name: mask_value(name, value) for name, value in settings.items()}}


def _names(given: Sequence[str]) -> list[str]:
    """A file goes by its stem, unless that is another variant's too."""
    if repeated := [text for text in given if given.count(text) > 1]:
        raise SetupError(f"the variant {repeated[0]} is given twice; for repeats, use --rounds")
    stems = [Path(text).stem or text for text in given]
    return [stem if stems.count(stem) == 1 else given[at] for at, stem in enumerate(stems)]


def _existing(text: str) -> str:
    if not text or not (Path(text).exists() or Path(text).with_suffix(".d").exists()):
        raise SetupError(
            f"there is no file {text!r}; a variant is legacy, default or the path of a TOML file"
        )
    return text
