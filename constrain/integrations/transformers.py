"""Constrain transformers' own `model.generate`.

Invariant: the scores that come in are never changed, and every row that goes out has a finite score, so
the host's softmax is always defined. A valid row keeps only tokens after which an ending fits.
"""

import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray

from constrain.constraints.base import Constraint, check_parts
from constrain.constraints.tools import in_own_form
from constrain.engine import Cursor
from constrain.integrations.beam_padding import warn_of_padding
from constrain.integrations.generate_call import GenerateCall, running_generate
from constrain.integrations.prefixes import PrefixTracker
from constrain.integrations.processing import check_budget, fill_or_empty, start_within
from constrain.limits import Limits
from constrain.models.bitmask import apply_bitmask
from constrain.models.widths import check_named, check_width
from constrain.templates.template import ChatTemplate
from tokenizer_index import Vocabulary

# Low enough to lose to any real beam, and still finite after a low temperature divides it.
_HOPELESS = -1e9


class LogitsProcessor(transformers.LogitsProcessor):
    """Pass it as `model.generate(..., logits_processor=[processor])`, to any number of calls, one at a time.

    `constraint` is one for all prompts, or a list with one for each. Given the same `max_new_tokens` as
    `generate`, every output is complete in time. The tokens at which `generate` stops wait for a valid text, and one
    of them ends it. `eos_ids` replaces the tokenizer's EOS, for a loop of your own that stops at another token.

    `renormalize` turns the scores into log-probabilities among the allowed tokens, as (G)I-DLE does. That
    changes how beams rank, and changes nothing for greedy search or sampling.
    """

    supports_continuous_batching = False

    def __init__(
        self,
        constraint: Constraint | Sequence[Constraint],
        tokenizer: Any,
        max_new_tokens: int | None = None,
        *,
        eos_ids: int | Iterable[int] | None = None,
        limits: Limits | None = None,
        renormalize: bool = False,
    ) -> None:
        constraints = list(constraint) if isinstance(constraint, list | tuple) else [constraint]
        if not constraints or not all(isinstance(item, Constraint) for item in constraints):
            raise TypeError("constraint: pass a Regex, a Choice or a JsonSchema, or a list with one for each prompt.")
        check_budget("max_new_tokens", max_new_tokens)
        self._template = ChatTemplate.of(tokenizer)
        tokenizer = tokenizer.tokenizer if isinstance(tokenizer, transformers.ProcessorMixin) else tokenizer
        self._constraints: list[Any] = constraints
        for item in self._constraints:
            check_parts(item, limits)
        self._tokenizer, self._limits, self._budget = tokenizer, limits, max_new_tokens
        self._own = self._vocabulary = Vocabulary.from_transformers(tokenizer, eos_ids=_as_ids(eos_ids))
        self._starts_by_vocabulary: dict[Vocabulary, list[Cursor]] = {}
        self._host_ends: list[int] | None = None
        self._end_as_host([])
        self._tracker, self._renormalize = PrefixTracker(), renormalize

    def _end_as_host(self, host_ends: list[int]) -> None:
        """Make the tokens at which the host stops ends of the output, beside the tokenizer's."""
        if host_ends == self._host_ends:
            return
        known = [token for token in host_ends if 0 <= token < len(self._own)]
        vocabulary = self._own
        if not set(known) <= set(vocabulary.eos_ids):
            vocabulary = Vocabulary.from_transformers(self._tokenizer, eos_ids=[*vocabulary.eos_ids, *known])
        if vocabulary not in self._starts_by_vocabulary:
            starts = {
                key: start_within(
                    in_own_form(item, self._template, vocabulary, for_host=True),
                    vocabulary,
                    self._limits,
                    "max_new_tokens",
                    self._budget,
                )
                for key, item in {id(item): item for item in self._constraints}.items()
            }
            self._starts_by_vocabulary[vocabulary] = [starts[id(item)] for item in self._constraints]
        # A stop that is text, such as a line break, would show in the decoded output.
        self._stops = [token for token in known if not self._own.tokens[token]] or known or list(vocabulary.eos_ids)
        self._vocabulary, self._starts, self._host_ends = vocabulary, self._starts_by_vocabulary[vocabulary], host_ends

    def reset(self) -> None:
        """Take the next input as a new prompt, even if it extends an unfinished output."""
        self._tracker.reset()

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        ids = input_ids.to("cpu", torch.int64).numpy()
        call = running_generate()
        self._end_as_host(_as_ids(call and call.config.eos_token_id) or [])
        self._check_ids(ids, scores.shape[-1])
        positions = self._positions(ids, call)
        if None in positions and not (call and call.tries_tokens):
            warnings.warn(
                f"input_ids: row {positions.index(None)} has taken a token that was masked, so its output is invalid, "
                "and is ended. Put this processor last, and look for stop_strings or forced tokens.",
                RuntimeWarning,
                stacklevel=2,
            )
        _check_scores(scores, positions)
        rows = np.zeros((len(positions), self._vocabulary.bitmask_words), dtype=np.int32)
        for cursor, row in zip(positions, rows, strict=True):
            if cursor is not None:
                fill_or_empty(cursor, row)
        masked = scores.clone()  # Prompt lookup passes the same tensor again and again.
        apply_bitmask(masked, rows)
        is_empty = masked.amax(dim=-1) <= torch.finfo(masked.dtype).min  # What `remove_invalid_values` makes of a ban.
        if self._renormalize:
            masked = torch.where(is_empty[:, None], masked, masked.log_softmax(dim=-1))
        self._rescue(masked, is_empty.nonzero().flatten().tolist(), positions)
        # A model that wants an end at which the host would not stop gets one at which it does.
        if others := [token for token in self._vocabulary.eos_ids if token not in self._stops]:
            masked[:, self._stops[0]] = masked[:, [self._stops[0], *others]].logsumexp(dim=-1)
            masked[:, others] = -torch.inf
        return masked

    def _check_ids(self, ids: NDArray[np.int64], width: int) -> None:
        """Earlier ids have been last in their turn, or are the prompt's, where some models mark images with others."""
        check_width(self._vocabulary, width)
        for start in self._starts:
            check_named(start.alphabet, width)
        known = max(width, len(self._vocabulary))
        for index, token in enumerate(ids[:, -1:].flatten().tolist()):
            if not 0 <= token < known:
                raise ValueError(f"input_ids: row {index} ends with {token}. Pass token ids from 0 to {known - 1}.")

    def _positions(self, rows: NDArray[np.int64], call: GenerateCall | None) -> Sequence[Cursor | None]:
        # Beams and num_return_sequences repeat each prompt in adjacent rows.
        copies, left_over = divmod(len(rows), len(self._starts))
        if not left_over:
            starts = [start for start in self._starts for _ in range(copies)]
            if (positions := self._tracker.resume(rows, starts, call and call.config)) is not None:
                return positions
            if len(self._starts) == 1 or np.array_equal(rows, rows[::copies].repeat(copies, axis=0)):
                self._tracker.begin(rows, starts, call and call.config)
                if call is not None:
                    warn_of_padding(self._starts, call.config)
                return starts
        raise ValueError(
            f"constraint: the list has {len(self._starts)}, which does not match the prompts in these "
            f"{len(rows)} rows. Pass one constraint for each prompt, or a single one for all."
        )

    def _rescue(self, scores: torch.Tensor, empty_rows: list[int], positions: Sequence[Cursor | None]) -> None:
        """Give a token to each row that breaks its constraint, or whose legal tokens were banned before us."""
        for index in empty_rows:
            if (cursor := positions[index]) is None:
                scores[index, self._vocabulary.eos_ids[0]] = max(_HOPELESS, torch.finfo(scores.dtype).min / 2)
            else:
                scores[index, cursor.forced_token()] = 0.0


def _as_ids(given: Any) -> list[int] | None:
    """One id or several, in any container."""
    if given is None:
        return None
    given = given.tolist() if hasattr(given, "tolist") else given
    return [token for token in (given if isinstance(given, Iterable) else [given]) if token is not None]


def _check_scores(scores: torch.Tensor, positions: Sequence[Cursor | None]) -> None:
    """The host discards what a row takes once it has ended."""
    for index, (cursor, highest) in enumerate(zip(positions, scores.amax(dim=-1).tolist(), strict=True)):
        if not highest < np.inf and cursor is not None and not cursor.is_finished:
            raise ValueError(
                f"scores: the highest in row {index} is {highest}. "
                "Check the other processors, and if the model runs in float16, try bfloat16 or float32."
            )
