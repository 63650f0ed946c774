import re

import pytest
from typer.testing import CliRunner

from constrain.cli import app
from support.tiny_models import tiny_network, tiny_tokenizer

LARK, GBNF = 'start: "(" start ")" | "x"\n', 'root ::= "(" root ")" | "x"\n'


def run(*arguments, stdin=None):
    return CliRunner().invoke(app, [str(argument) for argument in arguments], input=stdin)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("model")
    tiny_network().save_pretrained(path)
    tiny_tokenizer().save_pretrained(path)
    for name, text in ("nest.lark", LARK), ("nest.gbnf", GBNF), ("nest.txt", GBNF):
        (path / name).write_text(text)
    return path


def test_regex_prints_the_text_as_it_is(folder):
    result = run("regex", r"[a-c]{3}\n\x1b\[1m\d", "--model", folder, "--prompt", "Hello", "--heal")
    assert re.fullmatch(r"[a-c]{3}\n\x1b\[1m\d\n", result.stdout)
    assert run("regex", "a(", "--model", folder).exit_code == 2


@pytest.mark.parametrize("grammar", ["nest.lark", "nest.gbnf", "nest.txt", LARK, GBNF])
def test_every_command_takes_a_grammar(folder, grammar):
    flag = [] if grammar.endswith((".lark", ".gbnf")) else ["--grammar"]
    grammar = grammar if ":" in grammar else folder / grammar
    text = run("grammar", grammar, "--model", folder, "--max-tokens", 9, "--temperature", 9, "--seed", 1).stdout
    assert text == "(" * text.count("(") + "x" + ")" * text.count("(") + "\n"
    assert run("validate", *flag, grammar, stdin=text).stdout == "<stdin>: valid\n"
    result = run("validate", *flag, grammar, "--lines", stdin="(x)\n(x]\n")
    assert (result.exit_code, result.stdout.splitlines()[0]) == (1, '<stdin>:2:3: expected ")", found "]"')
    assert run("check", *flag, grammar).stdout.splitlines()[:2] == ["The grammar compiles.", "Shortest instance: x"]


def test_bundled_grammars_go_by_name():
    assert run("validate", "--grammar", "sql", stdin="SELECT 1").exit_code == 0
    assert run("validate", "--grammar", "sql", stdin="SELECT FROM").exit_code == 1


def test_check_shows_collisions_and_the_place_of_an_error():
    result = run("check", "--grammar", "start: A | B\nA: /a+/\nB: /[ab]+/")
    assert result.exit_code == 0
    assert re.search("warning: .*both match", result.stdout)
    result = run("check", "--grammar", 'start: "a" missing')
    assert result.exit_code == 1
    assert re.search(r"^ *\^", result.stdout, re.MULTILINE)
    assert re.search(r"^ *\^", run("validate", "--grammar", 'start: "a" missing', stdin="a").stderr, re.MULTILINE)


@pytest.mark.parametrize(
    "arguments",
    [
        ["check", "missing.lark"],
        ["check", "--grammar", LARK, "--exact"],
        ["check", "--grammar", GBNF, "--longest-match"],
        ["check", "--grammar", "sql", "--start", "expr"],
        ["check", "{}", "--start", "value"],
        ["validate", "--grammar", "--regex", "a"],
        ["validate", "--grammar", "cobol"],
    ],
)
def test_a_bad_call_is_one_message(arguments):
    result = run(*arguments, stdin="x")
    assert (result.exit_code, result.stdout) == (2, "")
    assert result.stderr.startswith("error: ")
