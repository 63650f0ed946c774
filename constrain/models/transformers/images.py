"""Prompts with images: their tokens, and what else the network needs in the pass that reads them."""

from collections.abc import Sequence
from typing import Any

import torch

from constrain.models.prompts import Illustrated, Message, is_image
from constrain.models.transformers.networks import input_device

_SOURCES = "image", "url", "path", "base64"


def encode(processor: Any, text: str, messages: Sequence[Message]) -> Illustrated:
    """`text` is the rendered prompt, with a mark for each image of the messages."""
    from transformers.image_utils import load_image

    found = []
    for index, message in enumerate(messages):
        for part in filter(is_image, () if isinstance(message.get("content"), str) else message.get("content") or ()):
            source: Any = next((part[key] for key in _SOURCES if part.get(key) is not None), None)
            try:
                found.append(load_image(source))
            except (OSError, TypeError, ValueError) as error:
                problem = f"the image {source!r:.200} cannot be read"
                remedy = 'Give a file as "path", an address as "url", or a PIL image as "image"'
                raise ValueError(f"prompt[{index}]: {problem}. {remedy}.") from error
    start = processor.tokenizer.bos_token
    adds_start = not (start and text.startswith(start))
    inputs = dict(processor(text=[text], images=[found], add_special_tokens=adds_start, return_tensors="pt"))
    tokens = inputs.pop("input_ids")[0].tolist()
    inputs.pop("attention_mask", None)
    return Illustrated(tokens, inputs)


def extent(prompt: Sequence[int]) -> int:
    """How many tokens have to be read together with the images."""
    return len(prompt) - 1 if isinstance(prompt, Illustrated) else 0


def inputs_for(network: Any, prompt: Illustrated, length: int) -> dict[str, Any]:
    """For a pass over the first `length` tokens. Those past the prompt are text, which is of type 0."""

    def fitted(name: str, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        if name.endswith("type_ids"):
            value = torch.nn.functional.pad(value, (0, length - value.shape[1]))
        return value.to(input_device(network), network.dtype if value.is_floating_point() else None)

    return {name: fitted(name, value) for name, value in prompt.inputs.items()}


def shift_of_positions(network: Any) -> int:
    """Just after a pass with images. Qwen's models give an image fewer positions than it has tokens."""
    shifts = (vars(module).get("rope_deltas") for module in network.modules())
    return next((int(shift.flatten()[0]) for shift in shifts if shift is not None), 0)
