"""A vocabulary with control tokens, for the grammar dialects that name them."""

import constrain
from support.reference import BYTES, allowed
from tokenizer_index import Vocabulary

PIECES = [*BYTES.tokens[:256], None, None, None, b"<think>", b"ab", b"abab", b"b;"]

MARKED = Vocabulary(PIECES, eos_ids=[256], control={"<|end|>": 256, "<|call|>": 257, "<|note|>": 258})

END, CALL, NOTE, THINK, AB = range(256, 261)


def takes(constraint, tokens, vocabulary=MARKED):
    matcher = constrain.compile(constraint, vocabulary).matcher()
    for token in tokens:
        is_offered = token in allowed(matcher, vocabulary)
        assert matcher.advance(token) == is_offered
        if not is_offered:
            return False
    return matcher.is_accepting()
