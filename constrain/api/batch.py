"""Generate for many prompts, with one model call for the questions of all the rows that are under way.

Invariant: a row has its own constraint state, random generator and lane of the cache, so neither its result nor
its failure depends on its neighbours.
"""

import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeAlias, get_origin

import numpy as np

from constrain.api.generation import Generation, stranded_error
from constrain.api.healing import Heal
from constrain.api.job import Job, as_constraint, prepare
from constrain.api.mending import Loops, check_mending
from constrain.constraints import Regex
from constrain.decoders.base import Decoder
from constrain.decoders.default import default_decoder
from constrain.decoders.options import is_count, is_whole_number
from constrain.decoders.protocol import Question, StrandedError, resume
from constrain.errors import ConstraintError
from constrain.limits import Limits
from constrain.lists import has_items, items_of
from constrain.models.loading import load_or_reuse
from constrain.models.prompts import Prompt, is_message
from constrain.models.protocol import Batch, Logits, Model

DEFAULT_BATCH_SIZE = 8

Outcome: TypeAlias = Generation | Exception


def generate_batch(
    model: Any,
    constraint: object,
    prompts: Iterable[Prompt | None],
    *,
    decoder: Decoder | None = None,
    max_tokens: int | None = None,
    seed: int | Iterable[int] | None = None,
    schema_in_prompt: bool = True,
    limits: Limits | None = None,
    heal: Heal = False,
    loops: Loops | None = None,
    retries: int = 0,
    reasoning_tokens: int | None = None,
    explain: bool = False,
    batch_size: int = DEFAULT_BATCH_SIZE,
    progress: bool | None = None,
) -> list[Generation | Exception]:
    """Generate an output for each prompt, in order. A row that fails holds its exception.

    `constraint` is one for all rows, or one for each. So is `seed`: with a list, a row gives what `generate` gives
    with its seed. At most `batch_size` rows are under way at once. `progress` shows a bar on standard error; by
    default, if that is a terminal. The rest is as in `generate`. A mistake that would fail every row is raised.
    """
    if not is_count(batch_size):
        raise ValueError(f"batch_size: {batch_size!r} is not a number of rows. Pass 1 or more.")
    if not _is_list(prompts):
        raise TypeError(f"prompts: this {type(prompts).__name__} is not a list. Pass [prompt], or call generate(...).")
    rows = items_of(prompts, "prompts")
    if rows and all(map(is_message, rows)):
        raise TypeError("prompts: these are the messages of one chat. Pass a list of chats, such as [messages].")
    if not _is_list(constraint):
        constraint = as_constraint(constraint, limits)
    constraints = _for_each_row("constraint", constraint, len(rows), lambda _: constraint)
    seeds = _for_each_row("seed", seed, len(rows), lambda index: row_seed(seed, index))
    loaded = load_or_reuse(model)
    options: dict[str, Any] = {"decoder": decoder, "max_tokens": max_tokens, "limits": limits, "heal": heal}
    options |= {"loops": loops, "retries": retries, "explain": explain, "reasoning_tokens": reasoning_tokens}
    if _is_list(constraint):
        check_mending(loops, retries, decoder or default_decoder(loaded), None)
        check_shared(loaded, Regex(""), **options | {"loops": None})
    else:
        check_shared(loaded, constraint, **options)

    def job_of(index: int) -> Job:
        own = {"seed": seeds[index], "schema_in_prompt": schema_in_prompt}
        return prepare(loaded, constraints[index], rows[index], **own, **options)

    outcomes: dict[int, Outcome] = {}
    with progress_bar(len(rows), is_shown=progress) as count:
        for index, outcome in run_rows(loaded, job_of, range(len(rows)), min(int(batch_size), len(rows))):
            outcomes[index] = outcome
            count(isinstance(outcome, Exception))
    return [outcomes[index] for index in range(len(rows))]


def check_shared(model: Model, constraint: Any, **options: Any) -> None:
    """Raise what would fail a row whatever its prompt."""
    prepare(model, constraint, [], **options)


def row_seed(seed: Any, index: int) -> int | None:
    """Not `seed + index`, with which runs under neighbouring seeds would share their draws."""
    if seed is None:
        return None
    if not is_whole_number(seed):
        raise ValueError(f"seed: {seed!r} is not a seed. Pass a whole number from 0, or a list with one for each row.")
    return int(np.random.SeedSequence(int(seed), spawn_key=(index,)).generate_state(1, np.uint64)[0])


def run_rows(
    model: Model, job_of: Callable[[int], Job], indices: Iterable[int], batch_size: int
) -> Iterator[tuple[int, Outcome]]:
    """Each index with its outcome, as soon as it is known. A row is prepared only when there is a place for it."""
    batch = model.batch(batch_size)
    places = 1 if batch is None else batch_size
    waiting = iter(indices)
    rows: list[_Row] = []
    while True:
        answers: Mapping[_Row, Logits | None]
        if len(rows) < places and (index := next(waiting, None)) is not None:
            try:
                job = job_of(index)
                rows.append(_Row(index, replace(job, request=replace(job.request, rows=places)), batch))
            except Exception as error:
                yield index, without_locals(error)
                continue
            answers = {rows[-1]: None}
        elif rows:
            answers = dict.fromkeys(rows) | _shared_answers(batch, [row for row in rows if row.batch is not None])
        else:
            return
        for row, answer in answers.items():
            if (outcome := row.advance(answer)) is not None:
                row.leave_batch()
                rows.remove(row)
                yield row.index, outcome


class _Row:
    def __init__(self, index: int, job: Job, batch: Batch | None) -> None:
        self.index, self._job, self._decoding = index, job, job.decoding()
        self.question: Question | None = None
        self.session = job.open_session() if batch is None else batch.start(job.request.prompt_ids)
        self.batch = batch

    def leave_batch(self) -> None:
        if self.batch is not None:
            self.batch.release(self.session)
            self.batch = None

    def go_alone(self) -> None:
        self.leave_batch()
        calls, self.session = self.session.model_calls, self._job.open_session()
        self.session.model_calls = calls

    def advance(self, answer: Logits | None) -> Outcome | None:
        """Decode up to the next question, or to the end. Without an answer, the row asks the model itself."""
        try:
            if self.question is not None and answer is None:
                answer = self.session.score(self.question.outputs)
            if not isinstance(step := resume(self._decoding, answer), Question):
                return self._job.generation(step, self.session)
            self.question = step
        except StrandedError as error:
            return stranded_error(error)
        except Exception as error:
            return without_locals(error)
        return None


def _shared_answers(batch: Batch | None, rows: list[_Row]) -> dict[_Row, Logits]:
    if batch is None:
        return {}
    try:
        answers = batch.score([(row.session, row.question.outputs) for row in rows if row.question])
    except Exception:  # One row's fault, or too little memory for them all: each on its own will tell.
        for row in rows:
            row.go_alone()
        return {}
    return dict(zip(rows, answers, strict=True))


def without_locals(error: Exception) -> Exception:
    """The frames of a traceback would keep a cache alive for as long as the results, so it is kept as text."""
    if not isinstance(error, ConstraintError):
        error.add_note("".join(["Raised at:\n", *traceback.format_tb(error.__traceback__, limit=-3)]).rstrip())
    error.__context__ = None
    if error.__cause__ is not None:
        error.__cause__.__traceback__ = None
    return error.with_traceback(None)


@contextmanager
def progress_bar(total: int, *, done: int = 0, is_shown: bool | None = None) -> Iterator[Callable[[bool], None]]:
    """Gives a function to call for each row that ends, with whether it failed."""
    if not (sys.stderr is not None and sys.stderr.isatty() if is_shown is None else is_shown):
        yield lambda has_failed: None
        return
    from rich import progress
    from rich.console import Console

    columns = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn(), "{task.description}"
    with progress.Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bar:
        task, failures = bar.add_task("", total=total, completed=done), 0

        def count(has_failed: bool) -> None:
            nonlocal failures
            failures += has_failed
            bar.update(task, advance=1, description=f"{failures} failed" if failures else "")

        yield count


def _is_list(given: object) -> bool:
    """An `Enum` and `list[int]` can be iterated too."""
    is_type = isinstance(given, type) or get_origin(given) is not None or hasattr(given, "__value__")
    return has_items(given) and not is_type and not isinstance(given, str | bytes | Mapping | set | frozenset)


def _for_each_row(name: str, given: Any, count: int, shared: Callable[[int], Any]) -> list[Any]:
    values = items_of(given, name) if _is_list(given) else [shared(index) for index in range(count)]
    if len(values) != count:
        raise ValueError(f"{name}: there are {len(values)} for {count} prompts. Pass one for each, or one for all.")
    return values
