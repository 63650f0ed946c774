"""Compare tree reading with the uncached forward pass, for each causal architecture of transformers.

    python benchmarks/tree_architectures.py            # those in TREE_READERS; fails if one differs
    python benchmarks/tree_architectures.py --all      # also those that might be added
    python benchmarks/tree_architectures.py llama phi  # only these

The networks are tiny and random, with a window of 4 where they have one. Agreeing here is necessary, not sufficient:
read an architecture's attention for other uses of positions, which may begin at lengths that this does not reach.
"""

import random
import sys
import warnings

import numpy as np
import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from constrain.models.transformers import architectures
from constrain.models.transformers.trees import TreeBatch

SIZES = {
    64: ["vocab_size"],
    32: ["hidden_size", "intermediate_size", "moe_intermediate_size", "ffn_dim", "word_embed_proj_dim"],
    16: ["shared_expert_intermediate_size", "kv_lora_rank", "q_lora_rank", "head_dim", "v_head_dim"],
    8: ["qk_rope_head_dim", "qk_nope_head_dim", "rotary_dim"],
    4: ["num_hidden_layers", "sliding_window", "num_experts", "num_local_experts", "n_routed_experts"],
    2: ["num_attention_heads", "num_key_value_heads", "num_experts_per_tok", "max_window_layers"],
    1: ["n_group", "topk_group", "pad_token_id", "bos_token_id", "eos_token_id"],
    0.2: ["initializer_range", "init_std"],
}
TOLERANCE = 1e-3  # Single precision, which is all that the kernels for experts take. A wrong mask is off by about 1.


def tiny_network(name, attention):
    default = transformers.AutoConfig.for_model(name)
    sizes = {field: size for size, fields in SIZES.items() for field in fields if hasattr(default, field)}
    sizes = {
        default.attribute_map.get(field, field): size
        for field, size in sizes.items()
        if not isinstance(getattr(type(default), field, None), property)
    }
    if hasattr(default, "use_sliding_window"):
        sizes["use_sliding_window"] = True
    if "qk_rope_head_dim" in sizes:
        sizes.pop("head_dim", None)
    if len(set(getattr(default, "layer_types", None) or ())) > 1:
        sizes["layer_types"] = (sorted(set(default.layer_types)) * 2)[:4]
    config = transformers.AutoConfig.for_model(name, **sizes)
    with torch.device("meta"):
        outline = transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention)
    if outline.num_parameters() > 20_000_000:
        raise ValueError("it is not tiny")
    torch.manual_seed(0)
    return transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention).eval()


def largest_error(network, reading):
    """Over ragged batches of trees, and over straight chains, which are read without a mask."""
    rng, errors = random.Random(0), []
    for rows, branches in (3, 3), (1, 1):
        batch = TreeBatch(network, reading, rows, empty_prompt=[1])
        prompts = [rng.choices(range(2, 64), k=2 + 4 * row) for row in range(rows)]
        sessions, outputs = [batch.start(prompt) for prompt in prompts], [[()] for _ in prompts]
        for _ in range(4):
            outputs = [
                [rng.choice(last) + tuple(rng.choices(range(2, 64), k=rng.randint(1, 3))) for _ in range(branches)]
                for last in outputs
            ]
            answers = batch.score(list(zip(sessions, outputs, strict=True)))
            for prompt, asked, answer in zip(prompts, outputs, answers, strict=True):
                for output, logits in zip(asked, answer, strict=True):
                    expected = network(input_ids=torch.tensor([[*prompt, *output]]), use_cache=False).logits[0, -1]
                    errors.append(np.abs(logits - expected.numpy()).max() / expected.std().item())
    return np.max(errors)


def verdict(name, attention):
    try:
        network = tiny_network(name, attention)
    except Exception as error:
        return f"not built ({error!r:.50})"
    if (reading := architectures.tree_reading(network)) is None:
        return "refused"
    try:
        with torch.no_grad():
            error = largest_error(network, reading)
    except Exception as error:
        return f"FAILS ({error!r:.50})"
    return "agrees" if error < TOLERANCE else f"DIFFERS by {error:.1e}"


def main(arguments):
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    trusted = architectures.TREE_READERS
    names = sorted(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES if arguments == ["--all"] else arguments or trusted)
    architectures.TREE_READERS = frozenset(names)
    has_failed = False
    for name in names:
        verdicts = [verdict(name, attention) for attention in ("eager", "sdpa")]
        is_sound = verdicts[0] == "agrees" and verdicts[1].startswith(("agrees", "not built"))
        has_failed |= name in trusted and not is_sound
        print(f"{name:24} eager: {verdicts[0]}; sdpa: {verdicts[1]}", flush=True)
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
