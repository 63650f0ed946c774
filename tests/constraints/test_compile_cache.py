"""An equal constraint is not compiled again, and no other is ever taken for it."""

import copy
import enum
import gc
import json
import random
import weakref
from collections import OrderedDict

import pytest
from pydantic import BaseModel, HttpUrl

import constrain
from constrain import Choice, Contains, Excludes, Gbnf, JsonSchema, Lark, Limits, Regex, Substring, Text, Tools
from constrain.constraints.cache import CompileCache
from constrain.engine.compiled import dfa_of
from support.random_schemas import random_schema, random_value
from support.reference import BYTES, accepts, allowed, vocabulary_from
from tokenizer_index import Vocabulary
from tokenizer_index.vocabulary import store_of


def link_type():
    class Link(BaseModel):
        target: HttpUrl

    return Link


def tool(kind):
    return [{"name": "f", "parameters": {"type": "object", "properties": {"a": {"type": kind}}}}]


def distinct_constraints():
    schemas = [{"const": 1}, {"const": True}, {"const": "1"}, '{"const": 1.5}', OrderedDict(const=2), link_type()]
    schemas += [{"properties": dict.fromkeys(keys, True)} for keys in ("ab", "ba")]
    return [
        *map(JsonSchema, schemas),
        JsonSchema.exact({"const": 1}),
        JsonSchema({"const": 1}, draft="7"),
        JsonSchema({"const": 1}, whitespace="any"),
        *(JsonSchema({"$ref": "urn:x"}, resources={"urn:x": {"const": number}}) for number in (1, 2)),
        *(Regex("a"), Regex("a", 2), Choice(["a"]), Contains("a"), Excludes("a"), Substring("a"), Substring("b")),
        *(Text(), Text(stop="a"), Text(max_tokens=2)),
        *(Regex("a") + "b", Regex("a") + "c", Regex("a") | "b", Regex("a").repeat(1), Regex("a").repeat(1, 2)),
        *(Lark('start: "a"\nb: "b"', start=start) for start in ("start", "b")),
        *(Gbnf("root ::= x", embed={"x": JsonSchema({"const": number})}) for number in (1, 2)),
        *(Tools(tool("string")), Tools(tool("integer")), Tools(tool("string"), parallel=False)),
    ]


def fresh_vocabulary():
    return Vocabulary(BYTES.tokens, BYTES.eos_ids)


def test_equal_constraints_share_one_compiled_constraint_and_others_do_not():
    vocabulary, compiled = fresh_vocabulary(), []
    for first, second in zip(distinct_constraints(), distinct_constraints(), strict=True):
        compiled.append(constrain.compile(first, vocabulary))
        assert constrain.compile(second, vocabulary) is compiled[-1], first
    assert len(set(compiled)) == len(compiled)
    assert constrain.compile(Regex("a"), vocabulary, limits=Limits(search_steps=9)) not in compiled
    assert constrain.compile(Regex("a"), fresh_vocabulary()) not in compiled


def test_a_changed_dictionary_file_or_enum_is_compiled_again(tmp_path):
    schema, root, grammar = {}, tmp_path / "root.json", tmp_path / "main.lark"
    root.write_text('{"$ref": "part.json"}')
    grammar.write_text("%import .part.X\nstart: X")
    global Letter
    for letter in "ab":
        schema["const"] = letter
        (tmp_path / "part.json").write_text(f'{{"const": "{letter}"}}')
        (tmp_path / "part.lark").write_text(f'X: "\\"{letter}\\""')
        Letter = enum.StrEnum("Letter", {"ONLY": letter})
        for constraint in JsonSchema(schema), JsonSchema(root), Lark(grammar), JsonSchema({"const": Letter.ONLY}):
            assert constrain.compile(constraint, BYTES).matcher().completion() == f'"{letter}"'.encode()


def test_a_constraint_that_is_compiled_before_and_after_a_change_misleads_no_other():
    schema = {"$ref": "#letter", "$defs": {}}
    kept = JsonSchema(schema)
    for letter in "ab":
        schema["$defs"]["only"] = {"$anchor": "letter", "const": letter}
        for constraint in kept, JsonSchema(copy.deepcopy(schema)):
            assert constrain.compile(constraint, BYTES).matcher().completion() == f'"{letter}"'.encode()


def test_it_counts_which_import_a_file_stood_for(tmp_path):
    grammar = "start: INT WS\n%import common.INT\n%import unicode.WS"
    for name, valid in ("common", "a "), ("unicode", "1b"):
        (folder := tmp_path / name).mkdir()
        (folder / f"{name}.lark").write_text('INT: "a"\nWS: "b"')
        assert accepts(constrain.compile(Lark(grammar, import_paths=[folder]), BYTES), valid)


def emptied(value):
    for part in value.values() if isinstance(value, dict) else value:
        if isinstance(part, dict | list):
            emptied(part)
    value.clear()


@pytest.mark.parametrize("reading", [JsonSchema.exact, JsonSchema])
def test_changing_a_schema_later_does_not_reach_what_was_kept(reading):
    rng, compared = random.Random(0), 0
    for _ in range(60):
        schema, vocabulary = random_schema(rng), fresh_vocabulary()
        spoilt = copy.deepcopy(schema)
        try:
            constrain.compile(reading(spoilt), vocabulary)
        except constrain.ConstraintError:
            continue
        emptied([spoilt])
        kept, anew = constrain.compile(reading(schema), vocabulary), constrain.compile(reading(schema), BYTES)
        for text in (json.dumps(random_value(rng), ensure_ascii=False) for _ in range(20)):
            compared += 1
            assert accepts(kept, text) == accepts(anew, text), (schema, text)
    assert compared > 600


def test_constraints_used_once_are_dropped_and_do_not_push_out_those_in_use():
    vocabulary = fresh_vocabulary()
    in_use = [constrain.compile(Regex("x"), vocabulary) for _ in range(2)][-1]
    once = [weakref.ref(dfa_of(constrain.compile(Regex(str(number)), vocabulary))) for number in range(100)]
    assert not any(reference() for reference in once)
    assert store_of(vocabulary, Limits().cache_bytes).own(CompileCache)._blueprints.cache_info().currsize < 20
    assert constrain.compile(Regex("x"), vocabulary) is in_use

    second_round = [constrain.compile(Regex(str(number)), vocabulary) for number in range(100)]
    assert [constrain.compile(Regex(str(number)), vocabulary) for number in range(100)] == second_round


def test_a_constraint_that_was_let_go_is_not_translated_again(monkeypatch):
    vocabulary = fresh_vocabulary()
    for constraint, twin in zip(distinct_constraints(), distinct_constraints(), strict=True):
        masks = masks_along_the_ending(constrain.compile(constraint, vocabulary))
        with monkeypatch.context() as patch:
            patch.setattr(type(twin), "_open", None)
            assert masks_along_the_ending(constrain.compile(twin, vocabulary)) == masks, twin


def masks_along_the_ending(compiled):
    matcher, masks = compiled.matcher(), []
    for token in [*matcher.completion_tokens(), *BYTES.eos_ids]:
        masks.append(allowed(matcher, BYTES))
        assert matcher.advance(token)
    return masks


def test_a_matcher_that_outlives_its_compiled_constraint_shares_its_masks_with_the_next():
    vocabulary = fresh_vocabulary()
    matcher = constrain.compile(Regex("ab"), vocabulary).matcher()
    assert dfa_of(constrain.compile(Regex("ab"), vocabulary)) is matcher._dfa


def test_precomputed_masks_are_kept_from_the_first_time():
    vocabulary = fresh_vocabulary()
    reference = weakref.ref(constrain.compile(Regex("ab"), vocabulary, precompute=True))
    assert constrain.compile(Regex("ab"), vocabulary) is reference()


def test_the_cache_keeps_no_vocabulary_alive():
    vocabulary = vocabulary_from(["abc"], random.Random(0))
    constrain.compile(JsonSchema({}), vocabulary)
    reference = weakref.ref(vocabulary)
    del vocabulary
    gc.collect()
    assert reference() is None


def test_a_schema_whose_parts_are_shared_many_times_over_still_compiles():
    schema = {"type": "integer"}
    for _ in range(60):
        schema = {"properties": {"a": schema, "b": schema}}
    assert accepts(constrain.compile(JsonSchema.exact(schema), BYTES), '{"a": {"b": {}}}')
