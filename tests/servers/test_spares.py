import os
import stat
from pathlib import Path

import pytest


def snapshot(top):
    paths = Path(top).rglob("*")
    return {
        str(path.relative_to(top)): (
            stat.filemode(path.lstat().st_mode),
            path.lstat().st_uid,
            path.is_file() and path.read_bytes(),
        )
        for path in paths
    }


def test_a_reused_cluster_is_byte_for_byte_a_fresh_one(one_postgres, reachable_dir):
    if one_postgres.backend.kind != "local":
        pytest.skip("only the local back end reuses clusters")
    with (
        one_postgres.cluster("a") as first,
        one_postgres.cluster("b"),
        one_postgres.cluster("c") as new,
    ):
        fresh = snapshot(new.data_dir)
        assert snapshot(first.data_dir) == fresh

    outside = reachable_dir / "precious"
    outside.write_text("must survive")
    with one_postgres.source() as source:
        data = Path(source.data_dir)
        inode = data.stat().st_ino
        source.sql("create table t as select 1; create role visitor")
        source.sql("alter database template1 is_template false")
        for statement in ("drop database template1", "vacuum full pg_class", "checkpoint"):
            source.sql(statement)
        source.kill()
        (data / "PG_VERSION").write_text("00\n")  # the same size
        (data / "pg_ident.conf").chmod(0o644)
        (data / "pg_twophase").rmdir()
        os.symlink(reachable_dir, data / "pg_twophase")

    with one_postgres.cluster("a") as first, one_postgres.cluster("b") as second:
        [reused] = [c.data_dir for c in (first, second) if os.stat(c.data_dir).st_ino == inode]
        assert snapshot(reused) == fresh
    assert outside.read_text() == "must survive"
