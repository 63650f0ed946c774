"""One prompt under one constraint, ready to decode.

Invariant: whatever would prevent a complete, valid output (a small budget, a long prompt, a vocabulary that
cannot spell the output) is an error here, before the first model call. Only a `Check` can fail later, as
nothing is known of its endings.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Integral
from typing import Any

from constrain.api.explain import check_explainable, explained
from constrain.api.generation import Generation, stranded_error, to_generation
from constrain.api.healing import Covers, Heal, healed
from constrain.api.interventions import Intervention, forced_fields
from constrain.api.loops import HoldingBack
from constrain.api.mending import Loops, Mending
from constrain.api.narrowings import narrowed_fields
from constrain.api.reasoning import Reasoner, Reasoning, check_reasoning_tokens
from constrain.api.rewriting import Attempt
from constrain.chat.answering import Answering
from constrain.chat.prompting import encode_prompt
from constrain.constraints import Constraint, JsonSchema
from constrain.constraints.base import check_parts, compile_and_keep
from constrain.constraints.combinations import split_checks
from constrain.constraints.json_schema import for_canvas
from constrain.constraints.overlong import check_ending
from constrain.constraints.tools import in_own_form
from constrain.decoders.base import Decoder
from constrain.decoders.default import base_of, default_decoder
from constrain.decoders.diffusion.denoising import Diffusion, check_request
from constrain.decoders.protocol import Decoded, Decoding, Request, StrandedError, following_on, random_generator, run
from constrain.decoders.sampling.penalties import Penalized
from constrain.decoders.search.mbr import Mbr
from constrain.engine import CompiledConstraint, Cursor
from constrain.engine.checked import CheckedCursor
from constrain.errors import BudgetError, UnsatisfiableError, UnsupportedError
from constrain.limits import Limits
from constrain.models.loading import load_or_reuse
from constrain.models.prompts import Overflowing, Prompt, as_messages, as_token_ids
from constrain.models.protocol import Model, Session
from constrain.models.widths import check_named

DEFAULT_MAX_TOKENS = 1024
DEFAULT_SLOTS = 128
"""A canvas costs the model its whole length at every step, however short the output."""


@dataclass(frozen=True)
class Job:
    decoder: Decoder
    request: Request
    constraint: Constraint
    """Without its `Check`s, which are in the request."""

    healed: int
    """The bytes at the start of an output that belong to the prompt."""

    mending: Mending = field(default_factory=Mending)
    explains: bool = False
    reasoner: Reasoner | None = None
    covers: Covers | None = None

    def open_session(self) -> Session:
        return self.request.model.start(self.request.prompt_ids)

    def decoding(self, *, is_streamed: bool = False) -> Decoding[Attempt]:
        if self.reasoner is None:
            return (yield from self.mended(self.decoder.decode(self.request), is_streamed=is_streamed))
        job = self._after(reasoning := (yield from self.reasoner.reason(self.request)))
        return (yield from _behind(reasoning, job.decoding(is_streamed=is_streamed)))

    def generations(self, n: int) -> Iterator[Generation]:
        """Each draw has its own reasoning. The outputs of a search share one."""
        session = self.open_session()
        if self.reasoner is None:
            decodings = map(self.mended, self.decoder.decode_many(self.request, n))
        elif self.reasoner.decoder is self.decoder:
            decodings = map(Job.decoding, [self] * n)
        else:
            job = self._after(reasoning := run(self.reasoner.reason(self.request), session))
            decodings = map(partial(_behind, reasoning), map(job.mended, job.decoder.decode_many(job.request, n)))
        calls_before = 0
        for decoding in decodings:
            yield self.run(decoding, session, calls_before)
            calls_before = session.model_calls

    def _after(self, reasoning: Reasoning) -> Job:
        prompt_ids = [*self.request.prompt_ids, *reasoning.tokens]
        return replace(self, request=replace(self.request, prompt_ids=prompt_ids), reasoner=None)

    def mended(self, decoding: Decoding[Decoded], *, is_streamed: bool = False) -> Decoding[Attempt]:
        mending = self._mended(decoding, is_streamed)
        return self.covers.around(mending) if self.covers else mending

    def _mended(self, decoding: Decoding[Decoded], is_streamed: bool) -> Decoding[Attempt]:
        holding = HoldingBack(self.request.start.alphabet)
        decoded = yield from holding.around(decoding) if is_streamed and self.mending.closes_loops else decoding
        attempt = Attempt(decoded, self.request.start, self.constraint, self.healed)
        return (yield from self.mending.apply(attempt, self.decoder, self.request, len(holding.shown)))

    def run(self, decoding: Decoding[Attempt], session: Session, calls_before: int = 0) -> Generation:
        try:
            attempt = run(decoding, session)
        except StrandedError as error:
            raise stranded_error(error) from None
        return self.generation(attempt, session, calls_before)

    def generation(self, attempt: Attempt, session: Session, calls_before: int = 0) -> Generation:
        decoded, text, calls = attempt.decoded, attempt.text, session.model_calls - calls_before
        start, reasoning = self.request.start, attempt.reasoning
        found = [Intervention("", "reasoning", "")] if reasoning and reasoning.was_cut else []
        found += [*attempt.mended, *forced_fields(decoded, text, start.alphabet, lambda: attempt.outline)]
        found += narrowed_fields(decoded, text, start.alphabet, lambda: attempt.outline, start.dfa.limits)
        generation = to_generation(decoded, text, self.constraint, calls, found, attempt.parsed)
        if reasoning:
            generation = replace(generation, reasoning=reasoning.text)
        if self.explains:
            return explained(generation, self.request, session, reasoning.tokens if reasoning else ())
        return generation

    def spell(self, tokens: Sequence[int]) -> bytes:
        """The text of an output, or of its start."""
        return self.request.start.text(tokens)[self.healed :]


def _behind(reasoning: Reasoning, decoding: Decoding[Attempt]) -> Decoding[Attempt]:
    return (yield from following_on(reasoning.tokens, decoding)).with_same_tokens(reasoning=reasoning)


def prepare(
    model: Any,
    constraint: object,
    prompt: Prompt | None,
    *,
    decoder: Decoder | None = None,
    max_tokens: int | None = None,
    seed: int | None = None,
    schema_in_prompt: bool = True,
    limits: Limits | None = None,
    heal: Heal = False,
    loops: Loops | None = None,
    retries: int = 0,
    explain: bool = False,
    reasoning_tokens: int | None = None,
) -> Job:
    constraint = as_constraint(constraint, limits)
    check_arguments(decoder, max_tokens)
    rng = random_generator(seed)
    loaded = load_or_reuse(model)
    check_reasoning_tokens(reasoning_tokens)
    masked, checks = split_checks(constraint)
    is_encoded = bool(as_token_ids(prompt, len(loaded.vocabulary)))
    masked = in_own_form(masked, loaded.template, loaded.vocabulary, for_host=is_encoded)
    answering = Answering.of(loaded, masked, reasons=reasoning_tokens is not None)
    decoder, shown = decoder or default_decoder(loaded), masked if schema_in_prompt else None
    masked = for_canvas(masked) if isinstance(decoder, Diffusion) else masked
    # Before the prompt, which takes long to make for a constraint that is past a limit.
    check_ending(masked, limits)
    try:
        compiled = compile_and_keep(masked, loaded.vocabulary, limits)
    except UnsatisfiableError:
        if not heal:
            raise
        compiled = None  # Tokens that begin in the prompt may yet spell an output.
    prompt_ids, lead, covers = healed(loaded, encode_prompt(loaded, prompt, shown, answering), heal)
    if lead or compiled is None:
        compiled = compile_and_keep(masked, loaded.vocabulary, limits, lead)
    reasoner = None
    if answering.thought and reasoning_tokens:
        _check_opens_turn(loaded, prompt, heal)
        reasoner = Reasoner.of(loaded, answering.thought, int(reasoning_tokens), decoder, limits)
    mending = Mending.of(loops, retries, decoder, masked)
    if explain:
        check_explainable(decoder)
    if max_tokens is None and isinstance(decoder, Diffusion):
        max_tokens = max(DEFAULT_SLOTS, 2 * len(Cursor.start(compiled, None).completion))
    start = _start(compiled, loaded, prompt_ids, max_tokens, reasoner.longest if reasoner else 0)
    check_named(start.alphabet, loaded.width)
    if checks:
        prefix = [check.prefix for check in checks if check.prefix is not None]
        complete = [check.complete for check in checks if check.complete is not None]
        start = CheckedCursor(start, prefix, complete, len(lead))
    check_decoder_fits(decoder, loaded, start)
    request = Request(model=loaded, prompt_ids=prompt_ids, start=start, rng=rng)
    return Job(decoder, request, masked, len(lead), mending, explain, reasoner, covers)


def _check_opens_turn(model: Model, prompt: Prompt | None, heal: Heal) -> None:
    token_ids = as_token_ids(prompt, len(model.vocabulary))
    if heal or token_ids or (token_ids is None and as_messages(prompt)[-1]["role"] == "assistant"):
        problem = (
            "reasoning opens the assistant's turn, so the prompt cannot be token ids, be healed or begin the answer"
        )
        raise UnsupportedError("reasoning_tokens", problem, "Pass text, or messages that end with the user's")


def as_constraint(given: object, limits: Limits | None) -> Constraint:
    """A type or a schema stands for its `JsonSchema`. A string could as well be a regex, and a list a choice."""
    if isinstance(given, Constraint):
        check_parts(given, limits)
        return given
    if given is None or isinstance(given, str | bytes | int | list | tuple | set | frozenset | re.Pattern):
        raise TypeError(
            f"constraint: {type(given).__name__} is the wrong type. Wrap it in Regex, Choice or JsonSchema."
        )
    return as_json_schema(given, limits)


def as_json_schema(schema: object, limits: Limits | None) -> JsonSchema:
    if isinstance(schema, Constraint) and not isinstance(schema, JsonSchema):
        raise TypeError(f"schema: {schema!r:.60} is not a JSON Schema. Call generate(...) for other constraints.")
    return schema if isinstance(schema, JsonSchema) else JsonSchema(schema, limits=limits or Limits())


def check_arguments(decoder: object, max_tokens: object) -> None:
    if decoder is not None and not isinstance(decoder, Decoder):
        raise TypeError(f"decoder: {decoder!r} is not a decoder. Pass an instance, such as Sample().")
    if max_tokens is not None and (isinstance(max_tokens, bool) or not isinstance(max_tokens, Integral)):
        raise TypeError(f"max_tokens: {max_tokens!r} is not an integer. Pass a number of tokens, or None.")


def check_decoder_fits(decoder: Decoder, model: Model, start: Cursor) -> None:
    if isinstance(decoder, Diffusion):
        check_request(model, start)
    if isinstance(base := base_of(decoder), Mbr):
        check_decoder_fits(base.base, model, start)
    if isinstance(base, Penalized):
        base.check_tokens(min(len(model.vocabulary), model.width or len(model.vocabulary)))


def _start(
    compiled: CompiledConstraint, model: Model, prompt_ids: list[int], max_tokens: int | None, reasoning: int
) -> Cursor:
    """Start under the tighter of `max_tokens` and the context, and name that one if no output fits."""
    budget = DEFAULT_MAX_TOKENS if max_tokens is None else int(max_tokens)
    room = model.room(prompt_ids)
    if reasoning and room is not None and room >= 0 and (room := room - reasoning) < 0:
        problem = f"the prompt takes {len(prompt_ids)} tokens, and the model's context has {-room} too few for these"
        raise BudgetError("reasoning_tokens", problem, "Allow fewer, or shorten the prompt", reasoning)
    try:
        if budget >= 0 and (room is None or room >= 0):
            return Cursor.start(compiled, budget if room is None else min(budget, room))
        needed = len(Cursor.start(compiled, None).completion)
    except BudgetError as error:
        needed = error.needed
    if room is None or needed <= room:
        raise small_budget_error("max_tokens", budget, needed)
    remedy = "Shorten it, leave the schema out with schema_in_prompt=False, or use a model with a longer context"
    raise long_prompt_error(prompt_ids, room, "the output", needed, remedy)


def small_budget_error(argument: str, budget: int | None, needed: int) -> BudgetError:
    problem = f"the shortest known output takes {needed} tokens, and the budget is {budget}"
    return BudgetError(argument, problem, f"Pass {argument}={needed} or more", needed)


def long_prompt_error(prompt_ids: list[int], room: int, output: str, needed: int, remedy: str) -> BudgetError:
    if room < 0:
        part = "its start alone" if isinstance(prompt_ids, Overflowing) else "it"
        problem = f"{part} takes {len(prompt_ids)} tokens, {-room} more than the model's context holds"
    else:
        problem = f"it takes {len(prompt_ids)} tokens and leaves room for {room}, but {output} needs {needed}"
    return BudgetError("prompt", problem, remedy, needed)
