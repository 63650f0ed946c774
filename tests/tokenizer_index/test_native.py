"""Kernels against the same functions in plain Python, their refusals, and the files that keep them."""

import os
import pickle
import subprocess
import sys
import tracemalloc
import zipapp
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pytest

from tokenizer_index.kernels import Ints
from tokenizer_index.native import Matrix, Out, Words, kernel, nogil_kernel


class Pair(NamedTuple):
    table: Matrix[Ints]
    is_negated: bool


def doubled(number):
    return 2 * number


@kernel
def mix(pair: Pair, text: bytes, words: Words, number: int, out: Out[Ints]) -> tuple[int, int, int]:
    for row in range(len(pair.table)):
        out[row] = -pair.table[row, -1] if pair.is_negated else pair.table[row, -1]
    return doubled(number), text[-1], words[-1]


@nogil_kernel
def total(items: list[tuple[Ints, int]]) -> int:
    found = 0
    for numbers, factor in items:
        for number in numbers:
            found += number * factor
    return found


@nogil_kernel
def wait_for_a_flag(flags: Out[Ints], echo: Out[Ints]) -> bool:
    """The write to `echo` might change `flags`, so the compiler reads it again each time."""
    flags[1] = 1
    for turn in range(10**10):
        echo[turn & 1] = flags[0]
        if flags[0]:
            return True
    return False


def ints(*numbers):
    return np.array(numbers, np.int32)


def read_only(array):
    array.flags.writeable = False
    return array


TABLE = np.arange(6, dtype=np.int32).reshape(2, 3)
GOOD = {
    "pair": Pair(TABLE, True),
    "text": b"a\xff",
    "words": ints(1, -7).tobytes(),
    "number": -(2**40),
    "out": ints(0, 0),
}


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"pair": (read_only(TABLE.copy()), np.True_)},
        {"pair": Pair(pickle.loads(pickle.dumps(TABLE)), 1)},
        {"number": np.int64(-(2**40))},
    ],
)
def test_arguments_and_results_arrive_whole(change):
    out = ints(0, 0, 9)
    assert mix(*(GOOD | change | {"out": out}).values()) == (-(2**41), 255, -7)
    assert out.tolist() == [-2, -5, 9]


@pytest.mark.parametrize(
    "change",
    [
        {"out": np.zeros(2, np.int64)},
        {"out": np.zeros(2, np.uint32)},
        {"out": np.zeros(2, np.float32)},
        {"out": np.zeros(2, np.dtype(np.int32).newbyteorder())},
        {"out": np.zeros(4, np.int32)[::2]},
        {"out": np.zeros(9, np.uint8)[1:].view(np.int32)},
        {"out": np.zeros((1, 2), np.int32)},
        {"out": np.zeros((), np.int32)},
        {"out": read_only(ints(0, 0))},
        {"out": [0, 0]},
        {"out": None},
        {"pair": Pair(TABLE.T, True)},
        {"pair": (TABLE,)},
        {"pair": [TABLE, True]},
        {"text": "a"},
        {"words": bytearray(4)},
        {"number": 1.5},
        {"number": 2**70},
        {"more": 1},
    ],
    ids=repr,
)
def test_any_other_type_is_refused_before_the_kernel_runs(change):
    out = ints(0, 0)
    with pytest.raises(TypeError, match="mix"):
        mix(*(GOOD | {"out": out} | change).values())
    assert not out.any()


def test_a_list():
    assert total([]) == 0
    assert total([(ints(*range(size)), -size) for size in range(500)]) == -sum(n * n * (n - 1) // 2 for n in range(500))
    for wrong in (), [(ints(1), 1), None], [(ints(1), None)]:
        with pytest.raises(TypeError):
            total(wrong)


def test_calls_leak_nothing():
    items = [(ints(1), 1000)] * 50

    def calls():
        for _ in range(500):
            total(items), mix(*GOOD.values())
            with pytest.raises(TypeError):
                total([*items, None])

    calls()
    references = sys.getrefcount(items[0][0]), sys.getrefcount(TABLE)
    tracemalloc.start()
    try:
        calls()
        assert tracemalloc.get_traced_memory()[0] < 200_000  # One list's memory is over 3,000 bytes.
    finally:
        tracemalloc.stop()
    assert (sys.getrefcount(items[0][0]), sys.getrefcount(TABLE)) == references


def test_python_runs_beside_a_nogil_kernel():
    flags = ints(0, 0)
    with ThreadPoolExecutor() as pool:
        saw_it = pool.submit(wait_for_a_flag, flags, ints(0, 0))
        while not flags[1] and not saw_it.done():
            pass
        flags[0] = 1
    assert saw_it.result() is True


MODULE = """
import sys
from numbers_of_its_own import STEP
from tokenizer_index.native import kernel

@kernel
def last(text: bytes, at: int) -> int:
    return text[at] + STEP

print(last(b"a", int(sys.argv[1])), "numba" in sys.modules)
"""


@pytest.fixture
def start(tmp_path):
    """Runs a program with one kernel. It prints the kernel's result, and whether it was compiled."""
    (tmp_path / "program.py").write_text(MODULE)
    (tmp_path / "numbers_of_its_own.py").write_text("STEP = 1")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA")}
    inherited |= {"XDG_CACHE_HOME": str(tmp_path / "home"), "PYTHONDONTWRITEBYTECODE": "1"}

    def run(at=0, program=tmp_path / "program.py", **settings):
        command = [sys.executable, program, str(at)]
        result = subprocess.run(command, env=inherited | settings, capture_output=True, text=True, check=False)
        return (result.stdout or result.stderr).splitlines()[-1]

    return run


def test_kept_code_is_never_used_once_it_is_stale_or_damaged(start, tmp_path):
    assert [start(), start()] == ["98 True", "98 False"]
    (kept,) = tmp_path.glob("__pycache__/*.kernels")
    kept.write_bytes(kept.read_bytes()[:-100])
    assert [start(), start()] == ["98 True", "98 False"]
    (tmp_path / "numbers_of_its_own.py").write_text("STEP = 2")
    assert start() == "99 True"
    (tmp_path / "program.py").write_text(MODULE.replace("+", "-"))
    assert start() == "95 True"


def test_where_a_folder_cannot_be_written(start, tmp_path):
    (blocked := tmp_path / "__pycache__").touch()
    assert [start(), start()] == ["98 True", "98 False"]
    assert len(list(tmp_path.glob("home/constrain/*.kernels"))) == 1
    assert start(NUMBA_CACHE_DIR=str(blocked)) == "98 True"


def test_a_program_with_no_source_files(start, tmp_path, tmp_path_factory):
    (tmp_path / "program.py").rename(tmp_path / "__main__.py")
    zipapp.create_archive(tmp_path, zipped := tmp_path_factory.mktemp("zipped") / "program.pyz")
    assert start(program=zipped) == "98 True"


def test_the_settings_of_numba(start):
    assert start(NUMBA_DISABLE_JIT="1") == "98 True"
    assert start(5, NUMBA_BOUNDSCHECK="1").startswith("IndexError: kernel_last")
