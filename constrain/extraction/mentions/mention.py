"""A stretch of a text that stands for a number or a time."""

from typing import NamedTuple, TypeAlias

Span: TypeAlias = tuple[int, int]


class Mention(NamedTuple):
    span: Span
    readings: tuple[str, ...]
    """The JSON of each thing that it may mean, the likeliest first."""

    is_ambiguous: bool = False
    """Whether it has several meanings, or one that rests on something which the text does not say."""


def overlap(one: Span | None, other: Span | None) -> bool:
    return one is not None and other is not None and one[0] < other[1] and other[0] < one[1]
