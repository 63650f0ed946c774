"""Our reader of Lark's notation against Lark's own loader."""

import random
import subprocess
import sys
import warnings
from pathlib import Path

import lark
import pytest
from lark.load_grammar import load_grammar

import constrain
from constrain.automata.python_syntax import python_terminal
from constrain.cfg.grammar import terminals_of

IMPORTING = r"""%import common.NUMBER -> N
%import common (DIGIT, ESCAPED_STRING, WS)
%import unicode.WS_INLINE
!start: N pair{word, D} ESCAPED_STRING \
    // A comment.
    | (E | "a".."c" [/x+?/i])~2 -> other
?word.2: /[\\"]\x41\// | "\"\n\\"i
pair{left, right}: left right+
D.3: DIGIT "." | /[a-f]{2}/ DIGIT~2
E: ("e" | "ee" | /e+?f/) [D]
%extend DIGIT: "z"
%override N: "q" # Another.
%extend start: "!"
%ignore WS
%ignore "-" WS_INLINE
"""
EDITS = [*'()[]|?*+~.{},aB"/\\ix2#!_: \n', "..", "->", "\n |", "//", "%ignore ", "%extend ", "%override ", *[""] * 12]


def patterns(grammar):
    return {each.pattern.term for each in terminals_of(grammar._grammar) if each.regex is not None}


def larks_patterns(text, start="start"):
    terminals, _, _ = load_grammar(text, "grammar", [], False)[0].compile([start], set())
    return {python_terminal(each.pattern.to_regexp()).term for each in terminals if each.pattern.type == "re"}


@pytest.mark.parametrize(("name", "start"), [("lark", "start"), ("python", "file_input")])
def test_the_terminals_of_larks_own_grammars_are_larks(name, start):
    path = Path(lark.__file__).parent / "grammars" / f"{name}.lark"
    ours = constrain.Lark(path, start=start, indentation=name == "python")
    assert patterns(ours) == larks_patterns(path.read_text(encoding="utf-8"), start)


def test_a_changed_grammar_is_read_as_lark_reads_it():
    rng, read = random.Random(0), 0
    for _ in range(150):
        at = rng.randrange(len(IMPORTING))
        text = IMPORTING[:at] + rng.choice(EDITS) + IMPORTING[at + rng.randint(0, 1) :]
        with warnings.catch_warnings(action="ignore"):
            try:
                expected = larks_patterns(text)
            except Exception:  # Lark has no one kind of error.
                expected = None
            try:
                found = patterns(constrain.Lark(text))
            except constrain.UnsupportedError:
                continue
            except constrain.InvalidError:
                found = None
        assert found == expected, text
        read += found is not None
    assert 20 < read < 130


def test_lark_is_not_imported_to_read_a_grammar():
    code = "import sys, constrain; constrain.Lark('start: INT\\n%import common.INT'); print('lark' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "False\n"
