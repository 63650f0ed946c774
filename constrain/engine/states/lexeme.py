"""A state whose mask is one scan, and the masks of whatever follows the scan's exits."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

from constrain.engine.protocol import Pricer, State
from constrain.engine.scan.masks import Scan, SparseMask
from constrain.engine.token_classes import Partition, is_small
from tokenizer_index.kernels import Ints
from tokenizer_index.trie import View


class Lexeme(State):
    __slots__ = ()

    @abstractmethod
    def scan(self, view: View) -> Scan: ...

    @abstractmethod
    def shift(self, label: Any) -> State:
        """The state after an exit."""

    def bound_inside(self, pricer: Pricer) -> int:
        """For the tokens that stay inside. By default each leaves an end of this state's own completion."""
        return pricer.completion(self)

    def mask(self, view: View) -> SparseMask:
        scan = self.scan(view)
        listed, dense, dependent = scan.listed, scan.dense, scan.dependent
        for label, exit_view in scan.onward:
            more_listed, more_dense, more_dependent = self.shift(label).mask(exit_view)
            listed += more_listed
            dense += more_dense
            dependent += more_dependent
        return listed, dense, dependent

    def bound(self, view: View, pricer: Pricer) -> int:
        scan, bound = self.scan(view), 0
        if view.tokens or scan.inside or scan.dense:
            bound = pricer.note(self.bound_inside(pricer), view.tokens + scan.inside, scan.dense)
        for label, exit_view in scan.exits:
            if (further := self.shift(label).bound(exit_view, pricer)) > bound:
                bound = further
        return bound

    def token_classes(self, view: View) -> Iterator[Ints]:
        if is_small(self.mask(view)):
            return iter(())
        scan, partition = self.scan(view), Partition(view.trie)
        partition.add((), (scan.listed, scan.dense, scan.dependent))
        for label, exit_view in scan.onward:
            partition.add_state(self.shift(label), exit_view)
        return partition.token_classes()
