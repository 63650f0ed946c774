"""Every kind of operand, on vocabularies with control tokens and a dropped leading space."""

import random

import pytest

import constrain
from constrain import Contains, Excludes, JsonSchema, Lark, LimitError, Regex, Text, UnsatisfiableError
from support.positions import consistent_walk
from support.reference import vocabulary_from
from tokenizer_index import Vocabulary

SAMPLES = ['[true, false];"a é"(x) ab;;', ' (x)"b";[] é((x))a ']
LEAVES = [
    JsonSchema({"type": "array", "items": {"type": "boolean"}}),
    JsonSchema({"type": "string"}),
    Lark('start: "(" start ")" | "x"'),
    Lark('start: ("(" start ")")?'),
    Text(stop=";", max_tokens=2),
    Text(stop=["<m>", ";"]),
    Text(max_tokens=1),
    "<m>" + Regex("a?"),
    Regex(" ?[abé]+"),
]


def random_combination(rng, depth):
    if not depth:
        return rng.choice(LEAVES)
    first, kind = random_combination(rng, depth - 1), rng.choice("++|r&")
    if kind == "r":
        return first.repeat(rng.randint(0, 2), rng.choice([2, None]))
    if kind == "&":
        return first & rng.choice([Contains(["a"]), Excludes([";;", "[]"]), Regex("(?s).{0,12}")])
    second = random_combination(rng, rng.randrange(depth))
    return first + second if kind == "+" else first | second


@pytest.mark.parametrize("seed", range(30))
def test_masks_budgets_and_validation_agree(seed):
    rng = random.Random(seed)
    tokens = [*vocabulary_from(SAMPLES, rng, 80, 5).tokens, None]
    size = len(tokens)
    vocabulary = Vocabulary(tokens, [size - 2], {"<m>": size - 1}, strips_leading_space=seed % 2 == 1)
    while True:
        constraint = random_combination(rng, 2)
        try:
            constrain.compile(constraint, vocabulary)
        except (UnsatisfiableError, LimitError):
            continue
        break
    assert constrain.validate(consistent_walk(constraint, vocabulary, rng, 5, slack=5), constraint)
