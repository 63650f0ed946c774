"""Regular languages over Unicode scalar values, as interned terms whose derivatives form a lazy DFA."""

from constrain.automata.agreement import agreed_pattern
from constrain.automata.algebra import (
    ANYTHING,
    EMPTY,
    NOTHING,
    any_text,
    chars,
    complement,
    concat,
    deferred,
    intersection,
    literal,
    repeat,
    union,
)
from constrain.automata.charset import ANY_CHAR, CharSet, partition
from constrain.automata.derivatives import char_sets, derive, first_characters, matches, moves, nonempty
from constrain.automata.ecma_syntax import ecma_pattern
from constrain.automata.horizon import clamp
from constrain.automata.passages import substrings
from constrain.automata.phrases import containing_all
from constrain.automata.python_syntax import python_regex
from constrain.automata.search import distance, is_live, members, shortest, witness
from constrain.automata.stops import containing_any
from constrain.automata.terms import UNBOUNDED, Term

__all__ = [
    "ANYTHING",
    "ANY_CHAR",
    "EMPTY",
    "NOTHING",
    "UNBOUNDED",
    "CharSet",
    "Term",
    "agreed_pattern",
    "any_text",
    "char_sets",
    "chars",
    "clamp",
    "complement",
    "concat",
    "containing_all",
    "containing_any",
    "deferred",
    "derive",
    "distance",
    "ecma_pattern",
    "first_characters",
    "intersection",
    "is_live",
    "literal",
    "matches",
    "members",
    "moves",
    "nonempty",
    "partition",
    "python_regex",
    "repeat",
    "shortest",
    "substrings",
    "union",
    "witness",
]
