"""The call of transformers' `generate` that a logits processor runs in. It is not told, so it reads the stack."""

import inspect
from typing import NamedTuple

import transformers

_GENERATE = inspect.unwrap(transformers.GenerationMixin.generate).__code__


class GenerateCall(NamedTuple):
    config: transformers.GenerationConfig
    """Each call works on a copy of its own, so this also tells calls apart."""
    tries_tokens: bool
    """Whether it shows processors rows that it may then drop, as beams and drafts are."""


def running_generate() -> GenerateCall | None:
    """The outermost, since an assistant model drafts in a `generate` of its own. None in a hand-written loop."""
    frame, outermost = inspect.currentframe(), None
    while frame is not None:
        # With the name of a custom function, it hands over before it has made its copy of the settings.
        if frame.f_code is _GENERATE and not isinstance(frame.f_locals.get("custom_generate"), str):
            outermost = frame
        frame = frame.f_back
    if outermost is None:
        return None
    arguments = outermost.f_locals
    config = arguments["generation_config"]
    drafts = arguments.get("assistant_model") is not None or config.prompt_lookup_num_tokens
    return GenerateCall(config, bool(drafts or config.assistant_early_exit or (config.num_beams or 1) > 1))
