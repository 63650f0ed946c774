"""What is done to an output once its decoder has finished: loops are closed, then refused values are written again."""

from dataclasses import dataclass
from typing import Literal

from constrain.api.loops import close_loops
from constrain.api.retries import retry_fields
from constrain.api.rewriting import Attempt
from constrain.constraints import Constraint, Tools
from constrain.constraints.base import walk
from constrain.decoders.aligned.adaptive import Adaptive
from constrain.decoders.aligned.smc import Smc
from constrain.decoders.base import Decoder
from constrain.decoders.default import base_of
from constrain.decoders.diffusion import Diffusion
from constrain.decoders.options import is_whole_number
from constrain.decoders.protocol import Decoding, Request
from constrain.decoders.sampling.stepwise import Stepwise
from constrain.errors import UnsupportedError

Loops = Literal["close", "keep"]


@dataclass(frozen=True)
class Mending:
    closes_loops: bool = False
    retries: int = 0

    @staticmethod
    def of(loops: Loops | None, retries: int, decoder: Decoder, constraint: Constraint) -> "Mending":
        check_mending(loops, retries, decoder, constraint)
        # A search promises distinct outputs in the order of their probability, which only the caller may give up.
        by_default = isinstance(base_of(decoder), Stepwise) and constraint._has_value
        return Mending(by_default if loops is None else loops == "close", int(retries))

    def apply(self, attempt: Attempt, decoder: Decoder, request: Request, shown: int = 0) -> Decoding[Attempt]:
        if self.closes_loops and attempt.decoded.finish != "complete":
            attempt = yield from close_loops(attempt, decoder, request, shown)
        if self.retries and attempt.parsed[1] is not None:
            attempt = yield from retry_fields(attempt, decoder, request, self.retries)
        return attempt


def check_mending(loops: object, retries: object, decoder: Decoder | None, constraint: Constraint | None) -> None:
    """None stands for a decoder or a constraint that is not known yet."""
    if loops not in (None, "close", "keep"):
        raise ValueError(f'loops: {loops!r:.60} is not a choice. Pass "close", "keep" or None.')
    if not is_whole_number(retries):
        raise ValueError(f"retries: {retries!r:.60} is not a count. Pass a whole number from 0.")
    base = decoder and base_of(decoder)
    for option, is_asked in ("loops", loops == "close"), ("retries", retries):
        if is_asked and isinstance(base, Diffusion | Adaptive | Smc):
            why = (
                "writes in any order"
                if isinstance(base, Diffusion)
                else "would lose the distribution that it draws from"
            )
            problem = f"it goes back into an output and writes on from there, and {type(base).__name__} {why}"
            raise UnsupportedError(option, problem, "Use Greedy, Sample, Beam or BestFirst, or leave the option out")
        if is_asked and constraint and any(isinstance(p, Tools) and not p._writes_json for p in walk(constraint)):
            problem = "it rewrites JSON, and this model writes a call's arguments in another form"
            raise UnsupportedError(option, problem, "Leave the option out")
    if loops == "close" and constraint is not None and not constraint._has_value:
        problem = "it closes a JSON value, and this constraint has none"
        raise UnsupportedError("loops", problem, "Use a frequency penalty, or leave the option out")
