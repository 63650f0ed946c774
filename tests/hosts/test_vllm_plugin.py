"""Ordinary requests to vLLM's own server, with the plugin and without. vllm_on_cpu.py lets it run without a GPU."""

from vllm_on_cpu import ENGINE_OPTIONS  # isort: skip

import json
import re
import shlex

import jsonschema
import pytest
import requests
from serving_support import BAD, GOOD, LIMITS, SMOLLM2, from_manual, running, write_random_model

from constrain.integrations import vllm_plugin

SETTING, _, *COMMAND = shlex.split(from_manual("sh", "VLLM_PLUGINS"))
STORY = {
    "type": "object",
    "properties": {"story": {"type": "string"}, "pages": {"type": "integer"}},
    "required": ["story", "pages"],
    "additionalProperties": False,
}
FORMAT = {"type": "json_schema", "json_schema": {"name": "story", "schema": STORY}}


def start(folder, *more, **environment):
    arguments = [write_random_model(folder / "model") if word == SMOLLM2 else word for word in COMMAND]
    arguments += ["--max-model-len=96", "--max-num-seqs=3", *more]
    for name, value in ENGINE_OPTIONS.items():
        flag = f"--{name.replace('_', '-')}"
        arguments += [flag] if value is True else [flag, value if isinstance(value, str) else json.dumps(value)]
    return running("vllm_on_cpu.py", arguments, folder / "log", "/health", **environment)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    drafts = json.dumps({"method": "ngram", "num_speculative_tokens": 2, "prompt_lookup_min": 1})
    options = f"--speculative-config={drafts}", "--enable-auto-tool-choice", "--tool-call-parser=hermes"
    with start(
        tmp_path_factory.mktemp("vllm"), *options, CONSTRAIN_LIMITS=LIMITS, **dict([SETTING.split("=")])
    ) as address:
        yield address


def post(server, **fields):
    body = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 20, "seed": 1, **fields}
    return requests.post(f"{server}/v1/chat/completions", json=body)


def chat(server, **fields):
    response = post(server, **fields)
    assert response.ok, response.text
    return response.json()["choices"][0]


def test_response_format_is_valid_at_a_budget_where_vllm_s_own_backend_is_cut_off(server, tmp_path):
    ours = chat(server, response_format=FORMAT)
    jsonschema.validate(json.loads(ours["message"]["content"]), STORY)
    with start(tmp_path) as plain:
        theirs = chat(plain, response_format=FORMAT)
    assert theirs["finish_reason"] == "length"
    with pytest.raises(json.JSONDecodeError):
        json.loads(theirs["message"]["content"])


def test_structured_outputs(server):
    for form, text, judge in [*GOOD, ("choice", ["1", "2"], "12".__contains__), ("json_object", True, json.loads)]:
        choice = chat(server, structured_outputs={form: text})
        assert choice["finish_reason"] == "stop"
        assert judge(choice["message"]["content"]) not in (None, False)
    for form, text, message in BAD:
        response = post(server, structured_outputs={form: text})
        assert response.status_code == 400
        assert (form if form == "structural_tag" else message) in response.json()["error"]["message"]
    assert "stop: " in post(server, response_format=FORMAT, stop="a").json()["error"]["message"]


def test_drafts_and_stop_tokens_change_nothing(server, smollm2_tokenizer):
    one = smollm2_tokenizer.convert_tokens_to_ids("1")
    pattern = "(?:[12]{3}-){3}"
    choice = chat(server, structured_outputs={"regex": pattern}, stop_token_ids=[one])
    assert choice["message"]["content"] == "222-" * 3
    assert re.fullmatch(pattern, chat(server, structured_outputs={"regex": pattern})["message"]["content"])


def test_tools(server):
    tools = [{"type": "function", "function": {"name": "tell", "parameters": STORY, "strict": True}}]
    for choice in "required", {"type": "function", "function": {"name": "tell"}}:
        (call, *_) = chat(server, tools=tools, tool_choice=choice, max_tokens=48)["message"]["tool_calls"]
        jsonschema.validate(json.loads(call["function"]["arguments"]), STORY)


def test_a_version_that_is_not_known_is_refused(monkeypatch):
    monkeypatch.setenv(*SETTING.split("="))
    monkeypatch.setattr(vllm_plugin, "version", lambda _: "0.99.0")
    with pytest.raises(RuntimeError, match=r"this is 0\.99\.0"):
        vllm_plugin.register()
