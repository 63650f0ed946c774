"""pydantic is the oracle: what it reads can be written, what is written it reads, and `validate` says as it does."""

import enum
import ipaddress
import json
import random
import re
from fractions import Fraction
from typing import Annotated, Literal

import pydantic
import pytest

import constrain
from constrain import InvalidError, JsonSchema, Lark, Regex, UnsupportedError
from support.reference import BYTES, accepts, allowed
from support.scripted_models import wanting
from support.type_cases import CASES, adapter_of, is_read, texts_of, where

NARROW = re.compile(r"xn--|\.[^@]* <|^20000000\.0")  # Punycode, a name with a dot, a large multiple with a point.
POOLS = b'"[]{},: ', b"0123456789.-", b"0123456789", bytes(range(128)), bytes(range(256))


def walk(compiled, rng, start, length):
    """A random output that begins with `start`, and has a forced ending after `length` more bytes."""
    matcher, text = compiled.matcher(), start
    assert all(map(matcher.advance, start))
    while len(text) < len(start) + length and (choices := sorted(allowed(matcher, BYTES) - set(BYTES.eos_ids))):
        pool = rng.choice(POOLS)
        byte = rng.choice([each for each in choices if each in pool] or choices)
        assert matcher.advance(byte)
        text += bytes([byte])
    return (text + matcher.completion()).decode()


def spellings(adapter, text):
    """As it was drawn, in ASCII, and as pydantic writes the value, if it can read that back."""
    value = adapter.validate_json(text)
    dumped = adapter.dump_json(value, by_alias=True, exclude_unset=True, warnings=False).decode()
    is_kept = is_read(adapter, dumped) and adapter.validate_json(dumped) == value
    respelt = [json.dumps(json.loads(each), ensure_ascii=False) for each in [dumped] * is_kept]
    return [text, json.dumps(json.loads(text)), *respelt]


@pytest.mark.parametrize("name", CASES)
def test_type_agrees_with_pydantic(name):
    (annotation, draw), rng = CASES[name], random.Random(name)
    adapter, constraint = adapter_of(annotation), JsonSchema(annotation)
    compiled, texts = constrain.compile(constraint, BYTES), texts_of(draw, rng, rounds=12)
    valid = [text for text in texts if is_read(adapter, text)]
    assert valid
    assert [text for text in texts if accepts(compiled, text)] == valid
    assert [text for text in texts if constrain.validate(text, constraint)] == valid

    written = [each for text in valid for each in spellings(adapter, text)]
    narrow = [text for text in dict.fromkeys(written) if not accepts(compiled, text)]
    assert [text for text in narrow if not NARROW.search(text)] == []
    for text in narrow:
        reports = constrain.generate(wanting(text), constraint, max_tokens=100).interventions
        assert {"string", "number"} & {each.cause for each in reports}, text
    for text in rng.sample([each for each in written if each not in narrow], 3):
        assert constrain.generate_json(wanting(text), annotation, max_tokens=400) == adapter.validate_json(text)

    exact = constrain.compile(JsonSchema.exact(annotation), BYTES)
    for length in 0, 1, 2, 3, 5, 8, 13, 21, 34, 55:
        data = rng.choice(valid).encode()
        for start in b"", data[: rng.randrange(len(data))]:
            text = walk(compiled, rng, start, length)
            assert is_read(adapter, text), text
            assert accepts(exact, text), text


Speed = enum.Enum("Speed", {"FAST": "fast"})


@pytest.mark.parametrize(
    "annotation",
    [
        pydantic.FilePath,
        pydantic.DirectoryPath,
        pydantic.NewPath,
        pydantic.ImportString,
        pydantic.Json[int],
        type[int],
        Literal[Speed.FAST],
        set[list[int]],
        dict[tuple[int, int], int],
        where(Fraction, multiple_of=2),
        where(pydantic.ByteSize, multiple_of=2),
        dict[where(float, multiple_of=0.5), int],
        dict[where(int, multiple_of=100_003), int],
        where(int | float, multiple_of=0.1),
        where(ipaddress.IPv4Address, gt=ipaddress.IPv4Address(5)),
        where(pydantic.Base64Str, max_length=4),
        Annotated[str, Lark('start: "(" start? ")"')],
    ],
    ids=str,
)
def test_what_no_mask_can_enforce_is_refused_by_its_field_before_the_model_runs(annotation):
    model = constrain.FunctionModel(BYTES, lambda ids: pytest.fail("the model was called"))
    with pytest.raises(UnsupportedError, match="odd"):
        constrain.generate_json(model, pydantic.create_model("Record", odd=(annotation, ...)))


def test_a_constraint_on_another_type_than_a_string_is_refused():
    with pytest.raises(InvalidError, match="applies to strings"):
        JsonSchema(Annotated[int, Regex("[0-9]")])


@pytest.mark.parametrize("seed", range(4))
def test_a_record_of_many_types_comes_out_as_the_model_meant_it(seed):
    rng = random.Random(seed)
    plain = [case for case in CASES.values() if not isinstance(case[0], pydantic.TypeAdapter)]
    for _ in range(8):
        cases = dict(zip(["a", "é", "c"], rng.sample(plain, 3), strict=True))
        record = pydantic.create_model("Record", **{name: (kind, ...) for name, (kind, _) in cases.items()})
        value = {
            name: json.loads(rng.choice([each for each in texts_of(draw, rng, 12) if is_read(adapter_of(kind), each)]))
            for name, (kind, draw) in cases.items()
        }
        for text in spellings(adapter := adapter_of(record), json.dumps(value, ensure_ascii=False)):
            result = constrain.generate(wanting(text), record, max_tokens=500)
            if result.value != adapter.validate_json(text):
                field = result.interventions[0].path.split("/")[1]
                assert NARROW.search(json.dumps(json.loads(text)[field])), (text, result.text)
