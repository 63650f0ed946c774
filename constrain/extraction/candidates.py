"""Ask the model what one field's value may be, and give each candidate its odds against the field's being absent."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import regex

from constrain.constraints import JsonSchema
from constrain.extraction.document import SourceText, one_line
from constrain.extraction.examples import ABSENT, Habits, option_text
from constrain.extraction.findings import Flag, flag_if
from constrain.extraction.mentions.mention import Mention, Span
from constrain.extraction.prompts import TextPiece, backward_lead
from constrain.extraction.questions.asking import Asking, Lead, ModelTokens, together, weigh, weigh_among, weigh_start
from constrain.extraction.questions.free_text import write_freely
from constrain.extraction.questions.phrases import PhraseSet, most_probable
from constrain.extraction.shape import Leaf, as_json
from constrain.extraction.slot import ValueSlot

BACKWARD_POWER = 0.7
"""Naming a field is the weaker evidence of the two."""

ABSENCE_FLOOR, ABSENCE_SHARE = 0.03, 0.1
"""Absence weighs the first, and that share of the probability of the answer "none". A value has to pass two tests."""

_OCCURRENCES, _OPTIONS_CHECKED, _EVIDENCE_WEIGHT = 4, 4, 20
_WORDS_REWARDED, _SPLIT_COMPOUND = 4, 0.1
_UNIT_BEFORE = regex.compile(r"(?r)(?:\p{Sc}|\b[A-Z]{3}|#|\b\p{Lu}\p{L}+day,?) ?$")


def presence(probability: float) -> float:
    """An answer's odds, up to 20 to 1."""
    return probability / (1 - 0.95 * min(probability, 1.0))


def absence(none: float) -> float:
    return ABSENCE_FLOOR + ABSENCE_SHARE * none


class Candidate(NamedTuple):
    readings: tuple[str, ...]
    """The JSON of each thing that it may mean."""

    answer: str
    """As the model writes it."""

    odds: float
    span: Span | None = None
    flags: tuple[Flag, ...] = ()
    sureness: float = 1.0
    """For a value that is written freely: its probability, given that there is one."""


class FieldQuestion(NamedTuple):
    leaf: Leaf
    slot: ValueSlot
    label: str
    name: str
    before: Sequence[str] = ()
    """The lines of the answer so far."""

    allows: Callable[[Span], bool] = lambda span: True
    near: int = 0
    """Of a phrase's occurrences, those that begin nearest to this offset count."""


class Asker:
    """Puts questions about one piece of a document."""

    def __init__(
        self,
        document: SourceText,
        piece: TextPiece,
        speller: ModelTokens,
        habits: Habits,
        names: Sequence[str],
        room: int,
    ) -> None:
        self.piece, self._document, self._speller, self._habits = piece, document, speller, habits
        self._names, self._room = [speller.encoded(f" {name}") for name in names], room
        self._absent = speller.exactly(f" {ABSENT}")
        # A word at the edge of a piece may be half of a quote. The piece beside this one has it whole.
        is_first, is_last = piece.words[0] == document.words[0], piece.words[-1] == document.words[-1]
        self._inside = piece.words[0][0] + (not is_first), piece.words[-1][1] - (not is_last)
        self._quotes = PhraseSet.of_words(document, piece.words, speller)

    def propose(self, question: FieldQuestion) -> Asking[list[Candidate]]:
        """Those with a span still have to pass `confirm`."""
        leaf, speller, lead = question.leaf, self._speller, self._lead(question)
        options = [option for option in leaf.options if question.slot.takes(option)]
        candidates: list[Candidate] = []
        if options:
            candidates += yield from self._listed(question, lead, options)
        if leaf.kinds:
            none = yield from weigh_start(lead, self._absent, speller)
            if not leaf.is_quoted:
                return candidates + (yield from self._written(question, lead, none))
            mentions = self._mentions(question)
            askings = [self._mentioned(question, lead, mentions, none)] if mentions else []
            askings += [self._quoted(question, lead, mentions, none)] if "string" in leaf.kinds else []
            for found in (yield from together(askings)):
                candidates += [each._replace(odds=each.odds / absence(none)) for each in found]
        return candidates

    def confirm(self, question: FieldQuestion, candidate: Candidate) -> Asking[Candidate]:
        """Weigh in whether the model, shown the value, names this field."""
        if candidate.span is None:
            return candidate
        lead = Lead(self.piece.backward, self._speller.encoded(backward_lead(candidate.answer)))
        named = yield from weigh_among(lead, self._speller.encoded(f" {question.name}"), self._names, self._speller)
        habit = self._habits.factor(question.name, candidate.answer, self._document.word_before(candidate.span[0]))
        return candidate._replace(odds=candidate.odds * named**BACKWARD_POWER * habit)

    def _lead(self, question: FieldQuestion) -> Lead:
        """A long list's first lines give way, so that half of the room is left for the value."""
        before = list(question.before)
        while len(tokens := self._speller.encoded(f"{''.join(before)}{question.label}:")) > self._room // 2 and before:
            del before[: len(before) // 2 + 1]
        return Lead(self.piece.forward, tokens)

    def _longest(self, lead: Lead) -> int:
        """A quote is also written in the backward prompt, before the name of its field."""
        return self._room - 2 * len(lead.tokens[-16:]) - len(lead.tokens[:-16]) - 4

    def _allows(self, question: FieldQuestion, span: Span) -> bool:
        return self._inside[0] <= span[0] and span[1] <= self._inside[1] and question.allows(span)

    def _listed(self, question: FieldQuestion, lead: Lead, options: list[str]) -> Asking[list[Candidate]]:
        """A small model hardly ever says "none" to a choice. So one that may be absent needs words about it."""
        lines = [self._absent, *(self._speller.exactly(f" {option_text(option)}") for option in options)]
        none, *chances = yield from weigh(lead, lines, self._speller)
        leaf, answers = question.leaf, list(map(option_text, options))
        if leaf.is_quoted and not leaf.name:  # An item of a list, such as a tag. Each option is a question of its own.
            likeliest = sorted(answers, key=lambda answer: -chances[answers.index(answer)])[:_OPTIONS_CHECKED]
            found = yield from together(
                [self._evidence(question._replace(before=()), each, each) for each in likeliest]
            )
            evidence = [dict(zip(likeliest, found, strict=True)).get(answer, 0.0) for answer in answers]
        elif leaf.is_quoted and _may_be_absent(question) and not self._habits.is_always_stated(question.name):
            evidence = [(yield from self._evidence(question, question.label, question.name))] * len(options)
        else:
            evidence = [math.inf] * len(options)
        return [
            Candidate((option,), answer, chance / (none + sum(chances) / (_EVIDENCE_WEIGHT * odds + 1e-12) + 1e-30))
            for option, answer, chance, odds in zip(options, answers, chances, evidence, strict=True)
        ]

    def _evidence(self, question: FieldQuestion, label: str, name: str) -> Asking[float]:
        """The odds that some quote is about it."""
        anything = ValueSlot.start(JsonSchema({"type": "string"}), question.slot.limits)
        asked = FieldQuestion(Leaf(kinds=("string",)), anything, f"words about {label}", name, question.before)
        proposed = yield from self.propose(asked)
        confirmed = yield from together([self.confirm(asked, each) for each in proposed])
        return sum(each.odds for each in confirmed)

    def _mentions(self, question: FieldQuestion) -> list[Mention]:
        takes, found = cache(question.slot.takes), dict[Span, Mention]()
        for kind in question.leaf.kinds:
            for mention in self._document.mentions(kind):
                if self._allows(question, mention.span) and (readings := tuple(filter(takes, mention.readings))):
                    found.setdefault(mention.span, mention._replace(readings=readings))
        return list(found.values())

    def _mentioned(
        self, question: FieldQuestion, lead: Lead, mentions: list[Mention], none: float
    ) -> Asking[list[Candidate]]:
        """The model may write `1,099`, `$1,099` or `1099`, and a unit after any of them."""
        spellings = [(text, mention) for mention in mentions for text in self._spellings(mention)]
        phrases = PhraseSet.of_list([text for text, _ in spellings], self._speller)
        closers, longest = self._speller.word_ends, self._longest(lead)
        found = yield from most_probable(
            lead,
            phrases,
            self._speller,
            closers=closers,
            allows=bool,
            rival=self._rival(question, none),
            longest=longest,
        )
        odds: dict[Mention, float] = {}
        for probability, places in found:
            meant = sorted(
                (spellings[index][1] for index, _ in places), key=lambda each: abs(each.span[0] - question.near)
            )
            for mention in meant[:_OCCURRENCES]:
                odds[mention] = odds.get(mention, 0.0) + probability / len(meant[:_OCCURRENCES])
        return [
            Candidate(
                each.readings,
                one_line(self._document[each.span]),
                presence(odds[each]),
                each.span,
                flag_if(each.is_ambiguous, "ambiguous"),
            )
            for each in odds
        ]

    def _spellings(self, mention: Mention) -> list[str]:
        start, end = mention.span
        unit = _UNIT_BEFORE.search(self._document.text, max(0, start - 12), start)
        written = self._document[start, end], self._document[unit.start() if unit else start, end]
        return list(dict.fromkeys([*map(one_line, written), mention.readings[0].strip('"')]))

    def _quoted(
        self, question: FieldQuestion, lead: Lead, mentions: list[Mention], none: float
    ) -> Asking[list[Candidate]]:
        document, takes = self._document, cache(question.slot.takes)
        begins = cache(lambda text: question.slot.after(as_json(text)[:-1]) is not None)

        def allows(span: Span) -> bool:
            is_read = any(each.span[0] <= span[0] and span[1] <= each.span[1] for each in mentions)
            is_free = self._allows(question, span) and not is_read and document[span] != ABSENT
            return is_free and takes(as_json(document[span]))

        def may_begin(start: int, written: bytes) -> bool:
            """The text's white space may be longer than what was written, which only makes this lenient."""
            return begins(document[start, start + len(written.decode(errors="ignore"))])

        found = yield from most_probable(
            lead,
            self._quotes,
            self._speller,
            closers=self._speller.line_ends,
            allows=allows,
            may_begin=may_begin,
            rival=self._rival(question, none),
            longest=self._longest(lead),
        )
        candidates = []
        for probability, spans in found:
            nearest = sorted(spans, key=lambda span: abs(span[0] - question.near))[:_OCCURRENCES]
            for span in nearest:
                text = document[span]
                # Each word costs probability, so a model that is left alone stops short.
                wholeness = min(len(text.split()), _WORDS_REWARDED) * _SPLIT_COMPOUND ** document.splits_a_compound(
                    span
                )
                odds = presence(probability) * wholeness / len(nearest)
                candidates.append(Candidate((as_json(text),), one_line(text), odds, span))
        return candidates

    def _rival(self, question: FieldQuestion, none: float) -> float:
        """A field that has to have a value needs its best guess, however poor."""
        return absence(none) / _WORDS_REWARDED if _may_be_absent(question) else 0.0

    def _written(self, question: FieldQuestion, lead: Lead, none: float) -> Asking[list[Candidate]]:
        if none > 0.5 and _may_be_absent(question):
            return []
        quote = b"" if "number" in question.leaf.kinds and "string" not in question.leaf.kinds else b'"'
        longest = min(self._longest(lead), 256)
        written = yield from write_freely(
            lead, question.slot, self._speller, quote=quote, banned=self._absent, longest=longest
        )
        if written is None:
            return []
        stated, flags = max(1 - none, 1e-30), flag_if(written.is_cut, "cut")
        sureness = min(1.0, written.probability / stated)
        return [Candidate((written.json,), written.json.strip('"'), stated / (none + 1e-30), None, flags, sureness)]


def _may_be_absent(question: FieldQuestion) -> bool:
    return not question.leaf.is_required or question.slot.takes("null")
