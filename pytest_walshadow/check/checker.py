"""Check each configuration on its majors, and gather the report.

The modules for [shadow] tables and for real servers are imported only when a run needs them: each
takes longer to import than a conf takes to check.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import cache, partial
from typing import TYPE_CHECKING, Literal, NamedTuple

from pytest_walshadow import guc
from pytest_walshadow.atomic import update_files
from pytest_walshadow.check import fixes
from pytest_walshadow.check.configuration import Configuration, Reading
from pytest_walshadow.check.discovery import Finder
from pytest_walshadow.check.primary import Primary, data_directory_problems, read_primary
from pytest_walshadow.check.problems import NOT_CHECKED, ReportedProblem, located, not_checked
from pytest_walshadow.check.project import Projects, ignored_by_line, parse_codes
from pytest_walshadow.check.readers.arguments import COMMAND_LINE, add_options
from pytest_walshadow.check.report import Assessment, CheckReport
from pytest_walshadow.check.source import Files, has_placeholder, restore
from pytest_walshadow.check.statements import statement_diagnostics
from pytest_walshadow.errors import SetupError
from pytest_walshadow.guc.lexer import span_of
from pytest_walshadow.guc.problems import Diagnostic
from pytest_walshadow.guc.reader import MAX_BYTES, NotAFile
from pytest_walshadow.majors import DEFAULT_MAJORS, MAJORS, Version, parse_versions
from pytest_walshadow.output import shown, span, without_major

if TYPE_CHECKING:
    from pytest_walshadow.check.live import LiveServers

OWN_RULES = "what an image or an operator validates by itself, beyond the settings that it fixes"

_Path = str | os.PathLike[str]
# Ignoring one of these would pass a file that was never read.
_NO_VERDICT = ("limit", "yaml", "sql", "encoding", "toml", "file")
_OF_THE_LINE = ("syntax", "include", "unknown-setting")
_ON_THE_HOST = "if only the real host has it, use --root DIR or # walshadow: ignore[include]"


def check_paths(
    paths: _Path | Iterable[_Path],
    *,
    pg: int | str | Iterable[int | str] | None = None,
    strict: bool = False,
    ignore: Iterable[str] = (),
    root: _Path | None = None,
    at: str | None = None,
    arguments: Sequence[str] = (),
    primary: _Path | None = None,
    fix: bool = False,
    diff: bool = False,
    live: bool = False,
    backend: Literal["auto", "local", "container"] = "auto",
    kind: str | None = None,
    policy: str = "strict",
    allow_unknown: bool = False,
    skip_others: bool = False,
) -> CheckReport:
    """Do what `walshadow-conf check` does, and return the report instead of printing it.

    The keywords are the command's options: `arguments` is `-c` and `kind` is `--type`. `fix`
    writes the certain fixes, and `diff` only puts them in the report. With `skip_others`, a named
    file such as conf.d/a.conf is passed over if it is another program's. Raises SetupError if a
    path is missing, or if all that was named is something else than a configuration.
    """
    given = [paths] if isinstance(paths, str | os.PathLike) else paths
    names = [os.fspath(each) for each in given]
    if not names and not arguments:
        raise SetupError("nothing to check: name a file or a directory")
    is_piped = any(re.fullmatch(r"-|/dev/stdin|(/dev|/proc/self)/fd/\d+", name) for name in names)
    if is_piped and (fix or diff):
        raise SetupError("a pipe cannot be fixed; name a file")
    if primary in ("-", "/dev/stdin") and {"-", "/dev/stdin"} & set(names):
        raise SetupError("standard input cannot be both the primary and a standby; name a file")
    listed = [] if pg is None else [pg] if isinstance(pg, int | str) else list(pg)
    checker = _Checker(
        versions=parse_versions(",".join(map(str, listed))) if listed else (),
        strict=strict,
        ignore=parse_codes([ignore] if isinstance(ignore, str) else ignore),
        primary=None if primary is None else read_primary(os.fspath(primary)),
        policy=policy,
        allow_unknown=allow_unknown,
        projects=Projects(),
    )

    def run(
        files: Files, servers: "LiveServers | None" = None
    ) -> tuple[list[Assessment], list[str], list[ReportedProblem]]:
        reading = Reading(files, None if root is None else os.fspath(root), at, False, [], {})
        finder = Finder(reading, checker.projects, kind, is_lenient=skip_others)
        found = finder.find(names) if names else [Configuration(COMMAND_LINE, "arguments")]
        assessments, refusals = [], finder.refusals
        for configuration in found:
            if reason := checker.why_unsupported(configuration):
                reading.skip(configuration.path, reason)
            elif arguments and configuration.kind == "toml":
                refusals.append(f"{shown(configuration.path)}: -c does not apply to [shadow]")
            else:
                add_options(configuration, arguments)
                assessments.append(checker.assess(configuration, files, servers))
        if refusals and not assessments:
            raise SetupError("\n".join(refusals))
        if tools := [each.configuration.path for each in assessments if each.configuration.traits]:
            reading.skip(tools[0], OWN_RULES)
        return assessments, refusals, reading.skipped

    def make_plan() -> fixes.FixPlan:
        return fixes.plan(lambda files: run(files)[0])

    plan = make_plan() if diff else update_files(make_plan) if fix else None
    with ExitStack() as stack:
        servers = None
        if live:
            from pytest_walshadow.check.live import LiveServers  # noqa: PLC0415 (slow)

            servers = LiveServers(stack, backend, required=bool(listed))
        report = CheckReport(*run(Files(), servers))
        report.servers = servers.releases() if servers else []
    if plan:
        report.diff, report.fixed = plan.diff, 0 if diff else plan.fixed
    return report


class _Checker(NamedTuple):
    versions: tuple[Version, ...]
    strict: bool
    ignore: frozenset[str]
    primary: Primary | None
    policy: str
    allow_unknown: bool
    projects: Projects

    def why_unsupported(self, configuration: Configuration) -> str | None:
        """A major that is only likely does not keep a named file from being judged."""
        likely = set() if configuration.is_named else configuration.likely_versions
        majors = {v.major for v in ([configuration.version] if configuration.version else likely)}
        if self.versions or not majors or majors.intersection(MAJORS):
            return None
        part = configuration.label[len(configuration.path) + 2 : -1] or "it"
        return (
            f"{part} is for PostgreSQL {span(majors)}, which is not supported; "
            f"--pg checks it for any of {span(MAJORS)}"
        )

    def assess(
        self, configuration: Configuration, files: Files, servers: "LiveServers | None"
    ) -> Assessment:
        is_file = configuration.content is None and configuration.path != COMMAND_LINE
        project = self.projects.of(configuration.path if is_file else os.curdir)
        primary = self.primary.conf if self.primary else None
        own = configuration.version or (primary.version if primary else None)
        stated = [v for v in ([own] if own else configuration.likely_versions) if v.major in MAJORS]
        known = self.versions or sorted(stated, key=str) or project.versions
        versions: Sequence[Version] = known or tuple(map(Version, DEFAULT_MAJORS))
        comments, ignored = cache(partial(_comments, configuration, files)), set()
        hidden = self.ignore | project.ignore
        found: dict[ReportedProblem, set[Version]] = {}
        for version, each in self._problems(configuration, versions, servers):
            each = _presentable(each, configuration, version.major)
            on_line = comments(each.file).get(each.line, ()) if each.line else ()
            if each.code in (*hidden, *on_line) and each.code not in _NO_VERDICT:
                ignored.add((each.code, each.file, each.line))
            else:
                found.setdefault(each, set()).add(version)
        problems = fixes.agreed_between_majors(found, len(versions))
        if not known and not configuration.is_named and configuration.kind != "toml":
            versions, problems = _on_suitable_majors(versions, problems)
        strict = self.strict or project.strict
        return Assessment(configuration, versions, problems, strict, len(ignored))

    def _problems(
        self, source: Configuration, versions: Sequence[Version], servers: "LiveServers | None"
    ) -> Iterator[tuple[Version, ReportedProblem]]:
        if source.kind == "toml":
            from pytest_walshadow.check import shadow  # noqa: PLC0415 (slow)
            from pytest_walshadow.settings.validation import TableRules  # noqa: PLC0415 (slow)

            tables = shadow.read_tables(source)
        for version in versions:
            try:
                of_primary = self.primary.problems(version.major) if self.primary else []
            except guc.ConfError as error:
                yield version, located(error.problem)
                continue
            if source.failure:
                found = [source.failure]
            elif source.kind == "toml":
                rules = TableRules(version.major, self.policy, self.allow_unknown)
                floor = self.primary.floor(version.major) if self.primary else None
                problems, conf = shadow.check_tables(source.path, tables, rules, floor)
                if servers and conf:
                    problems = servers.confirm(version.major, conf(), problems)
                found = list(map(shadow.located_in_table, problems))
            else:
                found = self._settings(source, version, servers)
            yield from ((version, each) for each in (*found, *map(located, of_primary)))

    def _settings(
        self, configuration: Configuration, version: Version, servers: "LiveServers | None"
    ) -> list[ReportedProblem]:
        config = configuration.config
        has_signal = config.standby
        config.standby |= self.primary is not None
        result = configuration.evaluate(*version)
        placed = dict(self._placed(result.diagnostics, configuration))
        if config.standby != has_signal:  # pg_basebackup -R will add the connection to the primary
            config.standby = has_signal
            placed = {p: each for p, each in placed.items() if p.line or p.severity == "error"}
        problems = [*placed, *_undecided(result, configuration)]
        if configuration.data_dir:
            problems += data_directory_problems(configuration.data_dir, result)
        if self.primary:
            problems += self.primary.standby_problems(result)
        if servers:
            has_more = config.arguments or config.placeholders or config.partial
            problems = servers.confirm(
                version.major,
                [each for each in result.entries if each not in config.placeholders],
                problems,
                path=configuration.path if configuration.is_on_disk and not has_more else None,
                is_complete=not config.partial and not config.placeholders,
            )
        entries = {(e.file, e.line, e.name.lower()): e for e in configuration.positions}
        found = configuration.notes_on(version.major)
        for problem in problems:
            place = (problem.file, problem.line, (problem.name or "").lower())
            if problem in placed:
                found.append(placed[problem])
            elif place in entries:
                found.append(configuration.locate(problem, entries[place], "value"))
            else:
                columns = span_of(problem.text, "value") if problem.text else None
                found.append(located(problem, columns))
        alone = statement_diagnostics(configuration, version)
        return found + [each for _, each in self._placed(alone, configuration)]

    def _placed(
        self, diagnostics: Iterable[Diagnostic], configuration: Configuration
    ) -> Iterator[tuple[guc.Problem, ReportedProblem]]:
        """Each of the model's problems that holds for this kind of file, with columns and fix."""
        for found in diagnostics:
            problem, entry = found.problem, found.entry
            if entry in configuration.implied and problem.severity == "warning":
                continue
            is_open = has_placeholder(
                entry.name if problem.code == "unknown-setting" else entry.text or ""
            )
            if self.allow_unknown and problem.code == "unknown-setting":
                problem = not_checked(entry, "PostgreSQL has no such setting, but a fork may")
            elif problem.code in _OF_THE_LINE and is_open:
                problem = not_checked(entry._replace(name=""), "a template fills in this line")
            elif found.is_missing and entry.value.startswith("/"):
                problem = problem._replace(hint=_ON_THE_HOST)
            elif configuration.reword:
                problem = configuration.reword(found)
            if position := configuration.positions.get(entry):
                placed = configuration.locate(problem, entry, found.part)
                start = (position.value or position.name)[0] - position.text_column
                typed = (entry.text or "")[start:]
                if problem.code == "octal" and typed[:1] == "0" and entry.value[:1] != "0":
                    continue  # YAML has turned 0777 into 511, which is the same mode
            else:
                placed = located(problem, found.span)
            fix = None if problem.code == NOT_CHECKED else fixes.fix_for(found, configuration)
            yield problem, placed._replace(fix=fix)


def _on_suitable_majors(
    versions: Sequence[Version], problems: list[ReportedProblem]
) -> tuple[Sequence[Version], list[ReportedProblem]]:
    """A file that nobody named, and whose major nothing tells, is taken to be for one it suits.

    What only the other majors refuse is then a warning.
    """
    refusing: dict[tuple[str | None, int | None], set[int]] = {}
    for each in problems:
        if each.severity == "error":
            refusing.setdefault((each.file, each.line), set()).update(each.majors)
    some = {place: majors for place, majors in refusing.items() if len(majors) < len(versions)}
    if not (suitable := [v for v in versions if all(v.major not in m for m in some.values())]):
        return versions, problems
    return suitable, [
        each._replace(severity="warning") if (each.file, each.line) in some else each
        for each in problems
    ]


def _undecided(result: guc.Result, configuration: Configuration) -> Iterator[guc.Problem]:
    for name, reason in result.reasons.items():
        entry = result.entry(name) or guc.Entry(name, "")
        if entry not in configuration.implied:
            yield not_checked(entry, reason)


def _presentable(
    found: ReportedProblem, configuration: Configuration, major: int
) -> ReportedProblem:
    """`found` in words that majors can share, in a file that exists, and as the user typed it."""
    found = found._replace(
        file=found.file or configuration.path,
        name=found.name and restore(found.name),
        message=restore(without_major(found.message, major)),
        hint=found.hint and restore(found.hint),
        text=found.text and restore(found.text),
        majors=(),
    )
    if place := configuration.pinned.get(found.file or ""):
        return located(guc.Problem(*found[:8])._replace(file=place[0], line=place[1]))
    return found


def _comments(configuration: Configuration, files: Files, path: str) -> Mapping[int, set[str]]:
    """The codes that `# walshadow: ignore[CODE]` hides on each line of a file."""
    if configuration.content is not None and path == configuration.path:
        return ignored_by_line(configuration.content)
    with suppress(OSError, NotAFile):
        return ignored_by_line(files.read(path, MAX_BYTES))
    return {}
