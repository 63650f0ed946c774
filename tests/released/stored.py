"""Write what users store, with whichever release is on the path.

    git archive COMMIT | tar -x -C FOLDER
    PYTHONPATH=FOLDER:tests python tests/released/stored.py tests/released/COMMIT

The tests open every folder that was made in this way. Its files are never written again.
"""

import json
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import interegular
import torch
from surface import public_surface
from typer.testing import CliRunner

import constrain
from constrain import Check, Choice, Contains, Excludes, Gbnf, JsonSchema, Lark, Regex, Substring, Text, Tools
from constrain.cli import app
from support.tiny_models import tiny_network, tiny_tokenizer
from tokenizer_index import Vocabulary

SCHEMA = {
    "type": "object",
    "properties": {"id": {"type": "integer", "minimum": 7}, "name": {"$ref": "name.json"}},
    "required": ["id"],
}
NAME = {"type": "string", "maxLength": 3}
WEATHER = {"name": "weather", "parameters": {"properties": {"city": {"type": "string"}}, "required": ["city"]}}
BLOCKS = 'start: line+\nline: "x" _NL | "if:" _NL _INDENT line+ _DEDENT\n_NL: /\\n */\n%declare _INDENT _DEDENT'
PROMPTS = ["one", "twö", "three", "four"]


def examples():
    """For each kind of constraint: one of them, a text that it takes, and one that it refuses."""
    call = '<tool_call>\n{"name": "weather", "arguments": {"city": %s}}\n</tool_call>'
    return {
        "schema": (JsonSchema(SCHEMA, resources={"name.json": NAME}), '{"id": 7, "name": "abc"}', '{"id": 6}'),
        "exact schema": (JsonSchema.exact({"type": "integer"}, draft="7"), " 1.0", "1.5"),
        "type": (JsonSchema(list[int], whitespace="compact"), "[1,2]", '["1"]'),
        "regex": (Regex(r"\d{2}-é+"), "12-éé", "1-é"),
        "automaton": (Regex.from_fsm(interegular.parse_pattern("a[^b]+").to_fsm()), "acc", "ab"),
        "choice": (Choice(["yes", "no"]), "no", "nope"),
        "phrases": (Contains("ab") & Excludes("c"), "xaby", "abc"),
        "substring": (Substring("one two three"), "two", "four"),
        "text": (Text(stop="END"), "so END", "END so"),
        "lark": (Lark('start: "(" number ")"', embed={"number": JsonSchema(int)}), "(12)", "(a)"),
        "blocks": (Lark(BLOCKS, indentation=True), "if:\n x\n", "if:\nx\n"),
        "gbnf": (Gbnf('root ::= "(" root? ")"'), "(())", "(()"),
        "bundled": (constrain.bundled("sql", database={"t": ["a"]}), "SELECT a FROM t", "SELECT FROM t"),
        "tools": (Tools([WEATHER], tool_choice="required"), call % '"Oslo"', call % "1"),
        "combination": ((Choice(["a"]) | Regex("b+")).repeat(1, 2) + "!", "abb!", "aaa!"),
        "check": (Regex("[a-zA-Z]+") & Check(complete=str.islower), "ab", "aB"),
    }


def write_pickles(folder):
    vocabulary = Vocabulary([*(bytes([byte]) for byte in range(256)), b"ab", None], eos_ids=[257])
    limits = constrain.Limits(seconds=7, cache_bytes=1 << 20)
    used, compiled = examples(), {}
    for name, (constraint, valid, invalid) in used.items():
        assert constrain.validate(valid, constraint)
        if name != "check":  # A predicate has no masks.
            compiled[name] = constrain.compile(constraint, vocabulary, limits=limits), valid, invalid
    for name, value in {"constraints": used, "compiled": compiled}.items():
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(value))


def run_batch(folder, prompts):
    """Answer prompts into `batch.jsonl`, with weights that no random generator has a say in."""
    network = tiny_network()
    with torch.no_grad():
        for weights in network.parameters():
            weights.copy_((torch.arange(weights.numel()) * 37 % 101 / 128 - 0.375).view_as(weights))
    with tempfile.TemporaryDirectory() as name:
        inputs = Path(name)
        network.save_pretrained(inputs)
        tiny_tokenizer().save_pretrained(inputs)
        (inputs / "schema.json").write_text(json.dumps(SCHEMA))
        (inputs / "name.json").write_text(json.dumps(NAME))
        (inputs / "in.jsonl").write_text("".join(json.dumps(prompt) + "\n" for prompt in prompts))
        files = ["--model", inputs, "--input", inputs / "in.jsonl", "--output", folder / "batch.jsonl"]
        options = ["--no-schema-in-prompt", "--max-tokens", 24, "--temperature", 1, "--seed", 3]
        return CliRunner().invoke(app, list(map(str, ["json", inputs / "schema.json", *files, *options])))


def benchmark(*arguments):
    command = [sys.executable, "-m", "jsonschemabench", *map(str, arguments)]
    with tempfile.TemporaryDirectory() as elsewhere:  # So that the checkout does not stand in for the release.
        return subprocess.run(command, cwd=elsewhere, capture_output=True, text=True, check=True).stdout


def write_benchmark(folder):
    benchmark("masks", "--trial", "--tokenizer", "bytes", "--output", folder / "masks.jsonl")
    (folder / "masks-report.json").write_text(benchmark("report", folder / "masks.jsonl", "--json"))
    for plot in folder.glob("*.png"):
        plot.unlink()


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    target.mkdir()
    rows = [f"{json.dumps(name)}: {json.dumps(value)}" for name, value in sorted(public_surface().items())]
    (target / "surface.json").write_text("{\n" + ",\n".join(rows) + "\n}\n")
    write_pickles(target)
    assert run_batch(target, PROMPTS[:3]).exit_code == 0
    write_benchmark(target)
