"""A language so small that transformers' own forward pass can score its every tokenization."""

import math
from collections import Counter

import pytest
import torch

from conftest import SMOLLM2
from constrain import Choice, FunctionModel, generate, generate_many
from constrain.decoders import Cars, Sample, Smc, Speculative
from support.toy import follows

# The first has a likely beginning and an unlikely ending, which masking cannot see.
WORDS = ["Yess", "No", "No.", "yes"]
PROMPT = "<|im_start|>user\nIs water wet? Yes or no.<|im_end|>\n<|im_start|>assistant\n"


def tokenizations(text, token_of):
    if not text:
        return [()]
    heads = [text[:end] for end in range(1, len(text) + 1) if text[:end] in token_of]
    return [(token_of[head], *rest) for head in heads for rest in tokenizations(text[len(head) :], token_of)]


@pytest.fixture(scope="module")
def enumeration(smollm2_model, smollm2_tokenizer):
    """The prompt, the log-probabilities after every prefix, and the probability of every valid output."""
    from transformers import AutoModelForCausalLM

    network = AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype="float32")
    vocabulary, prompt = smollm2_model.vocabulary, smollm2_tokenizer.encode(PROMPT)
    token_of = {piece: token for token, piece in enumerate(vocabulary.tokens)}
    outputs = [tokens for word in WORDS for tokens in tokenizations(word.encode(), token_of)]
    width = max(map(len, outputs))
    with torch.inference_mode():
        padded = torch.tensor([[*prompt, *tokens, *[0] * (width - len(tokens))] for tokens in outputs])
        scores = network(padded, logits_to_keep=width + 1).logits.double().log_softmax(-1).numpy()
    rows = {tokens[:end]: scores[index, end] for index, tokens in enumerate(outputs) for end in range(len(tokens) + 1)}
    masses = {
        tokens: math.exp(sum(rows[tokens[:end]][token] for end, token in enumerate(tokens)))
        * sum(math.exp(rows[tokens][eos]) for eos in vocabulary.eos_ids)
        for tokens in outputs
    }
    return prompt, rows, masses


def matches(outputs, masses):
    """Whether tokenizations come as often as they should. Rare ones count as one, for the normal approximation."""
    total, expected = sum(masses.values()), Counter()
    outcome = {tokens: tokens if mass > 0.02 * total else "rare" for tokens, mass in masses.items()}
    for tokens, mass in masses.items():
        expected[outcome[tokens]] += mass / total
    return follows([outcome[tuple(each.token_ids)] for each in outputs], expected)


@pytest.mark.parametrize("decoder", [Cars(), Speculative(base=Cars())])
def test_cars_matches_the_enumeration_through_the_cache(smollm2_model, enumeration, decoder):
    prompt, rows, masses = enumeration
    outputs = generate_many(smollm2_model, Choice(WORDS), prompt, n=5000, decoder=decoder, seed=0)
    assert matches(outputs, masses)
    assert sum(each.model_calls for each in outputs) <= len(rows)
    assert all(each.logprob == pytest.approx(math.log(masses[tuple(each.token_ids)]), abs=0.01) for each in outputs)


def test_first_outputs_of_cars_match_and_those_of_sample_do_not(smollm2_model, enumeration):
    _, rows, masses = enumeration
    model = FunctionModel(smollm2_model.vocabulary, lambda ids: rows[tuple(ids)])
    assert matches([generate(model, Choice(WORDS), decoder=Cars(), seed=seed) for seed in range(100)], masses)
    assert not matches(generate_many(model, Choice(WORDS), n=100, decoder=Sample(), seed=0), masses)


def test_smc_estimates_the_valid_mass_and_explain_accounts_for_masking(smollm2_model, enumeration):
    prompt, rows, masses = enumeration
    output = generate(smollm2_model, Choice(WORDS), prompt, decoder=Smc(10_000), seed=0, explain=True)
    assert math.exp(output.log_weight) == pytest.approx(sum(masses.values()), rel=0.15)
    allowed = sum(math.exp(rows[()][token]) for token in {tokens[0] for tokens in masses})
    assert output.removed_mass[0] == pytest.approx(1 - allowed, abs=1e-4)
