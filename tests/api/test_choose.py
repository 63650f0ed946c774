"""`choose` against transformers' own forward pass."""

import math

import numpy as np
import pytest
import torch

from constrain import (
    BudgetError,
    Choice,
    FunctionModel,
    InvalidError,
    UnsatisfiableError,
    choose,
    generate,
    load,
)
from support.tiny_models import END_OF_TURN, EOS, tiny_network, tiny_tokenizer
from support.toy import LANGUAGE, TOY, true_distribution

TOKENIZER = tiny_tokenizer()


def forward_pass(network, prompt, answers, eos_ids=(EOS,)):
    """The answers' shares of probability, each from a pass of its own."""
    logprobs = []
    for answer in answers:
        with torch.no_grad():
            if network.config.is_encoder_decoder:
                ids = torch.tensor([[network.config.decoder_start_token_id, *answer]])
                rows = network(input_ids=torch.tensor([prompt]), decoder_input_ids=ids).logits[0]
            else:
                rows = network(input_ids=torch.tensor([prompt + answer])).logits[0, len(prompt) - 1 :]
        rows = rows.log_softmax(-1)
        logprobs.append(rows[range(len(answer)), answer].sum() + rows[-1, list(eos_ids)].logsumexp(-1))
    return pytest.approx(torch.stack(logprobs).softmax(-1).tolist(), rel=1e-3)


def test_choose_gives_the_true_distribution_of_the_toy():
    assert choose(TOY, LANGUAGE) == pytest.approx(true_distribution(LANGUAGE))
    assert choose(TOY, ["1", "", "11", "1"], None) == pytest.approx(true_distribution(["1", "", "11"]))
    assert generate(TOY, Choice(LANGUAGE)).text == "00000"  # What masking makes of the same question.


@pytest.mark.parametrize("architecture", ["llama", "mistral", "mamba", "t5"])
def test_choose_agrees_with_the_forward_pass(architecture):
    network = tiny_network(architecture, eos_token_id=[EOS, END_OF_TURN])
    options, prompt = ["abc", "ab", "abc12", "", "é", "yes or no"], "Which?\n"
    odds = choose(load(network, TOKENIZER), options, prompt)
    assert list(odds) == options
    answers = [TOKENIZER.encode(option) for option in options]
    assert list(odds.values()) == forward_pass(network, TOKENIZER.encode(prompt), answers, (EOS, END_OF_TURN))


def test_many_options_share_the_prompt_in_calls_of_bounded_size():
    network, options, prompt = tiny_network(), [f"no. {number}" for number in range(150)], TOKENIZER.encode("x" * 100)
    model, lengths = load(network, TOKENIZER), []
    hook = network.get_input_embeddings().register_forward_hook(lambda _, ids, __: lengths.append(ids[0].numel()))
    odds = choose(model, options, prompt)
    hook.remove()
    assert len(lengths) == 3
    assert max(lengths[1:]) <= 64
    assert list(odds.values()) == forward_pass(network, prompt, [TOKENIZER.encode(option) for option in options])


def scored(vocabulary, encode, options, prompt, **settings):
    """The longest token sequence that `choose` shows a model."""
    seen = []
    model = FunctionModel(vocabulary, lambda ids: seen.append(ids) or np.zeros(len(vocabulary)), encode=encode)
    choose(model, options, prompt, **settings)
    return max(seen, key=len)


@pytest.mark.parametrize(
    ("prompt", "option", "settings", "whole"),
    [
        ("Sentiment:", "positive", {}, "Sentiment: positive"),
        ("Sentiment:", " positive", {}, "Sentiment: positive"),
        ("Sentiment: ", "positive", {}, "Sentiment: positive"),
        ("Sentiment:\n", "positive", {}, "Sentiment:\npositive"),
        ("It is", "unquestionably good", {}, "It is unquestionably good"),
        ("It is", "!", {}, "It is!"),
        ('The word is "', "good", {}, 'The word is "good'),
        ("答案是", "好", {}, "答案是好"),
        ("Label:", "good", {"leading_space": False}, "Label:good"),
        ("Label -", "good", {"leading_space": True}, "Label - good"),
        (None, "positive", {}, "positive"),
    ],
)
def test_an_option_has_the_tokens_of_running_text(prompt, option, settings, whole, request):
    for name in "gpt2", "mistral":
        tokenizer, vocabulary = (request.getfixturevalue(f"{name}_{part}") for part in ("tokenizer", "vocabulary"))
        assert scored(vocabulary, tokenizer.encode, [option], prompt, **settings) == tokenizer.encode(whole)


def test_after_a_control_token_sentencepiece_starts_a_word(mistral_tokenizer, mistral_vocabulary):
    def encode(text):
        return [*mistral_tokenizer.encode(text), 1]

    assert scored(mistral_vocabulary, encode, ["positive"], "Well?") == encode("Well?") + encode("positive")[:-1]


def test_an_option_that_names_a_control_token_is_text():
    model = load(network := tiny_network(), TOKENIZER)
    answers = [TOKENIZER.convert_tokens_to_ids(list(option)) for option in ("<end>", "<pad>")]
    assert list(choose(model, ["<end>", "<pad>"], [5]).values()) == forward_pass(network, [5], answers)


def test_what_choose_refuses():
    for options, error, message in [
        ("01", InvalidError, "not a list of strings"),
        (["0", 1], InvalidError, r"options\[1\]"),
        ([], UnsatisfiableError, "there are none"),
        (["0", "2"], UnsatisfiableError, "cannot spell '2'"),
    ]:
        with pytest.raises(error, match=message):
            choose(TOY, options)
    with pytest.raises(UnsatisfiableError, match="no probability"):
        choose(FunctionModel(TOY.vocabulary, lambda ids: [0, 0, -math.inf]), ["0", "1"])
    model = load(tiny_network("gpt2"), TOKENIZER)
    assert choose(model, ["xy"], [5] * 30) == {"xy": 1}
    with pytest.raises(BudgetError, match="room for 2, but 'xyz' needs 3"):
        choose(model, ["xy", "xyz"], [5] * 30)
    with pytest.raises(BudgetError, match="1 more than"):
        choose(model, [""], [5] * 33)
