"""Time masks with `precompute=True` beside GLRMask's, and the making of a vocabulary beside llguidance's.

    python benchmarks/precompute.py JSONSCHEMABENCH_CLONE [--sample 50] [--key-order declared]

It needs glrmask, llguidance and llama-models. Ours is the generating reading, so only the valid instances that it takes
are replayed, and only if GLRMask takes them too. A time is one fill and one advance, first visits included.
"""

import argparse
import json
import os
import random
import statistics
from functools import partial
from pathlib import Path
from time import perf_counter

os.environ["RAYON_NUM_THREADS"] = "1"

import glrmask
import numpy as np
from collector import Collector
from llama_models.llama3.tokenizer import Tokenizer
from llguidance.tiktoken import lltokenizer_from_encoding

import constrain
from tokenizer_index import Vocabulary

ROUNDS = 5


def time_vocabularies(encoding, pieces, eos):
    """Ours counts as ready once it has given the masks that all JSON needs."""
    ours, theirs = [], []
    for _ in range(1 + ROUNDS):
        began = perf_counter()
        vocabulary = Vocabulary(pieces, [eos])
        matcher = constrain.compile(constrain.JsonSchema.exact({}), vocabulary).matcher()
        replay(matcher.fill_bitmask, matcher.advance, encoding.encode('{"a": ["b", 1.5, null]}'), vocabulary)
        ours.append(perf_counter() - began)
        began = perf_counter()
        lltokenizer_from_encoding(encoding, eos_token=eos)
        theirs.append(perf_counter() - began)
    first, (mine, other) = ours[0], (statistics.median(each[1:]) for each in (ours, theirs))
    print(f"vocabulary: {mine:.2f} s, llguidance {other:.2f} s, ratio {mine / other:.2f}")
    print(f"the first in a process, which loads the kernels: {first:.2f} s, ratio {first / theirs[0]:.2f}")
    return vocabulary


def replay(fill, advance, tokens, vocabulary):
    """The time of each token, or None if one is refused."""
    row, times = np.zeros(vocabulary.bitmask_words, np.int32), []
    for token in tokens:
        began = perf_counter()
        fill(row)
        filled = perf_counter()
        if not int(row[token >> 5]) >> (token & 31) & 1:
            return None
        checked = perf_counter()
        advance(token)
        times.append(filled - began + perf_counter() - checked)
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("clone", type=Path)
    parser.add_argument("--sample", type=int, default=50)
    parser.add_argument("--key-order", choices=["strict", "declared"], default="strict")
    arguments = parser.parse_args()
    encoding = Tokenizer.get_instance().model
    eos = encoding.encode_single_token("<|end_of_text|>")
    pieces = list(Vocabulary.from_tiktoken(encoding).tokens)
    vocabulary = time_vocabularies(encoding, pieces, eos)
    peer_vocabulary = glrmask.Vocab.from_id_to_bytes({token: piece for token, piece in enumerate(pieces) if piece})

    ours, theirs, compiling, collecting = [], [], [], 0.0
    for path in random.Random(0).sample(sorted(arguments.clone.glob("maskbench/data/*.json")), arguments.sample):
        case = json.loads(path.read_text(encoding="utf-8"))
        texts = [json.dumps(test["data"], ensure_ascii=False) for test in case["tests"] if test["valid"]]
        try:
            peer = glrmask.Grammar.from_json_schema(json.dumps(case["schema"])).compile(peer_vocabulary)
            began = perf_counter()
            schema = constrain.JsonSchema(case["schema"], key_order=arguments.key_order)
            compiled = constrain.compile(schema, vocabulary, precompute=True)
        except (ValueError, constrain.ConstraintError):
            continue
        compiling.append(perf_counter() - began)
        for tokens in map(encoding.encode_ordinary, texts):
            matcher, state = compiled.matcher(), peer.start()
            before = Collector.seconds
            mine = replay(matcher.fill_bitmask, matcher.advance, tokens, vocabulary)
            paused = Collector.seconds - before
            other = replay(state.fill_mask, state.commit_token, tokens, vocabulary)
            if mine and other:
                ours += mine
                theirs += other
                collecting += paused
    print(f"{len(compiling)} schemas, {len(ours)} tokens")
    print(f"precomputing: median {statistics.median(compiling):.2f} s, longest {max(compiling):.1f} s")
    for name, summary in ("mean", np.mean), ("median", np.median), ("99th percentile", partial(np.percentile, q=99)):
        mine, other = 1e6 * summary(ours), 1e6 * summary(theirs)
        print(f"{name}: {mine:.1f} µs, GLRMask {other:.1f} µs, ratio {mine / other:.2f}")
    own = (sum(ours) - collecting) / len(ours)
    print(f"mean without the cycle collector: {1e6 * own:.1f} µs, ratio {own / np.mean(theirs):.2f}")
    print(f"slowest: {1e3 * max(ours):.0f} ms, and all the collector's pauses: {1e3 * collecting:.0f} ms")


if __name__ == "__main__":
    main()
