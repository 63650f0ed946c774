"""A GGUF file as a model. Oracle: the `Llama`'s own pass over the whole text."""

import json
import random
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from gguf_files import write_from_transformers, write_hybrid, write_random
from llama_cpp import Llama
from typer.testing import CliRunner

import constrain
from constrain import BudgetError, Choice, Regex, Tools, UnsupportedError
from constrain.cli import app
from constrain.decoders import Beam, BestFirst, Cars, Greedy, Sample, Smc
from constrain.models.gguf import sequences
from support.questions import random_question

README = Path(__file__).parents[2] / "README.md"
WORD = Regex("[a-z]{6}")
PERSON = {"properties": {"name": {"type": "string"}, "age": {"type": "integer"}}, "required": ["name", "age"]}


@pytest.fixture(scope="module")
def files(tmp_path_factory, smollm2_model, mistral_tokenizer):
    folder = tmp_path_factory.mktemp("gguf")
    write_from_transformers(folder / "smollm2.gguf", smollm2_model.network, smollm2_model.tokenizer)
    write_random(folder / "random.gguf", mistral_tokenizer)
    write_hybrid(folder / "hybrid.gguf", smollm2_model.tokenizer)
    return {path.stem: path for path in folder.iterdir()}


def open_llama(path, **options):
    return Llama(str(path), **{"n_ctx": 512, "n_threads": 1, "n_threads_batch": 1, "verbose": False} | options)


def assert_own_pass(llama, prompt, outputs, rows):
    for output, row in zip(outputs, rows, strict=True):
        llama.reset()
        llama.eval([*prompt, *output])
        np.testing.assert_allclose(row, llama.scores[llama.n_tokens - 1], atol=0.05)


@pytest.mark.parametrize("kind", ["random", "hybrid"])
def test_any_questions_of_a_batch_with_few_sequences_and_cells(files, kind, monkeypatch):
    monkeypatch.setattr(sequences, "_SEQUENCES", 9)
    monkeypatch.setattr(sequences, "_FIRST_CELLS", 256)
    llama, rng, rows = open_llama(files[kind], logits_all=True), random.Random(kind), []
    model = constrain.load(llama)
    batch = model.batch(3)
    for _ in range(25):
        while len(rows) < 3:
            prompt = [*range(20, 20 + rng.randrange(1, 60)), *rng.choices(range(100, 200), k=rng.choice([0, 1, 150]))]
            rows.append((batch.start(prompt), prompt, [()]))
        questions = [(session, random_question(rng, history)) for session, _, history in rows]
        for (_, prompt, _), (_, outputs), logits in zip(rows, questions, batch.score(questions), strict=True):
            assert_own_pass(llama, prompt, outputs, logits)
        if rng.random() < 0.4:
            batch.release(rows.pop(0)[0])
    assert model._reader._cells > 256


@pytest.mark.parametrize("kind", ["random", "hybrid"])
@pytest.mark.parametrize("decoder", [None, Sample(), Beam(30), BestFirst(max_nodes=40), Smc(), Cars()], ids=repr)
def test_every_decoder(files, kind, decoder):
    result = constrain.generate(files[kind], Choice(["yes", "no", "maybe"]), "Well?", decoder=decoder, seed=0)
    assert result.text in ("yes", "no", "maybe")


def test_drafts_batches_and_streams_give_the_text_of_greedy(files, smollm2_model):
    model, prompts = constrain.load(files["smollm2"]), ["Maria Lopez is 34.", "Alan Turing died at 41."]
    plain = [constrain.generate(model, PERSON, prompt, decoder=Greedy()) for prompt in prompts]
    drafted = constrain.generate(model, PERSON, prompts[0])
    assert drafted.text == plain[0].text == constrain.generate(smollm2_model, PERSON, prompts[0]).text
    assert drafted.model_calls < plain[0].model_calls / 2
    assert [row.text for row in constrain.generate_batch(model, PERSON, prompts)] == [each.text for each in plain]
    assert "".join(constrain.stream(model, PERSON, prompts[0])) == drafted.text
    tools = Tools([{"name": "add", "parameters": PERSON}], tool_choice="add")
    assert constrain.generate(model, tools, prompts[0], max_tokens=80).value[0]["name"] == "add"


def test_its_prompts_are_those_of_transformers(files, smollm2_model):
    model, question = constrain.load(files["smollm2"]), {"role": "user", "content": "Née à Zürich?"}
    for messages in [question], [question, {"role": "assistant", "content": "Oui, "}]:
        assert model.encode(messages) == smollm2_model.encode(messages)


def test_a_sentencepiece_output_may_begin_with_its_dummy_space(files):
    model = constrain.load(files["random"])
    matcher = constrain.compile(Choice(["yes"]), model.vocabulary).matcher()
    assert all(map(matcher.advance, model.tokenize("yes")))


def test_the_readmes_example_runs_from_a_file_without_torch(files):
    example = re.search(r"```python\n(.*?)```", README.read_text(), re.DOTALL)[1]
    code = example.replace("HuggingFaceTB/SmolLM2-135M-Instruct", str(files["smollm2"]))
    code += "import sys; assert not {'torch', 'transformers'} & sys.modules.keys()"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert result.stdout == "Person(name='Maria Lopez', age=34)\nPerson budget\n"


def test_the_command_answers_a_file_and_continues_it(files, tmp_path):
    (tmp_path / "in.jsonl").write_text('"Maria Lopez is 34."\n')
    options = ["--input", tmp_path / "in.jsonl", "--output", tmp_path / "out.jsonl", "--model"]
    results = [
        CliRunner().invoke(app, list(map(str, ["json", json.dumps(PERSON), *options, files[kind]])))
        for kind in ("smollm2", "smollm2", "hybrid")
    ]
    assert [result.exit_code for result in results] == [0, 0, 2]
    assert json.loads((tmp_path / "out.jsonl").read_text())["value"] == {"name": "Maria Lopez", "age": 34}


def test_what_is_refused(files, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.gguf"):
        constrain.load(tmp_path / "absent.gguf")
    with pytest.raises(TypeError, match="precision"):
        constrain.load(files["random"], dtype="float32")
    model = constrain.load(llama := open_llama(files["random"], n_ctx=256))
    with pytest.raises(BudgetError, match="context"):
        constrain.generate(model, WORD, [5] * 300)
    with pytest.raises(UnsupportedError, match="only text"):
        constrain.generate(model, WORD, [{"role": "user", "content": [{"type": "image", "path": "a.png"}]}])
    constrain.generate(model, WORD, "Hi")
    llama.close()
    with pytest.raises(ValueError, match="closed"):
        constrain.generate(model, WORD, "Hi")
