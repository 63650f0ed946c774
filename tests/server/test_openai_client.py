"""The unmodified `openai` client, against a real server."""

import base64
import io
import json
import math
import os
import re
import signal
import subprocess
import sys
import threading
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai
import pytest
from PIL import Image
from pydantic import BaseModel
from talking import ask, parrot, serving, until

import constrain
from constrain.cli.serve import _imported
from constrain.decoders import Sample
from constrain.server import messages, orders
from constrain.server.bodies import ChatMessage
from constrain.server.errors import RefusedError
from constrain.server.messages import chat_of
from support.tiny_models import tiny_network, tiny_tokenizer


class Person(BaseModel):
    name: str
    age: int


class Weather(BaseModel):
    """Get the weather in a city."""

    city: str


TOOLS = [openai.pydantic_function_tool(Weather, name="weather")]
CALL = '<tool_call>\n{"name": "weather", "arguments": {"city": "%s"}}\n</tool_call>'
FORMAT = {"type": "json_schema", "json_schema": {"name": "person", "schema": Person.model_json_schema()}}


@pytest.fixture(scope="module")
def client():
    with serving(parrot(), size=20_000) as client:
        yield client


def post(client, body, headers=(("Content-Type", "application/json"),), path="chat/completions"):
    data = (
        body if isinstance(body, bytes) else json.dumps({"messages": [{"role": "user", "content": ""}]} | body).encode()
    )
    try:
        with urllib.request.urlopen(urllib.request.Request(f"{client.base_url}{path}", data, dict(headers))) as reply:
            return reply.status, json.load(reply)
    except urllib.error.HTTPError as error:
        return error.code, json.load(error)["error"]


def test_a_real_model_gives_typed_values_streams_and_calls(smollm2_model):
    asked = {"model": "the-model", "messages": [{"role": "user", "content": "Maria Lopez is 34 years old."}]}
    with serving(smollm2_model) as client:
        reply = client.chat.completions.parse(**asked, response_format=Person)
        assert reply.choices[0].message.parsed == Person(name="Maria Lopez", age=34)
        with client.chat.completions.stream(**asked, response_format=Person) as stream:
            assert stream.get_final_completion().choices[0].message.parsed == reply.choices[0].message.parsed
        asked["messages"] = [{"role": "user", "content": "What is the weather in Oslo?"}]
        named = {"type": "function", "function": {"name": "weather"}}
        message = client.chat.completions.parse(**asked, tools=TOOLS, tool_choice=named).choices[0].message
        assert message.tool_calls[0].function.parsed_arguments == Weather(city="Oslo")
        asked["messages"] += [message, {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "Rain."}]
        assert client.chat.completions.create(**asked, max_tokens=2).usage.completion_tokens <= 2


def test_the_client_in_the_manual(smollm2_model, capsys):
    page = (Path(__file__).parents[2] / "docs" / "server.md").read_text(encoding="utf-8")
    (snippet,) = re.findall(r"(?s)```python\n(.*?)```", page)
    with serving(smollm2_model) as client:
        snippet = snippet.replace("http://127.0.0.1:8000/v1", str(client.base_url))
        exec(re.sub('model="[^"]+"', 'model="the-model"', snippet), {"__name__": "__main__"})
    assert snippet.endswith(f"# {capsys.readouterr().out}")


def test_a_stream_is_the_whole_reply_in_pieces(client):
    options = {"logprobs": True, "top_logprobs": 2, "response_format": FORMAT}
    text = '{"name": "Zoë", "age": 7}'
    whole = ask(client, f"«{text}»", **options)
    *chunks, last = ask(client, f"«{text}»", **options, stream=True, stream_options={"include_usage": True})
    assert len(chunks) > 20
    assert "".join(chunk.choices[0].delta.content for chunk in chunks) == whole.choices[0].message.content == text
    assert [each for chunk in chunks for each in chunk.choices[0].logprobs.content] == [
        type(chunks[0].choices[0].logprobs.content[0])(**dict(each)) for each in whole.choices[0].logprobs.content
    ]
    assert [chunk.choices[0].finish_reason for chunk in chunks[-2:]] == [None, "stop"]
    assert last.usage == whole.usage
    assert whole.usage.completion_tokens == len(text.encode())
    first = whole.choices[0].logprobs.content[0]
    total = math.log(252 + sum(map(math.exp, (20, 9, 8, 7, 6))))
    assert [(each.token, each.logprob) for each in (first, *first.top_logprobs)] == [
        (token, pytest.approx(logit - total, abs=1e-6)) for token, logit in [("{", 20), ("{", 20), ("<EOS>", 9)]
    ]


def test_a_forced_ending_is_valid_and_is_called_length(client):
    (choice,) = ask(client, '«{"name": "Maria Lopez", "age": 34}»', response_format=FORMAT, max_tokens=26).choices
    assert (choice.finish_reason, Person.model_validate_json(choice.message.content).name) == ("length", "Mari")
    assert choice.interventions[0]["path"] == "/name"


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize(
    ("said", "options", "content", "cities", "finish"),
    [
        (
            f"Let me see.\n{CALL % 'Oslo'}\n{CALL % 'Rome'} Done.",
            {},
            "Let me see.\n\n Done.",
            ["Oslo", "Rome"],
            "tool_calls",
        ),
        ("It is <tool> time.", {}, "It is <tool> time.", [], "stop"),
        (CALL % "Oslo", {"tool_choice": "required", "parallel_tool_calls": False}, None, ["Oslo"], "tool_calls"),
        (CALL % "Oslo", {"response_format": FORMAT}, None, ["Oslo"], "tool_calls"),
        (
            '{"name": "<tool_call>", "age": 1}',
            {"response_format": FORMAT},
            '{"name": "<tool_call>", "age": 1}',
            [],
            "stop",
        ),
        ("No call.", {"tool_choice": "none"}, "No call.", [], "stop"),
    ],
)
def test_tool_calls(client, said, options, content, cities, finish, is_streamed):
    options = {"model": "the-model", "messages": [{"role": "user", "content": f"«{said}»"}], "tools": TOOLS} | options
    if is_streamed:
        with client.chat.completions.stream(**options) as stream:
            (choice,) = stream.get_final_completion().choices
    else:
        (choice,) = client.chat.completions.create(**options).choices
    assert (choice.message.content, choice.finish_reason) == (content, finish)
    assert [json.loads(call.function.arguments)["city"] for call in choice.message.tool_calls or ()] == cities


@pytest.mark.parametrize(
    ("extra", "output"),
    [
        ({"structured_outputs": {"regex": "ab?"}}, "ab"),
        ({"structured_outputs": {"choice": ["a", "x"]}}, "a"),
        ({"structured_outputs": {"json": '{"const": 1}'}}, "1"),
        ({"structured_outputs": {"json_object": True}}, '{"": ""}'),
        ({"structured_outputs": {"grammar": 'start: /[a-c]/{2} "."'}}, "ab."),
        ({"guided_choice": ["abc!"]}, "abc!"),
        ({"guided_json": {"type": "null"}}, "null"),
        ({"grammar": 'root ::= "a" "z"'}, "az"),
        ({"json_schema": {"const": 2}}, "2"),
        ({"response_format": {"type": "json_object", "schema": {"const": 3}}}, "3"),
        ({"response_format": {"type": "structural_tag", "format": {"type": "const_string", "value": "t"}}}, "t"),
        ({"response_format": {"type": "text"}, "stop": ["d", "cd", "bcx"]}, "ab"),
        ({"logit_bias": {"97": -100}, "tools": None, "user": "me", "store": False}, ""),
    ],
)
def test_the_keys_of_other_servers(client, extra, output):
    assert ask(client, "«abcd»", extra_body=extra).choices[0].message.content == output
    assert (
        "".join(chunk.choices[0].delta.content for chunk in ask(client, "«abcd»", extra_body=extra, stream=True))
        == output
    )


def test_completions_choices_and_seeds(client):
    reply = client.completions.create(model="the-model", prompt=["«ab»", "«c»"], n=2, temperature=0, logprobs=1)
    assert [(each.index, each.text) for each in reply.choices] == [(0, "ab"), (1, "ab"), (2, "c"), (3, "c")]
    assert (reply.choices[0].logprobs.tokens, reply.choices[0].logprobs.text_offset) == (["a", "b"], [0, 1])
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (13, 6)

    options = {"n": 3, "seed": 5, "temperature": 3, "top_p": 0.9, "extra_body": {"regex": "[a-z]{6}", "top_k": 9}}
    texts = [[each.message.content for each in ask(client, "", **options).choices] for _ in range(2)]
    assert texts[0] == texts[1]
    assert len(set(texts[0])) == 3
    sample = Sample(3, top_k=9, top_p=0.9)
    assert texts[0][0] == constrain.generate(parrot(), constrain.Regex("[a-z]{6}"), "", decoder=sample, seed=5).text


def picture(url):
    return {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}]}


def data_url(size):
    Image.new("1", size).save(file := io.BytesIO(), "PNG")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"


@pytest.mark.parametrize(
    ("body", "status", "param"),
    [
        (b"{", 400, "body"),
        (b'{"messages": [{"role": "user", "content": "\\ud800"}]}', 400, "body"),
        (b"[" * 100_000, 400, "body"),
        ({"messages": []}, 400, "messages"),
        ({"messages": [{"role": "user", "content": [{"type": "audio"}]}]}, 400, "messages[0].content[0].type"),
        ({"messages": [{"content": "a"}]}, 400, "messages[0].role"),
        ({"messages": [{"role": "user", "content": "a" * 5000}]}, 400, "prompt"),
        ({"messages": [{"role": "user", "content": "a" * 500_000}]}, 400, "prompt"),
        ({"model": "gpt-4"}, 404, "model"),
        ({"reasoning_effort": "low"}, 400, "reasoning_effort"),
        ({"store": True}, 400, "store"),
        ({"temperature": "1"}, 400, "temperature"),
        ({"max_tokens": 5, "max_completion_tokens": 6}, 400, "max_tokens"),
        ({"n": 17}, 400, "n"),
        ({"logit_bias": {"999": 1}}, 400, "logit_bias"),
        ({"top_logprobs": 2}, 400, "top_logprobs"),
        ({"regex": "a", "stop": "a"}, 400, "stop"),
        ({"regex": "a", "guided_regex": "a"}, 400, "regex"),
        ({"response_format": {"type": "json_schema"}}, 400, "response_format"),
        ({"response_format": FORMAT, "max_tokens": 3}, 400, "max_tokens"),
        ({"json_schema": {"minimum": "1"}}, 400, "json_schema, #/minimum"),
        ({"json_schema": {"$ref": "schema.json"}}, 400, "json_schema, #/$ref"),
        ({"json_schema": {"enum": list(range(50_000))}}, 413, "json_schema, Limits.size"),
        ({"grammar": "start: x\n%import .other.x"}, 400, "grammar, grammar, line 2"),
        ({"tool_choice": "required"}, 400, "tools, Tools"),
        ({"tools": [{"type": "web_search"}]}, 400, "tools[0]"),
        (picture("picture.png"), 400, "messages[0].content[0].image_url"),
        (picture("data:image/png;base64,AAAA"), 400, "messages[0].content[0].image_url"),
        (picture(data_url((6000, 6000))), 413, "messages[0].content[0].image_url"),
        (picture(data_url((2, 2))), 400, "prompt[0]"),
    ],
    ids=lambda each: f"{each!r:.40}",
)
def test_a_bad_request_is_refused_with_its_place(client, body, status, param):
    code, error = post(client, body)
    assert (code, error["param"], error["type"]) == (status, param, "invalid_request_error")
    assert error["message"].startswith(f"{param}: ")


def test_a_decoder_of_the_operators_own(tmp_path, monkeypatch):
    (tmp_path / "own_decoder.py").write_text(
        "from constrain.decoders import Decoder, Greedy\n"
        "class Shouting(Decoder):\n"
        "    def decode(self, request):\n"
        "        return (yield from Greedy().decode_after(request, b'B'))\n"
        "decoder = Shouting()"
    )
    monkeypatch.syspath_prepend(tmp_path)
    with serving(parrot(), decoder=_imported("own_decoder:decoder")) as client:
        assert ask(client, "«a»", extra_body={"regex": "[a-zA-Z]"}).choices[0].message.content == "B"
        assert post(client, {"temperature": 0})[1]["param"] == "temperature"
    with pytest.raises(constrain.InvalidError, match="is not a decoder"):
        _imported("own_decoder:Shouting")


def test_no_image_is_decoded_before_all_are_measured(monkeypatch):
    urls = data_url((2, 2)), data_url((6000, 6000))
    messages = [ChatMessage(**picture(url)["messages"][0]) for url in urls]
    monkeypatch.setattr("PIL.ImageFile.ImageFile.load", lambda _: pytest.fail("it was decoded"))
    with pytest.raises(RefusedError, match=r"messages\[1\].*pixels"):
        chat_of(messages, None)


def test_an_image_reaches_the_model_as_pixels():
    (message,) = messages.chat_of([ChatMessage(**picture(data_url((3, 2)))["messages"][0])], parrot())
    assert message["content"][0]["image"].size == (3, 2)


def test_the_key_the_routes_and_the_size_of_a_body():
    with serving(parrot(), api_key="sesame", body_bytes=300) as client:
        assert [each.id for each in client.models.list()] == [client.models.retrieve("the-model").id] == ["the-model"]
        with pytest.raises(openai.AuthenticationError):
            ask(client.with_options(api_key="other"), "")
        assert post(client, {})[0] == 401
        assert post(client, {}, {"Authorization": "Bearer sesame"})[0] == 415
        assert post(client, {}, path="embeddings")[0] == 404
        with pytest.raises(openai.APIStatusError, match=r"413.*more than 300 bytes"):
            ask(client, "a" * 300)
        with urllib.request.urlopen(str(client.base_url.join("/health"))) as reply:
            assert json.load(reply)["status"] == "ok"


def test_a_failing_row_fails_alone_and_keeps_its_details(client):
    with ThreadPoolExecutor() as pool:
        bad, good = pool.submit(ask, client, "poison «abc»"), pool.submit(ask, client, f"«{'a' * 40}»")
        assert good.result().choices[0].message.content == "a" * 40
        assert bad.exception().status_code == 500
        assert "secret" not in str(bad.exception())


def test_a_full_queue_is_429_and_a_client_that_leaves_stops_its_work():
    calls = []
    with serving(parrot(calls, 0.005), queue=2) as client:
        streams = [ask(client, f"«{'a' * 3000}»", stream=True, max_tokens=3000) for _ in range(2)]
        with pytest.raises(openai.RateLimitError):
            ask(client, "")
        streams[0].close(), streams[1].close()
        until(lambda: client.service.held == 0)
        with pytest.raises(openai.APITimeoutError):
            ask(client.with_options(timeout=0.3), f"«{'a' * 3000}»", max_tokens=3000)
        until(lambda: client.service.held == 0 and not client.service.scheduler._seats)
        assert len(calls) < 900


def test_a_slow_schema_holds_nobody_up_and_stops_with_its_client(client, monkeypatch):
    began, ended, read = threading.Event(), threading.Event(), orders.read_constraint

    def endless():
        began.set()
        try:
            while True:
                constrain.guard.tick()
        finally:
            ended.set()

    def reading(form, value, *others):
        return (
            constrain.guard.guarded(constrain.Limits(seconds=1e6), endless)
            if value == "slow"
            else read(form, value, *others)
        )

    monkeypatch.setattr(orders, "read_constraint", reading)
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(ask, client.with_options(timeout=1.5), "", extra_body={"regex": "slow"})
        assert began.wait(60)
        assert ask(client, "«abc»", extra_body={"regex": "[a-c]+"}).choices[0].message.content == "abc"
        assert isinstance(slow.exception(), openai.APITimeoutError)
    assert ended.wait(60)


def test_the_command_listens_on_loopback_and_shuts_down_cleanly(tmp_path):
    tiny_network().save_pretrained(tmp_path)
    tiny_tokenizer().save_pretrained(tmp_path)
    command = [sys.executable, "-m", "constrain", "serve", str(tmp_path), "--port", "0", "--name", "the-model"]
    environment = os.environ | {"CONSTRAIN_API_KEY": "sesame"}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as server:
        try:
            address = next(filter(None, (re.search(r"http://127\.0\.0\.1:\d+/v1", line) for line in server.stderr)))[0]
            with openai.OpenAI(base_url=address, api_key="sesame") as client:
                stream = ask(client, "a", stream=True, extra_body={"regex": "[ab]{150}"})
                server.send_signal(signal.SIGTERM)
                assert len("".join(chunk.choices[0].delta.content for chunk in stream)) == 150
            assert server.wait(60) == 0
            assert server.stderr.read() == ""
        finally:
            server.kill()
