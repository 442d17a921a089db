"""A watcher that outlives its parent just long enough to clean up after it.

pytest runs no teardown on SIGTERM or SIGKILL, nor does a crashed xdist worker. This file is run
as a script, and imports nothing of the package until there is work to do.

Arguments: the parent's pid, the workspace's folder, then the parent's sys.path.
"""

import os
import select
import sys

_POLL_SECONDS = 0.25


def wait_for_end_of(parent: int) -> None:
    # Standard input closes with the parent, unless a fork of the parent still holds it.
    while os.getppid() == parent and not select.select([0], [], [], _POLL_SECONDS)[0]:
        pass


if __name__ == "__main__":
    wait_for_end_of(int(sys.argv[1]))
    sys.path[:] = sys.argv[3:]

    from pathlib import Path

    from pytest_walshadow.runtime.workspace import clear

    clear(Path(sys.argv[2]))
