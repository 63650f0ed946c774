"""Tiny random networks of the families that people run, as their checkpoints are built."""

import peft
import torch
import transformers as tf

from support.tiny_models import EOS, PAD, WIDTH

SIZES = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "initializer_range": 0.2}
SIZES |= {"num_attention_heads": 2, "num_key_value_heads": 2, "vocab_size": WIDTH, "pad_token_id": PAD}
SIZES |= {"bos_token_id": None, "eos_token_id": EOS}
HEADS = SIZES | {"head_dim": 16}
WINDOWS = HEADS | {"sliding_window": 4, "layer_types": ["sliding_attention", "full_attention"]}
MAMBA = {"mamba_n_heads": 4, "mamba_d_head": 16, "mamba_d_state": 8, "mamba_chunk_size": 8}
LINEAR = HEADS | {"layer_types": ["linear_attention", "full_attention"], "linear_key_head_dim": 8}
LINEAR |= {"linear_value_head_dim": 8, "linear_num_key_heads": 2, "linear_num_value_heads": 2}
IMAGE = 280
_SIGLIP = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
_SIGLIP |= {"image_size": 28, "patch_size": 14}
_QWEN_VISION = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 32}
_QWEN_VISION |= {"patch_size": 2, "temporal_patch_size": 1, "num_position_embeddings": 16}
_QWEN_MARKS = {"image_token_id": IMAGE, "video_token_id": 281, "vision_start_token_id": 282, "vision_end_token_id": 283}
_MROPE = {"rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [4, 2, 2]}}


def _causal(name, sizes):
    return lambda: tf.AutoModelForCausalLM.from_config(tf.AutoConfig.for_model(name, **sizes))


def _seeing(name, text, vision, **more):
    config = {"text_config": text, "vision_config": vision, **more}
    return lambda: tf.AutoModelForImageTextToText.from_config(tf.AutoConfig.for_model(name, **config))


def _adapted(config):
    return lambda: peft.get_peft_model(_causal("qwen3", HEADS)(), config)


_GEMMA4 = WINDOWS | {"num_hidden_layers": 4, "layer_types": WINDOWS["layer_types"] * 2, "num_kv_shared_layers": 2}
_GEMMA4 |= {"vocab_size_per_layer_input": WIDTH, "hidden_size_per_layer_input": 8}
_LORA = peft.LoraConfig(r=2, target_modules=["q_proj", "v_proj"], init_lora_weights=False, task_type="CAUSAL_LM")

FAMILIES = {
    "gemma3": ("trees", _seeing("gemma3", WINDOWS, _SIGLIP, mm_tokens_per_image=4, image_token_index=IMAGE)),
    "gemma4": ("trees", _seeing("gemma4", _GEMMA4, None)),
    "qwen3_vl": (
        "trees",
        _seeing("qwen3_vl", HEADS | _MROPE, _QWEN_VISION | {"deepstack_visual_indexes": []}, **_QWEN_MARKS),
    ),
    "lora": ("trees", _adapted(_LORA)),
    "qwen3_5": ("rows", _seeing("qwen3_5", LINEAR | _MROPE, _QWEN_VISION, **_QWEN_MARKS)),
    "qwen3_5_text": ("rows", _causal("qwen3_5_text", LINEAR)),
    "lfm2": ("rows", _causal("lfm2", SIZES | {"layer_types": ["conv", "full_attention"]})),
    "bamba": ("rows", _causal("bamba", SIZES | MAMBA | {"attn_layer_indices": [1]})),
    "falcon_h1": ("rows", _causal("falcon_h1", SIZES | MAMBA | {"mamba_d_ssm": 64})),
    "afmoe": ("chains", _causal("afmoe", WINDOWS | {"num_dense_layers": 2})),
    "jamba": ("steps", _causal("jamba", SIZES | {"attn_layer_period": 2, "attn_layer_offset": 1, "num_experts": 1})),
    "minimax": ("whole", _causal("minimax", HEADS | {"num_local_experts": 2, "layer_types": LINEAR["layer_types"]})),
    "prompt tuning": ("whole", _adapted(peft.PromptTuningConfig(num_virtual_tokens=4, task_type="CAUSAL_LM"))),
    "prefix tuning": ("whole", _adapted(peft.PrefixTuningConfig(num_virtual_tokens=4, task_type="CAUSAL_LM"))),
}
"""Each with the best way in which it can be read."""


def network_of(family):
    torch.manual_seed(0)
    return FAMILIES[family][1]().eval()


def picture(family, seed):
    """The tokens of a prompt with an image, and what a processor would give beside them."""
    torch.manual_seed(seed)
    tokens = [5, 282, *[IMAGE] * (4 if family == "gemma3" else 16), 283, 6, 7]
    kinds = (torch.tensor([tokens]) == IMAGE).long()
    if family == "gemma3":
        return tokens, {"pixel_values": torch.randn(1, 3, 28, 28), "token_type_ids": kinds}
    grid = torch.tensor([[1, 8, 8]])
    return tokens, {"pixel_values": torch.randn(64, 12), "image_grid_thw": grid, "mm_token_type_ids": kinds}


def tokens_read(network):
    """A list that grows by every token that the network embeds."""
    read = []
    network.get_input_embeddings().register_forward_pre_hook(lambda _, args: read.extend(args[0].flatten().tolist()))
    return read
