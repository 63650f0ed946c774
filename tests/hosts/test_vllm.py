"""The logits processor in vLLM's own engine and HTTP server. See vllm_on_cpu.py for how they run without a GPU."""

from vllm_on_cpu import ENGINE_OPTIONS  # isort: skip

import json
import re
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import distribution
from importlib.resources import files

import jsonschema
import pytest
import requests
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
    check_client_from_manual,
    from_manual,
    running,
    smollm2_folder,
    write_random_model,
)
from vllm import LLM, SamplingParams
from vllm.exceptions import VLLMValidationError
from vllm.sampling_params import StructuredOutputsParams
from vllm.tokenizers.mistral import MistralTokenizer

import constrain
from constrain.engine import Cursor
from constrain.integrations.serving import served_vocabulary
from constrain.integrations.vllm import LogitsProcessor

_, *COMMAND = shlex.split(from_manual("sh", "--logits-processors"))
PROCESSOR = COMMAND[-1]
FIRST_CONTROL, SECOND_CONTROL = 0, 1


@pytest.fixture(scope="module")
def llm():
    """The real model, with drafts, prompts read in pieces, and fewer slots than the tests have requests."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CONSTRAIN_LIMITS", LIMITS)
        yield LLM(
            smollm2_folder(),
            logits_processors=[PROCESSOR],
            speculative_config={"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_min": 1},
            max_model_len=96,
            max_num_seqs=3,
            max_num_batched_tokens=24,
            disable_log_stats=False,
            **ENGINE_OPTIONS,
        )


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """The manual's command, on a model with random weights and with no drafts."""
    folder = tmp_path_factory.mktemp("vllm")
    arguments = [write_random_model(folder / "model") if word == SMOLLM2 else word for word in COMMAND]
    arguments += [f"--served-model-name={SMOLLM2}", "--max-model-len=96", "--max-num-seqs=3"]
    for name, value in ENGINE_OPTIONS.items():
        flag = f"--{name.replace('_', '-')}"
        arguments += [flag] if value is True else [flag, value if isinstance(value, str) else json.dumps(value)]
    with running("vllm_on_cpu.py", arguments, folder / "log", "/health", CONSTRAIN_LIMITS=LIMITS) as address:
        yield address


def params(max_tokens=30, options=None, **keys):
    extra_args = {f"constrain_{name}": value for name, value in keys.items()}
    return SamplingParams(max_tokens=max_tokens, extra_args=extra_args, **{"temperature": 0, **(options or {})})


def generate(llm, prompt, *all_params):
    return [result.outputs[0] for result in llm.generate([prompt] * len(all_params), all_params, use_tqdm=False)]


def counted(llm, name):
    return sum(metric.value for metric in llm.get_metrics() if metric.name == f"vllm:{name}")


def post(server, form, value, **fields):
    body = {"prompt": "Hi", "max_tokens": 20, "seed": 1, "return_token_ids": True, **fields}
    return requests.post(f"{server}/v1/completions", json={**body, "vllm_xargs": {f"constrain_{form}": value}})


def complete(server, form, value, **fields):
    response = post(server, form, value, **fields)
    assert response.ok, response.text
    return response.json()["choices"][0]


def test_every_form_is_valid_in_recycled_slots_and_plain_requests_are_left_alone(llm):
    plain = SamplingParams(temperature=0, max_tokens=4, extra_args={"other": 1})
    sampled = [params(20, {"temperature": 1, "seed": 3}, **{form: text}) for form, text, _ in GOOD]
    first, *outputs, last = generate(llm, "The capital of France is", plain, *sampled, plain)
    for output, (_, _, judge) in zip(outputs, GOOD, strict=True):
        assert output.finish_reason == "stop"
        assert judge(output.text)
    assert first.text == last.text
    assert first.text.startswith(" Paris")


def test_accepted_and_rejected_drafts_give_what_plain_greedy_decoding_gives(llm, smollm2_model):
    prompt = 'Copy {"name": "Maria", "age": 340, "city": "Lima"} as it is. Do not add anything, and do not explain: '
    before = [counted(llm, f"spec_decode_num_{kind}_tokens") for kind in ("draft", "accepted")]
    (output,) = generate(llm, prompt, params(json=PERSON))
    drafted, accepted = [counted(llm, f"spec_decode_num_{kind}_tokens") for kind in ("draft", "accepted")]
    assert 0 < accepted - before[1] < drafted - before[0]

    tokenizer = smollm2_model.tokenizer
    inputs = tokenizer(prompt, return_tensors="pt")
    processor = constrain.LogitsProcessor(constrain.JsonSchema(PERSON), tokenizer, 29)
    expected = smollm2_model.network.generate(**inputs, logits_processor=[processor], max_new_tokens=30)
    assert list(output.token_ids) == expected[0, inputs.input_ids.shape[1] :].tolist()
    jsonschema.validate(json.loads(output.text), PERSON)


def test_preempted_requests_resume_in_other_slots(llm):
    patterns, engine = ["[0-9]{2}-[0-9]{3}x", "[a-c] [0-9]{5}!"], llm.llm_engine
    for pattern in patterns:
        engine.add_request(pattern, "Code: ", params(regex=pattern))
    slots = engine.model_executor.driver_worker.worker.model_runner.req_states.req_id_to_index
    before, texts, places, steps = counted(llm, "num_preemptions"), {}, set(), 0
    while engine.has_unfinished_requests():
        texts |= {result.request_id: result.outputs[0].text for result in engine.step()}
        places |= slots.items()
        if (steps := steps + 1) == 2:
            assert llm.reset_prefix_cache(reset_running_requests=True)
    assert counted(llm, "num_preemptions") - before == 2
    assert len({slot for name, slot in places if name.startswith(patterns[0])}) == 2
    assert all(re.fullmatch(pattern, texts[pattern]) for pattern in patterns)


def test_reasoning_comes_first_and_is_closed_in_time(llm):
    (output,) = generate(llm, "<think>Let me", params(9, after="</think>", choice=["yes", "no"]))
    assert output.finish_reason == "stop"
    assert re.fullmatch("(?s).+</think>\n{0,2}(yes|no)", output.text)


def test_a_limit_forces_the_kept_ending_or_ends_for_length(llm, caplog):
    forced, cut, other = generate(
        llm, "Code: ", params(regex=LATE_LIMIT), params(4, regex=LATE_LIMIT), params(regex="[0-9]{3}")
    )
    assert (forced.finish_reason, cut.finish_reason, other.finish_reason) == ("stop", "length", "stop")
    assert re.fullmatch(LATE_LIMIT, forced.text)
    assert re.fullmatch("[0-9]{3}", other.text)
    assert "Limits.automaton_states" in caplog.text


@pytest.mark.parametrize("method", ["after", "fill_bitmask"])
def test_an_unexpected_error_pads_its_own_request(llm, monkeypatch, caplog, method):
    real = getattr(Cursor, method)

    def fail_with_four_left(self, argument):
        if self.remaining == 4:
            raise MemoryError("no room")
        return real(self, argument)

    monkeypatch.setattr(Cursor, method, fail_with_four_left)
    failed, other = generate(llm, "Code: ", params(6, regex="[0-9]{4}"), params(regex="[0-9]{3}"))
    assert (failed.finish_reason, failed.token_ids[-1]) == ("length", FIRST_CONTROL)
    assert re.fullmatch("[0-9]{1,2}", failed.text)
    assert re.fullmatch("[0-9]{3}", other.text)
    assert "no room" in caplog.text


@pytest.mark.parametrize("value", [float("nan"), float("inf")])
def test_logits_that_are_no_numbers_are_padded(llm, monkeypatch, caplog, value):
    real = LogitsProcessor.apply
    monkeypatch.setattr(LogitsProcessor, "apply", lambda self, logits, ctx: real(self, logits.fill_(value), ctx))
    (output,) = generate(llm, "Code: ", params(6, regex="[0-9]{4}"))
    assert (output.finish_reason, output.text) == ("length", "")
    assert f"highest logit is {value}" in caplog.text


def test_a_constraint_that_only_the_real_tokenizer_refuses_is_padded(llm, caplog):
    (output,) = generate(llm, "Hi", params(3, grammar="start: <|lost|>"))
    assert (output.finish_reason, output.text) == ("length", "")
    assert "<|lost|>" in caplog.text


def test_reasoning_may_have_control_tokens(llm):
    asked = params(6, {"allowed_token_ids": [SECOND_CONTROL]}, after="</think>", choice=["yes"])
    (output,) = generate(llm, "Hi", asked)
    assert (output.token_ids[0], output.finish_reason, output.text[-11:]) == (SECOND_CONTROL, "stop", "</think>yes")


def test_mistral_s_own_tokenizer_gives_a_vocabulary(tmp_path):
    shutil.copy(files("mistral_common") / "data" / "tekken_240911.json", tmp_path / "tekken.json")
    tokenizer = MistralTokenizer.from_pretrained(str(tmp_path))
    vocabulary = served_vocabulary(tokenizer, len(tokenizer), [])
    assert vocabulary.decode(tokenizer.encode("Grüße", add_special_tokens=False)) == "Grüße".encode()


@pytest.mark.parametrize(
    ("refused", "message"),
    [
        (params(json=constrain.Regex("a") & constrain.Check(complete=bool)), "a request holds only data"),
        (params(json=int), "a request holds only data"),
        (params(choice="yes"), "Send a list of strings"),
        (params(regx="a"), "constrain_regx.*exactly one of"),
        (params(regex="a", json="{}"), "exactly one of"),
        (params(after="</think>"), "exactly one of"),
        (params(regex="a", after=""), "constrain_after"),
        (params(options={"stop": ["b"]}, regex="abc"), "stop: "),
        (params(options={"structured_outputs": StructuredOutputsParams(regex="b")}, regex="a"), "structured_outputs: "),
    ],
)
def test_admission_refuses(llm, refused, message):
    with pytest.raises(VLLMValidationError, match=message):
        generate(llm, "Hi", refused)


def test_a_request_cannot_name_a_file(llm, tmp_path):
    (path := tmp_path / "person.json").write_text(json.dumps(PERSON))
    for schema in path, str(path), {"$ref": path.as_uri()}, {"$ref": str(path)}:
        with pytest.raises(VLLMValidationError):
            generate(llm, "Hi", params(json=schema))


def test_the_manual_s_client(server, capsys):
    check_client_from_manual(8000, server, capsys, "vllm_xargs")


def test_bad_requests_get_400_while_others_are_served(server):
    with ThreadPoolExecutor(8) as pool:
        good = [pool.submit(complete, server, form, text) for form, text, _ in GOOD]
        bad = [pool.submit(post, server, form, text) for form, text, _ in BAD]
    for future, (_, _, message) in zip(bad, BAD, strict=True):
        assert future.result().status_code == 400
        assert message in future.result().json()["error"]["message"]
    for future, (_, _, judge) in zip(good, GOOD, strict=True):
        assert future.result()["finish_reason"] == "stop"
        assert judge(future.result()["text"])


@pytest.mark.parametrize(("prompt", "max_tokens"), [([5], 6), ([5] * 90, None)])
def test_a_model_that_would_never_stop_ends_validly_on_the_last_token(server, prompt, max_tokens):
    choice = complete(server, "json", '{"type": "string"}', prompt=prompt, max_tokens=max_tokens)
    assert (choice["finish_reason"], len(choice["token_ids"])) == ("stop", 6)
    assert isinstance(json.loads(choice["text"]), str)


def test_too_few_tokens_give_a_valid_beginning(server):
    choice = complete(server, "regex", "[0-9]{9}", max_tokens=3)
    assert choice["finish_reason"] == "length"
    assert re.fullmatch("[0-9]{3}", choice["text"])


@pytest.mark.parametrize("eos", [EOS, SECOND_EOS])
def test_each_eos_waits_for_a_valid_text_and_spare_logits_are_masked(server, eos):
    choice = complete(server, "regex", "[0-9]{2,9}", logit_bias={eos: 50, TOKENS + 40: 100})
    assert (choice["finish_reason"], choice["token_ids"][2:]) == ("stop", [eos])
    assert re.fullmatch("[0-9]{2}", choice["text"])


@pytest.mark.parametrize("ban", [{"min_tokens": 10}, {"allowed_token_ids": [1000]}])
def test_the_constraint_wins_over_a_ban_of_all_that_it_allows(server, ban):
    choice = complete(server, "choice", ["1", "2"], **ban)
    assert (choice["finish_reason"], choice["text"] in ("1", "2")) == ("stop", True)


def test_a_stop_token_cannot_cut_the_output(server, smollm2_tokenizer):
    one = smollm2_tokenizer.convert_tokens_to_ids("1")
    around = complete(server, "regex", "[12]{3}", stop_token_ids=[one], logit_bias={one: 100})
    assert (around["finish_reason"], around["text"]) == ("stop", "222")
    stuck = complete(server, "regex", "21", stop_token_ids=[one, SECOND_CONTROL], max_tokens=4)
    assert (stuck["finish_reason"], stuck["text"]) == ("length", "2")


def test_each_of_several_samples_is_constrained(server):
    texts = [choice["text"] for choice in post(server, "regex", "[0-9]{4}", n=3).json()["choices"]]
    assert len(set(texts)) == 3
    assert all(re.fullmatch("[0-9]{4}", text) for text in texts)


def test_nothing_is_loaded_unless_it_is_selected():
    assert [point.name for point in distribution("constrain-lm").entry_points if "vllm" in point.group] == ["constrain"]
    assert SamplingParams._validate_structured_outputs.__module__ == "vllm.sampling_params"
    subprocess.run([sys.executable, "-c", "import sys, constrain; assert 'vllm' not in sys.modules"], check=True)
