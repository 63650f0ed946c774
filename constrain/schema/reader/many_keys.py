"""The keys that are left in an object that declares very many.

Each member leaves another list, and to narrow that for each token would take time in the square of the keys. So all
the lists share one trie of the declared keys, and the used ones are taken out only where that can matter.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Container, Iterator
from operator import itemgetter

from constrain.schema.logic.sets import Seen
from tokenizer_index.trie import Packed, View

FEW_KEYS = 32


class KeyTrie:
    """The keys that start with one text, sorted, and built a token at a time."""

    __slots__ = ("_beginnings", "_children", "_closed", "keys", "start")

    def __init__(self, keys: list[str], start: str = "") -> None:
        self.keys, self.start = keys, start
        self._children: dict[str, KeyTrie] = {}
        self._beginnings: dict[View, tuple[dict[str, Packed], set[Packed]]] = {}
        self._closed: dict[View, list[str]] = {}

    def after(self, characters: str) -> KeyTrie:
        if (child := self._children.get(characters)) is None:
            keys, start = self.keys, self.start + characters
            head = itemgetter(slice(len(start)))
            child = KeyTrie(keys[bisect_left(keys, start, key=head) : bisect_right(keys, start, key=head)], start)
            if len(child.keys) > FEW_KEYS:
                self._children[characters] = child
        return child

    def beginnings(self, view: View, of_text: Callable[[str], Packed]) -> tuple[dict[str, Packed], set[Packed]]:
        """For each key, the tokens that spell the start of what remains of it. Then the distinct ones among those."""
        if view not in self._beginnings:
            by_key = {key: of_text(key[len(self.start) :]) for key in self.keys}
            self._beginnings[view] = by_key, set(by_key.values())
        return self._beginnings[view]

    def closed(self, view: View, closings: Container[str]) -> list[str]:
        """The keys that a token can finish and close."""
        if view not in self._closed:
            self._closed[view] = [key for key in self.keys if key[len(self.start) :] in closings]
        return self._closed[view]


class KeysLeft(Collection[str]):
    """What remains of the unused keys of a trie. It is never empty."""

    __slots__ = ("_trie", "_used")

    def __init__(self, trie: KeyTrie, used: Seen[str]) -> None:
        self._trie, self._used = trie, used

    def __bool__(self) -> bool:
        return True

    def __contains__(self, rest: object) -> bool:
        keys, key = self._trie.keys, f"{self._trie.start}{rest}"
        return keys[bisect_right(keys, key) - 1] == key and key not in self._used

    def __iter__(self) -> Iterator[str]:
        return map(itemgetter(slice(len(self._trie.start), None)), self._used.missing_from(self._trie.keys))

    def __len__(self) -> int:
        return len(list(self._used.missing_from(self._trie.keys)))

    def after(self, characters: str) -> Collection[str]:
        return keys_left(self._trie.after(characters), self._used)

    def beginnings(self, view: View, of_text: Callable[[str], Packed]) -> set[Packed]:
        by_key, distinct = self._trie.beginnings(view, of_text)
        return distinct if len(distinct) == 1 else set(map(by_key.__getitem__, self._used.missing_from(by_key)))

    def closed(self, view: View, closings: Container[str]) -> list[str]:
        return [key[len(self._trie.start) :] for key in self._used.missing_from(self._trie.closed(view, closings))]


def keys_left(trie: KeyTrie, used: Seen[str]) -> Collection[str]:
    left = KeysLeft(trie, used)
    return left if len(trie.keys) > FEW_KEYS and next(iter(left), None) is not None else tuple(iter(left))
