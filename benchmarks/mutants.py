"""How many mistakes `conform` catches in code that we did not write.

mutmut's operators change a real tool's conf-handling code, one place at a time. Each mutant gets a
default run against the unchanged tool's baseline. mutants.toml labels those that pass.
"""

import argparse
import importlib.util
import os
import random
import shutil
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import libcst
import tomli
import yaml
from libcst.metadata import MetadataWrapper, PositionProvider
from mutmut.mutation.mutators import mutation_operators

from benchmarks.sandbox import MAJOR
from benchmarks.screen import Screen, Undecided, load
from pytest_walshadow import Oracle, SetupError
from pytest_walshadow.conform.baseline import Baseline
from pytest_walshadow.conform.findings import RoleRun
from pytest_walshadow.conform.report import ConformanceReport
from pytest_walshadow.conform.search import Search, SearchOptions, examine
from pytest_walshadow.runtime.pool import ServerPool
from pytest_walshadow.subjects import open_subject
from pytest_walshadow.subjects.protocol import ROLES
from pytest_walshadow.subjects.subject import Subject

TOOLS = tomli.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
# The mutants get another seed than the baseline, which must catch nothing by itself.
_OPTIONS = SearchOptions(seed=1, exitfirst=True)
# A change in these alters only what a person is told.
_MESSAGES = ("raise ", "assert ", "logger.", "warn(", "msg = ")


class Mutant(NamedTuple):
    id: str
    """Its file, its line, and its number among the changes there."""
    file: str
    roles: Sequence[str]
    module: libcst.Module
    statement: libcst.CSTNode
    """The one at the top of the module that holds the change."""
    old: libcst.CSTNode
    new: libcst.CSTNode

    @property
    def source(self) -> str:
        changed = self.statement.deep_replace(self.old, self.new)
        body = [changed if each is self.statement else each for each in self.module.body]
        return str(self.module.with_changes(body=body).code)

    def __str__(self) -> str:
        old, new = (" ".join(self.module.code_for_node(n).split()) for n in (self.old, self.new))
        return f"{self.id}: {old}  ->  {new}"


def _definitions(body: Sequence[libcst.CSTNode]) -> Iterator[tuple[str, libcst.CSTNode]]:
    """Each function's body and each assigned value, by its qualified name."""
    for node in body:
        if isinstance(node, libcst.ClassDef):
            inner = _definitions(node.body.body)
            yield from ((f"{node.name.value}.{name}", each) for name, each in inner)
        elif isinstance(node, libcst.FunctionDef):
            yield node.name.value, node.body
        elif isinstance(node, libcst.SimpleStatementLine):
            match node.body[0]:
                case libcst.Assign(targets=[libcst.AssignTarget(libcst.Name(name))], value=value):
                    yield name, value
                case libcst.AnnAssign(libcst.Name(name), value=libcst.BaseExpression() as value):
                    yield name, value


def _nodes(node: libcst.CSTNode, module: libcst.Module) -> Iterator[libcst.CSTNode]:
    is_statement = isinstance(node, libcst.BaseSmallStatement)
    if is_statement and module.code_for_node(node).startswith(_MESSAGES):
        return
    if not isinstance(node, libcst.Annotation):
        yield node
        for child in node.children:
            yield from _nodes(child, module)


def mutants(package: Path, code: Mapping[str, Mapping[str, str]]) -> Iterator[Mutant]:
    for file, roles_of in code.items():
        wrapper = MetadataWrapper(libcst.parse_module((package / file).read_bytes()))
        module, positions, seen = wrapper.module, wrapper.resolve(PositionProvider), Counter[int]()
        definitions = {
            name: (statement, node)
            for statement in module.body
            for name, node in _definitions([statement])
        }
        for name, roles in roles_of.items():
            statement, definition = definitions[name]
            for old in _nodes(definition, module):
                operators = (each for kind, _, each in mutation_operators if isinstance(old, kind))
                for new in (new for operator in operators for new in operator(old)):
                    seen[line := positions[old].start.line] += 1
                    key = f"{file}:{line}.{seen[line]}"
                    yield Mutant(key, file, roles.split(), module, statement, old, new)


class Trial(ExitStack):
    """A copy of one tool's package, which its adapter imports in place of the installed one."""

    def __init__(self, tool: str) -> None:
        super().__init__()
        self.tool, self._spec = tool, TOOLS[tool]["subject"]
        self.screens: dict[str, Screen] = {}

    def prepare(self, roles: Sequence[str] = ROLES) -> list[Mutant]:
        """Judge the unchanged tool. Returns its mutants, always shuffled alike."""
        directory = self.enter_context(tempfile.TemporaryDirectory(prefix="walshadow-mutants-"))
        found = importlib.util.find_spec(self.tool)
        assert found, f"{self.tool} is not installed"
        self.directory, self._package = directory, Path(directory, self.tool)
        shutil.copytree(Path(str(found.origin)).parent, self._package)
        os.environ["PYTHONPATH"] = directory
        sys.path.insert(0, directory)
        # Patroni's import reads a large YAML file, once for each mutant.
        self.enter_context(mock.patch("yaml.SafeLoader", yaml.CSafeLoader))
        warnings.simplefilter("ignore")  # the tool's own
        self.load()  # so that what it imports is loaded before any fork
        pool = self.enter_context(ServerPool("local"))
        self._oracle = oracle = self.enter_context(closing(Oracle(pool.get(MAJOR))))
        with open_subject(self._spec) as subject:
            roles = [role for role in subject.roles if role in roles]
            options = SearchOptions(is_strict=True)
            runs = [examine(subject, oracle, role, options) for role in roles]
            self._baseline = Baseline().updated(runs)
            for role in roles:
                search = Search(subject, oracle, role, _OPTIONS, self._baseline)
                self.screens[role] = Screen(search, self.load)
                if failure := self._verdict(search.result()):
                    sys.exit(f"the unchanged {self.tool} fails its own baseline: {failure}")
        everything = list(mutants(self._package, TOOLS[self.tool]["code"]))
        random.Random(0).shuffle(everything)
        return everything

    def load(self) -> Subject:
        return load(self.tool, self._spec)

    @contextmanager
    def mutated(self, mutant: Mutant) -> Iterator[None]:
        path = self._package / mutant.file
        original = path.read_bytes()
        try:
            _rewrite(path, mutant.source.encode())
            yield
        finally:
            _rewrite(path, original)

    def failure_of(self, mutant: Mutant, *, is_screened: bool) -> str | None:
        undecided = []
        with self.mutated(mutant):
            for role in mutant.roles:
                try:
                    if not is_screened:
                        undecided.append(role)
                    elif failure := self.screens[role].failure():
                        return failure
                except Undecided:
                    undecided.append(role)
            return next(filter(None, map(self._real_run, undecided)), None)

    def _real_run(self, role: str) -> str | None:
        try:
            with open_subject(self._spec, timeout=3) as subject:
                run = examine(subject, self._oracle, role, _OPTIONS, baseline=self._baseline)
        except SetupError:
            return "it cannot be imported"
        return self._verdict(run)

    def _verdict(self, run: RoleRun) -> str | None:
        report = ConformanceReport("", None, 1, {}, [run], self._baseline)
        if report.passed:
            return None
        return report.new[0].id if report.new else report.verdict()


def labels(tool: str) -> dict[str, str]:
    return {
        key: label
        for label in ("equivalent", "miss")
        for keys in TOOLS[tool].get(label, {}).values()
        for key in keys
    }


def _rewrite(path: Path, source: bytes) -> None:
    path.write_bytes(source)
    # Cached bytecode is told from stale by size and whole seconds, which two versions may share.
    Path(importlib.util.cache_from_source(str(path))).unlink(missing_ok=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.mutants", description=__doc__)
    parser.add_argument("tool", choices=TOOLS)
    parser.add_argument("ids", nargs="*", metavar="ID", help="only these mutants")
    parser.add_argument("--sample", type=int, metavar="N", help="only N mutants, always the same")
    parser.add_argument("--plain", action="store_true", help="give each a real run; much slower")
    args = parser.parse_intermixed_args()
    outcomes, label_of = Counter[str](), labels(args.tool)
    with Trial(args.tool) as trial:
        everything = trial.prepare()
        chosen = [each for each in everything if not args.ids or each.id in args.ids]
        for mutant in chosen[: args.sample]:
            failure = trial.failure_of(mutant, is_screened=not args.plain)
            outcome = "caught" if failure else label_of.get(mutant.id, "unlabelled")
            outcomes[outcome] += 1
            print(f"{outcome:<11}{mutant!s:.400}  {failure or ''}", flush=True)
    faulty = outcomes.total() - outcomes["equivalent"]
    print(f"{outcomes.total()} of {len(everything)} mutants: {dict(outcomes)}")
    print(f"caught {outcomes['caught']} of the {faulty} that are not labelled equivalent")


if __name__ == "__main__":
    main()
