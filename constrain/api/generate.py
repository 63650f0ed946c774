"""Generate outputs for one prompt."""

from typing import Any, Literal, TypeVar, overload

from constrain.api.generation import Generation, OnBudget, check_on_budget, value_of
from constrain.api.healing import Heal
from constrain.api.job import as_json_schema, prepare
from constrain.api.mending import Loops
from constrain.decoders.base import Decoder
from constrain.decoders.options import is_count
from constrain.errors import ConstraintError
from constrain.limits import Limits
from constrain.models.prompts import Prompt

T = TypeVar("T")


def generate(
    model: Any,
    constraint: object,
    prompt: Prompt | None = None,
    *,
    decoder: Decoder | None = None,
    max_tokens: int | None = None,
    seed: int | None = None,
    schema_in_prompt: bool = True,
    limits: Limits | None = None,
    heal: Heal = False,
    loops: Loops | None = None,
    retries: int = 0,
    reasoning_tokens: int | None = None,
    explain: bool = False,
) -> Generation:
    """Generate a text that satisfies `constraint`, complete within `max_tokens`.

    `model` is anything that `load` takes. `prompt` is text, chat messages or token ids; schemas and tools
    are added to the first two unless `schema_in_prompt` is false. `decoder` defaults to greedy decoding, or to
    `Diffusion()` for a masked model. `max_tokens` does not count the closing EOS, and is lowered to what the context
    allows. It defaults to 1,024, or to a smaller canvas for `Diffusion`.
    `heal` is for a prompt that ends inside a token: the model chooses its last token again, and may lengthen it.
    `"exact"` weighs every way in which the tokenizer could have split the prompt's end, had the text gone on.
    `loops="close"` closes a JSON value in which the model repeats itself until the budget is gone, and lets it write
    the rest; `"keep"` does not. By default, `Greedy` and `Sample` close loops. With `retries`, a value that a validator
    refuses is written again, at most that often, and the others are kept.
    `reasoning_tokens` lets a reasoning model think first, in at most that many tokens besides `max_tokens`.
    `explain` fills `removed_mass` and `wanted_tokens`, by scoring the output once more.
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
        loops=loops,
        retries=retries,
        reasoning_tokens=reasoning_tokens,
        explain=explain,
    )
    return job.run(job.decoding(), job.open_session())


def generate_many(
    model: Any,
    constraint: object,
    prompt: Prompt | None = None,
    *,
    n: int,
    decoder: Decoder | None = None,
    max_tokens: int | None = None,
    seed: int | None = None,
    schema_in_prompt: bool = True,
    limits: Limits | None = None,
    heal: Heal = False,
    loops: Loops | None = None,
    retries: int = 0,
    reasoning_tokens: int | None = None,
    explain: bool = False,
) -> list[Generation]:
    """Generate `n` outputs for one prompt: draws, particles or the best, as the decoder has it.

    The prompt is read once. The options are those of `generate`.
    If one output fails, its `ConstraintError` holds the earlier ones in `.generations`.
    """
    if not is_count(n):
        raise ValueError(f"n: {n!r} is not a number of outputs. Pass 1 or more.")
    options: dict[str, Any] = {"decoder": decoder, "max_tokens": max_tokens, "seed": seed, "limits": limits}
    options |= {"loops": loops, "retries": retries, "explain": explain, "reasoning_tokens": reasoning_tokens}
    job = prepare(model, constraint, prompt, schema_in_prompt=schema_in_prompt, heal=heal, **options)
    generations: list[Generation] = []
    try:
        for generation in job.generations(n):
            generations.append(generation)  # noqa: PERF402 - an error keeps the earlier ones.
    except ConstraintError as error:
        vars(error)["generations"] = generations
        raise
    return generations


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
    loops: Loops | None = None,
    retries: int = 0,
    reasoning_tokens: int | None = None,
    explain: Literal[False] = False,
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
    loops: Loops | None = None,
    retries: int = 0,
    reasoning_tokens: int | None = None,
    explain: bool = False,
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
    loops: Loops | None = None,
    retries: int = 0,
    reasoning_tokens: int | None = None,
    explain: bool = False,
) -> Any:
    """Generate a value of `schema`: a `JsonSchema`, or anything that one is made from.

    A Python type gives a validated instance of itself. If the ending had to be forced, `on_budget` says
    whether to warn with `BudgetWarning`, raise `OutputError` or do neither. A bare value has no place for an
    explanation, so with `explain` the whole `Generation` is returned. The rest is as in `generate`.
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
        loops=loops,
        retries=retries,
        reasoning_tokens=reasoning_tokens,
        explain=explain,
    )
    return value_of(generation, on_budget)
