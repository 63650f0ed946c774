"""The keywords that apply subschemas. Each yields (subschema, value) and is sent back the outcome.

Invariant: an array or object that is still open is faulted only for what no continuation can mend.
So for an open one a fault is certain and a pass is not, and the keywords that turn a pass into a
fault leave it alone.
"""

from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from difflib import get_close_matches

from constrain.automata import ecma_pattern, matches
from constrain.schema.drafts import Draft
from constrain.schema.sources.json_syntax import JsonNode
from constrain.validation.alternatives import explain
from constrain.validation.assertions import with_noun
from constrain.validation.subschema import Fault, Subschema
from constrain.validation.trees import members
from constrain.validation.values import listed, look_alike_note, shown


@dataclass(slots=True)
class Judgement:
    faults: list[Fault] = field(default_factory=list)
    evaluated: set[str | int] = field(default_factory=set)
    """The keys or indexes that `unevaluatedProperties` and `unevaluatedItems` pass over."""

    def absorb(self, other: "Judgement") -> None:
        """Take in the outcome of another schema that the same value must satisfy."""
        self.faults += other.faults
        self.evaluated |= other.evaluated


Judging = Generator[tuple[Subschema, JsonNode], Judgement, None]
Applicator = Callable[[Subschema, str, JsonNode, Judgement], Judging]


def _reference(schema: Subschema, keyword: str, node: JsonNode, outcome: Judgement) -> Judging:
    outcome.absorb((yield schema.follow(keyword), node))


def _all_of(schema: Subschema, keyword: str, node: JsonNode, outcome: Judgement) -> Judging:
    for index in range(len(schema.keywords[keyword])):
        outcome.absorb((yield schema.child(keyword, index), node))


def _any_or_one_of(schema: Subschema, keyword: str, node: JsonNode, outcome: Judgement) -> Judging:
    failed, passed = [], []
    for index in range(len(schema.keywords[keyword])):
        branch = yield schema.child(keyword, index), node
        if branch.faults:
            failed.append(branch.faults)
        else:
            passed.append(str(index + 1))
            outcome.absorb(branch)
    if not passed:
        outcome.faults += explain(keyword, node, failed)
        if isinstance(node.value, list | dict):  # Its members are not at fault for being unevaluated too.
            outcome.evaluated.update(member.key for member in members(node))
    elif keyword == "oneOf" and len(passed) > 1 and not node.is_open:
        message = f"{shown(node)} must fit exactly one alternative of oneOf, but fits {listed(passed, 'and')}"
        outcome.faults.append(Fault(node, message))


def _not(schema: Subschema, keyword: str, node: JsonNode, outcome: Judgement) -> Judging:
    if not node.is_open and not (yield schema.child(keyword), node).faults:
        outcome.faults.append(Fault(node, f'{shown(node)} is ruled out by "not": {shown(schema.keywords[keyword])}'))


def _if(schema: Subschema, keyword: str, node: JsonNode, outcome: Judgement) -> Judging:
    condition = yield schema.child(keyword), node
    if not condition.faults:
        if node.is_open:
            return
        outcome.absorb(condition)
    branch = "else" if condition.faults else "then"
    if branch in schema.keywords:
        outcome.absorb((yield schema.child(branch), node))


def _dependent_schemas(schema: Subschema, keyword: str, node: JsonNode, outcome: Judgement) -> Judging:
    if isinstance(node.value, dict):
        for trigger, dependency in schema.keywords[keyword].items():
            if trigger in node.value and isinstance(dependency, dict | bool):
                outcome.absorb((yield schema.child(keyword, trigger), node))


def _properties(schema: Subschema, keyword: str, node: JsonNode, outcome: Judgement) -> Judging:
    if isinstance(node.value, dict):
        for key, member in node.value.items():
            if key in schema.keywords[keyword]:
                yield from _apply(schema.child(keyword, key), member, outcome)


def _pattern_properties(schema: Subschema, keyword: str, node: JsonNode, outcome: Judgement) -> Judging:
    if isinstance(node.value, dict):
        for key, member in node.value.items():
            for pattern in _patterns_matching(schema, key):
                yield from _apply(schema.child(keyword, pattern), member, outcome)


def _additional_properties(schema: Subschema, keyword: str, node: JsonNode, outcome: Judgement) -> Judging:
    if isinstance(node.value, dict):
        declared = schema.keywords.get("properties", {})
        for key, member in node.value.items():
            if key not in declared and not _patterns_matching(schema, key):
                yield from _apply(schema.child(keyword), member, outcome, parent=schema)


def _patterns_matching(schema: Subschema, key: str) -> list[str]:
    return [pattern for pattern in schema.keywords.get("patternProperties", ()) if matches(ecma_pattern(pattern), key)]


def _property_names(schema: Subschema, keyword: str, node: JsonNode, outcome: Judgement) -> Judging:
    if isinstance(node.value, dict):
        for key, member in node.value.items():
            for fault in (yield schema.child(keyword), JsonNode(key, member.key_offset, node, key)).faults:
                message = f"the key {shown(key)} is not allowed: {fault.message}"
                outcome.faults.append(Fault(member, message, is_about_key=True, is_vague=fault.is_vague))


def _items(schema: Subschema, keyword: str, node: JsonNode, outcome: Judgement) -> Judging:
    """`prefixItems`, `items` and `additionalItems`: a list holds a schema for each place, a schema takes the rest."""
    if not isinstance(node.value, list):
        return
    value = schema.keywords[keyword]
    if isinstance(value, list | tuple):
        for index, item in enumerate(node.value[: len(value)]):
            yield from _apply(schema.child(keyword, index), item, outcome)
        return
    before = schema.keywords.get("prefixItems", ()) if keyword == "items" else schema.keywords.get("items")
    if isinstance(before, list | tuple):
        for item in node.value[len(before) :]:
            yield from _apply(schema.child(keyword), item, outcome)


def _contains(schema: Subschema, keyword: str, node: JsonNode, outcome: Judgement) -> Judging:
    if not isinstance(node.value, list) or node.is_open:
        return
    fitting = []
    for item in node.value:
        if not (yield schema.child(keyword), item).faults:
            fitting.append(item.key)  # noqa: PERF401 - a comprehension cannot yield.
    if schema.draft >= Draft.DRAFT2020:
        outcome.evaluated.update(fitting)
    least, most = schema.keywords.get("minContains", 1), schema.keywords.get("maxContains", len(fitting))
    if not least <= len(fitting) <= most:
        count = f"at least {with_noun(least, 'item')}" if len(fitting) < least else f"at most {with_noun(most, 'item')}"
        message = f"expected {count} fitting {shown(schema.keywords[keyword])}, found {len(fitting)}"
        outcome.faults.append(Fault(node, message))


def _unevaluated(schema: Subschema, keyword: str, node: JsonNode, outcome: Judgement) -> Judging:
    if isinstance(node.value, list if keyword == "unevaluatedItems" else dict) and not node.is_open:
        for member in members(node):
            if member.key not in outcome.evaluated:
                yield from _apply(schema.child(keyword), member, outcome, parent=schema)


def _apply(schema: Subschema, member: JsonNode, outcome: Judgement, parent: Subschema | None = None) -> Judging:
    """Judge one member or item. `parent` knows which keys could have been meant."""
    outcome.evaluated.add(member.key)
    if schema.contents is not False:
        outcome.faults += (yield schema, member).faults
    elif isinstance(member.key, int):
        outcome.faults.append(Fault(member, f"no item is allowed at index {member.key}"))
    else:
        message = f"the key {shown(member.key)} is not allowed{_advice(parent, member) if parent else ''}"
        outcome.faults.append(Fault(member, message, is_about_key=True))


def _advice(schema: Subschema, member: JsonNode) -> str:
    present = member.parent.value if member.parent else {}
    unused = [key for key in schema.keywords.get("properties", ()) if key not in present]
    if note := look_alike_note(str(member.key), unused):
        return f"; a declared key looks like it{note}"
    by_folded = {key.casefold(): key for key in unused}
    if close := get_close_matches(str(member.key).casefold()[:100], list(by_folded)[:1000], n=1, cutoff=0.7):
        return f"; did you mean {shown(by_folded[close[0]])}?"
    patterns = [f"a key matching {pattern}" for pattern in schema.keywords.get("patternProperties", ())]
    options = [*map(shown, unused), *patterns]
    return f"; expected {listed(options)}" if options else ""


APPLICATORS: dict[str, Applicator] = {
    **dict.fromkeys(("$ref", "$dynamicRef", "$recursiveRef"), _reference),
    "allOf": _all_of,
    "anyOf": _any_or_one_of,
    "oneOf": _any_or_one_of,
    "not": _not,
    "if": _if,
    "dependencies": _dependent_schemas,
    "dependentSchemas": _dependent_schemas,
    "properties": _properties,
    "patternProperties": _pattern_properties,
    "additionalProperties": _additional_properties,
    "propertyNames": _property_names,
    **dict.fromkeys(("prefixItems", "items", "additionalItems"), _items),
    "contains": _contains,
}
LAST_APPLICATORS: dict[str, Applicator] = dict.fromkeys(("unevaluatedItems", "unevaluatedProperties"), _unevaluated)
"""They need to know what all the others evaluated."""
