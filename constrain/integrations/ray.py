"""Generate an output, or extract a record, for each row of a Ray Data set, with one model in each actor.

Invariant: every row comes out once, with its own columns unchanged and a few more that are always strings.
Neither its draws nor its failure depend on the rows that share its batch.
"""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from ray.data import ActorPoolStrategy, Dataset

from constrain.api.batch import DEFAULT_BATCH_SIZE, Outcome, check_shared, run_rows
from constrain.api.explain import contested
from constrain.api.job import Job, as_constraint, as_json_schema, check_arguments, prepare
from constrain.api.mending import Loops, check_mending
from constrain.constraints import Constraint, JsonSchema
from constrain.constraints.base import walk
from constrain.constraints.combinations import split_checks
from constrain.decoders.base import Decoder
from constrain.decoders.options import is_count, is_whole_number
from constrain.extraction.examples import checked_pairs
from constrain.extraction.extract import ExtractOptions, extractor_of
from constrain.extraction.findings import fields_as_json
from constrain.limits import Limits, checked_limits
from constrain.models import load
from constrain.models.prompts import Prompt

__all__ = ["extract_dataset", "generate_dataset"]

# An actor gets more rows than it runs at once, so that a row that ends has a next to give its place to.
_BATCHES_A_CALL = 4


def generate_dataset(
    model: str | os.PathLike[str] | Callable[[], Any],
    constraint: object,
    dataset: Dataset,
    *,
    prompt: str | Callable[[dict[str, Any]], Prompt] = "prompt",
    output: str = "output",
    decoder: Decoder | None = None,
    max_tokens: int | None = None,
    seed: int | str | None = None,
    schema_in_prompt: bool = True,
    limits: Limits | None = None,
    loops: Loops | None = None,
    retries: int = 0,
    reasoning_tokens: int | None = None,
    explain: bool = False,
    batch_size: int = DEFAULT_BATCH_SIZE,
    actors: int = 1,
    **ray_options: Any,
) -> Dataset:
    """`dataset`, lazily, with the columns `output`, `output_finish` and `output_error`.

    With `explain`, `output_explanation` holds JSON: a row's interventions, and where the constraint fought the model.
    `model` is a hub id, a folder, or a function that each actor calls to load one. `prompt` is a column, or a
    function of a row. `seed` is a number, from which each prompt gets a seed of its own, or a column of seeds.
    `ray_options`, such as `num_gpus`, go to `map_batches`. The rest is as in `generate_batch`.
    """
    _check_call(model, dataset, batch_size, actors)
    constraint = as_constraint(constraint, limits)
    check_arguments(decoder, max_tokens)
    check_mending(loops, retries, decoder, split_checks(constraint)[0])
    columns = _Columns(prompt, seed, output, "prompt", ("", "_finish", "_error", *["_explanation"] * bool(explain)))
    if (schema := dataset.schema(fetch_if_missing=False)) is not None:  # To fetch it would run the steps before ours.
        columns.check(schema.names)
    _check_constraint(constraint, limits)
    options: dict[str, Any] = {"decoder": decoder, "max_tokens": max_tokens, "schema_in_prompt": schema_in_prompt}
    options |= {"limits": limits, "loops": loops, "retries": retries, "explain": explain}
    options["reasoning_tokens"] = reasoning_tokens
    return _mapped(
        dataset, _Generate, (model, constraint, columns, int(batch_size), options), batch_size, actors, ray_options
    )


def extract_dataset(
    model: str | os.PathLike[str] | Callable[[], Any],
    schema: object,
    dataset: Dataset,
    *,
    text: str = "text",
    output: str = "output",
    batch_size: int = DEFAULT_BATCH_SIZE,
    actors: int = 1,
    **options: Any,
) -> Dataset:
    """`dataset`, lazily, with the columns `output`, `output_fields` and `output_error`.

    The first two hold JSON: the record of the column `text`, and what `extract` gives in `fields`. `options` are those
    of `extract`, and any others go to `map_batches`. The rest is as in `generate_dataset`.
    """
    _check_call(model, dataset, batch_size, actors)
    if not isinstance(text, str):
        raise TypeError(f"text: {text!r:.60} is not a name. Pass that of the column with the texts.")
    columns = _Columns(text, None, output, source="text", suffixes=("", "_fields", "_error"))
    if (known := dataset.schema(fetch_if_missing=False)) is not None:
        columns.check(known.names)
    own = {name: options.pop(name) for name in ExtractOptions.__annotations__ if name in options}
    constraint = as_json_schema(schema, own.get("limits"))
    _check_constraint(constraint, own.get("limits"))
    own["examples"] = checked_pairs(own.get("examples", ()), constraint, "examples")
    return _mapped(dataset, _Extract, (model, constraint, columns, int(batch_size), own), batch_size, actors, options)


def _check_call(model: Any, dataset: Dataset, batch_size: int, actors: int) -> None:
    # Networks and pipelines can be called too.
    if not (isinstance(model, str | os.PathLike) or (callable(model) and not hasattr(model, "device"))):
        raise TypeError(
            f"model: {type(model).__name__} is the wrong type, as each actor loads its own. "
            "Pass a hub id, a folder, or a function such as lambda: constrain.load(name)."
        )
    if not isinstance(dataset, Dataset):
        raise TypeError(
            f"dataset: {type(dataset).__name__} is the wrong type. Pass one such as ray.data.from_items(...)."
        )
    for name, count in ("batch_size", batch_size), ("actors", actors):
        if not is_count(count):
            raise ValueError(f"{name}: {count!r} is not a positive integer. Pass 1 or more.")


def _mapped(
    dataset: Dataset, actor: type, arguments: tuple[Any, ...], batch_size: int, actors: int, ray_options: dict[str, Any]
) -> Dataset:
    return dataset.map_batches(
        actor,
        fn_constructor_args=arguments,
        batch_format="pyarrow",
        batch_size=_BATCHES_A_CALL * int(batch_size),
        compute=ActorPoolStrategy(size=int(actors)),
        **ray_options,
    )


def _check_constraint(constraint: Constraint, limits: Limits | None) -> None:
    """Raise here, on the driver, whatever needs no vocabulary to be found."""
    masked, _ = split_checks(constraint)
    masked.start(checked_limits(limits))
    for part in walk(masked):
        if isinstance(part, JsonSchema):
            part.check()  # Compiling is lazy, and would miss a flaw in an optional part.


@dataclass(frozen=True)
class _Columns:
    """Where a row's prompt and seed come from, and where its outcome goes."""

    prompt: str | Callable[[dict[str, Any]], Prompt]
    seed: int | str | None
    output: str
    source: str
    """The argument that named `prompt`."""

    suffixes: tuple[str, ...]

    def __post_init__(self) -> None:
        if not isinstance(self.prompt, str) and not callable(self.prompt):
            raise TypeError(f"prompt: {self.prompt!r:.60} is the wrong type. Pass a column's name or a function.")
        if not isinstance(self.output, str) or not self.output:
            raise TypeError(f"output: {self.output!r:.60} is not a name. Pass one for the new column.")
        if not (is_whole_number(self.seed) or self.seed is None or isinstance(self.seed, str)):
            raise ValueError(f"seed: {self.seed!r:.60} is not a seed. Pass a whole number from 0, or a column's name.")

    @property
    def added(self) -> list[str]:
        return [self.output + suffix for suffix in self.suffixes]

    def appended(self, table: pa.Table, cells: list[tuple[str | None, ...]]) -> pa.Table:
        for position, name in enumerate(self.added):
            table = table.append_column(name, pa.array([row[position] for row in cells], pa.string()))
        return table

    def check(self, names: list[str]) -> None:
        for argument, column in (self.source, self.prompt), ("seed", self.seed):
            if isinstance(column, str) and column not in names:
                raise ValueError(f"{argument}: the data set has no column {column!r:.60}. Name one of {names}.")
        if taken := [column for column in self.added if column in names]:
            raise ValueError(f"output: the data set already has a column {taken[0]!r}. Pass another name.")

    def read(self, table: pa.Table) -> list[dict[str, Any]]:
        """Only a function can need the other columns, which may be large."""
        if isinstance(self.prompt, str):
            table = table.select([name for name in table.column_names if name in (self.prompt, self.seed)])
        return list(table.to_pylist())

    def prompt_of(self, row: dict[str, Any]) -> Any:
        prompt = row[self.prompt] if isinstance(self.prompt, str) else self.prompt(row)
        if prompt is None:
            raise ValueError("prompt: it is null in this row. Fill it in, or filter the row out.")
        return _without_null_fields(prompt)

    def seed_of(self, row: dict[str, Any]) -> Any:
        if not isinstance(self.seed, str):
            return None
        if row[self.seed] is None:
            raise ValueError("seed: it is null in this row. Fill it in, or filter the row out.")
        return row[self.seed]


class _Generate:
    """The actor. Its name is the step's in Ray's progress bars."""

    def __init__(
        self, model: Any, constraint: Constraint, columns: _Columns, batch_size: int, options: dict[str, Any]
    ) -> None:
        self._constraint, self._columns, self._batch_size, self._options = constraint, columns, batch_size, options
        self._model = load(model() if callable(model) else model)
        check_shared(self._model, constraint, **options)

    def __call__(self, table: pa.Table) -> pa.Table:
        self._columns.check(table.column_names)
        rows = self._columns.read(table)
        outcomes = dict(run_rows(self._model, lambda index: self._job(rows[index]), range(len(rows)), self._batch_size))
        return self._columns.appended(table, [_cells(outcomes[index]) for index in range(len(rows))])

    def _job(self, row: dict[str, Any]) -> Job:
        columns = self._columns
        job = prepare(self._model, self._constraint, columns.prompt_of(row), seed=columns.seed_of(row), **self._options)
        if columns.seed is None or isinstance(columns.seed, str):
            return job
        # Ray gives a row no stable number, so its prompt stands in for one.
        seeds = np.random.SeedSequence(int(columns.seed), spawn_key=tuple(job.request.prompt_ids))
        return replace(job, request=replace(job.request, rng=np.random.default_rng(seeds)))


class _Extract:
    def __init__(
        self, model: Any, schema: JsonSchema, columns: _Columns, batch_size: int, options: ExtractOptions
    ) -> None:
        self._columns, self._batch_size = columns, batch_size
        self._extractor = extractor_of(load(model() if callable(model) else model), schema, options)

    def __call__(self, table: pa.Table) -> pa.Table:
        self._columns.check(table.column_names)
        texts = [("text", text) for text in table[self._columns.prompt].to_pylist()]
        cells = [
            _cells(each) if isinstance(each, Exception) else (each.json, fields_as_json(each.fields), None)
            for each in self._extractor.outcomes(texts, self._batch_size)
        ]
        return self._columns.appended(table, cells)


def _without_null_fields(value: Any) -> Any:
    """Arrow gives each message of a block the fields of all the others, and chat templates would see them."""
    if isinstance(value, Mapping):
        return {name: _without_null_fields(item) for name, item in value.items() if item is not None}
    return [_without_null_fields(item) for item in value] if isinstance(value, list) else value


def _cells(outcome: Outcome) -> tuple[str | None, ...]:
    if isinstance(outcome, Exception):
        # Arrow refuses a lone surrogate, which a message can quote.
        return None, None, f"{type(outcome).__name__}: {outcome}".encode(errors="backslashreplace").decode(), None
    if outcome.removed_mass is None:
        return outcome.text, outcome.finish, None
    explanation = {"interventions": [*map(asdict, outcome.interventions)], "contested": contested(outcome)}
    return outcome.text, outcome.finish, None, json.dumps(explanation)
