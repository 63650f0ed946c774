"""Small chat templates of each kind, and a model over bytes and markers that wants to write a given text."""

import os
import re
from pathlib import Path

import numpy as np
import pytest

from constrain import FunctionModel
from constrain.models.jinja import chat_template
from tokenizer_index import Vocabulary

MARKER = re.compile(r"<[|｜/]?[^<>\s=]*>|\[/?[A-Z_]+\]")
FOLDER = os.environ.get("CONSTRAIN_CHAT_TEMPLATES")
REAL = sorted(Path(FOLDER).glob("*.jinja")) if FOLDER else []
needs_templates = pytest.mark.skipif(not REAL, reason="CONSTRAIN_CHAT_TEMPLATES names no folder of templates")


def template(call="", *, between="", around=("", ""), opening="", answer="{{ m.content }}", shows_tools=True):
    """`call` writes one call `c`."""
    calls = f"{around[0]}{{% for t in m.tool_calls %}}{{% set c = t.function %}}{call}"
    calls += f"{{{{ {between!r} if not loop.last }}}}{{% endfor %}}{around[1]}"
    return (
        "{% if tools %}{{ tools | tojson }}{% endif %}" * shows_tools
        + "{% for m in messages %}<|{{ m.role }}|>{% if m.role != 'assistant' %}{{ m.content }}"
        + f"{{% elif m.tool_calls %}}{calls}{{% else %}}{answer}{{% endif %}}<eos>{{% endfor %}}"
        + f"{{% if add_generation_prompt %}}<|assistant|>{opening}{{% endif %}}"
    )


def each(argument, separator=""):
    return f"{{% for k, v in c.arguments.items() %}}{argument}{{{{ {separator!r} if not loop.last }}}}{{% endfor %}}"


RAW = "{{ v if v is string else v | tojson }}"
MARKED = (
    "{% macro w(v) %}{% if v is string %}<q>{{ v }}<q>{% elif v is mapping %}{{ '{' }}{% for k in v | sort %}{{ k }}:"
    "{{ w(v[k]) }}{{ ',' if not loop.last }}{% endfor %}}{% elif v is sequence %}[{% for x in v %}{{ w(x) }}"
    "{{ ',' if not loop.last }}{% endfor %}]{% else %}{{ v | tojson }}{% endif %}{% endmacro %}"
)
FORMS = {
    "JSON in a list": template(
        '{"tool": "{{ c.name }}", "input": {{ c.arguments | tojson }}, "id": "{{ t.id }}"}',
        between=", ",
        around=("[CALLS][", "]"),
    ),
    "name last": template('<call>{"arguments": {{ c.arguments | tojson }}, "name": "{{ c.name }}"}</call>'),
    "a tag for each": template(
        "<call={{ c.name }}>{{ '\n' }}" + each("<arg={{ k }}>{{ '\n' }}" + RAW + "\n</arg>{{ '\n' }}") + "</call>"
    ),
    "typed tags": template(
        "<call>{{ c.name }}" + each('<arg key="{{ k }}" text="{{ v is string }}">{{ v }}</arg>') + "</call>"
    ),
    "Python": template(
        "{{ c.name }}(" + each("{{ k }}={{ ([v] | string)[1:-1] }}", ", ") + ")", between=", ", around=("[", "]")
    ),
    "marked strings": MARKED + template("<call>{{ c.name }}{{ w(c.arguments) }}</call>"),
    "channels": template(
        " to={{ c.name }}<|body|>{{ c.arguments | tojson }}",
        between="<|next|>",
        answer="<|final|><|body|>{{ m.content }}",
    ),
}


class Chatting(FunctionModel):
    """It writes `wanted`, and waits where it is overruled. `prompts` has the texts that it was given."""

    def __init__(self, source, wanted="", *, has_control=True, ends=("<eos>",), **options):
        names = dict.fromkeys([*ends, *(MARKER.findall(source + wanted) if has_control else ())])
        self.names = [name for name in names if "{" not in name and "'" not in name]
        control = {name: 256 + at for at, name in enumerate(self.names)}
        pieces = [*(bytes([byte]) for byte in range(256)), *[None] * len(control)]
        super().__init__(
            Vocabulary(pieces, [control[end] for end in ends], control), self._next, encode=self.tokenize, **options
        )
        self.template = chat_template({"default": source}, bos_token="", eos_token=ends[0])
        self.prompts, self.wanted = [], wanted

    def tokenize(self, text):
        parts = re.split(f"({'|'.join(map(re.escape, sorted(self.names, key=len, reverse=True)))})", text)
        control = self.vocabulary.control
        return [token for part in parts for token in ([control[part]] if part in control else part.encode())]

    def start(self, prompt_ids):
        self.prompts.append(
            b"".join(bytes([t]) if t < 256 else self.names[t - 256].encode() for t in prompt_ids).decode()
        )
        self._opening, self._target = len(prompt_ids), [*self.tokenize(self.wanted), 256]
        return super().start(prompt_ids)

    def _next(self, ids):
        at, scores = 0, np.zeros(len(self.vocabulary))
        for token in ids[self._opening :]:
            at += token == self._target[at] and at + 1 < len(self._target)
        scores[256], scores[self._target[at]] = 20, 40
        return scores
