"""Write a valid record from the answers about its leaves.

The surest members are written first, so where the schema rules a combination out, the least sure gives way. What the
schema then still needs is guessed, and flagged.
"""

from __future__ import annotations

import json
from collections.abc import Container, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from constrain.extraction.findings import Field, flag_if
from constrain.extraction.reading import Answer, Answers
from constrain.extraction.shape import Key, Leaf, Path, RecordShape, Series, Shape, as_json, parts_of
from constrain.extraction.slot import ValueSlot
from constrain.pointers import json_pointer

MOST_ALTERNATIVES = 6
_UNASKED = Answer([], False, 1.0)


class Written(NamedTuple):
    json: str
    after: ValueSlot
    fields: dict[str, Field]
    left_out: dict[str, Field]


class Writer(NamedTuple):
    threshold: float
    refused: Container[tuple[str, str]]
    """The pointers and values that a validator has turned down."""

    def needed(self, node: Shape, found: Answers, slot: ValueSlot, path: Path = ()) -> Written:
        """A value where there has to be one."""
        if written := self._stated(node, found, slot, path):
            return written
        if after := slot.after("null"):
            return self._null(node, found, after, path)
        if written := self._write(node, found, slot, path, is_needed=True):
            return written
        text = slot.shortest_value()
        fields = {
            json_pointer(at): Field(value, 0.0, flags=("guessed",)) for at, value in leaf_values(json.loads(text), path)
        }
        return Written(text, _surely(slot.after(text)), fields, {})

    def _stated(self, node: Shape, found: Answers, slot: ValueSlot, path: Path) -> Written | None:
        return self._write(node, found, slot, path, is_needed=False) if self._sureness(found) else None

    def _write(self, node: Shape, found: Answers, slot: ValueSlot, path: Path, *, is_needed: bool) -> Written | None:
        if isinstance(node, RecordShape):
            return self._tuple(node, found, slot, path) if node.is_tuple else self._object(node, found, slot, path)
        inner = found.get(())
        if isinstance(node, Leaf):
            return self._leaf(node, inner if isinstance(inner, Answer) else _UNASKED, slot, path, is_needed)
        assert isinstance(node, Series)
        items = [item for item in inner if self._sureness(item)] if isinstance(inner, list) else []
        if node.kind == "single":
            return self._stated(node.item, items[0], slot, path) if items else None
        return self._map(node, items, slot, path) if node.kind == "map" else self._array(node, items, slot, path)

    def _sureness(self, found: Answers) -> float:
        """That of its surest value that is stated and passes the threshold, or 0."""
        best = 0.0
        for each in found.values():
            if not isinstance(each, Answer):
                best = max([best, *map(self._sureness, each)])
            elif each.is_stated and (probability := _choices(each, False)[0][1].probability) >= self.threshold:
                best = max(best, probability, 1e-300)
        return best

    def _leaf(self, leaf: Leaf, answer: Answer, slot: ValueSlot, path: Path, is_needed: bool) -> Written | None:
        must_choose = not leaf.kinds and (is_needed or leaf.is_required) and not slot.takes("null")
        choices = _choices(answer, must_choose)
        for rank, (text, field) in enumerate(choices):
            is_likely = answer.is_stated and (
                rank == 0 or field.span == choices[0][1].span or field.probability > answer.absent
            )
            is_guess = not is_likely or field.probability < self.threshold
            if (
                (is_needed or not is_guess)
                and (json_pointer(path), text) not in self.refused
                and (after := slot.after_value(text))
            ):
                flags = flag_if(is_guess and (len(choices) > 1 or bool(leaf.kinds)), "guessed")
                field = replace(field, flags=flags + field.flags)
                fields = {json_pointer(at): replace(field, value=value) for at, value in leaf_values(field.value, path)}
                return Written(text, after, fields, {})
        return None

    def _null(self, node: Shape, found: Answers, after: ValueSlot, path: Path) -> Written:
        left_out = self._left_out(node, found, path)
        answers = [each for each in found.values() if isinstance(each, Answer)]
        field = Field(None, min((each.absent for each in answers), default=1.0))
        if (own := left_out.get(json_pointer(path))) is not None:
            field = replace(field, alternatives=own.alternatives)
            left_out = {} if own.value is None else left_out
        return Written("null", after, {json_pointer(path): field}, left_out)

    def _left_out(self, node: Shape, found: Answers, path: Path) -> dict[str, Field]:
        fields = {}
        for inner, _, _ in parts_of(node):
            if isinstance(answer := found.get(inner), Answer):
                choices = _choices(answer, False)
                unstated = Field(None, answer.absent, None, choices[0][1].alternatives if choices else [(None, 1.0)])
                fields[json_pointer(path + inner)] = choices[0][1] if answer.is_stated else unstated
        return fields

    def _object(self, record: RecordShape, found: Answers, slot: ValueSlot, path: Path) -> Written | None:
        if (at := slot.after("{")) is None:
            return None
        parts = {key: _below(found, key) for key in record.members}
        members: dict[Key, Written] = {}

        def before(key: Key) -> ValueSlot | None:
            return at and at.after(f"{',' * bool(members)}{as_json(key)}:")

        for key in sorted(parts, key=lambda each: -self._sureness(parts[each])):
            if (inside := before(key)) is not None:
                member = record.members[key]
                written = self._stated(member, parts[key], inside, (*path, key))
                if written is None and member.defaults_to_null and (after := inside.after("null")):
                    written = self._null(member, parts[key], after, (*path, key))
                if written:
                    members[key], at = written, written.after
        while (after := at.after("}")) is None:
            key = json.loads(at.shortest_value(skipping=","))
            written = self.needed(
                record.members.get(key, Leaf()), parts.get(key, {}), _surely(before(key)), (*path, key)
            )
            members[key], at = written, written.after
        keys = [key for key in {**parts, **members} if key in members]
        text = ", ".join(f"{as_json(key)}: {members[key].json}" for key in keys)
        whole = _joined(f"{{{text}}}", after, [members[key] for key in keys])
        for key in parts:
            if key not in members:
                whole.left_out.update(self._left_out(record.members[key], parts[key], (*path, key)))
        return whole

    def _tuple(self, record: RecordShape, found: Answers, slot: ValueSlot, path: Path) -> Written | None:
        last = max((index for index in range(len(record.members)) if self._sureness(_below(found, index))), default=-1)
        at, items = slot.after("["), list[Written]()
        while at and (len(items) <= last or not at.after("]")) and (inside := at.after("," * bool(items))):
            index = len(items)
            items.append(self.needed(record.members.get(index, Leaf()), _below(found, index), inside, (*path, index)))
            at = items[-1].after
        return at and _joined(f"[{', '.join(item.json for item in items)}]", _surely(at.after("]")), items)

    def _array(self, series: Series, found: list[Answers], slot: ValueSlot, path: Path) -> Written | None:
        if (at := slot.after("[")) is None:
            return None
        items: list[Written] = []
        for each in found:
            if (inside := at.after("," * bool(items))) and (
                item := self._stated(series.item, each, inside, (*path, len(items)))
            ):
                items.append(item)
                at = item.after
        while (after := at.after("]")) is None:
            inside = _surely(at.after("," * bool(items)))
            items.append(self.needed(series.item, {}, inside, (*path, len(items))))
            at = items[-1].after
        return _joined(f"[{', '.join(item.json for item in items)}]", after, items)

    def _map(self, series: Series, found: list[Answers], slot: ValueSlot, path: Path) -> Written | None:
        assert isinstance(series.item, RecordShape)
        members: dict[Key, Answers] = {}
        for item in found:
            if isinstance(name := item[("name",)], Answer):
                members.setdefault(json.loads(name.ranked[0][0].readings[0]), _below(item, "value"))
        record = RecordShape(members=dict.fromkeys(members, series.item.members["value"]))
        flat = {(key, *inner): each for key, value in members.items() for inner, each in value.items()}
        return self._object(record, flat, slot, path)


def _choices(answer: Answer, must_choose: bool) -> list[tuple[str, Field]]:
    """Each reading's JSON and field. Where a value has to be chosen, absence has no share."""
    total = sum(probability for _, probability in answer.ranked) if must_choose else 1.0
    choices = [
        (
            text,
            Field(
                json.loads(text),
                probability * each.sureness / (total or 1.0) / len(each.readings),
                each.span,
                flags=each.flags,
            ),
        )
        for each, probability in answer.ranked
        for text in each.readings
    ]
    pairs = [(field.value, field.probability) for _, field in choices] + [(None, answer.absent)] * (not must_choose)
    pairs.sort(key=lambda pair: -pair[1])
    if any(field.span for _, field in choices):
        del pairs[MOST_ALTERNATIVES:]
    return [(text, replace(field, alternatives=pairs)) for text, field in choices]


def _below(found: Answers, key: Key) -> Answers:
    return {path[1:]: each for path, each in found.items() if path[:1] == (key,)}


def _joined(text: str, after: ValueSlot, parts: list[Written]) -> Written:
    fields = {at: field for part in parts for at, field in part.fields.items()}
    return Written(text, after, fields, {at: field for part in parts for at, field in part.left_out.items()})


def _surely(slot: ValueSlot | None) -> ValueSlot:
    assert slot is not None, "the engine takes its own ending"
    return slot


def leaf_values(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaf_values(inner, (*path, key))
    else:
        yield path, value
