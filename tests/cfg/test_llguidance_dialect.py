"""llguidance's dialect of Lark, beside llguidance itself."""

import pickle
import random
import re
import warnings

import llguidance
import pytest

import constrain
from constrain import Lark
from constrain.integrations.grammar_text import read_grammar
from support.dialects import AB, CALL, MARKED, NOTE, THINK, takes
from support.grammars import all_texts, assert_agrees, language
from support.positions import consistent_walk
from support.reference import checked_walk, vocabulary_from
from support.scripted_models import wanting


class _Bytes:
    tokens = (*(bytes([byte]) for byte in range(256)), b"\xff<eos>")
    eos_token_id, bos_token_id, special_token_ids = 256, None, (256,)

    def __call__(self, text):
        return list(text if isinstance(text, bytes) else text.encode())


THEIR_BYTES = llguidance.LLTokenizer(llguidance.TokenizerWrapper(_Bytes()))


def dialect(text, **options):
    return Lark(text, dialect="llguidance", **options)


def theirs(text):
    start = llguidance.LLMatcher(THEIR_BYTES, text, log_level=0)
    assert not start.is_error(), start.get_error()

    def accepts(candidate):
        matcher = start.deep_copy()
        return all(map(matcher.consume_token, candidate.encode())) and matcher.is_accepting()

    return accepts


@pytest.mark.parametrize(
    ("text", "alphabet"),
    [
        ('start: x{2,3} ";"{,1} "b"{2,}\nx: "a"', "ab;"),
        ('start: "a"~2 "b"~1..2 | "" | my-rule\n?my-rule: ";" -> other', "ab;"),
        ('start: A\nA: /[ab]+/ & ~("ab" | /b.*/) | ";"', "ab;"),
        ('start: head "b"\nhead[lazy]: /[ab;]*;/', "ab;"),
        ('start: head "b"\nhead[suffix=/;+a/]: /[ab]*/', "ab;"),
        ('start: head ";b"\nhead[stop=";"]: /[ab;]*/', "ab;"),
        ('start: head "b"\nhead[stop=";"]: /a*/', "ab;"),
        ('start: head "b"\nhead[stop=""]: /a*/', "ab"),
        ('start: (head "b")* TEXT\nTEXT: /[ab;]*/\nhead[lazy]: TEXT ";;"', "ab;"),
        ('start: "a" (head "b" | TEXT) | "b" TEXT\nTEXT: /[ab;]+/\nhead[lazy]: /a*;/', "ab;"),
        ('start: "a" "b"? ";"?\n%ignore " "', "ab; "),
        ('%llguidance {"allow_initial_skip": true}\nstart: "a" "b"\n%ignore " "', "ab "),
        ('start: "a" %lark { start: "b" "b"\n%ignore ";"\n} "a"\n', "ab;"),
        ('start: %regex {"substring_chunks": ["ab", ";", "a", "ab"]}', "ab;"),
        ('start: %regex {"substring_words": "ab; a  b"}', "ab; "),
        ('start: "[" %regex {"substring_chars": "abba"} "]"', "ab[]"),
        ('start: "a" %json {"type": "array", "items": {"const": 1}, "maxItems": 1}', "a[]1 "),
        (r'start: /[[:alpha:]&&[^b]]\x2e/ | "\/\x41" | /(?x) b b # c/ | "b"i', "ab./AB"),
        ('start: INT "." WORD\n%import common (INT, WORD)', "a1."),
        ('start: p::0\np::_: "" %if is_ones([0:2])\n | "a" p::set_bit(0) %if bit_clear(0)\n | "b" p::set_bit(1)', "ab"),
        ('start: n::0x3\nn::_: "a" n::decr([0:2]) %if and(gt(_, 1), not(bit_count_eq(_, 0))) | "b" %if le(_, 2)', "ab"),
    ],
)
def test_each_feature_means_what_it_does_to_llguidance(text, alphabet):
    assert assert_agrees(dialect(text), theirs(text), alphabet, max(3, 8 - max(3, len(alphabet))), text)


def random_grammar(draws, terminals):
    def part(depth, rule):
        if depth == 2 or draws.random() < 0.6:
            base = draws.choice([*terminals, *(f"r{later}" for later in range(rule + 1, 3))])
        else:
            base = draws.choice(["({})", "[{}]"]).format(options(depth + 1, rule))
        return base + draws.choice(["", "", "", "?", "*", "+", "{2}", "{,2}", "{1,}", "~1..2"])

    def options(depth, rule):
        return " | ".join(
            " ".join(part(depth, rule) for _ in range(draws.randint(1, 2))) for _ in range(draws.randint(1, 2))
        )

    rules = [f"{name}: {options(0, number)}" for number, name in enumerate(["start", "r1", "r2"])]
    return "\n".join([*rules, 'lazy[lazy]: /c[ab]*;/\nBOTH: /;[ab]{1,2};/ & ~";ab;"'])


@pytest.mark.parametrize("seed", range(30))
def test_random_grammars_agree_where_no_terminal_could_go_on_into_the_next(seed):
    text = random_grammar(random.Random(seed), ['"a"', '"b"', "lazy", "BOTH", '""'])
    assert_agrees(dialect(text), theirs(text), "abc;", 4, text)


@pytest.mark.parametrize("seed", range(20))
def test_otherwise_they_take_all_that_llguidance_takes(seed):
    text = random_grammar(random.Random(seed), ['"a"', '"ab"', "/a+/", "/[ab]b*/", '"a".."b"'])
    ours, other = language(dialect(text)), theirs(text)
    assert [each for each in all_texts("ab", 6) if other(each) and not ours(each)] == [], text


def test_a_terminal_may_end_where_llguidances_lexer_would_go_on():
    text = 'start: /a+/ "ab"'
    assert language(dialect(text))("aab")
    assert not theirs(text)("aab")


def test_ignore_once_bounds_a_gap():
    accepts = language(dialect('%llguidance {"ignore_once": true}\nstart: "a" "b"\n%ignore / {1,2}/'))
    assert [accepts(f"a{' ' * count}b") for count in range(4)] == [True, True, True, False]


@pytest.mark.parametrize(
    ("text", "good", "bad"),
    [
        ('start: <|note|> "a"', [NOTE, *b"a"], [*b"<|note|>a"]),
        ('start: <think> "a"', [THINK, *b"a"], [*b"a"]),
        ("start: <[257-258]>+ <[97,98]>", [CALL, NOTE, *b"b"], [CALL, *b"c"]),
        ("start: <[^97,257]> <|call|>", [AB, CALL], [*b"a", CALL]),
        ("start: <[*]> <|call|>", [NOTE, CALL], [*b"xy", CALL]),
        ('start: <[^257]>* <|call|> "a"', [AB, NOTE, NOTE, *b"x", CALL, *b"a"], [CALL, CALL, *b"a"]),
        ('start: "a" <|end|> | "ab"', [*b"a"], [*b"aa"]),
        ('start: x ";"\nx[max_tokens=2]: /[ab]*/', [AB, AB + 1, *b";"], [*b"aba;"]),
        ('start: x "."\nx[max_tokens=1, suffix=";;"]: /[ab]*/', [AB, *b";;."], [*b"ab;;."]),
        ('start: x "."\nx[max_tokens=2]: %json {"type": "string"}', [*b'"', AB, *b'".'], [*b'"ab".']),
    ],
)
def test_tokens(text, good, bad):
    constraint = dialect(text)
    assert takes(constraint, good)
    assert not takes(constraint, bad)
    for seed in range(2):
        consistent_walk(constraint, MARKED, random.Random(seed), 4)


def test_whole_masks_and_pickles():
    text = 'start: (head %json {"type": "integer"} ";")* TEXT\nTEXT: /[ab<=]*/\nhead[lazy, capture]: TEXT "<="'
    constraint = pickle.loads(pickle.dumps(dialect(text)))
    vocabulary = vocabulary_from(["ab<=12;b<<=3;a"], random.Random(0), 60)
    for seed in range(5):
        assert theirs(text)(checked_walk(constraint, vocabulary, random.Random(seed), 12, b"<="))


@pytest.mark.parametrize(
    ("text", "output", "value"),
    [
        ('start: "n=" count\ncount[capture]: /[0-9]+/', "n=15", {"count": "15"}),
        ('start: x | "b"\nx[capture="é"]: "a"', "b", {}),
        ("start: item+\nitem[capture]: /[a-z]+/ | /[0-9]+/", "ab1cd", {"item": ["ab", "1", "cd"]}),
        ('start: w "=" w\nw[capture]: /[a-zé]+/\n%ignore " "', "é  = b", {"w": ["é", "b"]}),
        (
            'start[capture]: x\nx[capture, suffix=/;+!/, stop_capture="end"]: /a*/',
            "a;;!",
            {"x": "a", "end": ";;!", "start": "a;;!"},
        ),
        ('start: x "," "z"\nx[capture, stop=","]: /.*/', "ab,z", {"x": "ab"}),
        ('start: sum\nsum[capture]: sum "+" N | N\nN: /[0-9]/', "1+2", {"sum": ["1", "1+2"]}),
        ('start: a\na: b | x\nb: a\nx[capture="__LIST_APPEND:xs"]: "x"', "x", {"xs": ["x"]}),
        (
            'start: j %lark { start: k\nk[capture]: "k" }\nj[capture]: %json {"type": "array"}',
            "[1]k",
            {"j": "[1]", "k": "k"},
        ),
        ("start: <[97]> x\nx[capture, max_tokens=9]: /b+/", "abb", {"x": "bb"}),
        ('start: x "," y\nx[capture, max_tokens=2]: /.*/\ny[capture]: /.*/', "ab,c,d", {"x": "ab", "y": "c,d"}),
    ],
)
def test_captures_are_the_value(text, output, value):
    generation = constrain.generate(wanting(output), dialect(text))
    assert (generation.text, generation.value) == (output, value)


def test_a_long_output_is_parsed_and_a_forced_one_too():
    constraint = dialect('start: list\nlist: item list | ""\nitem[capture]: /[0-9]+;/')
    assert len(constraint.parse("12;" * 600)["item"]) == 600
    assert constrain.generate(wanting("12;" * 9), constraint, max_tokens=7).value == {"item": ["12;", "12;"]}


def test_another_constraint_is_named_with_an_at_sign():
    accepts = language(dialect('start: "=" @value', embed={"value": constrain.JsonSchema(int)}))
    assert (accepts("=12"), accepts("=a")) == (True, False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('start: "a" & "b"', "column 8: & joins terminals"),
        ('start: A\nA: "a" A', "line 2, column 8: the terminal 'A' contains itself"),
        ("start: /(/", "column 8: in /(/, unclosed group"),
        ('start: x\nx[lazy]: start "a"', "start is not a regular language"),
        ('start: x\nx[quick]: "a"', "'quick' is not an option"),
        ('start: %json {"type": }', "column 23: the JSON after %json is malformed"),
        ('start: %json {"minimum": "1"}', "column 8, #/minimum"),
        ("start: @other", "Pass embed="),
        ("start: <|lost|>", "no token of this name"),
        ("start: <[999]>", "ends at 262"),
        ('start: <|end|> "a"', "it is an EOS"),
        ('start: p\np::_: "a" %if true', "takes a parameter"),
        ('start: p::0\np::_: "a" p::incr(_) | ""', "more than 20,000 values"),
        ('start: A\nA.2: "a"', "no templates and no priorities"),
        ('%llguidance {"allow_invalid_utf8": true}\nstart: "a"', "always valid UTF-8"),
        ("start: " + "(" * 99, "nests more than 30 deep"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(constrain.ConstraintError, match=re.escape(message)):
        constrain.compile(dialect(text), MARKED)


def test_with_no_dialect_lark_comes_first_and_a_difference_is_a_warning():
    with warnings.catch_warnings(action="error"):
        assert language(Lark('start: "a"{2}'))("aa")
        assert language(Lark(r"start: /\x41[a-c]/"))("Ab")
        assert language(Lark(r"start: /[^\x00-\x1f]\/\u00e9/"))("a/é")
        assert language(Lark(r"start: /a\x2eb/", dialect="lark"))("axb")
        assert language(Lark('start: A\nA.2: /".*?"/'))('"a"')
    for text, output in (r"start: /a\x2eb/", "axb"), (r'start: "a\/b"', r"a\/b"), ("start: /a+?/", "a"):
        with pytest.warns(UserWarning, match="line 1, column 8: llguidance reads .* otherwise than Lark"):
            assert language(Lark(text))(output)
    with pytest.raises(constrain.InvalidError, match="line 2, column 4: the rule 'y' is not defined"):
        Lark("start: x{2}\nx: y")
    with pytest.raises(constrain.InvalidError, match='Pass dialect="llguidance"'):
        Lark('start: "a"{2}', dialect="lark")


def test_an_alternative_that_never_ends_is_dropped_and_a_temperature_is_reported():
    with pytest.warns(UserWarning, match="line 2, column 1: the rule 'spin' can never finish"):
        grammar = Lark('start: "ok" | spin | "no" spin*\nspin: "." spin')
    assert_agrees(grammar, {"ok", "no"}.__contains__, "okn.", 3)
    with pytest.warns(UserWarning, match="temperature, which is not applied"):
        dialect('start[temperature=0.5]: "a"')


def test_a_server_reads_this_dialect_and_falls_back_to_larks():
    def served(text):
        return language(read_grammar(text, limits=constrain.Limits()))

    assert not served(r"start: /a\x2eb/")("axb")
    assert served('start: pair{"a"}\npair{x}: x x')("aa")
    assert not served('start: /".*?"/')('"a"b"')
    blocks = 'start: "if" _NL _INDENT "x" _NL _DEDENT\n_NL: /\\n */\n%declare _INDENT _DEDENT'
    assert (served(blocks)("if\n  x\n"), served(blocks)("if\nx\n")) == (True, False)
    with (
        pytest.raises(constrain.UnsupportedError, match="Set the request's temperature"),
        pytest.warns(match="temperature"),
    ):
        served('start[temperature=0.5]: "a"')
