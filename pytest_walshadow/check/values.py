"""The values that one configuration gives: read them for `show` and `diff`, and change them."""

import copy
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from pytest_walshadow import guc
from pytest_walshadow.atomic import update_files
from pytest_walshadow.check.configuration import Configuration
from pytest_walshadow.check.discovery import find_configurations
from pytest_walshadow.check.shadow import check_tables, read_tables
from pytest_walshadow.errors import SetupError, WalshadowError
from pytest_walshadow.guc.editor import Draft
from pytest_walshadow.guc.outcome import UNREADABLE
from pytest_walshadow.guc.problems import problem_at
from pytest_walshadow.guc.writer import require_writable
from pytest_walshadow.majors import DEFAULT_MAJORS, Version, require_supported
from pytest_walshadow.masking import mask_problem, mask_value, visible
from pytest_walshadow.output import shown
from pytest_walshadow.settings.validation import TableRules


class ProblemsError(WalshadowError):
    """A configuration has errors that keep a command from doing what it was asked."""

    def __init__(self, outcome: str, problems: Iterable[guc.Problem]) -> None:
        lines = (visible(str(mask_problem(problem))) for problem in problems)
        super().__init__("\n".join([outcome, *lines]))


class ValueInForce(NamedTuple):
    """`value` is as SHOW gives it, and masked. Without `file`, it is a default."""

    name: str
    value: str | None
    file: str | None
    line: int | None
    not_checked: str | None


def find_one(
    path: str, *, at: str | None = None, root: str | None = None, name: str | None = None
) -> Configuration:
    """The configuration at `path`. Of several, `name` picks a service or a cluster."""
    found = find_configurations([path], at=at, root=root)
    chosen = [each for each in found if not name or f"({name})" in each.label or each.path == name]
    # A Compose file also gives its services as each override file changes them.
    chosen = [each for each in chosen if each.path == path] or chosen
    if len(chosen) != 1 or chosen[0].kind == "empty":
        labels = ", ".join(each.label for each in found if each.kind != "empty")
        if not labels:
            raise SetupError(f"{shown(path)} holds no PostgreSQL settings")
        remedy = "give the path of one" if os.path.isdir(path) else "choose one with --name"
        raise SetupError(f"{shown(path)} holds {shown(labels)}; {remedy}")
    return chosen[0]


def choose_version(asked: Version | None, *configurations: Configuration) -> Version:
    """What was asked for, or else what the files say, or else the newest major that they suit."""
    if asked:
        return asked
    stated = [each.version for each in configurations if each.version]
    if len({version.major for version in stated}) > 1:
        raise SetupError(
            f"the files are for PostgreSQL {' and '.join(map(str, stated))}, and a new major is "
            "neither a reload nor a restart; see `diff FROM TO FILE`, or compare them with --pg"
        )
    if stated:
        require_supported(stated[-1].major)
        return stated[-1]

    def error_count(major: int) -> int:
        results = (evaluate(each, Version(major)) for each in configurations if each.kind != "toml")
        return sum(len(result.errors) for result in results)

    return Version(min(reversed(DEFAULT_MAJORS), key=error_count))


def evaluate(configuration: Configuration, version: Version) -> guc.Result:
    """The model's verdict. A ch-config.toml stands for the conf that walshadow makes of it."""
    if configuration.kind != "toml":
        result = configuration.evaluate(*version)
        notes = configuration.notes_on(version.major)
        if refusals := [guc.Problem(*each[:8]) for each in notes if each.severity == "error"]:
            raise ProblemsError(f"{shown(configuration.label)} never reaches a server:", refusals)
        return result
    rules = TableRules(version.major, "postgres", False)
    problems, conf = check_tables(configuration.path, read_tables(configuration), rules)
    if not conf:
        errors = (problem for problem in problems if problem.severity == "error")
        raise ProblemsError(f"walshadow would refuse {shown(configuration.path)}:", errors)
    # walshadow's own lines, and its defaults, depend on a layout and a host that are not known.
    return evaluate_entries((entry for entry in conf() if entry.line), version)


def evaluate_entries(entries: Iterable[guc.Entry], version: Version) -> guc.Result:
    config = guc.Config()
    config.partial = True
    config.add(entries)
    return guc.evaluate_config(config, guc.catalog(version.major).at_minor(version.minor))


def without_errors(result: guc.Result, version: Version) -> guc.Result:
    """The verdict on a refused configuration's other lines."""
    if unread := [error for error in result.errors if error.code in UNREADABLE[1:]]:
        raise ProblemsError("the configuration cannot be read in full:", unread)
    faulty = {(error.file, error.line) for error in result.errors}
    kept = (entry for entry in result.entries if (entry.file, entry.line) not in faulty)
    return result if result.ok else evaluate_entries(kept, version)


def values_in_force(result: guc.Result, names: Sequence[str]) -> list[ValueInForce]:
    """The named settings, or else all that the configuration sets."""
    known = result.catalog
    values = []
    for key in dict.fromkeys(map(known.key, names)) or sorted(
        {known.key(entry.name) for entry in result.entries}
    ):
        setting, entry = known.settings.get(key), result.entry(key)
        if not setting and not entry:
            verdict = guc.check_value(key, "", version=result.version)
            setting = known.with_extensions().settings.get(key)
            if not verdict.ok:
                raise ProblemsError("there is no such setting:", verdict.problems)
        value, reason = result.show(key), result.reasons.get(key)
        if value is None and entry:
            value, reason = entry.value, reason or "only a running server can tell how it shows"
        elif value is None and setting:
            reason = f"the default depends on the {setting.varies or 'library being loaded'}"
        name = setting.name if setting else key
        file, line = (entry.file, entry.line) if entry else (None, None)
        values.append(ValueInForce(name, value and mask_value(name, value), file, line, reason))
    return values


def change_settings(
    path: str, values: Mapping[str, str], unset: Sequence[str], asked: Version | None
) -> tuple[guc.Result, guc.Result, Version]:
    """Edit a conf in place, unless that adds an error. Returns the verdicts before and after."""
    done = update_files(lambda: _plan_edit(path, values, unset, asked))
    return done.result, evaluate(find_one(path), done.version), done.version


class _Edit(NamedTuple):
    before: Mapping[str, bytes]
    changed: Mapping[str, bytes]
    result: guc.Result
    version: Version


def _plan_edit(
    path: str, values: Mapping[str, str], unset: Sequence[str], asked: Version | None
) -> _Edit:
    configuration = find_one(path)
    if configuration.kind != "conf" or configuration.content is not None:
        raise SetupError(f"{shown(path)} is not a conf file or a data directory; edit it by hand")
    own = guc.Config()
    own.read_path(configuration.path if os.path.isdir(path) else path)
    stated = asked or configuration.version
    versions = [stated] if stated else map(Version, reversed(DEFAULT_MAJORS))
    results = {version: evaluate(configuration, version) for version in versions}
    fewest, refusals = min(len(result.errors) for result in results.values()), []
    for version, before in results.items():
        if len(before.errors) > fewest:
            continue  # the file is not meant for this major
        if not (errors := _new_errors(before, own, values, unset)):
            draft = Draft(own, version.major, values, unset)
            judged = {os.path.realpath(file): data for file, data in before.config.files.items()}
            read = {file: judged.get(file, data) for file, data in draft.before.items()}
            return _Edit(read, draft.changed, before, version)
        refusals.append(errors)
    raise ProblemsError("nothing was changed:", refusals[0])


def _new_errors(
    before: guc.Result, own: guc.Config, values: Mapping[str, str], unset: Sequence[str]
) -> list[guc.Problem]:
    """What the edit would break, and the lines outside `own` that would defeat it."""
    known, config = before.catalog, copy.copy(before.config)
    keys = set(map(known.key, [*values, *unset]))
    config.conf_entries, config.auto_entries = (
        [entry for entry in entries if known.key(entry.name) not in keys]
        for entries in (config.conf_entries, config.auto_entries)
    )
    for name, value in values.items():
        require_writable(guc.Entry(name, value))
        config.conf_entries.append(guc.Entry(name, value, text=f"{name} = {guc.quote(value)}"))
    after = guc.evaluate_config(config, guc.catalog(known.major).at_minor(known.minor))
    old = {(error.code, error.message) for error in before.errors}
    errors = [error for error in after.errors if (error.code, error.message) not in old]
    errors += [each for each in after.warnings if each.code == "extension-value" and not each.file]
    for name in unset:
        if not before.entry(name):  # a misspelt name must not pass for a removed line
            problems = guc.check_value(name, "", version=known.major).problems
            errors += [problem for problem in problems if problem.code == "unknown-setting"]

    reached = set(map(os.path.realpath, own.files))
    outside = [os.path.realpath(entry.file or "") not in reached for entry in before.entries]
    start = outside.index(False) if False in outside else 0
    for index, entry in enumerate(before.entries):
        # An earlier line is overridden by a new value, but takes effect if this one is removed.
        in_the_way = keys if index >= start else set(map(known.key, unset))
        if outside[index] and known.key(entry.name) in in_the_way:
            message = f"{entry.name} is also set here, outside {next(iter(own.files))}"
            hint = "name the main conf, so that all its files can be changed"
            errors.append(
                problem_at(entry._replace(name="", text=None), "overridden", message, hint)
            )
    return errors
