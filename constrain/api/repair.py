"""Have a local model rewrite what another system wrote, under a constraint.

The method is that of "Sketch-Guided Constrained Decoding".

Invariant: the result is valid as `validate` judges it. A sketch that already is comes back as it is, and the model
is not so much as loaded. Nothing promises that a rewrite keeps the sketch's meaning.
"""

import re
from typing import Any

from constrain.api.generate import generate
from constrain.api.generation import Generation, to_generation
from constrain.constraints import Constraint, JsonSchema
from constrain.constraints.combinations import split_checks
from constrain.constraints.json_schema import read_exactly
from constrain.decoders.protocol import Decoded, Decoder
from constrain.limits import Limits
from constrain.models import load
from constrain.models.prompts import Prompt
from constrain.models.protocol import Model
from constrain.validation import judge_for

_FOR_JSON = "Repeat this JSON exactly, fixing only its syntax:"
_FOR_TEXT = "Repeat this exactly, fixing only its mistakes:"
_FENCED = re.compile(r"^```[^\n`]*\n(.*?)\n```", re.DOTALL | re.MULTILINE)
_STRING_OR_SLIP = re.compile(
    r"""
      "(?:[^"\\\n]|\\.)*+"
    | (?<!\w)'(?P<single_quoted>[^'"\\\n]*+)'(?=\s*+[,:\]}])
    | (?P<trailing_comma>,)(?=\s*+(?:[\]}]|\Z))
    """,
    re.VERBOSE,
)


def repair(
    model: Any,
    constraint: object,
    sketch: str,
    *,
    instruction: str | None = None,
    decoder: Decoder | None = None,
    max_tokens: int | None = None,
    seed: int | None = None,
    schema_in_prompt: bool = False,
    limits: Limits | None = None,
) -> Generation:
    """Return `sketch` if it is valid, and otherwise the model's rewrite of it.

    `constraint` is a constraint, or anything that `JsonSchema` takes. `instruction` replaces the request that stands
    before the sketch in the prompt. The other options are those of `generate`. A sketch that is returned as it is
    has no `token_ids`, and its `logprob` and `model_calls` are zero.
    """
    if not isinstance(sketch, str):
        raise TypeError(f"sketch: {type(sketch).__name__} is the wrong type. Pass text, or json.dumps(value).")
    if not isinstance(constraint, Constraint):
        # In the declared order, a model that follows the sketch would lose the optional keys that it passes over.
        constraint = JsonSchema(constraint, key_order="any")
    masked, _ = split_checks(constraint)
    judge = judge_for(constraint, limits)
    if judge(sketch):
        return to_generation(Decoded(token_ids=[], logprob=0.0, finish="complete"), sketch, read_exactly(masked), 0)
    # A model that sees a fence wants to write one, and goes astray when it may not.
    if len(fenced := _FENCED.findall(sketch)) == 1 and judge(fenced[0]):
        sketch = fenced[0]
    loaded = load(model)
    return generate(
        loaded,
        constraint,
        _prompt(loaded, sketch, instruction, is_json=isinstance(masked, JsonSchema)),
        decoder=decoder,
        max_tokens=max_tokens,
        seed=seed,
        schema_in_prompt=schema_in_prompt,
        limits=limits,
    )


def _prompt(model: Model, sketch: str, instruction: str | None, *, is_json: bool) -> Prompt:
    sketch = sketch.encode(errors="replace").decode()  # No tokenizer takes a lone surrogate.
    if is_json:
        sketch = _STRING_OR_SLIP.sub(_without_slip, sketch)
    if not model.reads_text:
        return _as_tokens(model, sketch)
    if instruction is None:
        instruction = _FOR_JSON if is_json else _FOR_TEXT
    return f"{instruction}\n\n{sketch}" if instruction else sketch


def _without_slip(found: re.Match[str]) -> str:
    """A small model copies well and translates badly. Having copied a trailing comma, it has to make up an item."""
    if found["single_quoted"] is not None:
        return f'"{found["single_quoted"]}"'
    return "" if found["trailing_comma"] else found[0]


def _as_tokens(model: Model, sketch: str) -> list[int]:
    if (tokens := model.vocabulary.trie.tokenize(sketch.encode())) is None:
        raise TypeError("sketch: this FunctionModel cannot read text, nor do its tokens spell it. Give it encode=...")
    return list(tokens)
