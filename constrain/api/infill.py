"""Fill the holes of a template, so that the whole text satisfies a constraint.

Invariant: the fixed parts are in the output as they were given. A template for which no valid filling is found is an
error before the first model call.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from collections.abc import Set as AbstractSet
from dataclasses import dataclass
from typing import Any

from constrain.api.explain import check_explainable
from constrain.api.generation import Generation
from constrain.api.job import Job, as_constraint, check_arguments, check_decoder_fits
from constrain.chat.prompting import encode_prompt, usual_tokens
from constrain.constraints.base import compile_and_keep
from constrain.constraints.combinations import split_checks
from constrain.constraints.json_schema import for_canvas
from constrain.constraints.overlong import check_ending
from constrain.constraints.regular import checked_text
from constrain.decoders.base import Decoder
from constrain.decoders.diffusion.denoising import Diffusion
from constrain.decoders.diffusion.painting import Painting
from constrain.decoders.infilling import MiddleMarks, fill_from_left
from constrain.decoders.options import is_count
from constrain.decoders.protocol import Request, random_generator
from constrain.decoders.sampling.greedy import Greedy
from constrain.decoders.sampling.stepwise import Stepwise
from constrain.engine import Cursor
from constrain.engine.alphabet import Alphabet, as_text
from constrain.errors import BudgetError, UnsupportedError
from constrain.infilling.canvas import MASK, Canvas
from constrain.infilling.start_up import load_kernels
from constrain.infilling.witnesses import LONG_TOKEN, Witnesses
from constrain.limits import Limits, checked_limits
from constrain.lists import is_data_frame
from constrain.models.loading import load_or_reuse
from constrain.models.masked import MaskedModel
from constrain.models.prompts import Prompt
from constrain.models.protocol import Model
from constrain.models.widths import check_named


@dataclass(frozen=True)
class Hole:
    """A part of a template that the model writes: any text of at most `max_tokens` tokens, or none."""

    max_tokens: int

    def __post_init__(self) -> None:
        if not is_count(self.max_tokens):
            raise ValueError(f"Hole: {self.max_tokens!r} is not a number of tokens. Pass 1 or more.")


def infill(
    model: Any,
    constraint: object,
    parts: Iterable[str | Hole],
    prompt: Prompt | None = None,
    *,
    decoder: Decoder | None = None,
    seed: int | None = None,
    schema_in_prompt: bool = True,
    limits: Limits | None = None,
    fill_in_middle: bool = True,
    explain: bool = False,
) -> Generation:
    """Write the holes among `parts` so that all the parts, joined, satisfy `constraint`.

    A masked model writes them together, with `Diffusion`. Any other model writes them in turn, with `Greedy` or
    `Sample`; it sees the text after a hole if it has fill-in-the-middle tokens, unless `fill_in_middle` is false.
    The rest is as in `generate`.
    """
    constraint = as_constraint(constraint, limits)
    check_arguments(decoder, None)
    rng = random_generator(seed)
    if split_checks(constraint)[1]:
        raise UnsupportedError("Check", "nothing is known of how it lets a text end", "Leave it out of infill(...)")
    template, loaded = _joined(parts), load_or_reuse(model)
    decoder = decoder or (Diffusion() if isinstance(loaded, MaskedModel) else Greedy())
    if not isinstance(decoder, Diffusion | Stepwise):
        problem = f"{type(decoder).__name__} cannot fill holes"
        raise UnsupportedError("decoder", problem, "Pass Greedy(), Sample() or, for a masked model, Diffusion()")
    room = sum([LONG_TOKEN * part.max_tokens if isinstance(part, Hole) else len(part) for part in template])
    if room <= checked_limits(limits).instance_length:
        check_ending(constraint, limits)
    start = Cursor.start(compile_and_keep(for_canvas(constraint), loaded.vocabulary, limits), None)
    check_named(start.alphabet, loaded.width)
    check_decoder_fits(decoder, loaded, start)
    marks = MiddleMarks.of(loaded) if fill_in_middle and not isinstance(loaded, MaskedModel) else None
    if explain:
        check_explainable(decoder)
        if marks:
            problem = "it reads an output from left to right, and this model is shown the end first"
            raise UnsupportedError("explain", problem, "Pass fill_in_middle=False, or leave the option out")
    if marks and prompt is None:  # Such a model learnt these tokens in bare files, not in a chat.
        prompt = loaded.tokenizer.encode("") if hasattr(loaded, "tokenizer") else []
    prompt_ids = encode_prompt(loaded, prompt, constraint if schema_in_prompt else None)
    spelt = _spelt(template, loaded, start.alphabet)
    _check_room(loaded, prompt_ids, spelt, marks)
    # WordPiece has no bare space to put first, so there the hole has to hold text.
    canvas = _canvas(spelt, opens_with_text=_may_lose_space(template, loaded) and isinstance(spelt[0], Hole))
    load_kernels()
    witnesses = Witnesses(start.dfa)
    painting = Painting(witnesses, canvas, witnesses.first(canvas, "parts"))

    request = Request(model=loaded, prompt_ids=prompt_ids, start=start, rng=rng)
    job = Job(decoder, request, constraint, 0, explains=explain)
    if isinstance(decoder, Diffusion):
        return job.run(job.mended(decoder.denoise(request, painting)), job.open_session())
    return job.run(job.mended(fill_from_left(request, painting, decoder, marks)), job.open_session())


def _joined(parts: Iterable[str | Hole]) -> list[str | Hole]:
    """With neighbours of one kind made one, and no empty text."""
    if (
        isinstance(parts, str | bytes | AbstractSet | Mapping)
        or is_data_frame(parts)
        or not isinstance(parts, Iterable)
    ):
        raise TypeError(f'parts: {parts!r:.60} is not a list. Pass one such as ["fixed ", Hole(8), " text"].')
    joined: list[str | Hole] = []
    for index, part in enumerate(parts):
        last = joined[-1] if joined else None
        if isinstance(part, Hole):
            joined[len(joined) - isinstance(last, Hole) :] = [Hole(part.max_tokens + getattr(last, "max_tokens", 0))]
        elif not isinstance(part, str):
            raise TypeError(f"parts[{index}]: {part!r:.60} is neither text nor a hole. Pass a str, or Hole(n).")
        elif isinstance(last, str):
            joined[-1] = last + checked_text(part, f"parts[{index}]")
        elif part:
            joined.append(checked_text(part, f"parts[{index}]"))
    return joined


def _spelt(template: list[str | Hole], model: Model, alphabet: Alphabet) -> list[list[int] | Hole]:
    spelt: list[list[int] | Hole] = [
        part if isinstance(part, Hole) else _tokens(part, model, alphabet, is_first=not index)
        for index, part in enumerate(template)
    ]
    if _may_lose_space(template, model) and (space := model.vocabulary.trie.tokenize(b" ")):
        spelt.insert(0, list(space))  # For the tokenizer to drop, in place of the text's own.
    return spelt


def _may_lose_space(template: list[str | Hole], model: Model) -> bool:
    """Whether an empty first hole would let the tokenizer drop the space after it."""
    second = template[1] if len(template) > 1 else None
    return model.vocabulary.strips_leading_space and isinstance(second, str) and second.startswith(" ")


def _tokens(text: str, model: Model, alphabet: Alphabet, *, is_first: bool) -> list[int]:
    """The name of a control token that the constraint uses stands for that token."""
    named = {as_text(piece).decode(): token for token, piece in alphabet.named.items()}
    names = "|".join(map(re.escape, sorted(named, key=len, reverse=True)))
    pieces = re.split(f"({names})", text) if named else [text]
    if is_first and pieces[0] and model.vocabulary.strips_leading_space:
        spaced = " " + pieces[0]
        if text.startswith(" ") or model.vocabulary.trie.tokenize(spaced.encode()):
            pieces[0] = spaced
    tokens: list[int] = []
    for piece in pieces:
        tokens += [named[piece]] if piece in named else usual_tokens(model, piece, "parts")
    return tokens


def _canvas(spelt: list[list[int] | Hole], *, opens_with_text: bool) -> Canvas:
    slots: list[int] = []
    holes: list[range] = []
    for part in spelt:
        if isinstance(part, Hole):
            holes.append(range(len(slots), len(slots) + part.max_tokens))
        slots += [MASK] * part.max_tokens if isinstance(part, Hole) else part
    return Canvas(tuple(slots), tuple(holes), opens_with_text)


def _check_room(model: Model, prompt_ids: list[int], spelt: list[list[int] | Hole], marks: MiddleMarks | None) -> None:
    needed = sum(part.max_tokens if isinstance(part, Hole) else len(part) for part in spelt)
    if marks:
        needed += len(marks[:3]) + len(marks.placeholder) * sum(isinstance(part, Hole) for part in spelt)
    if (room := model.room(prompt_ids)) is not None and needed > room:
        problem = f"they take {needed} tokens with the holes, and the prompt leaves room for {max(room, 0)}"
        raise BudgetError("parts", problem, "Shorten them or the prompt, or use a model with a longer context", needed)
