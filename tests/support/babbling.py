"""Models whose wishes are known."""

import numpy as np

from constrain import FunctionModel


def scripted(vocabulary, wanted, **options):
    """Likes the longest token that goes on with `wanted`, a control token by its name; elsewhere it likes EOS."""
    names = {token: name.encode() for name, token in vocabulary.control.items()}
    pieces = [piece or names.get(token, b"") for token, piece in enumerate(vocabulary.tokens)]

    def logits(ids):
        so_far = b"".join(pieces[token] for token in ids)
        rest = wanted.encode()[len(so_far) :] if wanted.encode().startswith(so_far) else b""
        scores = np.array([10.0 + len(piece) if piece and rest.startswith(piece) else 0.0 for piece in pieces])
        scores[vocabulary.eos_ids[0]] = 5.0
        return scores

    return FunctionModel(vocabulary, logits, **options)


def babbling(vocabulary):
    """Has random scores, and never wants to stop."""

    def logits(ids):
        scores = np.random.default_rng([len(ids), *ids[-2:]]).normal(size=len(vocabulary))
        scores[list(vocabulary.eos_ids)] = -50
        return scores

    return FunctionModel(vocabulary, logits)
