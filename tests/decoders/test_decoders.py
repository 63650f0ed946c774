"""Decoders are held to the enumerated distribution of a bigram toy."""

import math

import numpy as np
import pytest

from constrain import Choice, FunctionModel, LimitError, Regex, compile, generate
from constrain.decoders import Greedy, Sample
from constrain.decoders.protocol import Request, run
from constrain.engine import Cursor
from support.toy import BITS, LANGUAGE, PATTERN, TOY, follows, masked_distribution

DRAWS = 3000


def assert_follows(expected, decoder, pattern, max_tokens=None):
    start = Cursor.start(compile(Regex(pattern), BITS), max_tokens)
    request = Request(model=TOY, prompt_ids=[], start=start, rng=np.random.default_rng(0))
    draws = [BITS.decode(run(decoder.decode(request), TOY.start([])).token_ids).decode() for _ in range(DRAWS)]
    assert follows(draws, expected)


def test_the_enumeration_gives_the_known_values():
    expected = masked_distribution(LANGUAGE)
    assert (expected["00000"], expected["11111"]) == pytest.approx((0.666667, 0.035541), abs=1e-6)


@pytest.mark.parametrize("temperature", [1.0, 0.5])
def test_sample_follows_the_masked_distribution(temperature):
    assert_follows(masked_distribution(LANGUAGE, temperature), Sample(temperature), PATTERN)


def test_a_budget_acts_as_part_of_the_mask():
    assert_follows(masked_distribution(["0", "1", "01", "11", "011", "111"]), Sample(), "[01](1*|00000)", max_tokens=3)


@pytest.mark.parametrize("decoder", [Greedy(), Sample(0), Sample(1e-320), Sample(top_k=1), Sample(top_p=0.1)])
def test_cut_offs_apply_after_the_mask(decoder):
    # The model's favourites are 0 at the start and 1 after that, and the mask forbids them in turn.
    assert generate(TOY, Regex("10[01]0"), decoder=decoder, seed=0).text == "1010"


@pytest.mark.parametrize(
    ("decoder", "weights"),
    [
        (Sample(), {0: 1, 2: 8, 3: 2, 4: 4, 5: 1}),
        (Sample(0.5), {0: 1, 2: 64, 3: 4, 4: 16, 5: 1}),
        (Sample(top_k=2), {2: 8, 4: 4}),
        (Sample(top_k=4), {0: 1, 2: 8, 3: 2, 4: 4, 5: 1}),
        (Sample(top_k=99), {0: 1, 2: 8, 3: 2, 4: 4, 5: 1}),
        (Sample(top_p=0.74), {2: 8, 4: 4}),
        (Sample(top_p=0.76), {2: 8, 3: 2, 4: 4}),
        (Sample(0.5, top_p=0.74), {2: 1}),
        (Sample(top_k=2, top_p=0.6), {2: 1}),
        (Sample(min_p=0.2), {2: 8, 3: 2, 4: 4}),
        (Sample(0.5, min_p=0.2), {2: 64, 4: 16}),
    ],
)
def test_sampling_options(decoder, weights):
    tokens, probabilities = decoder.distribution(np.array([0, -np.inf, 3, 1, 2, 0]) * np.log(2))
    assert tokens.tolist() == list(weights)
    assert probabilities * sum(weights.values()) == pytest.approx(list(weights.values()))


@pytest.mark.parametrize(
    ("name", "value"),
    [("temperature", -1), ("temperature", math.nan), ("top_k", 0), ("top_k", 1.5), ("top_p", 0), ("min_p", 2)],
)
def test_bad_sampling_options(name, value):
    with pytest.raises(ValueError, match=f"Sample: {name} is"):
        Sample(**{name: value})


def test_a_seed_repeats_a_draw():
    def draw(seed):
        return generate(TOY, Regex("[01]{40}"), decoder=Sample(), seed=seed).text

    assert draw(1) == draw(1) != draw(2)


def test_a_generation_reports_the_models_own_probability():
    result = generate(TOY, Regex(PATTERN), decoder=Sample(0.01), seed=0)
    assert (result.text, result.value, result.token_ids) == ("00000", "00000", [0] * 5)
    assert result.logprob == pytest.approx(math.log(0.6 * 0.3**4 * 0.2))
    assert (result.log_weight, result.model_calls, result.finish) == (0, 6, "complete")


@pytest.mark.parametrize(
    ("max_tokens", "text", "finish"), [(5, "00000", "complete"), (4, "1111", "budget"), (1, "1", "budget")]
)
def test_finish_says_whether_the_budget_overruled_the_model(max_tokens, text, finish):
    result = generate(TOY, Regex("00000|1+"), max_tokens=max_tokens)
    assert (result.text, result.finish) == (text, finish)


def test_a_tight_budget_does_not_try_every_token(gpt2_vocabulary, monkeypatch):
    scores = np.random.default_rng(0).normal(size=len(gpt2_vocabulary))
    scores[[token for token, text in enumerate(gpt2_vocabulary.tokens) if text and b"." in text]] -= 20
    tried, after = [], Cursor.after
    monkeypatch.setattr(Cursor, "after", lambda self, token: tried.append(token) or after(self, token))
    result = generate(FunctionModel(gpt2_vocabulary, lambda _: scores), Regex(r"[ a-z]*\.+"), max_tokens=1)
    fitting = [token for token, text in enumerate(gpt2_vocabulary.tokens) if text and text.endswith(b".")]
    fitting = [token for token in fitting if gpt2_vocabulary.tokens[token].rstrip(b".") in (b"", b" ")]
    assert result.token_ids == [max(fitting, key=scores.__getitem__)]
    assert len(tried) < 50


def test_a_limit_falls_back_on_the_kept_ending(monkeypatch):
    fill = Cursor.fill_unbudgeted_bitmask

    def fill_twice(self, row):
        if self.remaining < 9:
            raise LimitError.exceeded("search_steps", 1, "masking")
        fill(self, row)

    monkeypatch.setattr(Cursor, "fill_unbudgeted_bitmask", fill_twice)
    result = generate(TOY, Regex("[01]+00"), max_tokens=10)
    assert (result.text, result.finish) == ("0100", "limit")
    assert result.logprob == pytest.approx(math.log(0.6 * 0.5 * 0.3 * 0.3 * 0.2))


@pytest.mark.parametrize("decoder", [Greedy(), Sample()])
def test_a_model_that_rules_out_every_valid_output(decoder):
    result = generate(FunctionModel(BITS, lambda _: [0, -np.inf, -np.inf]), Choice(["11"]), decoder=decoder, seed=0)
    assert (result.text, result.logprob) == ("11", -np.inf)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_broken_logits_are_an_error(bad):
    with pytest.raises(ValueError, match="highest logit for token 0"):
        generate(FunctionModel(BITS, lambda _: [0, bad, 0]), Regex("0"))


def test_logits_past_the_vocabulary_are_never_picked():
    assert generate(FunctionModel(BITS, lambda _: [1, 2, 0, *[9] * 70]), Regex("[01]{2}")).text == "11"
