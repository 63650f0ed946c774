"""Longest match, indentation, and other constraints as rules."""

import json
import os
import pickle
import random
from functools import cache
from pathlib import Path

import lark
import pytest
from lark.indenter import PythonIndenter

import constrain
from constrain import Gbnf, JsonSchema, Lark, Regex, Text, UnsupportedError
from support.grammars import TreeIndenter, assert_agrees, language, parses_with, random_text, word_vocabulary
from support.reference import BYTES, checked_walk, vocabulary_from

PYTHON = Path(lark.__file__).parent / "grammars" / "python.lark"


def test_a_keyword_does_not_end_inside_a_word():
    source = 'start: "SELECT" NAME\nNAME: /[A-Za-z]+/\n%ignore " "'
    assert language(Lark(source))("SELECTname")
    takes = language(Lark(source, longest_match=True))
    assert takes("SELECT name")
    assert not takes("SELECTname")


def test_a_keyword_beats_a_name_only_where_it_is_expected():
    takes = language(Lark('start: "if" NAME | NAME "=" NAME\nNAME: /[a-z]+/\n%ignore " "', longest_match=True))
    assert [text for text in ["if x", "if=x", "iffy=x", "x=if"] if takes(text)] == ["if x", "iffy=x", "x=if"]


def test_a_higher_priority_takes_the_same_text():
    takes = language(Lark('start: HEX "h" | DEC "!"\nHEX: /[0-9a-f]+/\nDEC.2: /[0-9]+/', longest_match=True))
    assert [text for text in ["1!", "1h", "1ah"] if takes(text)] == ["1!", "1ah"]


@pytest.mark.parametrize(
    ("source", "alphabet"),
    [
        ("start: (NAME | INT)+\nNAME: /a[a1]*/\nINT: /1+/", "a1"),
        ('start: "a" NAME | NAME "=" NAME\nNAME: /[ab]+/\n%ignore " "', "ab= "),
        ('start: N ("<" N | "<<" "!" | "<" "<" N)\nN: /1+(<1)?/', "1<!"),
        ('start: "(" start ")" | W W W | W\nW: /w+/\n%ignore /#[^)]*/', "()w#"),
    ],
)
def test_longest_match_reads_as_a_lexer_does(source, alphabet):
    assert assert_agrees(Lark(source, longest_match=True), parses_with(lark.Lark(source, parser="lalr")), alphabet, 5)


def test_terminals_that_can_never_be_told_apart_leave_no_text():
    with pytest.raises(constrain.UnsatisfiableError, match="%ignore a separator"):
        constrain.compile(Lark("start: W W\nW: /w+/", longest_match=True), BYTES)


@pytest.mark.parametrize(
    ("rules", "alphabet", "longest"),
    [
        ('start: tree+\ntree: "a" _NL [_IN tree+ _OUT]', "a\n ", 8),
        ('start: _NL* tree\ntree: ("a" | "(" "a"* ")") _NL [_IN tree _OUT]', "a\n\t()", 5),
        ('start: "a" _NL _IN "a" _NL "a" _NL _OUT "a"', "a\n\t ", 6),
    ],
)
def test_indentation_reads_as_an_indenter_does(rules, alphabet, longest):
    source = rules + "\n_NL: /(\\n[\\t ]*)+/\n%declare _IN _OUT"
    parses = parses_with(lark.Lark(source, parser="lalr", postlex=TreeIndenter()))
    ours = Lark(source, indentation=TreeIndenter())
    assert_agrees(ours, lambda text: parses(text) and not text.endswith((" ", "\t")), alphabet, longest)
    rng = random.Random(0)
    vocabulary = vocabulary_from(["a\n  a\n\t a\n\n  a\na\n(\n a)\n"], rng, count=100, longest=6)
    assert all(parses(checked_walk(ours, vocabulary, rng, 8)) for _ in range(10))


def test_the_newline_terminal_may_have_either_usual_name():
    source = 'start: "a" _NL _INDENT "b" _NL _DEDENT\n_NL: /\\n */\n%declare _INDENT _DEDENT'
    assert constrain.compile(Lark(source, indentation=True), BYTES).matcher().completion() == b"a\n b\n"


@pytest.fixture(scope="module")
def python():
    return Lark(PYTHON, start="file_input", indentation=True)


def test_python_takes_modules_of_the_standard_library(python):
    takes = language(python)
    for name in ["bisect", "colorsys", "copy", "fnmatch", "glob", "heapq", "keyword", "shlex", "stat", "textwrap"]:
        assert takes((Path(os.__file__).parent / f"{name}.py").read_bytes()), name
    for text in "if x:\ny\n", "if x:\n  y\n z\n", "x\n  y\n", "importx y\n", "x = (\n", "x = 012\n", "x = 'a\nb'\n":
        assert not takes(text), text


def test_lark_parses_walks_through_python(python):
    parser = lark.Lark(PYTHON.read_text(), parser="lalr", start="file_input", postlex=PythonIndenter())
    words = ["if", "x", ":\n ", "\n", "\n  ", "def", "(", ")", "[", "]", "1", "'s'", "else", "=", ",", "try", "pass"]
    vocabulary, rng = word_vocabulary(words), random.Random(0)
    compiled = constrain.compile(python, vocabulary)
    for _ in range(40):
        parser.parse(random_text(compiled, rng, 25))
    checked_walk(python, vocabulary, rng, 30, favoured=b":\n(")


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ('start: "a" _NL _IN "a"\n_NL: /\\n */', "does not pair"),
        ('start: "(" _NL ")"\n_NL: /\\n */', "between brackets"),
        ('start: "a" _NL\n_NL: /\\n+/', "run of blanks"),
        ('start: "a"', "needs the terminal _NL"),
    ],
)
def test_indentation_that_could_strand_a_decoder_is_refused(source, words):
    with pytest.raises(constrain.ConstraintError, match=words):
        Lark(source + "\n%declare _IN _OUT", indentation=TreeIndenter())


POINT = JsonSchema({"type": "object", "properties": {"x": {"type": "integer"}}, "required": ["x"]})


@pytest.mark.parametrize(
    "grammar",
    [
        Lark('start: "[" start ("," start)* "]" | point', embed={"point": POINT}),
        Lark('start: "[" start ("," start)* "]" | POINT\n%declare POINT', embed={"POINT": POINT}, longest_match=True),
        Gbnf('root ::= "[" root ("," root)* "]" | point\npoint ::= "replaced"', embed={"point": POINT}),
    ],
)
def test_a_schema_as_a_rule(grammar):
    text, takes, rng = '[{"x": 1},[{"x": -20}],{"x": 3}]', language(grammar), random.Random(0)
    assert takes(text)
    assert not any(map(takes, ['[{"x": "1"}]', "[{}]", '[{"x": 1}', "replaced"]))
    for length in range(12):
        json.loads(checked_walk(grammar, vocabulary_from([text], rng, count=150), rng, length))


@pytest.mark.parametrize("longest_match", [False, True])
@pytest.mark.parametrize("ignored", ["/#[^\\n]*/\n%ignore /\\n/", "/#.*|\\n/", "/#.*#/"])
def test_the_rest_of_a_comment_is_never_read_as_code(ignored, longest_match):
    source = f'start: "a" b\n%ignore {ignored}\nb: "b"'
    parser = lark.Lark(source, lexer="dynamic_complete")

    @cache
    def is_valid(text):
        try:
            return bool(parser.parse(text))
        except lark.UnexpectedInput:
            return False

    plain = Lark(source, longest_match=longest_match)
    assert len(assert_agrees(plain, is_valid, "ab#\n", 5)) > 5
    checked_walk(plain, vocabulary_from(["a#b\nb#a#\n"], random.Random(0), count=40), random.Random(0), 10, b"#\n")
    if "#/" not in ignored:  # The demand of a comment that has closed does not reach into a constraint.
        assert_agrees(Lark(source, longest_match=longest_match, embed={"b": Regex("b")}), is_valid, "ab#\n", 5)


def test_a_grammar_inside_a_grammar_and_before_other_text():
    inner = Gbnf('root ::= "(" root ")" | "a"+')
    grammar = Lark('start: inner ("a" inner)* maybe', embed={"inner": inner, "maybe": Regex("b?")}) + Regex("b")
    same = lark.Lark('start: i ("a" i)* "b"? "b"\ni: "(" i ")" | "a"+')
    assert assert_agrees(grammar, parses_with(same), "()ab", 5)
    rng = random.Random(0)
    for length in range(10):
        same.parse(checked_walk(grammar, vocabulary_from(["((aa))a(a)aaabb"], rng, count=80), rng, length))


def test_embedded_text_keeps_its_limit_on_tokens():
    takes = language(Lark('start: ("<" note)+', embed={"note": Text(stop=">", max_tokens=3)}))
    assert takes("<abc><d>")
    assert not takes("<abc><defg>")


def test_validation_reads_an_embedded_schema_exactly():
    grammar = Lark('start: "at " point', embed={"point": POINT})
    assert not language(grammar)('at { "x":1 }')
    assert constrain.validate('at { "x":1 }', grammar)


def test_a_grammar_can_be_sent_to_another_process():
    grammar = pickle.loads(pickle.dumps(Lark('start: "at" p\n%ignore " "', embed={"p": Gbnf("root ::= [0-9]")})))
    assert [text for text in ["at 1", "at x"] if language(grammar)(text)] == ["at 1"]


def test_grammars_combine_like_any_constraint():
    brackets = Gbnf('root ::= "(" root* ")"')
    takes = language((brackets + ";").repeat(1, 2) & Regex(r".{6}"))
    assert [text for text in ["();();", "(());", "((((((", "();"] if takes(text)] == ["();();"]


def test_embeddings_that_cannot_be_enforced_are_refused():
    with pytest.raises(UnsupportedError, match="cannot see into"):
        Lark("start: /a(?!b)/ x", embed={"x": Regex("b")})
    with pytest.raises(UnsupportedError, match="can follow itself"):
        language(Lark("start: x*", embed={"x": Regex("b?")}))
    with pytest.raises(constrain.InvalidError, match="does not use 'y'"):
        Lark('start: "a"', embed={"y": Regex("b")})
    with pytest.raises(constrain.InvalidError, match="Wrap it in JsonSchema"):
        Lark("start: x", embed={"x": {"type": "integer"}})
