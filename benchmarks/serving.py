"""Measure what a host meets: a token through a logits processor, memory, a wait beside others, a batch, start-up.

    python benchmarks/serving.py processors JSONSCHEMABENCH [--sample 300]
    python benchmarks/serving.py memory JSONSCHEMABENCH [--sample 2000]
    python benchmarks/serving.py wait
    python benchmarks/serving.py batch JSONSCHEMABENCH [--sample 400]
    python benchmarks/serving.py start

JSONSCHEMABENCH is a clone or an archive. It needs llguidance, xgrammar and the `bench` extra. Every constraint has
default options, and a budget of its longest text and 64 tokens more.
"""

import argparse
import gc
import json
import os
import pickle
import random
import statistics
import subprocess
import sys
import threading
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter, sleep
from timeit import timeit

import llguidance.hf
import numpy as np
import psutil
import torch
import xgrammar
from llama_models.llama3.tokenizer import Tokenizer
from llguidance.numpy import allocate_token_bitmask, fill_next_token_bitmask, fill_next_token_bitmask_par
from llguidance.tiktoken import lltokenizer_from_encoding
from transformers import AutoTokenizer
from xgrammar.contrib.hf import LogitsProcessor as XgrammarProcessor

import constrain
from constrain import JsonSchema
from jsonschemabench import data
from jsonschemabench.cases import Selection
from jsonschemabench.tokens import LLAMA3, Tokens

SPARE_TOKENS = 64
PROMPT = [1] * 200
BATCH_ROWS = 256
FIRST_TEXT = '{"name": "Maria Lopez", "age": 34}'
FIRST_MASKS = """
import pickle, sys, time
pieces, eos_ids, ids = pickle.load(sys.stdin.buffer)
began = time.perf_counter()
import constrain, numpy, tokenizer_index
vocabulary = tokenizer_index.Vocabulary(pieces, eos_ids)
schema = {"properties": {"name": {"type": "string"}, "age": {"type": "integer"}}, "required": ["name", "age"]}
matcher = constrain.compile(constrain.JsonSchema(schema), vocabulary).matcher()
for token in ids:
    matcher.fill_bitmask(numpy.empty(vocabulary.bitmask_words, numpy.int32))
    assert matcher.advance(token)
print(time.perf_counter() - began)
"""


def valid_texts(source, sample):
    for case in Selection(sample=sample).choose(data.maskbench(source)):
        if texts := [text for valid, text in case.texts if valid]:
            yield json.loads(case.schema), texts


class LlguidanceProcessor:
    """llguidance ships no processor. This is the least that one takes, with XGrammar's kernel to mask the scores."""

    def __init__(self, matcher, width):
        self._matcher, self._bitmask, self._has_begun = matcher, allocate_token_bitmask(1, width), False

    def __call__(self, input_ids, scores):
        if self._has_begun:
            self._matcher.consume_token(input_ids[0, -1].item())
        self._has_begun = True
        fill_next_token_bitmask(self._matcher, self._bitmask)
        xgrammar.apply_token_bitmask_inplace(scores, torch.from_numpy(self._bitmask))
        return scores


def token_times(processor, ids, width):
    """The seconds of each call, or None if the processor refuses a token."""
    row, times = torch.tensor([PROMPT + ids]), []
    for at, token in enumerate(ids):
        seen, scores = row[:, : len(PROMPT) + at], torch.zeros(1, width)
        began = perf_counter()
        scores = processor(seen, scores)
        times.append(perf_counter() - began)
        if scores[0, token] == -np.inf:
            return None
    return times


def processors(options):
    """The engines take turns at each text. Making a processor is not timed, and first visits are."""
    tokenizer = AutoTokenizer.from_pretrained(options.tokenizer)
    width, their_tokenizer = len(tokenizer), llguidance.hf.from_tokenizer(tokenizer)
    compiler = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo.from_huggingface(tokenizer), max_threads=1)

    def guided(schema, _):
        matcher = llguidance.LLMatcher(their_tokenizer, llguidance.grammar_from("json_schema", schema), log_level=0)
        if matcher.is_error():
            raise ValueError(matcher.get_error())
        return LlguidanceProcessor(matcher, width)

    makers = {
        "constrain": lambda schema, budget: constrain.LogitsProcessor(JsonSchema(schema), tokenizer, budget),
        "llguidance": guided,
        "xgrammar": lambda schema, _: XgrammarProcessor(compiler.compile_json_schema(schema)),
    }
    cases, times = list(valid_texts(options.data, options.sample)), {name: [] for name in makers}
    for make in makers.values():
        token_times(make("{}", 99), tokenizer.encode('{"a": ["b", 1.5, null]}'), width)
    gc.freeze()
    for schema, texts in cases:
        encoded = [[*tokenizer.encode(text, add_special_tokens=False), tokenizer.eos_token_id] for text in texts]
        budget = max(map(len, encoded)) + SPARE_TOKENS
        for ids in encoded:
            try:
                found = {
                    name: token_times(make(json.dumps(schema), budget), ids, width) for name, make in makers.items()
                }
            except (ValueError, RuntimeError):  # One of them refuses the schema.
                break
            for name in makers if all(found.values()) else ():
                times[name] += found[name]
    print(f"{len(times['constrain']):,} tokens that all three take; microseconds: mean, median, 99th percentile")
    for name, own in times.items():
        print(f"{name:12}", *(f"{1e6 * each:8.0f}" for each in (np.mean(own), *np.percentile(own, [50, 99]))))


def serve(compiled, ids, row):
    matcher = compiled.matcher(max_tokens=len(ids) + SPARE_TOKENS)
    for token in ids:
        matcher.fill_bitmask(row)
        if not matcher.advance(token):
            break


def memory(options):
    """Each schema comes twice, so that the cache keeps its masks. Every tenth request has a string with `maxLength`."""
    tokens, process = Tokens.load(LLAMA3), psutil.Process()
    row = np.zeros(tokens.vocabulary.bitmask_words, np.int32)
    cases = list(valid_texts(options.data, options.sample * 5 // 4))[: options.sample]
    words = json.dumps("Some words, and then more of them. " * 10)
    cases[::10] = [({"type": "string", "maxLength": 400 + at}, [words]) for at in range(len(cases[::10]))]
    serve(constrain.compile(JsonSchema({}), tokens.vocabulary), tokens.encode(words), row)
    gc.freeze()
    before = process.memory_info().rss
    for number, (schema, texts) in enumerate(cases, 1):
        for text in (texts * 2)[:2]:
            try:
                serve(constrain.compile(JsonSchema(schema), tokens.vocabulary), tokens.encode(text), row)
            except constrain.ConstraintError:
                break
        if number % 250 == 0 or number == len(cases):
            print(f"{number:>6,} schemas add {process.memory_info().rss - before >> 20:>4} MB", flush=True)


def wait(_):
    """One thread repeats a request that is warm. Another compiles wide schemas, and works out their first masks."""
    tokens, text = Tokens.load(LLAMA3), FIRST_TEXT
    vocabulary, ids = tokens.vocabulary, tokens.encode(text)
    person = {"properties": {"name": {"type": "string"}, "age": {"type": "integer"}}, "required": ["name", "age"]}
    row, other_row = np.zeros((2, vocabulary.bitmask_words), np.int32)

    def request():
        began = perf_counter()
        serve(constrain.compile(JsonSchema(person), vocabulary), ids, row)
        return perf_counter() - began

    def slow_work():
        for round_, schema in enumerate(wide):
            began = perf_counter()
            serve(constrain.compile(JsonSchema(schema), vocabulary), tokens.encode(f'{{"{round_}_1": "7'), other_row)
            slow.append(perf_counter() - began)

    wide = [
        {"properties": {f"{round_}_{at}": {"pattern": f"^7[a-z]{{{at % 50}}}{round_}_{at}$"} for at in range(5000)}}
        for round_ in range(3)
    ]
    alone, slow, waits = [request() for _ in range(200)], [], []
    gc.freeze()
    collecting = []  # When each pass of the cycle collector begins and ends. It stops every thread.
    gc.callbacks.append(lambda *_: collecting.append(perf_counter()))
    thread = threading.Thread(target=slow_work)
    thread.start()
    while thread.is_alive():
        # A request that is due cannot start while the other thread has the interpreter, so the pause counts too.
        due = perf_counter() + 0.001
        sleep(0.001)
        request()
        waits.append(perf_counter() - due)
    print(f"alone, a request takes {1e6 * statistics.median(alone):.0f} µs; the slow ones, {np.round(slow, 1)} s")
    median, percentile, worst = 1e3 * np.percentile(waits, [50, 99, 100])
    print(
        f"{len(waits)} beside them: median {median:.1f} ms, 99th percentile {percentile:.1f} ms, worst {worst:.1f} ms"
    )
    print(f"the longest pass of the cycle collector: {1e3 * np.diff(collecting)[::2].max():.1f} ms")


def batch(options):
    """Each row is in the middle of a text under a schema of its own. The engines take turns, and have been there."""
    tokens, rng = Tokens.load(LLAMA3), random.Random(0)
    vocabulary, eos = tokens.vocabulary, tokens.vocabulary.eos_ids[0]
    their_tokenizer = lltokenizer_from_encoding(Tokenizer.get_instance().model, eos_token=eos)
    info = xgrammar.TokenizerInfo([piece or b"" for piece in vocabulary.tokens], stop_token_ids=[eos])
    compiler, rows = xgrammar.GrammarCompiler(info, max_threads=1), []
    for schema, texts in valid_texts(options.data, options.sample):
        ids = tokens.encode(texts[0])
        try:
            ours = constrain.compile(JsonSchema(schema), vocabulary).matcher(max_tokens=len(ids) + SPARE_TOKENS)
            grammar = llguidance.grammar_from("json_schema", json.dumps(schema))
            guide = llguidance.LLMatcher(their_tokenizer, grammar, log_level=0)
            other = xgrammar.GrammarMatcher(compiler.compile_json_schema(json.dumps(schema)))
        except (ValueError, RuntimeError, constrain.ConstraintError):
            continue
        start = ids[: rng.randrange(len(ids))]
        if all(map(ours.advance, start)) and guide.consume_tokens(start) and all(map(other.accept_token, start)):
            rows.append((ours, guide, other))
        if len(rows) == BATCH_ROWS:
            break
    ours, guides, others = map(list, zip(*rows, strict=True))
    bitmask, indexed = np.zeros((len(rows), vocabulary.bitmask_words), np.int32), list(zip(guides, count()))
    tensor = torch.from_numpy(bitmask)
    print(f"{len(rows)} rows; median microseconds for the batch. Ours always has one thread")
    for threads in 1, 2:
        calls = {
            "constrain": partial(constrain.fill_bitmasks, ours, bitmask),
            "llguidance": partial(fill_next_token_bitmask_par, llguidance.LLExecutor(threads), indexed, bitmask),
            "xgrammar": partial(xgrammar.BatchGrammarMatcher(threads).batch_fill_next_token_bitmask, others, tensor),
        }
        times = np.median([[timeit(call, number=1) for call in calls.values()] for _ in range(101)], axis=0)
        print(f"{threads} threads:", *(f"{name} {1e6 * time:.0f}" for name, time in zip(calls, times, strict=True)))


def start(options):
    """From `import constrain` to the twelfth mask, in new processes. They have bytecode, as after an install."""
    tokens = Tokens.load(LLAMA3)
    given = pickle.dumps((tokens.vocabulary.tokens, tokens.vocabulary.eos_ids, tokens.encode(FIRST_TEXT)[:12]))
    checkouts = [Path(__file__).parents[1], *filter(None, [options.beside])]

    def cold_and_warm(checkout):
        with TemporaryDirectory() as kernels:
            command, own = [sys.executable, "-c", FIRST_MASKS], settings | {"NUMBA_CACHE_DIR": kernels}
            return [float(subprocess.check_output(command, input=given, env=own, cwd=checkout)) for _ in range(2)]

    with TemporaryDirectory() as bytecode:
        settings = os.environ | {"PYTHONPYCACHEPREFIX": bytecode, "PYTHONDONTWRITEBYTECODE": ""}
        _, *rounds = [[cold_and_warm(checkout) for checkout in checkouts] for _ in range(6)]
    for checkout, (cold, warm) in zip(checkouts, np.median(rounds, axis=0), strict=True):
        print(f"{checkout}: median seconds: {cold:.2f} with no kernels kept, and {warm:.2f} with them")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parts = parser.add_subparsers(required=True)
    for function, sample in (processors, 300), (memory, 2000), (wait, None), (batch, 400), (start, None):
        part = parts.add_parser(function.__name__)
        part.set_defaults(run=function)
        if sample:
            part.add_argument("data", type=Path)
            part.add_argument("--sample", type=int, default=sample)
        if function is start:
            part.add_argument("--beside", type=Path, help="another checkout, to time in turns with this one")
        if function is processors:
            part.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    options = parser.parse_args()
    torch.set_num_threads(1)
    options.run(options)


if __name__ == "__main__":
    main()
