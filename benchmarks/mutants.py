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
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import libcst
import tomli
from libcst.metadata import MetadataWrapper, PositionProvider
from mutmut.mutation.mutators import mutation_operators

from benchmarks.sandbox import MAJOR
from pytest_walshadow import Oracle, SetupError
from pytest_walshadow.conform.baseline import Baseline
from pytest_walshadow.conform.report import ConformanceReport
from pytest_walshadow.conform.search import SearchOptions, examine
from pytest_walshadow.runtime.pool import ServerPool
from pytest_walshadow.subjects import open_subject

_TOOLS = tomli.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
# A change in these alters only what a person is told.
_MESSAGES = ("raise ", "assert ", "logger.", "warn(", "msg = ")


class Mutant(NamedTuple):
    id: str
    """Its file, its line, and its number among the changes there."""
    file: str
    roles: Sequence[str]
    module: libcst.Module
    old: libcst.CSTNode
    new: libcst.CSTNode

    @property
    def source(self) -> str:
        changed = self.module.deep_replace(self.old, self.new)
        assert isinstance(changed, libcst.Module)
        return str(changed.code)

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
        definitions = dict(_definitions(module.body))
        for name, roles in roles_of.items():
            for old in _nodes(definitions[name], module):
                operators = (each for kind, _, each in mutation_operators if isinstance(old, kind))
                for new in (new for operator in operators for new in operator(old)):
                    seen[line := positions[old].start.line] += 1
                    yield Mutant(
                        f"{file}:{line}.{seen[line]}", file, roles.split(), module, old, new
                    )


class Trial:
    """A copy of one tool's package, which its adapter imports in place of the installed one."""

    def __init__(self, tool: str, directory: Path, oracle: Oracle) -> None:
        found = importlib.util.find_spec(tool)
        assert found, f"{tool} is not installed"
        self.package = shutil.copytree(Path(str(found.origin)).parent, directory / tool)
        os.environ["PYTHONPATH"] = str(directory)
        self._spec, self._oracle = _TOOLS[tool]["subject"], oracle
        with open_subject(self._spec) as subject:
            options = SearchOptions(is_strict=True)
            runs = [examine(subject, oracle, role, options) for role in subject.roles]
        self._baseline = Baseline().updated(runs)
        # The mutants get another seed than the baseline, which must catch nothing by itself.
        if failure := self._failure(subject.roles):
            sys.exit(f"the unchanged {tool} fails its own baseline: {failure}")

    def _failure(self, roles: Sequence[str]) -> str | None:
        options = SearchOptions(seed=1, exitfirst=True)
        with open_subject(self._spec, timeout=3) as subject:
            for role in roles:
                run = examine(subject, self._oracle, role, options, baseline=self._baseline)
                report = ConformanceReport("", None, 1, {}, [run], self._baseline)
                if not report.passed:
                    return report.new[0].id if report.new else report.verdict()
        return None

    def failure_of(self, mutant: Mutant) -> str | None:
        path = self.package / mutant.file
        original = path.read_bytes()
        try:
            _rewrite(path, mutant.source.encode())
            return self._failure(mutant.roles)
        except SetupError:
            return "it cannot be imported"
        finally:
            _rewrite(path, original)


def _rewrite(path: Path, source: bytes) -> None:
    path.write_bytes(source)
    # Cached bytecode is told from stale by size and whole seconds, which two versions may share.
    Path(importlib.util.cache_from_source(str(path))).unlink(missing_ok=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.mutants", description=__doc__)
    parser.add_argument("tool", choices=_TOOLS)
    parser.add_argument("ids", nargs="*", metavar="ID", help="only these mutants")
    parser.add_argument("--sample", type=int, metavar="N", help="only N mutants, always the same")
    args = parser.parse_intermixed_args()
    labels = {
        key: label
        for label in ("equivalent", "miss")
        for keys in _TOOLS[args.tool].get(label, {}).values()
        for key in keys
    }
    outcomes = Counter[str]()
    with (
        tempfile.TemporaryDirectory(prefix="walshadow-mutants-") as directory,
        ServerPool("local") as pool,
        closing(Oracle(pool.get(MAJOR))) as oracle,
    ):
        trial = Trial(args.tool, Path(directory), oracle)
        everything = list(mutants(trial.package, _TOOLS[args.tool]["code"]))
        chosen = [each for each in everything if not args.ids or each.id in args.ids]
        random.Random(0).shuffle(chosen)
        for mutant in chosen[: args.sample]:
            failure = trial.failure_of(mutant)
            outcome = "caught" if failure else labels.get(mutant.id, "unlabelled")
            outcomes[outcome] += 1
            print(f"{outcome:<11}{mutant!s:.160}  {failure or ''}", flush=True)
    faulty = outcomes.total() - outcomes["equivalent"]
    print(f"{outcomes.total()} of {len(everything)} mutants: {dict(outcomes)}")
    print(f"caught {outcomes['caught']} of the {faulty} that are not labelled equivalent")


if __name__ == "__main__":
    main()
