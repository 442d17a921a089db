"""TEMPORARY ALIAS"""

from pytest_walshadow import guc
from pytest_walshadow.check.configuration import Configuration
from pytest_walshadow.check.primary import Primary


def floor_of(result: guc.Result) -> dict[str, int]:
    return Primary(Configuration("", "conf", result.config), None, "").floor(result.version)


def primary_problems(result: guc.Result) -> list[guc.Problem]:
    return Primary(Configuration("", "conf", result.config), None, "").problems(result.version)
