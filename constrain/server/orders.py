"""Turn a request into jobs.

Invariant: whatever can be refused is refused here, before the first byte of the reply.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

from jinja2 import TemplateError

from constrain.api.batch import row_seed
from constrain.api.job import Job, prepare
from constrain.constraints import Constraint, JsonSchema, Text, Tools
from constrain.decoders import Diffusion, Sample, Speculative
from constrain.decoders.base import Decoder
from constrain.decoders.protocol import random_generator
from constrain.errors import ConstraintError, placed_in
from constrain.guard import guarded
from constrain.integrations.request_forms import read_constraint
from constrain.limits import Limits
from constrain.models.masked import MaskedModel
from constrain.models.protocol import Model
from constrain.schema.sources.keys import limits_for
from constrain.server.bodies import MOST_CHOICES, Chat, CompletionBody, GenerationBody, ResponseFormat
from constrain.server.errors import RefusedError
from constrain.server.messages import chat_of

_ANY_OBJECT = {"type": "object"}
_FORM_OF_KEY = {
    **dict.fromkeys(["guided_json", "json_schema"], "json"),
    **dict.fromkeys(["guided_regex", "regex"], "regex"),
    **dict.fromkeys(["guided_grammar", "grammar", "ebnf"], "grammar"),
    "guided_choice": "choice",
}
_FIELDS_OF_FORMAT = {"json_object": {"contents"}, "json_schema": {"json_schema", "contents"}, "text": set()}
_PENALTIES = {"frequency_penalty", "presence_penalty", "repetition_penalty"}
_SAMPLING = {"temperature", "top_p", "top_k", "min_p", "logit_bias", *_PENALTIES}
_CHARACTERS_A_TOKEN = 32
"""A prompt with more than this for each token of the context is refused without being tokenized."""


class RequestPlan(NamedTuple):
    jobs: list[Job]
    """One for each choice."""

    prompt_tokens: int
    stops: list[str]
    top_logprobs: int | None
    """None if no log-probabilities are wanted."""

    continues_text: bool


def order_of(body: Chat | CompletionBody, model: Model, limits: Limits, own: Decoder | None = None) -> RequestPlan:
    where, constraint = _constraint(body, model, limits)
    stops = [body.stop] if isinstance(body.stop, str) else body.stop
    if stops and constraint is not None:
        raise RefusedError("stop", f"it could cut {where} short of a valid ending", "Leave it out")
    if body.stream_options and not body.stream:
        raise RefusedError("stream_options", "they are for a stream", "Leave them out, or set stream")
    if own is not None and (given := body.model_dump(include=_SAMPLING, exclude_defaults=True)):
        raise RefusedError(min(given), "this server was started with a decoder of its own", "Leave it out")
    options: dict[str, Any] = {"max_tokens": body.max_tokens, "limits": limits, "decoder": own or _decoder(body, model)}
    if isinstance(body, Chat):
        prompts: list[Any] = [chat_of(body.messages, model)]
        _check_length([str(each.content) for each in body.messages if isinstance(each.content, str)], model)
        top = body.top_logprobs if body.logprobs else None
        if body.top_logprobs and not body.logprobs:
            raise RefusedError("top_logprobs", "it needs logprobs", "Set that to true")
        options["reasoning_tokens"] = body.reasoning_tokens
    else:
        prompts, top = _prompts(body, model), body.logprobs
    if top is not None and (isinstance(model, MaskedModel) or options.get("reasoning_tokens")):
        raise RefusedError("logprobs", "they are not given for a masked model, or after reasoning", "Leave them out")
    with _blamed(where):
        prepared = [prepare(model, constraint or Text(), prompt, **options) for prompt in prompts]
    # The first choice is what `generate` gives with that seed.
    seed = None if body.seed is None else body.seed % 2**64
    seeds = [seed, *(row_seed(seed, index) for index in range(1, body.n))]
    jobs = [
        replace(job, request=replace(job.request, rng=random_generator(each))) for job in prepared for each in seeds
    ]
    prompt_tokens = sum(len(job.request.prompt_ids) for job in prepared)
    return RequestPlan(jobs, prompt_tokens, stops, top, isinstance(body, CompletionBody) and constraint is None)


@contextmanager
def _blamed(field: str) -> Iterator[None]:
    try:
        yield
    except ConstraintError as error:
        is_placed = error.where.startswith(("max_tokens", "prompt", "reasoning_tokens", "tools"))
        raise (error if is_placed else placed_in(field, error)) from None
    except TemplateError as error:
        raise RefusedError("messages", f"the model's chat template refuses them ({error})", "Change them") from None


def _constraint(body: Chat | CompletionBody, model: Model, limits: Limits) -> tuple[str, Constraint | None]:
    """With the field that it came from."""
    given = list(_forms(body))
    if len(given) > 1:
        raise RefusedError(given[1][0], f"the request already has {given[0][0]}", "Send one of the two")
    where, constraint = "prompt", None
    for where, form, value in given:
        with _blamed(where):
            constraint = read_constraint(form, value, model.vocabulary.control, limits)
    if not isinstance(body, Chat) or body.tool_choice == "none" or (not body.tools and body.tool_choice == "auto"):
        return where, constraint
    if constraint is not None and not isinstance(constraint, JsonSchema):
        raise RefusedError(where, "with tools, an answer can only be held to a JSON Schema", "Leave one of them out")
    is_either = constraint is not None and body.tool_choice == "auto"
    choice = "required" if is_either else body.tool_choice
    with _blamed("tools"):
        limits_for(repr(body.tools), limits)
        tools = guarded(limits, lambda: Tools(body.tools, tool_choice=choice, parallel=body.parallel_tool_calls))
    return "tools", tools | constraint if constraint and is_either else tools


def _forms(body: GenerationBody) -> Iterator[tuple[str, str, Any]]:
    if body.response_format and (found := _response_format(body.response_format)):
        yield "response_format", *found
    asked = body.structured_outputs
    for name in sorted(asked.model_fields_set) if asked else ():
        if name == "json_object":
            yield from [("structured_outputs.json_object", "json", _ANY_OBJECT)] * getattr(asked, name)
        else:
            form = "json" if name == "schema_given" else name
            yield f"structured_outputs.{form}", form, getattr(asked, name)
    yield from ((key, form, getattr(body, key)) for key, form in _FORM_OF_KEY.items() if key in body.model_fields_set)


def _response_format(asked: ResponseFormat) -> tuple[str, Any] | None:
    given = asked.model_fields_set - {"type"}
    allowed = _FIELDS_OF_FORMAT.get(asked.type, {"format", "structures", "triggers"})
    if given - allowed or (asked.type == "json_schema" and len(given) != 1):
        remedy = 'Write {"type": "json_schema", "json_schema": {"name": ..., "schema": ...}}'
        raise RefusedError("response_format", f"its fields do not fit the type {asked.type}", remedy)
    if asked.type == "structural_tag":
        return "structural_tag", {name: getattr(asked, name) for name in given}
    if (named := asked.json_schema) is None:
        return None if asked.type == "text" else ("json", _ANY_OBJECT if asked.contents is None else asked.contents)
    if named.description and isinstance(named.contents, dict):  # The model reads it in the schema.
        return "json", {"description": named.description} | named.contents
    return "json", named.contents


def _decoder(body: GenerationBody, model: Model) -> Decoder:
    """Greedy, unless the request says anything about sampling."""
    cuts = {"top_p": body.top_p, "top_k": body.top_k if (body.top_k or 0) > 0 else None, "min_p": body.min_p}
    cuts = {name: value for name, value in cuts.items() if value is not None}
    penalties = body.model_dump(include=_PENALTIES, exclude_defaults=True)
    bias = {int(token): by for token, by in body.logit_bias.items()}
    temperature = (
        float(bool(cuts) or body.n > 1 or body.seed is not None) if body.temperature is None else body.temperature
    )
    if max(bias, default=0) >= (count := min(len(model.vocabulary), model.width or len(model.vocabulary))):
        raise RefusedError("logit_bias", f"the model's token ids end at {count - 1}", "Use this model's tokenizer")
    if not isinstance(model, MaskedModel):
        return Speculative(base=Sample(temperature, **cuts, **penalties, logit_bias=bias))  # type: ignore[arg-type]
    if others := [
        name for name in (*cuts, *penalties, *["logit_bias"] * bool(bias)) if (name, body.top_p) != ("top_p", 1)
    ]:
        raise RefusedError(others[0], "a masked model has only a temperature", "Leave it out")
    try:
        return Diffusion(temperature=temperature)
    except ValueError:
        raise RefusedError("temperature", "it is too near 0", "Send 0") from None


def _prompts(body: CompletionBody, model: Model) -> list[list[int]]:
    given: Any = body.prompt
    prompts = [given] if isinstance(given, str) or (given and isinstance(given[0], int)) else given
    if not 0 < len(prompts) * body.n <= MOST_CHOICES:
        raise RefusedError("prompt", f"it asks for {len(prompts) * body.n} choices", f"Ask for 1 to {MOST_CHOICES}")
    for prompt in prompts:
        if isinstance(prompt, str):
            _check_length([prompt], model)
        elif not all(0 <= token < len(model.vocabulary) for token in prompt):
            raise RefusedError("prompt", "a token id is not in the vocabulary", "Use this model's tokenizer")
    return [model.encode_plain(prompt) if isinstance(prompt, str) else prompt for prompt in prompts]


def _check_length(texts: list[str], model: Model) -> None:
    room = model.room([])
    if room is not None and (length := sum(map(len, texts))) > room * _CHARACTERS_A_TOKEN:
        problem = f"it has {length:,} characters, and the model's context holds about {room:,} tokens"
        raise RefusedError("prompt", problem, "Shorten it", code="context_length_exceeded")
