"""`Diffusion` and the logits hook, on masked models that are functions."""

import gc
import json
import math
import re
import weakref
from itertools import pairwise

import jsonschema
import numpy as np
import pytest
import torch

import constrain
from constrain.decoders import Diffusion, Greedy, Sample
from support.small_canvases import BYTES, masked_model, noise_model, table_model, vocabulary_of, witnesses_of
from support.toy import TOY, follows

AB = vocabulary_of(["a", "b"])
A, B, EOS, MASK = range(4)
SLOTS = [(0.4, 0.6, 0), (0.7, 0.3, 0), (0.45, 0.55, 0)]  # Slot by slot, the best is the invalid "bab".
MASSES = {"aaa": 0.126, "aab": 0.154, "abb": 0.066, "bbb": 0.099}
SORTED = constrain.Regex("a*b*")
RECORD = {
    "type": "object",
    "properties": {"a": {"type": "string", "maxLength": 4}, "b": {"type": "array", "items": {"type": "integer"}}},
    "required": ["a", "b"],
}
# The first has a token graph. The second is open, so it has none.
READINGS = [constrain.JsonSchema(RECORD), constrain.JsonSchema.exact(RECORD)]


def canvases_of(model, constraint, max_tokens, **options):
    seen = []
    decoder = Diffusion(on_step=seen.append, **options)
    return constrain.generate(model, constraint, decoder=decoder, max_tokens=max_tokens, seed=0), seen


def test_one_step_takes_the_most_probable_valid_canvas():
    generation = constrain.generate(table_model(AB, SLOTS), SORTED, decoder=Diffusion(1), max_tokens=3)
    assert (generation.text, generation.model_calls, generation.finish) == ("aab", 1, "budget")
    assert generation.logprob == pytest.approx(math.log(MASSES["aab"]))


@pytest.mark.parametrize(("steps", "temperature"), [(1, 1.0), (1, 0.5), (3, 1.0)])
def test_draws_follow_the_product_of_the_slots(steps, temperature):
    """These slots ignore the canvas, and a random order does not look at the draw, so even three steps are exact."""
    decoder = Diffusion(steps, temperature=temperature, remasking="random")
    draws = constrain.generate_many(table_model(AB, SLOTS), SORTED, n=600, decoder=decoder, max_tokens=3, seed=0)
    weights = {text: mass ** (1 / temperature) for text, mass in MASSES.items()}
    assert follows([each.text for each in draws], {text: w / sum(weights.values()) for text, w in weights.items()})


@pytest.mark.parametrize("constraint", READINGS)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"steps": 1},
        {"steps": 5, "remasking": "entropy", "temperature": 1.5},
        {"steps": 6, "block": 7, "remasking": "random"},
        {"threshold": 0.5, "block": 12, "temperature": 0.7},
    ],
)
def test_outputs_are_valid_and_no_slot_is_taken_back(constraint, options):
    needed = len(constrain.compile(constraint, BYTES).matcher().completion_tokens())
    for seed, slots in enumerate([needed, needed + 1, 24]):
        calls = []
        generation, seen = canvases_of(noise_model(BYTES, seed, calls), constraint, slots, **options)
        jsonschema.validate(json.loads(generation.text), RECORD)
        assert "".join(seen[-1]) == generation.text
        assert len(generation.token_ids) <= slots
        assert len(calls) == len(seen) == generation.model_calls <= options.get("steps", slots)
        for earlier, later in pairwise(seen):
            assert earlier.count(None) > later.count(None)
            assert all(one == other for one, other in zip(earlier, later, strict=True) if one and one.isascii())


ANY_TEXT = [constrain.Regex("[ab]*"), constrain.Lark('start: (("a" | "b") | "(" start ")")*')]
SURE = [(0.6, 0.4, 0), (0.05, 0.95, 0), (0.7, 0.3, 0), (0.99, 0.01, 0)]


@pytest.mark.parametrize("constraint", ANY_TEXT)
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"steps": 4}, "___a _b_a _baa abaa"),
        ({"steps": 99, "remasking": "entropy"}, "___a _b_a _baa abaa"),
        ({"steps": 2}, "_b_a abaa"),
        ({"steps": 4, "block": 2}, "_b__ ab__ ab_a abaa"),
        ({"steps": 1, "block": 3}, "aba_ abaa"),
        ({"threshold": 0.9}, "_b_a _baa abaa"),
        ({"threshold": 1}, "___a _b_a _baa abaa"),
        ({"threshold": 0, "block": 2}, "ab__ abaa"),
    ],
)
def test_the_order_of_revealing(constraint, options, expected):
    _, seen = canvases_of(table_model(AB, SURE), constraint, 4, **options)
    assert " ".join("".join(text or "_" for text in canvas) for canvas in seen) == expected


def test_entropy_is_not_confidence():
    model = table_model(vocabulary_of("abc"), [(0.6, 0.2, 0.2, 0), (0.55, 0.45, 0, 0)])
    for remasking, first in ("confidence", ["a", None]), ("entropy", [None, "a"]):
        assert canvases_of(model, constrain.Regex(".."), 2, steps=2, remasking=remasking)[1][0] == first


@pytest.mark.parametrize("constraint", ANY_TEXT)
def test_padding_follows_eos(constraint):
    model = table_model(AB, [(0.8, 0.1, 0.1), (0.01, 0.01, 0.98), (0.3, 0.1, 0.6), (0.6, 0.1, 0.3)])
    generation, seen = canvases_of(model, constraint, 4, steps=4, block=2)
    assert seen == [[None, "", "", ""], ["a", "", "", ""]]
    assert (generation.token_ids, generation.finish) == ([A], "complete")


def test_a_full_canvas_is_complete_if_no_output_is_longer():
    assert constrain.generate(table_model(AB, SLOTS), constrain.Regex("[ab]{3}"), max_tokens=3).finish == "complete"
    assert constrain.generate(table_model(AB, SLOTS), SORTED, max_tokens=0).text == ""


def test_a_model_that_rules_out_every_valid_token_still_finishes():
    for constraint in constrain.Regex("bb"), constrain.Lark('start: "bb" | "b" start "b"'):
        assert constrain.generate(table_model(AB, [(1, 0, 0)] * 3), constraint, max_tokens=3).text == "bb"


def test_a_masked_model_gets_diffusion_everywhere():
    calls, schema = [], READINGS[0]
    model = noise_model(BYTES, calls=calls)
    jsonschema.validate(constrain.generate_json(model, RECORD, [7], on_budget="ignore"), RECORD)
    assert calls[0] == [7, *[len(BYTES) - 1] * 128]
    text = constrain.generate(model, schema, max_tokens=20).text
    assert "".join(constrain.stream(model, schema, max_tokens=20, on_budget="ignore")) == text
    assert [each.text for each in constrain.generate_batch(model, schema, [None, []], max_tokens=20)] == [text] * 2


def test_left_to_right_decoders_run_on_a_masked_model():
    model = masked_model(AB, lambda ids: np.log([[0.6, 0.3, 0.1, 1e-9]] * 2 + [[0.1, 0.1, 0.8, 1e-9]] * (len(ids) - 2)))
    assert constrain.generate(model, SORTED, decoder=Greedy()).text == "aa"
    assert re.fullmatch("a*b*", constrain.generate(model, SORTED, decoder=Sample(), seed=0).text)
    assert constrain.choose(model, ["aa", "ab"]) == pytest.approx({"aa": 2 / 3, "ab": 1 / 3})


def test_other_constraints_keep_their_rules():
    vocabulary = vocabulary_of([*"ab() ", "x"], control={"<t>": 5})
    brackets = constrain.Lark('start: "(" start* ")"')
    for constraint, pattern in [
        ("<t>" + constrain.Regex("a+") + "<t>", "<t>a+<t>"),
        (brackets + "<t>" + constrain.Text(max_tokens=2), r"\([()]*\)<t>.{0,2}"),
        (brackets & constrain.Contains([")("]), r"\(.*\)\(.*\)"),
    ]:
        for seed in range(5):
            assert re.fullmatch(
                pattern, constrain.generate(noise_model(vocabulary, seed), constraint, max_tokens=9).text
            )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": 0}, "steps: 0 is not a count"),
        ({"block": 1.5}, "block: 1.5"),
        ({"threshold": math.nan}, "threshold: nan"),
        ({"threshold": 90}, "threshold: 90 is not a probability"),
        ({"steps": 2, "threshold": 0.9}, "either it or steps"),
        ({"remasking": "low"}, "remasking: 'low'"),
        ({"temperature": -1}, "temperature: -1"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        Diffusion(**options)


@pytest.mark.parametrize("seed", [-1, "a", 1.5, True])
def test_a_bad_seed_is_named(seed):
    for call in (
        lambda: constrain.generate(noise_model(AB), SORTED, seed=seed),
        lambda: constrain.infill(noise_model(AB), SORTED, [constrain.Hole(1)], seed=seed),
        lambda: constrain.CanvasProcessor(SORTED, AB, mask_id=MASK, seed=seed),
    ):
        with pytest.raises(ValueError, match=f"seed: {seed!r} is not a seed"):
            call()


def test_an_equal_constraint_finds_its_graph_but_large_graphs_do_not_pile_up():
    wide = vocabulary_of([*"ab", *(f"{number:06}" for number in range(20_000))])
    assert witnesses_of(constrain.Regex("a"), wide).graph is witnesses_of(constrain.Regex("a"), wide).graph
    graphs = (witnesses_of(constrain.Regex("a" * length + "b"), wide).graph for length in range(12))
    kept = [(weakref.ref(graph.table), graph.nbytes) for graph in graphs]
    gc.collect()
    assert sum(size for table, size in kept if table() is not None) < 1_300_000


def test_what_is_refused_before_any_call():
    calls = []
    model = noise_model(AB, calls=calls)
    with pytest.raises(constrain.UnsupportedError, match="writes from left to right"):
        constrain.generate(TOY, constrain.Regex("0"), decoder=Diffusion())
    with pytest.raises(constrain.UnsupportedError, match=r"Check: .* Pass decoder=Greedy"):
        constrain.generate(model, SORTED & constrain.Check(complete=bool))
    with pytest.raises(constrain.BudgetError, match="max_tokens=5"):
        constrain.generate(model, constrain.Regex("a{5}"), max_tokens=4)
    assert not calls


def test_the_hook_gives_exact_marginals():
    hook = constrain.CanvasProcessor(SORTED, AB, mask_id=MASK)
    with np.errstate(divide="ignore"):
        logits = np.log([[*row, 0] for row in SLOTS])
    marginals, log_total = hook.marginals([MASK] * 3, logits)
    assert math.exp(log_total) == pytest.approx(0.445)
    np.testing.assert_allclose(marginals[:, A], [0.777528, 0.629213, 0.283146], atol=1e-6)
    np.testing.assert_allclose(hook.marginals([MASK, B, MASK], logits)[0][:, B], [0.6, 1, 1])
    kept = hook([MASK] * 3, logits)
    assert np.isfinite(kept).sum(axis=1).tolist() == [1, 1, 1]
    np.testing.assert_allclose(np.exp(kept[range(3), [A, A, B]]), [0.777528, 0.629213, 0.716854], atol=1e-6)


@pytest.mark.parametrize("constraint", [*READINGS, constrain.bundled("json")])
def test_a_loop_that_samples_and_remasks_at_random_stays_valid(constraint):
    mask, generator = len(BYTES) - 1, torch.Generator().manual_seed(0)
    hook = constrain.CanvasProcessor(constraint, BYTES, mask_id=mask, temperature=1.0, seed=0)
    canvas = torch.full((2, 24), mask)
    for share in 0.2, 0.4, 0.6, 1.0:
        logits = (3 * torch.randn(2, 24, len(BYTES) + 5, generator=generator)).bfloat16().requires_grad_()
        given = logits.clone()
        kept = hook(canvas, logits)
        assert (kept.dtype, kept.shape) == (logits.dtype, logits.shape)
        assert torch.equal(logits, given)
        drawn = torch.multinomial(kept.float().softmax(-1).flatten(0, 1), 1, generator=generator).view(2, 24)
        canvas = torch.where(canvas == mask, drawn, canvas)
        canvas[torch.rand(2, 24, generator=generator) > share] = mask
    for row in canvas:
        assert hook.text(row) == BYTES.decode(row.tolist()).decode()
        jsonschema.validate(json.loads(hook.text(row)), RECORD if constraint in READINGS else {})


@pytest.mark.parametrize("canvas", [None, "ab", [0.5, MASK]])
def test_the_hook_takes_only_token_ids(canvas):
    hook = constrain.CanvasProcessor(SORTED, AB, mask_id=MASK)
    for call in hook.text, lambda canvas: hook(canvas, np.zeros((2, 4))):
        with pytest.raises((TypeError, ValueError), match=r"canvas(\[0\])?: .* Pass "):
            call(canvas)


def test_the_hook_names_what_is_wrong():
    hook, logits = constrain.CanvasProcessor(SORTED, AB, mask_id=MASK), np.zeros((3, 4))
    for call, message in [
        (lambda: hook([MASK] * 2, logits), "cut the prompt from both"),
        (lambda: hook([B, MASK, A], logits), "no valid output has its tokens"),
        (lambda: hook([MASK, 9, MASK], logits), r"canvas\[1\]: 9"),
        (lambda: hook.text([A, MASK]), "slot 1 is still masked"),
        (lambda: hook.text([B, A]), "not a valid output"),
        (lambda: constrain.CanvasProcessor(SORTED, AB), "mask_id: None"),
        (lambda: constrain.CanvasProcessor(SORTED, AB, mask_id=A), "a token of text"),
        (lambda: constrain.CanvasProcessor(ANY_TEXT[1], AB, mask_id=MASK).marginals([MASK] * 3, logits), "too many"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
