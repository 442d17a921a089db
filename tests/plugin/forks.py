"""Calling the product from a forked process."""

import contextlib
import os


def in_a_fork(call):
    """What the call returns or raises, as text."""
    reader, writer = os.pipe()
    if not (child := os.fork()):
        with contextlib.ExitStack() as stack:
            stack.callback(os._exit, 0)
            try:
                outcome = call()
            except Exception as error:
                outcome = error
            os.write(writer, str(outcome).encode())
    os.close(writer)
    with open(reader) as answer:
        os.waitpid(child, 0)
        return answer.read()
