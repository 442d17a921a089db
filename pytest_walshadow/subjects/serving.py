"""Put a Python object behind the protocol. Run as a module, it serves `module:object`."""

import json
import os
import pkgutil
import sys
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from pytest_walshadow.subjects.protocol import ROLES, Refused, Unsupported

Request = Mapping[str, Any]

RAISED = "!"
"""It starts the line that stands for a reply when the object has raised an exception."""


def answer(tool: Any, request: Request) -> dict[str, object]:
    try:
        return _OPERATIONS[request["op"]](tool, request)
    except Refused as why:
        return {"refused": str(why)}
    except Unsupported as why:
        return {"unsupported": str(why)}


def _hello(tool: Any, request: Request) -> dict[str, object]:
    name = getattr(tool, "name", None) or getattr(tool, "__name__", type(tool).__name__)
    roles = [role for role in ROLES if callable(getattr(tool, role, None))]
    rules = getattr(tool, "rules", None)
    return {
        "name": name,
        "roles": roles,
        "rules": dict(rules) if isinstance(rules, Mapping) else {},
    }


def _write(tool: Any, request: Request) -> dict[str, object]:
    return {"conf": tool.write(request["settings"], version=request["version"])}


def _read(tool: Any, request: Request) -> dict[str, object]:
    found = tool.read(Path(request["path"]), version=request["version"])
    return {"settings": dict(found) if isinstance(found, Mapping) else found}


def _check(tool: Any, request: Request) -> dict[str, object]:
    setting = tool.check(request["name"], request["value"], version=request["version"])
    return {"ok": setting} if isinstance(setting, bool) else {"ok": True, "setting": setting}


def _edit(tool: Any, request: Request) -> dict[str, object]:
    path = Path(request["path"])
    tool.edit(path, set=request["set"], unset=request["unset"], version=request["version"])
    return {"ok": True}


def _materialize(tool: Any, request: Request) -> dict[str, object]:
    conf = tool.materialize(request["shadow"], request["layout"], version=request["version"])
    return {"conf": conf}


_OPERATIONS: Mapping[str, Callable[[Any, Request], dict[str, object]]] = {
    "hello": _hello,
    "write": _write,
    "read": _read,
    "check": _check,
    "edit": _edit,
    "materialize": _materialize,
}


def _serve(target: str, search_path: list[str]) -> None:
    # The tool keeps neither stream: what it prints goes to stderr, and it reads nothing.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    sys.path += [directory for directory in search_path if directory not in sys.path]
    try:
        tool = pkgutil.resolve_name(target)
    except (ImportError, AttributeError) as error:
        sys.exit(f"cannot load {target}: {error}")
    if isinstance(tool, type):
        tool = tool()
    for line in requests:
        try:
            reply = json.dumps(answer(tool, json.loads(line)))
        except Exception as error:
            traceback.print_exc()
            frame = traceback.extract_tb(error.__traceback__)[-1]
            place = f"{os.path.basename(frame.filename)}:{frame.lineno}"
            reply = RAISED + json.dumps(f"raised {type(error).__name__} at {place}")
        print(reply, file=replies, flush=True)


if __name__ == "__main__":
    _serve(sys.argv[1], sys.argv[2:])
