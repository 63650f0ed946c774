"""Tokens that a tokenizer has and its network lacks.

Invariant: no such id is given to a network. On a GPU it would fail an assertion, and every later call with it.
"""

from collections.abc import Sequence

from constrain.engine.alphabet import Alphabet, as_text
from constrain.errors import UnsupportedError
from tokenizer_index import Vocabulary

_RESIZE = "Use the model's own tokenizer, or call model.resize_token_embeddings(len(tokenizer))"


def is_too_narrow(vocabulary: Vocabulary, width: int) -> bool:
    """Logits may be wider than the vocabulary. They may be narrower only by control tokens."""
    return any(vocabulary.tokens[width:]) or max(vocabulary.eos_ids) >= width


def check_width(vocabulary: Vocabulary, width: int) -> None:
    if is_too_narrow(vocabulary, width):
        raise ValueError(f"tokenizer: it has {len(vocabulary)} tokens, but the model scores only {width}. {_RESIZE}.")


def check_named(alphabet: Alphabet, width: int | None) -> None:
    """Refuse a constraint that names a control token with no logit."""
    for token, piece in alphabet.named.items():
        if width is not None and token >= width:
            problem = f"the tokenizer has this control token as {token}, but the model scores only {width} tokens"
            raise UnsupportedError(repr(as_text(piece).decode()), problem, _RESIZE)


def check_embedded(prompt_ids: Sequence[int], embeddings: int | None, where: str = "prompt") -> None:
    if embeddings is not None and max(prompt_ids, default=0) >= embeddings:
        position, token = next(found for found in enumerate(prompt_ids) if found[1] >= embeddings)
        raise ValueError(
            f"{where}[{position}]: the model has no embedding for token {token}, as it has only {embeddings}. "
            "Leave that control token out, or call model.resize_token_embeddings(len(tokenizer))."
        )
