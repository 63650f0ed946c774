"""What a fuzzing target is, and the means to read the fuzzer's bytes. Only the runner needs atheris."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

_Option = TypeVar("_Option")


class Target(NamedTuple):
    check: Callable[[bytes], bool]
    """Raises for a finding. True if the input was taken and compared with an oracle, and false if it was refused."""

    seeds: Sequence[bytes]
    words: Sequence[str] = ()
    """Pieces of the syntax, for the fuzzer to insert."""

    longest: int = 200
    """In bytes."""


def encoded(*texts: str) -> list[bytes]:
    return [text.encode() for text in texts]


def as_text(data: bytes) -> str:
    return data.decode(errors="ignore")


class Choices:
    """Reads bytes as decisions, so that a small mutation makes a small change. At their end it takes first options."""

    def __init__(self, data: bytes) -> None:
        self._bytes = iter(data)

    def below(self, count: int) -> int:
        return next(self._bytes, 0) % count

    def among(self, options: Sequence[_Option]) -> _Option:
        return options[self.below(len(options))]
