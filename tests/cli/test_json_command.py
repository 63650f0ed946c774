import json
import re
import shutil

import jsonschema
import pytest
import typer
from transformers import BertConfig, BertForMaskedLM
from typer.testing import CliRunner

from constrain import JsonSchema, Regex, generate
from constrain.cli import app
from constrain.cli import generate as command
from constrain.decoders import Asap, Beam, BestFirst, Cars, Diffusion, Greedy, JumpForward, Sample, Smc, Speculative
from support.tiny_models import EOS, WIDTH, tiny_network, tiny_tokenizer

SCHEMA = {"type": "object", "properties": {"word": {"type": "string", "maxLength": 12}}, "required": ["word"]}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("model")
    tiny_network().save_pretrained(path)
    tiny_tokenizer().save_pretrained(path)
    (path / "schema.json").write_text(json.dumps(SCHEMA))
    return path


@pytest.fixture
def run(folder):
    def invoke(*options, schema=str(folder / "schema.json"), stdin=None):
        return CliRunner().invoke(app, ["json", schema, "--model", str(folder), *options], input=stdin)

    return invoke


def test_standard_output_is_the_json_alone(run):
    result = run("--prompt", "Hello")
    assert result.exit_code == 0
    jsonschema.validate(json.loads(result.stdout), SCHEMA)
    assert "warning" not in result.stderr
    assert run("--prompt", "-", schema=json.dumps(SCHEMA), stdin="Hello").stdout == result.stdout
    assert run("--prompt", "-", stdin="Hello\r\n".encode("utf-16")).stdout == result.stdout
    assert "character 4 is not UTF-8" in run("--prompt", "-", stdin="café au lait".encode("latin-1")).stderr
    assert run("--prompt", "Hello", "--no-schema-in-prompt").stdout != result.stdout


def test_sampling_is_seeded(run):
    first, again, other = (run("--temperature", "1", "--top-k", "50", "--seed", seed).stdout for seed in "112")
    assert first == again != other


def test_a_temperature_keeps_the_default_way_of_decoding(run, tmp_path, monkeypatch):
    used, sizes = [], {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    monkeypatch.setattr(command, "generate", lambda *given, **named: used.append(named) or generate(*given, **named))
    BertForMaskedLM(BertConfig(vocab_size=WIDTH, eos_token_id=EOS, **sizes)).save_pretrained(tmp_path)
    tokenizer = tiny_tokenizer()
    tokenizer.mask_token = "<end>"
    tokenizer.save_pretrained(tmp_path)
    for model in [], ["--model", str(tmp_path)]:
        assert run("--temperature", "2", "--max-tokens", "4", *model, schema='{"enum": [1, 2]}').exit_code == 0
    assert [named["decoder"] for named in used] == [Speculative(base=Sample(2)), Diffusion(temperature=2)]


@pytest.mark.parametrize(
    ("file", "contents", "message"),
    [
        ("model.safetensors", "not downloaded", "cannot be loaded"),
        ("chat_template.jinja", "{{ raise_exception('No system message') }}", "TemplateError: No system message"),
    ],
)
def test_a_model_that_fails_is_a_message(run, folder, tmp_path, file, contents, message):
    (shutil.copytree(folder, tmp_path / "model") / file).write_text(contents)
    result = run("--model", str(tmp_path / "model"))
    assert result.exit_code == 2
    assert message in result.stderr


def test_a_forced_ending_is_a_warning_or_an_error(run):
    lenient, strict = run("--max-tokens", "12"), run("--max-tokens", "12", "--strict")
    jsonschema.validate(json.loads(lenient.stdout), SCHEMA)
    assert (lenient.exit_code, strict.exit_code, strict.stdout) == (0, 2, "")
    assert "warning: max_tokens" in lenient.stderr
    assert "error: max_tokens" in strict.stderr


@pytest.mark.parametrize(
    ("options", "decoder"),
    [
        ("greedy", Greedy()),
        ("sample --top-k 9", Sample(top_k=9)),
        ("beam --width 2 --groups 2 --length-penalty 1", Beam(2, groups=2, length_penalty=1)),
        ("best-first --max-nodes 20", BestFirst(20)),
        ("speculative --temperature 2 --max-draft 3", Speculative(base=Sample(2), max_draft=3)),
        ("jump-forward", JumpForward()),
        ("asap --temperature 2", Asap(2)),
        ("cars --max-attempts 99", Cars(max_attempts=99)),
        ("smc --particles 3", Smc(3)),
    ],
)
def test_each_decoder_is_the_librarys(run, folder, monkeypatch, options, decoder):
    used, schema = [], {"enum": [12, 21, 3]}
    monkeypatch.setattr(command, "generate", lambda *given, **named: used.append(named) or generate(*given, **named))
    result = run("--seed", "1", "--decoder", *options.split(), schema=json.dumps(schema))
    assert used[0]["decoder"] == decoder
    assert result.stdout == generate(folder, JsonSchema(schema), decoder=decoder, seed=1).text + "\n"


def test_a_draft_model_changes_no_greedy_output(run, folder):
    assert run("--decoder", "speculative", "--draft-model", str(folder)).stdout == run().stdout != ""


def test_explain_goes_to_standard_error_and_is_harmless(folder):
    arguments = ["regex", r"é\x1b\[5m[\s\S]", "--model", str(folder)]
    plain, result = (CliRunner().invoke(app, arguments + more, color=True) for more in ([], ["--explain"]))
    assert result.stdout == plain.stdout
    assert "\x1b[5m" not in result.stderr
    assert typer.style("\\u001b", fg="black", bg="red") in result.stderr
    masses = generate(folder, Regex(arguments[1]), explain=True).removed_mass
    assert f"{masses[3]:.1%} at token 4: é\\u001b«[»" in re.sub("\x1b.*?m", "", result.stderr)
    assert "«<EOS>»" in result.stderr
    wanted = generate(folder, Regex(arguments[1]), explain=True).wanted_tokens[3]
    assert f"» ({wanted.probability:.1%})" in result.stderr


def test_penalties_reach_the_decoder(run, monkeypatch):
    used = []
    monkeypatch.setattr(command, "generate", lambda *given, **named: used.append(named) or generate(*given, **named))
    flags = ["--frequency-penalty", "0.5", "--logit-bias", "7=-2", "--logit-bias", "9=1"]
    options = {"frequency_penalty": 0.5, "logit_bias": {7: -2, 9: 1}}
    for more in [], ["--temperature", "2"], ["--decoder", "greedy", "--presence-penalty=1", "--repetition-penalty=2"]:
        assert run(*flags, *more).exit_code == 0
    assert [each["decoder"] for each in used] == [
        Speculative(base=Greedy(**options)),
        Speculative(base=Sample(2.0, **options)),
        Greedy(presence_penalty=1, repetition_penalty=2, **options),
    ]


def test_a_loop_is_closed_and_reported_unless_it_is_kept(run):
    zero, quote = tiny_tokenizer().encode('0"', add_special_tokens=False)
    options = "--max-tokens", "80", "--no-schema-in-prompt", "--logit-bias", f"{zero}=99", "--logit-bias", f"{quote}=50"
    schema = json.dumps(SCHEMA).replace("maxLength", "x-length")
    closed, kept = run(*options, schema=schema), run(*options, "--loops", "keep", schema=schema)
    assert json.loads(closed.stdout) == {"word": "0"}
    assert re.search(r"warning: loops: .*\(at /word\)", closed.stderr)
    assert len(json.loads(kept.stdout)["word"]) > 50


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--max-tokens", "2"], "shortest known output"),
        (["--prompt", "x" * 300], "more than the model's context"),
        (["--model", "/no/such/folder"], "cannot be loaded"),
        (["--dtype", "float7"], "not a torch type"),
        (["--device", "abacus"], "cannot be loaded"),
        (["--temperature", "1", "--top-p", "2"], "top_p is 2.0"),
        (["--top-k", "5"], "--temperature"),
        (["--logit-bias", "the=1"], "not a token id and a number"),
        (["--logit-bias", "99999=1"], "names token 99999"),
        (["--frequency-penalty", "inf"], "frequency_penalty is inf"),
        (["--decoder", "beam", "--presence-penalty", "1"], "does not apply to beam"),
        (["--decoder", "smc", "--loops", "close"], "Smc would lose"),
        (["--decoder", "speculative", "--top-k", "5"], "--temperature"),
        (["--decoder", "magic"], "best-first"),
        (["--width", "2"], "--decoder beam"),
        (["--decoder", "beam", "--temperature", "1"], "does not apply to beam"),
        (["--decoder", "beam", "--width", "0"], "width is 0"),
        (["--decoder", "speculative", "--draft-model", "/no/such/folder"], "--draft-model"),
        (["--output", "out.jsonl"], "Pass --input"),
    ],
)
def test_a_mistake_is_a_message(run, options, message):
    result = run(*options)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
