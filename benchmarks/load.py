"""What ten times the input costs, how soon a limit refuses, and the memory held after many distinct schemas.

python benchmarks/load.py scaling texts decoders networks refusals memory

A time is the median of three runs, each in a process of its own.
"""

import argparse
import gc
import itertools
import json
import multiprocessing
import random
import re
import time
from collections.abc import Callable
from functools import reduce
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import psutil
from llama_models.llama3.tokenizer import Tokenizer

import constrain
from constrain import Constraint, Contains, Excludes, JsonSchema, Regex, Substring
from constrain.decoders import Beam, BestFirst, Cars, Greedy, Speculative
from tokenizer_index import Vocabulary

ENCODING = Tokenizer.get_instance().model
VOCABULARY = Vocabulary.from_tiktoken(ENCODING)
BYTES = Vocabulary([*(bytes([byte]) for byte in range(256)), None], eos_ids=[256])
PROSE = " ".join(" ".join(topics.values()).split())
"""The text of Python's own help."""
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
    "output: required keys": (
        100,
        lambda n: (JsonSchema(record(words(n), required=words(n))), dict.fromkeys(words(n), 1), 1),
    ),
    "output: required, any order": (
        100,
        lambda n: (JsonSchema.exact(record(words(n), required=words(n))), dict.fromkeys(words(n), 1), 1),
    ),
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
    small, make = CASES[name]
    constraint, value, count = make(small // 5)  # The first scans of the vocabulary would flatter the ratio.
    read(constraint, ENCODING.encode(json.dumps(value)), count)
    constraint, value, count = make(size)
    tokens = ENCODING.encode(json.dumps(value))
    gc.collect()
    start = time.process_time()
    read(constraint, tokens, count)
    return time.process_time() - start


def medians(measure: Callable[..., Any], *arguments: Any) -> Any:
    read(JsonSchema.exact({}), ENCODING.encode('{"a": [1, "b"]}'))  # Kernels and libraries load before the fork.
    read(constrain.Lark('start: "a"+'), ENCODING.encode("aa"))
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        return np.median([pool.apply(measure, arguments) for _ in range(3)], axis=0)


def compare(measure: Callable[[str, int], float], name: str, size: int) -> None:
    small, large = (medians(measure, name, n) for n in (size, 10 * size))
    print(f"{name:28} {size:>6,} {small:7.3f} s {10 * size:>8,} {large:7.3f} s {large / small:6.1f} times", flush=True)


def scaling() -> None:
    for name, (size, _) in CASES.items():
        compare(seconds, name, size)


def quoting(kilobytes: int) -> tuple[Constraint, str]:
    passage = PROSE[: 1000 * kilobytes]
    return Substring(passage), max(passage[len(passage) // 3 :][:600].split('"'), key=len)[:200]


def mentioning(count: int) -> tuple[Constraint, str]:
    phrases = random.Random(0).sample(sorted(set(re.findall(r"\b[a-z]{3,8}\b", PROSE))), count)
    return Contains(phrases), " and ".join(phrases)


TEXTS: dict[
    str, tuple[tuple[int, ...], Callable[[int], tuple[Constraint, str]], Callable[[Constraint], Constraint]]
] = {
    "Substring, kB": ((1, 10, 80, 400), quoting, lambda part: part),
    "Substring + quote, kB": ((10, 80), quoting, lambda part: part + '"'),
    "Substring & Excludes, kB": ((10, 80), quoting, lambda part: part & Excludes('"')),
    "Contains, phrases": ((6, 12, 24, 240), mentioning, lambda part: part),
    "Contains & Excludes, phrases": ((6, 12, 24), mentioning, lambda part: part & Excludes("zebra")),
}


def mask_times(name: str, size: int, has_budget: bool) -> tuple[float, float, float]:
    """Milliseconds to the first mask, and the mean and the most for a later token. The budget is nearly used up."""
    _, make, around = TEXTS[name]
    part, text = make(size)
    tokens, row, times = ENCODING.encode(text), np.empty(VOCABULARY.bitmask_words, np.int32), []
    gc.collect()
    start = time.process_time()
    matcher = constrain.compile(around(part), VOCABULARY).matcher(max_tokens=len(tokens) + 8 if has_budget else None)
    for token in tokens:
        matcher.fill_bitmask(row)
        times.append(1000 * (time.process_time() - start))
        start = time.process_time()
        if not matcher.advance(token):
            raise AssertionError(f"{name} refuses its text")
    return times[0], float(np.mean(times[1:])), max(times[1:])


def texts() -> None:
    for name, (sizes, _, _) in TEXTS.items():
        for size, has_budget in itertools.product(sizes, (False, True)):
            first, mean, most = medians(mask_times, name, size, has_budget)
            times = f"first mask {first:7.1f} ms, later {mean:6.2f} ms, at most {most:6.1f} ms"
            print(f"{name:28} {size:>4} {'budget' * has_budget:6} {times}", flush=True)


DECODERS = {each.__name__: each for each in (Greedy, Beam, BestFirst, Speculative, Cars)}


def decoding_seconds(name: str, length: int) -> float:
    """The model is all but sure of each byte of a text, and costs little more than the list of tokens that it gets."""
    tokens = [*PROSE.encode("ascii", "ignore")[:length], *BYTES.eos_ids]
    rows = np.where(np.eye(len(BYTES)), 0.0, -30 - np.random.default_rng(0).random(len(BYTES)))
    model = constrain.FunctionModel(BYTES, lambda ids: rows[tokens[min(len(ids), length)]], reads_trees=True)
    gc.collect()
    start = time.process_time()
    result = constrain.generate(model, Regex("[ -~]*"), decoder=DECODERS[name](), max_tokens=length + 8, seed=0)
    if result.token_ids != tokens[:-1]:
        raise AssertionError(f"{name} strays from the text")
    return time.process_time() - start


def decoders() -> None:
    for name in DECODERS:
        decoding_seconds(name, 10)
        compare(decoding_seconds, name, 1000)


def network_seconds(name: str, length: int) -> float:
    """Outside the passes of a transformers network, which has one idle layer and recites a list of words."""
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    pieces = Vocabulary.from_transformers(tokenizer).tokens
    first, *tokens = [token for token, piece in enumerate(pieces) if re.fullmatch(b" [a-z]+", piece or b"")][
        : length + 1
    ]
    sizes = {"hidden_size": 64, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    torch.manual_seed(0)
    config = transformers.LlamaConfig(vocab_size=len(pieces), max_position_embeddings=2 * length + 8, **sizes)
    network = transformers.LlamaForCausalLM(config).eval().requires_grad_(False)
    for weight in network.model.layers[0].self_attn.o_proj.weight, network.model.layers[0].mlp.down_proj.weight:
        weight.zero_()
    following = network.model.norm(network.model.embed_tokens.weight[[first, *tokens]])
    network.lm_head.weight[[*tokens, tokenizer.eos_token_id]] = following
    passes: list[float] = []
    network.register_forward_pre_hook(lambda *_: passes.append(-time.process_time()))
    network.register_forward_hook(lambda *_: passes.append(time.process_time()))
    model, decoder = constrain.load(network, tokenizer), DECODERS[name]()
    constrain.generate(model, Regex("[ -~]*"), [tokens[-3]], decoder=decoder, seed=0)
    passes.clear()
    gc.collect()
    start = time.process_time()
    result = constrain.generate(model, Regex("[ -~]*"), [first], decoder=decoder, max_tokens=length + 8, seed=0)
    if result.token_ids != tokens:
        raise AssertionError(f"{name} strays from the words")
    return time.process_time() - start - sum(passes)


def networks() -> None:
    for name in DECODERS:
        compare(network_seconds, name, 1000)


REFUSALS: dict[str, tuple[Callable[[], Any], Callable[[Any], Constraint]]] = {
    "10^8 rounds of a schema": (lambda: INTEGER, lambda item: JsonSchema(item).repeat(10**8)),
    "10^8 rounds, with a lookahead": (lambda: "(?=.*x)(ab|c){100000000}", Regex),
    "an option of 3 MB": (lambda: ["ab" * 1_500_000], constrain.Choice),
    "a regex of 3 MB": (lambda: "ab" * 1_500_000, Regex),
    "3 MB of escaped prose": (lambda: re.escape((PROSE * 10)[:3_000_000]), Regex),
    "a regex of 2.1 million classes": (lambda: "[ab]" * 2_100_000, Regex),
    "a regex of 400,000 groups": (lambda: "".join(f"(?:{n}|a{n})" for n in range(400_000)), Regex),
    "a Lark rule of 400,000 strings": (lambda: "start: " + " ".join(f'"w{n}"' for n in range(400_000)), constrain.Lark),
    "a GBNF rule of 2.1 million classes": (lambda: "root ::= " + "[ab] " * 2_100_000, constrain.Gbnf),
    "300,000 phrases to contain": (lambda: [f"w{n:08}x" for n in range(300_000)], constrain.Contains),
    "a const of 2.1 million items": (lambda: {"const": [1] * 2_100_000}, JsonSchema),
    "1.1 million prefixItems": (
        lambda: {"type": "array", "minItems": 1_100_000, "prefixItems": [{} for _ in range(1_100_000)]},
        JsonSchema,
    ),
    "a pattern of 8 MB, in a schema": (lambda: STRING | {"pattern": "[ab]" * 2_100_000}, JsonSchema),
    "40 MB of properties": (
        lambda: record([f"a property with the number {number}" for number in range(1_100_000)]),
        JsonSchema,
    ),
    "40 MB of tools": (
        lambda: [
            {"name": f"tool{n}", "parameters": record([f"property {n} {k}" for k in range(50)])} for n in range(34_000)
        ],
        constrain.Tools,
    ),
    "40 MB of YAML": (lambda: "enum:\n" + "- a word\n" * 4_500_000, JsonSchema),
    "a million YAML brackets": (lambda: "enum: " + "[" * 10**6, JsonSchema),
    "40 MB of phrases": (lambda: [f"phrase {number}" for number in range(3_000_000)], Excludes),
    "a passage of 40 MB, in an &": (lambda: "ab" * 20_000_000, lambda text: Substring(text) & Regex(".+")),
    "2^40 parts": (
        lambda: JsonSchema(INTEGER),
        lambda core: reduce(lambda inner, _: (inner + "a") | (inner + "b"), range(40), core),
    ),
}


def refusal_seconds(name: str) -> float:
    prepare, make = REFUSALS[name]
    model = constrain.FunctionModel(VOCABULARY, lambda _: np.zeros(len(VOCABULARY)))
    source, start = prepare(), time.process_time()
    try:
        constrain.generate(model, make(source), [])
    except constrain.ConstraintError as error:
        if not isinstance(error, constrain.BudgetError):
            return time.process_time() - start
    raise AssertionError(f"{name} is not refused")


def refusals() -> None:
    for name in REFUSALS:
        print(f"{name:32} {medians(refusal_seconds, name):6.2f} s", flush=True)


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
    parts = {part.__name__: part for part in (scaling, texts, decoders, networks, refusals, memory)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=parts)
    for name in parser.parse_args().parts:
        parts[name]()
