"""Draft by copying: find the end of the output in the prompt or in the output, and go on as the text does there.

The search is on bytes and ignores case, as a word is split differently after a quote than after a space.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, islice

from constrain.decoders.drafters.protocol import Drafter, Drafting, DraftNode, Guess
from constrain.decoders.drafters.speller import Speller
from constrain.decoders.drafters.transcript import Transcript
from constrain.decoders.protocol import Request
from constrain.decoders.sampling.sample import Sample

_LETTER = rb"[0-9A-Za-z\x80-\xff]"
_IS_LETTER = re.compile(_LETTER)
_LAST_WORD = re.compile(rb"%b+(?:(?!%b).){0,2}\Z" % (_LETTER, _LETTER), re.DOTALL)
# A name or a number in running text.
_NOTABLE = re.compile(rb"(?<![^\s(\xfe])(?<!\": )(?:[A-Z]%b*(?: [A-Z]%b*)*|[0-9]+)" % (_LETTER, _LETTER))

_LONGEST_MATCH, _LONG_MATCHES = 64, (24, 12)  # Bytes.
_MOST_PLACES = 8
_MOST_NOTABLES = 48
_SPELT_BYTES = 24


@dataclass(frozen=True)
class PromptLookup(Drafter):
    """Text that is in the prompt or has already been written: a name, a date, a quotation, a repeated line."""

    def start(self, request: Request, sample: Sample | None) -> Drafting:
        return _Copying(request)


class _Copying(Drafting):
    def __init__(self, request: Request) -> None:
        self._speller, self._pieces = Speller(request.model), request.model.vocabulary.tokens
        # A control token is a byte that no text has, so nothing is copied across it.
        pieces = [self._pieces[token] or b"\xfe" for token in request.prompt_ids]
        self._prompt = b"".join(pieces)
        self._transcript = Transcript(self._prompt, request.start.alphabet)
        self._token_at = dict(zip(accumulate(map(len, pieces), initial=0), request.prompt_ids, strict=False))
        self._notables = [(found.start(), found[0].lower()) for found in _NOTABLE.finditer(self._prompt)]
        del self._notables[:-_MOST_NOTABLES]
        self._last_paragraph = self._prompt.rstrip().rfind(b"\n\n")

    def guess(self, node: DraftNode, chance: float) -> Iterator[Guess]:
        self._transcript.follow(node)
        written = node.text[-_LONGEST_MATCH:].lower()
        yield from self._going_on(node, written)
        if written[-1:] in b"\"' :[":
            yield from self._starting(node)

    def _going_on(self, node: DraftNode, written: bytes) -> Iterator[Guess]:
        source, folded = self._transcript.source, self._transcript.folded
        weights: dict[int, float] = defaultdict(float)
        best: dict[int, tuple[float, tuple[str, int], float]] = {}
        for end in self._places(node, written):
            if (token := self._token_from(node, end)) is None or node.child(token) is None:
                continue
            matched = _shared_end(folded[max(0, end - _LONGEST_MATCH) : end], written)
            weight = self._weight(end, matched)
            weights[token] += weight
            if token not in best or weight > best[token][0]:
                best[token] = weight, *_junction(source[end - matched : end], source[end : end + 2])
        left = total = sum(weights.values())
        for token in sorted(weights, key=lambda token: -weights[token])[:2]:
            _, kind, prior = best[token]
            share = weights[token] / total
            yield Guess(token, (kind, round(share * 3)), prior * weights[token] / (total - prior * (total - left)))
            left -= weights[token]

    def _places(self, node: DraftNode, written: bytes) -> list[int]:
        """Where the surest sign of what is being copied ends: many bytes, or else a word, or else a token or two."""
        folded = self._transcript.folded
        # A sign is text to search for, and whether it has to start a word.
        signs = [(written[-length:], False) for length in _LONG_MATCHES if len(written) >= length]
        if word := _LAST_WORD.search(written[-_SPELT_BYTES:]):
            signs.append((word[0], True))
        last = [self._pieces[token] or b"" for token in node.output[-2:]]
        if word and (sign := b"".join(last).lower()):
            signs += [(sign, False)] + [(last[-1], False)] * (not last[-1].isascii())
        for sign, starts_word in signs:
            starts = self._transcript.occurrences(sign)
            if starts_word:
                starts = (at for at in islice(starts, 512) if at == 0 or not _IS_LETTER.match(folded, at - 1))
            if ends := [at + len(sign) for at in islice(starts, _MOST_PLACES)]:
                return ends
        return []

    def _token_from(self, node: DraftNode, end: int) -> int | None:
        """The source's own next token if it is split as the output is, and otherwise the tokenizer's."""
        last = self._pieces[node.output[-1]] or b""
        if end in self._token_at and self._token_at.get(end - len(last)) == node.output[-1]:
            return self._token_at[end]
        if end < len(self._prompt) and end not in self._token_at and last.startswith(b" "):
            return None  # The model could have written the source's longer token, and chose another word.
        if (token := self._transcript.token_at(end)) is not None:
            return token
        return self._speller.first_token(bytes(self._transcript.source[end : end + _SPELT_BYTES]).partition(b"\xfe")[0])

    def _weight(self, end: int, matched: int) -> float:
        """How likely a place is to be the one that is being copied."""
        folded = self._transcript.folded
        weight = 4.0 ** min(6, len(_IS_LETTER.findall(folded, end - matched, end)))
        if end > len(self._prompt):
            return weight / 4
        if end < self._last_paragraph:  # Instructions and schemas come before the text that they are about.
            weight /= 8
        if self._transcript.last_written(bytes(folded[end - matched : end + 2]).strip()) >= 0:
            weight /= 3  # Few things are extracted twice.
        return weight

    def _starting(self, node: DraftNode) -> Iterator[Guess]:
        """Fields tend to come in the text's order, so a value may be the next name or number that is not yet used."""
        unused, cursor, latest = [], self._last_paragraph, -1
        for at, word in self._notables:
            if (used := self._transcript.last_written(word)) < 0:
                unused.append(at)
            elif used > latest and at > self._last_paragraph:
                cursor, latest = at, used
        found = 0
        for at in sorted(unused, key=lambda at: (at < cursor, at < self._last_paragraph)):
            token = self._speller.first_token(self._prompt[at : at + _SPELT_BYTES].partition(b"\xfe")[0])
            is_number = self._prompt[at : at + 1].isdigit()
            if token is None or (not is_number and node.text[-1:] not in b"\"'") or node.child(token) is None:
                continue
            yield Guess(token, ("start", is_number, found), 0.35 if found == 0 else 0.2)
            if (found := found + 1) == 2:
                return


def _shared_end(first: bytearray, second: bytes) -> int:
    length = min(len(first), len(second))
    differing = int.from_bytes(first[::-1][:length]) ^ int.from_bytes(second[::-1][:length])
    return length - (differing.bit_length() + 7) // 8


def _junction(copied: bytearray, following: bytearray) -> tuple[tuple[str, int], float]:
    """The kind of place that a copy has got to, and the chance that it goes on there. Longer copies go on more."""
    words = copied.split()
    run = min(3, len(words) // 2)
    if b'"' in copied[-2:] or b'"' in following[:1]:
        name, chance = "quote", 0.15
    elif not _IS_LETTER.match(copied[-1:]) or _IS_LETTER.match(following):
        name, chance = "word", 0.9
    elif not _IS_LETTER.match(following, 1):
        name, chance = "pause", 0.08
    elif not following[:1].isspace():
        name, chance = "joint", 0.85
    elif following[1:].islower() or words[-1].lstrip(b"\"'")[:1].islower():
        name, chance = "space", 0.15
    else:
        name, chance = "name", 0.8
    return (name, run), chance + (0.95 - chance) * (0, 0.3, 0.7, 0.85)[run]
