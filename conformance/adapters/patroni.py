"""Patroni's conf writer and validator as a subject. Importing them changes the process's umask."""

import logging
import tempfile
from collections.abc import Mapping
from functools import cache
from importlib import metadata
from typing import Any

from patroni.collections import CaseInsensitiveSet
from patroni.postgresql import validator
from patroni.postgresql.config import ConfigWriter

from pytest_walshadow import guc
from pytest_walshadow.subjects import Refused

_UNDESCRIBED = {"NO_SHOW_ALL", "NOT_IN_SAMPLE", "DISALLOW_IN_FILE"}


@cache
def _described(version: int) -> Any:
    """The names that Patroni gets from `postgres --describe-config`."""
    settings = guc.catalog(version).settings.values()
    return CaseInsensitiveSet([each.name for each in settings if not _UNDESCRIBED & {*each.flags}])


class Patroni:
    name = f"Patroni {metadata.version('patroni')}"

    def __init__(self) -> None:
        logging.disable(logging.WARNING)

    def write(self, settings: Mapping[str, str], *, version: int) -> str:
        with tempfile.NamedTemporaryFile() as file:
            with ConfigWriter(file.name) as writer:
                for name, value in settings.items():
                    writer.write_param(name, value)
            return file.read().decode()

    def check(self, name: str, value: str, *, version: int) -> str | None:
        rules, transform = validator.parameters, validator.transform_postgresql_parameter_value
        if name in validator.recovery_parameters:
            rules = validator.recovery_parameters
            transform = validator.transform_recovery_parameter_value
        number = version * 10_000
        kept = transform(number, name, value, _described(version))
        if kept is None:
            raise Refused("the validator drops it")
        for rule in rules.get(name, ()):
            applies = rule.version_from <= number < (rule.version_till or number + 1)
            if applies and isinstance(rule, validator.Number):
                return str(rule.parse(kept, rule.unit))
        return None
