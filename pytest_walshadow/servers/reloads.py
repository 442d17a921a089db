"""Making a rewritten conf live by a reload, where a reload is enough."""

import signal

from pytest_walshadow import guc
from pytest_walshadow.errors import ServerError
from pytest_walshadow.masking import mask_passwords
from pytest_walshadow.servers.cluster import Cluster
from pytest_walshadow.servers.sessions import Session
from pytest_walshadow.servers.waits import wait_until


def needs_restart(old_conf: str, new_conf: str, *, version: int) -> set[str]:
    """The settings that the server would mark pending_restart on reloading `new_conf`."""
    old, new = _values(old_conf, version), _values(new_conf, version)
    return {
        name
        for name in old.keys() | new.keys()
        if (setting := guc.catalog(version).find(name))
        and setting.context == "postmaster"
        # The server flags a removed line even if it held the default.
        and (
            name not in new or _effect(old_conf, name, version) != _effect(new_conf, name, version)
        )
    }


def _values(conf: str, version: int) -> dict[str, str]:
    entries = guc.evaluate(conf, version=version).entries
    return {guc.canonical_name(entry.name, version=version): entry.value for entry in entries}


def _effect(conf: str, name: str, version: int) -> str | None:
    """What the value comes to, so that 1GB equals 1024MB; its text where only a host can say."""
    setting = guc.evaluate(conf, version=version).setting(name)
    return _values(conf, version).get(name) if setting is None else setting


def try_reload(cluster: Cluster, version: int, old_conf: str) -> bool:
    """Reload the conf now on disk. False means that only a restart can make it live."""
    new_conf = cluster.read("postgresql.conf")
    if needs_restart(old_conf, new_conf, version=version):
        return False
    old, new = _values(old_conf, version), _values(new_conf, version)
    changed = sorted(name for name in old.keys() | new.keys() if old.get(name) != new.get(name))
    reload(cluster)
    with Session(cluster, control=True) as session:
        live = session.rows(
            "select name, reset_val, pending_restart, source = 'client' or context = 'postmaster'"
            " from pg_settings where lower(name) = any(%s)",
            [changed],
        )
    # A reload judges each line against the running values, and so may skip one that a start takes.
    return not any(
        is_pending or not ("." in name or is_hidden or value == _value_at_start(cluster, name))
        for name, value, is_pending, is_hidden in live
    )


def reload(cluster: Cluster) -> None:
    """Signal the postmaster, and wait until new sessions have the new values."""

    def load_time() -> object:
        with Session(cluster, control=True) as session:
            return session.value("select extract(epoch from pg_conf_load_time())")

    before = load_time()
    cluster.signal(signal.SIGHUP)
    wait_until(
        lambda: load_time() != before,
        timeout=cluster.timeout,
        what=f"{cluster.title} to reload its conf",
        diagnose=cluster.diagnosis,
    )


def _value_at_start(cluster: Cluster, name: str) -> str:
    args = ["-C", name, "-D", str(cluster.data_dir)]
    answer = cluster.backend.run("postgres", args, timeout=cluster.timeout)
    if answer.status:
        raise ServerError(f"{cluster.title} refuses the new conf:\n{mask_passwords(answer.output)}")
    return answer.stdout.decode(errors="replace").removesuffix("\n")


def confirm_accepted(cluster: Cluster) -> None:
    """Sessions must still open, and no loaded module may have set its own value aside."""
    with Session(cluster, control=True) as session:
        refused = session.rows(
            "select name from pg_file_settings where error is not null and name like '%.%'"
        )
    if refused:
        names = ", ".join(name for (name,) in refused)
        raise ServerError(f"{cluster.title} refuses the value of {names}\n{cluster.diagnosis()}")
