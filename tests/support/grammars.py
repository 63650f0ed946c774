"""Exhaustive checks of small grammars, and random walks through large ones."""

import sys
from functools import cache
from itertools import product

import lark
from lark.indenter import Indenter

import constrain
from support.reference import BYTES, accepts, allowed


def language(constraint):
    """A test of membership."""
    compiled = constrain.compile(constraint, BYTES)
    return lambda text: accepts(compiled, text)


@cache
def all_texts(alphabet, longest):
    return ["".join(letters) for length in range(longest + 1) for letters in product(alphabet, repeat=length)]


def assert_agrees(constraint, is_valid, alphabet, longest, label=None):
    """On every short text: the verdicts are equal, and each prefix that is taken has a valid ending."""
    valid = {text for text in all_texts(alphabet, longest) if is_valid(text)}
    try:
        matcher = constrain.compile(constraint, BYTES).matcher()
    except constrain.UnsatisfiableError:
        assert not valid, label
        return valid
    accepted, pending = set(), [("", matcher)]
    while pending:
        text, matcher = pending.pop()
        ending = matcher.completion().decode()
        assert is_valid(text + ending), (label, text, ending)
        twin = matcher.fork()
        assert all(map(twin.advance, ending.encode())), (label, text, ending)
        assert twin.is_accepting(), (label, text, ending)
        if matcher.is_accepting():
            accepted.add(text)
        if len(text) < longest:
            pending += [(text + letter, fork) for letter in alphabet if (fork := matcher.fork()).advance(ord(letter))]
    assert accepted == valid, (label, sorted(accepted - valid)[:5], sorted(valid - accepted)[:5])
    return valid


def word_vocabulary(words):
    """Every byte, and some words with and without a space before them."""
    tokens = [*BYTES.tokens[:-1], *[(lead + word).encode() for word in words for lead in ("", " ")], None]
    return type(BYTES)(tokens, eos_ids=[len(tokens) - 1])


def random_text(compiled, rng, length):
    """A walk that favours whole words, then its completion. No mask on the way may be empty."""
    vocabulary, matcher, text = compiled.vocabulary, compiled.matcher(), b""
    for _ in range(length):
        mask = allowed(matcher, vocabulary)
        assert mask, f"dead end after {text!r}"
        if not (choices := sorted(mask - set(vocabulary.eos_ids))):
            break
        words = [token for token in choices if token >= 256]
        spaced = [token for token in words if vocabulary.tokens[token].startswith(b" ")]
        token = rng.choice(rng.choices([spaced, words, choices], [7, 2, 1])[0] or choices)
        assert matcher.advance(token)
        text += vocabulary.tokens[token]
    text += matcher.completion()
    assert all(map(matcher.advance, matcher.completion_tokens())), text
    assert matcher.is_accepting(), text
    return text.decode()


def parses_with(parser):
    @cache
    def parses(text):
        try:
            parser.parse(text)
        except (lark.LarkError, AssertionError, IndexError):  # The last two are how the Indenter refuses.
            return False
        return True

    return parses


class TreeIndenter(Indenter):
    NL_type, INDENT_type, DEDENT_type, tab_len = "_NL", "_IN", "_OUT", 2
    OPEN_PAREN_types, CLOSE_PAREN_types = ("LPAR",), ("RPAR",)


def calls_in(action):
    count = 0

    def note(*_):
        nonlocal count
        count += 1

    sys.setprofile(note)
    try:
        action()
    finally:
        sys.setprofile(None)
    return count
