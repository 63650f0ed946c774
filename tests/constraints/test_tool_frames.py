"""Whatever a model wants around its calls, exactly those calls come out."""

import json
import random

import pytest

import constrain
from constrain import Tools
from constrain.decoders import Sample
from support.babbling import babbling, scripted
from support.reference import BYTES, accepts
from support.tools import ADD, MARKED, NOW

ARGUMENTS = {"add": [{"a": 1}, {"a": -20, "note": '</tool_call> {"name": "now"}'}], "now": [{}]}
SPACES = ["", "", "\n", " ", "\n\n", "\r\n", "\n  "]
PROSE = ["Let me {see}.", "Then: ", " I will wait.\n", 'So {"a": 1}']


def draw_call(rng, format):
    name = rng.choice(list(ARGUMENTS))
    arguments = rng.choice(ARGUMENTS[name])
    members = [f'"name": "{name}"', f'"{"arguments" if format == "hermes" else "parameters"}": {json.dumps(arguments)}']
    members = members[: rng.randint(1, 2) if name == "now" else 2]
    rng.shuffle(members)
    text = "{" + rng.choice(SPACES) + rng.choice([", ", ",\n  "]).join(members) + rng.choice(SPACES) + "}"
    if format == "hermes":
        text = f"<tool_call>{rng.choice(SPACES)}{text}{rng.choice(SPACES)}</tool_call>"
    return text, {"name": name, "arguments": arguments}


@pytest.mark.parametrize("vocabulary", [BYTES, MARKED])
@pytest.mark.parametrize("format", ["hermes", "llama3"])
@pytest.mark.parametrize(("choice", "parallel"), [("auto", True), ("auto", False), ("required", True)])
def test_no_call_is_invented_lost_or_bent(vocabulary, format, choice, parallel):
    tools, rng = Tools([ADD, NOW], format=format, tool_choice=choice, parallel=parallel), random.Random(0)
    gaps = SPACES + [";", "; "] * (format == "llama3") + [*PROSE, ",\n"] * parallel
    for _ in range(12):
        lead = rng.choice(SPACES + PROSE * (choice == "auto"))
        tag = "<|python_tag|>" * (format == "llama3" and (lead in PROSE or rng.random() < 0.5))
        calls = [draw_call(rng, format) for _ in range(rng.randint(1, 3 if parallel else 1))]
        text = lead + tag + "".join(call + rng.choice(gaps) for call, _ in calls)
        generation = constrain.generate(scripted(vocabulary, text), tools)
        assert (generation.text, generation.value) == (text, [value for _, value in calls])
        assert constrain.validate(text, tools)


@pytest.mark.parametrize("text", ['{"answer": 4}', ' {"type": "cat"}', 'Write {"name": "now"} to call it.', "\n"])
def test_a_reply_in_json_is_no_call(text):
    generation = constrain.generate(scripted(BYTES, text), Tools([ADD, NOW], format="llama3"))
    assert (generation.text, generation.value) == (text, [])


@pytest.mark.parametrize("format", ["hermes", "llama3"])
def test_whitespace_ends_and_arguments_that_are_needed_stay(format):
    compiled = constrain.compile(Tools([ADD, NOW], format=format, tool_choice="required", parallel=False), BYTES)
    frame = "<tool_call>{}</tool_call>" if format == "hermes" else "{}"
    text = frame.format('{"name": "now"}')
    assert accepts(compiled, text)
    assert not any(accepts(compiled, text[:at] + " " * 17 + text[at:]) for at in range(len(text) + 1))
    assert not accepts(compiled, frame.format('{"name": "add"}'))


@pytest.mark.parametrize("format", ["hermes", "llama3"])
def test_every_output_is_parsed(format):
    tools = Tools([ADD, NOW], format=format, tool_choice="required")
    for seed in range(20):
        generation = constrain.generate(babbling(MARKED), tools, decoder=Sample(), seed=seed, max_tokens=120)
        assert len(generation.value) >= 1
        assert constrain.validate(generation.text, tools)
