"""Time the CUDA path beside XGrammar's: masking logits, a step of generation, and a model call with drafted tokens.

    python benchmarks/gpu.py masking steps drafts [--shape 8B]

It needs xgrammar and the `bench` extra, and downloads nothing. The network has the shape and the vocabulary of a
Llama 3, in bfloat16. Its weights are random, so its times are a trained one's, and its texts mean nothing.
"""

import argparse
import json
import statistics
import warnings
from functools import cache, partial
from importlib.resources import files
from itertools import product
from time import perf_counter

import numpy as np
import torch
import xgrammar
from extraction_cases import INTEGER, STRING, record, several
from llama_models.llama3.tokenizer import Tokenizer
from transformers import AutoModelForCausalLM, LlamaConfig, PreTrainedTokenizerFast
from transformers.convert_slow_tokenizer import TikTokenConverter
from xgrammar.contrib.hf import LogitsProcessor as XgrammarProcessor

import constrain
from constrain.decoders import Greedy, Sample
from tokenizer_index import Vocabulary

# Layers, width, width of the feed-forward part.
SHAPES = {"tiny": (1, 64, 64), "1B": (16, 2048, 8192), "8B": (32, 4096, 14336)}
SCHEMA = several(record(name=STRING, age=INTEGER, city=STRING), most=50)
PROMPT_TOKENS, OUTPUT_TOKENS = 200, 64


@cache
def llama3_tokenizer():
    source, end = Tokenizer.get_instance(), "<|end_of_text|>"
    path, specials = files("llama_models.llama3") / "tokenizer.model", list(source.special_tokens)
    converted = TikTokenConverter(str(path), source.pat_str, extra_special_tokens=specials).converted()
    return PreTrainedTokenizerFast(tokenizer_object=converted, eos_token=end, pad_token=end)


@cache
def random_network(shape, device):
    (layers, width, inner), tokenizer = SHAPES[shape], llama3_tokenizer()
    config = LlamaConfig(
        num_hidden_layers=layers,
        hidden_size=width,
        intermediate_size=inner,
        num_key_value_heads=8,
        vocab_size=len(tokenizer),
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.eos_token_id,
    )
    torch.manual_seed(0)
    with torch.device(device):
        return AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


def seconds(call):
    """Until the device has done the work, and not only queued it."""
    wait = torch.cuda.synchronize if torch.cuda.is_available() else lambda: None
    wait()
    began = perf_counter()
    call()
    wait()
    return perf_counter() - began


def medians(calls, rounds):
    """The calls take turns. A first round, in which kernels compile, is not counted."""
    return np.median([[seconds(call) for call in calls] for _ in range(rounds + 1)][1:], axis=0)


def masking(options):
    """The masks are those at the start of a value, which allow a few tokens, and inside a string, which allow most."""
    tokenizer = llama3_tokenizer()
    vocabulary = Vocabulary.from_transformers(tokenizer)
    print("| rows | logits | mask | it is on the | constrain, µs | XGrammar | ratio |\n" + "|---" * 7 + "|")
    places = {"few": '[{"name":', "most": '[{"name": "Mar'}
    for count, dtype, place in product(options.rows, (torch.bfloat16, torch.float32), places):
        matcher = constrain.compile(constrain.JsonSchema(SCHEMA), vocabulary).matcher()
        assert all(map(matcher.advance, tokenizer.encode(places[place])))
        rows = torch.empty(count, vocabulary.bitmask_words, dtype=torch.int32)
        constrain.fill_bitmasks([matcher] * count, rows)
        for where, mask in ("host", rows), ("device", rows.to(options.device)):
            logits = torch.randn(count, len(tokenizer), dtype=dtype, device=options.device)
            copy = logits.clone()
            ours, theirs = medians(
                [partial(constrain.apply_bitmask, logits, mask), partial(their_mask, copy, mask)], 201
            )
            assert torch.equal(logits, copy)
            times = f"{1e6 * ours:.0f} | {1e6 * theirs:.0f} | {ours / theirs:.2f}"
            print(f"| {count} | {str(dtype).removeprefix('torch.')} | {place} | {where} | {times} |", flush=True)


def their_mask(logits, rows):
    xgrammar.apply_token_bitmask_inplace(logits, rows.to(logits.device))


def steps(options):
    """A method's whole time is divided by its model calls. Rows that end early are counted out of its tokens."""
    tokenizer, network = llama3_tokenizer(), random_network(options.shape, options.device)
    model, schema, calls = constrain.load(network, tokenizer), constrain.JsonSchema(SCHEMA), []
    grammar = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo.from_huggingface(tokenizer)).compile_json_schema(
        json.dumps(SCHEMA), any_whitespace=False
    )
    hook = network.register_forward_hook(lambda *_: calls.append(None))

    def hosted(make_processors, prompts, samples):
        inputs = torch.tensor(prompts, device=options.device)
        settings = {"do_sample": True, "top_k": 0} if samples else {"do_sample": False}
        settings |= {"attention_mask": torch.ones_like(inputs), "max_new_tokens": OUTPUT_TOKENS}
        outputs = network.generate(inputs, logits_processor=make_processors(), **settings)
        return int((outputs[:, PROMPT_TOKENS:] != tokenizer.eos_token_id).sum())

    def own(prompts, samples):
        settings = {"decoder": Sample() if samples else Greedy(), "max_tokens": OUTPUT_TOKENS, "seed": 0}
        results = constrain.generate_batch(model, schema, prompts, batch_size=len(prompts), **settings)
        return sum(len(result.token_ids) for result in results)

    methods = {
        "no constraint": partial(hosted, list),
        "XGrammar's processor": partial(hosted, lambda: [XgrammarProcessor(grammar)]),
        "LogitsProcessor": partial(hosted, lambda: [constrain.LogitsProcessor(schema, tokenizer, OUTPUT_TOKENS)]),
        "generate_batch": own,
    }
    print("| rows | decoding | method | ms a model call | tokens a second |\n" + "|---" * 5 + "|")
    rng = np.random.default_rng(0)
    for count, samples in product(options.rows, (False, True)):
        found = {name: [] for name in methods}
        for _, (name, method) in product(range(4), methods.items()):
            prompts, written = rng.integers(1000, 100_000, (count, PROMPT_TOKENS)).tolist(), []
            calls.clear()
            taken = seconds(lambda: written.append(method(prompts, samples)))  # noqa: B023
            found[name].append((1e3 * taken / len(calls), written[0] / taken))
        for name, (_, *runs) in found.items():
            step, rate = map(statistics.median, zip(*runs, strict=True))
            print(f"| {count} | {'sampled' if samples else 'greedy'} | {name} | {step:.1f} | {rate:.0f} |", flush=True)
    hook.remove()


def drafts(options):
    """A call that scores a tree of drafted tokens, with its logits brought to the host, over a call for one token."""
    model = constrain.load(random_network(options.shape, options.device), llama3_tokenizer())
    rng, sizes = np.random.default_rng(0), (0, 1, 4, 16, 64)

    def caller(drafted):
        session, output = model.start(rng.integers(1000, 100_000, PROMPT_TOKENS).tolist()), []

        def call():
            output.append(int(rng.integers(1000, 100_000)))
            outputs = [tuple(output)]
            for node in range(drafted):
                outputs.append((*outputs[node // 2], node))
            session.score(outputs)

        return call

    times = medians([caller(size) for size in sizes], 41)
    print("| drafted tokens | ms | plain calls |\n|---|---|---|")
    for size, time in zip(sizes, times, strict=True):
        print(f"| {size} | {1e3 * time:.1f} | {time / times[0]:.2f} |")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (masking, steps, drafts)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--shape", choices=SHAPES, default="1B")
    parser.add_argument("--rows", type=int, nargs="+", default=[1, 32, 256])
    parser.add_argument("--device", default="cuda")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in arguments.parts:
        parts[name](arguments)
