"""Calls in a model's own form. Oracles: the template, for how a call is written, and jsonschema, for what is valid."""

import json
import pickle
import random

import jsonschema
import pytest
import torch
from pydantic import BaseModel

import constrain
from constrain import Text, Tools, UnsupportedError
from constrain.integrations.structural_tags import read_structural_tag
from constrain.templates.template import shared_start
from support.chatting import FORMS, REAL, Chatting, each, needs_templates, template
from support.positions import assert_bound_holds, consistent_walk
from support.random_schemas import random_schema
from support.reference import BYTES, accepts, checked_walk, vocabulary_from
from support.tiny_models import tiny_tokenizer

STRING, INTEGER = {"type": "string"}, {"type": "integer"}
OWNER = {"properties": {"name": STRING, "ok": {"type": "boolean"}, "sizes": {"items": {"type": "number"}}}}
NOTE = {
    "type": "object",
    "properties": {
        "zip": STRING,
        "text": STRING | {"maxLength": 60},
        "count": INTEGER | {"minimum": 1},
        "mode": {"enum": ["true", "fast"]},
        "due": {"type": ["string", "null"]},
        "owner": OWNER,
        "env": {"type": "object"},
    },
    "required": ["zip"],
}
TOOLS = [
    {"name": "note", "description": "", "parameters": NOTE},
    {"name": "note_all", "description": "", "parameters": {"type": "object", "properties": {}}},
]
ARGUMENTS = {
    "zip": "1234",
    "text": 'She said "no".\nThen < left > & went, {café}',
    "count": 3,
    "mode": "true",
    "owner": {"name": "O'Brien", "ok": False, "sizes": [1, 2.5e-08]},
    "env": {"HOME": "/a", "n": [3]},
}
CALLS = [{"name": "note", "arguments": ARGUMENTS}, {"name": "note_all", "arguments": {}}]
QUESTION = [{"role": "user", "content": "Please see to it."}]


def turn(source, calls, **options):
    """A model that wants to write the calls as the template does, from where our prompt ends."""
    model = Chatting(source, **options)
    listed = [{"id": f"abcdefgh{at}", "type": "function", "function": call} for at, call in enumerate(calls)]
    messages = [*QUESTION, {"role": "assistant", "content": "", "thinking": "", "tool_calls": listed}]
    del messages[1]["thinking" if "missing a thinking" not in source else "content"]
    whole = model.template.function(messages, tools=Tools(TOOLS).definitions, add_generation_prompt=False)
    model = Chatting(source, whole, **options)
    model.wanted = ""
    constrain.generate(model, Tools(TOOLS, tool_choice="none"), QUESTION, max_tokens=50)
    prompt, whole = (text.rpartition(QUESTION[0]["content"])[2] for text in (model.prompts[-1], whole))
    model.wanted = whole.removeprefix(shared_start(prompt, whole)).rpartition("</think>")[2]
    return model


def called(model, tools=TOOLS, **options):
    return constrain.generate(model, Tools(tools, **options), QUESTION, max_tokens=2000)


@pytest.mark.parametrize("has_control", [True, False])
@pytest.mark.parametrize("name", FORMS)
def test_calls_come_back_as_the_template_writes_them(name, has_control):
    model = turn(FORMS[name], CALLS, has_control=has_control)
    for choice in "auto", "required":
        result = called(model, tool_choice=choice)
        assert (result.value, result.text + "<eos>", result.finish) == (CALLS, model.wanted, "complete")
    assert called(model, parallel=False).value == called(model, tool_choice="note").value == CALLS[:1]
    assert called(model, tool_choice="none").value == []
    assert constrain.validate(result.text, Tools(TOOLS, format=model))


@pytest.mark.parametrize("name", FORMS)
def test_a_reply_is_no_call_and_a_word_after_a_call_makes_no_other(name):
    reply = "<|final|><|body|>" * (name == "channels") + "[1] It is {done}."
    result = called(Chatting(FORMS[name], reply))
    assert (result.value, result.text) == ([], reply)
    model = turn(FORMS[name], CALLS[1:])
    model.wanted = model.wanted.removesuffix("<eos>") + "\nDone."
    assert called(model).value == CALLS[1:]


REFUSED = {"GigaChat3-10B-A1.8B", "MiniMax-M3"}
UNESCAPED = {"LFM2.5-VL"}  # Its template writes a string in quotes, and does not escape those inside.


@needs_templates
def test_the_templates_of_real_models():
    passed, refused = [], set()
    for path in REAL:
        source, one = path.read_text(encoding="utf-8"), [{"name": "note", "arguments": {"zip": "Zz9"}}]
        try:
            probe = Chatting(source).template.function(
                [
                    *QUESTION,
                    {
                        "role": "assistant",
                        "content": "",
                        "tool_calls": [{"id": "abcdefghi", "type": "function", "function": one[0]}],
                    },
                ],
                tools=Tools(TOOLS).definitions,
            )
        except Exception:
            continue
        if "Zz9" not in probe or path.stem in UNESCAPED:
            continue
        ends = [name for name in ENDS if name in source or name in probe] or ["<eos>"]
        try:
            is_parallel = "only supports single" not in source and "tool_calls[0]" not in source
            calls = CALLS if is_parallel else CALLS[:1]
            assert called(turn(source, calls, ends=("<eos>", *ends))).value == calls, path.stem
            passed.append(path.stem)
        except UnsupportedError:
            refused.add(path.stem)
    assert refused == REFUSED
    assert len(passed) >= 56


ENDS = (
    "<|im_end|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<｜end▁of▁sentence｜>",
    "<|call|>",
    "<|message_sep|>",
    "<|END_OF_TURN_TOKEN|>",
)


@pytest.mark.parametrize("name", FORMS)
def test_whatever_is_written_is_valid_and_the_masks_are_the_references(name):
    rng, model = random.Random(name), Chatting(FORMS[name], has_control=False)
    vocabulary = vocabulary_from([turn(FORMS[name], CALLS, has_control=False).wanted], rng, count=60)
    schemas = [
        NOTE,
        {"properties": {"a": {"type": ["integer", "string"], "minimum": 5, "minLength": 2}}, "required": ["a"]},
        {
            "oneOf": [
                {"properties": {"k": {"const": kind}, "v": value}, "required": ["k", "v"]}
                for kind, value in (("1", INTEGER), (1, STRING))
            ]
        },
        {
            "properties": {"a": {"type": "array", "items": {"$ref": "#"}, "minItems": 0}, "b": {"pattern": "^\n?x'$"}},
            "dependentRequired": {"a": ["b"]},
        },
        *({"properties": {"a": random_schema(rng)}, "required": ["a"]} for _ in range(8)),
    ]
    checked = 0
    for schema in schemas:
        try:
            tools = Tools([{"name": "f", "parameters": schema | {"type": "object"}}], tool_choice="f", format=model)
            compiled = constrain.compile(tools, vocabulary)
        except constrain.ConstraintError:
            continue
        for text in checked_walk(tools, vocabulary, rng, 30, b"<>[]{},'1"), consistent_walk(tools, vocabulary, rng, 6):
            [call] = tools.parse(text)
            jsonschema.validate(call["arguments"], schema)
        assert_bound_holds(compiled, compiled.matcher().completion_tokens()[:-3])
        checked += 1
    assert checked > 5


def test_a_raw_value_has_the_type_that_the_schema_allows():
    def value(schema, text):
        model = Chatting(FORMS["a tag for each"], f"<call=f>\n<arg=a>\n{text}\n</arg>\n</call>")
        return called(model, [{"name": "f", "parameters": {"properties": {"a": schema}}}]).value[0]["arguments"]["a"]

    assert [value(STRING, text) for text in ("7", "null", '"a"', "\nx\n", "")] == ["7", "null", '"a"', "\nx\n", ""]
    either = {"type": ["integer", "string", "null"], "minimum": 5}
    assert [value(either, text) for text in ("7", "3", "None", "7.5")] == [7, "3", None, "7.5"]


def test_a_functions_arguments_get_their_types():
    class Place(BaseModel):
        city: str
        floors: set[int] = set()

    def visit(place: Place, days: int = 1):
        """Go there."""

    model = Chatting(FORMS["Python"], "[visit(days=2, place={'city': 'Zürich\\n', 'floors': [1]})]")
    assert called(model, [visit]).value[0]["arguments"] == {"place": Place(city="Zürich\n", floors={1}), "days": 2}
    with pytest.raises(UnsupportedError, match="retries"):
        constrain.generate(model, Tools([visit]), "Hi", retries=1)


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        (template(), "renders no call"),
        (template("{{ c.name }} {{ c.arguments.values() | join(' ') }}"), "neither JSON nor"),
        (template("<c>{{ c.name }}" + each("<a={{ k }}>{{ v | e }}</a>") + "</c>"), "escapes strings"),
        (template("<eos><c>{{ c.name }}{{ c.arguments | tojson }}"), "ends the output"),
    ],
)
def test_a_form_that_cannot_be_learned_is_refused_unless_one_is_named(source, problem):
    model = Chatting(source, '<tool_call>\n{"name": "note_all", "arguments": {}}\n</tool_call>')
    with pytest.raises(UnsupportedError, match=f"{problem}.*format="):
        called(model)
    assert called(model, format="hermes").value == CALLS[1:]


def test_a_template_that_shows_no_tools_has_them_listed_with_its_own_form():
    model = Chatting(template("<go>{{ c.name }}{{ c.arguments | tojson }}", shows_tools=False), "<go>note_all{}")
    assert called(model).value == CALLS[1:]
    assert '"name": "note_all"' in model.prompts[0]
    assert 'write:\n<go>function_name{"argument": "value"}' in model.prompts[0]


def test_tools_in_a_combination_and_a_pickle_keep_the_form():
    model = Chatting(FORMS["Python"], "So. [note_all()]")
    assert constrain.generate(model, Text(stop=". ") + Tools(TOOLS), "Hi").value == CALLS[1:]
    tools = Tools(TOOLS)
    assert tools.parse(constrain.generate(Chatting(FORMS["Python"], "[note_all()]"), tools, "Hi").text) == CALLS[1:]
    assert pickle.loads(pickle.dumps(Tools(TOOLS, format=model))).parse("[note_all()]") == CALLS[1:]


def test_the_logits_processor_enforces_the_form_and_the_tools_then_read_it():
    tokenizer, tools = tiny_tokenizer(), Tools(TOOLS, tool_choice="required")
    tokenizer.chat_template = FORMS["a tag for each"]
    processor, ids = constrain.LogitsProcessor(tools, tokenizer, max_new_tokens=60), [5]
    while ids[-1] != tokenizer.eos_token_id:
        ids.append(int(processor(torch.tensor([ids]), -torch.arange(len(tokenizer))[None].float()).argmax()))
    text = tokenizer.decode(ids[1:-1])
    assert "<call=note" in text
    assert tools.parse(text)[0]["name"].startswith("note")


@pytest.mark.parametrize(
    ("style", "text"),
    [
        ("qwen_xml", "<parameter=zip>\n12\n</parameter>\n<parameter=count>\n%s\n</parameter>"),
        ("minimax_xml", '<parameter name="zip">12</parameter><parameter name="count">%s</parameter>'),
        ("glm_xml", "<arg_key>zip</arg_key><arg_value>12</arg_value><arg_key>count</arg_key><arg_value>%s</arg_value>"),
        (
            "deepseek_xml",
            (
                '<｜DSML｜parameter name="zip" string="true">12</｜DSML｜parameter>\n'
                '<｜DSML｜parameter name="count" string="false">%s</｜DSML｜parameter>'
            ),
        ),
        ("gemma", '{zip:<|"|>12<|"|>,count:%s}'),
    ],
)
def test_a_structural_tag_may_name_a_style(style, text):
    source = json.dumps(
        {"type": "structural_tag", "format": {"type": "json_schema", "json_schema": NOTE, "style": style}}
    )
    compiled = constrain.compile(read_structural_tag(source, (), constrain.Limits()), BYTES)
    assert [accepts(compiled, text % count) for count in ("3", "0", "x")] == [True, False, False]
