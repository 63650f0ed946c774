"""Write the kept text of a repair in the model's place, so that the model is called only for the holes.

Invariant: this only saves work. The constraint pins what is kept, so where an output spells that another way, the
model is asked from there on.
"""

import json
from collections.abc import Callable, Sequence

import numpy as np

from constrain.chat.prompting import usual_tokens
from constrain.models.protocol import Logits, Model, Output, ScoringSession, Session

_UNWANTED = -100.0  # Finite, so that a decoder has a way on if the mask refuses the dictated token.
_VALUE = json.JSONDecoder(parse_int=str, parse_float=str)


class Dictation(ScoringSession):
    """`stretches` are the kept texts. Between each two, the model writes one JSON value."""

    def __init__(self, model: Model, session: Session, stretches: list[str], spell: Callable[[Output], bytes]) -> None:
        self._model, self._session, self._stretches, self._spell = model, session, stretches, spell
        self._origin: Output = ()
        self._tokens: Output = ()
        """The latest dictated tokens, which follow `_origin`."""

    def score(self, outputs: Sequence[Output]) -> Logits:
        dictated = list(map(self._next_token, outputs))
        asked = [at for at, token in enumerate(dictated) if token is None]
        answers = self._session.score([outputs[at] for at in asked]) if asked else None
        self.model_calls = self._session.model_calls
        width = self._model.width or len(self._model.vocabulary)
        rows = np.full((len(outputs), width), _UNWANTED, np.float32)
        for row, token in zip(rows, dictated, strict=True):
            if token is not None:
                row[token] = 0.0
        if answers is not None:
            rows[asked] = answers[:, :width]
        return rows

    def _next_token(self, output: Output) -> int | None:
        done = len(output) - len(self._origin)
        if not (0 <= done < len(self._tokens) and output == self._origin + self._tokens[:done]):
            self._origin, self._tokens, done = output, self._tokens_after(output), 0
        return self._tokens[done] if self._tokens else None

    def _tokens_after(self, output: Output) -> Output:
        try:
            text, at = self._spell(output).decode(), 0
            for count, stretch in enumerate(self._stretches, 1):
                is_last = count == len(self._stretches)
                if stretch.startswith(text[at:]):
                    tokens = usual_tokens(self._model, stretch[len(text) - at :], "sketch")
                    # The last token before a hole is the model's, as it may join the start of the value.
                    return (*tokens, self._model.vocabulary.eos_ids[0]) if is_last else tokens[:-1]
                if is_last or not text.startswith(stretch, at):
                    break
                _, at = _VALUE.raw_decode(text, at + len(stretch))
                if at == len(text) and text[-1].isdigit():
                    break
        except (ValueError, RecursionError):  # Inside a character or a hole.
            pass
        return ()
