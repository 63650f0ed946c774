"""What is malformed, impossible or too large is refused with its place; what is merely large or deep is not."""

import json

import pytest

import constrain
from constrain import InvalidError, JsonSchema, LimitError, Limits, UnsatisfiableError, UnsupportedError
from support.reference import BYTES, accepts


def compiled(schema, limits=None):
    return constrain.compile(JsonSchema.exact(schema), BYTES, limits=limits)


def requiring(schema):
    return {"type": "object", "properties": {"a/b": schema}, "required": ["a/b"]}


@pytest.mark.parametrize(
    ("schema", "error", "place", "words"),
    [
        ({"type": "strnig"}, InvalidError, "/type", "'string'"),
        ({"required": True}, InvalidError, "/required", "draft 3"),
        ({"minLength": -1}, InvalidError, "/minLength", "not negative"),
        ({"maximum": "3"}, InvalidError, "/maximum", "a number"),
        ({"multipleOf": 0}, InvalidError, "/multipleOf", "above zero"),
        ({"enum": [float("nan")]}, InvalidError, "/enum", "not a JSON number"),
        ({"anyOf": [{}, 3]}, InvalidError, "/anyOf/1", "not a schema"),
        ({"$ref": "#/nowhere"}, InvalidError, "/$ref", "leads nowhere"),
        ({"$ref": "https://example.com/other.json"}, InvalidError, "/$ref", "resources"),
        ({"allOf": [{"$ref": "#/properties/a~1b"}]}, InvalidError, "", "refers to itself"),
        ({"pattern": "(a)\\1"}, UnsupportedError, "/pattern, column 4", "backreference"),
        ({"pattern": "^(?=.*[a-m].{12}$)(?=.*[h-z].{11}$)"}, LimitError, "/pattern", "pattern_states"),
        ({"type": "integer", "minimum": 5, "maximum": 3, "multipleOf": 1}, UnsatisfiableError, "", "`maximum: 3`"),
        ({"type": "array", "minItems": 1, "items": {"enum": []}}, UnsatisfiableError, "/items", "`enum`"),
        (False, UnsatisfiableError, "", "`false`"),
    ],
)
def test_an_error_names_the_place_and_the_problem(schema, error, place, words):
    with pytest.raises(error) as raised:
        compiled(requiring(schema))
    assert raised.value.where == "#/properties/a~1b" + place
    assert words in str(raised.value)


def test_a_conflict_is_put_down_to_the_fewest_keywords():
    with pytest.raises(UnsatisfiableError) as raised:
        compiled({"type": "string", "minLength": 4, "pattern": "^a", "maxLength": 3})
    assert raised.value.problem == "no value satisfies `type: string`, `minLength: 4` and `maxLength: 3` together"


def test_a_recursion_with_no_end_is_unsatisfiable():
    with pytest.raises(UnsatisfiableError, match="without end"):
        compiled(requiring({"$ref": "#"}))


def test_harmless_flaws_are_tolerated():
    assert accepts(compiled({"enum": [1, 1.0, 1], "$defs": {"unused": {"$ref": "#/nowhere"}}, "x-note": 1}), "1")


def test_an_impossible_optional_property_is_never_begun():
    impossible = {"type": "string", "pattern": "^a$", "minLength": 2}
    matcher = compiled({"properties": {"bad": impossible, "good": {}}, "additionalProperties": False}).matcher()
    assert all(map(matcher.advance, b'{"'))
    assert not matcher.advance(ord("b"))
    assert matcher.advance(ord("g"))


def test_an_item_that_a_later_position_needs_is_not_offered():
    schema = {"type": "array", "prefixItems": [{"enum": [1, 2]}, {"const": 1}], "minItems": 2, "uniqueItems": True}
    assert compiled(schema | {"maxItems": 2}).matcher().completion() == b"[2,1]"
    matcher = constrain.compile(JsonSchema(schema), BYTES).matcher()
    assert matcher.advance(ord("["))
    assert not matcher.advance(ord("1"))


def test_annotations_are_listed_with_their_places():
    schema = {"title": "t", "properties": {"a": {"format": "colour", "minlength": 1}}, "$defs": {}}
    expected = [("#", "title"), ("#/properties/a", "minlength"), ("#/properties/a", "format: colour")]
    assert JsonSchema(schema).annotations() == expected


@pytest.mark.parametrize("reading", [JsonSchema, JsonSchema.exact])
@pytest.mark.parametrize("wrap", [requiring, lambda inner: {"anyOf": [{"allOf": [inner], "minItems": 0}, False]}])
def test_a_schema_may_nest_deeper_than_python_recurses(reading, wrap):
    schema = {"const": 1}
    for _ in range(400):
        schema = wrap(schema)
    constraint = constrain.compile(reading(schema), BYTES)
    text = constraint.matcher().completion()
    assert accepts(constraint, text)
    assert not accepts(constraint, text.replace(b"1", b"2"))


def test_a_shortest_value_of_absurd_size_is_a_limit():
    doubling = {f"d{i}": {"type": "array", "minItems": 2, "items": {"$ref": f"#/$defs/d{i + 1}"}} for i in range(60)}
    for schema in {"$defs": doubling | {"d60": {}}, "$ref": "#/$defs/d0"}, {"type": "array", "minItems": 10**12}:
        with pytest.raises(LimitError, match="instance_length"):
            compiled(schema)


def test_a_maximum_length_that_means_no_bound_can_be_negated():
    bounded = {"properties": {"k": {"type": "string", "maxLength": 2**31 - 1}}}
    constraint = compiled({"oneOf": [bounded, {"properties": {"k": {"type": "string"}}, "required": ["k"]}]})
    assert accepts(constraint, b"{}")
    assert not accepts(constraint, b'{"k":"x"}')


def test_a_search_that_is_too_long_is_a_limit_that_callers_can_raise():
    pigeons = [{"anyOf": [{"properties": {hole: {"const": bird}}} for hole in "abcd"]} for bird in range(5)]
    schema = {"type": "object", "required": list("abcd"), "allOf": pigeons}
    with pytest.raises(LimitError, match="search_steps"):
        compiled(schema, Limits(search_steps=50))
    with pytest.raises(UnsatisfiableError):
        compiled(schema)


def test_many_conditions_on_one_tag_are_weighed_together():
    cases = [
        {"if": {"properties": {"tag": {"const": f"t{i}"}}}, "then": {"properties": {"value": {"const": i}}}}
        for i in range(80)
    ]
    constraint = compiled({"required": ["tag", "value"], "properties": {"tag": {"type": "string"}}, "allOf": cases})
    for pairs in [("tag", "t7"), ("value", 7)], [("value", 7), ("tag", "t7")], [("value", 7), ("tag", "other")]:
        assert accepts(constraint, json.dumps(dict(pairs)))
        assert not accepts(constraint, json.dumps(dict(pairs) | {"tag": "t8"}))


@pytest.mark.parametrize("tags", [[f"t{i}" for i in range(100)], list(range(100))], ids=["strings", "numbers"])
def test_a_long_list_of_conditions_on_an_enum_needs_no_long_search(tags):
    cases = [
        {"if": {"properties": {"tag": {"const": tag}}}, "then": {"properties": {"value": {"pattern": f"^v{i}$"}}}}
        for i, tag in enumerate(tags)
    ]
    properties = {"tag": {"enum": tags}, "value": {"type": "string"}}
    schema = {"type": "object", "required": ["tag", "value"], "properties": properties, "allOf": cases}
    constraint = compiled(schema, Limits(search_steps=20_000))
    assert constrain.validate(constraint.matcher().completion(), schema)
    assert accepts(constraint, json.dumps({"tag": tags[50], "value": "v50"}))
    assert not accepts(constraint, json.dumps({"tag": tags[50], "value": "v51"}))


def test_overlapping_recursive_branches_stay_shared_at_depth():
    schema = {"oneOf": [{"type": "array", "items": {"$ref": "#"}}, {"type": "array", "minItems": 2}]}
    matcher = compiled(schema).matcher()
    assert all(map(matcher.advance, b"[" * 40))
    assert matcher.completion() == b"]" * 40


def test_counts_of_different_items_add_up_against_max_items():
    counts = [{"contains": {"const": i}, "minContains": 2, "maxContains": 3} for i in range(8)]
    matcher = compiled({"type": "array", "allOf": counts, "maxItems": 17}).matcher()
    assert all(map(matcher.advance, b"[-1,"))
    assert not matcher.advance(ord("n"))
    assert sorted(json.loads(b"[-1," + matcher.completion())) == [-1, *sorted(2 * list(range(8)))]


@pytest.mark.parametrize("schema", [{"uniqueItems": True}, {"uniqueItems": True, "items": {"$ref": "#"}}])
def test_items_too_deep_to_compare_are_a_limit(schema):
    constraint = compiled(schema)
    assert accepts(constraint, "[" * 200 + "]" * 200)
    with pytest.raises(LimitError, match="levels deep"):
        accepts(constraint, "[" * 1000 + "]" * 1000)
