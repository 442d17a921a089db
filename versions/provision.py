"""Put a major into the server cache, as `walshadow-conf install --pg MAJOR` does."""

import argparse
import sys

from pytest_walshadow.errors import WalshadowError
from pytest_walshadow.majors import MAJORS
from pytest_walshadow.runtime import installs
from pytest_walshadow.runtime.fetch import say


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("major", type=int, choices=MAJORS)
    major = parser.parse_args().major
    try:
        installs.forget_failures(major)
        install = installs.find_install(major, download=True)
    except WalshadowError as error:
        say(str(error))
        return 2
    print(f"PostgreSQL {install.version} is in {install.bindir}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
