"""The inside of a JSON string, be it a key or a value.

A string is one of some listed words, or any other member of a regular language. Words need no automaton:
each is followed down the trie. The language's scan is shared, and corrected only where a token closes a word.
"""

from __future__ import annotations

import re
import string
from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Iterable, Iterator
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

import numpy as np

from constrain import automata
from constrain.automata import ANYTHING, NOTHING, Term
from constrain.automata.algebra import is_length_window
from constrain.automata.large_patterns import scannable
from constrain.engine.protocol import UNKNOWN, Pricer, State, passing
from constrain.engine.scan.language import TermNode, TextScan, Verdicts, start_node
from constrain.engine.scan.masks import NO_TOKENS, SparseMask, flags
from constrain.limits import Limits
from constrain.schema.logic.scalars import Strings, others
from constrain.schema.logic.sets import Remainders, Seen
from constrain.schema.logic.values import quoted
from constrain.schema.reader.context import Context
from constrain.schema.reader.escapes import AFTER_BACKSLASH, EVERY_SPELLING
from constrain.schema.reader.many_keys import KeysLeft, KeyTrie, keys_left
from tokenizer_index.caching import ViewTable, per_view
from tokenizer_index.codec import BETWEEN, CLOSE, SEALED, Codec, Partial
from tokenizer_index.kernels import UNLIMITED, Ints
from tokenizer_index.trie import Packed, View, unpack

_PLAIN_RUN = re.compile(rb"[ !#-\[\]-~]*").match
_ANY_TEXT = start_node(ANYTHING, Limits())
_PLAIN_TEXT = start_node(automata.python_regex(r"[ !#-\[\]-~]*", 0), Limits())
_JUST_ANYTHING = (ANYTHING,)
_MOST_STATES_LOOKED_AT = 200
_QUOTE = ord('"')
BYTES_TO_DIFFER = 6
"""What it can add to a completion that any string will do but for some words: one character, at worst an escape."""


class StringOptions(NamedTuple):
    """The strings that may come at some place: `words`, and what `node` takes within `room` that is not `special`."""

    words: Collection[str]
    special: Collection[str]
    node: TermNode | None
    room: int

    @staticmethod
    def of(strings: Strings, observers: tuple[Term, ...], limits: Limits) -> StringOptions:
        """`observers` are the languages that what follows the string depends on."""
        words, special, term, room = strings
        term, room = scannable(term, room, limits)
        if special and term is not NOTHING and (term is not ANYTHING or room < UNLIMITED):
            is_safe = type(special) is Remainders and room == UNLIMITED and _always_goes_on(term, limits)
            term = term if is_safe else _without_dead_ends(term, room, special, limits)
        return StringOptions(
            words, special, None if term is NOTHING else start_node(term, limits, room, observers), room
        )

    def without(self, used: Seen[str], trie: KeyTrie | None) -> StringOptions:
        """Only for a language that is empty or has every string, where no dead end can arise. `trie` has `words`."""
        special = self.special if self.node is None else with_used(self.special, used)
        words = tuple(used.missing_from(self.words)) if trie is None else keys_left(trie, used)
        return StringOptions(words, special, self.node, self.room)


def with_used(names: Collection[str], used: Seen[str]) -> Collection[str]:
    listed = names if isinstance(names, frozenset) else frozenset(names)
    if isinstance(used, frozenset):
        return listed if used <= listed else listed | used
    return Remainders(listed, used)


@lru_cache(maxsize=1024)
def _always_goes_on(term: Term, limits: Limits) -> bool:
    """Whether each start of a member plainly has endless members after it, so that no list of words uses them up."""
    states = [term]
    for state in states:
        targets = [target for _, target in automata.moves(state) if automata.is_live(target, limits)]
        if not targets or len(states) > _MOST_STATES_LOOKED_AT:
            return False
        states += [target for target in targets if target not in states]
    return True


def _without_dead_ends(term: Term, room: int, special: Collection[str], limits: Limits) -> Term:
    """Special words are only refused at the closing quote, which is too late if the language can go no further."""

    def is_last(word: str) -> bool:
        rest, spare = _after_word(term, room, word, limits)
        if rest is NOTHING or (spare is not None and spare not in special):
            return False
        return all(word + more in special for more in automata.members(rest, room - len(word), limits))

    last = [word for word in special if is_last(word)]
    return automata.intersection(term, automata.complement(automata.any_text(last))) if last else term


@lru_cache(maxsize=16384)
def _after_word(term: Term, room: int, word: str, limits: Limits) -> tuple[Term, str | None]:
    """What may follow a member, and a longer member. NOTHING if the word is no member."""
    if len(word) > room or not automata.matches(term, word):
        return NOTHING, None
    for character in word:
        term = automata.derive(term, ord(character))
    longer = next(islice(automata.members(term, room - len(word), limits), 1, None), None)
    return term, None if longer is None else word + longer


class Quoted(ABC):
    """One place where a string is read."""

    __slots__ = ("_dearest", "codec", "context", "options")

    keeps_text = False
    """Whether what follows depends on the whole text of any string, and not only of a listed one."""

    def __init__(self, context: Context, options: StringOptions) -> None:
        self.context, self.options = context, options
        self.codec = EVERY_SPELLING if options.node and is_length_window(options.node.terms[0]) else context.codec
        self._dearest = 0
        """0 until it is needed."""

    def start(self) -> StringState:
        options = self.options
        near = options.special if options.node else ()
        return StringState(self, options.node, options.room, "", options.words, near, BETWEEN)

    @abstractmethod
    def after(self, label: str | Verdicts) -> State:
        """The state after the closing quote, by the text or, for an unlisted string, by the observers' verdicts."""

    def mask_of_unlisted(self, scan: TextScan) -> SparseMask:
        """The tokens of a scan, and those that go on past its closing quotes."""
        listed, dense, dependent = scan.mask
        for verdicts, exit_view in scan.onward:
            more_listed, more_dense, more_dependent = self.after(verdicts).mask(exit_view)  # type: ignore[arg-type]
            listed += more_listed
            dense += more_dense
            dependent += more_dependent
        return listed, dense, dependent

    def cost(self, text: str) -> int:
        """About how much a choice of string adds to the completion."""
        return len(text)

    def prices(self, words: Iterable[str], pricer: Pricer) -> list[int]:
        """For each word, the most tokens that any end of it takes, with all that then has to follow."""
        return [pricer.tokens(quoted(word).encode()) + pricer.completion(self.after(word)) for word in words]

    def dearest(self, pricer: Pricer) -> int:
        """At least the price of any listed word, and of the completion from the start."""
        self._dearest = self._dearest or self._find_dearest(pricer)
        return self._dearest

    def cheapest(self, word: str, pricer: Pricer) -> int:
        """At least the completion of a state that can still become this word."""
        return self.dearest(pricer)

    def _find_dearest(self, pricer: Pricer) -> int:
        return max(self.prices(self.options.words, pricer))

    @abstractmethod
    def unlisted_price(self, pricer: Pricer) -> int:
        """The most tokens that the closing quote of an unlisted string takes, with all that then has to follow."""

    def bound_past(self, verdicts: Verdicts, view: View, pricer: Pricer) -> int:
        """For the tokens that close an unlisted string."""
        return self.after(verdicts).bound(view, pricer)

    def completion_from(self, start: State) -> tuple[bytes, State] | None:
        """For the state before any character, if there is a quicker way to a completion than to choose a string."""
        return None


def _spelt(text: str) -> bytes:
    return quoted(text)[1:-1].encode()


def _after(words: Collection[str], start: str) -> Collection[str]:
    if type(words) is Remainders:
        return words.after(start)
    length = len(start)
    return tuple([word[length:] for word in words if word.startswith(start)])


class _Spellings(dict[str, Packed]):
    """For one view: the tokens that spell the start of each text, and the texts that tokens can close."""

    __slots__ = ("_codec", "_exits", "_partial", "_unreached", "_view", "closings")

    def __init__(self, view: View, codec: Codec, partial: Partial) -> None:
        assert _ANY_TEXT is not None
        self._view, self._codec, self._partial = view, codec, partial
        self.closings = _ANY_TEXT.scan(view, codec, partial).closings
        self._exits: dict[str, View] = {}
        can_escape = partial[0] or ((escape := view.child(ord("\\"))) and escape.child(ord("u")))
        self._unreached = () if can_escape else {*string.ascii_letters} - {*map(chr, view.branches())}
        """Letters that no token spells from here, as after ` "`. What follows one does not matter."""

    def __missing__(self, text: str) -> Packed:
        if len(text) > 1 and text[0] in self._unreached:
            tokens = self[text] = self[text[0]]
        else:
            tokens = self[text] = self._view.beginnings(self._codec, self._partial, text)
        self._view.hold(200 + len(text) + len(tokens))
        return tokens

    def exit_after(self, closing: str) -> View:
        return self._exits.get(closing) or self._exits.setdefault(closing, self._view.trie.view(self.closings[closing]))


_SPELLINGS: ViewTable[tuple[Codec, Partial], _Spellings] = ViewTable()


def _spellings(view: View, codec: Codec, partial: Partial) -> _Spellings:
    known: _Spellings | None = view.tables[_SPELLINGS].get((codec, partial))
    return _SPELLINGS.put(view, (codec, partial), _Spellings(view, codec, partial)) if known is None else known


@per_view
def _plain_tokens(root: View) -> bytes:
    assert _PLAIN_TEXT is not None
    scan = _PLAIN_TEXT.scan(root, SEALED, BETWEEN)
    return flags(root.trie, (scan.inside, scan.dense, b"")).tobytes()


class StringState(State):
    """`words` and `near` are what remains of the allowed words and of the special ones that start with `text`."""

    __slots__ = ("near", "node", "partial", "quoted", "room", "text", "words")

    def __init__(
        self,
        quoted: Quoted,
        node: TermNode | None,
        room: int,
        text: str,
        words: Collection[str],
        near: Collection[str],
        partial: Partial,
    ) -> None:
        self.quoted, self.node, self.room, self.text = quoted, node, room, text
        self.words, self.near, self.partial = words, near, partial

    accepting = False

    @property
    def remembers_text(self) -> bool:  # type: ignore[override]
        return self.quoted.keeps_text

    @property
    def key(self) -> Hashable:
        return self.quoted, self.node, self.room, self.text, self.partial, not self.words, not self.near

    @property
    def site(self) -> Hashable:
        return self.key if self.words else None if self.quoted.keeps_text else self.quoted

    def loop(self, root: View) -> bytes | None:
        is_any = self.node is not None and self.node.terms == _JUST_ANYTHING and self.room == UNLIMITED
        is_free = is_any and not (self.words or self.near or self.quoted.keeps_text or self.partial[0])
        return _plain_tokens(root) if is_free else None

    def read(self, data: bytes) -> State | None:
        if self.partial[0]:
            return State.read(self, data)
        plain = _PLAIN_RUN(data).end()  # type: ignore[union-attr]
        state = self._plus(data[:plain].decode()) if plain else self
        if state is None or plain == len(data):
            return state
        if data[plain] != _QUOTE:
            return State.read(state, data[plain:])
        after = state._close()
        return after.read(rest) if after and (rest := data[plain + 1 :]) else after

    def step(self, byte: int) -> State | None:
        codec = self.quoted.codec
        if (edge := codec.edges[self.partial[0]].get(byte)) is None:
            return None
        partial = codec_state, total = edge[0], self.partial[1] + edge[1]
        if not codec_state:
            return self._close() if total == CLOSE else self._plus(chr(total))
        words = [word for word in self.words if word and codec.can_become(partial, ord(word[0]))]
        node = self.node if self.node and any(self.node.continuations(codec, partial, self.room)) else None
        return (
            StringState(self.quoted, node, self.room, self.text, words, self.near, partial) if node or words else None
        )

    def _plus(self, characters: str) -> StringState | None:
        node, room, words, near, length = self.node, self.room, self.words, self.near, len(characters)
        if node is not None:
            for code_point in () if node.terms == _JUST_ANYTHING else map(ord, characters):
                node = node.links.get(code_point) or node.step(code_point)
                if node is None:
                    break
            if room < UNLIMITED:
                room -= length
                node = node if node is not None and node.distance <= room else None
        if type(words) is KeysLeft:
            words = words.after(characters)
        elif words:
            words = tuple([word[length:] for word in words if word.startswith(characters)])
        if node is None and not words:
            return None
        if near:
            near = _after(near, characters) if node else ()
        if words or near or self.quoted.keeps_text:
            return StringState(self.quoted, node, room, self.text + characters, words, near, BETWEEN)
        if node is self.node and room == self.room and not (self.words or self.near or self.partial[0]):
            return self
        return StringState(self.quoted, node, room, "", (), (), BETWEEN)

    def _close(self) -> State | None:
        if "" in self.words:
            return self.quoted.after(self.text)
        if self.node is None or self.node.verdicts is None or "" in self.near:
            return None
        return self.quoted.after(self.text if self.quoted.keeps_text else self.node.verdicts)

    def mask(self, view: View) -> SparseMask:
        quoted, node, words = self.quoted, self.node, self.words
        mask = NO_TOKENS if node is None else quoted.mask_of_unlisted(self._other_strings(node, view))
        if not words:
            return mask
        listed, dense, dependent = mask
        spellings = _spellings(view, quoted.codec, self.partial)
        if node is None or node.terms[0] is not ANYTHING or self.room < UNLIMITED:
            of_text = spellings.__getitem__
            listed += b"".join(words.beginnings(view, of_text) if type(words) is KeysLeft else set(map(of_text, words)))
        closings = spellings.closings
        for word in words.closed(view, closings) if type(words) is KeysLeft else closings.keys() & words:
            exit_view = spellings.exit_after(word)
            listed += exit_view.tokens
            if not exit_view.is_leaf:
                more_listed, more_dense, more_dependent = quoted.after(self.text + word).mask(exit_view)
                listed += more_listed
                dense += more_dense
                dependent += more_dependent
        return listed, dense, dependent

    def _other_strings(self, node: TermNode, view: View) -> TextScan:
        scan = node.scan(view, self.quoted.codec, self.partial, self.room)
        if near := self.near:
            closed = near.intersection(scan.closings) if type(near) is Remainders else scan.closings.keys() & near
            if closed:
                return scan.without(frozenset(closed))
        return scan

    def bound(self, view: View, pricer: Pricer) -> int:
        if (node := self.node) is None:
            return self._bound_listed(view, pricer)
        scan = self._other_strings(node, view)
        bound = self._bound_unlisted(node, scan, view, pricer)
        for verdicts, exit_view in scan.exits:
            bound = max(bound, self.quoted.bound_past(verdicts, exit_view, pricer))  # type: ignore[arg-type]
        return max(bound, self._bound_listed(view, pricer)) if self.words else bound

    def _bound_unlisted(self, node: TermNode, scan: TextScan, view: View, pricer: Pricer) -> int:
        context, term = self.quoted.context, node.terms[0]
        after, bound = self.quoted.unlisted_price(pricer), 0
        if self.near and is_length_window(term):
            after += BYTES_TO_DIFFER
        elif self.near:
            # The pattern's witness may be one of the special words, and the next member can be of any length.
            members = [
                word for word in self.near if _after_word(term, self.room, word, context.limits)[0] is not NOTHING
            ]
            beginnings = _spellings(view, self.quoted.codec, self.partial)
            if members:
                bound = pricer.note(UNKNOWN, view.tokens + b"".join(map(beginnings.__getitem__, members)))
        if after < UNKNOWN:
            after += node.bound(view, self.quoted.codec, self.partial, _spelt, pricer.room - after)
        return max(bound, after if after <= pricer.room else pricer.note(after, view.tokens + scan.inside, scan.dense))

    def _bound_listed(self, view: View, pricer: Pricer) -> int:
        quoted, codec = self.quoted, self.quoted.codec
        spellings = _spellings(view, codec, self.partial)
        words, closings = self.words, spellings.closings
        closed = words.closed(view, closings) if type(words) is KeysLeft else closings.keys() & words
        respelling = codec.longest - 1  # A token may stop inside a needless escape.
        goes_on = view.is_root or closed or any(map(spellings.__getitem__, words))
        rough = quoted.dearest(pricer) if goes_on else quoted.cheapest(self.text + next(iter(words)), pricer)
        if (bound := rough + respelling) > pricer.room:
            bound = pricer.note(pricer.completion(self), view.tokens) if view.tokens else 0
            words = [word for word in words if spellings[word] or word in closed]
            for word, price in zip(words, quoted.prices([self.text + word for word in words], pricer), strict=True):
                closing = spellings.exit_after(word).tokens if word in closed else b""
                bound = max(bound, pricer.note(price + respelling, spellings[word] + closing))
        for word in closed:
            if not (exit_view := spellings.exit_after(word)).is_leaf:
                bound = max(bound, quoted.after(self.text + word).bound(exit_view, pricer))
        return bound

    def token_classes(self, view: View) -> Iterator[Ints]:
        """A token that begins a special word is in none. Nor is one that spells a character in an unusual way."""
        codec, codec_state = self.quoted.codec, self.partial[0]
        if self.node is None or codec_state > AFTER_BACKSLASH:
            return
        if self.quoted.keeps_text and not view.is_root:
            return
        special = [view.beginnings(codec, self.partial, word) for word in self.near]
        if codec_state == AFTER_BACKSLASH and (escape := view.child(ord("u"))):
            special += escape.tokens, escape.tokens_below()
        yield from np.unique(unpack(b"".join(special)))[:, None]
        yield from self.node.token_classes(view, codec, self.partial, self.room)

    def completion_step(self) -> tuple[bytes, State]:
        if not self.text and not self.partial[0] and (whole := self.quoted.completion_from(self)):
            return whole
        rest = min([*self.words, *self._unlisted_completions()], key=lambda rest: self.quoted.cost(self.text + rest))
        if not self.partial[0]:
            return passing(self, quoted(rest)[1:].encode())
        return passing(self, self.quoted.codec.complete(self.partial, ord(rest[0])) + quoted(rest[1:])[1:].encode())

    def _unlisted_completions(self) -> Iterator[str]:
        """At most one for each way to go on."""
        if self.node is None:
            return
        context, near = self.quoted.context, self.near
        if not self.partial[0]:
            yield from islice(others(self.node.terms[0], self.room, near, context.limits), 1)
            return
        for code_point, term in self.node.continuations(self.quoted.codec, self.partial, self.room):
            after = _after(near, chr(code_point))
            yield from (
                chr(code_point) + rest for rest in islice(others(term, self.room - 1, after, context.limits), 1)
            )
