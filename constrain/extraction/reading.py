"""Read a document into an answer for each leaf of a shape.

The leaves of a record are asked about side by side, each as if it came first, and then share the words out. A list is
read an item at a time: first the leaf that tells the item from the others, its *anchor*, and then the rest after that.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

from constrain.extraction import matching
from constrain.extraction.candidates import Asker, Candidate, FieldQuestion
from constrain.extraction.examples import ABSENT, item_label
from constrain.extraction.mentions.mention import Span, overlap
from constrain.extraction.prompts import forward_line
from constrain.extraction.questions.asking import Asking, together
from constrain.extraction.shape import Leaf, Path, Series, Shape, joined, parts_of
from constrain.extraction.slot import ValueSlot

_WORTH_GIVING = 0.25
"""The odds against absence from which a value is given. A threshold can leave it out, but could not bring it back."""

_ANOTHER_ITEM = 0.2
"""What an anchor's odds are multiplied by. A list is asked about until it fails, so each try has to be stricter."""

_USED_BEFORE = 0.1
_LEAVES_AT_ONCE, _DEEPEST, _MOST_UNQUOTED_ITEMS = 32, 8, 32


class Answer(NamedTuple):
    ranked: list[tuple[Candidate, float]]
    """With their probabilities. The one that was chosen comes first, and then the most probable."""

    is_stated: bool
    absent: float
    """The probability that the text does not state it."""

    @property
    def span(self) -> Span | None:
        return self.ranked[0][0].span if self.is_stated else None


Answers: TypeAlias = dict[Path, "Answer | list[Answers]"]
"""By the path within one record, or one item of a list."""


class _Place(NamedTuple):
    slot: ValueSlot
    label: str
    name: str
    before: tuple[str, ...] = ()
    taken: tuple[Span, ...] = ()
    """The anchors of the items that it is in."""

    depth: int = 0

    def inside(self, path: Path, words: str) -> _Place | None:
        slot = self.slot.inside(path)
        return slot and self._replace(slot=slot, label=joined(self.label, words), name=joined(self.name, words))

    def question(self, leaf: Leaf, allows: Callable[[Span], bool], near: int) -> FieldQuestion:
        return FieldQuestion(leaf, self.slot, self.label, self.name, self.before, allows, near)


class _Item(NamedTuple):
    found: Answers
    anchor: Span | None
    lines: list[tuple[str, str]]
    """The words of each leaf's label after the item's number, and its answer."""


def read_fields(shape: Shape, slot: ValueSlot, askers: Sequence[Callable[[], Asker]]) -> Asking[Answers]:
    """A piece at a time. A leaf has the candidates of all, and a list goes on from one into the next."""
    root = _Place(slot, shape.name, shape.name)
    parts = [(path, part, place) for path, words, part in parts_of(shape) if (place := root.inside(path, words))]
    questions = {path: place.question(part, bool, 0) for path, part, place in parts if isinstance(part, Leaf)}
    lists = {path: _List(part, place) for path, part, place in parts if isinstance(part, Series)}
    pooled: dict[Path, dict[object, Candidate]] = {path: {} for path in questions}
    for make in askers:
        asker = make()
        for path, candidates in (yield from _ask(asker, questions)).items():
            for each in candidates:
                known = pooled[path].get(key := (each.readings, each.span), each)
                pooled[path][key] = max(known, each, key=lambda candidate: candidate.odds)
        yield from together([each.extend(asker) for each in lists.values()])
    answers = _settle({path: list(candidates.values()) for path, candidates in pooled.items()})
    return {**answers, **{path: each.found() for path, each in lists.items()}}


def _ask(asker: Asker, questions: dict[Path, FieldQuestion]) -> Asking[dict[Path, list[Candidate]]]:
    paths, proposed = list(questions), []
    for first in range(0, len(paths), _LEAVES_AT_ONCE):
        proposed += yield from together([asker.propose(questions[path]) for path in paths[first:][:_LEAVES_AT_ONCE]])
    checks = [
        together([asker.confirm(questions[path], each) for each in candidates])
        for path, candidates in zip(paths, proposed, strict=True)
    ]
    return dict(zip(paths, (yield from together(checks)), strict=True))


def _settle(fields: dict[Path, list[Candidate]]) -> dict[Path, Answer]:
    """The most probable values choose their words first."""
    chances = matching.probabilities([[(each.span, each.odds) for each in field] for field in fields.values()])
    ranked, absent = {}, {}
    for (path, field), shares in zip(fields.items(), chances, strict=True):
        of_value = dict.fromkeys((each.readings for each in field), 0.0)
        for each, share in zip(field, shares, strict=True):
            of_value[each.readings] += share
        order = sorted(
            zip(field, shares, strict=True), key=lambda pair: (-of_value[pair[0].readings], -round(pair[1], 9))
        )
        ranked[path], absent[path] = [(each, of_value[each.readings]) for each, _ in order], max(0.0, 1 - sum(shares))
    chosen: dict[Path, tuple[Candidate, float]] = {}
    everything = [(path, pair) for path, pairs in ranked.items() for pair in pairs]
    for path, pair in sorted(everything, key=lambda each: -each[1][1]):
        is_free = not any(overlap(pair[0].span, other.span) for other, _ in chosen.values())
        is_likely = pair[1] > _WORTH_GIVING * absent[path] if pair[0].span else absent[path] < 0.5
        if path not in chosen and is_free and is_likely:
            chosen[path] = pair
    answers = {}
    for path, pairs in ranked.items():
        distinct: dict[tuple[str, ...], tuple[Candidate, float]] = {}
        for pair in [chosen[path], *pairs] if path in chosen else pairs:
            distinct.setdefault(pair[0].readings, pair)
        answers[path] = Answer(list(distinct.values()), path in chosen, absent[path])
    return answers


class _List:
    def __init__(self, series: Series, place: _Place) -> None:
        self._series, self._place, self._items = series, place, list[_Item]()
        self._parts = list(parts_of(series.item))
        leaves = [(path, words, part) for path, words, part in self._parts if isinstance(part, Leaf)]
        quoted = [each for each in leaves if each[2].kinds and each[2].is_quoted]
        surest = [each for each in quoted or leaves if each[2].is_required and len(each[0]) == 1]
        surest.sort(key=lambda each: "string" not in each[2].kinds)
        self._anchors = leaves[:1] if series.kind == "map" else surest[:1] or quoted or leaves

    def found(self) -> list[Answers]:
        """In the order of the text."""
        return [item.found for item in sorted(self._items, key=lambda item: item.anchor or (0, 0))]

    def extend(self, asker: Asker) -> Asking[None]:
        start = asker.piece.words[0][0]
        while len(self._items) < self._series.most and self._place.depth < _DEEPEST:
            seen = [item for item in self._items if item.anchor is None or item.anchor[0] >= start]
            if sum(item.anchor is None for item in seen) >= _MOST_UNQUOTED_ITEMS:
                return
            labels = [item_label(self._series, self._place.label, number + 1) for number in range(len(seen) + 1)]
            lines = [
                forward_line(joined(label, words), answer)
                for label, item in zip(labels, seen, strict=False)
                for words, answer in item.lines
            ]
            place = self._place._replace(label=labels[-1], before=(*self._place.before, *lines))
            if (item := (yield from self._next(asker, place))) is None:
                return
            self._items.append(item)

    def _next(self, asker: Asker, place: _Place) -> Asking[_Item | None]:
        used = [span for item in self._items for span in _spans(item.found)]
        item = (yield from self._anchored(asker, place, used)) if self._anchors else _Item({}, None, [])
        if item is None:
            return None
        taken = (*place.taken, *filter(None, [item.anchor]))
        place = place._replace(before=(*place.before, *self._lines(place, item)), taken=taken, depth=place.depth + 1)
        inner = {path: (words, part, self._inside(place, path, words, item)) for path, words, part in self._parts}
        is_free, near = partial(_is_clear, taken), (item.anchor or (0, 0))[0]
        questions = {
            path: at.question(part, is_free, near)
            for path, (_, part, at) in inner.items()
            if at and isinstance(part, Leaf) and path not in item.found
        }
        fields = yield from _ask(asker, questions)
        for path, answer in _settle({path: [_worn(each, used) for each in fields[path]] for path in fields}).items():
            item.found[path] = answer
            item.lines.append((inner[path][0], answer.ranked[0][0].answer if answer.is_stated else ABSENT))
        for path, (words, part, at) in inner.items():
            if at and isinstance(part, Series):
                nested = _List(part, at._replace(taken=(*taken, *used)))
                yield from nested.extend(asker)
                item.found[path] = nested.found()
                for number, each in enumerate(nested._items, 1):
                    item.lines.extend(
                        (joined(item_label(part, words, number), rest), text) for rest, text in each.lines
                    )
        is_new = item.anchor is not None or all(item.lines != other.lines for other in self._items)
        return item if item.lines and is_new else None

    def _anchored(self, asker: Asker, place: _Place, used: list[Span]) -> Asking[_Item | None]:
        def allows(span: Span) -> bool:
            return span[0] < asker.piece.own_end and _is_clear([*place.taken, *used], span)

        near = max((item.anchor[1] for item in self._items if item.anchor), default=0)
        places = {path: (leaf, self._inside(place, path, words, None)) for path, words, leaf in self._anchors}
        fields = yield from _ask(
            asker, {path: at.question(leaf, allows, near) for path, (leaf, at) in places.items() if at}
        )
        stricter = {
            path: [each._replace(odds=each.odds * (_ANOTHER_ITEM if each.span else 1)) for each in candidates]
            for path, candidates in fields.items()
        }
        answers = {path: answer for path, answer in _settle(stricter).items() if answer.is_stated}
        if not answers:
            return None
        path = max(answers, key=lambda each: answers[each].ranked[0][1])
        words = next(words for each, words, _ in self._anchors if each == path)
        return _Item({path: answers[path]}, answers[path].span, [(words, answers[path].ranked[0][0].answer)])

    def _lines(self, place: _Place, item: _Item) -> list[str]:
        return [forward_line(joined(place.label, words), answer) for words, answer in item.lines]

    def _inside(self, place: _Place, path: Path, words: str, item: _Item | None) -> _Place | None:
        """The place of a part of the next item. What a map's value may be can depend on its key."""
        if self._series.kind != "map":
            return place.inside((0, *path) if self._series.kind == "array" else path, words)
        name = None if item is None else item.found[("name",)]
        key = f"{name.ranked[0][0].readings[0]}:" if isinstance(name, Answer) else ""
        slot = place.slot.after("{" + key)
        return slot and place._replace(slot=slot).inside(path[1:], words)


def _is_clear(spans: Sequence[Span], span: Span) -> bool:
    return not any(overlap(span, other) for other in spans)


def _worn(candidate: Candidate, used: list[Span]) -> Candidate:
    """Items may share a value, as in "Ann and Bo live in Oslo", but mostly each has its own."""
    is_fresh = candidate.span is None or _is_clear(used, candidate.span)
    return candidate if is_fresh else candidate._replace(odds=candidate.odds * _USED_BEFORE)


def _spans(found: Answers) -> Iterator[Span]:
    for each in found.values():
        if not isinstance(each, Answer):
            yield from (span for item in each for span in _spans(item))
        elif each.span:
            yield each.span
