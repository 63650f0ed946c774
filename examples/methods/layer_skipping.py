"""Self-speculative decoding, after SWIFT (Xia et al., 2025): the draft model is the same weights, less some blocks."""

from collections.abc import Container
from copy import deepcopy
from typing import Any

import constrain
from constrain.decoders import Speculative
from constrain.decoders.drafters import DraftModel


def without_blocks(model: Any, skipped: Container[int]) -> DraftModel:
    """For a network that is laid out as Llama is. The copy shares every weight, and gets a cache of its own."""
    network = deepcopy(model.network, {id(weight): weight for weight in model.network.parameters()})
    blocks, config = network.model.layers, network.config
    kept = [index for index in range(len(blocks)) if index not in skipped]
    network.model.layers = type(blocks)([blocks[index] for index in kept])
    for index, block in enumerate(network.model.layers):
        block.self_attn.layer_idx = index
    if getattr(config, "layer_types", None):
        config.layer_types = [config.layer_types[index] for index in kept]
    config.num_hidden_layers = len(kept)
    return DraftModel(constrain.load(network, model.tokenizer))


if __name__ == "__main__":
    model = constrain.load("HuggingFaceTB/SmolLM2-135M-Instruct", dtype="float32")
    decoder = Speculative(without_blocks(model, range(12, 20)))
    output = constrain.generate(model, constrain.Regex("([0-9], ){5}"), "Count from 1.", decoder=decoder)
    print(output.model_calls, output.text)
