import io
import json
import sys
from pathlib import Path
from typing import NamedTuple

from pytest_walshadow.cli import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    def problems(self, *fields, section="problems"):
        return [tuple(problem[field] for field in fields) for problem in self.json[section]]


class Terminal:
    """Runs `walshadow-conf` in this process, in an empty working directory."""

    def __init__(self, capsys, monkeypatch):
        self._capsys, self._monkeypatch = capsys, monkeypatch

    def write(self, name, text):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(text.encode() if isinstance(text, str) else text)
        return name

    def __call__(self, *args, stdin=""):
        self._monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        try:
            status = main(list(map(str, args)))
        except SystemExit as stop:
            status = stop.code
        return Outcome(status, *self._capsys.readouterr())

    def json(self, *args, **keywords):
        return self(*args, "--format=json", **keywords)
