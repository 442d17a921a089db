"""An exhaustive run leaves out no input, and gives each the verdict that it would get alone."""

import itertools
import json
from collections import defaultdict
from random import Random

import pytest

from pytest_walshadow import ServerError
from pytest_walshadow.cli import main
from pytest_walshadow.conform.fuzz import spaces
from pytest_walshadow.conform.fuzz.batches import FuzzServers
from pytest_walshadow.conform.fuzz.exhaustive import run_chunk
from pytest_walshadow.conform.fuzz.spaces import SPACES, Chunk, byte_classes, chunks
from pytest_walshadow.guc import lexer, reader, values
from pytest_walshadow.guc.text import decode
from pytest_walshadow.servers.oracle import bulk
from pytest_walshadow.servers.oracle.bulk import TextBatch
from tests.support import IS_THOROUGH

EVERY_BYTE = [bytes([byte]) for byte in range(256)]


@pytest.fixture(scope="module")
def servers(one_postgres):
    with FuzzServers(lambda _: one_postgres) as servers:
        yield servers


@pytest.fixture(scope="module")
def probe(servers, one_postgres):
    return servers.bulk(one_postgres.major)


@pytest.fixture(scope="module")
def oracle(servers, one_postgres):
    return servers.oracle(one_postgres.major)


def space_of(kind):
    return next(space for space in SPACES if space.kind == kind)


def texts_up_to(length, alphabet):
    return [bytes(t) for n in range(length + 1) for t in itertools.product(alphabet, repeat=n)]


def read_all(probe, texts):
    """For each text: None for a syntax error, else its entries."""
    batch = TextBatch(texts)
    reading = probe.read(batch)
    found = [[] for _ in texts]
    for line, entry in sorted(reading.entries.items()):
        found[batch.owners[line]].append(entry)
    for line in reading.syntax_errors:
        found[batch.owners[line]] = None
    return found


@pytest.mark.parametrize(("length", "shards"), [(1, 1), (3, 2), (5, 3)])
def test_the_shards_have_each_input_once(monkeypatch, length, shards):
    space = spaces.Space("test", [b"<%b>", b"[%b]"], b"abc%")
    monkeypatch.setattr(spaces, "SPACES", [space])
    monkeypatch.setattr(spaces, "_CHUNK_INPUTS", 400)
    found = [chunk for shard in range(shards) for chunk in chunks(length, shard + 1, shards)]
    wanted = [frame % text for frame in space.frames for text in texts_up_to(length, b"abc%")]
    assert sorted(text for chunk in found for text in chunk.inputs()) == sorted(wanted)
    assert sum(chunk.size for chunk in found) == space.size(length) == len(wanted)


def server_classes(frames, behaviours):
    """The bytes, grouped by how they behave in every frame."""
    found = behaviours([frame % byte for byte in EVERY_BYTE for frame in frames])
    classes = defaultdict(set)
    for byte in range(256):
        classes[tuple(found[byte * len(frames) : (byte + 1) * len(frames)])].add(byte)
    return list(classes.values())


def shapes(probe, texts):
    return [
        None if entries is None else tuple((len(name), len(value)) for name, value in entries)
        for entries in read_all(probe, texts)
    ]


def test_the_servers_lexer_has_exactly_our_classes_of_byte(probe):
    around = texts_up_to(3 if IS_THOROUGH else 1, space_of("value").alphabet)
    frames = [*spaces.LEXER_FRAMES]
    for text, prefix in itertools.product(around, (b"", b"x.y = ")):
        frames += [prefix + text[:at] + b"%b" + text[at:] + b"\n" for at in range(len(text) + 1)]
    classes = [set(range(256))]
    for start in range(0, len(frames), 200):
        more = server_classes(frames[start : start + 200], lambda texts: shapes(probe, texts))
        classes = [common for a in classes for b in more if (common := a & b)]
    assert sorted(map(sorted, classes)) == sorted(map(sorted, byte_classes(spaces.LEXER_SETS)))


def test_within_quotes_the_server_tells_no_more_bytes_apart_than_we_do(probe):
    def behaviours(texts):
        """A value's length, and whether it is what the filler `z` gives, with this byte for it."""
        found = [entries[0][1] if entries else "refused" for entries in read_all(probe, texts)]
        plain = found[ord("z") * len(spaces.STRING_FRAMES) :][: len(spaces.STRING_FRAMES)]
        usual = [value.replace("z", decode(byte)) for byte in EVERY_BYTE for value in plain]
        return [(len(value), value == each) for value, each in zip(found, usual, strict=True)]

    theirs = server_classes(spaces.STRING_FRAMES, behaviours)
    assert len(theirs) >= 8
    for ours in byte_classes(spaces.STRING_SETS):
        assert any(set(ours) <= each for each in theirs), ours


@pytest.mark.parametrize("kind", ["integer", "real"])
def test_in_a_number_the_server_tells_no_more_bytes_apart_than_we_do(probe, kind):
    def behaviours(texts):
        writable = [text.replace(b"\0", b"!") for text in texts]
        return [shown is None for shown in probe.show(space_of(kind).setting, writable)]

    theirs = server_classes(spaces.NUMBER_FRAMES, behaviours)
    assert len(theirs) >= 8
    for ours in byte_classes(spaces.NUMBER_SETS):
        assert any(set(ours) <= each for each in theirs), ours


def test_a_text_is_read_in_a_batch_as_it_is_alone(probe, oracle):
    random = Random(0)
    texts = [
        space.frames[0] % bytes(random.choices(space.alphabet, k=random.randint(0, 5)))
        for space in map(space_of, ("value", "line", "quoted value") * 150)
    ]
    # More errors in a row than a file may have, and texts that would mend each other if joined.
    texts += [b"x.y =\n", b"1\n", b"x.y = 'a\n", b"a'\n", b"x.y = 'a\\\n", b"'\n"] * 40
    texts += [b"a = 1\n", b"x.y = 1\n\n!\n", b"x.y = 2\nx.z = 3\n"]
    undefined = TextBatch(texts).undefined
    alone = [oracle.read(b"" if n in undefined else text) for n, text in enumerate(texts)]
    wanted = [[entry[:2] for entry in each.entries] if each.ok else None for each in alone]
    assert read_all(probe, texts) == wanted
    assert 100 < sum(map(bool, wanted)) < len(texts) - 300


@pytest.mark.parametrize("space", [space for space in SPACES if space.setting], ids=lambda s: s[3])
def test_a_value_is_judged_in_a_batch_as_it_is_alone(probe, oracle, space):
    texts = [b"1", b"x", b"15", b"", b"1'", b"\\", b"1\n", b"-5", b"1.5", b"1kB", b"5ms", b"1"]
    answers = [oracle.evaluate(space.conf(text)) for text in texts]
    assert probe.show(space.setting, texts * 50) == [a.show(space.setting) for a in answers] * 50


def test_only_a_string_that_starts_with_a_nul_is_kept_from_the_server():
    texts = [b"a = '\0'\n", b"\na.b'\0x' !\n", b"a = '\0\n", b"a = 'x\0'\n", b"# '\0'\n", b"'\0'\n"]
    batch = TextBatch(texts)
    assert batch.undefined == {0, 1}
    assert batch.files["0"] == b"\n\n\n" + b"".join(texts[2:])


@pytest.mark.parametrize("text", [b"INCLUDE 'a'\n", b"a = 1", b"\n" * 100])
def test_a_text_that_could_affect_another_is_not_batched(text):
    with pytest.raises(ValueError, match="a batch takes only"):
        TextBatch([b"a = 1\n", text, b"b = 2\n"])


def test_a_file_that_the_server_abandons_is_noticed(probe, monkeypatch):
    monkeypatch.setattr(bulk, "MAX_LINES", 150)
    with pytest.raises(ServerError, match="did not judge a whole batch"):
        probe.read(TextBatch([b"!\n"] * 150))


def test_a_line_that_the_server_skips_is_noticed(probe, monkeypatch):
    monkeypatch.setattr(bulk, "_letter_cases", lambda name: itertools.repeat(name.encode()))
    with pytest.raises(ServerError, match="line 1 was not checked"):
        probe.show("geqo_generations", [b"junk", b"1"])


def crash(*arguments):
    raise RecursionError


@pytest.mark.parametrize(
    ("kind", "module", "function", "victim", "wrong"),
    [
        ("value", lexer, "match_statement", b"x.y = -.", lambda real: None),
        ("value", lexer, "match_statement", b"x.y = -e", lambda real: real(b"x.y = ee")),
        ("value", lexer, "match_statement", b"x.y = /=", crash),
        ("line", lexer, "match_statement", b"_.", lambda real: real(b"a.b 1")),
        ("quoted value", reader, "read_value", b"'\\t'", lambda real: b"t"),
        ("integer", values, "split_number", "08", lambda real: (8, "")),
        ("real", values, "split_number", ".5", lambda real: (0.25, "")),
        ("time unit", values, "split_number", "5h", crash),
    ],
)
def test_a_fault_on_one_input_is_found(
    servers, oracle, monkeypatch, kind, module, function, victim, wrong
):
    real = getattr(module, function)
    monkeypatch.setattr(module, function, lambda *a: wrong(real) if victim in a else real(*a))
    [batch] = run_chunk([oracle.version], Chunk(space_of(kind), [b""], 2), servers)
    assert batch.outcomes[kind, "disagreed"] == 1
    [case] = batch.findings
    assert (victim if isinstance(victim, str) else decode(victim)) in case.conf
    assert "agree on this input alone" not in case.about


def test_the_command_states_its_count(project, one_postgres):
    arguments = [f"--pg={one_postgres.major}", "--exhaustive=2", "--shard=2/3", "--jobs=1"]
    run = project.command("fuzz", *arguments, "--format=json")
    assert run.ret == 0
    report = json.loads("\n".join(run.outlines[run.outlines.index("{") :]))
    count = sum(len(chunk.inputs()) for chunk in chunks(2, 2, 3))
    assert report["inputs"] == report["expected"] == report["passed"] + report["undecided"] == count
    assert (report["exhaustive"], report["shard"], report["findings"]) == (2, "2/3", [])
    assert (project.workspaces(), list(project.path.iterdir())) == ([], [])


@pytest.mark.parametrize("argument", ["--time=1", "--inputs=1", "--seed=0", "--replay=x"])
def test_an_exhaustive_run_cannot_be_cut_short_or_varied(argument, capsys):
    assert main(["fuzz", "--exhaustive=2", argument]) == 2
    assert f"{argument.partition('=')[0]} has no meaning with" in capsys.readouterr().err
