"""Make a new major a supported one: python -m versions.add_major 20

This creates versions/REL_20, records its catalogs, and records its answers to the fixed cases.
"""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path

from pytest_walshadow.majors import MAJORS, VERSIONS_DIR, data_file, label


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("major", type=int)
    parser.add_argument("--bindir", help="its programs, if neither conda-forge nor Debian has them")
    args = parser.parse_args()
    major, directory = args.major, Path(VERSIONS_DIR, label(args.major))
    if directory.exists():
        parser.error(f"{major} is supported already; versions.record_catalogs records it again")
    sample = Path(data_file(MAJORS[-1], "release.json")).read_text(encoding="utf-8")
    environment = dict(os.environ)
    bindir = []
    if args.bindir:
        environment[f"WALSHADOW_PG{major}_BINDIR"] = args.bindir
        bindir = ["--bindir", args.bindir]

    def record(module: str, *options: str) -> None:
        """In a process of its own, since the supported majors are listed on import."""
        command = [sys.executable, "-m", f"pytest_walshadow.versions.{module}", f"--pg={major}"]
        subprocess.run([*command, *options], env=environment, check=True)

    directory.mkdir()
    try:
        release = sample.replace(str(MAJORS[-1]), str(major))
        (directory / "release.json").write_text(release, encoding="utf-8")
        record("record_catalogs", *bindir)
        record("record_cases")
    except (subprocess.CalledProcessError, KeyboardInterrupt):
        shutil.rmtree(directory)  # a major with no catalog would break the others
        print(f"PostgreSQL {major} was not added", file=sys.stderr)
        return 1
    print(
        f"PostgreSQL {major} is supported, and runs when it is asked for.\n"
        f"Next: pytest conformance --walshadow-pg={major}"
    )
    return 0


if __name__ == "__main__":
    sys.exit(main())
