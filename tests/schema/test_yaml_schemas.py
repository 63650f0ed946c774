"""Schemas in YAML: what they mean, and what a faulty one is told."""

import random
import subprocess
import sys
from decimal import Decimal

import pytest

from constrain import InvalidError, JsonSchema, validate
from constrain.schema.sources import yaml_text

PERSON = """\
# A person
type: object
properties:
  name: {const: Zoë}

  note:
    const: |
      two
      lines
"""


def value(text):
    return JsonSchema(f"const: {text}").schema["const"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *[(word, word) for word in ("no", "on", "y", "2024-01-02", "12:30", "1_000", "0b1", "=", "1.2.3")],
        ("[true, FALSE, null, ~, 'true', \"1\", !!str 1, ! 2]", [True, False, None, None, "true", "1", "1", "2"]),
        ("[010, 0o10, 0x1F, +1, 1e3, .5]", [10, 8, 31, 1, 1000.0, 0.5]),
        ("[0.10000000000000000001, 1e999]", [Decimal("0.10000000000000000001"), Decimal("1e999")]),
        (
            "{200: a, 1.10: b, true: c, null: d, '<<': e}",
            {"200": "a", "1.10": "b", "true": "c", "null": "d", "<<": "e"},
        ),
        ('"\\ud83d\\ude00"', "😀"),
        ("[&a {x: 1, y: 1}, {y: 2, <<: [*a, {x: 3, z: 3}]}]", [{"x": 1, "y": 1}, {"y": 2, "x": 1, "z": 3}]),
    ],
)
def test_values_are_those_of_yaml_1_2_and_exact(text, expected):
    assert repr(value(text)) == repr(expected)


@pytest.mark.parametrize("name", ["s.yaml", "S.YML", "schema"])
@pytest.mark.parametrize(
    "data",
    [
        PERSON.encode("utf-8-sig"),
        PERSON.replace("\n", "\r\n").encode("utf-16"),
        PERSON.rstrip().encode(),
        f"\n\n---\n{PERSON}\n\n---\n".encode(),
    ],
    ids=["bom", "windows", "no final newline", "markers"],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    properties = {"name": {"const": "Zoë"}, "note": {"const": "two\nlines\n"}}
    assert JsonSchema(tmp_path / name).schema == JsonSchema(data).schema == {"type": "object", "properties": properties}


def test_yaml_and_json_refer_to_each_other(tmp_path):
    (tmp_path / "root.yaml").write_text("items:\n  $ref: middle.json")
    (tmp_path / "middle.json").write_text('{"$ref": "api.yml#/responses/200"}')
    (tmp_path / "api.yml").write_text("responses:\n  200: {enum: [no]}")
    assert [bool(validate(text, tmp_path / "root.yaml")) for text in ('["no"]', "[false]")] == [True, False]
    given = JsonSchema("$ref: a.json", resources={"a.json": tmp_path / "root.yaml", "middle.json": "const: 1"})
    assert [bool(validate(text, given)) for text in ("[1]", "[2]")] == [True, False]


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(20))
MERGING_BOMB = "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [{f'*a{n}, ' * 9}]}}\n" for n in range(20))


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("a: 1\nb: !!python/object/apply:os.getcwd []", 2, "tag !!python/object"),
        ("a: !!binary aGk=", 1, "tag !!binary"),
        ("a: !!int x", 1, "no int"),
        ("a: 1\n\na: 2", 3, "appears twice"),
        ("200: a\n'200': b", 2, "appears twice"),
        ("a: &a\n  b: *a", 2, r"Use \$ref"),
        ("a: &a\n  <<: *a", 2, r"Use \$ref"),
        ("a: *b", 1, "no anchor"),
        ("<<: [1]", 1, "only mappings"),
        ("[a]: 1", 1, "must be text"),
        ("maximum: .inf", 1, "infinity"),
        (f"maximum: 1e{'9' * 30}", 1, "exponent"),
        ("a: 1\n---\nb: 2", 3, "second document"),
        ("%YAML 1.1\n---\na: no", 2, "only YAML 1.2"),
        ("%YAML 1.3\n---\na: no", 1, "cannot be read"),
        ('a: "\\UFFFFFFFF"', 1, "cannot be read"),
        ("a:\n\tb: 1", 2, "tab"),
        ("a: 1\n\xa0\xa0b: 1", 2, "no-break space"),
        ("a:\xa01\nb: 1", 1, "no-break space"),
        ("a: [1\nb: 2", 2, "starts on line 1"),
        ("```yaml\na: 1\n```", 1, "Markdown fence"),
        ("a: 1\nb: '\x85'", 2, r"\\u0085"),
        ("a: 1\nb: caf\udce9 au lait", 2, "UTF-8"),
        ("# nothing", 1, "empty"),
        pytest.param(BOMB, 7, "aliases", id="bomb"),
        pytest.param(MERGING_BOMB, 7, "aliases", id="merging bomb"),
        pytest.param("- " * 2000, 1, "levels deep", id="deep"),
        pytest.param(f"a: &a\n {'- ' * 500}\nb:\n {'- ' * 500}*a", 4, "levels deep", id="deep by an alias"),
    ],
)
def test_a_fault_names_its_line_and_cause(tmp_path, text, line, cause):
    (tmp_path / "s.yaml").write_bytes(text.encode(errors="surrogateescape"))
    with pytest.raises(InvalidError, match=rf"s\.yaml, line {line}, column \d+: .*{cause}"):
        JsonSchema(tmp_path / "s.yaml")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"type": "string",}', "trailing comma"),
        ('# A name\n{"type": "string"}', "no comments"),
        ("{type: string}", "double quotes"),
        ("Error: not found", "no keyword"),
        ("schemas/person.yaml", "Pass a Path"),
        ("type: [string, null]", '"null" in quotes'),
    ],
)
def test_text_is_not_guessed_to_be_a_yaml_schema(text, cause):
    with pytest.raises(InvalidError, match=cause):
        JsonSchema(text).check()


def test_keys_are_found_as_ruamel_yaml_finds_them(monkeypatch):
    def outcome(text):
        try:
            return yaml_text.read_yaml(text, "schema")
        except InvalidError as error:
            return str(error)

    rng, pieces = random.Random(0), ["[", "]", "{", "}", "[a]", "a", "b: ", ": ", ", ", "\n", "\n ", "- ", "c" * 600]
    texts = ["".join(rng.choices(pieces, k=rng.randint(1, 9))) for _ in range(600)]
    texts.append("a: " + "[" * 90 + "{b: 1}" + "]" * 90)
    ours = list(map(outcome, texts))
    monkeypatch.setattr(yaml_text, "_Scanner", yaml_text.Scanner)
    assert ours == list(map(outcome, texts))


def test_a_json_file_is_never_read_as_yaml(tmp_path):
    (tmp_path / "s.json").write_text("type: string")
    with pytest.raises(InvalidError, match="line 1, column 1: expected a value"):
        JsonSchema(tmp_path / "s.json")


def test_json_needs_no_yaml_library():
    program = "import sys, constrain; constrain.JsonSchema('{}'); sys.exit('ruamel.yaml' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
