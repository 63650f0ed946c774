"""Measure a grammar's terminals before Lark writes each into those that name it, which can double them each time."""

from graphlib import CycleError, TopologicalSorter
from typing import Any

_COST_OF_A_PART = 20
"""In characters."""

_FREE, _GROWTH = 200_000, 20
"""All terminals together may have this many characters, and this many more for each one in the grammar."""


def faulty_terminal(parsed: Any, length: int) -> tuple[str, str] | None:
    """A terminal that Lark should not be given, and why. `length` is that of the text that was parsed."""
    own: dict[str, int] = {}
    named: dict[str, list[str]] = {}
    declared: set[str] = set()
    for statement in parsed.iter_subtrees_topdown():
        if statement.data == "declare":
            declared.update(symbol.name for symbol in statement.children)
        elif statement.data == "override" and statement.children[0].data == "term":
            name = str(statement.children[0].children[0])
            own[name], named[name] = 0, []
            declared.discard(name)
        elif statement.data in ("term", "ignore"):
            name = str(statement.children[0]) if statement.data == "term" else "%ignore"
            for tree in statement.children[-1].iter_subtrees_topdown():
                leaves = [child for child in tree.children if not hasattr(child, "children")]
                named.setdefault(name, []).extend(leaf.name for leaf in leaves if hasattr(leaf, "name"))
                own[name] = own.get(name, 0) + sum(_COST_OF_A_PART + len(str(leaf)) for leaf in leaves)
    sizes: dict[str, int] = {}
    room = _FREE + _GROWTH * length
    try:
        for name in TopologicalSorter(named).static_order():
            if name != "%ignore" and not declared.isdisjoint(named.get(name, ())):
                return name, "is made of a terminal that is only declared"
            sizes[name] = own.get(name, 0) + sum(sizes[part] for part in named.get(name, ()))
            if (room := room - sizes[name]) < 0:
                return name, "is too large once the terminals in it are written out"
    except CycleError as error:
        return error.args[1][0], "contains itself, which only a rule can"
    return None
