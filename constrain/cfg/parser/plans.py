"""The shortest way to finish each production, as terminals with the seams between them.

A seam can rule out the terminal that the rules want next, so a plan goes from seam to seam. Most seams cannot: after a
space, anything may follow. Such a seam is *harmless*, and all of those are planned as one, `FREE`.

Invariants: every plan can be spelt; and of equally short plans, the same one is chosen whatever was asked before.
"""

from __future__ import annotations

import heapq
from collections import deque
from collections.abc import Callable, Mapping
from functools import lru_cache

from constrain import automata
from constrain.automata import ANYTHING, Term
from constrain.cfg.analysis import Analysis
from constrain.cfg.lexer.lexicon import Readings, Seam
from constrain.cfg.productions import DONE, bits
from constrain.errors import LimitError
from constrain.limits import Limits

FREE = Seam(ANYTHING, (), -1)

Steps = tuple[tuple[int, Seam], ...]
"""Terminals, each with the seam planned after it."""
Plans = dict[Seam, tuple[int, Steps]]
"""For each seam that can be arrived at: about how many bytes that takes, and how."""

_EVERY_TERMINAL = -1
_STATES_PER_SEAM = 100  # How much of `Limits.automaton_states` one seam counts for.


@lru_cache(maxsize=4096)
def shortest_text(term: Term, limits: Limits) -> bytes:
    return (automata.shortest(term, limits) or "").encode()


def _effort(text: bytes) -> tuple[int, int, bytes]:
    """Of texts of one length, those with spaces read best."""
    return len(text), -text.count(b" "), text


class Planner:
    def __init__(self, analysis: Analysis, embedded_texts: Mapping[int, bytes]) -> None:
        self._analysis, self._embedded_texts = analysis, embedded_texts
        self._productions, self._lexicon, self._limits = analysis.productions, analysis.lexicon, analysis.limits
        self._gaps: dict[Seam, dict[Seam, bytes]] = {}
        self._spellings: dict[tuple[Seam, int], dict[Seam, bytes]] = {}
        self._terminal_plans: dict[tuple[int, Seam], Plans] = {}
        self._rule_plans: dict[tuple[int, Seam], Plans] = {}
        self._item_plans: dict[tuple[int, Seam], Plans] = {}
        self._harmless = self._find_harmless() if self._lexicon.has_seams else None

    def planned(self, terminal: int, seam: Seam) -> Seam:
        """What stands in a plan for the seam after a terminal."""
        return FREE if self._harmless is None or (terminal, seam) in self._harmless else seam

    def has_ending(self, seam: Seam, expected: int) -> bool | None:
        """None where that depends on what the rules want after the next terminal."""
        if self._harmless is None or any(FREE in self._terminal(each, seam) for each in bits(expected)):
            return True
        return None if any(self._terminal(each, seam) for each in bits(expected)) else False

    def spell(self, seam: Seam, terminal: int, planned: Seam) -> tuple[bytes, Seam]:
        """One step of a plan: its text, with any ignored text that it needs first, and the real seam after it."""
        found = self._spelt(seam, terminal).items()
        (*_, text), after = min((_effort(text), to) for to, text in found if self.planned(terminal, to) is planned)
        return text, after

    def rest(self, item: int, seam: Seam) -> Plans:
        """The ways to finish an item's production."""
        if (plans := self._item_plans.get((item, seam))) is None:
            plans = self._item_plans[item, seam] = self._walk(item, seam, self._rule)
        return plans

    def _spelt(self, seam: Seam, terminal: int) -> dict[Seam, bytes]:
        """The shortest text for a terminal that leads to each seam. It wins against every other terminal."""
        if (found := self._spellings.get((seam, terminal))) is not None:
            return found
        found, indentation = {}, self._analysis.indentation
        if indentation and terminal in (indentation.indent, indentation.dedent):
            if changed := indentation.after_change(seam, terminal):
                found[changed] = b""
        else:
            for before, gap in self._gaps_from(seam).items():
                if terminal == self._productions.end:
                    texts = {self._lexicon.start: b""} if before.ahead.accepts_empty else {}
                elif terminal in self._embedded_texts:
                    texts = {self._lexicon.start: self._embedded_texts[terminal]} if before.admits_embedded else {}
                else:
                    texts = self._texts(self._analysis.readings(terminal, before, _EVERY_TERMINAL))
                for after, text in texts.items():
                    if after not in found or _effort(gap + text) < _effort(found[after]):
                        found[after] = gap + text
        self._spellings[seam, terminal] = found
        return found

    def _texts(self, readings: Readings) -> dict[Seam, bytes]:
        return {after: shortest_text(term, self._limits) for after, term in readings.items()}

    def _gaps_from(self, seam: Seam) -> dict[Seam, bytes]:
        """The seams that ignored text can lead to, nearest first."""
        if (gaps := self._gaps.get(seam)) is None:
            gaps, queue = {}, [(_effort(b""), self._lexicon.seam(seam.ahead, seam.behind))]
            while queue:
                (*_, gap), current = heapq.heappop(queue)
                if current not in gaps:
                    gaps[current] = gap
                    self._check_count(len(gaps))
                    for terminal in self._analysis.ignored:
                        for after, text in self._texts(self._lexicon.readings(terminal, current, 0)).items():
                            heapq.heappush(queue, (_effort(gap + text), after))
            self._gaps[seam] = gaps
        return gaps

    def _check_count(self, seams: int) -> None:
        if seams * _STATES_PER_SEAM > self._limits.automaton_states:
            doing = "following what the grammar's terminals demand of the text after them"
            raise LimitError.exceeded("automaton_states", self._limits.automaton_states, doing)

    def _find_harmless(self) -> set[tuple[int, Seam]]:
        """The largest set of terminals and seams from which each possible follower can be spelt, staying in the set."""
        followers, end = self._productions.followers, self._productions.end
        pairs, seams = [(end, self._lexicon.start)], set()
        seen = set(pairs)
        tried: dict[Seam, int] = {}
        for terminal, seam in pairs:
            # The words of a long list have the same followers, which are looked at once.
            untried = followers[terminal] & ~tried.get(seam, 0)
            tried[seam] = tried.get(seam, 0) | untried
            for follower in bits(untried):
                for after in self._spelt(seam, follower):
                    if (follower, after) not in seen:
                        seen.add((follower, after))
                        pairs.append((follower, after))
                        seams.add(after)
            self._check_count(len(seams))

        def can_follow(follower: int, seam: Seam) -> bool:
            return any((follower, after) in seen for after in self._spellings[seam, follower])

        while True:
            barred = {
                seam: sum(1 << each for each in bits(tried[seam]) if not can_follow(each, seam)) for seam in tried
            }
            stuck = [
                (terminal, seam) for terminal, seam in seen if terminal != end and followers[terminal] & barred[seam]
            ]
            if not stuck:
                return seen
            seen.difference_update(stuck)

    def _terminal(self, terminal: int, seam: Seam) -> Plans:
        if (plans := self._terminal_plans.get((terminal, seam))) is None:
            if seam is FREE:
                lengths = {FREE: min(map(len, self._spelt(self._lexicon.start, terminal).values()), default=1)}
            else:
                longest_first = sorted(self._spelt(seam, terminal).items(), key=lambda way: -len(way[1]))
                lengths = {self.planned(terminal, after): len(text) for after, text in longest_first}
            plans = {after: (length or 1, ((terminal, after),)) for after, length in lengths.items()}
            self._terminal_plans[terminal, seam] = plans
        return plans

    def _walk(self, item: int, seam: Seam, plans_of_rule: Callable[[int, Seam], Plans]) -> Plans:
        plans: Plans = {seam: (0, ())}
        while plans and (symbol := self._productions.symbol_at[item]) != DONE:
            further: Plans = {}
            plans_of = self._terminal if symbol <= self._productions.end else plans_of_rule
            for between, (length, steps) in plans.items():
                for after, (more, more_steps) in plans_of(symbol, between).items():
                    # The steps of a plan that is too long to use can be too many to keep.
                    plan = length + more, (steps + more_steps if length + more <= self._limits.instance_length else ())
                    further[after] = min(plan, further.get(after, plan))
            plans, item = further, item + 1
        return plans

    def _rule(self, rule: int, seam: Seam) -> Plans:
        if (rule, seam) not in self._rule_plans:
            rules = self._productions.bodies if seam is FREE else [rule]
            self._rule_plans.update(self._solve([(each, seam) for each in rules]))
        return self._rule_plans[rule, seam]

    def _solve(self, wanted: list[tuple[int, Seam]]) -> dict[tuple[int, Seam], Plans]:
        """Improve the plans of these rules, and of those that they use, until none changes."""
        found: dict[tuple[int, Seam], Plans] = {key: {} for key in wanted}
        users: dict[tuple[int, Seam], set[tuple[int, Seam]]] = {}
        queue, queued = deque(wanted), set(wanted)

        def enqueue(key: tuple[int, Seam]) -> None:
            if key not in queued:
                queued.add(key)
                queue.append(key)

        def so_far(rule: int, seam: Seam) -> Plans:
            if (rule, seam) in self._rule_plans:
                return self._rule_plans[rule, seam]
            users.setdefault((rule, seam), set()).add(current)
            if (rule, seam) not in found:
                found[rule, seam] = {}
                enqueue((rule, seam))
            return found[rule, seam]

        while queue:
            queued.remove(current := queue.popleft())
            best = dict(found[current])
            for item in self._productions.first_items[current[0]]:
                for after, plan in self._walk(item, current[1], so_far).items():
                    best[after] = min(plan, best.get(after, plan))
            if best != found[current]:
                found[current] = best
                for user in users.get(current, ()):
                    enqueue(user)
        return found
