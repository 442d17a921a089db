"""Programs written against the releases whose baselines are stored beside this file.

`subjects.py ROLE[:MISTAKE[+MISTAKE...]]` speaks the subject protocol. The role `passthrough` is a
materializer that checks only owned names, a pattern for names, and the unit of four settings.
"""

import json
import os
import re
import sys
import tempfile
from pathlib import Path

from pytest_walshadow import guc, settings

SIZE, TIME = r"[0-9.]+ ?(B|kB|MB|GB|TB)", r"[0-9.]+ ?(us|ms|s|min|h|d)"
NEEDS_UNIT = {
    "shared_buffers": SIZE,
    "max_wal_size": SIZE,
    "min_wal_size": SIZE,
    "checkpoint_timeout": TIME,
}


class Refused(Exception):
    pass


def materialize(request, mistakes):
    layout = dict(request["layout"])
    if "ignores-port" in mistakes:
        layout["port"] = 5432
    loaded = settings.load_settings(
        request["shadow"], version=request["version"], memory_limit=8 << 30
    )
    conf = settings.materialize(loaded, settings.Layout.from_json(layout))
    if "port-wraps" in mistakes:
        conf = re.sub(
            r"(?m)^port = '(\d+)'",
            lambda m: f"port = '{(int(m[1]) + 2**15) % 2**16 - 2**15}'",
            conf,
        )
    return {"conf": conf}


def is_owned(name, version):
    try:
        settings.load_settings({name: "x"}, version=version)
    except settings.SettingsError as error:
        return any(problem.code == "owned" for problem in error.problems)
    return False


def passthrough(request, mistakes):
    table, lines = request["shadow"], []
    for name, value in table.items():
        if (
            not re.fullmatch(r"[a-z_][a-z0-9_.]*", name)
            or is_owned(name, request["version"])
            or isinstance(value, (dict, list))
        ):
            raise Refused("the name or the type")
        text = ("on" if value else "off") if isinstance(value, bool) else str(value)
        if (
            name in NEEDS_UNIT
            and "no-unit-check" not in mistakes
            and not re.fullmatch(NEEDS_UNIT[name], text)
        ):
            raise Refused("a unit is needed")
        lines.append(f"{name} = {guc.quote(text)}\n")
    rest = materialize({**request, "shadow": {}}, mistakes)["conf"].split("\n")
    return {
        "conf": "".join(lines)
        + "\n".join(line for line in rest if line.partition(" =")[0] not in table)
    }


def read(request, mistakes):
    content = Path(request["path"]).read_bytes()
    if ("refuses-empty" in mistakes and not content) or (
        "refuses-hash" in mistakes and re.search(rb"= '[^'\n]*#", content)
    ):
        raise Refused("cannot parse")
    result = guc.evaluate_file(request["path"], version=request["version"])
    if any(problem.code in ("syntax", "include") for problem in result.errors):
        raise Refused("does not parse")
    return {
        "settings": {
            guc.catalog(request["version"]).key(entry.name): entry.value for entry in result.entries
        }
    }


def check(request, mistakes):
    value = request["value"]
    if "any-case-units" in mistakes:
        value = re.sub(r"(?i)(?<=[0-9 ])[mgt]b$", lambda unit: unit[0].upper(), value)
    verdict = guc.check_value(request["name"], value, version=request["version"])
    if not verdict.ok or ("refuses-one-value" in mistakes and value == "999999.5"):
        raise Refused("not a valid value")
    return {"unsupported": verdict.undecided} if verdict.undecided else {"ok": True}


def edit(request, mistakes):
    path = Path(request["path"])
    before = path.read_bytes()
    guc.edit(path, set=request["set"], unset=request["unset"], version=request["version"])
    after = path.read_bytes()
    for name, value in request["set"].items():
        if "bare-digits-and-dots" in mistakes and re.fullmatch(
            r"[0-9.]+", value
        ):  # listen_addresses = 127.0.0.1
            after = after.replace(f"'{value}'\n".encode(), f"{value}\n".encode())
        old = re.search(
            rb"(?m)^" + re.escape(name.encode()) + rb" = '[^'\\\n]*'('[^'\n]*')$", before
        )
        if (
            "old-value-with-quote" in mistakes and old
        ):  # the old value was 'it''s', and is matched as '[^']*'
            new = f"{name} = {guc.quote(value)}".encode()
            after = after.replace(new, new + old[1])
    path.write_bytes(after)
    if "loses-mode" in mistakes:  # the file becomes the caller's, with mode 0600
        handle, temporary = tempfile.mkstemp(dir=path.parent)
        with open(handle, "wb") as file:
            file.write(after)
        os.replace(temporary, path)
    return {"ok": True}


def write(request, mistakes):
    try:
        conf = guc.render(request["settings"])
    except guc.ConfError as error:
        raise Refused(error) from None
    return {"conf": conf.replace("\\\\", "\\") if "forgets-backslash" in mistakes else conf}


def answer(request):
    role, _, mistakes = sys.argv[1].partition(":")
    if request["op"] == "hello":
        return {"name": role, "roles": ["materialize" if role == "passthrough" else role]}
    try:
        return globals()[role](request, mistakes.split("+"))
    except (Refused, guc.ConfError, settings.SettingsError) as why:
        return {"refused": str(why)}


if __name__ == "__main__":
    for line in sys.stdin.buffer:
        print(json.dumps(answer(json.loads(line))), flush=True)
