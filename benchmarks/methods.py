"""Measure what `extract` and each published method gain on a small model, beside the default."""

import argparse
import json
import random
import re
import runpy
import warnings
from collections.abc import Callable, Generator
from pathlib import Path
from time import perf_counter
from typing import Any

from document_cases import CASES, TUNING

import constrain
from constrain import Contrast, Hole, Regex, Text, generate
from constrain.decoders import Asap, Decoder, Diffusion, Greedy, Mbr, Sample, Speculative
from constrain.extraction.evaluation import Evaluation
from constrain.extraction.findings import Findings

MASKED = "answerdotai/ModernBERT-base"
TEXTS = [text for rows in CASES.values() for text, _ in rows]


def example(program: str, name: str) -> Any:
    return runpy.run_path(str(Path(__file__).parents[1] / "examples" / "methods" / f"{program}.py"))[name]


class Quoting(Decoder):
    """A tree search whose reward is the share of a record's strings that its prompt holds."""

    def decode(self, request: Any) -> Generator:
        prompt = request.model.vocabulary.decode(request.prompt_ids).decode()

        def reward(text: str) -> float:
            strings = re.findall(r': "([^"]+)"', text)
            return sum(each in prompt for each in strings) / max(1, len(strings))

        return (yield from example("tree_search", "TreeSearch")(reward, rollouts=3).decode(request))


def generated(decoder: Decoder | None = None, *, is_brief: bool = True) -> Callable[..., list[Any]]:
    """A way to get records. Without `is_brief`, the prompt has the whole JSON Schema in place of its brief form."""

    def method(model: Any, kind: type, texts: list[str]) -> list[Any]:
        whole = f"Answer with JSON that follows this schema:\n{json.dumps(constrain.JsonSchema(kind).schema)}\n\n"
        prompts = [f"{'' if is_brief else whole}Extract the {kind.__name__.lower()} from this text: {t}" for t in texts]
        shared = {"max_tokens": options.max_tokens, "seed": 0, "batch_size": 12}
        outputs = constrain.generate_batch(model, kind, prompts, decoder=decoder, schema_in_prompt=is_brief, **shared)
        print(
            f"{kind.__name__}: {sum(getattr(each, 'model_calls', 0) for each in outputs) / len(texts):.0f} calls each"
        )
        return [
            e if isinstance(e, Exception) else Findings(fields={}, left_out={}, text="", json=e.text) for e in outputs
        ]

    return method


def records(model: Any, method: Callable[..., list[Any]] | None = None) -> None:
    """On the invoices, emails and adverts that no default was tuned on, scored as `constrain.evaluate` scores."""
    method, cases = method or generated(), {kind: rows[TUNING:] for kind, rows in CASES.items()}
    results = [each for kind, rows in cases.items() for each in method(model, kind, [text for text, _ in rows])]
    labels = [value for rows in cases.values() for _, value in rows]
    print("precision {}, recall {}, F1 {}".format(*Evaluation.of(results, labels).overall))


def drafters(model: Any) -> None:
    masked, store = constrain.load(MASKED, dtype="float32"), example("phrase_store", "PhraseStore")()
    skipping, diffusing = example("layer_skipping", "without_blocks"), example("diffusion_drafter", "DiffusionDrafter")
    shared = {
        "Greedy": Greedy(),
        "default": Speculative(),
        "phrase store": Speculative(store),
        "Jacobi": Speculative(example("jacobi", "Jacobi")(), max_draft=6, token_cost=0),
        "Lookahead": Speculative(example("lookahead", "Lookahead")(), max_draft=10, token_cost=0),
        "layer skipping": Speculative(skipping(model, range(12, 20))),
    }
    totals = {name: [0, 0.0] for name in [*shared, "diffusion"]}
    rows = next(iter(CASES.values()))
    schema = {
        "properties": {"vendor": {"type": "string"}, "total": {"type": "number"}},
        "required": ["vendor", "total"],
    }
    for text, _ in rows[:6]:
        outputs = set()
        for name, decoder in (shared | {"diffusion": Speculative(diffusing(masked, schema, text))}).items():
            generate(model, Text(max_tokens=0), "Hi")  # So that none finds its prompt already read.
            began = perf_counter()
            output = generate(model, schema, text, decoder=decoder, max_tokens=64)
            totals[name] = [totals[name][0] + output.model_calls, totals[name][1] + perf_counter() - began]
            outputs.add(output.text)
        assert len(outputs) == 1, outputs
    for name, (calls, seconds) in totals.items():
        print(
            f"{name}: {calls / totals['Greedy'][0]:.2f} of the calls, {seconds / totals['Greedy'][1]:.2f} of the time"
        )


def healing(model: Any) -> None:
    """Each text is cut inside a long word, which the model has to finish."""
    plain, draws = constrain.load(model.network, model.tokenizer, chat_template=False), random.Random(0)
    words = [(text, draws.choice(found)) for text in TEXTS if (found := list(re.finditer(r"\b[a-z]{7,}", text)))]
    for heal in False, True, "exact":
        right = 0
        for text, word in words:
            output = generate(plain, Regex("[a-z]{0,3}"), text[: word.end() - 3], heal=heal, decoder=Greedy())
            right += output.text == word[0][-3:]
        print(f"heal={heal!r}: {right} of {len(words)}")


def distinct(model: Any) -> None:
    for decoder in Sample(), Asap(distinct=True):
        outputs = constrain.generate_many(model, Regex("[0-9]{2}"), "Pick a number.", n=30, decoder=decoder, seed=0)
        print(f"{type(decoder).__name__}: {len({each.text for each in outputs})} of 30 differ")


def monitors(model: Any) -> None:
    plain = constrain.load(model.network, model.tokenizer, chat_template=False)
    names = ["deposit_cash", "withdraw_cash", "get_balance", "close_account"]
    tasks = "Pay 50 in", "Take 20 out", "Look up the balance", "Close it", "Add the salary", "Pay the rent"
    call = Regex(r"account\.[a-z_]{1,16}\(")
    for label, constraint in ("unchecked", call), ("checked", call & constrain.Monitor(".", lambda _: names)):
        texts = [generate(plain, constraint, f"account = Account()\n\n# {task}.\n").text for task in tasks]
        print(f"{label}: {sum(text[8:-1] in names for text in texts)} of {len(tasks)} exist", texts)


def unmasking(_: Any) -> None:
    """Up to six words of each text are holes."""
    masked = constrain.load(MASKED, dtype="float32")
    eos, corpus = masked.vocabulary.eos_ids[0], masked.tokenizer.encode(" ".join(TEXTS[1::4]))
    rules = {
        "confidence": "confidence",
        "margin": example("margin_unmasking", "margin"),
        "PC-Sampler": example("pc_sampler", "pc_sampler")(corpus, eos),
        "Prophet": example("prophet", "prophet")(eos),
    }
    for name, rule in rules.items():
        right = calls = holes = 0
        for text in TEXTS[::4]:
            words = re.findall(r"\s*\S+", text)
            single = [at for at, word in enumerate(words) if len(masked.tokenize(word)) == 1]
            hidden = random.Random(0).sample(single, min(6, len(single)))
            holes += len(hidden)
            parts = [Hole(1) if at in hidden else word for at, word in enumerate(words)]
            output = constrain.infill(masked, Text(), parts, decoder=Diffusion(6, remasking=rule))
            filled = dict(enumerate(re.findall(r"\s*\S+", output.text)))
            right, calls = right + sum(filled.get(at) == words[at] for at in hidden), calls + output.model_calls
        print(f"{name}: {right} of {holes} words, {calls} calls")


def cold(model: Any) -> None:
    sentence = Regex(r"[A-Z][a-z]*( [a-z]+){2,7}\.")
    for word in " rain", " dog", " music":
        soft = example("cold", "Cold")(model.tokenizer.encode(word), length=6, steps=8, step_size=1.0)
        for constraint, decoder in (sentence, soft), (sentence & constrain.Contains([word]), None):
            print(generate(model, constraint, "Describe the day.", decoder=decoder, seed=0, max_tokens=12).text)


def infilling(_: Any) -> None:
    masked, body = constrain.load(MASKED, dtype="float32"), Regex("[a-z]+ = a [-+*] b; return [a-z]+")
    for name in "add", "subtract", "multiply":
        run = example("self_infilling", "self_infill")
        print(name, json.dumps([run(masked, body, f"def {name}(a, b):", "; return", at, hole=5) for at in (0, 0.9)]))


def tune(model: Any) -> None:
    kind, rows = next(iter(CASES.items()))
    tuned = constrain.tune(model, kind, rows, max_tokens=128)
    print(tuned.trials, tuned.held_out.overall.f1)


DOCUMENT = re.compile(r"(?s)(?<=from this text: ).*?(?=<\|im_end\|>)")
PARTS = {
    "default": records,
    "extract": lambda model: records(model, constrain.extract_batch),
    "whole_schema": lambda model: records(model, generated(is_brief=False)),
    "mbr": lambda model: records(model, generated(Mbr(4, Sample(0.7)))),
    "contrast": lambda model: records(Contrast(model, without=DOCUMENT)),
    "adacad": lambda model: records(Contrast(model, without=DOCUMENT, strength="adaptive")),
    "cautious": lambda model: records(model, generated(example("cautious_branching", "Cautious")())),
    "tree": lambda model: records(model, generated(Quoting())),
    **{each.__name__: each for each in (drafters, healing, distinct, monitors, unmasking, cold, infilling, tune)},
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--max-tokens", type=int, default=128, help="of a record")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    loaded = constrain.load(options.model, dtype="float32")
    for part in options.parts:
        started = perf_counter()
        PARTS[part](loaded)
        print(f"  ({part}, {perf_counter() - started:.0f} s)", flush=True)
