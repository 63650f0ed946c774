"""A regular language, written in UTF-8."""

from __future__ import annotations

from collections.abc import Hashable, Iterator

from constrain import automata
from constrain.engine.alphabet import OPEN_CONTROL
from constrain.engine.protocol import Accept, SparseMask, State
from constrain.engine.scan.language import Node, TextScan
from constrain.engine.scan.token_classes import Partition, by_label, is_small
from constrain.engine.states.either import either
from tokenizer_index.codec import BETWEEN, CLOSE, UTF8, Codec, Partial, utf8_edges
from tokenizer_index.kernels import UNLIMITED, Ints
from tokenizer_index.trie import View

_EDGES = utf8_edges()
_SEALED = Codec({**_EDGES, "": {**_EDGES[""], OPEN_CONTROL: ("", CLOSE)}})
"""UTF-8 that only a control token closes. Its scans list no exits, of which free text has one at every node."""


class TextState(State):
    """Inside a member of the language. `then` follows wherever the member can end; None is the end of the output."""

    __slots__ = ("node", "partial", "then")

    def __init__(self, node: Node, then: State | None, partial: Partial = BETWEEN) -> None:
        self.node, self.then, self.partial, self.recipe = node, then, partial, None

    @property
    def can_end(self) -> bool:
        return self.partial == BETWEEN and self.node.verdicts is not None

    @property
    def accepting(self) -> bool:
        return self.can_end and (self.then is None or self.then.accepting)

    @property
    def key(self) -> Hashable:
        return self.node.terms, self.partial, self.then

    def step(self, byte: int) -> State | None:
        inside = self._step_inside(byte)
        if self.then is None or not self.can_end or (after := self.then.step(byte)) is None:
            return inside
        return either([inside, after])

    def _step_inside(self, byte: int) -> TextState | None:
        if (edge := UTF8.edges[self.partial[0]].get(byte)) is None:
            return None
        partial = edge[0], self.partial[1] + edge[1]
        if partial[0]:
            is_live = any(self.node.continuations(UTF8, partial, UNLIMITED))
            return TextState(self.node, self.then, partial) if is_live else None
        if (node := self.node.step(partial[1])) is None:
            return None
        return self if node is self.node and self.partial == BETWEEN else TextState(node, self.then)

    def mask(self, view: View) -> SparseMask:
        scan = self._scan(view)
        listed, dense, dependent = scan.inside, scan.dense, b""
        if self.then is not None:
            for exit_view in self._exits(view, scan):
                more_listed, more_dense, more_dependent = self.then.mask(exit_view)
                listed, dense, dependent = listed + more_listed, dense + more_dense, dependent + more_dependent
        return listed, dense, dependent

    def token_classes(self, view: View) -> Iterator[Ints]:
        if self.then is None:
            return iter(self._classes_inside(view))
        if is_small(self.mask(view)):
            return iter(())
        scan, partition = self._scan(view), Partition(view.trie)
        partition.add(self._classes_inside(view), (scan.inside, scan.dense, b""))
        for exit_view in self._exits(view, scan):
            partition.add_state(self.then, exit_view)
        return partition.token_classes()

    def _scan(self, view: View) -> TextScan:
        is_sealed = self.then is None or self.then.needs_token_boundary
        return self.node.scan(view, _SEALED if is_sealed else UTF8, self.partial)

    def _exits(self, view: View, scan: TextScan) -> list[View]:
        return [view] * self.can_end + [exit_view for _, exit_view in scan.onward]

    def _classes_inside(self, view: View) -> list[Ints]:
        """A scan forgets far counters. These must not: an intersection can depend on the count."""
        language, buffers = self.node.language, view.trie.buffers
        key = self.node.terms, _SEALED, self.partial, language.is_measured
        classes: list[Ints] | None = view.memo.get((key, "exact groups"))
        if classes is None:
            count = language.run_kernel(view, key, UNLIMITED)[0]
            classes = by_label(buffers.tokens[:count], buffers.arrivals[:count])
            view.remember((key, "exact groups"), classes, 4 * count + 100 * len(classes))
        return classes

    def completion_step(self) -> tuple[bytes, State]:
        if self.partial != BETWEEN:
            options = self.node.continuations(UTF8, self.partial, UNLIMITED)
            code_point, _ = min(options, key=lambda option: option[1].min_length)
            return self.passing(UTF8.complete(self.partial, code_point))
        text = (automata.witness(self.node.terms[0], self.node.language.limits) or "").encode()
        return text, self.then or Accept()
