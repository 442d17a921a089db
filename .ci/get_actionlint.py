"""Install actionlint from conda-forge into the directory given, for the tests of the workflows."""

import sys
from pathlib import Path

from pytest_walshadow.runtime.fetch import unpack_conda

if __name__ == "__main__":
    unpack_conda(["actionlint"], Path(sys.argv[1]))
