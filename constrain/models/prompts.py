"""Read the three forms of a prompt: text, chat messages and token ids.

Invariant: the caller's messages are never changed, and token ids are used exactly as given.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from numbers import Integral
from typing import Any, TypeAlias

from constrain.errors import UnsupportedError

Message: TypeAlias = Mapping[str, Any]
Prompt: TypeAlias = str | Sequence[Message] | Sequence[int]

_UNREAD_KEYS = "parts", "text", "value"


class Illustrated(list[int]):
    """The token ids of a prompt with images, and the other inputs that a network needs for them."""

    def __init__(self, tokens: Iterable[int], inputs: Mapping[str, Any]) -> None:
        super().__init__(tokens)
        self.inputs = inputs


class Overflowing(list[int]):
    """The token ids of only the start of a prompt, which are already too many for the model."""


def without_last(prompt_ids: list[int]) -> list[int]:
    if isinstance(prompt_ids, Overflowing):
        return prompt_ids
    return Illustrated(prompt_ids[:-1], prompt_ids.inputs) if isinstance(prompt_ids, Illustrated) else prompt_ids[:-1]


def shared_length(tokens: Sequence[int], others: Sequence[int]) -> int:
    """How many tokens two texts of one type have in common at their start."""
    low, high = 0, min(len(tokens), len(others))
    middle = high  # Often one is the start of the other.
    while low < high:  # Slices are compared far faster than a loop over their tokens.
        low, high = (middle, high) if tokens[low:middle] == others[low:middle] else (low, middle - 1)
        middle = (low + high + 1) // 2
    return low


def as_token_ids(prompt: Any, vocabulary_size: int) -> list[int] | None:
    """The prompt's ids, or None if it is in another form."""
    if isinstance(prompt, Illustrated | Overflowing):
        return prompt
    items = prompt.tolist() if hasattr(prompt, "tolist") else prompt
    if not isinstance(items, list | tuple) or not all(issubclass(kind, Integral) for kind in set(map(type, items))):
        return None
    return checked_ids(items, vocabulary_size, "prompt")


def checked_ids(tokens: Iterable[Any], vocabulary_size: int, where: str) -> list[int]:
    ids = list(map(int, tokens))
    if outside := {token for token in set(ids) if not 0 <= token < vocabulary_size}:
        position, token = next(found for found in enumerate(ids) if found[1] in outside)
        raise ValueError(
            f"{where}[{position}]: {token} is outside the vocabulary of {vocabulary_size} tokens. "
            "Encode the text with the model's own tokenizer."
        )
    return ids


def as_messages(prompt: object) -> list[Message]:
    """Text, or no prompt at all, is one message from the user."""
    if prompt is None or isinstance(prompt, str):
        return [{"role": "user", "content": prompt or ""}]
    items = prompt.to_messages() if hasattr(prompt, "to_messages") else prompt  # As LangChain's prompts have.
    if isinstance(items, list | tuple) and all(map(is_message, items)):
        return [_checked(_from_langchain(item), f"prompt[{index}]") for index, item in enumerate(items)]
    raise TypeError(
        f"prompt: this {type(prompt).__name__} is not a prompt. Pass one text, one flat list of token ids, "
        'or a list of messages such as {"role": "user", "content": "..."}.'
    )


def is_message(item: object) -> bool:
    return (
        "role" in item if isinstance(item, Mapping) else hasattr(item, "content") and hasattr(item, "additional_kwargs")
    )


def _from_langchain(item: Any) -> Message:
    if isinstance(item, Mapping):
        return item
    from langchain_core.messages import convert_to_openai_messages

    message: Message = convert_to_openai_messages(item)
    return message


def _checked(message: Message, where: str) -> Message:
    """In the form that chat templates read. They pass over any other in silence."""
    if "content" not in message and (others := [key for key in _UNREAD_KEYS if key in message]):
        raise TypeError(f'{where}: no model would see its "{others[0]}". Put the text under "content".')
    if message.get("images"):
        raise TypeError(f'{where}: no model would see its "images". Put {{"type": "image", "path": ...}} in "content".')
    changes: dict[str, Any] = {}
    if isinstance(content := message.get("content"), list | tuple):
        changes["content"] = [_checked_part(part, where) for part in content]
    if calls := message.get("tool_calls"):
        changes["tool_calls"] = list(map(_with_read_arguments, calls))
        changes["content"] = changes.get("content") or content or ""
    return {**message, **changes} if changes else message


def _checked_part(part: Any, where: str) -> Mapping[str, Any]:
    if isinstance(part, Mapping) and part.get("type") == "image_url":
        address = part.get("image_url")
        return {"type": "image", "url": address.get("url") if isinstance(address, Mapping) else address}
    if not isinstance(part, Mapping) or not (is_image(part) or isinstance(part.get("text"), str)):
        raise TypeError(f"{where}: it has a part that is neither text nor an image. Leave that out.")
    return part


def _with_read_arguments(call: Any) -> Any:
    """OpenAI's form has them as JSON text, which a template would write as one string."""
    with suppress(KeyError, TypeError, ValueError):
        return {**call, "function": {**call["function"], "arguments": json.loads(call["function"]["arguments"])}}
    return call


def is_image(part: Mapping[str, Any]) -> bool:
    return part.get("type") == "image"


def first_image(messages: Sequence[Message]) -> int | None:
    """The index of its message."""
    contents = enumerate(message.get("content") for message in messages)
    return next((at for at, parts in contents if isinstance(parts, list | tuple) and any(map(is_image, parts))), None)


def refuse_images(messages: Sequence[Message]) -> None:
    if (index := first_image(messages)) is not None:
        problem = "it has an image, and this model reads only text"
        raise UnsupportedError(
            f"prompt[{index}]", problem, "Load a vision-language model by name, or with its processor"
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
    refuse_images(messages)
    return "\n\n".join(map(_text_of, messages))


def _text_of(message: Message) -> str:
    content = message.get("content") or ""
    if not isinstance(content, str):
        content = "".join(part["text"] for part in content)
    calls = [json.dumps(call, ensure_ascii=False, default=str) for call in message.get("tool_calls") or ()]
    return "\n".join(filter(None, [content, *calls]))
