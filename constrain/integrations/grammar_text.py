"""Read a grammar that a caller has sent, in GBNF or in Lark's syntax. It cannot import files."""

import re
from functools import partial

from constrain.cfg.syntax.lark_dialects import or_else
from constrain.cfg.syntax.rule_options import TEMPERATURE
from constrain.constraints import Constraint, Gbnf, Lark
from constrain.errors import InvalidError, UnsupportedError
from constrain.limits import Limits

_GBNF_START = re.compile(r"\ufeff?(?:\s|#[^\r\n]*)*+[A-Za-z0-9_.-]++\s*+(?:\[[^\]\n]*+\]\s*+)?::=")
_LAZY_REPEAT = re.compile(r"/[^/\n]*(?<!\\)[*+}]\?")
_BLOCKS = re.compile(r"^[ \t]*%declare\b.*\b_INDENT\b", re.MULTILINE)
_FILE_IMPORT = re.compile(
    r"%import(?![ \t]+(?:common|unicode)(?:\.\w++(?:[ \t]*->[ \t]*\w++)?|[ \t]*\([\w, \t]*+\))[ \t]*+(?:[\r\n#]|//|\Z))"
)


def read_grammar(text: str, *, limits: Limits) -> Constraint:
    return gbnf_constraint(text, limits=limits) if _GBNF_START.match(text) else lark_constraint(text, limits=limits)


def gbnf_constraint(text: str, *, limits: Limits) -> Constraint:
    return _with_all_honoured(Gbnf(text, limits=limits))


def lark_constraint(text: str, *, limits: Limits) -> Constraint:
    """In llguidance's dialect, or else in Lark's own. A lazy repeat is lazy only in Lark's, which then comes first."""
    if found := _FILE_IMPORT.search(text):
        line = text.count("\n", 0, found.start()) + 1
        remedy = "Import only from common or unicode, as in '%import common.INT', and write other rules out"
        raise UnsupportedError(f"grammar, line {line}", "a request cannot import files", remedy)
    first = partial(Lark, text, dialect="llguidance", limits=limits)
    second = partial(Lark, text, dialect="lark", indentation=bool(_BLOCKS.search(text)), limits=limits)
    if _LAZY_REPEAT.search(text):
        first, second = second, first
    try:
        grammar = first()
    except (InvalidError, UnsupportedError) as error:
        grammar = or_else(error, second)
    return _with_all_honoured(grammar)


def _with_all_honoured(grammar: Gbnf | Lark) -> Constraint:
    """A warning would not reach the caller."""
    for notice in () if grammar._least_length else grammar._grammar.notices:  # One that is read late has no options.
        if notice.endswith(TEMPERATURE):
            raise UnsupportedError("grammar", notice.removeprefix("grammar, "), "Set the request's temperature instead")
    return grammar
