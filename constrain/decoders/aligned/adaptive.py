"""What `Asap` and `Cars` share: attempts that walk a trie of bounds, and tighten the bounds as they go.

Invariant: a walk chooses by the bounds that held when it began, and a trie serves one request. The model is asked
only where a walk leaves the trie.
"""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass

from constrain.decoders.aligned.bounds import PrefixNode, forget
from constrain.decoders.aligned.target import TargetDistribution
from constrain.decoders.aligned.urn import Urn
from constrain.decoders.base import Decoder
from constrain.decoders.options import check_options, is_count, is_within
from constrain.decoders.protocol import Decoded, Decoding, Question, Request
from constrain.errors import LimitError, UnsatisfiableError, UnsupportedError
from constrain.models.protocol import Logits, Output
from tokenizer_index.trie import pack, unpack

# So many of a row's most probable tokens become children, so that a later walk seldom needs the row again.
_TOKENS_KEPT = 8


class Explorer:
    """What has been learned about one request."""

    def __init__(self, request: Request, temperature: float, max_nodes: int, *, distinct: bool = False) -> None:
        self.request, self._target, self._max_nodes = request, TargetDistribution(request, temperature), max_nodes
        self.seen: set[bytes] | None = set() if distinct else None
        """The texts that were given. They count as invalid from then on, in whichever tokens."""

        self.root = PrefixNode(self._target.start)
        self._size = 1  # Too high once branches have died, which only brings the next count forward.

    def attempt(self, *, is_exact: bool) -> Decoding[Decoded | None]:
        """Walk to a valid output, or fail. An exact walk also fails where it draws a token that is not allowed."""
        if self.root.log_bound == -math.inf and self.seen:
            problem = f"the model has only {len(self.seen):,} valid outputs within max_tokens"
            raise UnsatisfiableError("distinct", problem, "Ask for fewer. They are in .generations")
        if self.root.log_bound == -math.inf:
            raise UnsatisfiableError(
                "constraint",
                "the model gives no probability to any valid output within max_tokens",
                "Allow more tokens, or loosen the constraint",
            )
        path = [self.root]
        try:
            decoded = yield from self._walk(path, is_exact)
        finally:  # The trie outlives a `LimitError`.
            for node in reversed(path):
                node.update()
        if self._size > self._max_nodes:
            self._size = forget(self.root, self._max_nodes // 2)
        return decoded

    def _walk(self, path: list[PrefixNode], is_exact: bool) -> Decoding[Decoded | None]:
        node, cursor, is_only_way = self.root, self._target.start, True
        tokens: list[int] = []
        while not cursor.is_finished:
            if self._target.overruns(cursor, len(tokens)):
                node.log_rest = -math.inf
                return None
            if (child := node.draw_child(self.request.rng)) is None:
                output: Output = tuple(tokens)
                (logits,) = yield Question([output])
                # Where there has been no choice, the next attempt would come straight back, and go on as this one can.
                may_reject = is_exact and not (is_only_way and not node.children)
                if (child := self._grow(node, len(tokens), logits, may_reject)) is None:
                    return None
            is_only_way = is_only_way and len(node.children) == 1 and node.log_rest == -math.inf
            path.append(node := child)
            tokens.append(child.token)
            child.cursor = child.cursor or cursor.after(child.token)
            assert child.cursor is not None, "a child's token has been taken before"
            cursor = child.cursor
        if self.seen is not None:
            node.log_rest = -math.inf
            if (text := cursor.text(tokens[:-1])) in self.seen:
                return None
            self.seen.add(text)
        return Decoded(token_ids=tokens[:-1], logprob=sum(each.logprob for each in path), finish="complete")

    def _grow(self, node: PrefixNode, length: int, logits: Logits, may_reject: bool) -> PrefixNode | None:
        """Draw a new child from the node's rest, and record what the row shows."""
        assert node.cursor is not None, "a walk has reached it"
        cursor = node.cursor
        own, allowed = self._target.weigh(cursor, length, logits)
        allowed[[*unpack(node.refused).tolist(), *(child.token for child in node.children)]] = -math.inf
        urn, rng = Urn(allowed), self.request.rng
        tried: dict[int, PrefixNode | None] = {}

        def child_for(token: int) -> PrefixNode | None:
            if token not in tried:
                after = cursor.after(token)
                kept = after if cursor.has_checks else None  # A predicate is not asked twice.
                tried[token] = (
                    None if after is None else PrefixNode(kept, token, float(allowed[token]), float(own[token]))
                )
            return tried[token]

        token, failed = urn.first_passing(child_for, rng)
        # This is a draw from the unmasked rest: it has to land inside the mask, and then pass at the first try.
        is_rejected = may_reject and (bool(failed) or -rng.exponential() > urn.log_total - node.log_rest)
        for likely in urn.heaviest(_TOKENS_KEPT):
            child_for(likely)

        children, size_before = [child for child in tried.values() if child is not None], node.size
        node.children += tuple(children)
        node.refused += pack(each for each, child in tried.items() if child is None)
        node.log_rest = urn.without(list(tried)).log_total
        self._size += node.size - size_before + sum(child.size for child in children)
        return None if token is None or is_rejected else tried[token]


@dataclass(frozen=True)
class Adaptive(Decoder):
    """A decoder that learns from each output where the valid ones lie."""

    temperature: float = 1.0
    """Divides the logits before the model is conditioned on a valid output."""

    _: KW_ONLY
    max_attempts: int = 2_000
    """Attempts for one output."""

    max_nodes: int = 100_000
    """Prefixes that are remembered. Past that the least useful half is forgotten."""

    distinct: bool = False
    """Draw without replacement: no text comes twice from one `generate_many`."""

    def __post_init__(self) -> None:
        check_options(
            self,
            temperature=(is_within(self.temperature, 0) and self.temperature > 0, "a finite number above 0"),
            max_attempts=(is_count(self.max_attempts), "1 or more"),
            max_nodes=(is_count(self.max_nodes), "1 or more"),
            distinct=(isinstance(self.distinct, bool), "True or False"),
        )

    @abstractmethod
    def draw(self, explorer: Explorer) -> Decoding[Decoded]:
        """Make attempts until there is an output."""

    def decode(self, request: Request) -> Decoding[Decoded]:
        if self.distinct:
            raise UnsupportedError("distinct", "it holds among the outputs of one prompt", "Call generate_many")
        return next(self.decode_many(request, 1))

    def decode_many(self, request: Request, n: int) -> Iterator[Decoding[Decoded]]:
        explorer = Explorer(request, self.temperature, self.max_nodes, distinct=self.distinct)
        return (self.draw(explorer) for _ in range(n))

    def _out_of_attempts(self, explorer: Explorer, alternative: str) -> LimitError:
        return LimitError(
            f"{type(self).__name__}.max_attempts",
            f"{self.max_attempts:,} attempts gave no {'new' if explorer.seen else 'valid'} output; "
            "the model writes one within max_tokens "
            f"with a probability of at most 10^{min(0, explorer.root.log_bound) / math.log(10):.1f}",
            f"Raise max_attempts or max_tokens, show the format in the prompt, or {alternative}",
        )
