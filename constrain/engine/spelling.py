"""Whether a vocabulary's gaps matter to a constraint.

Many vocabularies lack a token for a few bytes. If a constraint never needs those, its masks have no dead
ends as they are. Otherwise each class of tokens has to be checked for a completion, which is far slower.
"""

from collections.abc import Iterable

from constrain import automata
from constrain.automata import Term
from tokenizer_index.caching import per_view
from tokenizer_index.trie import View

_CONTINUATION_BYTES = frozenset(range(0x80, 0xC0))


@per_view
def missing_bytes(root: View) -> frozenset[int]:
    """The bytes of UTF-8 that are not a token by themselves."""
    used = [*range(0xC0), *range(0xC2, 0xF5)]
    return frozenset(byte for byte in used if root.trie.tokenize(bytes([byte])) is None)


def completion_characters(terms: Iterable[Term]) -> str:
    """The characters that the completions of these languages, and of their combinations, are made of."""
    classes = automata.partition(set().union(*map(automata.char_sets, terms)))
    return "".join(chr(charset.example) for charset in classes)


def may_be_unspellable(missing: frozenset[int], needed: bytes) -> bool:
    # A token can stop inside any character, and the completion then has to finish it.
    return not missing.isdisjoint(needed) or not missing.isdisjoint(_CONTINUATION_BYTES)
