"""Models that fail, logits that are no numbers, ids out of range, threads, and long outputs."""

import itertools
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import constrain
from constrain import Choice, FunctionModel, Hole, Regex
from constrain.decoders import Asap, Beam, BestFirst, Cars, Diffusion, Greedy, JumpForward, Sample, Smc, Speculative
from constrain.decoders.drafters import DraftModel, TokenRecycling
from support.tiny_models import EOS, PIECES, WIDTH, tiny_network, tiny_tokenizer
from tokenizer_index import Vocabulary

LETTERS = Vocabulary([b"a", b"b", None, None], eos_ids=[2])
MASK = 3
WORD = Regex("[ab]{3}")
TOKENIZER = tiny_tokenizer()
A = PIECES.index("a")


def scores(ids):
    return np.random.default_rng([len(ids), *ids]).normal(size=len(LETTERS)) - [0, 0, 0, 9]


def plain(function=scores):
    return FunctionModel(LETTERS, function, reads_trees=True)


def masked(function=scores):
    return constrain.load(lambda ids: [function([*ids, at]) for at in range(len(ids))], LETTERS, mask_id=MASK)


def generating(decoder):
    return lambda model: constrain.generate(model, WORD, decoder=decoder, seed=1, max_tokens=4).text


def batch(model, prompts=([0], [1, 0])):
    outcomes = constrain.generate_batch(model, WORD, prompts, decoder=Sample(), seed=1)
    for outcome in outcomes:
        if isinstance(outcome, Exception):
            raise outcome
    return [outcome.text for outcome in outcomes]


DECODERS = [Greedy(), Sample(), Beam(2), BestFirst(), Asap(), Cars(), Smc(3), Speculative(), JumpForward()]
CALLS = {
    **{type(decoder).__name__: (plain, generating(decoder)) for decoder in DECODERS},
    "recycling": (plain, generating(Speculative(TokenRecycling()))),
    "Diffusion": (masked, generating(Diffusion(3))),
    "batch": (plain, batch),
    "stream": (plain, lambda model: "".join(constrain.stream(model, WORD))),
    "choose": (plain, lambda model: constrain.choose(model, ["ab", "b"])),
    "infill": (plain, lambda model: constrain.infill(model, WORD, [Hole(1), "b", Hole(1)]).text),
    "masked infill": (masked, lambda model: constrain.infill(model, WORD, [Hole(1), "b", Hole(1)]).text),
    "draft model": (plain, lambda model: generating(Speculative(model, Sample()))(plain())),
    "expert": (plain, lambda model: generating(Smc(3, expert=model))(plain())),
}


class Fuse:
    """Raises when it is called for the time that it was set to."""

    def __init__(self):
        self.calls, self._due, self._error = 0, None, None

    def set(self, due, error):
        self.calls, self._due, self._error = 0, due, error

    def __call__(self, *_):
        self.calls += 1
        if self.calls == self._due:
            raise self._error("the fuse")


@pytest.mark.parametrize("error", [MemoryError, KeyboardInterrupt, StopIteration])
@pytest.mark.parametrize("name", CALLS)
def test_a_failure_at_any_model_call_is_raised_and_leaves_no_trace(name, error):
    (make, call), fuse = CALLS[name], Fuse()
    model = make(lambda ids: fuse() or scores(ids))
    expected, causes = call(model), set()
    for due in itertools.count(1):
        fuse.set(due, error)
        try:
            result = call(model)
        except (error, RuntimeError) as raised:  # Python lets no StopIteration out of a generator.
            causes.add(str(raised.__cause__ or raised))
            assert call(model) == expected
        else:
            break
    assert causes == {"the fuse"}
    assert due > fuse.calls
    assert result == expected


LAYERS = {"llama": "model.layers", "bloom": "transformer.h", "t5": "decoder.block"}


def failing_network(architecture):
    """Its fuse is in the last layer, so that the caches of the layers before it have been written."""
    network, fuse = tiny_network(architecture, num_hidden_layers=2, num_decoder_layers=2), Fuse()
    layers = network.get_submodule(LAYERS[architecture])
    layers[-1].register_forward_pre_hook(fuse)
    return network, fuse


@pytest.mark.parametrize("architecture", LAYERS)
def test_a_session_outlives_an_interrupt_inside_a_pass(architecture):
    network, fuse = failing_network(architecture)
    model = constrain.load(network.train(), TOKENIZER)
    questions = [[()], [(A,), (A, A), (A + 1,)], [(A + 1, A)]]
    expected = [model.start([A, A]).score(question) for question in questions]
    for failing in questions:
        session = model.start([A, A])
        for question, logits in zip(questions, expected, strict=True):
            if question is failing:
                fuse.set(1, KeyboardInterrupt)
                with pytest.raises(KeyboardInterrupt):
                    session.score(question)
                assert all(module.training for module in network.modules())
                assert torch.is_grad_enabled()
            np.testing.assert_allclose(session.score(question), logits, atol=1e-6)


def test_the_rows_of_a_batch_outlive_an_error_inside_a_shared_pass():
    network, fuse = failing_network("llama")
    model, prompts = constrain.load(network, TOKENIZER), [[A], [A, A + 1, A]]
    expected = batch(model, prompts)
    for due in range(1, fuse.calls + 1):
        fuse.set(due, MemoryError)
        assert batch(model, prompts) == expected
        assert fuse.calls > due


def test_an_abandoned_stream_holds_up_no_other_thread_and_can_go_on():
    model = constrain.load(tiny_network(), TOKENIZER)
    pieces = constrain.stream(model, Regex("[xy]{4}"), [A], decoder=Greedy())
    first = next(pieces)
    assert torch.is_grad_enabled()
    with ThreadPoolExecutor(1) as pool:
        text = pool.submit(constrain.generate, model, Regex("[xy]{4}"), [A]).result(timeout=60).text
    assert first != text == first + "".join(pieces)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("name", [name for name in CALLS if name != "draft model"])
def test_a_logit_that_is_no_number_is_an_error(name, value):
    make, call = CALLS[name]
    for token in 0, MASK:
        with pytest.raises(ValueError, match=f"highest logit for token .* is {value}"):
            call(make(lambda ids, token=token: np.where((np.arange(4) == token) & bool(ids), value, scores(ids))))


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_draft_model_without_numbers_changes_nothing(value):
    decoder = Speculative(plain(lambda ids: np.full(4, value)))
    assert generating(decoder)(plain()) == generating(Greedy())(plain())


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("token", [A, EOS])
def test_the_processors_refuse_a_logit_that_is_no_number(token, value):
    logits = torch.zeros(2, WIDTH)
    logits[1, token] = value
    with pytest.raises(ValueError, match=f"scores: the highest in row 1 is {value}"):
        constrain.LogitsProcessor(WORD, TOKENIZER)(torch.tensor([[A], [A]]), logits)
    hook = constrain.CanvasProcessor(Regex("[ab]{2}"), TOKENIZER, mask_id=0)
    for call in hook, hook.marginals:
        with pytest.raises(ValueError, match=f"highest logit for token 1 of the output is {value}"):
            call([0, 0], logits)


@pytest.mark.parametrize("token", [-1, len(LETTERS), 1 << 70])
def test_ids_outside_the_vocabulary_are_refused(token):
    encoding = FunctionModel(LETTERS, scores, encode=lambda text: [0, token], reads_trees=True)
    for call in (
        lambda: constrain.generate(plain(), WORD, [0, token]),
        lambda: constrain.choose(plain(), ["a"], [0, token]),
        lambda: constrain.infill(masked(), WORD, [Hole(3)], [0, token]),
        lambda: constrain.generate(plain(), WORD, decoder=Smc(expert=plain(), expert_prompt=[0, token])),
        lambda: constrain.generate(encoding, WORD, "text"),
        lambda: constrain.infill(encoding, WORD, ["a", Hole(2)], []),
        lambda: constrain.CanvasProcessor(WORD, LETTERS, mask_id=MASK)([0, token, MASK], np.zeros((3, 4))),
    ):
        with pytest.raises(ValueError, match=rf"\[1\]: {token} is "):
            call()


@pytest.mark.parametrize("token", [-1, WIDTH, 1 << 40])
def test_the_processor_refuses_a_token_that_the_model_cannot_have_written(token):
    processor = constrain.LogitsProcessor(WORD, TOKENIZER)
    processor(torch.tensor([[-200, A]]), torch.zeros(1, WIDTH))  # Some models mark an image in a prompt so.
    with pytest.raises(ValueError, match=f"input_ids: row 0 ends with {token}"):
        processor(torch.tensor([[-200, A, token]]), torch.zeros(1, WIDTH))


@pytest.fixture(scope="module")
def longer_tokenizer():
    """As Gemma 3's text models have: a control token with no embedding."""
    tokenizer = tiny_tokenizer()
    tokenizer.add_special_tokens({"additional_special_tokens": ["<image>"]})
    return tokenizer


@pytest.mark.parametrize("mask_id", [None, 0])
def test_a_token_past_the_embedding_is_refused(longer_tokenizer, mask_id):
    model = constrain.load(tiny_network(vocab_size=len(PIECES)), longer_tokenizer, mask_id=mask_id)
    for prompt in [A, len(PIECES)], "a<image>":
        with pytest.raises(ValueError, match=rf"prompt\[1\]: the model has no embedding for token {len(PIECES)}"):
            constrain.generate(model, WORD, prompt)
    with pytest.raises(constrain.UnsupportedError, match="'<image>': the tokenizer has this control token"):
        constrain.generate(model, "<image>" + WORD)
    with pytest.raises(constrain.UnsupportedError, match="'<image>': the tokenizer has this control token"):
        constrain.infill(model, "<image>" + WORD, ["<image>", Hole(3)])
    assert constrain.generate(model, Choice(["<image>"])).text == "<image>"


def test_helper_models_are_given_no_token_past_their_embedding(longer_tokenizer):
    model = constrain.load(tiny_network(), longer_tokenizer)
    narrow = constrain.load(tiny_network(vocab_size=len(PIECES)), longer_tokenizer)
    constraint, decoder = "<image>" + WORD, Speculative(DraftModel(narrow, min_chance=0))
    expected = constrain.generate(model, constraint, "a<image>", decoder=Greedy()).text
    assert constrain.generate(model, constraint, "a<image>", decoder=decoder).text == expected
    with pytest.raises(ValueError, match="no embedding"):
        constrain.generate(model, WORD, "a<image>", decoder=Smc(expert=narrow), max_tokens=4)
    with pytest.raises(constrain.UnsupportedError, match="<image>"):
        constrain.generate(model, constraint, "a", decoder=Smc(expert=narrow), max_tokens=4)


def test_threads_that_share_a_model_and_a_decoder_get_the_results_of_one():
    model, decoder = constrain.load(tiny_network(), TOKENIZER), Speculative(TokenRecycling(), Sample())

    def work(seed):
        return constrain.generate(model, Regex("[a-f]{4}"), f"{seed}", decoder=decoder, seed=seed).text

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(8))) == list(map(work, range(8)))


def test_one_thread_does_not_turn_dropout_on_in_the_pass_of_another():
    network = tiny_network("gpt2").train()
    model = constrain.load(network, TOKENIZER)
    expected = model.start([A]).logits([])
    first_is_in, second_is_in, first_is_out = (threading.Event() for _ in range(3))

    def overlap(*_):
        if first_is_in.is_set():
            second_is_in.set()
            first_is_out.wait(60)
        else:
            first_is_in.set()
            second_is_in.wait(0.2)

    network.register_forward_pre_hook(overlap)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(model.start([A]).logits, []).add_done_callback(lambda _: first_is_out.set())
        first_is_in.wait(60)
        np.testing.assert_allclose(model.start([A]).logits([]), expected)


def calls_made(function, size):
    """A measure of work that a busy machine does not disturb."""
    calls, earlier = itertools.count(), sys.getprofile()
    function(size)
    sys.setprofile(lambda *_: next(calls))
    try:
        function(size)
    finally:
        sys.setprofile(earlier)
    return next(calls)


QUOTED = Vocabulary([b'"', b"a", b"b", None], eos_ids=[3])
STRING = Regex('"[ab]*"?')  # A search finds an output at every step.


def writing(length):
    script = [0, *[1] * length, 0, 3]
    return FunctionModel(QUOTED, lambda ids: 30 * (np.arange(4) == script[min(len(ids), length + 2)]))


def processing(length):
    processor = constrain.LogitsProcessor(Regex("a*"), TOKENIZER)
    for end in range(length):
        processor(torch.full((1, end + 1), A), torch.zeros(1, WIDTH))


GROWING = {
    "generate": lambda size: constrain.generate(writing(size), STRING),
    "batch": lambda size: constrain.generate_batch(writing(1), STRING, [None] * size, batch_size=size),
    "stream_json": lambda size: list(constrain.stream_json(writing(size), {"type": "string"}, loops="keep")),
    "Beam": lambda size: constrain.generate(writing(size), STRING, decoder=Beam(2)),
    "BestFirst": lambda size: constrain.generate(writing(size), STRING, decoder=BestFirst()),
    "LogitsProcessor": processing,
}


@pytest.mark.parametrize("name", GROWING)
def test_ten_times_the_size_is_ten_times_the_work(name):
    assert calls_made(GROWING[name], 200) < 12 * calls_made(GROWING[name], 20)
