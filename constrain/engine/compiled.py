"""A constraint that is ready for one vocabulary."""

from collections.abc import Callable
from threading import RLock
from typing import Any, Self
from weakref import ref

from constrain.engine.dfa import START, TokenDfa
from constrain.engine.matcher import Matcher, checked_budget
from constrain.locks import new_lock


class CompiledConstraint:
    """Made by `compile`. Threads may share one; each sequence takes its own `matcher()`."""

    _reduced: Callable[[], tuple[Any, ...]]
    """Set by `compile`, which alone knows the constraint."""

    def __init__(self, dfa: TokenDfa) -> None:
        self._dfa = dfa
        self.vocabulary = dfa.vocabulary

    def __copy__(self) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced()

    def matcher(self, max_tokens: int | None = None) -> Matcher:
        """With `max_tokens`, every output is complete within that many tokens, not counting EOS.

        It raises `BudgetError` if no output is known to fit.
        """
        dfa = self._dfa
        dfa.touch()
        return Matcher(dfa, (START, dfa.start, checked_budget(dfa, max_tokens), None))


class Blueprint:
    """A constraint that has been checked and translated. It keeps no DFA alive, and builds one when none is."""

    __slots__ = ("_build", "_compiled", "_dfa", "_lock")

    def __init__(self, build: Callable[[RLock], TokenDfa]) -> None:
        self._build, self._lock = build, new_lock()
        self._compiled: Callable[[], CompiledConstraint | None] = lambda: None
        self._dfa: Callable[[], TokenDfa | None] = lambda: None

    def compiled(self) -> CompiledConstraint:
        if (compiled := self._compiled()) is not None:
            return compiled
        with self._lock:
            if (compiled := self._compiled()) is None:
                # A matcher may still hold the DFA, and two that lived at once would clear each other's workspace.
                dfa = self._dfa() or self._build(self._lock)
                compiled = CompiledConstraint(dfa)
                self._compiled, self._dfa = ref(compiled), ref(dfa)
        return compiled


def dfa_of(compiled: CompiledConstraint) -> TokenDfa:
    """For the library itself. The DFA is no part of the public surface."""
    return compiled._dfa
