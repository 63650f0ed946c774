"""Read text and JSON files as people save them.

Invariant: the result does not depend on the locale, a byte order mark or the line endings, and no
number is rounded.
"""

import codecs
import json
import re
from bisect import bisect_right
from decimal import Decimal
from pathlib import Path
from typing import Any, NoReturn

from constrain.errors import InvalidError
from constrain.limits import Limits
from constrain.schema.sources import json_syntax
from constrain.schema.sources.size import limits_for_size

_CHUNK = 1 << 20
_LINE_BREAK = re.compile(r"\r\n?|\n")
_NOT_TEXT = "\udcff"  # No well-formed text has a lone surrogate, so it can stand for bytes that do not decode.

codecs.register_error("constrain.mark", lambda error: (_NOT_TEXT, getattr(error, "end", 0)))


class Lines:
    """Turns offsets in a text into lines and columns, which count characters from 1."""

    def __init__(self, text: str) -> None:
        self._starts = [0, *(found.end() for found in _LINE_BREAK.finditer(text))]

    def place(self, offset: int) -> tuple[int, int]:
        line = bisect_right(self._starts, offset)
        return line, offset - self._starts[line - 1] + 1


def split_lines(text: str) -> list[str]:
    """Unlike `str.splitlines`, this leaves U+2028 and its like, which JSON strings may hold."""
    return _LINE_BREAK.split(text)


def decode(data: bytes, encoding: str | None = None) -> str:
    """Text in UTF-8, UTF-16 or UTF-32. Bytes that do not decode become lone surrogates, for the reader to report."""
    decoder = codecs.getincrementaldecoder(encoding or json.detect_encoding(data))("constrain.mark")
    text = decoder.decode(data)
    half_a_character = decoder.getstate()[0]
    return text + "\N{REPLACEMENT CHARACTER}" if half_a_character else text


def read_bytes(path: Path, limits: Limits | None = None) -> bytes:
    """With `limits`, the file is a constraint, and no more of it is read than `Limits.size` allows."""
    try:
        with path.open("rb") as file:
            chunks, size = [], 0
            while (limits is None or size <= limits.size) and (chunk := file.read(_CHUNK)):
                chunks.append(chunk)
                size += len(chunk)
    except (OSError, ValueError) as error:  # The latter for a name that no file can have.
        reason = getattr(error, "strerror", error)
        raise InvalidError(str(path), f"cannot read the file ({reason})", "Check the path") from None
    if limits is not None:
        limits_for_size(size, limits)
    return b"".join(chunks)


def read_json(text: str, name: str) -> Any:
    """The value of JSON text. Numbers are ints, floats, or Decimals where those would round or choke."""
    try:
        text.encode()
        return json.loads(text, parse_float=exact_fraction, parse_int=exact_integer, parse_constant=_refuse)
    except RecursionError:
        raise InvalidError(name, "the JSON is nested too deeply", "Move inner parts to $defs") from None
    except ArithmeticError:
        raise InvalidError(name, "a number's exponent has too many digits", "Use a smaller one") from None
    except ValueError:
        flaw = json_syntax.read(text).flaws[-1]
        line, column = Lines(text).place(flaw.offset)
        remedy = "Save the file as UTF-8" if text.startswith(_NOT_TEXT, flaw.offset) else "Correct the JSON"
        raise InvalidError(f"{name}, line {line}, column {column}", flaw.problem, remedy) from None


def exact_fraction(text: str) -> float | Decimal:
    rounded, exact = float(text), Decimal(text)
    return rounded if Decimal(repr(rounded)) == exact else exact


def exact_integer(text: str) -> int | Decimal:
    try:
        return int(text)
    except ValueError:  # Python converts only so many digits.
        return Decimal(text)


def _refuse(constant: str) -> NoReturn:
    raise ValueError(constant)
