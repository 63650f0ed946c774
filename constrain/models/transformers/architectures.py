"""Decide whether a network can read a token tree exactly, and how it must be called to do so.

That takes attention that sees positions only through `position_ids`, and tokens only through the mask that it is
given. Nothing in transformers says so, and a network that breaks the rule gives wrong logits without an error.
Invariant: only architectures that have been compared with their own uncached pass are let in.
"""

import inspect
from typing import Any, NamedTuple

# A network takes its cache under the name that it returns it by, which varies with version and architecture.
CACHE_NAMES = ("cache", "past_key_values", "cache_params")

# `benchmarks/tree_architectures.py` checks these, and finds more.
TREE_READERS = frozenset(
    """
    apertus arcee biogpt bitnet codegen cohere cohere2 deepseek_v2 deepseek_v3 ernie4_5 ernie4_5_moe exaone4 falcon
    gemma gemma2 gemma3_text glm glm4 glm4_moe gpt2 gpt_bigcode gpt_neox gpt_oss gptj granite granitemoe helium
    hunyuan_v1_dense llama ministral ministral3 mistral mixtral nemotron olmo olmo2 olmo3 olmoe opt persimmon phi phi3
    qwen2 qwen2_moe qwen3 qwen3_moe seed_oss smollm3 stablelm starcoder2
    """.split()  # noqa: SIM905
)


class TreeReading(NamedTuple):
    cache_name: str
    layers: int
    windows: dict[str, int | None]
    """For each type of layer, how many positions a token sees, itself included. None is all of them."""


def tree_reading(network: Any) -> TreeReading | None:
    config = network.config
    parameters = inspect.signature(network.forward).parameters
    cache_name = next((name for name in CACHE_NAMES if name in parameters), None)
    if (
        config.model_type not in TREE_READERS
        or not type(network).__module__.startswith("transformers.models.")  # Other code may share the name.
        or cache_name is None
        or not {"position_ids", "logits_to_keep"} <= parameters.keys()
        or config._attn_implementation not in ("eager", "sdpa")  # The others take no mask of ours.
        or getattr(config, "alibi", False)
        or not is_causal(config)
        or rescaling_length(config) is not None
    ):
        return None
    window = getattr(config, "sliding_window", None)
    types = getattr(config, "layer_types", None)
    # A checkpoint may carry settings that its architecture does not declare, and that its attention ignores.
    declared = inspect.signature(type(config).__init__).parameters
    if (window is not None and "sliding_window" not in declared) or (types and "layer_types" not in declared):
        return None
    types = types or ["full_attention" if window is None else "sliding_attention"]
    windows = {"full_attention": None, "sliding_attention": window}
    if not set(types) <= windows.keys():
        return None
    return TreeReading(cache_name, config.num_hidden_layers, {name: windows[name] for name in types})


def is_causal(config: Any) -> bool:
    return getattr(config, "is_causal", True) and getattr(config, "use_bidirectional_attention", None) in (None, False)


def rescaling_length(config: Any) -> int | None:
    """With LongRoPE, a pass over more tokens than this encodes every position in another way."""
    rope = getattr(config, "rope_parameters", None) or {}
    for settings in (rope, *rope.values()):
        if isinstance(settings, dict) and settings.get("rope_type") == "longrope":
            return int(settings["original_max_position_embeddings"])
    return None
