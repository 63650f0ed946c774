"""The ways in which a schema arrives: as YAML, against ruamel.yaml's own loader, and in a wrapper."""

import json
import random
import warnings
from contextlib import suppress
from decimal import Decimal
from typing import Any

from ruamel.yaml import YAML

from constrain import ConstraintError, JsonSchema
from constrain.schema.sources.json_text import decode, split_lines
from constrain.schema.sources.yaml_text import read_yaml
from fuzz.target import Choices, Target, encoded


def _agrees(ours: Any, theirs: Any) -> bool:
    """`theirs` has every scalar as a string, since ruamel.yaml's types are not those of YAML 1.2's core schema."""
    if isinstance(ours, dict):
        return isinstance(theirs, dict) and _agrees([*map(list, ours.items())], [*map(list, theirs.items())])
    if isinstance(ours, list):
        return isinstance(theirs, list) and len(ours) == len(theirs) and all(map(_agrees, ours, theirs))
    if isinstance(ours, str):
        return bool(json.dumps(ours) == json.dumps(theirs))  # A pair of surrogates equals its character.
    if ours is None or isinstance(ours, bool):
        return str(theirs).lower() in ({"null", "none", "~", ""} if ours is None else {str(ours).lower()})
    return bool(ours == int(theirs, 0) if theirs.startswith(("0x", "0o")) else Decimal(str(ours)) == Decimal(theirs))


def check_yaml(data: bytes) -> bool:
    text = decode(data)
    with warnings.catch_warnings(action="ignore"):
        with suppress(ConstraintError):
            JsonSchema(text).check()
        try:
            value = read_yaml(text, "text")
        except ConstraintError:
            return False
        json.dumps(value, default=str, allow_nan=False)
        if "<<" in text:
            return False
        try:
            expected = YAML(typ="base", pure=True).load("\n".join(split_lines(text)).removesuffix("\n") + "\n")
        except Exception:  # It takes no empty second document.
            return False
    assert _agrees(value, expected), expected
    return True


_INNER = {"type": "object", "required": ["marker"]}
_WRAPPER_KEYS = [
    "schema",
    "parameters",
    "input_schema",
    "function",
    "json_schema",
    "response_format",
    "format",
    "tools",
]
_OTHER_KEYS = ["type", "name", "text", "strict", "required", "properties", "$schema", "description"]
_LEAVES = [_INNER, "function", "json_schema", "json_object", "object", "f", True, None, [], {}, ["a"], 1]


def _wrapping(choices: Choices, depth: int) -> dict[str, Any]:
    def member() -> Any:
        kind = choices.below(4) if depth else 0
        if kind < 2:
            return choices.among(_LEAVES)
        return _wrapping(choices, depth - 1) if kind == 2 else [_wrapping(choices, depth - 1)]

    return {choices.among(_WRAPPER_KEYS + _OTHER_KEYS): member() for _ in range(1 + choices.below(3))}


def check_wrappers(data: bytes) -> bool:
    given = _wrapping(Choices(data), 6)
    real = given | {"type": "object"}
    assert JsonSchema(real).schema is real
    try:
        schema = JsonSchema(given).schema
        assert JsonSchema(schema).schema == schema, "what is inside is a wrapper still"
        JsonSchema(schema).check()
    except ConstraintError:
        return False
    keywords = {"type", "required", "properties", "$schema", *["format"] * isinstance(given.get("format"), str)}
    if schema is given and keywords.isdisjoint(given):
        assert _INNER not in [given.get(key) for key in _WRAPPER_KEYS[:6]], "a wrapper accepts everything"
    return schema is not given


YAML_TEXT = Target(
    check_yaml,
    encoded(
        "type: object\nproperties:\n  200: &a {enum: [no, 1.10, 0x1F, ~, 2024-01-01]}\n  b: *a\n",
        "%YAML 1.2\n---\nconst: |\n  text\ntitle: >-\n  a\n  b\n? k\n: !!str 1\nl:\n- \"\\ud83d\\ude00\"\n- ''\n...\n",
        "a: &a {x: 1}\nb:\n  <<: [*a]\n  y: .inf\n",
        '{"a": [1e3, true, null]}',
    ),
    (
        *[
            ": ",
            "- ",
            "\n  ",
            "&a ",
            "*a",
            "<<: ",
            "---\n",
            "...\n",
            "%YAML 1.1\n",
            "%TAG ! ",
            "|+\n",
            ">2\n",
            "? ",
            "# ",
        ],
        *[
            "!!str ",
            "!!int ",
            "!!float ",
            "!!map ",
            "! ",
            "!<",
            "\\U0001F600",
            "\\x41",
            "1e9",
            "0o7",
            "null",
            "é",
            "\r\n",
        ],
    ),
    longest=120,
)
WRAPPERS = Target(check_wrappers, [random.Random(seed).randbytes(30) for seed in range(100)], longest=60)
