"""An input as one word of a command line."""

import base64
import json
import zlib

from pytest_walshadow.errors import SetupError
from pytest_walshadow.masking import mask_passwords
from pytest_walshadow.subjects.findings import Case
from pytest_walshadow.subjects.protocol import ROLES

_LONGEST_PLAIN = 160
_LARGEST_CASE = 16 << 20


def encode(role: str, case: Case) -> str:
    """`ROLE:JSON`; or packed, where the JSON is long or masking would alter it."""
    text = json.dumps(case, separators=(",", ":")).replace("'", "\\u0027")
    if len(text) > _LONGEST_PLAIN or mask_passwords(text) != text:
        text = base64.urlsafe_b64encode(zlib.compress(text.encode(), 9)).decode()
    return f"{role}:{text}"


def decode(word: str) -> tuple[str, Case]:
    role, _, text = word.partition(":")
    try:
        if not text.startswith("{"):
            packed = base64.urlsafe_b64decode(text)
            text = zlib.decompressobj().decompress(packed, _LARGEST_CASE).decode()
        case = json.loads(text)
    except (ValueError, RecursionError, zlib.error):
        case = None
    if role not in ROLES or not isinstance(case, dict):
        raise SetupError("that is not an input to replay; copy it whole from a report")
    return role, case
