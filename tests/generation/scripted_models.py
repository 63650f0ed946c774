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
