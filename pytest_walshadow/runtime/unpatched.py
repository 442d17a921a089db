"""The system's own functions, for code that runs while a test has replaced them.

They are taken when the plugin loads. They are held in a class because freezegun and pyfakefs also
replace the names that a module has imported. For any other function, `from os import getpid` does.
"""

import _socket
import _thread
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

# The standard library comes first: a project's own `select.py` must not stand in for it.
_LIBRARY = os.path.dirname(os.__file__)
_SEARCH_PATH = [_LIBRARY, f"{_LIBRARY}/lib-dynload", str(Path(__file__).parents[2])]
_SEARCH_PATH += map(os.path.abspath, sys.path)


class System:
    Popen = subprocess.Popen
    chmod, chown, mkdir, listdir = os.chmod, os.chown, os.mkdir, os.listdir
    stat, replace, unlink = os.stat, os.replace, os.unlink
    open, open_descriptor = open, os.open
    memfd_create = getattr(os, "memfd_create", None)
    clock_gettime, sleep = time.clock_gettime, time.sleep
    socket, socketpair = _socket.socket, _socket.socketpair
    start_thread, lock = _thread.start_new_thread, _thread.allocate_lock


def start_helper(
    command: Sequence[str], input: _socket.socket, output: _socket.socket
) -> "subprocess.Popen[bytes]":
    """Start a program that can import this package and outlive us, and give it these sockets.

    They stand for subprocess's PIPE and DEVNULL, which a fake file system breaks.
    """
    with closing(input), closing(output):
        return System.Popen(
            command,
            cwd="/",
            env={**os.environ, "PYTHONPATH": os.pathsep.join(_SEARCH_PATH)},
            stdin=input.fileno(),
            stdout=output.fileno(),
            stderr=output.fileno(),
            start_new_session=True,
        )
