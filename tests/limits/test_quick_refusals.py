"""Input that is past a limit is refused by that limit's name, before the work that it asks for."""

import random
import re
from functools import reduce

import pytest

import constrain
from constrain import (
    Choice,
    Contains,
    Excludes,
    Gbnf,
    JsonSchema,
    Lark,
    LimitError,
    Limits,
    Regex,
    Substring,
    Text,
    automata,
)
from constrain.schema.document import Document
from constrain.schema.sources import schema_text
from constrain.schema.translation import keywords
from support.reference import BYTES, accepts
from support.scripted_models import wanting

INTEGER = JsonSchema({"type": "integer"})


@pytest.mark.parametrize(
    "constraint",
    [
        INTEGER.repeat(10**8),
        INTEGER.repeat(10**8) | "none",
        INTEGER.repeat(10**8) & Excludes("x"),
        (INTEGER.repeat(1000) + ",").repeat(10**4),
        JsonSchema({"const": "x" * 1000}).repeat(10**4),
        Lark('start: "(" start? ")"').repeat(10**8),
        Regex("ab?").repeat(10**8) & Excludes("bb"),
        Choice(["ab" * 1_500_000]),
        Regex("ab" * 1_500_000 + "c?"),
    ],
    ids=lambda constraint: repr(constraint)[:60],
)
def test_an_ending_that_is_too_long(constraint):
    with pytest.raises(LimitError, match=r"^Limits\.instance_length"):
        constrain.compile(constraint, BYTES).matcher().completion()


def test_a_repeat_may_be_as_long_as_the_limit():
    word, limits = JsonSchema({"const": "é"}), Limits(instance_length=30)
    assert constrain.compile(word.repeat(10), BYTES, limits=limits).matcher().completion().decode() == '"é"' * 10
    with pytest.raises(LimitError, match=r"^Limits\.instance_length"):
        constrain.compile(word.repeat(11), BYTES, limits=limits).matcher().completion()


def test_a_long_literal_is_read_as_it_is_reached():
    text = "".join(f"{number}é " for number in range(3000))
    compiled = constrain.compile(Choice([text + "a", text + "b"]), BYTES)
    assert compiled.matcher().completion().decode() == text + "a"
    assert [accepts(compiled, each) for each in (text + "b", text, text[:9000] + text[9001:] + "b")] == [
        True,
        False,
        False,
    ]


@pytest.mark.parametrize(
    "make", [Choice, Contains, Excludes, lambda texts: Text(stop=texts), lambda t: Substring(t[0])]
)
def test_no_automaton_is_built_for_a_constraint_that_is_too_large(make, monkeypatch):
    for name in "any_text", "containing_all", "containing_any", "substrings":
        monkeypatch.delattr(automata, name)
    constraint = make(["a" * 2000, *map(str, range(100))]) & Regex("a*")
    with pytest.raises(LimitError, match=r"^Limits\.size"):
        constrain.compile(constraint, BYTES, limits=Limits(size=1000))


@pytest.mark.parametrize(
    "double",
    [lambda part: (part + "a") | (part + "b"), lambda part: Gbnf('root ::= a | b "x"', embed={"a": part, "b": part})],
    ids=["combination", "grammar"],
)
def test_a_part_counts_each_time_that_it_is_used(double, smollm2_tokenizer):
    doubled, model = reduce(lambda inner, _: double(inner), range(40), INTEGER), wanting("1")
    for call in (
        lambda: constrain.compile(doubled, BYTES),
        lambda: constrain.generate(model, doubled, []),
        lambda: constrain.generate_batch(model, doubled, [[]]),
        lambda: constrain.validate("1", doubled),
        lambda: constrain.repair(model, doubled, "1"),
        lambda: constrain.infill(model, doubled, [constrain.Hole(3)], []),
        lambda: constrain.LogitsProcessor(doubled, smollm2_tokenizer),
    ):
        with pytest.raises(LimitError, match=r"^Limits\.size"):
            call()


def test_a_value_that_shares_its_parts_is_measured_as_it_would_be_written():
    doubled, model = reduce(lambda inner, _: [inner, inner], range(40), 1), wanting("1", encode=str.encode)
    for schema in {"const": doubled}, {"enum": [1, {"a": doubled}]}:
        with pytest.raises(LimitError, match=r"^Limits\.size"):
            constrain.validate("1", schema)
    schema = {"type": "object", "properties": {"a": {"type": "null"}}, "default": doubled}
    for constraint in schema, constrain.Tools([{"name": "f", "parameters": schema}]):
        with pytest.raises(constrain.BudgetError, match=r"^prompt: written out"):
            constrain.generate(model, constraint, "Go on.")
    assert constrain.generate_json(model, schema, "Go on.", schema_in_prompt=False) == {"a": None}


@pytest.mark.parametrize("constraint", [Regex("(a{1000}){100000}"), Lark('start: x~100000000\nx: "(" x? ")"')])
def test_holes_are_not_searched_for_an_output_that_is_too_long(constraint):
    with pytest.raises(LimitError, match=r"^Limits\.instance_length"):
        constrain.infill(wanting("a"), constraint, [constrain.Hole(3000)], [])


def test_too_many_fields_to_extract_are_not_compiled(monkeypatch):
    monkeypatch.delattr(JsonSchema, "_open")
    with pytest.raises(LimitError, match="more than 2,000 fields"):
        constrain.extract(wanting("a"), {"properties": {str(number): {} for number in range(2001)}}, "A text.")


def test_small_parts_that_add_up_are_not_joined(monkeypatch):
    monkeypatch.delattr(automata, "concat")
    doubled = reduce(lambda inner, _: inner + inner, range(12), Choice(["a" * 1000]))
    with pytest.raises(LimitError, match=r"^Limits\.instance_length"):
        constrain.generate(wanting("a"), doubled, [])


def test_a_shared_part_is_measured_once(monkeypatch):
    core, measured = JsonSchema({"description": "a" * 1000}), []
    monkeypatch.setattr(core, "_fields", lambda: measured.append(core) or JsonSchema._fields(core))
    with pytest.raises(LimitError, match=r"^Limits\.size"):
        constrain.compile(reduce(lambda inner, _: (inner + "a") | (inner + "b"), range(16), core), BYTES)
    assert len(measured) == 1


def test_a_shared_value_that_is_too_long_is_not_listed(monkeypatch):
    monkeypatch.delattr(keywords, "constant")
    with pytest.raises(LimitError, match=r"^Limits\.instance_length"):
        constrain.compile(JsonSchema({"const": reduce(lambda inner, _: [inner, inner], range(22), 1)}), BYTES)


@pytest.mark.parametrize("limit", ["size", "instance_length"])
def test_no_prompt_is_made_for_a_schema_that_is_past_a_limit(limit):
    model = wanting("[]", encode=lambda _: pytest.fail("it was encoded"))
    with pytest.raises(LimitError, match=rf"^Limits\.{limit}"):
        constrain.generate_json(model, {"const": [1] * 100}, "A list.", limits=Limits(**{limit: 50}))


def test_a_schema_is_measured_before_it_is_parsed(tmp_path, monkeypatch):
    text, path = "type: string\ndescription: " + "a" * 1000, tmp_path / "schema.yaml"
    path.write_text(text)
    assert Document.load(path, limits=Limits(size=len(text))).contents["type"] == "string"
    monkeypatch.setattr(schema_text, "_read", lambda *_: pytest.fail("it was read"))
    for source, resources in (text, None), (text.encode(), None), (path, None), ({}, {"a": text}), ({}, {"a": path}):
        with pytest.raises(LimitError, match=r"^Limits\.size"):
            Document.load(source, resources=resources, limits=Limits(size=len(text) - 1))
    monkeypatch.undo()
    with pytest.raises(LimitError, match=r"^Limits\.size"):
        JsonSchema(text + " " * Limits().size)


def test_large_json_can_wait_for_the_limits_that_compile_is_given():
    text = '{"type": "null"' + " " * Limits().size + "}"
    assert constrain.compile(JsonSchema(text), BYTES, limits=Limits(size=2 * len(text))).matcher().advance(ord("n"))
    with pytest.raises(LimitError, match=r"^Limits\.size"):
        constrain.validate("null", text)


def test_a_callers_limit_applies_to_the_text_of_a_schema():
    text = "type: string" + " " * 1000
    assert constrain.validate('""', text, limits=Limits(size=len(text)))
    for read in JsonSchema, JsonSchema.exact, lambda text, limits: constrain.validate('""', text, limits=limits):
        with pytest.raises(LimitError, match=r"^Limits\.size"):
            read(text, limits=Limits(size=len(text) - 1))


RUN, OTHER_RUN = ("0" * 20 + "".join(f"{number}é " for number in range(first, 900)) for first in (0, 1))


@pytest.mark.parametrize(
    "form",
    ["^{0}(a|bc)+{1}1?$", "{0}|{1}", "(?:{0})+", "[{0}]{1}", "(?i){0}", "(?x){0}", "(?#{0}){1}", "{0}*", r"\x{0}"],
)
def test_a_long_pattern_means_what_it_means_to_re(form):
    pattern = form.format(RUN, OTHER_RUN)
    texts = [RUN, OTHER_RUN, 2 * RUN, RUN.upper(), RUN.replace(" ", ""), RUN[:-1], "\0" + RUN[2:], "é" + OTHER_RUN]
    texts += [f"{RUN}abc{OTHER_RUN}1", f"{RUN}b{OTHER_RUN}", RUN.replace("450", "405")]
    expected = [bool(re.fullmatch(pattern, text)) for text in texts]
    assert any(expected)
    assert [bool(constrain.validate(text, Regex(pattern))) for text in texts] == expected


@pytest.mark.parametrize(
    ("form", "before", "after"),
    [("{0}", "", ""), ("{0}?x", "", "x"), (r"\d{0}\d", "1", "2"), (r"\\{0}|y", "\\", ""), (r"\x5c{0}\x5c", "\\", "\\")],
)
def test_a_long_escaped_text_means_what_it_means_to_re(form, before, after):
    rng = random.Random(form)
    text = "".join(rng.choices("\\\\dx4é.()[]{}|*? \n", k=5000))
    pattern = form.format(re.escape(text))
    texts = [before + each + after for each in (text, text[:-1], text[1:], text.replace("\\\\", "\\"), re.escape(text))]
    expected = [bool(re.fullmatch(pattern, each)) for each in texts]
    assert expected[0]
    assert [bool(constrain.validate(each, Regex(pattern))) for each in texts] == expected


def test_a_long_escaped_text_is_not_shown_to_re(monkeypatch):
    parse, lengths = re._parser.parse, []
    monkeypatch.setattr(re._parser, "parse", lambda source, *rest: lengths.append(len(source)) or parse(source, *rest))
    compiled = constrain.compile(Regex(re.escape("Is it (so)?\n" * 200_000)), BYTES)
    with pytest.raises(LimitError, match=r"^Limits\.instance_length"):
        compiled.matcher().completion()
    assert 0 < max(lengths) < 1000


def test_a_flaw_after_a_long_run_has_its_own_column():
    with pytest.raises(constrain.InvalidError, match=f"column {len(RUN) + 1}:"):
        Regex(RUN + ")")
