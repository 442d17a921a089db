"""Count the branches of PostgreSQL's configuration code that the default suite takes.

    apt-get source --download-only postgresql-18
    python -m benchmarks.branches /var/tmp/instrumented --source postgresql-18_18.6.orig.tar.bz2

The first run builds a server in that directory, which the server's account must be able to reach.
It needs clang with its profile runtime, llvm, make, bison, flex and perl. Later runs need no
`--source`. Each way of a condition counts as one branch; those inside macros are left out. The
exit status is 1 if too few are taken, or if one that is not taken has no reason in branches.toml.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import tomli

TARGET = 0.90
REASONS_FILE = Path(__file__).with_suffix(".toml")

_HOOKS = "every check hook"
# The functions that count, by file under src/backend.
FUNCTIONS = {
    "utils/misc/guc-file.c": """
        ProcessConfigFile ParseConfigFile ParseConfigFp ParseConfigDirectory DeescapeQuotedString
        record_config_file_error FreeConfigVariables FreeConfigVariable GUC_flex_fatal
    """,
    "utils/misc/conffiles.c": "AbsoluteConfigLocation GetConfFilesInDir",
    "utils/misc/guc.c": """
        ProcessConfigFileInternal parse_int parse_real convert_to_base_unit
        config_enum_lookup_by_name parse_and_validate_value
        find_option guc_name_compare valid_custom_variable_name assignable_custom_variable_name
    """,
    "utils/adt/bool.c": "parse_bool_with_len",
    "utils/adt/varlena.c": "SplitIdentifierString SplitDirectoriesString",
    "commands/variable.c": _HOOKS,
    "utils/error/elog.c": _HOOKS,
    "replication/syncrep.c": _HOOKS,
    "access/transam/xlog.c": _HOOKS,
    "access/transam/xlogrecovery.c": _HOOKS,
    "tcop/postgres.c": _HOOKS,
}
_PARTS = """
    backend backend/snowball backend/utils/mb/conversion_procs backend/replication/libpqwalreceiver
    include timezone pl/plpgsql interfaces/libpq bin/initdb bin/psql bin/pg_ctl bin/pg_basebackup
    bin/pg_controldata bin/pg_resetwal bin/pg_checksums
"""
_STEP_TIMEOUT = 3600


class Branch(NamedTuple):
    file: str
    line: int
    function: str
    condition: str
    way: bool
    is_taken: bool

    @property
    def label(self) -> str:
        """As branches.toml names it, which holds when lines move."""
        return f"{self.function}: {self.condition} is {str(self.way).lower()}"


def run(*command: str | Path, cwd: Path, env: dict[str, str] | None = None) -> str:
    try:
        done = subprocess.run(
            command,
            cwd=cwd,
            env=os.environ | (env or {}),
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_STEP_TIMEOUT,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        sys.exit(f"cannot run {command[0]}: {error}")
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{(done.stdout + done.stderr)[-6000:]}")
    return done.stdout


def build(directory: Path, archive: Path) -> None:
    source = directory / "source"
    source.mkdir(parents=True)
    run("tar", "-xf", archive.resolve(), "--strip-components=1", cwd=source)
    # %c maps the counters to their file, so that a server that is killed counts too. All its
    # processes share them, and one lost update would make a branch look taken, hence `atomic`.
    (source / "src/Makefile.custom").write_text(
        f"{' '.join(Path(file).with_suffix('.o').name for file in FUNCTIONS)}: CFLAGS += "
        f"-fprofile-instr-generate={directory}/profiles/pg%m%c.profraw -fcoverage-mapping "
        "-fprofile-update=atomic -mllvm -runtime-counter-relocation\n"
        "LDFLAGS_EX_BE += -fprofile-instr-generate\n"
    )
    options = ("--without-icu", "--without-readline", "--without-zlib", "CC=clang", "CFLAGS=-O0")
    run("./configure", f"--prefix={directory}/install", *options, cwd=source)
    run("make", "-C", "src/backend", "generated-headers", cwd=source)
    for part in _PARTS.split():
        run("make", f"-j{os.cpu_count()}", "-C", f"src/{part}", "install", cwd=source)


def reset_counts(directory: Path) -> str:
    """Leave one new file of counters that any account can write. Returns the server's major."""
    profiles = directory / "profiles"
    profiles.mkdir(exist_ok=True)
    profiles.chmod(0o777)
    for path in profiles.iterdir():
        path.unlink()
    version = run(directory / "install/bin/postgres", "--version", cwd=directory)
    for path in profiles.iterdir():
        path.chmod(0o666)
    return str(re.findall(r"\d+", version)[0])


def run_suite(directory: Path, pytest_args: Sequence[str]) -> None:
    major = reset_counts(directory)
    env = {f"WALSHADOW_PG{major}_BINDIR": f"{directory}/install/bin"}
    env["WALSHADOW_CACHE_DIR"] = f"{directory}/cache"
    pytest = [sys.executable, "-m", "pytest", "-p", "walshadow", "-q", "--walshadow-conformance"]
    pytest += [f"--walshadow-pg={major}", "--walshadow-backend=local", "-p", "no:cacheprovider"]
    with tempfile.TemporaryDirectory() as empty:
        # This caches a new cluster, so that what initdb does is not counted.
        run(*pytest, "-k", "test_defaults", cwd=Path(empty), env=env)
        reset_counts(directory)
        print(run(*pytest, *pytest_args, cwd=Path(empty), env=env).splitlines()[-1])


def branches(directory: Path) -> Iterator[Branch]:
    backend = directory / "source/src/backend"
    prototypes = (directory / "source/src/include/utils/guc_hooks.h").read_text()
    hooks = re.findall(r"extern bool (check_\w+)", prototypes)
    run(
        "llvm-profdata", "merge", "-o", "merged", *(directory / "profiles").iterdir(), cwd=directory
    )
    export = run(
        "llvm-cov", "export", "install/bin/postgres", "-instr-profile=merged", cwd=directory
    )
    functions = json.loads(export)["data"][0]["functions"]
    for file, wanted in FUNCTIONS.items():
        names = set(hooks if wanted == _HOOKS else wanted.split())
        lines = (backend / file).read_text().split("\n")
        own = [each for each in functions if each["filenames"][0].endswith(f"/{file}")]
        found = {each["name"].rpartition(":")[2]: each for each in own}
        if wanted != _HOOKS and (missing := names - found.keys()):
            sys.exit(f"{file} has no function {min(missing)}; update FUNCTIONS for this major")
        for name in names & found.keys():
            seen = Counter[str]()
            for line, column, last, end, if_true, if_false, macro, *_ in sorted(
                found[name]["branches"]
            ):
                text = "\n".join(lines[line - 1 : last])
                text = " ".join(
                    text[column - 1 : len(text) - len(lines[last - 1]) + end - 1].split()
                )
                if macro or text in ("true", "false", "0", "1"):
                    continue
                seen[text] += 1
                text += f" #{seen[text]}" if seen[text] > 1 else ""
                yield Branch(file, line, name, text, True, if_true > 0)
                if not text.startswith(("case ", "default")):  # a label has one way
                    yield Branch(file, line, name, text, False, if_false > 0)


def report(found: Sequence[Branch]) -> bool:
    reasons = {
        label: reason["why"]
        for reason in tomli.loads(REASONS_FILE.read_text())["reason"]
        for label in reason["branches"]
    }
    # llvm works some counts out by subtraction, which a longjmp or a kill can leave above zero.
    # So a branch with a reason is never counted as taken.
    rest = sorted(branch for branch in found if not branch.is_taken or branch.label in reasons)
    by_reason = Counter(reasons.get(branch.label) for branch in rest)
    for why, count in by_reason.most_common():
        print(f"\n{count} not taken: {why or f'NO REASON IS GIVEN IN {REASONS_FILE.name}'}")
        for branch in rest:
            if reasons.get(branch.label) == why:
                print(f"  {Path(branch.file).name}:{branch.line}  {branch.label}")
    taken = len(found) - len(rest)
    print(
        f"\n{taken} of {len(found)} branches taken: {taken / len(found):.1%} (target {TARGET:.0%})"
    )
    return taken >= TARGET * len(found) and None not in by_reason


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.branches",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("directory", type=Path, help="where the instrumented server is kept")
    parser.add_argument("--source", type=Path, help="a tar archive of PostgreSQL 18's source")
    parser.add_argument("-k", metavar="EXPRESSION", help="run only these tests of the suite")
    args = parser.parse_args()
    directory = args.directory.resolve()
    if args.source:
        if (directory / "source").exists():
            parser.error(f"{directory} already holds a build; remove it, or leave out --source")
        build(directory, args.source)
    elif not (directory / "install/bin/postgres").exists():
        parser.error(f"{directory} holds no build; give --source")
    run_suite(directory, ["-k", args.k] if args.k else [])
    return 0 if report(list(branches(directory))) else 1


if __name__ == "__main__":
    sys.exit(main())
