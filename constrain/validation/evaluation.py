"""Judge a value by a schema, keyword by keyword, sharing no logic with the formulas that masks come from.

Invariant: the stack is explicit, so any depth of nesting is fine, and a schema with several ways to it
judges a value once, so nested alternatives cost no more than schema size times text size.
"""

from collections.abc import Generator

from constrain.schema.sources.json_syntax import JsonNode
from constrain.schema.translation.translator import endless_reference
from constrain.validation.applicators import APPLICATORS, LAST_APPLICATORS, Judgement
from constrain.validation.assertions import ASSERTIONS, hint_faults
from constrain.validation.subschema import Fault, Subschema

_Question = tuple[Subschema, JsonNode]


def faults_of(schema: Subschema, root: JsonNode) -> list[Fault]:
    """The schema must have passed `JsonSchema.check`."""
    known: dict[_Question, Judgement | None] = {}  # None while it is being judged.
    stack = [((schema, root), _judge(schema, root))]
    answer: Judgement | None = None
    while True:
        question, steps = stack[-1]
        try:
            question = next(steps) if answer is None else steps.send(answer)
        except StopIteration as finished:
            outcome: Judgement = finished.value
            stack.pop()
            if not stack:
                return outcome.faults
            answer = outcome
            if question[0].is_shared:
                known[question] = outcome
        else:
            if (answer := known.get(question)) is None:
                if question in known:
                    raise endless_reference(question[0].path)
                if question[0].is_shared:
                    known[question] = None
                stack.append((question, _judge(*question)))


def _judge(schema: Subschema, node: JsonNode) -> Generator[_Question, Judgement, Judgement]:
    outcome = Judgement()
    if schema.contents is False:
        outcome.faults.append(Fault(node, "no value is allowed here"))
    elif not schema.keywords:
        outcome.faults += hint_faults(schema.contents, node)
    for keyword in schema.keywords:
        if keyword in ASSERTIONS:
            outcome.faults += ASSERTIONS[keyword](schema, keyword, node)
        if keyword in APPLICATORS:
            yield from APPLICATORS[keyword](schema, keyword, node, outcome)
    for keyword, applicator in LAST_APPLICATORS.items():
        if keyword in schema.keywords:
            yield from applicator(schema, keyword, node, outcome)
    if len(outcome.faults) > 1:
        outcome.faults = list(dict.fromkeys(outcome.faults))
    return outcome
