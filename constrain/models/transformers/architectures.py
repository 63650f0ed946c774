"""Decide whether a network can read a token tree exactly, and how it must be called to do so.

That takes attention that sees positions only through `position_ids`, and tokens only through the mask that it is
given. Nothing in transformers says so, and a network that breaks the rule gives wrong logits without an error.
Invariant: only architectures that have been compared with their own uncached pass are let in.
"""

import inspect
from typing import Any, NamedTuple

# A network takes its cache under the name that it returns it by, which varies with version and architecture.
CACHE_NAMES = ("cache", "past_key_values", "cache_params")

# `benchmarks/architectures.py` checks these, and finds more.
TREE_READERS = frozenset(
    """
    apertus arcee biogpt bitnet codegen cohere cohere2 deepseek_v2 deepseek_v3 ernie4_5 ernie4_5_moe exaone4 falcon
    gemma gemma2 gemma3_text gemma4_text glm glm4 glm4_moe glm4_moe_lite gpt2 gpt_bigcode gpt_neox gpt_oss gptj
    granite granitemoe granitemoeshared helium hunyuan_v1_dense hunyuan_v1_moe llama minimax_m2 ministral ministral3
    mistral mixtral nemotron olmo olmo2 olmo3 olmoe opt persimmon phi phi3 qwen2 qwen2_5_vl_text qwen2_moe
    qwen2_vl_text qwen3 qwen3_moe qwen3_vl_moe_text qwen3_vl_text seed_oss smollm3 stablelm starcoder2
    """.split()  # noqa: SIM905
)

# Recurrent and hybrid networks that go on from their state by several tokens at once, in a batch too. Mamba and Jamba
# ignore their state then.
CHAIN_READERS = frozenset(
    """
    bailing_hybrid bamba falcon_h1 granitemoehybrid lfm2 lfm2_moe lfm3 mamba2 nemotron_h olmo_hybrid qwen3_5_moe_text
    qwen3_5_text qwen3_next qwen4_moe_text qwen4_text
    """.split()  # noqa: SIM905
)

# Vision-language models that hand a pass without images to their language model as it is.
WRAPPERS = frozenset(
    """
    aya_vision gemma3 gemma4 idefics2 idefics3 internvl lfm2_vl lfm3_vl llava llava_next llava_onevision mistral3
    qwen2_5_vl qwen2_vl qwen3_5 qwen3_5_moe qwen3_vl qwen3_vl_moe qwen4 qwen4_moe smolvlm
    """.split()  # noqa: SIM905
)

# Their caches disagree with their own uncached pass, so they read the whole text each time.
UNCACHED = frozenset(["cpmant", "dory", "minimax", "moshi"])

_OWN_POSITIONS = frozenset(["paligemma"])  # It counts from 1.
_ATTENTION = frozenset(["full_attention", "sliding_attention", "chunked_attention"])


class TreeReading(NamedTuple):
    cache_name: str
    layers: int
    needs_positions: bool
    """Even for a straight chain."""

    windows: dict[str, int | None]
    """For each type of layer, how many positions a token sees, itself included. None is all of them."""


def tree_reading(network: Any) -> TreeReading | None:
    config = network.config.get_text_config(decoder=True)
    parameters = inspect.signature(network.forward).parameters
    cache_name = next((name for name in CACHE_NAMES if name in parameters), None)
    if (
        not _is_among(network, TREE_READERS)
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
    return TreeReading(
        cache_name, config.num_hidden_layers, config is not network.config, {name: windows[name] for name in types}
    )


def reads_chains(network: Any) -> bool:
    """Whether it goes on from its cache by several tokens at once."""
    config = network.config.get_text_config(decoder=True)
    has_only_attention = (
        _is_own(network)
        and not getattr(network, "_is_stateful", False)
        and set(getattr(config, "layer_types", None) or ()) <= _ATTENTION
    )
    return (has_only_attention or reads_rows(network)) and is_causal(config) and rescaling_length(config) is None


def reads_rows(network: Any) -> bool:
    """Whether rows of different lengths can share such a pass."""
    return _is_among(network, CHAIN_READERS)


def needs_positions(network: Any) -> bool:
    """Left to themselves, Bamba counts from 0 at every step, and Qwen-VL adds what the last image has left."""
    takes_them = "position_ids" in inspect.signature(network.forward).parameters
    has_own = any(hasattr(module, "create_position_ids_from_input_ids") for module in network.modules())
    return takes_them and not has_own and network.config.model_type not in _OWN_POSITIONS


def _is_among(network: Any, names: frozenset[str]) -> bool:
    outer, inner = network.config.model_type, network.config.get_text_config(decoder=True).model_type
    return inner in names and (outer == inner or outer in WRAPPERS) and _is_own(network)


def _is_own(network: Any) -> bool:
    """Other code than transformers' may share an architecture's name."""
    return type(network).__module__.startswith("transformers.models.")


def is_causal(config: Any) -> bool:
    """Attention within an image may go both ways."""
    is_both_ways = getattr(config, "use_bidirectional_attention", None) not in (None, False, "vision")
    is_encoder = getattr(config, "is_decoder", True) is False and hasattr(config, "type_vocab_size")  # BERT's kin.
    is_encoder |= getattr(config, "causal", True) is False or getattr(config, "attn_type", None) == "bi"  # XLM, XLNet.
    return getattr(config, "is_causal", True) and not is_both_ways and not is_encoder


def rescaling_length(config: Any) -> int | None:
    """With LongRoPE, a pass over more tokens than this encodes every position in another way."""
    rope = getattr(config, "rope_parameters", None) or {}
    for settings in (rope, *rope.values()):
        if isinstance(settings, dict) and settings.get("rope_type") == "longrope":
            return int(settings["original_max_position_embeddings"])
    return None
