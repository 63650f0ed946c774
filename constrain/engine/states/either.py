"""Alternatives that read the same text side by side, and states that are made only when they are reached."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator

from constrain.engine.protocol import Pricer, State
from constrain.engine.scan.masks import SparseMask, united
from constrain.engine.token_classes import Partition
from constrain.guard import tick
from tokenizer_index.kernels import Ints
from tokenizer_index.trie import View


def either(states: Iterable[State | None]) -> State | None:
    """Any of these. Alternatives with the same future merge, so their number stays small."""
    tick()
    distinct: dict[Hashable, State] = {}
    for state in states:
        for part in state.parts if type(state) is Either else [state] if state else []:
            distinct.setdefault(part.key, part)
    return Either(tuple(distinct.values())) if len(distinct) > 1 else next(iter(distinct.values()), None)


class Either(State):
    __slots__ = ("parts",)

    def __init__(self, parts: tuple[State, ...]) -> None:
        self.parts = parts

    @property
    def accepting(self) -> bool:
        return any(part.accepting for part in self.parts)

    @property
    def key(self) -> Hashable:
        return frozenset([part.key for part in self.parts])

    @property
    def remembers_text(self) -> bool:  # type: ignore[override]
        return any(part.remembers_text for part in self.parts)

    def step(self, byte: int) -> State | None:
        return self._of([part.step(byte) for part in self.parts])

    def after_token(self) -> State | None:
        return self._of([part.after_token() for part in self.parts])

    def _of(self, parts: list[State | None]) -> State | None:
        """Staying the same object, where nothing has changed, spares the DFA a look at its key."""
        return self if tuple(parts) == self.parts else either(parts)

    def mask(self, view: View) -> SparseMask:
        return united([part.mask(view) for part in self.parts])

    def bound(self, view: View, pricer: Pricer) -> int:
        return max([part.bound(view, pricer) for part in self.parts])

    def token_classes(self, view: View) -> Iterator[Ints]:
        partition = Partition(view.trie)
        for part in self.parts:
            partition.add_state(part, view)
        return partition.token_classes()

    def completion_step(self) -> tuple[bytes, State]:
        return min(map(whole_completion, self.parts), key=lambda completion: (len(completion[0]), completion[0]))


class RankedEither(Either):
    """Alternatives at their start, the shortest first. Comparing whole completions would repeat at every choice."""

    __slots__ = ()

    @property
    def key(self) -> Hashable:
        return RankedEither, super().key

    def completion_step(self) -> tuple[bytes, State]:
        return b"", self.parts[0]


def whole_completion(state: State) -> tuple[bytes, State]:
    stretches = []
    while not state.accepting:
        tick()
        stretch, state = state.completion_step()
        stretches.append(stretch)
    return b"".join(stretches), state


class LazyState(State):
    """A live state that is made on first use, so that what follows something can be that thing again."""

    __slots__ = ("_make", "_state")

    def __init__(self, make: Callable[[], State]) -> None:
        self._make = make
        self._state: State | None = None

    @property
    def state(self) -> State:
        if self._state is None:
            self._state = self._make()
        return self._state

    @property
    def accepting(self) -> bool:
        return self.state.accepting

    @property
    def remembers_text(self) -> bool:  # type: ignore[override]
        return self.state.remembers_text

    def step(self, byte: int) -> State | None:
        return self.state.step(byte)

    def mask(self, view: View) -> SparseMask:
        return self.state.mask(view)

    def bound(self, view: View, pricer: Pricer) -> int:
        return self.state.bound(view, pricer)

    def token_classes(self, view: View) -> Iterator[Ints]:
        return self.state.token_classes(view)

    def after_token(self) -> State | None:
        after = self.state.after_token()
        return self if after is self.state else after

    def completion_step(self) -> tuple[bytes, State]:
        return b"", self.state
