"""The grammar backend in SGLang's own server, and under the functions with which its scheduler masks and verifies."""

import itertools
import json
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pytest
import requests
import torch
import xgrammar
from serving_support import (
    BAD,
    EOS,
    GOOD,
    LATE_LIMIT,
    LIMITS,
    PERSON,
    SECOND_EOS,
    SMOLLM2,
    TOKENS,
    WIDTH,
    check_client_from_manual,
    from_manual,
    running,
    smollm2_folder,
)
from sglang.srt.constrained.base_grammar_backend import InvalidGrammarObject, create_grammar_backend
from sglang.srt.entrypoints.openai.protocol import Tool
from sglang.srt.function_call.function_call_parser import FunctionCallParser
from sglang.srt.hf_transformers import get_tokenizer
from sglang.srt.plugins import load_plugins
from sglang.srt.runtime_context import get_context
from sglang.srt.sampling.grammar_mask import build_grammar_mask, build_verify_grammar_mask
from sglang.srt.sampling.host_verify_tree import HostVerifyTree

FIELDS = {"json": "json_schema", "grammar": "ebnf"}
TOOL = {"type": "function", "function": {"name": "greet", "strict": True, "parameters": PERSON}}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """The manual's command on the real model. It retracts a request every few steps, and resumes it."""
    _, _, *command = shlex.split(from_manual("sh", "sglang serve"))
    arguments = [smollm2_folder() if word == SMOLLM2 else word for word in command]
    arguments += ["--device=cpu", "--attention-backend=torch_native", "--dtype=float32", "--max-total-tokens=2048"]
    arguments += ["--context-length=512", "--reasoning-parser=qwen3", "--tool-call-parser=qwen", "--random-seed=1"]
    arguments += ['--default-chat-template-kwargs={"enable_thinking": false}']
    log = tmp_path_factory.mktemp("sglang") / "log"
    environment = {"CONSTRAIN_LIMITS": LIMITS, "SGLANG_TEST_RETRACT": "1"}
    with running("sglang_on_cpu.py", arguments, log, "/health", **environment) as address:
        yield address


def post(server, form, text, options=None, **fields):
    sampling = {"max_new_tokens": 60, FIELDS.get(form, form): text, **(options or {})}
    return requests.post(f"{server}/generate", json={"text": "Maria is 34. ", "sampling_params": sampling, **fields})


def test_the_manual_s_client(server, capsys):
    check_client_from_manual(30000, server, capsys)


def test_a_batch_is_valid_through_retractions_and_beside_bad_requests(server):
    with ThreadPoolExecutor(32) as pool:
        good = [pool.submit(post, server, form, text) for form, text, _ in GOOD * 2]
        bad = [pool.submit(post, server, form, text) for form, text, _ in BAD * 2]
        plain = post(server, "regex", None, {"temperature": 0, "max_new_tokens": 4})
    for future, (_, _, message) in zip(bad, BAD * 2, strict=True):
        assert future.result().status_code == 400
        assert message in future.result().json()["error"]["message"]
    replies = [future.result().json() for future in good]
    for reply, (_, _, judge) in zip(replies, GOOD * 2, strict=True):
        assert reply["meta_info"]["finish_reason"]["type"] == "stop"
        assert judge(reply["text"])
    assert sum(reply["meta_info"]["num_retractions"] for reply in replies) > 0
    assert plain.json()["text"] == post(server, "regex", None, {"temperature": 0, "max_new_tokens": 4}).json()["text"]


def test_a_late_limit_aborts_its_own_request(server):
    with ThreadPoolExecutor(2) as pool:
        failed, other = pool.map(lambda pattern: post(server, "regex", pattern), [LATE_LIMIT, "[0-9]{9}"])
    assert failed.status_code == 500
    assert "Limits.automaton_states" in failed.text
    assert re.fullmatch("[0-9]{9}", other.json()["text"])


def test_too_few_tokens_end_for_length(server):
    reply = post(server, "regex", "[0-9]{9}", {"max_new_tokens": 3}).json()
    assert reply["meta_info"]["finish_reason"]["type"] == "length"
    assert re.fullmatch("[0-9]{3}", reply["text"])


def test_the_constraint_wins_over_a_ban_of_eos(server):
    reply = post(server, "regex", "[0-9]", {"min_new_tokens": 10}).json()
    assert reply["meta_info"]["finish_reason"]["type"] == "stop"
    assert re.fullmatch("[0-9]", reply["text"])


def test_a_required_tool_call_is_parsed_by_the_server(server):
    body = {"model": "any", "messages": [{"role": "user", "content": "Greet Maria, who is 34."}], "temperature": 0}
    body |= {"tools": [TOOL], "tool_choice": "required", "parallel_tool_calls": False, "max_tokens": 80}
    (call,) = requests.post(f"{server}/v1/chat/completions", json=body).json()["choices"][0]["message"]["tool_calls"]
    assert call["function"]["name"] == "greet"
    jsonschema.validate(json.loads(call["function"]["arguments"]), PERSON)


def test_the_server_leaves_reasoning_free(server):
    reply = post(server, "regex", "[0-9]+", {"temperature": 0, "max_new_tokens": 5}, require_reasoning=True).json()
    assert re.search("[^0-9]", reply["text"])


@pytest.fixture(scope="module")
def tokenizer():
    return get_tokenizer(smollm2_folder())


def make_backend(tokenizer, width=WIDTH, **server_args):
    load_plugins()
    with get_context().override_server_args(grammar_backend="constrain", **server_args) as args:
        return create_grammar_backend(args, tokenizer, width, {EOS, SECOND_EOS})


@pytest.fixture(scope="module")
def backend(tokenizer):
    return make_backend(tokenizer)


def grammar_for(backend, form, text, reasoning=False):
    key = "ebnf" if form == "grammar" else form, text if isinstance(text, str) else json.dumps(text)
    grammar, is_cached = backend.get_cached_or_future_value(key, reasoning)
    if not is_cached:
        grammar = grammar.result()
        backend.set_cache(key, grammar.copy())
    return grammar


def masked(grammars, logits):
    build_grammar_mask(grammars, vocab_size=logits.shape[1], device="cpu").apply(logits)
    return logits


def allowed(grammar, width=WIDTH):
    return set(masked([grammar], torch.zeros(1, width))[0].isfinite().nonzero().flatten().tolist())


def accept(grammar, tokens):
    for token in tokens:
        grammar.accept_token(token)
    return grammar


def random_outputs(grammars, seed, favoured=()):
    """Decode a batch from random logits. Its last row has no grammar, and must keep its logits."""
    outputs, generator = [[] for _ in grammars], torch.Generator().manual_seed(seed)
    while not all(grammar.is_terminated() for grammar in grammars):
        logits = torch.rand(len(grammars) + 1, WIDTH, generator=generator)
        logits[:, list(favoured)] *= 3
        result = masked([*grammars, None], logits.clone())
        assert torch.equal(result[-1], logits[-1])
        for grammar, output, token in zip(grammars, outputs, result.argmax(1).tolist(), strict=False):
            if not grammar.is_terminated():
                grammar.accept_token(token)
                output.append(token)
    return outputs


def test_eight_threads_share_cached_grammars_and_end_with_either_eos(backend, tokenizer):
    def batch():
        return [grammar_for(backend, form, text) for form, text, _ in GOOD]

    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(random_outputs, [batch() for _ in range(8)], range(8)))
    assert results == [random_outputs(batch(), seed) for seed in range(8)]
    for outputs in results:
        assert all(judge(tokenizer.decode(output[:-1])) for output, (_, _, judge) in zip(outputs, GOOD, strict=True))
    assert {output[-1] for outputs in results for output in outputs} == {EOS, SECOND_EOS}


def test_spare_logits_are_masked_and_missing_ones_are_not_offered(backend, tokenizer):
    assert max(allowed(grammar_for(backend, "regex", "(?s).*"))) == TOKENS - 1
    assert max(allowed(grammar_for(make_backend(tokenizer, 40_001), "regex", "(?s).*"), 40_001)) == 40_000


def test_a_sentencepiece_output_gets_no_leading_space(t5_tokenizer):
    load_plugins()
    with get_context().override_server_args(grammar_backend="constrain") as args:
        backend = create_grammar_backend(args, t5_tokenizer, 32_128, None)
    first = t5_tokenizer.convert_ids_to_tokens([*allowed(grammar_for(backend, "regex", "no"), 32_128)])
    assert "▁no" in t5_tokenizer.get_vocab()
    assert first == ["n"]
    assert "cannot spell" in grammar_for(backend, "json", {"type": "object"}).error_message


def test_a_tree_of_drafts_gets_a_mask_for_each_node_and_is_rolled_back(backend, tokenizer):
    one, two, three, x, dash = tokenizer.convert_tokens_to_ids(list("123x-"))
    # After the committed "1": "2" then ("-" or EOS), a forbidden "x", and "3" then "-" then "x".
    tokens = [one, two, dash, EOS, x, three, dash, x]
    children, siblings = [1, 2, -1, -1, -1, 6, 7, -1], [-1, 4, 3, -1, 5, -1, -1, -1]
    expected = {0: {two, three}, 1: {dash, EOS, SECOND_EOS}, 2: {one}, 5: {dash}, 6: {x}, 7: {EOS, SECOND_EOS}}
    grammar = accept(grammar_for(backend, "regex", "1(2(-1)?|3-x)"), [one])
    tree = HostVerifyTree.from_host(*[torch.tensor([row, row]) for row in (children, siblings, tokens)])
    logits = torch.zeros(16, WIDTH)
    build_verify_grammar_mask(grammars=[None, grammar], tree=tree, vocab_size=WIDTH, device="cpu").apply(logits)
    assert logits[:8].isfinite().all()
    assert {node: set(logits[8 + node].isfinite().nonzero().flatten().tolist()) for node in expected} == expected
    assert allowed(grammar) == expected[0]


def test_a_limit_in_a_draft_is_forgotten_with_the_draft(tokenizer, monkeypatch):
    monkeypatch.setenv("CONSTRAIN_LIMITS", LIMITS)
    one, two, three, a = tokenizer.convert_tokens_to_ids(list("123a"))
    grammar = accept(grammar_for(make_backend(tokenizer), "regex", f"{LATE_LIMIT}|13"), [one])
    tree = HostVerifyTree.from_block(torch.tensor([[one, two, a]]))
    logits = torch.zeros(3, WIDTH)
    build_verify_grammar_mask(grammars=[grammar], tree=tree, vocab_size=WIDTH, device="cpu").apply(logits)
    assert logits[1].isfinite().sum() == WIDTH - 1
    assert accept(grammar, [three, EOS]).is_terminated()
    grammar.rollback(2)
    with pytest.raises(ValueError, match="does not allow"):
        accept(grammar, [two, one])


def test_tokens_after_the_end_are_counted_by_rollback(backend, tokenizer):
    one = tokenizer.convert_tokens_to_ids("1")
    grammar = accept(grammar_for(backend, "regex", "1"), [one, EOS, one])
    grammar.rollback(3)
    assert allowed(grammar) == {one}


def test_the_constraint_starts_after_reasoning_and_rolls_back_into_it(tokenizer):
    backend = make_backend(tokenizer, reasoning_parser="deepseek-r1")
    digits = set(tokenizer.convert_tokens_to_ids(list("12")))
    assert allowed(grammar_for(backend, "regex", "[12]")) == digits
    grammar = accept(grammar_for(backend, "regex", "[12]", reasoning=True), tokenizer.encode("Let me see"))
    assert len(allowed(grammar)) == WIDTH
    assert allowed(accept(grammar, tokenizer.encode("</think>"))) == digits
    accept(grammar, [min(digits)]).rollback(2)
    assert len(allowed(grammar)) == WIDTH


def test_a_tool_call_ends_reasoning_only_if_the_constraint_takes_it(tokenizer):
    backend, marker = make_backend(tokenizer, reasoning_parser="qwen3"), tokenizer.encode("<tool_call>")
    taking = accept(grammar_for(backend, "regex", "<tool_call>1", reasoning=True), marker)
    assert allowed(taking) == set(tokenizer.encode("1"))
    refusing = accept(grammar_for(backend, "regex", "<1", reasoning=True), marker[:-1])
    assert set(range(WIDTH)) - allowed(refusing) == {marker[-1]}


def test_strict_thinking_bounds_reasoning_with_or_without_a_constraint(tokenizer, monkeypatch):
    monkeypatch.setenv("SGLANG_MAX_THINK_TOKENS", "2")
    backend = make_backend(tokenizer, reasoning_parser="deepseek-r1", enable_strict_thinking=True)
    for grammar in backend.init_strict_reasoning_grammar(True), grammar_for(backend, "regex", "1", reasoning=True):
        assert allowed(accept(grammar, tokenizer.encode("Let me"))) == set(tokenizer.encode("</think>")[:1])


def test_the_operator_s_limits(tokenizer, monkeypatch):
    variable, _, limits = shlex.split(from_manual("sh", "export"))[1].partition("=")
    monkeypatch.setenv(variable, limits)
    assert allowed(grammar_for(make_backend(tokenizer), "json", "$$ANY$$")) > set(
        tokenizer.encode("[") + tokenizer.encode("1")
    )
    for mistake in '{"steps": 1}', '{"search_steps": 0}', "search_steps=1", "[]":
        monkeypatch.setenv(variable, mistake)
        with pytest.raises(ValueError, match=r"CONSTRAIN_LIMITS: .*search_steps"):
            make_backend(tokenizer)


def test_other_backends_are_left_alone(tokenizer):
    load_plugins()
    with get_context().override_server_args(grammar_backend="xgrammar") as args:
        assert type(create_grammar_backend(args, tokenizer, WIDTH, {EOS})).__name__ == "XGrammarGrammarBackend"
    subprocess.run([sys.executable, "-c", "import sys, constrain; assert 'sglang' not in sys.modules"], check=True)


@pytest.mark.parametrize(
    "statement", [".private.WORD", "private.WORD", "common.private.WORD", "common.A .private.WORD"]
)
def test_a_grammar_cannot_import_a_file_that_exists(backend, statement, tmp_path, monkeypatch):
    (tmp_path / "private.lark").write_text('WORD: "private"')
    monkeypatch.chdir(tmp_path)
    text = f"start: WORD\n%import {statement}"
    tag = {"format": {"type": "grammar", "syntax": "lark", "grammar": text}}
    for grammar in grammar_for(backend, "grammar", text), grammar_for(backend, "structural_tag", tag):
        assert "a request cannot import files" in grammar.error_message


def const(value):
    return {"type": "const_string", "value": value}


def tag(begin, content, end):
    return {"type": "tag", "begin": begin, "content": content, "end": end}


ANY_TEXT = {"type": "any_text"}
ONE = {"type": "json_schema", "json_schema": {"const": 1}}
FLAGS = [{"at_least_one": one, "stop_after_first": stop} for one in (False, True) for stop in (False, True)]
TWO_TAGS = [tag("<a", ONE, ">"), tag("<>", ANY_TEXT, "a")]
FORMATS = [
    *[{"type": "triggered_tags", "triggers": ["<"], "tags": TWO_TAGS, **flags} for flags in FLAGS],
    *[{"type": "tags_with_separator", "separator": "1", "tags": [tag("<", ANY_TEXT, ">")], **flags} for flags in FLAGS],
    {"type": "triggered_tags", "triggers": ["<<"], "tags": [tag("<<", ONE, "")], "excludes": ["aa"]},
    {"type": "triggered_tags", "triggers": ["<a", "a>"], "tags": [tag("<a", ONE, ""), tag("a>", const("a"), ">")]},
    {"type": "triggered_tags", "triggers": ["<"], "tags": TWO_TAGS, "excludes": ["><"]},
    {"type": "triggered_tags", "triggers": ["<a", "<>"], "tags": TWO_TAGS, "excludes": ["a"]},
    tag("<", {"type": "triggered_tags", "triggers": ["a"], "tags": [tag("a", ONE, "")]}, ">"),
    tag("<", {"type": "sequence", "elements": [ONE, ANY_TEXT]}, [">", "aa"]),
    {"type": "or", "elements": [const(""), {"type": "regex", "pattern": "a+1"}, {**ANY_TEXT, "excludes": ["a", "1"]}]},
    {"type": "sequence", "elements": [{"type": kind, "content": ONE} for kind in ("optional", "plus")] + [const(">")]},
    {"type": "star", "content": {"type": "grammar", "grammar": 'root ::= "<" root? ">"'}},
    {"type": "repeat", "min": 2, "max": 3, "content": const("a")},
    {"type": "repeat", "min": 2, "max": -1, "content": ONE},
]
LEGACY = {"structures": [{"begin": "<a", "schema": {"const": 1}, "end": ">"}], "triggers": ["<"]}


def xgrammar_judge(source):
    if "structures" in source:
        tags = [
            tag(each["begin"], {**ONE, "json_schema": each["schema"]}, each["end"]) for each in source["structures"]
        ]
        source = {"format": {"type": "triggered_tags", "tags": tags, "triggers": source["triggers"]}}
    compiler = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo([]))
    compiled = compiler.compile_structural_tag(json.dumps({**source, "type": "structural_tag"}))

    def judge(text):
        matcher = xgrammar.GrammarMatcher(compiled, terminate_without_stop_token=True)
        return matcher.accept_string(text) and matcher.is_terminated()

    return judge


@pytest.mark.parametrize("source", [*[{"format": each} for each in FORMATS], LEGACY])
def test_structural_tags_take_the_same_short_texts_as_xgrammar(backend, tokenizer, source):
    grammar, judge = grammar_for(backend, "structural_tag", source), xgrammar_judge(source)
    ids = {character: tokenizer.convert_tokens_to_ids(character) for character in "<>a1"}
    texts = ["".join(text) for length in range(8) for text in itertools.product(ids, repeat=length)]
    ours = {text for text in texts if grammar.copy().try_accept_tokens([*map(ids.get, text), EOS])}
    assert ours
    assert ours == set(filter(judge, texts))


@pytest.mark.parametrize("name", ["deepseekv3", "hermes", "kimi_k2", "llama3", "mistral", "qwen"])
def test_random_calls_under_a_model_s_own_tag_are_read_back_by_its_parser(backend, tokenizer, name):
    parser = FunctionCallParser([Tool(**TOOL)], name)
    form, source = parser.get_structure_constraint("required", parallel_tool_calls=False)
    grammars = [grammar_for(backend, form, source.model_dump_json(by_alias=True)) for _ in range(4)]
    for output in random_outputs(grammars, seed=0, favoured=[EOS]):
        _, (call,) = parser.parse_non_stream(tokenizer.decode(output[:-1]))
        assert call.name == "greet"
        jsonschema.validate(json.loads(call.parameters), PERSON)


def test_a_control_token_in_a_tag_is_that_token_and_cannot_be_spelt_to_escape_it(backend, tokenizer):
    source = {"structures": [{"begin": "<repo_name>a", "schema": {"const": 1}, "end": ""}], "triggers": ["<repo_name>"]}
    grammar, call = grammar_for(backend, "structural_tag", source), tokenizer.encode("Hi<repo_name>a1")
    assert tokenizer.convert_tokens_to_ids("<repo_name>") in call
    assert grammar.copy().try_accept_tokens([*call, EOS])
    assert not grammar.copy().try_accept_tokens([*call[:-1], EOS])
    assert not grammar.try_accept_tokens(tokenizer.convert_tokens_to_ids(list("<repo_name>")))


@pytest.mark.parametrize(
    ("format", "valid", "invalid"),
    [
        ({"type": "json_schema", "json_schema": {"type": "string"}, "excludes": ["a"]}, '"b"', '"a"'),
        ({**ANY_TEXT, "max_tokens": 2}, "one two", "one two three"),
        (tag({"type": "token", "token": "<repo_name>"}, ONE, ""), "<repo_name>1", "1"),
    ],
)
def test_exclusions_caps_and_tokens_in_a_tag_are_enforced(backend, tokenizer, format, valid, invalid):
    grammar = grammar_for(backend, "structural_tag", {"format": format})
    assert grammar.copy().try_accept_tokens([*tokenizer.encode(valid), EOS])
    assert not grammar.try_accept_tokens([*tokenizer.encode(invalid), EOS])


def nested(depth):
    return {"type": "optional", "content": nested(depth - 1)} if depth else ONE


@pytest.mark.parametrize(
    ("format", "message"),
    [
        ({**ONE, "style": "toml"}, "format/style: 'toml' cannot be enforced"),
        ({**ONE, "includes": ["a"]}, "format/includes: this field cannot be enforced"),
        ({**ANY_TEXT, "max_tokens": -2}, "format/max_tokens: -2 is not a count"),
        (tag({"type": "token", "token": WIDTH}, ONE, ""), f"token {WIDTH} is not in the vocabulary"),
        (tag("", {**ONE, "json_schema": {"type": "strng"}}, ""), "format/content/json_schema, #/type"),
        ({"type": "or", "elements": [{"type": "regex", "pattern": "("}]}, "format/elements/0/pattern, "),
        ({"type": "or", "elements": []}, "format/elements: it is empty"),
        ({"type": "sequence", "elements": [1]}, "format/elements/0: 1 is not an object"),
        ({"type": "repeat", "min": 2, "max": 1, "content": ONE}, "2 to 1 is not a range"),
        ({"type": "triggered_tags", "triggers": ["b"], "tags": TWO_TAGS}, "format/triggers: 0 of them begin"),
        ({"type": "triggered_tags", "triggers": [""], "tags": TWO_TAGS}, "format/triggers: .* empty"),
        (nested(17), "more than 16 levels"),
        (None, "structural_tag/format: it is missing"),
    ],
)
def test_structural_tags_that_cannot_be_enforced_are_refused(backend, format, message):
    grammar = grammar_for(backend, "structural_tag", {"format": format})
    assert isinstance(grammar, InvalidGrammarObject)
    assert re.search(message, grammar.error_message)
