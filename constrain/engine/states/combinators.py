"""Sequence, choice, repetition and intersection, for constraints of any kind that are already open."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from constrain import automata
from constrain.automata import ANY_CHAR
from constrain.engine.protocol import Accept, Opening, State, Workspace, ending_text
from constrain.engine.scan.language import Node, start_node
from constrain.engine.spelling import ending_characters
from constrain.engine.states.either import Branches
from constrain.engine.states.joint_completion import NO_ENDING
from constrain.engine.states.product import Product
from constrain.engine.states.repetition import Repetition
from constrain.errors import LimitError
from constrain.stack import descend

EMPTY_TEXT = Opening(lambda then: then or Accept(), bytes)


def in_sequence(parts: Sequence[Opening]) -> Opening:
    def enter(then: State | None) -> State:
        for part in reversed(parts):
            then = descend(part.enter, then)
        return then or Accept()

    return Opening(enter, _ending_bytes_of(parts))


def any_of(ways: Sequence[Opening]) -> Opening:
    if len(ways) == 1:
        return ways[0]
    ordered = sorted(ways, key=lambda way: len(ending_text(way.enter(None), {})))
    return Opening(lambda then: Branches(tuple([way.enter(then) for way in ordered])), _ending_bytes_of(ways))


def repeated(body: Opening, low: int, high: int | None, workspace: Workspace) -> Opening:
    if body.enter(None).accepting:  # Empty rounds make up any count, and only the others need reading.
        not_empty = start_node(automata.repeat(automata.chars(ANY_CHAR), 1, None), workspace.limits)
        assert not_empty is not None
        if (rest := both(body, not_empty, workspace)) is None:
            return EMPTY_TEXT
        body, low = rest, 0
    return EMPTY_TEXT if high == 0 else Opening(Repetition(body.enter, low, high, workspace).enter, body.ending_bytes)


def both(inner: Opening, regular: Node, workspace: Workspace) -> Opening | None:
    """None if the two are proved to have no text in common."""
    product = Product(inner.enter, regular, workspace)
    if product.first_ending is NO_ENDING:
        return None
    if (first := product.first_ending) is None:
        raise LimitError(
            "Limits.search_steps",
            "no text was found that both sides of & accept, and there may be none",
            "Check that they can agree, or pass a larger Limits(search_steps=...)",
        )
    return Opening(product.enter, lambda: inner.ending_bytes() + ending_characters(regular.terms).encode() + first)


def _ending_bytes_of(parts: Sequence[Opening]) -> Callable[[], bytes]:
    return lambda: b"".join([part.ending_bytes() for part in parts])
