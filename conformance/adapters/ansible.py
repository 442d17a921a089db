"""The number and unit parser of Ansible's `community.postgresql.postgresql_alter_system`.

The module parses a value to learn whether it differs from the server's, and fails the task if it
cannot. It leaves the file to ALTER SYSTEM, so `check` is its only role.
"""

from importlib import metadata
from typing import NoReturn

from ansible_collections.community.postgresql.plugins.modules import postgresql_alter_system

from pytest_walshadow import guc
from pytest_walshadow.subjects import Refused, Unsupported


class _Task:
    """The one method of `AnsibleModule` that the parser calls."""

    def fail_json(self, msg: str) -> NoReturn:
        raise Refused(msg)


class Ansible:
    name = f"community.postgresql in Ansible {metadata.version('ansible')}"

    def check(self, name: str, value: str, *, version: int) -> str | None:
        setting = guc.catalog(version).find(name)
        if not setting or setting.type not in ("integer", "real"):
            raise Unsupported("it passes names, and values that are not numbers, to the server")
        if setting.context == "internal":
            raise Refused("the module checks the context before it parses the value")

        def parse(text: str) -> float:
            parsed = postgresql_alter_system.build_value_class(
                _Task(), name, text, setting.unit, setting.type, version * 10_000
            )
            return float(parsed.normalized)

        number = parse(value)
        number = number if number == -1 else number / parse("1")  # in the setting's own unit
        if setting.min is None or setting.max is None or not setting.min <= number <= setting.max:
            raise Unsupported("it leaves ranges to the server")
        return str(int(number)) if setting.type == "integer" and number.is_integer() else None
