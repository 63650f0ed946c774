"""The processor is driven by the real `model.generate`, on random networks that never obey by themselves."""

import json
import re
import warnings

import numpy as np
import pytest
import torch

from constrain import (
    BudgetError,
    Choice,
    ConstraintError,
    JsonSchema,
    LimitError,
    LogitsProcessor,
    Regex,
    generate,
    load,
)
from constrain.engine import Cursor
from support.tiny_models import END_OF_TURN, EOS, PAD, PIECES, WIDTH, tiny_network, tiny_tokenizer
from support.toy import BIGRAMS
from support.toy import PATTERN as TOY_PATTERN

TOKENIZER = tiny_tokenizer()
PATTERN = r"<[a-z]{3,}=[0-9]+>"
BUDGET = 16
PROMPTS = ["<abc=12> <abd=1> <", "x", "and another"]
MODES = {
    "greedy": {},
    "sampling": {"do_sample": True, "num_return_sequences": 3, "temperature": 0.7, "top_p": 0.9},
    "beams": {"num_beams": 4, "num_return_sequences": 4},
    "beam sampling": {"num_beams": 4, "num_return_sequences": 2, "do_sample": True, "temperature": 0.5},
}


@pytest.fixture(scope="module")
def network():
    return tiny_network()


def run(network, processor, prompts, max_new_tokens=BUDGET, **options):
    """The new token ids of each row. `prompts` is a list of texts, or one list of ids."""
    if isinstance(prompts[0], str):
        inputs = TOKENIZER(prompts, return_tensors="pt", padding=True, return_token_type_ids=False)
    else:
        inputs = {"input_ids": torch.tensor([prompts]), "attention_mask": torch.ones(1, len(prompts), dtype=torch.long)}
    torch.manual_seed(0)
    rows = network.generate(**inputs, logits_processor=[processor], max_new_tokens=max_new_tokens, **options)
    return rows[:, 1 if network.config.is_encoder_decoder else inputs["input_ids"].shape[1] :].tolist()


def text_of(row):
    return TOKENIZER.decode(row[: row.index(EOS)] if EOS in row else row)


def assert_valid(rows, pattern=PATTERN):
    for row in rows:
        assert re.fullmatch(pattern, text_of(row)), row


def fresh(pattern=PATTERN, **options):
    return LogitsProcessor(Regex(pattern), TOKENIZER, BUDGET, **options)


def allowed(scores):
    return [{PIECES[token] for token in row.isfinite().nonzero().flatten()} for row in scores]


@pytest.mark.filterwarnings("ignore:num_return_sequences")
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("architecture", ["llama", "t5", "bart"])
def test_each_row_obeys_its_own_constraint_and_the_processor_is_reusable(architecture, mode):
    network, patterns = tiny_network(architecture), [PATTERN, "yes|no", r"\[[0-9é]{2,}\]"]
    processor = LogitsProcessor([Regex(pattern) for pattern in patterns], TOKENIZER, BUDGET)
    first = run(network, processor, PROMPTS, **MODES[mode])
    other = run(network, processor, ["another", "batch of", "prompts"], **MODES[mode])
    copies = len(first) // 3
    for rows in (first, other):
        for index, pattern in enumerate(patterns):
            assert_valid(rows[index * copies : (index + 1) * copies], pattern)
    assert run(network, processor, PROMPTS, **MODES[mode]) == first


@pytest.mark.filterwarnings("ignore:num_return_sequences")
@pytest.mark.parametrize("mode", ["beams", "beam sampling"])
@pytest.mark.parametrize("options", [["a"], ["a", "b"], ["abc", "yes or no"]])
def test_more_beams_than_outputs(network, mode, options):
    processor = LogitsProcessor(Choice(options), TOKENIZER)
    assert_valid(run(network, processor, ["x"], **MODES[mode]), "|".join(options))


def test_greedy_agrees_with_generate(network):
    for prompt, row in zip(PROMPTS, run(network, fresh(), PROMPTS), strict=True):
        assert text_of(row) == generate(load(network, TOKENIZER), Regex(PATTERN), prompt, max_tokens=BUDGET).text


@pytest.mark.parametrize("drafter", ["prompt lookup", "same model", "other model", "other tokenizer"])
def test_drafts_change_nothing(network, drafter):
    options = {"prompt_lookup_num_tokens": 5}
    if drafter != "prompt lookup":
        assistant = tiny_network(seed=int(drafter != "same model"), vocab_size=WIDTH + (drafter == "other tokenizer"))
        assistant.generation_config.update(num_assistant_tokens=5, assistant_confidence_threshold=0)
        options = {"assistant_model": assistant}
    if drafter == "other tokenizer":
        options |= {"tokenizer": TOKENIZER, "assistant_tokenizer": tiny_tokenizer([*PIECES[:3], *PIECES[:2:-1]])}
    for pattern in (PATTERN, "<ab[cd]=1[0-9]>"):
        processor = fresh(pattern)
        for prompt in PROMPTS[:2]:
            assert run(network, processor, [prompt], **options) == run(network, fresh(pattern), [prompt])
            if drafter != "other tokenizer":
                assert_valid(run(network, processor, [prompt], do_sample=True, **options), pattern)


@pytest.mark.parametrize("mode", MODES)
def test_json_closes_in_time_at_every_budget(network, mode):
    fields = {"a": {"type": "string"}, "b": {"type": "array", "items": {"type": "integer"}, "minItems": 1}}
    schema = JsonSchema({"type": "object", "properties": fields, "required": ["a", "b"]})
    with pytest.raises(BudgetError, match="max_new_tokens") as error:
        LogitsProcessor(schema, TOKENIZER, 1)
    for budget in range(error.value.needed, error.value.needed + 8):
        for row in run(network, LogitsProcessor(schema, TOKENIZER, budget), ["x"], budget, **MODES[mode]):
            value = json.loads(text_of(row))
            assert (type(value["a"]), type(value["b"][0])) == (str, int)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "ban",
    [
        {"min_new_tokens": BUDGET},
        {"no_repeat_ngram_size": 1},
        {"no_repeat_ngram_size": 1, "remove_invalid_values": True},
        {"suppress_tokens": [PIECES.index("z")]},
    ],
)
def test_the_constraint_wins_when_every_legal_token_is_banned(network, ban, mode):
    assert_valid(run(network, fresh("zzz[0-9]"), ["z"], **ban, **MODES[mode]), "zzz[0-9]")


def test_a_ban_on_some_legal_tokens_is_kept(network):
    for banned, other in ("yz", "zy"):
        assert_valid(run(network, fresh("[yz]{4}"), ["x"], suppress_tokens=[PIECES.index(banned)]), other * 4)


def test_an_unfinished_output_is_continued_unless_reset(network):
    prompt, pattern = TOKENIZER.encode("x"), "<[a-z]{6}>"
    (whole,) = run(network, fresh(pattern), prompt)
    processor = fresh(pattern)
    (begun,) = run(network, processor, prompt, max_new_tokens=3)
    assert run(network, processor, prompt + begun) == [whole[3:]]
    processor.reset()
    assert_valid(run(network, processor, prompt + begun), pattern)


def test_the_caller_may_add_to_an_unfinished_output(network):
    prompt, processor = TOKENIZER.encode("x"), fresh()
    (begun,) = run(network, processor, prompt, max_new_tokens=3)
    assert_valid(run(network, processor, prompt + begun + TOKENIZER.encode("xyz=")), "[0-9]+>")


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("next_turn", ["", " And then?"])
def test_a_finished_output_is_part_of_the_next_prompt(network, mode, next_turn):
    prompt, processor = TOKENIZER.encode("x"), fresh("[a-z ]{3}")
    answer = run(network, processor, prompt, **MODES[mode])[0]
    follow_up = prompt + answer[: answer.index(EOS) + 1] + TOKENIZER.encode(next_turn)
    assert_valid(run(network, processor, follow_up, **MODES[mode]), "[a-z ]{3}")


@pytest.mark.parametrize("longer", ["x!", "x<qqq", "x and more"])
def test_a_longer_prompt_starts_afresh(network, longer):
    processor = fresh()
    run(network, processor, ["x"])
    assert_valid(run(network, processor, [longer]))


@pytest.mark.parametrize("at", [0, 2])
def test_a_row_that_takes_a_masked_token_is_ended_and_does_not_start_again(network, at):
    prompt, bang = TOKENIZER.encode("x"), PIECES.index("!")

    def overrule(ids, scores):
        return scores.index_fill(1, torch.tensor([bang]), 1e9) if ids.shape[1] == len(prompt) + at else scores

    with pytest.warns(RuntimeWarning, match="row 0 has taken a token that was masked"):
        (row,) = network.generate(torch.tensor([prompt]), logits_processor=[fresh(), overrule], max_new_tokens=BUDGET)
    assert row.tolist()[len(prompt) + at :] == [bang, EOS]


def test_nor_does_it_start_again_in_a_loop_of_the_callers():
    processor, scores = fresh("xyy"), torch.ones(1, WIDTH)
    row = torch.tensor([[9, PIECES.index("x"), PIECES.index("z")]])
    assert [allowed(processor(row[:, :length], scores)) for length in (1, 2)] == [[{"x"}], [{"y"}]]
    with pytest.warns(RuntimeWarning, match="masked"):
        assert allowed(processor(row, scores)) == [{"<eos>"}]


def test_in_a_loop_of_the_callers_a_finished_output_is_a_new_prompt():
    processor, scores, row = fresh("x"), torch.ones(1, WIDTH), torch.tensor([[9, PIECES.index("x"), EOS]])
    assert [allowed(processor(row[:, :length], scores)) for length in (1, 2, 3)] == [[{"x"}], [{"<eos>"}], [{"x"}]]


def test_a_custom_generate_counts_as_a_loop_of_the_callers(network, monkeypatch):
    def first_step(inputs, logits_processor, **_):
        return allowed(logits_processor[0](inputs, torch.ones(1, WIDTH)))

    monkeypatch.setattr(type(network), "load_custom_generate", lambda *_, **__: first_step)
    assert network.generate(torch.tensor([[9]]), logits_processor=[fresh("x")], custom_generate="own") == [{"x"}]


def test_prompts_given_as_embeddings(network):
    processor, embeddings = fresh(), network.get_input_embeddings()(torch.tensor([[5, 6, 7]]))
    for _ in range(2):
        rows = network.generate(inputs_embeds=embeddings, logits_processor=[processor], max_new_tokens=BUDGET)
        assert_valid(rows.tolist())


def test_an_eos_that_only_the_model_names():
    network = tiny_network(eos_token_id=END_OF_TURN)
    processor = fresh("x", eos_ids=network.generation_config.eos_token_id)
    assert run(network, processor, ["x"]) == [[PIECES.index("x"), END_OF_TURN]]


@pytest.mark.filterwarnings("ignore:.*was masked")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_open_finished_and_broken_rows(dtype):
    processor, scores = fresh("x|yyy"), torch.ones(3, WIDTH, dtype=dtype)
    x, y, z = (PIECES.index(letter) for letter in "xyz")
    rows = torch.tensor([[9, y, y, y], [9, x, EOS, PAD], [9, z, x, x]])
    assert allowed(processor(rows[:, :1], scores)) == [{"x", "y"}] * 3
    assert allowed(processor(rows[:, :2], scores)) == [{"y"}, {"<eos>"}, {"<eos>"}]
    assert allowed(processor(rows[[2, 0, 1], :3], scores)) == [{"<eos>"}, {"y"}, {"<eos>"}]
    finished_and_broken = processor(rows, scores)[1:, EOS]
    assert finished_and_broken[0] == 1
    assert finished_and_broken[1] < -1e4
    assert (scores == 1).all()


@pytest.mark.parametrize("options", [{}, MODES["sampling"], {"do_sample": True, "temperature": 2.0, "top_k": 5}])
def test_renormalising_changes_nothing_for_greedy_search_or_sampling(network, options):
    plain, renormalised = (run(network, fresh(renormalize=each), PROMPTS, **options) for each in (False, True))
    assert plain == renormalised


@pytest.mark.parametrize("temperature", [0.5, 1, 2])
def test_renormalised_scores_are_the_log_probabilities_of_masked_sampling(temperature):
    scores, rows = torch.randn(2, WIDTH, generator=torch.manual_seed(0), dtype=torch.float64), torch.tensor([[8], [9]])
    plain, renormalised = (fresh("[a-z]+", renormalize=each)(rows, scores) for each in (False, True))
    torch.testing.assert_close(renormalised.exp(), plain.softmax(-1))
    torch.testing.assert_close((renormalised / temperature).softmax(-1), (plain / temperature).softmax(-1))


def test_renormalising_changes_what_beams_prefer(network):
    bits = [PIECES.index("0"), PIECES.index("1"), EOS]

    def toy(input_ids, scores):
        rows = [BIGRAMS[bits.index(token) if token in bits[:2] else None] for token in input_ids[:, -1].tolist()]
        scores = torch.full_like(scores, -torch.inf)
        scores[:, bits] = torch.tensor(rows, dtype=scores.dtype).log()
        return scores

    for renormalize, best in (False, "11111"), (True, "00000"):
        processors = [toy, fresh(TOY_PATTERN, renormalize=renormalize)]
        rows = network.generate(torch.tensor([[9]]), logits_processor=processors, max_new_tokens=BUDGET, num_beams=17)
        assert text_of(rows[0, 1:].tolist()) == best


@pytest.mark.parametrize("mode", MODES)
def test_renormalising_leaves_banned_and_broken_rows_their_rescue(network, mode):
    processor = fresh("zzz[0-9]", renormalize=True)
    assert_valid(run(network, processor, ["z"], no_repeat_ngram_size=1, **MODES[mode]), "zzz[0-9]")


@pytest.mark.parametrize("options", [{}, {"length_penalty": 0.0}, {"do_sample": True}])
@pytest.mark.parametrize(
    ("pattern", "budget", "outputs"),
    [("x|y", 1, 2), ("xy", 2, 1), ("x+y", 3, 2), ("x|yyyy", 5, 2), ("abc", 3, 3), ("x+y", 5, 4), ("[w-z]", 1, 4)],
)
def test_the_rows_that_beam_search_pads_with_are_foretold(network, pattern, budget, outputs, options):
    with warnings.catch_warnings(record=True, action="always", category=RuntimeWarning) as caught:
        output = network.generate(
            torch.tensor([[9]]),
            logits_processor=[LogitsProcessor(Regex(pattern), TOKENIZER, budget)],
            max_new_tokens=budget,
            return_dict_in_generate=True,
            output_scores=True,
            **MODES["beams"],
            **options,
        )
    assert [f"finish only {outputs} " in str(each.message) for each in caught] == [True] * (outputs < 4)
    is_real = output.sequences_scores > -1e6
    assert is_real.tolist() == [row < outputs for row in range(4)]
    assert_valid(output.sequences[is_real, 1:].tolist(), pattern)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("options", [{"num_beams": 4}, MODES["sampling"]])
def test_only_beams_that_return_several_rows_are_warned_of_padding(network, options):
    assert_valid(run(network, fresh("x"), ["a"], **options), "x")


def test_a_limit_forces_the_kept_ending(network, monkeypatch):
    def fail(self, row):
        raise LimitError.exceeded("search_steps", 1, "masking")

    monkeypatch.setattr(Cursor, "fill_bitmask", fail)
    with pytest.warns(RuntimeWarning, match="search_steps"):
        assert_valid(run(network, fresh(), PROMPTS))


def test_numpy_integers_are_taken(network):
    assert_valid(
        run(network, LogitsProcessor(Regex(PATTERN), TOKENIZER, np.int64(BUDGET), eos_ids=np.int64(EOS)), ["x"])
    )


def test_misuse(network):
    two = LogitsProcessor([Regex("a"), Regex("b")], TOKENIZER)
    for prompts in (["a"], ["a", "b", "c"], ["a", "b", "c", "d"]):
        with pytest.raises(ValueError, match="one constraint for each prompt"):
            run(network, two, prompts)
    narrow = {"assistant_model": tiny_network(vocab_size=100), "tokenizer": TOKENIZER, "assistant_tokenizer": TOKENIZER}
    with pytest.raises(ValueError, match="scores only 100"):
        run(network, fresh(), ["a"], **narrow)
    for constraint in ("a+", {"type": "string"}, []):
        with pytest.raises(TypeError, match="constraint: pass a Regex"):
            LogitsProcessor(constraint, TOKENIZER)
    with pytest.raises(ValueError, match="max_new_tokens: 0"):
        LogitsProcessor(Regex("a"), TOKENIZER, 0)


def test_a_real_model_and_vocabulary(smollm2_model):
    tokenizer = smollm2_model.tokenizer
    schema = {"type": "object", "properties": {"story": {"type": "string"}}, "required": ["story"]}
    inputs = tokenizer("Tell a long story, as JSON:", return_tensors="pt")
    processor = LogitsProcessor(JsonSchema(schema), tokenizer, 12)
    rows = smollm2_model.network.generate(**inputs, logits_processor=[processor], max_new_tokens=12, num_beams=2)
    assert json.loads(tokenizer.decode(rows[0, inputs.input_ids.shape[1] :], skip_special_tokens=True))["story"]


LINE_BREAK = TOKENIZER.encode("\n")[0]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "ends", [END_OF_TURN, [END_OF_TURN, PAD], [LINE_BREAK, END_OF_TURN], [LINE_BREAK], [WIDTH + 5, END_OF_TURN]]
)
def test_an_output_ends_with_a_token_at_which_the_host_stops(network, ends, mode):
    stops, processor = np.ravel(ends).tolist(), fresh(r"[ab\n]{2,3}")
    for row in run(network, processor, PROMPTS, eos_token_id=ends, **MODES[mode]):
        length = next(at for at, token in enumerate(row) if token in stops)
        assert re.fullmatch("[ab\n]{2,3}", TOKENIZER.decode(row[:length]))
        assert row[length] != LINE_BREAK or stops == [LINE_BREAK]
    assert all(EOS in row for row in run(network, processor, PROMPTS, **MODES[mode]))


@pytest.mark.parametrize("wanted", [EOS, END_OF_TURN])
def test_a_wish_for_either_end_is_honoured(wanted):
    network = tiny_network(eos_token_id=END_OF_TURN)
    assert run(network, fresh("a+"), ["x"], sequence_bias=[[[wanted], 50.0]]) == [[*TOKENIZER.encode("a"), END_OF_TURN]]
    assert set(load(network, TOKENIZER).vocabulary.eos_ids) == {EOS, END_OF_TURN}


def test_a_constraint_that_needs_the_hosts_end_is_refused(network):
    with pytest.raises(ConstraintError, match="<end>"):
        run(network, LogitsProcessor(Regex("a") + "<end>" + Regex("b"), TOKENIZER), ["x"], eos_token_id=END_OF_TURN)
