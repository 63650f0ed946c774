"""Beam search: extend the few best beginnings together, a token a step, and return the best that finish.

Invariant: every hypothesis in the beam holds an ending that fits, so the search ends with a valid output unless
predicates have a say. A beam that is wide enough to drop nothing returns what enumeration would.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass
from itertools import zip_longest

from constrain.decoders.base import Decoder
from constrain.decoders.options import check_options, is_count, is_within
from constrain.decoders.protocol import Decoded, Decoding, Question, Request, one_by_one
from constrain.decoders.search import banks
from constrain.decoders.search.hypotheses import Branches, Finished, FollowedTexts, Frontier, Hypothesis, dead_end
from constrain.models.protocol import Logits, Output

# Refused tokens that are tried for each spare place. A strict `Check` would have a step try the whole vocabulary.
_PATIENCE = 256
_FEWEST_SPARE_STEPS = 64


@dataclass(frozen=True)
class Beam(Decoder):
    """Beam search. `generate_many` gives its `n` best texts, best first, and widens it to `n` if need be."""

    width: int = 4

    _: KW_ONLY
    length_penalty: float = 0.0
    """Outputs rank by score / tokens ** length_penalty, EOS counted. Zero ranks by probability, 1 by its mean."""

    groups: int = 1
    """Split the beam into this many, each of which avoids the tokens that those before it took at the same step."""

    diversity: float = 1.0
    """What a token loses, in log-probability, for each hypothesis of an earlier group that took it."""

    banks: bool = True
    """Where the model puts off text that is required, keep places for the hypotheses that have written more of it."""

    renormalize: bool = False
    """Score each token among those that the mask allows, as (G)I-DLE does, and not among all."""

    def __post_init__(self) -> None:
        check_options(self, width=(is_count(self.width), "1 or more"))
        check_options(
            self,
            length_penalty=(is_within(self.length_penalty, -10, 10), "a number from -10 to 10"),
            groups=(is_count(self.groups) and self.groups <= self.width, f"1 to the width, {self.width}"),
            diversity=(is_within(self.diversity, 0), "a finite number, at least 0"),
        )

    def decode(self, request: Request) -> Decoding[Decoded]:
        return (yield from _Search(self, request, 1).run())[0]

    def decode_many(self, request: Request, n: int) -> Iterator[Decoding[Decoded]]:
        return one_by_one(_Search(self, request, n).run())


class _Group:
    """One beam, and what it has finished."""

    def __init__(self, width: int, live: list[Hypothesis], length_penalty: float) -> None:
        self.width, self.live = width, live
        self.finished = Finished(length_penalty)
        self.held: dict[int, float] = {}
        """The best score with which each text has been in the beam."""


class _Search:
    def __init__(self, options: Beam, request: Request, n: int) -> None:
        self._options, self._n, self._width = options, n, max(options.width, n)
        size, extra = divmod(self._width, options.groups)
        root = Hypothesis(request.start)
        self._prefixes = root.prefixes
        self._groups = [_Group(size + (at < extra), [root], options.length_penalty) for at in range(options.groups)]
        self._finished = Finished(options.length_penalty)
        self._dropped, self._followed = Frontier(), FollowedTexts()
        self._can_go_back = n > 1 or request.start.has_checks
        self._has_banks = False
        self._steps = 0
        self._settled: Output = ()
        self._latest: Branches

    def run(self) -> Decoding[list[Decoded]]:
        yield from self._until_empty()
        # Too few, as beams met in one text or were stranded. Start again from the best that were dropped.
        last_step = self._steps + max(_FEWEST_SPARE_STEPS, self._n * self._steps)
        while self._finished.lacks(self._n) and self._dropped and self._steps < last_step:
            self._groups.append((yield from self._revive()))
            yield from self._until_empty()
        if not self._finished:
            raise dead_end(self._latest, "Beam.width" if self._dropped else None)
        return [output.decoded(output.finish) for output in self._results()]

    def _until_empty(self) -> Decoding[None]:
        while live := [hypothesis for group in self._groups for hypothesis in group.live]:
            places: dict[int, int] = {}
            place_of = {hypothesis: places.setdefault(hypothesis.output, len(places)) for hypothesis in live}
            answer = yield self._question(list(places))
            rows = {hypothesis: answer[place] for hypothesis, place in place_of.items()}
            taken: Counter[int] = Counter()
            for group in self._groups:
                if group.live:
                    self._step(group, rows, taken)
                    taken.update(hypothesis.token for hypothesis in group.live)
            self._steps += 1

    def _question(self, outputs: list[int]) -> Question:
        if self._can_go_back:
            return Question(self._prefixes.spell(outputs))
        finished = [self._prefixes.without_last(each.output) for each in self._finished.best(1)]
        first, *others = rivals = self._prefixes.spell(outputs + finished)
        shared, shortest = len(self._settled), min(map(len, rivals))
        while shared < shortest and all(tokens[shared] == first[shared] for tokens in others):
            shared += 1
        if shared > len(self._settled):
            self._settled = first[:shared]
        return Question(rivals[: len(outputs)], self._settled)

    def _step(self, group: _Group, rows: Mapping[Hypothesis, Logits], taken: Counter[int]) -> None:
        options = self._options
        parents = [Branches(each, rows[each], renormalize=options.renormalize) for each in group.live]
        penalties = {token: options.diversity * count for token, count in taken.items()}
        pool = _Pool(group, penalties)
        pool.fill(parents)
        self._has_banks = self._has_banks or (options.banks and group.width > 1 and banks.puts_off_payment(parents[0]))
        if self._has_banks:
            for branches in parents:
                pool.add_best_of(branches)
                for extension in banks.paying_extensions(branches, rows[branches.parent]):
                    pool.add(extension)

        for output in pool.outputs:
            group.finished.add(output)
            self._finished.add(output)
        ranked = pool.ranked(self._has_banks)
        group.live = self._promising(group, ranked[: group.width])
        for hypothesis in group.live:
            group.held[hypothesis.text] = max(hypothesis.score, group.held.get(hypothesis.text, -math.inf))
        self._latest = parents[0]
        if self._can_go_back and self._finished.lacks(self._n):
            for branches in parents:
                branches.release()
                self._dropped.add(branches)
                self._followed.add(branches.parent)
            kept = set(group.live)
            for hypothesis in pool.waiting + ranked:
                if hypothesis not in kept:
                    self._dropped.add(hypothesis)

    def _promising(self, group: _Group, live: list[Hypothesis]) -> list[Hypothesis]:
        """Those that may still be among the results.

        A positive length penalty lets a rank rise. The beam then stops as transformers' does: when it has as many
        outputs as places, and no hypothesis ranks above the worst of them at its present length.
        """
        can_rise = self._options.length_penalty > 0
        wanted = group.width if can_rise else self._n if self._options.groups == 1 else min(self._n, group.width)
        if (to_beat := group.finished.to_beat(wanted)) is None:
            return live
        ahead = [hypothesis for hypothesis in live if group.finished.rank(hypothesis) > to_beat]
        return live if can_rise and ahead else ahead

    def _revive(self) -> Decoding[_Group]:
        """A beam of dropped hypotheses that are no mere respellings of those that a beam has held."""
        group = _Group(self._width, [], self._options.length_penalty)
        for earlier in self._groups:
            group.held |= earlier.held
        for _ in range(_PATIENCE * self._width):
            if not self._dropped or len(group.live) == self._width:
                break
            if (item := self._dropped.pop()) is None:
                continue
            if isinstance(item, Branches):
                item.read((yield self._question([item.parent.output]))[0])
                self._dropped.add(item)
            elif item.cursor.is_finished:
                group.finished.add(item)
                self._finished.add(item)
            elif self._followed.is_new(item):
                group.live.append(item)
                self._followed.add(item)
                group.held.setdefault(item.text, item.score)
        self._steps += 1
        return group

    def _results(self) -> list[Hypothesis]:
        """Diverse groups give their outputs by turns, so that the variants of one do not crowd the others out."""
        best = self._finished.best(len(self._finished))
        if self._options.groups == 1:
            return best[: self._n]
        places = {output.text: place for place, output in enumerate(best)}
        by_group = [
            [places[output.text] for output in group.finished.best(self._n) if output.text in places]
            for group in self._groups[: self._options.groups]
        ]
        by_turns = [place for turn in zip_longest(*sorted(by_group)) for place in turn if place is not None]
        chosen = list(dict.fromkeys([*by_turns, *range(len(best))]))[: self._n]
        return [best[place] for place in sorted(chosen)]


class _Pool:
    """The extensions that compete for one group's places in one step."""

    def __init__(self, group: _Group, penalties: Mapping[int, float]) -> None:
        self._group, self._penalties = group, penalties
        self.outputs: list[Hypothesis] = []
        self.waiting: list[Hypothesis] = []
        """Extensions whose penalty put them behind the last that was needed."""
        self._by_text: dict[int, Hypothesis] = {}
        self._respellings: list[Hypothesis] = []

    def fill(self, parents: list[Branches]) -> None:
        """Take the best extensions until there is one for each place."""
        frontier, patience = Frontier(), _PATIENCE * self._group.width
        for branches in parents:
            frontier.add(branches)
        while frontier and len(self._by_text) < self._group.width and patience:
            if not isinstance(extension := frontier.pop(), Hypothesis):
                patience -= bool(self._by_text or self._respellings or self.outputs or self.waiting)
            elif extension in self.waiting:
                self.waiting.remove(extension)
                self.add(extension)
            elif extension.token in self._penalties:
                self.waiting.append(extension)
                frontier.add(extension, self._penalties[extension.token])
            else:
                self.add(extension)
        if not self._by_text:
            while self.waiting:
                self.add(self.waiting.pop(0))

    def add_best_of(self, branches: Branches) -> None:
        for _ in range(_PATIENCE):
            if branches.best is not None or branches.bound is None:
                break
            if (extension := branches.take()) is not None:
                self.add(extension)

    def add(self, extension: Hypothesis) -> None:
        if extension.cursor.is_finished:
            self.outputs.append(extension)
        elif extension.text in self._by_text or extension.score < self._group.held.get(extension.text, -math.inf):
            self._respellings.append(extension)
        else:
            self._by_text[extension.text] = extension

    def ranked(self, has_banks: bool) -> list[Hypothesis]:
        """In the order of their claim to a place. A worse spelling of a known text gets only one that is spare."""
        ranked = sorted(self._by_text.values(), key=lambda each: self._penalties.get(each.token, 0) - each.score)
        return (banks.by_turns(ranked) if has_banks else ranked) + self._respellings
