"""Write GGUF files: SmolLM2 as it is published, a random network on a SentencePiece model, and a random hybrid."""

import json

import gguf
import numpy as np
from gguf import TokenType


def write_from_transformers(path, network, tokenizer):
    """For a Llama network with tied embeddings and SmolLM2's kind of tokenizer."""
    config = network.config
    heads, key_heads, layers = config.num_attention_heads, config.num_key_value_heads, config.num_hidden_layers
    writer = _writer(path, layers, config.hidden_size, config.intermediate_size, heads, key_heads)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)

    _add_tokenizer(writer, tokenizer)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    for name, parameter in network.named_parameters():
        weights = parameter.detach().float().numpy()
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            weights = _interleaved(weights, heads if "q_proj" in name else key_heads)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), _stored(weights))
    _close(writer)


def write_random(path, sentencepiece, *, added=(), end_of_turn=None):
    """A network that never obeys by itself. `added` holds pairs of a piece and its `TokenType`."""
    width = 32
    writer = _writer(path, layers=1, width=width, inner_width=width, heads=1, key_heads=1)
    writer.add_layer_norm_rms_eps(1e-5)

    ids = range(sentencepiece.get_piece_size())
    pieces = [*((sentencepiece.id_to_piece(token), _type_of(sentencepiece, token)) for token in ids), *added]
    writer.add_tokenizer_model("llama")
    writer.add_token_list([piece for piece, _ in pieces])
    writer.add_token_types([kind for _, kind in pieces])
    writer.add_token_scores([sentencepiece.get_score(token) for token in ids] + [0.0] * len(added))
    if end_of_turn is not None:
        writer.add_eot_token_id(end_of_turn)

    rng = np.random.default_rng(0)
    writer.add_tensor("token_embd.weight", _stored(rng.normal(size=(len(pieces), width))))
    writer.add_tensor("output.weight", _stored(rng.normal(scale=0.3, size=(len(pieces), width))))
    for name in "output_norm", "blk.0.attn_norm", "blk.0.ffn_norm":
        writer.add_tensor(f"{name}.weight", _stored(np.ones(width)))
    for name in "attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down":
        writer.add_tensor(f"blk.0.{name}.weight", _stored(rng.normal(scale=0.2, size=(width, width))))
    _close(writer)


def write_hybrid(path, tokenizer):
    """A random LFM2: a convolution with a state, and then attention."""
    width, rng = 32, np.random.default_rng(0)
    writer = _writer(path, layers=2, width=width, inner_width=width, heads=1, key_heads=[0, 1], kind="lfm2")
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_shortconv_l_cache(3)
    _add_tokenizer(writer, tokenizer)
    shapes = {"token_embd": (len(tokenizer), width), "token_embd_norm": (width,), "blk.0.shortconv.conv": (width, 3)}
    shapes |= {"blk.0.shortconv.in_proj": (3 * width, width), "blk.0.shortconv.out_proj": (width, width)}
    shapes |= {f"blk.1.attn_{name}": (width, width) for name in ("q", "k", "v", "output")}
    shapes |= {f"blk.1.attn_{name}_norm": (width,) for name in "qk"}
    shapes |= {f"blk.{at}.{name}_norm": (width,) for at in (0, 1) for name in ("attn", "ffn")}
    shapes |= {f"blk.{at}.ffn_{name}": (width, width) for at in (0, 1) for name in ("gate", "up", "down")}
    for name, shape in shapes.items():
        weights = rng.normal(scale=0.3, size=shape) if len(shape) == 2 else np.ones(shape)
        writer.add_tensor(f"{name}.weight", weights.astype(np.float32))
    _close(writer)


def _add_tokenizer(writer, tokenizer):
    special = {token for token, added in tokenizer.added_tokens_decoder.items() if added.special}
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokenizer.convert_ids_to_tokens(range(len(tokenizer))))
    writer.add_token_types([TokenType.CONTROL if id in special else TokenType.NORMAL for id in range(len(tokenizer))])
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(False)
    writer.add_chat_template(tokenizer.chat_template)


def _writer(path, layers, width, inner_width, heads, key_heads, kind="llama"):
    writer = gguf.GGUFWriter(path, kind)
    writer.add_context_length(2048)
    writer.add_block_count(layers)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(inner_width)
    writer.add_head_count(heads)
    writer.add_head_count_kv(key_heads)
    return writer


def _type_of(sentencepiece, token):
    if sentencepiece.is_unknown(token):
        return TokenType.UNKNOWN
    if sentencepiece.is_control(token):
        return TokenType.CONTROL
    return TokenType.BYTE if sentencepiece.is_byte(token) else TokenType.NORMAL


def _interleaved(weights, heads):
    """transformers rotates row i of a head with row i + half; llama.cpp rotates neighbours."""
    by_head = np.arange(len(weights)).reshape(heads, -1)
    return weights[np.stack(np.split(by_head, 2, axis=1), axis=-1).ravel()]


def _stored(weights):
    return weights.astype(np.float16 if weights.ndim == 2 else np.float32)


def _close(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
