"""A correct writer, as a command. Each argument is `WHEN=DEED`: the trouble that it then makes."""

import json
import os
import re
import signal
import subprocess
import sys
import time

WORD = r"[A-Za-z_\x80-\U0010ffff][A-Za-z_0-9\x80-\U0010ffff]*"


def say(text):
    print(text, flush=True)


def forever(stream, text):
    while True:
        stream.write(text * 1000)


def leave_a_child(**options):
    child = subprocess.Popen(["sleep", "600"], **options)
    with open("pids", "a") as file:
        print(os.getpid(), child.pid, file=file)


DEEDS = {
    "crash": lambda: sys.exit("first words\n" + "more\n" * 99 + "last words password=hunter2"),
    "kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "hang": lambda: time.sleep(600),
    "close": lambda: (os.close(1), time.sleep(600)),
    "flood": lambda: forever(sys.stdout, "x"),
    "flood-lines": lambda: forever(sys.stdout, "{}\n"),
    "flood-stderr": lambda: forever(sys.stderr, "x"),
    "chatter": lambda: sys.stderr.write("x\n" * 500_000),
    "prose": lambda: say("thinking") or "answered",
    "list": lambda: say("[]") or "answered",
    "shape": lambda: say('{"conf": 7}') or "answered",
    "latin-1": lambda: os.write(1, b'{"conf": "\xe9"}\n') and "answered",
    "surrogate": lambda: say('{"conf": "\\ud800"}') or "answered",
    "twice": lambda: say('{"conf": ""}\n{"conf": ""}') or "answered",
    "child": leave_a_child,
    "detached-child": lambda: leave_a_child(start_new_session=True),
    "no-roles": lambda: say('{"name": "x", "roles": ["dance"]}') or "answered",
    "bad-rules": lambda: say('{"roles": ["write"], "rules": {"owned": "x"}}') or "answered",
    "daemon": lambda: os.system(
        "env -i setsid sleep 600 >/dev/null 2>&1 </dev/null & echo $! >pids"
    ),
    "mark": lambda: open("mark", "w").close(),
    "raw-newline": lambda: ESCAPES.pop("\n", None),
    "raw-backslash": lambda: ESCAPES.pop("\\", None),
}
ESCAPES = {"\\": "\\\\", "'": "''", "\n": "\\n"}


def answer(request):
    if request["op"] == "hello":
        return {"name": "scripted", "roles": ["write"]}
    conf = ""
    for name, value in request["settings"].items():
        if "\0" in value or not re.fullmatch(rf"{WORD}(\.{WORD})?", name):
            return {"refused": "no file can carry it"}
        conf += f"{name} = '{value.translate(str.maketrans(ESCAPES))}'\n"
    return {"conf": conf}


def holds(when, number, request):
    if when.isdigit():
        return number == int(when)
    if when.startswith("marked-"):  # this outlasts a restart
        return os.path.exists("mark") and when == f"marked-{request['op']}"
    return when == request["op"] or any(
        when in text for text in request.get("settings", {}).values()
    )


if __name__ == "__main__":
    rules = [word.rpartition("=")[::2] for word in sys.argv[1:]]
    for number, request in enumerate(map(json.loads, sys.stdin)):
        if "answered" not in [
            DEEDS[deed]() for when, deed in rules if holds(when, number, request)
        ]:
            say(json.dumps(answer(request)))
        if ("after", "hang") in rules:
            time.sleep(600)
