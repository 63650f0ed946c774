"""Schemas inside response formats and tools."""

import json

import pytest

from constrain import InvalidError, JsonSchema, Tools, validate

SCHEMA = {"type": "object", "properties": {"a": {"$ref": "#/$defs/a"}}, "$defs": {"a": {"type": "integer"}}}
NAMED = {"name": "n", "strict": True, "schema": SCHEMA}
CHAT_FORMAT = {"type": "json_schema", "json_schema": NAMED}
FUNCTION = {"name": "n", "description": "d", "parameters": SCHEMA}
CHAT_TOOL = {"type": "function", "function": FUNCTION}
ANTHROPIC_TOOL = {"name": "n", "input_schema": SCHEMA}
WRAPPERS = [
    NAMED,
    CHAT_FORMAT,
    {"type": "json_schema", **NAMED},
    {"type": "json_schema", "json_schema": SCHEMA},
    {"type": "json_object", "schema": SCHEMA},
    {"model": "m", "response_format": CHAT_FORMAT, "tools": []},
    {"model": "m", "text": {"format": {"type": "json_schema", **NAMED}}},
    {"format": SCHEMA},
    FUNCTION,
    CHAT_TOOL,
    {"type": "function", **FUNCTION},
    {"model": "m", "tools": [CHAT_TOOL]},
    ANTHROPIC_TOOL,
    {"name": "n", "inputSchema": SCHEMA},
]


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_the_schema_inside_is_what_counts(wrapper):
    as_yaml = "".join(f"{key}: {json.dumps(value)}\n" for key, value in wrapper.items())
    assert [JsonSchema(source).schema for source in (wrapper, json.dumps(wrapper), as_yaml)] == [SCHEMA] * 3
    assert [bool(validate(text, wrapper)) for text in ('{"a": 1}', '{"a": ""}')] == [True, False]


@pytest.mark.parametrize(
    ("wrapper", "valid"),
    [
        ({"type": "json_object"}, ["{}", '{"a": 1}']),
        ({"type": "function", "function": {"name": "now"}}, ["{}"]),
        ({"name": "now", "parameters": {}}, ["{}"]),
        ({"name": "n", "parameters": {"required": ["a"]}}, ['{"a": 1}']),
    ],
)
def test_what_a_wrapper_implies_is_enforced(wrapper, valid):
    assert [text for text in ("1", "{}", '{"a": 1}') if validate(text, wrapper)] == valid


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "object", **FUNCTION},
        {"properties": {"schema": SCHEMA, "name": {}}, "name": "n", "schema": SCHEMA},
        {"$schema": "https://json-schema.org/draft/2020-12/schema", **NAMED},
        {"$defs": {}, "parameters": {}},
        {"format": "date", "schema": {}},
        {"required": ["a"], "function": {}},
        {"name": "n", "description": "anything"},
        {"text": {"en": "a note"}},
        {"type": ["string", "null"]},
    ],
)
def test_a_real_schema_is_left_alone(schema):
    assert JsonSchema(schema).schema is schema


@pytest.mark.parametrize(
    ("wrapper", "where"),
    [
        ({"type": "json_schema"}, "#"),
        ({"type": "json_schema", "json_schema": {"name": "n", "schmea": SCHEMA}}, "#/json_schema"),
        ({"type": "json_schema", "json_schema": {"type": "object", **NAMED}}, "#/json_schema/type"),
        ({"name": "n", "schema": json.dumps(SCHEMA)}, "#/schema"),
        ({"required": ["a"], **FUNCTION}, "#/required"),
        ({"type": "function", "function": {"required": ["a"], **FUNCTION}}, "#/function/required"),
        ({"name": "n", "parameters": {"type": "string"}}, "#/parameters"),
        ({"type": "function", "name": "n", "paramters": SCHEMA}, "#"),
        (json.loads('{"schema": ' * 12 + "{}" + "}" * 12), "#" + "/schema" * 9),
        ({"tools": [CHAT_TOOL, CHAT_TOOL]}, "#/tools"),
        ({"response_format": {"type": "text"}}, "#/type"),
        ({"type": "function", "properties": {}}, "#/type"),
    ],
)
def test_a_faulty_wrapper_is_refused_with_its_place(wrapper, where):
    with pytest.raises(InvalidError) as caught:
        JsonSchema(wrapper).check()
    assert caught.value.where == where


def test_a_reference_must_point_inside_a_wrapper():
    def schema(reference):
        return JsonSchema({"$ref": reference}, resources={"t.json": {"name": "n", "parameters": {"type": "object"}}})

    assert not validate("1", schema("t.json#/parameters"))
    with pytest.raises(InvalidError, match=r"^#/\$ref: .* a tool, not a schema"):
        validate("1", schema("t.json"))


def test_tools_take_anthropics_form():
    assert Tools([ANTHROPIC_TOOL]).definitions == [
        {"type": "function", "function": {"name": "n", "parameters": SCHEMA}}
    ]


def test_a_tool_may_take_any_arguments():
    tool = {"name": "n", "parameters": {"type": "object", "additionalProperties": {}}}
    assert validate('{"a": 1}', tool)
