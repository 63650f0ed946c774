import gc
import pickle
import weakref
from dataclasses import dataclass

import pydantic
import pytest

from constrain import BudgetError, Check, Choice, JsonSchema, OutputError, Regex, generate, generate_batch, load
from constrain.decoders import Asap, Beam, BestFirst, Greedy, Sample, Smc, Speculative
from constrain.decoders.drafters import ForcedText, PromptLookup, TokenRecycling
from constrain.models.transformers import slots
from support.tiny_models import PIECES, record_passes, tiny_network, tiny_tokenizer
from support.toy import LANGUAGE, PATTERN, TOY, follows, masked_distribution

RECORD = JsonSchema(
    {
        "type": "object",
        "properties": {"name": {"type": "string", "maxLength": 5}, "sizes": {"enum": [[1, 2], "abcabc"]}},
        "required": ["name", "sizes"],
    }
)
CONSTRAINTS = [RECORD, Regex("[a-e]{2,9}"), Choice(["yes", "no"]), Regex("(abc|12){6}"), Regex(""), RECORD, RECORD]
PROMPTS = ["abc", "a much longer prompt than the others, abcabc 1212", "", [5, 6], "a", "abc abc", "abd"]
OPTIONS = {"max_tokens": 40, "schema_in_prompt": False}


@pytest.fixture(scope="module")
def model():
    return load(tiny_network(), tiny_tokenizer())


@pytest.fixture(scope="module")
def greedy(model):
    return alone(model)


def alone(model):
    rows = zip(CONSTRAINTS, PROMPTS, strict=True)
    return [generate(model, constraint, prompt, decoder=Greedy(), **OPTIONS) for constraint, prompt in rows]


def assert_same(results, expected):
    assert [result.token_ids for result in results] == [generation.token_ids for generation in expected]
    assert [result.logprob for result in results] == pytest.approx([each.logprob for each in expected], abs=1e-4)


@pytest.mark.parametrize("architecture", ["llama", "gemma3_text", "t5", "bloom"])
def test_greedy_rows_are_what_they_are_alone(architecture):
    model = load(tiny_network(architecture), tiny_tokenizer())
    assert_same(generate_batch(model, CONSTRAINTS, PROMPTS, batch_size=3, **OPTIONS), alone(model))


@pytest.mark.parametrize("drafter", ["forced", "lookup", "recycling", "model", "other tokenizer"])
def test_rows_that_accept_drafts_at_their_own_rates_stay_greedy(model, greedy, drafter):
    draft = {
        "forced": ForcedText,
        "lookup": PromptLookup,
        "recycling": TokenRecycling,
        "model": lambda: load(tiny_network(seed=1), tiny_tokenizer()),
        "other tokenizer": lambda: load(tiny_network(), tiny_tokenizer([*PIECES[:3], *PIECES[:2:-1]])),
    }[drafter]()
    results = generate_batch(
        model, CONSTRAINTS, PROMPTS, decoder=Speculative(draft, token_cost=0), batch_size=3, **OPTIONS
    )
    assert_same(results, greedy)
    assert len({each.model_calls - result.model_calls for each, result in zip(greedy, results, strict=True)}) > 1


@pytest.mark.parametrize("decoder", [Sample(), Speculative(base=Sample()), Beam(3), BestFirst(9), Asap(), Smc(3)])
def test_any_decoder_gives_what_generate_gives_with_the_rows_seed(model, decoder):
    rules = [Regex("[a-e]{2,4}"), Choice(["yes", "no"]), Regex("(abc|12){2}")]
    results = generate_batch(model, rules, PROMPTS[:3], decoder=decoder, seed=range(3), batch_size=2)
    assert_same(results, [generate(model, rules[row], PROMPTS[row], decoder=decoder, seed=row) for row in range(3)])


def test_rows_share_passes_and_freed_places_are_refilled():
    model = load(tiny_network(), tiny_tokenizer())
    passes = record_passes(model.network)
    constraints = [Regex("x{20}"), *[Regex("y{4}")] * 4]
    results = generate_batch(model, constraints, ["a", "b", "c", "d", "e"], decoder=Greedy(), batch_size=2)
    assert [result.model_calls for result in results] == [21, 5, 5, 5, 5]
    assert [len(inputs["input_ids"]) for inputs in passes] == [2] * 20 + [1]


def test_what_prompts_begin_with_is_read_once():
    model = load(tiny_network(), tiny_tokenizer())
    prompts = [[*range(10, 110), 200 + row, 7] for row in range(6)]
    expected = [generate(model, Regex("[a-z]{3}"), prompt) for prompt in prompts]
    passes = record_passes(model.network)
    assert_same(generate_batch(model, Regex("[a-z]{3}"), prompts, decoder=Greedy(), batch_size=3), expected)
    assert sum(inputs["input_ids"].numel() for inputs in passes) < 150


def test_one_seed_gives_rows_that_are_independent():
    def draw(rows, seed):
        return [row.text for row in generate_batch(TOY, Regex(PATTERN), [None] * rows, decoder=Sample(), seed=seed)]

    texts = draw(300, 1)
    assert follows(texts, masked_distribution(LANGUAGE))
    assert draw(30, 1) == texts[:30]
    assert draw(30, 2) not in (texts[:30], texts[1:31])


def test_a_failed_row_loses_no_other(model, greedy):
    class Never(pydantic.BaseModel):
        @pydantic.model_validator(mode="after")
        def refuse(self):
            raise ValueError("never")

    faults = [
        (Regex("a"), "x" * 300, BudgetError),
        (Regex("a"), 7, TypeError),
        ("a", "a", TypeError),
        (Regex("a{3}") & Check(prefix=lambda text: 1 / (2 - len(text))), "a", ZeroDivisionError),
        (Regex("a{3}") & Check(complete=lambda text: False), "a", OutputError),
        (JsonSchema(Never), "a", OutputError),
    ]
    rows = [*zip(CONSTRAINTS, PROMPTS, strict=True)]
    for place, (constraint, prompt, _) in enumerate(faults):
        rows.insert(2 * place + 1, (constraint, prompt))
    results = generate_batch(model, *zip(*rows, strict=True), batch_size=4, **OPTIONS)
    assert_same(results[::2], greedy)
    assert [type(result) for result in results[1::2]] == [kind for _, _, kind in faults]
    assert pickle.loads(pickle.dumps(results[11])).text.startswith("{")


def test_a_failed_pass_fails_only_the_row_that_caused_it(greedy):
    model = load(tiny_network(), tiny_tokenizer())
    passes = []

    def break_on_z(_, __, inputs):
        passes.append(weakref.ref(next(value for value in inputs.values() if isinstance(value, slots.Cache))))
        if (inputs["input_ids"] == model.tokenizer.convert_tokens_to_ids("Z")).any():
            raise RuntimeError("out of memory")

    model.network.register_forward_pre_hook(break_on_z, with_kwargs=True)
    failed, *results = generate_batch(model, [Regex("qqZq"), *CONSTRAINTS], ["a", *PROMPTS], batch_size=4, **OPTIONS)
    assert_same(results, greedy)
    assert str(failed) == "out of memory"
    assert "break_on_z" in failed.__notes__[0]
    gc.collect()
    assert not any(cache() for cache in passes)


def test_a_row_of_nans_spoils_neither_its_neighbours_nor_its_successor(greedy):
    model = load(tiny_network(), tiny_tokenizer())
    model.network.get_input_embeddings().weight.data[250] = float("nan")
    prompts = [[5, *[250] * 70], *PROMPTS]
    failed, *results = generate_batch(model, [Regex("a"), *CONSTRAINTS], prompts, batch_size=2, **OPTIONS)
    assert isinstance(failed, ValueError)
    assert_same(results, greedy)


def test_an_interruption_is_not_a_failed_row(model):
    @dataclass(frozen=True)
    class Interrupted(Greedy):
        def pick(self, logits, rng):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        generate_batch(model, Regex("a|b"), ["a", "b"], decoder=Interrupted())


@pytest.mark.parametrize(
    ("constraint", "prompts", "options", "message"),
    [
        (Regex("a"), "abc", {}, "not a list"),
        (Regex("a"), [{"role": "user", "content": "Hi"}], {}, "one chat"),
        ([Regex("a")], ["a", "b"], {}, "1 for 2 prompts"),
        ("[a-z]+", ["a"], {}, "Wrap it"),
        (JsonSchema(False), ["a"], {}, "#"),
        (Regex("x{9}"), ["a"], {"max_tokens": 3}, "max_tokens=9"),
        ([Regex("a")], ["a"], {"decoder": Sample}, "not a decoder"),
        (Regex("a"), ["a"], {"seed": [1, 2]}, "2 for 1 prompts"),
        (Regex("a"), ["a"], {"seed": -1}, "not a seed"),
        (Regex("a"), ["a"], {"batch_size": 0}, "batch_size"),
    ],
)
def test_a_mistake_that_would_fail_every_row_is_raised(model, constraint, prompts, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        generate_batch(model, constraint, prompts, **options)


def test_the_progress_bar(model, capsys):
    assert generate_batch(model, Regex("a"), []) == []
    generate_batch(model, Regex("a"), iter(["a", 7]))
    assert capsys.readouterr() == ("", "")
    generate_batch(model, Regex("a"), ["a", 7], progress=True)
    printed = capsys.readouterr()
    assert not printed.out
    assert "2/2" in printed.err
    assert "1 failed" in printed.err
