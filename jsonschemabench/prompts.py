"""The paper's form of prompt: an instruction, two worked examples, and the schema."""

import json
from collections.abc import Sequence
from typing import Any

from jinja2 import TemplateError

from jsonschemabench.errors import BenchError

_INSTRUCTION = "Reply to each JSON Schema with one JSON value that is valid under it, and with nothing else."
_EXAMPLES = [
    {
        "type": "object",
        "properties": {"city": {"type": "string"}, "days": {"type": "integer", "maximum": 7}},
        "required": ["city"],
    },
    {"city": "Lisbon", "days": 3},
    {
        "type": "object",
        "properties": {"state": {"enum": ["open", "closed"]}, "tags": {"type": "array", "items": {"type": "string"}}},
    },
    {"state": "open", "tags": ["urgent", "billing"]},
]


def encode_prompt(tokenizer: Any, schema: str, most_tokens: int | None) -> tuple[list[int], bool]:
    """The prompt's tokens, and whether the end of the schema was left out to make it fit."""
    shown = schema
    while True:
        ids = _encode(tokenizer, shown)
        if most_tokens is None or len(ids) <= most_tokens:
            return ids, shown != schema
        frame = len(_encode(tokenizer, ""))
        if frame >= most_tokens:
            problem = f"it takes {frame} tokens without a schema, and there is room for {max(most_tokens, 0)}"
            raise BenchError("prompt", problem, "Raise --max-prompt-tokens, or lower --max-tokens")
        shown = shown[: len(shown) * (most_tokens - frame) // (len(ids) - frame)]


def encode_turns(tokenizer: Any, instruction: str, turns: Sequence[str], asked: str) -> list[int]:
    """Without a chat template, each of the user's turns is headed by `asked`."""
    if not getattr(tokenizer, "chat_template", None):
        lines = [f"{(asked, 'JSON')[number % 2]}:\n{turn}\n" for number, turn in enumerate(turns)]
        return list(tokenizer.encode("".join([instruction, "\n", *lines, "JSON:\n"]), verbose=False))
    try:
        return _chat(tokenizer, [{"role": "system", "content": instruction}], turns)
    except TemplateError:  # Some templates refuse a system message.
        return _chat(tokenizer, [], [f"{instruction}\n\n{turns[0]}", *turns[1:]])


def _encode(tokenizer: Any, schema: str) -> list[int]:
    return encode_turns(tokenizer, _INSTRUCTION, [*map(json.dumps, _EXAMPLES), schema], "Schema")


def _chat(tokenizer: Any, opening: list[dict[str, str]], turns: Sequence[str]) -> list[int]:
    messages = [{"role": ("user", "assistant")[number % 2], "content": turn} for number, turn in enumerate(turns)]
    return list(
        tokenizer.apply_chat_template(opening + messages, add_generation_prompt=True, return_dict=True)["input_ids"]
    )
