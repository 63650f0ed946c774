"""An argument is honoured or refused, and never taken for something else."""

import enum
import subprocess
import sys
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pydantic import BaseModel

import constrain
from constrain import Choice, Contains, Excludes, FunctionModel, InvalidError, Regex, Text, Tools
from support.reference import BYTES

SCORES = np.zeros(257)
SCORES[[256, *b'"]}7']] = 9, 8, 7, 6, 5


def model(prompts=None):
    def encode(text):
        (prompts or []).append(text)
        return list(text.encode())

    return FunctionModel(BYTES, lambda ids: SCORES, encode=encode)


class Flag(BaseModel):
    on: bool


class Colour(enum.StrEnum):
    RED = "red"
    BLUE = "blue"


@pytest.mark.parametrize("schema", [Flag, Colour, list[bool], Literal["a"], bool | None, {"enum": [1, 2]}])
def test_every_function_takes_what_generate_json_takes(schema):
    value, one = constrain.generate_json(model(), schema), constrain.generate(model(), schema)
    assert one.value == value
    assert [each.value for each in constrain.generate_many(model(), schema, n=2)] == [value] * 2
    for constraint in schema, [schema, schema]:
        assert [each.value for each in constrain.generate_batch(model(), constraint, ["a", "b"])] == [value] * 2
    assert "".join(constrain.stream(model(), schema)) == one.text


@pytest.mark.parametrize("ambiguous", ["[0-9]", '{"type": "integer"}', {"a", "b"}, None])
def test_what_could_be_another_constraint_is_refused(ambiguous):
    for call in constrain.generate, constrain.stream, lambda *both: constrain.generate_batch(*both, ["a"]):
        with pytest.raises(TypeError, match="Wrap it in"):
            call(model(), ambiguous)


def read_prompts(given):
    prompts = [None]
    constrain.generate_batch(model(prompts), Regex("a"), given)
    return prompts[1:]


@pytest.mark.parametrize("frame", [pd.DataFrame, pa.table])
@pytest.mark.parametrize(
    "read",
    [
        lambda given: Choice(given).options,
        lambda given: Contains(given).phrases,
        lambda given: Excludes(given).phrases,
        lambda given: Text(stop=given).stop,
        lambda given: constrain.choose(model(), given),
        read_prompts,
    ],
)
def test_a_data_frame_is_its_only_column(frame, read):
    one = frame({"label": ["yes", "no"]})
    assert list(read(one)) == list(read(one["label"])) == ["yes", "no"]
    with pytest.raises(InvalidError, match=r"\['label', 'id'\].*frame\[name\]"):
        read(frame({"label": ["yes", "no"], "id": ["1", "2"]}))


@pytest.mark.parametrize("frame", [pd.DataFrame, pa.table])
def test_other_places_for_a_data_frame(frame):
    table = frame({"city": ["Oslo"], "size": [1]})
    sql = constrain.bundled("sql", database={"t": table})
    assert [bool(constrain.validate(f"SELECT {name} FROM t", sql)) for name in ("city", "Oslo")] == [True, False]
    assert Tools(frame({"tool": [{"name": "f"}]})).definitions == Tools([{"name": "f"}]).definitions
    with pytest.raises(InvalidError, match=r"^seed: this"):
        constrain.generate_batch(model(), Regex("a"), ["a", "b"], seed=frame({"0": [1, 2], "1": [3, 4]}))
    with pytest.raises(TypeError, match=r"^parts"):
        constrain.infill(model(), Text(), table)


@pytest.mark.parametrize("prompts", ["ab", {"a", "b"}, {"text": ["a", "b"]}])
def test_prompts_are_an_ordered_list(prompts):
    with pytest.raises(TypeError, match="not a list"):
        read_prompts(prompts)


def test_no_part_of_a_message_is_dropped():
    (shown,) = read_prompts([[{"role": "assistant", "tool_calls": [{"name": "f"}]}, {"role": "tool", "content": "7"}]])
    assert shown == '{"name": "f"}\n\n7'
    for message in {"parts": [{"text": "Hi"}]}, {"content": [{"type": "image_url"}]}:
        with pytest.raises((TypeError, constrain.UnsupportedError), match=r"^prompt\[0\]"):
            constrain.generate(model(), Regex("a"), [{"role": "user", **message}])


def test_the_decoders_load_on_first_use():
    code = "import constrain, sys; assert 'constrain.decoders' not in sys.modules; constrain.decoders.Beam()"
    subprocess.run([sys.executable, "-c", code], check=True)
