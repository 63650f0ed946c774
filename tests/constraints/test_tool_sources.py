"""What a tool can be made from. Oracles: calling the function, pydantic, and jsonschema."""

import dataclasses
import datetime
import functools
import json
import pickle
from typing import Annotated, NotRequired, TypedDict, Unpack

import jsonschema
import pytest
from pydantic import BaseModel, Field, RootModel, field_validator
from typer.testing import CliRunner

import constrain
from constrain import ConstraintError, JsonSchema, Tools
from constrain.cli import app
from constrain.decoders import Sample
from constrain.integrations.request_forms import read_constraint
from support.babbling import babbling, scripted
from support.reference import BYTES, accepts


def call(name, arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def shown(source):
    return Tools([source]).definitions[0]["function"]


def written(source, arguments):
    text = call(shown(source)["name"], arguments)
    generation = constrain.generate(scripted(BYTES, text), Tools([source]))
    assert generation.text == text
    return generation.value[0]["arguments"]


def orders(account: str, query: str, limit: int = 5, **more):
    """Read orders."""
    return account, query, limit, more


class Shop:
    """A shop."""

    def orders(self, account: str, query: str, limit: int = 5, **more):
        """Read orders."""
        return account, query, limit, more

    __call__ = orders
    ours = functools.partialmethod(orders, account="SECRET")


class Till:
    """Read orders."""

    __call__ = functools.partialmethod(Shop.orders, account="SECRET")


def logged(function):
    return functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))


def named(partial):
    return functools.update_wrapper(partial, partial.func)


BOUND = [
    functools.partial(orders, account="SECRET"),
    functools.partial(orders, "SECRET"),
    named(functools.partial(orders, "SECRET")),
    functools.partial(named(functools.partial(orders, account="SECRET")), token="SECRET"),
    logged(named(functools.partial(orders, account="SECRET"))),
    functools.partial(logged(orders), account="SECRET"),
    functools.partial(Shop().orders, account="SECRET"),
    functools.partial(Shop(), account="SECRET"),
    Shop().ours,
    Till(),
]


@pytest.mark.parametrize("source", BOUND, ids=range(len(BOUND)))
def test_a_bound_argument_is_neither_shown_nor_writable(source):
    definition = shown(source)
    assert definition["name"] in ("orders", "Shop", "Till")
    assert definition["description"] == "Read orders."
    assert list(definition["parameters"]["properties"]) == ["query", "limit"]
    assert "SECRET" not in json.dumps(definition)
    assert source(**written(source, {"query": "open", "limit": 2}))[:3] == ("SECRET", "open", 2)
    for key in "account", "token":
        text = call(definition["name"], {"query": "open", key: "theirs"})
        assert not accepts(constrain.compile(Tools([source]), BYTES), text)
        assert not constrain.validate(text, Tools([source]))


class Filters(TypedDict):
    """Filter."""

    account: str
    since: NotRequired[datetime.date]


def test_keywords_that_have_no_parameter_of_their_own():
    def typed(**filters: Unpack[Filters]): ...
    def free(**filters: int): ...

    since = written(functools.partial(typed, account="ours"), {"since": "2030-01-02"})
    assert since == {"since": datetime.date(2030, 1, 2)}
    assert written(functools.partial(free, account=1), {"size": 3}) == {"size": 3}
    for function in typed, free:
        tools = Tools([functools.partial(function, account=1)])
        assert not accepts(constrain.compile(tools, BYTES), call(function.__name__, {"account": 2}))


def test_defaults_are_shown_and_can_be_written():
    unset, start = object(), datetime.date(2030, 1, 2)

    def find(a: int = None, b: datetime.date = start, c=unset, d: float = float("inf"), e: int = Field(3, le=9)): ...  # noqa: RUF013

    defaults = {key: each.get("default", "none") for key, each in shown(find)["parameters"]["properties"].items()}
    assert defaults == {"a": None, "b": "2030-01-02", "c": "none", "d": "none", "e": 3}
    assert written(find, {"a": None, "e": 4}) == {"a": None, "e": 4}


class Trip(BaseModel):
    """Book a trip."""

    start: datetime.date = Field(alias="from", description="The first day")
    nights: Annotated[int, Field(le=9)] = 1
    then: "Trip | None" = None


class Doubled(BaseModel):
    count: int

    @field_validator("count")
    @classmethod
    def _double(cls, count):
        return 2 * count


@dataclasses.dataclass
class Note:
    day: datetime.date
    tags: list[str] = dataclasses.field(default_factory=list)


class Ping(BaseModel):
    pass


@pytest.mark.parametrize(
    ("record", "description", "arguments", "value"),
    [
        (Trip, "Book a trip.", {"from": "2030-01-02", "then": {"from": "2030-01-03"}}, None),
        (Doubled, "", {"count": 2}, None),
        (Ping, "", {}, None),
        (Note, "", {"day": "2030-01-02"}, Note(datetime.date(2030, 1, 2))),
        (
            Filters,
            "Filter.",
            {"account": "a", "since": "2030-01-02"},
            {"account": "a", "since": datetime.date(2030, 1, 2)},
        ),
    ],
)
def test_a_record_type_is_a_tool(record, description, arguments, value):
    definition = shown(record)
    assert (definition["name"], definition["description"]) == (record.__name__, description)
    assert definition["parameters"]["properties"].keys() >= arguments.keys()
    assert record(**written(record, arguments)) == (value or record.model_validate(arguments))
    assert pickle.loads(pickle.dumps(Tools([record]))).definitions == Tools([record]).definitions
    assert not accepts(constrain.compile(Tools([record]), BYTES), call(record.__name__, arguments | {"other": 1}))


def test_a_models_arguments_have_their_types():
    assert written(Trip, {"from": "2030-01-02"}) == {"from": datetime.date(2030, 1, 2)}


PLAIN = {
    "type": "object",
    "properties": {
        "floor": {"type": "integer", "enum": [1, 2]},
        "tags": {"type": "array", "minItems": 1, "maxItems": 2, "items": {"$ref": "#/$defs/tag"}},
        "type": {"enum": ["STRING", None]},
        "nullable": {"anyOf": [{"type": "boolean"}, {"type": "null"}]},
    },
    "required": ["tags"],
    "$defs": {"tag": {"type": ["string", "null"], "maxLength": 2}},
}
CAMEL = {
    "type": "OBJECT",
    "properties": {
        "tags": {"type": "ARRAY", "minItems": "1", "maxItems": "2", "items": {"ref": "#/defs/tag"}},
        "floor": {"type": "INTEGER", "format": "enum", "enum": ["1", "2"]},
        "type": {"type": "STRING", "enum": ["STRING"], "nullable": True},
        "nullable": {"anyOf": [{"type": "BOOLEAN"}], "nullable": True},
    },
    "propertyOrdering": ["floor", "tags"],
    "required": ["tags"],
    "defs": {"tag": {"type": "STRING", "maxLength": "2", "nullable": True}},
}
SNAKE = json.loads(
    functools.reduce(
        lambda text, word: text.replace(word, "_" + word.lower()),
        ["Items", "Length", "Ordering", "Of"],
        json.dumps(CAMEL),
    )
)
BEDROCK = {"toolSpec": {"name": "f", "description": "d", "inputSchema": {"json": PLAIN}}}
DEFINITIONS = [
    {"name": "f", "parameters": CAMEL},
    {"name": "f", "parameters": SNAKE | {"any_of": None, "enum": None, "items": None}, "parameters_json_schema": None},
    {"name": "f", "parametersJsonSchema": PLAIN, "responseJsonSchema": {"type": "string"}},
    {"name": "f", "parameters_json_schema": PLAIN},
    {"functionDeclarations": [{"name": "f", "parameters": CAMEL}]},
    {"function_declarations": [{"name": "f", "parameters": SNAKE}], "google_search": None},
    {"type": "custom", "name": "f", "input_schema": PLAIN},
    BEDROCK,
    {"toolSpec": {"name": "f", "inputSchema": {"json": json.dumps(PLAIN)}}},
]
REQUESTS = [
    {"modelId": "m", "toolConfig": {"tools": [BEDROCK, {"cachePoint": {"type": "default"}}]}},
    {"contents": [], "tools": DEFINITIONS[4:5], "generationConfig": {"temperature": 0}},
    {"model": "m", "config": {"tools": DEFINITIONS[5:6]}},
]
FORMATS = [
    {"contents": [], "generationConfig": {"responseSchema": CAMEL}},
    {"response_mime_type": "application/json", "response_json_schema": PLAIN},
    {
        "outputConfig": {
            "textFormat": {"type": "json_schema", "structure": {"jsonSchema": {"schema": json.dumps(PLAIN)}}}
        }
    },
]
VALUES = [
    {"floor": 2, "tags": ["ab", None], "type": None, "nullable": None},
    {"tags": [""], "type": "STRING", "nullable": True},
    *({"tags": tags} for tags in ([], ["a"] * 3, ["abc"], [1], None)),
    *({"floor": floor, "tags": ["a"]} for floor in ("1", 3, None)),
    {},
]
VERDICTS = [jsonschema.Draft202012Validator(PLAIN).is_valid(value) for value in VALUES]


@pytest.mark.parametrize("tools", [*([each] for each in DEFINITIONS), *REQUESTS])
def test_each_providers_definition_means_the_same(tools):
    before = json.dumps(tools)
    compiled = constrain.compile(constraint := Tools(tools), BYTES)
    assert [accepts(compiled, call("f", value)) for value in VALUES] == VERDICTS
    assert [bool(constrain.validate(call("f", value), constraint)) for value in VALUES] == VERDICTS
    assert constraint.definitions[0]["function"]["parameters"]["properties"]["tags"]["minItems"] == 1
    assert json.dumps(tools) == before


@pytest.mark.parametrize("wrapper", DEFINITIONS + REQUESTS + FORMATS)
def test_each_providers_wrapper_means_the_same(wrapper):
    for schema in JsonSchema(wrapper), read_constraint("json", json.dumps(wrapper), (), constrain.Limits()):
        assert [bool(constrain.validate(json.dumps(value), schema)) for value in VALUES] == VERDICTS
    jsonschema.validate(constrain.generate(babbling(BYTES), schema, decoder=Sample(), seed=0).value, PLAIN)


def test_the_command_reads_them_too():
    for value, code in (VALUES[0], 0), (VALUES[2], 1):
        assert (
            CliRunner().invoke(app, ["validate", json.dumps(DEFINITIONS[4])], input=json.dumps(value)).exit_code == code
        )


def test_an_instance_from_an_sdk_is_a_definition():
    class Declaration(BaseModel):
        name: str
        input_schema: dict = Field(alias="inputSchema")
        icons: list | None = None

    assert shown(Declaration(name="f", inputSchema=PLAIN)) == {"name": "f", "parameters": PLAIN}


@pytest.mark.parametrize(
    "definition",
    [
        {"name": "f", "paramters": PLAIN},
        {"name": "f", "args_schema": PLAIN},
        {"type": "function", "name": "f", "arguments": json.dumps(PLAIN)},
        {"type": "function", "function": {"name": "f"}, "parameters": PLAIN},
        {"name": "f", "parameters": PLAIN, "parametersJsonSchema": PLAIN},
        {"name": "f", "parameters": PLAIN, "required": ["floor"]},
        {"name": "f", "parameters": PLAIN["properties"] | {"type": "object"}},
        {"name": "f", "parameters": {"city": "string"}},
        {"name": "f", "parameters": json.dumps(PLAIN)},
        {"name": "f", "parameters": [{"name": "city"}]},
        {"name": "f", "inputSchema": {"jsonSchema": PLAIN}},
        {"toolSpec": {"name": "f", "input": PLAIN}},
        {"tools": [{"googleSearch": {}}]},
    ],
)
def test_a_definition_whose_schema_is_not_found_is_refused(definition):
    for make in JsonSchema, lambda each: Tools([each]):
        with pytest.raises(ConstraintError):
            make(definition)


def test_callables_that_are_refused():
    def hidden(*args, **kwargs): ...

    for source, message in [
        (hidden, "names none of its arguments"),
        (RootModel[list[int]], "no fields"),
        (functools.partial(Shop().orders, 1, 2, 3, 4), "cannot be read"),
    ]:
        with pytest.raises(ConstraintError, match=message):
            Tools([source])


@pytest.mark.parametrize(
    ("settings", "verdicts"),
    [
        ({"toolChoice": {"auto": {}}}, "reply f g both"),
        ({"toolChoice": {"any": {}}}, "f g both"),
        ({"toolChoice": {"tool": {"name": "g"}}}, "g"),
        ({"tool_choice": {"type": "any", "disable_parallel_tool_use": True}}, "f g"),
        ({"tool_choice": {"type": "tool", "name": "f"}}, "f"),
        ({"tool_choice": "required", "parallel_tool_calls": False}, "f g"),
        ({"toolConfig": {"functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": ["g"]}}}, "g"),
        ({"tool_config": {"function_calling_config": {"mode": "NONE"}}}, "reply"),
    ],
)
def test_a_requests_own_choice_is_honoured(settings, verdicts):
    request = {"tools": [{"name": "f"}, {"name": "g"}]} | settings
    texts = {"reply": "Hi", "f": call("f", {}), "g": call("g", {}), "both": call("f", {}) + call("g", {})}
    assert [name for name, text in texts.items() if constrain.validate(text, Tools(request))] == verdicts.split()
    with pytest.raises(ConstraintError, match="the request has another"):
        Tools(request, tool_choice="none" if verdicts != "reply" else "required")
