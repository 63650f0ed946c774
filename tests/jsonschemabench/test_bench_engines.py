"""Each adapter, replaying texts and driving a small random network."""

import json

import pytest
import torch

from jsonschemabench import data, engines
from jsonschemabench.cases import Case, Selection
from jsonschemabench.errors import BenchError
from jsonschemabench.generation import Generate, ending_of
from jsonschemabench.prompts import encode_prompt
from jsonschemabench.replay import Replay
from jsonschemabench.tokens import BYTES, Tokens
from support.tiny_models import WIDTH, tiny_network, tiny_tokenizer

FLAG = {"type": "object", "properties": {"is_ready": {"type": "boolean"}}, "required": ["is_ready"]}
FLAG_CASE = Case("", "", json.dumps(FLAG | {"additionalProperties": False}))


@pytest.fixture(params=engines.NAMES)
def engine(request):
    try:
        engines.installed_version(request.param, generating=False)
    except BenchError as error:
        pytest.skip(str(error))
    return request.param


@pytest.fixture(scope="module")
def model_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    tiny_network(max_position_embeddings=1024).save_pretrained(folder)
    tiny_tokenizer().save_pretrained(folder)
    return str(folder)


def run(work, case):
    return {name: value for part in work(case) for name, value in part.items()}


def test_every_engine_is_held_to_the_labels(engine):
    replay, good, bad = Replay(engine, BYTES), '{"is_ready": true}', '{"is_ready": 1}'
    row = run(replay, Case("", "", FLAG_CASE.schema, ((True, good), (False, bad), (False, good[:-1]))))
    assert row["status"] == "pass"
    ends = 0 if engine == "glrmask" else 2  # Its masks have no EOS.
    assert len(row["mask_ns"]) == len(good) + bad.index("1") + 1 + len(good[:-1]) + ends
    row = run(replay, Case("", "", FLAG_CASE.schema, ((True, bad), (False, good))))
    assert (row["status"], row["rejects_valid"], row["accepts_invalid"]) == ("accepts_invalid", [0], [1])
    assert run(replay, Case("", "", '{"type": "string", "pattern": "("}'))["status"] == "refused"


def test_we_pass_the_trial():
    replay = Replay("constrain", BYTES)
    assert {run(replay, case)["status"] for case in Selection().choose(data.trial())} == {"pass"}


def test_an_engine_may_call_a_schema_unsatisfiable_in_its_own_words(engine):
    if engine in ("outlines", "glrmask"):
        pytest.skip("it has no such refusal")
    replay = Replay(engine, BYTES)
    for schema in "false", '{"enum": []}', '{"type": "string", "minLength": 2, "maxLength": 1}':
        assert run(replay, Case("", "", schema, ((False, "1"),)))["status"] == "pass"
        assert run(replay, Case("", "", schema, ((True, "1"),)))["status"] == "refused"


def test_every_engine_makes_a_random_network_valid(engine, model_folder):
    row = run(Generate(engine, model_folder, "cpu", "float32", 40, None), FLAG_CASE)
    assert (row["status"], row["ending"]) == ("valid", "own")
    assert json.loads(row["text"]) in [{"is_ready": True}, {"is_ready": False}]
    assert 0 < row["compile_s"] < row["first_token_s"] <= row["total_s"]
    if engine not in ("constrain", "outlines"):
        assert row["model_calls"] < row["tokens"] / 2  # The key is forced.


def test_no_constraint_is_transformers_own_greedy_output(model_folder):
    row = run(Generate("none", model_folder, "cpu", "float32", 12, None), FLAG_CASE)
    tokenizer, network = tiny_tokenizer(), tiny_network(max_position_embeddings=1024).float()
    prompt, _ = encode_prompt(tokenizer, FLAG_CASE.schema, None)
    no_tokens = list(range(len(tokenizer), WIDTH))
    output = network.generate(torch.tensor([prompt]), max_new_tokens=12, suppress_tokens=no_tokens)[0, len(prompt) :]
    assert row["text"] == tokenizer.decode(output, skip_special_tokens=True)
    assert (row["status"], row["ending"], row["tokens"], row["prompt_tokens"]) == ("invalid", "cut", 12, len(prompt))


def test_a_short_budget_forces_our_ending_and_cuts_a_peers(model_folder):
    long_list = Case("", "", '{"type": "array", "items": {"type": "string"}, "minItems": 4}')
    ours, theirs = (Generate(name, model_folder, "cpu", "float32", 16, None) for name in ("constrain", "llguidance"))
    rows = [run(ours, long_list), run(theirs, long_list), run(ours, Case("", "", json.dumps({"const": "x" * 30})))]
    assert [(row["status"], row["ending"]) for row in rows] == [
        ("valid", "forced"),
        ("invalid", "cut"),
        ("invalid", "cut"),
    ]
    assert max(rows[0]["tokens"], rows[1]["tokens"]) <= 16


def test_only_the_budget_or_a_limit_counts_as_a_forced_ending():
    causes = [[], ["other_key"], ["loop", "extra_keys"], ["loop", "budget"], ["limit"]]
    assert [ending_of(each) for each in causes] == ["own", "own", "closed", "forced", "forced"]


def test_a_long_schema_is_shortened_in_the_prompt_alone(model_folder):
    case = Case("", "", json.dumps({"description": "word " * 1000, "enum": [None]}))
    row = run(Generate("constrain", model_folder, "cpu", "float32", 24, None), case)
    assert (row["text"], row["prompt_shortened"]) == ("null", True)
    assert 950 < row["prompt_tokens"] <= 1000
    with pytest.raises(BenchError, match="--max-prompt-tokens"):
        encode_prompt(tiny_tokenizer(), "{}", 10)


def test_a_chat_template_may_refuse_the_system_message():
    tokenizer = tiny_tokenizer()
    turns = "{% for m in messages %}CHECK<{{ m.role }}>{{ m.content }}{% endfor %}"
    texts = []
    for check in "", "{% if m.role == 'system' %}{{ raise_exception('no') }}{% endif %}":
        tokenizer.chat_template = turns.replace("CHECK", check)
        texts.append(tokenizer.decode(encode_prompt(tokenizer, "true", None)[0]))
    assert [text.partition(" ")[0] for text in texts] == ["<system>Reply", "<user>Reply"]
    assert all(text.count("<assistant>") == 2 and text.endswith("<user>true") for text in texts)


@pytest.mark.parametrize(("model", "device", "place"), [("empty", "cpu", "--model"), ("tiny", "abacus", "--device")])
def test_a_model_that_cannot_run_is_explained(model_folder, tmp_path, model, device, place):
    with pytest.raises(BenchError, match=place):
        Generate("none", model_folder if model == "tiny" else str(tmp_path), device, "float32", 8, None)


def test_a_text_is_never_read_as_a_control_token(model_folder):
    tokens = Tokens.load(model_folder)
    assert tokens.vocabulary.decode(tokens.encode('"<eos>"')) == b'"<eos>"'
