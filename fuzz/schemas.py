"""Schema translation, on schemas that are built from the fuzzer's bytes, against `jsonschema`.

One keyword in some dozens gets a value of any shape, to reach the checks for malformed schemas.
"""

import json
import random
from collections.abc import Callable
from typing import Any

import jsonschema
from referencing import Registry

from constrain import ConstraintError, JsonSchema, UnsatisfiableError, validate
from fuzz.target import Choices, Target
from fuzz.walks import accepts, compiled_for_bytes, outputs

_KEYS = ["a", "b", "ab", ""]
_NUMBERS = [0, 1, 2, -1, 3, 10, 0.5, -1.5, 2.0]
_SCALARS = [None, True, False, *_NUMBERS, *_KEYS, "é"]
_TYPES = ["object", "array", "string", "integer", "number", "boolean", "null"]
_REFERENCES = ["#", "#/$defs/a", "#/$defs/b", "#/properties/a", "#/allOf/0", "#a", "a.json", "a.json#/$defs/a"]
_ODDITIES = [
    *[1e300, -(10**30), float("nan"), float("inf"), "(", "\ud800", "\0", "%", "//[", "http://[x#a", "urn:a#b", "#/"],
    *["#/type", "#/enum/0", "#/allOf/-1", "#/%ff", "..", "file:///a", "http://json-schema.org/draft-04/schema#"],
]


def _value(choices: Choices, depth: int = 2) -> Any:
    kind = choices.below(4) if depth else 0
    if kind == 2:
        return [_value(choices, depth - 1) for _ in range(choices.below(4))]
    if kind == 3:
        return {choices.among(_KEYS): _value(choices, depth - 1) for _ in range(choices.below(4))}
    return choices.among(_SCALARS)


class _Schemas:
    def __init__(self, choices: Choices) -> None:
        self._choices = choices
        self.is_odd = False

    def schema(self, depth: int) -> Any:
        choices = self._choices
        if (size := choices.below(6)) == 5 or not depth:
            return choices.among([True, {"type": "integer"}, {"const": "a"}, False])
        makers = self._makers(lambda: self.schema(depth - 1))
        schema = {}
        for _ in range(size):
            keyword = choices.among(list(makers))
            if choices.below(32) == 31:
                self.is_odd = True
                schema[keyword] = choices.among(_ODDITIES) if choices.below(2) else _value(choices)
            else:
                schema[keyword] = makers[keyword]()
        return schema

    def _makers(self, one: Callable[[], Any]) -> dict[str, Callable[[], Any]]:
        below, among = self._choices.below, self._choices.among

        def names() -> list[str]:
            return list(dict.fromkeys(among(_KEYS) for _ in range(below(3))))

        makers: dict[str, Callable[[], Any]] = {
            "type": lambda: among([*_TYPES, _TYPES[:3], _TYPES[3:]]),
            "const": lambda: _value(self._choices),
            "enum": lambda: [_value(self._choices, 1) for _ in range(1 + below(3))],
            "minimum maximum exclusiveMinimum exclusiveMaximum": lambda: among(_NUMBERS),
            "multipleOf": lambda: among([2, 0.5, 3]),
            "minLength maxLength minItems maxItems minProperties maxProperties": lambda: below(4),
            "minContains maxContains": lambda: below(3),
            "pattern": lambda: among(["^a", "b$", "^[ab]?$", "a(?!b)"]),
            "uniqueItems": lambda: bool(below(2)),
            "required": names,
            "dependentRequired": lambda: {key: names() for key in names()},
            "properties patternProperties dependentSchemas $defs": lambda: {key: one() for key in names()},
            "allOf anyOf oneOf prefixItems": lambda: [one() for _ in range(1 + below(3))],
            "not if then else items contains additionalProperties propertyNames": one,
            "unevaluatedItems unevaluatedProperties": one,
            "$ref $dynamicRef": lambda: among(_REFERENCES),
            "$anchor $dynamicAnchor": lambda: "a",
            "$id": lambda: "a.json",
            "$schema": lambda: "https://json-schema.org/draft/2020-12/schema",
        }
        return {keyword: make for keywords, make in makers.items() for keyword in keywords.split()}


def _oracle(schema: Any, text: str) -> bool | None:
    try:
        return bool(jsonschema.Draft202012Validator(schema, registry=Registry()).is_valid(json.loads(text)))
    except Exception:  # It follows a dangling or circular reference only once a value gets there.
        return None


def check_translation(data: bytes) -> bool:
    choices = Choices(data)
    schema = (builder := _Schemas(choices)).schema(3)
    texts = [json.dumps(_value(choices)) for _ in range(4)]
    try:
        exact = JsonSchema.exact(schema)
        exact.check()
        try:
            compiled = compiled_for_bytes(exact)
        except UnsatisfiableError:
            verdicts = dict.fromkeys(texts, False)
        else:
            verdicts = {text: accepts(compiled, text) for text in texts}
            verdicts |= dict.fromkeys(outputs(compiled_for_bytes(JsonSchema(schema)), '[]{}"ab12,: ', 4), True)
        validated = {text: bool(validate(text, exact)) for text in verdicts}
    except ConstraintError:
        return False
    assert validated == verdicts, schema
    # Where one name is given twice, the standard does not say which counts.
    if builder.is_odd or any(json.dumps(schema).count(word) > 1 for word in ('"$id"', 'nchor"')):
        return False
    for text, verdict in verdicts.items():
        assert _oracle(schema, text) in (verdict, None), (schema, text)
    return True


TRANSLATION = Target(check_translation, [random.Random(seed).randbytes(80) for seed in range(40)], longest=120)
