"""What a front end gives the engine: immutable states that read bytes, scan the vocabulary and know a completion.

A *completion* is a text that takes a state to a valid end. Each state has a short one of its own.

Invariant: every state has a completion. `step` returns None rather than a state that has none, and a mask offers only
tokens that `step` would take.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

from constrain.engine.scan.masks import NO_TOKENS, Dense, SparseMask
from constrain.guard import tick
from tokenizer_index.kernels import Ints
from tokenizer_index.trie import Packed, View

UNKNOWN = 1 << 50
"""As a count of tokens: more than any budget."""

_BYTES_A_TICK = 256


class State(ABC):
    """A place in the output. It holds what comes after its own lexeme, so constraints nest freely.

    A front end must give `step`, `mask` and `completion_step`, and `accepting` where the output can end. The other
    members have defaults that are right, and slow.

    Its methods run under the DFA's lock and take none: a deep one goes on in another thread.
    """

    __slots__ = ()

    @abstractmethod
    def step(self, byte: int) -> State | None: ...

    @abstractmethod
    def mask(self, view: View) -> SparseMask:
        """The tokens whose bytes below `view` can be read from here."""

    @abstractmethod
    def completion_step(self) -> tuple[bytes, State]:
        """The next stretch of its own completion, and the state after it. Not called on an accepting state."""

    @property
    def accepting(self) -> bool:
        return False

    @property
    def key(self) -> Hashable:
        """Equal for states that take the same texts and have the same completion. The DFA keeps one of them."""
        return self

    def read(self, data: bytes) -> State | None:
        state: State | None = self
        for byte in data:
            state = state.step(byte)  # type: ignore[union-attr]
            if state is None:
                break
        return state

    def after_token(self) -> State | None:
        """This state once a token has ended in it, for one that counts tokens or rests on a bounded search."""
        return self

    def bound(self, view: View, pricer: Pricer) -> int:
        """The most tokens that a completion takes, after any token that ends at `view` or is read below it from here.

        It walks as `mask` does, and gives each set of tokens on the way to `pricer.note`.
        """
        listed, dense, dependent = self.mask(view)
        return pricer.note(UNKNOWN, view.tokens + listed + dependent, dense)

    def token_classes(self, view: View) -> Iterator[Ints]:
        """Sets of tokens that end in the same state, below a view whose nodes have one depth. Others count singly."""
        return iter(())

    def loop(self, root: View) -> bytes | None:
        """A flag for each token id: whether it leads back to this very state. Not all that do need be flagged."""
        return None

    remembers_text = False
    """Whether the states after the tokens of one class still differ, by the text that they keep.

    Each token of such a class has to be all text, and not `["red`, so that it can be looked for in a completion.
    """


class Pricer(ABC):
    """Counts tokens for `State.bound`, and collects the tokens whose bound is not good enough."""

    room: int
    """The tokens that are left for a completion. A rough bound that is within it need not be made tighter."""

    @abstractmethod
    def tokens(self, text: bytes) -> int:
        """The most that a text, or any end of it, takes."""

    @abstractmethod
    def completion(self, state: State) -> int:
        """The most that a state's own completion, or any end of it, takes."""

    @abstractmethod
    def note(self, bound: int, listed: Packed, dense: Dense = ()) -> int:
        """Say that these tokens have this bound. Returns it, or 0 if there are none."""

    def with_margin(self, margin: int, state: State, view: View) -> int:
        """The bound of a state that stands in for others, whose completions take at most `margin` more tokens."""
        room = self.room
        try:
            self.room = room - margin
            return state.bound(view, self) + margin
        finally:
            self.room = room

    @abstractmethod
    def once(self, state: State, view: View, bound: Callable[[View, Pricer], int]) -> int:
        """`bound(view, self)`, remembered. It is for a state that many others lead through."""


class Fragment(NamedTuple):
    """A satisfiable constraint whose end is left open, to be read any number of times within one workspace."""

    enter: Callable[[State | None], State]
    """Its first state, given the state that follows it. None is the end of the output."""

    completion_bytes: Callable[[], bytes]
    """The bytes that a completion may need. Asked only if a vocabulary lacks some."""


class Accept(State):
    """The end of the output."""

    __slots__ = ()

    @property
    def accepting(self) -> bool:
        return True

    def step(self, byte: int) -> None:
        return None

    def mask(self, view: View) -> SparseMask:
        return NO_TOKENS

    def completion_step(self) -> tuple[bytes, State]:
        return b"", self

    def bound(self, view: View, pricer: Pricer) -> int:
        return 0


def passing(start: State, data: bytes) -> tuple[bytes, State]:
    """For `completion_step`: a stretch of completion, with the state found by reading it."""
    state: State | None = start
    for at in range(0, len(data), _BYTES_A_TICK):
        tick()
        state = state and state.read(data[at : at + _BYTES_A_TICK])
    assert state is not None, f"a completion was refused: {data!r}"
    return data, state


def completion_text(state: State, known: dict[State, bytes]) -> bytes:
    """The bytes of a state's own completion. `known` remembers those of the states on the way."""
    stretches = []
    while not state.accepting and state not in known:
        tick()
        stretch, after = state.completion_step()
        stretches.append((state, stretch))
        state = after
    text = known.get(state, b"")
    for state, stretch in reversed(stretches):
        text = stretch + text
        if len(text) < 512:
            known[state] = text
    return text
