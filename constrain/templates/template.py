"""A model's chat template as a function from messages to text, wherever it came from.

Invariant: every rendering gets the caller's `template_options`, so what is learned from a trial holds for the prompts.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, wraps
from typing import Any, TypeVar

from constrain.locks import cached_property
from constrain.schema.syntax import MARKER

Message = Mapping[str, Any]
T = TypeVar("T")

QUESTION = "Qq7question"
_OWN_ARGUMENTS = ("messages", "tools", "add_generation_prompt", "continue_final_message", "tokenize", "chat_template")
_SWITCHES = "enable_thinking", "thinking"
_UNIT = re.compile(rf"{MARKER}|\w+|.", re.DOTALL)


def units(text: str) -> list[str]:
    """Markers, words and other characters. Compared in these, `<think>` shares nothing with `<tool>`."""
    return _UNIT.findall(text)


def shared_start(first: str, second: str) -> str:
    return "".join(_shared(units(first), units(second)))


def shared_end(first: str, second: str) -> str:
    return "".join(_shared(units(first)[::-1], units(second)[::-1])[::-1])


def _shared(first: list[str], second: list[str]) -> list[str]:
    differing = (at for at, (one, other) in enumerate(zip(first, second, strict=False)) if one != other)
    return first[: next(differing, len(second))]


@dataclass(frozen=True, eq=False)
class ChatTemplate:
    function: Callable[..., str]
    """Called as `function(messages, tools=..., add_generation_prompt=..., **options)`. `tools` may be None."""

    source: str
    """The template's own text, or empty if it builds its prompts in code."""

    options: Mapping[str, Any] = field(default_factory=dict)

    @staticmethod
    def of(tokenizer: Any) -> ChatTemplate | None:
        """The template of a transformers tokenizer or processor, or of a loaded model, if it has one."""
        if hasattr(tokenizer, "vocabulary"):
            return getattr(tokenizer, "template", None)
        source = getattr(tokenizer, "chat_template", None) or ""
        if not source and getattr(tokenizer, "backend", None) != "mistral_common":
            return ChatTemplate.of(tokenizer.tokenizer) if hasattr(tokenizer, "image_processor") else None
        source = "\n".join(source.values()) if isinstance(source, Mapping) else source
        return ChatTemplate(partial(tokenizer.apply_chat_template, tokenize=False), source)

    def with_options(self, options: Mapping[str, Any]) -> ChatTemplate:
        if not isinstance(options, Mapping) or not all(isinstance(name, str) for name in options):
            raise TypeError(f'template_options: {options!r:.60} is wrong. Pass one like {{"enable_thinking": False}}.')
        for name in options:
            if name in _OWN_ARGUMENTS:
                raise ValueError(f"template_options: {name!r} is set for each prompt. Leave it out.")
            if self.source and not re.search(rf"\b{re.escape(name)}\b", self.source):
                raise ValueError(f"template_options: the model's chat template never reads {name!r}. Leave it out.")
        return replace(self, options={**self.options, **options})

    def switched(self, *, thinks: bool) -> ChatTemplate:
        """With its switch for reasoning set, unless it has none or the caller has set it."""
        return self._switched[thinks]

    @cached_property
    def _switched(self) -> dict[bool, ChatTemplate]:
        def setting(names: Sequence[str], value: bool) -> ChatTemplate:
            return replace(self, options={**self.options, **dict.fromkeys(names, value)}) if names else self

        named = [] if self.options.keys() & _SWITCHES else [name for name in _SWITCHES if name in self.source]
        names = [name for name in named if setting([name], True).trial([]) != setting([name], False).trial([])]
        return {thinks: setting(names, thinks) for thinks in (False, True)}

    def render(self, messages: Sequence[Message], tools: list[dict[str, Any]] | None = None, **more: bool) -> str:
        """A prompt. A last message from the assistant is continued."""
        if messages[-1]["role"] == "assistant":
            return self._render(messages, tools, add_generation_prompt=False, continue_final_message=True, **more)
        return self._render(messages, tools, add_generation_prompt=True, **more)

    def trial(self, turns: Sequence[Message], tools: list[dict[str, Any]] | None = None) -> str | None:
        """A question and these turns, or with none its generation prompt. None if the template refuses them."""
        messages = [{"role": "user", "content": QUESTION}, *turns]
        try:
            return self._render(messages, tools, add_generation_prompt=not turns)
        except Exception:  # A template may raise anything.
            return None

    def tail(self, turns: Sequence[Message], tools: list[dict[str, Any]] | None = None) -> str | None:
        """What a `trial` has after the question."""
        _, question, after = (self.trial(turns, tools) or "").rpartition(QUESTION)
        return after if question else None

    def shaped(self, messages: Sequence[Message]) -> list[Message]:
        """With text as one string or as a list of parts, whichever the template reads. It may drop the other."""
        return [_with_content(message, as_parts=self._wants_parts) for message in messages]

    def _render(self, messages: Sequence[Message], tools: list[dict[str, Any]] | None, **ending: bool) -> str:
        return self.function(self.shaped(messages), tools=tools, **ending, **self.options)

    @cached_property
    def _wants_parts(self) -> bool:
        def shows(content: Any) -> bool:
            try:
                return QUESTION in self.function([{"role": "user", "content": content}], tools=None, **self.options)
            except Exception:
                return False

        return not shows(QUESTION) and shows([{"type": "text", "text": QUESTION}])


def learned(find: Callable[..., T]) -> Callable[..., T]:
    """Keep what a function finds out about a template, for as long as that lives."""

    @wraps(find)
    def remembered(template: ChatTemplate, *arguments: Hashable) -> T:
        known, key = vars(template).setdefault("_findings", {}), (find.__name__, *arguments)
        if key not in known:
            known[key] = find(template, *arguments)
        found: T = known[key]
        return found

    return remembered


def _with_content(message: Message, *, as_parts: bool) -> Message:
    content = message.get("content")
    if isinstance(content, str):
        return {**message, "content": [{"type": "text", "text": content}]} if as_parts else message
    if as_parts or not isinstance(content, list | tuple) or not all(_is_text(part) for part in content):
        return message
    return {**message, "content": "".join(part["text"] for part in content)}


def _is_text(part: object) -> bool:
    return isinstance(part, Mapping) and part.get("type", "text") == "text" and isinstance(part.get("text"), str)
