"""Kills runs, workers, supervisors and servers at random moments, among bystanders.

    storm.py MAJOR SEED KILLS     as process 1 of new PID, IPC and mount namespaces

A bystander blocks every signal, so the kernel keeps a record of any that it is sent. Some are
given the id of a process that has just been killed, and work in its directory.
"""

import contextlib
import ctypes
import json
import os
import random
import signal
import socket
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import psutil

from pytest_walshadow.errors import WalshadowError
from pytest_walshadow.runtime.account import server_account
from pytest_walshadow.runtime.pool import ServerPool
from pytest_walshadow.runtime.waits import poll

MEMORY = Path("/dev/shm")
LAST_PID = Path("/proc/sys/kernel/ns_last_pid")
PR_SET_CHILD_SUBREAPER = 36
TIMEOUT = 120
DELAYS = (0, 0.0003, 0.001, 0.003, 0.01, 0.03)
STARTS = 5
STEPS = ("launch", "request", "copy", "spawn", "stop", "close")
SMALL = {"listen_addresses": "", "fsync": "off", "shared_buffers": "1MB", "max_connections": "5"}
SMALL |= {"autovacuum": "off", "checkpoint_timeout": "1d", "max_wal_senders": "0"}


def fork(function, *args):
    if not (child := os.fork()):
        with contextlib.ExitStack() as stack:
            stack.callback(os._exit, 0)
            function(*args)
    return child


def run(line, major, seed, last_step):
    """As xdist's controller, in the foreground or the background of a shell."""
    rng = random.Random(seed)
    signal.signal(signal.SIGINT, rng.choice([signal.default_int_handler, signal.SIG_IGN]))
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    os.waitpid(fork(work, line, major, rng, last_step), 0)


def work(line, major, rng, last_step):
    """Says what it is about to do, and does it while the storm takes aim."""
    pids = {"run": os.getppid(), "worker": os.getpid()}

    def announce(step, **facts):
        line.send(json.dumps({"step": step, **pids, **facts}).encode())

    with ServerPool("local") as pool:
        if last_step == "request":
            pool.supervisor.call("root", "clusters")
        pool.supervisor.end_with_parent()
        pids["supervisor"] = pool.supervisor._process.pid
        if last_step in ("launch", "request"):
            announce(last_step)
            line.recv(1)
            return
        announce("copy")
        with pool.get(major).cluster("node") as cluster:
            options = SMALL | {"unix_socket_directories": cluster.endpoint.socket_dir}
            acts = [cluster.halt, cluster.kill, lambda: cluster.signal(signal.SIGHUP)]
            for _ in range(STARTS):
                cluster.spawn(options)
                announce("start", server=cluster._process.pid, directory=str(cluster.data_dir))
                line.recv(1)
                rng.choice(acts)()
                cluster.kill()
                # PostgreSQL would take the bystander that these name for a running server.
                Path(cluster.data_dir, "postmaster.pid").unlink(missing_ok=True)
                Path(cluster.endpoint.socket_dir, ".s.PGSQL.5432.lock").unlink(missing_ok=True)
            announce("spawn")
            with contextlib.suppress(WalshadowError):
                cluster.start(options)
            announce("stop")
        announce("close")


class Bystanders:
    def __init__(self, major):
        self.account = server_account()
        self.processes = [psutil.Process(1), psutil.Process(), self.start("/")]
        self.impostors = []
        self.home = MEMORY / "theirs"
        self.home.mkdir()
        self.account.give(self.home)
        (MEMORY / "walshadow-run-20270102/work").mkdir(parents=True)
        with ServerPool("local") as pool:
            self.bindir = pool.get(major).runtime.install.bindir
            for name in ("killed", "live"):
                with pool.get(major).cluster(name) as cluster:
                    os.rename(cluster.data_dir, self.home / name)
        self.start_postgres("killed")[0].kill()
        self.postgres = self.start_postgres("live")
        self.before = self.belongings()

    def start(self, directory, command=("sleep", "1000000"), output=subprocess.DEVNULL):
        child = self.account.popen(command, cwd=Path(directory), stdio=[output] * 3, env={})
        child.returncode = 0  # reap() collects it
        return psutil.Process(child.pid)

    def start_postgres(self, name):
        data = self.home / name
        options = [f"--{key}={value}" for key, value in SMALL.items()]
        command = [str(self.bindir / "postgres"), "-D", str(data), "-k", str(data), *options]
        with open(self.home / f"{name}.log", "w+") as log:
            postmaster = self.start("/", command, log.fileno())
        assert poll(lambda: "ready to accept" in Path(log.name).read_text(), TIMEOUT)
        return [postmaster, *postmaster.children()]

    def impersonate(self, victim, directory):
        """Whether a bystander got the id of this process, which has been killed."""
        time.sleep(0.011)  # start times count in hundredths; no kernel reuses an id faster
        reap()
        if not LAST_PID.exists() or psutil.pid_exists(victim):
            return False
        last = LAST_PID.read_text()
        LAST_PID.write_text(str(victim - 1))
        self.impostors.append(self.start(directory))
        LAST_PID.write_text(last)
        return self.impostors[-1].pid == victim

    def belongings(self):
        segments = Path("/proc/sysvipc/shm").read_text().splitlines()[1:]
        return {*map(str, MEMORY.iterdir()), *(f"shmid {row.split()[1]}" for row in segments)}

    def check(self):
        for process in [*self.processes, *self.impostors, *self.postgres]:
            assert process.is_running(), f"{process} was killed"
            assert process.status() not in ("zombie", "stopped"), process
            # Until it notices, a postmaster's child sends that id SIGUSR1 (SendPostmasterSignal).
            from_postgres = {signal.SIGUSR1} if process in self.impostors else set()
            if process not in self.postgres:
                assert pending(process.pid) <= from_postgres, (process, pending(process.pid))
        assert (self.home / "live.log").read_text().endswith("ready to accept connections\n")
        assert not self.before - self.belongings(), "what is another's was removed"
        while self.impostors[4:]:  # the latest stay for the next run to meet
            self.impostors.pop(0).kill()

    def others(self):
        reap()
        theirs = [*self.processes, *self.impostors, self.postgres[0], *self.postgres[0].children()]
        known = {one.pid for one in theirs}
        return [one for one in psutil.process_iter() if one.pid not in known and is_alive(one)]


def pending(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    masks = [int(line.split()[1], 16) for line in lines if line.startswith(("SigPnd", "ShdPnd"))]
    return {n for n in range(1, 65) if any(mask >> n - 1 & 1 for mask in masks)} - {signal.SIGCHLD}


def is_alive(process):
    with contextlib.suppress(psutil.Error):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def is_python(process):
    with contextlib.suppress(psutil.Error):
        return process.exe() == psutil.Process().exe()
    return False


def reap():
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def await_children(server):
    deadline = time.monotonic() + TIMEOUT
    while not (children := server.children()):
        assert is_alive(server)
        assert time.monotonic() < deadline
        time.sleep(0.005)
    return children


def strike(rng, facts, counts, bystanders):
    """Kill something of the run. Only a kill that finds its victim alive is counted."""
    if facts["step"] == "start":
        roles = [rng.choice(["server", "server", "child"])]
    else:
        roles = rng.sample(["run", "worker", "supervisor"], rng.choice([1, 1, 1, 2, 3]))
    victims, which, delay = {}, rng.random(), rng.choice(DELAYS) * rng.random()
    for role in roles:
        with contextlib.suppress(psutil.Error):
            victim = psutil.Process(facts.get(role) or facts["server"])
            if facts["step"] == "start" and (role == "child" or which < 0.3):
                family = await_children(victim)  # its shared memory is there by now
                victim = family[int(which * len(family))] if role == "child" else victim
            victims[role] = victim
    time.sleep(delay)
    for role, victim in victims.items():
        number = rng.choice([signal.SIGKILL] * 4 + [signal.SIGTERM, signal.SIGINT])
        with contextlib.suppress(psutil.Error):
            if is_alive(victim):
                victim.send_signal(signal.SIGKILL if facts["step"] == "start" else number)
                counts.update(["kills", role])
    for victim in victims.values():
        counts["ids reused"] += bystanders.impersonate(victim.pid, facts.get("directory", "/"))


def one_run(major, seed, counts, bystanders):
    rng = random.Random(seed)
    last_step = rng.choice(STEPS)
    # Orphans go to process 1, or to one that can be sent SIGKILL too, like a CI job's runner.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, rng.randrange(2), 0, 0, 0)
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        fork(lambda: (ours.close(), run(theirs, major, seed, last_step)))
    with ours:
        ours.settimeout(TIMEOUT)
        while (facts := json.loads(ours.recv(4096)))["step"] != last_step:
            if facts["step"] == "start":
                strike(rng, facts, counts, bystanders)
                ours.send(b".")
        strike(rng, facts, counts, bystanders)
    deadline = time.monotonic() + TIMEOUT
    while any(map(is_python, bystanders.others())):
        assert time.monotonic() < deadline, bystanders.others()
        time.sleep(0.03)
    bystanders.check()


def is_unused(name):
    """A POSIX segment that holds nothing but, perhaps, an empty control segment's header."""
    return "PostgreSQL." in name and not Path(name).read_bytes()[12:].strip(b"\0")


def storm(major, seed, kills):
    bystanders, counts = Bystanders(major), Counter()
    while counts["kills"] < kills:
        counts["runs"] += 1
        one_run(major, f"{seed}/{counts['runs']}", counts, bystanders)
    with ServerPool("local") as pool:  # the next run clears up after a killed supervisor
        pool.supervisor.call("root", "clusters")
    bystanders.check()
    assert not (others := bystanders.others()), [(one, one.cmdline(), one.cwd()) for one in others]
    left = bystanders.belongings() - bystanders.before
    # Nothing shows whose a segment is if another program kills its maker before it is recorded.
    unrecorded = set(filter(is_unused, left))
    assert left == unrecorded, left
    print(json.dumps({**counts, "unrecorded segments": len(unrecorded)}))


def main():
    if os.getpid() != 1:
        sys.exit(__doc__)
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    if not (child := os.fork()):
        return storm(*map(int, sys.argv[1:]))
    while (ended := os.wait())[0] != child:
        pass
    sys.exit(os.waitstatus_to_exitcode(ended[1]))


if __name__ == "__main__":
    main()
