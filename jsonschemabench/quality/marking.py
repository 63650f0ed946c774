"""Say whether an answer is right.

Invariant: one rule marks every engine's output, and the free one, which is not held to the schema.
"""

import json
import re
from typing import Any

from jsonschemabench.quality.tasks import BFCL, Question
from jsonschemabench.worker import Row

_OMITTED = ""
"""Among an argument's values, this says that it may be left out."""


def mark(question: Question, output: bytes) -> Row:
    """The first JSON object counts. With none, the output is invalid."""
    text, wanted = output.decode(errors="replace"), json.loads(question.answer)
    try:
        reply = json.JSONDecoder(strict=False).raw_decode(text, text.index("{"))[0]
    except (ValueError, RecursionError):
        return {"status": "invalid", "detail": "it has no whole JSON object"}
    if question.split == BFCL:
        ((name, arguments),) = wanted.items()
        is_right = reply.get("name") == name and _is_among(reply.get("arguments"), arguments)
    else:
        is_right = _plain(reply.get("answer")) == _plain(wanted)
    return {"status": "right"} if is_right else {"status": "wrong", "detail": f"expected {question.answer:.200}"}


def _plain(answer: Any) -> str | float:
    """`"$1,200"` is 1200, and `"(C)"` is `"c"`."""
    text = re.sub(r"[\s(),$]", "", str(answer)).lower()
    return float(text) if re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", text) else text


def _is_among(value: Any, wanted: Any) -> bool:
    """By BFCL's rules, in which strings are compared without case, spaces and some punctuation."""
    if isinstance(wanted, dict):
        return (
            isinstance(value, dict)
            and value.keys() <= wanted.keys()
            and all(
                any(_is_among(value[key], each) for each in options) if key in value else _OMITTED in options
                for key, listed in wanted.items()
                for options in [listed if isinstance(listed, list) else [listed]]
            )
        )
    if isinstance(wanted, list):
        return isinstance(value, list) and len(value) == len(wanted) and all(map(_is_among, value, wanted))
    if isinstance(wanted, str) and isinstance(value, str):
        return len({re.sub(r"[ ,./\-_*^]", "", each).lower().replace("'", '"') for each in (value, wanted)}) == 1
    return bool(value == wanted) and isinstance(value, bool) == isinstance(wanted, bool)
