"""Reading a JSON number.

Numerals with the same future share a node: all that matters of their digits is how they compare with the
bounds, and their remainder by the steps. So a set has few nodes, and their scans are shared by all schemas.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterable
from functools import lru_cache, reduce
from itertools import count
from math import lcm

from constrain.engine.protocol import Pricer, State, passing
from constrain.engine.scan.language import Verdicts
from constrain.engine.scan.masks import Scan
from constrain.engine.states.either import either
from constrain.engine.states.lexeme import Lexeme
from constrain.guard import tick
from constrain.schema.logic.numerals import DigitLimits, Numeral, number_set, significand, whole_number
from constrain.schema.logic.pieces import Piece
from constrain.schema.logic.values import Rational
from tokenizer_index.caching import ViewTable
from tokenizer_index.trie import Packed, View

NUMBER_BYTES = b"0123456789+-.eE"
_NUMBER_BYTE_SET = frozenset(NUMBER_BYTES)
_SERIALS = count()
_KEPT_NODES = 5_000

_SCANS: ViewTable[int, Scan] = ViewTable()
_OPEN_SCANS: ViewTable[int, Scan] = ViewTable()
_RUNS: ViewTable[int, Packed] = ViewTable()


class NumberNode:
    __slots__ = ("_links", "_numeral", "_serial", "completion", "numbers", "verdicts")

    def __init__(self, numbers: _Numbers, numeral: Numeral, completion: str) -> None:
        self.numbers, self._numeral, self.completion = numbers, numeral, completion
        self.verdicts: Verdicts | None = None if completion else numbers.verdicts(numeral)
        self._serial = next(_SERIALS)
        self._links: dict[int, NumberNode | None] = {}

    def step(self, byte: int) -> NumberNode | None:
        if byte not in (links := self._links):
            numeral = self._numeral.plus(chr(byte))
            links[byte] = None if numeral is None else self.numbers.node(numeral)
        return links[byte]

    def scan(self, view: View, is_open: bool) -> Scan:
        """Unless `is_open`, whatever follows the number is known to start with a byte that no number has."""
        scans = _OPEN_SCANS if is_open else _SCANS
        if (scan := scans.get(view, self._serial)) is None:
            exits: list[tuple[Hashable, View]] = []
            scan = scans.put(view, self._serial, Scan(self._walk(view, exits, is_open), tuple(exits)))
        return scan

    def _walk(self, view: View, exits: list[tuple[Hashable, View]], is_open: bool) -> Packed:
        tokens, branches = [], view.branches()
        if self.verdicts is not None and (is_open or not _NUMBER_BYTE_SET.issuperset(branches)):
            exits.append((self.verdicts, view))
        for byte in _NUMBER_BYTE_SET.intersection(branches):
            if (node := self.step(byte)) and (child := view.child(byte)):
                tokens.append(child.tokens)
                if child.is_leaf:
                    continue
                # Most runs of digits have no exit. As plain bytes, they cost the cycle collector nothing.
                if is_open or (below := _RUNS.get(child, node._serial)) is None:
                    before = len(exits)
                    below = node._walk(child, exits, is_open)
                    if len(exits) == before:
                        _RUNS.put(child, node._serial, below)
                tokens.append(below)
        return b"".join(tokens)


class _Numbers:
    def __init__(self, goal: tuple[Piece, ...], observed: tuple[Piece, ...], limits: DigitLimits | None) -> None:
        self._goal = number_set(goal, limits)
        # A single number is known by its digits, which are quicker to compare than values.
        self._observers = [
            (significand(abs(piece.low))[0] if piece.low and piece.is_point else None, number_set((piece,), None))
            for piece in observed
        ]
        pieces = (*goal, *observed)
        steps = {step for piece in pieces for step in (piece.step, *piece.non_steps) if step}
        self._bounds = _sorted_digits(number for piece in pieces for number in (piece.low, piece.high))
        self._holes = _sorted_digits(number for piece in pieces for number in piece.excluded)
        self._modulus = lcm(*[whole_number(significand(step)[0]) for step in steps])
        self._counts_digits = bool(self._bounds or self._holes or limits)
        self._counts_zeros = bool(steps)
        self._nodes: dict[Hashable, NumberNode | None] = {}
        self.outcomes: set[tuple[Verdicts, int]] = set()
        """The verdicts after each node's completion, and its length. It covers all the nodes that a scan has met."""

    def verdicts(self, numeral: Numeral) -> Verdicts:
        if not self._observers:
            return ()
        digits = None, numeral.digits.rstrip("0")
        return tuple([own in digits and numbers.holds(numeral) for own, numbers in self._observers])

    def node(self, numeral: Numeral) -> NumberNode | None:
        future, nodes = self._future(numeral), self._nodes
        if future not in nodes:
            tick()
            if len(nodes) > _KEPT_NODES:
                forgotten, nodes = list(nodes.values()), {}
                self._nodes = nodes
                for node in filter(None, forgotten):
                    node._links = {}
            completion = self._goal.ending(numeral)
            if completion is not None:
                whole = reduce(_plus, completion, numeral) if self._observers else numeral
                self.outcomes.add((self.verdicts(whole), len(completion)))
            nodes.setdefault(future, None if completion is None else NumberNode(self, numeral, completion))
        return nodes[future]

    def _future(self, numeral: Numeral) -> Hashable:
        digits = numeral.digits
        stripped = digits.rstrip("0")
        future: tuple[Hashable, ...] = numeral.stage, numeral.is_negative, not digits
        if self._counts_digits or self._counts_zeros:
            future += numeral.decimals, numeral.exponent_sign, numeral.exponent
        if self._counts_zeros:
            future += len(digits) - len(stripped), whole_number(stripped) % self._modulus
        if self._counts_digits:
            # It matters on which side of a bound the digits are, but of a hole only whether they can fall into it.
            rank = bisect_left(self._bounds, stripped)
            is_level = _goes_on(self._bounds, rank, digits) or (
                self._holes and _goes_on(self._holes, bisect_left(self._holes, stripped), digits)
            )
            future += len(digits), digits if is_level else rank
        return future


def _plus(numeral: Numeral, character: str) -> Numeral:
    longer = numeral.plus(character)
    assert longer is not None
    return longer


def _sorted_digits(numbers: Iterable[Rational | None]) -> list[str]:
    return sorted({significand(max(number, -number))[0] for number in numbers if number})


def _goes_on(landmarks: list[str], rank: int, digits: str) -> bool:
    return rank < len(landmarks) and landmarks[rank].ljust(len(digits), "0").startswith(digits)


@lru_cache(maxsize=1024)
def first_node(goal: tuple[Piece, ...], observed: tuple[Piece, ...], limits: DigitLimits | None) -> NumberNode:
    """For a goal that has a member. A finished number's verdicts say which of the observed pieces it is in."""
    node = _Numbers(goal, observed, limits).node(Numeral())
    assert node is not None
    return node


class NumberState(Lexeme):
    """A number has no closing mark: it ends at the first byte that cannot be part of one."""

    __slots__ = ("after", "node")

    def __init__(self, node: NumberNode, after: Callable[[Verdicts], State]) -> None:
        self.node, self.after = node, after

    @property
    def accepting(self) -> bool:
        return self.node.verdicts is not None and self.after(self.node.verdicts).accepting

    @property
    def key(self) -> Hashable:
        return self.node, self.after

    @property
    def site(self) -> Hashable:
        return self.after

    def step(self, byte: int) -> State | None:
        if byte in NUMBER_BYTES:
            node = self.node.step(byte)
            return self if node is self.node else None if node is None else type(self)(node, self.after)
        return None if self.node.verdicts is None else self.after(self.node.verdicts).step(byte)

    def scan(self, view: View) -> Scan:
        return self.node.scan(view, False)

    def shift(self, label: Verdicts) -> State:
        return self.after(label)

    def bound_inside(self, pricer: Pricer) -> int:
        outcomes = list(self.node.numbers.outcomes)
        return max([length + pricer.completion(self.after(verdicts)) for verdicts, length in outcomes])

    def completion_step(self) -> tuple[bytes, State]:
        if self.node.verdicts is None:
            return passing(self, self.node.completion.encode())
        return b"", self.after(self.node.verdicts)


class OpenNumberState(NumberState):
    """A whole document that is a number, and is followed by text that may look like more of it."""

    __slots__ = ()

    def step(self, byte: int) -> State | None:
        verdicts = self.node.verdicts
        return either([super().step(byte), None if verdicts is None else self.after(verdicts).step(byte)])

    def scan(self, view: View) -> Scan:
        return self.node.scan(view, True)
