import copy
import pickle
import subprocess
import sys
from pathlib import Path

import interegular
import pytest

import constrain
from constrain import Check, Choice, Contains, Gbnf, JsonSchema, Regex, Substring, Tools
from support.workloads import MAKERS, new_vocabulary, walk

FOLDERS = Path(__file__).parents[:3]


def forecast(city: str, days: int = 1):
    """The weather."""


CONSTRAINTS = [
    *(make() for make in MAKERS.values()),
    Choice(["a", "b"]) | Contains("ab") | Substring("a b c"),
    Gbnf('root ::= "(" root? ")"'),
    constrain.bundled("sql", database={"t": ["a"]}),
    Regex.from_fsm(interegular.parse_pattern("a[^b]+").to_fsm()),
    Tools([forecast, {"name": "stop"}], tool_choice="required"),
]


def test_another_process_gets_the_same_masks():
    vocabulary = new_vocabulary()
    compiled = [constrain.compile(each, vocabulary) for each in CONSTRAINTS]
    expected = [walk(each, 0, length=6) for each in compiled]
    script = (
        f"import pickle, sys; sys.path += {list(map(str, FOLDERS))}; from support.workloads import walk;"
        "pickle.dump([walk(each, 0, length=6) for each in pickle.load(sys.stdin.buffer)], sys.stdout.buffer)"
    )
    done = subprocess.run([sys.executable, "-c", script], input=pickle.dumps(compiled), capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    assert pickle.loads(done.stdout) == expected


def test_values_and_predicates_survive():
    tools, checked = pickle.loads(pickle.dumps((CONSTRAINTS[-1], Regex("[a-zA-Z]+") & Check(complete=str.islower))))
    call = '<tool_call>\n{"name": "forecast", "arguments": {"city": "Oslo"}}\n</tool_call>'
    assert tools.parse(call) == [{"name": "forecast", "arguments": {"city": "Oslo"}}]
    assert [bool(constrain.validate(text, checked)) for text in ("ab", "aB")] == [True, False]


def test_a_compiled_schema_that_has_changed_is_not_pickled_as_the_new_one():
    schema = {"maximum": 1}
    compiled = constrain.compile(JsonSchema(schema), new_vocabulary())
    schema["maximum"] = 2
    with pytest.raises(TypeError, match="changed"):
        pickle.dumps(compiled)


def test_a_combination_that_was_stored_with_its_parts_alone_opens():
    combination = JsonSchema(int) + "!"
    combination.__dict__ = {"_parts": combination._parts}
    assert pickle.loads(pickle.dumps(combination)).parse("12!") == 12


def test_a_copy_of_a_matcher_goes_its_own_way():
    compiled = copy.copy(constrain.compile(Regex("aa?"), new_vocabulary()))
    matcher = compiled.matcher()
    assert copy.copy(matcher).advance(ord("a"))
    assert matcher.completion() == b"a"
    with pytest.raises(TypeError, match="pickle its compiled constraint"):
        pickle.dumps(matcher)
