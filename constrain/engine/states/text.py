"""A regular language, written in UTF-8."""

from __future__ import annotations

from collections.abc import Hashable, Iterator

from constrain import automata
from constrain.automata.phrases import Phrases
from constrain.automata.terms import Concat
from constrain.engine.protocol import Accept, Pricer, State, passing
from constrain.engine.scan.language import TermNode, TextScan, start_node
from constrain.engine.scan.masks import SparseMask
from constrain.engine.states.either import either
from constrain.engine.states.exact_bytes import ControlToken
from constrain.engine.token_classes import Partition, is_small
from tokenizer_index.caching import per_view
from tokenizer_index.codec import BETWEEN, SEALED, UTF8, Partial
from tokenizer_index.kernels import UNLIMITED, Ints
from tokenizer_index.trie import View


class TextState(State):
    """Inside a member of the language. `then` follows wherever the member can end; None is the end of the output."""

    __slots__ = ("node", "partial", "then")

    def __init__(self, node: TermNode, then: State | None, partial: Partial = BETWEEN) -> None:
        self.node, self.then, self.partial = node, then, partial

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
        inside = self.step_inside(byte)
        if self.then is None or not self.can_end or (after := self.then.step(byte)) is None:
            return inside
        return either([inside, after])

    def step_inside(self, byte: int) -> TextState | None:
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

    def bound(self, view: View, pricer: Pricer) -> int:
        scan, after = self._scan(view), 0 if self.then is None else pricer.completion(self.then)
        bound = pricer.note(
            self._bound_inside(view, pricer.room - after) + after, view.tokens + scan.inside, scan.dense
        )
        if self.then is None:
            return bound
        return max([bound, *[self.then.bound(exit_view, pricer) for exit_view in self._exits(view, scan)]])

    def _bound_inside(self, view: View, enough: int) -> int:
        if (way_out := self.node.language.way_out) is not None and len(way_out) + UTF8.longest <= enough:
            return len(way_out) + UTF8.longest
        term = self.node.terms[0]
        phrases, tail = (term.head, term.tail) if type(term) is Concat else (term, automata.EMPTY)
        if type(phrases) is Phrases and tail.is_plain:  # After any text, their witness has an end of each at most.
            rough = sum([_most_tokens(view, phrase) for phrase in phrases.missing]) + UTF8.longest - 1
            if (rough := rough + UTF8.longest * tail.min_length) <= enough or phrases is term:
                return rough
        return self.node.bound(view, SEALED, self.partial, str.encode, enough)

    def token_classes(self, view: View) -> Iterator[Ints]:
        if self.then is None:
            return iter(self.node.token_classes(view, SEALED, self.partial))
        if is_small(self.mask(view)):
            return iter(())
        scan, partition = self._scan(view), Partition(view.trie)
        partition.add(self.node.token_classes(view, SEALED, self.partial), (scan.inside, scan.dense, b""))
        for exit_view in self._exits(view, scan):
            partition.add_state(self.then, exit_view)
        return partition.token_classes()

    def _scan(self, view: View) -> TextScan:
        is_sealed = self.then is None or type(self.then) is ControlToken
        codec, term = SEALED if is_sealed else UTF8, self.node.terms[0]
        # No text rules phrases out, so those that are missing matter only if a token can finish them all and go on.
        phrases = term.head if is_sealed and type(term) is Concat else term
        if type(phrases) is Phrases:
            fewer = start_node(automata.ANYTHING if is_sealed else phrases.first_two(), self.node.language.limits)
            if fewer is not None and not (scan := fewer.scan(view, codec, self.partial)).onward:
                return scan
        return self.node.scan(view, codec, self.partial)

    def _exits(self, view: View, scan: TextScan) -> list[View]:
        return [view] * self.can_end + [exit_view for _, exit_view in scan.onward]

    def completion_step(self) -> tuple[bytes, State]:
        if self.partial != BETWEEN:
            options = self.node.continuations(UTF8, self.partial, UNLIMITED)
            code_point, _ = min(options, key=lambda option: option[1].min_length)
            return passing(self, UTF8.complete(self.partial, code_point))
        text = (automata.witness(self.node.terms[0], self.node.language.limits) or "").encode()
        return min(text, self.node.language.way_out or text, key=len), self.then or Accept()


@per_view
def _most_tokens(view: View, text: str) -> int:
    return view.trie.most_tokens(text.encode())
