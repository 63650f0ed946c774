"""Speculation keeps its base's distribution, and the known ways to get that wrong are caught by the same check."""

import itertools
import math
from collections import Counter

import numpy as np
import pytest

from constrain import Check, Choice, FunctionModel, Regex, generate, generate_many
from constrain.decoders import Asap, Cars, JumpForward, Sample, Speculative
from constrain.decoders.drafters import DraftModel, ForcedText, PromptLookup, TokenRecycling, draft_model, rejection
from constrain.decoders.drafters.rejection import Draws
from constrain.decoders.speculation import speculative
from support.toy import (
    BIGRAMS,
    BITS,
    DRAFT_BIGRAMS,
    LANGUAGE,
    PATTERN,
    TOY_DRAFT,
    follows,
    masked_distribution,
    true_distribution,
)
from tokenizer_index import Vocabulary

TOY = FunctionModel(BITS, lambda ids: np.log(BIGRAMS[ids[-1] if ids else None]), reads_trees=True)
MASKED = masked_distribution(LANGUAGE)


def texts(decoder, model=TOY, constraint=None, n=600, **options):
    constraint = constraint or Regex(PATTERN)
    return [each.text for each in generate_many(model, constraint, n=n, decoder=decoder, seed=0, **options)]


def constant(vocabulary, probabilities):
    with np.errstate(divide="ignore"):
        logits = np.log(probabilities)
    return FunctionModel(vocabulary, lambda _: logits, reads_trees=True)


@pytest.mark.parametrize(("width", "temperature"), [(1, 1), (2, 0.5)])
def test_a_draft_model_keeps_the_masked_distribution(width, temperature):
    decoder = Speculative(DraftModel(TOY_DRAFT, width=width), Sample(temperature))
    assert follows(texts(decoder), masked_distribution(LANGUAGE, temperature))


def test_all_drafters_together_keep_it():
    drafters = [ForcedText(), PromptLookup(), TokenRecycling(), TOY_DRAFT]
    assert follows(texts(Speculative(drafters, Sample(), max_draft=3)), MASKED)


def test_draws_that_the_budget_or_a_check_refuses():
    decoder = Speculative(DraftModel(TOY_DRAFT, width=1), Sample())
    expected = masked_distribution(["0", "1", "01", "11", "011", "111"])
    assert follows(texts(decoder, constraint=Regex("[01](1*|00000)"), max_tokens=3), expected)
    checked = Regex("[01]{3}") & Check(prefix=lambda text: "00" not in text)
    assert follows(texts(decoder, constraint=checked), masked_distribution(["010", "011", "101", "110", "111"]))


@pytest.mark.parametrize("base", [Sample(), Asap(), Cars()])
@pytest.mark.parametrize("draft", [None, TokenRecycling()])
def test_model_free_drafts_keep_even_the_seeded_outputs(base, draft):
    plain, drafted = (
        generate_many(TOY, Regex("1[01]{2}0{6}[01]{2}1{4}"), n=20, decoder=decoder, seed=3)
        for decoder in (base, Speculative(draft, base))
    )
    assert [(each.text, each.logprob) for each in drafted] == [(each.text, each.logprob) for each in plain]
    assert sum(each.model_calls for each in drafted) < 0.7 * sum(each.model_calls for each in plain)


@pytest.mark.parametrize("base", [Asap(), Cars()])
def test_a_draft_model_keeps_the_true_distribution(base):
    drawn = texts(Speculative(TOY_DRAFT, base), n=1500)
    assert drawn == texts(base, n=1500)
    assert follows(drawn[500:], true_distribution(LANGUAGE))


def test_rejection_sampling_accepts_what_matching_draws_cannot():
    """The draft is the target itself, and its next token is a toss-up."""
    coin = constant(BITS, [0.5, 0.5, 0])
    decoder = Speculative(DraftModel(coin, width=1, min_chance=0.1), Sample())
    assert generate(coin, Regex("[01]{200}"), decoder=decoder, seed=0).model_calls < 20


def redraw_from_the_target(target, draws, rng):
    token = draws.tokens[0]
    return token if rng.random() * draws.distribution[token] < target[token] else rng.choice(len(target), p=target)


def remove_the_sibling_first(target, draws, rng):
    draft = draws.distribution.copy()
    for token in draws.tokens:
        if rng.random() * draft[token] < target[token]:
            return token
        draft[token] = 0
        draft /= draft.sum() or 1
        target = np.maximum(target - draft, 0)
        target /= target.sum()
    return rng.choice(len(target), p=target)


def test_redrawing_from_the_target_fails(monkeypatch):
    monkeypatch.setattr(speculative, "verify", redraw_from_the_target)
    drawn = texts(Speculative(DraftModel(TOY_DRAFT, width=1), Sample()))
    assert not follows(drawn, MASKED)
    assert follows([text == "00000" for text in drawn], {True: 0.539683, False: 0.460317})


def test_the_unmasked_draft_in_the_ratio_fails(monkeypatch):
    guess = draft_model._Modelling.guess

    def unmasked(self, node, chance):
        yield from guess(self, node, chance)
        if node.draws is not None:
            row = DRAFT_BIGRAMS[node.output[-1] if node.output else None]
            node.draws = Draws(node.draws.tokens, np.array(row))

    monkeypatch.setattr(draft_model._Modelling, "guess", unmasked)
    drawn = texts(Speculative(DraftModel(TOY_DRAFT, width=1), Sample()))
    assert not follows(drawn, MASKED)
    assert follows([text == "00000" for text in drawn], {True: 0.523810, False: 0.476190})


def test_discarding_an_unlikely_draw_fails(monkeypatch):
    def run():
        decoder = Speculative(DraftModel(constant(BITS, [0.9, 0.1, 0]), width=1), Sample(), token_cost=1)
        return "".join(texts(decoder, constant(BITS, [0.4, 0.4, 0.2]), Regex("[01]{50}"), n=60))

    def discarding(distribution, most, rng):
        draws = rejection.draw_siblings(distribution, most, rng)
        return Draws([token for token in draws.tokens if distribution[token] > 0.2], distribution)

    assert follows(run(), {"0": 0.5, "1": 0.5})
    monkeypatch.setattr(draft_model, "draw_siblings", discarding)
    drawn = run()
    assert not follows(drawn, {"0": 0.5, "1": 0.5})
    assert follows(drawn, {"0": 0.55, "1": 0.45})


LETTERS = Vocabulary([b"a", b"b", b"c", b"d", None], eos_ids=[4])


def test_siblings_and_the_order_of_their_updates(monkeypatch):
    target, draft = [0.05, 0.35, 0.2, 0.4], [0.6, 0.25, 0.1, 0.05]

    def is_right():
        decoder = Speculative(DraftModel(constant(LETTERS, [*draft, 0]), width=3), Sample(), max_draft=3)
        drawn = texts(decoder, constant(LETTERS, [*target, 0]), Regex("[a-d]{30}"), n=25)
        return follows("".join(drawn), dict(zip("abcd", target, strict=True)))

    assert is_right()
    monkeypatch.setattr(speculative, "verify", remove_the_sibling_first)
    assert not is_right()


class Grid:
    """Stands for a generator, and gives chosen numbers in turn."""

    def __init__(self, numbers):
        self.random = iter(numbers).__next__


def test_verification_is_exact_when_its_randomness_is_enumerated():
    """With these sixths, every threshold is a multiple of 1/12."""
    target, draft = np.array([1, 1, 4]) / 6, np.array([3, 2, 1]) / 6
    total = Counter()
    for first, second in itertools.permutations(range(3), 2):
        weight = draft[first] * draft[second] / (1 - draft[first])
        for numbers in itertools.product((np.arange(12) + 0.5) / 12, repeat=3):
            total[rejection.verify(target, Draws([first, second], draft), Grid(numbers))] += weight / 12**3
    assert [total[token] for token in range(3)] == pytest.approx(target, abs=1e-12)


def test_tokens_that_only_the_target_has_keep_their_probability(monkeypatch):
    other = Vocabulary([None, b"b", b"ab", b"z"], eos_ids=[0])
    expected = {"a": 0.1, "b": 0.2, "c": 0.3, "d": 0.4}

    def is_right():
        decoder = Speculative(constant(other, [0.1, 0.3, 0.3, 0.3]), Sample())
        drawn = texts(decoder, constant(LETTERS, [*expected.values(), 0]), Regex("[a-d]{20}"), n=30)
        return follows("".join(drawn), expected)

    def over_shared_tokens(target, draws, rng):
        shared = target * (draws.distribution > 0)
        return rejection.verify(shared / shared.sum(), draws, rng) if shared.any() else target.argmax()

    assert is_right()
    monkeypatch.setattr(speculative, "verify", over_shared_tokens)
    assert not is_right()


SPLITS = Vocabulary([b"a", b"b", b"ab", b"c", None], eos_ids=[4])
AFTER = {None: [0.2, 0.2, 0.3, 0.2, 0.1], 1: [0.1, 0.1, 0.1, 0.1, 0.6], 2: [0.1, 0.1, 0.1, 0.6, 0.1]}
SPLITTING = FunctionModel(SPLITS, lambda ids: np.log(AFTER.get(ids[-1] if ids else None, [0.2] * 5)), reads_trees=True)


@pytest.mark.parametrize(("decoder", "share"), [(Speculative(base=Sample()), 4 / 7), (JumpForward(Sample()), 6 / 7)])
def test_forced_text_as_a_draft_is_lossless_and_a_jump_is_not(decoder, share):
    drawn = texts(decoder, SPLITTING, Choice(["ab", "abc"]))
    assert follows(drawn, {"abc": share, "ab": 1 - share})
    assert follows(drawn, {"abc": 4 / 7, "ab": 3 / 7}) == isinstance(decoder, Speculative)


def test_a_jump_reports_the_models_own_probability():
    result = generate(SPLITTING, Choice(["abab", "ababc"]), decoder=JumpForward())
    assert (result.token_ids, result.model_calls) == ([2, 2, 3], 1)
    assert result.logprob == pytest.approx(math.log(0.3 * 0.1 * 0.6 * 0.2))


def test_a_jump_leaves_a_token_that_reaches_past_forced_text_to_the_model():
    model = constant(SPLITS, [0.1, 0.1, 0.6, 0.1, 0.1])
    assert generate(model, Choice(["cab", "cac"]), decoder=JumpForward()).token_ids == [3, 2]
