"""Run a decoder on fewer model calls: score drafts along with each of its questions, and answer later ones from those.

Invariant: the base is sent the rows that it asks for, so it cannot tell that there were drafts, and its output is its
own. The one exception is `Sample` with a draft model, whose draws are verified so that the distribution is its own.
The rows of one call are all that is held.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

from constrain.decoders.base import Decoder
from constrain.decoders.drafters import DraftModel, ForcedText, PromptLookup
from constrain.decoders.drafters.protocol import Drafter
from constrain.decoders.drafters.rejection import spread, verify
from constrain.decoders.drafters.tree import DraftTree
from constrain.decoders.options import check_options, is_count, is_within
from constrain.decoders.protocol import Decoded, Decoding, Request
from constrain.decoders.sampling.greedy import Greedy
from constrain.decoders.sampling.sample import Sample
from constrain.decoders.sampling.stepwise import Stepwise
from constrain.models.pass_cost import PassCost, pass_cost
from constrain.models.protocol import Logits, Output


@dataclass(frozen=True)
class Speculative(Decoder):
    """The distribution of `base`, from fewer model calls. A model that cannot go back gets `base` alone."""

    draft: Any = None
    """A drafter, a draft model, or a list of them, the cheapest first. By default `ForcedText` and `PromptLookup`."""

    base: Decoder = field(default_factory=Greedy)

    _: KW_ONLY
    max_draft: int = 32
    """The most drafted tokens in one call."""

    token_cost: float | None = None
    """What a drafted token adds to a call, as a share of a plain call. By default it follows device and dtype."""

    _drafters: Sequence[Drafter] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if not isinstance(self.base, Decoder) or isinstance(self.base, Speculative):
            raise TypeError(f"Speculative: base is {self.base!r}. Pass Greedy(), Sample(), Asap() or Cars().")
        check_options(
            self,
            max_draft=(is_count(self.max_draft), "1 or more"),
            token_cost=(self.token_cost is None or is_within(self.token_cost, 0, 1), "a number from 0 to 1, or None"),
        )
        sources = [ForcedText(), PromptLookup()] if self.draft is None else self.draft
        drafters = tuple(map(_as_drafter, sources if isinstance(sources, list | tuple) else [sources]))
        object.__setattr__(self, "_drafters", drafters)

    def decode(self, request: Request) -> Decoding[Decoded]:
        if not (request.model.reads_trees or request.model.reads_chains):
            return self.base.decode(request)
        base, tree = self._start(request)
        return _answered_ahead(base.decode(request), tree)

    def decode_many(self, request: Request, n: int) -> Iterator[Decoding[Decoded]]:
        if not (request.model.reads_trees or request.model.reads_chains):
            return self.base.decode_many(request, n)
        base, tree = self._start(request)
        return (_answered_ahead(decoding, tree) for decoding in base.decode_many(request, n))

    def _start(self, request: Request) -> tuple[Decoder, DraftTree]:
        # A subclass of `Sample` may pick by another distribution than the one that it states.
        may_draw = any(isinstance(drafter, DraftModel) for drafter in self._drafters)
        sample = self.base if may_draw and type(self.base) is Sample and self.base.temperature > 0 else None
        cost = pass_cost(request.model) if self.token_cost is None else PassCost(0, self.token_cost)
        if sample is None:  # Draws follow the shape of the tree, and a seed has to give the same in a batch as alone.
            cost = cost.shared_by(request.rows)
        draftings = [drafter.start(request, sample) for drafter in self._drafters]
        tree = DraftTree(request.start, draftings, cost, self.max_draft, branches=request.model.reads_trees)
        return self.base if sample is None else _Verifying(sample, tree), tree


def _as_drafter(source: object) -> Drafter:
    if isinstance(source, Decoder | type):
        remedy = "Pass it as base=..." if isinstance(source, Decoder) else "Pass an instance of a drafter, or a model."
        raise TypeError(f"Speculative: draft is {source!r}. {remedy}")
    return source if isinstance(source, Drafter) else DraftModel(source)


def _answered_ahead(decoding: Decoding[Decoded], tree: DraftTree) -> Decoding[Decoded]:
    tree.restart()
    scored: list[tuple[Output, Logits]] = []
    try:
        question = next(decoding)
        while True:
            if len(question.outputs) != 1:  # A search fills its calls by itself.
                question = decoding.send((yield question))
                continue
            output = question.outputs[0]
            tree.move_to(output)
            if (row := _row_for(output, scored)) is None:
                scored.clear()
                outputs = [output, *tree.grow()]
                rows = yield question._replace(outputs=outputs)
                scored += zip(outputs, rows, strict=True)
                tree.observe(outputs, rows)
                row = rows[0]
            question = decoding.send(row[None])
    except StopIteration as stop:
        decoded: Decoded = stop.value
        return decoded
    finally:
        decoding.close()


def _row_for(output: Output, scored: list[tuple[Output, Logits]]) -> Logits | None:
    """Drafts differ at their ends, and to hash them would read each from its start."""
    for each, row in scored:
        if len(each) == len(output) and each[-1:] == output[-1:] and each == output:
            return row
    return None


class _Verifying(Stepwise):
    """`Sample`, whose first pick at a node goes through the draws that were made there.

    That pick follows the same distribution as `Sample`'s own. So if the budget or a `Check` refuses it, the later
    picks may be plain ones.
    """

    def __init__(self, sample: Sample, tree: DraftTree) -> None:
        self._sample, self._tree = sample, tree

    def adjust(self, logits: Logits, written: Counter[int]) -> Logits:
        return self._sample.adjust(logits, written)

    def pick(self, logits: Logits, rng: np.random.Generator) -> int:
        node = self._tree.current
        if node is None or node.draws is None:
            return self._sample.pick(logits, rng)
        draws, node.draws = node.draws, None
        return verify(spread(*self._sample.distribution(logits), len(draws.distribution)), draws, rng)
