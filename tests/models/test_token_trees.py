"""Whatever a session was asked before, alone or in a batch, it answers as an uncached pass does."""

import os
import random
import weakref

import numpy as np
import pytest

from constrain import FunctionModel, load
from constrain.models.prompts import shared_length
from constrain.models.transformers import token_tree, trees
from support.questions import random_question
from support.tiny_models import ARCHITECTURES, record_passes, tiny_network, tiny_tokenizer, uncached_logits
from tokenizer_index import Vocabulary

PROMPT = [10, 11, 12]
TREE_READERS = ["llama", "mistral", "gpt2", "gemma3_text"]


@pytest.fixture(scope="module")
def tokenizer():
    return tiny_tokenizer()


def assert_uncached(network, prompt, outputs, logits):
    np.testing.assert_allclose(logits, [uncached_logits(network, prompt, output) for output in outputs], atol=1e-5)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_random_trees(tokenizer, monkeypatch, architecture):
    monkeypatch.setattr(token_tree, "SPARE_NODES", 6)
    monkeypatch.setattr(token_tree, "_END", 1)
    network, rng, history = tiny_network(architecture), random.Random(architecture), [()]
    model = load(network, tokenizer)
    session = model.start(PROMPT)
    for _ in range(30):
        outputs = random_question(rng, history)
        assert_uncached(network, PROMPT, outputs, session.score(outputs))
    assert model.reads_trees == (architecture in TREE_READERS) == (session.model_calls == 30)


@pytest.mark.parametrize(
    ("architecture", "attention"), [*((name, "sdpa") for name in TREE_READERS), ("llama", "eager")]
)
def test_random_batches(tokenizer, monkeypatch, architecture, attention):
    monkeypatch.setattr(token_tree, "SPARE_NODES", 6)
    monkeypatch.setitem(trees._TOKENS_WORTH_A_PASS, "cpu", 8)
    monkeypatch.setattr(trees, "_LONGEST_MASKED_PROMPT", 6)
    network, rng = tiny_network(architecture), random.Random(architecture + attention)
    if attention == "eager":
        network.float().set_attn_implementation("eager")  # Its softmax is in single precision anyway.
    batch, rows = load(network, tokenizer).batch(4), []
    for _ in range(20):
        while len(rows) < 4:
            prompt = [*range(20, 20 + rng.randrange(8)), *rng.choices([8, 9], k=rng.choice([1, 2, 9]))]
            rows.append((batch.start(prompt), prompt, [()]))
        asking = rng.sample(rows, rng.randint(2, 4))
        questions = [(session, random_question(rng, history)) for session, _, history in asking]
        for (_, prompt, _), (_, outputs), logits in zip(asking, questions, batch.score(questions), strict=True):
            assert_uncached(network, prompt, outputs, logits)
        if rng.random() < 0.5:
            batch.release(rows.pop(rng.randrange(4))[0])


def test_steps_and_straight_drafts_need_no_mask(tokenizer):
    network = tiny_network()
    session, passes = load(network, tokenizer).start(PROMPT), record_passes(network)
    for outputs in [(), (5,), (5, 6)], [(5, 7), (5, 7, 8), (5, 7, 8, 9)], [(5, 7, 4)], [(5, 7, 4, 4, 4)]:
        session.score(outputs)
    assert [(inputs["input_ids"].shape[1], inputs["logits_to_keep"]) for inputs in passes] == [
        (5, 3),
        (3, 3),
        (1, 1),
        (2, 1),
    ]
    assert not any("attention_mask" in inputs for inputs in passes)


def test_rejected_branches_of_a_draft_leave_no_trace(tokenizer):
    network = tiny_network()
    session, passes = load(network, tokenizer).start(PROMPT), record_passes(network)
    session.score([(), (5,), (6,), (5, 7), (6, 8)])
    logits = session.score([(6, 8, 9)])
    assert passes[1]["input_ids"].tolist() == [[9]]
    assert "attention_mask" not in passes[1]
    assert_uncached(network, PROMPT, [(6, 8, 9)], logits)


def test_a_search_comes_back_to_a_branch_and_memory_stays_bounded(tokenizer, monkeypatch):
    monkeypatch.setattr(token_tree, "SPARE_NODES", 44)
    network = tiny_network()
    session, passes = load(network, tokenizer).start(PROMPT), record_passes(network)
    for step in range(1, 40):
        session.score([(5,) * (step // 2) + (100 + step,) * 4])
        session.score([(5,) * step])
    assert [inputs["input_ids"].shape[1] for inputs in passes[1::2]] == [1] * 39
    assert max(inputs["attention_mask"].shape[-1] for inputs in passes[1:]) <= len(PROMPT) + 39 + 44


def test_an_output_that_grows_is_not_walked_again_from_its_start():
    class Counting(dict):
        steps = 0

        def get(self, key):
            self.steps += 1
            return super().get(key)

    tree = token_tree.TokenTree(1)
    tree._children = Counting()
    for length in range(0, 900, 3):
        output = tuple(range(length))
        growth = tree.grow(
            [output, (*output, 1000), (*output, length), (*output, length, 1000), (*output, length, length + 1)]
        )
        assert [tree.depths[node] - length for node in growth.asked] == [0, 1, 1, 2, 2]
    assert tree._children.steps < 3000


def test_shared_length():
    rng = random.Random(0)
    for _ in range(500):
        one, other = ([int(rng.random() < 0.1) for _ in range(rng.randrange(20))] for _ in "12")
        assert shared_length(one, other) == len(os.path.commonprefix([one, other]))  # noqa: RUF071


def test_a_failed_pass_spoils_no_later_answer(tokenizer):
    network = tiny_network("gpt2")
    session = load(network, tokenizer).start(PROMPT)
    session.score([(5,), (6,)])
    with pytest.raises(IndexError):
        session.score([(5, 7), (6,) * 40])
    assert_uncached(network, PROMPT, [(5, 7, 8)], session.score([(5, 7, 8)]))


def test_a_failed_pass_gives_back_its_memory_unless_another_lane_needs_it(tokenizer):
    network = tiny_network("gpt2")
    batch = load(network, tokenizer).batch(3)
    first, second = batch.start(PROMPT), batch.start(PROMPT)
    batch.score([(first, [(5,)]), (second, [(6,)])])
    keys = weakref.ref(next(batch._slots._stores()))
    with pytest.raises(IndexError):
        first.score([(6,) * 40])
    assert_uncached(network, PROMPT, [(6, 7)], second.score([(6, 7)]))
    assert keys() is not None
    with pytest.raises(IndexError):
        batch.score([(first, [(6,) * 40]), (second, [(6,)])])
    assert keys() is None
    assert_uncached(network, PROMPT, [(6, 7)], second.score([(6, 7)]))


@pytest.mark.parametrize("architecture", ["t5", "bart", "bloom", "mamba"])
def test_other_networks_score_a_chain_in_one_call(tokenizer, architecture):
    session = load(tiny_network(architecture), tokenizer).start(PROMPT)
    session.score([(5,), (), (5, 6, 7)])
    assert session.model_calls == 1


def test_attention_that_takes_no_mask_reads_no_trees(tokenizer):
    network = tiny_network()
    network.config._attn_implementation = "flash_attention_2"
    assert not load(network, tokenizer).reads_trees


def test_a_window_that_the_architecture_ignores_reads_no_trees(tokenizer):
    assert not load(tiny_network("llama", sliding_window=2), tokenizer).reads_trees


@pytest.mark.parametrize(("reads_trees", "calls"), [(False, 3), (True, 1)])
def test_what_a_function_model_counts(reads_trees, calls):
    model = FunctionModel(Vocabulary([b"a", None], eos_ids=[1]), lambda ids: [len(ids), 0], reads_trees=reads_trees)
    session = model.start([0])
    assert session.score([(), (0, 0), (0,)])[:, 0].tolist() == [1, 3, 2]
    assert session.model_calls == calls
