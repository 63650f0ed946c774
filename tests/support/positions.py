"""Checks that hold at every position of any constraint: masks, budgets and endings all agree with `advance`."""

import numpy as np

import constrain
from constrain.engine import Progress
from support.reference import allowed


def tokens_in(row):
    return set(np.flatnonzero(np.unpackbits(row.view(np.uint8), bitorder="little")).tolist())


def taken_by_advance(matcher, vocabulary):
    taken = set()
    for token in range(len(vocabulary)):
        if matcher.advance(token):
            taken.add(token)
            matcher.rollback()
    return taken


def fitting(progress, vocabulary):
    row = np.full(vocabulary.bitmask_words, -1, np.int32)
    progress.fill_fitting_bitmask(row)
    return tokens_in(row)


def text_of(tokens, vocabulary):
    names = {token: name.encode() for name, token in vocabulary.control.items()}
    data = b"".join(vocabulary.tokens[token] or names[token] for token in tokens)
    return (data.removeprefix(b" ") if vocabulary.strips_leading_space else data).decode()


def takes(compiled, tokens):
    matcher = compiled.matcher()
    return all(map(matcher.advance, tokens)) and matcher.is_accepting()


def consistent_walk(constraint, vocabulary, rng, length, slack=3):
    """The text of a random output under a tight budget, with every token tried at every position."""
    compiled, eos = constrain.compile(constraint, vocabulary), set(vocabulary.eos_ids)
    matcher, tokens = compiled.matcher(), []
    progress = Progress.start(compiled, len(matcher.completion_tokens()) + slack)
    for _ in range(length):
        mask = allowed(matcher, vocabulary)
        assert mask == taken_by_advance(matcher, vocabulary), (constraint, tokens)
        assert takes(compiled, tokens + matcher.completion_tokens()), (constraint, tokens)
        fit = fitting(progress, vocabulary)
        assert fit, (constraint, tokens)
        assert fit <= {token for token in mask if progress.after(token) is not None}, (constraint, tokens)
        if not fit - eos:
            break
        tokens.append(rng.choice(sorted(fit - eos)))
        assert matcher.advance(tokens[-1])
        progress = progress.after(tokens[-1])
    tokens += progress.completion
    assert takes(compiled, tokens)
    return text_of(tokens, vocabulary)
