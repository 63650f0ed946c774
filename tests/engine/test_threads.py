import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import constrain
from constrain import JsonSchema, Limits
from constrain.schema.reader.frames import Frame
from support.reference import BYTES, accepts
from support.workloads import MAKERS, compiled_afresh, forget_everything, walk
from tokenizer_index import Vocabulary

THREADS = 8


@pytest.fixture(autouse=True)
def frequent_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def side_by_side(work):
    start = threading.Barrier(THREADS)

    def run(number):
        start.wait()
        return work(number)

    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(run, range(THREADS)))


@pytest.mark.parametrize("limits", [None, Limits(cache_entries=20)], ids=["remembering", "forgetting"])
@pytest.mark.parametrize("name", MAKERS)
def test_threads_that_share_a_compiled_constraint_get_the_masks_of_one(name, limits, monkeypatch):
    alone = compiled_afresh(name)
    expected = [walk(alone, seed % 5) for seed in range(THREADS)]
    monkeypatch.setattr("constrain.engine.dfa._MISSES_BETWEEN_TRIMS", 16)
    shared = compiled_afresh(name, limits)
    assert side_by_side(lambda number: walk(shared, number % 5)) == expected


def test_threads_that_compile_for_one_new_vocabulary_get_the_masks_of_one(smollm2_vocabulary):
    names = ["schema", "exact schema", "regex", "embedding"]

    def work(vocabulary, number):
        return hash(repr(walk(constrain.compile(MAKERS[names[number % 4]](), vocabulary), number, length=6)))

    expected = [work(smollm2_vocabulary, number) for number in range(THREADS)]
    forget_everything()
    new = Vocabulary(smollm2_vocabulary.tokens, smollm2_vocabulary.eos_ids)
    assert side_by_side(lambda number: work(new, number)) == expected


def test_asking_whether_a_number_may_end_takes_the_lock(monkeypatch):
    """The answer needs the state after the number, which nothing has built if no mask was asked for."""
    held, after_value = [], Frame.after_value
    matcher = constrain.compile(JsonSchema.exact({"items": {"maximum": 4321}, "minItems": 3}), BYTES).matcher()
    assert all(map(matcher.advance, b"[12"))
    lock = matcher._dfa.lock
    monkeypatch.setattr(Frame, "after_value", lambda frame: held.append(lock._is_owned()) or after_value(frame))
    assert not matcher.is_accepting()
    assert set(held) == {True}


def test_a_request_does_not_wait_for_the_slow_mask_of_another_constraint(monkeypatch):
    inside, done, after_value = threading.Event(), threading.Event(), Frame.after_value

    def stall(frame):
        if threading.current_thread() is slow:
            inside.set()
            assert done.wait(60)
        return after_value(frame)

    compiled = constrain.compile(JsonSchema.exact({"items": {"maximum": 8765}}), BYTES)
    assert accepts(compiled, "[]")
    slow = threading.Thread(target=accepts, args=(compiled, "[1]"))
    monkeypatch.setattr(Frame, "after_value", stall)
    slow.start()
    try:
        assert inside.wait(60)
        assert accepts(constrain.compile(JsonSchema({"items": {"maximum": 5678}}), BYTES), "[1, 2]")
        assert compiled.matcher().advance(ord("["))  # Nor does a warm step of the same one.
        assert slow.is_alive()
    finally:
        done.set()
        slow.join()


FORKING = """
import os, sys, threading, time
sys.path.append("tests")
import constrain
from constrain.schema.reader.frames import Frame
from support.reference import BYTES, accepts

compiled = constrain.compile(constrain.JsonSchema(list[int]), BYTES)
inside, after_value = threading.Event(), Frame.after_value
Frame.after_value = lambda frame: inside.set() or time.sleep(0.2) or after_value(frame)
threading.Thread(target=accepts, args=(compiled, "[1]")).start()
inside.wait()
if (child := os.fork()) == 0:
    os._exit(not (accepts(compiled, "[2, 3]") and accepts(constrain.compile(constrain.Regex("a+"), BYTES), "a")))
assert os.waitpid(child, 0)[1] == 0 and accepts(compiled, "[4]")
"""


def test_every_lock_below_the_models_is_one_that_a_fork_waits_for():
    package = Path(constrain.__file__).parent
    sources = [*package.rglob("*.py"), *(package.parent / "tokenizer_index").glob("*.py")]
    making = [path for path in sources if re.search(r"Lock\(\)", path.read_text(encoding="utf-8"))]
    assert [path.name for path in making if "models" not in path.relative_to(package.parent).parts] == ["locks.py"]


@pytest.mark.skipif(sys.platform == "win32", reason="it has no fork")
def test_a_child_can_use_a_constraint_that_another_thread_was_at_work_in():
    subprocess.run([sys.executable, "-c", FORKING], cwd=Path(__file__).parents[2], check=True, timeout=120)
