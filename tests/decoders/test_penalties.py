"""Penalties and biases, against their formulas written out, and with drafts against without."""

import itertools
import math
import pickle

import numpy as np
import pytest

from constrain import FunctionModel, Hole, Regex, generate, generate_batch, generate_many, infill, stream
from constrain.decoders import Greedy, JumpForward, Sample, Speculative
from constrain.decoders.drafters import DraftModel
from support.toy import BIGRAMS, BITS, TOY_DRAFT, follows
from tokenizer_index import Vocabulary

TOY = FunctionModel(BITS, lambda ids: np.log(BIGRAMS[ids[-1] if ids else None]) + 1, reads_trees=True)
OPTIONS = [
    {"frequency_penalty": 0.4},
    {"presence_penalty": 1.5},
    {"repetition_penalty": 3.0},
    {"logit_bias": {1: -0.8, 0: 0.3}},
    {"frequency_penalty": -0.2, "presence_penalty": 0.7, "repetition_penalty": 1.3, "logit_bias": {1: 0.4}},
]
LETTERS = Vocabulary([*(bytes([byte]) for byte in b"abcdef"), None], eos_ids=[6])
TABLE = np.random.default_rng(0).normal(size=(7, 7)) - 1
BIGRAM = FunctionModel(LETTERS, lambda ids: TABLE[ids[-1] if ids else 6], reads_trees=True)


def shifted(logit, token, before, *, frequency_penalty=0, presence_penalty=0, repetition_penalty=1, logit_bias=()):
    if token in before:
        logit = logit / repetition_penalty if logit > 0 else logit * repetition_penalty
        logit -= frequency_penalty * before.count(token) + presence_penalty
    return logit + dict(logit_bias).get(token, 0)


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_greedy_follows_the_formula_with_drafts_or_without(options):
    expected, logprob = [], 0.0
    for position in range(41):
        row = TABLE[expected[-1] if expected else 6]
        token = max(range(5), key=lambda each: shifted(row[each], each, expected, **options)) if position < 40 else 6
        logprob += row[token] - np.logaddexp.reduce(row)
        expected.append(token)
    constraint, greedy = Regex("[a-e]{40}"), Greedy(**options)
    assert generate(BIGRAM, constraint).token_ids != expected[:-1]
    for decoder in (
        greedy,
        Sample(0, **options),
        Speculative(base=greedy),
        Speculative(BIGRAM, greedy),
        JumpForward(greedy),
    ):
        result = generate(BIGRAM, constraint, decoder=decoder)
        assert (result.token_ids, result.logprob) == (expected[:-1], pytest.approx(logprob))
    assert infill(BIGRAM, constraint, [Hole(40)], decoder=greedy).token_ids == expected[:-1]


@pytest.mark.parametrize("draft", [None, DraftModel(TOY_DRAFT, width=1)], ids=["model-free", "draft model"])
def test_sampling_follows_the_enumerated_distribution(draft):
    options, expected = {"frequency_penalty": 1.5, "repetition_penalty": 2.0, "logit_bias": {0: 0.7}}, {}
    for bits in itertools.product([0, 1], repeat=3):
        probability = 1.0
        for at, bit in enumerate(bits):
            row = np.log(BIGRAMS[bits[at - 1] if at else None]) + 1
            weights = [math.exp(shifted(row[each], each, bits[:at], **options)) for each in (0, 1)]
            probability *= weights[bit] / sum(weights)
        expected["".join(map(str, bits))] = probability

    def texts(base):
        drawn = generate_many(TOY, Regex("[01]{3}"), n=600, decoder=Speculative(draft, base), seed=0)
        return [each.text for each in drawn]

    assert follows(texts(Sample(**options)), expected)
    assert not follows(texts(Sample()), expected)


def test_no_bias_gets_past_the_mask_or_empties_it():
    decoder = Sample(logit_bias={0: 1e12, 1: -1e12}, frequency_penalty=1e12)
    assert generate(BIGRAM, Regex("b{3}"), decoder=decoder, seed=0).text == "bbb"


@pytest.mark.parametrize("kind", [Greedy, Sample])
@pytest.mark.parametrize(
    "options",
    [
        {"frequency_penalty": math.inf},
        {"presence_penalty": math.nan},
        {"presence_penalty": "1"},
        {"repetition_penalty": 0},
        {"logit_bias": {"a": 1}},
        {"logit_bias": {-1: 1}},
        {"logit_bias": {1: -math.inf}},
        {"logit_bias": [1]},
    ],
    ids=str,
)
def test_bad_values_are_refused(kind, options):
    with pytest.raises(ValueError, match=f"{kind.__name__}: {next(iter(options))} is"):
        kind(**options)


def test_a_token_that_the_model_lacks_is_refused_by_the_call():
    decoder = Speculative(base=Greedy(logit_bias={7: 1}))
    for call, prompt in (generate, None), (stream, None), (generate_batch, [None]):
        with pytest.raises(ValueError, match="logit_bias names token 7, and the model's ids end at 6"):
            call(BIGRAM, Regex("a"), prompt, decoder=decoder)


def test_a_decoder_is_still_a_value():
    decoder = Sample(0.5, logit_bias=(bias := {1: 2}))
    bias[1] = math.inf
    assert {decoder} == {pickle.loads(pickle.dumps(decoder))} != {Sample(0.5)}
    assert repr(decoder) == "Sample(temperature=0.5, top_k=None, top_p=1.0, min_p=0.0, logit_bias={1: 2.0})"
    assert repr(Greedy()) == "Greedy()"
