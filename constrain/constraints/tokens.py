"""Tokens that a grammar or a structural tag names, and text with a cap on its tokens.

A control token is itself. A text token stands for its text, however that is spelt. An EOS ends the output, so it is
possible only where the output may end, and is no part of its text.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial

from constrain import automata
from constrain.automata import NOTHING, Term
from constrain.cfg.grammar import TokenSet
from constrain.constraints.base import Constraint
from constrain.constraints.regular import Choice, live_node, open_term
from constrain.engine.protocol import Accept, Fragment, State
from constrain.engine.states.counted import CappedPart, CappedText
from constrain.engine.states.either import LazyState
from constrain.engine.states.exact_bytes import ControlToken, ControlTokens
from constrain.engine.states.markup import first_possible
from constrain.engine.workspace import Workspace
from constrain.errors import InvalidError, UnsupportedError
from tokenizer_index import Vocabulary


class UnknownTokenError(InvalidError):
    """Another vocabulary may have it."""


class Capped(Constraint):
    """A member of a regular language. After `most` tokens, it is finished in a short way."""

    def __init__(self, term: Term, most: int) -> None:
        self._term, self._most = term, most

    def _fields(self) -> Hashable:
        return self._term, self._most

    def _open(self, workspace: Workspace) -> Fragment:
        workspace.counts_tokens = True
        enter = partial(CappedText, live_node(self._term, self, workspace), left=self._most)
        return open_term(self._term, self, workspace)._replace(enter=enter)


class CappedConstraint(Constraint):
    """The same for any constraint. Its masks are slower under a budget."""

    def __init__(self, part: Constraint, most: int) -> None:
        self._most = most
        self._set_parts((part,))

    def _fields(self) -> Hashable:
        return self._most

    def _with_parts(self, change: Callable[[Constraint], Constraint]) -> Constraint:
        return CappedConstraint(change(self._parts[0]), self._most)

    def _open(self, workspace: Workspace) -> Fragment:
        workspace.counts_tokens, inner = True, self._parts[0]._open(workspace)
        own = inner.enter(None)
        return inner._replace(enter=lambda then: CappedPart(own, inner.enter(then), then or Accept(), self._most))


class Tokens(Constraint):
    """With `takes_text`, a name that no token has stands for its characters."""

    def __init__(self, tokens: TokenSet, *, takes_text: bool = False) -> None:
        self._set, self._takes_text = tokens, takes_text
        self._names = tuple(each for each in tokens.listed if isinstance(each, str))
        self._ranges = [each for each in tokens.listed if isinstance(each, range)]

    def __repr__(self) -> str:
        ids = (f"<[{each.start}{f'-{each[-1]}' * (len(each) > 1)}]>" for each in self._ranges)
        return f"{'any token but ' * self._set.is_negated}{' '.join([*self._names, *ids]):.200}"

    def _fields(self) -> Hashable:
        return tuple(self._set), self._takes_text

    def as_text(self, vocabulary: Vocabulary | None) -> Constraint:
        """For reading a valid output's text, in which a control token is its name, and an EOS is nothing."""
        if vocabulary is None:
            return self
        ids, spelt = self._listed(vocabulary)
        if self._set.is_negated:
            names = [name for name, token in vocabulary.control.items() if token in ids]
            return Tokens(self._set._replace(listed=(*spelt, *names, *_texts(vocabulary, ids))))
        names = [
            "" if token in vocabulary.eos_ids else name for name, token in vocabulary.control.items() if token in ids
        ]
        return Choice([*spelt, *names, *_texts(vocabulary, ids)])

    def _open(self, workspace: Workspace) -> Fragment:
        term, control, may_end = self._kinds(workspace)
        text, most = None, self._set.most
        if term is not NOTHING:
            is_capped = self._set.is_negated and most is not None
            text = Capped(term, most or 0)._open(workspace) if is_capped else open_term(term, self, workspace)
        control = control if most in (1, None) else []
        alphabet = workspace.alphabet
        named = [alphabet.admit(name) for name in control] if alphabet else []

        def enter(then: State | None) -> State:
            def marker(after: State | None) -> State | None:
                if alphabet and len(named) == 1:
                    return ControlToken(alphabet, control[0], after)
                return ControlTokens(named, after or Accept()) if named else None

            if self._set.most is None and named:  # Text and control tokens by turns.
                after_marker: State = LazyState(lambda: first_possible([then or Accept(), start]) or Accept())
                after_text = first_possible([then or Accept(), marker(after_marker)])
                start = first_possible([text and text.enter(after_text), marker(after_marker)])
            else:
                ended = Accept() if may_end and (then is None or then.accepting) else None
                start = first_possible([ended, text and text.enter(then), marker(then)])
            if start is None:
                problem = (
                    "it is an EOS, which ends the output, and more has to follow"
                    if may_end
                    else "it has no whole character"
                )
                raise UnsupportedError(repr(self), problem, "Put it last" if may_end else "Write the text as a string")
            return start

        return Fragment(enter, text.completion_bytes if text else bytes)

    def _kinds(self, workspace: Workspace) -> tuple[Term, list[str], bool]:
        """Its texts, the names of its control tokens, and whether it has an EOS."""
        if workspace.alphabet is None:
            if self._ranges:
                raise UnsupportedError(repr(self), "an id means nothing without a tokenizer", "Name the token instead")
            return (
                self._without(list(self._names)) if self._set.is_negated else automata.any_text(self._names),
                [],
                False,
            )
        vocabulary = workspace.alphabet.vocabulary
        ids, spelt = self._listed(vocabulary)
        is_negated, ends = self._set.is_negated, set(vocabulary.eos_ids)
        control = {token: name for name, token in vocabulary.control.items() if (token in ids) != is_negated}
        names = [name for token, name in control.items() if token not in ends]
        texts = [*spelt, *_texts(vocabulary, ids)]
        if is_negated:
            return self._without(texts), names, False
        return automata.any_text(texts), names, not ends.isdisjoint(ids)

    def _without(self, texts: list[str]) -> Term:
        """One token is whatever text one token can write, so the cap does the counting."""
        excluded = automata.containing_any(texts) if texts and self._set.most != 1 else automata.any_text(texts)
        return automata.nonempty(automata.complement(excluded))

    def _listed(self, vocabulary: Vocabulary) -> tuple[set[int], list[str]]:
        """The ids, and the names that stand for text."""
        if (highest := max([0, *(each[-1] for each in self._ranges)])) >= len(vocabulary):
            problem = f"token {highest} is not in the vocabulary, which ends at {len(vocabulary) - 1}"
            raise UnknownTokenError(repr(self), problem, "Use this model's ids")
        spelt = [name for name in self._names if name not in vocabulary.control]
        for name in () if self._takes_text else spelt:
            if len(vocabulary.trie.tokenize(name.encode()) or ()) != 1:
                raise UnknownTokenError(
                    name, "the vocabulary has no token of this name", "Write it as a string, if it is text"
                )
        ids = set[int]().union(*dict.fromkeys(self._ranges))
        return ids | {vocabulary.control[name] for name in self._names if name in vocabulary.control}, spelt


def _texts(vocabulary: Vocabulary, ids: set[int]) -> list[str]:
    texts = []
    for token in ids:
        with suppress(UnicodeDecodeError):
            texts.append((vocabulary.tokens[token] or b"").decode())
    return list(filter(None, texts))
