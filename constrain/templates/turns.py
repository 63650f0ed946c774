"""Where the assistant's turn has its reasoning and its answer.

A generation prompt may stop short of the answer. Qwen3.5's ends inside `<think>`, and gpt-oss's in a message's header.
"""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from constrain.schema.syntax import MARKER
from constrain.templates.template import ChatTemplate, learned, shared_start, units

ANSWER, _REASONING = "Aa7answer", "Rr7reasoning"
_REASONING_KEYS = "reasoning_content", "reasoning", "thinking"
_CLOSING_TAG = re.compile(r"</([^<>\s'\"]*think[^<>\s'\"]*)>|\[/(THINK)\]")
TRIAL_TOOL: dict[str, Any] = {
    "type": "function",
    "function": {"name": "trial", "description": "A trial.", "parameters": {"type": "object", "properties": {}}},
}


class Thought(NamedTuple):
    """Texts from the end of the question on."""

    start: str
    """Up to where the reasoning begins."""

    end: str
    """The marker that ends it."""

    closing: str
    """Between the reasoning and the answer, with that marker."""


class PromptEnding(NamedTuple):
    """A change to the end of a generation prompt."""

    old: str
    new: str

    def applied(self, prompt: str) -> str:
        """After a tool's result, some templates end a prompt in another way. That is left as it is."""
        return prompt.removesuffix(self.old) + self.new if prompt.endswith(self.old) else prompt


def ending(template: ChatTemplate, wanted: str) -> PromptEnding:
    """What makes a prompt end as `wanted` does."""
    usual = generation_prompt(template)
    # Two shared units stay in the ending, so that it is not empty and matches only a prompt that ends as usual.
    kept = "".join(units(shared_start(usual, wanted))[:-2])
    return PromptEnding(usual.removeprefix(kept), wanted.removeprefix(kept))


@learned
def generation_prompt(template: ChatTemplate) -> str:
    return _tail(template, [])


@learned
def thought_of(template: ChatTemplate) -> Thought | None:
    return _rendered_thought(template) or _empty_thought(template) or _named_thought(template)


@learned
def without_reasoning(template: ChatTemplate) -> ChatTemplate:
    """With reasoning switched off, unless that makes a prompt less like the template's own turn with an answer."""
    off, thought = template.switched(thinks=False), thought_of(template)
    if off is template or thought is None:
        return off
    usual, switched = map(_lead, (template, off))
    return template if usual is not None and (thought.end in usual or switched is None) else off


def _lead(template: ChatTemplate) -> str | None:
    """What a turn has between the generation prompt and its answer. None if it does not begin with that prompt."""
    prompt = generation_prompt(template)
    turn, is_found, _ = _tail(template, [{"role": "assistant", "content": ANSWER}]).partition(ANSWER)
    return turn.removeprefix(prompt) if is_found and turn.startswith(prompt) else None


@learned
def before_answer(template: ChatTemplate, thought: Thought | None) -> str:
    """All that stands between the question and an answer that has no reasoning."""
    prompt = generation_prompt(template)
    turn, is_found, _ = _tail(template, [{"role": "assistant", "content": ANSWER}]).partition(ANSWER)
    text = prompt + (_lead(template) or "").rstrip(" ")  # Most tokenizers join a space to the word after it.
    if thought is None:
        return text
    if is_found and not turn.startswith(prompt) and not _is_open(prompt, thought):
        # An earlier turn has lost its empty reasoning, and may still have a marker for the answer.
        return prompt + turn.removeprefix(shared_start(prompt, turn)).rpartition(thought.end)[2].rstrip(" ")
    return text + thought.closing if _is_open(text, thought) else text


def _is_open(text: str, thought: Thought) -> bool:
    start = thought.start.rstrip()
    return text.startswith(start) and not text.removeprefix(start).strip()


def _tail(template: ChatTemplate, turns: list[dict[str, Any]]) -> str:
    """Hermes' templates cannot be rendered without tools."""
    return template.tail(turns) or template.tail(turns, [TRIAL_TOOL]) or ""


def _rendered_thought(template: ChatTemplate) -> Thought | None:
    turn = {"role": "assistant", "content": ANSWER} | dict.fromkeys(_REASONING_KEYS, _REASONING)
    found = re.match(
        f"(.*?){_REASONING}(.*?){ANSWER}", _tail(thinking := template.switched(thinks=True), [turn]), re.DOTALL
    )
    if not found or not (marker := re.search(MARKER, found[2])):
        return None
    prompt = generation_prompt(thinking)
    is_longer = prompt.startswith(found[1]) and marker[0] not in prompt.removeprefix(found[1])
    return Thought(prompt if is_longer else found[1], marker[0], found[2])


def _empty_thought(template: ChatTemplate) -> Thought | None:
    """To switch reasoning off, many templates write an empty one."""
    on, off = (generation_prompt(template.switched(thinks=each)) for each in (True, False))
    if not off.startswith(on) or not (markers := list(re.finditer(MARKER, off[len(on) :]))):
        return None
    before, closing = off[: len(on) + markers[-1].start()], off[len(on) + markers[-1].start() :]
    start = before.removesuffix("\n") if before.endswith("\n\n") else before
    thought = Thought(start, markers[-1][0], "\n" * start.endswith("\n") + closing)
    header = before_answer(template.switched(thinks=False), thought).removeprefix(off)
    return thought._replace(closing=thought.closing + header)


def _named_thought(template: ChatTemplate) -> Thought | None:
    """For a template that only opens reasoning, or only strips it from earlier turns."""
    prompt = generation_prompt(template.switched(thinks=True))
    if opened := re.search(r"<([^<>/]*think[^<>]*)>(\s*)\Z", prompt):
        return Thought(prompt, end := f"</{opened[1]}>", f"\n{end}\n\n" if opened[2] else end)
    if closer := _CLOSING_TAG.search(template.source):
        opener = closer[0].replace("/", "")
        return Thought(prompt.partition(opener)[0] + opener, closer[0], closer[0])
    return None
