"""What every back end promises: local, and in containers with GNU's or busybox's utilities."""

import gc
import os
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from pytest_walshadow.errors import ServerError, SetupError, UnavailableError, WaitTimeout
from pytest_walshadow.nodes.server import cluster_of
from pytest_walshadow.runtime.pool import ServerPool
from pytest_walshadow.shadow.pair import start_source
from tests.containers.support import MAJOR, replay_one_row
from tests.support import eventually

# As in the official Alpine images, busybox is all that there is, and postgres is account 70.
LIKE_ALPINE = """
    mkdir /busybox && busybox --install -s /busybox
    sed -i s/999/70/g /etc/passwd /etc/group
    ln -sf busybox /usr/bin/sh
"""
AWKWARD = '-it\'s "$(touch gone)" `x` ; * ? \\n %s é\n'
EVERY_BYTE = bytes(range(256))


@pytest.fixture(scope="module", params=["local", "debian", "busybox"])
def server(request):
    if request.param == "local":
        with ServerPool("local") as pool:
            try:
                yield pool.get(MAJOR)
            except UnavailableError as error:
                pytest.skip(str(error))
    elif request.param == "debian":
        yield request.getfixturevalue("contained")
    else:
        derive_image = request.getfixturevalue("derive_image")
        path = f"ENV PATH=/busybox:/usr/lib/postgresql/{MAJOR}/bin"
        with (
            derive_image(LIKE_ALPINE, path) as image,
            request.getfixturevalue("open_postgres")(image) as postgres,
        ):
            yield postgres


@pytest.fixture
def runtime(server):
    return server.runtime


@pytest.fixture
def directory(server):
    made = server.new_path("contract")
    server.runtime.make_dir(made)
    yield made
    server.runtime.remove(made)


def sh(runtime, script, *args, timeout=30, cwd=None):
    return runtime.run("sh", ["-c", script, "sh", *map(str, args)], timeout=timeout, cwd=cwd)


@pytest.mark.parametrize(
    "content",
    [b"", b"\n\n", b"-n", b"\x001\\0%", EVERY_BYTE, EVERY_BYTE * 1200],
    ids=["empty", "newlines", "option", "escapes", "every-byte", "large"],
)
def test_any_bytes_survive(runtime, directory, content):
    runtime.write(directory, {"file": content})
    assert runtime.read(directory / "file") == content
    assert runtime.read(directory / "file", 2) == content[2:]
    assert runtime.read(directory / "file", 1, 300) == content[1:301]
    assert runtime.size(directory / "file") == len(content)
    assert runtime.run("sh", ["-c", "cat"], input=content, timeout=30).stdout == content
    assert sh(runtime, 'cat "$1"; cat "$1" >&2', directory / "file") == (0, content, content)


def test_any_name_is_only_a_name(runtime, directory):
    names = [AWKWARD, ".hidden", "..dots", os.fsdecode(b"\xe9\x81\x88")]
    runtime.write(directory / AWKWARD, dict.fromkeys([*names, "deep/er/file"], b" a\\\n\nb"))
    assert runtime.list_dir(directory / AWKWARD) == sorted([*names, "deep"])
    assert runtime.peek(directory / AWKWARD / AWKWARD) == b" a\\\n\nb"
    runtime.copy_tree(directory / AWKWARD, directory / "new" / "copy")
    runtime.remove(directory / AWKWARD)
    assert runtime.list_dir(directory) == ["new"]
    assert runtime.read(directory / "new/copy/deep/er/file") == b" a\\\n\nb"


def test_what_is_missing(runtime, directory):
    assert runtime.read(directory / "missing") is None
    assert runtime.peek(directory / "missing") is None
    assert runtime.size(directory / "missing") is None
    with pytest.raises(SetupError, match="cannot run pg_missing"):
        runtime.run("pg_missing", [], timeout=30)
    assert runtime.list_dir(directory / "missing") == []
    runtime.remove(directory / "missing")
    with pytest.raises(SetupError, match="cannot run"):
        sh(runtime, "true", cwd=directory / "missing")


def test_files_are_private_and_replaced_whole(runtime, directory):
    runtime.write(directory, {"sub/file": b"old"})
    sh(runtime, "ln sub/file link", cwd=directory)
    runtime.write(directory, {"sub/file": b"new"})
    assert runtime.read(directory / "link") == b"old"
    modes = sh(runtime, "ls -ld sub sub/file | cut -c1-10", cwd=directory).stdout.split()
    assert modes == [b"drwx------", b"-rw-------"]


def test_a_failed_write_is_explained_and_harms_no_later_one(runtime, directory):
    runtime.write(directory, {"taken/file": b""})
    with pytest.raises(SetupError, match="cannot write"):
        runtime.write(directory, {"taken": b"text"})
    runtime.write(directory, {"other": b""})
    assert runtime.list_dir(directory) == ["other", "taken"]


def test_any_argument_is_only_text(runtime):
    args = [AWKWARD, "", os.fsdecode(EVERY_BYTE[1:])]
    printed = sh(runtime, r'printf "%s\0" "$@"', *args).stdout
    assert os.fsdecode(printed).split("\0")[:-1] == args
    with pytest.raises(ValueError, match="null byte"):
        sh(runtime, "true", "\0")


def test_statuses_and_streams(runtime):
    assert sh(runtime, "cat; echo out; echo err >&2; exit 7") == (7, b"out\n", b"err\n")
    assert sh(runtime, "exit 255").status == 255
    assert sh(runtime, "kill -s KILL $$").status == -signal.SIGKILL


def test_the_environment_is_plain(runtime, directory):
    lines = sh(runtime, "env", cwd=directory).stdout.decode().splitlines()
    assert [line for line in lines if line.startswith(("PG", "LANG", "LC_"))] == ["LC_ALL=C"]
    given = runtime.run("sh", ["-c", 'printf %s "$PGHOST"'], env={"PGHOST": AWKWARD}, timeout=30)
    assert given.stdout.decode() == AWKWARD
    assert sh(runtime, "id -u").stdout != b"0\n"
    assert sh(runtime, "pwd", cwd=directory).stdout == f"{directory}\n".encode()


def test_a_late_program_is_ended_with_its_children(runtime, directory):
    with pytest.raises(WaitTimeout, match=r"waited 1 s for sh to finish\n[0-9]+") as late:
        sh(runtime, "sleep 600 & echo $!; wait", timeout=1, cwd=directory)
    assert runtime.find_process(int(str(late.value).split()[-1]), directory) is None


def test_a_background_program(runtime, directory):
    runtime.write(directory, {"log": b"before\n"})
    args = ["-c", "echo out; echo err >&2; exec sleep 600"]
    process = runtime.spawn("sh", args, log=directory / "log", cwd=directory)
    eventually(lambda: runtime.read(directory / "log") == b"before\nout\nerr\n")
    assert process.poll() is None
    assert runtime.find_process(process.pid, directory / "elsewhere") is None
    found = runtime.find_process(process.pid, directory)
    assert found.poll() is None
    found.signal(signal.SIGTERM)
    eventually(lambda: process.poll() == -signal.SIGTERM and found.poll() is not None)
    process.signal(signal.SIGTERM)


def test_a_slow_program_holds_up_no_other_thread(runtime, directory):
    def round_trip(number):
        runtime.write(directory, {str(number): b"%d" % number})
        return int(sh(runtime, 'cat "$1"', number, cwd=directory).stdout)

    with ThreadPoolExecutor(5) as threads:
        slow = threads.submit(sh, runtime, "until [ -e go ]; do sleep 0.1; done", cwd=directory)
        assert list(threads.map(round_trip, range(20))) == list(range(20))
        runtime.write(directory, {"go": b""})
        assert slow.result().status == 0


def test_a_crash_ends_a_busy_child_too(server):
    with start_source(server) as source:
        connection = source.connect()
        busy = connection.info.backend_pid
        connection.pgconn.send_query(b"do $$ begin loop end loop; end $$")
        cluster_of(source).signal(signal.SIGKILL)
        eventually(lambda: source.pid is None)
        source.start()
        assert server.runtime.find_process(busy, source.data_dir) is None
        assert source.sql("select 1") == [(1,)]


def shared_memory_of(runtime, pid):
    """A postmaster's System V segments, and the POSIX ones that it or a child has mapped."""
    script = """
        for child in $(grep -ls "^PPid:.$1$" /proc/[0-9]*/status) /proc/$1/status; do
            grep -s '/SYSV\\|/PostgreSQL[.]' "${child%/*}/maps"
        done
    """
    rows = map(str.split, sh(runtime, script, pid).stdout.decode().splitlines())
    return {row[4] if "SYSV" in row[5] else row[5] for row in rows}


def all_shared_memory(runtime):
    rows = sh(runtime, "cat /proc/sysvipc/shm").stdout.decode().splitlines()
    files = sh(runtime, "echo /dev/shm/*").stdout.decode().split()
    return {*(row.split()[1] for row in rows), *files}


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("damage", "kind"),
    [
        ("echo 1 >data/PG_VERSION; rm data/global/pg_control data/postmaster.*", "posix"),
        ("rm -r data; ln -s / data", "posix"),
        ("mv data moved; mkdir data", "sysv"),
    ],
    ids=["damaged", "removed", "replaced"],
)
def test_a_killed_server_leaves_no_shared_memory(server, runtime, damage, kind):
    with server.cluster("spared") as spared:
        start(spared)
        with server.cluster("a") as cluster:
            runtime.write(cluster.data_dir, conf(cluster))
            cluster.start({"dynamic_shared_memory_type": kind})
            ask(cluster, "select 1")
            pid = cluster.pid
            its, others = shared_memory_of(runtime, pid), shared_memory_of(runtime, spared.pid)
            assert len(its) >= 2
            script = "kill -s STOP $1; c=$(grep -ls ^PPid:.$1$ /proc/[0-9]*/status | cut -d/ -f3)"
            sh(runtime, f"{script}; kill -s KILL $1 $c", pid)
            eventually(lambda: runtime.find_process(pid, cluster.directory) is None)
            assert its <= all_shared_memory(runtime)
            assert sh(runtime, damage, cwd=cluster.directory).status == 0
        assert others <= all_shared_memory(runtime)
        assert kind == "sysv" or not its & all_shared_memory(runtime)
    assert not its & all_shared_memory(runtime)


def test_a_pair(server):
    replay_one_row(server)


@pytest.mark.parametrize(
    "damage",
    [
        "echo 1 >PG_VERSION; rm global/pg_control; chmod 644 pg_hba.conf; mkdir -p new/er",
        "mv PG_VERSION was; mv pg_hba.conf PG_VERSION; ln -s / pg_hba.conf; ln pg_ident.conf twin",
        "rm -r pg_xact; chmod 750 .",
    ],
    ids=["files", "names", "directories"],
)
def test_no_cluster_shows_what_an_earlier_one_did(server, damage):
    describe = "find . -type f -perm 600 -links 1 ! -path './pg_wal/*'"
    describe += " ! -name pg_control ! -name 1260"  # the identifier and the password
    describe += " -exec cksum {} + | sort; find . -perm 700 | sort; find . | wc -l"
    with server.cluster("first") as cluster:
        before = sh(server.runtime, describe, cwd=cluster.data_dir)
        assert sh(server.runtime, damage, cwd=cluster.data_dir).status == 0
        assert sh(server.runtime, describe, cwd=cluster.data_dir) != before
    with server.cluster("second") as cluster:
        assert sh(server.runtime, describe, cwd=cluster.data_dir) == before


def conf(cluster):
    endpoint = cluster.endpoint
    lines = ["listen_addresses = ''", f"port = {endpoint.port}", "fsync = off"]
    lines.append(f"unix_socket_directories = '{endpoint.socket_dir}'")
    return {"postgresql.conf": "\n".join(lines).encode()}


def start(cluster):
    cluster.runtime.write(cluster.data_dir, conf(cluster))
    cluster.start()


def ask(cluster, query, **keywords):
    with psycopg.connect(user="postgres", **{**cluster.endpoint.client, **keywords}) as connection:
        return connection.execute(query).fetchone()[0]


IDENTIFIER = "select system_identifier from pg_control_system()"


def test_only_related_clusters_share_an_identifier(server):
    with server.cluster("a") as a, server.cluster("b") as b, server.cluster("c", like=a) as twin:
        for cluster in (a, b, twin):
            start(cluster)
        assert ask(twin, IDENTIFIER) == ask(a, IDENTIFIER) != ask(b, IDENTIFIER)
        assert ask(a, "show data_checksums") == "on"
    with pytest.raises(ValueError, match="is closed"), server.cluster("d", like=a):
        pass


def test_a_snapshot_lasts_while_it_is_held(server, runtime):
    with server.cluster("a") as cluster:
        runtime.write(cluster.data_dir, {"mine": b"text"})
        snapshot = server.snapshot(lambda path: runtime.copy_tree(cluster.data_dir, path))
    for disk in (False, False, False, True):
        with server.cluster("b", snapshot=snapshot, disk=disk) as copy:
            assert copy.read("mine") == "text"
            runtime.write(copy.data_dir, {"mine": b"changed"})
    path = snapshot.path
    del snapshot
    gc.collect()
    with server.directory("next"):
        assert runtime.size(path) is None


def test_a_cluster_on_a_real_disk(server, runtime):
    with server.cluster("a", disk=True) as cluster:
        start(cluster)
        assert sh(runtime, "stat -f -c %T .", cwd=cluster.data_dir).stdout not in (b"", b"tmpfs\n")
    assert runtime.size(cluster.directory) is None


def test_tcp_needs_the_password_and_the_port_stays_reserved(server, runtime):
    with server.cluster("a", tcp=True) as cluster:
        start(cluster)
        assert ask(cluster, "select inet_client_addr() is not null")
        with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
            ask(cluster, "select 1", password="wrong")
        cluster.stop()
        with socket.socket() as other, pytest.raises(OSError, match="in use"):
            other.bind(("127.0.0.1", int(cluster.endpoint.client["port"])))
        runtime.write(cluster.data_dir, {"pg_hba.conf": b"host all all all reject\n"})
        cluster.start()
        with pytest.raises(psycopg.OperationalError, match="rejects connection"):
            ask(cluster, "select 1")


def test_a_logs_tail_is_safe_to_show_and_the_rest_is_not_read(server, runtime, monkeypatch):
    with server.empty_cluster("a") as cluster:
        last = "create role r password 'secret'\n\x1b[2J\r\n"
        fill = '{ yes filler | head -c 3000000; echo; printf %s "$1"; } >server.log'
        sh(runtime, fill, last, cwd=cluster.directory)
        sizes, read = [], runtime.read

        def measured(*args):
            sizes.append(len((content := read(*args)) or b""))
            return content

        monkeypatch.setattr(runtime, "read", measured)
        tail = cluster.log_tail(lines=2)
        assert tail.startswith("create role r password")
        assert tail.endswith("\n<U+001B>[2J<CR>")
        assert "secret" not in tail
        assert 0 < sum(sizes) < 300_000


def test_an_offset_in_the_log_holds_across_restarts_and_files(server):
    with server.cluster("a") as cluster:
        cluster.runtime.write(cluster.data_dir, conf(cluster))
        cluster.start({"logging_collector": "on", "log_filename": "first.log"})
        cluster.stop()
        before, offset = cluster.log(), cluster.log_size()
        assert "ready to accept" in before
        cluster.start({"logging_collector": "on", "log_filename": "second.log"})
        eventually(lambda: "ready to accept" in cluster.log(offset))
        assert cluster.log().startswith(before)
        assert cluster.log().count("ready to accept") == 2


def test_a_postmaster_that_pg_ctl_started_is_adopted(server, runtime):
    with server.cluster("a") as cluster:
        start(cluster)
        args = ["restart", "-D", str(cluster.data_dir), "-l", str(cluster.log_path)]
        first = cluster.pid
        assert runtime.run("pg_ctl", args, timeout=60, endpoint=cluster.endpoint).status == 0
        assert first != cluster.pid == (pid := int(cluster.read("postmaster.pid").split()[0]))
    assert runtime.find_process(pid, runtime.root) is None


def test_arguments_of_initdb(server):
    for refused in ("--waldir=/x", "-cwork_mem=1MB"):
        with pytest.raises(SetupError, match=f"cannot be given {refused}"):
            server.cluster("a", initdb=[refused]).__enter__()
    with pytest.raises(ServerError, match=r"initdb failed(.|\n)*junk"):
        server.cluster("a", initdb=["--junk"]).__enter__()
