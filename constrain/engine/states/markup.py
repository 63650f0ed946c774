"""The fixed text of a chat template, such as `<parameter=…>\\n`, as states.

A marker is the control token of its name if the vocabulary has one. Layout is free, since a model that is refused the
line break it wants may write something else.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from itertools import groupby

from constrain import automata
from constrain.automata import Term
from constrain.engine.protocol import Accept, State
from constrain.engine.scan.language import start_node
from constrain.engine.states.either import RankedEither
from constrain.engine.states.exact_bytes import ControlToken
from constrain.engine.states.text import TextState
from constrain.engine.workspace import Workspace

MarkupPiece = Term | str
"""A string is the name of a control token."""

LAYOUT = r"[ \t]*\n\s*|(?<=[,:]) "
_SLOT = "[\ue000-\ue00f]"
_SPARE_SPACES = 8


def spaces(usual: int = 0) -> Term:
    return automata.python_regex(rf"[ \t\r\n]{{0,{usual + _SPARE_SPACES}}}")


def first_possible(ways: Iterable[State | None]) -> State | None:
    """The first that is possible gives the completion."""
    possible = tuple(filter(None, ways))
    return RankedEither(possible) if len(possible) > 1 else next(iter(possible), None)


class Markup:
    def __init__(self, workspace: Workspace, texts: Iterable[str]) -> None:
        """`texts` are all that will be written. Their control tokens are admitted now, before any mask is kept."""
        self._workspace, everything = workspace, "\0".join(texts)
        self._control: list[str] = []
        if (alphabet := workspace.alphabet) is not None:
            ids, ends = alphabet.vocabulary.control, alphabet.vocabulary.eos_ids
            self._control = [name for name in ids if name in everything and ids[name] not in ends]
            for name in self._control:
                alphabet.admit(name)
        names = map(re.escape, sorted(self._control, key=len, reverse=True))
        self._cuts = re.compile(f"({'|'.join([*names, _SLOT, LAYOUT])})")

    def pieces(self, text: str, slots: Mapping[str, Term] | None = None) -> list[MarkupPiece]:
        """Characters from U+E000 on stand for `slots`."""

        def piece(part: str) -> MarkupPiece:
            if slots and part in slots:
                return slots[part]
            return part if part in self._control else spaces(len(part)) if part.isspace() else automata.literal(part)

        return [piece(part) for part in self._cuts.split(text) if part]

    def state(self, pieces: Iterable[MarkupPiece], then: State | None) -> State | None:
        """None if the pieces allow no text. As `then`, None is the end of the output."""
        runs = [list(run) for _, run in groupby(pieces, lambda piece: isinstance(piece, str))]
        for run in reversed(runs):
            if terms := [piece for piece in run if not isinstance(piece, str)]:
                if (node := start_node(automata.concat(*terms), self._workspace.limits)) is None:
                    return None
                then = TextState(node, then)
                continue
            assert self._workspace.alphabet is not None
            for name in reversed(run):
                then = ControlToken(self._workspace.alphabet, str(name), then)
        return then or Accept()
