"""Constraints that are regular languages."""

from __future__ import annotations

import re
from abc import abstractmethod
from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from functools import partial
from typing import Any

from constrain import automata
from constrain.automata import Term
from constrain.automata.passages import Excerpt
from constrain.automata.terms import Intersection
from constrain.constraints.base import Constraint
from constrain.constraints.tables import fsm_term
from constrain.engine.protocol import Fragment, State
from constrain.engine.scan.language import TermNode, start_node
from constrain.engine.spelling import completion_characters
from constrain.engine.states.exact_bytes import ControlToken
from constrain.engine.states.excerpt import Excerpts
from constrain.engine.states.text import TextState
from constrain.engine.workspace import Workspace
from constrain.errors import InvalidError, LimitError, UnsatisfiableError
from constrain.guard import guarded
from constrain.lengths import SLOW_TO_READ, least_of_pattern, least_with_all
from constrain.limits import Limits, checked_limits
from constrain.lists import has_items, items_of
from constrain.locks import cached_property
from constrain.schema.logic.values import is_writable
from constrain.schema.sources.keys import limits_for

_MOST_COMPARED = 100_000  # Phrases. A longer list keeps its repeats, so that one past the limit is refused quickly.


def live_node(term: Term, owner: Constraint, workspace: Workspace) -> TermNode:
    if (node := start_node(term, workspace.limits)) is None:
        raise UnsatisfiableError(f"{owner!r:.200}", "no text matches it", "Correct the part that rules every text out")
    return node


def open_term(term: Term, owner: Constraint, workspace: Workspace) -> Fragment:
    node = live_node(term, owner, workspace)
    parts = term.parts if type(term) is Intersection else (term,)
    enter: Callable[[State | None], State] = partial(TextState, node)
    if excerpt := next((part for part in parts if type(part) is Excerpt), None):
        other = automata.intersection(*[part for part in parts if part is not excerpt])
        enter = Excerpts(excerpt.passage, live_node(other, owner, workspace), workspace).enter
    return Fragment(enter, lambda: completion_characters([term]).encode())


def control_names(workspace: Workspace) -> Container[str]:
    return () if workspace.alphabet is None else workspace.alphabet.vocabulary.control


def checked_text(text: object, where: str) -> str:
    if not isinstance(text, str) or not is_writable(text):
        raise InvalidError(where, f"{text!r:.60} is not Unicode text", "Pass a string with no lone surrogates")
    return text


def _check_texts(texts: Sequence[str], where: str) -> None:
    """All at once, as a list may be far past `Limits.size`, and one by one only to find the place of a flaw."""
    if set(map(type, texts)) != {str} or not is_writable("".join(texts)):
        for index, text in enumerate(texts):
            checked_text(text, f"{where} {index}")


def checked_phrases(phrases: str | Iterable[str], where: str) -> tuple[str, ...]:
    """One string is one phrase."""
    if isinstance(phrases, bytes) or not has_items(phrases):
        raise InvalidError(where, f"{phrases!r:.60} is not a list of strings", "Pass one")
    listed = [phrases] if isinstance(phrases, str) else items_of(phrases, where)
    _check_texts(listed, f"{where}, item")
    if not all(listed):
        place = f"{where}, item {listed.index('')}"
        raise InvalidError(place, "it is empty, and every text contains that", "Leave it out")
    return tuple(listed if len(listed) > _MOST_COMPARED else dict.fromkeys(listed))


def check_phrase_length(phrase: str, limits: Limits) -> None:
    """For one that the output must have, before it is indexed."""
    if len(phrase) > limits.instance_length:
        raise LimitError.exceeded("instance_length", limits.instance_length, "a phrase that the text must have")


class _Regular(Constraint):
    @abstractmethod
    def _term(self) -> Term: ...

    def _as_term(self, control: Container[str]) -> Term:
        return self._term()

    def _open(self, workspace: Workspace) -> Fragment:
        return open_term(self._term(), self, workspace)


class Regex(_Regular):
    """The texts that `re.fullmatch(pattern, text, flags)` matches. The pattern is read at once, within `limits`."""

    def __init__(self, pattern: str | re.Pattern[str], flags: int = 0, *, limits: Limits | None = None) -> None:
        self.pattern, self.flags = pattern, flags
        source = getattr(pattern, "pattern", pattern)
        limits = limits_for(source, checked_limits(limits))
        if isinstance(source, str) and len(source) > SLOW_TO_READ and not self._all_flags & re.VERBOSE:
            self._least_length = least_of_pattern(source, limits.instance_length)
        if not self._least_length:
            guarded(limits, self._term)

    def __repr__(self) -> str:
        return f"Regex({self.pattern!r:.200})"

    def _fields(self) -> Hashable:
        return self.pattern, self.flags

    @property
    def _all_flags(self) -> int:
        return self.flags | getattr(self.pattern, "flags", 0)

    def _as_keywords(self) -> dict[str, Any]:
        source = getattr(self.pattern, "pattern", self.pattern)
        return {} if self._all_flags & ~(re.UNICODE | re.ASCII) else {"pattern": f"^(?:{source})$"}

    @staticmethod
    def from_fsm(fsm: Any) -> Constraint:
        """The texts that an `interegular.FSM` accepts."""
        return _Fsm(fsm)

    def _term(self) -> Term:
        return automata.python_regex(self.pattern, self.flags)


class _Fsm(_Regular):
    def __init__(self, fsm: Any) -> None:
        self._fsm, self._language = fsm, fsm_term(fsm)

    def __repr__(self) -> str:
        return f"Regex.from_fsm(<{len(self._fsm.states)} states>)"

    def __reduce__(self) -> tuple[Any, ...]:
        return _Fsm, (self._fsm,)

    def _term(self) -> Term:
        return self._language


class Choice(_Regular):
    """One of some texts."""

    def __init__(self, options: Iterable[str]) -> None:
        if isinstance(options, str | bytes):
            raise InvalidError("Choice", "the options are one string", "Pass a list of strings")
        self.options = tuple(items_of(options, "Choice"))
        if not self.options:
            raise UnsatisfiableError("Choice", "there are no options", "Pass at least one")
        _check_texts(self.options, "Choice, option")

    def __repr__(self) -> str:
        return f"Choice({list(self.options)!r:.200})"

    def _fields(self) -> Hashable:
        return self.options

    def _as_keywords(self) -> dict[str, Any]:
        return {"enum": list(self.options)}

    def _term(self) -> Term:
        return automata.any_text(self.options)


class Contains(_Regular):
    """Any text that has all of the phrases in it, in any order."""

    def __init__(self, phrases: str | Iterable[str]) -> None:
        self.phrases = checked_phrases(phrases, "Contains")

    def __repr__(self) -> str:
        return f"Contains({list(self.phrases)!r:.200})"

    def _fields(self) -> Hashable:
        return self.phrases

    def _term(self) -> Term:
        return automata.containing_all(self.phrases)

    def _at_least(self, of_parts: list[float], most: int) -> float:
        return least_with_all(self.phrases, most) if sum(map(len, self.phrases)) > max(most, SLOW_TO_READ) else 0

    def _open(self, workspace: Workspace) -> Fragment:
        check_phrase_length(max(self.phrases, key=len, default=""), workspace.limits)
        return super()._open(workspace)


class Excludes(_Regular):
    """Any text that has none of the phrases in it."""

    def __init__(self, phrases: str | Iterable[str]) -> None:
        self.phrases = checked_phrases(phrases, "Excludes")

    def __repr__(self) -> str:
        return f"Excludes({list(self.phrases)!r:.200})"

    def _fields(self) -> Hashable:
        return self.phrases

    def _term(self) -> Term:
        return automata.complement(automata.containing_any(self.phrases))


class Substring(_Regular):
    """Any text for which `text in passage` holds, so the empty one too."""

    def __init__(self, passage: str) -> None:
        self.passage = checked_text(passage, "Substring")

    def __repr__(self) -> str:
        return f"Substring({self.passage!r:.200})"

    def _fields(self) -> Hashable:
        return self.passage

    def __reduce__(self) -> tuple[Any, ...]:
        return Substring, (self.passage,)

    @cached_property
    def _language(self) -> Term:
        return automata.substrings(self.passage)

    def _term(self) -> Term:
        return self._language


class Verbatim(Constraint):
    """A plain string as an operand: the control token of that name if there is one, and otherwise its characters."""

    def __init__(self, text: str) -> None:
        self.text = checked_text(text, "operand")

    def __repr__(self) -> str:
        return f"{self.text!r:.200}"

    def _fields(self) -> Hashable:
        return self.text

    def _as_term(self, control: Container[str]) -> Term | None:
        return None if self.text in control else automata.literal(self.text)

    def _open(self, workspace: Workspace) -> Fragment:
        if (term := self._as_term(control_names(workspace))) is not None:
            return open_term(term, self, workspace)
        assert workspace.alphabet is not None
        workspace.alphabet.admit(self.text)
        return Fragment(partial(ControlToken, workspace.alphabet, self.text), bytes)
