"""A worker reached through a socket gateway, which cannot see the controller's config files."""

import shutil
import socket
import subprocess
import sys

import pytest

from tests.support import eventually

TEST = """
    import os

    def test_it(shadow):
        assert os.environ["WHERE"] == "worker"
        assert (shadow.show("work_mem"), shadow.show("temp_buffers")) == ("6MB", "9MB")
"""
SERVE = """
import execnet.script.socketserver as server, execnet.gateway_base as base, sys
server.execmodel = model = base.get_execmodel("main_thread_only")
listener = server.bind_and_listen(("127.0.0.1", int(sys.argv[1])), model)
open("listening", "w").close()
server.startserver(listener, loop=False)
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def test_a_worker_on_another_file_system(project, pg, reachable_dir):
    suite = project.write("suite/test_it.py", TEST).parent
    config = project.write("private/ch-config.toml", '[shadow]\ntemp_buffers = "9MB"')
    project.write("private/ch-config.d/10.toml", '[shadow]\nwork_mem = "6MB"')
    far_away = reachable_dir / "worker"
    far_away.mkdir()
    port = free_port()
    hide = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', project.path]
    if not shutil.which("unshare") or subprocess.call([*hide, "true"]):
        pytest.skip("cannot hide the controller's directory from a worker here")
    with subprocess.Popen(
        [*hide, sys.executable, "-c", SERVE, str(port)],
        cwd=far_away,
        env=project.env | {"WHERE": "worker"},
    ) as worker:
        try:
            eventually((far_away / "listening").exists, timeout=60)
            gateway = [f"--tx=socket=127.0.0.1:{port}//chdir={far_away}", f"--rsyncdir={suite}"]
            result = project.pytest(*pg, "-d", *gateway, f"--walshadow-config={config}", suite)
        finally:
            worker.kill()
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["walshadow REL_*", "*results by major*"])
    project.await_clean_up()
