"""No part of an intersection is ever left out."""

import pytest

import constrain
from constrain.integrations.structural_tags import read_structural_tag


def test_a_schema_in_a_structural_tag_is_not_taken_for_regular():
    source = {"type": "structural_tag", "format": {"type": "json_schema", "json_schema": {"type": "integer"}}}
    tag = read_structural_tag(source, (), constrain.Limits())
    with pytest.raises(constrain.UnsupportedError):
        tag & constrain.JsonSchema({"type": "number"})
