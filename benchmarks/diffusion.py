"""Check that a masked model's outputs are valid, and time what the constraint adds to a denoising step.

    python benchmarks/diffusion.py schemas JSONSCHEMABENCH/maskbench/data
    python benchmarks/diffusion.py templates
    python benchmarks/diffusion.py overhead

`jsonschema`, Lark and SQLite are the judges. The unconstrained run has the same prompt, slots and steps, and is held
only to UTF-8. `--random` puts seeded noise in the network's place, which finds more faults in less time.
The exit status is 1 if any constrained output is missing or invalid.
"""

import argparse
import json
import random
import re
import sqlite3
import statistics
import sys
import time
from collections import Counter
from contextlib import closing
from fractions import Fraction
from pathlib import Path

import jsonschema
import lark
import numpy as np
import referencing
import transformers

import constrain
from constrain.decoders import Diffusion
from constrain.engine.compiled import dfa_of
from constrain.infilling.witnesses import Witnesses
from constrain.models.masked_tokens import masked_vocabulary

FREE = constrain.Text()
GRAMMARS = Path(__file__).parent.parent / "grammars"
SQL_SYNTAX_ERROR = re.compile("syntax error|unrecognized token|incomplete input|one statement|null char|should come")

FIVE_FIELDS = {
    "type": "object",
    "properties": {
        "name": {"type": "string"},
        "age": {"type": "integer"},
        "height": {"type": "number"},
        "job": {"enum": ["designer", "engineer", "manager"]},
        "remote": {"type": "boolean"},
    },
    "required": ["name", "age", "height", "job", "remote"],
}

TEXTS = {
    "json": [
        '{"name": "Maria Lopez", "age": 34, "languages": ["Spanish", "English"], "manager": null}',
        '[{"x": 1.5, "y": -2e3}, {"x": 0, "y": 12, "tags": [[], ["a\\nb"]]}]',
        '{"server": {"host": "example.org", "ports": [80, 443], "tls": {"on": true}}, "retries": 3}',
    ],
    "sql": [
        "SELECT name, count(*) FROM users JOIN orders ON users.id = orders.user_id GROUP BY name HAVING count(*) > 2",
        "SELECT title FROM books WHERE year BETWEEN 1990 AND 2000 AND author LIKE 'A%' ORDER BY year DESC LIMIT 5",
        "SELECT CASE WHEN price > (SELECT avg(price) FROM items) THEN 'high' ELSE 'low' END AS band FROM items",
    ],
    "c": [
        (
            "int sum(int *xs, int n) {\n  int total = 0;\n"
            "  for (int i = 0; i < n; i++) total += xs[i];\n  return total;\n}\n"
        ),
        "#include <stdio.h>\nint main(void) {\n  if (getchar() == 'y') { printf(\"yes\\n\"); } else { return 1; }\n}\n",
        (
            "struct node { int key; struct node *next; };\n"
            "int last(struct node *p) { while (p->next) p = p->next; return p->key; }\n"
        ),
    ],
}


def load(options):
    """The model and its tokenizer."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    if not options.random:
        return constrain.load(options.model, tokenizer, device=options.device, dtype="float32"), tokenizer
    vocabulary, rng = masked_vocabulary(tokenizer, tokenizer.mask_token_id), np.random.default_rng(options.seed)
    noise = 3 * rng.standard_normal((512, len(vocabulary)), dtype=np.float32)
    # Short tokens hold the punctuation, which is what a constraint has to refuse or make room for.
    noise += [6 * (len(token or b"") <= 2 and (token or b"").isascii()) for token in vocabulary.tokens]

    def logits(ids):
        return noise[rng.integers(len(noise), size=len(ids))]

    return constrain.load(logits, vocabulary, mask_id=tokenizer.mask_token_id), tokenizer


def schema_judge(schema):
    """Numbers are read exactly: in binary floats, -1.11 is not a multiple of 0.01."""
    schema = json.loads(json.dumps(schema), parse_float=Fraction)
    kind = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    validator = kind(schema, registry=referencing.Registry())  # With a registry, nothing is ever fetched.

    def is_valid(text):
        try:
            return validator.is_valid(json.loads(text, parse_float=Fraction))
        except json.JSONDecodeError:
            return False

    return is_valid


def grammar_judge(name):
    if name == "sql":
        return has_sqlite_syntax
    parser = lark.Lark((GRAMMARS / f"{name}.lark").read_text(encoding="utf-8"))

    def is_valid(text):
        try:
            parser.parse(text)
        except lark.LarkError:
            return False
        return True

    return is_valid


def has_sqlite_syntax(query):
    with closing(sqlite3.connect(":memory:")) as connection:
        try:
            connection.execute(f"EXPLAIN {query}")
        except (sqlite3.Error, ValueError) as error:
            return not SQL_SYNTAX_ERROR.search(str(error))
    return True


def schemas(options):
    model, tokenizer = load(options)
    decoder, counts = Diffusion(options.steps, temperature=options.temperature), Counter()
    paths = sorted(options.folder.glob("*.json"))
    for path in random.Random(options.seed).sample(paths, len(paths)):
        if counts["schemas"] == options.count:
            break
        schema = json.loads(path.read_text(encoding="utf-8"))["schema"]
        try:
            constraint = constrain.JsonSchema(schema)
            compiled = constrain.compile(constraint, model.vocabulary)
        except constrain.ConstraintError:
            counts["skipped, as the library refuses them"] += 1
            continue
        if len(compiled.matcher().completion_tokens()) > options.slots:
            counts[f"skipped, as they do not fit {options.slots} slots"] += 1
            continue
        prompt = tokenizer.encode(json.dumps(schema), truncation=True, max_length=options.prompt_tokens)
        shared = {"decoder": decoder, "max_tokens": options.slots, "seed": options.seed}
        started, is_valid = time.process_time(), schema_judge(schema)
        text = constrain.generate(model, constraint, prompt, **shared).text
        seconds = time.process_time() - started
        counts["schemas"] += 1
        counts["valid"] += is_valid(text)
        if options.verbose or not is_valid(text):
            print(f"{path.stem}, {seconds:.1f} s, {'valid' if is_valid(text) else 'INVALID'}: {text!r}", flush=True)
        if options.verbose:
            counts["with a token graph"] += Witnesses(dfa_of(compiled)).graph is not None
        counts["valid without the constraint"] += is_valid(constrain.generate(model, FREE, prompt, **shared).text)
    print(*(f"{name}: {count}" for name, count in counts.items()), sep="\n")
    return counts["valid"] == options.count


def cut(text, holes, tokenizer, rng):
    """A template that can be completed. Its holes start and end at any character, inside lexemes too."""
    parts, read = [], 0
    for start in sorted(rng.sample(range(len(text)), holes)):
        start = max(start, read + bool(parts))
        end = start + rng.randint(1, 24)
        needed = len(tokenizer.encode(text[start:end], add_special_tokens=False))
        parts += [text[read:start], constrain.Hole(needed + rng.randint(1, 2))]
        read = end
    return [*parts, text[read:]]


def templates(options):
    model, tokenizer = load(options)
    rng, all_valid = random.Random(options.seed), True
    shared = {"decoder": Diffusion(options.steps, temperature=options.temperature), "seed": options.seed}
    print("| Grammar | Holes | Templates | Valid | Valid without the constraint |\n|---|---|---|---|---|")
    for name, texts in TEXTS.items():
        grammar, is_valid = constrain.bundled(name), grammar_judge(name)
        for holes in 1, 2, 3:
            valid = free = 0
            for _ in range(options.count):
                parts, started = cut(rng.choice(texts), holes, tokenizer, rng), time.process_time()
                try:
                    text = constrain.infill(model, grammar, parts, **shared).text
                except constrain.ConstraintError as error:
                    text = f"<{error}>"
                seconds = time.process_time() - started
                kept = "(?s)" + ".*".join(re.escape(part) for part in parts[::2])
                valid += (is_good := is_valid(text) and re.fullmatch(kept, text) is not None)
                if options.verbose or not is_good:
                    print(f"{parts}, {seconds:.1f} s, {'valid' if is_good else 'INVALID'}: {text!r}", flush=True)
                free += is_valid(constrain.infill(model, FREE, parts, **shared).text)
            print(f"| {name} | {holes} | {options.count} | {valid} | {free} |", flush=True)
            all_valid &= valid == options.count
    return all_valid


def overhead(options):
    """The model's time is that of its network's forward passes. All the rest of the call counts as added."""
    import torch

    model, _ = load(options)
    passes, clock = [], time.process_time if options.cpu_time else time.perf_counter

    def now():
        if model.network.device.type == "cuda":
            torch.cuda.synchronize()
        return clock()

    model.network.register_forward_pre_hook(lambda *_: passes.append(-now()))
    model.network.register_forward_hook(lambda *_: passes.append(passes.pop() + now()))

    def shares(constraint):
        passes.clear()
        started = now()
        prompt = "Maria Lopez, 34, is 1.68 m tall and works from home as an engineer. As JSON:"
        decoder = Diffusion(options.steps, temperature=options.temperature)
        text = constrain.generate(
            model, constraint, prompt, decoder=decoder, max_tokens=64, schema_in_prompt=False
        ).text
        assert schema_judge(FIVE_FIELDS)(text)
        return sum(passes) / len(passes), (now() - started - sum(passes)) / len(passes)

    def unseen():
        """An equal schema would be found in the compile cache, with its graph."""
        return constrain.JsonSchema({**FIVE_FIELDS, "title": str(now())})

    kept = constrain.JsonSchema(FIVE_FIELDS)
    shares(kept)  # Loads the kernels.
    print("| Token graph | Model, ms a step | Added, ms a step | Ratio |\n|---|---|---|---|")
    for label, make in ("kept", lambda: kept), ("built in each call", unseen):
        own, added = map(statistics.median, zip(*[shares(make()) for _ in range(options.count)], strict=True))
        print(f"| {label} | {1000 * own:.1f} | {1000 * added:.1f} | {added / own:.2f} |")
    return True


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parts = parser.add_subparsers(required=True)
    for run, count, steps in (schemas, 100, 2), (templates, 20, 3), (overhead, 5, 8):
        part = parts.add_parser(run.__name__)
        part.set_defaults(run=run, random=False)
        part.add_argument("--model", default="answerdotai/ModernBERT-base")
        part.add_argument("--device", default="cpu")
        part.add_argument("--count", type=int, default=count, help="schemas, templates of each kind, or timed calls")
        part.add_argument("--steps", type=int, default=steps)
        part.add_argument("--temperature", type=float, default=0.0)
        part.add_argument("--seed", type=int, default=0)
        if run is overhead:
            part.add_argument("--cpu-time", action="store_true", help="for a busy machine, with one thread")
        else:
            part.add_argument("--random", action="store_true")
            part.add_argument("--verbose", action="store_true")
        if run is schemas:
            part.add_argument("folder", type=Path)
            part.add_argument("--slots", type=int, default=128)
            part.add_argument("--prompt-tokens", type=int, default=32, help="how much of the schema the model reads")
    options = parser.parse_args(arguments)
    return 0 if options.run(options) else 1


if __name__ == "__main__":
    sys.exit(main())
