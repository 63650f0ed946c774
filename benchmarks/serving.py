"""Measure what a host meets: a token through a logits processor, memory over many schemas, and a wait beside others.

    python benchmarks/serving.py processors JSONSCHEMABENCH [--sample 300]
    python benchmarks/serving.py memory JSONSCHEMABENCH [--sample 2000]
    python benchmarks/serving.py wait

JSONSCHEMABENCH is a clone or an archive. It needs llguidance, xgrammar and the `bench` extra. Every constraint has
default options, and a budget of its longest text and 64 tokens more.
"""

import argparse
import gc
import json
import statistics
import threading
from pathlib import Path
from time import perf_counter, sleep

import llguidance.hf
import numpy as np
import psutil
import torch
import xgrammar
from llguidance.numpy import allocate_token_bitmask, fill_next_token_bitmask
from transformers import AutoTokenizer
from xgrammar.contrib.hf import LogitsProcessor as XgrammarProcessor

import constrain
from constrain import JsonSchema
from jsonschemabench import data
from jsonschemabench.cases import Selection
from jsonschemabench.tokens import LLAMA3, Tokens

SPARE_TOKENS = 64
PROMPT = [1] * 200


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
    tokens, text = Tokens.load(LLAMA3), '{"name": "Maria Lopez", "age": 34}'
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


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parts = parser.add_subparsers(required=True)
    for function, sample in (processors, 300), (memory, 2000), (wait, None):
        part = parts.add_parser(function.__name__)
        part.set_defaults(run=function)
        if sample:
            part.add_argument("data", type=Path)
            part.add_argument("--sample", type=int, default=sample)
        if function is processors:
            part.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    options = parser.parse_args()
    torch.set_num_threads(1)
    options.run(options)


if __name__ == "__main__":
    main()
