"""`Asap` and `Cars` against enumeration. Each check is also shown to fail for a plausible wrong algorithm."""

import itertools
import math
import re
from collections import Counter

import numpy as np
import pytest

import constrain
from constrain import Check, FunctionModel, JsonSchema, Lark, LimitError, Regex, generate, generate_many
from constrain.api.job import prepare
from constrain.decoders import Asap, Cars, Sample, Smc, Speculative
from constrain.decoders.aligned.adaptive import Explorer
from constrain.decoders.aligned.target import TargetDistribution
from constrain.decoders.protocol import run
from constrain.decoders.scores import log_softmax
from support.toy import (
    BIGRAMS,
    BITS,
    LANGUAGE,
    PATTERN,
    TOY,
    TOY_DRAFT,
    bigram_model,
    follows,
    masked_distribution,
    true_distribution,
)
from tokenizer_index import Vocabulary

TRUE, MASKED = true_distribution(LANGUAGE), masked_distribution(LANGUAGE)
TOY_CHECK = Check(prefix=lambda text: any(word.startswith(text) for word in LANGUAGE), complete=LANGUAGE.__contains__)
BOTH = pytest.mark.parametrize("kind", [Asap, Cars])


def texts(decoder, n, constraint=None, model=TOY, prompt=None, **options):
    outputs = generate_many(model, constraint or Regex(PATTERN), prompt, n=n, decoder=decoder, seed=0, **options)
    return [each.text for each in outputs]


def first_outputs(decoder, n, constraint=None):
    """Each comes from an empty trie."""
    job = prepare(TOY, constraint or Regex(PATTERN), None, decoder=decoder, seed=0)
    return [job.run(job.mended(decoder.decode(job.request)), job.open_session()).text for _ in range(n)]


def explorer_of(constraint, model=TOY, max_nodes=1000, seed=0):
    job = prepare(model, constraint, None, seed=seed)
    return Explorer(job.request, 1.0, max_nodes), job.open_session()


def proposal(node, text=""):
    """How probably Asap's next walk spells each output of the toy. Beyond the trie it only masks."""
    if node.token in TOY.vocabulary.eos_ids:
        return {text[:-1]: 1.0}
    if not node.children:
        below = {word: share for word, share in MASKED.items() if word.startswith(text)}
        return {word: share / sum(below.values()) for word, share in below.items()}
    return {
        word: math.exp(child.log_step + child.log_bound - node.log_bound) * share
        for child in node.children
        for word, share in proposal(child, text + str(child.token)).items()
    }


def nodes(node):
    return [node, *(each for child in node.children for each in nodes(child))]


@pytest.mark.parametrize("constraint", [Regex(PATTERN), TOY_CHECK])
def test_cars_is_exact_from_the_first_output(constraint):
    assert follows(first_outputs(Cars(), 400, constraint), TRUE)


def test_cars_stays_exact_and_soon_needs_no_model():
    outputs = generate_many(TOY, Regex(PATTERN), n=10_000, decoder=Cars(), seed=0)
    assert follows([each.text for each in outputs], TRUE)
    assert sum(each.model_calls for each in outputs) == len({word[:end] for word in LANGUAGE for end in range(6)})
    assert all(math.exp(each.logprob) == pytest.approx(TRUE[each.text] * 0.023166) for each in outputs[:100])


class MasksNewNodes(Cars):
    def draw(self, explorer):
        return explorer.attempt(is_exact=False)


class FallsBack(Cars):
    def draw(self, explorer):
        for _ in range(3):
            if decoded := (yield from explorer.attempt(is_exact=True)):
                return decoded
        return (yield from Sample().decode(explorer.request))


@pytest.mark.parametrize("wrong", [MasksNewNodes(), FallsBack()])
def test_wrong_rejection_samplers_are_caught(wrong):
    assert not follows(first_outputs(wrong, 100), TRUE)


def test_a_trie_that_changes_under_an_attempt_is_caught(monkeypatch):
    grow = Explorer._grow

    def grow_and_choose_again(self, node, length, logits, may_reject):
        child = grow(self, node, length, logits, may_reject)
        node.update()
        return child or node.draw_child(self.request.rng)

    monkeypatch.setattr(Explorer, "_grow", grow_and_choose_again)
    assert not follows(first_outputs(Cars(), 100), TRUE)


def test_asap_starts_as_masking_does():
    assert follows(first_outputs(Asap(), 400), MASKED)


def test_asap_learns_the_known_bounds_and_ends_at_the_true_distribution():
    explorer, session = explorer_of(Regex(PATTERN), seed=2)
    assert run(explorer.attempt(is_exact=False), session).token_ids == [0] * 5
    (zero,) = (child for child in explorer.root.children if child.token == 0)
    assert math.exp(zero.log_bound) == pytest.approx(0.00162)
    assert math.exp(explorer.root.log_bound) == pytest.approx(0.300972)
    for _ in range(200):
        run(explorer.attempt(is_exact=False), session)
    assert math.exp(explorer.root.log_bound) == pytest.approx(0.023166)
    assert proposal(explorer.root) == pytest.approx(TRUE)


def test_asap_takes_the_known_course_which_is_not_monotone():
    job, distances = prepare(TOY, Regex(PATTERN), None, seed=0), {0: [], 1: [], 10: [], 50: []}
    for _ in range(100):
        explorer, session = Explorer(job.request, 1.0, 1000), job.open_session()
        for count in range(51):
            if count in distances:
                shares = proposal(explorer.root)
                distances[count].append(sum(abs(shares[word] - TRUE[word]) for word in TRUE) / 2)
            run(explorer.attempt(is_exact=False), session)
    for found, expected in zip(distances.values(), [0.625, 0.286, 0.340, 0.003], strict=True):
        assert np.mean(found) == pytest.approx(expected, abs=0.4 * np.std(found) + 0.003)


@pytest.mark.parametrize("constraint", [Regex(PATTERN), TOY_CHECK])
def test_asap_converges(constraint):
    assert follows(texts(Asap(), 3000, constraint)[200:], TRUE)


def test_normalising_after_the_mask_is_caught(monkeypatch):
    weigh = TargetDistribution.weigh

    def renormalised(self, cursor, length, logits):
        own, allowed = weigh(self, cursor, length, logits)
        return own, log_softmax(allowed, length)

    monkeypatch.setattr(TargetDistribution, "weigh", renormalised)
    assert not follows(texts(Asap(), 3000)[200:], TRUE)


@BOTH
def test_the_temperature_applies_before_conditioning(kind):
    squared = {word: share**2 for word, share in TRUE.items()}
    totals = {before: sum(share**2 for share in row) for before, row in BIGRAMS.items()}
    weights = {word: share / math.prod(totals[int(bit)] for bit in word) for word, share in squared.items()}
    expected = {word: weight / sum(weights.values()) for word, weight in weights.items()}
    outputs = generate_many(TOY, Regex(PATTERN), n=3000, decoder=kind(0.5), seed=0)[300:]
    assert follows([each.text for each in outputs], expected)
    assert math.exp(outputs[0].logprob) == pytest.approx(TRUE[outputs[0].text] * 0.023166)


@pytest.mark.parametrize("constraint", [Regex("000|1[01]{2}"), Check(complete=re.compile("000|1[01]{2}").fullmatch)])
def test_forgetting_keeps_cars_exact(constraint):
    expected = true_distribution(["000", "100", "101", "110", "111"])
    outputs = generate_many(TOY, constraint, n=400, decoder=Cars(max_nodes=14), seed=0, max_tokens=3)
    assert follows([each.text for each in outputs], expected)
    assert sum(each.model_calls for each in outputs[200:]) > 100


def test_memory_is_bounded_and_forgetting_keeps_the_bounds_consistent():
    explorer, session = explorer_of(Regex("[01]{8}"), max_nodes=40)
    for _ in range(100):
        run(explorer.attempt(is_exact=True), session)
        assert len(nodes(explorer.root)) <= 40
        for node in nodes(explorer.root):
            parts = [node.log_rest, *(child.log_step + child.log_bound for child in node.children)]
            assert math.exp(node.log_bound) == pytest.approx(sum(map(math.exp, parts)))


def unigram_model(pieces, shares, eos_count=1):
    vocabulary = Vocabulary([*map(str.encode, pieces), *[None] * eos_count], eos_ids=range(len(pieces), len(shares)))
    return FunctionModel(vocabulary, lambda ids: np.log(shares))


def enumerated(pieces, shares, is_valid, max_tokens):
    weights = {
        tokens: math.prod(shares[token] for token in tokens)
        for length in range(max_tokens + 1)
        for tokens in itertools.product(range(len(pieces)), repeat=length)
        if is_valid("".join(pieces[token] for token in tokens))
    }
    return {tokens: weight / sum(weights.values()) for tokens, weight in weights.items()}


def drawn(model, constraint, decoder, n, max_tokens):
    outputs = generate_many(model, constraint, n=n, decoder=decoder, seed=0, max_tokens=max_tokens)
    return [tuple(each.token_ids) for each in outputs]


@BOTH
def test_an_output_counts_though_no_ending_was_known_to_fit(kind):
    # After x, the ending with the fewest bytes takes two tokens, and a longer one takes one.
    pieces, shares, pattern = ["x", "a", "bbb", "y"], [0.3, 0.2, 0.3, 0.1, 0.1], "x(aa|bbb)|y"
    model, expected = unigram_model(pieces, shares), enumerated(pieces, shares, re.compile(pattern).fullmatch, 2)
    assert set(expected) == {(0, 2), (3,)}
    assert set(drawn(model, Regex(pattern), Sample(), 50, 2)) == {(3,)}
    assert follows(drawn(model, Regex(pattern), kind(), 2000, 2)[50:], expected)


@BOTH
@pytest.mark.parametrize(
    ("constraint", "pattern", "max_tokens"),
    [
        (Regex("[01]*"), "[01]*", 0),
        (Regex("[01]*"), "[01]*", 2),
        (Lark('start: "[" start* "]"'), r"\[(\[\])*\]|\[\[\[\]\]\]|\[\[\[\]\]\[\]\]|\[\[\]\[\[\]\]\]", 4),
        (JsonSchema({"type": "array", "items": {"type": "integer"}}), r"\[(0|1[01]*)?\]", 4),
        (Regex("1[01]*") & Check(complete=lambda text: int(text, 2) % 3 == 0), "11|110", 3),
    ],
)
def test_every_kind_of_constraint_at_a_tight_budget(kind, constraint, pattern, max_tokens):
    # Wider than a node's list of children, with two tokenizations of "[]" and two kinds of EOS.
    pieces = ["0", "1", "[", "]", "[]", *"abcde"]
    shares = [0.15, 0.2, 0.15, 0.15, 0.15, *[0.01] * 5, 0.1, 0.05]
    expected = enumerated(pieces[:5], shares, re.compile(pattern).fullmatch, max_tokens)
    assert follows(drawn(unigram_model(pieces, shares, 2), constraint, kind(), 1500, max_tokens)[500:], expected)


@pytest.mark.parametrize("decoder", [Cars(), Cars(max_nodes=10)])
@pytest.mark.parametrize(
    "constraint", [Regex("[a-l]|a[a-l]"), Check(prefix=re.compile("[a-l]|a[a-l]").fullmatch, complete=bool)]
)
def test_tokens_beyond_those_that_a_node_keeps(constraint, decoder):
    pieces, shares = list("abcdefghijklmnop"), np.array([12, *[2, 3, 4] * 5, 8]) / 65
    expected = enumerated(pieces, shares, re.compile("[a-l]|a[a-l]").fullmatch, 2)
    assert follows(drawn(unigram_model(pieces, shares), constraint, decoder, 300, 2), expected)


@BOTH
def test_tiny_probabilities_do_not_underflow(kind):
    model = FunctionModel(BITS, lambda ids: [-1000, math.log(3) - 1000, 0])
    outputs = generate_many(model, Regex("[01]0{20}"), n=300, decoder=kind(), seed=0)[5:]
    assert outputs[0].logprob < -20_000
    assert follows([each.text[0] for each in outputs], {"0": 0.25, "1": 0.75})


def test_cars_spends_no_attempts_where_there_is_no_choice():
    assert generate(TOY, Regex("0{40}"), decoder=Cars(max_attempts=1)).model_calls == 41


@BOTH
@pytest.mark.parametrize("draft", [None, TOY_DRAFT])
def test_speculation_changes_nothing_but_the_calls(kind, draft):
    model = FunctionModel(BITS, lambda ids: np.log(BIGRAMS[ids[-1] if ids else None]), reads_trees=True)
    plain, drafted = (
        generate_many(model, Regex(PATTERN), n=2000, decoder=decoder, seed=0)
        for decoder in (kind(), Speculative(draft, kind(), token_cost=0))
    )
    assert [each.text for each in drafted] == [each.text for each in plain]
    assert follows([each.text for each in drafted[200:]], TRUE)
    assert sum(each.model_calls for each in drafted) < sum(each.model_calls for each in plain)


@pytest.mark.parametrize("decoder", [Asap(), Cars(), Smc()])
def test_a_stream_shows_nothing_of_an_attempt_that_fails(decoder):
    for seed in range(5):
        streamed = "".join(constrain.stream(TOY, Regex(PATTERN), decoder=decoder, seed=seed))
        assert streamed == generate(TOY, Regex(PATTERN), decoder=decoder, seed=seed).text


def test_asap_ends_an_output_whose_search_hits_a_limit(monkeypatch):
    def exceed(*arguments):
        raise LimitError.exceeded("search_steps", 1, "a search")

    monkeypatch.setattr(TargetDistribution, "weigh", exceed)
    assert generate(TOY, Regex(PATTERN), decoder=Asap()).text in LANGUAGE
    with pytest.raises(LimitError, match="search_steps"):
        generate(TOY, Regex(PATTERN), decoder=Cars())


@BOTH
def test_nothing_carries_over_to_another_prompt(kind):
    decoder, constraint = kind(), Regex("[01]")
    assert follows(texts(decoder, 1000, constraint)[20:], {"0": 0.12 / 0.21, "1": 0.09 / 0.21})
    assert follows(texts(decoder, 1000, constraint, prompt=[0])[20:], {"0": 0.06 / 0.21, "1": 0.15 / 0.21})


def test_cars_raises_at_its_limit_and_keeps_the_earlier_outputs():
    with pytest.raises(LimitError, match=r"Cars.max_attempts: 3 attempts.*Raise max_attempts"):
        generate(TOY, Regex("[01]{30}0{30}"), decoder=Cars(max_attempts=3), seed=0)
    with pytest.raises(LimitError) as raised:
        generate_many(TOY, Regex("[01]*"), n=500, decoder=Cars(max_attempts=1), max_tokens=8, seed=0)
    earlier = raised.value.generations
    assert earlier
    assert earlier == generate_many(TOY, Regex("[01]*"), n=len(earlier), decoder=Cars(), max_tokens=8, seed=0)


def test_asap_returns_an_output_though_the_model_never_stops():
    endless, constraint = bigram_model(dict.fromkeys(BIGRAMS, (0.5, 0.5, 1e-12))), Regex("[01]*0{10}")
    outputs = generate_many(endless, constraint, n=2, decoder=Asap(), max_tokens=20, seed=0)
    assert [(len(each.text), each.text[-10:], each.finish) for each in outputs] == [(20, "0" * 10, "budget")] * 2
    with pytest.raises(LimitError, match=r"Asap\.max_attempts"):
        generate(endless, constraint, decoder=Asap(max_overruns=None, max_attempts=20), max_tokens=20, seed=0)


@BOTH
def test_dead_ends_of_a_check_are_learned(kind):
    assert Counter(texts(kind(), 20, Check(complete="01010".__eq__), max_tokens=5)) == {"01010": 20}
    with pytest.raises(constrain.UnsatisfiableError, match="no probability to any valid output"):
        generate(TOY, Check(complete="01010".__eq__), decoder=kind(), max_tokens=4)


@BOTH
def test_a_token_that_the_model_rules_out_is_never_taken(kind):
    model = FunctionModel(BITS, lambda ids: [0, -np.inf, 0])
    assert set(texts(kind(), 20, model=model)) == {"00000"}


@BOTH
@pytest.mark.parametrize(
    "options",
    [{"temperature": 0}, {"temperature": math.nan}, {"max_attempts": 0}, {"max_nodes": 1.5}, {"max_nodes": "9"}],
)
def test_bad_options_are_named(kind, options):
    with pytest.raises(ValueError, match=f"{kind.__name__}: {next(iter(options))} is"):
        kind(**options)
