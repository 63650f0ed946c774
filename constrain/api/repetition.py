"""Find the string, array or object in which a model was going round in circles at some point of its output.

A value is read as units: a string's characters, or a container's members, so that keys and commas, which have to
repeat, count for nothing. A *round* is a stretch of units that comes again and again up to that point. It may count,
by a fixed step: `"v1", "v2", "v3"`. As keys must differ, they may grow instead: `"a_b": 0, "a_b_b": 0, "a_b_b_b": 0`.
Where values nest without end, a unit is the text from one opening to the next.

Invariant: a repetition that has stopped before that point is not found, however long it was.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise, takewhile
from operator import sub
from typing import NamedTuple

from constrain.api.outline import Outline, ValueSpan

_FEWEST_ROUNDS = 3
_FEWEST_CHARACTERS = 48
_LEAST_SHARE = 0.2  # Of the output so far. A repeat that takes less is not what used the budget up.
_EXITS_IN_FULL = 256

_NUMBER = r"(?<![0-9])[0-9]{1,18}(?![0-9])"  # A longer run of digits is text.
_NUMBERS = re.compile(_NUMBER)
_CHARACTERS = re.compile(rf"\\u[dD][89abAB]..\\u....|\\u....|\\.|{_NUMBER}|.", re.DOTALL)
_CLOSERS = {'"': '"', "[": "]", "{": "}"}


class WayOut(NamedTuple):
    """A way out of a loop: keep the text up to `offset`, and end the value at `path` with `closer`."""

    offset: int
    closer: str
    path: str


class Loop(NamedTuple):
    characters: int
    exits: list[WayOut]
    """The best first. The constraint may refuse any of them, as `minItems` does the early ones."""

    repeated: str
    """The second round."""


class _Unit(NamedTuple):
    start: int
    end: int
    shape: str
    """Its text, with every number made 0."""

    numbers: tuple[int, ...]
    key_length: int = 0
    """How much of `shape` is a key, up to the closing quote."""


def find_loop(outline: Outline, offset: int) -> Loop | None:
    """The longest repetition that is still going on after `offset` characters."""
    text, least = outline.text, max(_FEWEST_CHARACTERS, _LEAST_SHARE * offset)
    around = [value for value in outline.values_at(offset) if value.start < offset and text[value.start] in _CLOSERS]
    loops = [_in_nesting(text, around, least)]
    for value in around:
        if text[value.start] == '"':
            loops.append(_in_string(text, value.start, offset, value.path, least))
            continue
        loops.append(_in_members(text, value, offset, least))
        keys = [member.key_span for member in value.members if member.key_span]
        loops += [_in_string(text, start, offset, value.path, least) for start, end in keys if start < offset < end]
    return max(filter(None, loops), key=lambda loop: loop.characters, default=None)


def ends_in_repetition(text: str) -> bool:
    """For text whose structure is not known yet."""
    return _rounds(_characters(text, 0, len(text)), _FEWEST_CHARACTERS) is not None


def _in_string(text: str, quote: int, offset: int, path: str, least: float) -> Loop | None:
    units = _characters(text, quote + 1, offset)
    if (rounds := _rounds(units, least)) is None:
        return None
    first, period = rounds
    ends = [unit.end for unit in units[first + period - 1 : -period]]
    # In "cats bats bats" the first round is "ats b".
    seams = pairwise(units[first + period - 1 : first + 2 * period])
    phase = next((at for at, (last, following) in enumerate(seams) if not (last.shape + following.shape).isalnum()), 0)
    exits = [WayOut(end, '"', path) for end in dict.fromkeys([*_thinned(ends[phase::period]), *_thinned(ends)])]
    return _loop(text, units, rounds, exits)


def _in_members(text: str, value: ValueSpan, offset: int, least: float) -> Loop | None:
    spans = [(member.key_span or (member.start, member.start + 1), member.end) for member in value.members]
    units = [_unit(text, start, end, key_end - 1) for (start, key_end), end in spans if end <= offset]
    if (rounds := _rounds(units, least)) is None:
        return None
    first, period = rounds
    if unfinished := text[units[-1].end : offset].lstrip(", \t\r\n"):
        shape, due = _NUMBERS.sub("0", unfinished), units[-period]
        if not due.shape.startswith(shape) and not (due.key_length and shape.startswith(due.shape[: due.key_length])):
            return None
    closer = _CLOSERS[text[value.start]]
    exits = [
        WayOut(end, closer, value.path) for end in _thinned([unit.end for unit in units[first + period - 1 : -period]])
    ]
    return _loop(text, units, rounds, exits)


def _in_nesting(text: str, around: list[ValueSpan], least: float) -> Loop | None:
    pairs = list(pairwise(around))
    units = [_unit(text, outer.start, inner.start) for outer, inner in pairs]
    if (rounds := _rounds(units, least)) is None:
        return None
    first, period = rounds
    exits = []
    for outer, inner in pairs[first + period - 1 : -period]:
        before = outer.members[: outer.members.index(inner)]
        exits.append(WayOut(before[-1].end if before else outer.start + 1, _CLOSERS[text[outer.start]], outer.path))
    return _loop(text, units, rounds, exits)


def _thinned(ends: list[int]) -> Iterator[int]:
    """All of the first, and then ever fewer, so that trying them does not grow with the square of a loop."""
    at = 0
    while at < len(ends):
        yield ends[at]
        at += 1 + at // _EXITS_IN_FULL


def _loop(text: str, units: list[_Unit], rounds: tuple[int, int], exits: list[WayOut]) -> Loop:
    first, period = rounds
    second = text[units[first + period].start : units[first + 2 * period - 1].end]
    return Loop(units[-1].end - units[first].start, exits, second)


def _characters(text: str, start: int, end: int) -> list[_Unit]:
    """Without the last, which may have been cut short, as a number can be."""
    spans = takewhile(lambda span: span[1] < end, (found.span() for found in _CHARACTERS.finditer(text, start)))
    return [_unit(text, *span) for span in spans]


def _unit(text: str, start: int, end: int, key_end: int = 0) -> _Unit:
    piece = text[start:end]
    if len(piece) == 1 and not piece.isdigit():
        return _Unit(start, end, piece, ())
    key = _NUMBERS.sub("0", text[start:key_end])
    return _Unit(start, end, _NUMBERS.sub("0", piece), tuple(map(int, _NUMBERS.findall(piece))), len(key))


def _rounds(units: Sequence[_Unit], least: float) -> tuple[int, int] | None:
    """Where the rounds that the units end with begin, and the fewest units that one can have."""
    period = 1
    while _FEWEST_ROUNDS * period <= len(units):
        count = sum(1 for _ in _repeats(units, period)) + period
        if count >= _FEWEST_ROUNDS * period and units[-1].end - units[-count].start >= least:
            return len(units) - count, period
        # A longer round that fits into this stretch would break where this one does (Fine and Wilf's theorem).
        period = max(period, count - period) + 1
    return None


def _repeats(units: Sequence[_Unit], period: int) -> Iterator[int]:
    """From the last unit back, while each is to the one a round earlier as the one a round later is to it."""
    steps: dict[int, tuple[int, ...]] = {}
    for at in range(len(units) - 1, period - 1, -1):
        step = _step(units[at - period], units[at])
        if step is None or steps.setdefault(at % period, step) != step:
            return
        yield at


def _step(earlier: _Unit, later: _Unit) -> tuple[int, ...] | None:
    """What was added to each number. None if the units differ in more than that and the end of a key."""
    key, rest = earlier.shape[: earlier.key_length], earlier.shape[earlier.key_length :]
    if later.shape[later.key_length :] != rest or not later.shape.startswith(key):
        return None
    return tuple(map(sub, later.numbers, earlier.numbers)) if len(later.numbers) == len(earlier.numbers) else None
