import copy
import dataclasses
import json
import pickle
import re
import subprocess
import sys
import warnings

import numpy as np
import pydantic
import pytest
import torch

from constrain import (
    BudgetError,
    BudgetWarning,
    Choice,
    FunctionModel,
    JsonSchema,
    OutputError,
    Regex,
    UnsatisfiableError,
    generate,
    generate_json,
    load,
)
from constrain.decoders import Sample
from support.tiny_models import tiny_network, tiny_tokenizer
from tokenizer_index import Vocabulary

EOS = 256
BYTES = Vocabulary([*(bytes([byte]) for byte in range(256)), None], eos_ids=[EOS])
STRING = {"type": "string"}


class Pet(pydantic.BaseModel):
    name: str


@dataclasses.dataclass
class Point:
    x: int


def reciting(text):
    """A model that wants to say `text`."""
    wanted = [*text.encode(), EOS]
    return FunctionModel(BYTES, lambda ids: np.arange(257) == wanted[min(len(ids), len(wanted) - 1)])


def never_called(vocabulary=BYTES, **options):
    return FunctionModel(vocabulary, lambda _: pytest.fail("the model was called"), **options)


def prompt_seen(constraint, prompt, **options):
    seen = []
    model = FunctionModel(BYTES, lambda ids: seen.append(ids) or np.zeros(257), encode=str.encode)
    generate(model, constraint, prompt, **options)
    return bytes(seen[0]).decode()


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        (Pet, '{"name": "Zoë"}', Pet(name="Zoë")),
        (Point, '{"x": -3}', Point(-3)),
        (list[int], "[1, 2]", [1, 2]),
        (STRING, '"a"', "a"),
        ('{"type": "null"}', "null", None),
        (JsonSchema.exact({"items": {"type": "integer"}}), "[ 1,2 ]", [1, 2]),
    ],
)
def test_the_value_has_the_callers_type(schema, text, value):
    with warnings.catch_warnings(action="error", category=BudgetWarning):
        assert generate_json(reciting(text), schema, max_tokens=len(text.encode())) == value


def test_a_forced_ending_warns_raises_or_passes():
    model = reciting('{"name": "Bartholomew"}')
    with pytest.warns(BudgetWarning, match="max_tokens: .*cut short") as caught:
        assert generate_json(model, Pet, max_tokens=16) == Pet(name="Bart")
    assert caught[0].filename == __file__
    with pytest.raises(OutputError, match="cut short") as error:
        generate_json(model, Pet, max_tokens=16, on_budget="raise")
    assert error.value.text == '{"name": "Bart"}'
    with warnings.catch_warnings(action="error", category=BudgetWarning):
        assert generate_json(model, Pet, max_tokens=16, on_budget="ignore") == Pet(name="Bart")


def test_a_failed_validator_raises_with_the_text():
    class Shouted(Pet):
        @pydantic.field_validator("name")
        @classmethod
        def is_upper(cls, name):
            assert name.isupper(), "too quiet"
            return name

    with pytest.raises(OutputError, match="too quiet") as error:
        generate_json(reciting('{"name": "rex"}'), Shouted)
    assert isinstance(error.value.__cause__, pydantic.ValidationError)
    assert pickle.loads(pickle.dumps(error.value)).text == '{"name": "rex"}'


def test_the_schema_goes_into_the_prompt():
    schema = JsonSchema({"const": "é"})
    instruction = prompt_seen(schema, None)
    assert instruction.endswith('\n{"const": "é"}')
    assert prompt_seen(schema, "Hi") == f"{instruction}\n\nHi"
    assert prompt_seen(schema, "Hi", schema_in_prompt=False) == "Hi"
    assert prompt_seen(Regex("a"), "Hi") == "Hi"
    for ids in (list(b"Hi"), np.array(list(b"Hi")), torch.tensor(list(b"Hi"))):
        assert prompt_seen(schema, ids) == "Hi"


@pytest.mark.parametrize("content", ["c", [{"type": "text", "text": "c"}]])
def test_the_schema_joins_a_copy_of_the_last_user_message(content):
    schema = JsonSchema({"const": 1})
    turns = [("user", "a"), ("assistant", "b"), ("user", content), ("assistant", "d")]
    messages = [{"role": role, "content": said} for role, said in turns]
    original = copy.deepcopy(messages)
    assert prompt_seen(schema, messages) == f"a\n\nb\n\n{prompt_seen(schema, None)}\n\nc\n\nd"
    assert messages == original


@pytest.mark.parametrize(
    ("context_length", "max_tokens", "length"), [(None, None, 1024), (None, 1100, 1100), (20, None, 17), (20, 99, 17)]
)
def test_the_budget_is_what_the_context_allows_up_to_a_cap(context_length, max_tokens, length):
    model = FunctionModel(BYTES, lambda _: np.arange(257) == ord("a"), context_length=context_length)
    result = generate(model, Regex("a*!"), [1, 2, 3], max_tokens=max_tokens)
    assert (result.text, result.finish) == ("a" * (length - 1) + "!", "budget")


@pytest.mark.parametrize(
    ("prompt_length", "max_tokens", "message"),
    [
        (0, 4, "max_tokens: .*Pass max_tokens=5"),
        (0, -1, "max_tokens: .*Pass max_tokens=5"),
        (6, None, "prompt: .*leaves room for 4"),
        (6, 2, "prompt: .*leaves room for 4"),
        (12, 99, "prompt: .*2 more than"),
    ],
)
def test_too_few_tokens_is_an_error_before_the_first_model_call(prompt_length, max_tokens, message):
    with pytest.raises(BudgetError, match=message) as error:
        generate(never_called(context_length=10), Choice(["hello"]), [1] * prompt_length, max_tokens=max_tokens)
    assert error.value.needed == 5


def test_an_empty_output_needs_no_tokens():
    assert generate(reciting("aaa"), Regex("a*"), max_tokens=0).text == ""


def test_a_vocabulary_that_cannot_spell_the_output_is_an_error_before_the_first_model_call(t5_vocabulary):
    with pytest.raises(UnsatisfiableError):
        generate_json(never_called(t5_vocabulary), Pet)


def test_a_dummy_leading_space_is_not_part_of_the_text(mistral_tokenizer, mistral_vocabulary):
    wanted = [*mistral_tokenizer.encode("yes please"), mistral_tokenizer.eos_id()]
    model = FunctionModel(mistral_vocabulary, lambda ids: np.arange(32000) == wanted[len(ids)])
    result = generate(model, Choice(["yes please", "no"]))
    assert (result.text, result.token_ids) == ("yes please", wanted[:-1])


@pytest.mark.parametrize("architecture", ["gpt2", "bart"])
@pytest.mark.parametrize("prompt", [None, "Say something"])
def test_an_output_can_fill_a_networks_whole_context(architecture, prompt):
    model = load(tiny_network(architecture), tiny_tokenizer())
    result = generate(model, Regex(r"[^.]{15,}\."), prompt, decoder=Sample(), seed=0)
    assert re.fullmatch(r"[^.]{15,}\.", result.text)
    assert len(result.token_ids) == model.room(model.tokenizer.encode(prompt or ""))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"constraint": "a+"}, TypeError, "Wrap it in Regex"),
        ({"decoder": Sample}, TypeError, "Pass an instance"),
        ({"max_tokens": 2.5}, TypeError, "max_tokens: 2.5"),
        ({"prompt": ["one", "two"]}, TypeError, "prompt: this list"),
        ({"prompt": [[1, 2]]}, TypeError, "flat list"),
        ({"prompt": [1, 257]}, ValueError, r"prompt\[1\]: 257"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        generate(never_called(), **{"constraint": Regex("a"), **arguments})


def test_a_misspelt_on_budget():
    with pytest.raises(ValueError, match="on_budget: 'error'"):
        generate_json(never_called(), STRING, on_budget="error")


def test_generating_with_a_function_needs_no_torch():
    program = """
import json, sys, constrain, tokenizer_index
model = constrain.FunctionModel(tokenizer_index.Vocabulary([b"1", None], eos_ids=[1]), lambda ids: [0, 1])
print(json.dumps([constrain.generate_json(model, int), "torch" in sys.modules, "transformers" in sys.modules]))
"""
    assert json.loads(subprocess.check_output([sys.executable, "-c", program])) == [1, False, False]
