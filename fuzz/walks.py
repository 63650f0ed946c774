"""Drive a constraint through its matcher, a byte a token."""

import random
from collections.abc import Iterator

import constrain
from constrain.engine import CompiledConstraint
from tokenizer_index import Vocabulary

_BYTES = Vocabulary([*(bytes([byte]) for byte in range(256)), None], eos_ids=[256])
_LIMITS = constrain.Limits(search_steps=2_000, automaton_states=500, instance_length=500)
"""Low, so that an input which only takes long is refused before it counts as a hang."""


def compiled_for_bytes(constraint: constrain.Constraint) -> CompiledConstraint:
    return constrain.compile(constraint, _BYTES, limits=_LIMITS)


def accepts(compiled: CompiledConstraint, text: str) -> bool:
    matcher = compiled.matcher()
    return all(map(matcher.advance, text.encode())) and matcher.is_accepting()


def outputs(compiled: CompiledConstraint, alphabet: str, steps: int) -> Iterator[str]:
    """The completion at each step of a random walk. The matcher must take its own endings."""
    rng, matcher, text = random.Random(alphabet), compiled.matcher(), b""
    letters = sorted({letter for letter in alphabet.encode() if letter < 0x80})
    for _ in range(steps):
        output = (text + matcher.completion()).decode()
        assert accepts(compiled, output), output
        yield output
        rng.shuffle(letters)
        if (letter := next(filter(matcher.advance, letters), None)) is None:
            return
        text += bytes([letter])
