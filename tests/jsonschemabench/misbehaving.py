"""Tasks for a worker that really hang, die and hoard. The worker's process imports this, so it stays light."""

import os
import re
import signal

from jsonschemabench.errors import BenchError

MEGABYTE = 1 << 20
_hoard = []


def set_up():
    return work


def refuse_to_set_up():
    raise BenchError("--model", "it is missing", "Name another")


def die_in_set_up():
    raise ImportError("libfoo.so is missing")


def work(task):
    yield {"pid": os.getpid()}
    if task == "hang":
        re.fullmatch("(x+x+)+y", "x" * 100)  # In native code, with the interpreter's lock held.
    elif task == "die":
        os.write(2, b"last words\n")
        os.kill(os.getpid(), signal.SIGKILL)
    elif task == "exit":
        os._exit(3)
    elif task == "raise":
        raise KeyError("oops")
    elif task == "hog":
        _hoard.extend(b"x" * MEGABYTE for _ in range(300))
    elif task == "leak":
        _hoard.append(b"x" * (60 * MEGABYTE))
    elif task == "no memory":
        raise MemoryError
    yield {"status": "pass"}
