"""A prompt far past the model's context is refused by its start, and one that fits is encoded whole."""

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


def test_the_error_still_says_what_the_output_needs():
    with pytest.raises(BudgetError, match="its start alone") as raised:
        constrain.generate(wanting("abc", encode=str.encode, context_length=100_000), Regex("abc"), STORY)
    assert raised.value.needed == 3


@pytest.mark.parametrize(
    ("encode", "context_length"),
    [
        (str.encode, len(STORY) + 1),
        (str.encode, None),
        (lambda text: text.encode()[-900:], 1000),
        (lambda text: text.replace(" ", "").encode(), len(STORY) - STORY.count(" ") + 1),
    ],
)
def test_one_that_fits_is_whole(encode, context_length):
    assert encode_prompt(wanting("a", encode=encode, context_length=context_length), STORY, None) == [*encode(STORY)]


def test_text_that_the_template_leaves_out_does_not_count(smollm2_model, monkeypatch):
    monkeypatch.setattr(smollm2_model.tokenizer, "chat_template", "{{ messages[-1].content }}")
    messages = [{"role": "system", "content": STORY}, {"role": "user", "content": "Hello"}]
    assert smollm2_model.tokenizer.decode(encode_prompt(smollm2_model, messages, None)) == "Hello"
