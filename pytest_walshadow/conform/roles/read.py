"""read: the subject finds the text that wins for each name, and refuses what will not parse."""

import itertools
import re
from collections.abc import Iterator, Mapping

from hypothesis import strategies as st

from pytest_walshadow import strategies
from pytest_walshadow.cases import load_cases
from pytest_walshadow.conform import tree_causes
from pytest_walshadow.conform.cached_oracle import Parse
from pytest_walshadow.conform.causes import PLAIN, PLAIN_NAME, TYPICAL
from pytest_walshadow.conform.findings import Case, Cause, Defect, Symptom
from pytest_walshadow.conform.roles import files
from pytest_walshadow.conform.roles.base import Reply, Role, is_utf8, listed, refusal, summary
from pytest_walshadow.conform.sweep import Product, Sweep
from pytest_walshadow.conform.tree_causes import MAIN, PLAIN_TREE
from pytest_walshadow.guc.text import fold
from pytest_walshadow.strategies import vocabulary

# Such a recorded case is about what a value means, which is no concern of a reader.
_ONE_PLAIN_LINE = re.compile(r"[a-z_]+ = '[ -&(-\[\]-~]*'\n")
# A tool that reads this refuses no line: one mistake, not one for each way to break a line.
_GARBAGE = {"files": {MAIN: "^ = ^ ^'\n"}}


def _case(token: str, context: str, form: str, name: str) -> Case:
    return {"files": files.in_context(context, name, form.format(name, token))}


PRODUCT = Product(
    {
        "token": list(vocabulary.TOKEN_CLASSES.values()),
        "context": list(files.CONTEXTS),
        "form": list(vocabulary.LINE_FORMS.values()),
        "name": [PLAIN_NAME, TYPICAL["string"], "A.B", "a1.b2"],
    },
    _case,
)


def _lines() -> Iterator[str]:
    """Every awkward name and value, as it is and quoted, and lines that are no assignment."""
    yield from (line.format(PLAIN_NAME, PLAIN) for line in vocabulary.BROKEN_LINES)
    yield from (f"{name} = 'x'" for name in (*vocabulary.INVALID_NAMES, "work_mem", "DateStyle"))
    yield from ("work_mem = 8MB", "WORK_MEM = 8MB", "enable_sort = off", "sort_mem = 8MB")
    yield from (f"a.b = 'x{escape}x'" for escape in vocabulary.ESCAPES)
    for value in vocabulary.essential_values():
        yield from (f"a.b = {value}", f"a.b = '{value}'", f"a.b = {vocabulary.quoted(value)}")
        yield f"log_line_prefix = {vocabulary.quoted(value)}"
    for value in (*vocabulary.LOOKALIKES, *vocabulary.BARE_WORDS, *vocabulary.short_tokens(2)):
        yield from (f"a.b = {value}", f"a.b = {vocabulary.quoted(value)}")
    yield from (f"a.b = 'x{char}x'" for char in (*vocabulary.ASCII, *vocabulary.NON_ASCII))
    yield from (f"a.b = '{'x' * 70_000}'", "\n".join(f"a.b{n} = {n}" for n in range(1100)))


class Read(Role):
    name = "read"
    examples = 40

    def minimal_case(self) -> Case:
        return {"files": PLAIN_TREE}

    def sweep(self) -> Sweep:
        trees = (*files.plain_includes(), files.nested_include())
        placed = itertools.product(("absolute-path", *files.LINK_PLACINGS), trees)
        return {
            "shapes": [{"files": tree} for tree in files.shapes()],
            "lines": [{"files": {MAIN: f"{line}\n"}} for line in _lines()],
            "placings": [
                *({"files": tree, "placing": placing} for placing, tree in placed),
                {"files": PLAIN_TREE, "placing": "linked-main"},
            ],
            "pairs": [*PRODUCT.singles(), *PRODUCT.pairs()],
        }

    def recorded(self) -> Iterator[Case]:
        for case in load_cases():
            if not _ONE_PLAIN_LINE.fullmatch(case.conf):
                yield {"files": files.without_auto_file({MAIN: case.conf, **case.files})}

    def strategy(self) -> st.SearchStrategy[Case]:
        texts = strategies.conf_files(version=self.major).map(lambda text: {MAIN: text})
        either = texts | strategies.include_trees(version=self.major)
        return either.map(lambda tree: {"files": files.without_auto_file(tree)})

    def is_fair(self, case: Case) -> bool:
        return tree_causes.is_closed(case["files"])

    def ask(self, case: Case) -> Reply:
        with files.on_disk(case["files"], self.directory, case.get("placing")) as directory:
            reply = self.request(path=str(directory / MAIN))
        # A report and a baseline must not hold a name that changes from run to run.
        here = f"{directory}/"
        if "refused" in reply:
            return {"refused": reply["refused"].replace(here, "")}
        found = reply["settings"].items()
        return {
            "settings": {name.replace(here, ""): text.replace(here, "") for name, text in found}
        }

    def judge(self, case: Case, reply: Reply) -> Iterator[Defect]:
        truth = self.server.parse(*tree_causes.parts(case["files"]))
        if "refused" in reply:
            # No JSON carries a stray byte, and the server itself garbles a value with a NUL.
            is_excused = "\0" in "".join(case["files"].values()) or not is_utf8(
                *truth.values, *truth.values.values()
            )
            if not (truth.problem or is_excused) and self.server.starts_anywhere(truth.entries):
                yield refusal(reply, summary(truth))
            return
        found = reply["settings"]
        symptom = Symptom.ACCEPTED if truth.problem else self._misreading(found, truth)
        if symptom:
            outcome = sorted((fold(name), text) for name, text in found.items())
            reason = truth.problem.code if truth.problem else ""
            yield Defect(symptom, f"read {listed(found)}", summary(truth), outcome, reason)

    def _misreading(self, found: Mapping[str, str], truth: Parse) -> Symptom | None:
        if not is_utf8(*truth.values):
            return None
        # Only a catalog knows that an old name and a new one are one setting.
        by_name = {fold(name): text for name, text in truth.entries}
        answered: dict[str, str] = {}
        for name, text in found.items():
            key = self.catalog.key(name)
            if key in truth.values and (
                text == by_name.get(fold(name)) or not is_utf8(truth.values[key])
            ):
                answered.setdefault(key, truth.values[key])
            elif answered.get(key, truth.values.get(key)) == truth.values.get(key):
                answered[key] = text
        difference = self.first_difference(truth.values, answered)
        return difference[0] if difference else None

    def simpler(self, case: Case) -> Iterator[Case]:
        tree = case["files"]
        yield self.minimal_case()
        if "placing" in case:
            yield from ({"files": tree}, {**case, "files": next(files.plain_includes())})
        elif tree != PLAIN_TREE and case != _GARBAGE:
            lines = tree_causes.lines_of(tree)
            if self.server.parse(*tree_causes.parts(tree)).problem:
                yield _GARBAGE
            yield from ({"files": other} for other in tree_causes.simpler_trees(tree, self.catalog))
            for key, new in tree_causes.renamings([line.name for line in lines], self.catalog):
                yield {"files": tree_causes.renamed(tree, key, new, self.catalog)}

    def cause(self, case: Case) -> Cause:
        if case == _GARBAGE:
            return Cause(frozenset({"any-line"}))
        cause = tree_causes.tree_cause(case["files"], self.catalog)
        return Cause(cause.features | {case["placing"]}) if "placing" in case else cause
