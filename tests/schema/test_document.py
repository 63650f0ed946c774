import dataclasses
import enum
import json
import pickle
from decimal import Decimal
from typing import Literal, NotRequired, TypedDict

import pydantic
import pytest

from constrain import InvalidError, UnsupportedError
from constrain.schema.document import Document
from constrain.schema.drafts import Draft
from constrain.schema.references import lookup

DRAFT4 = "http://json-schema.org/draft-04/schema#"


class Person(pydantic.BaseModel):
    age: int = pydantic.Field(ge=0)


@dataclasses.dataclass
class Point:
    x: int


class Film(TypedDict):
    title: str
    year: NotRequired[int]


class Colour(enum.Enum):
    RED = "red"


def follow(document, *references):
    resolver = document.resolver()
    for reference in references:
        found = lookup(resolver, reference, "#/$ref")
        resolver = found.resolver
    return found.contents


def write(path, schema):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(schema))
    return path


@pytest.mark.parametrize(
    ("annotation", "text", "value"),
    [
        (Person, '{"age": 3}', Person(age=3)),
        (Point, '{"x": 1}', Point(1)),
        (Film, '{"title": "Ran"}', {"title": "Ran"}),
        (list[Film] | None, '[{"title": "Ran", "year": 1985}]', [{"title": "Ran", "year": 1985}]),
        (Colour, '"red"', Colour.RED),
        (tuple[int, Literal["a"]], '[1, "a"]', (1, "a")),
    ],
)
def test_a_type_parses_its_own_instances_even_after_pickling(annotation, text, value):
    document = pickle.loads(pickle.dumps(Document.load(annotation)))
    assert document.parse(text) == value
    with pytest.raises(pydantic.ValidationError):
        document.parse("1.5")


def test_a_typed_dict_keeps_its_optional_keys():
    assert Document.load(Film).contents["required"] == ["title"]


@pytest.mark.parametrize("source", [3, ["string"], Person(age=1), object(), type("Opaque", (), {}), "[]", "null"])
def test_what_is_no_schema_is_refused(source):
    with pytest.raises(InvalidError):
        Document.load(source)


def test_a_dict_is_not_copied():
    schema = {"type": "string"}
    assert Document.load(schema).contents is schema


def test_numbers_in_text_are_not_rounded():
    numbers = Document.load(f'{{"enum": [1, 0.1, 0.10000000000000000001, 1e999, {"9" * 5000}]}}').contents["enum"]
    assert numbers == [1, 0.1, Decimal("0.10000000000000000001"), Decimal("1e999"), Decimal("9" * 5000)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_files_read_the_same_in_any_encoding(tmp_path, encoding):
    (tmp_path / "s.json").write_bytes('{\r\n"const": 1,\r\n"const": "é😀"\r\n}'.encode(encoding))
    assert Document.load(tmp_path / "s.json").contents == {"const": "é😀"}


@pytest.mark.parametrize(
    ("data", "place", "cause"),
    [
        (b'{\r\n "a": 1,\r\n}', "line 2, column 8", "trailing comma"),
        (b"{\n // no\n}", "line 2, column 2", "comments"),
        (b"```json\n{}\n```", "line 1, column 1", "Markdown fence"),
        (b'{"maximum": NaN}', "line 1, column 13", "NaN"),
        (b'{"const": "caf\xe9"}', "line 1, column 15", "UTF-8"),
        (b'{"type":', "line 1, column 9", "cut off"),
    ],
)
def test_bad_json_names_file_place_and_cause(tmp_path, data, place, cause):
    (tmp_path / "s.json").write_bytes(data)
    with pytest.raises(InvalidError, match=rf"s\.json, {place}: .*{cause}"):
        Document.load(tmp_path / "s.json")


def test_the_draft_is_that_of_the_schema_then_of_the_caller():
    assert Document.load({}).dialect.draft is Draft.DRAFT2020
    assert Document.load({"$schema": "urn:unknown"}, draft="6").dialect.draft is Draft.DRAFT6
    dialect = Document.load({"$schema": "https://json-schema.org/draft-04/schema"}, draft="7").dialect
    assert dialect.draft is Draft.DRAFT4
    assert "const" not in dialect.keywords
    with pytest.raises(UnsupportedError):
        Document.load({"$schema": "http://json-schema.org/draft-03/schema#"})
    with pytest.raises(InvalidError, match="2019-09"):
        Document.load({}, draft="8")


def test_a_custom_metaschema_chooses_the_vocabularies():
    def dialect(vocabularies):
        metaschema = {"$schema": "https://json-schema.org/draft/2019-09/schema", "$vocabulary": vocabularies}
        return Document.load({"$schema": "urn:meta"}, resources={"urn:meta": metaschema}).dialect

    applicators = dialect({"https://json-schema.org/draft/2019-09/vocab/applicator": True, "urn:other": False})
    assert applicators.draft is Draft.DRAFT2019
    assert {"$ref", "properties", "unevaluatedItems"} <= applicators.keywords
    assert "minimum" not in applicators.keywords
    with pytest.raises(UnsupportedError, match="urn:other"):
        dialect({"urn:other": True})


@pytest.mark.parametrize(
    "flaw",
    [
        {"dependencies": {"a": {}, "b": ["a"]}},
        {"id": 7},
        {"id": "http://[broken"},
        {"properties": ["a"]},
        {"not": {"$schema": DRAFT4, "properties": {"a": True, "b": "string"}}},
    ],
)
def test_a_flaw_elsewhere_does_not_hide_identifiers(flaw):
    definitions = {"a": {"id": "#a"}, "b": {"id": "b.json"}, "flawed": flaw}
    document = Document.load({"$schema": DRAFT4, "definitions": definitions})
    assert follow(document, "#a") is definitions["a"]
    assert follow(document, "b.json") is definitions["b"]
    assert follow(document, "#/definitions/flawed") is flaw


@pytest.mark.parametrize("reference", ["#/nothing", "#nothing", "#/enum/x", "#/enum/0/x", "other.json", "http://[x"])
def test_a_dangling_reference_is_an_error_at_its_place(reference):
    with pytest.raises(InvalidError, match=r"^#/\$ref: .* leads nowhere"):
        follow(Document.load({"enum": [1]}), reference)


def test_a_pointer_that_dangles_in_its_own_resource_is_tried_from_the_root():
    part = {"$id": "part", "$defs": {"a": {"const": 1}}}
    document = Document.load({"$id": "urn:root", "$defs": {"part": part, "a": {"const": 2}, "b": {"const": 3}}})
    assert follow(document, "#/$defs/part", "#/$defs/a") == {"const": 1}
    assert follow(document, "#/$defs/part", "#/$defs/b") == {"const": 3}


def test_the_metaschemas_are_bundled():
    assert follow(Document.load({}), f"{DRAFT4}/definitions/positiveInteger") == {"type": "integer", "minimum": 0}


@pytest.mark.parametrize("root", [{}, {"$id": "https://example.com/schemas/root"}, {"$id": "urn:root"}])
def test_files_refer_to_each_other(tmp_path, root):
    write(tmp_path / "parts" / "a b.json", {"$defs": {"x": {"const": 1}}})
    write(tmp_path / "c.json", {"const": 2})
    document = pickle.loads(pickle.dumps(Document.load(write(tmp_path / "root.json", root))))
    assert follow(document, "parts/a%20b.json#/$defs/x") == {"const": 1}
    assert follow(document, "parts/a%20b.json", "../c.json") == {"const": 2}


def test_only_files_below_the_folder_of_a_path_are_read(tmp_path, monkeypatch):
    outside = write(tmp_path / "outside.json", {})
    from_path = Document.load(write(tmp_path / "inner" / "root.json", {}))
    (tmp_path / "inner" / "link.json").symlink_to(outside)
    monkeypatch.chdir(tmp_path)
    for document in from_path, Document.load({}):
        for reference in "../outside.json", "%2e%2e/outside.json", "outside.json", "link.json", outside.as_uri():
            with pytest.raises(InvalidError, match="leads nowhere"):
                follow(document, reference)


def test_a_broken_neighbour_is_named(tmp_path):
    (tmp_path / "a.json").write_text("{,}")
    with pytest.raises(InvalidError, match=r"a\.json, line 1, column 2"):
        follow(Document.load(write(tmp_path / "root.json", {})), "a.json")
