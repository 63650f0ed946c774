"""A grammar as plain data, where the syntaxes meet.

Invariant: every `Reference` names a rule of the grammar.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from types import MappingProxyType
from typing import Literal, NamedTuple

from constrain.automata import Term
from constrain.automata.scanning import ScannerPattern
from constrain.cfg.source import Site

BOUNDS_OF_SUFFIX = {"*": (0, None), "+": (1, None), "?": (0, 1)}
DEEPEST = 100
"""Groups inside groups. Walks of an expression recurse, and this keeps them inside Python's stack."""


@dataclass(frozen=True, eq=False)
class Terminal:
    name: str
    site: Site
    pattern: ScannerPattern | None
    """None where the text comes from elsewhere: an embedded constraint, or indentation."""
    regex: str | None = None
    """As the grammar has it, unless the terminal is a string."""
    string: str | None = None
    priority: int = 0


@dataclass(frozen=True)
class Reference:
    name: str


@dataclass(frozen=True)
class Sequence:
    parts: tuple[Expression, ...]


@dataclass(frozen=True)
class Choice:
    parts: tuple[Expression, ...]


@dataclass(frozen=True)
class Repetition:
    body: Expression
    low: int
    high: int | None


Expression = Terminal | Reference | Sequence | Choice | Repetition
_LEAF = Terminal, Reference


class Rule(NamedTuple):
    body: Expression
    site: Site


class InlineSchema(NamedTuple):
    json: str
    whitespace: str


class TokenSet(NamedTuple):
    listed: tuple[str | range, ...]
    """Names, and ranges of ids."""
    is_negated: bool = False
    most: int | None = 1
    """For a negated set: it stands for a run of one to so many."""


class Capped(NamedTuple):
    part: Term | InlineSchema | Grammar
    most: int
    """Tokens."""


class Capture(NamedTuple):
    name: str | None
    stop_name: str | None = None
    parts: tuple[Term, Term] | None = None
    """What the rule's text and the stop or suffix after it can be."""


class Grammar(NamedTuple):
    rules: dict[str, Rule]
    start: str
    ignored: tuple[Terminal, ...] = ()
    warnings: tuple[str, ...] = ()
    notices: tuple[str, ...] = ()
    """Warnings that are raised, and not only listed."""
    inner: Mapping[str, tuple[Inner, Site]] = MappingProxyType({})
    """What the grammar itself gives to terminals without a pattern, by their names."""
    captures: Mapping[str, Capture] = MappingProxyType({})
    """By the rule."""
    skipping: Literal["anywhere", "before", "between"] = "anywhere"
    """Where ignored text may be: also at the end, or only before terminals, or only before those after the first."""


Inner = InlineSchema | TokenSet | Capped | Grammar


def alternatives(options: Iterable[list[Expression]]) -> Expression:
    """A choice among sequences, without a node for either that has one part."""
    joined = [parts[0] if len(parts) == 1 else Sequence(tuple(parts)) for parts in options]
    return joined[0] if len(joined) == 1 else Choice(tuple(joined))


def symbols_in(expression: Expression) -> Iterator[Terminal | Reference]:
    pending = [expression]
    while pending:
        if isinstance(part := pending.pop(), _LEAF):
            yield part
        elif isinstance(part, Repetition):
            pending.append(part.body)
        else:
            pending += part.parts[::-1]


def reachable(grammar: Grammar) -> list[str]:
    """The rules that the start rule uses. Each comes after those that it uses, except round a cycle."""
    order, seen = [], {grammar.start}
    stack = [(grammar.start, symbols_in(grammar.rules[grammar.start].body))]
    while stack:
        for leaf in stack[-1][1]:
            if type(leaf) is Reference and leaf.name not in seen:
                seen.add(leaf.name)
                stack.append((leaf.name, symbols_in(grammar.rules[leaf.name].body)))
                break
        else:
            order.append(stack.pop()[0])
    return order


def terminals_of(grammar: Grammar) -> list[Terminal]:
    used = (leaf for name in reachable(grammar) for leaf in symbols_in(grammar.rules[name].body))
    return list(dict.fromkeys([*(leaf for leaf in used if type(leaf) is Terminal), *grammar.ignored]))


def suggestion(name: str, known: Iterable[str], otherwise: str) -> str:
    """A remedy for a name that is not known."""
    close = get_close_matches(name, [str(each) for each in known], n=1)
    return f"{otherwise}, or write {close[0]!r} if that was meant" if close else otherwise
