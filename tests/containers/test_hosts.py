"""Other places to run: a CI job's container, and Podman."""

import contextlib
import os
import shutil
import subprocess
import sys

import pytest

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
# Podman gets namespaces, storage and a socket of its own, and no cgroups, so Docker is not touched.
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
    cgroups = "disabled"
    default_ulimits = []
    [engine]
    cgroup_manager = "cgroupfs"
    events_logger = "file"
    lock_type = "file"
"""


@pytest.mark.parametrize(("network", "outcome"), [("none", "skipped"), ("host", "passed")])
def test_auto_in_a_job_container_with_the_engines_socket(engine, project, network, outcome):
    if sys.platform != "linux" or os.environ.get("DOCKER_HOST") or not os.path.exists(SOCKET):
        pytest.skip(f"needs this machine's programs to run in a container, and {SOCKET}")
    if os.path.exists("/.dockerenv") and not os.environ.get("WALSHADOW_REQUIRE_CONTAINERS"):
        pytest.skip("the engine may not see this container's files")
    project.write("test_it.py", PAIR)
    shared = {"/usr", sys.base_prefix, sys.prefix, str(REPO), str(project.path)}
    job = engine.docker.containers.run(
        built_image(MAJOR),
        ["-m", "pytest", "-rs", "-pno:cacheprovider", "--walshadow-no-download"],
        entrypoint=[sys.executable],
        working_dir=str(project.path),
        environment={"COLUMNS": "500"},
        volumes=[f"{path}:{path}:ro" for path in (*shared, SOCKET)],
        network_mode=network,
        detach=True,
    )
    try:
        status, lines = job.wait(timeout=RUN_TIMEOUT)["StatusCode"], job.logs().decode()
    finally:
        engine.remove(job.id)
    print(lines)
    result = pytest.RunResult(status, lines.splitlines(), [], 0)
    result.assert_outcomes(**{outcome: 1})
    if outcome == "skipped":
        result.stdout.fnmatch_lines(["SKIPPED*cannot reach the engine's loopback*--network=host*"])


@pytest.mark.skipif(not IS_THOROUGH, reason="starts a second engine; set WALSHADOW_THOROUGH=1")
@pytest.mark.skipif(not shutil.which("podman") or os.geteuid(), reason="needs podman, and root")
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
