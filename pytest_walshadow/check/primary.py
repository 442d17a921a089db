"""What a data directory and a primary ask of a server, beyond what its conf says."""

import os
import struct
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from pytest_walshadow import guc
from pytest_walshadow.check.configuration import NO_START, Configuration
from pytest_walshadow.check.discovery import find_configurations
from pytest_walshadow.errors import SetupError
from pytest_walshadow.guc.problems import problem_at
from pytest_walshadow.guc.reader import MAIN_FILE
from pytest_walshadow.output import shown

# CheckRequiredParameterValues compares these. They stand in this order in ControlFileData.
FLOOR_NAMES = (
    "max_connections",
    "max_worker_processes",
    "max_wal_senders",
    "max_prepared_transactions",
    "max_locks_per_transaction",
)
CONTROL_FILE = os.path.join("global", "pg_control")

# From wal_level to floatFormat. Where they start varies by major, but floatFormat is a constant.
_CONTROL_FIELDS = struct.Struct("=i?3x5i?3xI")
_FLOAT_FORMAT = struct.pack("=d", 1234567.0)
_WAL_LEVEL_MINIMAL = 0


class ControlData(NamedTuple):
    """What the server last ran with, command line included."""

    is_minimal: bool
    floor: dict[str, int]


class Primary(NamedTuple):
    conf: Configuration | None
    control: ControlData | None
    path: str

    def floor(self, major: int) -> dict[str, int]:
        """The values that a hot standby must reach, but for any whose line is at fault."""
        return self.control.floor if self.control else self._conf_floor(major)

    def problems(self, major: int) -> list[guc.Problem]:
        """Why the primary itself can have no standby."""
        result = self.conf.evaluate(major) if self.conf else None
        found = list(result.errors) if result else []
        is_minimal = result is not None and _setting(result, "wal_level") == "minimal"
        if is_minimal or (self.control and self.control.is_minimal):
            message = "no standby can replay WAL that was written with wal_level = minimal"
            entry = (result.entry("wal_level") if result else None) or guc.Entry("wal_level", "")
            hint = "set wal_level = replica on the primary"
            found.append(problem_at(entry._replace(name="wal_level"), "floor", message, hint))
        return [problem._replace(file=problem.file or self.path) for problem in found]

    def standby_problems(self, standby: guc.Result) -> Iterator[guc.Problem]:
        floor = self.floor(standby.version)
        yield from _below(standby, floor, "the primary's", "would not start")
        if self.control:
            later = self._conf_floor(standby.version).items()
            raised = {name: value for name, value in later if value > floor[name]}
            for problem in _below(standby, raised, "the primary's conf, which says", "would stop"):
                message = f"{problem.message} once the primary is restarted"
                yield problem._replace(severity="warning", message=message)

    def _conf_floor(self, major: int) -> dict[str, int]:
        if not self.conf:
            return {}
        result = self.conf.evaluate(major)
        return {name: int(value) for name in FLOOR_NAMES if (value := _setting(result, name))}


def read_primary(path: str) -> Primary:
    """A primary, from its data directory or from any file that holds one configuration."""
    control = read_control(path) if os.path.isdir(path) else None
    if os.path.isdir(path) and os.path.lexists(os.path.join(path, MAIN_FILE)):
        path = os.path.join(path, MAIN_FILE)
    elif control:
        return Primary(None, control, path)
    found = [] if path.lower().endswith(".toml") else find_configurations([path])
    if len(found) != 1 or found[0].kind in ("toml", "empty"):
        raise SetupError(
            f"{shown(path)} is not the configuration of one primary; "
            f"name its {MAIN_FILE} or its data directory"
        )
    conf = found[0]
    control = control or (read_control(conf.data_dir) if conf.data_dir else None)
    return Primary(conf, control, conf.path)


def read_control(data_dir: str) -> ControlData | None:
    path = os.path.join(data_dir, CONTROL_FILE)
    if not os.path.isfile(path):
        return None
    with open(path, "rb") as file:
        data = file.read(512)
    start = data.find(_FLOAT_FORMAT) - _CONTROL_FIELDS.size
    if start < 0:
        raise SetupError(f"{shown(path)} is damaged, or comes from another kind of machine")
    wal_level, _, *floor, _, _ = _CONTROL_FIELDS.unpack_from(data, start)
    return ControlData(wal_level == _WAL_LEVEL_MINIMAL, dict(zip(FLOOR_NAMES, floor, strict=True)))


def data_directory_problems(data_dir: str, result: guc.Result) -> Iterator[guc.Problem]:
    """The checks of readRecoverySignalFile, validateRecoveryParameters and the control file."""

    def has(name: str) -> bool:
        return os.path.lexists(os.path.join(data_dir, name))

    def at(name: str, message: str, hint: str) -> guc.Problem:
        path = os.path.normpath(os.path.join(data_dir, name))
        return problem_at(guc.Entry(name, "", path), "data-directory", message + NO_START, hint)

    if has("recovery.conf"):
        hint = f"move its settings to {MAIN_FILE}, remove it, and create standby.signal"
        yield at("recovery.conf", "recovery.conf is not supported since PostgreSQL 12", hint)
    if has("standby.signal"):
        if control := read_control(data_dir):
            yield from _below(result, control.floor, "its pg_control's", "would not start")
    elif has("recovery.signal") and _setting(result, "restore_command") == "":
        hint = "set restore_command, or remove recovery.signal"
        yield at("recovery.signal", "recovery.signal needs a restore_command", hint)


def _below(
    standby: guc.Result, floor: Mapping[str, int], whose: str, outcome: str
) -> Iterator[guc.Problem]:
    if _setting(standby, "hot_standby") == "off":
        return
    for name, needed in floor.items():
        if (own := _setting(standby, name)) and int(own) < needed:
            entry = standby.entry(name)
            message = (
                f"{name} is {own}{'' if entry else ' (the default)'}, below {whose} {needed}, "
                f"so a hot standby {outcome}"
            )
            place = (entry or guc.Entry(name, ""))._replace(name=name)
            yield problem_at(place, "floor", message, f"set {name} = {needed} or more")


def _setting(result: guc.Result, name: str) -> str | None:
    """A value as its line gives it, even if other lines are at fault; None if this one is."""
    if entry := result.entry(name):
        return guc.check_value(name, entry.value, version=result.version).setting
    return guc.catalog(result.version).settings[name].default or ""
