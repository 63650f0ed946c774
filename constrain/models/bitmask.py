"""Set the logits of forbidden tokens to minus infinity, in place.

Invariant: allowed logits keep their exact bits, and logits never leave their device: only the packed
mask travels. torch is used only if the caller has already imported it.
"""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tokenizer_index.kernels import fill_forbidden

if TYPE_CHECKING:
    import torch

# The kernel sees every float as an integer with the same bits.
_MINUS_INFINITY: dict[str, np.signedinteger[Any]] = {
    "float16": np.float16("-inf").view(np.int16),
    "bfloat16": np.int16(np.float32("-inf").view(np.int32) >> 16),
    "float32": np.float32("-inf").view(np.int32),
    "float64": np.float64("-inf").view(np.int64),
}
_PIECES = {
    name: ((1 << np.arange(32)).astype(np.int32).repeat(value.itemsize // 2), np.full(32, value).view(np.int16))
    for name, value in _MINUS_INFINITY.items()
}


def apply_bitmask(logits: NDArray[Any] | torch.Tensor, rows: NDArray[np.int32] | torch.Tensor) -> None:
    """Mask `logits` in place. Token t stays if bit t % 32 of word t // 32 is set in its row.

    Both arguments are numpy arrays or torch tensors, of one row (1-D) or of the same number of rows
    (2-D). Logits past the end of the mask are masked.
    """
    _check(logits, "logits", tuple(_MINUS_INFINITY))
    _check(rows, "rows", ("int32",))
    scores: Any = logits[None] if logits.ndim == 1 else logits
    words: Any = rows[None] if rows.ndim == 1 else rows
    if not isinstance(words, np.ndarray) and (words.is_cpu or isinstance(scores, np.ndarray)):
        words = words.cpu().numpy()
    _check_together(scores, words)

    minus_infinity = _MINUS_INFINITY[name := _type_name(scores)]
    if isinstance(scores, np.ndarray):
        _fill_forbidden(scores.view(minus_infinity.dtype), words, name)
    elif scores.is_cpu and not scores.requires_grad and isinstance(words, np.ndarray):
        bits = scores.view(getattr(sys.modules["torch"], minus_infinity.dtype.name))
        _fill_forbidden(bits.numpy(), words, name)
    else:
        _fill_forbidden_on_device(scores, words)


def _fill_forbidden(bits: NDArray[Any], rows: NDArray[np.int32], type_name: str) -> None:
    """The kernel is loaded for contiguous arrays alone."""
    rows = np.require(rows, requirements=["C", "A", "W"])
    if (covered := 32 * rows.shape[1]) < bits.shape[1]:
        bits[:, covered:] = _MINUS_INFINITY[type_name]
    if bits.flags.carray:
        fill_forbidden(bits.view(np.int16), rows, *_PIECES[type_name])
        return
    for index in range(len(bits)):  # As for the last position of each sequence.
        scores = np.require(own := bits[index : index + 1], requirements=["C", "A"])
        fill_forbidden(scores.view(np.int16), rows[index : index + 1], *_PIECES[type_name])
        if scores is not own:
            own[:] = scores


def _fill_forbidden_on_device(logits: torch.Tensor, rows: NDArray[np.int32] | torch.Tensor) -> None:
    import torch

    words = (torch.from_numpy(rows.copy()) if isinstance(rows, np.ndarray) else rows).to(logits.device)
    bits = torch.arange(32, dtype=torch.int32, device=logits.device)
    forbidden = ((words[:, :, None] >> bits) & 1).flatten(1) == 0
    covered = min(logits.shape[1], forbidden.shape[1])
    logits[:, :covered].masked_fill_(forbidden[:, :covered], float("-inf"))
    logits[:, covered:].fill_(float("-inf"))


def _type_name(array: Any) -> str:
    return array.dtype.type.__name__ if isinstance(array, np.ndarray) else str(array.dtype).removeprefix("torch.")


def _check(array: Any, name: str, types: tuple[str, ...]) -> None:
    if isinstance(array, np.ndarray):
        if not array.dtype.isnative:
            raise TypeError(f"{name}: its byte order is not this machine's. Convert it with astype.")
    elif not isinstance(array, getattr(sys.modules.get("torch"), "Tensor", ())):
        raise TypeError(f"{name}: {type(array).__name__} is the wrong type. Pass a numpy array or a torch tensor.")
    if _type_name(array) not in types:
        raise TypeError(f"{name}: its elements are {_type_name(array)}. Pass {' or '.join(types)}.")
    if array.ndim not in (1, 2):
        raise ValueError(f"{name}: its shape is {tuple(array.shape)}. Pass one row, or a 2-D batch of rows.")


def _check_together(logits: Any, rows: Any) -> None:
    if len(rows) != len(logits):
        raise ValueError(f"rows: there are {len(rows)} for {len(logits)} rows of logits. Pass one mask for each.")
    on_numpy = isinstance(logits, np.ndarray)
    shares_memory = len(logits) > 1 and (logits.strides[0] if on_numpy else logits.stride(0)) == 0
    if shares_memory or (on_numpy and not logits.flags.writeable):
        raise ValueError("logits: they are read-only, or their rows share memory. Mask a copy.")
    # A mask that is already on a device is not inspected: that would wait for the device.
    needed = (logits.shape[1] + 31) // 32
    if isinstance(rows, np.ndarray) and rows.shape[1] > needed and rows[:, needed:].any():
        raise ValueError(
            f"rows: they allow tokens past the {logits.shape[1]} logits. Fill them with the model's own vocabulary."
        )
