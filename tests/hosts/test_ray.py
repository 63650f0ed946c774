"""A real Ray cluster on this machine runs SmolLM2, and a toy model where many rows are needed."""

import json
import os
import re
import sys
from pathlib import Path

# Despite its name, this keeps Ray on the loopback address on every system. Ray reads it on import.
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"

import jsonschema
import numpy as np
import pyarrow as pa
import pytest
import ray
from huggingface_hub.constants import HF_HOME
from pydantic import BaseModel, field_validator

import constrain
from constrain import Choice, JsonSchema, Regex
from constrain.decoders import Sample
from constrain.integrations.ray import extract_dataset, generate_dataset
from tokenizer_index import Vocabulary

ROOT = Path(__file__).parents[2]
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
PATTERN = "<[a-z]{8}>"
PERSON = {
    "type": "object",
    "properties": {"name": {"type": "string"}, "age": {"type": "integer", "minimum": 0, "maximum": 120}},
    "required": ["name", "age"],
    "additionalProperties": False,
}
ADDED = {"output": pa.string(), "output_finish": pa.string(), "output_error": pa.string()}


@pytest.fixture(scope="module", autouse=True)
def cluster(tmp_path_factory):
    # Even with usage statistics off, Ray asks the clouds' metadata services where it runs, unless it finds this file.
    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", HF_HOME)
        patch.setenv("HOME", str(home))
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])  # Actors cannot import this file.
        ray.init(address="local", num_cpus=4, include_dashboard=False, object_store_memory=200_000_000)
        try:
            assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]
            ray.data.DataContext.get_current().enable_progress_bars = False
            yield
        finally:
            ray.shutdown()


def toy_model():
    """It spells in bytes, is all but indifferent, likes to repeat a prompt's first byte, and chokes on "!"."""

    def logits(token_ids):
        if token_ids[:1] == [ord("!")]:
            raise RuntimeError("choked on \ud800")
        return 0.1 * np.isin(np.arange(257), token_ids[:1])

    vocabulary = Vocabulary([*(bytes([byte]) for byte in range(256)), None], eos_ids=[256])
    return constrain.FunctionModel(vocabulary, logits, encode=lambda text: list(text.encode()), context_length=64)


def smollm2():
    return constrain.load(SMOLLM2, dtype="float32")


def no_model():
    raise AssertionError("A model was loaded.")


def dataset_of(prompts, blocks=1, **columns):
    table = pa.table({"id": range(len(prompts)), "prompt": prompts, **columns})
    return ray.data.from_arrow(table, override_num_blocks=blocks)


def rows_of(dataset):
    return sorted(dataset.take_all(), key=lambda row: row["id"])


def test_extraction_gives_records_with_their_fields_and_a_bad_row_fails_alone():
    dataset = dataset_of(["Ada Lovelace is 36.", None, " "])
    good, *bad = rows_of(extract_dataset(smollm2, PERSON, dataset, text="prompt", threshold=0.01, num_cpus=1))
    assert json.loads(good["output"]) == {"name": "Ada Lovelace", "age": 36}
    assert json.loads(good["output_fields"])["/age"]["span"] == [16, 18]
    assert [(row["output"], row["output_error"][:26]) for row in bad] == [
        (None, "InvalidError: text: it is "),
    ] * 2
    with pytest.raises(ValueError, match="text: the data set has no column 'text'"):
        extract_dataset(no_model, PERSON, dataset)
    with pytest.raises(constrain.InvalidError, match="breaks the schema"):
        extract_dataset(no_model, PERSON, dataset, text="prompt", examples=[("x", {})])


def test_smollm2_extracts_records_in_two_actors(tmp_path):
    def load_and_sign():
        (tmp_path / str(os.getpid())).open("x").close()  # A second load in the same actor would raise.
        return smollm2()

    people = list(zip(["Ada Lovelace", "Alan Turing", "Maria Lopez"] * 4, range(30, 42), strict=True))
    texts = [f"Extract the person: {name}, age {age}." for name, age in people]
    results = generate_dataset(load_and_sign, JsonSchema(PERSON), dataset_of(texts, 3), batch_size=1, actors=2)
    for row, (name, age) in zip(rows_of(results), people, strict=True):
        jsonschema.validate(json.loads(row["output"]), PERSON)
        assert json.loads(row["output"]) == {"name": name, "age": age}
        assert (row["output_finish"], row["output_error"]) == ("complete", None)
    assert len(list(tmp_path.iterdir())) == 2


def test_smollm2_in_float32_draws_the_same_however_rows_are_batched():
    chats = [[{"role": "user", "content": f"Name a {thing}."}] for thing in ("fruit", "city", "tool", "bird", "river")]
    options = {"decoder": Sample(), "seed": 3, "max_tokens": 6}
    runs = [
        rows_of(generate_dataset(smollm2, Regex("[A-Za-z ]+"), dataset_of(chats), batch_size=size, **options))
        for size in (1, 4)
    ]
    assert runs[0] == runs[1]
    assert all(re.fullmatch("[A-Za-z ]+", row["output"]) for row in runs[0])


def test_a_seed_depends_on_neither_blocks_nor_order_nor_actors():
    prompts = [f"row {index}" for index in range(40)]

    def outputs(dataset, **options):
        rows = rows_of(generate_dataset(toy_model, Regex(PATTERN), dataset, decoder=Sample(), **options))
        return [row["output"] for row in rows]

    first = outputs(dataset_of(prompts), seed=1)
    assert all(re.fullmatch(PATTERN, text) for text in first)
    assert len(set(first)) == len(prompts)
    assert outputs(dataset_of(prompts, 7).sort("id", descending=True), seed=1, batch_size=1, actors=2) == first
    assert not set(first) & set(outputs(dataset_of(prompts), seed=2))


def test_a_column_of_seeds_gives_what_generate_gives():
    dataset = dataset_of(["same"] * 5, draw=[0, 1, 2, None, -1])
    *rows, null, negative = rows_of(generate_dataset(toy_model, Regex(PATTERN), dataset, decoder=Sample(), seed="draw"))
    for seed, row in enumerate(rows):
        assert (
            row["output"] == constrain.generate(toy_model(), Regex(PATTERN), "same", decoder=Sample(), seed=seed).text
        )
    assert null["output_error"].startswith("ValueError: seed: it is null")
    assert negative["output_error"].startswith("ValueError: seed: -1 is not a seed")


class Word(BaseModel):
    word: str

    @field_validator("word")
    @classmethod
    def refuse_z(cls, word):
        if "z" in word:
            raise ValueError("no z")
        return word


def test_a_failed_row_keeps_its_input_and_holds_its_error():
    cases = {
        "a": None,
        None: "ValueError: prompt: it is null",
        "long" * 20: "BudgetError: prompt: it takes 80 tokens",
        "!": r"RuntimeError: choked on \ud800",
        "z": "OutputError: output: it satisfies the schema but fails the type's validation",
        "": "IndexError: string index out of range",
        "b": None,
    }

    def prompt(row):
        return None if row["prompt"] is None else row["prompt"][0] + row["prompt"][1:]

    options = {"prompt": prompt, "max_tokens": 14, "schema_in_prompt": False}
    rows = rows_of(generate_dataset(toy_model, JsonSchema(Word), dataset_of(list(cases)), **options))
    for row, (text, error) in zip(rows, cases.items(), strict=True):
        assert row["prompt"] == text
        if error is None:
            assert (json.loads(row["output"]), row["output_finish"]) == ({"word": text * 2}, "budget")
            assert row["output_error"] is None
        else:
            assert (row["output"], row["output_finish"]) == (None, None)
            assert row["output_error"].startswith(error)


def test_columns_have_the_same_types_in_every_block(tmp_path):
    extra = {"small": pa.array([None] * 4 + [1] * 4, pa.int8()), "nested": [{"tags": [b"\xff"]}] * 8}
    dataset = dataset_of([None] * 4 + ["a"] * 4, 2, **extra)
    schema = dataset.schema().base_schema
    results = generate_dataset(toy_model, Choice(["a", "b"]), dataset, batch_size=1).materialize()
    blocks = ray.get(results.to_arrow_refs())
    assert sorted(block["output"].null_count for block in blocks) == [0, 4]
    for block in blocks:
        assert {field.name: field.type for field in block.schema} == {each.name: each.type for each in schema} | ADDED
    results.write_parquet(tmp_path)
    assert rows_of(ray.data.read_parquet(tmp_path)) == rows_of(results)


def test_messages_do_not_get_their_neighbours_fields():
    def model_that_echoes_fields():
        model = toy_model()
        model.encode = lambda messages: list(str(len(messages[0])).encode())
        return model

    chats = [[{"role": "user", "content": "a"}], [{"role": "user", "content": "a", "name": "Ada"}]]
    rows = rows_of(generate_dataset(model_that_echoes_fields, Regex("[0-9]"), dataset_of(chats)))
    assert [row["output"] for row in rows] == ["2", "3"]


def test_constraints_of_every_kind_reach_the_actors_and_steps_chain():
    constraints = {
        "sum": constrain.bundled("arithmetic"),
        "both": "<" + (Regex("[a-z]{4}") & constrain.Contains(["q"])) + ">",
        "checked": Regex("[a-z]{4}") & constrain.Check(prefix=lambda text: "a" not in text),
    }
    dataset = dataset_of(["7", "a"])
    for name, constraint in constraints.items():
        dataset = generate_dataset(toy_model, constraint, dataset, output=name, max_tokens=6)
    seven, letter = rows_of(dataset)
    assert re.fullmatch("7+", seven["sum"])
    assert re.fullmatch("<(?=.*q)[a-z]{4}>", letter["both"])
    assert re.fullmatch("[b-z]{4}", letter["checked"])


def test_an_empty_data_set():
    dataset = dataset_of(["a"]).filter(lambda row: False)
    assert generate_dataset(toy_model, Regex(PATTERN), dataset).take_all() == []


@pytest.mark.parametrize(
    ("schema", "error"),
    [
        ({"type": "integer", "minimum": 2, "maximum": 1}, constrain.UnsatisfiableError),
        ({"type": "string", "pattern": r"(a)\1"}, constrain.UnsupportedError),
        ({"type": "object", "properties": {"optional": {"$ref": "#/nowhere"}}}, constrain.InvalidError),
    ],
)
def test_a_bad_schema_fails_on_the_driver(schema, error):
    constraint = JsonSchema(schema)
    with pytest.raises(error):
        generate_dataset(no_model, constraint, dataset_of(["a"]))


@pytest.mark.parametrize(
    "mistake",
    [
        {"model": toy_model()},
        {"constraint": "a"},
        {"dataset": ["a"]},
        {"prompt": "text"},
        {"prompt": 0},
        {"output": "id"},
        {"output": None},
        {"seed": "draw"},
        {"seed": -1},
        {"decoder": "greedy"},
        {"max_tokens": 1.5},
        {"limits": 10},
        {"batch_size": 0},
        {"actors": True},
    ],
    ids=lambda mistake: next(iter(mistake)),
)
def test_a_bad_argument_fails_on_the_driver(mistake):
    arguments = {"model": no_model, "constraint": Regex("a"), "dataset": dataset_of(["a"])}
    with pytest.raises((TypeError, ValueError), match=f"^{next(iter(mistake))}: "):
        generate_dataset(**arguments | mistake)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"max_tokens": 2}, "Pass max_tokens=10 or more"),
        ({"model": no_model}, "A model was loaded"),
        ({"prompt": "text"}, "the data set has no column 'text'"),
    ],
)
def test_a_mistake_that_would_fail_every_row_fails_the_job(mistake, message):
    dataset = dataset_of(["a"]).map(lambda row: row)  # Its columns are unknown until it runs.
    results = generate_dataset(**{"model": toy_model, "constraint": Regex(PATTERN), "dataset": dataset} | mistake)
    with pytest.raises(ray.exceptions.RayError, match=message):
        results.take_all()


def test_the_manual(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for snippet in re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "ray.md").read_text(), re.DOTALL):
        exec(snippet, names)
    printed = capsys.readouterr().out.splitlines()
    assert {"name='Ada Lovelace' age=36", "name='Alan Turing' age=41"} <= set(printed)
    assert sorted(row["era"] in ("Victorian", "modern") for row in names["labelled"].take_all()) == [True, True]


def test_loops_retries_and_explanations():
    class Word(BaseModel):
        text: str

        @field_validator("text")
        @classmethod
        def is_long_enough(cls, text):
            assert text != "a"
            return text

    def model():
        scores = np.zeros(257)
        scores[[*b'a"}']] = 3, 2, 1
        return constrain.FunctionModel(toy_model().vocabulary, lambda token_ids: scores)

    rows = ray.data.from_items([{"prompt": [1]}])
    (row,) = generate_dataset(model, JsonSchema(Word), rows, max_tokens=99, retries=3, explain=True).take_all()
    explanation = json.loads(row["output_explanation"])
    assert (row["output_finish"], row["output_error"]) == ("budget", None)
    assert [each["cause"] for each in explanation["interventions"]][:2] == ["loop", "retry"]
    assert explanation["contested"][0]["wanted"] == "a"
    with pytest.raises(constrain.UnsupportedError, match="loops"):
        generate_dataset(no_model, Regex(PATTERN), rows, loops="close")
