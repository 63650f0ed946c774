"""A constraint that is ready for one vocabulary."""

from collections.abc import Callable
from typing import Any, Self
from weakref import ref

from constrain.engine.dfa import TokenDfa
from constrain.engine.matcher import Matcher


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

    def matcher(self) -> Matcher:
        return Matcher(self._dfa)


class Blueprint:
    """A constraint that has been checked and translated. It keeps no DFA alive, and builds one when none is."""

    __slots__ = ("_build", "_compiled", "_dfa")

    def __init__(self, build: Callable[[], TokenDfa]) -> None:
        self._build = build
        self._compiled: ref[CompiledConstraint] | None = None
        self._dfa: ref[TokenDfa] | None = None

    def compiled(self) -> CompiledConstraint:
        """Needs the lock."""
        if self._compiled is None or (compiled := self._compiled()) is None:
            # A matcher may still hold the DFA, and two that lived at once would clear each other's workspace.
            if self._dfa is None or (dfa := self._dfa()) is None:
                dfa = self._build()
            compiled = CompiledConstraint(dfa)
            self._compiled, self._dfa = ref(compiled), ref(dfa)
        return compiled


def dfa_of(compiled: CompiledConstraint) -> TokenDfa:
    """For the library's own decoders. The DFA is no part of the public surface."""
    return compiled._dfa
