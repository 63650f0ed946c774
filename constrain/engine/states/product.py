"""Any constraint and a regular language, which read the same text and must end together.

Invariant: where a token ends, a state holds a witness: a text that ends both sides. It is the rest of the last
witness if the token began that, and otherwise comes from a bounded search. `step` drops only what is proved to
have no ending, so text alone is judged exactly; `after_token` drops what has no witness, and masks leave it out.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager

import numpy as np

from constrain.automata import ANYTHING
from constrain.engine.alphabet import as_text
from constrain.engine.protocol import Accept, Reach, Scan, State, Workspace, united
from constrain.engine.scan.language import Node
from constrain.engine.scan.token_classes import Flags, Grouping, flags, is_small, layers
from constrain.engine.states.either import either
from constrain.engine.states.joint_completion import NO_ENDING, JointEndings, Outcome, UnknownEndingError
from constrain.engine.states.text import TextState
from constrain.guard import tick
from tokenizer_index.kernels import Ints
from tokenizer_index.trie import View, pack, unpack


class Product:
    def __init__(self, inner: Callable[[State | None], State], node: Node, workspace: Workspace) -> None:
        workspace.intersects = True
        self._inner, self._regular = inner, TextState(node, None)
        self.workspace, self.endings = workspace, JointEndings(workspace)
        self._states: dict[Hashable, _Both] = workspace.table()
        self.views_begun: list[View] = []
        """The views whose masks are being worked out from a place where only the inner side can end."""
        self.first_ending: Outcome = self.endings.first(inner(None), self._regular)

    def enter(self, then: State | None) -> State:
        """For a product that has a `first_ending`."""
        assert isinstance(self.first_ending, bytes)
        return self.state(self._inner(then and _InnerEnd(self, then)), self._regular, self.first_ending, then)

    def state(self, inner: State, regular: TextState, witness: bytes | None, then: State | None) -> _Both:
        key = inner.future, regular.future, witness, then
        if (state := self._states.get(key)) is None:
            state = self._states[key] = _Both(self, inner, regular, witness, then)
        return state

    def searched(self, inner: State, regular: TextState, earlier: bytes | None, then: State | None) -> _Both | None:
        outcome = self.endings.find(inner, regular, earlier or b"")
        return None if outcome is NO_ENDING else self.state(inner, regular, outcome, then)


class _InnerEnd(Accept):
    """The end of the inner side. Tokens that go on from here are in doubt: the regular side has to end too."""

    __slots__ = ("_product", "_then")

    def __init__(self, product: Product, then: State) -> None:
        self._product, self._then, self.recipe = product, then, None

    def reach(self, view: View) -> Reach:
        if view.nodes[:1] == view.trie.root.nodes:  # Whole tokens are the product's own business.
            view = view.trie.view(view.nodes[1:])
        if view in self._product.views_begun:
            # The inner side is still empty. In a repetition, asking what follows would come back here for ever.
            return b"", (), pack(token for token, _ in view.remainders())
        return b"", (), _ids(flags(view.trie, self._then.reach(view))).tobytes()


def _ids(is_chosen: Flags) -> Ints:
    return np.flatnonzero(is_chosen).astype(np.int32)


class _Both(State):
    __slots__ = ("_inner", "_product", "_reaches", "_regular", "_then", "_witness")

    def __init__(
        self, product: Product, inner: State, regular: TextState, witness: bytes | None, then: State | None
    ) -> None:
        self._product, self._inner, self._regular, self._witness, self._then = product, inner, regular, witness, then
        self._reaches: dict[View, Reach] = {}
        self.recipe = None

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

    def reach(self, view: View) -> Reach:
        if (reach := self._reaches.get(view)) is None:
            with self._beginning_at(view):
                reach = self._inner.reach(view)
                if self._regular.node.terms[0] is not ANYTHING:
                    tokens = [group.tobytes() for layer in layers(view) for group in self._live_groups(layer)]
                    reach = *Scan.store(view, b"".join(tokens)), reach[2]
            if self._then is not None and self._can_end:
                reach = united([reach, self._then.reach(view)])
            self._reaches[view] = reach
        return reach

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

    def _live_groups(self, layer: View) -> Iterator[Ints]:
        """Tokens that lead both sides to the same states share their fate, so one is tried for all."""
        alphabet, depth = self._product.workspace.alphabet, layer.trie.depth[layer.nodes[0]]
        assert alphabet is not None
        grouping, is_candidate = self._grouping(layer)
        for group in (*grouping.groups(is_candidate), *_ids(is_candidate & grouping.is_single)[:, None]):
            after = self._read_inside((alphabet.piece(int(group[0])) or b"")[depth:])
            if after is not None and after.after_token() is not None:
                yield group

    def _grouping(self, layer: View) -> tuple[Grouping, Flags]:
        """The groups of both sides, and the tokens that both can read."""
        alphabet, grouping = self._product.workspace.alphabet, Grouping(layer.trie)
        assert alphabet is not None
        reach = self._inner.reach(layer)
        is_inner = grouping.add(self._inner.groups(layer), reach)
        is_regular = grouping.add(() if is_small(reach) else self._regular.groups(layer), self._regular.reach(layer))
        is_regular[list(alphabet.named)] = True
        is_inner[unpack(reach[2])] = False
        # These keep the witness, where the rest of their group needs a search.
        below: View | None = layer
        for byte in self._witness or b"":
            if below is None or (below := below.child(byte)) is None:
                break
            grouping.is_single[unpack(below.tokens)] = True
        return grouping, is_inner & is_regular

    def groups(self, view: View) -> Iterator[Ints]:
        with self._beginning_at(view):
            grouping, _ = self._grouping(view)
        if self._then is not None and self._can_end:
            grouping.add_state(self._then, view)
        return grouping.groups()

    def finish(self) -> tuple[bytes, State]:
        if self._witness is None:
            raise UnknownEndingError.exceeded(
                "search_steps", self._product.workspace.limits.search_steps, "finding an ending for both sides of &"
            )
        return self._witness, self._then or Accept()
