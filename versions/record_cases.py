"""Record the fixed cases' answers from real starts: python -m versions.record_cases [FILE...]"""

import argparse
import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from pytest_walshadow.cases import SHIPPED, Case, Recorded, load_cases, save_cases
from pytest_walshadow.errors import WalshadowError
from pytest_walshadow.majors import MAJORS
from pytest_walshadow.oracle import Oracle
from pytest_walshadow.runtime.pool import ServerPool


def record(path: Path, oracles: Sequence[Oracle]) -> int:
    """Replace every answer in a file. Returns the number of cases."""

    def answered(case: Case) -> Case:
        answers = (oracle.evaluate(case.conf, files=case.files, start=True) for oracle in oracles)
        return replace(
            case, answers={each.version: Recorded.of(each, case.name) for each in answers}
        )

    cases = [answered(case) for case in load_cases(path)]
    save_cases(path, cases, releases=[oracle.release for oracle in oracles])
    return len(cases)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="default: all that ship")
    paths = parser.parse_args().files or sorted(SHIPPED.glob("*.json"))
    with ServerPool() as pool, ExitStack() as stack:
        oracles = [stack.enter_context(closing(Oracle(pool.get(major)))) for major in MAJORS]
        for path in paths:
            print(f"{path.name}: {record(path, oracles)} cases", flush=True)


if __name__ == "__main__":
    try:
        main()
    except WalshadowError as error:
        sys.exit(str(error))
