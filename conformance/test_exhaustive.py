"""The model against the server, on every short text. `fuzz --exhaustive` tries longer ones."""

import pytest

from pytest_walshadow.conform.agreement import assert_none
from pytest_walshadow.conform.fuzz.batches import FuzzServers
from pytest_walshadow.conform.fuzz.exhaustive import run_chunk
from pytest_walshadow.conform.fuzz.spaces import chunks
from pytest_walshadow.servers.oracle import Oracle

_LINE_LENGTH, _VALUE_LENGTH = 3, 2


def test_every_short_text(guc_oracle: Oracle, request: pytest.FixtureRequest) -> None:
    chosen = [chunk for chunk in chunks(_LINE_LENGTH) if not chunk.space.setting]
    chosen += [chunk for chunk in chunks(_VALUE_LENGTH) if chunk.space.setting]
    factory = request.getfixturevalue("_walshadow_postgres")
    with FuzzServers(lambda _: factory, guc_oracle) as servers:
        batches = [run_chunk([guc_oracle.version], chunk, servers)[0] for chunk in chosen]
    assert_none(f"{case.conf!a}: {case.about}" for batch in batches for case in batch.findings)
    assert [batch.outcomes.total() for batch in batches] == [chunk.size for chunk in chosen]
