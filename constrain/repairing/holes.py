"""Turn a plan into the text that is kept, and put what the model wrote into its holes."""

import copy
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from constrain.repairing.pins import Plan, counterparts
from constrain.repairing.sketches import Judge, first_faults
from constrain.schema.sources.json_syntax import JsonNode
from constrain.validation.trees import Unreadable, dump, is_container, members, pieces, pointer, set_members, walk

Change = tuple[str, str, str]
"""A JSON Pointer, what was done there, and what the sketch had."""

_SHOWN_ITEMS = 4
_HOLE = "\0"  # JSON has it only as an escape.


def drop_repeats(faults: dict[JsonNode, str]) -> list[Change]:
    """An item that breaks `uniqueItems` needs no other in its place."""
    repeats = {node: node.parent for node, fault in faults.items() if fault.startswith("items must be unique")}
    changes = [(pointer(node), "dropped", dump(node)) for node in repeats]
    for array in filter(None, set(repeats.values())):
        set_members(array, [each for each in members(array) if each not in repeats])
    return changes


def stretches(root: JsonNode, plan: Plan) -> list[str]:
    """The texts around the holes. A missing member of an object is two holes, its key and its value."""
    new_key = Unreadable(_HOLE)

    def planned(container: JsonNode) -> list[JsonNode]:
        staying = [each if each in plan.kept else _hole(each.key) for each in plan.staying(container)]
        return staying + [_hole(new_key)] * plan.missing(container)

    return "".join([text for _, text in pieces(root, planned)]).split(_HOLE)


@contextmanager
def abridged(root: JsonNode, faults: Collection[JsonNode], judge: Judge) -> Iterator[None]:
    """Leave out the sound items of long arrays, unless that changes the faults.

    The solver's work grows with the square of an array's length, and the model has to read it twice.
    """
    around = set[JsonNode | None]()
    for node in faults:
        while node not in around:
            around.add(node)
            node = node.parent or node
    arrays = [each for each in walk(root) if isinstance(each.value, list) and len(each.value) > _SHOWN_ITEMS]
    whole = {each: members(each) for each in arrays if each not in faults}

    def restore() -> None:
        for array, items in whole.items():
            set_members(array, items)

    for array, items in whole.items():
        set_members(array, [item for at, item in enumerate(items) if at < _SHOWN_ITEMS or item in around])
    try:
        if whole and first_faults(root, judge).keys() != set(faults):
            restore()
        yield
    finally:
        restore()


class Edits(NamedTuple):
    replaced: dict[JsonNode, JsonNode | None]
    """None for a node that is dropped."""

    added: dict[JsonNode, list[JsonNode]]


def edits_of(root: JsonNode, plan: Plan, written: JsonNode) -> Edits:
    """Nothing else is taken from `written`, which may spell a kept number another way."""
    others, edits = counterparts(root, written, plan), Edits({}, {})
    for node in walk(root):
        if node in plan.kept:
            staying = {others[each] for each in plan.staying(node)} if is_container(node) else ()
            edits.added[node] = [each for each in members(others[node]) if each not in staying]
        elif node.parent in plan.kept:
            edits.replaced[node] = others.get(node)
    return edits


def edited(root: JsonNode, edits: Edits) -> tuple[JsonNode, dict[JsonNode, JsonNode], list[Change]]:
    """A new value, the node of the sketch for each of its kept nodes, and what differs from the sketch."""
    copies, changes = {root: copy.copy(root)}, []
    for node in walk(root):
        if node in edits.replaced:
            changes.append((pointer(node), "rewritten" if edits.replaced[node] else "dropped", dump(node)))
        elif node in copies and is_container(node):
            copies |= {each: copy.copy(each) for each in members(node) if each not in edits.replaced}
            inner = [copies.get(each) or edits.replaced[each] for each in members(node)]
            set_members(copies[node], [*filter(None, inner), *edits.added.get(node, ())])
            changes += [(pointer(each), "added", "") for each in edits.added.get(node, ())]
    return copies[root], {new: node for node, new in copies.items()}, changes


def _hole(key: object) -> JsonNode:
    return JsonNode(Unreadable(_HOLE), 0, key=key)  # type: ignore[arg-type]
