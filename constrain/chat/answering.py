"""Decide where in the assistant's turn an output begins: at the answer, at a call, or at reasoning before either."""

from __future__ import annotations

from typing import NamedTuple

from constrain.constraints import Constraint, Tools
from constrain.constraints.base import walk
from constrain.errors import UnsupportedError
from constrain.models.protocol import Model
from constrain.templates.template import ChatTemplate
from constrain.templates.turns import (
    PromptEnding,
    Thought,
    before_answer,
    ending,
    generation_prompt,
    thought_of,
    without_reasoning,
)


class Answering(NamedTuple):
    template: ChatTemplate | None
    """With its switch for reasoning set."""

    ending: PromptEnding | None = None
    thought: Thought | None = None
    """If the model is to reason first. Its `closing` leads up to the output."""

    @staticmethod
    def of(model: Model, constraint: Constraint | None, *, reasons: bool = False) -> Answering:
        template, parts = model.template, [] if constraint is None else list(walk(constraint))
        thought = None if template is None else thought_of(template)
        is_written_out = thought is not None and any(_names(part, thought.end) for part in parts)
        if reasons and (thought is None or is_written_out):
            problem = (
                "the constraint has reasoning of its own" if thought else "the model's chat template has no reasoning"
            )
            remedy = 'Leave the option out, and write Text(stop="</think>", max_tokens=...) + constraint'
            raise UnsupportedError("reasoning_tokens", problem, remedy)
        if template is None or is_written_out:
            return Answering(template)
        # A call may begin where an answer has a header, which the constraint then has to write.
        header = next((part._reply_open for part in parts if isinstance(part, Tools)), "")
        template = template.switched(thinks=True) if reasons else without_reasoning(template)
        if reasons and thought:
            thought = thought._replace(closing=thought.closing.removesuffix(header).rstrip(" "))
            return Answering(template, ending(template, thought.start), thought)
        wanted = before_answer(template, thought).removesuffix(header)
        return Answering(template, None if wanted == generation_prompt(template) else ending(template, wanted))


def _names(part: Constraint, marker: str) -> bool:
    """Whether the marker is in a stop, a pattern or a grammar of this part itself."""
    fields = [each for value in vars(part).values() for each in (value if type(value) is tuple else [value])]
    texts = [getattr(each, "pattern", each) for each in fields]
    return any(isinstance(text, str) and marker in text.replace("\\", "") for text in texts)
