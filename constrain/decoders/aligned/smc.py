"""Sequential Monte Carlo: extend a population of outputs together, and keep those whose weight says they matter.

Invariant: at every step the mean weight of the population, the dead included, is an unbiased estimate of the
probability, times the potentials, that the model's output is valid so far. Resampling keeps that mean.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from constrain.decoders.aligned.potentials import Expert, Reward, checked_reward
from constrain.decoders.aligned.target import TargetDistribution
from constrain.decoders.aligned.urn import Urn
from constrain.decoders.base import Decoder
from constrain.decoders.options import check_options, is_count, is_within
from constrain.decoders.protocol import Decoded, Decoding, Question, Request, one_by_one
from constrain.engine import Cursor
from constrain.errors import LimitError
from constrain.models import load
from constrain.models.prompts import Prompt
from constrain.models.protocol import Logits, Model, Output


class _Weighted(Protocol):
    @property
    def log_weight(self) -> float: ...


class _Particle(NamedTuple):
    tokens: Output
    cursor: Cursor
    logprob: float = 0.0
    log_weight: float = 0.0
    reward: float = 0.0  # The part of `log_weight` that the next reward takes the place of.

    @property
    def goes_on(self) -> bool:
        return self.log_weight > -math.inf and not self.cursor.is_finished


@dataclass(frozen=True)
class Smc(Decoder):
    """Weighted outputs, which tend to the model's true distribution as `particles` grows."""

    particles: int = 8

    _: KW_ONLY
    temperature: float = 1.0
    """Divides the model's logits before it is conditioned on a valid output."""

    ess_threshold: float = 0.5
    """Resample when the effective sample size is below this share of the particles. Zero never does."""

    reward: Reward | None = None
    """Multiplies the probability of a complete text by the exponential of its result."""

    prefix_reward: Reward | None = None
    """The same for an unfinished text, as a guide that cancels out at the end. Alone, it is also the `reward`."""

    expert: Any = None
    """A second model with the same tokenizer, whose probability, to the power of `expert_weight`, is a factor."""

    expert_prompt: Prompt | None = None
    expert_weight: float = 1.0

    def __post_init__(self) -> None:
        check_options(
            self,
            particles=(is_count(self.particles), "1 or more"),
            temperature=(is_within(self.temperature, 0) and self.temperature > 0, "a finite number above 0"),
            ess_threshold=(is_within(self.ess_threshold, 0, 1), "a number from 0 to 1"),
            expert_weight=(is_within(self.expert_weight, 0) and self.expert_weight > 0, "a finite number above 0"),
        )
        for name in "reward", "prefix_reward":
            if (reward := getattr(self, name)) is not None and not callable(reward):
                raise TypeError(f"Smc: {name} is {reward!r:.60}. Pass a function from a text to a number.")
        if self.expert is None and (self.expert_prompt is not None or self.expert_weight != 1):
            raise TypeError("Smc: expert_prompt and expert_weight need an expert. Pass expert=..., or leave them out.")

    @staticmethod
    def log_evidence(outputs: Iterable[_Weighted]) -> float:
        """From the outputs of a call, the estimated log-probability that the model is valid with no constraint."""
        if not (log_weights := [each.log_weight for each in outputs]):
            raise ValueError("Smc.log_evidence: there are no outputs. Pass the list that generate_many returned.")
        return Urn(np.array(log_weights)).log_total - math.log(len(log_weights))

    def decode(self, request: Request) -> Decoding[Decoded]:
        return next(self.decode_many(request, 1))

    def decode_many(self, request: Request, n: int) -> Iterator[Decoding[Decoded]]:
        return one_by_one(self._outputs(request, n))

    @cached_property
    def _expert_model(self) -> Model:
        return load(self.expert)

    def _outputs(self, request: Request, n: int) -> Decoding[list[Decoded]]:
        """Pool as many populations as `n` takes. One that dies out counts, or the estimate would be too high."""
        expert = None
        if self.expert is not None:
            expert = Expert(self._expert_model, self.expert_prompt, self.expert_weight, request)
        sweep = _Sweep(self, request, expert)
        pool: list[_Particle] = []
        while len(pool) < n:
            pool += yield from sweep.run()
        alive = sum(particle.log_weight > -math.inf for particle in pool)
        if not alive:
            raise sweep.extinction(pool)
        if not alive == len(pool) == n:
            pool = _resample(pool, n, request.rng)
        return [
            Decoded(token_ids=list(each.tokens), logprob=each.logprob, log_weight=each.log_weight, finish="complete")
            for each in pool
        ]


class _Sweep:
    """Takes populations from the start of one request to its end."""

    def __init__(self, options: Smc, request: Request, expert: Expert | None) -> None:
        self._options, self._expert, self._rng = options, expert, request.rng
        self._target = TargetDistribution(request, options.temperature)

    def run(self) -> Decoding[list[_Particle]]:
        population = [_Particle((), self._target.start)] * self._options.particles
        while any(particle.goes_on for particle in population):
            if _effective_size(population) < self._options.ess_threshold * len(population):
                population = _resample(population, len(population), self._rng)
            alike: dict[Output, list[_Particle]] = {}
            for particle in population:
                if particle.goes_on:
                    alike.setdefault(particle.tokens, []).append(particle)
            if not (outputs := list(alike)):
                break
            rows = yield Question(outputs)
            factors = self._expert.log_factors(outputs) if self._expert else [None] * len(outputs)
            population = [particle for particle in population if not particle.goes_on]
            for group, logits, factor in zip(alike.values(), rows, factors, strict=True):
                population += self._extend(group, logits, factor)
        return population

    def _extend(self, group: list[_Particle], logits: Logits, factor: Logits | None) -> Iterator[_Particle]:
        """Add a token to each of some particles that have the same tokens."""
        tokens, cursor = group[0].tokens, group[0].cursor
        own, allowed = self._target.weigh(cursor, len(tokens), logits)
        urn = Urn(allowed if factor is None else allowed + factor)
        after, reward_of = cache(cursor.after), cache(self._reward)
        for particle in group:
            if cursor.has_checks:
                token, log_mass = urn.weighted_draw(after, self._rng)
            else:
                token, log_mass = next(urn.draws(self._rng), None), urn.log_total
            if token is None or (following := after(token)) is None:
                yield particle._replace(log_weight=-math.inf)
                continue
            longer = tokens if following.is_finished else (*tokens, token)
            reward = -math.inf if self._target.overruns(following, len(longer)) else reward_of(following, longer)
            log_weight = particle.log_weight + log_mass + reward - particle.reward
            yield _Particle(longer, following, particle.logprob + float(own[token]), log_weight, reward)

    def _reward(self, cursor: Cursor, tokens: Output) -> float:
        name = "reward" if cursor.is_finished and self._options.reward is not None else "prefix_reward"
        reward = getattr(self._options, name)
        return 0.0 if reward is None else checked_reward(name, reward, cursor.characters(tokens))

    def extinction(self, dead: Sequence[_Particle]) -> LimitError:
        last = max(dead, key=lambda particle: len(particle.tokens))
        if len(last.tokens) == self._target.budget:
            cause, remedy = "reached max_tokens", "Allow more tokens, or use more particles"
        elif last.reward == -math.inf:
            cause, remedy = "got a reward of minus infinity", "Use more particles, or guide them with prefix_reward"
        else:
            cause, remedy = "had no token left", "Use more particles, or make a Check's prefix refuse such texts sooner"
        text = last.cursor.characters(last.tokens)
        return LimitError("Smc.particles", f"all {len(dead):,} died; the longest {cause} at {text[-60:]!r}", remedy)


def _relative_weights(population: Sequence[_Particle]) -> Logits:
    log_weights = np.array([particle.log_weight for particle in population])
    weights: Logits = np.exp(log_weights - log_weights.max())
    return weights


def _effective_size(population: Sequence[_Particle]) -> float:
    weights = _relative_weights(population)
    return float(weights.sum() ** 2 / (weights @ weights))


def _resample(population: Sequence[_Particle], count: int, rng: np.random.Generator) -> list[_Particle]:
    """Systematic resampling. Finished particles take part, and each copy gets the mean weight."""
    cumulative, mean = _relative_weights(population).cumsum(), Smc.log_evidence(population)
    # The points lie in (0, 1], so none falls on a particle of weight zero.
    points = (np.arange(1, count + 1) - rng.random()) / count
    chosen = rng.permutation(cumulative.searchsorted(points * cumulative[-1]))
    return [population[index]._replace(log_weight=mean) for index in chosen]
