"""Numbers, against enumeration in exact fractions."""

import itertools
import json
import math
import random
import re
from decimal import Decimal
from fractions import Fraction
from functools import reduce

import jsonschema
import pytest

import constrain
from constrain import JsonSchema, Limits, UnsatisfiableError, UnsupportedError
from constrain.schema.logic.float_numerals import DigitLimits, number_set
from constrain.schema.logic.numerals import Numeral
from constrain.schema.logic.pieces import Piece
from constrain.schema.logic.values import rational
from constrain.schema.reader.numbers import first_node
from support.reference import BYTES, accepts, feed

NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?")
BOUNDS = ["0", "1", "-1", "5", "12", "15", "100", "0.5", "-0.5", "1.25", "0.05", "-21", "105", "0.001"]
STEPS = ["1", "2", "5", "0.5", "0.01", "7", "1.5", "20"]
TESTS = {
    "minimum": lambda x, b: x >= b,
    "exclusiveMinimum": lambda x, b: x > b,
    "maximum": lambda x, b: x <= b,
    "exclusiveMaximum": lambda x, b: x < b,
    "multipleOf": lambda x, b: x % b == 0,
    "const": lambda x, b: x == b,
}
TEXTS = [
    text
    for length in range(1, 6)
    for text in map("".join, itertools.product("0125.-e", repeat=length))
    if NUMBER.fullmatch(text) and not re.search(r"e-?\d{3}", text)
]


def random_conditions(rng):
    """(keyword, number, whether it must hold)."""
    keywords = rng.choices(list(TESTS), weights=[3, 2, 3, 2, 3, 1], k=rng.randint(1, 3))
    return [(name, rng.choice(STEPS if name == "multipleOf" else BOUNDS), rng.random() < 0.8) for name in keywords]


def schema_of(conditions):
    parts = [f'{{"{name}": {n}}}' if holds else f'{{"not": {{"{name}": {n}}}}}' for name, n, holds in conditions]
    return f'{{"type": "number", "allOf": [{", ".join(parts)}]}}'


def satisfies(text, conditions):
    return all(TESTS[name](Fraction(text), Fraction(n)) == holds for name, n, holds in conditions)


@pytest.mark.parametrize("seed", range(6))
def test_every_short_spelling_is_judged_by_its_exact_value(seed):
    rng = random.Random(seed)
    for conditions in (random_conditions(rng) for _ in range(8)):
        try:
            start = JsonSchema.exact(schema_of(conditions)).start(Limits())
        except UnsatisfiableError:
            start = None
        for text in TEXTS:
            state = feed(start, text.encode())
            assert bool(state and state.accepting) == satisfies(text, conditions), (conditions, text)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("reading", [JsonSchema.exact, JsonSchema], ids=["exact", "generating"])
def test_every_allowed_beginning_has_a_valid_ending(reading, seed):
    rng = random.Random(seed)
    for conditions in (random_conditions(rng) for _ in range(15)):
        try:
            compiled = constrain.compile(reading(schema_of(conditions)), BYTES)
        except UnsatisfiableError:
            continue
        for _ in range(30):
            matcher = compiled.matcher()
            taken = bytes(filter(matcher.advance, rng.choices(b"00123456789..-e", k=rng.choice([1, 3, 6, 25]))))
            text = (taken + matcher.completion()).decode()
            assert accepts(compiled, text), (conditions, text)
            if not re.search(r"e-?\d{4}", text):
                assert satisfies(text, conditions), (conditions, text)
            if reading is JsonSchema:
                assert satisfies(repr(json.loads(text)), conditions), (conditions, text)


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        ({"type": "integer"}, ["1.0", "1e2", "12.5e1", "100e-2", "1e999999999999"], ["1.5", "1e-1", "1e-999999999999"]),
        ({"maximum": 10**40}, [str(10**40), "1e40", "-1e999999999999"], [str(10**40 + 1), "1e999999999999"]),
        ({"multipleOf": 0.01}, ["0.07", "19.99", "1e400"], ["0.075", "1e-3"]),
        ({"multipleOf": 10**30 + 7}, [str(3 * (10**30 + 7))], [str(3 * 10**30 + 20)]),
        (
            '{"exclusiveMinimum": 0.1000000000000000000001}',
            ["0.1000000000000000000002"],
            ["0.1", "0.10000000000000000000010"],
        ),
        ({"minimum": 1}, ["1" + "0" * 4400], ["0." + "9" * 700]),
    ],
)
def test_arithmetic_is_exact_at_any_size(schema, valid, invalid):
    compiled = constrain.compile(JsonSchema.exact(schema), BYTES)
    assert [text for text in valid + invalid if accepts(compiled, text)] == valid


def test_draft_4_integers_have_no_point_or_exponent():
    integers = constrain.compile(JsonSchema.exact({"type": "integer"}, draft="4"), BYTES)
    others = constrain.compile(JsonSchema.exact({"type": "number", "not": {"type": "integer"}}, draft="4"), BYTES)
    for text in "1", "-0", "1.0", "1e1", "1.5":
        assert accepts(integers, text) == (text in ("1", "-0")) != accepts(others, text)


@pytest.mark.parametrize(
    ("schema", "taken", "refused"),
    [
        (
            {"type": "number"},
            ["9" * 100, "-0", "-0.0", "3.2e-08", "1E+5", "250e-3", "5e-324", "1.7976931348623157e308", "0." + "3" * 31],
            ["9" * 101, "0." + "3" * 32, "1e0001", "1e309", "1.8e308", "4e-324", "12e100"],
        ),
        ({"type": "integer"}, [str(2**256), "-0"], ["1.0", "1e3"]),
        ({"minimum": 0, "maximum": 10}, ["8.5e-1", "0.30000000000000004", "0e0"], ["85e-1", "-0"]),
        ({"exclusiveMaximum": 1}, ["0.9999999999999999"], ["0.99999999999999999"]),
        ({"multipleOf": 0.01}, ["1.5e3", "1e-2", "1234567890123.45"], ["12345678901234.56", "1e16"]),
        ({"minimum": 10**23}, [str(10**23), "1.0000000000000001e23"], ["1e23"]),
        ({"enum": [1e23, 1e22, 10**24]}, ["1e+23", "1e+22", str(10**24)], ["1e24"]),
        ({"uniqueItems": True}, ["[0.1, 3.2e-08, 1e200]"], ["[0.10000000000000001, 0.1]", "[1e2, 100]"]),
        ({"not": {"uniqueItems": True}, "type": "array"}, ["[1e200, 1e200]", "[1.5e-99, 1.5e-99]"], ["[1e200, 1e201]"]),
    ],
)
def test_generated_numbers_end_and_stay_valid_as_floats(schema, taken, refused):
    compiled = constrain.compile(JsonSchema(schema), BYTES)
    assert [text for text in taken + refused if accepts(compiled, text)] == taken


FAR_BOUNDS = [0, 1, -1, 0.3, 0.1 + 0.2, math.pi, 100, 1e-7, -2.5e-30, 2**63 - 1, 10**23, 1e23, 1e308, 5e-324]


def far_schema(rng):
    names = rng.sample(["minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum"], rng.randint(0, 2))
    return {"type": "number"} | {name: rng.choice(FAR_BOUNDS) for name in names}


def floats_near(rng, schema):
    bound = float(rng.choice([rng.choice(FAR_BOUNDS), *list(schema.values())[1:]]))
    yield from (bound, math.nextafter(bound, math.inf), math.nextafter(bound, -math.inf), bound * rng.random())
    yield rng.uniform(-1, 1) * 10.0 ** rng.randint(-320, 307)


@pytest.mark.parametrize("seed", range(3))
def test_every_float_within_the_bounds_can_be_written_as_python_writes_it(seed):
    rng = random.Random(seed)
    for schema in (far_schema(rng) for _ in range(25)):
        as_floats = {name: bound if name == "type" else float(bound) for name, bound in schema.items()}
        validator = jsonschema.Draft202012Validator({"allOf": [schema, as_floats]})
        valid = [x for _ in range(6) for x in floats_near(rng, schema) if validator.is_valid(x) and repr(x) != "-0.0"]
        for number in (x for x in valid if constrain.validate(repr(x), schema)):
            assert accepts(constrain.compile(JsonSchema(schema), BYTES), repr(number)), (schema, number)


@pytest.mark.parametrize("seed", range(3))
def test_long_numerals_near_a_bound_end_in_a_number_that_is_valid_as_text_and_as_a_float(seed):
    rng = random.Random(seed)
    for schema in (far_schema(rng) for _ in range(25)):
        try:
            compiled = constrain.compile(JsonSchema(schema), BYTES)
        except (UnsatisfiableError, UnsupportedError):
            continue
        for number in (x for _ in range(4) for x in floats_near(rng, schema)):
            wanted = format(Decimal(number), rng.choice([".15e", ".16e", ".19e", ".25f"]))
            matcher = compiled.matcher()
            taken = bytes(filter(matcher.advance, wanted[: rng.choice([99, 99, rng.randrange(25)])].encode()))
            text = (taken + matcher.completion()).decode()
            assert accepts(compiled, text), (schema, text)
            assert constrain.validate(text, schema), (schema, text)
            jsonschema.validate(value := json.loads(text), schema)
            assert abs(value) != math.inf
            assert value or not Decimal(text), (schema, text)


@pytest.mark.parametrize("seed", range(3))
def test_numerals_that_share_a_node_are_judged_alike_one_by_one(seed):
    rng = random.Random(seed)
    for _ in range(12):
        low, high = sorted(rational(bound) for bound in rng.sample(FAR_BOUNDS[:10], 2))
        piece = Piece(rng.choice([low, None]), rng.random() < 0.5, rng.choice([high, None]), rng.random() < 0.5)
        pieces = (piece._replace(step=rng.choice([None, None, None, 1, 20, Fraction(3, 2), Fraction(1, 100)])),)
        limits = rng.choice([DigitLimits(), DigitLimits().uncompared()])
        if (numbers := number_set(pieces, limits)).ending(Numeral()) is None:
            continue
        for _ in range(25):
            node, numeral = first_node(pieces, (), limits), Numeral()
            alphabet = rng.choice(["0001359.-", "0000000125", "0123456789.e-", "099.", "13.ee-"])
            for character in rng.choices(alphabet, k=45):
                longer = numeral.plus(character)
                following, is_live = node.step(ord(character)), longer and numbers.ending(longer) is not None
                assert bool(following) == bool(is_live), (pieces, longer)
                if following:
                    node, numeral = following, longer
                    assert numbers.holds(reduce(Numeral.plus, node.completion, numeral)), (pieces, numeral)


@pytest.mark.parametrize("number", [0.1 + 0.2, 3.141592653589793, 1e-30, 1e23, 1e308, 10**23, -(10**40) - 1])
def test_a_generated_constant_or_bound_survives_json_loads(number):
    def generated(schema):
        return json.loads(constrain.compile(JsonSchema(schema), BYTES).matcher().completion())

    assert generated({"const": number}) == number
    assert generated({"minimum": abs(number)}) >= abs(number)
    assert generated({"exclusiveMaximum": -abs(number)}) < -abs(number)
