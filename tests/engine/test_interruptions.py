import random
import sys

import pytest

import constrain
from constrain.engine.compiled import dfa_of
from support.workloads import MAKERS, compiled_afresh, forget_everything, new_vocabulary, walk


class Interrupter:
    """Raises KeyboardInterrupt where Python would: as a function starts, or a builtin returns."""

    def __init__(self, rng):
        self._rng, self._left, self.count = rng, 0, 0

    def attempt(self, call, *arguments):
        """Interrupt a call ever later, until it gets through."""
        patience = 30
        while True:
            self._left = self._rng.randint(1, patience)
            try:
                sys.setprofile(self._look)
                return call(*arguments)
            except KeyboardInterrupt:
                self.count += 1
                patience += patience // 2
            finally:
                sys.setprofile(None)

    def _look(self, frame, event, _):
        is_ours = frame.f_globals.get("__name__", "").startswith(("constrain", "tokenizer_index"))
        if is_ours and event in ("call", "c_return") and not self._is_ignoring_errors(frame):
            self._left -= 1
            if not self._left:
                raise KeyboardInterrupt

    @staticmethod
    def _is_ignoring_errors(frame):
        """Finalizers do, and a generator may be running only to be closed."""
        names = frame.f_code.co_name, frame.f_back.f_code.co_name
        return "__del__" in names or frame.f_code.co_flags & 0x20


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", MAKERS)
def test_interruptions_change_no_answer(name, seed):
    expected = walk(compiled_afresh(name), seed)
    forget_everything()
    interrupter, vocabulary = Interrupter(random.Random(seed)), new_vocabulary()
    compiled = interrupter.attempt(constrain.compile, interrupter.attempt(MAKERS[name]), vocabulary)
    assert walk(compiled, seed, attempt=interrupter.attempt) == expected
    assert interrupter.count > 40
    assert not dfa_of(compiled).lock._is_owned()
    assert walk(compiled, seed + 1) == walk(compiled_afresh(name), seed + 1)
