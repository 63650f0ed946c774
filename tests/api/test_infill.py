"""Templates with holes, for masked models and for those that write from left to right."""

import json
import re
import sqlite3
from contextlib import closing

import jsonschema
import numpy as np
import pytest

import constrain
from constrain import Hole
from constrain.decoders import Beam, Diffusion, Sample
from support.small_canvases import BYTES, noise_model, vocabulary_of
from tokenizer_index import Vocabulary

NESTED = {
    "properties": {"id": {"type": "integer"}, "tags": {"items": {"properties": {"k": {"enum": ["x", "yy"]}}}}},
    "required": ["id"],
}


def causal_noise(vocabulary, seed):
    rng = np.random.default_rng(seed)
    return constrain.FunctionModel(vocabulary, lambda ids: 3 * rng.normal(size=len(vocabulary)))


def runs_in_sqlite(query):
    with closing(sqlite3.connect(":memory:")) as connection:
        try:
            problem = connection.execute(f"EXPLAIN {query}") and ""
        except sqlite3.Error as error:
            problem = str(error)
    assert not re.search("syntax error|unrecognized token|incomplete input", problem), query


@pytest.mark.parametrize("make_model", [noise_model, causal_noise])
@pytest.mark.parametrize(
    ("constraint", "parts", "check"),
    [
        (constrain.bundled("json"), [Hole(6), '"é', Hole(3), 'b": [1', Hole(2), "5]]}", Hole(2)], json.loads),
        (constrain.bundled("sql"), ["SEL", Hole(8), "1) FROM t WHERE a = 'x", Hole(3)], runs_in_sqlite),
        (
            constrain.JsonSchema(NESTED),
            [Hole(24), '"k": "y', Hole(6)],
            lambda text: jsonschema.validate(json.loads(text), NESTED),
        ),
        (
            constrain.JsonSchema.exact(NESTED),
            ['{"', Hole(4), '": [{', Hole(3), "}], ", Hole(10)],
            lambda text: jsonschema.validate(json.loads(text), NESTED),
        ),
    ],
)
def test_the_output_is_valid_and_keeps_the_fixed_parts(make_model, constraint, parts, check):
    pattern = "".join(re.escape(part) if isinstance(part, str) else ".*" for part in parts)
    most = sum(len(BYTES.trie.tokenize(part.encode())) if isinstance(part, str) else part.max_tokens for part in parts)
    for seed in range(2):
        generation = constrain.infill(make_model(BYTES, seed), constraint, parts)
        check(generation.text)
        assert re.fullmatch(pattern, generation.text, re.DOTALL)
        assert len(generation.token_ids) <= most


def writer(vocabulary, answers, calls):
    """A causal model that goes on with the answer to the first of some endings that its text has."""

    def logits(ids):
        names = {token: name.encode() for name, token in vocabulary.control.items()}
        calls.append(text := b"".join(vocabulary.tokens[token] or names[token] for token in ids).decode())
        scores = np.zeros(len(vocabulary))
        scores[next(token for ending, token in answers.items() if text.endswith(ending))] = 9
        return scores

    return constrain.FunctionModel(vocabulary, logits)


def test_a_causal_model_leaves_a_hole_by_starting_on_the_text_after_it():
    answers = {"2*(": ord("("), "((": ord("7"), "": ord(")")}
    generation = constrain.infill(writer(BYTES, answers, []), constrain.bundled("arithmetic"), ["2*(", Hole(9), ")+1"])
    assert (generation.text, generation.model_calls, generation.finish) == ("2*((7))+1", 4, "complete")


def test_fill_in_the_middle_tokens_show_the_model_what_follows():
    names = ["<fim_prefix>", "<fim_suffix>", "<fim_middle>", "<file_sep>"]
    vocabulary = Vocabulary(
        [*BYTES.tokens, *[None] * 4], BYTES.eos_ids, {n: i for i, n in enumerate(names, len(BYTES))}
    )
    calls, parts = [], ["[", Hole(3), ", ", Hole(3), "]"]
    model = writer(vocabulary, {"<fim_middle>": ord("7"), "": vocabulary.control["<file_sep>"]}, calls)
    assert constrain.infill(model, constrain.bundled("json"), parts).value == "[7, 7]"
    assert calls == [
        "<fim_prefix>[<fim_suffix>, ...]<fim_middle>",
        "<fim_prefix>[<fim_suffix>, ...]<fim_middle>7",
        "<fim_prefix>[7, <fim_suffix>]<fim_middle>",
        "<fim_prefix>[7, <fim_suffix>]<fim_middle>7",
    ]
    calls.clear()
    constrain.infill(model, constrain.bundled("json"), parts, fill_in_middle=False)
    assert calls[0] == "["


def test_a_masked_model_sees_no_padding_inside_the_text():
    vocabulary, calls = vocabulary_of("ab"), []
    decoder = Diffusion(2, block=2)
    generation = constrain.infill(
        noise_model(vocabulary, calls=calls), constrain.Regex("aba{2}"), ["a", Hole(2), "b", Hole(2)], decoder=decoder
    )
    assert (generation.text, calls) == ("abaa", [[0, 3, 3, 1, 3, 3], [0, 1, 3, 3]])


def test_neighbours_join_and_a_seed_repeats():
    parts, digits = ["", "1", "2", Hole(1), "", Hole(2)], constrain.Regex(r"\d{5}")
    for model, decoder in (noise_model(BYTES), Diffusion(temperature=2)), (noise_model(BYTES), Sample(2)):
        first, again, other = (constrain.infill(model, digits, parts, decoder=decoder, seed=s).text for s in (0, 0, 1))
        assert first == again != other
        assert first.startswith("12")
    assert constrain.infill(noise_model(BYTES), digits, ["12345"]).model_calls == 0


@pytest.mark.parametrize("make_model", [noise_model, causal_noise])
def test_a_tokenizer_that_drops_a_space_keeps_the_fixed_text(make_model):
    vocabulary = vocabulary_of(["a", " a", " ", "b"], strips_leading_space=True)
    for pattern, parts in (" a", [" a"]), (" a", [Hole(1), " a"]), ("ab", ["a", Hole(1)]), ("b a", [Hole(1), " a"]):
        assert constrain.infill(make_model(vocabulary, 0), constrain.Regex(pattern), parts).text == pattern


@pytest.mark.parametrize("make_model", [noise_model, causal_noise])
@pytest.mark.parametrize(
    "constraint",
    [constrain.Regex("[ab ]*"), constrain.Lark('start: (/[a ]/ | "b" start "b")*'), constrain.Text(max_tokens=4)],
)
def test_word_pieces_keep_the_space_after_an_opening_hole(make_model, constraint):
    vocabulary = vocabulary_of(["a", " a", "b", " b"], strips_leading_space=True)
    assert constrain.infill(make_model(vocabulary, 0), constraint, ["a", Hole(1)]).token_ids[0] == 1
    for seed in range(12):
        assert constrain.infill(make_model(vocabulary, seed), constraint, [Hole(2), " a"]).text.endswith(" a")
    with pytest.raises(constrain.UnsatisfiableError, match="parts: "):
        constrain.infill(make_model(vocabulary, 0), constrain.Regex("a"), [Hole(2), " a"])


@pytest.mark.parametrize("is_stripped", [False, True])
def test_fixed_text_may_name_the_constraints_control_tokens(is_stripped):
    vocabulary = vocabulary_of([*"ab<t>", "?"], control={"<t>": 5}, strips_leading_space=is_stripped)
    generation = constrain.infill(noise_model(vocabulary), "<t>" + constrain.Regex("ab"), ["<t>a", Hole(2)])
    assert (generation.text, generation.token_ids) == ("<t>ab", [5, 0, 1])


@pytest.mark.parametrize(
    ("constraint", "parts", "error", "message"),
    [
        (constrain.bundled("json"), ["]", Hole(3)], constrain.UnsatisfiableError, "no valid output starts with ']'"),
        (constrain.bundled("json"), ["[", Hole(9), "["], constrain.UnsatisfiableError, "no text in the holes"),
        (constrain.bundled("json"), ["[[[", Hole(2)], constrain.UnsatisfiableError, "holes of these sizes"),
        (constrain.Regex("x{4}y"), [Hole(3), "y"], constrain.UnsatisfiableError, "holes of these sizes"),
        (constrain.Regex("xy"), ["x"], constrain.UnsatisfiableError, "has no hole"),
        (constrain.Regex("x") & constrain.Check(complete=bool), [Hole(1)], constrain.UnsupportedError, "Check"),
        (constrain.Regex("x"), "x", TypeError, "parts: 'x' is not a list"),
        (constrain.Regex("x"), {"x", Hole(1)}, TypeError, "is not a list"),
        (constrain.Regex("x"), ["x", 3], TypeError, r"parts\[1\]: 3 is neither"),
        ("null", [Hole(1)], TypeError, "constraint: str"),
    ],
)
def test_a_bad_template_is_an_error_before_any_call(constraint, parts, error, message):
    calls = []
    with pytest.raises(error, match=message):
        constrain.infill(noise_model(BYTES, calls=calls), constraint, parts)
    assert not calls


def test_other_mistakes_are_named():
    text, short = constrain.Text(), constrain.FunctionModel(BYTES, print, context_length=4)
    with pytest.raises(ValueError, match="Hole: 0"):
        Hole(0)
    with pytest.raises(constrain.BudgetError, match="they take 5 tokens"):
        constrain.infill(short, text, ["x", Hole(4)])
    with pytest.raises(constrain.BudgetError, match="leaves room for"):
        constrain.infill(short, text, [Hole(10**12)])
    with pytest.raises(constrain.UnsupportedError, match="Beam cannot fill holes"):
        constrain.infill(short, text, [Hole(1)], decoder=Beam())
    with pytest.raises(constrain.UnsatisfiableError, match="parts: the model's tokens cannot spell 'z'"):
        constrain.infill(noise_model(vocabulary_of("ab")), text, ["z", Hole(1)])
