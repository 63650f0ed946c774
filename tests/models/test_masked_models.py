"""Masked networks against their own forward pass: small random ones, and ModernBERT."""

import json
import runpy
from pathlib import Path

import jsonschema
import numpy as np
import pytest
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

import constrain
from constrain import Hole
from constrain.decoders import Diffusion
from constrain.models.masked import Blank
from support.small_canvases import BYTES

MODERNBERT = "answerdotai/ModernBERT-base"
SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
PAD, _, CLS, SEP, MASK = range(5)
WORDS = [*SPECIAL, "a", "b", "cat", "sat", "##a", "##b", "##s"]
SIZES = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}


@pytest.fixture(scope="module")
def word_pieces():
    backend = Tokenizer(models.WordPiece({word: token for token, word in enumerate(WORDS)}, unk_token="[UNK]"))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.Whitespace(), decoders.WordPiece()
    backend.post_processor = processors.BertProcessing(("[SEP]", SEP), ("[CLS]", CLS))
    names = dict(zip(["pad_token", "unk_token", "cls_token", "sep_token", "mask_token"], SPECIAL, strict=True))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **names)


def bert():
    torch.manual_seed(0)
    config = transformers.BertConfig(vocab_size=len(WORDS), max_position_embeddings=24, initializer_range=0.5, **SIZES)
    return transformers.BertForMaskedLM(config).eval()


def diffusion_network(model_type, **settings):
    """A network with attention both ways, under the name of a family whose own code is not in transformers."""
    config = type("Config", (transformers.BertConfig,), {"model_type": model_type})(
        **{**bert().config.to_diff_dict(), "model_type": model_type, **settings}
    )
    torch.manual_seed(0)
    return type("LanguageModel", (transformers.BertForMaskedLM,), {})(config).eval()


def forward(network, ids):
    with torch.no_grad():
        return network(torch.tensor([ids])).logits[0]


def test_an_encoder_reads_the_canvas_between_its_marks_and_without_padding(word_pieces):
    network = bert()
    model = constrain.load(network.train(), word_pieces)
    session = model.start(model.encode([{"role": "user", "content": "cat"}]))
    rows = session.score([Blank([MASK, 8, MASK, SEP, SEP], slot) for slot in (0, 2)])
    assert network.training
    expected = forward(network.eval(), [CLS, 7, MASK, 8, MASK, SEP])[[2, 4]]
    expected[:, SEP] = (expected.softmax(-1) * expected).sum(-1)
    np.testing.assert_allclose(rows, expected, atol=1e-5)
    assert session.model_calls == 1


def test_bert_from_a_folder_writes_word_pieces(word_pieces, tmp_path):
    bert().save_pretrained(tmp_path)
    word_pieces.save_pretrained(tmp_path)
    model, sentence = constrain.load(tmp_path), constrain.Regex("(a|b)+ cats? sat")
    generation = constrain.infill(model, sentence, [Hole(3), " cat", Hole(2)])
    assert constrain.validate(generation.text, sentence)
    assert word_pieces.decode(generation.token_ids).removeprefix("##") == generation.text
    assert len(constrain.generate(model, constrain.Regex("a{21}")).token_ids) == 21
    with pytest.raises(constrain.BudgetError, match="leaves room for 21"):
        constrain.generate(model, constrain.Regex("a{22}"))


@pytest.mark.parametrize(
    ("model_type", "settings", "options", "mask_id", "shift"),
    [
        ("llada", {"vocab_size": 126464}, {}, 126336, 0),
        ("Dream", {"vocab_size": 152064}, {}, 151666, 1),
        ("Dream", {"mask_token_id": 1}, {}, 1, 1),
        ("other", {}, {"mask_id": 11, "logit_shift": 1}, 11, 1),
    ],
)
def test_diffusion_conventions(word_pieces, model_type, settings, options, mask_id, shift):
    network = diffusion_network(model_type, **settings)
    model, seen = constrain.load(network, word_pieces, **options), []
    rows = model.start([7, 8]).score([Blank([mask_id, 5, mask_id, SEP], slot) for slot in (0, 2)])
    np.testing.assert_allclose(rows, forward(network, [7, 8, mask_id, 5, mask_id, SEP])[[2 - shift, 4 - shift]])
    network.register_forward_pre_hook(lambda _, __, given: seen.append(given["input_ids"].tolist()), with_kwargs=True)
    generation = constrain.generate(model, constrain.Regex("cat( a| b){2}"), [8], max_tokens=5)
    assert constrain.validate(generation.text, constrain.Regex("cat( a| b){2}"))
    assert seen[0] == [[8, *[mask_id] * 5]]


def test_a_function_with_shifted_logits():
    model = constrain.load(
        lambda ids: 9 * np.eye(len(BYTES))[97 : 97 + len(ids)], BYTES, mask_id=len(BYTES) - 1, logit_shift=1
    )
    assert constrain.generate(model, constrain.Text(), max_tokens=3).text == "abc"
    assert constrain.generate(model, constrain.Text(), [0, 0], max_tokens=3).text == "bcd"


def test_what_load_refuses(word_pieces):
    for arguments, options, message in [
        ((bert(), word_pieces), {"mask_id": 99}, "beyond the model's 12 tokens"),
        ((bert(), word_pieces), {"mask_id": SEP}, "is EOS"),
        ((bert(), word_pieces), {"mask_id": "[MASK]"}, "not a token id"),
        ((bert(), word_pieces), {"logit_shift": 2}, "not a shift"),
        ((transformers.BertForSequenceClassification(bert().config), word_pieces), {}, "does not generate text"),
        ((print, BYTES), {}, "goes with a function and mask_id"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            constrain.load(*arguments, **options)
    with pytest.raises(ValueError, match=r"returned shape \(2,\)"):
        constrain.generate(constrain.load(np.array, BYTES, mask_id=len(BYTES) - 1), constrain.Text(), max_tokens=2)


@pytest.fixture(scope="module")
def modernbert():
    return constrain.load(MODERNBERT)


def test_modernbert_knows_what_goes_in_a_hole(modernbert):
    sentence = constrain.Regex(r"The capital of \w+ is [A-Z][a-z]+\.")
    assert constrain.infill(modernbert, sentence, ["The capital of France is", Hole(1), "."]).text.endswith("is Paris.")


def test_modernbert_writes_valid_json(modernbert):
    schema = {"properties": {"city": {"type": "string"}, "floors": {"type": "integer"}}, "required": ["city", "floors"]}
    options = {"decoder": Diffusion(2), "max_tokens": 16, "schema_in_prompt": False, "on_budget": "ignore"}
    jsonschema.validate(constrain.generate_json(modernbert, schema, "A tower in Paris:", **options), schema)


def test_the_canvas_example(modernbert, monkeypatch, capsys):
    monkeypatch.setattr(constrain, "load", lambda model: modernbert)
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "watch_canvas.py"), run_name="__main__")
    *steps, result = capsys.readouterr().out.splitlines()
    masked = [line.count("░") for line in steps]
    assert masked == sorted(set(masked), reverse=True)
    assert masked[0] > 0 == masked[-1]
    assert json.loads(result)["capital"] == "Paris"
