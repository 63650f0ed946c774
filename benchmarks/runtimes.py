"""The extraction cases on other runtimes than a transformers network that reads trees.

    python benchmarks/runtimes.py gguf FILE   # beside llama-cpp-python with its own JSON grammar
    python benchmarks/runtimes.py hybrid      # the calls that a network takes if its state cannot be cut back

Both methods of `gguf` are greedy, get the same prompt tokens and the same threads, take turns on each prompt, and may
keep what it shares with the last. The time covers reading the prompt and compiling the schema.

`hybrid` reads a trained network as it would a recurrent one, from checkpoints and in chains, so that the drafts meet
real logits. It also runs a random LFM2, whose free text no drafter can guess.
"""

import argparse
import json
import time
import warnings
from collections import Counter

from extraction_cases import CASES

import constrain
from constrain.chat.prompting import encode_prompt
from constrain.decoders import Greedy

MOST_TOKENS = 160
TRAINED = "HuggingFaceTB/SmolLM2-135M-Instruct"


def time_gguf(path: str, threads: int) -> None:
    from llama_cpp import Llama, LlamaGrammar

    llama = Llama(path, n_ctx=2048, n_threads=threads, n_threads_batch=threads, verbose=False)
    model, plain = constrain.load(llama), constrain.load(llama)  # Each keeps its own prompts.
    seconds, tokens, calls = Counter(), Counter(), Counter()

    def ours(case, model=model, decoder=None):
        result = constrain.generate(model, case.schema, case.prompt, max_tokens=MOST_TOKENS, decoder=decoder)
        return len(result.token_ids) + 1, result.model_calls

    def theirs(case):
        prompt = encode_prompt(model, case.prompt, constrain.JsonSchema(case.schema))
        grammar = LlamaGrammar.from_json_schema(json.dumps(case.schema), verbose=False)
        reply = llama.create_completion(prompt, grammar=grammar, temperature=0, max_tokens=MOST_TOKENS)
        return (reply["usage"]["completion_tokens"] + 1,) * 2

    methods = {"generate_json": ours, "Greedy()": lambda case: ours(case, plain, Greedy()), "llama-cpp-python": theirs}
    for index, case in enumerate([CASES[-1], *CASES]):
        for name, method in methods.items():
            started = time.perf_counter()
            written, called = method(case)
            if index:  # The first is a warm-up.
                seconds[name] += time.perf_counter() - started
                tokens[name] += written
                calls[name] += called
    rates = {name: tokens[name] / seconds[name] for name in methods}
    print("| method | tokens | calls a token | tokens a second | over llama-cpp-python |\n" + "|---" * 5 + "|")
    for name, rate in rates.items():
        ratio = rate / rates["llama-cpp-python"]
        print(f"| {name} | {tokens[name]} | {calls[name] / tokens[name]:.2f} | {rate:.1f} | {ratio:.2f} |")


def count_calls() -> None:
    import torch
    import transformers

    trained = constrain.load(TRAINED)
    trained._tree_reading, trained.reads_trees = None, False
    trained._reader.reach = lambda checkpoint, shared, length: shared * (shared == len(checkpoint.tokens))
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 2}
    config = transformers.Lfm2Config(vocab_size=49152, layer_types=["conv", "full_attention"], eos_token_id=2, **sizes)
    untrained = constrain.load(transformers.Lfm2ForCausalLM(config).eval(), trained.tokenizer)
    for name, model in {"SmolLM2, read as a hybrid": trained, "a random LFM2": untrained}.items():
        results = [constrain.generate(model, case.schema, case.prompt, max_tokens=MOST_TOKENS) for case in CASES]
        calls, tokens = sum(each.model_calls for each in results), sum(len(each.token_ids) + 1 for each in results)
        print(f"{name}: {calls} calls for {tokens} tokens, {calls / tokens:.3f} of Greedy's")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runtime", choices=["gguf", "hybrid"])
    parser.add_argument("file", nargs="?")
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    time_gguf(options.file, options.threads) if options.runtime == "gguf" else count_calls()
