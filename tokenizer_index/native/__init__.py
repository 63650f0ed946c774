"""Kernels: Python functions that numba turns into machine code once, and that later processes load without numba.

To import numba and let it read its own cache takes longer than all the rest of start-up. It also leaves 75,000 objects
for the cycle collector to walk, in the middle of some mask.
"""

from tokenizer_index.native.loading import kernel, load, nogil_kernel
from tokenizer_index.native.signatures import Matrix, Out, Words

__all__ = ["Matrix", "Out", "Words", "kernel", "load", "nogil_kernel"]
