"""Drafts change how many model calls an output takes, and never the output."""

import gc
import json
import pickle
import weakref

import numpy as np
import pytest

import constrain
from constrain import Check, Choice, Contains, FunctionModel, JsonSchema, LimitError, Regex, Text, generate
from constrain.api.job import prepare
from constrain.decoders import Beam, Greedy, JumpForward, Sample, Speculative
from constrain.decoders.drafters import DraftModel, ForcedText, PromptLookup, TokenRecycling
from constrain.decoders.drafters.speller import Speller
from constrain.decoders.drafters.translation import TokenTranslation
from constrain.engine import Cursor
from constrain.engine.lookahead import Lookahead
from constrain.models.pass_cost import pass_cost
from support.tiny_models import PIECES, tiny_network, tiny_tokenizer
from tokenizer_index import Vocabulary

SCHEMA = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 6},
        "ok": {"type": "boolean"},
        "sizes": {"type": "array", "items": {"enum": ["abc", "abs", 12]}, "maxItems": 3},
    },
    "required": ["name", "ok", "sizes"],
}
PROMPT = 'abc 12 {"name": "abcabs", "ok": true, "sizes": ["abc", 12]}'
CASES = {
    "schema": (JsonSchema(SCHEMA), 70),
    "tight budget": (JsonSchema(SCHEMA), 35),
    "any spelling": (JsonSchema.exact(SCHEMA), 45),
    "regex": (Regex("(abc|es){8}é[a-c]{10}"), 40),
    "check": (Regex("[a-c]{12}(es)+") & Check(prefix=lambda text: "aa" not in text and "cc" not in text), 25),
    "grammar": (constrain.Gbnf('root ::= "(" root ")" root | "abc"'), 25),
    "counted": (Text(max_tokens=3) + Choice(["yes, abc", "no, abc"]), 20),
    "intersection": (Regex("[a-c ]+") & Contains(["abc cab"]), 15),
}


@pytest.fixture(scope="module")
def model():
    return constrain.load(tiny_network(), tiny_tokenizer())


@pytest.fixture(scope="module")
def drafts(model):
    shuffled = [*PIECES[:3], *reversed(PIECES[3:])]
    alone = {
        "forced": ForcedText(),
        "lookup": PromptLookup(),
        "recycling": TokenRecycling(),
        "model": constrain.load(tiny_network(seed=1), model.tokenizer),
        "short context": constrain.load(tiny_network("gpt2", n_positions=56), tiny_tokenizer(shuffled)),
    }
    return {**alone, "all": list(alone.values())}


def summary(generation):
    return generation.token_ids, generation.finish, pytest.approx(generation.logprob, abs=1e-9)


@pytest.mark.parametrize("case", CASES)
def test_greedy_output_is_the_same_with_each_drafter(model, drafts, case):
    constraint, max_tokens = CASES[case]
    options = {"max_tokens": max_tokens, "schema_in_prompt": False}
    plain = generate(model, constraint, PROMPT, decoder=Greedy(), **options)
    assert plain.model_calls == len(plain.token_ids) + 1
    assert plain.finish == "budget" or case != "tight budget"
    calls = []
    for draft in drafts.values():
        drafted = generate(
            model, constraint, PROMPT, decoder=Speculative(draft, max_draft=6, token_cost=0.05), **options
        )
        assert (drafted.token_ids, drafted.finish, drafted.logprob) == summary(plain)
        calls.append(drafted.model_calls)
    assert min(calls) < plain.model_calls


def test_greedy_output_is_the_same_in_batches(model, drafts):
    constraints = [CASES[case][0] for case in ("schema", "regex", "check", "grammar")]
    prompts = [PROMPT, "es", PROMPT[:20], "(abc)"]
    options = {"max_tokens": 45, "schema_in_prompt": False}
    alone = [generate(model, *row, decoder=Greedy(), **options) for row in zip(constraints, prompts, strict=True)]
    for draft in drafts.values():
        decoder = Speculative(draft, max_draft=6, token_cost=0.05)
        rows = constrain.generate_batch(model, constraints, prompts, decoder=decoder, batch_size=3, **options)
        assert [(row.token_ids, row.finish, row.logprob) for row in rows] == [summary(each) for each in alone]


def test_drafting_is_the_default_where_the_cache_can_rewind(model):
    constraint = Choice(["the quick brown fox jumps"])
    assert generate(model, constraint, "a").model_calls < 5
    assert "".join(constrain.stream(model, constraint, "a")) == "the quick brown fox jumps"
    recurrent = constrain.load(tiny_network("mamba"), model.tokenizer)
    for decoder in None, Speculative(), JumpForward():
        result = generate(recurrent, constraint, "a", decoder=decoder)
        assert result.model_calls == len(result.token_ids) + 1


def test_a_search_is_left_as_it_is(model):
    plain, wrapped = (generate(model, Regex("[a-c]{5}"), decoder=each) for each in (Beam(3), Speculative(base=Beam(3))))
    assert wrapped.token_ids == plain.token_ids


def reciting(tokenizer, text, prompt=""):
    """A model that wants `text`, in the tokenizer's own tokens, and the tokens of its prompt."""
    vocabulary = Vocabulary.from_transformers(tokenizer)
    wanted = [*tokenizer.encode(text, add_special_tokens=False), vocabulary.eos_ids[0]]
    skipped = len(tokenizer.encode(prompt, add_special_tokens=False))

    def logits(ids):
        scores = np.zeros(len(vocabulary))
        scores[wanted[min(len(ids) - skipped, len(wanted) - 1)]] = 20
        return scores

    model = FunctionModel(vocabulary, logits, reads_trees=True)
    model.tokenizer = tokenizer
    return model, tokenizer.encode(prompt, add_special_tokens=False)


def questions(model, constraint, prompt, decoder):
    """The result, and the outputs that each model call scored."""
    job = prepare(model, constraint, prompt, decoder=decoder, seed=0)
    session, asked = job.open_session(), []
    score = session.score
    session.score = lambda outputs: asked.append(outputs) or score(outputs)
    return job.run(job.mended(decoder.decode(job.request)), session), asked


def record(**properties):
    return JsonSchema({"type": "object", "properties": properties, "required": list(properties)})


@pytest.mark.parametrize("flag", [True, False])
def test_one_tree_holds_copies_forced_text_and_both_branches(smollm2_tokenizer, flag):
    value = {"restaurantName": "Zanzibar Grill", "takesReservations": flag, "city": "Oslo"}
    model, prompt = reciting(smollm2_tokenizer, json.dumps(value), "ring Zanzibar Grill, in Oslo.")
    schema = record(restaurantName={"type": "string"}, takesReservations={"type": "boolean"}, city={"type": "string"})
    result, asked = questions(model, schema, prompt, Speculative(max_draft=200, token_cost=0.001))
    assert result.value == value
    assert tuple(result.token_ids[:-1]) in asked[0]


def test_lookup_copies_text_without_spaces(smollm2_tokenizer):
    text = "東京都の天気は晴れのち曇りで、最高気温は二十度です。"
    model, prompt = reciting(smollm2_tokenizer, text, f"Repeat:{text}")
    result = generate(model, Regex(".+"), prompt, decoder=Speculative(PromptLookup()))
    assert result.text == text
    assert result.model_calls < len(result.token_ids) / 4


def test_lookup_repeats_the_output(gpt2_tokenizer):
    model, _ = reciting(gpt2_tokenizer, "red fish, blue fish, old fish; " * 8)
    result = generate(model, Regex(".+"), decoder=Speculative(PromptLookup()))
    assert result.model_calls < len(result.token_ids) / 3


def test_recycling_improves_with_use(gpt2_tokenizer):
    model, _ = reciting(gpt2_tokenizer, "Each word here is used just one time in this line")
    decoder = Speculative(TokenRecycling())
    first, second = (generate(model, Regex(".+"), decoder=decoder) for _ in range(2))
    assert first.text == second.text
    assert second.model_calls < first.model_calls / 2
    assert generate(model, Regex(".+"), decoder=pickle.loads(pickle.dumps(decoder))).text == first.text


@pytest.mark.parametrize(
    ("target", "other", "base"),
    [("smollm2", "gpt2", Greedy()), ("smollm2", "gpt2", Sample()), ("gpt2", "smollm2", Greedy())],
)
def test_a_draft_model_with_another_tokenizer_saves_calls(request, target, other, base):
    """GPT-2 has tokens of several digits, and SmolLM2 has none."""
    vocabulary = request.getfixturevalue(f"{other}_vocabulary")
    text = "In 1987 the ferry carried 204511 passengers across the strait, and twice as many in the year after."
    model, prompt = reciting(request.getfixturevalue(f"{target}_tokenizer"), text, "Facts:")
    ids = {piece: token for token, piece in enumerate(vocabulary.tokens)}

    def logits(read):
        rest = f"Facts:{text}".encode().removeprefix(vocabulary.decode(read))
        scores = np.zeros(len(vocabulary))
        scores[next((ids[rest[:end]] for end in range(len(rest), 0, -1) if rest[:end] in ids), -1)] = 20
        return scores

    draft = FunctionModel(vocabulary, logits)
    result = generate(model, Regex(".+"), prompt, decoder=Speculative(draft, base), seed=0)
    assert result.text == text
    assert result.model_calls <= 3


def test_every_draft_is_allowed_and_fits(model, drafts):
    decoder = Speculative(drafts["all"], max_draft=9, token_cost=0)
    _, asked = questions(model, JsonSchema(SCHEMA), [5, 6], decoder)
    assert max(map(len, asked)) == 10
    for output in {output for outputs in asked for output in outputs}:
        matcher = constrain.compile(JsonSchema(SCHEMA), model.vocabulary).matcher()
        assert all(map(matcher.advance, output))


def test_a_check_never_sees_a_draft(model, drafts):
    def seen_by(decoder):
        seen = []
        generate(model, Regex("(abc|es){6}") & Check(prefix=lambda text: not seen.append(text)), decoder=decoder)
        return seen

    assert seen_by(Speculative(drafts["all"], token_cost=0)) == seen_by(Greedy())


def test_drafting_stops_while_it_fails_and_starts_again():
    """The model spells each "ab" in two tokens at first, and then in the one that is drafted."""
    vocabulary = Vocabulary([b"a", b"b", b"ab", None], eos_ids=[3])
    model = FunctionModel(vocabulary, lambda ids: [1, 1, 0 if len(ids) < 120 else 2, 0], reads_trees=True)
    _, asked = questions(model, Choice(["ab" * 200]), None, Speculative(ForcedText(), token_cost=0.5))
    widths = {len(outputs[0]): len(outputs) for outputs in asked}
    early, failing, late = ([widths.get(at, 0) for at in range(start, start + 60)] for start in (0, 60, 180))
    assert max(failing) <= 2 < min(max(early), max(late))


def test_dearer_tokens_make_smaller_trees(model):
    def widest(cost):
        _, asked = questions(model, JsonSchema(SCHEMA), [5], Speculative(token_cost=cost))
        return max(map(len, asked))

    assert widest(0) > widest(0.3) > widest(1) == 1
    cost = pass_cost(model)
    assert cost.of(0) == 1 < cost.of(1) < cost.of(8) < cost.shared_by(32).of(8) < 9


def test_only_the_last_calls_rows_are_held(model):
    job = prepare(model, Regex("(abc[0-9]){20}"), "a", decoder=Speculative(token_cost=0))
    decoding, session, answers = job.decoder.decode(job.request), job.open_session(), []
    question = next(decoding)
    for _ in range(5):
        answers.append(weakref.ref(rows := session.score(question.outputs).copy()))
        question = decoding.send(rows)
    gc.collect()
    assert [answer() is None for answer in answers] == [True] * 4 + [False]


def test_a_limit_that_only_a_draft_meets_changes_nothing(model, monkeypatch):
    def refuse(*_):
        refused.append(True)
        raise LimitError.exceeded("search_steps", 1, "looking ahead")

    refused = []
    monkeypatch.setattr(Lookahead, "continuations", refuse)
    drafted, plain = (generate(model, Regex("abc[a-c]{9}"), decoder=each) for each in (Speculative(), Greedy()))
    assert (drafted.token_ids, drafted.finish, len(refused)) == (plain.token_ids, "complete", 1)


@pytest.mark.parametrize("case", CASES)
def test_a_jump_gives_valid_output_within_the_budget(model, case):
    constraint, max_tokens = CASES[case]
    options = {"max_tokens": max_tokens, "schema_in_prompt": False, "seed": 0}
    result = generate(model, constraint, PROMPT, decoder=JumpForward(Sample()), **options)
    assert len(result.token_ids) <= max_tokens
    assert constrain.validate(result.text, constraint)


@pytest.mark.parametrize("case", ["schema", "any spelling", "regex", "grammar", "counted", "intersection"])
def test_forced_text_is_what_trying_every_byte_finds(model, case):
    constraint, max_tokens = CASES[case]
    compiled = constrain.compile(constraint, model.vocabulary)
    matcher, cursor = compiled.matcher(), Cursor.start(compiled, None)
    for token in generate(model, constraint, [5], decoder=Sample(), max_tokens=max_tokens, seed=1).token_ids:
        assert Lookahead(cursor.dfa).forced_text(cursor.state) == matcher.forced_bytes()[:24]
        matcher.advance(token)
        cursor = cursor.after(token)


def test_text_is_split_as_the_tokenizer_splits_it(smollm2_tokenizer, t5_tokenizer):
    model, _ = reciting(smollm2_tokenizer, "")
    assert Speller(model).tokens(b"restaurantName") == smollm2_tokenizer.encode("restaurantName")
    # T5's tokenizer adds a space, and drops a second one.
    for model, _ in reciting(smollm2_tokenizer, ""), reciting(t5_tokenizer, ""):
        for text in b"name", b" name", b"a  b", "é".encode():
            assert b"".join(model.vocabulary.tokens[token] for token in Speller(model).tokens(text)) == text


@pytest.mark.parametrize("text", ["The ferry carried 204511 passengers, and twice as many later. ", "渡船载着乘客🙂"])
def test_a_long_output_goes_to_the_drafts_tokenizer_block_by_block(smollm2_tokenizer, gpt2_tokenizer, text):
    (target, _), (draft, _) = reciting(smollm2_tokenizer, ""), reciting(gpt2_tokenizer, "")
    translation, output = TokenTranslation(target, draft), tuple(smollm2_tokenizer.encode(text * 150))
    translated = translation.output_to_draft(output)
    assert draft.vocabulary.decode(translated) == (text * 150).encode()
    assert not text.isascii() or list(translated) == gpt2_tokenizer.encode(text * 150)
    lengths, to_draft = [], translation.to_draft
    translation.to_draft = lambda tokens: lengths.append(len(tokens)) or to_draft(tokens)
    assert translation.output_to_draft(output) == translated
    assert sum(lengths) < 300 < len(output) / 5


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: Speculative(Sample()), TypeError, "Pass it as base"),
        (lambda: Speculative(ForcedText), TypeError, "Pass an instance"),
        (lambda: Speculative(3), TypeError, "int is the wrong type"),
        (lambda: Speculative(base=Sample), TypeError, "base is"),
        (lambda: Speculative(base=Speculative()), TypeError, "base is"),
        (lambda: Speculative(max_draft=0), ValueError, "max_draft is 0"),
        (lambda: Speculative(token_cost=float("nan")), ValueError, "token_cost is nan"),
        (lambda: DraftModel(None, width=0), ValueError, "width is 0"),
        (lambda: DraftModel(None, min_chance=2), ValueError, "min_chance is 2"),
        (lambda: JumpForward(Beam()), TypeError, "base is"),
    ],
)
def test_bad_options(make, error, message):
    with pytest.raises(error, match=message):
        make()
