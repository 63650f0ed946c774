"""Follow a decoder through its output, and grow ahead of it the tree of drafts that is best worth scoring.

Invariant: a node is guessed at once, and keeps its guesses for as long as the decoder can reach it. Only the current
node and those below it are held. Nothing here reads a clock.
"""

import heapq
from collections.abc import Hashable, Iterator, Sequence
from itertools import count

from constrain.decoders.drafters.protocol import Drafting, DraftNode, Guess
from constrain.engine import Cursor
from constrain.errors import LimitError
from constrain.models.pass_cost import PassCost
from constrain.models.protocol import Logits, Output

_UNTRIED = (0.0, 0.0, 4.0)  # Hits, trials, and how many trials the prior counts as.
_MEMORY = 0.9  # What is left of each after another trial.
_SETTLED = 0.1  # With less chance than this left over, the remaining drafters are not asked.


class HitRates:
    """How each kind of guess has fared, whether or not it was scored. So drafting that has stopped can start again."""

    def __init__(self) -> None:
        self._tallies: dict[Hashable, tuple[float, float, float]] = {}

    def chance(self, guess: Guess) -> float:
        hits, trials, weight = self._tallies.get(guess.kind, _UNTRIED)
        return (hits + weight * guess.prior) / (trials + weight)

    def judge(self, guesses: Sequence[Guess], token: int | None) -> None:
        """A guess is on trial only if those before it were wrong."""
        for guess in guesses:
            hits, trials, weight = (_MEMORY * each for each in self._tallies.get(guess.kind, _UNTRIED))
            self._tallies[guess.kind] = hits + (guess.token == token), trials + 1, weight
            if guess.token == token:
                return


class DraftTree:
    def __init__(
        self, start: Cursor, draftings: Sequence[Drafting], cost: PassCost, most: int, *, branches: bool = True
    ) -> None:
        """Without `branches`, the drafts are one chain."""
        self._branches = branches
        self._start, self._draftings, self._cost, self._most = start, draftings, cost, most
        self._record = HitRates()
        self._tokens, self._spent = 8.0, 6.0  # Their ratio is the speed so far, from a modest hope.
        self.current: DraftNode | None = None

    def restart(self) -> None:
        self.current = None

    def move_to(self, output: Output) -> None:
        """The decoder has asked about `output`."""
        node, self.current = self.current, None
        self._tokens += 1
        if node is not None:
            goes_on = output[: len(node.output)] == node.output
            if not goes_on or len(output) > len(node.output):
                self._record.judge(node.guesses or (), output[len(node.output)] if goes_on else None)
            node = node if goes_on else None
        if not self._draftings:
            return
        try:
            node = node or self._node_for(output)
            while node is not None and len(node.output) < len(output):
                node = node.child(output[len(node.output)])
        except LimitError:
            self._draftings = ()
        else:
            self.current = node

    def _node_for(self, output: Output) -> DraftNode | None:
        cursor = self._start
        for token in output:
            if (after := cursor.unchecked_after(token)) is None or after.is_finished:
                return None
            cursor = after
        return DraftNode(output, b"".join([cursor.alphabet.piece(token) or b"" for token in output]), cursor)

    def grow(self) -> list[Output]:
        """The drafts below the current node, each after its parent. There are none if they would not pay."""
        # A token that is gained saves what tokens have cost so far, so the faster the run, the surer a draft must be.
        least = self._cost.per_token * self._tokens / self._spent
        drafts: list[Output] = []
        expected = 0.0
        try:
            for node, chance in self._likeliest(least):
                drafts.append(node.output)
                expected += chance
                if len(drafts) == self._most:
                    break
        except LimitError:  # Every later draft might cost a whole limit too.
            self._draftings = ()
        if 1 + expected <= self._cost.of(len(drafts)):  # Plain calls would be faster.
            drafts = []
        self._spent += self._cost.of(len(drafts))
        return drafts

    def observe(self, outputs: Sequence[Output], rows: Logits) -> None:
        for drafting in self._draftings:
            drafting.observe(outputs, rows)

    def _likeliest(self, least: float) -> Iterator[tuple[DraftNode, float]]:
        """Nodes with their chances of being reached, in falling order, down to `least`."""
        root, order = self.current, count()
        waiting = [] if root is None else [(-1.0, next(order), root)]
        while waiting:
            negated, _, node = heapq.heappop(waiting)
            if node is not root:
                yield node, -negated
            if not self._branches:
                waiting.clear()
            for token, share in self._shares(node, -negated).items():
                if share * -negated > least and (child := node.child(token)) is not None:
                    heapq.heappush(waiting, (share * negated, next(order), child))

    def _shares(self, node: DraftNode, chance: float) -> dict[int, float]:
        if node.guesses is None:
            node.guesses = self._guesses(node, chance)
        shares: dict[int, float] = {}
        left = 1.0
        for guess in node.guesses:
            share = left * self._record.chance(guess)
            shares[guess.token] = share
            left -= share
        return shares

    def _guesses(self, node: DraftNode, chance: float) -> list[Guess]:
        """The drafters' guesses in their order, fallbacks last, and each token once."""
        guesses: list[Guess] = []
        left = 1.0
        for drafting in self._draftings:
            for guess in drafting.guess(node, chance * left):
                guesses.append(guess)
                left *= 1 if guess.is_fallback else 1 - self._record.chance(guess)
            if left < _SETTLED:
                break
        by_token: dict[int, Guess] = {}
        for guess in sorted(guesses, key=lambda guess: guess.is_fallback):
            if (earlier := by_token.get(guess.token)) is not None:  # Agreement is a kind of its own.
                prior = 1 - (1 - earlier.prior) * (1 - guess.prior)
                guess = Guess(guess.token, (earlier.kind, guess.kind), prior)
            by_token[guess.token] = guess
        return list(by_token.values())
