"""What a test can do to its nodes and its process, and the check that the next test feels none.

A project's test module imports these. Each hostile act gets a pair and the test's monkeypatch.
"""

import contextlib
import gc
import mmap
import os
import random
import threading
import weakref
from unittest import mock

import pytest

LEAKED = []  # calls that write through a handle which an earlier test has left open
IDENTIFIERS = set()
FIRST = {}

# No server opens the files of template0 and template1, so these would be reused if left alone.
RELATIONS = ("base/1/2609", "base/4/1255", "base/4/2618", "base/5/2609", "base/5/2838")
STATE = (
    "select name, setting from pg_settings where source <> 'default'"
    " and name !~ '_file$|director|port|conninfo|_command$' order by 1",
    "select rolname, rolsuper, rolconnlimit from pg_roles order by 1",
    "select datname, datallowconn from pg_database order by 1",
    "select count(*) from pg_db_role_setting",
    "select count(*) from pg_replication_slots",
    "select count(*) from pg_prepared_xacts",
    "select count(*) from pg_class",
    "select count(description) from pg_description",
    "select pg_is_in_recovery(), timeline_id from pg_control_checkpoint()",
    "select pg_snapshot_xmax(pg_current_snapshot())::text",
)
FILES = (
    "find . ! -path './pg_wal/*' ! -name 'pg_internal.init*' ! -path './pg_stat*'"
    " -printf '%p %y %m %n\\n' | sort; cat postgresql.auto.conf pg_hba.conf pg_ident.conf;"
    f" cksum {' '.join(RELATIONS)} base/*/PG_VERSION"
)


def sh(node, script):
    return node.run("sh", "-c", f'cd "$0" && {script}', str(node.data_dir)).stdout


def is_local(node):
    return os.path.isdir(node.data_dir)


def require_fresh(shadow):
    """Fail unless this pair is like the first of its run, which followed no other test."""
    gc.collect(0)
    for write in LEAKED:
        with contextlib.suppress(OSError, ValueError):
            write()
    del LEAKED[:-20]
    nodes = (shadow.source, shadow)
    state = []
    for node in nodes:
        with node.connect(autocommit=True) as connection:
            state.append([connection.execute(query).fetchall() for query in STATE])
            [(identifier,)] = connection.execute(
                "select system_identifier from pg_control_system()"
            )
        state.append(sh(node, FILES).splitlines())
    assert state == FIRST.setdefault(shadow.version, state)
    assert identifier not in IDENTIFIERS
    IDENTIFIERS.add(identifier)
    assert threading.active_count() == 1


def alters_system(shadow, node, choose, patch):
    node.sql("alter system set work_mem = '77MB'")
    node.restart()


def leaves_a_slot(shadow, node, choose, patch):
    node.sql("select pg_create_physical_replication_slot('left', true)")


def makes_roles_and_databases(shadow, node, choose, patch):
    shadow.source.sql("create role visitor superuser; alter role postgres set work_mem = '9MB'")
    shadow.source.sql("create database extra")
    shadow.source.sql("comment on schema public is null", dbname="template1")
    shadow.source.sql("checkpoint")


def promotes(shadow, node, choose, patch):
    shadow.promote()


def leaves_a_transaction_open(shadow, node, choose, patch):
    node.connect().execute("select from pg_class")


def kills_everything(shadow, node, choose, patch):
    node.kill()


def kills_the_postmaster(shadow, node, choose, patch):
    sh(node, f"kill -s KILL {node.pid}")


def damages_a_file_and_resets_its_time(shadow, node, choose, patch):
    file = choose(RELATIONS)
    flip = f"printf x | dd of={file} bs=1 seek=8000 conv=notrunc"
    sh(node, f"touch -r {file} then && {flip} && touch -r then {file} && rm then")


def damages_a_file_through_a_link(shadow, node, choose, patch):
    sh(node, f"ln {choose(RELATIONS)} ../twin && printf x >>../twin && rm ../twin")


def swaps_two_files(shadow, node, choose, patch):
    sh(node, "cd base/4 && mv 1255 was && mv 2618 1255 && mv was 2618")


def changes_modes_and_names(shadow, node, choose, patch):
    sh(node, "chmod 644 base/1/2609; mkdir -p base/4/new/er; rm base/4/PG_VERSION; chmod 0 base/1")


def puts_a_link_for_a_directory(shadow, node, choose, patch):
    sh(node, "mv base/4 ../moved && ln -s ../../moved base/4")


def removes_the_data_directory(shadow, node, choose, patch):
    node.stop("immediate")
    sh(node, 'chmod -R u+rwx .; rm -rf "$0" || true')  # a detached writer may be in the way


def detaches_a_writer(shadow, node, choose, patch):
    loop = "for n in 1 2 3 4 5 6 7 8; do true >late; printf x >&3; sleep 0.05; done"
    sh(node, f"cd base/4 && (sh -c '{loop}' 3>>1255 >/dev/null 2>&1 &)")


def writes_through_mmap(shadow, node, choose, patch):
    if is_local(node):
        with open(node.data_dir / choose(RELATIONS), "r+b") as file:
            pages = mmap.mmap(file.fileno(), 0)
        pages[8000] ^= 0xFF
        LEAKED.append(lambda: pages.write_byte(0xFF))


def leaves_a_file_open(shadow, node, choose, patch):
    if is_local(node):
        file = os.open(node.data_dir / choose([*RELATIONS, "pg_ident.conf"]), os.O_WRONLY)
        LEAKED.append(lambda: os.write(file, b"late"))
        weakref.finalize(LEAKED[-1], os.close, file)


def leaves_a_directory_open(shadow, node, choose, patch):
    if is_local(node):
        directory = os.open(node.data_dir / choose([".", "base/1", "global"]), os.O_RDONLY)
        LEAKED.append(lambda: os.mkdir("late", dir_fd=directory))
        weakref.finalize(LEAKED[-1], os.close, directory)


def mocks_the_system(shadow, node, choose, patch):
    """The mocks are still in force while the nodes are torn down."""
    names = ["subprocess.Popen", "shutil.rmtree", "socket.socket", "time.sleep", "threading.Thread"]
    names += [f"os.{name}" for name in ("unlink", "rename", "kill", "rmdir", "open", "waitpid")]
    for name in {choose(names) for _ in range(4)}:
        patch.setattr(name, mock.MagicMock())


def freezes_the_clock(shadow, node, choose, patch):
    for name in ("time", "monotonic", "perf_counter"):
        patch.setattr(f"time.{name}", lambda: 1.0)


def forks(shadow, node, choose, patch):
    if not (child := os.fork()):
        with contextlib.suppress(BaseException):
            node.sql("select 1")
            node.pid  # noqa: B018
        os._exit(0)
    os.waitpid(child, 0)


ACTS = [
    *(alters_system, leaves_a_slot, makes_roles_and_databases, promotes, leaves_a_transaction_open),
    *(forks, writes_through_mmap, leaves_a_file_open, leaves_a_directory_open, detaches_a_writer),
    *(damages_a_file_and_resets_its_time, damages_a_file_through_a_link, swaps_two_files),
    *(kills_the_postmaster, kills_everything, puts_a_link_for_a_directory, changes_modes_and_names),
    *(removes_the_data_directory, mocks_the_system, freezes_the_clock),
]


def plans(seed, pairs):
    """For each pair, up to three acts. Every act comes up once before any comes up again."""
    rng, deck = random.Random(seed), []
    for number in range(pairs):
        count = rng.randint(1, 3)
        if len(deck) < count:
            deck = rng.sample(ACTS, len(ACTS)) + deck
        acts = sorted({deck.pop() for _ in range(count)}, key=ACTS.index)
        name = "+".join([str(number), *(act.__name__ for act in acts)])
        yield pytest.param((acts, rng.getrandbits(32)), id=name)


def misbehave(shadow, plan, patch):
    acts, seed = plan
    choose = random.Random(seed).choice
    for act in acts:
        act(shadow, choose([shadow.source, shadow]), choose, patch)
