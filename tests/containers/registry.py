"""A registry on loopback, in which every name is an image without layers."""

import contextlib
import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

MANIFEST_TYPE = "application/vnd.docker.distribution.manifest.v2+json"
CONFIG = b'{"os": "linux", "config": {}, "rootfs": {"type": "layers", "diff_ids": []}}'


def digest(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


MANIFEST = json.dumps(
    {
        "schemaVersion": 2,
        "mediaType": MANIFEST_TYPE,
        "config": {
            "mediaType": "application/vnd.docker.container.image.v1+json",
            "size": len(CONFIG),
            "digest": digest(CONFIG),
        },
        "layers": [],
    }
).encode()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        content = MANIFEST if "/manifests/" in self.path else CONFIG
        self.send_response(200)
        self.send_header("Content-Type", MANIFEST_TYPE)
        self.send_header("Content-Length", str(len(content)))
        self.send_header("Docker-Content-Digest", digest(content))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    do_HEAD = do_GET

    def handle(self):
        """The engine tries TLS first, and must be refused at once."""
        if self.rfile.peek(1)[:1].isalpha():
            super().handle()

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def registry_of_empty_images():
    """Yields the prefix of its images' names."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()
