"""Checks that hold at every position of any constraint: masks, budgets and endings all agree with `advance`."""

import constrain
from constrain.engine.compiled import dfa_of
from constrain.engine.protocol import UNKNOWN
from support.reference import allowed


def taken_by_advance(matcher, vocabulary):
    taken = set()
    for token in range(len(vocabulary)):
        if matcher.advance(token):
            taken.add(token)
            matcher.rollback()
    return taken


def with_slack(compiled, tokens, slack):
    """A matcher after some tokens, with `slack` more left than its completion takes. None if it cannot get there."""
    unbudgeted = compiled.matcher()
    assert all(map(unbudgeted.advance, tokens))
    try:
        matcher = compiled.matcher(max_tokens=len(tokens) + len(unbudgeted.completion_tokens()) + slack)
    except constrain.BudgetError:
        return None
    return matcher if all(map(matcher.advance, tokens)) else None


def assert_every_offer_is_kept(matcher, vocabulary, remaining):
    """Returns the mask, and for each of its tokens but EOS the tokens that then end the output."""
    mask, endings = allowed(matcher, vocabulary), {}
    assert mask
    for token in mask - set(vocabulary.eos_ids):
        after = matcher.fork()
        assert after.advance(token), vocabulary.tokens[token]
        endings[token] = after.completion_tokens()
        assert len(endings[token]) < remaining, vocabulary.tokens[token]
        assert all(map(after.advance, endings[token])), vocabulary.tokens[token]
        assert after.is_accepting(), vocabulary.tokens[token]
    return mask, endings


def assert_bound_holds(compiled, tokens, among=None):
    """Whatever the room, a token that the bound passes over has a completion that fits. Returns the rough bound."""
    dfa, matcher = dfa_of(compiled), compiled.matcher()
    assert all(map(matcher.advance, tokens))
    number, state = matcher._at[:2]
    lengths = {}
    for token in (among or set)(allowed(matcher, compiled.vocabulary) - set(compiled.vocabulary.eos_ids)):
        assert matcher.advance(token)
        lengths[token] = len(matcher.completion_tokens())
        matcher.rollback()
    longest, bounds = max(lengths.values(), default=0), []
    for room in (UNKNOWN - 1, longest + 4, longest) if lengths else ():
        bounds.append(dfa.locked(dfa._budgeting.assess, state, dfa.mask(number, state)[2], room)[0])
        assert bounds[-1] >= longest, [
            compiled.vocabulary.tokens[each] for each in lengths if lengths[each] > bounds[-1]
        ]
    return bounds[0] if bounds else 0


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
    budget = len(matcher.completion_tokens()) + slack
    budgeted = compiled.matcher(max_tokens=budget)
    for _ in range(length):
        mask = allowed(matcher, vocabulary)
        assert mask == taken_by_advance(matcher, vocabulary), (constraint, tokens)
        assert takes(compiled, tokens + matcher.completion_tokens()), (constraint, tokens)
        fit, _ = assert_every_offer_is_kept(budgeted, vocabulary, budget - len(tokens))
        assert fit <= mask, (constraint, tokens)
        if not fit - eos:
            break
        tokens.append(rng.choice(sorted(fit - eos)))
        assert matcher.advance(tokens[-1])
        assert budgeted.advance(tokens[-1])
    tokens += budgeted.completion_tokens()
    assert takes(compiled, tokens)
    return text_of(tokens, vocabulary)
