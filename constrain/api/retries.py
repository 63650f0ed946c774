"""Write a value again where a validator has refused it, and keep the text before and after it.

A retry gives each value at fault one new candidate, and then validates once. An error across fields blames an object:
its least probable value is written again. If the errors stay the same, that change is undone before the next.

Invariant: a candidate is never a value that has been tried in its place, however it is spelt. Only the values that are
reported differ from the first output's.
"""

import json
import math
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from dataclasses import replace
from typing import NamedTuple

from constrain.api.bans import IN_A_NUMBER, Bans
from constrain.api.faults import find_faults
from constrain.api.interventions import Intervention
from constrain.api.outline import ValueSpan
from constrain.api.rewriting import Attempt, Fork, scored, write_on
from constrain.decoders.base import Decoder
from constrain.decoders.drafters.speller import Speller
from constrain.decoders.protocol import Decoding, Request
from constrain.decoders.rescoring import cursors_after
from constrain.models.protocol import Output

# What one retry may spend on candidates that no validator sees: a tried value in other tokens, or one that does not go
# with the rest of the output. The second kind may have run to the end of the budget, so it costs more.
_PATIENCE, _MISFIT = 16, 3
_AFTER_A_MISS = 0.1  # The long strings of an object are always improbable, and must not take every retry.

# A number is wrapped so as to differ from a boolean.
_JSON = json.JSONDecoder(parse_int=lambda text: (int(text),), parse_float=lambda text: (float(text),))


class _Written(NamedTuple):
    value: object
    text: bytes
    """From the fork to the value's end."""


def retry_fields(attempt: Attempt, decoder: Decoder, request: Request, retries: int) -> Decoding[Attempt]:
    """The first attempt that passes, or else the last."""
    retrying, base, faults = _Retrying(decoder, request), attempt, find_faults(attempt)
    for _ in range(retries):
        if not faults:
            break
        if any(_is_object(base, fault.value) for fault in faults):
            base = yield from scored(base)
        edited = base
        for fault in faults:
            if (value := (yield from retrying.suspect(base, fault.value))) is not None:
                edited = yield from retrying.redo(edited, value, len(edited.text) - len(base.text))
        if edited is not base:
            attempt, left = edited, find_faults(edited)
            if [(value.path, message) for value, message in left] != [(v.path, message) for v, message in faults]:
                base, faults = edited, left
    is_changed = any(each.cause == "retry" for each in attempt.mended)
    return (yield from scored(attempt)) if is_changed and attempt.parsed[1] is None else attempt


class _Retrying:
    def __init__(self, decoder: Decoder, request: Request) -> None:
        self._decoder, self._request, self._speller = decoder, request, Speller(request.model)
        self._bans: dict[str, Bans] = {}
        """By the text before the value."""
        self._pending: dict[Bans, tuple[Output, bytes]] = {}
        """A ban takes a model call, so a candidate's waits until another is needed."""
        self._tried: defaultdict[str, list[object]] = defaultdict(list)
        self._redone: Counter[str] = Counter()

    def suspect(self, attempt: Attempt, blamed: ValueSpan) -> Decoding[ValueSpan | None]:
        """The value to write again: of an object's, the one for which the model has most probability left."""
        shares = {value: _doubt(attempt, value) for value in _leaves(attempt, blamed)}
        known: set[ValueSpan] = set()
        while shares:
            value = max(shares, key=lambda each: shares[each] * _AFTER_A_MISS ** self._redone[each.path])
            if value in known:
                return value
            bans = yield from self._bans_for(attempt, value.path, value.start)
            shares[value] = bans.share_left if bans else 0.0
            known.add(value)
            if not shares[value]:
                del shares[value]
        return blamed

    def redo(self, attempt: Attempt, value: ValueSpan, shift: int) -> Decoding[Attempt]:
        """`value` has moved by `shift` characters. The attempt stays as it is if no new value is found."""
        start, end = value.start + shift, value.end + shift
        if (bans := (yield from self._bans_for(attempt, value.path, start))) is None:
            return attempt
        fork, tried, patience = bans.fork, self._tried[value.path], _PATIENCE
        self._redone[value.path] += 1
        while patience > 0 and bans.share_left:
            decoded = yield from write_on(
                self._decoder, self._request, fork, bans.steer, lambda tokens: _value(fork, tokens) is not None
            )
            if decoded is None or (new := _value(fork, tokens := tuple(decoded.token_ids), is_final=True)) is None:
                break
            if new.value not in tried and (edited := self._spliced(attempt, fork, tokens, new.text, end)):
                tried.append(new.value)
                self._pending[bans] = tokens, new.text
                if any((each.path, each.cause) == (value.path, "retry") for each in attempt.mended):
                    return edited
                noted = Intervention(value.path, "retry", attempt.text[start:end])
                return replace(edited, mended=(*attempt.mended, noted))
            patience -= 1 if new.value in tried else _MISFIT
            yield from bans.add(tokens, new.text)
        return attempt

    def _bans_for(self, attempt: Attempt, path: str, start: int) -> Decoding[Bans | None]:
        if (bans := self._bans.get(attempt.text[:start])) is None:
            if (fork := attempt.fork(start)) is None:
                return None
            tokens = tuple(attempt.decoded.token_ids[len(fork.kept.token_ids) :])
            if (old := _value(fork, tokens, is_final=True)) is None:
                return None
            bans = self._bans[attempt.text[:start]] = Bans(fork)
            self._tried[path].append(old.value)
            self._pending[bans] = tokens, old.text
        if bans in self._pending:
            yield from bans.add(*self._pending.pop(bans))
        return bans

    def _spliced(self, attempt: Attempt, fork: Fork, tokens: Output, text: bytes, end: int) -> Attempt | None:
        """`text`, and then the attempt's own from `end`. None if that is invalid, or longer than the budget."""
        alphabet, old, place = fork.cursor.alphabet, attempt.decoded, attempt.place(end)
        while len(spelt := alphabet.text(tokens)) >= len(text):  # The last token may run past the value.
            tokens = tokens[:-1]
        resumed = bisect_left(attempt.bounds, place)
        if not (seam := self._speller.tokens(text[len(spelt) :] + attempt.spelling[place : attempt.bounds[resumed]])):
            return None
        rest = [*tokens, *seam, *old.token_ids[resumed:]]
        if len(cursors_after(fork.cursor, [*rest, fork.cursor.vocabulary.eos_ids[0]])) <= len(rest):
            return None
        moved = len(rest) - len(old.token_ids)
        later = [each._replace(position=each.position + moved) for each in old.overruled if each.position >= resumed]
        # What the budget forced is told from `overruled`, if the decoder has kept that, and may have been this value.
        is_told = old.finish == "budget" and any(each.cause == "budget" for each in old.overruled)
        decoded = replace(fork.joined(rest, later), finish="complete" if is_told else old.finish)
        return replace(attempt, decoded=decoded)


def _value(fork: Fork, tokens: Output, *, is_final: bool = False) -> _Written | None:
    """The value after the fork's lead. None if it has not ended, or is too deep or too long for Python."""
    text = fork.cursor.alphabet.text(tokens)[len(fork.lead) :].decode(errors="ignore")
    try:
        value, end = _JSON.raw_decode(text, len(text) - len(text.lstrip()))
    except (ValueError, RecursionError):
        return None
    may_go_on = isinstance(value, tuple) and text[end : end + 1].encode() in IN_A_NUMBER
    return None if may_go_on and not is_final else _Written(value, fork.lead + text[:end].encode())


def _is_object(attempt: Attempt, value: ValueSpan) -> bool:
    return attempt.text[value.start] == "{"


def _leaves(attempt: Attempt, value: ValueSpan) -> list[ValueSpan]:
    """The values in an object, and in the objects in it. An array is one value, since its length may be at fault."""
    if not _is_object(attempt, value):
        return []
    inner = [_leaves(attempt, member) or [member] for member in value.members]
    return [leaf for leaves in inner for leaf in leaves]


def _doubt(attempt: Attempt, value: ValueSpan) -> float:
    """A first guess at the probability that is left for other values. It takes no model call."""
    first = bisect_right(attempt.bounds, attempt.place(value.start)) - 1
    last = bisect_right(attempt.bounds, attempt.place(value.end))
    return -math.expm1(sum(attempt.decoded.logprobs[first:last]))
