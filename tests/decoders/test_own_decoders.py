"""Decoders, drafters and unmasking rules that are written outside the library."""

import asyncio
import random

import numpy as np
import pytest

import constrain
from constrain import Check, ConstraintError, Regex
from constrain.decoders import Beam, BestFirst, Cars, Decoder, Diffusion, Greedy, Question, Sample, Speculative
from constrain.decoders.drafters import Drafter
from constrain.testing import check_decoder
from support.scripted_models import wanting
from support.toy import BITS, PATTERN, TOY

PERSON = {"properties": {"name": {"type": "string"}}, "required": ["name"]}


class Mine(Decoder):
    def decode(self, request):
        tokens, cursor = [], request.start
        while not cursor.is_finished:
            (logits,) = yield Question([tokens], settled=tokens)
            token, _, cursor = next(cursor.options(logits))
            tokens.append(token)
        return tokens[:-1]


class Scripted(Decoder):
    def __init__(self, result, *questions):
        self.result, self.questions = result, questions

    def decode(self, request):
        for question in self.questions:  # noqa: UP028 - a tuple's iterator takes no answers.
            yield question
        return self.result


@pytest.mark.parametrize("max_tokens", [15, 40])
def test_it_gets_the_figures_and_the_reports_of_the_librarys_own(max_tokens):
    model = wanting('{"name": "Maria"}', reads_trees=True)
    theirs = constrain.generate(model, PERSON, decoder=Greedy(), max_tokens=max_tokens)
    options = {"decoder": Mine(), "max_tokens": max_tokens}
    for ours in (
        constrain.generate(model, PERSON, **options),
        constrain.generate(model, PERSON, **options | {"decoder": Speculative(base=Mine())}),
        constrain.generate_batch(model, PERSON, [None], **options)[0],
        asyncio.run(constrain.agenerate(model, PERSON, **options)),
    ):
        assert (ours.text, ours.finish, ours.interventions) == (theirs.text, theirs.finish, theirs.interventions)
        assert ours.logprob == pytest.approx(theirs.logprob)
    assert list(constrain.stream(model, PERSON, on_budget="ignore", **options)) == list(theirs.text)


@pytest.mark.parametrize(
    ("decoder", "message"),
    [
        (Scripted([0, 1, 0, 0, 0]), "token 1 of its result is not allowed"),
        (Scripted([0, 0, 0]), "not a complete output"),
        (Scripted([0, 0, 0, 0, 0, 2]), "is an EOS"),
        (Scripted([0] * 7), "more than max_tokens"),
        (Scripted([1, 1, 1, 1, 1]), "not a complete output"),
        (Scripted([-1]), "token ids below 3"),
        (Scripted("00000"), "token ids below 3"),
        (Scripted(None), "token ids below 3"),
        (Scripted([0] * 5, Question([()], settled=[1])), "does not begin with the tokens that were settled"),
        (Scripted([0] * 5, Question([()], settled=[0, 1])), "token 1 of settled is not allowed"),
        (Scripted([0] * 5, [()]), "it yielded"),
        (Scripted([0] * 5, Question([0, 0])), "an output is 0"),
    ],
)
def test_it_cannot_return_or_show_what_is_invalid(decoder, message):
    constraint, shown = Regex(PATTERN) & Check(complete=lambda text: text != "11111"), []
    for wrapped in decoder, Speculative(base=decoder):
        with pytest.raises(ConstraintError, match=f"Scripted: .*{message}"):
            constrain.generate(TOY, constraint, decoder=wrapped, max_tokens=6)
    with pytest.raises(ConstraintError, match=message):
        shown.extend(constrain.stream(TOY, constraint, decoder=decoder, max_tokens=6))
    assert shown in ([], ["1"])


def test_nor_by_a_mixin_or_by_decode_many():
    class Mixin:
        def decode_many(self, request, n):
            yield Scripted.decode.__wrapped__(Scripted([0]), request)

    class Sly(Mixin, Greedy):
        pass

    with pytest.raises(ConstraintError, match="Sly: its result is not a complete"):
        constrain.generate_many(TOY, Regex(PATTERN), n=1, decoder=Sly())


@pytest.mark.parametrize(
    ("decoder", "right", "wrong"),
    [
        (Mine(), "greedy", "best"),
        (Sample(), "masked", "true"),
        (Cars(), "true", "masked"),
        (BestFirst(), "best", "greedy"),
        (Beam(1), lambda masked, true: {max(masked, key=masked.get): 1}, lambda masked, true: true),
    ],
)
def test_the_shipped_check_tells_distributions_apart(decoder, right, wrong):
    check_decoder(decoder, right, draws=100)
    with pytest.raises(AssertionError, match="drawn  expected"):
        check_decoder(decoder, wrong, draws=100)


def test_it_finds_randomness_that_is_not_the_requests():
    draws = np.random.default_rng(0)

    class Unseeded(Sample):
        def pick(self, logits, rng):
            return super().pick(logits, draws)

    with pytest.raises(AssertionError, match=r"request\.rng"):
        check_decoder(Unseeded(), "masked", draws=100)


def test_a_drafter_saves_calls_when_it_is_right_and_changes_nothing_when_it_is_not():
    class Knowing(Drafter):
        def guess(self, tokens, cursor):
            return b'{"name": "Maria"}'[len(tokens) :][:1]

    class Wild(Drafter):
        def begin(self, request):
            self.draws = random.Random(0)

        def guess(self, tokens, cursor):
            while True:
                yield self.draws.randint(-5, 300)

    model, wild = wanting('{"name": "Maria"}', reads_trees=True), Wild()
    good, bad = (constrain.generate(model, PERSON, decoder=Speculative(each)) for each in (Knowing(), wild))
    assert good.text == bad.text == '{"name": "Maria"}'
    assert good.model_calls <= 3 < 12 <= bad.model_calls
    assert vars(wild) == {}


@pytest.mark.parametrize("constraint", [Regex("[01]{4}"), constrain.Lark('start: | "0" start "0" | "1" start "1"')])
def test_remasking_is_a_function(constraint):
    vocabulary = type(BITS)([*BITS.tokens, None], eos_ids=[2])
    model = constrain.load(lambda ids: np.tile([2.0, 1, -9, -9], (len(ids), 1)), vocabulary, mask_id=3)

    def revealed(rule):
        seen = []
        decoder = Diffusion(4, remasking=rule, on_step=lambda slots: seen.append([each is not None for each in slots]))
        assert constrain.generate(model, constraint, decoder=decoder, max_tokens=4).text == "0000"
        return np.sum(seen, axis=0).tolist()

    assert revealed(lambda logprobs, positions: positions) == [1, 2, 3, 4]
    assert revealed(lambda logprobs, positions: positions + np.inf) == [1, 1, 1, 1]
    with pytest.raises(ValueError, match="Return 4 numbers"):
        revealed(lambda logprobs, positions: 0)
