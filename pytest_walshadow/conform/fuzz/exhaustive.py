"""Compare the model with real servers on a chunk of an exhaustive run, in bulk."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence

from pytest_walshadow.conform.agreement import model_of
from pytest_walshadow.conform.fuzz.batches import (
    MAX_FINDINGS,
    Batch,
    FuzzServers,
    compare,
    minimal_case,
)
from pytest_walshadow.conform.fuzz.spaces import Chunk, Space
from pytest_walshadow.guc import values
from pytest_walshadow.guc.problems import InvalidValue, Undecided
from pytest_walshadow.guc.reader import MAIN_FILE, Config
from pytest_walshadow.guc.text import decode
from pytest_walshadow.servers.oracle import Oracle
from pytest_walshadow.servers.oracle.bulk import TextBatch


def run_chunk(majors: Sequence[int], chunk: Chunk, servers: FuzzServers) -> list[Batch]:
    space, inputs = chunk.space, chunk.inputs()
    if space.setting:
        outcomes = [_compare_values(space.setting, inputs, major, servers) for major in majors]
    else:
        outcomes = _compare_lines(inputs, majors, servers)
    return [
        _summarize(space, inputs, each, servers.oracle(major))
        for major, each in zip(majors, outcomes, strict=True)
    ]


def _compare_lines(
    texts: Sequence[bytes], majors: Sequence[int], servers: FuzzServers
) -> list[list[str]]:
    """For each major, the outcome of each text. The model's lexer is the same for all majors."""
    batch = TextBatch(texts)
    owners = batch.owners
    syntax_errors, entries, crashed = _model_reading(batch)
    refused = {owners[line] for line in syntax_errors}
    entries = {line: entry for line, entry in entries.items() if owners[line] not in refused}
    names = {name for name, _ in entries.values()}
    all_outcomes = []
    for major in majors:
        model, theirs = model_of(servers.oracle(major)), servers.bulk(major).read(batch)
        is_known = {name: model.evaluate(f"{name} = 1").ok for name in names}
        unknown = {line for line, (name, _) in entries.items() if not is_known[name]}
        differing = (syntax_errors ^ theirs.syntax_errors) | (unknown ^ theirs.unknown_names)
        differing.update(line for line, _ in entries.items() ^ theirs.entries.items())
        outcomes = ["accepted"] * len(texts)
        for outcome, indexes in (
            ("refused", refused.union(owners[line] for line in unknown)),
            ("undecided", batch.undefined),
            ("disagreed", crashed.union(owners[line] for line in differing)),
        ):
            for index in indexes:
                outcomes[index] = outcome
        all_outcomes.append(outcomes)
    return all_outcomes


def _model_reading(batch: TextBatch) -> tuple[set[int], dict[int, tuple[str, str]], set[int]]:
    """The lines with a syntax error, the other lines' entries, and the texts that crash it."""
    syntax_errors: set[int] = set()
    entries: dict[int, tuple[str, str]] = {}
    crashed: set[int] = set()

    def read(content: bytes, start: int) -> bool:
        try:
            config = Config.from_memory(content, {})
        except Exception:  # a crash of the model is a finding like any other
            return False
        syntax_errors.update(start + (fault.entry.line or 0) - 1 for fault in config.faults)
        entries.update((start + (each.line or 0) - 1, each[:2]) for each in config.entries)
        return True

    for number, start in enumerate(batch.starts):
        if not read(content := batch.files[str(number)], start):
            indexes = set(batch.owners[start : start + content.count(b"\n")])
            alone = {i for i in indexes if not read(batch.texts[i], bisect_left(batch.owners, i))}
            crashed |= alone or indexes
    return syntax_errors, entries, crashed


def _compare_values(
    name: str, texts: Sequence[bytes], major: int, servers: FuzzServers
) -> list[str]:
    model = model_of(servers.oracle(major))
    setting, traits = model.catalog.settings[name], model.traits

    def outcome(text: bytes, theirs: str | None) -> str:
        try:
            ours = values.display(setting, values.parse(setting, decode(text), traits))
        except InvalidValue:
            return "refused" if theirs is None else "disagreed"
        except Undecided:
            return "undecided"
        except Exception:
            return "disagreed"
        return "accepted" if ours == theirs else "disagreed"

    return list(map(outcome, texts, servers.bulk(major).show(name, texts)))


def _summarize(space: Space, inputs: Sequence[bytes], outcomes: list[str], oracle: Oracle) -> Batch:
    """Also asks again, one at a time and as whole files, about a sample of each outcome."""
    batch = Batch(oracle.version, settings={space.setting} if space.setting else set())
    for outcome in ("disagreed", "accepted", "refused"):
        indexes = [index for index, each in enumerate(outcomes) if each == outcome]
        for index in indexes[len(indexes) // 4 :: len(indexes) // MAX_FINDINGS + 1]:
            alone = {MAIN_FILE: space.conf(inputs[index])}
            if outcome == "disagreed" or compare(alone, oracle).outcome != outcome:
                outcomes[index] = "disagreed"
                otherwise = f"the two agree on this input alone, but in a batch it was {outcome}"
                batch.findings.append(minimal_case(alone, oracle, otherwise))
    batch.outcomes.update({(space.kind, each): count for each, count in Counter(outcomes).items()})
    return batch
