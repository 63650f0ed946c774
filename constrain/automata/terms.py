"""The nodes of regular expressions, and the table that interns them. Only `algebra` decides which nodes to build.

Invariant: nodes of equal structure are the same object, and each knows its summary (lengths, traits) from birth.

A term is *open* if it has an assertion that looks outside the text which it matches. Open terms exist only while
parsing and inside a `Scope`; every term that the package hands out is closed.
"""

from __future__ import annotations

from collections.abc import Callable
from hashlib import blake2b
from typing import Any, TypeVar
from weakref import ref

from constrain.automata.charset import CharSet, Range
from constrain.errors import UnsupportedError
from constrain.guard import tick
from constrain.locks import new_lock
from constrain.stack import descend
from constrain.untracked import UntrackedTable, untracked

_Result = TypeVar("_Result")

UNBOUNDED = 1 << 62
"""The upper bound that stands for none. No text is this long."""

MAX_NESTING, SHALLOW = 500, 120
"""Walks recurse into nested terms, but not along sequences. Only those of plain terms go on past Python's stack."""

# Bits of `Term.traits`. A term that has none is plain.
NEEDS_SEARCH, LOOKS_AHEAD, LOOKS_BEHIND = 1, 2, 4
OPEN = LOOKS_AHEAD | LOOKS_BEHIND


class Term:
    """A regular language."""

    __slots__ = (
        "__weakref__",
        "accepts_empty",
        "counted_length",
        "fingerprint",
        "max_length",
        "min_length",
        "nesting",
        "outline",
        "traits",
    )

    accepts_empty: bool
    """For an open term: whether it does so in every context."""
    min_length: int
    """Exact for a plain term, otherwise a lower bound."""
    max_length: int
    """An upper bound, which is exact for a plain term with no `Indexed` part."""
    counted_length: int
    """The most characters that any one counter keeps track of."""
    fingerprint: int
    """A hash of the structure. It orders terms the same way in every process."""
    outline: int
    """A fingerprint that ignores the bounds of the outermost counters."""
    nesting: int
    traits: int

    @property
    def is_plain(self) -> bool:
        """Whether it is free of intersections, complements and assertions."""
        return not self.traits

    def children(self) -> tuple[Term, ...]:
        return ()

    def _summarise(self, accepts_empty: bool, min_length: int, max_length: int, traits: int, *identity: int) -> None:
        self.accepts_empty, self.min_length, self.max_length = accepts_empty, min_length, max_length
        nesting = counted_length = 0
        fingerprints = list(identity)
        for child in self.children():
            fingerprints.append(child.fingerprint)
            traits |= child.traits
            if child.nesting >= nesting:
                nesting = child.nesting + 1
            if child.counted_length > counted_length:
                counted_length = child.counted_length
        if nesting > (SHALLOW if traits else MAX_NESTING):
            raise pattern_too_deep()
        self.traits, self.nesting, self.counted_length = traits, nesting, counted_length
        self.fingerprint = self.outline = hash(tuple(fingerprints))


def pattern_too_deep() -> UnsupportedError:
    problem = f"it nests more than {MAX_NESTING} levels deep, or {SHALLOW} with lookarounds or beside other conditions"
    return UnsupportedError("regular expression", problem, "Use fewer groups")


def into(walk: Callable[..., _Result], term: Term, *arguments: Any) -> _Result:
    """Go on with a walk, on a new stack if the term is deep and this one is filling up."""
    return walk(term, *arguments) if term.nesting < SHALLOW // 2 else descend(walk, term, *arguments)


def stable_hash(value: object) -> int:
    """A hash that is the same in every process, as that of a string is not."""
    return int.from_bytes(blake2b(ascii(value).encode(), digest_size=7).digest())


class Constant(Term):
    __slots__ = ()

    def __init__(self, accepts_empty: bool) -> None:
        self._summarise(accepts_empty, 0 if accepts_empty else UNBOUNDED, 0, 0, 0, accepts_empty)

    def __repr__(self) -> str:
        return "EMPTY" if self.accepts_empty else "NOTHING"


class Chars(Term):
    __slots__ = ("charset",)

    def __init__(self, charset: CharSet) -> None:
        self.charset = charset
        self._summarise(False, 1, 1, 0, 1, charset.fingerprint)

    def __repr__(self) -> str:
        return repr(self.charset)


class Texts(Term):
    """Two or more sorted strings: a trie that unfolds only where it is walked."""

    __slots__ = ("texts",)

    def __init__(self, texts: tuple[str, ...]) -> None:
        self.texts = texts
        self._summarise(not texts[0], min(map(len, texts)), max(map(len, texts)), 0, 2, stable_hash(texts))

    def __repr__(self) -> str:
        return f"any_text({list(self.texts[:5])}{'...' if len(self.texts) > 5 else ''})"


class Deferred(Term):
    """The plain term `build(*arguments)`, which is built only where it is walked."""

    __slots__ = ("arguments", "build", "sets")

    def __init__(
        self, build: Callable[..., Term], arguments: tuple[object, ...], lengths: Range, sets: tuple[CharSet, ...]
    ) -> None:
        self.build, self.arguments, self.sets = build, arguments, sets
        self._summarise(lengths[0] == 0, *lengths, 0, 11, stable_hash(self))

    def __repr__(self) -> str:
        return f"{self.build.__name__}{self.arguments}"


class Indexed(Term):
    """A state of an automaton that works out its own steps, from an index of some text. It has a member."""

    __slots__ = ()

    @property
    def sets(self) -> tuple[CharSet, ...]:
        """Its `char_sets`."""
        raise NotImplementedError

    def edges(self) -> list[tuple[CharSet, Term]]:
        """Their sets are disjoint."""
        raise NotImplementedError

    def witness(self) -> str:
        """A member. For a plain term, a shortest one."""
        raise NotImplementedError

    @property
    def longest_witness(self) -> int:
        """For a plain term: the most characters in the witness of any of its derivatives."""
        raise NotImplementedError


class Concat(Term):
    """A sequence as a linked list: `head` is never a `Concat`."""

    __slots__ = ("head", "tail")

    def __init__(self, head: Term, tail: Term) -> None:
        # Most nodes are of this kind, so the summary is written out without calls.
        self.head, self.tail = head, tail
        self.accepts_empty = head.accepts_empty and tail.accepts_empty
        self.min_length = head.min_length + tail.min_length
        self.max_length = head.max_length + tail.max_length
        if self.max_length > UNBOUNDED:
            self.max_length = UNBOUNDED
        self.counted_length = (head if head.counted_length > tail.counted_length else tail).counted_length
        self.nesting = (head if head.nesting > tail.nesting else tail).nesting
        self.traits = head.traits | tail.traits
        self.fingerprint = hash((3, head.fingerprint, tail.fingerprint))
        self.outline = hash((3, head.outline, tail.outline))

    def children(self) -> tuple[Term, ...]:
        return self.head, self.tail

    def __repr__(self) -> str:
        return "".join(map(repr, factors(self)))


class Repeat(Term):
    __slots__ = ("body", "high", "low")

    def __init__(self, body: Term, low: int, high: int) -> None:
        self.body, self.low, self.high = body, low, high
        self.accepts_empty = low == 0
        self.min_length = low * body.min_length
        self.max_length = min(high * body.max_length, UNBOUNDED)
        self.counted_length = max(body.counted_length, (low if high == UNBOUNDED else high) * (body.min_length or 1))
        self.nesting = body.nesting + 1
        if self.nesting > (SHALLOW if body.traits else MAX_NESTING):
            raise pattern_too_deep()
        self.traits = body.traits
        self.fingerprint = hash((4, body.fingerprint, low, high, high == UNBOUNDED))
        self.outline = body.fingerprint

    def children(self) -> tuple[Term, ...]:
        return (self.body,)

    def __repr__(self) -> str:
        return f"({self.body!r}){{{self.low},{'' if self.high == UNBOUNDED else self.high}}}"


class Union(Term):
    __slots__ = ("parts",)

    def __init__(self, parts: tuple[Term, ...]) -> None:
        self.parts = parts
        accepts_empty, shortest, longest = False, parts[0].min_length, 0
        for part in parts:
            accepts_empty |= part.accepts_empty
            if part.min_length < shortest:
                shortest = part.min_length
            if part.max_length > longest:
                longest = part.max_length
        self._summarise(accepts_empty, shortest, longest, 0, 5)

    def children(self) -> tuple[Term, ...]:
        return self.parts

    def __repr__(self) -> str:
        return f"({'|'.join(map(repr, self.parts))})"


class Intersection(Term):
    __slots__ = ("parts",)

    def __init__(self, parts: tuple[Term, ...]) -> None:
        self.parts = parts
        accepts_empty, shortest, longest = True, 0, UNBOUNDED
        for part in parts:
            accepts_empty &= part.accepts_empty
            if part.min_length > shortest:
                shortest = part.min_length
            if part.max_length < longest:
                longest = part.max_length
        self._summarise(accepts_empty, shortest, longest, NEEDS_SEARCH, 6)

    def children(self) -> tuple[Term, ...]:
        return self.parts

    def __repr__(self) -> str:
        return f"({'&'.join(map(repr, self.parts))})"


class Complement(Term):
    __slots__ = ("body",)

    def __init__(self, body: Term) -> None:
        self.body = body
        accepts_empty = not body.accepts_empty and not body.traits & OPEN
        self._summarise(accepts_empty, int(body.accepts_empty), UNBOUNDED, NEEDS_SEARCH, 7)

    def children(self) -> tuple[Term, ...]:
        return (self.body,)

    def __repr__(self) -> str:
        return f"~({self.body!r})"


class Ahead(Term):
    """Matches no characters, where all that follows is in `remainder`."""

    __slots__ = ("remainder",)

    def __init__(self, remainder: Term) -> None:
        self.remainder = remainder
        self._summarise(False, 0, 0, LOOKS_AHEAD, 8)

    def children(self) -> tuple[Term, ...]:
        return (self.remainder,)

    def __repr__(self) -> str:
        return f"(?={self.remainder!r})"


class Behind(Term):
    """Matches no characters, where all that came before is in `prefix` (or, if `negated`, is not)."""

    __slots__ = ("negated", "prefix")

    def __init__(self, prefix: Term, negated: bool) -> None:
        self.prefix, self.negated = prefix, negated
        self._summarise(False, 0, 0, LOOKS_BEHIND, 9, negated)

    def children(self) -> tuple[Term, ...]:
        return (self.prefix,)

    def __repr__(self) -> str:
        return f"(?<{'!' if self.negated else '='}{self.prefix!r})"


Watchers = tuple[tuple[Behind, Term], ...]
"""For each lookbehind, what remains of its `prefix` after the text read so far."""


class Scope(Term):
    """An open term made closed: the input ends where it ends, and the watchers know what came before it."""

    __slots__ = ("body", "watchers")

    def __init__(self, body: Term, watchers: Watchers, accepts_empty: bool) -> None:
        self.body, self.watchers = body, watchers
        self._summarise(accepts_empty, body.min_length or int(not accepts_empty), body.max_length, 0, 10)
        self.traits = NEEDS_SEARCH
        self.outline = hash((10, body.outline, *[watcher.fingerprint for _, watcher in watchers]))

    def children(self) -> tuple[Term, ...]:
        return self.body, *(watcher for _, watcher in self.watchers)

    def __repr__(self) -> str:
        return f"<{self.body!r}>"


def factors(term: Term) -> list[Term]:
    """The members of a sequence, in order."""
    found = []
    while type(term) is Concat:
        found.append(term.head)
        term = term.tail
    found.append(term)
    return found


_Node = TypeVar("_Node", bound=Term)
_MIN_SWEEP_SIZE = 1 << 14
_interned: dict[tuple[Any, ...], ref[Any]] = UntrackedTable()
_interning = new_lock()
_sweep_size = _MIN_SWEEP_SIZE


def node(kind: type[_Node], *fields: object) -> _Node:
    """The one node of this kind with these fields."""
    key = (kind, *fields)
    reference = _interned.get(key)
    term: _Node | None = reference() if reference is not None else None
    if term is not None:
        return term
    tick()
    with _interning:
        reference = _interned.get(key)
        term = reference() if reference is not None else None
        if term is None:
            term = untracked(kind(*fields))
            _interned[key] = ref(term)
            if len(_interned) > _sweep_size:
                _sweep()
        return term


def _sweep() -> None:
    """Forget dead nodes. A key keeps its node's children alive, so going newest first frees whole chains."""
    global _sweep_size
    keys = list(_interned)
    while keys:
        key = keys.pop()
        if _interned[key]() is None:
            del _interned[key]
    _sweep_size = max(_MIN_SWEEP_SIZE, 2 * len(_interned))
