"""The trie's arrays, against their definitions worked out for each prefix."""

import codecs
import random

import pytest

from tokenizer_index.codec import BROKEN, NON_ASCII
from tokenizer_index.layout import lay_out

FRAGMENTS = [b"a", b"b", b"\0", b"?", b"\x7f", "é".encode(), "語".encode(), b"\xc3", b"\xe8", b"\xa9", b"\xff"]


def decoded(data):
    """How many characters are whole, and whether that is all of it. None if it is not the start of UTF-8."""
    decoder = codecs.getincrementaldecoder("utf-8")()
    try:
        return len(decoder.decode(data)), not decoder.getstate()[0]
    except UnicodeDecodeError:
        return None


def is_whole(data):
    return bool((found := decoded(data)) and found[1])


@pytest.mark.parametrize("seed", range(5))
def test_tokens_that_share_long_beginnings_are_in_the_order_of_their_bytes_and_ids(seed):
    rng = random.Random(seed)
    stems = [bytes(rng.choices(b"\0a\xff", k=30)) for _ in range(3)] + [bytes(30)]
    pieces = [rng.choice(stems)[: rng.randrange(31)] + rng.choice([b"", b"", b"\0", b"b"]) for _ in range(400)]
    assert lay_out(pieces)[0].tokens.tolist() == sorted(filter(pieces.__getitem__, range(400)), key=pieces.__getitem__)


@pytest.mark.parametrize("size", [0, 1, 2, 5, 30, 200])
def test_each_node_is_a_prefix_of_some_token(size):
    rng = random.Random(size)
    pieces = [b"".join(rng.choices(FRAGMENTS, k=rng.randrange(5))) or None for _ in range(size)]
    nodes, links, summaries = lay_out([piece or b"" for piece in pieces])
    prefixes = sorted({b"", *(piece[:end] for piece in pieces if piece for end in range(len(piece) + 1))})
    assert len(nodes.byte) == len(prefixes)
    for node, prefix in enumerate(prefixes):
        below = [each for each in prefixes if each.startswith(prefix) and each != prefix]
        assert (nodes.depth[node], nodes.subtree_end[node]) == (len(prefix), node + 1 + len(below))
        own = nodes.tokens[nodes.first_token[node] : nodes.first_token[node + 1]]
        assert own.tolist() == [token for token, piece in enumerate(pieces) if piece == prefix]
        span = slice(*links.first_child[node : node + 2])
        children = [each for each in below if len(each) == len(prefix) + 1]
        assert [prefixes[child] for child in links.child[span]] == children
        assert [*links.child_byte[span]] == [*nodes.byte[links.child[span]]] == [each[-1] for each in children]

        low, high, flags = summaries.kinds[node].view("u8").tolist()
        assert low | high << 64 == sum({1 << each[-1] for each in below if each[-1] < 128})
        assert bool(flags & NON_ASCII) == any(each[-1] >= 128 for each in below)
        if is_whole(prefix) and all(is_whole(each) for each in below if each in pieces):
            assert summaries.height[node] == max([decoded(each[len(prefix) :])[0] for each in below], default=0)
        else:
            assert flags & BROKEN
        if all(each.isascii() for each in [prefix, *below]):
            assert not flags & BROKEN
