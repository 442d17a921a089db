"""What every back end promises: local, and in containers with GNU's or busybox's utilities."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from pytest_walshadow.errors import SetupError, UnavailableError, WaitTimeout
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
def backend(server):
    return server.runtime


@pytest.fixture
def folder(server):
    made = server.new_folder("contract")
    server.runtime.make_dir(made)
    yield made
    server.runtime.remove(made)


def sh(backend, script, *args, timeout=30, cwd=None):
    return backend.run("sh", ["-c", script, "sh", *map(str, args)], timeout=timeout, cwd=cwd)


@pytest.mark.parametrize(
    "content",
    [b"", b"\n\n", b"-n", b"\x001\\0%", EVERY_BYTE, EVERY_BYTE * 1200],
    ids=["empty", "newlines", "option", "escapes", "every-byte", "large"],
)
def test_any_bytes_survive(backend, folder, content):
    backend.write(folder, {"file": content})
    assert backend.read(folder / "file") == content
    assert backend.read(folder / "file", 2) == content[2:]
    assert sh(backend, 'cat "$1"; cat "$1" >&2', folder / "file") == (0, content, content)


def test_any_name_is_only_a_name(backend, folder):
    names = [AWKWARD, ".hidden", "..dots", os.fsdecode(b"\xe9\x81\x88")]
    backend.write(folder / AWKWARD, dict.fromkeys([*names, "deep/er/file"], b" a\\\n\nb"))
    assert backend.list_dir(folder / AWKWARD) == sorted([*names, "deep"])
    assert backend.peek(folder / AWKWARD / AWKWARD) == b" a\\\n\nb"
    backend.copy_tree(folder / AWKWARD, folder / "new" / "copy")
    backend.remove(folder / AWKWARD)
    assert backend.list_dir(folder) == ["new"]
    assert backend.read(folder / "new/copy/deep/er/file") == b" a\\\n\nb"


def test_what_is_missing(backend, folder):
    assert backend.read(folder / "missing") is None
    assert backend.peek(folder / "missing") is None
    assert backend.list_dir(folder / "missing") == []
    backend.remove(folder / "missing")
    with pytest.raises(SetupError, match="cannot run"):
        sh(backend, "true", cwd=folder / "missing")


def test_files_are_private_and_replaced_whole(backend, folder):
    backend.write(folder, {"sub/file": b"old"})
    sh(backend, "ln sub/file link", cwd=folder)
    backend.write(folder, {"sub/file": b"new"})
    assert backend.read(folder / "link") == b"old"
    modes = sh(backend, "ls -ld sub sub/file | cut -c1-10", cwd=folder).stdout.split()
    assert modes == [b"drwx------", b"-rw-------"]


def test_a_failed_write_is_explained_and_harms_no_later_one(backend, folder):
    backend.write(folder, {"taken/file": b""})
    with pytest.raises(SetupError, match="cannot write"):
        backend.write(folder, {"taken": b"text"})
    backend.write(folder, {"other": b""})
    assert backend.list_dir(folder) == ["other", "taken"]


def test_any_argument_is_only_text(backend):
    args = [AWKWARD, "", os.fsdecode(EVERY_BYTE[1:])]
    printed = sh(backend, r'printf "%s\0" "$@"', *args).stdout
    assert os.fsdecode(printed).split("\0")[:-1] == args
    with pytest.raises(ValueError, match="null byte"):
        sh(backend, "true", "\0")


def test_statuses_and_streams(backend):
    assert sh(backend, "cat; echo out; echo err >&2; exit 7") == (7, b"out\n", b"err\n")
    assert sh(backend, "exit 255").status == 255
    assert sh(backend, "kill -s KILL $$").status == -signal.SIGKILL


def test_the_environment_is_plain(backend, folder):
    lines = sh(backend, "env", cwd=folder).stdout.decode().splitlines()
    assert [line for line in lines if line.startswith(("PG", "LANG", "LC_"))] == ["LC_ALL=C"]
    assert sh(backend, "id -u").stdout != b"0\n"
    assert sh(backend, "pwd", cwd=folder).stdout == f"{folder}\n".encode()


def test_a_late_program_is_ended_with_its_children(backend, folder):
    with pytest.raises(WaitTimeout, match=r"waited 1 s for sh to finish\n[0-9]+") as late:
        sh(backend, "sleep 600 & echo $!; wait", timeout=1, cwd=folder)
    assert backend.find_process(int(str(late.value).split()[-1]), folder) is None


def test_a_background_program(backend, folder):
    backend.write(folder, {"log": b"before\n"})
    args = ["-c", "echo out; echo err >&2; exec sleep 600"]
    process = backend.spawn("sh", args, log=folder / "log", cwd=folder)
    eventually(lambda: backend.read(folder / "log") == b"before\nout\nerr\n")
    assert process.poll() is None
    assert backend.find_process(process.pid, folder / "elsewhere") is None
    found = backend.find_process(process.pid, folder)
    assert found.poll() is None
    found.signal(signal.SIGTERM)
    eventually(lambda: process.poll() == -signal.SIGTERM and found.poll() is not None)
    process.signal(signal.SIGTERM)


def test_a_slow_program_holds_up_no_other_thread(backend, folder):
    def round_trip(number):
        backend.write(folder, {str(number): b"%d" % number})
        return int(sh(backend, 'cat "$1"', number, cwd=folder).stdout)

    with ThreadPoolExecutor(5) as threads:
        slow = threads.submit(sh, backend, "until [ -e go ]; do sleep 0.1; done", cwd=folder)
        assert list(threads.map(round_trip, range(20))) == list(range(20))
        backend.write(folder, {"go": b""})
        assert slow.result().status == 0


def test_a_crash_ends_a_busy_child_too(server):
    with start_source(server) as source:
        connection = source.connect()
        busy = connection.info.backend_pid
        connection.pgconn.send_query(b"do $$ begin loop end loop; end $$")
        source._cluster.signal(signal.SIGKILL)
        eventually(lambda: source.pid is None)
        source.start()
        assert server.runtime.find_process(busy, source.data_dir) is None
        assert source.sql("select 1") == [(1,)]


def test_a_pair(server):
    replay_one_row(server)


@pytest.mark.parametrize(
    "damage",
    [
        "echo 1 >PG_VERSION; rm global/pg_control; chmod 644 pg_hba.conf; mkdir -p new/er",
        "mv PG_VERSION was; mv pg_hba.conf PG_VERSION; ln -s / pg_hba.conf; ln pg_ident.conf twin",
        "rm -r pg_xact; chmod 750 .",
    ],
    ids=["files", "names", "folders"],
)
def test_no_cluster_shows_what_an_earlier_one_did(server, damage):
    describe = "find . -type f -perm 600 -links 1 ! -name pg_control ! -path './pg_wal/*'"
    describe += " -exec cksum {} + | sort; find . -perm 700 | sort; find . | wc -l"
    with server.cluster("first") as cluster:
        before = sh(server.runtime, describe, cwd=cluster.data_dir)
        assert sh(server.runtime, damage, cwd=cluster.data_dir).status == 0
        assert sh(server.runtime, describe, cwd=cluster.data_dir) != before
    with server.cluster("second") as cluster:
        assert sh(server.runtime, describe, cwd=cluster.data_dir) == before
