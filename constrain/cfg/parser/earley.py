"""An Earley recogniser whose sets are immutable, point at the sets where their items began, and are shared.

A set keeps its items as the bits of one integer for each origin, and drops finished ones. What a symbol makes of a set
is remembered, so a chain of right recursion is walked once: that is Leo's optimisation.

Invariant: every Earley set can be finished, and nothing here recurses.
"""

from __future__ import annotations

from collections.abc import Iterable
from itertools import count
from typing import NamedTuple

from constrain.cfg.productions import DONE, Productions, bits
from constrain.engine.workspace import Workspace
from constrain.guard import tick

_serials = count()


class EarleySet(dict["EarleySet | None", int]):
    """The parser's state between two terminals: the items that began at each origin.

    Equal ones are one object, until the workspace forgets them.
    """

    __slots__ = ("number", "prediction")
    __hash__, __eq__, __ne__ = object.__hash__, object.__eq__, object.__ne__  # type: ignore[assignment]

    def __init__(self, items: dict[EarleySet | None, int], prediction: Prediction) -> None:
        self.update(items)
        self.number, self.prediction = next(_serials), prediction

    def __repr__(self) -> str:
        return f"<EarleySet {self.number}>"


class Prediction(NamedTuple):
    """What follows from an Earley set's items, whatever their origins."""

    items: int
    predicted: int
    """The items that begin here."""
    expected: int
    """A bit for each terminal that can come next."""


UNKNOWN_ORIGIN = EarleySet({}, Prediction(0, 0, 0))
"""That of a stub's items."""
LOST = EarleySet({}, Prediction(0, 0, 0))
"""Stands for any Earley set that would need an unknown origin, since one of a stub's items has finished."""


class Recogniser:
    def __init__(self, productions: Productions, workspace: Workspace) -> None:
        self._productions = productions
        self._waiting: dict[int, int] = {}
        for item, symbol in enumerate(productions.symbol_at):
            self._waiting[symbol] = self._waiting.get(symbol, 0) | 1 << item
        self._openings: dict[int, tuple[int, set[int]]] = {}
        self._earley_sets: dict[tuple[int, ...], EarleySet] = workspace.untracked_table()
        # Odd, so that keys differ in their low bits.
        self._symbols = max([productions.end, *productions.bodies]) + 1 | 1
        self._after: dict[int, EarleySet] = workspace.untracked_table()
        self._predictions: dict[int, Prediction] = workspace.lasting_table()
        self._advanced: dict[int, tuple[int, tuple[int, ...]]] = workspace.lasting_table()
        self._local: dict[tuple[int, int], tuple[int, int]] = workspace.lasting_table()
        self.start = self._earley_set({None: self._settle(productions.first_items[productions.goal])[0]})

    def after(self, earley_set: EarleySet, symbol: int) -> EarleySet:
        """The Earley set after a terminal that it expects, or a rule that began in it."""
        known, symbols = self._after, self._symbols
        if (found := known.get(wanted := earley_set.number * symbols + symbol)) is not None:
            return found
        pending = [(earley_set, symbol)]
        while pending:
            current, read = pending.pop()
            if (key := current.number * symbols + read) in known:
                continue
            tick()
            predicted = current.prediction.predicted
            begun, moving = self._local.get((predicted, read)) or self._read_locally(predicted, read)
            items: dict[EarleySet | None, int] = {current: begun} if begun else {}
            missing, is_lost = [], False
            for origin, own in current.items():
                if not (hit := own & moving):
                    continue
                moved, finished = self._advanced.get(hit) or self._advance(hit)
                if moved:
                    items[origin] = items.get(origin, 0) | moved
                if finished and origin is UNKNOWN_ORIGIN:
                    is_lost = True
                    break
                for rule in finished:
                    assert origin is not None, "the end of the text is never read"
                    if (outer := known.get(origin.number * symbols + rule)) is None:
                        missing.append((origin, rule))
                        continue
                    is_lost |= outer is LOST
                    for older, more in outer.items():
                        items[older] = items.get(older, 0) | more
            if is_lost:
                known[key] = LOST
            elif missing:
                pending += [(current, read), *missing]
            else:
                known[key] = self._earley_set(items)
        return known[wanted]

    def stub(self, earley_set: EarleySet) -> EarleySet:
        """The same items, without their origins."""
        return self._earley_set({UNKNOWN_ORIGIN: earley_set.prediction.items})

    def union(self, earley_sets: Iterable[EarleySet]) -> EarleySet:
        items: dict[EarleySet | None, int] = {}
        for earley_set in earley_sets:
            for origin, own in earley_set.items():
                items[origin] = items.get(origin, 0) | own
        return self._earley_set(items)

    def _earley_set(self, items: dict[EarleySet | None, int]) -> EarleySet:
        if len(items) == 1:
            key = (*map(id, items), *items.values())  # The set holds its origins, so they keep their ids.
        else:
            origins = sorted(items, key=id)
            key = (*map(id, origins), *map(items.__getitem__, origins))
        if (earley_set := self._earley_sets.get(key)) is None:
            every = 0
            for own in items.values():
                every |= own
            earley_set = self._earley_sets[key] = EarleySet(items, self._predictions.get(every) or self._predict(every))
        return earley_set

    def _settle(self, items: Iterable[int]) -> tuple[int, tuple[int, ...]]:
        """These items and those past rules that can be empty; and apart from them, the rules that they finish."""
        productions, settled, finished = self._productions, 0, set()
        for item in items:
            while (symbol := productions.symbol_at[item]) != DONE:
                settled |= 1 << item
                if symbol not in productions.nullable:
                    break
                item += 1
            else:
                finished.add(productions.rule_at[item])
        return settled, tuple(finished)

    def _advance(self, items: int) -> tuple[int, tuple[int, ...]]:
        result = self._advanced[items] = self._settle(bits(items << 1))
        return result

    def _predict(self, items: int) -> Prediction:
        productions, predicted, expected = self._productions, 0, 0
        symbols = list({productions.symbol_at[item] for item in bits(items)})
        seen = set(symbols)
        for symbol in symbols:
            if symbol <= productions.end:
                expected |= 1 << symbol
                continue
            if (opening := self._openings.get(symbol)) is None:
                begun = self._settle(productions.first_items[symbol])[0]
                opening = self._openings[symbol] = begun, {productions.symbol_at[item] for item in bits(begun)}
            predicted |= opening[0]
            symbols += opening[1] - seen
            seen |= opening[1]
        prediction = self._predictions[items] = Prediction(items, predicted, expected)
        return prediction

    def _read_locally(self, predicted: int, symbol: int) -> tuple[int, int]:
        """What a symbol makes of predicted items, and all items that wait for it or for a rule that it finishes."""
        begun, moving, symbols = 0, 0, [symbol]
        for each in symbols:
            waiting = self._waiting.get(each, 0)
            if waiting & ~moving:
                moving |= waiting
                if hit := predicted & waiting:
                    moved, finished = self._advanced.get(hit) or self._advance(hit)
                    begun |= moved
                    symbols += finished
        result = self._local[predicted, symbol] = begun, moving
        return result
