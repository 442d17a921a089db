"""A materializer that validates a few settings: right, until it is given a mistake."""

import contextlib
import re

from pytest_walshadow import guc
from pytest_walshadow.subjects import Refused, Unsupported
from pytest_walshadow.subjects.builtin import Builtin

RIGHT = Builtin()
CHECKED = ["shared_buffers", "max_wal_size", "min_wal_size", "checkpoint_timeout"]


class Narrow:
    """Without `passes_through`, it declares no rule and leaves other settings unsupported."""

    def __init__(self, mistake=None, *, passes_through=True):
        self.mistake, self.passes_through, self.requests = mistake, passes_through, 0
        self.rules = {"validates": CHECKED} if passes_through else {}

    def materialize(self, shadow, layout, *, version):
        self.requests += 1
        if self.mistake == "answers nothing" or (self.mistake == "gives up" and self.requests > 30):
            raise Unsupported("my back end has gone")
        catalog = guc.catalog(version)
        checked = {name: value for name, value in shadow.items() if catalog.key(name) in CHECKED}
        others = {name: value for name, value in shadow.items() if name not in checked}
        if others and not self.passes_through:
            raise Unsupported("only four settings")
        checked = {name: self.misread(value) for name, value in checked.items()}
        try:
            conf = RIGHT.materialize({**checked, **others}, layout, version=version)
        except Refused as why:
            if self.mistake != "no range" or "outside the" not in str(why):
                raise
            conf = RIGHT.materialize({}, layout, version=version)
        return self.miswritten(conf, shadow)

    def misread(self, value):
        text = str(value)
        if self.mistake == "units in any case":
            return re.sub("(?i)([kmgt])b$", lambda unit: unit[0].upper().replace("K", "k"), text)
        if self.mistake == "no fractions" and "." in text:
            raise Refused("not a size")
        if self.mistake == "no hexadecimal" and "x" in text:
            raise Refused("not a size")
        if self.mistake == "no blank before a unit" and re.search(r"\d +[a-zA-Z]", text):
            raise Refused("not a size")
        if self.mistake == "cuts fractions":
            return re.sub(r"^([1-9]\d*)\.\d+", r"\1", text)
        if self.mistake == "no octal":
            return re.sub(r"^0+(?=[1-9])", "", text)
        with contextlib.suppress(ValueError):
            if self.mistake == "rounds hours only once" and text.endswith("h"):
                return f"{round(float(text[:-1]) * 3600)}s"
        return value

    def miswritten(self, conf, shadow):
        if self.mistake == "backslashes raw":
            return re.sub(r"(?m)^(app\.note|log_line_prefix) .*", unescaped, conf)
        if self.mistake == "a default beside its override":
            replaced = [name for name in shadow if name in CHECKED[:3]]
            return "".join(f"{name} = 64MB\n" for name in replaced) + conf
        if self.mistake == "the bridge's workers twice" and "walshadow.socket_path" in conf:
            return "max_worker_processes = 8\n" + conf
        return conf


def unescaped(line):
    return line[0].replace("\\\\", "\\")
