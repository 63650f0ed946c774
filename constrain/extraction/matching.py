"""Share a text's words out among fields, so that no word serves two.

Each field has candidates with odds against its being absent. A way to choose for all fields weighs the product of its
odds, or nothing if two of its spans overlap. A candidate's probability is the share of the ways that have it. With
"Oslo" at odds of 6 for `city` and of 3 for `state`, the ways weigh 6, 3 and 1, so `city` is Oslo with probability 0.6.
"""

from collections import defaultdict
from collections.abc import Sequence

from constrain.extraction.mentions.mention import Span

MOST_WAYS = 512
"""Partial choices that are kept after each field. Up to that many, the result is exact."""


def probabilities(fields: Sequence[Sequence[tuple[Span | None, float]]]) -> list[list[float]]:
    """For each candidate of each field, by the forward-backward algorithm over the sets of words that are taken."""
    edges = sorted({edge for field in fields for span, _ in field for edge in span or ()})
    bit = {edge: 1 << index for index, edge in enumerate(edges)}
    choices = [[(bit[span[1]] - bit[span[0]] if span else 0, odds) for span, odds in field] for field in fields]
    choices = [
        [(words, odds / total) for words, odds in [*each, (0, 1.0)]] for each in choices if (total := _total(each))
    ]
    wanted_later = [0] * len(choices)
    for index in reversed(range(len(choices) - 1)):
        wanted_later[index] = wanted_later[index + 1]
        for words, _ in choices[index + 1]:
            wanted_later[index] |= words

    layers = [{0: 1.0}]
    for field, wanted in zip(choices, wanted_later, strict=True):
        reached = defaultdict[int, float](float)
        for taken, weight in layers[-1].items():
            for words, odds in field:
                if not taken & words:
                    reached[(taken | words) & wanted] += weight * odds
        total = sum(reached.values())
        layers.append(
            {taken: reached[taken] / total for taken in sorted(reached, key=lambda each: -reached[each])[:MOST_WAYS]}
        )

    results, onward = [], {0: 1.0}
    for field, wanted, layer in reversed(list(zip(choices, wanted_later, layers, strict=False))):
        shares, earlier = [0.0] * len(field), defaultdict[int, float](float)
        for taken, weight in layer.items():
            for index, (words, odds) in enumerate(field):
                if not taken & words:
                    rest = odds * onward.get((taken | words) & wanted, 0.0)
                    shares[index] += weight * rest
                    earlier[taken] += rest
        total = sum(shares)
        results.append([share / total for share in shares[:-1]])
        onward = {taken: weight / total for taken, weight in earlier.items()}
    return results[::-1]


def _total(field: list[tuple[int, float]]) -> float:
    return 1 + sum(odds for _, odds in field)
