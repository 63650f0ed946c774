"""A constraint that is ready for one vocabulary."""

from collections.abc import Callable
from typing import Any, Self
from weakref import ref

from constrain.engine.dfa import Machine
from constrain.engine.matcher import Matcher


class CompiledConstraint:
    """Made by `compile`. Threads may share one; each sequence takes its own `matcher()`."""

    _reduced: Callable[[], tuple[Any, ...]]
    """Set by `compile`, which alone knows the constraint."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self.vocabulary = machine.vocabulary

    def __copy__(self) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced()

    def matcher(self) -> Matcher:
        return Matcher(self._machine)


class Blueprint:
    """A constraint that has been checked and translated. It keeps no machine alive, and builds one when none is."""

    __slots__ = ("_build", "_compiled", "_machine")

    def __init__(self, build: Callable[[], Machine]) -> None:
        self._build = build
        self._compiled: ref[CompiledConstraint] | None = None
        self._machine: ref[Machine] | None = None

    def compiled(self) -> CompiledConstraint:
        """Needs the lock."""
        if self._compiled is None or (compiled := self._compiled()) is None:
            # A matcher may still hold the machine, and two that lived at once would clear each other's workspace.
            if self._machine is None or (machine := self._machine()) is None:
                machine = self._build()
            compiled = CompiledConstraint(machine)
            self._compiled, self._machine = ref(compiled), ref(machine)
        return compiled


def machine_of(compiled: CompiledConstraint) -> Machine:
    """For the library's own decoders. The machine is no part of the public surface."""
    return compiled._machine
