"""Score `extract` beside `generate_json` on model-written invoices, emails and adverts, with no worked examples.

    python benchmarks/documents.py [--model NAME] [--methods extract,generate_json,whole_schema]

`generate_json` has 200 tokens. `whole_schema` is the same with the JSON Schema in the prompt, in place of its brief
form. All are scored as `constrain.evaluate` scores.
"""

import argparse
import json
import time
import warnings
from typing import Any

from document_cases import CASES, TUNING

import constrain
from constrain.extraction.evaluation import Evaluation
from constrain.extraction.findings import Findings


def generated(model: Any, kind: type, texts: list[str], *, is_brief: bool) -> list[Any]:
    whole = f"Answer with JSON that follows this schema:\n{json.dumps(constrain.JsonSchema(kind).schema)}\n\n"
    prompts = [f"{'' if is_brief else whole}Extract the {kind.__name__.lower()} from this text: {t}" for t in texts]
    outputs = constrain.generate_batch(model, kind, prompts, schema_in_prompt=is_brief, max_tokens=200)
    return [
        each if isinstance(each, Exception) else Findings(fields={}, left_out={}, text="", json=each.text)
        for each in outputs
    ]


METHODS = {
    "extract": constrain.extract_batch,
    "generate_json": lambda *arguments: generated(*arguments, is_brief=True),
    "whole_schema": lambda *arguments: generated(*arguments, is_brief=False),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--methods", default="extract,generate_json")
    parser.add_argument("--tuning", action="store_true", help="use the texts that the figures leave out")
    parser.add_argument("--report", action="store_true", help="print each method's fields and mistakes")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    model = constrain.load(options.model, dtype="float32")
    cases = {kind: rows[:TUNING] if options.tuning else rows[TUNING:] for kind, rows in CASES.items()}
    labels = [value for rows in cases.values() for _, value in rows]
    print("| method | precision | recall | F1 | seconds |\n" + "|---" * 5 + "|")
    for name in options.methods.split(","):
        began = time.perf_counter()
        results = [
            each for kind, rows in cases.items() for each in METHODS[name](model, kind, [text for text, _ in rows])
        ]
        seconds, evaluation = time.perf_counter() - began, Evaluation.of(results, labels)
        print(f"| {name} | {' | '.join(map(str, evaluation.overall[:3]))} | {seconds:.0f} |", flush=True)
        if options.report:
            print(evaluation, *(json.dumps(each) for each in evaluation.mistakes), sep="\n")


if __name__ == "__main__":
    main()
