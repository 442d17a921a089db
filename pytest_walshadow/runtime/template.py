"""The cleanly stopped cluster that every node starts as a copy of."""

from pathlib import PurePosixPath

from pytest_walshadow.runtime import scram
from pytest_walshadow.runtime.base import Runtime, run_checked

NAME = "cluster-2"  # a new recipe needs a new name: caches keep the old one

_INITDB_TIMEOUT = 300.0
_SOCKET_ONLY_HBA = b"local all all trust\nlocal replication all trust\n"


def build(backend: Runtime, data_dir: PurePosixPath) -> None:
    args = ["--no-sync", "--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C"]
    password_file = data_dir.with_name(f"{data_dir.name}.password")
    if backend.password:
        secret = scram.verifier(backend.password)
        backend.write(data_dir.parent, {password_file.name: secret.encode()})
        args.append(f"--pwfile={password_file}")
    try:
        run_checked(backend, "initdb", [*args, str(data_dir)], timeout=_INITDB_TIMEOUT)
    finally:
        backend.remove(password_file)
    backend.write(data_dir, {"postgresql.conf": b"", "pg_hba.conf": _SOCKET_ONLY_HBA})
    # initdb's 8 MB of WAL would be copied for every node and streamed to every shadow. After the
    # reset, one start puts the default wal_level and floor back into pg_control.
    run_checked(backend, "pg_resetwal", [str(data_dir)], timeout=_INITDB_TIMEOUT)
    single_user = ["--single", "-F", "-D", str(data_dir), "postgres"]
    run_checked(backend, "postgres", single_user, timeout=_INITDB_TIMEOUT)
