"""Constrain the completions of llama-cpp-python.

The host calls a processor from C, where an exception is printed and then ignored. It can also drop the processor,
or cut the text. So the two functions here check the text afterwards, where an exception reaches the caller.

Invariant: a failed step never leaves the scores unmasked, and `check` passes only a complete, valid text.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from types import FrameType
from typing import Any

import numpy as np
from llama_cpp import Llama, LogitsProcessorList
from numpy.typing import NDArray

from constrain.api.generation import OutputError
from constrain.constraints import Constraint
from constrain.constraints.base import check_parts
from constrain.constraints.tools import has_tools, in_own_form
from constrain.engine import Cursor
from constrain.errors import BudgetError
from constrain.integrations.processing import check_budget, masked_scores, start_within
from constrain.limits import Limits
from constrain.models.gguf.model import template_of
from tokenizer_index import Vocabulary

__all__ = ["LogitsProcessor", "create_chat_completion", "create_completion"]

_CONFLICTING_OPTIONS = {
    "echo": "it puts the prompt into the constrained text",
    "grammar": "it is a second constraint, which can forbid every token of the first",
    "response_format": "it is a second constraint, which can forbid every token of the first",
}


def create_completion(
    llama: Llama,
    constraint: Constraint,
    prompt: str | list[int],
    *,
    max_tokens: int | None = None,
    limits: Limits | None = None,
    **options: Any,
) -> Any:
    """`llama.create_completion(prompt, **options)`, whose text satisfies `constraint`; or else an exception.

    The text is complete within `max_tokens` and the context. A stream raises in place of its last chunk.
    """
    processor = LogitsProcessor(constraint, llama, max_tokens, limits=limits)
    return _complete(partial(llama.create_completion, prompt, max_tokens=max_tokens), processor, options)


def create_chat_completion(
    llama: Llama,
    constraint: Constraint,
    messages: list[Any],
    *,
    max_tokens: int | None = None,
    limits: Limits | None = None,
    **options: Any,
) -> Any:
    """`llama.create_chat_completion(messages, **options)`, with the promises of `create_completion`."""
    processor = LogitsProcessor(constraint, llama, max_tokens, limits=limits)
    return _complete(partial(llama.create_chat_completion, messages, max_tokens=max_tokens), processor, options)


class LogitsProcessor:
    """Pass it last in `logits_processor=[...]`, to any number of calls of `llama`, and give each text to `check`.

    Given the same `max_tokens` as the call, the output is complete in time. The context is a budget too.
    """

    def __init__(
        self, constraint: Constraint, llama: Llama, max_tokens: int | None = None, *, limits: Limits | None = None
    ) -> None:
        if not isinstance(constraint, Constraint):
            raise TypeError("constraint: pass a Regex, a Choice or a JsonSchema.")
        check_budget("max_tokens", max_tokens)
        check_parts(constraint, limits)
        self._llama, self._max_tokens = llama, max_tokens
        self._vocabulary = Vocabulary.from_llama_cpp(llama)
        constraint = in_own_form(
            constraint, template_of(llama) if has_tools(constraint) else None, self._vocabulary, for_host=True
        )
        self._start_within = partial(start_within, constraint, self._vocabulary, limits, "max_tokens")
        self._cursor = self._start_within(max_tokens)
        self._call: FrameType | None = None
        self._input: list[int] = []
        self._prompt_length = 0
        self._error: BaseException | None = None

    def __call__(self, input_ids: NDArray[np.intc], scores: NDArray[np.single]) -> NDArray[np.single]:
        masked = self._mask_or_end(input_ids, scores)
        if self._error is not None:
            raise self._error  # For the host to print.
        return masked

    def check(self, text: str) -> None:
        """Raise what went wrong in the latest call, or `OutputError` unless `text` is its complete output."""
        if self._error is not None:
            raise self._error
        if not self._is_complete(text.encode()):
            problem = f"llama-cpp-python returned {text[-60:]!r}, which is not the end of a valid output"
            remedy = (
                "Look for a stop string inside the output, a smaller max_tokens than the processor's, "
                "or a logit_bias or chat handler that drops the processor. The output is in .text"
            )
            raise OutputError("output", problem, remedy, text)

    def _mask_or_end(
        self, input_ids: NDArray[np.intc], scores: NDArray[np.single], earlier: Sequence[Callable[..., Any]] = ()
    ) -> NDArray[np.single]:
        """On any exception, Ctrl-C included, end the output, and keep the exception for `check`."""
        try:
            self._follow(input_ids.tolist())
            changed = scores
            for processor in earlier:
                changed = processor(input_ids, changed)
            return masked_scores(self._cursor, changed)
        except BaseException as error:
            # In place, as the host samples from these if the exception is raised again.
            scores[:] = -np.inf
            scores[self._vocabulary.eos_ids[0]] = 0.0
            self._error = error
            return scores

    def _follow(self, input_ids: list[int]) -> None:
        call, known = _running_generate(), len(self._input)
        # The ids alone cannot tell a next token from a next prompt that holds the last output.
        is_new = call is not self._call or (call is None and (not known or input_ids[:-1] != self._input))
        if is_new:
            self._call, self._input, self._prompt_length, self._error = call, input_ids, len(input_ids), None
            self._cursor = self._start_after(len(input_ids))
            return
        if self._error is not None:
            raise self._error
        # With a draft model, the ids go on with tokens that are not yet accepted.
        for token in input_ids[known : None if self._llama.draft_model is None else known + 1]:
            if (following := self._cursor.after(token)) is None:
                remedy = "Pass no grammar or response_format, and put no processor after this one"
                raise OutputError("output", f"llama-cpp-python took token {token}, which was masked", remedy)
            self._cursor = following
            self._input.append(token)

    def _start_after(self, prompt_length: int) -> Cursor:
        """The host lowers `max_tokens` to what the context has room for, without a word."""
        room = self._llama.n_ctx() - prompt_length
        try:
            return self._start_within(min(room, self._max_tokens or room))
        except BudgetError as error:
            problem = f"it takes {prompt_length} tokens and leaves room for {room}, but the output needs {error.needed}"
            raise BudgetError("prompt", problem, "Shorten it, or pass a larger n_ctx to Llama", error.needed) from None

    def _is_complete(self, text: bytes) -> bool:
        """A processor is never shown the last token, so that is read from the text."""
        followed = self._vocabulary.decode(self._input[self._prompt_length :])
        last = self._vocabulary.trie.tokenize(text[len(followed) :]) if text.startswith(followed) else None
        if last is None:
            return False
        cursor: Cursor | None = self._cursor
        # A control token that the constraint ends with leaves no text.
        for token in last or [token for token in self._cursor.completion[:1] if self._vocabulary.tokens[token] is None]:
            cursor = cursor and cursor.after(token)
        return cursor is not None and cursor.is_accepting


def _running_generate() -> FrameType | None:
    """The frame of the `Llama.generate` that calls us. Each completion has its own."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code is not Llama.generate.__code__:
        frame = frame.f_back
    return frame


def _complete(create: Callable[..., Any], processor: LogitsProcessor, options: dict[str, Any]) -> Any:
    for name, problem in _CONFLICTING_OPTIONS.items():
        if options.get(name):
            raise ValueError(f"{name}: {problem}. Leave it out.")
    earlier = list(options.pop("logits_processor", None) or ())
    if biases := options.pop("logit_bias", None):  # Given one, the host drops every processor.
        earlier.append(partial(_biased, biases))
    step = partial(processor._mask_or_end, earlier=earlier)
    response = create(logits_processor=LogitsProcessorList([step]), **options)
    if options.get("stream"):
        return _checked_chunks(response, processor)
    processor.check(_text_of(response))
    return response


def _biased(biases: Mapping[Any, float], input_ids: NDArray[np.intc], scores: NDArray[np.single]) -> NDArray[np.single]:
    for token, bias in biases.items():
        if not 0 <= int(token) < len(scores):
            raise ValueError(f"logit_bias: {token} is not a token id. Pass ids from 0 to {len(scores) - 1}.")
        scores[int(token)] += bias
    return scores


def _checked_chunks(chunks: Iterator[Mapping[str, Any]], processor: LogitsProcessor) -> Iterator[Mapping[str, Any]]:
    pieces = []
    for chunk in chunks:
        pieces.append(_text_of(chunk))
        if chunk["choices"][0]["finish_reason"] is not None:
            processor.check("".join(pieces))
        yield chunk


def _text_of(response: Mapping[str, Any]) -> str:
    """Of a completion or a chat completion, whole or a chunk."""
    choice = response["choices"][0]
    return choice.get("text") or (choice.get("message") or choice.get("delta") or {}).get("content") or ""
