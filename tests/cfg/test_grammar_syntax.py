"""What the two notations can say, how files are read, and what a faulty grammar is told."""

import pickle
from functools import partial

import pytest

import constrain
from constrain import Gbnf, InvalidError, Lark, UnsatisfiableError, UnsupportedError
from support.grammars import language
from support.public_data import small_cases

ONLY_LARK = partial(Lark, dialect="lark")


@pytest.mark.parametrize("kind", [Lark, Gbnf])
def test_small_cases(kind):
    cases = small_cases(kind.__name__.lower())
    assert cases
    for case in cases:
        takes = language(kind(case["source"]))
        assert all(map(takes, case["accept"])), case["id"]
        assert not any(map(takes, case["reject"])), case["id"]


@pytest.mark.parametrize(
    ("grammar", "valid", "invalid"),
    [
        (lambda: Lark('start: a\na: "x"\n%override a: "y"\n%extend a: "z"'), "y z", "x"),
        (lambda: Lark('start: t{u, "x"}\nt{f, v}: f{v} f{"y"}\nu{v}: "(" v ")"'), "(x)(y)", "(x)(x)"),
        (lambda: Lark('!start: _a -> one\n  | b\n_a.2: "a"\n?b: "b"~0..1 "c"'), "a c bc", "b bbc"),
        (lambda: Lark('start: B\nA: B\n%declare B\n%override A: "a"\n%override B: A A'), "aa", "a"),
        (lambda: Lark("start: C_COMMENT+\n%import common.C_COMMENT"), "/*a*//***/", "/*a*/*/ /*/"),
        (lambda: Lark("start: N\n%import common.INT -> N"), "12", "a"),
        (lambda: Lark('start: /a.b/s /c/i /d  e/x "\\u00e9"i'), "a\nbCdeÉ", "a\nbcdee"),
        (lambda: Lark('start: "ask"i'), "aSK", "aſk as\u212a"),
        (lambda: Lark('start: "<" /a*/ ">"'), "<> <aa>", "<"),
        (lambda: Lark(r"start: /\bif\b/ /\w+/" + '\n%ignore "-"'), "if-x", "ifx"),
        (
            lambda: Lark('start: ("ab" | "c")~37..1000\n%ignore " "'),
            f"{'c' * 37} {'ab' * 1000}",
            f"{'c' * 36} {'c' * 1001}",
        ),
        (lambda: Gbnf('root ::= . [^a] x-y_1{,2}\nx-y_1 ::= "\\n"'), "éb éb\n\n", "éa éb\n\n\n"),
        (lambda: Gbnf('root ::=\n  "a"\n  "b" |\n  "c"*+'), "ab ccc", "a"),
        (lambda: Gbnf('root ::= [0-9] ("," root)? | "-" root | root "!"'), "1 -1,-2!!", "1, !"),
        (lambda: Gbnf('top ::= "(" top ")" top |', start="top"), "()(())", ")("),
    ],
)
def test_notation(grammar, valid, invalid):
    takes = language(grammar())
    assert [text for text in valid.split(" ") if not takes(text)] == []
    assert [text for text in invalid.split(" ") if takes(text)] == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_files_read_the_same_however_they_were_saved(tmp_path, encoding):
    (tmp_path / "lib").mkdir()
    for name, text in {
        "main.lark": "// é\n%import .near.word\n%import far.MARK\nstart: word \\\n MARK\n",
        "near.lark": 'word: "é"\n    | "b"\n',
        "lib/far.lark": 'MARK: "!"\n',
        "main.gbnf": '# é\nroot ::= "é"\n  "!"\n',
    }.items():
        (tmp_path / name).write_bytes(text.replace("\n", "\r\n").encode(encoding))
    for grammar in Lark(tmp_path / "main.lark", import_paths=[tmp_path / "lib"]), Gbnf(tmp_path / "main.gbnf"):
        assert language(grammar)("é!")


@pytest.mark.parametrize(
    ("kind", "text", "error", "place", "words"),
    [
        (Lark, 'start: "a"\n  | "b" valeu\nvalue: "c"', InvalidError, (2, 9), "write 'value'"),
        (Lark, '// X\nstart: A\nA: "X" X', InvalidError, (3, 8), "'X' is not defined"),
        (Lark, 'start: "a"\n%ignore WS', InvalidError, (2, 9), "'WS' is not defined"),
        (Lark, 'start: "a" loop\nloop: "(" loop ")"', UnsatisfiableError, (2, 1), "'loop' can never finish"),
        (Lark, 'start: "a" /(b)\\1/', UnsupportedError, (1, 12), "backreference"),
        (Lark, "start: A\nA: /[b-a]/", InvalidError, (2, 1), "bad character range"),
        (Lark, 'start: A\nA: /(/ | "b"', InvalidError, (2, 1), "this terminal"),
        (Lark, "start: /(a*)*?b/", UnsupportedError, (1, 8), "can be empty"),
        (Lark, "start: /a?(?=b)/ /b/", UnsupportedError, (1, 8), "the empty text"),
        (Lark, r"start: /[^\s\S]/", UnsatisfiableError, (1, 8), "matches no text"),
        (Lark, 'start: ("a"\n', InvalidError, (1, 12), "inside brackets"),
        (Lark, 'start: "a" $', InvalidError, (1, 12), "unexpected input"),
        (ONLY_LARK, 'start: "a"{2,3}', InvalidError, (1, 11), "llguidance"),
        (ONLY_LARK, 'start: %json {"type": "string"}', InvalidError, (1, 8), "llguidance"),
        (ONLY_LARK, "start[max_tokens=3]: /a+/", InvalidError, (1, 6), "llguidance"),
        (ONLY_LARK, 'start: <think> "a"', InvalidError, (1, 8), "llguidance"),
        (Lark, "start: 'a'", InvalidError, (1, 8), "double quotes"),
        (Lark, 'root ::= "a"', InvalidError, (1, 7), "read it with Gbnf"),
        (Lark, 'start: "a"\nstart: "b"', InvalidError, (2, 1), "more than once"),
        (Lark, 'start: "a"~3..2', InvalidError, (1, 11), "range of counts"),
        (Lark, f'start: "a"~{"9" * 200}', InvalidError, (1, 1), "too large"),
        (Lark, "start: A\nA: B\n%declare B", InvalidError, (2, 1), "only declared"),
        (ONLY_LARK, 'start: ""', InvalidError, (1, 8), "empty terminals"),
        (Lark, 'top: "a"', InvalidError, (1, 1), "start="),
        (Lark, "start: A\n%import nowhere.A", InvalidError, (2, 9), "cannot be imported"),
        (Lark, "start: A\n%declare A", InvalidError, (1, 8), "embed="),
        (Lark, "start: t\nt{x}: x", InvalidError, (2, 1), "arguments"),
        (Lark, 'start: t{"a"}\nt{x}: x | t{u{x}}\nu{x}: x x', UnsupportedError, (3, 1), "without end"),
        (Lark, "start: " + '("a" | start ' * 400 + ")?" * 400, UnsupportedError, (1, 1), "deep"),
        (Lark, 'start: A\nA: "a" B?\nB: A', InvalidError, (2, 1), "contains itself"),
        (Gbnf, 'root ::= "a"\n  itme\nitem ::= "b"', InvalidError, (2, 3), "write 'item'"),
        (Gbnf, 'root ::= "a" x\nx ::= x "b"', UnsatisfiableError, (2, 1), "'x' can never finish"),
        (Gbnf, 'root ::= "a', InvalidError, (1, 10), "never closed"),
        (Gbnf, 'root ::= ("a"\nx ::= "b"', InvalidError, (1, 10), "never closed"),
        (Gbnf, 'root ::= "a")', InvalidError, (1, 13), "closes nothing"),
        (Gbnf, r"root ::= [\d]", InvalidError, (1, 11), "escape"),
        (Gbnf, "root ::= [z-a]", InvalidError, (1, 11), "backwards"),
        (Gbnf, 'root ::= "a"{3,2}', InvalidError, (1, 13), "wrong way round"),
        (Gbnf, 'root ::= "\udcff"', InvalidError, (1, 11), "UTF-8"),
        (Gbnf, "root ::= " + "(" * 500, InvalidError, (1, 509), "never closed"),
    ],
)
def test_a_fault_is_shown_with_its_line_column_and_a_caret(kind, text, error, place, words):
    with pytest.raises(error, match=words) as caught:
        kind(text)
    line, column = place
    assert caught.value.where == f"grammar, line {line}, column {column}"
    _, shown, caret = str(pickle.loads(pickle.dumps(caught.value))).split("\n")
    at_fault = text.split("\n")[line - 1][column - 1 :][:5]
    assert shown[caret.index("^") :].startswith(at_fault.encode(errors="replace").decode())


def test_slips_that_llama_cpp_lets_pass_are_warnings():
    grammar = Gbnf('root ::= "a"\nroot ::= [z-ab]')
    assert [bool(constrain.validate(text, grammar)) for text in "abz"] == [False, True, False]
    again, backwards = grammar.warnings()
    assert again.startswith("grammar, line 2, column 1: the rule 'root' is defined again")
    assert backwards.startswith("grammar, line 2, column 11: this range runs backwards")


def test_a_fault_in_an_imported_file_names_that_file(tmp_path):
    (tmp_path / "main.lark").write_text("%import .other.a\nstart: a\n")
    for text in '\na: ("x"\n', "\na: missing\n", "\na: /(x)\\1/\n":
        (tmp_path / "other.lark").write_text(text)
        with pytest.raises(constrain.ConstraintError, match=r"other\.lark, line 2"):
            Lark(tmp_path / "main.lark")


def test_what_is_not_a_grammar_is_refused(tmp_path):
    for given, words in [("sql.lark", "Pass Path"), (tmp_path / "none.lark", "cannot read"), (b"start:", "not text")]:
        with pytest.raises(InvalidError, match=words):
            Lark(given)


@pytest.mark.parametrize("option", ["start", "embed"])
def test_an_option_of_the_wrong_type_is_named(option):
    with pytest.raises(InvalidError, match=f"^{option}: "):
        Lark('start: "a"', **{option: ["start"]})


def test_colliding_terminals_are_reported():
    source = 'start: A | B | C | D | E | "ab"\nA: /[a-f]+/\nB: /[0-9a-f]{2}/\nC: /x+/\nD.2: /x/\nE: /x.*?y(?!z)|xx/'
    assert Lark(source).warnings() == [
        "grammar, line 3, column 1: B and A both match 'aa'",
        "grammar, line 6, column 1: E and C both match 'xx'",
    ]
    assert Gbnf("root ::= [ab] | [bc]").warnings() == []
