"""What llama.cpp and XGrammar add to GBNF. Each grammar is held to a regex of the same language."""

import re

import pytest

import constrain
from constrain import Gbnf
from support.dialects import AB, CALL, MARKED, NOTE, takes
from support.grammars import assert_agrees


@pytest.mark.parametrize(
    ("text", "pattern", "alphabet"),
    [
        (r'root ::= [^\0-\x1f\?] "\e\a\v\f\b"? [\^\|\$]', r"[^\0-\x1f?](\x1b\a\v\f\x08)?[\^|$]", "a\t?|"),
        ('root ::= key ":"\nkey ::= "a"{1, -1} (=(":" [b]*))', "a+:", "ab:"),
        ('root ::= a.b c . c\na.b ::= "a"\nc ::= "b"', "(?s)ab.b", "ab"),
        ('root ::= Regex("a")\nRegex ::= "b"', "ba", "ab"),
        (r'root ::= Regex("^a.\\d$") | Regex("b.", flags="i")', r"a(?s:.)[0-9]|[bB].", "aB1\n"),
        ('root ::= Regex(".+", json_string=true)', r'[^"\\\x00-\x1f]+', 'a"\n'),
        ('root ::= Substring("ab", "", "c")', "(ab)?c?", "abc"),
        ('root ::= x "b"*\nx[lazy] ::= y "b"\ny ::= "a" y | ""', "a*b+", "ab"),
        ('root ::= x ";"\nx[max_chars=2, capture="q"] ::= [ab]*', "[ab]{0,2};", "ab;"),
        ('root ::= TagDispatch(("<<", x), excludes=("bb",))\nx ::= "a"', r"(?s)((?!<<|bb).|<<a)*", "ab<"),
        ('root ::= TagDispatch(("<", x), loop_after_dispatch=false)\nx ::= "a"', "[^<]*(<a)?", "ab<"),
    ],
)
def test_a_feature(text, pattern, alphabet):
    assert assert_agrees(Gbnf(text), re.compile(pattern).fullmatch, alphabet, 5, text)


@pytest.mark.parametrize(
    ("text", "good", "bad"),
    [
        ("root ::= <|note|> !<|call|>* <[257]>", [NOTE, AB, NOTE, CALL], [NOTE, CALL, CALL]),
        ("root ::= Token(97, 258) ExcludeToken(257, 98)", [NOTE, AB], [*b"ab"]),
        ('root ::= TokenTagDispatch((257, x), excludes=(258,))\nx ::= "a"', [AB, CALL, *b"ab"], [CALL, *b"b"]),
        ('root ::= x "."\nx[max_tokens=2] ::= [ab]*', [AB, AB, *b"."], [*b"aba."]),
    ],
)
def test_tokens(text, good, bad):
    assert takes(Gbnf(text), good)
    assert not takes(Gbnf(text), bad)


def test_captures():
    grammar = Gbnf('root ::= item ("," item)*\nitem[capture="number"] ::= [0-9]+')
    assert grammar.parse("1,22") == {"number": ["1", "22"]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("root ::= Regex(1)", "not the arguments of Regex"),
        ('root ::= Regex("(")', "column 10: in Regex"),
        ('root ::= TagDispatch(("a", lost))', "'lost' is not defined"),
        ('root[fast] ::= "a"', "the option 'fast' is not known"),
        ('root[lazy] ::= "(" root ")" | "a"', "is not regular"),
        ('root ::= Substring("a"', "a ',' or a ')' was expected"),
        ("root ::= <[2-1]>", "not a range of token ids"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(constrain.ConstraintError, match=re.escape(message)):
        constrain.compile(Gbnf(text), MARKED)
