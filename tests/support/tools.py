"""Tools, and a vocabulary with their markers."""

from support.reference import BYTES
from tokenizer_index import Vocabulary

NAMES = ["<tool_call>", "</tool_call>", "<|python_tag|>", "</think>"]

MARKED = Vocabulary([*BYTES.tokens, *[None] * 4], [256], {name: 257 + at for at, name in enumerate(NAMES)})

PARAMETERS = {
    "type": "object",
    "properties": {"a": {"$ref": "#/$defs/n"}, "note": {"type": "string"}},
    "required": ["a"],
    "$defs": {"n": {"type": "integer"}},
}

ADD = {"type": "function", "function": {"name": "add", "description": "Add up.", "parameters": PARAMETERS}}

NOW = {"type": "function", "name": "now"}
