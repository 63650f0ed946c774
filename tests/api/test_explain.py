"""The mass that the mask removed, against sums worked out from the toy's table."""

import math

import numpy as np
import pytest

from constrain import (
    Check,
    FunctionModel,
    JsonSchema,
    LimitError,
    Regex,
    UnsupportedError,
    generate,
    generate_batch,
    generate_json,
    generate_many,
    stream,
    stream_json,
)
from constrain.decoders import Beam, Cars, Greedy, Sample, Smc
from constrain.engine import Cursor
from constrain.models.masked import MaskedFunctionModel
from support.scripted_models import wanting
from support.toy import BIGRAMS, LANGUAGE, PATTERN, TOY, masked_distribution
from tokenizer_index import Vocabulary


def test_each_token_and_eos_has_its_mass():
    plain, explained = (generate(TOY, Regex(PATTERN), explain=explain) for explain in (False, True))
    assert explained.text == "00000"
    assert explained.removed_mass == pytest.approx([0.1, 0.7, 0.7, 0.7, 0.7, 0.8])
    assert plain.removed_mass is None
    assert explained.model_calls == plain.model_calls


@pytest.mark.parametrize(
    "constraint",
    [
        Regex(PATTERN),
        Check(prefix=lambda text: any(word.startswith(text) for word in LANGUAGE), complete=LANGUAGE.__contains__),
    ],
)
def test_the_masses_account_for_the_bias_of_masking(constraint):
    expected = masked_distribution(LANGUAGE)
    for each in generate_many(TOY, constraint, n=20, decoder=Sample(), seed=0, explain=True):
        kept = math.prod(1 - mass for mass in each.removed_mass)
        assert math.exp(each.logprob) / kept == pytest.approx(expected[each.text])


def test_it_names_the_token_that_the_model_wanted():
    generation = generate(TOY, Regex(PATTERN), explain=True)
    for wanted, last in zip(generation.wanted_tokens, [None, *generation.token_ids], strict=True):
        best = int(np.argmax(BIGRAMS[last]))
        assert wanted == (best, ["0", "1", "<EOS>"][best], pytest.approx(BIGRAMS[last][best]))


def test_every_generating_function_explains():
    model, schema = wanting('"12x"'), JsonSchema({"type": "string", "pattern": "^[0-9]*$"})
    expected = generate(model, schema, explain=True)
    assert (expected.value, expected.wanted_tokens[3].text) == ("12", "x")
    *pieces, last = stream(model, schema, explain=True)
    assert "".join(pieces) == expected.text
    assert last == generate_json(model, schema, explain=True) == expected
    assert list(stream_json(model, schema, explain=True))[-2:] == ["12", expected]
    assert generate_batch(model, schema, [None], explain=True) == [expected]


def test_the_budget_counts_and_the_temperature_does_not():
    generation = generate(TOY, Regex("0[01]*"), max_tokens=2, decoder=Sample(0.01), seed=0, explain=True)
    assert (generation.text, generation.finish) == ("01", "budget")
    assert generation.removed_mass == pytest.approx([0.4, 0.0, 0.7])


def test_an_output_longer_than_one_question():
    assert generate(TOY, Regex("1{150}"), explain=True).removed_mass == pytest.approx([0.7, *[0.6] * 149, 0.7])


@pytest.mark.parametrize("decoder", [Beam(), Cars(), Smc()])
def test_it_needs_no_help_from_the_decoder(decoder):
    generation = generate(TOY, Regex("10"), decoder=decoder, seed=0, explain=True)
    assert generation.removed_mass == pytest.approx([0.7, 0.7, 0.8])


def test_a_healed_token_is_explained_too():
    generation = generate(TOY, Regex("0"), [0, 1], heal=True, explain=True)
    assert (generation.text, generation.token_ids) == ("0", [1, 0])
    assert generation.removed_mass == pytest.approx([0.5, 0.7, 0.8])


def test_an_output_whose_ending_was_not_known_to_fit():
    vocabulary = Vocabulary([b"x", b"a", b"bbb", b"y", None], eos_ids=[4])
    model = FunctionModel(vocabulary, lambda ids: [0, 0, 0, -math.inf, 0])
    generation = generate(model, Regex("x(aa|bbb)|y"), decoder=Cars(), max_tokens=2, seed=0, explain=True)
    assert generation.text == "xbbb"
    assert generation.removed_mass == pytest.approx([0.75, 0.5, 0.75])


def test_past_a_limit_only_the_outputs_own_token_is_allowed(monkeypatch):
    def twice(fill):
        def failing(self, row):
            if self.remaining < 9:
                raise LimitError.exceeded("search_steps", 1, "masking")
            fill(self, row)

        return failing

    for name in "fill_bitmask", "fill_unbudgeted_bitmask":
        monkeypatch.setattr(Cursor, name, twice(getattr(Cursor, name)))
    generation = generate(TOY, Regex("[01]+00"), max_tokens=10, explain=True)
    assert (generation.text, generation.finish) == ("0100", "limit")
    assert generation.removed_mass == pytest.approx([0.1, 0.2, 0.7, 0.7, 0.8])


def test_a_masked_model_is_explained_only_from_left_to_right():
    vocabulary = Vocabulary([b"0", b"1", None, None], eos_ids=[2])
    model = MaskedFunctionModel(vocabulary, lambda ids: np.log([[0.4, 0.3, 0.2, 0.1]] * len(ids)), 3, 0)
    assert generate(model, Regex("1"), decoder=Greedy(), explain=True).removed_mass == pytest.approx([0.7, 0.8])
    with pytest.raises(UnsupportedError, match="explain: it reads an output from left to right"):
        generate(model, Regex("1"), explain=True)
