"""What the tests of the two servers share: requests with independent judges, models, and a running server."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import jsonschema
import lark
import requests

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
EOS, SECOND_EOS, TOKENS, WIDTH = 2, 0, 49_152, 49_200

PERSON = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 8},
        "age": {"type": "integer", "minimum": 7, "maximum": 120},
    },
    "required": ["name", "age"],
    "additionalProperties": False,
}
PHONE = "[0-9]{3}-[é€]{2}"
SUM = 'start: DIGIT ("+" DIGIT)~1..2\n%import common.DIGIT'
ANSWER = '# A comment.\nroot ::= ("yes" | "no") "!"{1,3}'
TAG = {
    "type": "structural_tag",
    "format": {"type": "tag", "begin": "<n>", "content": {"type": "regex", "pattern": "[1-9]{2}"}, "end": "</n>"},
}

# A form, its text, and a judge that raises or gives something false for an invalid output.
GOOD = [
    ("json", json.dumps(PERSON), lambda text: jsonschema.validate(json.loads(text), PERSON) is None),
    ("regex", PHONE, re.compile(PHONE).fullmatch),
    ("grammar", SUM, lark.Lark(SUM).parse),
    ("grammar", ANSWER, re.compile("(yes|no)!{1,3}").fullmatch),
    ("structural_tag", json.dumps(TAG), re.compile("<n>[1-9]{2}</n>").fullmatch),
]

LIMITS = json.dumps({"automaton_states": 300, "size": 2000})
# Under LIMITS, only the mask after "12" is too much.
LATE_LIMIT = "12[a-z]*[a-m][a-z]{12}"

# A form, its text, and a part of the refusal.
BAD = [
    ("json", '{"type": "object",}', "line 1"),
    ("json", '{"properties": {"a": {"type": "strng"}}}', "#/properties/a/type"),
    ("json", '{"type": "integer", "minimum": 2, "maximum": 1}', "#"),
    ("json", '{"$ref": "file:///person.json"}', "$ref"),
    ("json", "type: string", "line 1"),
    ("json", '"type: string"', "a schema is a JSON object"),
    ("json", "null", "a schema is a JSON object"),
    ("json", json.dumps({"title": "a" * 3000}), "Limits.size"),
    ("regex", r"(a)\1", "backreference"),
    ("regex", "a" * 3000, "Limits.size"),
    ("grammar", "root ::= missing", "'missing' is not defined"),
    ("grammar", "start: WORD\n%import .private.WORD", "line 2: a request cannot import files"),
    ("structural_tag", '{"format": {"type": "any_sound"}}', "structural_tag/format/type"),
]


def smollm2_folder():
    from huggingface_hub import snapshot_download

    return snapshot_download(SMOLLM2, allow_patterns=["*.json", "merges.txt", "model.safetensors"])


def write_random_model(folder):
    """SmolLM2's tokenizer, a network that favours no token, more logits than tokens, and two EOS ids."""
    import torch
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 1, "num_hidden_layers": 1}
    network = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=WIDTH, eos_token_id=EOS, **sizes))
    network.generation_config.eos_token_id = [EOS, SECOND_EOS]
    network.save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(SMOLLM2).save_pretrained(folder)
    return str(folder)


def from_manual(language, having):
    """The one snippet of docs/serving.md that has this text in it."""
    page = (Path(__file__).parents[2] / "docs" / "serving.md").read_text(encoding="utf-8")
    (snippet,) = [code for code in re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL) if having in code]
    return snippet


def check_client_from_manual(port, address, capsys, having=None):
    names, default = {}, f"http://127.0.0.1:{port}"
    exec(from_manual("python", having or default).replace(default, address), names)
    jsonschema.validate(json.loads(capsys.readouterr().out), names["schema"])
    assert names["reply"].choices[0].finish_reason == "stop"


@contextmanager
def running(launcher, arguments, log, ready_path, **environment):
    """Start a server on the loopback address, and give that address."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, Path(__file__).with_name(launcher), *arguments, "--host=127.0.0.1", f"--port={port}"]
    with log.open("w") as output:
        server = subprocess.Popen(
            command, stdout=output, stderr=output, env=os.environ | environment, start_new_session=True
        )
    try:
        address, give_up = f"http://127.0.0.1:{port}", time.monotonic() + 900
        while not _answers(address + ready_path):
            assert server.poll() is None, log.read_text()[-4000:]
            assert time.monotonic() < give_up, log.read_text()[-4000:]
            time.sleep(1)
        yield address
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def _answers(url):
    try:
        return requests.get(url, timeout=60).ok
    except requests.RequestException:
        return False
