"""Weigh each of some options as a whole answer.

Invariant: an option is scored on tokens that spell exactly it, after at most one added space, and then on EOS. So
no option gains from being the start of another, or from sharing its first token with one.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from constrain.api.job import long_prompt_error
from constrain.chat.prompting import encode_prompt, usual_tokens
from constrain.constraints.regular import checked_text
from constrain.decoders.scores import log_total
from constrain.errors import InvalidError, UnsatisfiableError
from constrain.lists import has_items, items_of
from constrain.models.loading import load_or_reuse
from constrain.models.prompts import Prompt, as_token_ids, without_last
from constrain.models.protocol import Model, Output

_ROWS_A_CALL = 64  # Each is a row of logits as wide as the vocabulary.
_SPACE_FOLLOWS = ".,:;!?)]="
_NO_SPACE_BEFORE = ".,:;!?)]}"
_FIRST_SCRIPT_WITHOUT_SPACES = "\u2e80"  # Chinese and Japanese.


def choose(
    model: Any, options: Iterable[str], prompt: Prompt | None = None, *, leading_space: bool | None = None
) -> dict[str, float]:
    """The probability of each option as the whole answer to `prompt`, given that the answer is one of them.

    An option's weight is the model's probability of its usual tokens and then EOS. The options are not added to
    the prompt. `leading_space` says whether a space comes between the prompt and the option; by default one does
    where a text prompt stops after a word or a punctuation mark, and no option starts with whitespace.
    """
    texts = _checked_options(options)
    loaded = load_or_reuse(model)
    prompt_ids = encode_prompt(loaded, prompt, None)
    ending = b""  # Of the text that the answer continues. Token ids are taken to end where an answer starts.
    if loaded.continues_prompt and as_token_ids(prompt, len(loaded.vocabulary)) is None:
        ending = _last_text(loaded, prompt_ids)
    if leading_space is None:
        if ending and loaded.vocabulary.tokens[prompt_ids[-1]] == b" ":
            # Most tokenizers join a space to the word after it, so the model expects no word after a bare one.
            prompt_ids, leading_space = without_last(prompt_ids), True
        else:
            leading_space = _needs_space(loaded, ending.decode(errors="ignore"), texts)
    spellings = [usual_tokens(loaded, " " + text if leading_space and text else text, "options") for text in texts]
    _check_room(loaded, prompt_ids, texts, spellings)

    logprobs = np.array(_logprobs(loaded, prompt_ids, spellings))
    if logprobs.max() == -np.inf:
        raise UnsatisfiableError("options", "the model gives each of them no probability", "Pass others")
    weights = np.exp(logprobs - logprobs.max())
    return dict(zip(texts, (weights / weights.sum()).tolist(), strict=True))


def _checked_options(options: Iterable[str]) -> list[str]:
    if isinstance(options, str | bytes) or not has_items(options):
        raise InvalidError("options", f"{options!r:.60} is not a list of strings", "Pass one, before the prompt")
    texts = [checked_text(option, f"options[{index}]") for index, option in enumerate(items_of(options, "options"))]
    if not texts:
        raise UnsatisfiableError("options", "there are none", "Pass at least one")
    return list(dict.fromkeys(texts))


def _last_text(model: Model, prompt_ids: list[int]) -> bytes:
    """Enough of the prompt to hold its last character. Empty if it ends in a control token."""
    pieces = [model.vocabulary.tokens[token] for token in prompt_ids[-4:]]
    return b"".join(piece or b"" for piece in pieces) if pieces and pieces[-1] else b""


def _needs_space(model: Model, before: str, texts: list[str]) -> bool:
    if not before:
        return model.vocabulary.strips_leading_space
    last, firsts = before[-1], [text[0] for text in texts if text]
    return (
        (last in _SPACE_FOLLOWS or (last.isalnum() and last < _FIRST_SCRIPT_WITHOUT_SPACES))
        and not any(first.isspace() for first in firsts)
        and not all(first in _NO_SPACE_BEFORE for first in firsts)
        and any(piece and piece.startswith(b" ") for piece in model.vocabulary.tokens)
    )


def _check_room(model: Model, prompt_ids: list[int], texts: list[str], spellings: list[Output]) -> None:
    needed, longest = max(zip(map(len, spellings), texts, strict=True))
    if (room := model.room(prompt_ids)) is not None and needed > room:
        remedy = "Shorten it, or use a model with a longer context"
        raise long_prompt_error(prompt_ids, room, f"{longest!r:.60}", needed, remedy)


def _logprobs(model: Model, prompt_ids: list[int], spellings: Sequence[Output]) -> list[float]:
    """Score the tree of the spellings depth first, so that a call finds in the cache what its branches share."""
    children: dict[Output, set[int]] = {tokens: set() for tokens in spellings}
    for tokens in spellings:
        for length, token in enumerate(tokens):
            children.setdefault(tokens[:length], set()).add(token)
    session, nodes, eos_ids = model.start(prompt_ids), sorted(children), list(model.vocabulary.eos_ids)
    reached: dict[Output, float] = {(): 0.0}
    ended: dict[Output, float] = {}
    for first in range(0, len(nodes), _ROWS_A_CALL):
        chunk = nodes[first : first + _ROWS_A_CALL]
        for node, logits in zip(chunk, session.score(chunk), strict=True):
            base = reached[node] - log_total(logits, len(node))
            ended[node] = base + float(np.logaddexp.reduce(logits[eos_ids].astype(np.float64)))
            reached.update({(*node, token): base + float(logits[token]) for token in children[node]})
    return [ended[tokens] for tokens in spellings]
