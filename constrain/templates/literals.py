"""Read one value that is written as JSON, as a Python literal, or as Gemma writes it, and give its JSON text."""

import ast
import json
import re
from functools import cache

from constrain.schema.syntax import BARE_KEY

_WORDS = {"True": "true", "False": "false", "None": "null"}


@cache
def _lexeme(quote: str) -> re.Pattern[str]:
    mark = re.escape(quote)
    marked = rf"{mark}(?P<marked>.*?){mark}|(?P<key>{BARE_KEY})(?=:)|" if len(quote) > 1 else ""
    number = r"-?[0-9]+(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?"
    same = rf'"(?:[^"\\]|\\.)*+"|{number}|true|false|null|[][{{}},:]'
    return re.compile(
        rf"\s*(?:{marked}(?P<same>{same})|(?P<word>{'|'.join(_WORDS)})|'(?P<python>(?:[^'\\]|\\.)*+)')", re.DOTALL
    )


def read_literal(text: str, at: int, quote: str) -> tuple[str, int]:
    """Also where it ends. Raises ValueError if none begins at `at`."""
    parts, depth = [], 0
    while found := _lexeme(quote).match(text, at):
        kind, at = found.lastgroup or "", found.end()
        parts.append(found[kind] if kind == "same" else _WORDS[found[kind]] if kind == "word" else _string(found))
        depth += (parts[-1] in "[{") - (parts[-1] in "]}")
        if depth <= 0:
            json.loads(written := "".join(parts), parse_int=str)
            return written, at
    raise ValueError(at)


def _string(found: re.Match[str]) -> str:
    text = found[found.lastgroup or ""]
    if found.lastgroup == "python":  # Its characters outside ASCII, and any line breaks, are as they stand.
        text = re.sub(
            r"""\\(?:[\\'"nrt]|x[0-9a-f]{2}|u[0-9a-f]{4})""", lambda each: ast.literal_eval(f"'{each[0]}'"), text
        )
    return json.dumps(text, ensure_ascii=False)
