"""However a run ends, none of its containers is left, unless it was kept on purpose."""

import os
import re
import shlex
import signal
import subprocess

import psycopg
import pytest

from pytest_walshadow.runtime.container import leftovers
from pytest_walshadow.runtime.container.images import built_image
from tests.containers.support import FLAGS, MAJOR, all_volumes, containers_of, volumes_of
from tests.support import default_sigint, each_ending, eventually, finish

HANGING = """
    import os, pathlib, time

    def test_hangs(shadow_source):
        connection = shadow_source.connect()
        connection.pgconn.send_query(b"do $$ begin loop end loop; end $$")
        if not os.fork():  # a child that outlives the run must not hold the container
            while os.path.exists("test_it.py"):
                time.sleep(0.1)
            os._exit(0)
        pathlib.Path("pid.new").write_text(str(os.getpid()))
        os.rename("pid.new", "pid")
        shadow_source.run("sh", "-c", "sleep 600", timeout=600)
"""

DYING_BEFORE_THE_START = f"""
    import os, sys
    from pytest_walshadow.runtime.container import instance, open_backend

    def die(self):
        print(self._container.status, flush=True)
        os.kill(os.getpid(), int(sys.argv[1]))

    instance.Instance._attach = die
    open_backend({MAJOR}, download=False)
"""

FAILING = """
    import os, pathlib

    def test_fails(shadow):
        pathlib.Path("pid").write_text(str(os.getpid()))
        assert False

    test_fails_again = test_fails_in_a_second_container = test_fails

    def test_dies(shadow):
        os._exit(1)
"""


@each_ending
def test_the_container_goes_with_the_run(engine, project, number, args):
    test = project.write("test_it.py", HANGING)
    run = project.start_pytest(*FLAGS, *args, preexec_fn=default_sigint)
    try:
        eventually((project.path / "pid").exists, timeout=120)
        pid = int((project.path / "pid").read_text())
        volumes = volumes_of(containers_of(engine, pid))
        assert volumes
        os.kill(pid, number)
        eventually(lambda: not containers_of(engine, pid) and not volumes & all_volumes(engine))
    finally:
        test.unlink()
        run.kill()
        finish(run)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill-9"])
def test_a_container_that_never_started_goes_too(engine, project, number):
    script = project.write("dies.py", DYING_BEFORE_THE_START)
    run = project.start(script, int(number), preexec_fn=default_sigint)
    assert finish(run).outlines[0] == "created"
    eventually(lambda: not containers_of(engine, run.pid))


def test_only_what_is_known_to_be_our_orphan_is_removed(engine, open_postgres):
    with subprocess.Popen(["true"]) as dead:
        dead_owner = re.sub("^[0-9]+", str(dead.pid), leftovers.owner())
    kinds = {
        "orphan": (leftovers.new_name(MAJOR), dead_owner),
        "kept": (leftovers.new_name(MAJOR) + leftovers.KEPT_SUFFIX, dead_owner),
        "of a committed image": (f"walshadow-test-{leftovers.new_name(MAJOR)}", dead_owner),
        "live": (leftovers.new_name(MAJOR), leftovers.owner()),
        "foreign": (leftovers.new_name(MAJOR), f"{dead.pid}@elsewhere"),
    }
    made = {
        kind: engine.docker.containers.create(
            built_image(MAJOR), name=name, labels={leftovers.OWNER_LABEL: owner}
        ).id
        for kind, (name, owner) in kinds.items()
    }
    try:
        with open_postgres():
            left = {one["Id"] for one in engine.docker.api.containers(all=True)}
        assert {name for name in made if made[name] not in left} == {"orphan"}
    finally:
        for container in made.values():
            engine.remove(container)


def test_kept_servers_outlive_even_a_crash_and_others_do_not(engine, project):
    project.write("test_it.py", FAILING)
    result = project.pytest(*FLAGS, "--walshadow-keep", "-n1", "--max-worker-restart=0")
    pid = int((project.path / "pid").read_text())
    try:
        output = result.stdout.str()
        dsns = [shlex.split(dsn)[0] for dsn in re.findall(r"connect: psql (.*)", output)]
        [removal] = set(re.findall(r"remove: +(.*)", output))
        main = engine.docker.containers.get(removal.split()[-1])
        count = ["sh", "-c", "grep -la 'checkpointe[r]' /proc/[0-9]*/cmdline | wc -l"]
        eventually(lambda: int(main.exec_run(count, stderr=False).output) == len(dsns) == 6)
        leftovers.remove_orphans(engine)
        for dsn in dsns:
            with psycopg.connect(dsn) as connection:
                assert connection.execute("select 1").fetchall() == [(1,)]
        volumes = volumes_of(containers_of(engine, pid))
        subprocess.run(removal, shell=True, check=True, timeout=60)
        eventually(lambda: not containers_of(engine, pid) and not volumes & all_volumes(engine))
    finally:
        for container in containers_of(engine, pid):
            engine.remove(container["Id"])
