"""The superuser's SCRAM secret (RFC 7677).

Some drivers refuse fewer than 4096 iterations, and those cost libpq 5 ms for each connection.
"""

import hashlib
import hmac
from base64 import b64encode
from functools import cache

_ITERATIONS = 4096
_SALT = b"pytest-walshadow"  # passwords are random, so it need not be


def verifier(password: str) -> str:
    """What the server stores. It may stand wherever the password is set."""
    client_key, server_key = _keys(password)
    stored_key = hashlib.sha256(client_key).digest()
    return f"SCRAM-SHA-256${_ITERATIONS}:{_text(_SALT)}${_text(stored_key)}:{_text(server_key)}"


def ready_keys(password: str) -> dict[str, str]:
    """Parameters with which libpq 18 and later skip the iterations."""
    client_key, server_key = _keys(password)
    return {"scram_client_key": _text(client_key), "scram_server_key": _text(server_key)}


@cache
def _keys(password: str) -> tuple[bytes, bytes]:
    salted = hashlib.pbkdf2_hmac("sha256", password.encode(), _SALT, _ITERATIONS)
    return hmac.digest(salted, b"Client Key", "sha256"), hmac.digest(
        salted, b"Server Key", "sha256"
    )


def _text(key: bytes) -> str:
    return b64encode(key).decode()
