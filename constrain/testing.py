"""Hold a decoder to a distribution, on a model and a language that are small enough to enumerate.

The model has bigrams over two letters. The language is the example of "Grammar-Aligned Decoding" (Park et al., 2024),
in which masking and conditioning are far apart.
"""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from constrain.api.batch import generate_batch
from constrain.api.generate import generate, generate_many
from constrain.api.stream import stream
from constrain.constraints import Regex
from constrain.decoders import Decoder
from constrain.models import FunctionModel
from tokenizer_index import Vocabulary

__all__ = ["check_decoder"]

Distribution = Mapping[str, float]

BITS = Vocabulary([b"0", b"1", None], eos_ids=[2])
BIGRAMS = {None: (0.6, 0.3, 0.1), 0: (0.3, 0.5, 0.2), 1: (0.3, 0.4, 0.3)}
PATTERN = "00000|1[01]{4}"
LANGUAGE = ["00000", *("1" + "".join(bits) for bits in itertools.product("01", repeat=4))]


def bigram_model(bigrams: Mapping[int | None, Sequence[float]]) -> FunctionModel:
    """Its logits are not normalised, as a network's are not."""
    return FunctionModel(BITS, lambda ids: np.log(bigrams[ids[-1] if ids else None]) + 7)


TOY = bigram_model(BIGRAMS)


def check_decoder(
    decoder: Decoder,
    follows: Literal["masked", "true", "greedy", "best"] | Callable[[Distribution, Distribution], Distribution],
    *,
    draws: int = 1000,
    seed: int = 0,
) -> None:
    """Raise `AssertionError` unless the decoder draws from a distribution, and a seed gives the same on every path.

    `follows` is "masked", as `Sample`; "true", as `Cars`; "greedy"; "best", the most probable valid output; or a
    function that makes a distribution of texts from the masked one and the true one.
    """
    masked, true = masked_distribution(LANGUAGE), true_distribution(LANGUAGE)
    named = {"masked": masked, "true": true, "greedy": {"00000": 1.0}, "best": {max(true, key=true.__getitem__): 1.0}}
    if not callable(follows) and follows not in named:
        raise ValueError(f"follows: {follows!r:.60} is not a choice. Pass one of {list(named)}, or a function.")
    expected = follows(masked, true) if callable(follows) else named[follows]
    language, options = Regex(PATTERN), dict[str, Any](decoder=decoder, max_tokens=5)
    texts = [each.text for each in generate_many(TOY, language, n=draws, seed=seed, **options)]
    if len(texts) < draws:  # A search gives each output once.
        texts = [generate(TOY, language, seed=seed + each, **options).text for each in range(draws)]
    if not is_drawn_from(texts, expected):
        counts = Counter(texts)
        lines = [
            f"{text}  {counts[text]:6}  {draws * expected.get(text, 0):8.1f}" for text in sorted({*counts, *expected})
        ]
        raise AssertionError("\n".join([f"{decoder!r} does not follow it:", "text    drawn  expected", *lines]))
    seeds = range(seed, seed + 8)
    alone = [generate(TOY, language, seed=each, **options).text for each in seeds]
    batched = generate_batch(TOY, language, [None] * len(seeds), seed=seeds, progress=False, **options)
    streamed = ["".join(stream(TOY, language, seed=each, on_budget="ignore", **options)) for each in seeds]
    if not alone == [getattr(each, "text", each) for each in batched] == streamed:
        raise AssertionError(f"{decoder!r} gives other outputs for the same seeds. Draw only from request.rng.")


def probability(word: str) -> float:
    """The toy's own, of a word and EOS."""
    tokens = [*map(int, word), 2]
    return math.prod(BIGRAMS[before][token] for before, token in zip([None, *tokens], tokens, strict=False))


def true_distribution(language: Sequence[str]) -> dict[str, float]:
    total = sum(map(probability, language))
    return {word: probability(word) / total for word in language}


def masked_distribution(language: Sequence[str], temperature: float = 1.0) -> dict[str, float]:
    result = dict.fromkeys(language, 1.0)
    for word in language:
        for position, symbol in enumerate(word + "$"):
            allowed = {(other + "$")[position] for other in language if other.startswith(word[:position])}
            row = BIGRAMS[int(word[position - 1]) if position else None]
            weights = {option: row["01$".index(option)] ** (1 / temperature) for option in allowed}
            result[word] *= weights[symbol] / sum(weights.values())
    return result


def is_drawn_from(draws: Sequence[Hashable], expected: Mapping[Any, float]) -> bool:
    """Whether every outcome's count is within four standard deviations of what `expected` gives it."""
    counts, total = Counter(draws), len(draws)
    return set(counts) <= set(expected) and all(
        abs(counts[outcome] - total * share) <= 4 * math.sqrt(total * share * (1 - share))
        for outcome, share in expected.items()
    )
