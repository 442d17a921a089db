"""Check each configuration on its majors, and gather the report.

The modules for [shadow] tables and for real servers are imported only when a run needs them: each
takes longer to import than a conf takes to check.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from typing import TYPE_CHECKING, Literal, NamedTuple

from pytest_walshadow import guc
from pytest_walshadow.check import fixes
from pytest_walshadow.check.configuration import (
    FILLER,
    NOT_CHECKED,
    UNREADABLE,
    Configuration,
    Files,
    LocatedProblem,
    not_checked,
)
from pytest_walshadow.check.discovery import STDIN, Finder
from pytest_walshadow.check.primary import Primary, data_directory_problems, read_primary
from pytest_walshadow.check.project import Projects, ignored_by_line, parse_codes
from pytest_walshadow.check.readers.arguments import COMMAND_LINE, add_options
from pytest_walshadow.check.report import Assessment, CheckReport
from pytest_walshadow.errors import SetupError
from pytest_walshadow.guc.lexer import INCLUDES
from pytest_walshadow.guc.problems import Diagnostic
from pytest_walshadow.guc.reader import MAX_BYTES, NotAFile
from pytest_walshadow.majors import DEFAULT_MAJORS, MAJORS, Version, parse_versions
from pytest_walshadow.output import shown, span

if TYPE_CHECKING:
    from pytest_walshadow.check.live import LiveServers

_Path = str | os.PathLike[str]
_TEMPLATED = "a template fills in this line"
# Ignoring one of these would pass a file that was never read.
_NO_VERDICT = (*UNREADABLE, "toml", "file")
_OF_THE_LINE = ("syntax", "include", "unknown-setting")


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
    path is missing, or if there is nothing that can be checked.
    """
    names = [
        os.fspath(each) for each in ([paths] if isinstance(paths, str | os.PathLike) else paths)
    ]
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

    def run(files: Files, servers: "LiveServers | None" = None) -> CheckReport:
        where = None if root is None else os.fspath(root)
        finder = Finder(
            files,
            checker.projects,
            at=at,
            root=where,
            kind=kind,
            lenient=skip_others,
            in_service=True,
        )
        found = finder.find(names) if names else [Configuration(COMMAND_LINE, "arguments")]
        assessments, refusals = [], finder.refusals
        for configuration in found:
            if reason := checker.why_unsupported(configuration):
                refusals.append(reason)
            elif arguments and configuration.kind == "toml":
                refusals.append(f"{shown(configuration.path)}: -c does not apply to [shadow]")
            else:
                add_options(configuration, arguments)
                assessments.append(checker.assess(configuration, files, servers))
        if refusals and not assessments:
            raise SetupError("\n".join(refusals))
        return CheckReport(assessments, refusals, finder.skipped)

    plan = fixes.plan(lambda files: run(files).assessments) if fix or diff else None
    if plan and not diff:
        plan.write()
    with ExitStack() as stack:
        servers = None
        if live:
            from pytest_walshadow.check.live import LiveServers  # noqa: PLC0415 (slow)

            servers = stack.enter_context(closing(LiveServers(backend, required=bool(listed))))
        report = run(Files(), servers)
        report.servers = servers.releases() if servers else []
    if plan:
        report.diff, report.fixed = plan.diff(), 0 if diff else plan.count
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
        if self.versions or configuration.major in (None, *MAJORS):
            return None
        return (
            f"{shown(configuration.label)} is for PostgreSQL {configuration.major}, which is not "
            f"supported; --pg checks it for any of {span(MAJORS)}"
        )

    def assess(
        self, configuration: Configuration, files: Files, servers: "LiveServers | None"
    ) -> Assessment:
        is_file = configuration.content is None and configuration.path != COMMAND_LINE
        project = self.projects.of(configuration.path if is_file else os.curdir)
        primary = self.primary.conf if self.primary else None
        stated = configuration.version or (primary.version if primary else None)
        versions = (
            self.versions
            or ((stated,) if stated and stated.major in MAJORS else ())
            or project.versions
            or tuple(map(Version, DEFAULT_MAJORS))
        )
        found: dict[Version, list[LocatedProblem]]
        try:
            if configuration.kind == "toml":
                found = dict(self._tables(configuration, versions, servers))
            else:
                found = {each: self._settings(configuration, each, servers) for each in versions}
            for version in versions if self.primary else ():
                assert self.primary
                found[version] += map(LocatedProblem, self.primary.problems(version.major))
        except guc.ConfError as error:  # the file could not be read, which no major changes
            last = [note for note in configuration.notes if note.problem == error.problem]
            found = {each: last or [LocatedProblem(error.problem)] for each in versions}

        comments = _Comments(configuration, files)
        ignored = set()
        for version, problems in found.items():
            found[version] = []
            for each in (_presentable(each, configuration) for each in problems):
                code = each.problem.code
                is_waived = code in self.ignore | project.ignore or comments.ignore(each.problem)
                if is_waived and code not in _NO_VERDICT:
                    ignored.add((code, each.problem.file, each.problem.line))
                else:
                    found[version].append(each)
        found = fixes.agreed_between_majors(found)
        return Assessment(configuration, found, self.strict or project.strict, len(ignored))

    def _tables(
        self, source: Configuration, versions: Sequence[Version], servers: "LiveServers | None"
    ) -> Iterator[tuple[Version, list[LocatedProblem]]]:
        from pytest_walshadow.check.shadow import check_tables, read_tables  # noqa: PLC0415 (slow)

        tables = read_tables(source)
        for version in versions:
            problems, entries = check_tables(
                source.path,
                tables,
                version.major,
                policy=self.policy,
                allow_unknown=self.allow_unknown,
                floor=self.primary.floor(version.major) if self.primary else None,
                with_conf=servers is not None,
            )
            if servers and entries is not None:
                problems = servers.confirm(version.major, entries, problems)
            yield version, [LocatedProblem(each, _guess_span(each)) for each in problems]

    def _settings(
        self, configuration: Configuration, version: Version, servers: "LiveServers | None"
    ) -> list[LocatedProblem]:
        config = configuration.config
        has_signal = config.standby
        config.standby |= self.primary is not None
        result = configuration.evaluate(*version)
        located = {
            each.problem: each
            for each in (self._located(each, configuration) for each in result.diagnostics)
            if each
        }
        if config.standby != has_signal:  # pg_basebackup -R will add the connection to the primary
            config.standby = has_signal
            located = {p: each for p, each in located.items() if p.line or p.severity == "error"}
        problems = [*located, *_undecided(result, configuration)]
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
        found = list(configuration.notes)
        for problem in problems:
            place = (problem.file, problem.line, (problem.name or "").lower())
            if problem in located:
                found.append(located[problem])
            elif place in entries:
                found.append(configuration.locate(problem, entries[place], "value"))
            else:
                found.append(LocatedProblem(problem, _guess_span(problem)))
        return found

    def _located(self, found: Diagnostic, configuration: Configuration) -> LocatedProblem | None:
        problem, entry = found.problem, found.entry
        if entry in configuration.implied and problem.severity == "warning":
            return None
        if self.allow_unknown and problem.code == "unknown-setting":
            reason = "PostgreSQL has no such setting, but a fork may"
            problem = not_checked(problem.file, problem.line, problem.name, reason, problem.text)
        elif problem.code in _OF_THE_LINE and FILLER in (problem.text or ""):
            if problem.code != "unknown-setting" or FILLER in entry.name:
                problem = not_checked(problem.file, problem.line, None, _TEMPLATED, problem.text)
        elif problem.code == "include" and entry.value[:1] == "/" and "No such" in problem.message:
            hint = "if only the real host has it, use --root DIR or # walshadow: ignore[include]"
            problem = problem._replace(hint=hint)
        elif configuration.reword:
            problem = configuration.reword(problem)
        if position := configuration.positions.get(entry):
            located = configuration.locate(problem, entry, found.part)
            start = (position.value or position.name)[0] - position.text_column
            if problem.code == "octal" and (entry.text or "")[start:][:1] == "0" != entry.value[0]:
                return None  # YAML has turned 0777 into 511, which is the same mode
        else:
            located = LocatedProblem(problem, found.span or _guess_span(problem))
        is_open = problem.code == NOT_CHECKED
        return located if is_open else located._replace(fix=fixes.fix_for(found, configuration))


def _undecided(result: guc.Result, configuration: Configuration) -> Iterator[guc.Problem]:
    for name, reason in result.reasons.items():
        entry = result.entry(name) or guc.Entry(name, "")
        if entry not in configuration.implied:
            reason = _TEMPLATED if name in INCLUDES and "<U+E000>" in reason else reason
            yield not_checked(entry.file, entry.line, entry.name, reason, entry.text)


def _guess_span(problem: guc.Problem) -> tuple[int, int] | None:
    """For a line of the form name = value: the name, or the value if the problem is about that."""
    match = re.match(r"\s*([^\s=]+)\s*(?:=\s*)?('[^']*'|\"[^\"]*\"|[^\s#]+)?", problem.text or "")
    if not match or match[1].strip("\"'").lower() != (problem.name or "").lower():
        return None
    is_about_name = problem.code in ("unknown-setting", "owned", "upper-case", "duplicate", "name")
    start, end = match.span(2 if match[2] and not is_about_name else 1)
    return start + 1, end + 1


def _presentable(located: LocatedProblem, configuration: Configuration) -> LocatedProblem:
    """`located` with a file that exists, and with the marks of a placeholder put back."""
    problem = located.problem
    if problem.text and FILLER in problem.text:
        text = re.sub(f"{FILLER}+", lambda run: f"${{{'.' * (len(run[0]) - 3)}}}", problem.text)
        problem = problem._replace(text=text)
    if place := configuration.pinned.get(problem.file or ""):
        return LocatedProblem(problem._replace(file=place[0], line=place[1]))
    return located._replace(problem=problem._replace(file=problem.file or configuration.path))


class _Comments:
    """The `# walshadow: ignore[CODE]` comments of the files that have problems."""

    def __init__(self, configuration: Configuration, files: Files) -> None:
        self._files = files
        self._by_file: dict[str, Mapping[int, set[str]]] = {COMMAND_LINE: {}, STDIN: {}}
        if configuration.content is not None:
            self._by_file[configuration.path] = ignored_by_line(configuration.content)

    def ignore(self, problem: guc.Problem) -> bool:
        if not problem.file or not problem.line:
            return False
        if problem.file not in self._by_file:
            self._by_file[problem.file] = {}
            with suppress(OSError, NotAFile):
                content = self._files.read(problem.file, MAX_BYTES)
                self._by_file[problem.file] = ignored_by_line(content)
        return problem.code in self._by_file[problem.file].get(problem.line, ())
