"""Numbers for a search's outputs and their texts, so that neither is copied or hashed to extend it."""

from collections.abc import Iterable

from constrain.models.protocol import Output

ROOT = 0
"""The number of the empty output, and of the empty text."""


class Prefixes:
    """Two tries, of tokens and of bytes. Equal outputs get the same number, and so do equal texts."""

    def __init__(self) -> None:
        self._outputs: dict[tuple[int, int], int] = {}
        self._steps = [(ROOT, -1)]
        self._texts: dict[int, int] = {}
        self._recent: dict[int, Output] = {}

    def output_after(self, output: int, token: int) -> int:
        if (number := self._outputs.setdefault(step := (output, token), len(self._steps))) == len(self._steps):
            self._steps.append(step)
        return number

    def text_after(self, text: int, data: bytes) -> int:
        for byte in data:
            text = self._texts.setdefault(text << 8 | byte, len(self._texts) + 1)
        return text

    def without_last(self, output: int) -> int:
        return self._steps[output][0]

    def spell(self, outputs: Iterable[int]) -> list[Output]:
        """Their tokens, for the model. One that goes on from an output of the last call takes a single copy."""
        spelt = [(output, self._tokens(output)) for output in outputs]
        self._recent = dict(spelt)
        return [tokens for _, tokens in spelt]

    def _tokens(self, output: int) -> Output:
        added = []
        while output != ROOT and output not in self._recent:
            output, token = self._steps[output]
            added.append(token)
        return self._recent.get(output, ()) + tuple(reversed(added))
