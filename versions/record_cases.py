"""Record the cases' answers from real starts: python -m versions.record_cases [FILE...]"""

import argparse
import json
import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from pytest_walshadow.atomic import locked
from pytest_walshadow.cases import SHIPPED, Case, Recorded, load_cases, save_cases
from pytest_walshadow.cli.arguments import add_pg
from pytest_walshadow.errors import WalshadowError
from pytest_walshadow.majors import MAJORS
from pytest_walshadow.runtime.pool import ServerPool
from pytest_walshadow.servers.oracle import Oracle


def record(path: Path, oracles: Sequence[Oracle], *, only_new: bool = False) -> int:
    """Replace these servers' answers in a file, and keep the others'. Returns how many it asked."""
    cases = load_cases(path)
    asked = 0

    def answered(case: Case) -> Case:
        nonlocal asked
        answers = dict(case.answers)
        for oracle in oracles:
            if not (only_new and oracle.version in answers):
                answer = oracle.evaluate(case.conf, files=case.files, start=True)
                answers[oracle.version] = Recorded.of(answer, case.name)
                asked += 1
        return replace(case, answers=answers)

    cases = [answered(case) for case in cases]
    earlier = json.loads(path.read_bytes()).get("releases", [])
    majors = tuple(str(oracle.version) for oracle in oracles)
    kept = [release for release in earlier if only_new or not release.startswith(majors)]
    if asked:
        save_cases(path, cases, releases=sorted({*kept, *(each.release for each in oracles)}))
    return asked


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="default: all that ship")
    parser.add_argument("--new", action="store_true", help="only what has no answer yet")
    add_pg(parser, default_help="all")
    args = parser.parse_args()
    with ServerPool() as pool, ExitStack() as stack:
        factories = map(pool.get, args.pg or MAJORS)
        oracles = [stack.enter_context(closing(Oracle(factory))) for factory in factories]
        for path in args.files or sorted(SHIPPED.glob("*.json")):
            with locked([path]):
                asked = record(path, oracles, only_new=args.new)
            print(f"{path.name}: {asked} answers", flush=True)


if __name__ == "__main__":
    try:
        main()
    except WalshadowError as error:
        sys.exit(str(error))
