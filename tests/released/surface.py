"""Describe what programs can rely on. Run as a module, it prints that as JSON.

Each release's description is stored beside this file, and is never recorded again.
"""

import argparse
import importlib
import inspect
import json

from pytest_walshadow.cli import build_parser

MODULES = ["", ".guc", ".settings", ".strategies", ".subjects", ".cases", ".lab", ".servers.oracle"]
CASES_NAMES = ["SHIPPED", "Case", "Recorded", "load_cases", "save_cases"]
COMMANDS = ["check", "render", "explain", "diff", "install", "conform", "fuzz", "bench"]
# Users get these from fixtures and functions. Their constructors take private types.
NOT_CONSTRUCTED = {
    *("Answer", "Backpressure", "Catalog", "Node", "Oracle", "Reading", "Result", "Settings"),
    *("Shadow", "ShadowFactory", "SlowArchiver", "Source", "WriteCap"),
}


def parameters(function):
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(function).parameters.values()
    ]


def describe_class(cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("pytest_walshadow")]
    names = {name for base in ours for name in vars(base)}
    names |= set(getattr(cls, "__dataclass_fields__", ()))
    members = {}
    for name in sorted(n for n in names if n == "__call__" or not n.startswith("_")):
        member = getattr(cls, name, None)
        members[name] = (
            parameters(member) if inspect.isroutine(member) and callable(member) else None
        )
    description = {"members": members, "fields": list(getattr(cls, "_fields", ()))}
    if issubclass(cls, BaseException):
        description["bases"] = [base.__name__ for base in cls.__mro__]
    elif cls.__name__ not in NOT_CONSTRUCTED and not getattr(cls, "_is_protocol", False):
        description["parameters"] = parameters(cls)
    return description


def describe(value):
    if inspect.isclass(value):
        return describe_class(value)
    return {"parameters": parameters(value)} if inspect.isfunction(value) else {}


def importable_names():
    found = {}
    for suffix in MODULES:
        module = importlib.import_module(f"pytest_walshadow{suffix}")
        for name in getattr(module, "__all__", CASES_NAMES):
            found[f"{module.__name__}:{name}"] = describe(getattr(module, name))
    return found


def flags(parser, command=""):
    """Each command's flags, with the choices of those that have some."""
    found = {}
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, subparser in action.choices.items():
                found |= flags(subparser, f"{command}{name} ")
        else:
            for flag in action.option_strings:
                found[command + flag] = sorted(map(str, action.choices or ()))
    return found


def command_flags():
    return {flag: choices for c in COMMANDS for flag, choices in flags(build_parser(c)).items()}


if __name__ == "__main__":
    print(json.dumps({"names": importable_names(), "flags": command_flags()}))
