"""Time extraction with and without drafts, beside `model.generate` with XGrammar and with no constraint.

    python benchmarks/extraction.py [--device cuda] [--dtype bfloat16]

It needs `xgrammar`. Every method is greedy, gets the same prompt tokens and lays JSON out as `json.dumps` does. The
methods take turns on each prompt, in rotating order. The time covers reading the prompt. It also covers our compiling
of the schema and building of the prompt, but not XGrammar's compiling. A token is one of the output, or its EOS.
The unconstrained model may write only as many tokens as XGrammar did, so that the prompt weighs no less in its rate.
"""

import argparse
import json
import time
import warnings
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jsonschema
import torch
import xgrammar
from extraction_cases import CASES, STRING, Case, record
from xgrammar.contrib.hf import LogitsProcessor

import constrain
from constrain.chat.prompting import encode_prompt
from constrain.decoders import Greedy, JumpForward

DEFAULT, GREEDY, XGRAMMAR, FREE, JUMP = "generate_json", "Greedy()", "XGrammar", "unconstrained", "JumpForward()"
WARM_UP = Case("river", "The Douro ends at Porto.", record(name=STRING, mouth=STRING))


@dataclass
class Tally:
    seconds: float = 0
    calls: int = 0
    outputs: list[list[int]] = field(default_factory=list)

    @property
    def tokens(self) -> int:
        return sum(len(output) + 1 for output in self.outputs)

    @property
    def rate(self) -> float:
        return self.tokens / self.seconds


class Bench:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.calls = options, 0
        self.model: Any = constrain.load(options.model, device=options.device, dtype=options.dtype)
        self.model.network.register_forward_pre_hook(self._count_call)
        width = self.model.network.config.vocab_size
        self.compiler = xgrammar.GrammarCompiler(
            xgrammar.TokenizerInfo.from_huggingface(self.model.tokenizer, vocab_size=width)
        )

    def _count_call(self, *_: object) -> None:
        self.calls += 1

    def methods(self, case: Case, tallies: dict[str, Tally]) -> dict[str, Callable[[], list[int]]]:
        prompt_ids = encode_prompt(self.model, case.prompt, constrain.JsonSchema(case.schema))
        grammar = self.compiler.compile_json_schema(json.dumps(case.schema), any_whitespace=False)
        most = self.options.max_tokens + 1
        methods = {
            DEFAULT: lambda: self.ours(case, None),
            GREEDY: lambda: self.ours(case, Greedy()),
            XGRAMMAR: lambda: self.theirs(prompt_ids, most, logits_processor=[LogitsProcessor(grammar)]),
        }
        if self.options.jump_forward:
            methods[JUMP] = lambda: self.ours(case, JumpForward())
        order = list(methods)
        turn = len(tallies[DEFAULT].outputs) % len(order)
        rotated = {name: methods[name] for name in order[turn:] + order[:turn]}
        return rotated | {FREE: lambda: self.theirs(prompt_ids, min(most, len(tallies[XGRAMMAR].outputs[-1]) + 1))}

    def ours(self, case: Case, decoder: Any) -> list[int]:
        """What `generate_json` does, keeping the tokens."""
        schema = constrain.JsonSchema(case.schema)
        return constrain.generate(
            self.model, schema, case.prompt, decoder=decoder, max_tokens=self.options.max_tokens
        ).token_ids

    def theirs(self, prompt_ids: list[int], most: int, **options: Any) -> list[int]:
        """The last token is left out: it is EOS, or stands for it."""
        inputs = torch.tensor([prompt_ids], device=self.model.network.device)
        sequences = self.model.network.generate(
            inputs, attention_mask=torch.ones_like(inputs), do_sample=False, max_new_tokens=most, **options
        )
        return sequences[0, len(prompt_ids) : -1].tolist()

    def run(self, cases: list[Case]) -> dict[str, Tally]:
        clock = time.process_time if self.options.cpu_time else time.perf_counter
        tallies: dict[str, Tally] = defaultdict(Tally)
        for case in cases:
            for name, method in self.methods(case, tallies).items():
                calls, started = self.calls, clock()
                output = method()
                tallies[name].seconds += clock() - started
                tallies[name].calls += self.calls - calls
                tallies[name].outputs.append(output)
        return tallies

    def is_valid(self, case: Case, output: list[int]) -> bool:
        try:
            jsonschema.validate(json.loads(self.model.tokenizer.decode(output)), case.schema)
        except (ValueError, jsonschema.ValidationError):
            return False
        return True


def report(bench: Bench, cases: list[Case], tallies: dict[str, Tally]) -> None:
    network = bench.model.network
    device = torch.cuda.get_device_name(network.device) if network.device.type == "cuda" else network.device
    print(f"{bench.options.model}, {network.dtype}, {device}, {torch.get_num_threads()} threads, {len(cases)} prompts")
    print(
        f"| method | tokens | calls a token | tokens a second | over {XGRAMMAR} | over {FREE} | valid | as {GREEDY} |"
    )
    print("|---" * 8 + "|")
    for name, tally in tallies.items():
        valid = sum(map(bench.is_valid, cases, tally.outputs))
        same = sum(ours == plain for ours, plain in zip(tally.outputs, tallies[GREEDY].outputs, strict=True))
        print(
            f"| {name} | {tally.tokens} | {tally.calls / tally.tokens:.3f} | {tally.rate:.1f} "
            f"| {tally.rate / tallies[XGRAMMAR].rate:.2f} | {tally.rate / tallies[FREE].rate:.2f} | {valid} | {same} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--max-tokens", type=int, default=160)
    parser.add_argument("--cases", type=int, default=len(CASES), help="use only the first so many prompts")
    parser.add_argument("--jump-forward", action="store_true", help="also time JumpForward")
    parser.add_argument("--cpu-time", action="store_true", help="time by this process's CPU use, on a busy machine")
    bench = Bench(parser.parse_args())
    warnings.simplefilter("ignore", FutureWarning)
    bench.run([WARM_UP])
    cases = CASES[: bench.options.cases]
    report(bench, cases, bench.run(cases))


if __name__ == "__main__":
    main()
