"""An output names the places where it is not what the model wanted."""

import json
import pickle
import random

import numpy as np
import pytest

import constrain
from constrain import Intervention, JsonSchema, Regex, Text, Tools
from constrain.api.job import prepare
from constrain.api.outline import Outline
from constrain.decoders import Beam, Greedy, JumpForward, Sample, Speculative
from constrain.decoders.protocol import run
from support.scripted_models import BYTES, wanting

NOTE = {
    "type": "object",
    "properties": {"id": {"type": "integer"}, "a/b": {"type": "string"}},
    "required": ["id", "a/b"],
}
LONG_NOTE = '{"id": 7, "a/b": "é: the quick brown fox jumps over the lazy dog"}'
DECODERS = [Greedy(), Sample(0.5), Speculative(), JumpForward(), Beam(1)]


def resolve(value, pointer):
    for name in pointer.split("/")[1:]:
        value = value[name.replace("~1", "/").replace("~0", "~") if isinstance(value, dict) else int(name)]
    return value


def random_value(rng, depth=3):
    if depth and rng.random() < 0.6:
        members = {
            rng.choice(["a", "", "~/", 'é"', "]"]): random_value(rng, depth - 1) for _ in range(rng.randrange(4))
        }
        return members if rng.random() < 0.5 else list(members.values())
    return rng.choice([None, True, -1.5e-8, 12, "", '\\"{[,:', "日本"])


def test_each_pointer_leads_to_the_value_that_stands_there():
    rng, anything = random.Random(0), JsonSchema.exact(True)
    for _ in range(200):
        value = random_value(rng)
        text = json.dumps(value, ensure_ascii=rng.random() < 0.5, indent=rng.choice([None, 1]))
        outline = Outline(anything, text)
        for offset in range(len(text)):
            inner = outline.values_at(offset)[-1]
            assert json.loads(text[inner.start : inner.end]) == resolve(value, inner.path)
            assert not any(member.start <= offset < member.end for member in inner.members)


def save(notes: list[str]):
    """Save notes."""


CALL = '<tool_call>\n{"name": "save", "arguments": {"notes": ["a", "%s"]}}\n</tool_call>'
WORDS = JsonSchema({"type": "array", "items": {"type": "string"}})


@pytest.mark.parametrize(
    ("constraint", "text", "pointer"),
    [
        (Text(stop="é") + WORDS, '["no"]é["a", "HERE"]', "/1"),
        (WORDS + " " + WORDS, '["a"] ["HERE"]', "/1/0"),
        ((WORDS + "\n").repeat(), '[]\n["a"]\n["HERE"]\n', "/2/0"),
        (Regex("no") | WORDS, '["HERE"]', "/0"),
        (WORDS & Regex(".*"), '["HERE"]', "/0"),
        (Tools([save]), "Well {}. " + CALL % "b" + "\n" + CALL % "HERE", "/1/arguments/notes/1"),
        (Regex(".*"), "HERE", ""),
    ],
)
def test_pointers_follow_the_value_of_a_combination(constraint, text, pointer):
    assert Outline(constraint, text).pointer_at(text.index("HERE") + 1) == pointer
    assert resolve(constraint.parse(text), pointer) == "HERE"


@pytest.mark.parametrize("decoder", DECODERS, ids=repr)
def test_a_forced_ending_names_its_field(decoder):
    model = wanting(LONG_NOTE, reads_trees=True)
    result = constrain.generate(model, JsonSchema(NOTE), max_tokens=30, decoder=decoder, seed=0)
    assert result.value == {"id": 7, "a/b": "é: the qu"}
    assert (result.finish, result.interventions) == ("budget", [Intervention("/a~1b", "budget", "i")])


def test_the_warning_names_the_field():
    with pytest.warns(constrain.BudgetWarning, match=r"\(at /a~1b\)\. Allow more tokens"):
        constrain.generate_json(wanting(LONG_NOTE), NOTE, max_tokens=30)


@pytest.mark.parametrize("decoder", DECODERS, ids=repr)
def test_a_decoder_notes_what_the_mask_refused(decoder):
    job = prepare(wanting("12x", reads_trees=True), Regex("[0-9]+"), None, decoder=decoder, seed=0)
    decoded = run(job.decoder.decode(job.request), job.open_session())
    position, token, logprob, cause = decoded.overruled[0]
    assert (position, BYTES.tokens[token], cause) == (2, b"x", "constraint")
    assert np.exp(logprob) > 0.99


def test_an_untouched_output_has_none_and_so_has_a_stored_one():
    result = constrain.generate(wanting(LONG_NOTE), JsonSchema(NOTE))
    assert (result.finish, result.interventions) == ("complete", [])
    del vars(result)["interventions"]
    assert pickle.loads(pickle.dumps(result)).interventions == []
