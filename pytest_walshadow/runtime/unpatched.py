"""The system's own functions, for code that runs while a test has replaced them.

They are taken when the plugin loads. They are held in a class because freezegun and pyfakefs also
replace the names that a module has imported. For any other function, `from os import getpid` does.
"""

import _socket
import _thread
import os
import subprocess
import time


class System:
    Popen = subprocess.Popen
    chmod, chown, mkdir, listdir = os.chmod, os.chown, os.mkdir, os.listdir
    stat, replace, unlink = os.stat, os.replace, os.unlink
    open, close, pread, pwrite, ftruncate = os.open, os.close, os.pread, os.pwrite, os.ftruncate
    clock_gettime, sleep = time.clock_gettime, time.sleep
    socket, socketpair = _socket.socket, _socket.socketpair
    start_thread, lock = _thread.start_new_thread, _thread.allocate_lock
