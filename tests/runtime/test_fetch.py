"""Fetching, from a conda channel of our own on loopback."""

import base64
import collections
import hashlib
import http.server
import io
import json
import tarfile
import threading
from urllib.parse import urlsplit

import pytest

from pytest_walshadow.errors import UnavailableError
from pytest_walshadow.majors import MAJORS, release
from pytest_walshadow.runtime import fetch, installs

PACKAGE = "hello-1.0-0.tar.bz2"
INDEX = {"name": "hello", "version": "1.0", "build": "0", "build_number": 0, "subdir": "noarch"}


def channel_files():
    paths = {"paths_version": 1, "paths": [{"_path": "hello", "path_type": "hardlink"}]}
    members = {"info/index.json": json.dumps(INDEX), "info/paths.json": json.dumps(paths)}
    package = io.BytesIO()
    with tarfile.open(fileobj=package, mode="w:bz2") as archive:
        for name, text in {**members, "hello": "world"}.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    data = package.getvalue()
    record = INDEX | {"depends": [], "size": len(data), "sha256": hashlib.sha256(data).hexdigest()}
    repodata = json.dumps({"packages": {PACKAGE: record}}).encode()
    return {f"/mirror/noarch/{PACKAGE}": data, "/mirror/noarch/repodata.json": repodata}


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        mirror, path = self.server, urlsplit(self.path).path
        mirror.requests[self.path] += 1
        body, status = mirror.files.get(path, b""), 200
        if mirror.login and self.headers["Authorization"] != f"Basic {mirror.login}":
            status = 401
        elif not body:
            status = 404
        elif mirror.requests[self.path] <= mirror.outages:
            status = 503
        self.send_response(status)
        self.send_header("Content-Length", str(len(body) + mirror.missing_bytes if body else 0))
        self.end_headers()
        self.wfile.write(body)

    def do_HEAD(self):
        self.send_error(404)  # there is no compressed index

    def log_message(self, *_):
        pass


@pytest.fixture
def mirror(monkeypatch, reachable_dir):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests = channel_files(), collections.Counter()
        server.login, server.outages, server.missing_bytes = None, 0, 0
        server.address = f"127.0.0.1:{server.server_port}"
        monkeypatch.setenv("WALSHADOW_CONDA_CHANNEL", f"http://{server.address}/mirror")
        monkeypatch.setenv("WALSHADOW_DEBIAN_MIRROR", f"http://{server.address}/debian")
        monkeypatch.setenv("WALSHADOW_CACHE_DIR", str(reachable_dir / "cache"))
        monkeypatch.setenv("HOME", str(reachable_dir))
        for name in ("http_proxy", "all_proxy", "no_proxy", "netrc"):
            monkeypatch.delenv(name, raising=False)
            monkeypatch.delenv(name.upper(), raising=False)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def fetch_hello(directory):
    fetch.unpack_conda(["hello"], directory / "tree")
    return (directory / "tree/hello").read_text()


def test_a_503_is_retried_and_progress_is_shown(mirror, tmp_path, capfd):
    mirror.outages = 1
    assert fetch_hello(tmp_path) == "world"
    assert [mirror.requests[path] for path in mirror.files] == [2, 2]
    assert "walshadow: downloaded 100%" in capfd.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["tree"]


def test_the_login_comes_from_netrc(mirror, tmp_path, reachable_dir):
    mirror.login = base64.b64encode(b"me:secret").decode()
    with pytest.raises(UnavailableError, match="401"):
        fetch_hello(tmp_path)
    (reachable_dir / ".netrc").write_text("machine 127.0.0.1 login me password secret\n")
    assert fetch_hello(tmp_path) == "world"


def test_a_proxy_is_used(mirror, tmp_path, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://{mirror.address}")
    assert fetch_hello(tmp_path) == "world"
    # Only a proxy is sent the whole address.
    assert f"http://{mirror.address}/mirror/noarch/{PACKAGE}" in mirror.requests


def test_a_failure_is_one_clear_error_without_the_password(mirror, project):
    major = next((major for major in MAJORS if release(major).conda), None)
    if installs.installed(major):
        pytest.skip(f"PostgreSQL {major} is installed on this machine")
    mirror.login = "other"
    env = {
        "WALSHADOW_CONDA_CHANNEL": f"http://me:secret@{mirror.address}/mirror",
        "WALSHADOW_CACHE_DIR": str(project.tmp),
        f"WALSHADOW_PG{major}_BINDIR": "",
        "WALSHADOW_NO_DOWNLOAD": "",
    }
    result = project.command("install", f"--pg={major}", env=env)
    assert result.ret == 2
    result.stdout.fnmatch_lines(["*could not be fetched*401*check the network*"])
    assert "Traceback" not in result.stdout.str()
    assert "secret" not in result.stdout.str()
    assert not [path for path in (project.tmp / "v1").iterdir() if path.is_dir()]


def test_a_download_that_breaks_off_installs_nothing(mirror, tmp_path):
    mirror.missing_bytes = 1000
    with pytest.raises(UnavailableError, match="could not be fetched"):
        fetch_hello(tmp_path)
    assert not list(tmp_path.iterdir())


def test_conda_forge_is_asked_before_debian_and_not_again_that_day(mirror, monkeypatch):
    major = next((major for major in MAJORS if release(major).debian), None)
    if major is None or installs.installed(major):
        pytest.skip("no major has to come from Debian here")
    monkeypatch.delenv(f"WALSHADOW_PG{major}_BINDIR", raising=False)

    def requests_of_an_attempt():
        mirror.requests.clear()
        with pytest.raises(UnavailableError, match=r"conda-forge has no .*To try again, run"):
            installs.find_install(major, download=True)
        return list(dict.fromkeys(path.split("/")[1] for path in mirror.requests))

    asked = ["mirror", "debian"] if fetch.DEBIAN_KEYRING.exists() else ["mirror"]
    assert requests_of_an_attempt() == asked
    assert requests_of_an_attempt() == []
    installs.forget_failures(major)
    assert requests_of_an_attempt() == asked
