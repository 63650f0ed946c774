"""Tokens that hold many terminals: their masks and bounds, and the work that they take."""

import random
import re

import lark
import pytest

import constrain
from constrain import Lark
from constrain.automata import python_regex
from constrain.cfg.lexer import scanner, scans
from constrain.cfg.parser import masks
from constrain.engine.compiled import dfa_of
from constrain.engine.protocol import UNKNOWN
from constrain.engine.scan import masks as sparse
from constrain.engine.scan.language import start_node
from support.grammars import TreeIndenter, assert_agrees, calls_in, parses_with
from support.positions import assert_bound_holds, consistent_walk, taken_by_advance, with_slack
from support.random_grammars import REACHING, random_bnf
from support.reference import BYTES, allowed, checked_walk, vocabulary_from
from tokenizer_index.codec import BETWEEN
from tokenizer_index.trie import unpack

SIGNS = r"""
start: (sum ";")+
sum: unary (("+" | "-") unary)*
unary: ("-" | "--" | "+") unary | postfix
postfix: /[a-z]+/ | "(" sum ")" | postfix "--"
%ignore /[ \n]+/
%ignore /#[^\n]*/
"""
BLOCKS = r"""
start: _NL* line+
line: (item+ _NL | item ":" _NL _IN line+ _OUT) ["end"]
item: /[a-d]+/ | "(" item* ")" "!"
_NL: /(\n[\t ]*)+/
%ignore " "
%declare _IN _OUT
"""


@pytest.fixture(params=["as it is", "by kernels", "without summaries"])
def _each_way(request, monkeypatch):
    """A small vocabulary would never reach the code for large sets of tokens, nor for long ones."""
    if request.param == "by kernels":
        monkeypatch.setattr(scanner, "_FEW_NODES", 0)
        monkeypatch.setattr(scans, "_MANY_EXITS", 5)
        monkeypatch.setattr(masks, "_FEW_BYTES", 0)
        monkeypatch.setattr(sparse, "_DENSE_FROM", 4)
    elif request.param == "without summaries":
        monkeypatch.setattr(masks, "_DEEPEST", 0)


def check_bounds(grammar, vocabulary, text):
    compiled = constrain.compile(grammar, vocabulary)
    return [assert_bound_holds(compiled, list(text.encode()[:end])) for end in range(len(text))]


@pytest.mark.usefixtures("_each_way")
@pytest.mark.parametrize("longest_match", [False, True])
def test_runs_of_signs_and_brackets(longest_match):
    grammar, rng = Lark(SIGNS, longest_match=longest_match), random.Random(0)
    texts = ["a" + "-" * 30 + ";b" + "-" * 21 + "c)--);", "((a--)))+-+(-(b));  \n # é\n  ab  -- ;"]
    vocabulary = vocabulary_from(texts, rng, count=120, longest=24)
    for _ in range(3):
        text = checked_walk(grammar, vocabulary, rng, 6, favoured=b"(-")
    assert max(check_bounds(grammar, vocabulary, text[:12])) < UNKNOWN


@pytest.mark.usefixtures("_each_way")
def test_tokens_that_cross_lines_and_close_brackets():
    grammar, rng = Lark(BLOCKS, indentation=TreeIndenter()), random.Random(0)
    text = "a:\n  (b(\n)!\n)!\n  c:\n\t\t d\n  end a\nb\n"
    vocabulary = vocabulary_from([text, ")!)!\n)!\n a:\n" + " " * 40], rng, count=150, longest=14)
    for _ in range(4):
        checked_walk(grammar, vocabulary, rng, 8, favoured=b":(")
    assert sum(bound < UNKNOWN for bound in check_bounds(grammar, vocabulary, text)) > len(text) / 2
    consistent_walk(grammar, vocabulary, rng, 6, slack=6)


def test_blanks_that_start_a_line_leave_room_for_what_follows_the_grammar():
    source = 'start: "a:" _NL _IN BODY _NL _OUT\n_NL: /\\n */\n%declare _IN _OUT'
    grammar = Lark(source, indentation=TreeIndenter(), embed={"BODY": constrain.Regex("b")})
    vocabulary = type(BYTES)([*BYTES.tokens[:-1], *[b" " * size for size in range(2, 17)], None], eos_ids=[271])
    matcher = with_slack(constrain.compile(grammar + "!" * 60, vocabulary), b"a:\n ", 0)
    assert allowed(matcher, vocabulary) == taken_by_advance(matcher, vocabulary) == {ord("b")}


@pytest.mark.usefixtures("_each_way")
def test_random_grammars():
    rng, checked = random.Random(1), 0
    while checked < 12:
        source = random_bnf(rng, REACHING)[2] + rng.choice(["", "%ignore T0\n"])
        vocabulary = vocabulary_from(["abcabccbaaabbbcacc"], rng, count=50, longest=6)
        try:
            grammar = Lark(source, longest_match=rng.random() < 0.3)
            text = checked_walk(grammar, vocabulary, rng, 3)
        except constrain.UnsatisfiableError:
            continue
        checked += len(text) > 2
        check_bounds(grammar, vocabulary, text[:4])


def test_no_token_is_read_again_for_each_state():
    vocabulary = type(BYTES)([*BYTES.tokens[:-1], *[b"-" * size for size in range(2, 300)], None], eos_ids=[554])
    compiled = constrain.compile(Lark(SIGNS), vocabulary)
    matcher = compiled.matcher()
    for byte in b"(a-(b--":
        assert matcher.advance(byte)
        assert len(allowed(matcher, vocabulary)) > 298
    assert not any(dependent for _, _, dependent in dfa_of(compiled).masks.values())


def test_a_terminal_that_cannot_end_a_block_strands_no_output():
    source = 'start: line+\nline: ("a" _NL | "b" _NL _IN line+ _OUT) ["e"]\n_NL: /(\\n *)+/\n%declare _IN _OUT'
    parses = parses_with(lark.Lark(source, parser="lalr", postlex=TreeIndenter()))

    def is_valid(text):  # Lark also closes blocks at the end of the text, in the middle of a line.
        return parses(text) and text.rpartition("\n")[2] in ("", "e")

    assert_agrees(Lark(source, indentation=TreeIndenter()), is_valid, "abe\n ", 6)


def test_a_terminal_that_cannot_end_a_block_makes_the_others_no_dearer():
    def work(source):
        matcher = constrain.compile(Lark(source, indentation=TreeIndenter()), BYTES).matcher()

        def write():
            for byte in b"a:\n b:\n  (c (d)! a)! b\n  a\n":
                allowed(matcher, BYTES)
                assert matcher.advance(byte)

        return calls_in(write)

    assert work(BLOCKS) < 2 * work(BLOCKS.replace('["end"]', ""))


@pytest.mark.usefixtures("_each_way")
def test_a_scan_below_nested_nodes_names_each_undecided_token():
    words = b"a", b"ab", b"ab)", b"b", b"b;", b"c+", b"d", b";"
    pieces = [blanks + word for blanks in (b" ", b"  ", b"   ") for word in words]
    vocabulary = type(BYTES)([*pieces, None], eos_ids=[len(pieces)])
    trie = dfa_of(constrain.compile(constrain.Regex(" a"), vocabulary)).trie
    blanks = trie.view([node for node in range(1, len(trie.depth)) if not trie.path(0, node).strip()])
    name = start_node(python_regex("[a-z]+"), constrain.Limits())
    scan = scans.scan_terminal(name, BETWEEN, blanks, python_regex("[ -~]*"))
    expected = [piece for piece in pieces if re.fullmatch(rb" +[a-z]+[^a-z]", piece)]
    assert sorted(pieces[token] for token in unpack(scan.undecided)) == sorted(expected)
