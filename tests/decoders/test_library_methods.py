"""Mbr, distinct samples, contrast, exact healing, monitors and tuning, each against its oracle."""

import itertools
import json
import math
import pickle
import re

import numpy as np
import pytest

import constrain
from constrain import Check, Choice, Contrast, FunctionModel, Monitor, Regex, Text, generate, generate_many
from constrain.decoders import Asap, Beam, BestFirst, Cars, Greedy, Mbr, Sample, Speculative
from constrain.testing import check_decoder
from support.scripted_models import BYTES, CHUNKS, EOS, knowing, vocabulary_with, wanting
from support.tiny_models import tiny_network, tiny_tokenizer
from support.toy import BIGRAMS, DRAFT_BIGRAMS, LANGUAGE, PATTERN, TOY, TOY_DRAFT, follows, true_distribution
from tokenizer_index import Vocabulary

RECORDS = {json.dumps({"x": x, "y": y}): share for (x, y), share in {"AA": 0.4, "BB": 0.35, "BC": 0.25}.items()}
AA, BB, BC = RECORDS


def test_mbr_picks_the_most_central_output_and_not_the_most_probable():
    model, choice = knowing(RECORDS, reads_trees=True), Choice(list(RECORDS))
    voted = generate(model, choice, decoder=Mbr(300), seed=0)
    assert (voted.text, generate(model, choice, decoder=BestFirst()).text) == (BB, AA)
    assert voted.agreement == {"/x": pytest.approx(0.6, abs=0.08), "/y": pytest.approx(0.35, abs=0.08)}
    assert voted.model_calls == len(BB) + 1
    assert generate(model, choice, decoder=Mbr(300, likeness=str.__eq__), seed=0).text == AA


def test_best_of_n_follows_the_law_of_a_maximum():
    def of_three(masked, true):
        below = [0, *itertools.accumulate(masked[word] for word in LANGUAGE)]
        return {word: below[at + 1] ** 3 - below[at] ** 3 for at, word in enumerate(LANGUAGE)}

    check_decoder(Mbr(3, reward=LANGUAGE.index), of_three, draws=400)


def test_mbr_takes_the_greedy_output_and_passes_over_stranded_and_forced_ones():
    assert generate(TOY, Regex(PATTERN), decoder=Mbr(1, reward=lambda text: -int(text)), seed=4).text == "00000"
    ones = Regex(PATTERN) & Check(complete=lambda text: text[0] == "1")
    assert generate(TOY, ones, decoder=Mbr(12), seed=0).text[0] == "1"
    voted = generate(knowing({"aaaaaaaa": 0.7, "b": 0.3}), Regex("a+|b"), decoder=Mbr(20), seed=0, max_tokens=3)
    assert (voted.text, voted.finish, voted.agreement[""] < 0.5) == ("b", "complete", True)
    with pytest.raises(ValueError, match="logit_bias"):
        generate(TOY, Regex(PATTERN), decoder=Mbr(base=Sample(logit_bias={9: 1})))
    with pytest.raises(ValueError, match="reward gave None"):
        generate(TOY, Regex(PATTERN), decoder=Mbr(reward=lambda text: None))


def test_distinct_pairs_are_drawn_without_replacement():
    words = LANGUAGE[:3]
    p = true_distribution(words)
    pairs = [generate_many(TOY, Choice(words), n=2, decoder=Cars(distinct=True), seed=seed) for seed in range(400)]
    expected = {(a, b): p[a] * p[b] / (1 - p[a]) for a, b in itertools.permutations(words, 2)}
    assert follows([(a.text, b.text) for a, b in pairs], expected)


@pytest.mark.parametrize("kind", [Asap, Cars])
def test_distinct_means_texts_and_a_finite_language_runs_out(kind):
    model = FunctionModel(Vocabulary([b"a", b"aa", None], eos_ids=[2]), lambda ids: np.zeros(3))
    with pytest.raises(constrain.UnsatisfiableError, match="only 4 valid outputs") as caught:
        generate_many(model, Regex("a{1,4}"), n=5, decoder=kind(distinct=True), seed=0)
    assert sorted(each.text for each in caught.value.generations) == ["a", "aa", "aaa", "aaaa"]
    with pytest.raises(constrain.UnsupportedError, match="Call generate_many"):
        generate(model, Regex("a"), decoder=kind(distinct=True))


def test_contrast_is_its_formula_and_no_strength_is_greedy():
    p, q = np.array(BIGRAMS[None]), np.array(DRAFT_BIGRAMS[None])
    divergence = sum(each @ np.log2(2 * each / (p + q)) for each in (p, q)) / 2
    for strength, a in (0.7, 0.7), ("adaptive", divergence):
        row = Contrast(TOY, TOY_DRAFT, strength=strength).start([]).logits([])
        assert row == pytest.approx((1 + a) * np.log(p) - a * np.log(q))
    plain, same = (generate(model, Regex(PATTERN)) for model in (TOY, Contrast(TOY, TOY_DRAFT, strength=0)))
    assert (same.text, same.logprob) == (plain.text, pytest.approx(plain.logprob))


def test_contrast_survives_infinities_and_keeps_to_what_is_plausible_after_the_mask():
    vocabulary = Vocabulary([b"a", b"b", b"c", b"d", None], eos_ids=[4])
    strong = FunctionModel(vocabulary, lambda ids: [20, 0, -9, -np.inf, 0])
    weak = FunctionModel(vocabulary, lambda ids: [0, 0, -np.inf, -np.inf, 0])
    assert generate(Contrast(strong, weak), Regex("[bcd]")).text == "b"
    assert generate(Contrast(strong, weak, plausible=0), Regex("[bcd]")).text == "c"


def test_contrast_without_a_document_equals_two_uncached_passes():
    import torch

    model = constrain.load(tiny_network("llama"), tiny_tokenizer())
    contrast, tokenize = Contrast(model, without=re.compile("<d>.*</d>"), plausible=0), model.tokenizer.encode
    prompts = ["Q <d>é x</d> z", "<d>y</d> w"]
    *outputs, lacking = constrain.generate_batch(contrast, Regex("[a-z]{4}"), [*prompts, "z"], decoder=Speculative())
    for prompt, short, output in zip(prompts, ["Q  z", " w"], outputs, strict=True):
        ids = output.token_ids
        with torch.no_grad():
            p, q = (
                model.network(torch.tensor([tokenize(each) + ids])).logits[0, -len(ids) - 1 :].log_softmax(-1)
                for each in (prompt, short)
            )
        expected = (1.5 * p - 0.5 * q).log_softmax(-1)[range(len(ids) + 1), [*ids, model.vocabulary.eos_ids[0]]]
        assert output.logprob == pytest.approx(expected.sum().item(), abs=1e-3)
    assert "the prompt does not hold it" in str(lacking)


def canonical_model(pieces, texts):
    """It writes only the longest-first split of each text. Returns it with that tokenizer."""
    vocabulary = Vocabulary([*map(str.encode, pieces), None], eos_ids=[len(pieces)])

    def encode(text):
        return [pieces.index(each) for each in re.findall("|".join(sorted(pieces, key=len, reverse=True)), text)]

    masses = {}
    for text, share in texts.items():
        tokens = [*encode(text), len(pieces)]
        for length, token in enumerate(tokens):
            masses.setdefault(tuple(tokens[:length]), np.full(len(vocabulary), 1e-30))[token] += share
    return FunctionModel(
        vocabulary, lambda ids: np.log(masses.get(tuple(ids), np.ones(len(vocabulary)))), encode=encode
    )


@pytest.mark.parametrize(
    ("pieces", "prompt", "is_one_token_enough"),
    [
        (["A", "B", "AA"], "BA", True),
        (["A", "B", "AAB", "BAB"], "AA", False),
        (["A", "B", "AB", "ABBA"], "BABB", False),
    ],
)
def test_exact_healing_gives_the_texts_own_conditional(pieces, prompt, is_one_token_enough):
    length = len(prompt) + 2
    model = canonical_model(pieces, {"".join(letters): 1 for letters in itertools.product("AB", repeat=length)})
    fair = dict.fromkeys(["AA", "AB", "BA", "BB"], 0.25)

    def is_fair(heal):
        outputs = generate_many(model, Regex("[AB]{2}"), prompt, n=300, decoder=Sample(), heal=heal, seed=0)
        return follows([each.text for each in outputs], fair)

    assert [is_fair(heal) for heal in (False, True, "exact")] == [False, is_one_token_enough, True]
    best = generate_many(model, Regex("[AB]{2}"), prompt, n=4, decoder=Beam(8), heal="exact")
    assert {each.text: math.exp(each.logprob) for each in best} == pytest.approx(fair)
    with pytest.raises(ValueError, match="'whole' is not a choice"):
        generate(model, Text(), prompt, heal="whole")


def test_exact_healing_on_a_real_tokenizer(smollm2_model):
    plain = constrain.load(smollm2_model.network, smollm2_model.tokenizer, chat_template=False)
    word, prompt = Text(stop=" ", max_tokens=3), "The President of the United States of Americ"
    assert generate(plain, word, prompt, heal="exact").text.startswith("a")
    assert "".join(constrain.stream(plain, word, prompt, heal="exact", on_budget="ignore")).startswith("a")


def methods_of_x(text):
    return ["get", "getAll"] if text.endswith("x.") else None


@pytest.mark.parametrize(
    ("wanted", "passes"),
    [
        ("x.get(", True),
        ("x.getAll(x.get", True),
        ("1.5 y.z", True),
        ("x.ge(", False),
        ("x.gets(", False),
        ("x.", False),
    ],
)
def test_a_monitor_allows_only_the_names_that_it_is_given(wanted, passes):
    model, asked = knowing({wanted: 1}, vocabulary_with("x.g", ".get(", "e(")), []
    monitor = Monitor(".", lambda text: asked.append(text) or methods_of_x(text))
    text = generate(model, monitor, max_tokens=30).text
    assert (text == wanted) == passes
    assert all(name in ("get", "getAll") for name in re.findall(r"x\.(\w*)", text))
    assert len(asked) == len(set(asked))


def test_a_monitor_can_be_pickled_and_refuses_a_bare_string():
    monitor = pickle.loads(pickle.dumps(Monitor(re.compile(r"\."), methods_of_x)))
    assert generate(wanting("x.ge"), Regex("[a-z.]+") & monitor).text == "x.get"
    with pytest.raises(constrain.InvalidError, match="Return a list"):
        generate(wanting("x.ge"), Monitor(".", lambda text: "get"))


def test_tune_picks_the_cheapest_that_works_and_scores_it_on_other_rows():
    """Greedy is lured by "a", and only with the right instructions is "bz" the most probable."""
    helped = knowing({'"ax"': 0.3, '"ay"': 0.3, '"bz"': 0.4}, BYTES).start([])
    misled, read = knowing({'"ax"': 1}, CHUNKS).start([]), []

    def logits(ids):
        prompt, _, output = bytes(ids).partition(b"\0")
        read.extend(re.findall(rb"row \d+", prompt))
        return (helped if b"Look" in prompt else misled).logits(list(output))[: EOS + 1]

    model = FunctionModel(BYTES, logits, encode=lambda text: [*text.encode(), 0])
    labelled, decoders = [(f"row {n}", "bz") for n in range(20)], [Greedy(), Beam(2), Beam(4)]
    tuned = constrain.tune(
        model, {"enum": ["ax", "ay", "bz"]}, labelled, instructions=[None, "Look"], decoders=decoders
    )
    assert (tuned.instructions, tuned.decoder, tuned.held_out.overall[3:]) == ("Look", Beam(2), (6, 6, 6))
    assert [trial.rows for trial in tuned.trials] == [14, 14, 7, 4, 4, 4]
    first_held_out = read.index(list(dict.fromkeys(read))[14])
    assert set(read[:first_held_out]).isdisjoint(read[first_held_out:])
    assert tuned.records(["another"]) == ["bz"]
    with pytest.raises(constrain.InvalidError, match="none to tune on"):
        constrain.tune(model, str, labelled[:1] * 9)
