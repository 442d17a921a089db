"""Asking the model and a server the same question, and saying where they differ."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from pytest_walshadow import guc
from pytest_walshadow.guc.catalogs import minor_of
from pytest_walshadow.guc.evaluation import evaluate_value
from pytest_walshadow.guc.reader import MAIN_FILE
from pytest_walshadow.guc.reload import Reload, evaluate_reload
from pytest_walshadow.guc.traits import DEBIAN_SETTINGS, DEVELOPER_SETTINGS
from pytest_walshadow.servers.oracle import Oracle, ReloadAnswer, disagreements
from pytest_walshadow.servers.oracle.answers import ServerSetting

Files = Mapping[str, str]

# Settings whose presence, default, range or members depend on configure's options or the platform.
_BY_BUILD = frozenset(
    """
    backend_flush_after bgwriter_flush_after checkpoint_flush_after debug_discard_caches
    default_toast_compression dynamic_shared_memory_type effective_io_concurrency io_combine_limit
    io_max_combine_limit maintenance_io_concurrency port segment_size shared_memory_type ssl_ciphers
    ssl_ecdh_curve ssl_groups ssl_tls13_ciphers syslog_facility update_process_title wal_sync_method
    """.split()  # noqa: SIM905
).union(DEVELOPER_SETTINGS, DEBIAN_SETTINGS)
_START_STRIDE = 16  # some sizes must be a multiple of this


class CatalogDifference(NamedTuple):
    key: str
    text: str
    is_expected: bool
    """Whether the server's build or minor release explains it. If not, the catalog is wrong."""


class ServerModel:
    """The model, fitted to the release, the settings and the traits of one server."""

    def __init__(self, oracle: Oracle) -> None:
        release, minor = oracle.release, minor_of(oracle.release)
        recorded = guc.catalog(oracle.version).at_minor(minor)
        listed = {key: each for key, each in recorded.settings.items() if not each.hidden}
        settings = {key: each for key, each in recorded.settings.items() if each.hidden}
        found: list[tuple[str, str]] = []
        for key in sorted({*listed, *oracle.settings}):
            if key not in listed:
                found.append((key, "the catalog lacks it"))
            elif key not in oracle.settings:
                found.append((key, "the server lacks it"))
            else:
                facts = _other_facts(listed[key], oracle.settings[key])
                settings[key] = _with_facts(listed[key], facts)
                found += (
                    (key, f"its {field} is {fact!r}, not {getattr(listed[key], field)!r}")
                    for field, fact in facts.items()
                )
        is_unrecorded = recorded.is_past_the_record or (minor < 0 and release != recorded.release)
        arriving = {key for key, (last, first) in recorded.arrivals.items() if last < minor < first}
        # A setting that a minor has added may well get new rules in the next.
        unsettled = recorded.arrivals.keys() & settings.keys() if is_unrecorded else set()
        found += (
            (key, "a recent minor added it, so it is not judged") for key in sorted(unsettled)
        )
        self.differences: Sequence[CatalogDifference] = [
            CatalogDifference(key, text, is_unrecorded or key in _BY_BUILD or key in arriving)
            for key, text in found
        ]
        """Where pg_settings contradicts the catalog of this minor. The model follows the server."""
        self.catalog = recorded.with_settings(settings)
        self.traits = oracle.traits
        self._unknown = (oracle.settings.keys() - listed.keys()) | unsettled
        self.settings = {key: each for key, each in settings.items() if key not in self._unknown}
        """The settings on which the model can be held to this server."""

    def evaluate(self, text: str, files: Files | None = None) -> guc.Result:
        config = guc.Config.from_memory(text, files or {})
        return guc.evaluate_config(config, self.catalog, self.traits, plain=True)

    def check_value(self, name: str, value: str) -> guc.Verdict:
        return evaluate_value(name, value, self.catalog, self.traits)

    def knows(self, entries: Iterable[guc.Entry]) -> bool:
        """False if a line names a setting of this server whose rules were never recorded."""
        return not any(self.catalog.key(entry.name) in self._unknown for entry in entries)

    def other_values(self) -> dict[str, str]:
        """For nearly every setting, a value that is not its default. Together they start."""
        choices = {key: _other_values(setting) for key, setting in self.settings.items()}
        while True:
            chosen = {key: values[0] for key, values in choices.items() if values}
            result = self.evaluate(guc.render(chosen))
            doubted = {self.catalog.key(fault.entry.name) for fault in result.state.faults}
            if not (doubted := doubted | result.undecided):
                return chosen
            for key in doubted:
                choices[key].pop(0)


_MODELS: WeakKeyDictionary[Oracle, ServerModel] = WeakKeyDictionary()


def model_of(oracle: Oracle) -> ServerModel:
    if oracle not in _MODELS:
        _MODELS[oracle] = ServerModel(oracle)
    return _MODELS[oracle]


def _other_facts(ours: guc.Setting, theirs: ServerSetting) -> dict[str, Any]:
    """The fields of a setting that pg_settings gives otherwise."""
    if ours.varies and ours.context == "internal":
        return {}  # server_version_num has its own value for its bounds
    facts: dict[str, Any] = {
        field: getattr(theirs, field)
        for field in ("type", "context", "unit", "default")
        if getattr(theirs, field) != getattr(ours, field)
        and not (field == "default" and ours.varies)
    }
    for field, text in (("min", theirs.min), ("max", theirs.max)):
        bound = None if text is None else int(text) if theirs.type == "integer" else float(text)
        recorded = getattr(ours, field)
        tolerance = 1e-5 if theirs.type == "real" else 0  # pg_settings prints six digits
        if bound != recorded and (
            bound is None
            or recorded is None
            or not math.isclose(bound, recorded, rel_tol=tolerance)
        ):
            facts[field] = bound
    if set(theirs.values).symmetric_difference(ours.values).difference(ours.needs):
        facts["values"] = list(theirs.values)
    return facts


def _with_facts(setting: guc.Setting, facts: Mapping[str, Any]) -> guc.Setting:
    if "values" not in facts:
        return setting._replace(**facts)
    gone = set(setting.values).difference(facts["values"])
    spellings = {member.lower(): member for member in facts["values"]} | {
        spelling: member for spelling, member in setting.spellings.items() if member not in gone
    }
    return setting._replace(**facts, spellings=spellings)


def _other_values(setting: guc.Setting) -> list[str]:
    """Candidates for a value that is not the default, and modest enough to start with."""
    if setting.type in ("bool", "enum"):
        return [value for value in setting.values or ("on", "off") if value != setting.default]
    if setting.type == "string":
        return ["Other", setting.default or ""]
    default = float(setting.default or 0)
    steps = (_START_STRIDE, 1, -1) if setting.type == "integer" else (0.125, -0.125)
    return [f"{default + step:.10g}" for step in steps]


def compare(
    oracle: Oracle,
    text: str,
    files: Files | None = None,
    *,
    names: Iterable[str] | None = None,
    start: bool = False,
) -> list[str]:
    """Where the model, fitted to this server, is wrong about a start with a configuration."""
    model, answer = model_of(oracle), oracle.evaluate(text, files=files, start=start)
    if not model.knows(answer.entries):
        return []
    return disagreements(model.evaluate(text, files), answer, names)


def compare_reloads(oracle: Oracle, first: str | Files, *then: str | Files) -> list[str]:
    """Where the model is wrong about a server that starts with `first` and reloads the others.

    Each reload depends on the last, so this stops at the first that goes wrong.
    """
    model = model_of(oracle)

    def evaluate(conf: str | Files) -> guc.Result:
        return (
            model.evaluate(conf) if isinstance(conf, str) else model.evaluate(conf[MAIN_FILE], conf)
        )

    then = tuple(conf for conf in then if model.knows(evaluate(conf).entries))
    running: guc.Result | Reload = evaluate(first)
    for step, (conf, answer) in enumerate(zip(then, oracle.reload(first, *then), strict=False), 1):
        running = evaluate_reload(running, evaluate(conf))
        if running.is_applied and not answer.is_applied and running.reasons:
            break  # the model left open what voided this reload, and cannot follow from here
        if found := list(reload_disagreements(running, answer)):
            return [f"reload {step}, of {conf!a:.300}: {each}" for each in found]
    return []


def reload_disagreements(reload: Reload, answer: ReloadAnswer) -> Iterator[str]:
    """Where the model is wrong about one reload. Undecided and held-back names are left out."""
    if (reload.is_running, reload.is_applied) != (answer.is_running, answer.is_applied):
        yield f"the model says {reload}, the server logs {answer.log!a}"
        return
    if reload.errors and answer.is_running and "contains errors" not in answer.log:
        yield f"the server logs no error, the model says: {reload.errors[0]}"
    for key, theirs in answer.values.items():
        if (show := reload.show(key)) is not None and (
            ours := (reload.setting(key), show)
        ) != theirs:
            yield f"{key}: the model's setting and SHOW are {ours!a}, the server's {theirs[:]!a}"
    for key in sorted(reload.pending_restart ^ answer.pending_restart):
        if key in answer.values and key not in reload.reasons:
            side = "server" if key in answer.pending_restart else "model"
            yield f"{key}: only the {side} has it pending a restart"


def assert_none(found: Iterable[str]) -> None:
    """Fail with a line for each disagreement, since one fault often causes many."""
    __tracebackhide__ = True
    if lines := list(found):
        raise AssertionError("\n".join(lines))
