"""Read a text whose dialect of Lark is not given: as Lark does if it can, and otherwise as llguidance does."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import TypeVar

from constrain import automata
from constrain.cfg.grammar import Grammar
from constrain.cfg.source import Source
from constrain.cfg.syntax.lark_statements import Literal
from constrain.cfg.syntax.lark_syntax import literal_pattern
from constrain.cfg.syntax.llguidance_statements import LARK_ONLY, Group, Negated, Operand, Part, Repeated, parse_file
from constrain.cfg.syntax.llguidance_terminals import literal_term
from constrain.errors import ConstraintError, InvalidError, UnsupportedError
from constrain.limits import Limits

T = TypeVar("T")
_ASCII_ESCAPE = r"\\(?:x|u00|U000000)(?:[2-7]|0[9a-dA-D])"  # Lark puts the character in, with its meaning to a regex.
_REGEX_MAY_DIFFER = re.compile(rf"{_ASCII_ESCAPE}|\\[b<>]|\[:|\[[^\]\n]*(?:\[|&&|--|~~)|[*+?}}]\?")
"""Escapes, classes within classes, and lazy repeats. Only such a regex is read both ways, as that is slow."""
_STRING_MAY_DIFFER = re.compile(r"\\[xuU/b]")


def in_either_dialect(
    source: Source, as_lark: Callable[[], Grammar], as_llguidance: Callable[[], Grammar], limits: Limits
) -> Grammar:
    try:
        grammar = as_lark()
    except InvalidError as error:  # What is only unsupported has a meaning to Lark, and may have another there.
        return or_else(error, as_llguidance)
    if not (_REGEX_MAY_DIFFER.search(source.text) or _STRING_MAY_DIFFER.search(source.text)):
        return grammar
    try:
        notices = list(_differences(source, limits))
    except ConstraintError:  # Only Lark reads it.
        return grammar
    return grammar._replace(notices=(*grammar.notices, *notices))


def or_else(error: ConstraintError, read: Callable[[], T]) -> T:
    """If that fails too, the first error stands, unless the text is plainly in the second dialect."""
    try:
        return read()
    except (InvalidError, UnsupportedError) as other:
        is_foreign = LARK_ONLY in error.remedy or 'dialect="llguidance"' in error.remedy
        raise (other if is_foreign and LARK_ONLY not in other.remedy else error) from None


def _differences(source: Source, limits: Limits) -> Iterator[str]:
    file = parse_file(source)
    for atom in _literals([*(each.body for each in file.definitions.values()), *file.ignored]):
        if (_REGEX_MAY_DIFFER if atom.kind == "regex" else _STRING_MAY_DIFFER).search(atom.text):
            theirs, (ours, order) = literal_term(atom), literal_pattern(Literal(atom.text, atom.site))
            only = (
                automata.intersection(one, automata.complement(other))
                for one, other in [(ours, theirs), (theirs, ours)]
            )
            if order is not None or (ours.is_plain and any(automata.is_live(each, limits) for each in only)):
                yield (
                    f"{atom.site}: llguidance reads {atom.text:.60} otherwise than Lark, whose reading holds. "
                    'Say which is meant with dialect="lark" or dialect="llguidance"'
                )


def _literals(parts: list[Part]) -> Iterator[Operand]:
    for part in parts:
        if isinstance(part, Group):
            parts += [each for option in part.options for conjunct in option.conjuncts for each in conjunct]
        elif isinstance(part, Repeated | Negated):
            parts.append(part.body)
        elif part.kind in ("string", "regex"):
            yield part
