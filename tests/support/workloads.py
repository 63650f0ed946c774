"""Constraints that between them use every front end, and walks whose masks can be compared."""

import random
import sys

import constrain
from constrain import Excludes, JsonSchema, Lark, Regex, Text
from constrain.automata import search
from support.reference import allowed, vocabulary_from

SCHEMA = {
    "type": "object",
    "properties": {
        "id": {"type": "integer", "minimum": 7, "multipleOf": 3},
        "code": {"type": "string", "pattern": "^[a-c]+-(?!0)[0-9]+$", "maxLength": 9},
        "tags": {"type": "array", "items": {"enum": ["a", "b", "ab"]}, "uniqueItems": True, "minItems": 2},
        "next": {"oneOf": [{"$ref": "#"}, {"required": ["id", "other"]}]},
    },
    "required": ["id", "code", "tags"],
}
SAMPLE = '{"id": 12, "code": "ab-1", "tags": ["a", "b"], "next": null} (1 + 22) SELECT a FROM t\nif x:\n  y\nEND'
SUMS = 'start: value | start " + " value\n?value: number | "(" start ")"'
BLOCKS = (
    'start: line+\nline: NAME _NL | "if " NAME ":" _NL _INDENT line+ _DEDENT\n'
    "NAME: /[xy]/\n_NL: /\\n */\n%declare _INDENT _DEDENT"
)

MAKERS = {
    "schema": lambda: JsonSchema(SCHEMA),
    "exact schema": lambda: JsonSchema.exact(SCHEMA, whitespace="compact"),
    "regex": lambda: Regex(r"(?!ab)(\w{2,9}[ ,]){3}é+"),
    "embedding": lambda: Lark(SUMS, embed={"number": JsonSchema({"type": "integer", "maximum": 30})}),
    "blocks": lambda: Lark(BLOCKS, indentation=True),
    "combination": lambda: Text(stop="END", max_tokens=3) + (JsonSchema(list[int]) & Excludes("22")).repeat(1, 2),
}


def new_vocabulary():
    return vocabulary_from([SAMPLE], random.Random(0), count=150, longest=6)


def walk(compiled, seed, length=14, attempt=lambda call, *arguments: call(*arguments)):
    """All that a matcher says on a seeded walk. `attempt` makes each call."""
    matcher, rng, vocabulary = compiled.matcher(), random.Random(seed), compiled.vocabulary
    said = []
    for _ in range(length):
        accepting, mask = attempt(matcher.is_accepting), sorted(attempt(allowed, matcher, vocabulary))
        said.append((accepting, mask, attempt(matcher.completion)))
        guided = attempt(matcher.completion_tokens)[:1] if rng.random() < 0.5 else []
        token = rng.choice(guided or mask)
        assert attempt(lambda token: matcher.fork().advance(token), token)
        assert matcher.advance(token)
    return said


def forget_everything():
    """Empty the caches that the whole process shares, so that the next work is done from the start."""
    for name, module in list(sys.modules.items()):
        if name.startswith(("constrain.automata.", "constrain.engine.", "constrain.schema.")) and "unicode" not in name:
            for value in vars(module).values():
                if hasattr(value, "cache_clear") and value.__module__ == name:
                    value.cache_clear()
    search._liveness.clear()
    search._distances.clear()


def compiled_afresh(name, limits=None):
    forget_everything()
    return constrain.compile(MAKERS[name](), new_vocabulary(), limits=limits)
