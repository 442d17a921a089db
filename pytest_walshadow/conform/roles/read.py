"""read: the subject finds the text that wins for each name, and refuses what will not parse."""

import re
from collections.abc import Iterator, Mapping

from hypothesis import strategies as st

from pytest_walshadow import strategies
from pytest_walshadow.cases import load_cases
from pytest_walshadow.conform import trees
from pytest_walshadow.conform.cached_oracle import Objection, Parse
from pytest_walshadow.conform.findings import Case, Defect
from pytest_walshadow.conform.reduction import simpler_trees
from pytest_walshadow.conform.roles import files, judging
from pytest_walshadow.conform.roles.base import EVERYDAY, Reply
from pytest_walshadow.conform.sweep import Input, Product, Sweep, built
from pytest_walshadow.conform.trees import MAIN, Tree
from pytest_walshadow.guc.text import fold
from pytest_walshadow.strategies import classes, spellings, vocabulary
from pytest_walshadow.strategies.classes import PLAIN_NAME, InputClass, Labelled

# Such a recorded case is about what a value means, which is no concern of a reader.
_ONE_PLAIN_LINE = re.compile(r"[a-z_]+ = '[ -&(-\[\]-~]*'\n")
_STRING = spellings.TYPICAL["string"]


def _case(token: str, context: Tree, form: str, name: str) -> Case:
    return {"files": files.in_context(context, name, form.format(name, token))}


PRODUCT = Product(
    {
        "token": files.TOKENS,
        "context": files.CONTEXTS,
        "form": files.FORMS,
        "name": [
            *((None, name) for name in (PLAIN_NAME, _STRING)),
            *((each, each.members[0]) for each in classes.VALID_NAMES[:2]),
        ],
    },
    _case,
)


def _lines() -> Iterator[Labelled]:
    """Every awkward name and value, quoted and as it is, and lines that are no assignment."""
    quoted = vocabulary.quoted
    yield InputClass("any-line", is_plain=True), "^ = ^ ^'"
    for each, text in classes.essential_texts():
        yield from ((each, f"a.b = {quoted(text)}"), (each, f"a.b = '{text}'"))
        yield trees.BARE, f"a.b = {text}"
    for char in (*vocabulary.ASCII, *vocabulary.NON_ASCII):
        yield from ((each, f"a.b = 'x{char}x'") for each in classes.character(char)[:1])
    yield from ((each, f"a.b = '{text}'") for each, text in files.escapes())
    for each, text in classes.members_of((*classes.HABITS, classes.LENGTH)):
        yield from ((each, f"a.b = {quoted(text)}"), (trees.BARE, f"a.b = {text}"))
    for text in (*vocabulary.BARE_WORDS, *(t for t in classes.TOKEN.members if len(t) < 3)):
        yield from ((classes.TOKEN, f"a.b = {quoted(text)}"), (trees.BARE, f"a.b = {text}"))
    yield from ((each, f"{_STRING} = {quoted(text)}") for each, text in classes.ONE_OF_EACH)
    for name, values in vocabulary.EVERYDAY_VALUES.items():
        yield from ((EVERYDAY, f"{name} = {vocabulary.bare(text)}") for text in values[:6])
    broken = InputClass("broken-line")
    yield from ((broken, line.format(PLAIN_NAME, "x")) for line in vocabulary.BROKEN_LINES)
    names = classes.members_of((*classes.MALFORMED_NAMES, classes.ANY_MARK_IN_A_NAME))
    yield from ((each, f"{name} = 'x'") for each, name in names)
    yield classes.MANY, "\n".join(f"a.b{n} = {n}" for n in range(1100))


class Read(files.FileRole):
    name = "read"
    examples = 40

    def assign(self, name: str, value: str) -> Case:
        return {"files": {MAIN: f"{name} = {vocabulary.quoted(value)}\n"}}

    def sweep(self) -> Sweep:
        return {
            "shapes": built(files.shapes(), lambda tree: {"files": tree}),
            "lines": built(_lines(), lambda line: {"files": {MAIN: f"{line}\n"}}),
            "placings": [
                Input({"files": tree, "placing": placing}, (files.PLACED[placing],))
                for placing in ("absolute-path", *files.LINK_PLACINGS)
                for tree in files.placed_trees()
            ],
            "second requests": self.second_requests(),
            "pairs": [*PRODUCT.singles(), *PRODUCT.pairs()],
            "settings": self.survey_if_narrow(),
        }

    def recorded(self) -> Iterator[Case]:
        for case in load_cases():
            if not _ONE_PLAIN_LINE.fullmatch(case.conf):
                yield {"files": files.without_auto_file({MAIN: case.conf, **case.files})}

    def strategy(self) -> st.SearchStrategy[Case]:
        texts = strategies.conf_files(version=self.major).map(lambda text: {MAIN: text})
        either = texts | strategies.include_trees(version=self.major)
        return either.map(lambda tree: {"files": files.without_auto_file(tree)})

    def ask(self, case: Case) -> Reply:
        with files.on_disk(case["files"], self.directory, case.get("placing")):
            reply = self.request_for_files()
        if "refused" in reply:
            return reply
        found = reply["settings"].items()
        return {"settings": {self.relative(name): self.relative(text) for name, text in found}}

    def judge(self, case: Case, reply: Reply) -> Iterator[Defect]:
        truth = self.server.parse(*trees.parts(case["files"]))
        if "refused" in reply:
            # No JSON carries a stray byte, and the server itself garbles a value with a NUL.
            is_excused = "\0" in "".join(case["files"].values()) or not judging.is_utf8(
                *truth.values, *truth.values.values()
            )
            if not (truth.problem or is_excused) and self.server.starts_anywhere(truth.entries):
                yield judging.refusal(reply, judging.summary(truth))
            return
        found = reply["settings"]
        if fault := self._misreading(found, truth):
            outcome = sorted((fold(name), text) for name, text in found.items())
            did = f"read {judging.listed(found)}"
            yield fault._replace(subject=did, server=judging.summary(truth), outcome=outcome)

    def _misreading(self, found: Mapping[str, str], truth: Parse) -> Defect | None:
        if truth.problem:
            return judging.acceptance(Objection.of(truth.problem), "")
        if not judging.is_utf8(*truth.values):
            return None
        # Only a catalog knows that an old name and a new one are one setting.
        by_name = {fold(name): text for name, text in truth.entries}
        answered: dict[str, str] = {}
        for name, text in found.items():
            key = self.catalog.key(name)
            if key in truth.values and (
                text == by_name.get(fold(name)) or not judging.is_utf8(truth.values[key])
            ):
                answered.setdefault(key, truth.values[key])
            elif answered.get(key, truth.values.get(key)) == truth.values.get(key):
                answered[key] = text
        return judging.compare(truth.values, Parse((), answered), "", self.server)

    def simpler(self, case: Case) -> Iterator[Case]:
        yield {"files": case["files"]}
        yield from ({**case, "files": tree} for tree in simpler_trees(case["files"], self.catalog))

    def classes_in(self, case: Case) -> set[InputClass]:
        return super().classes_in(case) | self.in_assignments(files.assignments_in(case["files"]))
