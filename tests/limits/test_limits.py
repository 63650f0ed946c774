import json
import math
import subprocess
import sys
from functools import reduce

import jsonschema
import pytest

import constrain
from constrain import ConstraintError, Gbnf, JsonSchema, Lark, LimitError, Limits, Regex, validate
from constrain.engine.compiled import dfa_of
from support.reference import BYTES, accepts, allowed

INTEGER = {"type": "integer"}
DEPTH = 200
OBJECTS, ARRAYS = '{"a":' * DEPTH + "%s" + "}" * DEPTH, "[" * DEPTH + "%s" + "]" * DEPTH


def nested(wrap, levels, core=INTEGER):
    return reduce(lambda inner, _: wrap(inner), range(levels), core)


def with_member(schema):
    return {"type": "object", "properties": {"a": schema}, "required": ["a"]}


def pigeons_in_holes(holes):
    """Unsatisfiable, and no search shows that soon."""
    pigeons = range(holes + 1)
    somewhere = [{"anyOf": [{"required": [f"{p} in {h}"]} for h in range(holes)]} for p in pigeons]
    pairs = [[f"{p} in {h}", f"{q} in {h}"] for h in range(holes) for p in pigeons for q in range(p)]
    return {"type": "object", "allOf": somewhere + [{"not": {"required": pair}} for pair in pairs]}


WRAPPERS = {
    "properties": (with_member, OBJECTS),
    "items": (lambda inner: {"type": "array", "items": inner, "minItems": 1}, ARRAYS),
    "contains": (lambda inner: {"type": "array", "contains": inner}, ARRAYS),
    "unevaluated": (lambda inner: with_member(inner) | {"unevaluatedProperties": False}, OBJECTS),
    "optional": (lambda inner: {"anyOf": [with_member(inner), {"type": "null"}]}, OBJECTS),
    "oneOf": (lambda inner: {"oneOf": [inner, {"type": "null"}]}, "%s"),
    "and or": (lambda inner: {"anyOf": [{"allOf": [inner, {"minimum": 0}]}, {"const": -1}]}, "%s"),
    "else": (lambda inner: {"if": {"type": "null"}, "then": False, "else": inner}, "%s"),
}


@pytest.mark.parametrize("name", WRAPPERS)
def test_a_schema_may_nest_200_levels(name):
    wrap, text = WRAPPERS[name]
    schema = nested(wrap, DEPTH)
    assert validate(constrain.compile(JsonSchema(schema), BYTES).matcher().completion(), schema)
    exact = constrain.compile(JsonSchema.exact(schema), BYTES)
    assert [accepts(exact, text % "1"), accepts(exact, text % '"1"')] == [True, False]
    assert [bool(validate(text % "1", schema)), bool(validate(text % '"1"', schema))] == [True, False]


@pytest.mark.parametrize(
    "make",
    [
        lambda: Regex(r"(?:x|\(" * DEPTH + "1" + r"\))" * DEPTH),
        lambda: nested(lambda inner: ("(" + inner + ")") | "x", DEPTH, Regex("1")),
        lambda: nested(lambda inner: ("(" + inner + ")") | "x", DEPTH, JsonSchema(INTEGER)),
        lambda: nested(lambda inner: Lark('start: "(" inner ")"', embed={"inner": inner}), DEPTH, JsonSchema(INTEGER)),
    ],
    ids=["regex", "regular combination", "combination", "embedding"],
)
def test_other_constraints_may_nest_200_levels(make):
    constraint, text = make(), "(" * DEPTH + "1" + ")" * DEPTH
    compiled = constrain.compile(constraint, BYTES)
    assert [accepts(compiled, text), accepts(compiled, text + ")")] == [True, False]
    assert ord("(") in allowed(compiled.matcher(), BYTES)
    assert repr(constraint)


def test_a_pattern_may_nest_200_groups():
    schema = {"pattern": "^" + "(a" * DEPTH + "b" + ")?" * DEPTH + "$"}
    compiled = constrain.compile(JsonSchema.exact(schema), BYTES)
    for text, is_valid in (json.dumps("a" * DEPTH + "b"), True), ('"ab"', False):
        assert accepts(compiled, text) == bool(validate(text, schema)) == is_valid


def test_a_schema_of_10_mb_is_within_the_limits():
    record = {"type": "object", "properties": {"n": INTEGER}, "description": "words " * 800}
    text = json.dumps({"type": "object", "properties": {f"field {n}": record for n in range(2200)}})
    assert len(text) > 10_000_000
    compiled = constrain.compile(JsonSchema(text), BYTES)
    assert [accepts(compiled, '{"field 7": {"n": 1}}'), accepts(compiled, '{"field 7": 1}')] == [True, False]


@pytest.mark.parametrize(
    ("limit", "small", "constraint"),
    [
        ("size", 1000, JsonSchema({"description": "x" * 2000})),
        ("size", 1000, JsonSchema({"description": "x" * 2000, "default": object()})),
        ("size", 1000, Regex("a") + constrain.Choice(["x" * 600, "y" * 600])),
        ("depth", 20, JsonSchema(nested(with_member, 30))),
        ("depth", 20, nested(lambda inner: (inner + "a").repeat(1, 2), 15, Regex("b"))),
        ("search_steps", 50, JsonSchema({"type": "object", "minProperties": 100})),
        ("automaton_states", 5, Regex("(?=(.{7})+$)(.{11})+")),
        ("instance_length", 50, JsonSchema({"type": "array", "minItems": 100})),
    ],
)
def test_a_limit_is_named_and_can_be_changed(limit, small, constraint):
    with pytest.raises(LimitError, match=rf"Limits\({limit}=\.\.\.\)"):
        constrain.compile(constraint, BYTES, limits=Limits(**{limit: small})).matcher().completion()
    assert validate(constrain.compile(constraint, BYTES).matcher().completion(), constraint)


def test_what_is_read_at_once_takes_limits_too():
    limits = Limits(size=10)
    for read in (
        lambda: Regex("a" * 11, limits=limits),
        lambda: Lark('start: "abcd"', limits=limits),
        lambda: Gbnf('root ::= "abcd"', limits=limits),
        lambda: validate("1", {"type": "integer"}, limits=limits),
        lambda: validate("a", Regex("a" * 11), limits=limits),
    ):
        with pytest.raises(LimitError, match=r"Limits\.size"):
            read()


def test_a_large_constraint_gets_more_time():
    schema = {"type": "array", "minItems": 100_000, "uniqueItems": True, "description": "x" * (5 << 20)}
    with pytest.raises(LimitError, match=r"more than 0\.75\."):
        constrain.compile(JsonSchema.exact(schema), BYTES, limits=Limits(seconds=0.25, search_steps=10**12))


@pytest.mark.parametrize(("padding", "is_forgotten"), [(0, True), (8 << 20, False)])
def test_a_large_constraint_keeps_more(padding, is_forgotten):
    schema = {"properties": {f"key{at}": {"minimum": at} for at in range(100)}, "description": "x" * padding}
    compiled = constrain.compile(JsonSchema(schema), BYTES, limits=Limits(cache_entries=200))
    assert compiled.matcher().advance(ord("{"))
    assert (dfa_of(compiled).workspace.entries < 200) == is_forgotten


def test_the_depth_can_be_raised():
    schema = nested(lambda inner: {"allOf": [inner]}, 6000)
    with pytest.raises(LimitError, match=r"Limits\.depth"):
        validate("1", schema)
    assert validate("1", schema, limits=Limits(depth=7000))


@pytest.mark.parametrize("value", [0, -1.0, math.nan, True, "1"])
def test_seconds_are_a_positive_number(value):
    with pytest.raises(ValueError, match=r"Limits\.seconds"):
        Limits(seconds=value)


ENDLESS = {
    "search": lambda: JsonSchema.exact(pigeons_in_holes(14)),
    "distinct items": lambda: JsonSchema.exact({"type": "array", "minItems": 100_000, "uniqueItems": True}),
    "shared parts": lambda: nested(lambda inner: (inner + "a") | (inner + "b"), 16, JsonSchema(INTEGER)),
    "rounds": lambda: JsonSchema(INTEGER).repeat(10**6, 10**6),
    "phrases": lambda: constrain.Contains([f"w{number}." for number in range(40)]) & Regex("(w[0-9]+.){0,39}"),
    "digits": lambda: JsonSchema('{"type": "integer", "minimum": 1e99999}'),
}


@pytest.mark.parametrize("name", ENDLESS)
def test_work_that_no_other_limit_ends_runs_out_of_time(name):
    limits = Limits(seconds=0.05, search_steps=10**12, automaton_states=10**12)
    with pytest.raises(LimitError, match=r"Limits\.seconds"):
        constrain.compile(ENDLESS[name](), BYTES, limits=limits).matcher().completion()


def test_a_matcher_that_ran_out_of_time_is_unchanged():
    schema = {"type": "object", "properties": {"a": {"type": "array", "items": pigeons_in_holes(14)}}}
    limits = Limits(seconds=1, search_steps=10**12)
    matcher = constrain.compile(JsonSchema.exact(schema), BYTES, limits=limits).matcher()
    assert all(map(matcher.advance, b'{"a":'))
    with pytest.raises(LimitError, match=r"Limits\.seconds"):
        matcher.advance(ord("["))
    matcher.rollback(4)
    assert all(map(matcher.advance, b'"b":1}'))
    assert matcher.is_accepting()


def test_more_than_the_stack_holds_is_an_error_of_ours():
    optional_parts = reduce(lambda a, b: a + b, [JsonSchema({"type": "null"}).repeat(0, 1)] * 1200)
    with pytest.raises(LimitError, match="nests deeper than the stack"):
        allowed(constrain.compile(optional_parts, BYTES).matcher(), BYTES)


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory is read from /proc")
def test_running_out_of_memory_is_an_error_of_ours():
    script = """
import resource, constrain
from tokenizer_index import Vocabulary
vocabulary = Vocabulary([bytes([byte]) for byte in range(256)] + [None], [256])
def ending(schema):
    limits = constrain.Limits(instance_length=10**12)
    return constrain.compile(constrain.JsonSchema(schema), vocabulary, limits=limits).matcher().completion()
ending({"type": "array"})
cap = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize() + (200 << 20)
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
try:
    ending({"type": "array", "minItems": 10**9})
except constrain.LimitError as error:
    print(error.where, ending({"type": "array", "minItems": 1}))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "memory b'[null]'\n", done.stderr


def test_a_schema_whose_parts_are_shared_is_validated_once_for_each():
    schema = nested(lambda inner: {"allOf": [inner, inner]}, 60)
    assert [bool(validate("1", schema)), bool(validate("1.5", schema))] == [True, False]


@pytest.mark.parametrize(
    "schema",
    [
        {"allOf": [{"$ref": "#"}, False]},
        {"$ref": "#", "type": "null", "const": 1},
        {"$ref": "http://[x#a"},
        {"properties": {"a": 10**5000}},
    ],
    ids=["circle beside false", "circle beside a conflict", "bad address", "long number"],
)
def test_malformed_schemas_end_in_an_error_of_ours(schema):
    with pytest.raises(ConstraintError, match="#"):
        validate("1", schema)


def test_a_dependent_schema_evaluates_no_item():
    schema = {"unevaluatedItems": False, "dependentSchemas": {"a": {"items": True}}}
    compiled = constrain.compile(JsonSchema.exact(schema), BYTES)
    for value in [], [1], ["a"], {"a": 1}:
        assert accepts(compiled, json.dumps(value)) == jsonschema.Draft202012Validator(schema).is_valid(value)


@pytest.mark.parametrize("token", [-1, len(BYTES)])
def test_an_id_outside_the_vocabulary_is_not_decoded(token):
    with pytest.raises(IndexError, match=f"{token} is not a token id"):
        BYTES.decode([97, token])


def test_tools_that_are_too_deep_for_python_give_errors_of_ours():
    tools = constrain.Tools([{"name": "f", "parameters": nested(with_member, 400, {})}])
    with pytest.raises(LimitError, match="nests deeper"):
        assert tools.definitions
    with pytest.raises(ConstraintError, match="not a whole call"):
        tools.parse('<tool_call>\n{"name": "f", "arguments": ' + '{"a": ' * 3000 + "1" + "}" * 3001 + "\n</tool_call>")
