import collections
import random

import numpy as np
import pytest

import constrain
from constrain import Check, Choice, FunctionModel, JsonSchema, OutputError, Regex, Text, UnsupportedError
from constrain.decoders import Sample
from support.babbling import babbling, scripted
from support.reference import BYTES, vocabulary_from
from tokenizer_index import Vocabulary

WORDS = Vocabulary([*BYTES.tokens[:-1], b" ", b" ht", b" http", b"tp", b"tp:", b"://", None], [262])
SHORT = Check(prefix=lambda text: len(text) < 3)


def test_predicates_are_asked_only_about_proposed_tokens():
    asked, ended = [], []
    check = Check(prefix=lambda text: not asked.append(text), complete=lambda text: not ended.append(text))
    assert constrain.generate(scripted(BYTES, "abc"), check).text == "abc"
    assert (asked, ended) == (["a", "ab", "abc"], ["abc"])


@pytest.mark.parametrize("seed", range(3))
def test_predicates_see_whole_characters_and_are_not_stranded_inside_one(seed):
    word = "é€😀a"
    model = babbling(vocabulary_from([word, "è₭😁"], random.Random(seed), 40))
    check = Check(prefix=word.startswith, complete=word.__eq__)
    generation = constrain.generate(model, check, decoder=Sample(), seed=seed)
    assert (generation.text, generation.finish) == (word, "complete")


def test_checks_join_any_constraint():
    is_even = Check(complete=lambda text: int(text) % 2 == 0)
    constraint = Check(prefix=lambda text: "3" not in text) & JsonSchema({"type": "integer"}) & is_even
    generation = constrain.generate(scripted(BYTES, "13"), constraint)
    assert (generation.value, generation.finish) == (10, "complete")
    assert [bool(constrain.validate(text, constraint)) for text in ("10", "11", "30", "x")] == [True] + [False] * 3
    assert constrain.validate("1230", constraint).errors[0].column == 3


def test_sampling_keeps_the_odds_among_the_tokens_that_pass():
    logits = np.zeros(257)
    logits[[ord("x"), ord("y")]] = np.log([0.3, 0.1])
    model, check = FunctionModel(BYTES, lambda ids: logits), Check(prefix=lambda text: text in "xy")
    constraint = Regex("[ -~]") & check
    counts = collections.Counter(
        constrain.generate(model, constraint, decoder=Sample(), seed=n).text for n in range(300)
    )
    assert counts.keys() == {"x", "y"}
    assert 0.67 < counts["x"] / 300 < 0.83


def test_running_out_raises_with_the_text():
    with pytest.raises(OutputError, match="Make prefix refuse") as raised:
        constrain.generate(scripted(BYTES, "abcd"), Regex("[a-d]{4}") & SHORT)
    assert raised.value.text == "ab"
    with pytest.raises(OutputError, match="within max_tokens"):
        constrain.generate(scripted(BYTES, "abcd"), Check(complete=lambda text: len(text) > 3), max_tokens=2)
    generation = constrain.generate(scripted(BYTES, "abcd"), Check(complete=bool), max_tokens=2)
    assert (generation.text, generation.finish) == ("ab", "budget")


def test_a_check_is_refused_where_it_cannot_be_asked(smollm2_tokenizer):
    joined = Regex("a") & SHORT
    for use in (
        lambda: constrain.compile(SHORT, BYTES),
        lambda: constrain.compile(joined, BYTES),
        lambda: constrain.LogitsProcessor(joined, smollm2_tokenizer),
        lambda: joined + "a",
        lambda: "a" | SHORT,
        lambda: SHORT.repeat(1, 2),
    ):
        with pytest.raises(UnsupportedError, match="Check"):
            use()
    for options in {}, {"prefix": "abc"}:
        with pytest.raises(constrain.InvalidError):
            Check(**options)


def test_healing_lets_the_model_lengthen_the_last_token():
    model, prompt = scripted(WORDS, "a http://b"), [ord("a"), 257]
    healed = constrain.generate(model, Regex("tp://[ab]"), prompt, heal=True)
    assert (healed.text, healed.token_ids) == ("tp://b", [258, 261, ord("b")])
    assert constrain.generate(model, Regex("tp://[ab]"), prompt).token_ids[0] == 260
    assert constrain.generate(model, Choice(["m"]), prompt, heal=True).token_ids == [257, ord("m")]
    assert constrain.generate(model, Check(prefix="tp:".startswith), prompt, heal=True).text == "tp:"
    assert constrain.generate(model, Text(max_tokens=1), prompt, heal=True).text == "tp"


def test_healing_keeps_the_budget_and_spares_control_tokens():
    for budget in range(3, 8):
        generation = constrain.generate(babbling(WORDS), Regex("[a-z]+!"), [257], heal=True, max_tokens=budget)
        assert WORDS.decode(generation.token_ids) == b" ht" + generation.text.encode()
        assert len(generation.token_ids) <= budget
        assert generation.text.endswith("!")
    for prompt in [], [262]:
        assert constrain.generate(babbling(WORDS), Choice(["a"]), prompt, heal=True).token_ids == [ord("a")]


def test_a_dropped_leading_space_is_not_text_unless_the_prompt_is_healed():
    vocabulary = Vocabulary([*BYTES.tokens[:-1], b" a", None], [257], strips_leading_space=True)
    assert constrain.generate(scripted(vocabulary, " a"), Check(prefix="a".startswith)).token_ids == [256]
    assert constrain.generate(scripted(vocabulary, " a a"), Text(), [256], heal=True).text == " a"


def test_healing_with_real_models(smollm2_model, t5_model):
    prompt = smollm2_model.tokenizer.encode("The capital of France is Pa")
    assert constrain.generate(smollm2_model, Text(max_tokens=1), prompt, heal=True).text == "ris"
    with pytest.raises(UnsupportedError, match="heal"):
        constrain.generate(t5_model, Text(), "Pa", heal=True)


def test_an_output_that_only_a_healed_prompt_can_spell():
    vocabulary = Vocabulary([b"a", b"ab", None], eos_ids=[2])
    model = constrain.FunctionModel(vocabulary, lambda ids: np.zeros(3))
    assert constrain.generate(model, constrain.Regex("b"), [0, 0], heal=True).text == "b"
    with pytest.raises(constrain.UnsatisfiableError):
        constrain.generate(model, constrain.Regex("b"), [0, 0])
