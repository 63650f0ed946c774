"""Add up the time of Python's cycle collector, a full pass of which walks all of the process's objects."""

import gc
from time import thread_time


class Collector:
    seconds = 0.0

    @classmethod
    def note(cls, phase, _):
        cls.seconds += thread_time() if phase == "stop" else -thread_time()


gc.callbacks.append(Collector.note)
