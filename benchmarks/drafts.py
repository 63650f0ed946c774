"""Time `generate_json` on the extraction prompts, with and without drafts, beside what each runtime offers.

    python benchmarks/drafts.py transformers [--device cuda] [--dtype bfloat16]   # beside XGrammar, and no constraint
    python benchmarks/drafts.py gguf --model FILE   # beside llama-cpp-python with its own JSON grammar
    python benchmarks/drafts.py hybrid              # a network whose state cannot be cut back
    python benchmarks/drafts.py batch [--sizes 1 8 24]

Every method is greedy and gets the same prompt tokens. The methods take turns on each prompt, in rotating order. The
time covers reading the prompt and compiling the schema, but for XGrammar's compiling. A token is one of the output, or
its EOS. The unconstrained model writes only as many as XGrammar did, so that the prompt weighs no less in its rate.
"""

import argparse
import json
import time
import warnings
from collections import defaultdict

import jsonschema
from extraction_cases import CASES, STRING, Case, record

import constrain
from constrain.chat.prompting import encode_prompt
from constrain.decoders import Greedy

WARM_UP = Case("river", "The Douro ends at Porto.", record(name=STRING, mouth=STRING))
MOST_TOKENS = 160


def ours(model, decoder=None):
    """A method gives the text, the count of tokens and the model calls for a case."""

    def method(case):
        result = constrain.generate(model, case.schema, case.prompt, decoder=decoder, max_tokens=MOST_TOKENS)
        return result.text, len(result.token_ids) + 1, result.model_calls

    return method


def prompt_ids(model, case):
    return encode_prompt(model, case.prompt, constrain.JsonSchema(case.schema))


def is_valid(case, text):
    try:
        jsonschema.validate(json.loads(text), case.schema)
    except (ValueError, jsonschema.ValidationError):
        return False
    return True


def race(methods, cases, last=None):
    """Print each method beside the first. Those of `last` come after the others on every prompt."""
    seconds, results = defaultdict(float), defaultdict(list)
    for turn, case in enumerate([WARM_UP, *cases]):
        order, first = list(methods.items()), turn % len(methods)
        for name, method in order[first:] + order[:first] + list((last or {}).items()):
            began = time.perf_counter()
            result = method(case)
            seconds[name] += (time.perf_counter() - began) * bool(turn)
            results[name] += [result] * bool(turn)
    peer = next(iter(methods))
    print(f"| method | calls a token | tokens a second | over {peer} | valid | as {peer} |\n" + "|---" * 6 + "|")
    rates = {name: sum(tokens for _, tokens, _ in each) / seconds[name] for name, each in results.items()}
    for name, each in results.items():
        texts, tokens, calls = zip(*each, strict=True)
        same = sum(text == other[0] for text, other in zip(texts, results[peer], strict=True))
        speed = f"{sum(calls) / sum(tokens):.2f} | {rates[name]:.1f} | {rates[name] / rates[peer]:.2f}"
        print(f"| {name} | {speed} | {sum(map(is_valid, cases, texts))} | {same} |")


def transformers(options, cases):
    import torch
    import xgrammar
    from xgrammar.contrib.hf import LogitsProcessor

    model = constrain.load(options.model, device=options.device, dtype=options.dtype)
    network, tokenizer, lengths = model.network, model.tokenizer, []
    plain = constrain.load(network, tokenizer)  # A model keeps its last prompt, which would favour the second method.
    compiler = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo.from_huggingface(tokenizer, vocab_size=model.width))
    schemas = {case.text: json.dumps(case.schema) for case in [WARM_UP, *cases]}
    grammars = {text: compiler.compile_json_schema(schema, any_whitespace=False) for text, schema in schemas.items()}

    def generated(case, most, **more):
        inputs = torch.tensor([prompt_ids(model, case)], device=network.device)
        more |= {"attention_mask": torch.ones_like(inputs), "do_sample": False, "max_new_tokens": most}
        output = network.generate(inputs, **more)[0, inputs.shape[1] :]
        lengths.append(len(output))
        return tokenizer.decode(output[:-1]), len(output), len(output)

    def theirs(case):
        return generated(case, MOST_TOKENS + 1, logits_processor=[LogitsProcessor(grammars[case.text])])

    methods = {"XGrammar": theirs, "generate_json": ours(model), "Greedy()": ours(plain, Greedy())}
    race(methods, cases, {"unconstrained": lambda case: generated(case, lengths[-1])})


def gguf(options, cases):
    from llama_cpp import Llama, LlamaGrammar

    llama = Llama(options.model, n_ctx=2048, n_threads=options.threads, n_threads_batch=options.threads, verbose=False)
    model, plain = constrain.load(llama), constrain.load(llama)

    def theirs(case):
        grammar = LlamaGrammar.from_json_schema(json.dumps(case.schema), verbose=False)
        reply = llama.create_completion(prompt_ids(model, case), grammar=grammar, temperature=0, max_tokens=MOST_TOKENS)
        return reply["choices"][0]["text"], *[reply["usage"]["completion_tokens"] + 1] * 2

    race({"llama-cpp-python": theirs, "generate_json": ours(model), "Greedy()": ours(plain, Greedy())}, cases)


def hybrid(options, cases):
    """The trained network is read as a recurrent one is, so that drafts meet real logits. Only the calls compare."""
    import torch
    from transformers import Lfm2Config, Lfm2ForCausalLM

    trained = constrain.load(options.model)
    trained._tree_reading, trained.reads_trees = None, False
    trained._reader.reach = lambda checkpoint, shared, length: shared * (shared == len(checkpoint.tokens))
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 2}
    config = Lfm2Config(vocab_size=49152, layer_types=["conv", "full_attention"], eos_token_id=2, **sizes)
    untrained = constrain.load(Lfm2ForCausalLM(config).eval(), trained.tokenizer)
    race({"read as a hybrid": ours(trained), "a random LFM2": ours(untrained)}, cases)


def batch(options, cases):
    """In float64 every output has to be as it is alone. In lower precision, rounding may tip a near tie."""
    model = constrain.load(options.model, device=options.device, dtype=options.dtype)
    alone = [ours(model, Greedy())(case)[0] for case in cases]
    given = model, [case.schema for case in cases], [case.prompt for case in cases]
    print("| decoder | batch_size | tokens a second | as alone |\n|---|---|---|---|")
    for size in options.sizes:
        for name, decoder in ("Greedy()", Greedy()), ("default", None):
            began = time.perf_counter()
            results = constrain.generate_batch(*given, decoder=decoder, max_tokens=MOST_TOKENS, batch_size=size)
            rate = sum(len(result.token_ids) + 1 for result in results) / (time.perf_counter() - began)
            same = sum(result.text == text for result, text in zip(results, alone, strict=True))
            print(f"| {name} | {size} | {rate:.1f} | {same} of {len(cases)} |", flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (transformers, gguf, hybrid, batch)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--threads", type=int, default=2, help="for llama.cpp")
    parser.add_argument("--sizes", type=int, nargs="+", default=[1, 8])
    parser.add_argument("--cases", type=int, default=len(CASES), help="use only the first so many prompts")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    parts[arguments.part](arguments, CASES[: arguments.cases])
