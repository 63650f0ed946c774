"""Seeded random networks, and a tokenizer small enough to make them fast."""

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

PAD, EOS, END_OF_TURN = 0, 1, 2
MERGES = [("a", "b"), ("ab", "c"), ('"', ":"), ('"', ","), ('"', "}"), ("{", '"'), ("Ġ", '"'), ("1", "2"), ("e", "s")]
PIECES = ["<pad>", "<eos>", "<end>", *sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, MERGES)]
WIDTH = 300  # Wider than the tokenizer, and by more than the rest of a mask word.


def tiny_tokenizer(pieces=PIECES):
    backend = Tokenizer(models.BPE({piece: token for token, piece in enumerate(pieces)}, MERGES))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(pieces[:3])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, pad_token="<pad>", eos_token="<eos>", padding_side="left"
    )


_ATTENTION = {
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "initializer_range": 0.3,
}
ARCHITECTURES = {
    "llama": _ATTENTION,
    "mistral": {**_ATTENTION, "sliding_window": 4},
    "gpt2": {"n_embd": 32, "n_layer": 1, "n_head": 2, "n_positions": 32, "initializer_range": 0.3},
    "gemma3_text": {
        **_ATTENTION,
        "head_dim": 16,
        "num_key_value_heads": 1,
        "num_hidden_layers": 2,
        "sliding_window": 3,
        "layer_types": ["sliding_attention", "full_attention"],
    },
    "phi3": {
        **_ATTENTION,
        "original_max_position_embeddings": 6,
        "rope_parameters": {"rope_type": "longrope", "short_factor": [1.0] * 8, "long_factor": [3.0] * 8},
    },
    "bloom": {"hidden_size": 16, "n_layer": 1, "n_head": 2, "initializer_range": 0.3},
    "mamba": {"hidden_size": 16, "state_size": 4, "num_hidden_layers": 1},
    "t5": {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2, "decoder_start_token_id": PAD},
    "bart": {
        "d_model": 16,
        "max_position_embeddings": 32,
        "decoder_start_token_id": EOS,
        **{f"{side}_layers": 1 for side in ("encoder", "decoder")},
        **{f"{side}_attention_heads": 2 for side in ("encoder", "decoder")},
        **{f"{side}_ffn_dim": 16 for side in ("encoder", "decoder")},
    },
}


def uncached_logits(network, prompt, output):
    if network.config.is_encoder_decoder:
        inputs = {"input_ids": prompt, "decoder_input_ids": [network.config.decoder_start_token_id, *output]}
    else:
        inputs = {"input_ids": [*prompt, *output]}
    with torch.no_grad():
        return network(**{name: torch.tensor([ids]) for name, ids in inputs.items()}, use_cache=False).logits[0, -1]


def record_passes(network):
    """A list that receives the arguments of each forward pass."""
    passes = []
    network.register_forward_pre_hook(lambda _, __, inputs: passes.append(inputs), with_kwargs=True)
    return passes


def tiny_network(architecture="llama", seed=0, **changes):
    tokens = {"vocab_size": WIDTH, "pad_token_id": PAD, "bos_token_id": None, "eos_token_id": EOS}
    config = transformers.AutoConfig.for_model(architecture, **{**ARCHITECTURES[architecture], **tokens, **changes})
    kind = transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
    torch.manual_seed(seed)
    return kind.from_config(config).double().eval()
