import numpy as np
import pytest
import torch
import transformers

from constrain import FunctionModel, load
from constrain.models.prompts import as_messages
from support.tiny_models import (
    ARCHITECTURES,
    END_OF_TURN,
    EOS,
    PAD,
    record_passes,
    tiny_network,
    tiny_tokenizer,
    uncached_logits,
)
from tokenizer_index import Vocabulary

PROMPT = [10, 11, 12]
TEMPLATE = (
    "{% for message in messages %}[{{ message.role }}]{{ message.content }}<end>{% endfor %}"
    "{% if add_generation_prompt %}[assistant]{% endif %}"
)


@pytest.fixture(scope="module")
def tokenizer():
    return tiny_tokenizer()


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_session_answers_as_if_it_had_no_cache(tokenizer, architecture):
    network = tiny_network(architecture)
    session, passes = load(network, tokenizer).start(PROMPT), record_passes(network)
    outputs = [[], [5], [5, 6], [5, 6, 7, 8, 9], [5, 6, 7, 8, 9], [5, 6, 20], [5, 6, 20, 21], [30], [], [31]]
    for output in outputs:
        np.testing.assert_allclose(session.logits(output), uncached_logits(network, PROMPT, output), atol=2e-6)
    assert session.model_calls == len(passes) - len(outputs) <= len(outputs)


@pytest.mark.parametrize(("architecture", "first"), [("llama", 3), ("t5", 1)])
def test_a_session_reads_only_what_its_cache_lacks(tokenizer, architecture, first):
    network = tiny_network(architecture)
    session, passes = load(network, tokenizer).start(PROMPT), record_passes(network)
    for output in [[], [5], [5, 6, 7], [5, 8]]:
        session.logits(output)
    assert [inputs.get("decoder_input_ids", inputs.get("input_ids")).shape[1] for inputs in passes] == [first, 1, 2, 1]


def test_the_encoder_runs_once(tokenizer):
    network, runs = tiny_network("t5"), []
    network.get_encoder().register_forward_hook(lambda *_: runs.append(1))
    session = load(network, tokenizer).start(PROMPT)
    assert not runs
    session.logits([])
    session.logits([5])
    assert len(runs) == 1


def test_a_forced_first_token_opens_the_decoder(tokenizer):
    network = tiny_network("bart")
    network.generation_config.forced_bos_token_id = END_OF_TURN
    logits = load(network, tokenizer).start(PROMPT).logits([])
    np.testing.assert_allclose(logits, uncached_logits(network, PROMPT, [END_OF_TURN]), atol=1e-9)


def test_a_network_in_training_runs_without_dropout_and_stays_in_training(tokenizer):
    network = tiny_network("gpt2")
    expected = uncached_logits(network, PROMPT, [])
    network.train().lm_head.eval()
    np.testing.assert_allclose(load(network, tokenizer).start(PROMPT).logits([]), expected, atol=1e-9)
    assert network.transformer.drop.training
    assert not network.lm_head.training


def test_bfloat16_logits_arrive_as_float32(tokenizer):
    assert load(tiny_network().bfloat16(), tokenizer).start(PROMPT).logits([]).dtype == np.float32


@pytest.mark.parametrize(
    ("architecture", "prompt_length", "room"),
    [("gpt2", 30, 2), ("gpt2", 35, -3), ("gpt2", 0, 31), ("bart", 32, 31), ("bart", 35, -3), ("t5", 999, None)],
)
def test_room(tokenizer, architecture, prompt_length, room):
    model = load(tiny_network(architecture), tokenizer)
    assert model.room([5] * prompt_length) == room
    if room is not None and room > 0:
        model.start([5] * prompt_length).logits([5] * room)
        with pytest.raises(IndexError):
            model.start([5] * prompt_length).logits([5] * (room + 1))


def test_eos_named_only_in_the_generation_config(tokenizer):
    assert load(tiny_network(eos_token_id=[END_OF_TURN]), tokenizer).vocabulary.eos_ids == (EOS, END_OF_TURN)


def test_only_control_tokens_may_lack_a_logit():
    tokenizer = tiny_tokenizer()
    network = tiny_network(vocab_size=len(tokenizer))
    tokenizer.add_tokens(["<image>"], special_tokens=True)
    load(network, tokenizer)
    tokenizer.add_tokens(["word"])
    with pytest.raises(ValueError, match="resize_token_embeddings"):
        load(network, tokenizer)


def test_chat_template():
    tokenizer, network = tiny_tokenizer(), tiny_network()
    tokenizer.chat_template = TEMPLATE
    begun = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Well:"}]
    chat, plain = load(network, tokenizer), load(network, tokenizer, chat_template=False)
    assert tokenizer.decode(chat.encode(as_messages("Hi"))) == "[user]Hi<end>[assistant]"
    assert tokenizer.decode(chat.encode(begun)) == "[user]Hi<end>[assistant]Well:"
    assert tokenizer.decode(plain.encode(begun)) == "Hi\n\nWell:"


def test_a_folder_a_bare_network_and_a_pipeline(tmp_path, tokenizer):
    network = tiny_network()
    network.save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="no tokenizer was saved"):
        load(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    reloaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    pipeline = transformers.pipeline("text-generation", model=network, tokenizer=tokenizer, device="cpu")
    for model in (load(tmp_path), load(str(tmp_path)), load(reloaded), load(network, tmp_path), load(pipeline)):
        np.testing.assert_allclose(model.start(PROMPT).logits([]), uncached_logits(network, PROMPT, []), atol=1e-9)
        assert model.vocabulary.tokens == Vocabulary.from_transformers(tokenizer).tokens
        assert load(model) is model
    assert load(reloaded).vocabulary is load(reloaded).vocabulary
    assert load(tmp_path, dtype="bfloat16").network.dtype == torch.bfloat16


@pytest.mark.parametrize(("has_instructions", "expected"), [(True, torch.bfloat16), (False, torch.float32)])
def test_half_precision_is_kept_only_where_the_cpu_has_it(tmp_path, tokenizer, monkeypatch, has_instructions, expected):
    features = {"avx512_bf16": has_instructions, "avx512_fp16": True}
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: features, raising=False)
    tiny_network().bfloat16().save_pretrained(tmp_path)
    assert load(tmp_path, tokenizer, device="cpu").network.dtype == expected
    assert load(tmp_path, tokenizer, device="cpu", dtype="auto").network.dtype == torch.bfloat16


def test_what_cannot_be_loaded(tmp_path, tokenizer):
    config = transformers.BertConfig(hidden_size=8, num_hidden_layers=1, num_attention_heads=1, pad_token_id=PAD)
    classifier = transformers.BertForSequenceClassification(config)
    classifier.save_pretrained(tmp_path)
    for model in (classifier, tmp_path):
        with pytest.raises(ValueError, match="BertForSequenceClassification does not generate text"):
            load(model, tokenizer)
    with pytest.raises(ValueError, match="no tokenizer was saved"):
        load(tiny_network())
    with pytest.raises(TypeError, match="int is the wrong type"):
        load(7)
    with pytest.raises(TypeError, match="only to a hub id or a folder"):
        load(tiny_network(), tokenizer, dtype="float16")
    with pytest.raises(TypeError, match="already loaded"):
        load(load(tiny_network(), tokenizer), tokenizer)


def test_a_function_model():
    vocabulary = Vocabulary([b"a", b"b", None], eos_ids=[2])
    model = FunctionModel(vocabulary, lambda ids: torch.tensor([len(ids), ids[0], ids[-1]], dtype=torch.bfloat16))
    assert model.start([1, 1]).logits([0]).tolist() == [3, 1, 0]
    with pytest.raises(TypeError, match="cannot read text"):
        model.encode(as_messages("ab"))
    with pytest.raises(ValueError, match="each of the 3 tokens"):
        FunctionModel(vocabulary, lambda ids: [0, 0]).start([]).logits([])
