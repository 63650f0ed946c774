"""Sequence, choice, repetition and intersection, for constraints of any kind that are already open."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from constrain import automata
from constrain.automata import ANY_CHAR
from constrain.engine.protocol import Accept, Fragment, State, completion_text
from constrain.engine.scan.language import TermNode, start_node
from constrain.engine.spelling import completion_characters
from constrain.engine.states.either import RankedEither
from constrain.engine.states.joint_completion import NO_COMPLETION
from constrain.engine.states.product import Product
from constrain.engine.states.repetition import Rounds
from constrain.engine.workspace import Workspace
from constrain.errors import LimitError
from constrain.stack import descend

EMPTY_TEXT = Fragment(lambda then: then or Accept(), bytes)


def in_sequence(parts: Sequence[Fragment]) -> Fragment:
    def enter(then: State | None) -> State:
        for part in reversed(parts):
            then = descend(part.enter, then)
        return then or Accept()

    return Fragment(enter, _completion_bytes_of(parts))


def any_of(ways: Sequence[Fragment], workspace: Workspace) -> Fragment:
    if len(ways) == 1:
        return ways[0]
    ordered = ways
    if workspace.alphabet is not None:  # Text alone needs no completion, let alone a short one.
        ordered = sorted(ways, key=lambda way: len(completion_text(way.enter(None), {})))
    return Fragment(lambda then: RankedEither(tuple([way.enter(then) for way in ordered])), _completion_bytes_of(ways))


def repeated(body: Fragment, low: int, high: int | None, workspace: Workspace) -> Fragment:
    if body.enter(None).accepting:  # Empty rounds make up any count, and only the others need reading.
        not_empty = start_node(automata.repeat(automata.chars(ANY_CHAR), 1, None), workspace.limits)
        assert not_empty is not None
        if (rest := both(body, not_empty, workspace)) is None:
            return EMPTY_TEXT
        body, low = rest, 0
    return EMPTY_TEXT if high == 0 else Fragment(Rounds(body.enter, low, high, workspace).enter, body.completion_bytes)


def both(inner: Fragment, regular: TermNode, workspace: Workspace) -> Fragment | None:
    """None if the two are proved to have no text in common."""
    product = Product(inner.enter, regular, workspace)
    if product.first_completion is NO_COMPLETION:
        return None
    if (first := product.first_completion) is None and workspace.alphabet is not None:
        raise LimitError(
            "Limits.search_steps",
            "no text was found that both sides of & accept, and there may be none",
            "Check that they can agree, or pass a larger Limits(search_steps=...)",
        )
    return Fragment(
        product.enter, lambda: inner.completion_bytes() + completion_characters(regular.terms).encode() + (first or b"")
    )


def _completion_bytes_of(parts: Sequence[Fragment]) -> Callable[[], bytes]:
    return lambda: b"".join([part.completion_bytes() for part in parts])
