"""Put a Python object behind the protocol. Run as a module, it serves `module:object`."""

import json
import os
import pkgutil
import sys
import traceback
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from pytest_walshadow.subjects.protocol import ROLES, Refused, Unsupported

RAISED = "!"
"""It starts the line that stands for a reply when the object has raised an exception."""


def answer(tool: Any, request: Mapping[str, Any]) -> dict[str, object]:
    try:
        return _hello(tool) if request["op"] == "hello" else _in_role(tool, request)
    except Refused as why:
        return {"refused": str(why)}
    except Unsupported as why:
        return {"unsupported": str(why)}


def _hello(tool: Any) -> dict[str, object]:
    name = getattr(tool, "name", None) or getattr(tool, "__name__", type(tool).__name__)
    roles = [role for role in ROLES if callable(getattr(tool, role, None))]
    rules = dict(tool.rules) if isinstance(getattr(tool, "rules", None), Mapping) else {}
    return {"name": name, "roles": roles, "rules": rules}


def _in_role(tool: Any, request: Mapping[str, Any]) -> dict[str, object]:
    method = partial(getattr(tool, request["op"]), version=request["version"])
    match request["op"]:
        case "write":
            return {"conf": method(request["settings"])}
        case "read":
            found = method(Path(request["path"]))
            return {"settings": dict(found) if isinstance(found, Mapping) else found}
        case "check":
            found = method(request["name"], request["value"])
            return {"ok": found} if isinstance(found, bool) else {"ok": True, "setting": found}
        case "edit":
            method(Path(request["path"]), set=request["set"], unset=request["unset"])
            return {"ok": True}
        case _:
            return {"conf": method(request["shadow"], request["layout"])}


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
