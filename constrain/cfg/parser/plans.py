"""The shortest way to finish each production, as terminals with the lookarounds between them.

A lookaround can rule out the terminal that the rules want next, so a plan goes from lookaround to lookaround. Most
lookarounds cannot: after a space, anything may follow. Such a lookaround is *harmless*, and all of those are planned as
one, `FREE`.

Invariants: every plan can be spelt; and of equally short plans, the same one is chosen whatever was asked before.
"""

from __future__ import annotations

import heapq
from collections import deque
from collections.abc import Callable, Mapping

from constrain.automata import ANYTHING
from constrain.cfg.analysis import Analysis
from constrain.cfg.indentation import MARGIN_LENGTH
from constrain.cfg.lexer.lexicon import Lookaround, Readings
from constrain.cfg.lexer.scans import shortest_text
from constrain.cfg.productions import DONE, bits
from constrain.errors import LimitError
from constrain.untracked import UntrackedTable, untracked

FREE = Lookaround(ANYTHING, (), -1)

PlanSteps = tuple[tuple[int, Lookaround], ...]
"""Terminals, each with the lookaround planned after it."""
Plans = dict[Lookaround, tuple[int, PlanSteps]]
"""For each lookaround that can be arrived at: the most bytes that it takes, and how."""

_EVERY_TERMINAL = -1
_STATES_PER_LOOKAROUND = 100  # How much of `Limits.automaton_states` one lookaround counts for.


def _effort(text: bytes) -> tuple[int, int, bytes]:
    """Of texts of one length, those with spaces read best."""
    return len(text), -text.count(b" "), text


class Planner:
    def __init__(self, analysis: Analysis, embedded_texts: Mapping[int, bytes]) -> None:
        self._analysis, self._embedded_texts = analysis, embedded_texts
        self._productions, self._lexicon, self._limits = analysis.productions, analysis.lexicon, analysis.limits
        self._gaps: dict[Lookaround, dict[Lookaround, bytes]] = UntrackedTable()
        self._spellings: dict[tuple[Lookaround, int], dict[Lookaround, bytes]] = UntrackedTable()
        self._terminal_plans: dict[tuple[int, Lookaround], Plans] = UntrackedTable()
        self._rule_plans: dict[tuple[int, Lookaround], Plans] = {}
        self._item_plans: dict[tuple[int, Lookaround], Plans] = UntrackedTable()
        self._avoided = 0
        """A bit for each terminal that no plan has after a harmless lookaround."""
        self._harmless = self._find_harmless() if self._lexicon.has_lookarounds else None
        self._free_lengths = self._longest_spellings()

    def planned(self, terminal: int, lookaround: Lookaround) -> Lookaround:
        """What stands in a plan for the lookaround after a terminal."""
        return FREE if self._harmless is None or (terminal, lookaround) in self._harmless else lookaround

    def has_ending(self, lookaround: Lookaround, expected: int) -> bool | None:
        """None where that depends on what the rules want after the next terminal."""
        if self._harmless is None or any(FREE in self._terminal(each, lookaround) for each in bits(expected)):
            return True
        return None if any(self._terminal(each, lookaround) for each in bits(expected)) else False

    def spell(self, lookaround: Lookaround, terminal: int, planned: Lookaround) -> tuple[bytes, Lookaround]:
        """One step of a plan: its text, with any ignored text that it needs first, and the real lookaround after it."""
        found = self._spelt(lookaround, terminal).items()
        (*_, text), after = min((_effort(text), to) for to, text in found if self.planned(terminal, to) is planned)
        return text, after

    def rest(self, item: int, lookaround: Lookaround) -> Plans:
        """The ways to finish an item's production."""
        if (plans := self._item_plans.get((item, lookaround))) is None:
            plans = self._item_plans[item, lookaround] = self._walk(item, lookaround, self._rule)
        return plans

    def _spelt(self, lookaround: Lookaround, terminal: int) -> dict[Lookaround, bytes]:
        """The shortest text for a terminal that leads to each lookaround. It wins against every other terminal."""
        if (found := self._spellings.get((lookaround, terminal))) is not None:
            return found
        found, indentation = {}, self._analysis.indentation
        if indentation and terminal in (indentation.indent, indentation.dedent):
            if changed := indentation.after_change(lookaround, terminal):
                found[changed] = b""
        else:
            for before, gap in self._gaps_from(lookaround).items():
                if terminal == self._productions.end:
                    texts = {self._lexicon.start: b""} if before.ahead.accepts_empty else {}
                elif terminal in self._embedded_texts:
                    texts = {self._lexicon.start: self._embedded_texts[terminal]} if before.admits_embedded else {}
                else:
                    texts = self._texts(self._analysis.readings(terminal, before, _EVERY_TERMINAL))
                for after, text in texts.items():
                    if after not in found or _effort(gap + text) < _effort(found[after]):
                        found[after] = gap + text
        self._spellings[lookaround, terminal] = found
        return found

    def _texts(self, readings: Readings) -> dict[Lookaround, bytes]:
        return {after: shortest_text(term, self._limits) for after, term in readings.items()}

    def _gaps_from(self, lookaround: Lookaround) -> dict[Lookaround, bytes]:
        """The lookarounds that ignored text can lead to, nearest first."""
        if (gaps := self._gaps.get(lookaround)) is None:
            gaps, queue = {}, [(_effort(b""), self._lexicon.lookaround(lookaround.ahead, lookaround.behind))]
            while queue:
                (*_, gap), current = heapq.heappop(queue)
                if current not in gaps:
                    gaps[current] = gap
                    self._check_count(len(gaps))
                    for terminal in self._analysis.ignored:
                        for after, text in self._texts(self._lexicon.readings(terminal, current, 0)).items():
                            heapq.heappush(queue, (_effort(gap + text), after))
            self._gaps[lookaround] = gaps
        return gaps

    def _check_count(self, lookarounds: int) -> None:
        if lookarounds * _STATES_PER_LOOKAROUND > self._limits.automaton_states:
            doing = "following what the grammar's terminals demand of the text after them"
            raise LimitError.exceeded("automaton_states", self._limits.automaton_states, doing)

    def _find_harmless(self) -> set[tuple[int, Lookaround]]:
        """The largest set of terminals and lookarounds from which each follower can be spelt, staying in the set.

        In `line: words "eof"?` nothing may be able to end a block after `eof`. That would put in doubt every terminal
        which can lead up to it. But no text needs it, so plans avoid it, and it is not counted as a follower.
        """
        followers, end = self._productions.followers, self._productions.end
        pairs, lookarounds = [(end, self._lexicon.start)], set()
        seen = set(pairs)
        tried: dict[Lookaround, int] = {}
        for terminal, lookaround in pairs:
            # The words of a long list have the same followers, which are looked at once.
            untried = followers[terminal] & ~tried.get(lookaround, 0)
            tried[lookaround] = tried.get(lookaround, 0) | untried
            for follower in bits(untried):
                for after in self._spelt(lookaround, follower):
                    if (follower, after) not in seen:
                        seen.add((follower, after))
                        pairs.append((follower, after))
                        lookarounds.add(after)
            self._check_count(len(lookarounds))

        def can_follow(follower: int, lookaround: Lookaround) -> bool:
            return any((follower, after) in seen for after in self._spellings[lookaround, follower])

        while True:
            barred = {
                lookaround: sum(1 << each for each in bits(tried[lookaround]) if not can_follow(each, lookaround))
                for lookaround in tried
            }
            stuck = [
                (terminal, lookaround)
                for terminal, lookaround in seen
                if terminal != end and followers[terminal] & barred[lookaround] & ~self._avoided
            ]
            if not stuck:
                return seen
            seen.difference_update(stuck)
            for terminal in sorted({each for each, _ in stuck} - {each for each, _ in seen}):
                if self._productions.can_avoid(self._avoided | 1 << terminal):
                    self._avoided |= 1 << terminal

    def _longest_spellings(self) -> dict[int, int]:
        """The most bytes of each terminal after a harmless lookaround: a keyword may need a space before it."""
        followers: dict[Lookaround, int] = {}
        for terminal, lookaround in self._harmless or ():
            followers[lookaround] = followers.get(lookaround, 0) | self._productions.followers[terminal]
        lengths: dict[int, int] = {}
        for lookaround, terminals in followers.items():
            for terminal in bits(terminals):
                found = self._spelt(lookaround, terminal).items()
                length = min([len(text) for after, text in found if self.planned(terminal, after) is FREE], default=0)
                lengths[terminal] = max(length, lengths.get(terminal, 0))
        return lengths

    def _terminal(self, terminal: int, lookaround: Lookaround) -> Plans:
        if (plans := self._terminal_plans.get((terminal, lookaround))) is None:
            if lookaround is FREE:
                shortest = min(map(len, self._spelt(self._lexicon.start, terminal).values()), default=1)
                lengths = {} if self._avoided >> terminal & 1 else {FREE: self._free_lengths.get(terminal, shortest)}
            else:
                longest_first = sorted(self._spelt(lookaround, terminal).items(), key=lambda way: -len(way[1]))
                lengths = {self.planned(terminal, after): len(text) for after, text in longest_first}
            indentation = self._analysis.indentation
            margin = MARGIN_LENGTH if indentation and terminal == indentation.newline else 0
            plans = {after: ((length or 1) + margin, ((terminal, after),)) for after, length in lengths.items()}
            self._terminal_plans[terminal, lookaround] = plans
        return plans

    def _walk(self, item: int, lookaround: Lookaround, plans_of_rule: Callable[[int, Lookaround], Plans]) -> Plans:
        plans: Plans = {lookaround: (0, ())}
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

    def _rule(self, rule: int, lookaround: Lookaround) -> Plans:
        if (rule, lookaround) not in self._rule_plans:
            rules = self._productions.bodies if lookaround is FREE else [rule]
            self._rule_plans.update(untracked(self._solve([(each, lookaround) for each in rules])))
        return self._rule_plans[rule, lookaround]

    def _solve(self, wanted: list[tuple[int, Lookaround]]) -> dict[tuple[int, Lookaround], Plans]:
        """Improve the plans of these rules, and of those that they use, until none changes."""
        found: dict[tuple[int, Lookaround], Plans] = {key: {} for key in wanted}
        users: dict[tuple[int, Lookaround], set[tuple[int, Lookaround]]] = {}
        queue, queued = deque(wanted), set(wanted)

        def enqueue(key: tuple[int, Lookaround]) -> None:
            if key not in queued:
                queued.add(key)
                queue.append(key)

        def so_far(rule: int, lookaround: Lookaround) -> Plans:
            if (rule, lookaround) in self._rule_plans:
                return self._rule_plans[rule, lookaround]
            users.setdefault((rule, lookaround), set()).add(current)
            if (rule, lookaround) not in found:
                found[rule, lookaround] = {}
                enqueue((rule, lookaround))
            return found[rule, lookaround]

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
