"""Compare what the server reads with what was meant: by meaning, never by spelling.

The server decides that a subject is wrong. The model is asked only whether the answer depends on
this host or build, and so can excuse a subject but never blame one.
"""

import math
import re
from collections import Counter
from collections.abc import Mapping

from pytest_walshadow import guc
from pytest_walshadow.conform.roles.base import Trial
from pytest_walshadow.oracle import Reading
from pytest_walshadow.subjects.display import quoted
from pytest_walshadow.subjects.findings import Fault, Symptom

_HIDDEN_VALUE = "(disabled)"
_STRAY_BYTE = re.compile("[\udc80-\udcff]")


def compare(wanted: Mapping[str, str], conf: str, trial: Trial) -> Fault | None:
    """Whether `conf` sets each of `wanted` exactly once, and nothing else."""
    wrote = f"wrote {quoted(conf)}"
    reading = trial.oracle.read(conf)
    if not reading.ok:
        return Fault(Symptom.NO_START, wrote, summary(reading))
    if difference := first_difference(wanted, reading.values, trial):
        symptom, name = difference
        return Fault(symptom, wrote, f"reads {assignment(name, reading.values)}")
    key = guc.catalog(trial.major).key
    for name, count in Counter(key(entry.name) for entry in reading.entries).items():
        if count > 1:
            return Fault(Symptom.REPEATED, wrote, f"reads {count} lines for {name}")
    return None


def first_difference(
    wanted: Mapping[str, str], found: Mapping[str, str], trial: Trial
) -> tuple[Symptom, str] | None:
    """The worst difference and the name that it concerns. `found` has canonical names."""
    key = guc.catalog(trial.major).key
    wanted = {key(name): value for name, value in wanted.items()}
    for name, value in wanted.items():
        if name in found and not same_meaning(name, value, found[name], trial):
            return Symptom.CHANGED, name
    for symptom, names, others in (Symptom.DROPPED, wanted, found), (Symptom.ADDED, found, wanted):
        for name in names:
            if name not in others:
                return symptom, name
    return None


def same_meaning(name: str, first: str, second: str, trial: Trial) -> bool:
    setting = guc.catalog(trial.major).find(name)
    if first == second or setting is None or "\0" in first + second:
        return first == second
    if setting.type == "real" and _differ_as_numbers(first, second):
        return False  # the server shows only six digits
    if guc.check_value(name, first, version=trial.major).undecided and setting.type != "string":
        return True
    one, other = (
        trial.oracle.evaluate(guc.render({name: text})).setting(name) for text in (first, second)
    )
    return one == other and one not in (None, _HIDDEN_VALUE)


def _differ_as_numbers(first: str, second: str) -> bool:
    try:
        return not math.isclose(float(first), float(second), rel_tol=1e-12)
    except ValueError:
        return False


def may_start(conf: str, trial: Trial, files: Mapping[str, str] | None = None) -> bool:
    """False for invalid input, with which a subject that does not validate may do as it likes."""
    return guc.evaluate(conf, version=trial.major, files=files or {}).ok


def starts_anywhere(conf: str, trial: Trial, files: Mapping[str, str] | None = None) -> bool:
    """Whether the server takes every value, and nothing else could stop it on any host or build."""
    model = guc.evaluate(conf, version=trial.major, files=files or {})
    if not model.ok or model.undecided:
        return False
    values = trial.oracle.read(conf, files=files).values
    return not any(trial.oracle.check_value(name, value) for name, value in values.items())


def assignment(name: str, values: Mapping[str, str]) -> str:
    return f"{name} as {quoted(values[name])}" if name in values else f"no {name}"


def summary(reading: Reading) -> str:
    if not reading.ok:
        return f"will not start: {reading.problems[0].message}"
    return f"reads {listed(reading.values)}"


def listed(values: Mapping[str, str]) -> str:
    return ", ".join(assignment(name, values) for name in values) or "no setting"


def refusal(reply: Mapping[str, str]) -> str:
    return f"refused it: {reply['refused']}"


def is_utf8(table: Mapping[str, str]) -> bool:
    """Whether the protocol, which is JSON, can carry it."""
    return not _STRAY_BYTE.search("".join([*table, *table.values()]))
