import json
import random

import numpy as np
import pydantic
import pytest

from constrain import (
    BudgetError,
    BudgetWarning,
    Check,
    FunctionModel,
    JsonSchema,
    OutputError,
    Regex,
    generate,
    load,
    stream,
    stream_json,
)
from constrain.api.partial_json import PartialJson
from constrain.decoders import Beam, Sample
from support.tiny_models import tiny_network, tiny_tokenizer
from tokenizer_index import Vocabulary

BYTES = Vocabulary([*(bytes([byte]) for byte in range(256)), None], eos_ids=[256])


class Person(pydantic.BaseModel):
    name: str
    age: int


def reciting(text, calls=None):
    """A model that wants to write `text`, a byte at a time."""
    tokens = [*text.encode(), 256]

    def logits(ids):
        if calls is not None:
            calls.append(len(ids))
        return 9.0 * (np.arange(257) == tokens[min(len(ids), len(tokens) - 1)])

    return FunctionModel(BYTES, logits)


def is_start_of(partial, whole):
    """Only the last member of an array or an object may be unfinished."""
    if type(partial) is not type(whole):
        return False
    if isinstance(partial, dict):
        return list(partial) == list(whole)[: len(partial)] and is_start_of([*partial.values()], [*whole.values()])
    if isinstance(partial, list) and partial:
        last = len(partial) - 1
        return last < len(whole) and partial[:last] == whole[:last] and is_start_of(partial[last], whole[last])
    return whole[: len(partial)] == partial if isinstance(partial, str | list) else partial == whole


def random_value(rng, depth=3):
    def text():
        return "".join(rng.choices('a1"\\u\n{}[],: é😀', k=rng.randrange(5)))

    kind = rng.randrange(5 if depth else 3)
    if kind < 3:
        return [text(), rng.choice([0, -12, 1.5e-9, 10**30, 1e22]), rng.choice([True, False, None])][kind]
    members = [random_value(rng, depth - 1) for _ in range(rng.randrange(4))]
    return members if kind == 3 else {text(): member for member in members}


def test_a_partial_value_never_contradicts_a_later_one():
    rng = random.Random(0)
    for _ in range(500):
        whole = random_value(rng)
        text = json.dumps(whole, ensure_ascii=rng.random() < 0.5, indent=rng.choice([None, 1])) + " "
        partial, values, read = PartialJson(), [], 0
        while read < len(text):
            piece = text[read : (read := read + rng.choice([1, 1, 4]))]
            if partial.extend(piece):
                values.append(partial.value())
        assert values[-1] == whole
        assert all(map(is_start_of, values, values[1:])), text


def test_values_grow_and_end_with_the_validated_one():
    assert list(stream_json(reciting('{"name": "Zoë", "age": 123}'), Person)) == [
        {},
        *({"name": name} for name in ["", "Z", "Zo", "Zoë"]),
        {"name": "Zoë", "age": 123},
        Person(name="Zoë", age=123),
    ]
    assert list(stream_json(reciting("-123"), int)) == [-123]
    assert list(stream_json(reciting("null"), {"type": "null"})) == [None]


def test_a_caller_may_change_what_it_is_given():
    seen = []
    for value in stream_json(reciting("[[1], 2]"), list):
        seen.append(json.dumps(value))
        value.append("mine")
    assert seen == ["[]", "[[]]", "[[1]]", "[[1], 2]", "[[1], 2]"]


def test_pieces_are_whole_characters_and_come_before_the_next_model_call():
    calls = []
    pieces = stream(reciting("aé😀b", calls), Regex(".*"))
    assert not calls
    assert [(piece, len(calls)) for piece in pieces] == [("a", 1), ("é", 3), ("😀", 7), ("b", 8)]


@pytest.mark.parametrize("options", [{}, {"decoder": Sample(), "seed": 1}, {"heal": True}, {"decoder": Beam(2)}])
@pytest.mark.parametrize("constraint", [Regex("c[α-ω😀-😎]{6}"), JsonSchema({"enum": [["naïve", 12], "ab€"]})])
def test_the_pieces_make_the_text_of_generate(constraint, options):
    model = load(tiny_network(), tiny_tokenizer())
    pieces = list(stream(model, constraint, "xab", **options))
    assert "".join(pieces) == generate(model, constraint, "xab", **options).text
    assert all(pieces)


def test_a_forced_ending_is_reported_at_the_end():
    model = reciting('"a long string"')
    with pytest.warns(BudgetWarning) as warned:
        assert list(stream_json(model, str, max_tokens=5))[-1] == "a l"
    assert warned[0].filename == __file__
    pieces = []
    with pytest.raises(OutputError, match="forced the ending"):
        pieces.extend(stream(model, JsonSchema(str), max_tokens=5, on_budget="raise"))
    assert "".join(pieces) == '"a l"'


def test_errors_come_as_early_as_they_can():
    model = reciting("aaa")
    with pytest.raises(BudgetError):
        stream(model, Regex("a{3}"), max_tokens=2)
    with pytest.raises(TypeError, match="not a JSON Schema"):
        stream_json(model, Regex("a"))
    pieces = stream(model, Regex("a{3}") & Check(complete=lambda text: False))
    assert next(pieces) == "a"
    with pytest.raises(OutputError, match="no token passes"):
        list(pieces)
