"""Compare each way of reading with the uncached forward pass, for the architectures of transformers.

    python benchmarks/architectures.py            # all; fails if a way that is in use differs
    python benchmarks/architectures.py llama phi  # only these

Each line has the way that the architecture gets now, and then how it would do if it read trees or rows. The
networks are tiny and random, with a window of 4 where they have one. Agreeing here is necessary, not sufficient: read
an architecture's attention for other uses of positions, which may begin at lengths that this does not reach.
"""

import random
import sys
import warnings
from unittest.mock import patch

import numpy as np
import torch
import transformers
from transformers.models.auto import modeling_auto

from constrain.models import chains
from constrain.models.transformers import architectures
from constrain.models.transformers.caches import CacheReader
from constrain.models.transformers.trees import TreeBatch

SIZES = {
    64: "vocab_size vocab_size_per_layer_input mamba_d_ssm",
    32: "hidden_size intermediate_size moe_intermediate_size ffn_dim word_embed_proj_dim lru_width embed_dim"
    " shared_intermediate_size moe_shared_expert_intermediate_size out_hidden_size",
    16: "shared_expert_intermediate_size kv_lora_rank q_lora_rank head_dim v_head_dim global_head_dim mamba_d_head"
    " mamba_head_dim mamba_headdim linear_key_head_dim linear_value_head_dim hidden_size_per_layer_input",
    8: "qk_rope_head_dim qk_nope_head_dim rotary_dim mamba_d_state ssm_state_size state_size"
    " mamba_chunk_size chunk_size",
    4: "num_hidden_layers sliding_window num_experts num_local_experts n_routed_experts mamba_n_heads mamba_num_heads"
    " attention_window_size decoder_layers",
    2: "num_attention_heads num_key_value_heads num_experts_per_tok max_window_layers linear_num_key_heads"
    " linear_num_value_heads num_heads attn_layer_period",
    1: "n_group topk_group pad_token_id bos_token_id eos_token_id n_groups mamba_n_groups depth attn_layer_offset",
    0.2: "initializer_range init_std",
}
MORE = {
    "bamba": {"attn_layer_indices": [1]},
    "granitemoehybrid": {"layer_types": ["mamba", "attention"] * 2},
    "lfm2": {"layer_types": ["conv", "full_attention"] * 2},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 2},
    "gemma4_text": {"layer_types": ["sliding_attention", "full_attention"] * 2, "num_kv_shared_layers": 2},
    "mamba2": {"num_heads": 4},
    **{
        name: {"rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [4, 2, 2]}}
        for name in ("qwen2_vl_text", "qwen2_5_vl_text", "qwen3_vl_text", "qwen3_vl_moe_text")
    },
}
TOLERANCE = 2e-3  # Single precision, which is all that the kernels for experts take. A wrong mask is off by about 1.
CAUSAL = modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
SEEING = modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES


def tiny_sizes(default):
    known = {*dir(default), *default.attribute_map}
    sizes = {field: size for size, fields in SIZES.items() for field in fields.split() if field in known}
    sizes = {
        default.attribute_map.get(field, field): size
        for field, size in sizes.items()
        if not isinstance(getattr(type(default), field, None), property)
    }
    sizes |= {switch: True for switch in ("use_sliding_window", "is_decoder") if switch in known}
    if default.model_type in ("qwen3_vl_moe_text", "qwen3_omni_moe_text"):  # Only their caches would have a window.
        sizes = {field: size for field, size in sizes.items() if "sliding_window" not in field}
    if "qk_rope_head_dim" in sizes:
        sizes.pop("head_dim", None)
    if len(set(vars(default).get("layer_types") or ())) > 1:
        sizes["layer_types"] = (sorted(set(default.layer_types), reverse=True) * 2)[:4]
    for name in default.sub_configs:
        if (inner := getattr(default, name, None)) is not None:
            sizes[name] = {"model_type": inner.model_type, **tiny_sizes(inner)}
    return sizes | MORE.get(default.model_type, {})


def tiny_network(name, attention):
    config = transformers.AutoConfig.for_model(name, **tiny_sizes(transformers.AutoConfig.for_model(name)))
    kind = transformers.AutoModelForImageTextToText if name in SEEING else transformers.AutoModelForCausalLM
    with torch.device("meta"):
        outline = kind.from_config(config, attn_implementation=attention)
    if outline.num_parameters() > 20_000_000 or config.is_encoder_decoder:
        raise ValueError("it is not a tiny decoder")
    torch.manual_seed(0)
    network = kind.from_config(config, attn_implementation=attention).eval()
    network(input_ids=torch.tensor([[2, 3, 4]]), use_cache=False)
    return network


def largest_error(network, open_batch):
    """Over ragged batches of branches, and over one row of chains and single steps."""
    rng, errors = random.Random(0), []
    for rows, branches, longest in (3, 2, 3), (3, 1, 1), (1, 1, 3):
        batch = open_batch(rows)
        prompts = [rng.choices(range(2, 64), k=3 + 4 * row) for row in range(rows)]
        sessions, outputs = [batch.start(prompt) for prompt in prompts], [[()] for _ in prompts]
        for _ in range(4):
            answers = batch.score(list(zip(sessions, outputs, strict=True)))
            for prompt, asked, answer in zip(prompts, outputs, answers, strict=True):
                for output, logits in zip(asked, answer, strict=True):
                    expected = network(input_ids=torch.tensor([[*prompt, *output]]), use_cache=False).logits[0, -1]
                    errors.append(np.abs(logits - expected.numpy()).max() / expected.std().item())
            outputs = [
                [
                    rng.choice(last) + tuple(rng.choices(range(2, 64), k=rng.randint(1, longest)))
                    for _ in range(branches)
                ]
                for last in outputs
            ]
            outputs = [[*each, each[0][:-1]] if longest > 1 else each for each in outputs]
    return np.max(errors)


def verdict(network, **lists):
    """With these as the lists of architectures."""
    with patch.multiple(architectures, **lists or {"WRAPPERS": architectures.WRAPPERS}), torch.no_grad():
        reading = architectures.tree_reading(network)
        if lists.get("TREE_READERS") and reading is None:
            return "refused"

        def open_batch(rows):
            if reading is None:
                return chains.ChainBatch(CacheReader(network), empty_prompt=[1])
            return TreeBatch(network, reading, rows, empty_prompt=[1])

        try:
            error = largest_error(network, open_batch)
        except Exception as error:
            return f"FAILS({type(error).__name__})"
    return "agrees" if error < TOLERANCE else f"DIFFERS({error:.0e})"


def way_of(network):
    reader = CacheReader(network)
    if architectures.tree_reading(network):
        return "trees"
    return "rows" if reader.reads_rows else "chains" if reader.reads_chains else "steps"


def main(names):
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    has_failed, none = False, frozenset()
    # Kimi Linear takes minutes a pass without its kernels.
    for name in names or sorted({*CAUSAL, *SEEING} - {"kimi_linear"}):
        networks = []
        for attention in "eager", "sdpa":
            try:
                networks.append(tiny_network(name, attention))
            except Exception:
                continue
        if not networks:
            print(f"{name:24} not built", flush=True)
            continue
        way, now = way_of(network := networks[-1]), {verdict(each) for each in networks}
        has_failed |= now != {"agrees"}
        inner = network.config.get_text_config(decoder=True).model_type
        own = {"WRAPPERS": frozenset([name]) - {inner}}
        line = f"{name:24} {inner if inner != name else '':20} {way}: {' '.join(now)}"
        if way != "trees":
            trees = {verdict(each, TREE_READERS=frozenset([inner]), **own) for each in networks}
            rows = verdict(network, TREE_READERS=none, CHAIN_READERS=frozenset([inner]), **own)
            line += f"; trees {' '.join(trees)}; rows {rows}"
        print(line, flush=True)
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
