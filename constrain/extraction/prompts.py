"""The two prompts in which a text is read, and the overlapping pieces of a text that is too long for them.

*Forward*, the model is given a field and writes its value: `city: Oslo`. *Backward*, it is given the value and names
the field: `- Oslo is the city`. A small model's mistakes in the two differ, so what passes both is mostly right.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from constrain.chat.prompting import encode_prompt
from constrain.constraints import JsonSchema
from constrain.errors import BudgetError
from constrain.extraction.document import Conventions, SourceText
from constrain.extraction.examples import AnswerLine, Example, option_text, worked
from constrain.extraction.mentions.mention import Span
from constrain.extraction.questions.asking import OpenPrompt
from constrain.extraction.shape import Leaf, Shape, joined, parts_of, shape_of
from constrain.extraction.stock_examples import STOCK_EXAMPLES
from constrain.models.prompts import shared_length
from constrain.models.protocol import Model, Output

_ORDER = "Extract what the text states, in its own words."
_ENOUGH_EXAMPLES = 3
_OPTIONS_SHOWN = 30
_LEAST_ROOM, _ROOM_WORTH_EXAMPLES, _LONGEST_ANSWER, _LONGEST_PIECE = 48, 400, 768, 4096
_OVERLAP = 1 / 5


class TextPiece(NamedTuple):
    words: list[Span]
    own_end: int
    """A list's item that begins after this is left to the next piece, which sees more of it."""

    forward: OpenPrompt
    backward: OpenPrompt


def forward_line(label: str, answer: str) -> str:
    return f"{label}: {answer}\n"


def backward_lead(answer: str) -> str:
    return f"- {answer} is the"


def named_leaves(
    node: Shape, name: str, enclosing: tuple[Shape, ...] = ()
) -> Iterator[tuple[str, Leaf, tuple[Shape, ...]]]:
    """Each with the series that it is in. A record inside itself is shown once more, and no deeper."""
    for _, label, part in parts_of(node, name):
        if isinstance(part, Leaf):
            yield label, part, enclosing
        elif part not in enclosing:
            yield from named_leaves(part.item, label, (*enclosing, part))


def in_brief(shape: Shape) -> str:
    """A line for each field if any has more to say than its name, and otherwise one for all."""
    notes = {name: _notes(leaf, enclosing) for name, leaf, enclosing in named_leaves(shape, shape.name)}
    notes = {**dict(_described(shape, shape.name)), **notes}
    if not any(notes.values()):
        return f"Fields: {', '.join(notes)}\n"
    about = f"{notes.pop('')}\n" if "" in notes else ""
    return f"{about}Fields:\n" + "".join(
        f"- {name} ({note})\n" if note else f"- {name}\n" for name, note in notes.items()
    )


def _notes(leaf: Leaf, enclosing: tuple[Shape, ...]) -> str:
    options = [option_text(option) for option in leaf.options[:_OPTIONS_SHOWN]]
    kinds = [kind for kind in leaf.kinds if kind != "string"]
    choice = " or ".join([*options, *["..."] * (len(leaf.options) > _OPTIONS_SHOWN), *kinds])
    return "; ".join(filter(None, [leaf.description, choice, "a list" * bool(enclosing)]))


def _described(node: Shape, name: str, enclosing: tuple[Shape, ...] = ()) -> Iterator[tuple[str, str]]:
    """The descriptions of records and lists."""
    if node not in enclosing and not isinstance(node, Leaf):
        if node.description:
            yield name, node.description
        for inner in node.members.values() if hasattr(node, "members") else [vars(node)["item"]]:
            yield from _described(inner, joined(name, inner.name), (*enclosing, node))


@cache
def _stock() -> list[tuple[str, Example]]:
    shapes = [shape_of(JsonSchema(schema)) for schema, _, _ in STOCK_EXAMPLES]
    return [
        (in_brief(shape), worked(shape, text, value, Conventions(), index))
        for index, (shape, (_, text, value)) in enumerate(zip(shapes, STOCK_EXAMPLES, strict=True))
    ]


class Prompts:
    def __init__(
        self,
        model: Model,
        shape: Shape,
        examples: Sequence[Example],
        instructions: str | None,
        piece_tokens: int | None,
    ) -> None:
        self._model, self._examples = model, examples
        self._heading = f"{instructions}\n{in_brief(shape)}" if instructions else in_brief(shape)
        self._stock = _stock() if len(examples) < _ENOUGH_EXAMPLES else []
        if (room := self._room()) is not None and room < _ROOM_WORTH_EXAMPLES and self._stock:
            self._stock = []
            room = self._room()
        if room is not None and room < _LEAST_ROOM:
            problem = f"with the examples it leaves {max(room, 0)} tokens of the model's context for a text"
            raise BudgetError("schema", problem, "Give fewer examples or fields, or use a model with a longer context")
        self.answer_tokens = _LONGEST_ANSWER if room is None else min(_LONGEST_ANSWER, room // 3)
        most = _LONGEST_PIECE if room is None else room - self.answer_tokens
        if piece_tokens is not None and room is not None and piece_tokens > most:
            problem = f"the model's context has room for {most} tokens of text"
            raise BudgetError("piece_tokens", problem, "Pass that or less, or leave the option out", most)
        self._piece_tokens = piece_tokens or min(most, _LONGEST_PIECE)
        self._openings = [self._opening(is_forward) for is_forward in (True, False)]

    def pieces(self, document: SourceText) -> list[TextPiece]:
        words, pieces, first = document.words, [], 0
        while True:
            count = min(len(words) - first, self._piece_tokens)
            while (
                size := len(self._model.tokenize(document[words[first][0], words[first + count - 1][1]]))
            ) > self._piece_tokens:
                if count == 1:
                    problem = f"the word at character {words[first][0]} alone takes {size} tokens"
                    raise BudgetError("text", problem, "Remove it, or pass a larger piece_tokens", size)
                count = max(1, min(count - 1, count * self._piece_tokens // size))
            end, shared = first + count, int(count * _OVERLAP)
            own_end = words[end - 1 - shared // 2][1] if end < len(words) else len(document.text)
            text = document[words[first][0], words[end - 1][1]]
            pieces.append(TextPiece(words[first:end], own_end, self._context(text, True), self._context(text, False)))
            if end == len(words):
                return pieces
            first = end - shared

    def is_forward(self, context: OpenPrompt) -> bool:
        return context.opening == self._openings[0]

    def _room(self) -> int | None:
        rooms = [self._model.room(self._encoded("", is_forward)) for is_forward in (True, False)]
        return None if None in rooms else min(room or 0 for room in rooms)

    def _opening(self, is_forward: bool) -> Output:
        one, other = self._encoded("a", is_forward), self._encoded("Z", is_forward)
        return one[: max(0, shared_length(one, other) - 1)]

    def _context(self, text: str, is_forward: bool) -> OpenPrompt:
        tokens, opening = self._encoded(text, is_forward), self._openings[not is_forward]
        opening = opening[: shared_length(opening, tokens)]
        return OpenPrompt(opening, tokens[len(opening) :])

    def _encoded(self, text: str, is_forward: bool) -> Output:
        turns: list[str] = []
        for heading, example in self._stock:
            turns += [f"{heading}Text: {example.text}", _answer(example.lines, is_forward)]
        own = len(turns)
        for example in self._examples:
            turns += [f"Text: {example.text}", _answer(example.lines, is_forward)]
        turns.append(f"Text: {text}")
        turns[own] = self._heading + turns[own]
        turns[0] = f"{_ORDER}\n{turns[0]}"
        if self._model.template is None:
            return tuple(encode_prompt(self._model, "\n".join(turns) + "\n", None))
        messages = [{"role": "assistant" if at % 2 else "user", "content": turn} for at, turn in enumerate(turns)]
        return tuple(encode_prompt(self._model, messages, None))


def _answer(lines: list[AnswerLine], is_forward: bool) -> str:
    if is_forward:
        return "".join(forward_line(line.label, line.answer) for line in lines)
    return "".join(f"{backward_lead(line.answer)} {line.name}\n" for line in lines if line.is_quoted)
