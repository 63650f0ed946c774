"""Models over bytes that want to write given texts."""

import numpy as np

import constrain
from tokenizer_index import Vocabulary

EOS = 256
BYTES = Vocabulary([bytes([byte]) for byte in range(256)] + [None], eos_ids=[EOS])


def wanting(text, **options):
    """It writes `text` while it may, and otherwise closes what is open."""
    target = [*text.encode(), EOS]

    def logits(ids):
        scores = np.zeros(len(BYTES))
        scores[[EOS, *b'"}], ']] = [19, 18, 17, 16, 15, 14]
        if len(ids) < len(target) and ids == target[: len(ids)]:
            scores[target[len(ids)]] = 40
        return scores

    return constrain.FunctionModel(BYTES, logits, **options)


def vocabulary_with(*words):
    """Every byte, and tokens that reach across the edges of values, as a real tokenizer's do."""
    pieces = [*(bytes([byte]) for byte in range(256)), None, *(word.encode() for word in words)]
    return Vocabulary(pieces, eos_ids=[EOS])


CHUNKS = vocabulary_with('{"', '":', ' "', '",', '"}', '"]', "],", "},", '."', ' ["', "very", " very", "New", " York")


def knowing(texts, vocabulary=BYTES, **options):
    """A model of some texts, by weight. It prefers long tokens, and where it is lost it closes what is open."""
    longer = [(token, piece) for token, piece in enumerate(vocabulary.tokens) if token > EOS]
    reached = {(): {text.encode(): weight for text, weight in texts.items()}}

    def ways(rest):
        tokens = [rest[0] if rest else EOS, *(token for token, piece in longer if rest.startswith(piece))]
        tokens.sort(key=lambda token: -len(vocabulary.tokens[token] or b""))
        return {token: 0.01**rank for rank, token in enumerate(tokens)}

    def rests(ids):
        if ids not in reached:
            last, before = ids[-1], rests(ids[:-1]).items()
            taken = len(vocabulary.tokens[last])
            reached[ids] = {rest[taken:]: weight * ways(rest)[last] for rest, weight in before if last in ways(rest)}
        return reached[ids]

    def logits(ids):
        scores = np.full(len(vocabulary), 1e-16)
        scores[[EOS, *b'"}], ']] = [6e-14, 5e-14, 4e-14, 3e-14, 2e-14, 1e-14]
        for rest, weight in rests(tuple(ids)).items():
            for token, share in ways(rest).items():
                scores[token] += weight * share
        return np.log(scores)

    return constrain.FunctionModel(vocabulary, logits, **options)


def own_logprob(model, token_ids):
    """From an uncached pass."""
    session = model.start([])
    rows = [session.logits(token_ids[:length]) for length in range(len(token_ids) + 1)]
    return sum(row[token] - np.logaddexp.reduce(row) for row, token in zip(rows, [*token_ids, EOS], strict=True))
