"""A schema or a grammar reads no file unless it was given as a path, and a schema only those below its folder."""

import json
import os

import pytest

from constrain import InvalidError, JsonSchema, Lark, validate


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """It is the working directory too. Beside it lies a schema that must stay unread."""
    (inner := tmp_path / "inner").mkdir()
    (tmp_path / "inner-too").mkdir()
    for path in tmp_path / "secret.json", tmp_path / "inner-too" / "secret.json", inner / "near.json":
        path.write_text('{"const": 1}')
    (inner / "link.json").symlink_to(tmp_path / "secret.json")
    (inner / "up").symlink_to(tmp_path)
    (inner / "loop.json").symlink_to(inner / "loop.json")
    os.mkfifo(inner / "pipe.json")
    os.mkfifo(inner / "pipe.lark")
    monkeypatch.chdir(inner)
    return inner


def spellings(path, relative):
    """Schemas that name a file."""
    above = f"{path.parent.as_uri()}/"
    for keyword in "$ref", "$dynamicRef":
        yield from [{keyword: each} for each in (relative, str(path), path.as_uri(), f"file://localhost{path}")]
    yield {"$id": above, "$ref": path.name}
    yield {"$id": f"{path.parent}/", "$ref": path.name}
    yield {"items": {"$id": above, "$ref": path.name}}


def test_a_schema_that_is_no_path_reads_no_file(folder):
    for schema in spellings(folder / "near.json", "near.json"):
        for source in schema, json.dumps(schema), f"---\n{json.dumps(schema)}":
            with pytest.raises(InvalidError, match=r"leads nowhere.*given as a path"):
                validate("1", source)
        with pytest.raises(InvalidError, match="leads nowhere"):
            validate("1", JsonSchema({"$ref": "urn:given"}, resources={"urn:given": schema}))


def test_a_path_reads_only_plain_files_below_its_folder(folder):
    def judge(schema):
        (folder / "root.json").write_text(json.dumps(schema))
        return validate("2", folder / "root.json")

    assert "expected 1" in str(judge({"$ref": "near.json"}))
    names = ["link.json", "up/secret.json", "../inner-too/secret.json", "..%2Fsecret.json", "pipe.json", "loop.json"]
    references = [{"$ref": name} for name in (*names, "near.json%00", "a" * 5000, "up")]
    disguised = {"$id": "https://example.com/a/", "$ref": f"https://example.com/a/{folder.parent}/secret.json"}
    for schema in *spellings(folder.parent / "secret.json", "../secret.json"), *references, disguised:
        with pytest.raises(InvalidError, match="leads nowhere"):
            judge(schema)


@pytest.mark.parametrize("module", [".near", "near", ".up.inner.near", ".pipe", "pipe", "a" * 300])
def test_a_grammar_that_is_no_path_imports_no_file(folder, module):
    (folder / "near.lark").write_text('WORD: "secret"')
    with pytest.raises(InvalidError, match=r"^grammar, line 2, .* cannot be imported"):
        Lark(f"start: WORD\n%import {module}.WORD")


def test_a_grammar_imports_from_its_folder_and_those_that_it_is_given(folder):
    (folder / "near.lark").write_text("%import .nearer.WORD", encoding="utf-16")
    (folder / "nearer.lark").write_text('WORD: "é"', encoding="utf-8-sig")
    (folder / "main.lark").write_text(text := "start: WORD\n%import .near.WORD")
    for grammar in Lark(folder / "main.lark"), Lark(type(folder)("main.lark")), Lark(text, import_paths=["."]):
        assert validate("é", grammar)
