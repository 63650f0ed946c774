import datetime
import json
from typing import Literal

import jsonschema
import pytest
from pydantic import Field

import constrain
from constrain import InvalidError, Text, Tools, UnsupportedError
from constrain.chat.prompting import encode_prompt
from constrain.decoders import Sample
from support.babbling import babbling, scripted
from support.reference import BYTES, accepts
from support.tools import ADD, MARKED, NOW, PARAMETERS


def book(day: datetime.date, seat: Literal["aisle", "window"] = "aisle", bags: int = Field(0, le=2), **others):
    """Book a flight."""


def hermes(*calls):
    return "\n".join(
        f"<tool_call>\n{json.dumps({'name': name, 'arguments': value})}\n</tool_call>" for name, value in calls
    )


def llama3(*calls):
    return "; ".join(json.dumps({"name": name, "parameters": value}) for name, value in calls)


ONE, OTHER = ("add", {"a": 1, "note": "}</tool_call>{"}), ("now", {})


@pytest.mark.parametrize("write", [hermes, llama3])
@pytest.mark.parametrize(
    ("options", "verdicts"),
    [
        ({}, [True, True, True, True]),
        ({"parallel": False}, [True, True, True, False]),
        ({"tool_choice": "required"}, [False, True, True, True]),
        ({"tool_choice": "none"}, [True, False, False, False]),
        ({"tool_choice": "now"}, [False, False, True, False]),
        ({"tool_choice": {"type": "function", "function": {"name": "add"}}}, [False, True, False, False]),
    ],
)
def test_tool_choice(write, options, verdicts):
    compiled = constrain.compile(Tools([ADD, NOW], format=write.__name__, **options), BYTES)
    assert [accepts(compiled, text) for text in ("Hi {x}", write(ONE), write(OTHER), write(ONE, OTHER))] == verdicts
    for call in ("sub", {"a": 1}), ("add", {}), ("add", {"a": "1"}), ("now", {"a": 1}):
        assert not accepts(compiled, write(call))
    assert not accepts(compiled, write(ONE)[:-1])


@pytest.mark.parametrize("vocabulary", [BYTES, MARKED])
@pytest.mark.parametrize(
    ("format", "text", "calls"),
    [
        ("hermes", "Let {me} see.\n" + hermes(ONE, OTHER), [ONE, OTHER]),
        ("hermes", "No {need}.", []),
        ("llama3", "<|python_tag|>" + llama3(ONE, OTHER), [ONE, OTHER]),
        ("llama3", '{"type": "function", "name": "now", "parameters": {}}', [OTHER]),
        ("llama3", "No {need}.", []),
    ],
)
def test_the_value_is_the_calls(vocabulary, format, text, calls):
    tools = Tools([ADD, NOW], format=format)
    generation = constrain.generate(scripted(vocabulary, text), tools)
    assert (generation.text, generation.finish) == (text, "complete")
    assert generation.value == [{"name": name, "arguments": arguments} for name, arguments in calls]
    assert (max(generation.token_ids) > 256) == (vocabulary is MARKED and text.count("<") > 1)
    assert constrain.validate(text, tools)


@pytest.mark.parametrize("vocabulary", [BYTES, MARKED])
@pytest.mark.parametrize("format", ["hermes", "llama3"])
def test_reasoning_and_calls_finish_within_any_budget(vocabulary, format):
    constraint = Text(stop="</think>", max_tokens=6) + Tools([ADD], tool_choice="required", format=format)
    for budget in range(80, 200, 30):
        generation = constrain.generate(
            babbling(vocabulary), constraint, decoder=Sample(), max_tokens=budget, seed=budget
        )
        assert len(generation.token_ids) <= budget
        assert len(generation.text.partition("</think>")[0].encode()) <= 6
        assert generation.value
        for call in generation.value:
            jsonschema.validate(call["arguments"], PARAMETERS)


def test_a_function_gives_its_signature_and_gets_its_types():
    tools = Tools([book])
    (definition,) = tools.definitions
    assert (definition["function"]["name"], definition["function"]["description"]) == ("book", "Book a flight.")
    assert definition["function"]["parameters"]["required"] == ["day"]
    text = hermes(("book", {"day": "2030-01-02", "bags": 2}))
    assert tools.parse(text) == [{"name": "book", "arguments": {"day": datetime.date(2030, 1, 2), "bags": 2}}]
    assert constrain.validate(hermes(("book", {"seat": "window", "day": "2030-01-02"})), tools)
    for wrong in {"bags": 3}, {"seat": "roof"}, {"pet": 1}, {"day": "today"}:
        assert not constrain.validate(hermes(("book", {"day": "2030-01-02", **wrong})), tools)


@pytest.mark.parametrize(
    "call", ['{"name": "add", "argu', '{"name": "sub", "arguments": {}}', '{"name":"add","arguments":{}}', "{}"]
)
def test_a_text_that_the_constraint_did_not_write_is_not_parsed(call):
    with pytest.raises(InvalidError, match="not a whole call"):
        Tools([ADD]).parse(f"<tool_call>\n{call}")


def test_tools_reach_the_prompt(smollm2_model, monkeypatch):
    def prompt():
        return smollm2_model.tokenizer.decode(encode_prompt(smollm2_model, "Hello", Text() + Tools([ADD, book])))

    assert all(words in prompt() for words in ("Add up.", "Book a flight.", "<tool_call>", "Hello"))
    template = "{% for tool in tools or [] %}{{ tool.function.name }};{% endfor %}{{ messages[0].content }}"
    monkeypatch.setattr(smollm2_model.tokenizer, "chat_template", template)
    assert prompt() == "add;book;Hello"


@pytest.mark.parametrize(
    ("tools", "options", "message"),
    [
        ([], {}, "no tools"),
        (ADD, {}, "not a list"),
        ([ADD, ADD], {}, "named 'add' too"),
        ([{"function": {}}], {}, "no name"),
        ([{"name": "f", "input_schema": {"type": "string"}}], {}, "input_schema: this is not"),
        ([{"name": "f", "parameters": {"type": "string"}}], {}, "schema of an object"),
        ([{"type": "web_search"}], {}, "web_search"),
        ([lambda: 0], {}, "no name"),
        ([divmod], {}, "only by position"),
        ([3], {}, "not a tool"),
        ([ADD], {"tool_choice": "sub"}, "names no tool"),
        ([ADD], {"format": "xml"}, "not an option"),
        ([NOW, {"name": "f", "parameters": {"required": 3}}], {}, "tool 'f'"),
    ],
)
def test_a_mistake_is_named(tools, options, message):
    with pytest.raises((InvalidError, UnsupportedError), match=message):
        constrain.compile(Tools(tools, **options), BYTES)
