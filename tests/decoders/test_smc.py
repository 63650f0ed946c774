"""`Smc` and its rejection sampler against enumeration. Each check is also shown to fail for a wrong algorithm."""

import itertools
import math
from collections import Counter

import numpy as np
import pytest

import constrain
from constrain import Check, FunctionModel, LimitError, Regex, generate, generate_many
from constrain.api.job import prepare
from constrain.decoders import Smc
from constrain.decoders.aligned import smc
from constrain.decoders.aligned.target import TargetDistribution
from constrain.decoders.aligned.urn import Urn
from support.toy import BITS, DRAFT_BIGRAMS, LANGUAGE, PATTERN, TOY, TOY_DRAFT, follows, probability
from tokenizer_index import Vocabulary

MASSES = {word: probability(word) for word in LANGUAGE}
TOY_CHECK = Check(prefix=lambda text: any(word.startswith(text) for word in LANGUAGE), complete=LANGUAGE.__contains__)
SHARES, PASSING = np.array([0.4, 0.25, 0.2, 0.1, 0.05]), {2, 4}


def expectation(sampler, monkeypatch):
    """For each token, the sampler's mean weight where it returns that token, over every order of draws."""

    class UnscriptedError(Exception):
        pass

    def scripted_draws(urn, script):
        left = {token: SHARES[token] for token in urn.heaviest(len(SHARES))}
        while left:
            if (token := next(script, None)) is None:
                raise UnscriptedError({token: share / sum(left.values()) for token, share in left.items()})
            del left[token]
            yield token

    monkeypatch.setattr(Urn, "draws", scripted_draws)
    means, scripts = Counter(), [((), 1.0)]
    for script, chance in scripts:
        try:
            token, log_weight = sampler(Urn(np.log(SHARES)), PASSING.__contains__, iter(script))
            means[token] += chance * math.exp(log_weight)
        except UnscriptedError as error:
            scripts.extend(((*script, token), chance * share) for token, share in error.args[0].items())
    return means


def test_the_rejection_samplers_weights_are_unbiased(monkeypatch):
    assert expectation(Urn.weighted_draw, monkeypatch) == pytest.approx({2: 0.2, 4: 0.05})


@pytest.mark.parametrize(
    ("slip", "total"), [("removes the token", 0.194915), ("subtracts both rounds", 0.193800), ("no count", 0.600275)]
)
def test_wrong_weights_are_caught(slip, total, monkeypatch):
    def sampler(urn, passes, rng):
        token, failed = urn.first_passing(passes, rng)
        _, later = urn.without([*failed, token] if slip == "removes the token" else failed).first_passing(passes, rng)
        left = urn.without(failed + later if slip == "subtracts both rounds" else failed)
        return token, left.log_total - (0 if slip == "no count" else math.log(len(failed + later) + 1))

    assert sum(expectation(sampler, monkeypatch).values()) == pytest.approx(total, abs=1e-6)


def test_an_urn_draws_without_replacement_by_weight():
    shares, rng = [0.6, 0.3, 0.1], np.random.default_rng(0)
    urn = Urn(np.array([*np.log(shares) - 2000, -np.inf]))
    expected = {(a, b, c): shares[a] * shares[b] / (1 - shares[a]) for a, b, c in itertools.permutations(range(3))}
    assert follows([tuple(urn.draws(rng)) for _ in range(3000)], expected)
    assert urn.weighted_draw(lambda token: False, rng) == (None, -math.inf)


def is_unbiased(masses, decoder, constraint, runs=250, **options):
    """Whether the weight in all, and that of the outputs that start with 1 or end with 0, is within sampling error."""
    job, estimates = prepare(TOY, constraint, None, decoder=decoder, seed=0, **options), []
    events = [lambda text: True, lambda text: text[:1] == "1", lambda text: text[-1:] == "0"]
    for _ in range(runs):
        session, n = job.open_session(), decoder.particles
        try:
            outputs = [job.run(job.mended(decoding), session) for decoding in decoder.decode_many(job.request, n)]
        except LimitError:
            outputs = []
        assert {each.text for each in outputs} <= set(masses)
        estimates.append(
            [sum(math.exp(each.log_weight) for each in outputs if holds(each.text)) / n for holds in events]
        )
    expected = [sum(mass for word, mass in masses.items() if holds(word)) for holds in events]
    return all(abs(np.mean(estimates, axis=0) - expected) <= 4 * np.std(estimates, axis=0) / math.sqrt(runs) + 1e-12)


def bit_strings(longest):
    return ["".join(bits) for length in range(longest + 1) for bits in itertools.product("01", repeat=length)]


@pytest.mark.parametrize("constraint", [Regex(PATTERN), TOY_CHECK])
def test_the_weights_are_unbiased(constraint):
    assert sum(MASSES.values()) == pytest.approx(0.023166)
    assert is_unbiased(MASSES, Smc(), constraint)


def test_the_evidence_is_the_mean_weight():
    outputs = generate_many(TOY, Regex(PATTERN), n=4001, decoder=Smc(), seed=0)
    assert len(outputs) == 4001
    # One population of 8 has a standard deviation of 0.0113.
    assert math.exp(Smc.log_evidence(outputs)) == pytest.approx(0.023166, abs=4 * 0.0113 / math.sqrt(500))
    assert all(math.exp(each.logprob) == pytest.approx(MASSES[each.text]) for each in outputs[:50])


def test_one_output_is_picked_by_weight_and_carries_the_mean():
    masses = {word: probability(word) for word in ("00", "1")}
    outputs = [generate(TOY, Regex("00|1"), decoder=Smc(64), seed=seed) for seed in range(100)]
    assert follows([each.text for each in outputs], {word: mass / 0.126 for word, mass in masses.items()})
    assert math.exp(Smc.log_evidence(outputs)) == pytest.approx(0.126, rel=0.05)


def test_unweighted_forced_tokens_are_caught(monkeypatch):
    weigh = TargetDistribution.weigh

    def forced_is_free(self, progress, length, logits):
        own, allowed = weigh(self, progress, length, logits)
        return own, np.where(allowed > -np.inf, 0.0, -np.inf) if np.isfinite(allowed).sum() == 1 else allowed

    monkeypatch.setattr(TargetDistribution, "weigh", forced_is_free)
    assert not is_unbiased(MASSES, Smc(), Regex(PATTERN), runs=50)


RAGGED = {word: probability(word) for word in ["0", "1000", "1001", "1111111"]}


def test_outputs_of_different_lengths():
    assert is_unbiased(RAGGED, Smc(ess_threshold=1), Regex("|".join(RAGGED)))


@pytest.mark.parametrize("slip", ["leaves out the finished", "resets the weights"])
def test_wrong_resampling_is_caught(slip, monkeypatch):
    resample = smc._resample

    def wrong(population, count, rng):
        if slip == "resets the weights":
            return [each._replace(log_weight=0.0) for each in resample(population, count, rng)]
        live, mean = [each for each in population if each.goes_on], Smc.log_evidence(population)
        copies = [each._replace(log_weight=mean) for each in resample(live, len(live), rng)]
        return copies + [each for each in population if not each.goes_on]

    monkeypatch.setattr(smc, "_resample", wrong)
    assert not is_unbiased(RAGGED, Smc(ess_threshold=1), Regex("|".join(RAGGED)), runs=100)


@pytest.mark.parametrize("constraint", [Regex("[01]*00"), Check(complete=lambda text: text.endswith("00"))])
def test_dead_particles_and_dead_populations_count(constraint):
    masses = {word: probability(word) for word in bit_strings(3) if word.endswith("00")}
    assert is_unbiased(masses, Smc(4), constraint, max_tokens=3)
    outputs = generate_many(TOY, constraint, n=1500, decoder=Smc(3), seed=0, max_tokens=3)
    assert {each.finish for each in outputs} == {"complete"}
    assert math.exp(Smc.log_evidence(outputs)) == pytest.approx(sum(masses.values()), rel=0.2)


def zeros(text):
    return 0.7 * text.count("0")


@pytest.mark.parametrize(
    "options",
    [{"reward": zeros}, {"prefix_reward": zeros}, {"reward": zeros, "prefix_reward": lambda text: 1 - 0.1 * len(text)}],
)
def test_the_last_reward_alone_counts(options):
    masses = {word: mass * math.exp(zeros(word)) for word, mass in MASSES.items()}
    assert is_unbiased(masses, Smc(**options), Regex(PATTERN), runs=100)


@pytest.mark.parametrize("prompt", [None, [1]])
def test_an_expert_is_a_factor(prompt):
    def expert_probability(word):
        tokens = [prompt and prompt[0], *map(int, word), 2]
        return math.prod(DRAFT_BIGRAMS[before][token] for before, token in itertools.pairwise(tokens))

    masses = {word: mass * expert_probability(word) ** 0.5 for word, mass in MASSES.items()}
    assert is_unbiased(masses, Smc(expert=TOY_DRAFT, expert_prompt=prompt, expert_weight=0.5), Regex(PATTERN), runs=100)


def test_an_expert_that_cannot_follow_is_refused():
    other = FunctionModel(Vocabulary([b"1", b"0", None], eos_ids=[2]), lambda ids: [0, 0, 0])
    with pytest.raises(constrain.UnsupportedError, match="vocabulary differs"):
        generate(TOY, Regex(PATTERN), decoder=Smc(expert=other))
    with pytest.raises(constrain.BudgetError, match="room for 4 tokens"):
        generate(TOY, Regex(PATTERN), decoder=Smc(expert=FunctionModel(BITS, lambda ids: [0, 0, 0], context_length=4)))


def test_a_reward_sees_whole_characters_and_nothing_of_a_healed_prompt():
    model, seen = FunctionModel(Vocabulary([b"a", b"\xc3", b"\xa9", None], eos_ids=[3]), lambda ids: [0] * 4), set()
    decoder = Smc(prefix_reward=lambda text: seen.add(text) or 0)
    assert generate(model, Regex("éa"), [0], decoder=decoder, heal=True).text == "éa"
    assert seen == {"", "é", "éa"}


def test_particles_share_a_question_and_tiny_weights_do_not_underflow():
    model = FunctionModel(BITS, lambda ids: [-1000, -1000, 0], reads_trees=True)
    generation = generate(model, Regex("[01]{3}0{17}"), decoder=Smc(), seed=0)
    assert generation.model_calls == 21
    assert generation.log_weight == pytest.approx(math.log(8) - 20_000, abs=1e-6)


def test_a_predicate_is_not_asked_about_the_whole_vocabulary():
    vocabulary, asked = Vocabulary([*(b"%04d" % number for number in range(5000)), None], eos_ids=[5000]), []

    def is_even(text):
        asked.append(text)
        return int(text) % 2 == 0

    model = FunctionModel(vocabulary, lambda ids: np.zeros(5001))
    outputs = generate_many(model, Regex("[0-9]{8}") & Check(prefix=is_even), n=8, decoder=Smc(), seed=0)
    assert len(asked) < 150
    assert all(int(each.text[:4]) % 2 == int(each.text) % 2 == 0 for each in outputs)


@pytest.mark.parametrize(
    ("constraint", "options", "cause"),
    [
        (Check(complete=lambda text: False), {}, "reached max_tokens"),
        (Check(prefix=lambda text: len(text) < 3, complete=lambda text: False), {}, "had no token left"),
        (Regex("0"), {"reward": lambda text: -math.inf}, "reward of minus infinity"),
    ],
)
def test_the_error_says_why_every_particle_died(constraint, options, cause):
    with pytest.raises(LimitError, match=f"Smc.particles: all 8 died.*{cause}"):
        generate(TOY, constraint, decoder=Smc(**options), max_tokens=6, seed=0)


@pytest.mark.parametrize("score", [math.nan, math.inf, True, None, "1"])
def test_a_reward_that_is_no_logarithm_is_refused(score):
    with pytest.raises(ValueError, match="Smc: reward gave"):
        generate(TOY, Regex("0"), decoder=Smc(reward=lambda text: score))


@pytest.mark.parametrize(
    "options", [{"particles": 0}, {"temperature": 0}, {"ess_threshold": 2}, {"reward": 1}, {"expert_prompt": "Hello"}]
)
def test_bad_options_are_named(options):
    with pytest.raises((ValueError, TypeError), match=f"Smc: {next(iter(options))}"):
        Smc(**options)
