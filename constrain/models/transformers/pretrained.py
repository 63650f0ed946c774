"""Find a transformers network and its tokenizer, and pick the adapter for them.

Invariant: a network that the caller built is never moved, cast or reconfigured.
"""

import json
import os
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import torch
import transformers
from transformers.utils.hub import has_file
from transformers.utils.peft_utils import find_adapter_config_file

from constrain.errors import UnsupportedError
from constrain.models.pass_cost import is_emulated_on_cpu
from constrain.models.protocol import Model
from constrain.models.transformers import masked_networks
from constrain.models.transformers.autoregressive import CausalModel, EncoderDecoderModel

# A bare network keeps the tokenizer that was found for it, and with that its vocabulary's memoised masks.
_own_tokenizers: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


def load(
    model: Any,
    tokenizer: Any,
    *,
    device: Any,
    dtype: Any,
    chat_template: bool,
    mask_id: int | None,
    logit_shift: int | None,
) -> Model:
    if isinstance(model, str | os.PathLike):
        name, model = os.fspath(model), _load_network(os.fspath(model), device, dtype)
        if tokenizer is None and find_adapter_config_file(name) and has_file(name, "tokenizer_config.json"):
            tokenizer = name  # An adapter's own may have new tokens or another template.
    elif device is not None or dtype is not None:
        raise TypeError("model: device and dtype apply only to a hub id or a folder. Call model.to(...) yourself.")
    elif not isinstance(model, torch.nn.Module) and hasattr(model, "model") and hasattr(model, "tokenizer"):
        model, tokenizer = model.model, tokenizer or getattr(model, "processor", None) or model.tokenizer  # A pipeline.
    if not isinstance(model, torch.nn.Module) or not hasattr(model, "can_generate"):
        raise TypeError(
            f"model: {type(model).__name__} is the wrong type. "
            "Pass a hub id, a folder, a transformers model or pipeline, or a FunctionModel."
        )
    return _adapt(model, tokenizer, chat_template, mask_id, logit_shift)


def _adapt(network: Any, tokenizer: Any, chat_template: bool, mask_id: int | None, logit_shift: int | None) -> Model:
    name = type(network).__name__
    is_diffusion = network.config.model_type.lower() in masked_networks.CONVENTIONS
    is_masked = mask_id is not None or is_diffusion or name.endswith("ForMaskedLM")
    if name.endswith("Classification") or not (is_masked or network.can_generate()):
        raise _cannot_generate(name)
    if is_masked and getattr(network.config, "is_encoder_decoder", False):
        raise ValueError(f"mask_id: {name} has a decoder, which writes from left to right. Leave it out.")
    if logit_shift is not None and not is_masked:
        raise TypeError("logit_shift: it applies only to a masked model. Pass mask_id too, or leave it out.")
    sees = hasattr(network.config, "vision_config")
    if tokenizer is None:
        tokenizer = _own_tokenizer(network, sees)
    elif isinstance(tokenizer, str | os.PathLike):
        tokenizer = _load_tokenizer(os.fspath(tokenizer), sees)
    templated, processor = tokenizer if chat_template else None, None
    if isinstance(tokenizer, transformers.ProcessorMixin):
        processor, tokenizer = tokenizer if sees else None, tokenizer.tokenizer
    if is_masked:
        return masked_networks.adapt(network, tokenizer, templated=templated, mask_id=mask_id, logit_shift=logit_shift)
    if network.config.is_encoder_decoder:
        return EncoderDecoderModel(network, tokenizer, templated=templated)
    # A caller who passed a bare tokenizer needs the processor only once there is an image.
    find = partial(_find_processor, tokenizer.name_or_path or network.name_or_path)
    return CausalModel(network, tokenizer, templated=templated, processor=(processor or find) if sees else None)


def _find_processor(name: str) -> Any:
    remedy = "Install what it needs, such as pillow, or pass it: constrain.load(model, processor)"
    try:
        processor = transformers.AutoProcessor.from_pretrained(name)
    except (ImportError, OSError, ValueError) as error:
        raise UnsupportedError("prompt", f"its images need the model's processor ({error!s:.200})", remedy) from error
    if not hasattr(processor, "image_processor"):
        raise UnsupportedError("prompt", "its images need a processor, and none was saved with the model", remedy)
    return processor


def _load_tokenizer(name: str, sees: bool) -> Any:
    """A vision-language model may have its chat template only in its processor."""
    if sees:
        with suppress(UnsupportedError):
            return _find_processor(name)
    return transformers.AutoTokenizer.from_pretrained(name)


def _load_network(name: str, device: Any, dtype: Any) -> Any:
    if dtype not in (None, "auto") and not isinstance(getattr(torch, str(dtype), dtype), torch.dtype):
        raise ValueError(f'dtype: {dtype!r} is not a torch type. Pass one such as "float32" or "bfloat16".')
    adapter = find_adapter_config_file(name)
    base = json.loads(Path(adapter).read_bytes()).get("base_model_name_or_path") if adapter else None
    base = base if base and not has_file(name, "config.json") else None
    config = transformers.AutoConfig.from_pretrained(base or name)
    kind: Any = transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
    if not config.is_encoder_decoder and type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        kind = transformers.AutoModelForImageTextToText
    for architecture in () if config.is_encoder_decoder else config.architectures or ():
        # transformers would load these as causal models, with a warning at most.
        if architecture.endswith("Classification"):
            raise _cannot_generate(architecture)
        if architecture.endswith("MaskedLM"):
            kind = transformers.AutoModelForMaskedLM
    if device is None:
        device = "cuda" if torch.cuda.is_available() else "cpu"
    if dtype is None and torch.device(device).type == "cpu" and is_emulated_on_cpu(config.dtype):
        dtype = "auto" if hasattr(config, "quantization_config") else "float32"
    network: Any = kind.from_pretrained(base or name, dtype=dtype or "auto")
    if base:
        from peft import PeftModel

        network = PeftModel.from_pretrained(network, name)
    return network.to(device)


def _own_tokenizer(network: Any, sees: bool) -> Any:
    if network not in _own_tokenizers:
        problem = ValueError("model: no tokenizer was saved with it. Pass one: constrain.load(model, tokenizer).")
        if not network.name_or_path:
            raise problem
        try:
            found = _load_tokenizer(network.name_or_path, sees)
        except (OSError, ValueError) as error:
            raise problem from error
        tokenizer = found.tokenizer if isinstance(found, transformers.ProcessorMixin) else found
        if len(tokenizer) <= len(tokenizer.all_special_ids):  # Without its files, a tokenizer loads empty.
            raise problem
        _own_tokenizers[network] = found
    return _own_tokenizers[network]


def _cannot_generate(architecture: str) -> ValueError:
    return ValueError(f"model: {architecture} does not generate text. Use a causal, masked or encoder-decoder model.")
