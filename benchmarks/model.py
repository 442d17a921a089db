"""`guc.evaluate` of the sample conf, against pgtoolkit's parse of it."""

from pathlib import Path

import pgtoolkit.conf

from benchmarks.sandbox import MAJOR, race
from pytest_walshadow import guc
from pytest_walshadow.runtime.installs import find_install


def sample_conf() -> Path:
    bindir = find_install(MAJOR, download=True).bindir
    shares = [bindir.parent / "share", Path(f"/usr/share/postgresql/{MAJOR}")]
    return next(path for share in shares for path in share.rglob("postgresql.conf.sample"))


def measure() -> tuple[float, float]:
    text = sample_conf().read_text()
    return race(
        lambda: guc.evaluate(text, version=MAJOR).problems,
        lambda: pgtoolkit.conf.parse_string(text),
        rounds=301,
    )
