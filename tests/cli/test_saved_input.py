"""Arguments and files as people give them to the command."""

import os
from dataclasses import fields

import pytest
from typer.testing import CliRunner

from constrain import InvalidError, Limits
from constrain.cli import app
from constrain.cli.limits import read_limits
from constrain.cli.prompts import read_prompts


def run(*arguments, stdin=None):
    return CliRunner().invoke(app, list(map(str, arguments)), input=stdin, catch_exceptions=False)


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        ("const: no", 'Shortest instance: "no"'),
        ('{"name": "f", "parameters": {"required": ["a"]}}', 'Shortest instance: {"a": '),
        ("```json\n{}\n```", "line 1, column 1: a Markdown fence"),
        ("// A name\n{}", "line 1, column 1: JSON has no comments"),
        ("properties: {a: {type: float}}", "#/properties/a/type: there is no type 'float'. Use 'number'"),
        ("properties: {a: {required: true}}", "#/properties/a/required: "),
        ("properties: {a: {$ref: '#/b'}}", "#/properties/a/$ref: "),
        ('{"\\u001b[2J": 1}', "  \\u001b[2J at #"),
    ],
)
def test_an_inline_schema(schema, words):
    assert words in run("check", schema).output


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="it names a pipe by its descriptor")  # noqa: PTH112
@pytest.mark.parametrize(("text", "options"), [(b'root ::= "7"', ["--grammar"]), (b"const: 7", [])])
def test_a_pipe_is_read_once(text, options):
    source, sink = os.pipe()
    os.write(sink, text)
    os.close(sink)
    assert "Shortest instance: 7" in run("check", f"/dev/fd/{source}", *options).stdout
    os.close(source)


@pytest.mark.parametrize("pattern", [r"a\nb", r"a\nb\n"])
def test_line_breaks_at_the_end_of_a_text_do_not_count(pattern):
    for text in "a\nb", "a\nb\n", "a\r\nb\r\n\r\n":
        assert run("validate", "--regex", pattern, stdin=text.encode()).exit_code == 0
    assert run("validate", "--regex", pattern, stdin="a\n\nb").exit_code == 1


def test_joined_files_of_lines_keep_their_byte_order_marks():
    assert run("validate", "true", stdin="1\n".encode("utf-8-sig") * 2).stdout == "<stdin>: 2 documents: 2 valid\n"


@pytest.mark.parametrize("field", fields(Limits), ids=lambda field: field.name)
def test_every_limit_has_a_name(field):
    assert read_limits([f"{field.name}=1", f"{field.name.replace('_', '-')}=1,234"]) == Limits(**{field.name: 1234})


@pytest.mark.parametrize("argument", ["steps=1", "search_steps", "search_steps=0", "search_steps=1.5", "size=1,5"])
def test_a_bad_limit_is_refused(argument):
    with pytest.raises(InvalidError, match=r"^--limit: "):
        read_limits([argument])


def test_a_limit_applies_and_its_error_names_the_option():
    assert run("check", "minLength: 50").exit_code == 0
    assert "larger --limit instance_length=N" in run("check", "minLength: 50", "--limit", "instance_length=9").stdout


@pytest.mark.parametrize("command", ["check", "validate"])
@pytest.mark.parametrize("source", [["minLength: 50"], ["--grammar", 'root ::= "a"']])
def test_a_limit_applies_to_reading(command, source):
    assert "Limits.size" in run(command, *source, "--limit", "size=5", stdin="").output


def test_an_id_keeps_its_numbers_as_they_were_written(tmp_path):
    ids = ["1e999", "0.10000000000000000001", '{"a": [1.0,\t-0]}', '"\\u00e9"']
    (tmp_path / "in.jsonl").write_text("".join(f'{{"id": {each} , "prompt": ""}}\n' for each in ids))
    rows = read_prompts(str(tmp_path / "in.jsonl"), None)
    assert [row.id_text for row in rows] == [*ids[:2], '{"a": [1.0, -0]}', '"é"']
