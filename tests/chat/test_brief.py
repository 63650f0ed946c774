"""The short form in which a prompt shows a schema."""

import json
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from constrain.chat.brief import in_few_tokens


class Line(BaseModel):
    unit_price: float = Field(ge=0, description="Before\n  tax")
    size: Literal["S", "L"] = Field(title="Fit")


class Order(BaseModel):
    """An order."""

    lines: list[Line]
    note: str | None = None


def test_a_record_keeps_its_bounds_descriptions_and_the_titles_that_say_something():
    assert in_few_tokens(Order.model_json_schema()) == (
        '{"lines": [{"unit_price": number (Before tax; minimum 0), "size": "S" | "L" (Fit)}, ...], '
        '"note"?: string | null} (An order.)'
    )


@pytest.mark.parametrize(
    "schema",
    [
        True,
        {"type": "string"},
        {"properties": {"a": {"not": {"type": "null"}}}},
        {"properties": {"a": {}}, "required": ["b"]},
        {"properties": {"a": {}}, "additionalProperties": {"type": "integer"}},
        {"properties": {"a": {"$ref": "#/$defs/a"}}, "$defs": {"a": {"properties": {"a": {"$ref": "#/$defs/a"}}}}},
        {"properties": 3},
    ],
)
def test_any_other_schema_is_shown_whole(schema):
    assert json.loads(in_few_tokens(schema)) == schema
