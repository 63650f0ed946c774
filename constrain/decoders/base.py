"""The class of all decoders, the library's and its users'."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from constrain.decoders.outside import supervise
from constrain.decoders.protocol import Decoded, Decoding, Request, following_on


class Decoder(ABC):
    """To write one, define `decode` as a generator that yields `Question`s and returns the tokens of an output.

    What a subclass outside this package settles and returns is checked against the constraint, and then scored.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        supervise(cls)

    @abstractmethod
    def decode(self, request: Request) -> Decoding[Decoded]:
        """Produce one output, with no randomness but the request's."""

    def decode_after(self, request: Request, tokens: Sequence[int]) -> Decoding[list[int]]:
        """The tokens of an output that begins with `tokens`, such as a roll-out of a search."""
        kept, cursor = tuple(tokens), request.start
        for position, token in enumerate(kept):
            if (following := cursor.after(token)) is None or following.is_finished:
                raise ValueError(f"tokens[{position}]: no output goes on after {token}. Take tokens from a cursor.")
            cursor = following
        rest = replace(request, prompt_ids=[*request.prompt_ids, *kept], start=cursor, written=request.written + kept)
        return [*kept, *(yield from following_on(kept, self.decode(rest), settles=False)).token_ids]

    def decode_many(self, request: Request, n: int) -> Iterator[Decoding[Decoded]]:
        """A decoding for each of at most `n` outputs. Each is run to its end before the next is asked for."""
        return (self.decode(request) for _ in range(n))
