"""Read Python's regular expressions. This is the one module that touches the private parts of `re`.

Invariant: `re` itself parses the source and folds the cases, so a term matches exactly what `re` matches.
"""

import re
from collections.abc import Callable
from functools import cache, lru_cache
from importlib import import_module
from itertools import groupby
from operator import itemgetter
from string import ascii_letters
from typing import Any, TypeVar

from constrain.automata import assertions
from constrain.automata.algebra import ANYTHING, EMPTY, LONGEST_SPELT, NOTHING, chars, concat, literal, repeat, union
from constrain.automata.charset import ANY_CHAR, CharSet, one_of, single
from constrain.automata.scanning import (
    Ordered,
    OrderedAtom,
    OrderedChoice,
    OrderedRepeat,
    OrderedSequence,
    ScannerPattern,
)
from constrain.automata.terms import Chars, Term, pattern_too_deep
from constrain.automata.unicode_tables import cased_characters, python_class
from constrain.errors import InvalidError, UnsupportedError
from constrain.stack import descend

_parser: Any = import_module("re._parser")
_compiler: Any = import_module("re._compiler")

_Result = TypeVar("_Result")
_NEWLINE = one_of("\n")
_IGNORECASE, _MULTILINE, _DOTALL, _ASCII = map(int, (re.IGNORECASE, re.MULTILINE, re.DOTALL, re.ASCII))
_ASCII_CHARACTERS = CharSet.of([(0, 0x7F)])
_CASED_FOR_ASCII = ascii_letters + "İıſ\N{KELVIN SIGN}"  # No other character is an ASCII letter in another case.
_set_of = cache(one_of)
_CATEGORY_LETTERS = {"DIGIT": "d", "SPACE": "s", "WORD": "w"}
_ORDINARY = r"[^\\^$.*+?()\[\]{}|]"
_ESCAPED = r"\\[^0-9A-Za-z]"  # As `re.escape` writes a character.
_RUN_OR_ESCAPE = re.compile(rf"(?:{_ORDINARY}++|{_ESCAPED})++|\\.")
_START_OF_RUN = re.compile(rf"(?:{_ORDINARY}|{_ESCAPED}){{16}}")
_MARK, _OWN_MARK = "\ud800", re.compile(r"\ud800|\\[uU]0*[dD]800")
_NON_BOUNDARY_FITS_EMPTY_TEXT = re.fullmatch(r"\B", "") is not None  # True from Python 3.14 on.
_REFUSALS = {
    "GROUPREF": ("a backreference", "Write out the alternatives that it stands for"),
    "GROUPREF_EXISTS": ("a conditional group", "Write its two cases as alternatives"),
    "ATOMIC_GROUP": ("an atomic group", "Use a plain group, (?:...)"),
    "POSSESSIVE_REPEAT": ("a possessive repeat of more than one character", "Drop the '+' after the repeat"),
}


def python_regex(pattern: str | re.Pattern[str], flags: int = 0) -> Term:
    """The texts for which `re.fullmatch(pattern, text, flags)` succeeds."""
    if isinstance(pattern, re.Pattern):
        flags |= pattern.flags & ~re.UNICODE
        pattern = pattern.pattern
    if not isinstance(pattern, str):
        raise InvalidError("regex", f"the pattern is {type(pattern).__name__}, not text", "Pass a str")
    return _read(pattern, int(flags), EMPTY)


def python_search(source: str, flags: int = 0) -> Term:
    """The texts for which `re.search(source, text, flags)` succeeds."""
    return _read(source, flags, ANYTHING)


@lru_cache(maxsize=2048)
def python_terminal(source: str) -> ScannerPattern:
    """A pattern as a scanner uses it: with `re.match`, in the middle of a longer text."""

    def build(tree: Any, flags: int) -> ScannerPattern:
        return ScannerPattern(concat(*_sequence(tree, flags)), _ordered(tree, flags) if _is_lazy(tree) else None)

    return _parse(source, 0, build)


@lru_cache(maxsize=2048)
def _read(source: str, flags: int, padding: Term) -> Term:
    if len(source) > LONGEST_SPELT and (sequence := _around_long_runs(source, flags)):
        return assertions.whole_input([sequence], padding)
    return _parse(source, flags, lambda tree, flags: assertions.whole_input([_sequence(tree, flags)], padding))


def _around_long_runs(source: str, flags: int) -> list[Term] | None:
    """`re` parses half a megabyte a second, so it is shown one mark in place of each long run of plain text.

    None unless every mark comes back as a literal of the outermost sequence.
    """
    runs: list[str] = []

    def shortened(run: re.Match[str]) -> str:
        """Its start may end an escape, and its last character may be repeated, so those stay."""
        if len(run[0]) <= LONGEST_SPELT or source.endswith("{", 0, run.start()):
            return run[0]
        start = _START_OF_RUN.match(run[0])
        assert start is not None
        text = run[0][start.end() :].replace("\\\\", _MARK).replace("\\", "").replace(_MARK, "\\")
        runs.append(text[:-1])
        return start[0] + _MARK + re.escape(text[-1])

    marked = _RUN_OR_ESCAPE.sub(shortened, source)
    if not runs or _OWN_MARK.search(source):
        return None

    def build(tree: Any, flags: int) -> list[Term] | None:
        mark, texts = (_parser.LITERAL, ord(_MARK)), iter(runs)
        if flags & (_IGNORECASE | re.VERBOSE) or tree.data.count(mark) != len(runs):
            return None
        return [literal(next(texts)) if each == mark else _item(each[0], each[1], flags) for each in tree.data]

    try:
        return _parse(marked, flags, build)
    except InvalidError:  # Its column would be wrong.
        return None


def _parse(source: str, flags: int, build: Callable[[Any, int], _Result]) -> _Result:
    remedy = "Correct the pattern so that re.compile takes it"
    try:
        tree = _parser.parse(source, flags)
        return build(tree, tree.state.flags)
    except re.error as error:
        raise InvalidError("regex" if error.pos is None else f"column {error.pos + 1}", error.msg, remedy) from None
    except RecursionError:
        raise pattern_too_deep() from None
    except UnsupportedError:
        raise
    except (OverflowError, ValueError) as error:
        raise InvalidError("regex", str(error), remedy) from None


def _sequence(tree: Any, flags: int) -> list[Term]:
    if len(tree.data) <= LONGEST_SPELT or flags & _IGNORECASE:
        return [_item(operator, operand, flags) for operator, operand in tree.data]
    terms = []  # A long run of characters is one literal, which gets its nodes only where it is read.
    for operator, run in groupby(tree.data, itemgetter(0)):
        if operator is _parser.LITERAL:
            terms.append(literal("".join([chr(operand) for _, operand in run])))
        else:
            terms += [_item(operator, operand, flags) for _, operand in run]
    return terms


def _item(operator: Any, operand: Any, flags: int) -> Term:
    match operator.name:
        case "LITERAL" | "NOT_LITERAL" | "IN":
            return chars(_charset(operator, tuple(operand) if type(operand) is list else operand, flags))
        case "MAX_REPEAT" | "MIN_REPEAT" | "POSSESSIVE_REPEAT":
            low, high, tree = operand
            body, high = concat(*descend(_sequence, tree, flags)), None if high is _parser.MAXREPEAT else high
            if operator.name != "POSSESSIVE_REPEAT":
                return repeat(body, low, high)
            if type(body) is Chars and tree.getwidth() == (1, 1):
                blocked = concat(repeat(body, low, high), assertions.not_before(body.charset))
                return blocked if high is None else union(blocked, repeat(body, high, high))
        case "SUBPATTERN":
            return concat(*descend(_sequence, *_group(operand, flags)))
        case "BRANCH":
            return union(*[concat(*descend(_sequence, tree, flags)) for tree in operand[1]])
        case "ANY":
            return chars(ANY_CHAR if flags & _DOTALL else ~_NEWLINE)
        case "AT":
            return _anchor(operand.name, flags)
        case "ASSERT" | "ASSERT_NOT":
            direction, tree = operand
            if direction < 0 and len(set(tree.getwidth())) > 1:
                raise re.error("a lookbehind must have a fixed width")
            return assertions.lookaround(concat(*_sequence(tree, flags)), direction < 0, operator.name != "ASSERT")
        case "FAILURE":
            return NOTHING
    construct, remedy = _REFUSALS.get(operator.name, (f"the operator {operator.name}", "Write the pattern without it"))
    raise UnsupportedError("regex", f"{construct} cannot be enforced", remedy)


def _group(operand: Any, flags: int) -> tuple[Any, int]:
    """A group's contents, and the flags that hold inside it."""
    _, added, removed, tree = operand
    inherited = flags & ~_parser.TYPE_FLAGS if added & _parser.TYPE_FLAGS else flags
    return tree, (inherited | added) & ~removed


def _is_lazy(tree: Any) -> bool:
    for operator, operand in tree.data:
        if operator.name == "MIN_REPEAT":
            return True
        if operator.name in ("MAX_REPEAT", "SUBPATTERN") and _is_lazy(operand[-1]):
            return True
        if operator.name == "BRANCH" and any(map(_is_lazy, operand[1])):
            return True
    return False


def _ordered(tree: Any, flags: int) -> Ordered:
    parts = tuple(_ordered_item(operator, operand, flags) for operator, operand in tree.data)
    return OrderedSequence(concat(*[part.term for part in parts]), parts)


def _ordered_item(operator: Any, operand: Any, flags: int) -> Ordered:
    term = _item(operator, operand, flags)
    match operator.name:
        case "SUBPATTERN":
            return _ordered(*_group(operand, flags))
        case "BRANCH":
            return OrderedChoice(term, tuple(_ordered(tree, flags) for tree in operand[1]))
        case "MAX_REPEAT" | "MIN_REPEAT":
            low, high, tree = operand
            if high > 1 and not tree.getwidth()[0]:
                problem = "a lazy pattern that repeats something which can be empty cannot be enforced"
                raise UnsupportedError("regex", problem, "Make each round of the repeat take a character")
            high = None if high is _parser.MAXREPEAT else high
            return OrderedRepeat(term, _ordered(tree, flags), low, high, is_lazy=operator.name == "MIN_REPEAT")
        case "POSSESSIVE_REPEAT":
            raise UnsupportedError("regex", "lazy and possessive repeats cannot be mixed", "Drop the possessive '+'")
    return OrderedAtom(term)


def _anchor(name: str, flags: int) -> Term:
    match name:
        case "AT_BEGINNING" if flags & _MULTILINE:
            return assertions.line_start(_NEWLINE)
        case "AT_BEGINNING" | "AT_BEGINNING_STRING":
            return assertions.START
        case "AT_END":
            return assertions.line_end(_NEWLINE) if flags & _MULTILINE else assertions.END_OR_LAST_NEWLINE
        case "AT_END_STRING":
            return assertions.END
    word = python_class("w", bool(flags & _ASCII))
    start, end, neither = assertions.word_edges(word, ~word)
    if name == "AT_BOUNDARY":
        return union(start, end)
    return neither if _NON_BOUNDARY_FITS_EMPTY_TEXT else concat(neither, assertions.NOT_IN_EMPTY_TEXT)


@lru_cache(maxsize=4096)
def _charset(operator: Any, operand: Any, flags: int) -> CharSet:
    if operator.name == "IN":
        charset = _class_members(operand, flags)
    else:
        charset = single(operand) if operator.name == "LITERAL" else ~single(operand)
    if not flags & _IGNORECASE:
        return charset
    # Only cased characters can be affected, and there are few enough to put each of them to `re`.
    probe = _compiler.compile(_parser.SubPattern(_parser.State(), [(operator, operand)]), flags & ~re.DEBUG)
    cased = cased_characters() if charset - _ASCII_CHARACTERS else _CASED_FOR_ASCII
    return (charset - _set_of(cased)) | one_of("".join(probe.findall(cased)))


def _class_members(items: Any, flags: int) -> CharSet:
    charset = CharSet.of(
        (operand, operand) if operator.name == "LITERAL" else operand
        for operator, operand in items
        if operator.name in ("LITERAL", "RANGE")
    )
    for operator, operand in items:
        if operator.name == "CATEGORY":
            members = python_class(_CATEGORY_LETTERS[operand.name.rpartition("_")[2]], bool(flags & _ASCII))
            charset |= ~members if "_NOT_" in operand.name else members
    return ~charset if items[0][0].name == "NEGATE" else charset
