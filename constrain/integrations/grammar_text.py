"""Read a grammar that a caller has sent, in GBNF or in Lark's syntax. It cannot import files."""

import re

from constrain.constraints import Constraint, Gbnf, Lark
from constrain.errors import UnsupportedError
from constrain.limits import Limits

_GBNF_START = re.compile(r"\ufeff?(?:\s|#[^\r\n]*)*+[A-Za-z0-9_-]++\s*+::=")
_FILE_IMPORT = re.compile(
    r"%import(?![ \t]+(?:common|unicode)(?:\.\w++(?:[ \t]*->[ \t]*\w++)?|[ \t]*\([\w, \t]*+\))[ \t]*+(?:[\r\n#]|//|\Z))"
)


def read_grammar(text: str, *, limits: Limits) -> Constraint:
    return Gbnf(text, limits=limits) if _GBNF_START.match(text) else read_lark(text, limits=limits)


def read_lark(text: str, *, limits: Limits) -> Constraint:
    if found := _FILE_IMPORT.search(text):
        line = text.count("\n", 0, found.start()) + 1
        remedy = "Import only from common or unicode, as in '%import common.INT', and write other rules out"
        raise UnsupportedError(f"grammar, line {line}", "a request cannot import files", remedy)
    return Lark(text, limits=limits)
