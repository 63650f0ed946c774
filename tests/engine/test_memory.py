"""What is kept for a vocabulary stays near `Limits.cache_bytes`, by the allocator's own count."""

import gc
import json
import tracemalloc

import numpy as np
import pytest

import constrain
from constrain import JsonSchema, Limits
from constrain.engine.compiled import dfa_of
from support.workloads import forget_everything
from tokenizer_index import Vocabulary

LIMIT = 4 << 20


def record(number):
    keys = [f"key {number} {at}" for at in range(12)]
    kinds = [{"type": "string"}, {"type": "integer"}, {"type": "array", "items": {"type": "boolean"}}] * 4
    return {"properties": dict(zip(keys, kinds, strict=True))}, dict(zip(keys, ["a b", 12, [True]] * 4, strict=True))


WORKLOADS = {
    "counted strings": (lambda number: ({"type": "string", "maxLength": 900 + number}, "some words " * 40), 150),
    "records": (record, 70),
    "unique strings": (lambda number: ({"uniqueItems": True, "maxItems": 99 + number}, list("abcdefghij")), 25),
}


def serve(vocabulary, schema, value, limits):
    compiled, row = constrain.compile(JsonSchema(schema), vocabulary, limits=limits), np.zeros(2048, np.int32)
    tokens = vocabulary.trie.tokenize(json.dumps(value).encode())
    matcher = compiled.matcher(max_tokens=len(tokens) + 64)
    for token in tokens:
        matcher.fill_bitmask(row)
        assert matcher.advance(token)
    return compiled


@pytest.mark.parametrize("name", WORKLOADS)
def test_many_served_schemas_keep_to_the_limit(name, smollm2_vocabulary):
    (make, count), limits = WORKLOADS[name], Limits(cache_bytes=LIMIT)
    vocabulary = Vocabulary(smollm2_vocabulary.tokens, smollm2_vocabulary.eos_ids)
    serve(vocabulary, *make(0), Limits())  # Makes the trie, and this thread's buffers.
    tracemalloc.start()
    try:
        for number in range(count):
            for _ in range(2):  # The cache keeps the masks of one that comes twice.
                serve(vocabulary, *make(number), limits)
        forget_everything()
        gc.collect()
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert LIMIT / 8 < held < LIMIT


def test_one_callers_small_limit_leaves_the_caches_of_others_alone(smollm2_vocabulary):
    usual = dfa_of(serve(smollm2_vocabulary, *record(0), Limits()))
    masks, scans = dict(usual.masks), usual.trie.bytes_held
    serve(smollm2_vocabulary, *record(1), Limits(cache_bytes=1))
    assert (usual.masks.keys(), usual.trie.bytes_held) == (masks.keys(), scans)
