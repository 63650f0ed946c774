"""Read the three forms of a prompt: text, chat messages and token ids.

Invariant: the caller's messages are never changed, and token ids are used exactly as given.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any, TypeAlias

Message: TypeAlias = Mapping[str, Any]
Prompt: TypeAlias = str | Sequence[Message] | Sequence[int]


def as_token_ids(prompt: Any, vocabulary_size: int) -> list[int] | None:
    """The prompt's ids, or None if it is in another form."""
    items = prompt.tolist() if hasattr(prompt, "tolist") else prompt
    if not isinstance(items, list | tuple) or not all(isinstance(item, Integral) for item in items):
        return None
    return checked_ids(items, vocabulary_size, "prompt")


def checked_ids(tokens: Iterable[Any], vocabulary_size: int, where: str) -> list[int]:
    ids = [int(token) for token in tokens]
    for position, token in enumerate(ids):
        if not 0 <= token < vocabulary_size:
            raise ValueError(
                f"{where}[{position}]: {token} is outside the vocabulary of {vocabulary_size} tokens. "
                "Encode the text with the model's own tokenizer."
            )
    return ids


def as_messages(prompt: object) -> list[Message]:
    """Text, or no prompt at all, is one message from the user."""
    if prompt is None or isinstance(prompt, str):
        return [{"role": "user", "content": prompt or ""}]
    if isinstance(prompt, list | tuple) and all(isinstance(item, Mapping) and "role" in item for item in prompt):
        for index, message in enumerate(prompt):
            if "content" not in message and (others := [key for key in ("parts", "text", "value") if key in message]):
                raise TypeError(f'prompt[{index}]: no model would see its "{others[0]}". Put the text under "content".')
        return list(prompt)
    raise TypeError(
        f"prompt: this {type(prompt).__name__} is not a prompt. Pass one text, one flat list of token ids, "
        'or a list of messages such as {"role": "user", "content": "..."}.'
    )


def with_instruction(messages: Sequence[Message], instruction: str) -> list[Message]:
    """Put `instruction` at the start of the user's last message.

    Many chat templates refuse a system message, and a small model that reads a schema last copies from it.
    """
    result = list(messages)
    for index in reversed(range(len(result))):
        if result[index]["role"] == "user":
            content = result[index].get("content") or ""
            if isinstance(content, str):
                content = f"{instruction}\n\n{content}" if content else instruction
            else:
                content = [{"type": "text", "text": f"{instruction}\n\n"}, *content]
            result[index] = {**result[index], "content": content}
            return result
    return [*result, {"role": "user", "content": instruction}]


def plain_text(messages: Sequence[Message]) -> str:
    """The messages as paragraphs, for a model with no chat template."""
    return "\n\n".join(_text_of(message, f"prompt[{index}]") for index, message in enumerate(messages))


def _text_of(message: Message, where: str) -> str:
    content = message.get("content") or ""
    if not isinstance(content, str):
        if not all(isinstance(part, Mapping) and isinstance(part.get("text"), str) for part in content):
            raise TypeError(f"{where}: it has a part that is not text, which this model cannot read. Leave that out.")
        content = "".join(part["text"] for part in content)
    calls = [json.dumps(call, ensure_ascii=False, default=str) for call in message.get("tool_calls") or ()]
    return "\n".join(filter(None, [content, *calls]))
