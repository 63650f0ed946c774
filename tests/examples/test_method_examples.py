"""The programs in examples/methods, each against its oracle, and on a real model."""

import ast
import math
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch

import constrain
from constrain import Choice, Regex, generate
from constrain.decoders import Diffusion, Greedy, Speculative
from constrain.testing import check_decoder
from support.scripted_models import knowing
from support.tiny_models import tiny_network, tiny_tokenizer
from support.toy import LANGUAGE
from tokenizer_index import Vocabulary

FOLDER = Path(__file__).parents[2] / "examples" / "methods"
COUNTING = r"\d+ ([0-9], ){5}"
CAPITAL, FILLED = "The capital of France is Paris.", r"The [a-z]{3,} of France is \w+\."
LAST_LINES = {
    "cautious_branching": "{'city': 'Oslo'}",
    "cold": r"[A-Z].* rain\b.*",
    "diffusion_drafter": rf"[123] {CAPITAL}",
    "jacobi": COUNTING,
    "layer_skipping": COUNTING,
    "lookahead": COUNTING,
    "margin_unmasking": FILLED,
    "pc_sampler": FILLED,
    "phrase_store": "[1-6] The capital of Norway is Oslo.",
    "prophet": FILLED,
    "self_infilling": r"[a-z]+ = a [-+*] b; return [a-z]+",
    "tree_search": "[0-9][02468]",
}
LETTERS = Vocabulary([b"a", b"b", b";", None, None], eos_ids=[3])


def part(program, name):
    return runpy.run_path(str(FOLDER / f"{program}.py"))[name]


@pytest.fixture(scope="module")
def tiny():
    return constrain.load(tiny_network("llama", num_hidden_layers=3), tiny_tokenizer())


@pytest.fixture(scope="module")
def real_models(smollm2_model):
    masked = "answerdotai/ModernBERT-base"
    return {"HuggingFaceTB/SmolLM2-135M-Instruct": smollm2_model, masked: constrain.load(masked, dtype="float32")}


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.py")), ids=lambda path: path.stem)
def test_it_uses_public_names_alone_and_runs_on_a_real_model(path, real_models, monkeypatch, capsys):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        assert not (isinstance(node, ast.Attribute) and re.match("_[a-z]", node.attr))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("constrain"):
            assert node.module in ("constrain", "constrain.decoders", "constrain.decoders.drafters")
    load = constrain.load
    monkeypatch.setattr(constrain, "load", lambda model, *more, **_: real_models.get(model) or load(model, *more))
    runpy.run_path(str(path), run_name="__main__")
    assert re.fullmatch(LAST_LINES[path.stem], capsys.readouterr().out.splitlines()[-1])


def test_cautious_branching():
    cautious = part("cautious_branching", "Cautious")
    check_decoder(cautious(threshold=math.inf), "greedy", draws=3)
    texts = {'"ax"': 0.3, '"ay"': 0.3, '"bz"': 0.4}
    assert [generate(knowing(texts), Choice(list(texts)), decoder=cautious(at)).text for at in (9, 0.1)] == [
        '"ax"',
        '"bz"',
    ]


def test_tree_search():
    search = part("tree_search", "TreeSearch")
    check_decoder(search(LANGUAGE.index, rollouts=1), "greedy", draws=3)
    for word in LANGUAGE[::4]:
        check_decoder(search(word.__eq__, rollouts=99), lambda *_, word=word: {word: 1}, draws=1)


@pytest.mark.parametrize("program", ["phrase_store", "jacobi", "lookahead", "layer_skipping"])
def test_a_drafter_leaves_the_tokens_as_they_are_and_saves_calls(program, tiny):
    drafter = {
        "phrase_store": lambda: part(program, "PhraseStore")(size=500),
        "jacobi": lambda: part(program, "Jacobi")(),
        "lookahead": lambda: part(program, "Lookahead")(),
        "layer_skipping": lambda: part(program, "without_blocks")(tiny, {1}),
    }[program]()
    decoder, words = Speculative(drafter, token_cost=0, max_draft=6), Regex("([xyz]{2}-){8}")
    for prompt in "one", "two", "one":
        plain, drafted = (generate(tiny, words, prompt, decoder=each) for each in (Greedy(), decoder))
        assert drafted.token_ids == plain.token_ids
    assert drafted.model_calls < plain.model_calls


def test_the_skipped_network_shares_its_weights_and_leaves_the_whole_one_alone(tiny):
    blocks = part("layer_skipping", "without_blocks")(tiny, {1}).model.network.model.layers
    assert blocks[1].mlp.up_proj.weight is tiny.network.model.layers[2].mlp.up_proj.weight
    assert [block.self_attn.layer_idx for block in tiny.network.model.layers] == [0, 1, 2]


def copying(ids):
    """A masked model that leans to "a", and would rather copy the last letter that it sees."""
    scores = np.tile([1.0, 0, 0, -9, -9], (len(ids), 1))
    scores[-1, 1] = 2
    scores[:, [token for token in ids if token < 2][-1:]] += 5
    return scores


def test_the_diffusion_drafter():
    words, masked = Regex("(ab;){3}[ab]"), constrain.load(copying, LETTERS, mask_id=4)
    model = knowing({"ab;ab;ab;a": 1}, reads_trees=True)
    output = generate(
        model, words, decoder=Speculative(part("diffusion_drafter", "DiffusionDrafter")(masked, words, None))
    )
    assert (output.text, output.model_calls <= 3) == ("ab;ab;ab;a", True)


def test_self_infilling():
    self_infill, words = part("self_infilling", "self_infill"), Regex("[ab];b")
    model = constrain.load(copying, LETTERS, mask_id=4)
    assert self_infill(model, words, None, ";", threshold=0) == generate(model, words, decoder=Greedy()).text == "a;b"
    assert self_infill(model, words, None, ";", threshold=0.9, hole=1) == "b;b"


def test_cold(tiny):
    prompt, text = tiny.tokenizer.encode("say"), tiny.tokenizer.encode("xyz")
    one_hot = torch.eye(tiny.width)[text]
    with torch.no_grad():
        ordinary = tiny.network(torch.tensor([prompt + text])).logits[0, len(prompt) - 1 : -1].log_softmax(-1)
        assert part("cold", "log_probability")(tiny.network, prompt, one_hot) == pytest.approx(
            (ordinary * one_hot).sum()
        )
    cold = part("cold", "Cold")(tiny.tokenizer.encode("q"), length=4, noise=0, step_size=0.02, steps=10)
    _, energies = cold.relax(tiny.network, prompt, ordinary, np.random.default_rng(0))
    assert all(np.diff(energies) < 0)
    cold.step_size, cold.steps = 0.5, 30
    plain, steered = (generate(tiny, Regex("[a-z]{4}"), "say", decoder=each).text for each in (Greedy(), cold))
    assert ("q" in plain, "q" in steered) == (False, True)
    assert all(weight.grad is None for weight in tiny.network.parameters())


def test_the_unmasking_rules():
    shares = [[0.5, 0.45, 0.05, 0, 0], [0.4, 0.2, 0.2, 0.2, 0], [0.01, 0, 0, 0.99, 0], [0, 0, 1, 0, 0]]
    with np.errstate(divide="ignore"):
        table, positions = np.log(shares), np.arange(4)
    assert part("margin_unmasking", "margin")(table, positions) == pytest.approx([0.05, 0.2, 0.98, 1])
    expected = [0.5 * math.log(2), 0.4 * math.log(2) / math.e, 0, math.log(8) / math.e**3]
    assert part("pc_sampler", "pc_sampler")([0, 0, 0], 3, decay=1)(table, positions) == pytest.approx(expected)
    prophet, mean_gap = part("prophet", "prophet"), (math.log(0.5 / 0.45) + math.log(2)) / 2
    assert np.isinf(prophet(3, mean_gap - 0.01)(table, positions)).all()
    assert prophet(3, mean_gap + 0.01)(table, positions) == pytest.approx(table.max(1))
    model, words = constrain.load(copying, LETTERS, mask_id=4), Regex("[ab]{6}")
    calls = [generate(model, words, decoder=Diffusion(6, remasking=prophet(3, gap)), max_tokens=6) for gap in (3, 99)]
    assert [(each.text, each.model_calls) for each in calls] == [("aaaaaa", 2), ("aaaaaa", 6)]
