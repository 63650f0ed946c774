"""Nesting of 200 works in every notation. Deeper input works too, or is refused."""

import sys
from contextlib import suppress

import pytest

from constrain import ConstraintError, Gbnf, InvalidError, JsonSchema, Lark, validate
from constrain.api.partial_json import PartialJson
from constrain.automata import ecma_pattern, python_regex
from constrain.automata.rust_syntax import rust_search


def nested_object(depth, innermost):
    return '{"a": ' * depth + innermost + "}" * depth


def json_schema(depth):
    schema = JsonSchema('{"properties": {"a": ' * depth + '{"const": 1}' + "}}" * depth)
    return schema, nested_object(depth, "1"), nested_object(depth, "2")


def yaml_schema(depth):
    lines = "".join(f"{' ' * level}{('properties', 'a')[level % 2]}:\n" for level in range(2 * depth))
    return JsonSchema(f"{lines}{'  ' * depth}const: 1"), nested_object(depth, "1"), nested_object(depth, "2")


def gbnf(depth):
    return Gbnf("root ::= " + '("a" | "b" ' * depth + '"x"' + ")?" * depth), "b" * depth + "x", "b" * (depth - 1) + "x"


def lark(depth):
    return Lark("start: " + '["a" | "b" ' * depth + '"x"' + "]" * depth), "b" * depth + "x", "b" * (depth - 1) + "x"


@pytest.mark.parametrize("make", [json_schema, yaml_schema, gbnf, lark])
def test_nesting(make):
    def verdicts(depth):
        constraint, *texts = make(depth)
        return [bool(validate(text, constraint)) for text in texts]

    assert verdicts(200) == [True, False]
    with suppress(ConstraintError):
        assert verdicts(600) == [True, False]


def test_unfinished_json_nests():
    partial = PartialJson()
    assert partial.extend("[" * 200)
    assert str(partial.value()) == "[" * 200 + "]" * 200


@pytest.mark.parametrize("read", [ecma_pattern, python_regex])
def test_a_pattern_of_any_depth_is_read_or_refused(read):
    assert read("(" * 200 + "deep" + ")" * 200) is read("deep")
    with pytest.raises(ConstraintError, match="levels deep"):
        read("(" * 2000 + "deep" + ")" * 2000)


def test_terminals_that_double_at_each_level_are_refused():
    doubling = "".join(f"A{level}: A{level + 1} A{level + 1}\n" for level in range(40))
    with pytest.raises(InvalidError, match="too large once"):
        Lark(f'start: A0\n{doubling}A40: "a"')


@pytest.mark.parametrize("keyword", ["type", "required", "minimum"])
def test_a_message_can_show_any_value(keyword):
    deep = []
    for _ in range(3000):
        deep = [deep, deep]
    for value in deep, [10**5000]:
        with pytest.raises(InvalidError, match=f"^#/{keyword}: "):
            JsonSchema({keyword: value}).check()


@pytest.mark.parametrize("read", [ecma_pattern, rust_search])
def test_a_deep_pattern_is_read_where_little_stack_is_left(read):
    def descend(levels):
        return descend(levels - 1) if levels else read("(" * 110 + "deep" + ")" * 110)

    assert descend(sys.getrecursionlimit() - 250) == read("deep")
