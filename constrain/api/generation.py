"""What a caller gets back: an output, or the reason why it is withheld."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from constrain.api.interventions import CAUSES, Intervention, finish_of
from constrain.constraints import Constraint
from constrain.decoders.protocol import Decoded, Finish, StrandedError
from constrain.engine.alphabet import Alphabet
from constrain.errors import ConstraintError

OnBudget = Literal["warn", "raise", "ignore"]
Parsed = tuple[Any, ValueError | None]
"""A value, or the error that stands in its place."""

_FORCED_BY = {"budget": "the token budget", "limit": "a limit"}
_FIELDS_NAMED = 5


class BudgetWarning(UserWarning):
    """The output is valid, but its ending was forced: a string may be cut short, or a field be a placeholder."""


class OutputError(ConstraintError):
    """An output was generated, but is not returned. `text` holds it."""

    def __init__(self, where: str, problem: str, remedy: str, text: str = "") -> None:
        super().__init__(where, problem, remedy)
        self.text = text


class WantedToken(NamedTuple):
    """The model's most probable token at some position, whether or not it was allowed."""

    token_id: int
    text: str
    """A control token or EOS is written as its name."""

    probability: float


@dataclass(frozen=True, kw_only=True)
class Generation:
    """One complete, valid output."""

    text: str
    """A control token that the constraint names is written as its name."""

    value: Any
    """For a JSON Schema, the parsed JSON or an instance of the caller's type; for `Tools`, the calls.

    A combination has the values of such parts. Otherwise it is the text.
    """

    token_ids: list[int]
    """The tokens of the text, without the closing EOS. With `heal`, they take the place of the prompt's last."""

    logprob: float
    """The model's own log-probability of the tokens and EOS, before any mask or temperature."""

    log_weight: float
    """Zero, unless the decoder weights its outputs."""

    model_calls: int

    finish: Finish
    """"budget" if `max_tokens` overruled the model, "limit" if one of the `Limits` did, or else "complete".

    A loop that was closed had run into the budget, so that is "budget" too. It is "limit" where the generating reading
    kept the model from a value that the schema allows.

    `BestFirst` also says "limit" where `max_nodes` stopped it before it had proven this output the best.
    """

    interventions: list[Intervention] = field(default_factory=list)
    """The places where the output is not what the model set out to write."""

    reasoning: str | None = None
    """With `reasoning_tokens`: what the model wrote before the output. No other field counts it, but `model_calls`."""

    agreement: dict[str, float] | None = None
    """Under `Mbr`: the share of the samples that have each value, by JSON Pointer. `""` stands for a whole text."""

    removed_mass: list[float] | None = None
    """With `explain=True`: for each token and then for EOS, the model's probability of what was not allowed there."""

    wanted_tokens: list[WantedToken] | None = None
    """With `explain=True`: for the same positions, the token that the model wanted."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"interventions": []} | state)  # A stored pickle may lack them.


def parse(constraint: Constraint, text: str, tokens: tuple[Sequence[int], Alphabet] | None = None) -> Parsed:
    try:
        return constraint._parse_output(text, *tokens) if tokens else constraint.parse(text), None
    except ValueError as error:  # pydantic's ValidationError is one.
        return None, error


def to_generation(
    decoded: Decoded,
    text: str,
    constraint: Constraint,
    model_calls: int,
    interventions: Sequence[Intervention] = (),
    parsed: Parsed | None = None,
) -> Generation:
    """`parsed` is for a text that has been through `parse` already."""
    (value, error), finish = parsed or parse(constraint, text), finish_of(decoded.finish, interventions)
    if error is not None:
        forced = "" if finish == "complete" else f", and {_FORCED_BY[finish]} forced its ending"
        problem = f"it satisfies the schema but fails the type's validation{forced} ({error})"
        remedy = "Validators do not steer decoding: state the rule in the schema, or pass more retries"
        raise OutputError("output", problem, f"{remedy}. The output is in .text", text) from error
    return Generation(
        text=text,
        value=value,
        token_ids=decoded.token_ids,
        logprob=decoded.logprob,
        log_weight=decoded.log_weight,
        model_calls=model_calls,
        finish=finish,
        agreement=decoded.agreement,
        interventions=list(interventions),
    )


def stranded_error(error: StrandedError) -> OutputError:
    problem = f"no token passes after {error.text[-60:]!r}{' within max_tokens' if error.is_out_of_tokens else ''}"
    remedy = "Allow more tokens" if error.is_out_of_tokens else "Make prefix refuse the texts that cannot become valid"
    return OutputError("Check", problem, f"{remedy}, or sample again. The text so far is in .text", error.text)


def forced_ending_error(generation: Generation) -> OutputError:
    """Describe an output whose `finish` is not "complete"."""
    paths: dict[str, list[str]] = {}
    for each in generation.interventions:
        if CAUSES[each.cause].finish != "complete":
            paths.setdefault(each.cause, []).append(each.path)
    paths = paths or {generation.finish: []}
    causes, tokens = [CAUSES[name] for name in paths], len(generation.token_ids)
    problems = [CAUSES[name].problem.format(tokens=tokens) + _places(paths[name]) for name in paths]
    return OutputError(causes[0].where, "; ".join(problems), ". ".join(each.remedy for each in causes), generation.text)


def _places(paths: list[str]) -> str:
    named = [path for path in dict.fromkeys(paths) if path]
    more = f" and {len(named) - _FIELDS_NAMED} more" if len(named) > _FIELDS_NAMED else ""
    return f" (at {', '.join(f'{path:.200}' for path in named[:_FIELDS_NAMED])}{more})" if named else ""


def check_on_budget(on_budget: object) -> None:
    if on_budget not in ("warn", "raise", "ignore"):
        raise ValueError(f'on_budget: {on_budget!r} is not a choice. Pass "warn", "raise" or "ignore".')


def value_of(generation: Generation, on_budget: OnBudget) -> Any:
    """The value, once a forced ending is reported; or the whole, if it is explained.

    A warning names the line that called our caller.
    """
    if generation.finish != "complete" and on_budget != "ignore":
        error = forced_ending_error(generation)
        if on_budget == "raise":
            raise error
        warnings.warn(str(error), BudgetWarning, stacklevel=3)
    return generation.value if generation.removed_mass is None else generation
