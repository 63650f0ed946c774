"""Kernels are counted in a new process, since this one has long loaded them."""

import os
import subprocess
import sys

COUNTING = """
import sys
import numpy as np
import constrain
from constrain import Contains, JsonSchema, Regex
from tokenizer_index import Vocabulary, native

def loaded():
    return native.load.cache_info().currsize

vocabulary = Vocabulary([*(bytes([byte]) for byte in range(256)), b'":', b"ab", None, None], [258])
"""

OUTPUTS = """
constrain.compile(Regex("a"), vocabulary)
before = loaded()
schema = {"properties": {"a": {"pattern": "^é+$"}, "b": {"type": "array", "uniqueItems": True}}, "required": ["a", "b"]}
grammar = constrain.Lark('start: "(" start ")" | /[ab]+/')
model = constrain.FunctionModel(vocabulary, lambda ids: np.random.default_rng(len(ids)).normal(size=260))
for constraint in JsonSchema(schema), JsonSchema.exact(schema), grammar, grammar & Contains(["ab"]):
    constrain.generate(model, constraint, max_tokens=25)
    matchers = [constrain.compile(constraint, vocabulary).matcher(budget) for budget in (None, 25)]
    for rows in np.zeros((2, 9), np.int32), np.zeros((9, 2), np.int32).T:
        constrain.fill_bitmasks(matchers, rows)
        for kind in np.float16, np.float32, np.float64:
            for logits in np.zeros((2, 260), kind), np.zeros((2, 3, 260), kind)[:, -1], np.zeros((260, 2), kind).T:
                constrain.apply_bitmask(logits, rows)
                constrain.apply_bitmask(logits, np.frombuffer(rows.tobytes(), np.int32).reshape(2, 9))
assert loaded() == before == 1

masked = constrain.load(lambda ids: np.zeros((len(ids), 260), np.float32), tokenizer=vocabulary, mask_id=259)
before = loaded()
for constraint in Regex("(ab)+c"), JsonSchema({"enum": [1, "a"]}), grammar:
    constrain.generate(masked, constraint, max_tokens=8)
constrain.infill(masked, Regex("(ab)+c"), ["a", constrain.Hole(3), "c"])
assert loaded() == before == 3
"""


def run(script, **settings):
    command = [sys.executable, "-c", COUNTING + script]
    result = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_kernels_are_loaded_before_any_output_and_a_second_start_needs_no_numba(tmp_path):
    script, settings = OUTPUTS + "print('numba' in sys.modules)", {"NUMBA_CPU_NAME": "generic"}
    assert run(script, NUMBA_CACHE_DIR=str(tmp_path / "built"), **settings) == "True\n"
    moved = (tmp_path / "built").rename(tmp_path / "moved")
    assert run(script, NUMBA_CACHE_DIR=str(moved), **settings) == "False\n"
