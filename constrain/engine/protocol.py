"""What a front end gives the engine: immutable states that read bytes, scan views and know a completion.

Invariant: every state has a valid completion. `step` returns None rather than a state that has none, and a
scan offers only tokens that `step` would take. What cannot be settled byte by byte, because it counts tokens
or rests on a bounded search, is settled by `after_token`.
"""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, NamedTuple

from constrain.engine.alphabet import Alphabet
from constrain.engine.scan.token_classes import Partition, is_small
from constrain.guard import tick
from constrain.limits import Limits
from tokenizer_index.kernels import Ints
from tokenizer_index.trie import Packed, View

LOCK = threading.RLock()
"""Held for every cache miss. Automata and scans are shared between constraints, so there is one.

Every method of a state needs it, and none takes it: a deep one runs in another thread than the one that holds it.
"""

SparseMask = tuple[Packed, tuple[Ints, ...], Packed]
"""The tokens that a state allows below a view: listed ones, dense bitmasks, and ones still in doubt."""

_BYTES_A_TICK = 256
_DENSE_FROM = 1500  # Tokens. Setting more bits than this, one by one, is slower than copying a row.


class Fragment(NamedTuple):
    """A satisfiable constraint, ready to be read any number of times within one workspace."""

    enter: Callable[[State | None], State]
    """Its first state, given the live state that follows it. None is the end of the output."""

    completion_bytes: Callable[[], bytes]
    """The bytes that a completion may need. Asked only if a vocabulary lacks some."""


class Workspace:
    """The limits and memo tables of one compiled constraint.

    States point at what follows them, and only these tables point back, so emptying the tables frees
    the states without the cycle collector. It changes no answer.
    """

    __slots__ = ("_tables", "alphabet", "counts_tokens", "intersects", "is_searching", "limits")

    def __init__(self, limits: Limits, alphabet: Alphabet | None = None) -> None:
        self.limits = limits
        self.alphabet = alphabet
        """None where only text is read, as in validation."""
        self.counts_tokens = self.intersects = False
        """Set by the constraints that do so: the states of either need `after_token`."""
        self.is_searching = False
        """Whether a search for a joint completion is under way."""
        self._tables: list[dict[Any, Any]] = []

    def table(self) -> dict[Any, Any]:
        self._tables.append({})
        return self._tables[-1]

    @property
    def entries(self) -> int:
        return sum(map(len, self._tables))

    def trim(self) -> None:
        if self.entries > self.limits.cache_entries:
            self.clear()

    def clear(self) -> None:
        for table in self._tables:
            table.clear()


class Scan:
    """What one lexeme makes of the tokens below a view.

    `exits` are the places inside tokens where the lexeme ends, by label. `dependent` tokens are those whose
    fate depends on text that the label does not carry: the engine tries them byte by byte.
    """

    __slots__ = ("dense", "dependent", "exits", "listed", "onward")

    def __init__(
        self,
        listed: Packed = b"",
        exits: tuple[tuple[Hashable, View], ...] = (),
        dense: tuple[Ints, ...] = (),
        dependent: Packed = b"",
    ) -> None:
        self.exits, self.dense, self.dependent = exits, dense, dependent
        self.listed = listed + b"".join([view.tokens for _, view in exits]) if exits else listed
        self.onward = [(label, view) for label, view in exits if not view.is_leaf] if exits else ()

    @staticmethod
    def store(view: View, tokens: Packed) -> tuple[Packed, tuple[Ints, ...]]:
        """`listed` and `dense` for some tokens: whichever is quicker to fill."""
        return (tokens, ()) if len(tokens) < 4 * _DENSE_FROM else (b"", (view.trie.bitmask(tokens),))

    @property
    def size(self) -> int:
        return len(self.listed) + sum(row.nbytes for row in self.dense)


class State(ABC):
    """A place in the output. It holds what comes after its own lexeme, so constraints nest freely."""

    __slots__ = ("recipe",)

    recipe: tuple[Ints, Packed] | None
    """The whole mask, once the engine has worked it out. A state serves one vocabulary."""

    remembers_text = False
    """Whether the states after a group's tokens can still differ, by the text that they keep."""

    needs_token_boundary = False
    """Whether it reads nothing that starts inside a token, so that what comes before need not find its exits."""

    @property
    def accepting(self) -> bool:
        return False

    @property
    def key(self) -> Hashable:
        """Equal for states that accept the same texts from here on, as far as that is plain to see."""
        return self

    @property
    def site(self) -> Hashable:
        """For precomputing: equal for states within one lexeme, and None for one that an output has made up."""
        return self.key

    @abstractmethod
    def step(self, byte: int) -> State | None: ...

    @abstractmethod
    def mask(self, view: View) -> SparseMask:
        """The tokens whose bytes below `view` can be read from here."""

    @abstractmethod
    def completion_step(self) -> tuple[bytes, State]:
        """The next stretch of a short completion, and the state after it. Not called on an accepting state."""

    def read(self, data: bytes) -> State | None:
        state: State | None = self
        for byte in data:
            state = state.step(byte)  # type: ignore[union-attr]
            if state is None:
                break
        return state

    def token_classes(self, view: View) -> Iterator[Ints]:
        """Sets of tokens below `view` that end in the same state. Tokens in no set count singly.

        The nodes of the view are all at one depth.
        """
        return iter(())

    def after_token(self) -> State | None:
        """This state, once a token has ended in it. A state that wraps another passes the call on."""
        return self

    def passing(self, data: bytes) -> tuple[bytes, State]:
        """For `completion_step`: a stretch of completion, with the state found by reading it."""
        state: State | None = self
        for start in range(0, len(data), _BYTES_A_TICK):
            tick()
            state = state and state.read(data[start : start + _BYTES_A_TICK])
        assert state is not None, f"an ending was refused: {data!r}"
        return data, state


class Lexeme(State):
    """A state whose reach is a scan, and the reach of whatever follows each of the scan's exits."""

    __slots__ = ()

    @abstractmethod
    def scan(self, view: View) -> Scan: ...

    @abstractmethod
    def shift(self, label: Any) -> State:
        """The state after an exit."""

    def mask(self, view: View) -> SparseMask:
        scan = self.scan(view)
        listed, dense, dependent = scan.listed, scan.dense, scan.dependent
        for label, exit_view in scan.onward:
            more_listed, more_dense, more_dependent = self.shift(label).mask(exit_view)
            listed += more_listed
            dense += more_dense
            dependent += more_dependent
        return listed, dense, dependent

    def token_classes(self, view: View) -> Iterator[Ints]:
        if is_small(self.mask(view)):
            return iter(())
        scan, partition = self.scan(view), Partition(view.trie)
        partition.add((), (scan.listed, scan.dense, scan.dependent))
        for label, exit_view in scan.onward:
            partition.add_state(self.shift(label), exit_view)
        return partition.token_classes()


class Accept(State):
    """The end of the output."""

    __slots__ = ()

    def __init__(self) -> None:
        self.recipe = None

    @property
    def accepting(self) -> bool:
        return True

    def step(self, byte: int) -> None:
        return None

    def mask(self, view: View) -> SparseMask:
        return b"", (), b""

    def completion_step(self) -> tuple[bytes, State]:
        return b"", self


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
        if len(text) < 4096:
            known[state] = text
    return text


def united(masks: Iterable[SparseMask]) -> SparseMask:
    listed, dense, dependent = zip(*masks, strict=True)
    return b"".join(listed), sum(dense, ()), b"".join(dependent)


def allows_no_other(state: State, byte: int) -> bool:
    """Whether the output can neither end here, nor go on with another byte than this."""
    return not state.accepting and not any(state.step(other) for other in range(256) if other != byte)
