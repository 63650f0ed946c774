"""Judge text by any constraint: step the engine through it, and say where it stops and what could have come.

Invariant: a state always has a valid ending, so the first byte that is refused is the first bad one.
"""

import codecs
from collections.abc import Iterator
from itertools import groupby, islice

from constrain.engine.protocol import State
from constrain.guard import guarded
from constrain.limits import Limits
from constrain.validation.report import Report, report_after
from constrain.validation.values import listed, shown

_LONGEST_HINT = 40  # Characters.
_MOST_HINTS = 8
_BYTES_BETWEEN_PAUSES = 4096


def judge_text(start: State, limits: Limits, source: str | bytes) -> Report:
    data = source.encode(errors="surrogatepass") if isinstance(source, str) else source
    steps, report = _judge_bytes(start, data), None
    while report is None:
        report = guarded(limits, next, steps)
    return report


def _judge_bytes(start: State, data: bytes) -> Iterator[Report | None]:
    """It pauses now and then, so that a long text does not run out of time."""
    state = whole = start
    read = 0  # `whole` is the state after this many bytes, which end with a whole character.
    for offset, byte in enumerate(data):
        if _starts_character(data, offset, read):
            whole, read = state, offset
        if (following := state.step(byte)) is None:
            yield report_after(
                data[:read].decode(), f"expected {_expectation(whole)}, found {_character_at(data, read)}"
            )
            return
        state = following
        if offset % _BYTES_BETWEEN_PAUSES == 0:
            yield None
    if state.accepting:
        yield Report([])
        return
    if _starts_character(data, len(data), read):
        whole, read = state, len(data)
    yield report_after(
        data[:read].decode(), f"the text is cut off where {_expectation(whole)} should follow", truncated=True
    )


def _starts_character(data: bytes, offset: int, previous_start: int) -> bool:
    if offset == 0:
        return True
    lead = data[previous_start]
    return offset - previous_start == 1 + (lead >= 0xC0) + (lead >= 0xE0) + (lead >= 0xF0)


def _character_at(data: bytes, offset: int) -> str:
    character = data[offset : offset + 4].decode(errors="surrogateescape")[0]
    return "bytes that are not valid UTF-8" if "\udc80" <= character <= "\udcff" else shown(character)


def _expectation(state: State) -> str:
    """What can come next: a few words where the choice is narrow, else ranges of characters."""
    options = list(islice(_next_characters(state, b""), 0x80 + _MOST_HINTS + 1))
    if len(options) <= _MOST_HINTS:
        words = [shown(_with_forced_text(character, after)) for character, after in options]
    else:
        codes = [ord(character) for character, _ in options]
        others = [shown(chr(code)) for code in codes if code >= 0x80]
        words = _ranges([code for code in codes if code < 0x80])
        words += others if len(others) <= _MOST_HINTS else [f"characters beyond ASCII such as {others[0]}"]
    return listed([*words, "the end of the text"] if state.accepting else words, most=20) or "nothing"


def _next_characters(state: State, prefix: bytes) -> Iterator[tuple[str, State]]:
    for byte in range(0x80, 0xC0) if prefix else range(0x100):
        if (after := state.step(byte)) is not None:
            data = prefix + bytes([byte])
            character = codecs.getincrementaldecoder("utf-8")().decode(data)
            yield from [(character, after)] if character else _next_characters(after, data)


def _with_forced_text(text: str, state: State) -> str:
    while len(text) < _LONGEST_HINT and not state.accepting:
        options = list(islice(_next_characters(state, b""), 2))
        if len(options) != 1:
            break
        character, state = options[0]
        text += character
    return text


def _ranges(codes: list[int]) -> list[str]:
    words = []
    for _, group in groupby(enumerate(codes), key=lambda pair: pair[1] - pair[0]):
        run = [shown(chr(code)) for _, code in group]
        words += run if len(run) < 3 else [f"{run[0]} to {run[-1]}"]
    return words
