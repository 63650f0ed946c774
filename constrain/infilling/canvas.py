"""An output whose tokens are chosen in any order.

A slot holds a token, or is masked, or is padding and adds no text. Only the slots of holes are ever masked or padding.

Invariant: a slot that is not masked never changes.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

MASK, PAD = -1, -2

Slots: TypeAlias = tuple[int, ...]


def tokens_in(slots: Iterable[int]) -> tuple[int, ...]:
    return tuple([slot for slot in slots if slot >= 0])


class MaskedRun(NamedTuple):
    """Masked slots with no text between them, and the tokens from there to the next gap."""

    slots: list[int]
    then: list[int]
    needs_text: bool

    def fits(self, tokens: Sequence[int]) -> bool:
        return self.needs_text <= len(tokens) <= len(self.slots)


class Canvas(NamedTuple):
    slots: Slots
    holes: tuple[range, ...]
    opens_with_text: bool = False
    """Whether the first slot cannot be padding."""

    @staticmethod
    def blank(size: int) -> Canvas:
        return Canvas((MASK,) * size, (range(size),))

    @property
    def masked(self) -> list[int]:
        return [at for at, slot in enumerate(self.slots) if slot == MASK]

    def can_pad(self, at: int) -> bool:
        return at > 0 or not self.opens_with_text

    def with_token(self, at: int, token: int) -> Canvas:
        """Padding also takes the masked slots that directly follow it in its hole."""
        end = at + 1
        if token == PAD:
            stop = next(hole.stop for hole in self.holes if at in hole)
            while end < stop and self.slots[end] == MASK:
                end += 1
        return self._replace(slots=(*self.slots[:at], *[token] * (end - at), *self.slots[end:]))

    def gaps(self) -> tuple[list[int], list[MaskedRun]]:
        """The tokens before the first gap, and the gaps."""
        opening: list[int] = []
        gaps: list[MaskedRun] = []
        for at, slot in enumerate(self.slots):
            if slot >= 0:
                (gaps[-1].then if gaps else opening).append(slot)
            elif slot == MASK:
                if not gaps or gaps[-1].then:
                    gaps.append(MaskedRun([], [], not self.can_pad(at)))
                gaps[-1].slots.append(at)
        return opening, gaps

    def filled(self, fillings: Sequence[Sequence[int]]) -> Slots:
        """With some tokens at the start of each gap, and padding after them."""
        slots = [PAD if slot == MASK else slot for slot in self.slots]
        for gap, tokens in zip(self.gaps()[1], fillings, strict=True):
            for at, token in zip(gap.slots[: len(tokens)], tokens, strict=True):
                slots[at] = token
        return tuple(slots)

    def agrees_with(self, slots: Slots) -> bool:
        return len(slots) == len(self.slots) and all(
            own in (MASK, other) for own, other in zip(self.slots, slots, strict=True)
        )
