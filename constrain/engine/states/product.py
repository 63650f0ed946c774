"""Any constraint and a regular language, which read the same text and must end together.

Invariant: where a token ends, a state holds a witness: a text that ends both sides. It is the rest of the last
witness if the token began that, and otherwise comes from a bounded search. `step` drops only what is proved to
have no completion; `after_token` drops what has no witness, and masks leave it out. Text alone, as in validation, needs
no witness: both sides just read it.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager

from constrain.automata import ANYTHING
from constrain.engine.alphabet import as_text
from constrain.engine.protocol import Accept, State
from constrain.engine.scan.language import TermNode
from constrain.engine.scan.masks import Flags, SparseMask, flags, ids_of, listed_or_dense, united
from constrain.engine.states.either import either
from constrain.engine.states.joint_completion import (
    NO_COMPLETION,
    JointCompletion,
    JointCompletions,
    UnknownCompletionError,
)
from constrain.engine.states.text import TextState
from constrain.engine.token_classes import Partition, is_small, layers
from constrain.engine.workspace import Workspace
from constrain.guard import tick
from tokenizer_index.kernels import Ints
from tokenizer_index.trie import View, unpack


class Product:
    def __init__(self, inner: Callable[[State | None], State], node: TermNode, workspace: Workspace) -> None:
        workspace.intersects = True
        self._inner, self._regular = inner, TextState(node, None)
        self.workspace, self.completions = workspace, JointCompletions(workspace)
        self._states: dict[Hashable, _Both] = workspace.table()
        self.masks: dict[tuple[State, View], SparseMask] = workspace.table()
        self.views_begun: list[View] = []
        """The views whose masks are being worked out from a place where only the inner side can end."""
        self.first_completion: JointCompletion = self.completions.first(
            inner(None), self._regular, is_needed=workspace.alphabet is not None
        )

    def enter(self, then: State | None) -> State:
        assert self.first_completion is not NO_COMPLETION
        return self.state(self._inner(then and _InnerEnd(self, then)), self._regular, self.first_completion, then)

    def state(self, inner: State, regular: TextState, witness: bytes | None, then: State | None) -> _Both:
        key = inner.key, regular.key, witness, then
        if (state := self._states.get(key)) is None:
            state = self._states[key] = _Both(self, inner, regular, witness, then)
        return state

    def searched(self, inner: State, regular: TextState, earlier: bytes | None, then: State | None) -> _Both | None:
        if self.workspace.alphabet is None and not self.workspace.is_searching:
            return self.state(inner, regular, None, then)
        outcome = self.completions.find(inner, regular, earlier or b"")
        return None if outcome is NO_COMPLETION else self.state(inner, regular, outcome, then)


class _InnerEnd(Accept):
    """The end of the inner side. Tokens that go on from here are context-dependent: the regular side has to end too."""

    __slots__ = ("_product", "_then")

    def __init__(self, product: Product, then: State) -> None:
        self._product, self._then = product, then

    def mask(self, view: View) -> SparseMask:
        if view.nodes[:1] == view.trie.root.nodes:  # Whole tokens are the product's own business.
            view = view.trie.view(view.nodes[1:])
        if view in self._product.views_begun:
            # The inner side is still empty. In a repetition, asking what follows would come back here for ever.
            return b"", (), view.tokens_below()
        return b"", (), ids_of(flags(view.trie, self._then.mask(view))).tobytes()


class _Both(State):
    __slots__ = ("_inner", "_product", "_regular", "_then", "_witness")

    def __init__(
        self, product: Product, inner: State, regular: TextState, witness: bytes | None, then: State | None
    ) -> None:
        self._product, self._inner, self._regular, self._witness, self._then = product, inner, regular, witness, then

    @property
    def _can_end(self) -> bool:
        return self._regular.accepting and self._inner.accepting

    @property
    def accepting(self) -> bool:
        return self._can_end and (self._then is None or self._then.accepting)

    @property
    def remembers_text(self) -> bool:  # type: ignore[override]
        return self._inner.remembers_text

    def step(self, byte: int) -> State | None:
        inside = self._read_inside(bytes([byte]))
        return either([inside, self._then.step(byte)]) if self._then and self._can_end else inside

    def read(self, data: bytes) -> State | None:
        return self._read_inside(data) if self._then is None else State.read(self, data)

    def _read_inside(self, data: bytes) -> _Both | None:
        tick()
        if (inner := self._inner.read(data)) is None or (regular := self._regular.read(as_text(data))) is None:
            return None
        assert type(regular) is TextState
        if self._witness is not None and self._witness.startswith(data):
            return self._product.state(inner, regular, self._witness[len(data) :], self._then)
        return self._product.searched(inner, regular, self._witness, self._then)

    def after_token(self) -> _Both | None:
        state: _Both | None = self
        if (inner := self._inner.after_token()) is None:
            return None
        if inner is not self._inner or self._witness is None:  # It may have had only a nested search's share.
            if self._witness is not None and (end := inner.read(self._witness)) is not None and end.accepting:
                return self._product.state(inner, self._regular, self._witness, self._then)
            state = self._product.searched(inner, self._regular, self._witness, self._then)
        return None if state is None or state._witness is None else state

    def mask(self, view: View) -> SparseMask:
        if (mask := self._product.masks.get((self, view))) is None:
            with self._beginning_at(view):
                mask = self._inner.mask(view)
                if self._regular.node.terms[0] is not ANYTHING:
                    tokens = [members.tobytes() for layer in layers(view) for members in self._live_classes(layer)]
                    mask = *listed_or_dense(view.trie, b"".join(tokens)), mask[2]
            if self._then is not None and self._can_end:
                mask = united([mask, self._then.mask(view)])
            self._product.masks[self, view] = self._product.workspace.counted(mask)
        return mask

    @contextmanager
    def _beginning_at(self, view: View) -> Iterator[None]:
        begun = self._product.views_begun
        count = len(begun)
        if self._inner.accepting and not self._regular.accepting:
            begun += view, *layers(view)
        try:
            yield
        finally:
            del begun[count:]

    def _live_classes(self, layer: View) -> Iterator[Ints]:
        """Tokens that lead both sides to the same states share their fate, so one is tried for all."""
        alphabet, depth = self._product.workspace.alphabet, layer.trie.depth[layer.nodes[0]]
        assert alphabet is not None
        partition, is_candidate = self._partition(layer)
        for members in (*partition.token_classes(is_candidate), *ids_of(is_candidate & partition.is_single)[:, None]):
            after = self._read_inside((alphabet.piece(int(members[0])) or b"")[depth:])
            if after is not None and after.after_token() is not None:
                yield members

    def _partition(self, layer: View) -> tuple[Partition, Flags]:
        """The classes of both sides, and the tokens that both can read."""
        alphabet, partition = self._product.workspace.alphabet, Partition(layer.trie)
        assert alphabet is not None
        mask = self._inner.mask(layer)
        is_inner = partition.add(self._inner.token_classes(layer), mask)
        is_regular = partition.add(
            () if is_small(mask) else self._regular.token_classes(layer), self._regular.mask(layer)
        )
        is_regular[list(alphabet.named)] = True
        is_inner[unpack(mask[2])] = False
        # These keep the witness, where the rest of their class needs a search.
        for below in layer.along(self._witness or b"")[1:]:
            partition.is_single[unpack(below.tokens)] = True
        return partition, is_inner & is_regular

    def token_classes(self, view: View) -> Iterator[Ints]:
        with self._beginning_at(view):
            partition, _ = self._partition(view)
        if self._then is not None and self._can_end:
            partition.add_state(self._then, view)
        return partition.token_classes()

    def completion_step(self) -> tuple[bytes, State]:
        workspace, witness = self._product.workspace, self._witness
        if witness is None and workspace.alphabet is None and not workspace.is_searching:
            witness = self._product.completions.first(self._inner, self._regular) or None
        if witness is None:
            doing = "finding an ending for both sides of &"
            raise UnknownCompletionError.exceeded("search_steps", workspace.limits.search_steps, doing)
        return witness, self._then or Accept()
