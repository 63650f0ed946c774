"""The probabilities equal those from listing every quote, every spelling of it, and every way to share the words."""

import itertools
import math
import random
import zlib

import numpy as np
import pytest

import constrain
from constrain.extraction import candidates, matching, writing
from constrain.extraction.questions import phrases
from extraction.readers import EOS, STRING, believing, record
from tokenizer_index import Vocabulary

PIECES = [*(bytes([byte]) for byte in range(256)), None, b" a", b"ab", b" ab", b" b", b"b\n"]
LIKELY = [*b" abnoexy\n", *range(257, len(PIECES))]


def chances_after(ids):
    """Random, and mostly on the tokens that the answers have."""
    weights = np.full(len(PIECES), 1e-4)
    weights[LIKELY] = np.random.default_rng(zlib.crc32(repr(ids).encode())).uniform(0.2, 1, len(LIKELY))
    return weights / weights.sum()


def chance_of(ids, tokens):
    return math.prod(chances_after([*ids, *tokens[:at]])[token] for at, token in enumerate(tokens))


def chance_of_line(ids, text, *, in_any_tokens):
    """A line may also end in a carriage return or in EOS."""

    def spellings(rest):
        if not rest:
            yield []
        for token, piece in enumerate(PIECES if in_any_tokens else PIECES[:256]):
            if piece and rest.startswith(piece):
                yield from ([token, *tail] for tail in spellings(rest[len(piece) :]))

    lines = [
        *spellings(f"{text}\n".encode()),
        *([*each, end] for each in spellings(text.encode()) for end in (13, EOS)),
    ]
    return sum(chance_of(ids, each) for each in lines)


def extract_from_random_model(schema, text):
    """Gives the result, and the forward and the backward prompt."""
    prompts = {}

    def logits(ids):
        written = b"".join(PIECES[token] for token in ids)
        prompts.setdefault(b" is the " in written, ids[: written.index(b"\n", written.rindex(b"Text: ")) + 1])
        return np.log(chances_after(ids))

    model = constrain.FunctionModel(Vocabulary(PIECES, eos_ids=[EOS]), logits, encode=lambda text: list(text.encode()))
    return constrain.extract(model, schema, text), prompts[False], prompts.get(True)


def by_enumeration(fields):
    """`fields` has the span and the odds of each candidate."""
    shares = [[0.0] * (len(field) + 1) for field in fields]
    for way in itertools.product(*(enumerate([*field, (None, 1.0)]) for field in fields)):
        letters = [at for _, (span, _) in way if span for at in range(*span)]
        if len(letters) == len(set(letters)):
            for field, (index, _) in zip(shares, way, strict=True):
                field[index] += math.prod(odds for _, (_, odds) in way)
    return [[share / sum(field) for share in field] for field in shares]


@pytest.mark.parametrize("is_required", [True, False])
def test_an_enum_has_its_whole_distribution(is_required):
    options = ["a", "ab", "b a", "x"]
    result, forward, _ = extract_from_random_model(
        record(*["x"] * is_required, x={"enum": options, "x-quote": is_required}), "ab"
    )
    answers = {option: option for option in options} | ({} if is_required else {None: "none"})
    chances = {
        key: chance_of_line([*forward, *b"x:"], f" {each}", in_any_tokens=False) for key, each in answers.items()
    }
    expected = {key: chance / sum(chances.values()) for key, chance in chances.items()}
    assert dict(result.fields["/x"].alternatives) == pytest.approx(expected)
    assert result.value == {"x": max(expected, key=expected.get)}


@pytest.mark.parametrize("text", ["ab b a", "a-b ba"])
def test_quotes(text, monkeypatch):
    monkeypatch.setattr(phrases, "NEGLIGIBLE", 0)
    monkeypatch.setattr(phrases, "KEPT", 100)
    monkeypatch.setattr(writing, "MOST_ALTERNATIVES", 100)
    result, forward, backward = extract_from_random_model(record(x=STRING, y=STRING), text)
    edges = [at for at in range(len(text) + 1) if at in (0, len(text)) or not text[at - 1 : at + 1].isalpha()]
    spans = [(a, b) for a, b in itertools.combinations(edges, 2) if text[a:b] == text[a:b].strip()]

    def odds(name, span):
        quote = text[slice(*span)]
        lead = [*forward, *f"{name}:".encode()]
        named = chance_of([*backward, *f"- {quote} is the".encode()], f" {name}".encode())
        absent = candidates.absence(chance_of(lead, b" none"))
        stated = candidates.presence(chance_of_line(lead, f" {quote}", in_any_tokens=True))
        splits_a_compound = "-" in (text[span[0] - 1 : span[0]], text[span[1] : span[1] + 1])
        return stated * len(quote.split()) * 0.1**splits_a_compound * named**candidates.BACKWARD_POWER / absent

    expected = by_enumeration([[(span, odds(name, span)) for span in spans] for name in "xy"])
    for name, shares in zip("xy", expected, strict=True):
        found = dict((result.left_out | result.fields)[f"/{name}"].alternatives)
        values = [*(text[slice(*span)] for span in spans), None]
        assert found == pytest.approx(dict(zip(values, shares, strict=True)), rel=1e-6, abs=0)


def test_pruning_keeps_the_most_probable_quotes():
    beliefs = {"x": {"Rio": 0.5, "Rio de Janeiro": 0.3, "Janeiro": 0.15, "de": 0.0001, "none": 0.05}}
    field = constrain.extract(believing(beliefs), record(x=STRING), "In Rio de Janeiro").fields["/x"]
    assert [value for value, _ in field.alternatives[:3]] == ["Rio de Janeiro", "Rio", "Janeiro"]
    ratio = 3 * candidates.presence(0.3) / candidates.presence(0.5)
    assert field.alternatives[0][1] / field.alternatives[1][1] == pytest.approx(ratio, rel=1e-3)


@pytest.mark.parametrize("seed", range(40))
def test_the_words_are_shared_out_exactly(seed):
    draws = random.Random(seed)

    def candidate():
        start = draws.randrange(8)
        return None if draws.random() < 0.2 else (start, start + draws.randint(1, 4)), math.exp(draws.uniform(-4, 4))

    fields = [[candidate() for _ in range(draws.randrange(4))] for _ in range(draws.randint(1, 5))]
    assert matching.probabilities(fields) == [pytest.approx(field[:-1]) for field in by_enumeration(fields)]
