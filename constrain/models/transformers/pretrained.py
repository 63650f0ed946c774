"""Find a transformers network and its tokenizer, and pick the adapter for them.

Invariant: a network that the caller built is never moved, cast or reconfigured.
"""

import os
from typing import Any
from weakref import WeakKeyDictionary

import torch
import transformers

from constrain.models.protocol import Model
from constrain.models.transformers import masked_networks
from constrain.models.transformers.autoregressive import CausalModel, EncoderDecoderModel
from constrain.models.transformers.pass_cost import is_emulated_on_cpu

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
        model = _load_network(os.fspath(model), device, dtype)
    elif device is not None or dtype is not None:
        raise TypeError("model: device and dtype apply only to a hub id or a folder. Call model.to(...) yourself.")
    elif not isinstance(model, torch.nn.Module) and hasattr(model, "model") and hasattr(model, "tokenizer"):
        model, tokenizer = model.model, model.tokenizer if tokenizer is None else tokenizer  # A pipeline.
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
    if tokenizer is None:
        tokenizer = _own_tokenizer(network)
    elif isinstance(tokenizer, str | os.PathLike):
        tokenizer = transformers.AutoTokenizer.from_pretrained(os.fspath(tokenizer))
    if is_masked:
        return masked_networks.adapt(
            network, tokenizer, chat_template=chat_template, mask_id=mask_id, logit_shift=logit_shift
        )
    adapter = EncoderDecoderModel if network.config.is_encoder_decoder else CausalModel
    return adapter(network, tokenizer, chat_template=chat_template)


def _load_network(name: str, device: Any, dtype: Any) -> Any:
    if dtype not in (None, "auto") and not isinstance(getattr(torch, str(dtype), dtype), torch.dtype):
        raise ValueError(f'dtype: {dtype!r} is not a torch type. Pass one such as "float32" or "bfloat16".')
    config = transformers.AutoConfig.from_pretrained(name)
    kind: Any = transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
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
    network: Any = kind.from_pretrained(name, dtype=dtype or "auto")
    return network.to(device)


def _own_tokenizer(network: Any) -> Any:
    if network not in _own_tokenizers:
        problem = ValueError("model: no tokenizer was saved with it. Pass one: constrain.load(model, tokenizer).")
        if not network.name_or_path:
            raise problem
        try:
            tokenizer: Any = transformers.AutoTokenizer.from_pretrained(network.name_or_path)
        except (OSError, ValueError) as error:
            raise problem from error
        if len(tokenizer) <= len(tokenizer.all_special_ids):  # Without its files, a tokenizer loads empty.
            raise problem
        _own_tokenizers[network] = tokenizer
    return _own_tokenizers[network]


def _cannot_generate(architecture: str) -> ValueError:
    return ValueError(f"model: {architecture} does not generate text. Use a causal, masked or encoder-decoder model.")
