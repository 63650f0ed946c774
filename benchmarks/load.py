"""What ten times the schema, the output or the batch costs, and the memory held after many distinct schemas.

python benchmarks/load.py [scaling] [memory]
"""

import gc
import json
import multiprocessing
import random
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import psutil
from llama_models.llama3.tokenizer import Tokenizer

import constrain
from constrain import Constraint, JsonSchema
from tokenizer_index import Vocabulary

ENCODING = Tokenizer.get_instance().model
VOCABULARY = Vocabulary.from_tiktoken(ENCODING)
INTEGER, STRING = {"type": "integer"}, {"type": "string"}
Case = tuple[Constraint, Any, int]
"""A constraint, a value that it takes, and how many matchers read that side by side."""


def words(count: int, seed: int = 0) -> list[str]:
    rng = random.Random(seed)
    return ["".join(rng.choices("abcdefghijklmnopqrstuvwxyz", k=9)) for _ in range(count)]


def record(keys: list[str], value: dict[str, Any] = INTEGER, **more: Any) -> dict[str, Any]:
    return {"type": "object", "properties": {key: dict(value) for key in keys}, **more}


def each_of(keyword: str, count: int) -> Case:
    branches = [record([key], additionalProperties=keyword == "allOf") for key in words(count)]
    return JsonSchema.exact({keyword: branches}), {words(1)[0]: 1}, 1


def unique(items: dict[str, Any], values: list[Any]) -> Case:
    return JsonSchema({"type": "array", "items": items, "uniqueItems": True}), values, 1


CASES: dict[str, tuple[int, Callable[[int], Case]]] = {
    "schema: properties": (3000, lambda n: (JsonSchema(record(words(n), record(words(3)))), {words(1)[0]: {}}, 1)),
    "schema: enum of strings": (20_000, lambda n: (JsonSchema({"enum": words(n)}), words(1)[0], 1)),
    "schema: enum of numbers": (2000, lambda n: (JsonSchema({"enum": list(range(0, 3 * n, 3))}), 300, 1)),
    "schema: anyOf": (300, lambda n: each_of("anyOf", n)),
    "schema: allOf": (300, lambda n: each_of("allOf", n)),
    "schema: patternProperties": (
        20,
        lambda n: (JsonSchema.exact({"patternProperties": {f"^{key}": INTEGER for key in words(n)}}), {"a": 1}, 1),
    ),
    "schema: dependentRequired": (
        100,
        lambda n: (JsonSchema.exact({"dependentRequired": {key: [key + "s"] for key in words(n)}}), {"a": 1}, 1),
    ),
    "output: items": (1000, lambda n: (JsonSchema({"items": record(["a", "b"])}), [{"a": 1, "b": 22}] * n, 1)),
    "output: string": (3000, lambda n: (JsonSchema(STRING | {"maxLength": 10**6}), " ".join(words(n)), 1)),
    "output: grammar": (1000, lambda n: (constrain.bundled("json"), [{"a": 1, "b": "c"}] * n, 1)),
    "output: undeclared keys": (300, lambda n: (JsonSchema({"type": "object"}), dict.fromkeys(words(n), 1), 1)),
    "output: unique strings": (100, lambda n: unique(STRING, words(n))),
    "output: unique numbers": (50, lambda n: unique(INTEGER, random.Random(0).sample(range(10**6), n))),
    "output: unique objects": (20, lambda n: unique(record(["a"], STRING), [{"a": word} for word in words(n)])),
    "batch": (100, lambda n: (JsonSchema(record(words(20))), dict.fromkeys(words(20), 12), n)),
}


def read(constraint: Constraint, tokens: list[int], count: int = 1) -> None:
    compiled = constrain.compile(constraint, VOCABULARY)
    matchers, rows = [compiled.matcher() for _ in range(count)], np.empty((count, VOCABULARY.bitmask_words), np.int32)
    for token in tokens:
        constrain.fill_bitmasks(matchers, rows)
        if not all(matcher.advance(token) for matcher in matchers):
            raise AssertionError(f"{constraint} refuses its text")


def seconds(name: str, size: int) -> float:
    constraint, value, count = CASES[name][1](size)
    tokens = ENCODING.encode(json.dumps(value))
    gc.collect()
    start = time.process_time()
    read(constraint, tokens, count)
    return time.process_time() - start


def scaling() -> None:
    """The least of three runs, each in a process of its own."""
    read(JsonSchema.exact({}), ENCODING.encode('{"a": [1, "b"]}'))
    read(constrain.Lark('start: "a"+'), ENCODING.encode("aa"))
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        for name, (size, _) in CASES.items():
            small, large = (min(pool.apply(seconds, (name, n)) for _ in range(3)) for n in (size, 10 * size))
            print(f"{name:28} {size:>6,} {small:7.3f} s {10 * size:>8,} {large:7.3f} s {large / small:6.1f} times")


def memory() -> None:
    """No two schemas share a key, a bound or a pattern."""
    for number in range(1, 20_001):
        name, size, code, kind = keys = words(4, seed=number)
        values = STRING | {"maxLength": 9 + number}, INTEGER | {"minimum": number}, {"pattern": f"^{code}-[0-9]+$"}
        schema = {"properties": dict(zip(keys, [*values, {"enum": keys}], strict=True)), "required": keys}
        value = {name: "some text", size: 2 * number, code: f"{code}-7", kind: name}
        for _ in range(1 + number % 2):  # The cache keeps the masks of a constraint that comes twice.
            read(JsonSchema(schema), ENCODING.encode(json.dumps(value)))
        if number % 2000 == 0:
            print(f"{number:>7,} schemas {psutil.Process().memory_info().rss >> 20:>5} MB", flush=True)


if __name__ == "__main__":
    for part in sys.argv[1:] or ["scaling", "memory"]:
        {"scaling": scaling, "memory": memory}[part]()
