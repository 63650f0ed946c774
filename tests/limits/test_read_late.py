"""A large constraint that is plainly past a limit is not read for a refusal, and still serves every other use."""

import pickle
import re

import pytest

import constrain
from constrain import Contains, Gbnf, InvalidError, Lark, LimitError, Limits, Regex, Tools, automata
from constrain.constraints import grammar, tool_definitions, tools
from constrain.schema.sources import keys, wrappers
from support.reference import BYTES
from support.scripted_models import wanting

WORDS = [f"w{number:05}-" for number in range(8000)]
TEXT = "".join(WORDS)
LIMITS = Limits(instance_length=len(TEXT) - 1)
MAKERS = {
    "regex": lambda: Regex("".join(f"(?:{word}|{word}x+)" for word in WORDS), limits=LIMITS),
    "lark": lambda: Lark(
        f"start: {' '.join(WORDS).replace('-', '')}\n"
        + "".join(f'{word[:-1]}: "{word}" INT?\n' for word in WORDS)
        + "%import common.INT",
        limits=LIMITS,
    ),
    "gbnf": lambda: Gbnf("root ::= " + " ".join(f'"{word[:-1]}" [-+]' for word in WORDS), limits=LIMITS),
}


@pytest.fixture
def unread(monkeypatch):
    for module, name in (automata, "python_regex"), (automata, "containing_all"), (grammar, "without_dead_ends"):
        monkeypatch.delattr(module, name)


@pytest.mark.parametrize("make", [*MAKERS.values(), lambda: Contains(WORDS)], ids=[*MAKERS, "contains"])
def test_a_call_that_needs_an_ending_does_not_read_it(make, unread, smollm2_tokenizer):
    long = make()
    for constraint in long, "a" + long, long | long.repeat(1, 2):
        with pytest.raises(LimitError, match=r"^Limits\.instance_length"):
            constrain.generate(wanting("w"), constraint, [], limits=LIMITS)
    with pytest.raises(LimitError, match=r"^Limits\.instance_length"):
        constrain.LogitsProcessor(long, smollm2_tokenizer, 100, limits=LIMITS)
    with pytest.raises(LimitError, match=r"^Limits\.instance_length"):
        constrain.infill(wanting("w"), long, ["w", constrain.Hole(5)], [], limits=LIMITS)
    with pytest.raises(LimitError, match=r"^Limits\.instance_length"):
        constrain.repair(wanting("w"), long, "w", limits=LIMITS)


@pytest.mark.parametrize("name", MAKERS)
def test_every_other_use_reads_it(name):
    long = pickle.loads(pickle.dumps(MAKERS[name]()))
    compiled = constrain.compile(long, BYTES, limits=LIMITS)
    matcher = compiled.matcher()
    assert all(map(matcher.advance, TEXT[:100].encode()))
    assert not matcher.advance(ord("!"))
    assert pickle.dumps(compiled)
    assert long.parse(TEXT) == TEXT
    with pytest.raises(constrain.BudgetError, match=f"takes {len(TEXT)} tokens"):
        constrain.generate(wanting("w"), long, [])


def test_it_can_be_left_out_of_an_output():
    long = Regex(re.escape(TEXT), limits=LIMITS)
    assert constrain.validate(TEXT, long, limits=LIMITS)
    for constraint in long | "no", long.repeat(0, 1) + "no":
        assert constrain.generate(wanting("no"), constraint, [], limits=LIMITS).text == "no"


def test_a_large_grammar_with_no_text_is_still_refused_when_it_is_made():
    with pytest.raises(constrain.UnsatisfiableError):
        Gbnf(f'root ::= root root "{TEXT}"', limits=LIMITS)


def test_a_verbose_pattern_is_not_measured_by_its_comments():
    for flagged in Regex(f"a # {TEXT}", re.VERBOSE, limits=LIMITS), Regex(f"(?x)a # {TEXT}", limits=LIMITS):
        assert constrain.generate(wanting("a"), flagged, [], limits=LIMITS).text == "a"


SMALL = Limits(size=2000)
PARAMETERS = {"type": "OBJECT", "properties": {word: {"type": "STRING", "nullable": True} for word in WORDS[:200]}}
TOOL = {"type": "function", "function": {"name": "f", "parameters": PARAMETERS}}


@pytest.fixture
def small_default(monkeypatch):
    for module in keys, tools:
        monkeypatch.setattr(module, "DEFAULT_LIMITS", SMALL)


def test_tools_past_the_size_are_not_read(small_default, monkeypatch):
    monkeypatch.delattr(tool_definitions.wrappers, "parameters_of")
    for toolbox in Tools([TOOL]), Tools({"tools": [TOOL]}), Tools([TOOL], tool_choice={"type": "any"}):
        with pytest.raises(LimitError, match=r"^Limits\.size"):
            constrain.generate(wanting("a"), toolbox, [], limits=SMALL)
        with pytest.raises(LimitError, match=r"^Limits\.size"):
            constrain.validate("a", toolbox, limits=SMALL)


def test_they_are_read_under_a_larger_limit(small_default):
    call = '<tool_call>\n{"name": "f", "arguments": {"w00001-": null}}\n</tool_call>'
    for toolbox in Tools(iter([TOOL]), tool_choice="required"), pickle.loads(pickle.dumps(Tools([TOOL]))):
        assert constrain.generate(wanting(call), toolbox, []).value == [{"name": "f", "arguments": {"w00001-": None}}]
    assert constrain.validate(call.replace("null", 'null, "other":1.0'), Tools([TOOL]))
    with pytest.raises(InvalidError, match=r"^tools\[1\]: another tool"):
        constrain.compile(Tools([TOOL, TOOL]), BYTES)


def test_only_the_schemas_of_tools_that_may_be_called_count(small_default):
    other = {"name": "g", "description": TEXT}
    for toolbox in Tools([TOOL, other], tool_choice="g"), Tools([other]):
        assert constrain.compile(toolbox, BYTES, limits=SMALL).matcher().advance(ord("<"))


@pytest.mark.parametrize("wrapper", [TOOL, {"generationConfig": {"responseSchema": PARAMETERS}}])
def test_a_wrapped_schema_is_measured_before_it_is_rewritten(wrapper, monkeypatch):
    for name in "from_gemini", "from_openapi":
        monkeypatch.delattr(wrappers, name)
    with pytest.raises(LimitError, match=r"^Limits\.size"):
        constrain.validate("{}", wrapper, limits=SMALL)
