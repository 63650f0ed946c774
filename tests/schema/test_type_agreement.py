"""pydantic is the oracle: what it reads can be written, what is written it reads, and `validate` says as it does."""

import json
import random

import pytest

import constrain
from constrain import JsonSchema
from generation.scripted_models import wanting
from support.reference import BYTES, accepts, allowed
from support.type_cases import CASES, adapter_of, is_read, texts_of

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
    assert [text for text in written if not accepts(compiled, text)] == []
    for text in rng.sample(written, 3):
        assert constrain.generate_json(wanting(text), annotation, max_tokens=400) == adapter.validate_json(text)

    exact = constrain.compile(JsonSchema.exact(annotation), BYTES)
    for length in 0, 1, 2, 3, 5, 8, 13, 21, 34, 55:
        data = rng.choice(valid).encode()
        for start in b"", data[: rng.randrange(len(data))]:
            text = walk(compiled, rng, start, length)
            assert is_read(adapter, text), text
            assert accepts(exact, text), text
