"""A prompt far past the model's context is refused by its start, and one that fits is encoded whole."""

import json

import pytest

import constrain
from constrain import BudgetError, Regex, Tools
from constrain.chat.prompting import encode_prompt
from support.scripted_models import wanting

STORY = "It was a dark and stormy night. " * 100_000
CALLS = {
    "generate": lambda model: constrain.generate(model, Regex("ab"), STORY),
    "heal": lambda model: constrain.generate(model, Regex("ab"), STORY, heal="exact"),
    "schema": lambda model: constrain.generate_json(model, {"description": STORY}),
    "tools": lambda model: constrain.generate(model, Tools([{"name": "tell", "description": STORY}]), "Go on."),
    "choose": lambda model: constrain.choose(model, ["a", "b"], STORY),
}


@pytest.mark.parametrize("name", CALLS)
def test_only_its_start_is_tokenized(name, smollm2_model, monkeypatch):
    tokenize, lengths = smollm2_model.tokenize, []
    monkeypatch.setattr(smollm2_model, "tokenize", lambda text: lengths.append(len(text)) or tokenize(text))
    with pytest.raises(BudgetError, match=r"^prompt: its start alone takes \d+ tokens"):
        CALLS[name](smollm2_model)
    assert sum(lengths) < len(STORY) / 10


def test_the_error_still_says_what_the_output_needs(smollm2_model):
    with pytest.raises(BudgetError, match="its start alone") as raised:
        constrain.generate(smollm2_model, Regex("[0-9]{3}"), STORY)
    assert raised.value.needed == 3


def test_one_that_fits_is_whole(smollm2_model):
    text = " internationally" * 8000
    assert text in smollm2_model.tokenizer.decode(encode_prompt(smollm2_model, text, None))


def test_a_callers_own_encode_is_given_the_whole_text():
    model = wanting("a", encode=lambda text: json.loads(text)["question"].encode(), context_length=100)
    assert encode_prompt(model, json.dumps({"notes": STORY, "question": "Why?"}), None) == [*b"Why?"]


def test_text_that_the_template_leaves_out_does_not_count(smollm2_model, monkeypatch):
    monkeypatch.setattr(smollm2_model.tokenizer, "chat_template", "{{ messages[-1].content }}")
    messages = [{"role": "system", "content": STORY}, {"role": "user", "content": "Hello"}]
    assert smollm2_model.tokenizer.decode(encode_prompt(smollm2_model, messages, None)) == "Hello"
