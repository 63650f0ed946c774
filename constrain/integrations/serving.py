"""What the adapters for servers share: the operator's limits, the served model's vocabulary, and masking in place."""

import json
import os
from collections.abc import Iterable
from dataclasses import fields
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from constrain.limits import Limits
from constrain.models.bitmask import apply_bitmask
from tokenizer_index import Vocabulary


def operator_limits() -> Limits:
    """They come from the environment, which is all that every process of a server shares."""
    try:
        return Limits(**json.loads(os.environ.get("CONSTRAIN_LIMITS") or "{}"))
    except (TypeError, ValueError) as error:
        names = ", ".join(field.name for field in fields(Limits))
        raise ValueError(f"CONSTRAIN_LIMITS: {error}. Set it to a JSON object with some of {names}.") from None


def served_vocabulary(tokenizer: Any, width: int, eos_ids: Iterable[int | None]) -> Vocabulary:
    """The tokens that a model with `width` logits can write. It ends with one of `eos_ids`, or the tokenizer's EOS."""
    tokenizer = getattr(tokenizer, "transformers_tokenizer", tokenizer)  # vLLM wraps Mistral's.
    known = min(width, len(tokenizer))
    ends = sorted({token for token in (tokenizer.eos_token_id, *eos_ids) if token is not None and 0 <= token < known})
    whole = Vocabulary.from_transformers(tokenizer, eos_ids=ends)
    control = {name: token for name, token in whole.control.items() if token < width}
    # Servers decode an output as the sequel of its prompt, so even SentencePiece keeps a leading space.
    vocabulary = Vocabulary(whole.tokens[:width], ends, control, strips_leading_space=False)
    _ = vocabulary.trie  # It loads the kernels, for which no request should wait.
    return vocabulary


def mask_logits(logits: torch.Tensor, rows: NDArray[np.int32] | torch.Tensor) -> None:
    """Where the request's other options have banned every allowed token, the constraint wins.

    A row with no finite logit would make the host's sampler fail, or pick a forbidden token. Nothing here branches on
    the logits, as that would wait for the device.
    """
    apply_bitmask(logits, rows)
    logits.masked_fill_(logits.amax(dim=-1, keepdim=True).isneginf(), 0.0)
    apply_bitmask(logits, rows)
