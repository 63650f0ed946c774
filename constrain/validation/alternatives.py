"""Explain why a value fits no alternative of `anyOf` or `oneOf`.

An alternative of another type, or with another tag, is not the one that was meant, so its faults
would only distract. Invariant: the explanation is never empty.
"""

from constrain.schema.sources.json_syntax import JsonNode
from constrain.validation.assertions import TYPE_PHRASES, mismatch
from constrain.validation.subschema import Fault
from constrain.validation.values import json_path

_SHOWN_ALTERNATIVES = 3
_SHOWN_LENGTH = 200  # Explanations nest, and would otherwise grow threefold at each level.
_TYPES = frozenset(TYPE_PHRASES.values())


def explain(keyword: str, node: JsonNode, alternatives: list[list[Fault]]) -> list[Fault]:
    """The faults to report, given those of each alternative."""
    if not alternatives:
        return [Fault(node, f"no value fits an empty {keyword}")]
    candidates = dict(enumerate(alternatives, 1))
    for place in [node, *_tags(node, alternatives)]:
        expected = {number: _expected_at(place, faults) for number, faults in candidates.items()}
        if all(expected.values()):
            return [mismatch(place, tuple(dict.fromkeys(each for some in expected.values() for each in some)))]
        candidates = {number: faults for number, faults in candidates.items() if not expected[number]}
        first, *others = candidates.values()
        if all(faults == first for faults in others):
            return first

    closest = sorted(candidates, key=lambda number: len(candidates[number]))[:_SHOWN_ALTERNATIVES]
    reasons = [f"({number}) {_summary(node, candidates[number])}" for number in sorted(closest)]
    return [Fault(node, f"no alternative of {keyword} fits: {'; '.join(reasons)}", is_vague=True)]


def _expected_at(place: JsonNode, faults: list[Fault]) -> tuple[str, ...]:
    """What an alternative wants in a place. Listed values say more than a type does."""
    wanted = [fault.expected for fault in faults if fault.node is place and fault.expected]
    return min(wanted, key=_TYPES.issuperset, default=())


def _tags(node: JsonNode, alternatives: list[list[Fault]]) -> list[JsonNode]:
    """Members that alternatives reject for not being one particular value, the most often rejected first."""
    counts: dict[JsonNode, int] = {}
    for faults in alternatives:
        for fault in faults:
            if fault.node.parent is node and len(fault.expected) == 1 and fault.expected[0] not in _TYPES:
                counts[fault.node] = counts.get(fault.node, 0) + 1
    return sorted(counts, key=counts.__getitem__, reverse=True)


def _summary(node: JsonNode, faults: list[Fault]) -> str:
    first = faults[0]
    text = first.message if first.node is node or first.is_about_key else f"{json_path(first.node)}: {first.message}"
    text = text if len(text) <= _SHOWN_LENGTH else f"{text[:_SHOWN_LENGTH]}..."
    return text if len(faults) == 1 else f"{text} (and {len(faults) - 1} more)"
