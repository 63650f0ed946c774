"""Hold a decoder that was written outside the library to the promises of one inside.

Invariant: nothing that it settles or returns reaches a caller before the constraint has read it.
"""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import wraps
from numbers import Integral
from typing import Any

from constrain.decoders.protocol import Decoded, Decoding, Question, Request
from constrain.decoders.rescoring import cursors_after, rescored
from constrain.errors import ConstraintError
from constrain.models.masked import Blank
from constrain.models.protocol import Output


def supervise(kind: Any) -> None:
    """Wrap those methods of a class of decoders that are not the library's own."""
    decode, decode_many = kind.decode, kind.decode_many

    @wraps(decode, assigned=("__name__", "__doc__"))
    def one(self: object, request: Request) -> Decoding[Decoded]:
        return _Supervisor(self, request).around(decode(self, request))

    @wraps(decode_many, assigned=("__name__", "__doc__"))
    def many(self: object, request: Request, n: int) -> Iterator[Decoding[Decoded]]:
        return (_Supervisor(self, request).around(each) for each in decode_many(self, request, n))

    wrapped: list[tuple[Callable[..., Any], str, Any]] = [(decode, "decode", one), (decode_many, "decode_many", many)]
    for method, name, wrapper in wrapped:
        if not method.__module__.startswith("constrain."):
            setattr(kind, name, wrapper)


class _Supervisor:
    def __init__(self, decoder: object, request: Request) -> None:
        self._name, self._start = type(decoder).__name__, request.start
        # A budgeted cursor may refuse a token after which an ending does fit, so tokens are counted instead.
        self._cursor = request.start.without_budget()
        self._settled: Output = ()

    def around(self, decoding: object) -> Decoding[Decoded]:
        if not isinstance(decoding, Generator):
            raise self._error("decode is not a generator", "Get logits by `yield Question([tokens])`")
        with closing(decoding):
            answer = None
            while True:
                try:
                    question = decoding.send(answer)
                except StopIteration as stop:
                    result = stop.value
                    break
                answer = yield self._checked(question)
        tokens = self._ids(result.token_ids if isinstance(result, Decoded) else result, "its result")
        self._settle(tokens, "its result")
        if self._cursor.after(self._start.vocabulary.eos_ids[0]) is None:
            raise self._error("its result is not a complete output", "Go on until a cursor is_finished")
        if isinstance(result, Decoded):
            return result
        blank = Decoded(token_ids=list(tokens), logprob=0.0, finish="complete")
        decoded = yield from rescored(blank, [self._start, *cursors_after(self._start, tokens)])
        return (
            replace(decoded, finish="budget") if any(each.cause == "budget" for each in decoded.overruled) else decoded
        )

    def _checked(self, question: object) -> Question:
        if not isinstance(question, Question) or not len(question.outputs):
            raise self._error(f"it yielded {question!r:.60}", "Yield Question([tokens, ...])")
        if len(settled := self._ids(question.settled, "settled")):
            self._settle(settled, "settled")
        outputs = [each if isinstance(each, Blank) else self._ids(each, "an output") for each in question.outputs]
        return question._replace(outputs=outputs, settled=self._settled)

    def _settle(self, tokens: Output, what: str) -> None:
        if tokens[: len(self._settled)] != self._settled:
            raise self._error(f"{what} does not begin with the tokens that were settled", "Settle only what is final")
        if self._start.remaining is not None and len(tokens) > self._start.remaining:
            raise self._error(f"{what} has more than max_tokens", "Take each token from a cursor's options")
        for position in range(len(self._settled), len(tokens)):
            if (following := self._cursor.after(tokens[position])) is None or following.is_finished:
                problem = f"token {position} of {what} is {'not allowed' if following is None else 'an EOS'}"
                raise self._error(problem, "Take each token from a cursor's options, and leave the EOS out")
            self._cursor = following
        self._settled = tokens

    def _ids(self, given: object, what: str) -> Output:
        items = list(given) if isinstance(given, Iterable) else [None]
        size = len(self._start.vocabulary)
        if not all((type(each) is int or isinstance(each, Integral)) and 0 <= each < size for each in items):  # type: ignore[operator]
            raise self._error(f"{what} is {given!r:.60}", f"Give a list of token ids below {size}")
        return tuple(map(int, items))  # type: ignore[arg-type]

    def _error(self, problem: str, remedy: str) -> ConstraintError:
        return ConstraintError(self._name, problem, remedy)
