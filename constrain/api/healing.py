"""Take the end off a prompt, so that the model is not misled by where its last token happens to stop.

Had the text gone on, the tokenizer might have split the prompt's end otherwise. A *cover* is one such way: the usual
tokens for a part of the end, and then one token that reaches its last byte or goes past it.

    prompt    un  bel  i        covers    un  bel  i…        un  belie…        unbelievable

The probability of a text that begins with the prompt is the sum over its covers (Phan et al., 2025; Vieira et al.,
2025). That is exact for a model that gives other splits no probability.
"""

from collections.abc import Iterator
from contextlib import closing, suppress
from typing import Literal, TypeVar

import numpy as np
from numpy.typing import NDArray

from constrain.chat.prompting import usual_tokens
from constrain.decoders.protocol import Decoding, Question, resume
from constrain.decoders.scores import log_softmax
from constrain.engine.alphabet import Alphabet
from constrain.errors import UnsatisfiableError, UnsupportedError
from constrain.models.masked import MaskedModel
from constrain.models.prompts import without_last
from constrain.models.protocol import Logits, Model, Output
from tokenizer_index import Vocabulary
from tokenizer_index.trie import unpack

T = TypeVar("T")
Heal = bool | Literal["exact"]
_LONGEST_TOKEN = 128  # Bytes.
_OFF_THE_TREE = -200.0  # Not minus infinity, since the constraint or the budget may leave no cover.


class Covers:
    """The tree of covers of `lead`. Its nodes get the probabilities of their branches, given that text."""

    def __init__(self, vocabulary: Vocabulary, lead: bytes, trunks: set[Output]) -> None:
        self._vocabulary, self._lead = vocabulary, lead
        self._nodes = sorted({trunk[:length] for trunk in trunks for length in range(len(trunk) + 1)})
        self._rows: dict[Output, Logits] = {}

    def around(self, decoding: Decoding[T]) -> Decoding[T]:
        if not self._rows:
            self._weigh((yield Question(self._nodes)))
        with closing(decoding):
            step = resume(decoding)
            while isinstance(step, Question):
                rows = yield step
                if any(output in self._rows for output in step.outputs):
                    rows = np.stack([self._rows.get(*pair) for pair in zip(step.outputs, rows, strict=True)])
                step = resume(decoding, rows)
        return step

    def _weigh(self, rows: Logits) -> None:
        below: dict[Output, dict[int, float]] = {}
        for node, logits in reversed(list(zip(self._nodes, rows, strict=True))):  # Children come first.
            spelt = sum(len(self._vocabulary.tokens[token] or b"") for token in node)
            own, factors = log_softmax(logits, len(node)), np.full(len(logits), _OFF_THE_TREE)
            factors[_beginning_with(self._lead[spelt:], self._vocabulary)] = 0
            for token, log_mass in below.get(node, {}).items():
                factors[token] = log_mass
            self._rows[node] = own + factors
            if node:
                below.setdefault(node[:-1], {})[node[-1]] = float(np.logaddexp.reduce(self._rows[node]))


def healed(model: Model, prompt_ids: list[int], heal: Heal) -> tuple[list[int], bytes, Covers | None]:
    """What is left of the prompt, and the bytes that the output then has to begin with."""
    if isinstance(heal, str) and heal != "exact":
        raise ValueError(f'heal: {heal!r:.60} is not a choice. Pass True, False or "exact".')
    if not heal:
        return prompt_ids, b"", None
    if not model.continues_prompt:
        raise UnsupportedError("heal", "this model's output does not continue its prompt", "Leave the option out")
    if heal == "exact" and isinstance(model, MaskedModel):
        raise UnsupportedError("heal", "a masked model gives no probability to a prompt's tokens", "Pass heal=True")
    alphabet, pieces = Alphabet(model.vocabulary), list[bytes]()
    for token in reversed(prompt_ids[-(_LONGEST_TOKEN if heal == "exact" else 1) :]):
        if (piece := alphabet.piece(token)) is None:
            break
        pieces.insert(0, piece)
    if not pieces:
        return prompt_ids, b"", None
    if heal != "exact":
        return without_last(prompt_ids), pieces[0], None

    text = b"".join(pieces)
    lengths = range(1, min(len(text), _LONGEST_TOKEN) + 1)
    ends = [length for length in lengths if len(_beginning_with(text[-length:], model.vocabulary))]
    count = next(n for n in range(1, len(pieces) + 1) if sum(map(len, pieces[-n:])) >= max(ends, default=0))
    lead, taken = b"".join(pieces[-count:]), tuple(prompt_ids[-count:])
    trunks = {taken[:-1], *(trunk for length in ends for trunk in _spellings(model, lead[:-length]))}
    for _ in taken:
        prompt_ids = without_last(prompt_ids)
    return prompt_ids, lead, Covers(model.vocabulary, lead, trunks)


def _spellings(model: Model, data: bytes) -> Iterator[Output]:
    with suppress(UnicodeDecodeError, UnsatisfiableError):
        yield usual_tokens(model, data.decode(), "heal")
        return
    if (tokens := model.vocabulary.trie.tokenize(data)) is not None:
        yield tokens


def _beginning_with(data: bytes, vocabulary: Vocabulary) -> NDArray[np.int32]:
    *before, view = vocabulary.trie.root.along(data)
    return unpack(view.tokens + view.tokens_below() if len(before) == len(data) else b"")
