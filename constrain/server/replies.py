"""Lay pieces out as OpenAI's replies and chunks."""

import secrets
import time
from dataclasses import asdict
from itertools import accumulate
from typing import Any

from constrain.server.choices import Delta

Json = dict[str, Any]


class Reply:
    def __init__(self, model: str, *, is_chat: bool, prompt_tokens: int, has_logprobs: bool) -> None:
        self._is_chat, self._prompt_tokens, self._has_logprobs = is_chat, prompt_tokens, has_logprobs
        identifier = f"{'chatcmpl' if is_chat else 'cmpl'}-{secrets.token_hex(12)}"
        self._head = {"id": identifier, "created": int(time.time()), "model": model}
        self._tokens, self._lengths = 0, dict[int, int]()

    def whole(self, choices: list[list[Delta]]) -> Json:
        joined = [
            each[-1]._replace(text="".join(one.text for one in each), scored=[s for one in each for s in one.scored])
            for each in choices
        ]
        listed = [self._choice(index, piece, "message") for index, piece in enumerate(joined)]
        return self._framed("chat.completion", listed) | self._usage()

    def chunk(self, index: int, piece: Delta) -> Json:
        return self._framed("chat.completion.chunk", [self._choice(index, piece, "delta")])

    def usage_chunk(self) -> Json:
        return self._framed("chat.completion.chunk", []) | self._usage()

    def _framed(self, kind: str, choices: list[Json]) -> Json:
        return {**self._head, "object": kind if self._is_chat else "text_completion", "choices": choices}

    def _usage(self) -> Json:
        counts = {"prompt_tokens": self._prompt_tokens, "completion_tokens": self._tokens}
        return {"usage": counts | {"total_tokens": sum(counts.values())}}

    def _choice(self, index: int, piece: Delta, key: str) -> Json:
        is_first, offset = index not in self._lengths, self._lengths.get(index, 0)
        offsets = list(accumulate((len(token.token) for token, _ in piece.scored), initial=offset))
        self._lengths[index], self._tokens = offsets[-1], self._tokens + piece.tokens
        choice: Json = {"index": index, "finish_reason": piece.finish, "logprobs": None}
        if piece.generation and piece.generation.interventions:
            choice["interventions"] = [*map(asdict, piece.generation.interventions)]
        if self._has_logprobs:
            choice["logprobs"] = self._logprobs(piece, offsets[:-1])
        if not self._is_chat:
            return choice | {"text": piece.text}
        message: Json = {"role": "assistant"} if is_first else {}
        message["content"] = None if piece.calls and not piece.text else piece.text
        if piece.generation and piece.generation.reasoning is not None:
            message["reasoning_content"] = piece.generation.reasoning
        if piece.calls:
            message["tool_calls"] = [
                _call(*call) | ({"index": at} if key == "delta" else {}) for at, call in enumerate(piece.calls)
            ]
        return choice | {key: message}

    def _logprobs(self, piece: Delta, offsets: list[int]) -> Json:
        if self._is_chat:
            listed = [
                token._asdict() | {"top_logprobs": [each._asdict() for each in top]} for token, top in piece.scored
            ]
            return {"content": listed}
        return {
            "tokens": [token.token for token, _ in piece.scored],
            "token_logprobs": [token.logprob for token, _ in piece.scored],
            "top_logprobs": [{each.token: each.logprob for each in (*top, token)} for token, top in piece.scored],
            "text_offset": offsets,
        }


def _call(name: str, arguments: str) -> Json:
    """Mistral's templates take back only an id of nine letters and digits."""
    return {"id": secrets.token_hex(5)[:9], "type": "function", "function": {"name": name, "arguments": arguments}}
