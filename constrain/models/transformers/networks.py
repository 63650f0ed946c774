"""What every way of calling a transformers network needs: its turn, its device, and whether it has changed."""

import threading
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

import torch

_locks: "WeakKeyDictionary[Any, threading.RLock]" = WeakKeyDictionary()
_WEIGHTS_SAMPLED = 8
_ADAPTER_SETTINGS = "_active_adapter", "_disable_adapters", "scaling"


@contextmanager
def evaluating(network: Any) -> Iterator[None]:
    """Run without gradients or dropout. A network that is being trained is given back as it was.

    Threads take turns: they share that switch, and some networks change themselves in a pass, as LongRoPE does.
    """
    with _locks.setdefault(network, threading.RLock()), torch.inference_mode():
        training = [module for module in network.modules() if module.training] if network.training else []
        try:
            for module in training:
                module.training = False
            yield
        finally:
            for module in training:
                module.training = True


def input_device(network: Any) -> torch.device:
    """Where embeddings are offloaded, the device is `meta`, and accelerate moves the inputs by itself."""
    device: torch.device = network.device
    return torch.device("cpu") if device.type == "meta" else device


def without_adapter(network: Any) -> Any | None:
    """The network inside a PEFT model. None if the adapter looks at the whole text, so that no cache is right for it.

    Prompt and prefix tuning put virtual tokens before every pass, and an activated LoRA looks for its own tokens.
    """
    if not hasattr(network, "get_base_model"):
        return network
    for config in network.peft_config.values():
        if config.is_prompt_learning or config.is_adaption_prompt or getattr(config, "alora_invocation_tokens", None):
            return None
    return network.get_base_model()


def fingerprint(network: Any) -> Hashable:
    """It changes with training, a move, a hook or another adapter.

    Writing through `.data`, as a merge does, leaves a tensor's version as it was, so some weights are read too.
    """
    settings, samples = list[Hashable](), list[torch.Tensor]()
    for module in network.modules():
        own = vars(module)
        settings += [*module._forward_hooks, *module._forward_pre_hooks]
        settings += [repr(own[name]) for name in _ADAPTER_SETTINGS if name in own]
        for weights in module._parameters.values():
            if weights is not None and not weights.is_meta:
                settings += weights.data_ptr(), 0 if weights.is_inference() else weights._version
                if type(weights) is torch.nn.Parameter and weights.is_contiguous():
                    samples.append(weights.detach().view(-1)[:: max(1, weights.numel() // _WEIGHTS_SAMPLED)])
    by_kind: dict[Hashable, list[torch.Tensor]] = {}
    for sample in samples:
        by_kind.setdefault((sample.device, sample.dtype), []).append(sample)
    return tuple(settings), *(tuple(torch.cat(each).tolist()) for each in by_kind.values())
