"""Reading a JSON number.

Numerals with the same future share a node: all that matters of their digits is how they compare with the
bounds, and their remainder by the steps. So a set has few nodes, and their scans are shared by all schemas.

A set with holes, as each item of a unique array has, borrows the nodes of the set without them. After `[7, 12, `,
every integer token is allowed as it would be for a first item, since `7` can still become `70`.
"""

from __future__ import annotations

import string
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import lru_cache, reduce
from itertools import chain, count, product
from math import lcm
from typing import NamedTuple

from constrain.engine.protocol import Pricer, State, passing
from constrain.engine.scan.language import Verdicts
from constrain.engine.scan.masks import Scan
from constrain.engine.states.either import either
from constrain.engine.states.lexeme import Lexeme
from constrain.guard import tick
from constrain.locks import cached_property
from constrain.schema.logic.float_numerals import (
    FLOAT_DIGITS,
    RANGE_DIGITS,
    DigitLimits,
    FloatSafeSet,
    is_scientific,
    number_set,
)
from constrain.schema.logic.numerals import MARK, SIGN, WHOLE, NumberSet, Numeral, significand, whole_number
from constrain.schema.logic.pieces import BARE, Piece
from constrain.schema.logic.values import Rational
from tokenizer_index.caching import ViewTable, per_view
from tokenizer_index.trie import Packed, View, pack

NUMBER_BYTES = b"0123456789+-.eE"
_DIGITS = NUMBER_BYTES[:10]
_SERIALS = count()
_KEPT_NODES = 5_000
_LONGEST_RUN, _SMALL_MODULUS = 3, 10  # Past these, to look at all runs of digits may take too many nodes.

_SCANS: ViewTable[int, Scan] = ViewTable()
_OPEN_SCANS: ViewTable[int, Scan] = ViewTable()


class NumberNode:
    __slots__ = ("_links", "_numeral", "_serial", "_takes_digits", "completion", "numbers", "verdicts")

    def __init__(self, numbers: _Numbers, numeral: Numeral, completion: str) -> None:
        self.numbers, self._numeral, self.completion = numbers, numeral, completion
        self.verdicts: Verdicts | None = None if completion else numbers.verdicts(numeral)
        self._serial = next(_SERIALS)
        self._links: dict[int, NumberNode | None] = {}
        self._takes_digits: dict[int, bool] = {0: True}

    def step(self, byte: int) -> NumberNode | None:
        if byte not in (links := self._links):
            numeral = self._numeral.plus(chr(byte))
            links[byte] = None if numeral is None else self._next(byte, numeral)
        return links[byte]

    def _next(self, byte: int, numeral: Numeral) -> NumberNode | None:
        return self.numbers.node(numeral)

    def outcomes(self) -> Iterable[tuple[Verdicts, int]]:
        """For each node that a scan has met: the verdicts after its completion, and at least that one's length."""
        return list(self.numbers.outcomes)

    def takes_digits(self, count: int) -> bool:
        """Whether any so many digits can follow."""
        if (answer := self._takes_digits.get(count)) is None:
            following = map(self.step, _DIGITS)
            answer = self._takes_digits[count] = all(node and node.takes_digits(count - 1) for node in following)
        return answer

    def scan(self, view: View, is_open: bool) -> Scan:
        """Unless `is_open`, whatever follows the number is known to start with a byte that no number has."""
        scans = _OPEN_SCANS if is_open else _SCANS
        return scans.get(view, self._serial) or scans.put(view, self._serial, self._scan_anew(view, is_open))

    def _scan_anew(self, view: View, is_open: bool) -> Scan:
        exits: list[tuple[Hashable, View]] = []
        return Scan(self._walk(view, exits, is_open), tuple(exits))

    def _walk(self, view: View, exits: list[tuple[Hashable, View]], is_open: bool) -> Packed:
        tokens: list[Packed] = []
        others_follow, children = _number_children(view)
        if self.verdicts is not None and (is_open or others_follow):
            exits.append((self.verdicts, view))
        for byte, ending, child, digits in children:
            if digits is not None and not (is_open and digits) and self._takes_run(byte, digits):
                tokens += ending, child.tokens_below() if child else b""
            elif node := self._walker(byte):
                tokens += ending, node._walk(child, exits, is_open) if child else b""
        return b"".join(tokens)

    def _takes_run(self, byte: int, digits: int) -> bool:
        return (node := self.step(byte)) is not None and node.takes_digits(digits)

    def _walker(self, byte: int) -> NumberNode | None:
        return self.step(byte)


class _Child(NamedTuple):
    byte: int
    ending: Packed
    """The tokens that end with the byte."""
    view: View | None
    """None if no token goes on."""
    digits: int | None
    """From `_run_of_digits`."""


@per_view
def _number_children(view: View) -> tuple[bool, list[_Child]]:
    """Whether a byte that no number has can follow, and what lies below each of the others."""
    if _run_of_digits(view) == 1:  # The last digits of a thousand tokens need no views.
        last: dict[int, list[int]] = {}
        for token, remainder in view.remainders():
            last.setdefault(remainder[0], []).append(token)
        return False, [_Child(byte, pack(tokens), None, 0) for byte, tokens in last.items()]
    views = [(byte, child) for byte in NUMBER_BYTES if (child := view.child(byte))]
    children = [_Child(byte, each.tokens, None if each.is_leaf else each, _run_of_digits(each)) for byte, each in views]
    return len(children) < len(view.branches()), children


def _run_of_digits(view: View) -> int | None:
    """If all tokens go on with nothing but a few digits: the most that one does."""
    longest = 0
    for _, remainder in view.remainders():
        if not remainder.isdigit() or len(remainder) > _LONGEST_RUN:
            return None
        longest = max(longest, len(remainder))
    return longest


class _HoledNode(NumberNode):
    """A numeral that may lead into a hole. `plain` is its node in the set without holes."""

    __slots__ = ("_holes", "_plain")

    def __init__(self, holes: _Holes, plain: NumberNode, numeral: Numeral, completion: str) -> None:
        super().__init__(plain.numbers, numeral, completion)
        self._holes, self._plain = holes, plain

    def _next(self, byte: int, numeral: Numeral) -> NumberNode | None:
        if (plain := self._plain.step(byte)) is None or (self._holes.are_few and not self._holes.count_near(numeral)):
            return plain
        return self._holes.node(plain, numeral)

    def outcomes(self) -> Iterable[tuple[Verdicts, int]]:
        spare = self._holes.spare_digits
        return [*self._holes.outcomes, *((verdicts, length + spare) for verdicts, length in self._plain.outcomes())]

    def scan(self, view: View, is_open: bool) -> Scan:
        return self._scan_anew(view, is_open)  # It serves one item, and would only crowd out the shared scans.

    def _takes_run(self, byte: int, digits: int) -> bool:
        if (plain := self._plain.step(byte)) is None or not plain.takes_digits(digits):
            return False
        holes = self._holes
        if _has_room(plain, digits + holes.spare_digits):
            return True
        near = holes.count_near(_plus(self._numeral, chr(byte)))
        return not near or _has_room(plain, digits + _spare_digits(near))

    def _walker(self, byte: int) -> NumberNode | None:
        if byte in _DIGITS and self._plain.step(byte) and not self._holes.count_near(_plus(self._numeral, chr(byte))):
            return self._plain.step(byte)
        return self.step(byte)


def _spare_digits(holes: int) -> int:
    """Of the numbers that have so many digits, some are bound to be no holes."""
    return len(str(holes * 10 // 9))


def _has_room(node: NumberNode, digits: int) -> bool:
    """`takes_digits`, where that is quick to tell."""
    return node.numbers.modulus <= _SMALL_MODULUS and node._numeral.stage < MARK and node.takes_digits(digits)


class _Holes:
    """What the `_HoledNode`s of one set share."""

    def __init__(self, goal: NumberSet) -> None:
        self._goal = goal
        self.are_few = isinstance(goal.holes, frozenset)
        self.spare_digits = _spare_digits(len(goal.holes))
        self.outcomes: set[tuple[Verdicts, int]] = set()

    @cached_property
    def _digits(self) -> list[str]:
        return sorted([significand(abs(number))[0] for number in self._goal.holes if number])

    def count_near(self, numeral: Numeral) -> int:
        """No fewer than the holes that the numeral can become: `120` can become 12, 1200 and 12.07."""
        if not (digits := numeral.digits):
            return len(self._goal.holes)
        known, bare = self._digits, digits.rstrip("0")
        longer = bisect_left(known, digits + ":") - bisect_left(known, digits)  # ":" sorts after "9".
        return longer + (bisect_right(known, bare) - bisect_left(known, bare) if bare != digits else 0)

    def node(self, plain: NumberNode, numeral: Numeral) -> NumberNode | None:
        tick()
        # Whether `-0` is reason enough for a sign is for the set to say.
        tries = (each for each in self._completions(plain) if numeral.stage != SIGN or each.strip("0."))
        completions = (each for each in tries if self._goal.holds(reduce(_plus, each, numeral)))
        if (completion := next(completions, None)) is None and (completion := self._goal.ending(numeral)) is None:
            return None
        self.outcomes.add((plain.numbers.verdicts(reduce(_plus, completion, numeral)), len(completion)))
        return _HoledNode(self, plain, numeral, completion)

    def _completions(self, plain: NumberNode) -> Iterator[str]:
        """Those of the plain set: its own, then after one digit, then after enough to pass the holes."""
        yield plain.completion
        most = next((digits for digits in range(self.spare_digits, 1, -1) if _has_room(plain, digits)), 0)
        for text in chain(string.digits, map("".join, product(reversed(string.digits), repeat=most))):
            node: NumberNode | None = plain
            for byte in text.encode():
                node = node and node.step(byte)
            if node is not None:
                yield text + node.completion


class _Numbers:
    def __init__(self, goal: tuple[Piece, ...], observed: tuple[Piece, ...], limits: DigitLimits | None) -> None:
        self._goal = number_set(goal, limits)
        # A single number is known by its digits, which are quicker to compare than values.
        self._observers = [
            (significand(abs(piece.low))[0] if piece.low and piece.is_point else None, number_set((piece,), None))
            for piece in observed
        ]
        written = goal if limits is None else self._goal.pieces
        self._is_bare = limits is not None and all(piece.spellings == BARE for piece in written)
        pieces = (*written, *observed)
        # What is bare is whole in any case.
        stepped = [piece for piece in pieces if limits is None or piece.spellings != BARE or piece.step != 1]
        steps = {piece.step for piece in stepped if piece.step} | {step for piece in pieces for step in piece.non_steps}
        self._bounds = _sorted_digits(number for piece in pieces for number in (piece.low, piece.high))
        self._holes = _sorted_digits(number for piece in pieces for number in piece.excluded)
        self.modulus = lcm(*[whole_number(significand(step)[0]) for step in steps])
        self._counts_digits = bool(self._bounds or self._holes or (limits and steps))
        self._counts_zeros = bool(steps) and not (self._is_bare and steps == {1})
        self._has_only_bounds = bool(self._bounds) and not (steps or self._holes or observed)
        self._whole_modulus = lcm(*[step.numerator for step in steps])
        self._nodes: dict[Hashable, NumberNode | None] = {}
        self.outcomes: set[tuple[Verdicts, int]] = set()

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
        """Equal for numerals that can go on alike. Under `maximum: 500`, `12` and `37` can; `50` and `51` cannot."""
        digits = numeral.digits
        future: tuple[Hashable, ...] = numeral.stage, numeral.is_negative, not digits
        if type(goal := self._goal) is FloatSafeSet:
            if numeral.stage >= MARK and not self._observers:
                return numeral.stage, goal.future_of_exponent(numeral)
            future += goal.future_of_mantissa(numeral), numeral[3:]
            if self._has_only_bounds and (side := goal.side_of_bounds(numeral)):
                return *future, side
            if not self._is_bare and is_scientific(numeral):
                future += (_among(RANGE_DIGITS, digits),)
        if self._counts_digits or self._counts_zeros:
            future += numeral.decimals, numeral.exponent_sign, numeral.exponent
        if self._counts_zeros and type(goal) is FloatSafeSet and numeral.stage == WHOLE and len(digits) > FLOAT_DIGITS:
            future += (whole_number(digits) % self._whole_modulus,)  # It can only be a multiple if it stays whole.
        elif self._counts_zeros:
            stripped = digits.rstrip("0")
            future += len(digits) - len(stripped), whole_number(stripped) % self.modulus
        if self._counts_digits:
            # It matters on which side of a bound the digits are, but of a hole only whether they can fall into it.
            is_near_hole = self._holes and _among(self._holes, digits) == digits
            future += len(digits), digits if is_near_hole else _among(self._bounds, digits)
        return future


def _plus(numeral: Numeral, character: str) -> Numeral:
    longer = numeral.plus(character)
    assert longer is not None
    return longer


def _sorted_digits(numbers: Iterable[Rational | None]) -> list[str]:
    return sorted({significand(max(number, -number))[0] for number in numbers if number})


def _among(landmarks: list[str], digits: str) -> str | int:
    """The digits themselves while they follow those of a landmark, and after that only how many landmarks are lower."""
    rank = bisect_left(landmarks, digits.rstrip("0"))
    return digits if rank < len(landmarks) and landmarks[rank].ljust(len(digits), "0").startswith(digits) else rank


def first_node(goal: tuple[Piece, ...], observed: tuple[Piece, ...], limits: DigitLimits | None) -> NumberNode:
    """For a goal that has a member. A finished number's verdicts say which of the observed pieces it is in."""
    if observed or not any(piece.excluded for piece in goal):  # The verdicts on a hole may lead nowhere.
        return _first_plain_node(goal, observed, limits)
    plain = _first_plain_node(tuple([piece._replace(excluded=frozenset()) for piece in goal]), observed, limits)
    node = _Holes(number_set(goal, limits)).node(plain, Numeral())
    assert node is not None
    return node


@lru_cache(maxsize=1024)
def _first_plain_node(goal: tuple[Piece, ...], observed: tuple[Piece, ...], limits: DigitLimits | None) -> NumberNode:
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
        outcomes = self.node.outcomes()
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
