"""On a GPU, everything gives what it gives on the CPU. Networks are in float64, so that rounding decides nothing."""

import copy
import json

import numpy as np
import pytest
import torch
import transformers

import constrain
from constrain.decoders import Asap, Beam, BestFirst, Diffusion, Greedy, Sample, Smc, Speculative
from support.tiny_models import EOS, PIECES, WIDTH, tiny_network, tiny_tokenizer

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")

SCHEMA = constrain.JsonSchema(
    {
        "type": "object",
        "properties": {"abc": {"type": "string", "maxLength": 4}, "yes": {"type": "boolean"}},
        "required": ["abc", "yes"],
    }
)
OPTIONS = {"max_tokens": 26, "seed": 1, "schema_in_prompt": False}
PROMPTS = ["a", "abc 12", "yes"]


def on_both(network, tokenizer, **options):
    return [constrain.load(each, tokenizer, **options) for each in (network, copy.deepcopy(network).cuda())]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("mask_device", ["numpy", "cpu", "cuda"])
def test_a_bitmask_is_applied_in_place(dtype, mask_device):
    rows = np.random.default_rng(0).integers(-(2**31), 2**31, (3, 9)).astype(np.int32)
    expected = torch.randn(3, 300).to(dtype)
    logits = expected.cuda()
    constrain.apply_bitmask(expected, rows)
    constrain.apply_bitmask(logits, rows if mask_device == "numpy" else torch.from_numpy(rows).to(mask_device))
    assert torch.equal(logits.cpu(), expected)


@pytest.mark.parametrize("architecture", ["llama", "mistral", "gemma3_text", "bloom", "t5"])
@pytest.mark.parametrize("decoder", [None, Greedy(), Speculative(base=Sample()), Beam(3)], ids=repr)
def test_decoders_alone_and_in_batches(architecture, decoder):
    cpu, gpu = on_both(tiny_network(architecture), tiny_tokenizer())
    expected = [constrain.generate(cpu, SCHEMA, prompt, decoder=decoder, **OPTIONS).token_ids for prompt in PROMPTS]
    assert [constrain.generate(gpu, SCHEMA, each, decoder=decoder, **OPTIONS).token_ids for each in PROMPTS] == expected
    batches = [constrain.generate_batch(model, SCHEMA, PROMPTS, decoder=decoder, **OPTIONS) for model in (cpu, gpu)]
    assert [row.token_ids for row in batches[1]] == [row.token_ids for row in batches[0]]


@pytest.mark.parametrize("decoder", [BestFirst(50), Asap(), Smc(4)], ids=lambda decoder: type(decoder).__name__)
def test_searches_and_exact_samplers(decoder):
    cpu, gpu = (
        constrain.generate(model, constrain.Regex("[abc]{2}"), "a", decoder=decoder, seed=1, explain=True)
        for model in on_both(tiny_network(), tiny_tokenizer())
    )
    assert gpu.token_ids == cpu.token_ids
    assert gpu.removed_mass == pytest.approx(cpu.removed_mass, abs=1e-5)


def test_choose_and_a_draft_model():
    cpu, gpu = on_both(tiny_network(), tiny_tokenizer())
    assert constrain.choose(gpu, ["ab", "yes"], "a") == pytest.approx(constrain.choose(cpu, ["ab", "yes"], "a"), 1e-4)
    drafted = Speculative(constrain.load(tiny_network(seed=1).cuda(), tiny_tokenizer()))
    plain = constrain.generate(cpu, SCHEMA, "a", decoder=Greedy(), **OPTIONS)
    assert constrain.generate(gpu, SCHEMA, "a", decoder=drafted, **OPTIONS).token_ids == plain.token_ids


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_gives_valid_output(dtype):
    model = constrain.load(tiny_network().to("cuda", dtype), tiny_tokenizer())
    for row in constrain.generate_batch(model, SCHEMA, PROMPTS, **OPTIONS):
        assert constrain.validate(row.text, SCHEMA)


@pytest.mark.parametrize("options", [{}, {"num_beams": 2}, {"do_sample": True}], ids=str)
def test_the_logits_processor(options):
    tokenizer, network = tiny_tokenizer(), tiny_network().cuda()
    inputs = tokenizer(PROMPTS, return_tensors="pt", padding=True, return_token_type_ids=False).to("cuda")
    processor = constrain.LogitsProcessor(SCHEMA, tokenizer, max_new_tokens=30)
    ids = network.generate(**inputs, logits_processor=[processor], max_new_tokens=30, **options)
    for text in tokenizer.batch_decode(ids[:, inputs["input_ids"].shape[1] :], skip_special_tokens=True):
        assert list(json.loads(text)) == ["abc", "yes"]


def test_a_masked_model_and_the_canvas_hook():
    tokenizer = tiny_tokenizer([*PIECES, "<mask>"])
    tokenizer.add_special_tokens({"mask_token": "<mask>"})
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    torch.manual_seed(0)
    network = transformers.BertForMaskedLM(transformers.BertConfig(vocab_size=WIDTH, eos_token_id=EOS, **sizes))
    models = on_both(network.double().eval(), tokenizer)
    cpu, gpu = (constrain.generate(model, SCHEMA, "a", decoder=Diffusion(steps=4), **OPTIONS) for model in models)
    assert gpu.token_ids == cpu.token_ids

    canvas, logits = torch.full((26,), tokenizer.mask_token_id), torch.randn(26, WIDTH)
    on_gpu = constrain.CanvasProcessor(SCHEMA, tokenizer)(canvas.cuda(), logits.cuda())
    assert on_gpu.is_cuda
    assert torch.equal(on_gpu.argmax(-1).cpu(), constrain.CanvasProcessor(SCHEMA, tokenizer)(canvas, logits).argmax(-1))
