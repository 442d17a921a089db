"""Judge a statement by itself: SET, ALTER ROLE or ALTER DATABASE, or an ALTER SYSTEM in an \\if."""

from collections.abc import Iterator

from pytest_walshadow import guc
from pytest_walshadow.check.configuration import Configuration, Statement
from pytest_walshadow.check.names import is_setting
from pytest_walshadow.check.problems import not_checked, with_outcome
from pytest_walshadow.guc.extensions import extension_of
from pytest_walshadow.guc.problems import Diagnostic, problem_at
from pytest_walshadow.majors import MAJORS, Version

# set_config_option's rules for a session, which also vet what a role or a database stores.
_NOT_IN_A_SESSION = {
    "postmaster": "changes only when the server starts",
    "sighup": "is the same for the whole server",
    "backend": "cannot change once a session has started",
    "superuser-backend": "cannot change once a session has started",
}
# These are about the server as a whole, of which one statement tells too little.
_OF_A_SERVER = ("conflict", "no-effect", "not-preloaded", "server-warning", "no-collector")


def statement_diagnostics(configuration: Configuration, version: Version) -> Iterator[Diagnostic]:
    known = guc.catalog(version.major).at_minor(version.minor)
    for statement in configuration.statements:
        found = list(_alone(statement, configuration, known))
        if statement.is_conditional and _fails(found):
            others = (_alone(statement, configuration, guc.catalog(major)) for major in MAJORS)
            is_former = is_setting(statement.entry.name) and not known.find(statement.entry.name)
            if is_former or not all(_fails(list(each)) for each in others):
                reason = "it fails on this major, but stands in an \\if"
                found = [_about(not_checked(statement.entry, reason), statement.entry)]
        yield from found
    if "alter_system_needs_known_names" in known.rules:
        yield from _not_loaded_yet(configuration.config, known)


def _fails(found: list[Diagnostic]) -> bool:
    return any(each.problem.severity == "error" for each in found)


def _about(problem: guc.Problem, entry: guc.Entry) -> Diagnostic:
    return Diagnostic(problem, entry, "name", None, None)


def _alone(
    statement: Statement, configuration: Configuration, known: guc.Catalog
) -> Iterator[Diagnostic]:
    entry, verb, _ = statement
    setting, config = known.find(entry.name), guc.Config()
    config.partial = True
    config.placeholders = {entry} & configuration.config.placeholders
    is_in_time = verb == "a connection" and setting and setting.context.endswith("backend")
    if verb == "ALTER SYSTEM":
        config.alter_system(entry)
    elif verb and setting and setting.context in _NOT_IN_A_SESSION and not is_in_time:
        message = f"{setting.name} {_NOT_IN_A_SESSION[setting.context]}; {verb} would fail"
        yield _about(problem_at(entry, "set", message, "use ALTER SYSTEM, or the conf"), entry)
        return
    else:
        config.add_arguments([entry])
    result = guc.evaluate_config(config, known, configuration.traits)
    for found in result.diagnostics:
        if found.problem.code not in _OF_A_SERVER:
            problem = with_outcome(found, f"{verb} would fail") if verb else found.problem
            yield found._replace(problem=problem)
    if reason := result.reasons.get(known.key(entry.name)):
        yield _about(not_checked(entry, reason), entry)


def _not_loaded_yet(config: guc.Config, known: guc.Catalog) -> Iterator[Diagnostic]:
    """On 16, ALTER SYSTEM knows an extension's settings only while its library is loaded."""
    for entry in config.alterations:
        if isinstance(entry, guc.Entry) and (extension := extension_of(entry.name, known)):
            reason = f"ALTER SYSTEM fails unless the server has already loaded {extension.library}"
            yield _about(not_checked(entry, reason), entry)
