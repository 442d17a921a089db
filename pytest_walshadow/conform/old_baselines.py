"""What it takes to hold a subject to a baseline that 0.1.0 or 0.2.0 wrote."""

import json
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from pytest_walshadow.conform.findings import Harm, Symptom

_NO_ANSWER = {symptom.key for symptom in Symptom if symptom.harm is Harm.NO_ANSWER}
KEY_LENGTH = 6
"""Of the digests of 0.2.0's inputs, which are kept short."""


def migrated(fields: dict[str, Any], sweep: object) -> dict[str, Any]:
    """0.1.0 listed no input where every one failed or got no answer, and where none did."""
    *_, symptom, cause = ["", *str(fields["id"]).split("/", 2)]
    rest = {key: value for key, value in fields.items() if key != "inputs"}
    is_unlisted = not fields.get("inputs") and (cause == "any" or symptom in _NO_ANSWER)
    if sweep != 1 or "inputs" not in fields or is_unlisted:
        return rest
    return {**rest, "old_inputs": fields["inputs"]}


def digests(text: str, length: int = 4) -> frozenset[str]:
    return frozenset(re.findall(f"[A-Za-z0-9+/]{{{length}}}", text))


def tried_by_0_1_0(role: str) -> frozenset[str]:
    """Format 1 lists only the inputs that failed. These are all that were tried."""
    return digests(_sweeps("0.1.0")[role])


def tried_by_0_2_0(role: str, parts: Iterable[str]) -> frozenset[str]:
    """Format 2 has a digest of each part of a sweep that has since changed."""
    return digests("".join(_sweeps("0.2.0")[role].get(part, "") for part in parts), KEY_LENGTH)


@cache
def _sweeps(release: str) -> Any:
    return json.loads(Path(__file__).with_name(f"sweep-{release}.json").read_bytes())
