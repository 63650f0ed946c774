"""Satisfy a conjunction of array atoms: lay out a formula for each position, then fill in values."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from itertools import combinations

from constrain.errors import LimitError
from constrain.schema.logic.case import Case, Values, WitnessPart
from constrain.schema.logic.formula import Formula, ItemCount, Items, Repeats, Unique
from constrain.schema.logic.sets import NOTHING_SEEN, OrderedSet, Seen
from constrain.schema.logic.values import Constant, parse_constant

_VALUES_A_STEP = 16  # To find a value that is not taken may look at all that are.

_Counts = tuple[int, ...]
"""For each `ItemCount`, how many items so far count towards it."""


class ArrayCase(Case):
    def __init__(self, solver: Values, atoms: Collection[Formula], seen: Seen[Constant]) -> None:
        super().__init__(solver, atoms)
        self.seen = seen
        self.items = [atom for atom in atoms if type(atom) is Items]
        self.counted = [atom for atom in atoms if type(atom) is ItemCount]
        self.repeats = [atom for atom in atoms if type(atom) is Repeats]
        self.is_unique = any(type(atom) is Unique for atom in atoms)
        self.head = max([0, *(len(atom.prefix) for atom in self.items), *(atom.skip for atom in self.counted)])
        """All positions from here on are alike."""

    def item_at(self, index: int) -> Formula:
        return self.algebra.all_of(atom.at(index) for atom in self.items)

    def solve(self) -> list[WitnessPart] | None:
        if not self.has_room(self.low) or (self.is_unique and self.repeats):
            return None
        if self.low > self.head and (text := self.solver.value(self.item_at(self.head))) is not None:
            longest, each = self.algebra.limits.instance_length, 1 if self.counted or self.is_unique else len(text)
            if (self.low - self.head) * each > longest:
                raise LimitError.exceeded("instance_length", longest, "the shortest valid array")
        for goals in self._layouts():
            parts = (
                self._distinct(goals)
                if self.is_unique
                else self._repeating(goals)
                if self.repeats
                else self._any(goals)
            )
            if parts is not None:
                return parts
        return None

    def _layouts(self) -> Iterator[list[Formula]]:
        """Lists of formulas, short ones first, whose values satisfy every atom but those on equality."""
        twins = max([atom.twin or 0 for atom in self.repeats], default=0)
        longest = max(self.low, self.head + sum(atom.low for atom in self.counted) + 2 * bool(self.repeats), twins + 1)
        longest = longest if self.high is None else min(longest, self.high)
        if not self.counted:
            if self.low > self.head and self.solver.value(self.item_at(self.head)) is None:
                return
            for length in range(self.low, longest + 1) if self.repeats else [self.low]:
                head = min(length, self.head)
                yield [*map(self.item_at, range(head)), *[self.item_at(head)] * (length - head)]
            return
        start, apart = (0,) * len(self.counted), self._apart()
        if self._is_complete(0, start):
            yield []
        goals: list[Formula] = []
        fewest = max(self.low, *(atom.low for atom in self.counted))
        # Each level has its options, its counts, and how many layouts had been found when it began.
        stack, found, hopeless = [(self._options(0, start), start, 0)] if longest else [], 0, set()
        while stack:
            self.solver.spend()
            del goals[len(stack) - 1 :]
            if (option := next(stack[-1][0], None)) is None:
                _, counts, found_before = stack.pop()
                if found == found_before:
                    hopeless.add((len(stack), counts))
                continue
            goal, counts = option
            goals.append(goal)
            self.foresee(len(goals), fewest, steps=fewest * (2 + len(self.counted)))
            if self._is_complete(len(goals), counts):
                found += 1
                yield list(goals)
                if not self.repeats:
                    continue
            lacking = sum(max(0, self.counted[at].low - counts[at]) for at in apart)
            if len(goals) + max(1, lacking) <= longest and (len(goals), counts) not in hopeless:
                stack.append((self._options(len(goals), counts), counts, found))

    def _apart(self) -> list[int]:
        """Some `ItemCount` no two of which one item can count for, so that their needs add up."""
        apart: list[int] = []
        for at, atom in sorted(enumerate(self.counted), key=lambda pair: -pair[1].low):
            shared = (self.algebra.both(atom.item, self.counted[other].item) for other in apart)
            if atom.low and all(self.solver.value(each) is None for each in shared):
                apart.append(at)
        return apart

    def _is_complete(self, length: int, counts: _Counts) -> bool:
        return length >= self.low and all(count >= atom.low for atom, count in zip(self.counted, counts, strict=True))

    def _options(self, index: int, counts: _Counts) -> Iterator[tuple[Formula, _Counts]]:
        """Each satisfiable way for one item to count or not, the most helpful first."""
        pending = [(self.item_at(index), counts, 0)]
        while pending:
            goal, counts, at = pending.pop()
            self.solver.spend()
            if self.solver.value(goal) is None:
                continue
            if at == len(counts):
                yield goal, counts
                continue
            atom, count = self.counted[at], counts[at]
            is_bounded = atom.high is not None and index >= atom.skip
            ways = [(self.algebra.both(goal, self.algebra.opposite(atom.item)) if is_bounded else goal, counts, at + 1)]
            if index >= atom.skip and count < (atom.low if atom.high is None else atom.high):
                counting = self.algebra.both(goal, atom.item), (*counts[:at], count + 1, *counts[at + 1 :]), at + 1
                ways.insert(count < atom.low, counting)
            pending += ways

    def _any(self, goals: list[Formula]) -> list[WitnessPart] | None:
        parts: dict[Formula, WitnessPart] = {}
        for goal in dict.fromkeys(goals):
            if (text := self.solver.value(goal)) is None:
                return None
            parts[goal] = WitnessPart(None, goal, text)
        return [parts[goal] for goal in goals]

    def _repeating(self, goals: list[Formula]) -> list[WitnessPart] | None:
        twin = next((atom.twin for atom in self.repeats if atom.twin), None)
        if twin is not None:
            choices: list[tuple[int, ...]] = [(0, twin)] if twin < len(goals) else []
        else:
            # Past two positions with one formula, more give no new choice.
            places = [index for index, goal in enumerate(goals) if index < 2 or goal is not goals[index - 2]]
            choices = [*combinations(places, 1 if self.seen else len(goals) + 1), *combinations(places, 2)]
        for choice in choices:
            self.solver.spend()
            shared = self.algebra.all_of(goals[index] for index in choice)
            shared = self.algebra.both(shared, self.algebra.among(self.seen)) if len(choice) == 1 else shared
            if parts := self._any([shared if index in choice else goal for index, goal in enumerate(goals)]):
                return parts
        return None

    def _distinct(self, goals: list[Formula]) -> list[WitnessPart] | None:
        """Match positions to different values, moving earlier ones aside where a later one has no other."""
        owners: dict[Constant, tuple[int, str]] = {}
        taken: Seen[Constant] = NOTHING_SEEN
        for index in range(count := len(goals)):
            self.foresee(index, count, steps=count * count // (2 * _VALUES_A_STEP))
            if not self._place(index, goals, owners, taken, set()):
                return None
            taken = self.solver.novelty.plus(taken, next(reversed(owners)))
        return [WitnessPart(None, goals[index], text) for index, text in sorted(owners.values())]

    def _place(
        self,
        index: int,
        goals: list[Formula],
        owners: dict[Constant, tuple[int, str]],
        taken: Seen[Constant],
        tried: set[Constant],
    ) -> bool:
        algebra, solver, goal = self.algebra, self.solver, goals[index]
        solver.spend(1 + len(owners) // _VALUES_A_STEP)
        for unlike in solver.novelty.plainly_new, algebra.none_among:
            if (text := solver.value(algebra.all_of([goal, unlike(self.seen), unlike(taken)]))) is not None:
                owners[parse_constant(text)] = index, text
                return True
        for value, (owner, _) in list(owners.items()):
            if value in tried or goals[owner] is goal:
                continue
            if (text := solver.value(algebra.both(goal, algebra.among(OrderedSet.of([value]))))) is not None:
                tried.add(value)
                if self._place(owner, goals, owners, taken, tried):
                    owners[value] = index, text
                    return True
        return False
