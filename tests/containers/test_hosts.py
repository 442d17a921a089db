"""Other places to run: a CI job's container, and Podman."""

import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from docker.errors import APIError
from docker.types import Mount

from pytest_walshadow.majors import MAJORS
from pytest_walshadow.runtime import installs
from pytest_walshadow.runtime.container.engine import Engine
from pytest_walshadow.runtime.container.images import built_image
from tests.containers.support import FLAGS, MAJOR
from tests.support import IS_THOROUGH, REPO, RUN_TIMEOUT

SOCKET = "/var/run/docker.sock"
PAIR = f"""
    import pytest

    @pytest.mark.shadow(versions="{MAJOR}")
    def test_pair(shadow):
        shadow.source.sql("create table t as select 1")
        shadow.restart()
        shadow.catch_up()
        assert shadow.sql("table t") == [(1,)]
"""
# Podman gets namespaces, storage and a socket of its own, so Docker is not touched.
WITH_PODMAN = """
    ip link set lo up
    mount -t tmpfs none /run
    mount -t tmpfs none /var/lib/containers
    podman load --quiet --input image.tar
    podman system service --time 0 unix:///run/podman.sock &
    for _ in $(seq 300); do [ -S /run/podman.sock ] || sleep 0.1; done
    DOCKER_HOST=unix:///run/podman.sock "$@"
    echo "containers left: $(podman ps --all --quiet | wc -l)"
"""
PODMAN_CONF = """
    [containers]
    default_ulimits = []
    [network]
    network_backend = "netavark"
    [engine]
    runtime = "runc"  # crun refuses a machine that has both cgroup versions
    cgroup_manager = "cgroupfs"
    events_logger = "file"
    lock_type = "file"
"""


@pytest.fixture
def in_job(engine, project):
    """Runs pytest in a container that has this machine's programs and the engine's socket."""
    if sys.platform != "linux" or os.environ.get("DOCKER_HOST") or not os.path.exists(SOCKET):
        pytest.skip(f"needs this machine's programs to run in a container, and {SOCKET}")
    project.write("test_it.py", PAIR)
    shared = {"/usr", sys.base_prefix, sys.prefix, str(REPO), str(project.path), SOCKET}

    def run(network, *args, servers=()):
        bindirs = {f"WALSHADOW_PG{one.major}_BINDIR": str(one.bindir) for one in servers}
        paths = shared | {str(installs.cache_entry(one.major)) for one in servers}
        try:
            job = engine.docker.containers.run(
                built_image(MAJOR),
                ["-m", "pytest", "-rs", "-pno:cacheprovider", "--walshadow-no-download", *args],
                entrypoint=[sys.executable],
                working_dir=str(project.path),
                environment={"COLUMNS": "400", **bindirs},
                mounts=[Mount(path, path, "bind", read_only=True) for path in paths],
                network_mode=network,
                detach=True,
            )
        except APIError as error:
            if "source path does not exist" not in str(error):
                raise
            pytest.skip("the engine does not see this machine's files")
        try:
            status, output = job.wait(timeout=RUN_TIMEOUT)["StatusCode"], job.logs().decode()
        finally:
            engine.remove(job.id)
        print(output)
        return pytest.RunResult(status, output.splitlines(), [], 0)

    return run


def test_auto_skips_what_a_job_container_cannot_reach(in_job):
    others = [installs.cached(major) for major in MAJORS if major != MAJOR]
    if not any(others) or installs.installed(MAJOR):
        pytest.skip(f"needs a cached server, and no installed PostgreSQL {MAJOR}")
    result = in_job("none", servers=list(filter(None, others)))
    assert result.ret == 0
    result.stdout.fnmatch_lines([f"SKIPPED*PostgreSQL {MAJOR}*cannot reach*--network=host*"])


@pytest.mark.skipif(not IS_THOROUGH, reason="only with WALSHADOW_THOROUGH=1")
def test_the_remedy_for_a_job_container_works(in_job):
    result = in_job("host", f"--walshadow-pg={MAJOR}")
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines([f"walshadow REL_{MAJOR}: *container*"])


@pytest.fixture
def podmans_cgroups_removed():
    def find():
        root = Path("/sys/fs/cgroup")
        return {*root.glob("libpod_parent"), *root.glob("*/libpod_parent")}

    before = find()
    yield
    for parent in {path.resolve() for path in find() - before}:
        for directory, _, _ in os.walk(parent, topdown=False):
            os.rmdir(directory)


@pytest.mark.skipif(not IS_THOROUGH, reason="starts a second engine; set WALSHADOW_THOROUGH=1")
@pytest.mark.skipif(not shutil.which("podman") or os.geteuid(), reason="needs podman, and root")
@pytest.mark.usefixtures("podmans_cgroups_removed")
def test_rootful_podman(project):
    image = os.environ.get(f"WALSHADOW_PG{MAJOR}_IMAGE") or built_image(MAJOR)
    with contextlib.closing(Engine()) as docker, (project.path / "image.tar").open("wb") as file:
        file.writelines(docker.docker.images.get(image).save(named=image))
    project.write("test_it.py", PAIR)
    os.makedirs("/var/lib/containers", exist_ok=True)
    unshare = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
    done = subprocess.run(
        [*unshare, "sh", "-ec", WITH_PODMAN, "sh", sys.executable, "-m", "pytest", *FLAGS],
        cwd=project.path,
        env=project.env | {"CONTAINERS_CONF": str(project.write("containers.conf", PODMAN_CONF))},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=RUN_TIMEOUT,
    )
    print(done.stdout)
    result = pytest.RunResult(done.returncode, done.stdout.splitlines(), [], 0)
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines([f"walshadow REL_{MAJOR}: *container*", "containers left: 0"])
