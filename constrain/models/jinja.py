"""Render a chat template as transformers does, for models that are run without it."""

import json
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from constrain.templates.template import ChatTemplate, Message

_TRAINING_MARKS = re.compile(r"(\{%-?)\s*(end)?generation\s*(-?%\})")


def chat_template(sources: Mapping[str, str], **tokens: str) -> ChatTemplate:
    """`sources` has a "default" template, and may have one for "tool_use". `tokens` are such as `bos_token`."""
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = _to_json
    environment.globals.update(raise_exception=_refuse, strftime_now=lambda form: datetime.now().strftime(form))
    templates = {
        name: environment.from_string(
            _TRAINING_MARKS.sub(lambda at: f"{at[1]} {'endif' if at[2] else 'if 1'} {at[3]}", text)
        )
        for name, text in sources.items()
    }

    def render(messages: Sequence[Message], continue_final_message: bool = False, **options: Any) -> str:
        template = templates.get("tool_use" if options.get("tools") else "default", templates["default"])
        text = template.render(messages=messages, **tokens | options)
        if not continue_final_message:
            return text
        content = messages[-1].get("content") or ""
        content = content if isinstance(content, str) else content[-1]["text"]
        if (at := text.rfind(content.strip())) < 0:
            raise ValueError("prompt: the chat template drops the assistant's last message. End with the user's.")
        is_whole = text.startswith(content.lstrip(), at)
        return text[: at + len(content.lstrip() if is_whole else content.strip())]

    return ChatTemplate(render, "\n".join(sources.values()))


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own escapes HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)
