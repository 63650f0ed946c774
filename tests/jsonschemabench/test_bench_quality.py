import json
import os
from dataclasses import replace
from pathlib import Path

import jsonschema
import pytest

from jsonschemabench import generation, results
from jsonschemabench.cases import Selection
from jsonschemabench.errors import BenchError
from jsonschemabench.plots import save_plots
from jsonschemabench.quality.marking import mark
from jsonschemabench.quality.tasks import questions
from jsonschemabench.summary import summarise
from jsonschemabench.tables import print_report

FUNCTION = {
    "name": "geo.route",
    "parameters": {
        "type": "dict",
        "properties": {"to": {"type": "string"}, "via": {"type": "tuple", "items": {"type": "float"}}},
        "required": ["to"],
    },
}
FILES = {
    "gsm8k/test.jsonl": {"question": "How many?", "answer": "Many.\n#### -1,200"},
    "bbh/tracking_shuffled_objects_five_objects.json": {"examples": [{"input": "Who?", "target": "(C)"}]},
    "BFCL_v4_simple_python.json": {"id": "s0", "question": [[{"content": "To New York."}]], "function": [FUNCTION]},
    "possible_answer/BFCL_v4_simple_python.json": {
        "id": "s0",
        "ground_truth": [{"geo.route": {"to": ["New York, NY", "NYC"], "via": [[1.0, 2.0], ""]}}],
    },
}


@pytest.fixture
def folder(tmp_path):
    for name, contents in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(json.dumps(contents))
    return tmp_path


def call(**arguments):
    return json.dumps({"name": "geo.route", "arguments": arguments})


@pytest.mark.parametrize(
    ("task", "output", "status"),
    [
        ("gsm8k", '{"reasoning": "", "answer": -1200.0}', "right"),
        ("gsm8k", 'Sure:\n```json\n{"answer": "-1,200"}\n```', "right"),
        ("gsm8k", '{"answer": 1200}', "wrong"),
        ("gsm8k", '{"answer": -1200', "invalid"),
        ("shuffled_objects", '{"answer": "(C)"}', "right"),
        ("shuffled_objects", '{"reasoning": "C"}', "wrong"),
        ("bfcl", call(to="new york NY"), "right"),
        ("bfcl", call(to="NYC", via=[1, 2]), "right"),
        ("bfcl", call(to="NYC", via=[True, 2]), "wrong"),
        ("bfcl", call(to="NYC", by="car"), "wrong"),
        ("bfcl", call(via=[1, 2]), "wrong"),
        ("bfcl", call(to="NYC").replace("geo.", ""), "wrong"),
    ],
)
def test_marking(folder, task, output, status):
    (question,) = Selection((task,)).choose(questions(folder))
    assert mark(question, output.encode())["status"] == status


def test_last_letters_needs_no_data():
    cases = Selection().choose(questions(None))
    assert len({case.turns[-1] for case in cases}) == 150
    for case in cases:
        assert json.loads(case.answer) == "".join(word[-1] for word in case.turns[-1].split()[-4:])


def test_bad_data_is_named(folder):
    with pytest.raises(BenchError, match="its answers are missing"):
        (folder / "possible_answer/BFCL_v4_simple_python.json").unlink() or questions(folder)
    (folder / "gsm8k/test.jsonl").write_text('{"problem": 1}')
    with pytest.raises(BenchError, match=r"test\.jsonl: it is not laid out as published"):
        questions(folder / "gsm8k")


@pytest.mark.skipif("CONSTRAIN_TEST_DATA" not in os.environ, reason="CONSTRAIN_TEST_DATA names no folder")
def test_the_published_data_is_read_and_the_worked_examples_fit_their_schemas():
    cases = Selection().choose(questions(Path(os.environ["CONSTRAIN_TEST_DATA"], "quality.tar.xz")))
    sizes = {task: sum(case.split == task for case in cases) for task in ("shuffled_objects", "gsm8k", "bfcl")}
    assert sizes == {"shuffled_objects": 250, "gsm8k": 1319, "bfcl": 400}
    for case in {case.split: case for case in cases if case.split != "bfcl"}.values():
        for reply in *case.turns[1::2], json.dumps({"reasoning": "", "answer": json.loads(case.answer)}):
            jsonschema.validate(json.loads(reply), json.loads(case.schema))


def test_where_the_free_output_fits_the_constrained_one_is_the_same(smollm2_model, folder, monkeypatch):
    monkeypatch.setattr("transformers.AutoModelForCausalLM.from_pretrained", lambda *_, **__: smollm2_model.network)
    hooks = dict(smollm2_model.network._forward_hooks)
    monkeypatch.setattr(smollm2_model.network, "_forward_hooks", type(smollm2_model.network._forward_hooks)(hooks))
    monkeypatch.setattr(generation, "_WARM_UP_TOKENS", 1)
    (question,) = Selection(("gsm8k",)).choose(questions(folder))
    turns = ("1 + 1?", '{"reasoning": "Add.", "answer": 2}', "2 + 1?", '{"reasoning": "Add.", "answer": 3}', "2 + 2?")
    question = replace(question, turns=turns)
    texts = []
    for engine in "none", "constrain":
        run = generation.Generate(engine, "HuggingFaceTB/SmolLM2-135M-Instruct", "cpu", "float32", 48, None)
        row = {name: value for part in run(question) for name, value in part.items()}
        assert row["status"] in ("right", "wrong"), row["text"]
        texts.append(row["text"])
    jsonschema.validate(json.loads(texts[1]), json.loads(question.schema))
    assert texts[0] == texts[1]


def test_the_gain_is_paired_and_forced_endings_are_counted_apart(tmp_path, capsys):
    def row(engine, number, is_right, ending="own"):
        named = {"engine": engine, "engine_version": "", "split": "gsm8k", "name": str(number)}
        return results.Result(**named, status="right" if is_right else "wrong", ending=ending, text=str(is_right))

    ours = [row("constrain", n, 2 <= n < 16, "forced" if n in (15, 16) else "own") for n in range(40)]
    found = results.Results(
        results.Header(command="quality", cases=40, settings={}), ours + [row("none", n, n < 10) for n in range(40)]
    )
    figures = summarise(found)["counts"]
    assert figures["none"]["all"]["gain"] is None
    expected = {"accuracy": 0.35, "gain": 0.1, "same_text": 32, "forced": 2, "forced_right": 1}
    # With half a pair added to each cell: 4 / 42, give or take 1.96 * sqrt(9 - 16 / 42) / 42.
    expected |= {"gain_low": -0.0418, "gain_high": 0.2322}
    assert {name: figures["constrain"]["all"][name] for name in expected} == pytest.approx(expected, abs=1e-4)
    print_report(found, 1)
    assert "the gain over none" in capsys.readouterr().out
    assert len(save_plots(found, tmp_path, "run")) == 1
