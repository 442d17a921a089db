"""PostgreSQL's programs, modules, and a daemon of the user's own."""

import shutil
import subprocess
from pathlib import Path

import pytest

from pytest_walshadow import (
    Bridge,
    Layout,
    ProgramError,
    SetupError,
    load_settings,
    materialize,
)
from pytest_walshadow.runtime.installs import find_install
from pytest_walshadow.subjects import Refused
from tests.nodes.support import LOGICAL, any_major, replayed, rows, write

MAKEFILE = "MODULES = walshadow\nPGXS := $(shell $(PG_CONFIG) --pgxs)\ninclude $(PGXS)\n"


@any_major
@pytest.mark.shadow(source=LOGICAL)
def test_the_programs_of_the_major_aim_at_the_node(shadow, node_factory):
    source = shadow.source
    write(source)
    source.run("pg_recvlogical", "-d", "postgres", "--slot=s", "--create-slot")
    start = source.lsn()
    source.run("psql", input="insert into t values (7);")
    end = source.lsn()
    assert "INSERT" in source.run("pg_waldump", "-s", start, "-e", end, "-r", "Heap").stdout
    stream = ["-d", "postgres", "--slot=s", "--start", f"--endpos={end}", "--file=-"]
    assert "n[integer]:7" in source.run("pg_recvlogical", *stream).stdout
    shadow.catch_up()
    shadow.run("pg_dump", "--file", shadow.shared_dir / "dump.sql")
    with node_factory() as other:
        other.run("psql", "--file", other.shared_dir / "dump.sql")
        assert rows(other) == [7]
    done = source.run("pgbench", "-n", "-t", 3, "--file=-", input="select 1")
    assert "processed: 3/3" in done.stdout
    assert shadow.run("psql", "-c", "drop table t", check=False).returncode == 1
    with pytest.raises(ProgramError, match=r"exited with 1(.|\n)*read-only") as failure:
        shadow.run("psql", "-c", "drop table t")
    assert isinstance(failure.value, subprocess.CalledProcessError)


@any_major
@pytest.mark.filterwarnings("error::pytest.PytestWarning")  # of a library that is not loaded
@pytest.mark.shadow(
    {"pg_stat_statements.max": 200},
    source={"shared_preload_libraries": "auto_explain"},
    preload=["pg_stat_statements"],
)
def test_a_contrib_module_is_preloaded_on_both_nodes(shadow):
    shadow.source.sql("create extension pg_stat_statements")
    shadow.restart()
    shadow.catch_up()
    for node in (shadow.source, shadow, shadow.standby()):
        node.sql("select 'marker' as only_here")
        assert node.sql("select calls from pg_stat_statements where query ~ 'only_here$'") == [(1,)]
    assert shadow.show("pg_stat_statements.max") == "200"
    assert shadow.source.show("auto_explain.log_min_duration") == "-1"


def test_pgvector(shadow):
    if not shadow.sql("select from pg_available_extensions where name = 'vector'"):
        pytest.skip("no pgvector here: run walshadow-conf install --with pgvector")
    shadow.source.sql("""
        create extension vector;
        create table items (id int, v vector(2));
        create index on items using hnsw (v vector_l2_ops);
        insert into items values (1, '[0,0]'), (2, '[3,4]');
    """)
    shadow.catch_up()
    nearest = "set enable_seqscan = off; select id from items order by v <-> '[3,3]' limit 1"
    assert shadow.sql(nearest) == [(2,)]


def test_a_module_built_against_the_server_is_the_bridge(
    shadow_factory, shadow_version, reachable_dir
):
    if not (shutil.which("make") and shutil.which("cc")):
        pytest.skip("needs make and a C compiler")
    pg_config = find_install(shadow_version, download=False).bindir / "pg_config"
    shutil.copy(Path(__file__).with_name("bridge.c"), reachable_dir / "walshadow.c")
    (reachable_dir / "Makefile").write_text(MAKEFILE)
    make = ["make", "-C", reachable_dir, f"PG_CONFIG={pg_config}", "with_llvm=no"]
    subprocess.run(make, check=True, timeout=120)
    [library] = (path for path in reachable_dir.iterdir() if path.suffix in (".so", ".dylib"))
    directory = reachable_dir / "lib"
    directory.mkdir()
    directory.chmod(0o777)
    with shadow_factory() as carrier:  # in a container, the library has to be copied in
        carrier.write_file(directory / library.name, library.read_bytes())
    bridge = Bridge("bridge.sock", library_dir=directory, workers=2)
    with shadow_factory(
        bridge=bridge, source={"dynamic_library_path": f"{directory}:$libdir"}
    ) as shadow:
        shadow.source.sql("create function bridge_state() returns text language c as 'walshadow'")
        shadow.catch_up()
        assert shadow.sql("select bridge_state()") == [('preloaded bridge.sock "postgres" 2',)]
        assert shadow.source.sql("select bridge_state()") == [("loaded   0",)]
        assert shadow.show("max_worker_processes") == "10"


class Daemon:
    """Materializes as walshadow does, with one default of its own."""

    def materialize(self, shadow, layout, *, version):
        if "jit" in shadow:
            raise Refused("jit is not allowed")
        defaults = {"shared_buffers": "48MB"}
        settings = load_settings(shadow, version=version, defaults=defaults)
        return materialize(settings, Layout.from_json(layout))


@any_major
@pytest.mark.parametrize("tool", [Daemon(), f"{__name__}:Daemon"], ids=["object", "process"])
def test_a_shadow_starts_from_another_tools_conf(shadow_factory, tool):
    with shadow_factory({"work_mem": "5MB"}, materializer=tool) as shadow:
        assert [shadow.show("shared_buffers"), shadow.show("work_mem")] == ["48MB", "5MB"]
        assert shadow.apply({"work_mem": "6MB"}) == "reload"
        with pytest.raises(SetupError, match="refuses: jit is not allowed"):
            shadow.apply({"jit": False})
        shadow.source.apply({"max_connections": 150})
        write(shadow.source, 1)
        assert replayed(shadow) == [1]
        assert [shadow.show("max_connections"), shadow.show("work_mem")] == ["150", "6MB"]


@any_major
@pytest.mark.shadow(walsender=False)
def test_a_daemon_feeds_the_segment_directory(shadow):
    source = shadow.source
    write(source, 1)
    [(segment,)] = source.sql("select pg_walfile_name(pg_switch_wal())")
    ship = 'cp "pg_wal/$1" "$2/new" && mv "$2/new" "$2/$1"'
    source.run("sh", "-c", ship, "sh", segment, shadow.segment_dir)
    shadow.poll_query_until("select n from t", 1)


@any_major
def test_a_shadow_that_pg_ctl_restarted_is_still_ours(shadow):
    shadow.run("pg_ctl", "restart")
    assert shadow.pid == int(shadow.read_file("postmaster.pid").split()[0])
    shadow.source.apply({"max_connections": 200})
    shadow.catch_up()
    assert shadow.show("max_connections") == "200"
    shadow.stop()
    shadow.run("pg_ctl", "start")
    assert shadow.sql("select pg_is_in_recovery()") == [(True,)]
    assert shadow.log.count("entering standby mode") == 4
