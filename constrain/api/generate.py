"""Generate outputs for one prompt."""

from dataclasses import replace
from typing import Any, TypeVar, overload

from constrain.api.explain import check_explainable, removed_mass
from constrain.api.generation import Generation, OnBudget, check_on_budget, value_of
from constrain.api.job import Job, as_json_schema, prepare
from constrain.constraints import Constraint
from constrain.decoders.options import is_count
from constrain.decoders.protocol import Decoder
from constrain.errors import ConstraintError
from constrain.limits import Limits
from constrain.models.prompts import Prompt
from constrain.models.protocol import Session

T = TypeVar("T")


def generate(
    model: Any,
    constraint: Constraint,
    prompt: Prompt | None = None,
    *,
    decoder: Decoder | None = None,
    max_tokens: int | None = None,
    seed: int | None = None,
    schema_in_prompt: bool = True,
    limits: Limits | None = None,
    heal: bool = False,
    explain: bool = False,
) -> Generation:
    """Generate a text that satisfies `constraint`, complete within `max_tokens`.

    `model` is anything that `load` takes. `prompt` is text, chat messages or token ids; schemas and tools
    are added to the first two unless `schema_in_prompt` is false. `decoder` defaults to greedy decoding, or to
    `Diffusion()` for a masked model. `max_tokens` does not count the closing EOS, and is lowered to what the context
    allows. It defaults to 1,024, or to a smaller canvas for `Diffusion`.
    `heal` is for a prompt that ends inside a token: the model chooses its last token again, and may lengthen it.
    `explain` fills `removed_mass`, by scoring the output once more.
    """
    job = prepare(
        model,
        constraint,
        prompt,
        decoder=decoder,
        max_tokens=max_tokens,
        seed=seed,
        schema_in_prompt=schema_in_prompt,
        limits=limits,
        heal=heal,
    )
    if explain:
        check_explainable(job.decoder)
    session = job.open_session()
    generation = job.run(job.decoder.decode(job.request), session)
    return _explained(generation, job, session) if explain else generation


def generate_many(
    model: Any,
    constraint: Constraint,
    prompt: Prompt | None = None,
    *,
    n: int,
    decoder: Decoder | None = None,
    max_tokens: int | None = None,
    seed: int | None = None,
    schema_in_prompt: bool = True,
    limits: Limits | None = None,
    heal: bool = False,
    explain: bool = False,
) -> list[Generation]:
    """Generate `n` outputs for one prompt: draws, particles or the best, as the decoder has it.

    The prompt is read once. The options are those of `generate`.
    If one output fails, its `ConstraintError` holds the earlier ones in `.generations`.
    """
    if not is_count(n):
        raise ValueError(f"n: {n!r} is not a number of outputs. Pass 1 or more.")
    options: dict[str, Any] = {"decoder": decoder, "max_tokens": max_tokens, "seed": seed, "limits": limits}
    job = prepare(model, constraint, prompt, schema_in_prompt=schema_in_prompt, heal=heal, **options)
    if explain:
        check_explainable(job.decoder)
    session = job.open_session()
    generations: list[Generation] = []
    try:
        for decoding in job.decoder.decode_many(job.request, n):
            generation = job.run(decoding, session)
            generations.append(_explained(generation, job, session) if explain else generation)
    except ConstraintError as error:
        vars(error)["generations"] = generations
        raise
    return generations


def _explained(generation: Generation, job: Job, session: Session) -> Generation:
    return replace(generation, removed_mass=removed_mass(job.request, session, tuple(generation.token_ids)))


@overload
def generate_json(
    model: Any,
    schema: type[T],
    prompt: Prompt | None = None,
    *,
    decoder: Decoder | None = None,
    max_tokens: int | None = None,
    seed: int | None = None,
    schema_in_prompt: bool = True,
    limits: Limits | None = None,
    on_budget: OnBudget = "warn",
) -> T: ...
@overload
def generate_json(
    model: Any,
    schema: object,
    prompt: Prompt | None = None,
    *,
    decoder: Decoder | None = None,
    max_tokens: int | None = None,
    seed: int | None = None,
    schema_in_prompt: bool = True,
    limits: Limits | None = None,
    on_budget: OnBudget = "warn",
) -> Any: ...
def generate_json(
    model: Any,
    schema: object,
    prompt: Prompt | None = None,
    *,
    decoder: Decoder | None = None,
    max_tokens: int | None = None,
    seed: int | None = None,
    schema_in_prompt: bool = True,
    limits: Limits | None = None,
    on_budget: OnBudget = "warn",
) -> Any:
    """Generate a value of `schema`: a `JsonSchema`, or anything that one is made from.

    A Python type gives a validated instance of itself. If the ending had to be forced, `on_budget` says
    whether to warn with `BudgetWarning`, raise `OutputError` or do neither. The rest is as in `generate`.
    """
    check_on_budget(on_budget)
    generation = generate(
        model,
        as_json_schema(schema, limits),
        prompt,
        decoder=decoder,
        max_tokens=max_tokens,
        seed=seed,
        schema_in_prompt=schema_in_prompt,
        limits=limits,
    )
    return value_of(generation, on_budget)
