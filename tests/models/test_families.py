"""Every family answers as its own uncached pass does, with rollback, drafts, batches and what a model keeps."""

import pickle
import random

import numpy as np
import peft
import pytest
import torch
import transformers

import constrain
from constrain import JsonSchema, Regex
from constrain.decoders import Beam, Greedy, Sample
from constrain.models import chains
from constrain.models.prompts import Illustrated
from constrain.models.transformers import pretrained
from support.families import FAMILIES, network_of, picture, tokens_read
from support.questions import random_question
from support.tiny_models import tiny_network, tiny_tokenizer

WORD = Regex("[a-z]{6}")
CACHED = [name for name, (way, _) in FAMILIES.items() if way != "whole"]
BATCHED = [name for name, (way, _) in FAMILIES.items() if way in ("trees", "rows")]
LONG = [*range(10, 110)] * 2


def loaded(family):
    return constrain.load(network_of(family), tiny_tokenizer())


def assert_uncached(network, prompt, outputs, rows):
    for output, row in zip(outputs, rows, strict=True):
        inputs = {"input_ids": torch.tensor([[*prompt, *output]]), **getattr(prompt, "inputs", {})}
        for name in filter(lambda name: name.endswith("type_ids"), inputs):
            inputs[name] = torch.nn.functional.pad(inputs[name], (0, len(output)))
        with torch.no_grad():
            np.testing.assert_allclose(row, network(**inputs, use_cache=False).logits[0, -1], atol=2e-3)


@pytest.mark.parametrize("family", FAMILIES)
def test_any_questions_in_any_order(family, monkeypatch):
    monkeypatch.setattr(chains, "BACKLOG", 3)
    model, rng, way = loaded(family), random.Random(family), FAMILIES[family][0]
    assert (model.reads_trees, model.batch(2) is not None) == (way == "trees", way in ("trees", "rows"))
    assert way == "trees" or model.reads_chains == (way in ("rows", "chains"))
    for prompt in [*range(10, 19)], [*range(10, 16), 40, 41], [*range(10, 16), 50], [*range(10, 16), 50]:
        session, history = model.start(prompt), [()]
        for _ in range(4):
            outputs = random_question(rng, history)
            assert_uncached(model.network, prompt, outputs, session.score(outputs))


@pytest.mark.parametrize("family", BATCHED)
def test_rows_of_a_batch(family):
    model, rng, rows = loaded(family), random.Random(family), []
    batch = model.batch(3)
    for _ in range(6):
        while len(rows) < 3:
            prompt = [*range(20, 20 + rng.randrange(1, 50))]
            rows.append((batch.start(prompt), prompt, [()]))
        questions = [(session, random_question(rng, history)) for session, _, history in rows]
        for (_, prompt, _), (_, outputs), logits in zip(rows, questions, batch.score(questions), strict=True):
            assert_uncached(model.network, prompt, outputs, logits)
        if rng.random() < 0.4:
            batch.release(rows.pop(0)[0])


@pytest.mark.parametrize("family", BATCHED)
def test_drafts_and_batches_save_passes_and_change_no_token(family):
    model, passes = loaded(family), []
    schema = JsonSchema({"const": "one long text that is forced"})
    either = "{" + Regex("[a-z]{3}") + ":::::::::::::::::::::::::::::::::::::::::" + Regex("[0-9]{2}") + schema
    plain, drafted = (constrain.generate(model, either, LONG[:50], decoder=each) for each in (Greedy(), None))
    assert drafted.token_ids == plain.token_ids
    assert drafted.logprob == pytest.approx(plain.logprob, abs=0.02)
    assert drafted.model_calls <= plain.model_calls / 3
    model.network.register_forward_pre_hook(lambda *_: passes.append(1))
    prompts = [LONG[:length] for length in (5, 9, 12, 20)]
    rows = constrain.generate_batch(model, WORD, prompts, decoder=Greedy())
    assert len(passes) < 14
    assert [row.text for row in rows] == [constrain.generate(model, WORD, prompt).text for prompt in prompts]


@pytest.mark.parametrize("family", CACHED)
def test_a_prompt_is_read_once_and_what_calls_share_is_kept(family):
    model = loaded(family)
    read = tokens_read(model.network)
    constrain.generate_many(model, WORD, LONG, n=4, decoder=Sample(), seed=0)
    constrain.generate(model, WORD, LONG, decoder=Beam(3))
    assert len(read) < len(LONG) + 100
    for last in 7, 8, 9:
        read.clear()
        constrain.generate(model, WORD, [*LONG[:150], last], decoder=Greedy())
    assert len(read) < 20


def trained(network):
    with torch.no_grad():
        next(network.get_input_embeddings().parameters())[15] += 1


def merged(network):
    for weights in network.parameters():
        weights.data *= 1.2


def steered(network):
    network.get_input_embeddings().register_forward_hook(lambda _, __, result: result * 2)


@pytest.mark.parametrize(
    ("family", "change"),
    [
        *((family, change) for family in ("lora", "lfm2") for change in (trained, merged, steered)),
        ("lora", lambda network: network.base_model.disable_adapter_layers()),
    ],
)
def test_nothing_is_kept_of_a_network_that_has_changed(family, change):
    model = loaded(family)
    model.start(LONG).score([()])
    change(model.network)
    assert_uncached(model.network, LONG, [(5,)], model.start(LONG).score([(5,)]))


@pytest.mark.parametrize("family", ["gemma3", "qwen3_vl", "qwen3_5"])
def test_images_and_the_text_after_them(family):
    model, rng = loaded(family), random.Random(0)
    if family == "gemma3":
        torch.nn.init.normal_(model.network.model.multi_modal_projector.mm_input_projection_weight)
    prompts = [Illustrated(*picture(family, 0)), [5, 6, 7, 8], Illustrated(*picture(family, 1))]
    batch = model.batch(3)
    rows = [(batch.start(prompt), [()]) for prompt in prompts]
    for _ in range(4):
        questions = [(session, random_question(rng, history)) for session, history in rows]
        for prompt, (_, outputs), logits in zip(prompts, questions, batch.score(questions), strict=True):
            assert_uncached(model.network, prompt, outputs, logits)
    for prompt in prompts:
        assert_uncached(model.network, prompt, [(), (5,)], model.start(prompt).score([(), (5,)]))


def test_a_folder_with_an_adapter_or_with_offloaded_embeddings(tmp_path):
    tiny_network().float().save_pretrained(tmp_path / "base")
    tiny_tokenizer().save_pretrained(tmp_path / "base")
    lora = peft.LoraConfig(r=2, target_modules=["v_proj"], init_lora_weights=False, task_type="CAUSAL_LM")
    tuned = peft.get_peft_model(transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "base"), lora).eval()
    tuned.save_pretrained(tmp_path / "tuned")
    model = constrain.load(tmp_path / "tuned")
    assert model.reads_trees
    assert_uncached(tuned, [5, 6], [(7,), (8,)], model.start([5, 6]).score([(7,), (8,)]))

    places = dict.fromkeys(["model.layers", "model.norm", "model.rotary_emb"], "cpu")
    places |= dict.fromkeys(["model.embed_tokens", "lm_head"], "disk")
    options = {"device_map": places, "offload_folder": tmp_path / "rest"}
    offloaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "base", **options)
    assert_uncached(offloaded, [5, 6], [(7,), (8,)], constrain.load(offloaded).start([5, 6]).score([(7,), (8,)]))


def test_the_last_model_that_a_call_named_is_kept_until_its_files_change(tmp_path, monkeypatch):
    loads, load_network = [], pretrained._load_network
    monkeypatch.setattr(pretrained, "_load_network", lambda *each: loads.append(1) or load_network(*each))
    tiny_tokenizer().save_pretrained(tmp_path)
    texts = []
    for seed in 0, 1:
        tiny_network(seed=seed).save_pretrained(tmp_path)
        texts += [constrain.generate(tmp_path, WORD, "Hi").text for _ in range(2)]
    assert (len(loads), len(set(texts))) == (2, 2)
    assert constrain.load(tmp_path).network is not constrain.load(tmp_path).network


@pytest.mark.parametrize("family", ["gemma3", "lfm2"])
def test_a_model_that_has_been_used_can_be_pickled(family):
    text = constrain.generate(model := loaded(family), WORD, LONG).text
    assert constrain.generate(pickle.loads(pickle.dumps(model)), WORD, LONG).text == text
