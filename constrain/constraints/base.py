"""What every constraint is, and `compile`, which joins one to a vocabulary."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from functools import partial
from threading import RLock
from types import DynamicClassAttribute
from typing import Any

from constrain.automata import Term
from constrain.constraints.cache import CompileCache
from constrain.engine.alphabet import Alphabet
from constrain.engine.compiled import Blueprint, CompiledConstraint, dfa_of
from constrain.engine.dfa import TokenDfa
from constrain.engine.precompute import precompute_masks
from constrain.engine.protocol import Fragment, State
from constrain.engine.spelling import may_be_unspellable, missing_bytes
from constrain.engine.states.exact_bytes import ExactBytes
from constrain.engine.states.leading_space import LeadingSpace
from constrain.engine.workspace import Workspace
from constrain.guard import guarded, tick
from constrain.limits import DEFAULT_LIMITS, Limits, checked_limits
from constrain.schema.sources.hints import Language
from constrain.schema.sources.keys import Oversized, size_of_key
from constrain.schema.sources.size import limits_for_size
from constrain.stack import too_deep
from tokenizer_index import Vocabulary
from tokenizer_index.vocabulary import store_of

MANY_PARTS = 1000
_MOST_LISTED, _BYTES_A_PART = 1 << 20, 32

OPERATORS: dict[str, Callable[..., Constraint]] = {}
"""The combinations are constraints themselves, so their module comes after this one, and enters them here."""


class Constraint(ABC):
    """A set of texts. It knows no vocabulary until it is compiled.

    `a + b` is one after the other, `a | b` is either, and `a & b` is both. A string stands for itself, or
    for the control token of that name if the vocabulary has one.
    """

    _parts: tuple[Constraint, ...] = ()
    _nesting = 1
    _all_parts = 0
    """A part counts each time that it is used, so forty lines of Python can make a trillion."""
    _least_length: float = 0
    """A lower bound on its texts, if that was past `Limits.instance_length` when it was made. It is then read late."""

    @abstractmethod
    def _open(self, workspace: Workspace) -> Fragment: ...

    def _fields(self) -> Hashable:
        """What, with its type and its parts, decides its texts. By default it equals only itself."""
        return self

    def _key(self) -> Hashable:
        if self._all_parts > _MOST_LISTED:
            return Oversized(self._all_parts * _BYTES_A_PART)
        return tuple([(type(each), len(each._parts), each._fields()) for each in walk(self)])

    def _set_parts(self, parts: tuple[Constraint, ...]) -> None:
        self._parts, self._nesting = parts, 1 + max([part._nesting for part in parts], default=0)
        self._all_parts = sum([1 + part._all_parts for part in parts])

    def _as_term(self, control: Container[str]) -> Term | None:
        """The language, if it is regular and names none of these control tokens."""
        return None

    def _with_parts(self, change: Callable[[Constraint], Constraint]) -> Constraint:
        """The same constraint, with each one that it is made of replaced."""
        return self

    def _at_least(self, of_parts: list[float], most: int) -> float:
        """A lower bound on the length of its texts, found without reading. What matters is if it is over `most`."""
        return self._least_length

    @property
    def _may_be_regular(self) -> bool:
        return type(self)._as_term is not Constraint._as_term

    @property
    def _has_value(self) -> bool:
        """Whether `parse` gives more than the text."""
        return type(self).parse is not Constraint.parse

    def _as_keywords(self) -> dict[str, Any]:
        """What a prompt shows of it on a field, as JSON Schema."""
        return {}

    @DynamicClassAttribute  # The class must lack it, or pydantic could not have a field that holds a constraint.
    def __get_pydantic_core_schema__(self) -> Callable[..., Any]:
        """pydantic calls this for a constraint in `Annotated`."""
        from constrain.schema.sources.python_types.annotated import restricted

        is_regular, name = self._may_be_regular, f"{self!r:.80}"
        language = Language(f"allowed by {name}", _key_of(self, DEFAULT_LIMITS), self._term_of_field)
        return partial(restricted, name, language if is_regular else None, self._as_keywords())

    def _term_of_field(self) -> Term:
        term = self._as_term(())  # Inside a JSON string, the name of a control token is only text.
        assert term is not None
        return term

    def start(self, limits: Limits) -> State:
        size = size_of_key(_key_of(self, limits), limits.size)
        limits = limits_for_size(size, limits)
        return guarded(limits, lambda: self._open(Workspace(limits, size=size)).enter(None))

    def parse(self, text: str) -> Any:
        """The value that a valid text stands for."""
        return text

    def _parse_output(self, text: str, tokens: Sequence[int], alphabet: Alphabet) -> Any:
        """`parse`, for a constraint whose value depends on the tokens too."""
        return self.parse(text)

    def repeat(self, low: int = 0, high: int | None = None) -> Constraint:
        """From `low` to `high` of these in a row. None sets no upper bound."""
        return OPERATORS["repeat"](self, low, high)

    def __add__(self, other: Constraint | str) -> Constraint:
        return OPERATORS["+"](self, other)

    def __radd__(self, other: str) -> Constraint:
        return OPERATORS["+"](other, self)

    def __or__(self, other: Constraint | str) -> Constraint:
        return OPERATORS["|"](self, other)

    def __ror__(self, other: str) -> Constraint:
        return OPERATORS["|"](other, self)

    def __and__(self, other: Constraint | str) -> Constraint:
        return OPERATORS["&"](self, other)

    def __rand__(self, other: str) -> Constraint:
        return OPERATORS["&"](other, self)


def walk(constraint: Constraint) -> Iterator[Constraint]:
    """The constraint and all that it is made of, in the order of the text."""
    pending = [constraint]
    while pending:
        yield (constraint := pending.pop())
        if constraint._parts:
            tick()
            pending += constraint._parts[::-1]


def distinct_parts(constraint: Constraint) -> list[Constraint]:
    """The same with each only once, and after those that it is made of."""
    found = {id(constraint): constraint}
    for each in (pending := [constraint]):
        pending += [found.setdefault(id(part), part) for part in each._parts if id(part) not in found]
    return sorted(pending, key=lambda part: part._nesting)


def check_parts(constraint: Constraint, limits: Limits | None) -> None:
    """Refuse one whose parts are too deep or too many. This has to come before anything visits them."""
    limits = checked_limits(limits)
    if constraint._nesting > limits.depth:
        raise too_deep(limits.depth)
    if constraint._all_parts > _MOST_LISTED:
        limits_for_size(constraint._all_parts * _BYTES_A_PART, limits)
    elif constraint._all_parts > MANY_PARTS and 10 * len(parts := distinct_parts(constraint)) < constraint._all_parts:
        sizes: dict[int, int] = {}
        for part in parts:
            sizes[id(part)] = size_of_key(part._fields(), limits.size) + sum([sizes[id(each)] for each in part._parts])
        limits_for_size(sizes[id(constraint)], limits)


def check_size(constraint: Constraint, limits: Limits) -> None:
    limits_for_size(size_of_key(_key_of(constraint, limits), limits.size), limits)


def _key_of(constraint: Constraint, limits: Limits) -> Hashable:
    check_parts(constraint, limits)
    return guarded(limits, constraint._key)


def compile(
    constraint: Constraint, vocabulary: Vocabulary, *, limits: Limits | None = None, precompute: bool = False
) -> CompiledConstraint:
    """Check a constraint and make it ready for a vocabulary. One that was compiled lately is not compiled again.

    Masks are worked out as they are first needed or, with `precompute`, now, within `Limits.precomputed_bytes`.
    """
    compiled = _compile(constraint, vocabulary, limits, b"", keeps_masks=precompute)
    if precompute:
        precompute_masks(dfa_of(compiled))
    return compiled


def compile_and_keep(
    constraint: Constraint, vocabulary: Vocabulary, limits: Limits | None, lead: bytes = b""
) -> CompiledConstraint:
    """`compile` for a call whose caller gets no hold on the result, so that the cache has to keep its masks.

    The output first writes `lead`, the end of its prompt.
    """
    return _compile(constraint, vocabulary, limits, lead, keeps_masks=True)


def _compile(
    constraint: Constraint, vocabulary: Vocabulary, limits: Limits | None, lead: bytes, *, keeps_masks: bool
) -> CompiledConstraint:
    if not isinstance(constraint, Constraint):
        raise TypeError(
            f"{constraint!r:.60} is not a constraint: wrap it in JsonSchema(...), Regex(...) or Choice(...)"
        )
    if not isinstance(vocabulary, Vocabulary):
        raise TypeError(f"{type(vocabulary).__name__} is not a Vocabulary: use Vocabulary.from_transformers(tokenizer)")
    limits = checked_limits(limits)
    key = _key_of(constraint, limits)
    allowed = limits_for_size(size := size_of_key(key, limits.size), limits)
    store = store_of(vocabulary, limits.cache_bytes)
    make = partial(_blueprint, constraint, Alphabet(vocabulary, store), allowed, size, lead)
    compiled = guarded(allowed, store.own(CompileCache).get, (lead, limits, key), make, keeps_masks)
    compiled._reduced = partial(_reduced, constraint, key, vocabulary, limits, lead)
    return compiled


def _reduced(
    constraint: Constraint, key: Hashable, vocabulary: Vocabulary, limits: Limits, lead: bytes
) -> tuple[Any, ...]:
    """A compiled constraint is pickled as the call that makes it."""
    if constraint._key() != key:
        raise TypeError("a compiled constraint cannot be pickled once its schema may have changed: pickle a new one")
    return compile_and_keep, (constraint, vocabulary, limits, lead)


def _blueprint(constraint: Constraint, alphabet: Alphabet, limits: Limits, size: int, lead: bytes) -> Blueprint:
    vocabulary, workspace = alphabet.vocabulary, Workspace(limits, alphabet, size)
    enter, completion_bytes = constraint._open(workspace)
    missing = missing_bytes(alphabet.trie.root)
    is_at_risk = bool(missing) and may_be_unspellable(missing, lead + completion_bytes())

    def build(lock: RLock) -> TokenDfa:
        start = enter(None)
        start = ExactBytes(lead, start) if lead else LeadingSpace(start) if vocabulary.strips_leading_space else start
        return TokenDfa(start, workspace, lock, may_be_unspellable=is_at_risk)

    return Blueprint(build)
